"""The whole fit in memory: standardise, search, and join the leaves into a tree."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from sklearn.utils import Bunch

from sklearn_mgmm._gaussian import _prior
from sklearn_mgmm._gaussian._categorical import Levels, learn_prior
from sklearn_mgmm._gaussian._columns import (
    FEW_LEVELS,
    SURVEY_SIZE,
    Columns,
    blur_flags,
    blur_point_masses,
    cap_variances,
    describe_columns,
)
from sklearn_mgmm._gaussian._missing import draw_components, gappy_rows
from sklearn_mgmm._gaussian._moments import Gaussians, from_statistics
from sklearn_mgmm._gaussian._statistics import Statistics
from sklearn_mgmm._gaussian._tiles import TILE
from sklearn_mgmm._labels import group_order
from sklearn_mgmm._runtime import Array
from sklearn_mgmm._sampling import strided_sample, weighted_sample
from sklearn_mgmm._table._rows import distinct_rows
from sklearn_mgmm._table._weights import weight_unit
from sklearn_mgmm.tree._growth import Growth, as_tree, grow
from sklearn_mgmm.tree._hierarchy import join_leaves
from sklearn_mgmm.tree._leaves import Mixture
from sklearn_mgmm.tree._nodes import with_leaves
from sklearn_mgmm.tree._refinement import Refiner
from sklearn_mgmm.tree._settings import Settings
from sklearn_mgmm.tree._splitter import Splitter
from sklearn_mgmm.tree._table import Background, Table

# Where weights vary from row to row, as in a survey, up to this many times the usual
# weight is one row of evidence. So a few heavy rows do not buy a leaf.
_HEAVIEST = 8.0


class Prepared(NamedTuple):
    """Distinct, standardised rows, and the way back to the caller's."""

    table: Table
    columns: Columns  # with the variances of the model; the search may use larger ones
    unit: float  # the sample weight of one row of evidence
    inverse: Array  # (n_rows,), where each row went; any place if it had no weight
    earlier_outliers: float = 0.0

    def groups(self, statistics: Statistics) -> _prior.Groups:
        """Centre statistics, with the measurement variances of the model."""
        return replace(self.table, noise=self.columns.noise).groups(statistics)


class Fit(NamedTuple):
    """The result of a fit, in the units of the columns."""

    tree: Bunch
    constant: Array  # (n_features,)
    variance: Array  # (n_features,)
    covariance_type: str
    prior_dof: float
    outlier_weight: float
    n_iter: int
    converged: bool
    summary: Bunch  # from ``summarize``


def fit_tree(X: Array, weights: Array, settings: Settings) -> tuple[Fit, Array]:
    """Fit weighted rows. Also return an order that brings similar rows together.

    X has the shape (n_rows, n_features), and ``weights`` and the order (n_rows,).
    """
    prepared = prepare(X, weights, settings)
    fit, order = fit_prepared(prepared, settings)
    runs = np.empty(len(order), np.intp)
    runs[order] = np.arange(len(order)) // TILE
    return fit, group_order(runs[prepared.inverse])


