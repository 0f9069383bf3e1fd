"""The working copy of an image, whose area is fixed so that resolution does not matter.

Every length and area in this package is in pixels of that copy.
"""

import numpy as np
from PIL import Image

from sklearn_mgmm._image._filters import fill_invalid
from sklearn_mgmm._runtime import Array

WORKING_AREA = 481 * 321
# Smooth enlargement past this would turn the blur of each edge into a region.
_MAX_SMOOTH_ZOOM = 3.0
# An icon is enlarged to this area in square blocks.
_LEAST_AREA = 160 * 160
# Scanners and codecs leave lines on the frame, within this share of the shorter side.
_MARGIN = 0.015
# Ranges in Lab: of a dull photograph, and of one colour after resampling.
_DULL_RANGE = 40.0
_ROUNDING_RANGE = 1e-3


def working_copy(lab: Array, valid: Array) -> tuple[Array, Array]:
    """Resample Lab (H, W, 3), which is 0 where invalid. Return planes and a mask.

    Invalid pixels take the nearest valid colour, so that filters see no edge there.
    The margin mirrors the pixels inside it.
    """
    zoom = min(np.sqrt(WORKING_AREA / valid.size), _MAX_SMOOTH_ZOOM)
    method = Image.Resampling.HAMMING
    if zoom**2 * valid.size < _LEAST_AREA:
        zoom, method = np.ceil(np.sqrt(_LEAST_AREA / valid.size)), Image.Resampling.BOX
    height, width = (max(round(zoom * length), 1) for length in valid.shape)

    def resize(plane: Array) -> Array:
        picture = Image.fromarray(np.ascontiguousarray(plane, np.float32))
        return np.asarray(picture.resize((width, height), method))

    coverage = resize(valid)
    seen = coverage > 0
    colors = np.dstack([resize(lab[..., channel]) for channel in range(3)])
    colors = fill_invalid(colors / np.where(seen, coverage, 1)[..., None], seen)
    margin = round(_MARGIN * min(height, width))
    inner = np.moveaxis(
        colors[margin : height - margin, margin : width - margin], -1, 0
    )
    return np.pad(
        inner, [(0, 0), (margin, margin), (margin, margin)], "reflect"
    ).copy(), seen


def contrast_gain(planes: Array) -> float:
    """Return the factor that gives a faint image the range of a dull photograph."""
    extent = float(np.ptp(planes, axis=(1, 2)).max())
    return max(_DULL_RANGE / extent, 1.0) if extent > _ROUNDING_RANGE else 1.0


def halve(planes: Array) -> Array:
    """Average blocks of 2 × 2 on the last two axes. An odd end is repeated."""
    ends = [(0, length % 2) for length in planes.shape[-2:]]
    even = np.pad(planes, [(0, 0)] * (planes.ndim - 2) + ends, mode="edge")
    rows = even[..., ::2, :] + even[..., 1::2, :]
    return (rows[..., ::2] + rows[..., 1::2]) / 4


def resample_labels(labels: Array, shape: tuple[int, ...]) -> Array:
    """Give each pixel of another grid the label under its centre."""
    for axis, length in enumerate(shape):
        centers = (2 * np.arange(length) + 1) * labels.shape[axis] // (2 * length)
        labels = labels.take(centers, axis=axis)
    return labels
