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
# A table with no more distinct rows than this holds levels, and their counts.
FEW_LEVELS = 16
# In squared steps. At 0.19, splitting on four even dummy columns gains just nothing.
FLAG_VARIANCE = 0.2
# A value this many interquartile ranges beyond the quartiles does not set the scale.
_FENCE = 10
# A range of more scales than this would overflow the higher moments.
_WIDEST = 1e45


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
        """The measurement variances (n_varying,) of the standardised columns."""
        keep = self.varying
        return self.variance[keep] / self.scale[keep] ** 2

    def standardize(self, X: Array) -> Array:
        """Return a float64 copy of the varying columns, in units of their spread.

        X has the shape (n_rows, n_features), and the result (n_rows, n_varying). Codes
        of categories may follow in both.
        """
        keep = self.varying
        n_codes = X.shape[1] - len(self.scale)
        if len(keep) < len(self.scale):
            X = np.delete(X, np.flatnonzero(self.scale == 0), axis=1)
        Z = np.subtract(X, np.append(self.center[keep], np.zeros(n_codes)), order="C")
        Z /= np.append(self.scale[keep], np.ones(n_codes))
        return Z

    def standardize_gaussians(self, gaussians: Gaussians) -> Gaussians:
        """Express Gaussians over all the columns in the standardised ones."""
        keep = self.varying
        return gaussians.standardize(keep, self.center[keep], self.scale[keep])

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
    described = [_describe(values[~np.isnan(values)]) for values in ordered]
    center, spread, step = np.reshape(described, (-1, 3)).T
    # Where the survey shows next to no spread, it has missed the rows that differ.
    seen = spread > np.maximum(ROUNDING * abs(center), extent / _WIDEST)
    scale = np.where(seen, spread, extent)
    if variance is None:
        variance = step**2 / 12  # of a rounding error that is uniform over one step
        # With step² / 12, even levels score the same apart as together. A little less
        # keeps apart the few exact levels of a table that holds nothing else.
        keys = np.nan_to_num(survey - center) @ oblique_direction(extent)
        n_levels = len(np.unique(keys))
        if n_levels <= FEW_LEVELS:
            variance *= 1 - 1 / n_levels
    huge = (np.sqrt(variance) / MAX_SPREAD > scale) & (scale > 0)
    if huge.any():
        raise ValueError(
            f"The measurement_variance of column {np.argmax(huge)} is out of all "
            "proportion to its values. Give it in the column's units."
        )
    variance = np.maximum(variance, ROUNDING * scale**2)
    return Columns(center=center, scale=scale, variance=variance)


def blur_flags(
    columns: Columns, survey: Array, variance: float = FLAG_VARIANCE
) -> Columns:
    """Give two-valued columns beside measured ones a larger measurement variance.

    A leaf for each value of a flag, or of one set of dummy columns, then never pays.

    ``survey`` (n_rows, n_features) samples the table. ``variance`` is in squared steps
    between the two values.
    """
    low = np.fmin.reduce(survey)
    high = np.fmax.reduce(survey)
    is_flag = ~((survey > low) & (survey < high)).any(axis=0)
    if is_flag.all() or not is_flag.any():
        return columns
    # Copies and complements of a flag repeat its evidence, so they are blurred more.
    flags = survey[:, is_flag] == survey[np.isnan(survey).sum(axis=1).argmin(), is_flag]
    _, kinds, copies = np.unique(flags, axis=1, return_inverse=True, return_counts=True)
    blur = np.zeros(len(low))
    blur[is_flag] = variance * (copies[kinds.ravel()] * (high - low)[is_flag]) ** 2
    return columns._replace(variance=np.fmax(columns.variance, blur))


def blur_point_masses(columns: Columns, survey: Array) -> Columns:
    """Raise the measurement variance of columns in which one value is very common.

    A thin leaf on the zeros of an amount has a huge likelihood, but is no group.

    ``survey`` (n_rows, n_features) samples the table.
    """
    variance = columns.variance.copy()
    for j in columns.varying:
        values = survey[~np.isnan(survey[:, j]), j]
        levels, counts = np.unique(values, return_counts=True)
        if len(levels) > 2:
            runner_up, mode = np.argsort(counts)[-2:]
            excess = (counts[mode] - counts[runner_up]) / len(values)
            step = abs(np.median(values[values != levels[mode]]) - levels[mode])
            # The value may be a sentinel, far outside the column's spread.
            step = min(step, 2 * columns.scale[j]) * min(2 * excess, 1)
            variance[j] = max(variance[j], FLAG_VARIANCE * step**2)
    return columns._replace(variance=variance)


def cap_variances(columns: Columns) -> Columns:
    """Keep a rounding step within one spread, or it would swamp a rare flag."""
    return columns._replace(
        variance=np.minimum(columns.variance, columns.scale**2 / 12)
    )


def check_width(n_columns: int, limit: int) -> None:
    """Refuse a table with too many columns."""
    if n_columns > limit:
        raise ValueError(
            f"X has {n_columns:,} columns, and the limit is {limit:,}. "
            "Select some of them, or reduce them with PCA."
        )


def column_extent(low: Array, high: Array, max_columns: int = MAX_COLUMNS) -> Array:
    """Return ``high - low``, refusing tables that a covariance cannot describe.

    The limits and the result have the shape (n_features,).
    """
    check_width(len(low), max_columns)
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


def oblique_direction(extent: Array) -> Array:
    """Return a direction along which the distinct rows of a grid do not tie.

    It has the shape of ``extent``, (n_features,), and is 0 in a constant column.
    """
    direction = np.zeros(len(extent))
    varying = extent > 0
    # The cosines have no rational relation.
    direction[varying] = (2 + np.cos(1 + np.arange(varying.sum()))) / extent[varying]
    return direction


def _describe(ordered: Array) -> tuple[float, float, float]:
    """Return the median, spread and rounding step of sorted values, less outliers.

    ``ordered`` (n_values,) holds no NaN.
    """
    levels = np.append(ordered[:1], ordered[1:][ordered[1:] > ordered[:-1]])
    if len(levels) < 2:
        return levels.sum(), 0.0, 0.0
    # Among distinct values, a sentinel is one outlier however many rows hold it.
    low = levels[len(levels) // 4]
    high = levels[-1 - (len(levels) + 1) // 4]
    reach = _FENCE * (high - low) if high > low else np.inf
    bulk = ordered[(ordered >= low - reach) & (ordered <= high + reach)]
    center = bulk[len(bulk) // 2]
    # Rounding shows as ties. Without them, the gaps are only those of a sparse sample.
    gaps = np.sort(np.diff(levels))
    step = max(gaps[0], gaps[len(gaps) // 4] * (1 - len(levels) / len(ordered)))
    return center, (bulk - center).std(), step
