"""Rows in a form that depends on neither their order, their units nor repetition."""

from typing import NamedTuple

import numpy as np

from sklearn_mgmm._gaussian._columns import column_extent
from sklearn_mgmm._gaussian._moments import group_rows
from sklearn_mgmm._runtime import Array, kernel, readonly


class DistinctRows(NamedTuple):
    """The distinct rows of a table, sorted along an oblique direction."""

    values: Array  # (n_distinct, n_features)
    weights: Array  # (n_distinct,)
    inverse: Array  # (n_rows,), where each row of the table went
    extent: Array  # (n_features,)


@kernel
def _limits(X: Array) -> Array:
    limits = np.empty((2, X.shape[1]))
    for i in range(len(X)):
        for j in range(X.shape[1]):
            limits[0, j] = min(limits[0, j], X[i, j]) if i else X[i, j]
            limits[1, j] = max(limits[1, j], X[i, j]) if i else X[i, j]
    return limits


@kernel
def _project(X: Array, origin: Array, direction: Array) -> Array:
    """Project the rows. Unlike in BLAS, equal rows give exactly equal results."""
    keys = np.zeros(len(X))
    for i in range(len(X)):
        for j in range(X.shape[1]):
            keys[i] += (X[i, j] - origin[j]) * direction[j]
    return keys


def distinct_rows(X: Array, weights: Array) -> DistinctRows:
    """Sort the rows and merge the equal ones. All weights must be positive."""
    X = readonly(X)
    low, high = _limits(X)
    extent = column_extent(low, high)
    # The cosines have no rational relation, so rows of a grid do not tie.
    direction = np.zeros(X.shape[1])
    varying = extent > 0
    direction[varying] = (2 + np.cos(1 + np.arange(varying.sum()))) / extent[varying]
    keys = _project(X, low, direction)
    order = np.argsort(keys)
    values, keys = X.take(order, axis=0), keys[order]
    tied = np.flatnonzero(keys[1:] == keys[:-1]) + 1
    if (values[tied] != values[tied - 1]).any():  # An outlier has swamped the keys.
        again = np.lexsort((*values.T, keys))
        order, values = order[again], values[again]
    is_new = np.ones(len(X), bool)
    is_new[tied] = (values[tied] != values[tied - 1]).any(axis=1)
    inverse = np.empty(len(X), np.intp)
    inverse[order] = np.cumsum(is_new) - 1
    if len(tied):
        values = values[is_new]
    return DistinctRows(values, np.bincount(inverse, weights), inverse, extent)


def spread_sample(weights: Array, size: int) -> Array:
    """Pick ``size`` rows at even steps along their cumulative weight."""
    reached = np.cumsum(weights)
    return np.searchsorted(reached, (np.arange(size) + 0.5) * (reached[-1] / size))


def thin_groups(
    weights: Array, groups: Array, n_groups: int, rate: float, at_least: int
) -> tuple[Array, Array]:
    """Sample each group's rows, and weight them to stand for the whole group.

    The rows come back group by group, which lets an E-step skip most components.
    """
    rows, masses = [], []
    for members in group_rows(groups, n_groups):
        size = max(int(rate * len(members)), at_least)
        mass = weights[members]
        if size < len(members):
            members = members[spread_sample(mass, size)]
            mass = np.full(size, mass.sum() / size)
        rows.append(members)
        masses.append(mass)
    return np.concatenate(rows), np.concatenate(masses)
