"""Compiled passes in which the caller holds every row's densities or weights."""

import numpy as np

from sklearn_mgmm._gaussian._tiles import (
    TILE,
    Factors,
    add_rows,
    load,
    mahalanobis,
)
from sklearn_mgmm._runtime import Array, kernel


@kernel
def dense_log_densities(
    X: Array,
    factors: Factors,
    out: Array,
    first: int,
    least: float,
) -> None:
    """Write every component's log-density of row i to ``out[:, first + i]``.

    Parameters
    ----------
    X : ndarray of shape (n_rows, d)
        A block of the rows.
    factors : Factors
        The mixture.
    out : ndarray of shape (n_components, n_all_rows)
        The block's columns are overwritten.
    first : int
        Where the block starts among all the rows.
    least : float
        A lower log-density is raised to this.
    """
    tile = np.empty((X.shape[1] + 1, TILE))
    work = np.empty((2, TILE))
    row = np.empty(TILE)
    for start in range(0, len(X), TILE):
        size = load(X, start, factors.center, tile)
        for k in range(len(factors.peaks)):
            mahalanobis(tile, factors.whiteners[k], work, row)
            peak = factors.peaks[k] - 0.5 * factors.errors[k]
            target = out[k, first + start :]
            for i in range(size):
                target[i] = max(peak - 0.5 * row[i], least)


@kernel
def dense_statistics(X: Array, weights: Array, first: int, statistics: Array) -> None:
    """Add the statistics, with row i weighted by ``weights[:, first + i]``.

    Parameters
    ----------
    X : ndarray of shape (n_rows, d)
        A block of the rows.
    weights : ndarray of shape (n_groups, n_all_rows)
        The weight of each row in each group.
    first : int
        Where the block starts among all the rows.
    statistics : ndarray of shape (n_groups, d + 1, d + 1)
        The lower triangles are added to.
    """
    center = np.zeros(X.shape[1])
    tile = np.empty((X.shape[1] + 1, TILE))
    row = np.empty(TILE)
    scratch = np.empty(len(tile))
    for start in range(0, len(X), TILE):
        size = load(X, start, center, tile)
        for i in range(size, TILE):
            row[i] = 0.0
        for k in range(len(statistics)):
            source = weights[k, first + start :]
            for i in range(size):
                row[i] = source[i]
            add_rows(tile, row, scratch, statistics[k])


@kernel
def add_by_label(X: Array, labels: Array, weights: Array, statistics: Array) -> None:
    """Add each row to the lower triangle of its label's statistics.

    Parameters
    ----------
    X : ndarray of shape (n_rows, d)
        The rows.
    labels, weights : ndarray of shape (n_rows,)
        The label and the weight of each.
    statistics : ndarray of shape (n_labels, d + 1, d + 1)
        It is added to.
    """
    for i in range(len(X)):
        k = labels[i]
        statistics[k, 0, 0] += weights[i]
        for a in range(X.shape[1]):
            weighted = weights[i] * X[i, a]
            statistics[k, a + 1, 0] += weighted
            for b in range(a + 1):
                statistics[k, a + 1, b + 1] += weighted * X[i, b]
