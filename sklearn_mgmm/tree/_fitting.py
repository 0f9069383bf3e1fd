"""The whole fit in memory: standardise, search, and join the leaves into a tree."""

from typing import NamedTuple

import numpy as np
from sklearn.utils import Bunch

from sklearn_mgmm._gaussian import _prior
from sklearn_mgmm._gaussian._columns import (
    FEW_LEVELS,
    SURVEY_SIZE,
    Columns,
    blur_flags,
    describe_columns,
)
from sklearn_mgmm._gaussian._moments import Gaussians, from_statistics
from sklearn_mgmm._runtime import Array
from sklearn_mgmm.tree._criteria import leaf_values
from sklearn_mgmm.tree._growth import as_tree, grow
from sklearn_mgmm.tree._hierarchy import join_leaves
from sklearn_mgmm.tree._nodes import with_leaves
from sklearn_mgmm.tree._refinement import Mixture, Refiner
from sklearn_mgmm.tree._rows import distinct_rows, spread_sample
from sklearn_mgmm.tree._search import search
from sklearn_mgmm.tree._settings import Settings
from sklearn_mgmm.tree._table import Background, EStep, Table
from sklearn_mgmm.tree._weights import weight_unit


class Prepared(NamedTuple):
    """Distinct, standardised rows, and the way back to the caller's."""

    table: Table
    columns: Columns
    unit: float  # the sample weight of one row of evidence
    inverse: Array  # (n_rows,), where each row went; any place if it had no weight
    earlier_outliers: float = 0.0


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
    """Fit weighted rows. Also return an order that brings similar rows together."""
    prepared = prepare(X, weights, settings)
    fit, groups = fit_prepared(prepared, settings)
    keys = groups.astype(np.min_scalar_type(groups.max()))  # for a radix sort
    return fit, np.argsort(keys[prepared.inverse], kind="stable")


