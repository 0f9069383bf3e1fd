"""The superpixels of an image as a graph, with sums over each node and each border."""

from typing import NamedTuple

import numpy as np

from sklearn_mgmm._gaussian._density import statistics_by_label
from sklearn_mgmm._runtime import Array
from sklearn_mgmm.segmentation._working import resize_labels

# Added to counts, since a superpixel may fall between the pixels of a coarser plane.
_TRACE = 1e-9


class Borders(NamedTuple):
    """The borders between superpixels, each made of the sides of pixels."""

    shape: tuple[int, ...]  # of the image
    pairs: Array  # (n_borders, 2), the superpixels on either hand, the lower first
    border: Array  # (n_sides,), the border that each side belongs to
    middles: Array  # (2, n_sides), in pixels from the image's corner
    normals: Array  # (2, n_sides), unit steps from the first of the pair to the second

    def lengths(self) -> Array:
        """Count the sides (n_borders,) of each border."""
        return np.bincount(self.border, minlength=len(self.pairs)).astype(float)

    def means(self, planes: Array, reach: float = 0.0) -> Array:
        """Average planes of any resolution along each border, as (n_planes, n_borders).

        They are read ``reach`` of their own pixels inside the second of each pair.
        """
        shape = np.array(planes.shape[1:])[:, None]
        points = self.middles * (shape / np.array(self.shape)[:, None])
        rows, columns = (points + reach * self.normals).astype(int).clip(0, shape - 1)
        flat = planes.reshape(len(planes), -1)
        return self._average(flat.take(rows * shape[1] + columns, axis=1))

    def straightness(self) -> Array:
        """Return each border's extent from end to end over its length, (n_borders,)."""
        return np.hypot(*self._average(self.normals))

    def _average(self, rows: Array) -> Array:
        """Average values (n, n_sides) along each border, which gives (n, n_borders)."""
        sums = [np.bincount(self.border, row, len(self.pairs)) for row in rows]
        return np.array(sums) / self.lengths()


def find_borders(superpixels: Array) -> Borders:
    """Find where superpixels (H, W) touch. Pixels labelled -1 touch nothing."""
    flat = superpixels.ravel()
    width = superpixels.shape[1]
    across = np.flatnonzero(flat[:-1] != flat[1:])
    across = across[across % width < width - 1]  # not from a row's end to the next row
    down = np.flatnonzero(flat[:-width] != flat[width:])
    pixels = np.hstack([[across, across + 1], [down, down + width]])
    pixels = pixels[:, (flat[pixels] >= 0).all(axis=0)]
    pixels = np.where(flat[pixels[0]] < flat[pixels[1]], pixels, pixels[::-1])
    n_superpixels = int(flat.max()) + 1
    low, high = flat[pixels].astype(np.intp)
    keys, border = np.unique(low * n_superpixels + high, return_inverse=True)
    pairs = np.column_stack(np.divmod(keys, n_superpixels))
    first, second = np.stack(np.divmod(pixels, width), axis=1)
    middles = (first + second + 1) / 2
    return Borders(
        shape=superpixels.shape,
        pairs=pairs,
        border=border,
        middles=middles,
        normals=second - first,
    )


def superpixel_statistics(superpixels: Array, planes: Array) -> Array:
    """Return the statistics (n_superpixels, d + 1, d + 1) of planes (d, h, w).

    The planes may have any resolution. The counts are shares of the image.
    """
    labels = resize_labels(superpixels, planes.shape[1:]).ravel() + 1
    seen = statistics_by_label(planes.reshape(len(planes), -1).T, labels)
    statistics = np.zeros((int(superpixels.max()) + 2, *seen.shape[1:]))
    statistics[: len(seen)] = seen
    return (statistics[1:] + _TRACE * statistics.mean(axis=0)) / labels.size


def superpixel_means(superpixels: Array, planes: Array) -> Array:
    """Return the mean of planes at any resolution, as (n_superpixels, n_planes)."""
    labels = resize_labels(superpixels, planes.shape[1:]).ravel() + 1
    length = int(superpixels.max()) + 2
    sums = [np.bincount(labels, plane.ravel(), length) for plane in planes]
    counts = np.bincount(labels, minlength=length) + _TRACE
    return (np.reshape(sums, (len(planes), length)) / counts).T[1:]


def best_matches(superpixels: Array, others: Array) -> Array:
    """Name for each superpixel the one of another map that covers most of it.

    The maps (H, W) and (h, w) may differ in resolution. The result has the shape
    (n_superpixels,), and is -1 where there is none.
    """
    n_rows = int(superpixels.max()) + 2
    n_columns = int(others.max()) + 2
    rows = resize_labels(superpixels, others.shape).astype(np.intp) + 1
    cells = (rows * n_columns + others + 1).ravel()
    overlaps = np.bincount(cells, minlength=n_rows * n_columns).reshape(n_rows, -1)
    overlaps[:, 0] = 0
    return overlaps[1:].argmax(axis=1) - 1
