"""Filters that read valid pixels only, so that a mask's edge acts like the frame."""

from collections.abc import Callable
from functools import reduce

import numpy as np
from scipy import ndimage

from sklearn_mgmm._runtime import Array

TRUNCATE = 3.0


def masked_blur(valid: Array, sigma: float) -> Callable[[Array], Array]:
    """Make a function that takes a Gaussian mean of a finite plane's valid pixels."""

    def blur(plane: Array) -> Array:
        return ndimage.gaussian_filter(plane, sigma, mode="constant", truncate=TRUNCATE)

    if valid.all():  # The weights then have a factor for each axis, which is quicker.
        lines = [blur(np.ones(n, np.float32)) for n in valid.shape]
        total = reduce(np.multiply.outer, lines)
        return lambda plane: blur(plane) / total
    total = np.where(valid, blur(valid.astype(np.float32)), np.float32(np.inf))
    return lambda plane: blur(plane * valid) / total


def masked_derivative(plane: Array, valid: Array, axis: int) -> Array:
    """Take central differences, or one-sided ones beside an invalid pixel."""
    line = np.moveaxis(plane, axis, 0)
    known = np.moveaxis(valid, axis, 0)
    linked = known[1:] & known[:-1]
    step = np.diff(line, axis=0) * linked
    total = np.zeros_like(line)
    total[1:] += step
    total[:-1] += step
    total[1:-1] /= np.where(linked[1:] & linked[:-1], np.float32(2), np.float32(1))
    return np.moveaxis(total, 0, axis)


def median_3x3(planes: Array) -> Array:
    """Filter the last two axes as SciPy's ``median_filter`` does, ten times faster."""
    padded = np.pad(planes, [(0, 0)] * (planes.ndim - 2) + [(1, 1), (1, 1)], "edge")
    rows = padded[..., :-2, :], padded[..., 1:-1, :], padded[..., 2:, :]

    def across(values: Array) -> tuple[Array, Array, Array]:
        return values[..., :-2], values[..., 1:-1], values[..., 2:]

    # Once each column of three is sorted, only three values can be the median.
    low = reduce(np.maximum, across(reduce(np.minimum, rows)))
    high = reduce(np.minimum, across(reduce(np.maximum, rows)))
    return _middle(low, _middle(*across(_middle(*rows))), high)


def _middle(a: Array, b: Array, c: Array) -> Array:
    return np.maximum(np.minimum(a, b), np.minimum(np.maximum(a, b), c))


def fill_invalid(image: Array, valid: Array) -> Array:
    """Give each invalid pixel the value of the nearest valid one."""
    if valid.all() or not valid.any():
        return image
    nearest = ndimage.distance_transform_edt(
        ~valid, return_distances=False, return_indices=True
    )
    return image[tuple(nearest)]
