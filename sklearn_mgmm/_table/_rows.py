"""Rows in a form that depends on neither their order, their units nor repetition."""

from typing import NamedTuple

import numpy as np

from sklearn_mgmm._gaussian._columns import column_extent, oblique_direction
from sklearn_mgmm._runtime import Array, kernel, readonly


class DistinctRows(NamedTuple):
    """The distinct rows of a table, sorted along an oblique direction."""

    values: Array  # (n_distinct, n_features)
    weights: Array  # (n_distinct,)
    inverse: Array  # (n_rows,), where each row of the table went
    extent: Array  # (n_features,)


@kernel
def _limits(X: Array) -> Array:
    """Return the least and the greatest value (2, n_features), ignoring NaN."""
    limits = np.full((2, X.shape[1]), np.nan)
    for i in range(len(X)):
        for j in range(X.shape[1]):
            x = X[i, j]
            low = limits[0, j]
            high = limits[1, j]
            limits[0, j] = x if x < low or np.isnan(low) else low
            limits[1, j] = x if x > high or np.isnan(high) else high
    return limits


@kernel
def _sort_keys(X: Array, origin: Array, direction: Array) -> Array:
    """Project the rows X (n_rows, n_features) to sort keys (n_rows,).

    Unlike in BLAS, equal rows give exactly equal results.
    """
    keys = np.zeros(len(X))
    for i in range(len(X)):
        for j in range(X.shape[1]):
            term = (X[i, j] - origin[j]) * direction[j]
            # A gap adds a number of its column's own, so that patterns do not tie.
            keys[i] += -np.sqrt(j + np.pi) if np.isnan(term) else term
    return keys


def distinct_rows(X: Array, weights: Array) -> DistinctRows:
    """Sort the rows and merge the equal ones. All weights must be positive.

    X has the shape (n_rows, n_features), and ``weights`` (n_rows,).
    """
    X = readonly(X)
    low, high = _limits(X)
    extent = column_extent(low, high)
    keys = _sort_keys(X, low, oblique_direction(extent))
    order = np.argsort(keys)
    values = X.take(order, axis=0)
    keys = keys[order]
    tied = np.flatnonzero(keys[1:] == keys[:-1]) + 1
    # Beside an outlier, rounding can give different rows the same key.
    if _differ(values[tied], values[tied - 1]).any():
        again = np.lexsort((*values.T, keys))
        order = order[again]
        values = values[again]
    is_new = np.ones(len(X), bool)
    is_new[tied] = _differ(values[tied], values[tied - 1])
    inverse = np.empty(len(X), np.intp)
    inverse[order] = np.cumsum(is_new) - 1
    if len(tied):
        values = values[is_new]
    totals = np.bincount(inverse, weights)
    return DistinctRows(values=values, weights=totals, inverse=inverse, extent=extent)


def _differ(first: Array, second: Array) -> Array:
    """Mark the rows (n,) in which two tables (n, d) differ. NaN equals NaN here."""
    return ((first != second) & ~(np.isnan(first) & np.isnan(second))).any(axis=1)
