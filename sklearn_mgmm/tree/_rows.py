"""Rows in a form that depends on neither their order, their units nor repetition."""

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from sklearn_mgmm._gaussian._columns import FEW_LEVELS, column_extent, oblique_direction
from sklearn_mgmm._runtime import Array, kernel, readonly

# A test for a grid takes this many rows and neighbours of each. A grid that a colour
# conversion has bent may miss by this share of a step.
_N_PROBES = 128
_N_STEPS = 8
_GRID_TOLERANCE = 0.1


class DistinctRows(NamedTuple):
    """The distinct rows of a table, sorted along an oblique direction."""

    values: Array  # (n_distinct, n_features)
    weights: Array  # (n_distinct,)
    inverse: Array  # (n_rows,), where each row of the table went
    extent: Array  # (n_features,)


@kernel
def _limits(X: Array) -> Array:
    limits = np.full((2, X.shape[1]), np.nan)
    for i in range(len(X)):
        for j in range(X.shape[1]):
            x, low, high = X[i, j], limits[0, j], limits[1, j]
            limits[0, j] = x if x < low or np.isnan(low) else low
            limits[1, j] = x if x > high or np.isnan(high) else high
    return limits


@kernel
def _project(X: Array, origin: Array, direction: Array) -> Array:
    """Project the rows. Unlike in BLAS, equal rows give exactly equal results."""
    keys = np.zeros(len(X))
    for i in range(len(X)):
        for j in range(X.shape[1]):
            term = (X[i, j] - origin[j]) * direction[j]
            keys[i] += -np.sqrt(j + np.pi) if np.isnan(term) else term
    return keys


def distinct_rows(X: Array, weights: Array) -> DistinctRows:
    """Sort the rows and merge the equal ones. All weights must be positive."""
    X = readonly(X)
    low, high = _limits(X)
    extent = column_extent(low, high)
    keys = _project(X, low, oblique_direction(extent))
    order = np.argsort(keys)
    values, keys = X.take(order, axis=0), keys[order]
    tied = np.flatnonzero(keys[1:] == keys[:-1]) + 1
    if _differ(
        values[tied], values[tied - 1]
    ).any():  # An outlier has swamped the keys.
        again = np.lexsort((*values.T, keys))
        order, values = order[again], values[again]
    is_new = np.ones(len(X), bool)
    is_new[tied] = _differ(values[tied], values[tied - 1])
    inverse = np.empty(len(X), np.intp)
    inverse[order] = np.cumsum(is_new) - 1
    if len(tied):
        values = values[is_new]
    return DistinctRows(values, np.bincount(inverse, weights), inverse, extent)


def _differ(first: Array, second: Array) -> Array:
    return ((first != second) & ~(np.isnan(first) & np.isnan(second))).any(axis=1)


def weight_unit(Z: Array, weights: Array) -> tuple[float, bool]:
    """Return the weight of one independent draw, and whether the weights are counts.

    Z holds distinct, standardised rows. On a filled grid, as in a histogram, each
    repeat is a new draw. Elsewhere it is a copy, and Kish's effective size applies.
    """
    if weights.min() == weights.max() <= 1:
        return float(weights[0]), False
    # One value that many rows share, such as all zeros, must not stand for the rest.
    usual = np.minimum(weights, np.quantile(weights, 0.99, method="lower"))
    unit = float(usual.max() * np.average(usual / usual.max(), weights=usual))
    counts = weights.max() > 1 and (len(Z) <= FEW_LEVELS or _fills_a_grid(Z, weights))
    return min(unit, 1.0) if counts else unit, counts


def _fills_a_grid(Z: Array, weights: Array) -> bool:
    """Tell whether most rows lie halfway between two of their neighbours."""
    Z = np.nan_to_num(Z)
    rows = Z[spread_sample(np.sqrt(weights), _N_PROBES)]
    tree = KDTree(Z, balanced_tree=False, compact_nodes=False)
    distances, near = tree.query(rows, 2 + np.arange(min(2 * Z.shape[1], _N_STEPS)))
    reach = _GRID_TOLERANCE * distances[:, 0]
    opposite = 2 * rows[:, None] - Z[near]
    misses = tree.query(opposite, distance_upper_bound=reach.max())[0].min(axis=1)
    return bool(np.mean(misses < reach) > 0.5)


def spread_sample(weights: Array, size: int) -> Array:
    """Pick ``size`` rows at even steps along their cumulative weight."""
    reached = np.cumsum(weights)
    return np.searchsorted(reached, (np.arange(size) + 0.5) * (reached[-1] / size))


def thin_groups(
    weights: Array, groups: list[Array], rate: float, at_least: int
) -> tuple[Array, Array]:
    """Sample each group's rows, and weight them to stand for the whole group.

    The rows come back group by group, which lets an E-step skip most components.
    """
    rows, masses = [], []
    for members in groups:
        size = max(int(rate * len(members)), at_least)
        mass = weights[members]
        if size < len(members):
            members = members[spread_sample(mass, size)]
            mass = np.full(size, mass.sum() / size)
        rows.append(members)
        masses.append(mass)
    return np.concatenate(rows), np.concatenate(masses)
