"""From the feature columns to what the classes describe: no units, no hot pixels."""

from typing import NamedTuple

import numpy as np

from sklearn_mgmm._gaussian._columns import SURVEY_SIZE, column_extent, describe_columns
from sklearn_mgmm._gaussian._moments import ROUNDING, Gaussians
from sklearn_mgmm._grid import spread
from sklearn_mgmm._runtime import Array, blocks
from sklearn_mgmm.spatial._graph import Graph

# More bands than this are reduced to as many components.
MAX_DIMENSIONS = 10
# A hot pixel lies beyond this central share of the values by more than its width.
_BULK = 0.9
# The most measurement variance of an image with no speckle, as a share of its own.
_EXACT = 1e-3
# With this, 2% of flipped pixels are enough to make the whole step uncertain.
_SPECKLE_FACTOR = 5.0
# Standardised values stop here, so that their squares fit in float32.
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
        """Return the outputs that the classes describe."""
        Z = np.empty((len(features), len(self.noise)))
        for rows in self._blocks(features):
            Z[rows] = self._standardize(features[rows]) @ self.rotation[:, : Z.shape[1]]
        return Z

    def log_density_of_rest(self, features: Array) -> Array:
        """Return what turns a density of the classes into one of the features."""
        rest = self.rotation[:, len(self.noise) :]
        constant = np.linalg.slogdet(self.rotation)[1] - np.log(self.scale).sum()
        result = np.full(
            len(features), constant - rest.shape[1] * np.log(2 * np.pi) / 2
        )
        for rows in self._blocks(features) if rest.size else []:
            result[rows] -= ((self._standardize(features[rows]) @ rest) ** 2).sum(1) / 2
        return result

    @property
    def inverse(self) -> Array:
        """The matrix (n_varying, n_features) from all outputs to centred features."""
        inverse = np.zeros((len(self.columns), len(self.center)))
        inverse[:, self.columns] = np.linalg.inv(self.rotation) * self.scale
        return inverse

    def restore(self, classes: Gaussians) -> Gaussians:
        """Return classes over the features. A constant one gets a token variance."""
        kept, rest = np.split(self.inverse, [len(self.noise)])
        restored = classes.affine(kept.T, self.center)
        restored.covariances[:] += rest.T @ rest
        constant = np.delete(np.arange(len(self.center)), self.columns)
        restored.covariances[:, constant, constant] = ROUNDING
        return restored

    def _blocks(self, features: Array) -> list[slice]:
        return blocks(len(features), 2**18 // features.shape[1] + 1)

    def _standardize(self, features: Array) -> Array:
        with np.errstate(over="ignore"):
            centred = features[:, self.columns] - self.center[self.columns]
            return (centred / self.scale).clip(-_LARGEST, _LARGEST)


def _extent(features: Array) -> Array:
    """Return each column's range, or refuse one that no variance can describe."""
    return column_extent(*np.array([[each.min(), each.max()] for each in features.T]).T)


def standardize(features: Array, *, robust: bool = False) -> Projection:
    """Give each column unit variance; if ``robust``, without its gross outliers."""
    extent = _extent(features)
    survey = features[spread(len(features), SURVEY_SIZE)].astype(np.float64)
    described = describe_columns(survey, extent)
    columns = np.flatnonzero(extent)
    spreads = (survey - described.center).std(axis=0)
    # The survey may have missed every row that differs, or all but a minute wobble.
    scale = np.where(spreads > 1e-4 * extent, spreads, extent)[columns]
    if robust:  # A saturated speck must not make the other classes look alike.
        scale = np.minimum(scale, described.scale[columns])
    noise = described.variance[columns] / scale**2 + 1e-8
    return Projection(columns, described.center, scale, np.eye(len(columns)), noise)


def allow_for_speckle(
    projection: Projection, features: Array, graph: Graph
) -> Projection:
    """Count a column's step as measurement error only as far as lone pixels show it.

    So the speckle of a two-tone scan is noise, whereas a clean drawing is exact.
    """
    pixels = spread(len(features), SURVEY_SIZE)
    around, counted = _surround(pixels, graph)
    enclosed = counted.sum(axis=0) == len(around) - 1
    noise = np.minimum(projection.noise, _EXACT)
    for j, column in enumerate(projection.columns if enclosed.any() else []):
        own = features[pixels[enclosed], column] / projection.scale[j]
        others = features[around[:, enclosed], column] / projection.scale[j]
        low = others.min(axis=0, where=counted[:, enclosed], initial=np.inf)
        high = others.max(axis=0, where=counted[:, enclosed], initial=-np.inf)
        speckle = _SPECKLE_FACTOR * np.mean((own - own.clip(low, high)) ** 2)
        steps = np.diff(np.unique(own))
        noise[j] = max(noise[j], min(speckle, steps.min(initial=np.inf) ** 2 / 12))
    return projection._replace(noise=noise)


def _surround(pixels: Array, graph: Graph) -> tuple[Array, Array]:
    """Return the box of 3 pixels a side around each, and which of them are others."""
    around = pixels[None]
    for d in range(0, len(graph.neighbours), 2):
        around = np.vstack([around, *graph.neighbours[d : d + 2, around]])
    around = np.sort(around, axis=0)
    return around, (np.diff(around, axis=0, prepend=-1) > 0) & (around != pixels)


def reduce_bands(projection: Projection, features: Array, graph: Graph) -> Projection:
    """Keep the directions in which neighbouring pixels vary together the most.

    Unlike principal components, these are not drawn to bands of mere noise.
    """
    if len(projection.columns) <= MAX_DIMENSIONS:
        return projection
    rows = spread(len(features), 2 * SURVEY_SIZE)
    here = projection.apply(features[rows])
    there = projection.apply(features[graph.neighbours[rows % len(graph.gaps), rows]])
    shared = (here - here.mean(axis=0)).T @ (there - here.mean(axis=0))
    directions = np.linalg.eigh(shared + shared.T)[1][:, ::-1]
    directions *= np.where(directions.sum(axis=0) < 0, -1, 1)
    kept, rest = np.split(directions, [MAX_DIMENSIONS], axis=1)
    kept = kept / max((here @ kept).std(axis=0).max(), 1e-3)
    second = here.T @ here / len(rows) + np.diag(projection.noise)
    variances, axes = np.linalg.eigh(rest.T @ second @ rest)
    rotation = np.hstack([kept, rest @ axes / np.sqrt(variances)])
    return projection._replace(rotation=rotation, noise=projection.noise @ kept**2)


def usual_range(features: Array) -> Array:
    """Return the bounds (2, n_features) within which no pixel counts as hot."""
    _extent(features)
    survey = features[spread(len(features), SURVEY_SIZE)]
    low, high = np.quantile(survey, [(1 - _BULK) / 2, (1 + _BULK) / 2], axis=0)
    # On a blank ground, dots are the drawing.
    width = np.where(high > low, high - low, np.inf)
    return np.array([low - width, high + width], float)


def replace_hot_pixels(features: Array, bounds: Array, graph: Graph) -> Array:
    """Give hot and dead pixels their neighbours' median, in place; return which.

    Such a pixel is out of ``bounds``, and fewer than two pixels around it are even
    half as far out. So a spot is kept, and so is a line in any direction.
    """
    found = [np.empty(0, np.intp)]
    n_axes = len(graph.spacing)
    for values, (low, high) in zip(features.T, bounds.T, strict=True):
        pixels = np.flatnonzero((values < low) | (values > high))
        around, counted = _surround(pixels, graph)
        middle = low / 2 + high / 2 if len(pixels) else 0
        alike = (values[around] - middle) / (values[pixels] - middle) > 0.5
        n_around, n_alike = counted.sum(axis=0), (alike & counted).sum(axis=0)
        hot = (n_alike < min(2, n_axes)) & (n_around > n_alike)
        others = np.where(counted & ~alike, values[around], np.nan)[:, hot]
        if hot.any():
            values[pixels[hot]] = np.nanmedian(others, axis=0)
            found.append(pixels[hot])
    return np.unique(np.concatenate(found))
