"""Filters at several scales, from which seeds can teach lines and textures."""

from collections.abc import Iterator, Sequence
from itertools import combinations_with_replacement
from math import ceil

import numpy as np
from scipy import ndimage

from sklearn_mgmm._image._filters import TRUNCATE, masked_blur, masked_derivative
from sklearn_mgmm._runtime import Array

# Standard deviations in the pixels of a plane.
_COLOR_SCALE = 2
_HESSIAN_SCALES = (1, 2, 4)
_BANDS = ((1, 8), (2, 24))
_VARIANCE_SCALES = (2, 6)
# Keeps the logarithm of a flat area's variance finite. Lightness runs from 0 to 100.
_LEAST_VARIANCE = 1e-4


def filter_names(colors: Sequence[str], n_axes: int) -> list[str]:
    """Name the planes that :func:`filter_planes` gives."""
    return [
        *(f"{color}_blur" for color in colors),
        *(f"hessian{s}_{i}" for s in _HESSIAN_SCALES for i in range(n_axes)),
        *(f"band{fine}_{coarse}" for fine, coarse in _BANDS),
        *(f"log_variance{scale}" for scale in _VARIANCE_SCALES),
    ]


def filter_reach(n_axes: int) -> int:
    """Return the distance over which a pixel's filters depend on other pixels."""
    widest = max(
        _sigma(_BANDS[-1][1], n_axes), 2 * _sigma(_VARIANCE_SCALES[-1], n_axes)
    )
    return ceil(TRUNCATE * widest) + 1


def filter_planes(colors: Array, lightness: Array, valid: Array) -> Iterator[Array]:
    """Yield the blurred channels of ``colors``, then the filters of ``lightness``.

    ``lightness``, ``valid`` and each plane have the shape of the image, 2-D or 3-D.
    ``colors`` has a last axis of channels too.
    """
    # The mask of a scan often fills only a small part of its box.
    (box,) = ndimage.find_objects(valid.astype(np.uint8))
    padding = [(s.start, n - s.stop) for s, n in zip(box, valid.shape, strict=True)]
    for plane in _filters(colors[box], lightness[box], valid[box]):
        yield np.pad(plane, padding)


def _filters(colors: Array, lightness: Array, valid: Array) -> Iterator[Array]:
    scales = {_COLOR_SCALE, *_HESSIAN_SCALES, *_VARIANCE_SCALES, *sum(_BANDS, ())}
    blurs = {s: masked_blur(valid, _sigma(s, valid.ndim)) for s in scales}
    blurred = {scale: blur(lightness) for scale, blur in blurs.items()}
    for channel in np.moveaxis(colors, -1, 0):
        yield blurs[_COLOR_SCALE](np.where(valid, channel, 0))
    for scale in _HESSIAN_SCALES:
        yield from _hessian_eigenvalues(blurred[scale], valid)
    for fine, coarse in _BANDS:
        yield blurred[fine] - blurred[coarse]
    for scale in _VARIANCE_SCALES:
        variance = blurs[scale]((lightness - blurred[scale]) ** 2)
        yield np.log(variance + np.float32(_LEAST_VARIANCE))


def _sigma(scale: float, n_axes: int) -> float:
    """Narrow a filter in a volume, so that it covers about as many pixels."""
    return scale ** (2 / n_axes)


def _hessian_eigenvalues(plane: Array, valid: Array) -> list[Array]:
    """Return a plane for each eigenvalue of the Hessian, in falling order.

    ``plane`` is 2-D or 3-D. LAPACK is far slower than these formulas.
    """
    slopes = [masked_derivative(plane, valid, axis) for axis in range(valid.ndim)]
    pairs = combinations_with_replacement(range(valid.ndim), 2)
    entries = [masked_derivative(slopes[i], valid, j) for i, j in pairs]
    if valid.ndim == 2:
        yy, yx, xx = entries
        gap = np.sqrt((yy - xx) ** 2 + 4 * yx**2)
        return [(yy + xx + gap) / 2, (yy + xx - gap) / 2]

    # The trigonometric solution of the characteristic cubic (Smith 1961).
    zz, zy, zx, yy, yx, xx = entries
    mean = (zz + yy + xx) / 3
    diagonal = [entry - mean for entry in (zz, yy, xx)]
    squares = sum(entry**2 for entry in diagonal) + 2 * (zy**2 + zx**2 + yx**2)
    spread = np.sqrt(squares / 6) + np.float32(1e-20)
    a, b, c, d, e, f = (entry / spread for entry in (*diagonal, zy, zx, yx))
    determinant = a * b * c + 2 * d * e * f - a * f**2 - b * e**2 - c * d**2
    angle = np.arccos(np.clip(determinant / 2, -1, 1)) / 3
    return [mean + 2 * spread * np.cos(angle - i * 2 * np.pi / 3) for i in range(3)]
