"""The columns that are clustered: common values are blurred, and many are reduced."""

from typing import Any

import numpy as np

from sklearn_mgmm._gaussian._columns import (
    SURVEY_SIZE,
    Columns,
    blur_flags,
    blur_point_masses,
    column_extent,
    describe_columns,
)
from sklearn_mgmm._gaussian._missing import gappy_rows
from sklearn_mgmm._gaussian._subspace import Subspace, fit_subspace
from sklearn_mgmm._runtime import BLOCK_VALUES, Array, blocks
from sklearn_mgmm._sampling import strided_sample

MAX_COLUMNS = 4096
# A table of more measurements than this is reduced to some principal components.
MOST_DIRECT = 128
N_COMPONENTS = 50
# In squared steps. It is more than the tree's, as a flag also shifts the measurements.
_FLAG_VARIANCE = 0.3

# The fields of ``Columns`` and of ``Subspace``, as plain arrays for pickles.
Projection = dict[str, Any]


def fit_projection(X: Array, weights: Array, seed: int) -> Projection:
    """Find the principal axes of the standardised columns, from a sample of X.

    X has the shape (n_rows, n_features). Of ``weights`` (n_rows,), only the zeros
    matter: those rows are left out.
    """
    survey = _survey(X, weights)
    columns = blur_flags(_describe(survey), survey)
    # A rare flag or count is mostly measurement error, and must not lead an axis.
    scale = np.hypot(columns.scale, np.sqrt(columns.variance)) * (columns.scale > 0)
    columns = columns._replace(scale=scale if scale.any() else np.ones(len(scale)))
    # Standardising hides groups that lie apart in a few columns. Pearson's kurtosis,
    # less the squared skewness, shows them: it falls from 3 to 1 as they draw apart.
    Z = columns.standardize(survey)
    Z += np.random.default_rng(seed).normal(0, np.sqrt(columns.noise), Z.shape)
    Z = np.nan_to_num(
        (Z - np.nanmean(Z, axis=0)) / np.maximum(np.nanstd(Z, axis=0), 1e-12)
    )
    excess = np.mean(Z**4, axis=0) - np.mean(Z**3, axis=0) ** 2 - 1
    columns.scale[columns.varying] *= np.sqrt(np.clip(excess / 2, 0.01, 1))
    Z = columns.standardize(survey)
    subspace = fit_subspace(Z, min(N_COMPONENTS, *Z.shape), seed)
    return {"columns": columns._asdict(), "subspace": subspace._asdict()}


def blurred_variance(X: Array, weights: Array) -> Array | None:
    """Return measurement variances (n_features,) that keep leaves off common values.

    With None, no column has such a value, and the tree's own variances will do.
    """
    survey = _survey(X, weights)
    columns = _describe(survey)
    blurred = blur_point_masses(
        blur_flags(columns, survey, _FLAG_VARIANCE), survey
    ).variance
    return blurred if (blurred > columns.variance).any() else None


def projected_variance(projection: Projection) -> Array:
    """Return the measurement variance (n_axes,) of each component."""
    axes = projection["subspace"]["axes"]
    return axes**2 @ Columns(**projection["columns"]).noise


def project(projection: Projection | None, X: Array) -> Array:
    """Turn rows (n_rows, n_features) into (n_rows, n_axes), given a projection.

    Codes of categories may follow in both.
    """
    if projection is None:
        return X
    columns = Columns(**projection["columns"])
    subspace = Subspace(**projection["subspace"])
    X, codes = np.split(X, [len(columns.scale)], axis=1)
    components = np.empty((len(X), len(subspace.axes)))
    for block in blocks(len(X), BLOCK_VALUES // max(X.shape[1], N_COMPONENTS**2)):
        Z = columns.standardize(X[block])
        found = (Z - subspace.center) @ subspace.axes.T
        gappy = gappy_rows(Z)
        if len(gappy):
            found[gappy], _ = subspace.components(Z[gappy])
        components[block] = found
    return np.hstack([components, codes])


def _survey(X: Array, weights: Array) -> Array:
    """Return an even sample (n_sampled, n_features) of the rows that have weight."""
    used = np.flatnonzero(weights)
    return X[strided_sample(used, SURVEY_SIZE)].astype(np.float64)


def _describe(survey: Array) -> Columns:
    """Describe the columns. One with no value in the survey counts as constant."""
    extent = column_extent(np.fmin.reduce(survey), np.fmax.reduce(survey), MAX_COLUMNS)
    return describe_columns(survey, np.nan_to_num(extent))
