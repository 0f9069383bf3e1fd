"""From the feature columns to the values that the classes describe.

*Values* have the shape (n_dimensions, n_pixels), and a total variance of about 1.
"""

from typing import NamedTuple

import numpy as np

from sklearn_mgmm._gaussian._columns import column_extent, describe_columns
from sklearn_mgmm._gaussian._moments import ROUNDING, Gaussians
from sklearn_mgmm._gaussian._subspace import MAX_BANDS, principal_axes
from sklearn_mgmm._runtime import Array, blocks
from sklearn_mgmm.spatial._graph import Graph

# A narrow column counts as if it had this share of the widest one's spread. So the
# chroma of a grey JPEG stays faint, and a column in other units still has a say.
_LEAST_SPREAD = 0.2
# Added to the shares of variance between and within classes, to bound their ratio.
_LEAST_SHARE = 0.02
# The bulk of the values leaves out this share at each end, which may be specks.
TAIL = 0.01
# With this, 2% of flipped pixels are enough to make a whole step uncertain.
_SPECKLE_FACTOR = 10.0
# The least measurement variance, as a share of the column's variance.
_LEAST_NOISE = 1e-8
# Values stop here, so that their squares fit in float32.
_LARGEST = 1e9


class Projection(NamedTuple):
    """An invertible linear map of the feature columns that vary.

    The classes describe its first ``len(noise)`` outputs. Any others are unit Gaussian
    noise in every class.
    """

    columns: Array  # (n_varying,), indices among the features
    center: Array  # (n_features,)
    scale: Array  # (n_varying,)
    rotation: Array  # (n_varying, n_varying)
    noise: Array  # (n_dimensions,), the variance of a measurement

    def apply(self, features: Array) -> Array:
        """Turn features (n_pixels, n_features) into values (n_dimensions, n_pixels)."""
        kept = self.rotation[:, : len(self.noise)]
        values = np.empty((len(self.noise), len(features)))
        for rows in self._blocks(features):
            values[:, rows] = kept.T @ self._standardize(features[rows])
        return values

    def log_density_of_rest(self, features: Array) -> Array:
        """Return what turns a log-density of the values into one of the features.

        That is the log-Jacobian plus the log-density of the outputs that the classes
        leave out. ``features`` is (n_pixels, n_features), and the result (n_pixels,).
        """
        rest = self.rotation[:, len(self.noise) :]
        log_jacobian = np.linalg.slogdet(self.rotation)[1] - np.log(self.scale).sum()
        peak = -rest.shape[1] * np.log(2 * np.pi) / 2
        result = np.full(len(features), log_jacobian + peak)
        if rest.size:
            for rows in self._blocks(features):
                outputs = rest.T @ self._standardize(features[rows])
                result[rows] -= (outputs**2).sum(axis=0) / 2
        return result

    @property
    def inverse(self) -> Array:
        """The matrix (n_varying, n_features) from all outputs to centred features."""
        inverse = np.zeros((len(self.columns), len(self.center)))
        inverse[:, self.columns] = np.linalg.inv(self.rotation) * self.scale
        return inverse

    @property
    def black(self) -> Array:
        """The value (n_dimensions,) of a pixel whose features are all 0."""
        return self.apply(np.zeros((1, len(self.center))))[:, 0]

    def restore(self, classes: Gaussians) -> Gaussians:
        """Return classes over the features. A constant one gets a token variance."""
        kept, rest = np.split(self.inverse, [len(self.noise)])
        restored = classes.affine(kept.T, self.center)
        restored.covariances[:] += rest.T @ rest
        constant = np.delete(np.arange(len(self.center)), self.columns)
        restored.covariances[:, constant, constant] = ROUNDING
        return restored

    def _blocks(self, features: Array) -> list[slice]:
        return blocks(len(features), 2**16 // features.shape[1] + 1)

    def _standardize(self, features: Array) -> Array:
        """Centre and scale features (n_pixels, n_features) to (n_varying, n_pixels)."""
        standard = features.T[self.columns].astype(np.float64, "C", copy=False)
        with np.errstate(over="ignore"):
            standard -= self.center[self.columns, None]
            standard /= self.scale[:, None]
        return standard.clip(-_LARGEST, _LARGEST, out=standard)


def standardize(features: Array, survey: Array) -> Projection:
    """Give each column unit variance, leaving gross outliers out of account.

    ``features`` is (n_pixels, n_features), and ``survey`` indexes a sample of its rows.
    """
    described = describe_columns(features[survey], feature_extent(features))
    columns = described.varying
    return Projection(
        columns=columns,
        center=described.center,
        scale=described.scale[columns],
        rotation=np.eye(len(columns)),
        noise=described.noise + _LEAST_NOISE,
    )


def fit_projection(features: Array, survey: Array, graph: Graph) -> Projection:
    """Put the columns on one scale, favour those with classes, and reduce bands.

    ``features`` (n_pixels, n_features) are in the order of the graph's cells, and
    ``survey`` indexes a sample of them.
    """
    standard = standardize(features, survey)
    if not len(standard.columns):
        return standard
    own = standard.apply(features[survey])
    around = np.array(
        [standard.apply(features[i]) for i in graph.neighbours[:, survey]]
    )
    exists = graph.gaps[:, survey] > 0

    spreads = np.maximum(standard.scale / standard.scale.max(), _LEAST_SPREAD)
    weights = spreads * np.sqrt(_fisher_ratios(own, around))
    weights /= np.linalg.norm(weights)
    noise = np.minimum(standard.noise, _speckle(own, around, exists) + _LEAST_NOISE)
    projection = standard._replace(
        scale=standard.scale / weights, noise=noise * weights**2
    )
    return reduce_bands(projection, features[survey])


def _fisher_ratios(own: Array, around: Array) -> Array:
    """Return each column's Fisher ratio (n_varying,), at its best cut into two classes.

    ``own`` (n_varying, n) holds some pixels, and ``around`` (2 n_axes, n_varying, n)
    their neighbours. The classes are cut on local means, so a column of mere noise has
    a low ratio.
    """
    limits = np.quantile(own, [TAIL, 1 - TAIL], axis=1)[..., None]
    own = own.clip(*limits)
    local = (own + around.clip(*limits).sum(axis=0)) / (1 + len(around))
    local = np.sort(local - local.mean(axis=1, keepdims=True), axis=1)
    n_below = np.arange(1, local.shape[1])
    # The variance between two classes, for a cut after each sorted pixel.
    between = local.cumsum(axis=1)[:, :-1] ** 2 / (n_below * n_below[::-1])
    total = np.maximum(own.var(axis=1), local.var(axis=1)) + _LEAST_NOISE
    shares = between.max(axis=1, initial=0) / total
    return (shares + _LEAST_SHARE) / (1 - shares + _LEAST_SHARE)


def _speckle(own: Array, around: Array, exists: Array) -> Array:
    """Bound each column's measurement variance by pixels unlike all their neighbours.

    So the speckle of a two-tone scan is noise, whereas a clean drawing is exact.

    ``own`` and ``around`` are as for ``_fisher_ratios``, and ``exists`` (2 n_axes, n)
    marks the real neighbours. The result has the shape (n_varying,).
    """
    excess = own - own.clip(around.min(axis=0), around.max(axis=0))
    enclosed = exists.all(axis=0)
    return _SPECKLE_FACTOR * (excess**2 @ enclosed) / max(enclosed.sum(), 1)


def reduce_bands(projection: Projection, features: Array) -> Projection:
    """Of many bands, keep the leading principal components, and whiten the rest.

    ``features`` (n_pixels, n_features) is a sample. The projection must not yet have a
    rotation.
    """
    if len(projection.noise) <= MAX_BANDS:
        return projection
    values = projection.apply(features)
    variances, axes = principal_axes(values.T)
    noise = projection.noise @ axes**2
    rest = slice(MAX_BANDS, None)
    axes[:, rest] /= np.sqrt(variances.clip(0) + noise)[rest]
    center = projection.center.copy()
    center[projection.columns] += values.mean(axis=1) * projection.scale
    return projection._replace(center=center, rotation=axes, noise=noise[:MAX_BANDS])


def feature_extent(features: Array) -> Array:
    """Return each column's range, or refuse one that no variance can describe.

    ``features`` has the shape (n_pixels, n_features), and the result (n_features,).
    """
    low = np.array([column.min() for column in features.T])
    high = np.array([column.max() for column in features.T])
    return column_extent(low, high)
