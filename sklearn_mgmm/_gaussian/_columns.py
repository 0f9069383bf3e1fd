"""The units and resolution of each column, which the models divide out."""

from typing import NamedTuple

import numpy as np

from sklearn_mgmm._gaussian._moments import ROUNDING, Gaussians
from sklearn_mgmm._runtime import Array

# Full covariances cost the square of this in memory and its cube in time.
MAX_COLUMNS = 256
# Beyond this spread, or below its inverse, a covariance does not fit in a float.
MAX_SPREAD = 1e140
# Rows that are enough to tell a column's median and resolution.
SURVEY_SIZE = 4096
# A colour conversion hides the steps of 8-bit data, so no column is trusted beyond it.
_FINEST_LEVELS = 256


class Columns(NamedTuple):
    """What is known about each column before a fit."""

    center: Array  # (n_features,)
    scale: Array  # (n_features,), 0 for a constant column
    variance: Array  # (n_features,), of one measurement, in the column's own units

    @property
    def varying(self) -> Array:
        """The indices of the columns that are not constant."""
        return np.flatnonzero(self.scale)

    @property
    def noise(self) -> Array:
        """The measurement variance of the standardised columns."""
        keep = self.varying
        return self.variance[keep] / self.scale[keep] ** 2

    def standardize(self, X: Array) -> Array:
        """Return a float64 copy of the varying columns, in units of their spread."""
        keep = self.varying
        Z = np.subtract(
            X if len(keep) == X.shape[1] else X[:, keep], self.center[keep], order="C"
        )
        Z /= self.scale[keep]
        return Z

    def restore(self, gaussians: Gaussians) -> Gaussians:
        """Undo ``standardize``. A constant column gets a token variance."""
        restored = gaussians.affine(np.diag(self.scale)[:, self.varying], self.center)
        constant = np.flatnonzero(self.scale == 0)
        restored.covariances[:, constant, constant] = ROUNDING
        return restored


def describe_columns(
    survey: Array, extent: Array, variance: Array | None = None
) -> Columns:
    """Choose each column's centre, scale and measurement variance.

    Parameters
    ----------
    survey : ndarray of shape (n_rows, n_features)
        A fair sample of about ``SURVEY_SIZE`` rows.
    extent : ndarray of shape (n_features,)
        The maximum less the minimum over all rows, from ``column_extent``.
    variance : ndarray of shape (n_features,), optional
        Measurement variances to use in place of the estimated ones.
    """
    ordered = np.sort(survey.T.astype(np.float64), axis=1)
    center = ordered[:, len(survey) // 2]
    spread = (ordered - center[:, None]).std(axis=1)
    # The survey may have missed every row that differs, or all but a minute wobble.
    scale = np.where(spread > ROUNDING * extent, spread, extent)
    if variance is None:
        variance = np.array([_step(values) ** 2 / 12 for values in ordered])
    elif (huge := (np.sqrt(variance) / MAX_SPREAD > scale) & (scale > 0)).any():
        raise ValueError(
            f"The measurement_variance of column {np.argmax(huge)} is out of all "
            "proportion to its values. Give it in the column's units."
        )
    variance = np.maximum(variance, ROUNDING * scale**2)
    return Columns(center, scale, variance)


def column_extent(low: Array, high: Array) -> Array:
    """Return ``high - low``, refusing tables that a covariance cannot describe."""
    if len(low) > MAX_COLUMNS:
        raise ValueError(
            f"X has {len(low)} columns, and the limit is {MAX_COLUMNS}. "
            "Reduce them first, for example with PCA."
        )
    with np.errstate(over="ignore"):
        extent = np.subtract(high, low, dtype=np.float64)
    bad = (extent > MAX_SPREAD) | ((extent > 0) & (extent < 1 / MAX_SPREAD))
    if bad.any():
        column = int(np.argmax(bad))
        raise ValueError(
            f"Column {column} of X has a range of {extent[column]:.3g}; a variance "
            f"needs one between {1 / MAX_SPREAD:.0e} and {MAX_SPREAD:.0e}. Rescale it."
        )
    return extent


def _step(ordered: Array) -> float:
    """Estimate the resolution of a column from its sorted values."""
    gaps = np.diff(ordered)
    gaps = np.sort(gaps[gaps > 0])
    if not len(gaps):
        return 0.0
    # Sixteen times a typical sixteenth: the range without outliers or empty stretches.
    edges = ordered[np.linspace(0, len(ordered) - 1, 17).astype(np.intp)]
    occupied = 16 * np.sort(np.diff(edges))[7]
    return float(max(gaps[len(gaps) // 4], occupied / _FINEST_LEVELS))
