"""A sample of the rows, and the graph of their nearest neighbours."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from sklearn.neighbors import NearestNeighbors

from sklearn_mgmm._gaussian._columns import (
    SURVEY_SIZE,
    Columns,
    blur_flags,
    blur_point_masses,
    column_extent,
    describe_columns,
)
from sklearn_mgmm._gaussian._mixture import FlatMixture
from sklearn_mgmm._runtime import Array
from sklearn_mgmm._sampling import strided_sample, weighted_sample
from sklearn_mgmm._table._rows import distinct_rows

# The sample has this many rows for each leaf, within these bounds.
_ROWS_PER_LEAF = 200
_LEAST_ROWS = 2**13
MOST_ROWS = 2**15
# A row is linked to this many others, but to at most this share of all.
_N_NEIGHBORS = 15
_NEIGHBOR_SHARE = 1 / 8
# A row is a copy of another that is this much nearer than its last neighbour.
_COPY_DISTANCE = 0.02
# Distances see this many of the levels of categorical columns.
_N_DUMMIES = 128
# In squared steps. A flag such as sex also shifts the measured columns, and yet should
# not halve every cluster.
_FLAG_VARIANCE = 0.5
# This is added to a category's impurity, which is its unit of distance.
_LEAST_IMPURITY = 0.15
# The variance of the dither of a categorical column.
DUMMY_VARIANCE = 0.1
# A link is at most this many times the distance to a row's fifth neighbour, or to that
# of a usual row. So a group of under _N_NEIGHBORS rows can stand apart.
_LONGEST_LINK = 3.0


class NeighborGraph(NamedTuple):
    """Standardised rows without gaps, and the links between them."""

    rows: Array  # (n_rows, d + n_categorical)
    # (n_rows, d + n_dummies), spread over the steps to which they were rounded
    dithered: Array
    weights: Array  # (n_rows,)
    links: csr_array  # (n_rows, n_rows), symmetric
    columns: Columns
    dummies: Array  # (n_dummies,), the levels that have a column


def build_graph(
    X: Array,
    weights: Array,
    leaves: FlatMixture,
    counts: Array,
    rng: np.random.Generator,
    *,
    one_unit: bool,
) -> NeighborGraph:
    """Sample the rows that some leaves were fitted to, and link them.

    Parameters
    ----------
    X : ndarray of shape (n_rows, n_features)
        The rows, or a fair sample of them.
    weights : ndarray of shape (n_rows,)
        How many draws each is worth.
    leaves : FlatMixture
        They fill any gaps.
    counts : ndarray of shape (n_leaves,)
        The draws of each leaf in the whole table.
    rng : Generator
        For the gaps and the dither.
    one_unit : bool
        Whether the columns share a unit of distance, as principal components do.
        Otherwise each one's unit is its spread within the leaves.
    """
    size = np.clip(_ROWS_PER_LEAF * len(counts), _LEAST_ROWS, MOST_ROWS)
    rows, weights = _sample(X, weights, int(size))
    survey = strided_sample(rows, SURVEY_SIZE)[:, : len(leaves.constant)]
    columns = _describe(survey, leaves)

    # Draws from a rare leaf stand in for the rows of it that the sample has missed.
    sampled = counts * min(weights.sum() / counts.sum(), 1)
    missed = np.minimum(counts, 2 * _N_NEIGHBORS) - sampled
    components = np.repeat(np.arange(len(counts)), missed.clip(0).astype(np.intp))
    rows = np.vstack([leaves.impute(rows, rng), leaves.draw(components, rng)])
    weights = np.append(weights, np.ones(len(components)))

    Z = columns.standardize(rows)
    values, spreads, noise, dummies = _embed(Z, columns, leaves, one_unit=one_unit)
    # Uniform noise of the measurement variance: its width is √12 standard deviations.
    dithered = values + np.sqrt(12 * noise) * rng.uniform(-0.5, 0.5, values.shape)
    points = dithered / np.sqrt(spreads)
    kept = _without_copies(points)
    return NeighborGraph(
        rows=Z[kept],
        dithered=dithered[kept],
        weights=weights[kept],
        links=_links(points[kept]),
        columns=columns,
        dummies=dummies,
    )


def _embed(
    Z: Array, columns: Columns, leaves: FlatMixture, *, one_unit: bool
) -> tuple[Array, Array, Array, Array]:
    """Replace the codes of standardised rows by dummy columns, and choose units.

    Return the rows, each column's squared unit of distance, its measurement variance,
    and the level of each dummy. A category's unit is its impurity within the leaves.
    """
    d = len(columns.varying)
    shares, _, covariances = columns.standardize_gaussians(leaves.gaussians)
    spreads = np.maximum(shares @ covariances.diagonal(axis1=1, axis2=2), columns.noise)
    if one_unit:
        units = columns.scale[columns.varying] ** -2
        spreads = units * np.mean(spreads / units)

    levels = leaves.levels
    dummies = levels.holding(shares[None] @ levels.table).telling(_N_DUMMIES)
    owners = levels.columns[dummies]
    impurities = shares @ levels.holding(levels.table * (1 - levels.table)).totals()
    impurities += _LEAST_IMPURITY
    impurities[levels.sizes == 2] /= 2  # Such a column has one dummy, and not two.
    return (
        np.hstack([Z[:, :d], levels.dummies(Z[:, d:], dummies)]),
        np.append(spreads, impurities[owners]),
        np.append(columns.noise, DUMMY_VARIANCE / np.bincount(owners)[owners]),
        dummies,
    )


def _sample(X: Array, weights: Array, size: int) -> tuple[Array, Array]:
    """Return at most ``size`` rows, repeated as often as they were drawn.

    The rows have the shape (n_drawn, n_features), and their weights (n_drawn,).
    """
    rows, counts, _, _ = distinct_rows(X[weights > 0], weights[weights > 0])
    copies = np.maximum(np.rint(counts), 1)
    chosen = weighted_sample(copies, int(min(copies.sum(), size)))
    return rows[chosen], (counts / copies)[chosen]


def _describe(survey: Array, leaves: FlatMixture) -> Columns:
    """Describe the columns of a survey (n_rows, n_features).

    A column counts as constant only if it is so in the leaves.
    """
    shares, means, covariances = leaves.gaussians
    center = shares @ means
    spreads = covariances.diagonal(axis1=1, axis2=2) + (means - center) ** 2
    extent = np.nan_to_num(
        column_extent(np.fmin.reduce(survey), np.fmax.reduce(survey))
    )
    # The survey may have missed every row that differs.
    extent = np.where(extent > 0, extent, np.sqrt(shares @ spreads))
    survey = np.where(np.isnan(survey).all(axis=0), center, survey)
    columns = describe_columns(survey, extent * ~leaves.constant)
    return blur_point_masses(blur_flags(columns, survey, _FLAG_VARIANCE), survey)


def _without_copies(points: Array) -> Array:
    """Return the indices (n_kept,) of one point of each tight group.

    ``points`` is (n_points, d). If most have a copy, they are repeated readings of some
    subjects, and a looser group counts too.
    """
    search = NearestNeighbors(n_neighbors=min(_N_NEIGHBORS + 1, len(points)))
    distances, neighbors = search.fit(points).kneighbors(points)
    ratios = distances / np.maximum(distances[:, -1:], np.finfo(float).tiny)
    are_readings = np.median(ratios[:, :2].max(axis=1)) < _COPY_DISTANCE
    is_copy = ratios <= _COPY_DISTANCE * (5 if are_readings else 1)
    is_copy[:, 0] = True  # the row itself, whatever the rounding
    return np.unique(np.where(is_copy, neighbors, len(points)).min(axis=1))


def _links(points: Array) -> csr_array:
    """Count 1 for each direction in which two rows are neighbours.

    ``points`` has the shape (n_points, d), and the result (n_points, n_points).
    """
    if len(points) == 1:
        return csr_array(np.ones((1, 1)))
    n_neighbors = np.clip(int(_NEIGHBOR_SHARE * len(points)), 1, _N_NEIGHBORS)
    search = NearestNeighbors(n_neighbors=n_neighbors).fit(points)
    distances, neighbors = search.kneighbors()
    fifths = distances[:, :5].max(axis=1, keepdims=True)
    is_near = distances <= _LONGEST_LINK * np.maximum(fifths, np.median(fifths))
    pairs = np.nonzero(is_near)[0], neighbors[is_near]
    links = csr_array((np.ones(is_near.sum()), pairs), (len(points), len(points)))
    return csr_array(links + links.T)
