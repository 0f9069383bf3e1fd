"""The uniform gain and offset that bring an image to the classes of another."""

from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist, pdist
from scipy.special import rel_entr

from sklearn_mgmm._runtime import Array
from sklearn_mgmm._sampling import scattered_sample

# The grid of exposures that an image is tried at, on this many of its pixels.
_GAINS = 1.15 ** np.arange(-15, 16)
_N_SHIFTS = 31
_N_PIXELS = 1024
# An exposure costs the log of its residual, and has penalties for any change,
# for each unit of it (in log-gain or standard deviations), and for each nat by which
# the classes' shares depart from the fitted ones.
_PENALTY_FOR_CHANGE = 0.2
_PENALTY_PER_UNIT = 0.1
_PENALTY_PER_NAT = 0.25
# No gain may bring two classes closer than this many standard deviations of the noise,
# or they would share out the noise of one class between them.
_LEAST_GAP = 2.5
_N_REFINEMENTS = 3


class Exposure(NamedTuple):
    """An image's values are ``gain · x + offset``, where x follows the classes."""

    gain: float
    offset: Array  # (n_dimensions,)


def find_exposure(
    values: Array, noise: float, means: Array, shares: Array, black: Array
) -> Exposure:
    """Search a grid, because no local step can undo a shift by a whole class.

    Parameters
    ----------
    values : ndarray of shape (n_dimensions, n_pixels)
        Denoised pixels, under even light.
    noise : float
        The standard deviation of the noise that was removed.
    means : ndarray of shape (n_components, n_dimensions)
        The means of the classes.
    shares : ndarray of shape (n_components,)
        Their shares of the fitted pixels.
    black : ndarray of shape (n_dimensions,)
        The value that a gain alone leaves as it is.
    """
    unchanged = Exposure(1.0, np.zeros_like(black))
    if not len(black):
        return unchanged
    by_first_value = np.argsort(values[0])
    points = values.T[by_first_value[scattered_sample(values.shape[1], _N_PIXELS)]]
    # The offset runs along the direction in which the classes differ most, and puts the
    # median pixel somewhere between the first class and the last.
    direction = np.linalg.svd(means - means.mean(axis=0), full_matrices=False)[2][0]
    median = np.median(points @ direction)
    levels = means @ direction
    places = np.linspace(levels.min(), levels.max(), _N_SHIFTS)

    # A residual that is finer than the grid, or than the noise left, is luck.
    floor = (places[1] - places[0]) ** 2 / 12 + (noise / 4) ** 2 + 1e-6

    def misfits(gain: float, offsets: Array) -> Array:
        """Return the cost (n_offsets,) of offsets (n_offsets, n_dimensions)."""
        centres = np.concatenate(gain * means[:, None] + offsets)
        squares = cdist(centres, points, "sqeuclidean")
        squares = squares.reshape(len(means), len(offsets), -1)
        nearest = squares.min(axis=0)
        found_shares = (squares == nearest).mean(axis=2).T
        residuals = np.log(nearest.mean(axis=1) + floor) / 2
        return residuals + _PENALTY_PER_NAT * rel_entr(found_shares, shares).sum(axis=1)

    best = unchanged
    (least_cost,) = misfits(1.0, unchanged.offset[None]) - _PENALTY_FOR_CHANGE
    gaps = pdist(means)
    least_gain = min(_LEAST_GAP * noise / gaps[gaps > 0].min(initial=np.inf), 0.99)
    for gain in _GAINS[least_gain < _GAINS]:
        dimming = (1 - gain) * black
        shifts = median - gain * places - dimming @ direction
        offsets = dimming + shifts[:, None] * direction
        changes = abs(np.log(gain)) + np.log1p(abs(shifts))
        costs = misfits(gain, offsets) + _PENALTY_PER_UNIT * changes
        if costs.min() < least_cost:
            least_cost = costs.min()
            best = Exposure(gain, offsets[costs.argmin()])
    if best is not unchanged:
        for _ in range(_N_REFINEMENTS):
            best = _refine(best, values.T, means)
    return best


def _refine(exposure: Exposure, points: Array, means: Array) -> Exposure:
    """Regress the points on their nearest class. With one class, the gain stays.

    ``points`` is (n_pixels, n_dimensions), and ``means`` (n_components, n_dimensions).
    """
    gain, offset = exposure
    levels = means[cdist(points, gain * means + offset).argmin(axis=1)]
    centred = levels - levels.mean(axis=0)
    residuals = points - gain * levels - offset
    gain += np.mean(centred * residuals) / (np.mean(centred**2) + 1e-3)
    gain = np.clip(gain, _GAINS[0], _GAINS[-1])
    return Exposure(gain, (points - gain * levels).mean(axis=0))
