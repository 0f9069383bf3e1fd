"""The working copy of an image, whose area is fixed so that resolution does not matter.

Every length and area in this package is in pixels of that copy.
"""

from collections.abc import Iterable, Sequence

import numpy as np
from PIL import Image

from sklearn_mgmm._image._bulk import bulk_range, sample_pixels
from sklearn_mgmm._image._filters import fill_invalid
from sklearn_mgmm._runtime import Array

WORKING_AREA = 481 * 321
# Smooth enlargement past this would turn the blur of each edge into a region.
_MAX_SMOOTH_ZOOM = 3.0
# An icon is enlarged to this area in square blocks.
_LEAST_AREA = 160 * 160
# The range of a dull photograph, in Lab units.
_DULL_RANGE = 40.0


def stretch_if_dull(colors: Array, valid: Array) -> None:
    """Give Lab (H, W, c) the range of a dull photograph if it has less, in place."""
    rows = sample_pixels([(colors, valid)])
    lows, highs = np.array([bulk_range(column[:, None]) for column in rows.T]).T
    extent = (highs - lows).max()
    if 0 < extent < _DULL_RANGE:
        colors -= lows.astype(colors.dtype)
        colors *= _DULL_RANGE / extent
        colors.clip(-_DULL_RANGE, 2 * _DULL_RANGE, out=colors)
        colors[~valid] = 0


def working_copy(colors: Array, valid: Array) -> tuple[Array, Array]:
    """Resample colours (H, W, c), which are 0 where invalid, to the working area.

    Return planes (c, h, w) and a mask (h, w). Invalid pixels take the nearest valid
    colour, so that filters see no edge there.
    """
    zoom = min(np.sqrt(WORKING_AREA / valid.size), _MAX_SMOOTH_ZOOM)
    method = Image.Resampling.HAMMING
    if zoom**2 * valid.size < _LEAST_AREA:
        zoom = np.ceil(np.sqrt(_LEAST_AREA / valid.size))
        method = Image.Resampling.BOX
    shape = [max(round(zoom * length), 1) for length in valid.shape]

    coverage = resize([valid], shape, method)[0]
    seen = coverage > 0
    planes = resize(np.moveaxis(colors, -1, 0), shape, method)
    planes /= np.where(seen, coverage, 1)
    return np.moveaxis(fill_invalid(np.moveaxis(planes, 0, -1), seen), -1, 0), seen


def resize(
    planes: Iterable[Array],
    shape: Sequence[int],
    method: Image.Resampling = Image.Resampling.BILINEAR,
) -> Array:
    """Resample planes to float32 of shape (n_planes, *shape)."""
    resized = [
        Image.fromarray(np.ascontiguousarray(plane, np.float32)).resize(
            (shape[1], shape[0]), method
        )
        for plane in planes
    ]
    return np.array(resized, np.float32).reshape(-1, *shape)


def halved(planes: Sequence[Array] | Array) -> Array:
    """Average n planes (H, W) down to (n, H / 2, W / 2), with odd sides rounded up."""
    shape = [(length + 1) // 2 for length in planes[0].shape]
    return resize(planes, shape, Image.Resampling.BOX)


def resize_labels(labels: Array, shape: Sequence[int]) -> Array:
    """Resample labels to ``shape``: each pixel gets the label under its centre."""
    for axis, length in enumerate(shape):
        centers = (2 * np.arange(length) + 1) * labels.shape[axis] // (2 * length)
        labels = labels.take(centers, axis=axis)
    return labels
