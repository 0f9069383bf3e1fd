"""The uniform gain and offset that bring an image to the classes of another."""

from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import rel_entr

from sklearn_mgmm._gaussian._moments import Gaussians
from sklearn_mgmm._runtime import Array
from sklearn_mgmm._sampling import PROBE_SIZE, scattered_sample

# The grid of exposures that an image is tried at.
_GAINS = 1.15 ** np.arange(-15, 16)
_N_SHIFTS = 31
# An exposure costs the log of its residual, and has penalties for any change,
# for each unit of it (in log-gain or standard deviations), and for each nat by which
# the classes' shares depart from the fitted ones.
_PENALTY_FOR_CHANGE = 0.15
_PENALTY_PER_UNIT = 0.1
_PENALTY_PER_NAT = 0.25


class Exposure(NamedTuple):
    """An image's values are ``gain · x + offset``, where x follows the classes."""

    gain: float
    offset: Array  # (n_dimensions,)


def find_exposure(
    values: Array, noise: float, classes: Gaussians, black: Array
) -> Exposure:
    """Search a grid, because no local step can undo a shift by a whole class.

    Parameters
    ----------
    values : ndarray of shape (n_dimensions, n_pixels)
        Denoised pixels, under even light.
    noise : float
        The standard deviation of the noise that was removed.
    classes : Gaussians
        Their weights are their shares of the fitted pixels.
    black : ndarray of shape (n_dimensions,)
        The value that a gain alone leaves as it is.
    """
    shares, means, _ = classes
    unchanged = Exposure(1.0, np.zeros_like(black))
    if not len(black):
        return unchanged
    by_first_value = np.argsort(values[0])
    points = values.T[by_first_value[scattered_sample(values.shape[1], PROBE_SIZE)]]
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
    for gain in _GAINS:
        dimming = (1 - gain) * black
        shifts = median - gain * places - dimming @ direction
        offsets = dimming + shifts[:, None] * direction
        changes = abs(np.log(gain)) + np.log1p(abs(shifts))
        costs = misfits(gain, offsets) + _PENALTY_PER_UNIT * changes
        if costs.min() < least_cost:
            least_cost = costs.min()
            best = Exposure(gain, offsets[costs.argmin()])
    return best
