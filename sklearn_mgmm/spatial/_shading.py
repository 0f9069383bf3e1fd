"""Uneven light: a gain and an offset for each feature, as polynomials of position.

An observed value is ``gain · x + offset``, where x follows the classes. Coefficients
have the shape (2, n_features, n_terms): the offset's, then those of the gain less 1.
"""

from itertools import combinations_with_replacement, product
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from sklearn_mgmm._grid import spread
from sklearn_mgmm._runtime import Array, blocks

USUAL_DEGREE, MAX_DEGREE = 2, 6
# A field must explain this share of the variance within classes, and more by this for
# each coefficient and pixel.
_LEAST_SHARE, _SHARE_PER_TERM = 0.03, 8.0
# Draws the gain to 1 where too little contrast tells it from the offset. It is in
# units of the features' variance.
_GAIN_RIDGE = 0.05
_GAIN_LIMITS = (0.25, 4.0)
_SAMPLE_SIZE = 8192
# Pairs of pixels are compared at these distances in turn, in half-widths of the image.
_PAIR_DISTANCES = (0.06, 0.2, 0.6)
_PAIR_ITERATIONS = 6
# The exposures that another image is tried at. Shifts are in standard deviations of the
# fitted image. Each unit of change must cut the log-distance by the price.
_GAINS, _SHIFTS = 1.1 ** np.arange(-3, 4), np.linspace(-2.5, 2.5, 41)
_EXPOSURE_PRICE, _EXPOSURE_SAMPLE_SIZE = 0.1, 256
# With fewer pixels for each term, a polynomial could copy the classes themselves.
_PIXELS_PER_TERM = 100
# Pairs that differ by more than this share of all pairs lose trust.
_PAIR_QUANTILE = 0.4


