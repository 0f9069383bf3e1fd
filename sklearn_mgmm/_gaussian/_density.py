"""Densities, labels and sums of a mixture, in blocks of rows and on threads."""

from math import prod
from typing import NamedTuple

import numpy as np

from sklearn_mgmm._gaussian import _dense, _kernels
from sklearn_mgmm._gaussian._candidates import Candidates
from sklearn_mgmm._gaussian._categorical import Levels
from sklearn_mgmm._gaussian._cholesky import whiten_in_place
from sklearn_mgmm._gaussian._gaps import LOG_2_PI, Gaps
from sklearn_mgmm._gaussian._moments import Gaussians
from sklearn_mgmm._gaussian._tiles import TILE, Factors
from sklearn_mgmm._runtime import Array, blocks, readonly, thread_map

# A product of two probabilities of exp(-46) is above the slow subnormal numbers.
_LEAST_LOG = -46.0


def softmax(logits: Array) -> Array:
    """Turn logits (n_components, n) into probabilities, in place.

    Return the log-normalisers (n,). SciPy's softmax would allocate, and would pass
    through slow subnormal numbers.
    """
    peaks = logits.max(axis=0)
    logits -= peaks
    np.exp(np.maximum(logits, _LEAST_LOG, out=logits), out=logits)
    totals = logits.sum(axis=0)
    logits /= totals
    return peaks + np.log(totals)


def whiten(covariances: Array) -> tuple[Array, Array]:
    """Return the inverse Cholesky factors (..., d, d) and log-determinants (...)."""
    size = covariances.shape[-1]
    inverses = np.array(covariances, float, order="C")
    stacked = inverses.reshape(prod(inverses.shape[:-2]), size, size)
    return inverses, whiten_in_place(stacked).reshape(inverses.shape[:-2])


class Whitened(NamedTuple):
    """Gaussians with their covariances factored, which is the costly part."""

    weights: Array  # (n_components,)
    means: Array  # (n_components, d)
    covariances: Array  # (n_components, d, d)
    whiteners: Array  # (n_components, d, d), the inverse Cholesky factors
    log_dets: Array  # (n_components,)
    levels: Levels  # the probabilities in any categorical columns

    @classmethod
    def of(cls, gaussians: Gaussians, levels: Levels | None = None) -> "Whitened":
        """Factor the covariances."""
        levels = levels or Levels.none(len(gaussians.weights))
        return cls(*gaussians, *whiten(gaussians.covariances), levels)

    @property
    def gaussians(self) -> Gaussians:
        """The same without the factors."""
        return Gaussians(self.weights, self.means, self.covariances)

    def take(self, components: Array) -> "Whitened":
        """Keep some components."""
        return Whitened(
            *self.gaussians.take(components),
            self.whiteners[components],
            self.log_dets[components],
            self.levels.take(components),
        )


def factorize(
    gaussians: Whitened,
    center: Array | None = None,
    noise: Array | None = None,
    dof: float = np.inf,
) -> Factors:
    """Prepare a mixture for the kernels.

    With ``noise``, each log-density is averaged over measurement errors of those
    variances. That is what EM raises when it adds them to the covariances, and it
    takes away the reward for collapsing onto one level of a quantised column.

    ``center`` and ``noise`` have the shape (d,). The default centre is the mean of the
    heaviest component. A finite ``dof`` makes the components Student-t.
    """
    weights, means, covariances, inverse, log_dets, levels = gaussians
    if center is None:
        center = means[np.argmax(weights)]
    noise = np.zeros(len(center)) if noise is None else np.array(noise, float)
    means = means - center
    peaks = np.log(weights) - 0.5 * (log_dets + means.shape[1] * LOG_2_PI)
    whiteners = np.concatenate([-inverse @ means[..., None], inverse], axis=2)
    return Factors(
        center=np.array(center, float),
        peaks=peaks,
        whiteners=whiteners,
        means=means.T.copy(),
        spreads=np.sqrt(covariances.diagonal(axis1=1, axis2=2).T, order="C"),
        noise=noise,
        errors=np.einsum("kij,kij->kj", inverse, inverse) @ noise,
        levels=levels.log_table(),
        dof=float(dof),
    )


