"""Learning from batches. Recent rows are kept, and older ones only as statistics."""

import numpy as np
from scipy.optimize import linear_sum_assignment
from sklearn.utils import Bunch

from sklearn_mgmm._gaussian._categorical import Levels
from sklearn_mgmm._gaussian._columns import (
    SURVEY_SIZE,
    blur_flags,
    cap_variances,
    column_extent,
    describe_columns,
)
from sklearn_mgmm._gaussian._density import log_densities
from sklearn_mgmm._gaussian._moments import Gaussians, to_statistics
from sklearn_mgmm._gaussian._statistics import Statistics
from sklearn_mgmm._runtime import Array
from sklearn_mgmm._sampling import strided_sample
from sklearn_mgmm._table._rows import distinct_rows
from sklearn_mgmm._table._weights import weight_unit
from sklearn_mgmm.tree._fitting import Fit, Prepared, finish, fit_tree, make_summary
from sklearn_mgmm.tree._nodes import node_gaussians
from sklearn_mgmm.tree._settings import Settings
from sklearn_mgmm.tree._table import Background, Table

# Rows are kept, and fitted again with each batch, until there are this many. So the
# size of the batches matters little.
RECENT_ROWS = 4096


def update(summary: Bunch | None, X: Array, weights: Array, settings: Settings) -> Fit:
    """Fit a batch together with what ``summary`` holds of the rows before it.

    Parameters
    ----------
    summary : Bunch or None
        From the last fit, or None for the first batch.
    X : ndarray of shape (n_rows, n_features)
        The batch.
    weights : ndarray of shape (n_rows,)
        Its sample weights.
    settings : Settings
        The parameters.
    """
    if not settings.refine:
        raise ValueError("partial_fit joins batches by EM, so it needs refine=True.")
    if summary is None:
        nothing = Gaussians(np.empty(0), X[:0], np.empty((0, X.shape[1], X.shape[1])))
        summary = make_summary(nothing, np.zeros(X.shape[1]), np.ones(X.shape[1], bool))
    X = np.vstack([summary.recent_rows, X[weights > 0]])
    weights = np.append(summary.recent_weights, weights[weights > 0])
    if len(summary.counts):
        fit = _extend(summary, X, weights, settings)
    else:
        fit = fit_tree(X, weights, settings)[0]
    if len(X) >= RECENT_ROWS:
        return fit
    # The rows are still few, so they are kept as they are, beside the old summary.
    kept = Bunch(**{**summary, "recent_rows": X, "recent_weights": weights})
    if not len(summary.counts):
        kept.unit = fit.summary.unit
    return fit._replace(summary=kept)


def _extend(summary: Bunch, X: Array, weights: Array, settings: Settings) -> Fit:
    """Grow leaves from the new rows, and prune them together with the old ones."""
    prepared = _prepare(summary, X, weights, settings)
    table = prepared.table
    counts = summary.counts * summary.unit / prepared.unit
    old = Gaussians(counts, summary.means, summary.covariances)
    moments = to_statistics(prepared.columns.standardize_gaussians(old))
    earlier = Statistics(moments, squares=counts, levels=np.empty((len(counts), 0)))
    search = settings.search(len(earlier) + table.n_distinct)
    mixture = search.resume(table, earlier)
    return finish(prepared, mixture, search.refiner, settings.max_depth)


def _prepare(summary: Bunch, X: Array, weights: Array, settings: Settings) -> Prepared:
    """Standardise new rows on a scale that covers the old ones too."""
    spreads = np.sqrt(summary.covariances.diagonal(axis1=1, axis2=2).clip(0))
    both = np.vstack([summary.means - spreads, summary.means + spreads, X])
    rows, weights, inverse, own_extent = distinct_rows(X, weights)
    extent = column_extent(np.nanmin(both, axis=0), np.nanmax(both, axis=0))
    sample = strided_sample(X, SURVEY_SIZE)
    variance = settings.measurement_variance
    if variance is None:  # Any batch may show that the rounding is finer.
        finest = blur_flags(describe_columns(sample, own_extent), sample).variance
        variance = np.minimum(
            summary.variance, np.where(own_extent > 0, finest, np.inf)
        )
        variance[np.isinf(variance)] = 0
    columns = describe_columns(np.vstack([both[: -len(X)], sample]), extent, variance)
    Z = columns.standardize(rows)
    # Repeated rows are no further evidence, so the unit never falls between batches.
    unit = max(summary.unit, weight_unit(Z, weights)[0])
    weights /= unit
    total = summary.counts.sum() * summary.unit / unit + weights.sum()
    background = Background.around(columns, extent, total, Levels.none(1))
    table = Table(
        Z=Z,
        weights=weights,
        places=np.arange(len(Z)),
        noise=columns.noise,
        background=background,
        n_jobs=settings.n_jobs,
    )
    if settings.measurement_variance is None:
        columns = cap_variances(columns)
    return Prepared(
        table=table,
        columns=columns,
        unit=unit,
        inverse=inverse,
        earlier_outliers=summary.outliers * summary.unit / unit,
    )


def keep_numbers(fit: Fit, before: Gaussians) -> Fit:
    """Number the leaves so that as many rows as possible keep their label."""
    varying = np.flatnonzero(~fit.constant)
    after = node_gaussians(fit.tree, fit.tree.leaves).marginal(varying)
    n_leaves = len(after.weights)
    n_kept = min(len(after.weights), len(before.weights))
    # Where the centre of each old leaf now goes. The labels must stay below n_leaves.
    joint = np.empty((n_leaves, n_kept))
    log_densities(before.means[:n_kept, varying], after, joint, None)
    joint += np.log(after.weights)[:, None]
    shared = np.exp(joint - np.logaddexp.reduce(joint)) * before.weights[:n_kept]
    matches = linear_sum_assignment(shared.T, maximize=True)[1]
    order = np.append(matches, np.setdiff1d(np.arange(n_leaves), matches))
    return fit._replace(tree=Bunch(**{**fit.tree, "leaves": fit.tree.leaves[order]}))