def prepare(
    X: Array, weights: Array, settings: Settings, extent: Array | None = None
) -> Prepared:
    """Merge equal rows, and describe the columns and the weights.

    If the rows are a sample, ``extent`` is the range of each column in the whole table.
    """
    used, inverse = weights > 0, np.zeros(len(X), np.intp)
    if not used.all():
        X, weights = X[used], weights[used]
    rows, weights, inverse[used], own_extent = distinct_rows(X, weights)
    extent = own_extent if extent is None else extent
    if len(empty := np.flatnonzero(np.isnan(extent))):
        name = empty[0] if settings.names is None else repr(settings.names[empty[0]])
        raise ValueError(f"Column {name} of X has no values, only NaN. Drop it.")
    variance = settings.measurement_variance
    survey = _survey(rows, slice(None, None, -(-len(rows) // SURVEY_SIZE)))
    columns = describe_columns(survey, extent, variance)
    Z = columns.standardize(rows)
    unit, are_counts = weight_unit(Z, weights)
    weights /= unit
    if are_counts:  # Their repeats tell the scale and the rounding step too.
        size = int(np.ceil(min(weights.sum(), SURVEY_SIZE)))
        columns = describe_columns(
            _survey(rows, spread_sample(weights, size)), extent, variance
        )
        Z = columns.standardize(rows)
    if variance is None and len(rows) > FEW_LEVELS:
        columns = blur_flags(columns, survey)
    background = Background.around(columns, extent, weights.sum())
    return Prepared(
        Table.of(Z, weights, columns.noise, background), columns, unit, inverse
    )


def fit_prepared(prepared: Prepared, settings: Settings) -> tuple[Fit, Array]:
    """Fit distinct rows. Also return a group of similar rows for each."""
    table = prepared.table
    Z, settings = table.Z, settings.for_rows(len(table.Z))
    if settings.refine or table.has_gaps:
        mixture, groups, n_passes = search(table, settings._replace(refine=True))
        if settings.refine:
            return finish(
                prepared, mixture, table.e_step(settings.n_jobs), n_passes, settings
            ), groups
        Z = table.completed(mixture.leaves(table.noise), settings.seed)

    growth = grow(Z, table.weights, [np.arange(len(Z))], table.noise, settings)
    columns = _reported(prepared.columns, settings)
    leaves, kind = from_statistics(growth.statistics, columns.noise), "full"
    if settings.covariance_type in ("tied", "diag"):
        kind, grown = (
            settings.covariance_type,
            _prior.to_groups(growth.statistics, columns.noise),
        )
        leaves = _prior.estimate(grown, _prior.learn(grown, kind))
    tree = as_tree(growth, columns.restore(leaves))
    summary = summarize(prepared, growth.statistics, 0.0)
    constant = columns.scale == 0
    dof = np.inf if kind == "tied" else 0.0
    return Fit(
        tree, constant, columns.variance, kind, dof, 0.0, 0, True, summary
    ), growth.groups


def finish(
    prepared: Prepared, mixture: Mixture, e_step: EStep, n_iter: int, settings: Settings
) -> Fit:
    """Join refined leaves into a tree, in the units of the columns."""
    columns = _reported(prepared.columns, settings)
    if not np.array_equal(columns.variance, prepared.columns.variance):
        refiner = Refiner(e_step, columns.noise, settings)
        mixture = mixture._replace(prior=refiner.start(mixture.statistics).prior)
        sharper = refiner.iterate(mixture, mixture.leaves(columns.noise))[1]
        # The rows of a rare flag are far from a sharper leaf, but are no outliers.
        kept = sharper.outliers <= mixture.outliers + 1e-9
        if kept and len(sharper.statistics) == len(mixture.statistics):
            mixture = sharper
    # In order of their first column, so that labels mean the same from seed to seed.
    firsts = mixture.statistics[:, 0, :2].sum(axis=1) / mixture.statistics[:, 0, 0]
    statistics = mixture.statistics[np.argsort(firsts, kind="stable")]
    groups, prior = _prior.to_groups(statistics, columns.noise), mixture.prior
    outliers = mixture.outliers + prepared.earlier_outliers
    leaves, total = _prior.estimate(groups, prior), groups.counts.sum()
    unit_penalty = settings._replace(split_penalty=1.0)
    costs = leaf_values(
        groups, _prior.score(groups, prior), prior, total, unit_penalty
    )[1]
    tree = join_leaves(
        leaves._replace(weights=groups.counts), costs, settings.max_depth
    )
    tied = prior.dof >= _prior.TIED
    return Fit(
        with_leaves(tree, columns.restore(leaves)),
        columns.scale == 0,
        columns.variance,
        "diag" if prior.family.diagonal_components else "tied" if tied else "full",
        np.inf if tied else float(prior.dof),
        outliers / (total + outliers),
        n_iter,
        mixture.converged,
        summarize(prepared, statistics, outliers),
    )


def summarize(prepared: Prepared, statistics: Array, outliers: float) -> Bunch:
    """Record each leaf's rows for ``partial_fit``, with no prior and no noise added."""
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
    """Name the arrays that stand for the rows seen. The weights are counts."""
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


def _survey(rows: Array, chosen: Array | slice) -> Array:
    """Return some rows, with a value in every column however rare those are."""
    survey = rows[chosen]
    blank = np.flatnonzero(np.isnan(survey).all(axis=0))
    return np.vstack([survey, rows[np.isnan(rows[:, blank]).argmin(axis=0)]])


def _reported(columns: Columns, settings: Settings) -> Columns:
    """Return the columns with the measurement variance of the fitted model.

    The whole rounding step keeps the search from splitting on the levels of a 0/1
    column. In the model it would swamp a rare one, so a step is at most one spread.
    """
    if settings.measurement_variance is not None:
        return columns
    return columns._replace(
        variance=np.minimum(columns.variance, columns.scale**2 / 12)
    )
