"""Nested segmentations of one image."""

from dataclasses import dataclass, fields
from functools import cached_property
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_scalar

from sklearn_mgmm._image._seeds import check_seeds
from sklearn_mgmm._runtime import Array
from sklearn_mgmm.segmentation._graph import find_borders
from sklearn_mgmm.segmentation._merging import joining_levels, regions_after
from sklearn_mgmm.segmentation._seeds import (
    WalkGraph,
    spread_seeds,
    walk_graph,
)


@dataclass(frozen=True, eq=False)
class RegionHierarchy:
    """Every segmentation of one image, from its superpixels to the whole.

    :meth:`RegionSegmenter.hierarchy` makes one. A cut takes a few milliseconds, and
    each region of a finer cut lies inside one region of a coarser.

    Attributes
    ----------
    pieces : ndarray of shape (height, width)
        The superpixels, numbered from 0, and -1 where the image is masked.
    merges : ndarray of shape (n_merges, 2)
        Two superpixels for each merge, in order. The first names the merged region.
    scales : ndarray of shape (n_merges,)
        The ``scale`` at which each merge is made, in rising order.
    appearances : ndarray of shape (n_superpixels, n_columns) or None
        Each superpixel's mean colour, texture and features. Seeds spread more readily
        to superpixels that resemble them. With None they follow the borders alone.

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
    appearances: Array | None = None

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
            The number of regions. There cannot be more than there are superpixels, nor
            fewer than the parts that a mask separates.
        scale : float, default=1.0
            Used without ``n_regions`` or ``seeds``. Larger values give fewer regions.
        seeds : array-like of shape (height, width), optional
            Scribbles: a label from 0 where it is known, and -1 elsewhere. Every pixel
            gets one of those labels, of which there must be two or more. The pixels of
            one label need not be connected.
        start_label : {0, 1}, default=0
            It is added to every label. With 1, masked pixels are 0.

        Returns
        -------
        labels : ndarray of shape (height, width)
            Connected regions numbered from 0, or else the labels of the seeds, and -1
            where the image is masked; plus ``start_label``.
        """
        check_scalar(start_label, "start_label", Integral, min_val=0, max_val=1)
        if not check_scalar(scale, "scale", Real) > 0:
            raise ValueError(f"scale must be positive, got {scale}.")
        if seeds is not None:
            if n_regions is not None:
                raise ValueError("Pass seeds or n_regions, but not both.")
            marks = check_seeds(seeds, self.pieces >= 0)
            labels = spread_seeds(self.pieces, self._graph, self.appearances, marks)
            return labels + start_label

        n_superpixels = int(self.pieces.max()) + 1
        if n_regions is None:
            n_merges = int(np.searchsorted(self.scales, scale, side="right"))
        else:
            check_scalar(n_regions, "n_regions", Integral, min_val=1)
            n_merges = max(n_superpixels - int(n_regions), 0)
        regions = regions_after(self.merges[:n_merges], n_superpixels)
        # A masked pixel's -1 picks the entry that is appended.
        return (np.append(regions, -1) + start_label)[self.pieces]

    def boundary_strength(self) -> Array:
        """Return a picture of all the borders, the longest lasting the brightest.

        Returns
        -------
        strength : ndarray of shape (height, width)
            s / (1 + s) on both sides of a border that vanishes at scale s, and 0
            elsewhere. The borders of the default cut are above 0.5.
        """
        strength = np.zeros(self.pieces.shape, np.float32)
        borders = find_borders(self.pieces)
        values = 1 - 1 / (1 + self._joining_scales(borders.pairs))
        for side in (-0.5, 0.5):
            pixels = (borders.middles + side * borders.normals).astype(int)
            np.maximum.at(strength, tuple(pixels), values[borders.border])
        return strength

    def _joining_scales(self, pairs: Array) -> Array:
        """Return the scale (n_pairs,) at which superpixels (n_pairs, 2) are joined."""
        n_superpixels = int(self.pieces.max()) + 1
        return joining_levels(self.merges, self.scales, pairs, n_superpixels)

    @cached_property
    def _graph(self) -> WalkGraph:
        borders = find_borders(self.pieces)
        return walk_graph(self.pieces, borders, self._joining_scales(borders.pairs))

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}
