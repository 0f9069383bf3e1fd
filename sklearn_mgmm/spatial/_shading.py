"""Uneven light: a gain and an offset for each feature, as polynomials of position.

An observed value is ``gain · x + offset``, where x follows the classes. Coefficients
have the shape (2, n_dimensions, n_terms): the offset's, then those of the gain less 1.
All are multiples of one polynomial, the pattern of the light, apart from the exposure.
A polynomial for each could take on a class's value wherever that class is missing, and
would mistake the colours of a photograph for light.
"""

from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from sklearn_mgmm._runtime import Array, blocks
from sklearn_mgmm.spatial._boxes import RESOLUTION
from sklearn_mgmm.spatial._sample import Sample

USUAL_DEGREE = 2
MAX_DEGREE = 6
# With fewer pixels for each term, a polynomial could copy the classes themselves.
_PIXELS_PER_TERM = 100
# Draws the gain to 1 where too little contrast tells it from the offset, in units of
# the image's variance.
_GAIN_RIDGE = 0.2
# The gain stays within these factors of the exposure, and that of 1. Where a polynomial
# dips further, it would only amplify the noise.
_GAIN_LIMIT = 2.0
_EXPOSURE_LIMIT = 16.0
# A field that is fitted to classes fades in as it explains these shares of their
# variance. Chosen on evenly lit alloys, and a brain under a 40% gain.
_EXPLAINED_SHARES = (0.04, 0.08)
# One that is fitted to pairs fades in as it lowers their log-distance by this much.
_PAIR_GAINS = (0.08, 0.12)
# Pairs are drawn from a grid of this many pixels, at this share of its side apart.
_GRID_SIZE = 2048
_PAIR_DISTANCE = 0.1
_PAIR_ITERATIONS = 4


class Shading(NamedTuple):
    """The field of one image."""

    box: Array  # (2, n_axes), the least and the greatest position
    coefficients: Array  # (2, n_dimensions, n_terms)

    def evaluate(self, positions: Array) -> tuple[Array, Array]:
        """Return the gain and the offset, each of shape (n_dimensions, n_pixels)."""
        return _evaluate(self.coefficients, self.basis(positions))

    def remove(self, values: Array, positions: Array) -> Array:
        """Correct values in place, and return the log of each pixel's Jacobian.

        ``values`` is (n_dimensions, n_pixels), ``positions`` (n_pixels, n_axes), and
        the result (n_pixels,).
        """
        log_jacobians = np.zeros(len(positions))
        if self.coefficients.any():
            for pixels in blocks(len(positions), 2**13):
                gain, offset = self.evaluate(positions[pixels])
                values[:, pixels] -= offset
                values[:, pixels] /= gain
                log_jacobians[pixels] = -np.log(gain.prod(axis=0))
        return log_jacobians

    def with_exposure(self, gain: float, offset: Array) -> "Shading":
        """Return the field that first applies a uniform gain and offset, then this.

        ``offset`` has the shape (n_dimensions,).
        """
        offsets, gains = self.coefficients.copy()
        gains[:, 0] += 1
        offsets += gains * offset[:, None]
        gains *= gain
        gains[:, 0] -= 1
        return self._replace(coefficients=np.array([offsets, gains]))

    def basis(self, positions: Array) -> Array:
        """Return the monomials (n_terms, n_pixels), starting with the constant."""
        low, high = self.box[..., None]
        half = high / 2 - low / 2
        axes = np.ascontiguousarray(positions.T).clip(low, high)
        axes = (axes - (low / 2 + high / 2)) / np.where(half > 0, half, 1)
        basis = np.ones((self.coefficients.shape[2], len(positions)))
        terms = _monomials(len(axes), MAX_DEGREE)[: len(basis)]
        # Each monomial is an earlier one times one axis.
        for row, factors in zip(basis[1:], terms[1:], strict=True):
            np.multiply(basis[terms.index(factors[:-1])], axes[factors[-1]], out=row)
        return basis


def no_shading(n_axes: int, n_dimensions: int) -> Shading:
    """Return the field that changes nothing."""
    return Shading(np.zeros((2, n_axes)), np.zeros((2, n_dimensions, 1)))


