"""Uneven light: a gain and an offset for each feature, as polynomials of position.

An observed value is ``gain · x + offset``, where x follows the classes. Coefficients
have the shape (2, n_features, n_terms): the offset's, then those of the gain less 1.
Their constant terms are the image's exposure. The other terms are all multiples of one
polynomial, the pattern of the light.
"""

from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist
from scipy.special import rel_entr

from sklearn_mgmm._grid import spread
from sklearn_mgmm._runtime import Array, blocks

USUAL_DEGREE, MAX_DEGREE = 2, 6
# A field must explain this share of the variance within classes, and more by the second
# for each coefficient and pixel. Evenly lit alloys reach 0.03, and T1 volumes 0.1.
_LEAST_SHARE, _SHARE_PER_TERM = 0.05, 8.0
# Draws the gain to 1 where too little contrast tells it from the offset. It is in units
# of the features' variance. With less, a refit changed a tenth of a T1 volume's labels.
_GAIN_RIDGE = 0.2
# The gain stays within the first factor of the exposure, and that within the second of
# 1. Where a polynomial dips further, it would only amplify the noise.
_GAIN_LIMIT, _EXPOSURE_LIMIT = 2.0, 16.0
_SAMPLE_SIZE = 8192
_PATTERN_ITERATIONS = 3
_NO_LIGHT = 1e-12  # a coefficient that is mere rounding
# Pairs of pixels are compared at these distances in turn, in half-widths of the image.
_PAIR_DISTANCES = (0.06, 0.2, 0.6)
_PAIR_ITERATIONS = 6
# Pairs that differ by more than this share of all pairs lose trust.
_PAIR_QUANTILE = 0.4
# With fewer pixels for each term, a polynomial could copy the classes themselves.
PIXELS_PER_TERM = 100
# The grid of exposures that another image is tried at. Each unit of change, in log-gain
# or in standard deviations, must cut the log of the residual by the price.
_GAINS, _N_SHIFTS = 1.15 ** np.arange(-15, 16), 31
_EXPOSURE_PRICE, _EXPOSURE_SAMPLE_SIZE = 0.1, 1024
# So must each nat by which the classes' shares depart from the fitted ones, by this.
_SHARES_PRICE = 0.5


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
            for rows in blocks(len(Z), 2**13):
                gain, offset = self.evaluate(positions[rows])
                # Column by column: NumPy is slow along a short last axis.
                for values, g, o in zip(Z[rows].T, gain.T, offset.T, strict=True):
                    values -= o
                    values /= g
                    log_jacobians[rows] -= np.log(g)
        return log_jacobians

    def after(self, gain: Array | float, offset: Array) -> "Shading":
        """Return the field that first applies a uniform gain and offset, then this."""
        offsets, gains = self.coefficients.copy()
        gains[:, 0] += 1
        offsets += gains * offset[:, None]
        gains *= np.reshape(gain, (-1, 1))
        gains[:, 0] -= 1
        return self._replace(coefficients=np.array([offsets, gains]))

    def refit(
        self,
        Z: Array,
        positions: Array,
        z: Array,
        means: Array,
        weights: Array,
        *,
        test: bool,
    ) -> "Shading":
        """Take the M-step: regress pixels on the mean of their likeliest class under z.

        With ``test``, a flat field stays flat unless the new one explains enough.
        """
        rows = spread(len(Z), _SAMPLE_SIZE)
        basis, values, weights = self._basis(positions[rows]), Z[rows], weights[rows]
        levels = means[z[:, rows].argmax(axis=0)]
        residuals = values - levels
        found = _regress(basis, levels, residuals, weights)
        if test and not self.coefficients.any():
            gain, offset = _evaluate(found, basis)
            left = weights @ (values - gain * levels - offset) ** 2
            least = _LEAST_SHARE + _SHARE_PER_TERM * len(basis) / len(rows)
            found *= left.sum() < (1 - least) * (weights @ residuals**2).sum()
        return self._replace(coefficients=found)

    def from_pairs(self, smooth: Array, positions: Array, weights: Array) -> "Shading":
        """Fit the field with no classes, so that pairs of pixels agree if they can.

        Near pixels are mostly of one class, and a Cauchy loss ignores those that are
        not. As the field improves, farther pairs can be told apart in the same way.
        """
        if len(smooth) < PIXELS_PER_TERM * self.coefficients.shape[2]:
            return self
        rows = spread(len(smooth), _SAMPLE_SIZE // 2)
        values, weights = smooth[rows].astype(np.float64), weights[rows]
        places, basis = self._scaled(positions[rows]).T, self._basis(positions[rows])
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

    def exposure(
        self, smooth: Array, positions: Array, means: Array, shares: Array
    ) -> tuple[float, Array]:
        """Return the uniform gain and offset that best fit the classes to the pixels.

        A grid is searched, because EM cannot leave a shift by a whole class. The
        offset runs along the direction in which the classes differ most.
        """
        rows = spread(len(smooth), _EXPOSURE_SAMPLE_SIZE)
        values = smooth[rows].astype(np.float64)
        self.remove(values, positions[rows])
        direction = np.linalg.svd(means - means.mean(axis=0), full_matrices=False)[2][0]
        # The median pixel lies somewhere between the first class and the last.
        median, levels = np.median(values @ direction), means @ direction
        places = np.linspace(levels.min(), levels.max(), _N_SHIFTS)
        shifts = median - np.outer(_GAINS, places)
        residuals, divergences = [], []
        for gain, tried in zip(_GAINS, shifts[:, :, None], strict=True):
            centres = gain * means[:, None] + tried * direction
            squares = cdist(np.concatenate(centres), values, "sqeuclidean")
            squares = squares.reshape(len(means), _N_SHIFTS, -1)
            least = squares.min(axis=0)
            residuals.append(least.mean(axis=1))
            divergences.append(
                rel_entr((squares == least).mean(axis=2).T, shares).sum(1)
            )
        change = np.abs(np.log(_GAINS))[:, None] + np.log1p(np.abs(shifts))
        costs = np.log(np.add(residuals, 1e-6)) / 2 + _EXPOSURE_PRICE * change
        best = (costs + _SHARES_PRICE * np.array(divergences)).argmin()
        gain, shift = _GAINS[best // _N_SHIFTS], shifts.flat[best]
        return gain, shift * direction

    def _scaled(self, positions: Array) -> Array:
        """Return the positions within ±1, of shape (n_axes, n_rows)."""
        low, high = self.box[..., None]
        middle, half = low / 2 + high / 2, high / 2 - low / 2
        axes = np.ascontiguousarray(positions.T).clip(low, high)
        return (axes - middle) / np.where(half > 0, half, 1)

    def _basis(self, positions: Array) -> Array:
        """Return the monomials (n_terms, n_rows), starting with the constant."""
        axes = self._scaled(positions)
        basis = np.ones((self.coefficients.shape[2], len(positions)))
        terms = _monomials(len(axes), MAX_DEGREE)[: len(basis)]
        for row, factors in zip(basis[1:], terms[1:], strict=True):
            np.multiply(basis[terms.index(factors[:-1])], axes[factors[-1]], out=row)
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
    exposure = 1 + coefficients[1, :, :1].sum(axis=1, keepdims=True)
    exposure = exposure.clip(1 / _EXPOSURE_LIMIT, _EXPOSURE_LIMIT)
    return np.clip(1 + gain, exposure / _GAIN_LIMIT, exposure * _GAIN_LIMIT).T, offset.T


def _regress(basis: Array, levels: Array, targets: Array, weights: Array) -> Array:
    """Fit ``targets ≈ offset + (gain - 1) · levels`` with one pattern of light.

    A polynomial for each offset and gain could take on a class's value wherever that
    class is missing, and would mistake the colours of a photograph for light.
    """
    n_terms, n_features = len(basis), targets.shape[1]
    gram = (basis * weights) @ basis.T
    ridge = 1e-6 * (np.trace(gram) + 1e-12) * np.eye(2 * n_terms)
    ridge[n_terms:, n_terms:] += _GAIN_RIDGE * gram
    # The normal equations, A c = b, of each feature's offset and gain.
    A, b = np.empty((n_features, *ridge.shape)), np.empty((n_features, 2 * n_terms, 1))
    for j, (level, target) in enumerate(zip(levels.T, targets.T, strict=True)):
        design = np.vstack([basis, basis * level])
        weighted = design * weights
        A[j], b[j, :, 0] = weighted @ design.T + ridge, weighted @ target

    # The constants are free, so they are eliminated and then solved for last.
    constant = np.arange(2 * n_terms) % n_terms == 0
    inverse = np.linalg.inv(A[:, constant][..., constant])
    cross = A[:, ~constant][..., constant]
    rest = _solve_rank_one(
        A[:, ~constant][..., ~constant] - cross @ inverse @ cross.swapaxes(1, 2),
        b[:, ~constant] - cross @ inverse @ b[:, constant],
    )
    constants = inverse @ (b[:, constant] - cross.swapaxes(1, 2) @ rest)
    return np.dstack([constants, rest.reshape(n_features, 2, -1)]).swapaxes(0, 1)


def _solve_rank_one(A: Array, b: Array) -> Array:
    """Solve A c = b for each feature, with each half of c a multiple of one pattern.

    This is alternating least squares, from the leading pattern of the free offsets.
    """
    n_features, size = len(A), A.shape[1] // 2
    pattern = np.linalg.svd(np.linalg.solve(A, b)[:, :size, 0])[2][0]
    A, b = A.reshape(n_features, 2, size, 2, size), b.reshape(n_features, 2, size)
    for _ in range(_PATTERN_ITERATIONS):
        normal = np.einsum("jatbs,t,s->jab", A, pattern, pattern)
        multiples = np.linalg.solve(normal, b @ pattern[:, None])[..., 0]
        if (largest := np.abs(multiples).max()) < _NO_LIGHT:
            break
        multiples /= largest
        normal = np.einsum("jatbs,ja,jb->ts", A, multiples, multiples)
        pattern = np.linalg.solve(normal, np.einsum("jat,ja->t", b, multiples))
    return (multiples[..., None] * pattern).reshape(n_features, -1, 1)