def prepare(
    X: Array, weights: Array, settings: Settings, extent: Array | None = None
) -> Prepared:
    """Merge equal rows, and describe the columns and the weights.

    Parameters
    ----------
    X : ndarray of shape (n_rows, n_features)
        The rows, which may hold NaN.
    weights : ndarray of shape (n_rows,)
        Their sample weights. A row of weight 0 is left out.
    settings : Settings
        The parameters.
    extent : ndarray of shape (n_features,), optional
        If the rows are a sample, the range of each column in the whole table.
    """
    used = weights > 0
    inverse = np.zeros(len(X), np.intp)
    if not used.all():
        X = X[used]
        weights = weights[used]
    rows, weights, places, own_extent = distinct_rows(X, weights)
    inverse[used] = places
    d = X.shape[1] - len(settings.sizes)
    if extent is None:
        extent = own_extent[:d]
    empty = np.flatnonzero(np.isnan(extent))
    if len(empty):
        name = settings.names[empty[0]]
        raise ValueError(f"Column {name!r} of X has no values, only NaN. Drop it.")
    variance = settings.measurement_variance
    survey = _with_every_column(strided_sample(rows, SURVEY_SIZE), rows)[:, :d]
    columns = describe_columns(survey, extent, variance)
    Z = columns.standardize(rows)
    unit, are_counts = weight_unit(Z, weights, len(settings.sizes))
    weights /= unit
    if are_counts:  # Their repeats tell the scale and the rounding step too.
        size = int(np.ceil(min(weights.sum(), SURVEY_SIZE)))
        draws = _with_every_column(rows[weighted_sample(weights, size)], rows)
        columns = describe_columns(draws[:, :d], extent, variance)
        Z = columns.standardize(rows)
    # The search uses ``columns``, and the fitted model has the ``reported`` variances.
    reported = columns
    if variance is None:
        is_measured = len(rows) > FEW_LEVELS
        if is_measured:
            columns = blur_flags(columns, survey)
        reported = cap_variances(columns)
        if is_measured and settings.least_leaves > 1:
            columns = blur_point_masses(columns, survey)
    counts = Levels.tally(settings.sizes, rows[:, d:], weights, np.zeros(1, np.intp))
    background = Background.around(
        columns, extent, weights.sum(), learn_prior(counts).normalized()
    )
    is_survey = not are_counts and 2 * np.sum(weights > weights.min()) > len(weights)
    table = Table(
        Z=Z,
        weights=weights,
        places=np.arange(len(Z)),
        noise=columns.noise,
        background=background,
        n_jobs=settings.n_jobs,
        heaviest=_HEAVIEST if is_survey else 1.0,
    )
    return Prepared(table=table, columns=reported, unit=unit, inverse=inverse)


def fit_prepared(prepared: Prepared, settings: Settings) -> tuple[Fit, Array]:
    """Fit distinct rows. Also return an order (n_distinct,) that groups them."""
    table = prepared.table
    if (settings.n_components or 0) > table.n_distinct:
        raise ValueError(
            f"n_components={settings.n_components} needs as many distinct rows, but X "
            f"has n_samples={table.n_distinct} of them."
        )
    if not settings.refine:
        growth, statistics = _grow_greedily(table, settings)
        fit = _unrefined(prepared, growth, statistics, settings.covariance_type)
        return fit, group_order(growth.groups)
    search = settings.search(table.n_distinct)
    mixture = search.use_every_leaf(search.refiner.as_gaussians(search.run(table)))
    fit = finish(prepared, mixture, search.refiner, settings.max_depth)
    return fit, mixture.table.places


def _grow_greedily(table: Table, settings: Settings) -> tuple[Growth, Statistics]:
    """Grow Wilson's tree. Any gaps are first filled by draws from a refined fit."""
    Z = table.Z
    search = settings.search(table.n_distinct)
    if len(gappy_rows(Z)):
        factors = search.run(table).factors()
        Z = table.completed(
            factors, draw_components(Z, factors, search.rng), search.rng
        )
    splitter = Splitter(
        Z=Z,
        noise=table.noise,
        sampler=settings.sampler,
        criterion=settings.criterion,
        seed=settings.seed,
        n_jobs=table.n_jobs,
        max_depth=settings.max_depth,
    )
    sizes = search.refiner.least_leaves, search.refiner.most_leaves
    growth = grow(splitter, table.weights, [np.arange(len(Z))], *sizes)
    return growth, table.sums(Z, *growth.members())


def _unrefined(
    prepared: Prepared, growth: Growth, statistics: Statistics, covariance_type: str
) -> Fit:
    """Describe Wilson's tree as it grew."""
    columns = prepared.columns
    groups = prepared.groups(statistics)
    if covariance_type in ("tied", "diag"):
        leaves = _prior.estimate(
            groups, _prior.learn(groups, covariance_type)
        ).gaussians
    else:
        covariance_type = "full"
        leaves = from_statistics(statistics.moments, columns.noise)
    return Fit(
        tree=as_tree(growth, columns.restore(leaves), groups.levels),
        constant=columns.scale == 0,
        variance=columns.variance,
        covariance_type=covariance_type,
        prior_dof=np.inf if covariance_type == "tied" else 0.0,
        outlier_weight=0.0,
        n_iter=0,
        converged=True,
        summary=summarize(prepared, statistics.moments, 0.0),
    )