def flat_shading(sample: Sample, degree: int) -> Shading:
    """Return a field of no effect. It has the constant alone if pixels are too few."""
    n_pixels, n_axes = sample.positions.shape
    n_terms = len(_monomials(n_axes, degree))
    if n_pixels < _PIXELS_PER_TERM * n_terms or not sample.values.size:
        n_terms = 1
    box = np.array([[along.min(), along.max()] for along in sample.positions.T]).T
    return Shading(box, np.zeros((2, len(sample.values), n_terms)))


def shading_from_classes(
    field: Shading, sample: Sample, labels: Array, weights: Array, *, optional: bool
) -> Shading:
    """Fit a field that explains how the pixels of each class vary with position.

    Parameters
    ----------
    field : Shading
        It gives the box and the degree.
    sample : Sample
        The image.
    labels, weights : ndarray of shape (n_surveyed,)
        The class and the weight of each pixel of the sample's survey.
    optional : bool
        Whether a field that explains little fades out.
    """
    if field.coefficients.shape[2] == 1:
        return field._replace(coefficients=np.zeros_like(field.coefficients))
    basis = field.basis(sample.positions[sample.survey])[1:]
    values = sample.values[:, sample.survey]
    members = (labels == np.arange(labels.max() + 1)[:, None]) * weights
    members /= members.sum(axis=1, keepdims=True) + RESOLUTION
    levels = (values @ members.T)[:, labels]
    changes = basis - (basis @ members.T)[:, labels]
    residuals = values - levels
    coefficients = _regress(changes, levels, residuals, weights)
    if optional:
        offset, gain = coefficients @ changes
        before = (residuals**2 @ weights).sum() + RESOLUTION
        after = ((residuals - offset - gain * levels) ** 2 @ weights).sum() + RESOLUTION
        coefficients *= np.interp(1 - after / before, _EXPLAINED_SHARES, (0, 1))
    return field._replace(coefficients=_with_mean_zero(coefficients, basis))


def shading_from_pairs(sample: Sample, degree: int) -> Shading:
    """Fit a field with no classes, so that pairs of near pixels agree if they can.

    They are mostly of one class, and a robust loss ignores those that are not.
    """
    field = flat_shading(sample, degree)
    if field.coefficients.shape[2] == 1:
        return field
    pixels, bins, grid = _thumbnail(sample)
    first, second = _pairs(grid)
    if not len(first):
        return field

    def on_grid(maps: Array) -> Array:
        return np.array([np.bincount(bins, row) for row in maps]) / np.bincount(bins)

    def across(maps: Array) -> Array:
        return maps.take(first, axis=1) - maps.take(second, axis=1)

    values = on_grid(sample.denoised[:, pixels])
    basis = on_grid(field.basis(sample.positions[pixels]))
    (inside,) = on_grid(sample.interior[None, pixels])
    changes = across(basis[1:])
    differences = across(values)
    weights = inside[first] * inside[second] + RESOLUTION
    before = (differences**2).sum(axis=0)
    even = values
    after = before
    for _ in range(_PAIR_ITERATIONS):
        robust_weights = (
            weights / (1 + after / (np.quantile(after, 0.4) + RESOLUTION)) ** 3
        )
        levels = (even.take(first, axis=1) + even.take(second, axis=1)) / 2
        coefficients = _regress(changes, levels, differences, robust_weights)
        coefficients = _with_mean_zero(coefficients, basis[1:])
        gain, offset = _evaluate(coefficients, basis)
        even = (values - offset) / gain
        after = (across(even) ** 2).sum(axis=0)

    noise = np.quantile(after, 0.2) + RESOLUTION
    ratios = (before + noise) / (after + noise)
    improvement = np.average(np.log(ratios), weights=weights) / 2
    coefficients *= np.interp(improvement, _PAIR_GAINS, (0, 1))
    return field._replace(coefficients=coefficients)