class Shading(NamedTuple):
    """The field of one image."""

    box: Array  # (2, n_axes), the least and the greatest position
    coefficients: Array  # (2, n_features, n_terms)

    def evaluate(self, positions: Array) -> tuple[Array, Array]:
        """Return the gain and the offset, each of shape (n_rows, n_features)."""
        return _evaluate(self.coefficients, self._basis(positions))

    def remove(self, Z: Array, positions: Array) -> Array:
        """Correct Z in place, and return the log of each row's Jacobian."""
        log_jacobians = np.zeros(len(Z))
        if self.coefficients.any():
            for rows in blocks(len(Z), 2**14):
                gain, offset = self.evaluate(positions[rows])
                Z[rows] = (Z[rows] - offset) / gain
                log_jacobians[rows] = -np.log(gain).sum(axis=1)
        return log_jacobians

    def refit(
        self, Z: Array, positions: Array, means: Array, weights: Array, *, test: bool
    ) -> "Shading":
        """Take the M-step: regress pixels on the ``means`` of their classes.

        With ``test``, a flat field stays flat unless the new one explains enough.
        """
        rows = spread(len(Z), _SAMPLE_SIZE)
        basis, means, weights = self._basis(positions[rows]), means[rows], weights[rows]
        residuals = Z[rows] - means
        found = _regress(basis, means, residuals, weights)
        if test and not self.coefficients.any():
            gain, offset = _evaluate(found, basis)
            left = weights @ (Z[rows] - gain * means - offset) ** 2
            least = _LEAST_SHARE + _SHARE_PER_TERM * len(basis) / len(rows)
            found *= left.sum() < (1 - least) * (weights @ residuals**2).sum()
        return self._replace(coefficients=found)

    def from_pairs(self, smooth: Array, positions: Array, weights: Array) -> "Shading":
        """Fit the field with no classes, so that pairs of pixels agree if they can.

        Near pixels are mostly of one class, and a Cauchy loss ignores those that are
        not. As the field improves, farther pairs can be told apart in the same way.
        """
        if len(smooth) < _PIXELS_PER_TERM * self.coefficients.shape[2]:
            return self
        rows = spread(len(smooth), _SAMPLE_SIZE // 2)
        values, weights = smooth[rows].astype(np.float64), weights[rows]
        places, basis = self._scaled(positions[rows]), self._basis(positions[rows])
        tree, rng = KDTree(places), np.random.default_rng(0)
        found = np.zeros_like(self.coefficients)
        for distance in _PAIR_DISTANCES:
            aims = places + rng.uniform(-distance, distance, places.shape)
            first, second = tree.query(aims, 2)[1].T
            other = np.where(first == np.arange(len(rows)), second, first)
            change, differences = basis - basis[:, other], values - values[other]
            for _ in range(_PAIR_ITERATIONS):
                gain, offset = _evaluate(found, basis)
                even = (values - offset) / gain
                squares = ((even - even[other]) ** 2).sum(axis=1)
                scale = np.quantile(squares, _PAIR_QUANTILE) + 1e-12
                trust = weights * weights[other] / (1 + squares / scale) ** 2
                found = _regress(change, (even + even[other]) / 2, differences, trust)
        found[..., 0] -= found @ basis.mean(axis=1)  # Pairs cannot tell the exposure.
        return self._replace(coefficients=found)

    def expose(self, smooth: Array, positions: Array, means: Array) -> "Shading":
        """Add the overall gain and offset that bring the classes nearest to the pixels.

        A grid is searched, because EM cannot leave a shift by a whole class. The
        offset runs along the direction in which the classes differ most.
        """
        rows = spread(len(smooth), _EXPOSURE_SAMPLE_SIZE)
        values = smooth[rows].astype(np.float64)
        self.remove(values, positions[rows])
        direction = np.linalg.svd(means - means.mean(axis=0), full_matrices=False)[2][0]

        def cost(gain: float, shift: float) -> float:
            distances = cdist((values - shift * direction) / gain, means).min(axis=1)
            change = abs(np.log(gain)) + abs(shift)
            return np.log(distances.mean() + 1e-3) + _EXPOSURE_PRICE * change

        gain, shift = min(product(_GAINS, _SHIFTS), key=lambda pair: cost(*pair))
        offsets, gains = self.coefficients.copy()
        gains[:, 0] += 1
        offsets += gains * (shift * direction)[:, None]
        gains *= gain
        gains[:, 0] -= 1
        return self._replace(coefficients=np.array([offsets, gains]))

    def _scaled(self, positions: Array) -> Array:
        low, high = self.box
        middle, half = low / 2 + high / 2, high / 2 - low / 2
        return (positions.clip(low, high) - middle) / np.where(half > 0, half, 1)

    def _basis(self, positions: Array) -> Array:
        """Return the monomials (n_terms, n_rows), starting with the constant."""
        axes = np.ascontiguousarray(self._scaled(positions).T)
        basis = np.ones((self.coefficients.shape[2], len(positions)))
        for row, factors in zip(basis, _monomials(len(axes), MAX_DEGREE), strict=False):
            for axis in factors:
                row *= axes[axis]
        return basis


def flat_shading(positions: Array, n_features: int, degree: int) -> Shading:
    """Return a field of no effect over these positions. Degree 0 has no terms."""
    n_terms = len(_monomials(positions.shape[1], degree)) if degree else 0
    box = np.array([[along.min(), along.max()] for along in positions.T], float).T
    return Shading(box, np.zeros((2, n_features, n_terms)))


def _monomials(n_axes: int, degree: int) -> list[tuple[int, ...]]:
    return [
        factors
        for order in range(degree + 1)
        for factors in combinations_with_replacement(range(n_axes), order)
    ]


def _evaluate(coefficients: Array, basis: Array) -> tuple[Array, Array]:
    offset, gain = coefficients @ basis
    return np.clip(1 + gain, *_GAIN_LIMITS).T, offset.T


def _regress(basis: Array, levels: Array, targets: Array, weights: Array) -> Array:
    """Fit ``targets ≈ offset + (gain - 1) · levels`` for each feature."""
    n_terms = len(basis)
    found = np.empty((2, targets.shape[1], n_terms))
    gram = (basis * weights) @ basis.T
    jitter = 1e-6 * (np.trace(gram) + 1e-12) * np.eye(2 * n_terms)
    ridge = np.kron([[0, 0], [0, _GAIN_RIDGE]], gram) + jitter
    for j, (level, target) in enumerate(zip(levels.T, targets.T, strict=True)):
        design = np.vstack([basis, basis * level])
        weighted = design * weights
        solution = np.linalg.solve(weighted @ design.T + ridge, weighted @ target)
        found[:, j] = solution.reshape(2, n_terms)
    return found