def tasks(X: Array, n_components: int) -> list[slice]:
    """Cut rows into at most 32 tasks, or more where one would outlast a Ctrl-C."""
    work = n_components * (X.shape[1] + 2) ** 2  # for each row
    # A thread gains nothing on a task of under a millisecond.
    shortest = min(max(2**19 // (X.shape[1] + 2) ** 2, 2048), 2**14)
    size = max(shortest, min(len(X) // 32, 2**31 // work, 2**17))
    return blocks(len(X), size - size % TILE)


def _block(rows: Array, columns: Array | None) -> Array:
    """Return some columns of the rows, or all of them, as the kernels take them."""
    whole = columns is None or len(columns) == rows.shape[1]
    return readonly(rows if whole else rows[:, columns])


def classify(
    X: Array,
    factors: Factors,
    n_jobs: int | None,
    columns: Array | None = None,
    order: Array | None = None,
) -> Array:
    """Return the most probable component (n_rows,) of each row.

    Parameters
    ----------
    X : ndarray of shape (n_rows, n_features)
        The rows.
    factors : Factors
        The mixture, over d columns.
    n_jobs : int or None
        The number of threads.
    columns : ndarray of shape (d,), optional
        Those columns of X, in increasing order. By default they are all.
    order : ndarray of shape (n_rows,), optional
        A permutation that brings similar rows together. It changes only the speed.
    """
    labels = np.empty(len(X), np.intp)

    def run(task: slice) -> None:
        places = task if order is None else order[task]
        rows = X[task] if order is None else X.take(order[task], axis=0)
        out = np.empty(len(rows), np.intp)
        rows = _block(rows, columns)
        found = Candidates.empty(rows, factors)
        _kernels.classify(rows, factors, found, Gaps.of(rows, factors), out)
        labels[places] = out

    thread_map(run, tasks(X, len(factors.peaks)), n_jobs)
    return labels


def posterior(
    X: Array,
    factors: Factors,
    n_jobs: int | None,
    columns: Array | None = None,
    *,
    proba: bool,
) -> tuple[Array, Array]:
    """Return the log-densities of rows, and their responsibilities if wanted.

    Parameters
    ----------
    X : ndarray of shape (n_rows, n_features)
        The rows.
    factors, n_jobs, columns
        As for ``classify``.
    proba : bool
        Whether the responsibilities are wanted.

    Returns
    -------
    log_density : ndarray of shape (n_rows,)
        Under the whole mixture.
    responsibilities : ndarray of shape (n_rows, n_components)
        It has no rows unless ``proba``.
    """
    n_components = len(factors.peaks)
    log_density = np.empty(len(X))
    table = np.zeros((len(X) if proba else 0, n_components))

    def run(task: slice) -> None:
        rows = _block(X[task], columns)
        found = Candidates.empty(rows, factors)
        _kernels.posterior(
            rows, factors, found, Gaps.of(rows, factors), log_density[task], table[task]
        )

    thread_map(run, tasks(X, n_components), n_jobs)
    return log_density, table


def log_densities(
    X: Array,
    gaussians: Gaussians,
    out: Array,
    n_jobs: int | None,
    noise: Array | None = None,
) -> None:
    """Write each component's log-density of each row, without its weight.

    Parameters
    ----------
    X : ndarray of shape (n_rows, d)
        The rows.
    gaussians : Gaussians
        The components.
    out : ndarray of shape (n_components, n_rows)
        It is overwritten, and may be float32.
    n_jobs : int or None
        The number of threads.
    noise : ndarray of shape (d,), optional
        The measurement variances; see ``factorize``.
    """
    unweighted = Whitened.of(gaussians._replace(weights=np.ones(len(out))))
    factors = factorize(unweighted, noise=noise)

    def run(task: slice) -> None:
        # The least value is finite in float32 too.
        _dense.dense_log_densities(readonly(X[task]), factors, out, task.start, -1e30)

    thread_map(run, tasks(X, len(out)), n_jobs)


def squared_distances(X: Array, gaussians: Whitened) -> Array:
    """Return the squared Mahalanobis distances (n_components, n) of rows X (n, d)."""
    factors = factorize(gaussians)
    factors.peaks[:] = 0  # A log-density is then minus half the squared distance.
    out = np.empty((len(gaussians.weights), len(X)))
    _dense.dense_log_densities(readonly(X), factors, out, 0, -np.inf)
    return np.multiply(out, -2, out=out)


def weighted_statistics(Z: Array, weights: Array, n_jobs: int | None) -> Array:
    """Return the statistics (n_groups, d + 1, d + 1) of the rows Z (n_rows, d).

    ``weights`` (n_groups, n_rows) holds the weight of each row in each group.
    """
    weights = readonly(weights, weights.dtype)
    size = Z.shape[1] + 1

    def run(task: slice) -> Array:
        statistics = np.zeros((len(weights), size, size))
        _dense.dense_statistics(readonly(Z[task]), weights, task.start, statistics)
        return statistics

    return mirror(np.sum(thread_map(run, tasks(Z, len(weights)), n_jobs), axis=0))


def statistics_by_label(X: Array, labels: Array, weights: Array | None = None) -> Array:
    """Return the statistics (n_labels, d + 1, d + 1) of the rows of each label.

    X has the shape (n_rows, d), and ``labels`` and ``weights`` (n_rows,).
    """
    size = X.shape[1] + 1
    statistics = np.zeros((labels.max() + 1, size, size))
    if weights is None:
        weights = np.broadcast_to(1.0, len(X))
    for rows in blocks(len(X), 2**14):
        _dense.add_by_label(
            readonly(X[rows]),
            readonly(labels[rows], np.intp),
            readonly(weights[rows]),
            statistics,
        )
    return mirror(statistics)


def mirror(lower: Array) -> Array:
    """Complete symmetric matrices (..., n, n) from their lower triangles."""
    size = lower.shape[-1]
    return np.where(np.tri(size, dtype=bool), lower, lower.swapaxes(-1, -2))
