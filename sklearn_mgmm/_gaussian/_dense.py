"""The E-step in NumPy, for what the tiled kernel cannot do: gaps and heavy tails."""

import numpy as np
from scipy.special import entr, gammaln

from sklearn_mgmm._gaussian._density import (
    EM_CUTOFF,
    LOG_2_PI,
    Expectation,
    Whitened,
    add_expectations,
    squared_distances,
    weighted_statistics,
)
from sklearn_mgmm._gaussian._missing import GappyMixture
from sklearn_mgmm._runtime import Array, blocks, thread_map

# Tables of this many rows by components stay in the processor's cache.
_BLOCK_VALUES = 2**16
_LEAST_BLOCK = 1024


def dense_expectation(
    Z: Array,
    weights: Array,
    floors: Array,
    components: Whitened,
    noise: Array,
    partners: Array,
    *,
    has_gaps: bool,
    dof: float,
    moments: bool,
    n_jobs: int | None,
) -> Expectation:
    """Run one E-step on standardised rows.

    Parameters
    ----------
    Z : ndarray of shape (n_rows, d)
        The rows.
    weights : ndarray of shape (n_rows,)
        Their weights.
    floors : ndarray of shape (n_rows,)
        The log-density below which each is an outlier.
    components : Whitened
        The mixture.
    noise, partners
        As for ``expectation``.
    has_gaps : bool
        Whether Z holds NaN.
    dof : float
        The components are Student-t with these degrees of freedom, or Gaussian if it
        is infinite (McLachlan and Peel 2000).
    moments : bool
        Whether the statistics are the rows' plain moments. Otherwise far rows count
        for less, as the M-step of a Student-t component needs.
    n_jobs : int or None
        The number of threads.
    """
    n_components, d = components.means.shape
    gappy = GappyMixture(components) if has_gaps else None
    # Only a value that was measured has a measurement error.
    blurs = (components.whiteners**2).sum(axis=1) * noise

    def run(block: slice) -> tuple[Expectation, Array, Array]:
        X = Z[block]
        if gappy is None:
            known = np.ones((d, 1), bool)
            distances = squared_distances(X, components)
            log_dets = components.log_dets[:, None]
        else:
            known = ~np.isnan(X.T)
            distances, log_dets = gappy.distances(X)
        distances += blurs @ known
        n_known = known.sum(axis=0)
        joint = _log_kernels(distances, n_known, dof)
        joint += np.log(components.weights)[:, None] - log_dets / 2
        density, proba, row_entropies = _normalize(joint)

        inlying = weights[block] * (density >= floors[block])
        shares = proba * inlying
        precisions = np.ones(1)  # It broadcasts: every row counts in full.
        if np.isfinite(dof) and not moments:
            precisions = (dof + n_known) / (dof + distances)
        # The covariance of the gaps, which filling them with their means leaves out.
        unseen = np.zeros((n_components, 1, 1))
        if gappy is None:
            statistics = weighted_statistics(X, shares * precisions, 1)
        else:
            statistics, unseen = gappy.statistics(X, shares, precisions)
            # The M-step adds the noise to every row, so take it off the gaps here.
            unseen -= (shares @ ~known.T * noise)[:, :, None] * np.eye(d)

        entropies, losses = _overlaps(proba, density - floors[block], partners)
        found = Expectation(
            log_likelihood=float(weights[block] @ np.maximum(density, floors[block])),
            entropy=inlying @ row_entropies,
            outliers=(weights[block] - inlying).sum(),
            statistics=statistics,
            squares=shares @ inlying,
            entropies=(entropies @ inlying).T,
            losses=losses @ inlying,
        )
        return found, shares.sum(axis=1), unseen

    tasks = blocks(len(Z), max(_BLOCK_VALUES // n_components, _LEAST_BLOCK))
    parts, counts, unseen = zip(*thread_map(run, tasks, n_jobs), strict=True)
    total = add_expectations(list(parts))
    statistics = total.statistics
    count = np.sum(counts, axis=0)[:, None, None] + np.finfo(float).tiny
    # Far rows count for less in the moments, but in full in a component's share.
    statistics *= count / (statistics[:, :1, :1] + np.finfo(float).tiny)
    # The M-step divides by one row fewer, so a column of gaps would grow without end.
    statistics[:, 1:, 1:] += sum(unseen) * np.maximum(count - 1, count / 2) / count
    return total


def _log_kernels(distances: Array, d: Array, dof: float) -> Array:
    """Return the log-densities of unit Gaussians or Student-t's in d dimensions.

    ``distances`` (n_components, n_rows) are squared. ``d`` counts the values that each
    row has: (n_rows,), or (1,) if it is the same for all.
    """
    if np.isinf(dof):
        return -(distances + d * LOG_2_PI) / 2
    peaks = gammaln((dof + d) / 2) - gammaln(dof / 2) - d / 2 * np.log(np.pi * dof)
    return peaks - (dof + d) / 2 * np.log1p(distances / dof)


def _normalize(joint: Array) -> tuple[Array, Array, Array]:
    """Return each row's log-density, its responsibilities, and their entropy.

    ``joint``, the weighted log-densities, and the responsibilities have the shape
    (n_components, n_rows). The other two results have the shape (n_rows,).
    """
    peaks = joint.max(axis=0)
    log_ratios = np.maximum(joint - peaks, -EM_CUTOFF)
    proba = np.exp(log_ratios) * (log_ratios > -EM_CUTOFF)
    totals = proba.sum(axis=0)
    proba /= totals
    entropy = np.log(totals) - np.einsum("kn,kn->n", proba, log_ratios)
    return peaks + np.log(totals), proba, entropy


def _overlaps(proba: Array, heights: Array, partners: Array) -> tuple[Array, Array]:
    """Return each row's terms of ``Expectation.entropies`` and of its ``losses``.

    ``proba`` is (n_components, n_rows), and ``heights`` (n_rows,) is each log-density
    less its floor. The results are (n_partners, n_components, n_rows) and
    (n_components, n_rows).
    """
    if not partners.size:
        return np.empty((0, *proba.shape)), np.zeros(proba.shape)
    own = entr(proba)
    entropies = own + own[partners.T] - entr(proba + proba[partners.T])
    # Without a component, a row's log-density falls by this, but not below its floor.
    falls = -np.log(np.maximum(1 - proba, np.finfo(float).tiny))
    return entropies, np.minimum(falls, heights) - proba
