"""The E-step of Gaussian or Student-t components, on rows with or without gaps."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import gammaln

from sklearn_mgmm._gaussian import _kernels
from sklearn_mgmm._gaussian._candidates import Candidates
from sklearn_mgmm._gaussian._density import mirror, tasks
from sklearn_mgmm._gaussian._gaps import Gaps
from sklearn_mgmm._gaussian._statistics import Statistics
from sklearn_mgmm._gaussian._tiles import TILE, Factors
from sklearn_mgmm._runtime import Array, readonly, thread_map

_NO_DRAWS = np.empty(0), np.empty(0, np.intp)


class Expectation(NamedTuple):
    """The additive result of an E-step."""

    log_likelihood: float
    entropy: float  # of the labels
    outliers: float  # the weight of the rows that are left out of the statistics
    statistics: Statistics
    entropies: Array  # (n_components, n_partners), of the labels in each pair
    losses: Array  # (n_components,), of log-likelihood, if each alone were deleted


def add_expectations(parts: list[Expectation]) -> Expectation:
    """Add up the E-steps of separate rows, in order."""
    return Expectation._make(sum(rest, one) for one, *rest in zip(*parts, strict=True))


def unmarked(n_rows: int, n_components: int) -> Array:
    """Return the ``near`` with which an E-step tries every component."""
    return np.zeros((-(-n_rows // TILE), n_components), bool)


def e_step(
    Z: Array,
    weights: Array,
    floors: Array,
    factors: Factors,
    *,
    partners: Array,
    near: Array | None = None,
    draws: tuple[Array, Array] = _NO_DRAWS,
    plain: bool = False,
    n_jobs: int | None = None,
) -> Expectation:
    """Pass over standardised rows once.

    Parameters
    ----------
    Z : ndarray of shape (n_rows, d + n_categorical)
        The rows, whose measurements may be NaN.
    weights, floors : ndarray of shape (n_rows,)
        Their weights, and the log-density below which each is an outlier. An outlier
        scores its floor.
    factors : Factors
        The mixture, centred on 0.
    near : ndarray of bool, of shape (n_tiles, n_components), optional
        The components that each tile tries; all, if it marks none. It is overwritten
        with those that got some of the tile's rows, which makes the next pass cheap
        (truncated EM; Hirschberger, Forster and Lücke 2022).
    partners : ndarray of shape (n_components, n_partners)
        For each component, those against which the entropy of the labels is wanted.
        If it has no columns, the losses are not measured either.
    draws : pair of ndarrays of shape (n_rows,), optional
        Uniform numbers, and room for the components that they draw from the
        responsibilities. An outlier gets ``n_components``.
    plain : bool, default=False
        Whether Student-t components get the plain moments of their rows. By default far
        rows count for less, as their M-step needs (McLachlan and Peel 2000).
    n_jobs : int or None
        The number of threads.
    """
    n_components, d, _ = factors.whiteners.shape
    uniforms, labels = draws
    pairs = readonly(partners, np.intp)
    marks = unmarked(len(Z), n_components) if near is None else near

    def run(task: slice) -> tuple[Any, ...]:
        rows = readonly(Z[task])
        gaps = Gaps.of(rows, factors)
        n_unseen = 1 if gaps is None else d  # Zeros of shape (1, 1) broadcast.
        sums = _kernels.Sums(
            moments=np.zeros((n_components, d + 1, d + 1)),
            unseen=np.zeros((n_components, n_unseen, n_unseen)),
            weights=np.zeros(n_components),
            squares=np.zeros(n_components),
            levels=np.zeros(factors.levels.shape),
            entropies=np.zeros(pairs.shape),
            losses=np.zeros(n_components),
        )
        shifts = _student_shifts(rows[:, :d], factors.dof)
        total, entropy, outliers = _kernels.expectation(
            rows,
            readonly(weights[task]),
            readonly(floors[task] - shifts),
            factors,
            np.inf if plain else factors.dof,
            pairs,
            Candidates.empty(rows, factors),
            gaps,
            marks[task.start // TILE :],
            uniforms[task],
            labels[task],
            sums,
        )
        return total + np.sum(weights[task] * shifts), entropy, outliers, *sums

    parts = thread_map(run, tasks(Z, n_components), n_jobs)
    total, entropy, outliers, *fields = (
        sum(r, a) for a, *r in zip(*parts, strict=True)
    )
    sums = _kernels.Sums(*fields)
    counts = sums.weights[:, None, None] + np.finfo(float).tiny
    # Far rows count for less in the moments, but in full in a component's share.
    moments = sums.moments
    moments *= counts / (moments[:, :1, :1] + np.finfo(float).tiny)
    # The M-step divides by one row fewer, so a column of gaps would grow without end.
    moments[:, 1:, 1:] += sums.unseen * (np.maximum(counts - 1, counts / 2) / counts)
    return Expectation(
        log_likelihood=total,
        entropy=entropy,
        outliers=outliers,
        statistics=Statistics(mirror(moments), sums.squares, sums.levels[:, :-2]),
        entropies=sums.entropies,
        losses=sums.losses,
    )


def _student_shifts(rows: Array, dof: float) -> Array | float:
    """Return a Student-t's log-peak less a Gaussian's, over each row's values."""
    if np.isinf(dof):
        return 0.0
    halves = np.arange(rows.shape[1] + 1) / 2
    shifts = gammaln(dof / 2 + halves) - gammaln(dof / 2) - halves * np.log(dof / 2)
    return shifts[np.count_nonzero(rows == rows, axis=1)]