def finish(
    prepared: Prepared, mixture: Mixture, refiner: Refiner, max_depth: int | None
) -> Fit:
    """Join refined leaves into a tree, in the units of the columns."""
    columns = prepared.columns
    # In order of their first column, so that labels mean the same from seed to seed.
    # The slice is empty if every column is constant.
    first_sums = mixture.statistics.moments[:, 0, 1:2].sum(axis=1)
    first_means = first_sums / mixture.statistics.weights
    order = np.argsort(first_means, kind="stable")
    statistics = mixture.statistics.take(order)
    groups = prepared.groups(statistics)
    prior = _prior.learn(groups, refiner.covariance_type, mixture.prior)
    leaves = _prior.estimate(groups, prior)
    scores = _prior.score(groups, prior)
    # The tree stores costs before the penalty, so that ``cut`` can apply another.
    criterion = refiner.criterion._replace(penalty=1.0)
    costs = criterion.leaf_charges(groups, scores, prior, groups.counts.sum())
    tree = join_leaves(
        leaves.gaussians._replace(weights=groups.weights),
        leaves.levels.table,
        groups.units * costs,
        max_depth,
    )

    is_tied = prior.dof >= _prior.TIED
    if prior.family.diagonal_components:
        covariance_type = "diag"
    elif is_tied:
        covariance_type = "tied"
    else:
        covariance_type = "full"
    outliers = mixture.outliers + prepared.earlier_outliers
    return Fit(
        tree=with_leaves(tree, columns.restore(leaves.gaussians)),
        constant=columns.scale == 0,
        variance=columns.variance,
        covariance_type=covariance_type,
        prior_dof=np.inf if is_tied else float(prior.dof),
        outlier_weight=outliers / (groups.weights.sum() + outliers),
        n_iter=refiner.n_passes,
        converged=mixture.converged,
        summary=summarize(prepared, statistics.moments, outliers),
    )


def summarize(prepared: Prepared, statistics: Array, outliers: float) -> Bunch:
    """Record each leaf's rows for ``partial_fit``, with no prior and no noise added.

    ``statistics`` (n_leaves, d + 1, d + 1) are in the standardised columns.
    """
    columns = prepared.columns
    groups = from_statistics(statistics, 0.0)._replace(weights=statistics[:, 0, 0])
    return make_summary(
        columns.restore(groups),
        columns.variance,
        columns.scale == 0,
        prepared.unit,
        outliers,
    )


def make_summary(
    groups: Gaussians,
    variance: Array,
    constant: Array,
    unit: float = 1.0,
    outliers: float = 0.0,
) -> Bunch:
    """Name the arrays that stand for the rows seen.

    Parameters
    ----------
    groups : Gaussians
        The moments of each leaf's rows, with their counts as weights.
    variance : ndarray of shape (n_features,)
        The measurement variances.
    constant : ndarray of bool, of shape (n_features,)
        The columns that held one value.
    unit : float
        The sample weight of one row of evidence.
    outliers : float
        The count of the rows that no leaf explains.
    """
    return Bunch(
        counts=groups.weights,
        means=groups.means,
        covariances=groups.covariances * np.outer(~constant, ~constant),
        variance=np.where(constant, np.inf, variance),
        unit=unit,
        outliers=outliers,
        recent_rows=np.empty((0, len(constant))),
        recent_weights=np.empty(0),
    )


def _with_every_column(survey: Array, rows: Array) -> Array:
    """Add rows to a survey (n, n_features) of them, until each column has a value."""
    blank = np.flatnonzero(np.isnan(survey).all(axis=0))
    return np.vstack([survey, rows[np.isnan(rows[:, blank]).argmin(axis=0)]])
