"""The columns that are clustered: flags are blurred, and a wide table is reduced."""

from typing import Any

import numpy as np

from sklearn_mgmm._gaussian._columns import (
    SURVEY_SIZE,
    Columns,
    blur_flags,
    column_extent,
    describe_columns,
)
from sklearn_mgmm._gaussian._missing import gappy_rows
from sklearn_mgmm._gaussian._subspace import Subspace, fit_subspace
from sklearn_mgmm._runtime import BLOCK_VALUES, Array, blocks
from sklearn_mgmm._sampling import strided_sample

MAX_COLUMNS = 4096
N_COMPONENTS = 50
# In squared steps. It is twice the tree's, as a flag such as sex also shifts the
# measured columns, and yet should not halve every cluster.
_FLAG_VARIANCE = 0.4

# The fields of ``Columns`` and of ``Subspace``, as plain arrays for pickles.
Projection = dict[str, Any]


def fit_projection(X: Array, weights: Array, seed: int) -> Projection:
    """Find the principal axes of the standardised columns, from a sample of X.

    X has the shape (n_rows, n_features). Of ``weights`` (n_rows,), only the zeros
    matter: those rows are left out.
    """
    survey = _survey(X, weights)
    columns = blur_flags(_describe(survey), survey, _FLAG_VARIANCE)
    # A rare flag or count is mostly measurement error, and must not lead an axis.
    scale = np.hypot(columns.scale, np.sqrt(columns.variance)) * (columns.scale > 0)
    columns = columns._replace(scale=scale if scale.any() else np.ones(len(scale)))
    Z = columns.standardize(survey)
    subspace = fit_subspace(Z, min(N_COMPONENTS, *Z.shape), seed)
    return {"columns": columns._asdict(), "subspace": subspace._asdict()}


def flag_variance(X: Array, weights: Array) -> Array | None:
    """Return measurement variances (n_features,), or None if no flag needs a blur."""
    survey = _survey(X, weights)
    columns = _describe(survey)
    blurred = blur_flags(columns, survey, _FLAG_VARIANCE).variance
    return blurred if (blurred > columns.variance).any() else None


def projected_variance(projection: Projection) -> Array:
    """Return the measurement variance (n_axes,) of each component."""
    axes = projection["subspace"]["axes"]
    return axes**2 @ Columns(**projection["columns"]).noise


def project(projection: Projection | None, X: Array) -> Array:
    """Turn rows (n_rows, n_features) into (n_rows, n_axes), given a projection."""
    if projection is None:
        return X
    columns = Columns(**projection["columns"])
    subspace = Subspace(**projection["subspace"])
    components = np.empty((len(X), len(subspace.axes)))
    for block in blocks(len(X), BLOCK_VALUES // max(X.shape[1], N_COMPONENTS**2)):
        Z = columns.standardize(X[block])
        found = (Z - subspace.center) @ subspace.axes.T
        gappy = gappy_rows(Z)
        if len(gappy):
            found[gappy], _ = subspace.components(Z[gappy])
        components[block] = found
    return components


def _survey(X: Array, weights: Array) -> Array:
    """Return an even sample (n_sampled, n_features) of the rows that have weight."""
    used = np.flatnonzero(weights)
    return X[strided_sample(used, SURVEY_SIZE)].astype(np.float64)


def _describe(survey: Array) -> Columns:
    """Describe the columns. One with no value in the survey counts as constant."""
    extent = column_extent(np.fmin.reduce(survey), np.fmax.reduce(survey), MAX_COLUMNS)
    return describe_columns(survey, np.nan_to_num(extent))
