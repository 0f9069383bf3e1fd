"""Nested segmentations of one image."""

from dataclasses import dataclass
from numbers import Integral, Real

import numpy as np
from numpy.typing import ArrayLike
from skimage.segmentation import watershed
from sklearn.utils import check_scalar

from sklearn_mgmm._image._filters import fill_invalid
from sklearn_mgmm._runtime import Array
from sklearn_mgmm.segmentation._graph import find_borders
from sklearn_mgmm.segmentation._merging import joining_levels, regions_after
from sklearn_mgmm.segmentation._seeds import check_seeds


@dataclass(frozen=True, eq=False)
class RegionHierarchy:
    """Every segmentation of one image, from small pieces to the whole.

    :meth:`RegionSegmenter.hierarchy` makes one. A cut takes a few milliseconds, and
    each region of a finer cut lies inside one region of a coarser.

    Attributes
    ----------
    pieces : ndarray of shape (height, width)
        The finest regions, numbered from 0, and -1 where the image is masked.
    merges : ndarray of shape (n_merges, 2)
        Two pieces for each merge, in order. The first names the region from then on.
    scales : ndarray of shape (n_merges,)
        The ``scale`` at which each merge is made, in rising order.

    Examples
    --------
    >>> from skimage.data import coffee
    >>> from sklearn_mgmm import RegionSegmenter
    >>> hierarchy = RegionSegmenter().hierarchy(coffee())
    >>> [int(hierarchy.cut(n).max()) + 1 for n in (2, 5, 20)]
    [2, 5, 20]
    >>> hierarchy.boundary_strength().shape
    (400, 600)
    """

    pieces: Array
    merges: Array
    scales: Array

    def cut(
        self,
        n_regions: int | None = None,
        *,
        scale: float = 1.0,
        seeds: ArrayLike | None = None,
        start_label: int = 0,
    ) -> Array:
        """Return one segmentation.

        Parameters
        ----------
        n_regions : int, optional
            The number of regions. There cannot be more than there are pieces, nor
            fewer than the parts that a mask separates.
        scale : float, default=1.0
            Used if ``n_regions`` is None. Larger values give fewer regions.
        seeds : array-like of shape (height, width), optional
            A label from 0 where it is known, and -1 elsewhere. The result uses them.
        start_label : {0, 1}, default=0
            The first label. Pixels that are left out get one less.

        Returns
        -------
        labels : ndarray of shape (height, width)
            Connected regions numbered from 0, and -1 where the image is masked.
        """
        n_pieces = int(self.pieces.max()) + 1
        check_scalar(start_label, "start_label", Integral, min_val=0, max_val=1)
        if seeds is not None:
            if n_regions is not None:
                raise ValueError("Pass seeds or n_regions, not both.")
            valid = self.pieces >= 0
            markers = check_seeds(seeds, valid) + 1
            labels = watershed(self.boundary_strength(), markers, mask=valid)
            return fill_invalid(labels, labels > 0) * valid - 1 + start_label
        if not check_scalar(scale, "scale", Real) > 0:
            raise ValueError(f"scale must be positive, got {scale}.")
        if n_regions is None:
            n_merges = int(np.searchsorted(self.scales, scale, side="right"))
        else:
            check_scalar(n_regions, "n_regions", Integral, min_val=1)
            n_merges = max(n_pieces - int(n_regions), 0)
        regions = regions_after(self.merges[:n_merges], n_pieces)
        return np.append(regions, -1)[self.pieces] + start_label

    def boundary_strength(self) -> Array:
        """Return a picture of all the borders, the longest lasting the brightest.

        Returns
        -------
        strength : ndarray of shape (height, width)
            s / (1 + s) on both sides of a border that vanishes at scale s, and 0
            elsewhere. The borders of the default cut are above 0.5.
        """
        strength = np.zeros(self.pieces.size, np.float32)
        borders, n_pieces = find_borders(self.pieces), int(self.pieces.max()) + 1
        scales = joining_levels(self.merges, self.scales, borders.pairs, n_pieces)
        for pixels in borders.pixels:
            np.maximum.at(strength, pixels, (1 - 1 / (1 + scales))[borders.border])
        return strength.reshape(self.pieces.shape)
