"""Even samples of rows and of pixels, which vary less than independent draws."""

from collections.abc import Sequence
from math import ceil
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from sklearn_mgmm._runtime import Array

# The rows that a model learns on, that describe the columns, and of a quick look.
SAMPLE_SIZE = 2**18
SURVEY_SIZE = 2**12
PROBE_SIZE = 2**10
# A large image is sampled in patches of this many pixels, so that they have neighbours.
_PATCH_PIXELS = 512


def strided_sample(rows: Array, size: int) -> Array:
    """Return a view of every n-th row, such that there are at most ``size``."""
    return rows[:: ceil(len(rows) / size)]


def scattered_sample(length: int, size: int) -> Array:
    """Pick about ``size`` increasing indices, evenly but in step with no raster."""
    if length <= size:
        return np.arange(length)
    golden = (np.sqrt(5) - 1) / 2
    picks = np.sort((np.arange(size) * golden % 1 * length).astype(np.intp))
    return picks[np.diff(picks, prepend=-1) > 0]  # several times faster than np.unique


def weighted_sample(weights: Array, size: int) -> Array:
    """Pick ``size`` indices at even steps along the cumulative weight (n_rows,).

    This is systematic resampling, so a heavy row is picked several times.
    """
    reached = np.cumsum(weights)
    return np.searchsorted(reached, (np.arange(size) + 0.5) * (reached[-1] / size))


def patch_ranks(
    coordinates: Sequence[Array], lengths: Sequence[int], n_pixels: int = _PATCH_PIXELS
) -> Array:
    """Give each square patch of a box a rank in [0, 1), to sample the lowest.

    The ranks are scattered, but have the symmetries of the box. So a mirrored or
    transposed image gets the same sample.

    Parameters
    ----------
    coordinates : sequence of n_axes integer arrays that broadcast together
        The places of some pixels along each axis, from 0.
    lengths : sequence of n_axes int
        The size of the box.
    n_pixels : int, optional
        The size of a patch.

    Returns
    -------
    ranks : ndarray
        The rank of each pixel's patch.
    """
    side = round(n_pixels ** (1 / len(lengths)))
    ranks = np.zeros(())
    for along, length in zip(coordinates, lengths, strict=True):
        patch = np.abs(2 * np.arange(length) - (length - 1)) // (2 * side)
        # Multiples of irrational numbers fill the unit interval evenly.
        terms = (np.sqrt(3) * (patch + 1) + np.sqrt(2) * patch**2) % 1
        ranks = ranks + terms[along]
    return ranks - np.floor(ranks)


class Strata(NamedTuple):
    """Random numbers that are a Latin hypercube within each group of rows.

    Each row's numbers are independent, as a generator's are. But in each column, a
    group of m rows has one in every m-th of the distribution.
    """

    groups: Array  # (n_rows,)
    rng: np.random.Generator

    def random(self, shape: tuple[int, ...]) -> Array:
        """Return uniform numbers (n_rows, n_columns)."""
        groups = self.groups[:, None]
        sizes = np.bincount(self.groups)
        order = np.argsort(groups + self.rng.random(shape) / 2, axis=0)
        ranks = np.argsort(order, axis=0) - (np.cumsum(sizes) - sizes)[groups]
        return (ranks + self.rng.random(shape)) / sizes[groups]

    def standard_normal(self, shape: tuple[int, ...]) -> Array:
        """Return normal variates (n_rows, n_columns)."""
        return ndtri(self.random(shape).clip(1e-16, 1 - 1e-16))


Random = np.random.Generator | Strata