def _thumbnail(sample: Sample) -> tuple[Array, Array, Array]:
    """Choose the pixels nearest to the nodes of a coarse grid, keeping ties.

    Returns
    -------
    pixels : ndarray of shape (n_chosen,)
        Their places in the sample.
    bins : ndarray of shape (n_chosen,)
        The number of each one's node, among the nodes that have a pixel.
    grid : ndarray with an axis for each of the image's
        The number of each node, or -1.
    """
    coordinates = sample.graph.coordinates()
    n_nodes = _GRID_SIZE ** (1 / len(coordinates))
    nodes = np.zeros(len(sample.positions), np.intp)
    distances = np.zeros(len(sample.positions))
    shape = []
    for along in coordinates:
        length = along.max() + 1
        step = np.ceil(length / n_nodes)
        # A node lies on the centre, or beside it on each side if every pixel is one.
        centre = (length - 1) / 2 if step > 1 else 0.0
        offsets = np.arange(length) - centre
        nearest = np.rint(offsets / step)
        numbers = (nearest - nearest[0]).astype(np.intp)
        shape.append(numbers[-1] + 1)
        nodes = nodes * shape[-1] + numbers[along]
        distances += ((offsets - nearest * step) ** 2)[along]
    least = np.full(np.prod(shape), np.inf)
    np.minimum.at(least, nodes, distances)
    pixels = np.flatnonzero(distances == least[nodes])
    occupied = np.isfinite(least)
    grid = np.where(occupied, np.cumsum(occupied) - 1, -1)
    return pixels, grid[nodes[pixels]], grid.reshape(shape)


def _pairs(grid: Array) -> Array:
    """Return the pairs (2, n_pairs) of nodes that lie a little apart on an axis."""
    pairs = []
    for axis, length in enumerate(grid.shape):
        lag = max(round(_PAIR_DISTANCE * length), 1)
        lines = np.moveaxis(grid, axis, 0)
        pairs.append([lines[:-lag].ravel(), lines[lag:].ravel()])
    both = np.hstack(pairs)
    return both[:, (both >= 0).all(axis=0)]


def _regress(basis: Array, levels: Array, targets: Array, weights: Array) -> Array:
    """Fit ``targets ≈ (a + c · levels) · pattern`` by alternating least squares.

    Parameters
    ----------
    basis : ndarray of shape (n_terms, n)
        The pattern is a combination of these.
    levels, targets : ndarray of shape (n_dimensions, n)
        Each dimension has its own a and c.
    weights : ndarray of shape (n,)
        The weight of each column.

    Returns
    -------
    coefficients : ndarray of shape (2, n_dimensions, n_terms)
        The pattern's, times a and times c.
    """

    def solve(scaled: Array, right: Array) -> Array:
        gram = scaled @ basis.T
        gram += (1e-9 * np.trace(gram) + RESOLUTION**2) * np.eye(len(gram))
        return np.linalg.solve(gram, right)

    weighted = basis * weights
    pattern = np.linalg.svd(solve(weighted, weighted @ targets.T))[0][:, 0]
    ridge = _GAIN_RIDGE * levels.var(axis=1).sum() + RESOLUTION
    for _ in range(2):
        light = pattern @ basis
        leverages = weights * light**2
        total = leverages.sum() + RESOLUTION**2
        mean_level = levels @ leverages / total
        centred = levels - mean_level[:, None]
        c = (centred * targets) @ (weights * light)
        c /= centred**2 @ leverages + ridge * total
        a = targets @ (weights * light) / total - c * mean_level

        amplitudes = a[:, None] + c[:, None] * levels
        strengths = (amplitudes**2).sum(axis=0)
        right = weighted @ (amplitudes * targets).sum(axis=0)
        pattern = solve(weighted * strengths, right)
    return np.array([a, c])[..., None] * pattern


def _with_mean_zero(coefficients: Array, basis: Array) -> Array:
    """Add the constant term that leaves the image's exposure as it is.

    ``coefficients`` (2, n_dimensions, n_terms - 1) and ``basis`` (n_terms - 1, n) lack
    that term. With it, each polynomial averages 0 over those n pixels.
    """
    return np.dstack([-coefficients @ basis.mean(axis=1), coefficients])


def _monomials(n_axes: int, degree: int) -> list[tuple[int, ...]]:
    """List the terms up to a degree, each as the axes that it multiplies."""
    return [
        factors
        for order in range(degree + 1)
        for factors in combinations_with_replacement(range(n_axes), order)
    ]


def _evaluate(coefficients: Array, basis: Array) -> tuple[Array, Array]:
    """Return the bounded gain and offset (n_dimensions, n) on a basis (n_terms, n)."""
    offset, gain = coefficients @ basis
    exposure = 1 + coefficients[1, :, :1].sum(axis=1, keepdims=True)
    exposure = exposure.clip(1 / _EXPOSURE_LIMIT, _EXPOSURE_LIMIT)
    gain += 1
    np.maximum(gain, exposure / _GAIN_LIMIT, out=gain)
    np.minimum(gain, exposure * _GAIN_LIMIT, out=gain)
    return gain, offset
