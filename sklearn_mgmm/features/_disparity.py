"""Disparity: the range to search, a match, and what to do where it fails."""

from math import ceil, floor

import numpy as np
from scipy import ndimage
from skimage.measure import block_reduce

from sklearn_mgmm._image._filters import median_3x3
from sklearn_mgmm._runtime import Array
from sklearn_mgmm.features._cost_volume import match

_N_MEDIANS = 6
# In pixels.
_COARSE_WIDTH = 160
_SMALLEST_PATCH = 200


def estimate_disparity(
    left: Array, right: Array, valid: Array, search: tuple[int, int] | None
) -> Array:
    """Find d (H, W) such that ``left[y, x]`` shows what ``right[y, x - d]`` does.

    Parameters
    ----------
    left, right : ndarray of shape (H, W, 1 or 3)
        The views: finite, standardised float32.
    valid : ndarray of bool, of shape (2, H, W)
        The pixels of each that may be matched.
    search : (int, int) or None
        The least and the greatest disparity to try. None finds them.
    """
    low, high = search or find_search_range(left, right, valid)
    if max(low, -high) >= left.shape[1]:
        raise ValueError(
            f"disparity_range={search} lies outside images {left.shape[1]} pixels wide."
        )
    shifts = range(max(low, 1 - left.shape[1]), min(high + 1, left.shape[1]))
    disparity, consistent = match(left, right, valid, shifts)
    trusted = _remove_speckles(disparity, consistent)
    disparity = _fill_occlusions(disparity, trusted).astype(np.float32)
    for _ in range(_N_MEDIANS):
        disparity = median_3x3(disparity)
    return disparity


def find_search_range(left: Array, right: Array, valid: Array) -> tuple[int, int]:
    """Bound the disparities by matching reduced images over half their width.

    The arguments are as for ``estimate_disparity``.
    """
    factor = max(1, min(round(left.shape[1] / _COARSE_WIDTH), len(left)))
    small = [_reduce(image, factor) for image in (left, right)]
    small_valid = np.stack([_reduce(mask, factor) > 0.5 for mask in valid])
    reach = small[0].shape[1] // 2
    shifts = range(-reach, reach + 1)
    disparity, consistent = match(small[0], small[1], small_valid, shifts)
    # Chance matches come in small patches, so only the inside of a patch counts.
    spread = ndimage.morphological_gradient(disparity, size=5)
    trusted = ndimage.minimum_filter(consistent, 5) & (spread < 2)
    if not trusted.any():
        return -reach * factor, reach * factor
    low, high = np.quantile(disparity[trusted], [0.001, 0.999])
    margin = 1 + 0.1 * (high - low)
    return floor((low - margin) * factor), ceil((high + margin) * factor)


def _reduce(image: Array, factor: int) -> Array:
    """Average blocks of an image (H, W[, c]), less partial ones at the far edges."""
    reduced = block_reduce(image, (factor, factor, 1)[: image.ndim], np.mean)
    whole = reduced[: len(image) // factor, : image.shape[1] // factor]
    return whole.astype(np.float32)


def _remove_speckles(disparity: Array, consistent: Array) -> Array:
    """Mark the consistent matches (H, W) that lie on or beside a large smooth patch."""
    smooth = consistent & (ndimage.morphological_gradient(disparity, size=2) < 2)
    patches, _ = ndimage.label(smooth)
    large = smooth & (np.bincount(patches.ravel()) >= _SMALLEST_PATCH)[patches]
    return consistent & ndimage.maximum_filter(large, 3)


def _fill_occlusions(disparity: Array, consistent: Array) -> Array:
    """Give an unmatched pixel the farther of the nearest matches in its row.

    The farther has the lesser disparity. All three arrays have the shape (H, W).
    """
    width = disparity.shape[1]
    known = np.where(consistent, disparity, np.inf)
    columns = np.arange(width)
    leftward = np.maximum.accumulate(np.where(consistent, columns, 0), axis=1)
    rightward = np.minimum.accumulate(
        np.where(consistent, columns, width - 1)[:, ::-1], axis=1
    )[:, ::-1]
    farther = np.minimum(
        np.take_along_axis(known, leftward, axis=1),
        np.take_along_axis(known, rightward, axis=1),
    )
    return np.where(np.isfinite(farther), farther, disparity)
