"""Disparity by filtering a cost volume, one slice at a time.

The filter is the guided filter, as in Rhemann, Hosni, Bleyer, Rother and Gelautz,
"Fast cost-volume filtering for visual correspondence and beyond", CVPR 2011.
"""

from collections.abc import Callable

import numpy as np
from scipy import ndimage
from skimage.measure import block_reduce

from sklearn_mgmm._runtime import Array

# Images have a standard deviation of 1, and these are in that unit.
_COLOR_CAP = 0.15
_GRADIENT_CAP = 0.04
_EDGE_VARIANCE = 0.003
# Matching costs run from 0 to 1.
_COLOR_SHARE = 0.3
_UNMATCHED_COST = 0.6
# In pixels. The coarse images serve to find the range of disparities.
_WINDOW = 15
_COARSE_WINDOW = 7
_COARSE_WIDTH = 160
_SMALLEST_PATCH = 100


def estimate_disparity(
    left: Array, right: Array, valid: Array, search: tuple[int, int] | None
) -> Array:
    """Find d such that ``left[y, x]`` shows what ``right[y, x - d]`` does.

    The images are finite, standardised float32 with channels last. ``valid`` holds
    the two maps of pixels that may be matched.
    """
    low, high = search or find_search_range(left, right, valid)
    if max(low, -high) >= left.shape[1]:
        raise ValueError(
            f"disparity_range={search} lies outside images {left.shape[1]} pixels wide."
        )
    disparity, consistent = _match(left, right, valid, low, high, _WINDOW)
    trusted = _remove_speckles(disparity, consistent)
    return ndimage.median_filter(_fill_occlusions(disparity, trusted), 5)


def find_search_range(left: Array, right: Array, valid: Array) -> tuple[int, int]:
    """Bound the disparities by matching reduced images over half their width."""
    factor = max(1, min(round(left.shape[1] / _COARSE_WIDTH), len(left)))
    small = [_reduce(image, factor) for image in (left, right)]
    small_valid = np.stack([_reduce(mask, factor) > 0.5 for mask in valid])
    reach = small[0].shape[1] // 2
    disparity, consistent = _match(
        small[0], small[1], small_valid, -reach, reach, _COARSE_WINDOW
    )
    # Chance matches come in small patches, so only the inside of a patch counts.
    spread = ndimage.morphological_gradient(disparity, size=5)
    trusted = ndimage.minimum_filter(consistent, 5) & (spread < 2)
    if not trusted.any():
        return -reach * factor, reach * factor
    low, high = np.quantile(disparity[trusted], [0.001, 0.999])
    margin = 1 + 0.1 * (high - low)
    return int(np.floor((low - margin) * factor)), int(
        np.ceil((high + margin) * factor)
    )


def _reduce(image: Array, factor: int) -> Array:
    """Average blocks, leaving out any partial ones at the far edges."""
    reduced = block_reduce(image, (factor, factor, 1)[: image.ndim], np.mean)
    return reduced[: len(image) // factor, : image.shape[1] // factor].astype(
        np.float32
    )


def _match(
    left: Array, right: Array, valid: Array, low: int, high: int, window: int
) -> tuple[Array, Array]:
    """Give each left pixel's best disparity, and its left-right consistency."""
    shape, width = left.shape[:2], left.shape[1]
    smooth = _guided_filter(left, window)
    ours, theirs = _signals(left), _signals(right)
    best, before, after, previous, right_best = np.full((5, *shape), np.inf, np.float32)
    winner, right_winner = np.zeros((2, *shape), dtype=np.int32)
    improved = np.zeros(shape, dtype=bool)
    for shift in range(max(low, 1 - width), min(high, width - 1) + 1):
        here = np.s_[..., max(shift, 0) : width + min(shift, 0)]
        there = np.s_[..., max(-shift, 0) : width - max(shift, 0)]
        cost = np.full(shape, _UNMATCHED_COST, dtype=np.float32)
        difference = np.abs(ours[here] - theirs[there])
        color = np.minimum(difference[1:].mean(axis=0) / _COLOR_CAP, 1)
        gradient = np.minimum(difference[0] / _GRADIENT_CAP, 1)
        mixed = _COLOR_SHARE * color + (1 - _COLOR_SHARE) * gradient
        np.copyto(cost[here], mixed, where=valid[0][here] & valid[1][there])
        # Where costs tie, the least disparity wins.
        cost = smooth(cost) + np.float32(1e-6 * abs(shift))

        np.copyto(after, cost, where=improved)
        improved = cost < best
        np.copyto(best, cost, where=improved)
        np.copyto(before, previous, where=improved)
        after[improved], winner[improved] = np.inf, shift
        previous = cost
        right_winner[there][cost[here] < right_best[there]] = shift
        np.minimum(right_best[there], cost[here], out=right_best[there])

    column = np.arange(width) - winner
    seen = np.take_along_axis(right_winner, column.clip(0, width - 1), axis=1)
    inside = (column >= 0) & (column < width)
    consistent = valid[0] & inside & (np.abs(seen - winner) <= 1)
    return winner + _subpixel(before, best, after), consistent


def _signals(image: Array) -> Array:
    """Stack the horizontal gradient and the channels on a first axis."""
    gradient = ndimage.correlate1d(image.mean(axis=-1), [-0.5, 0, 0.5], mode="nearest")
    return np.stack([gradient, *np.moveaxis(image, -1, 0)])


def _guided_filter(image: Array, window: int) -> Callable[[Array], Array]:
    """Make a blur that stops at the image's edges: a linear fit in each window."""

    def mean(planes: Array) -> Array:
        return ndimage.uniform_filter(planes, window, axes=(-2, -1))

    guide = np.ascontiguousarray(np.moveaxis(image, -1, 0))
    centre = mean(guide)
    scatter = mean(guide * guide[:, None]) - centre * centre[:, None]
    ridge = _EDGE_VARIANCE * np.eye(len(guide), dtype=np.float32)
    inverse = np.linalg.inv(np.moveaxis(scatter, (0, 1), (2, 3)) + ridge)
    inverse = np.ascontiguousarray(np.moveaxis(inverse, (2, 3), (0, 1)))

    def smooth(cost: Array) -> Array:
        level = mean(cost)
        slope = np.einsum("ijyx,jyx->iyx", inverse, mean(guide * cost) - centre * level)
        offset = level - (slope * centre).sum(axis=0)
        return (mean(slope) * guide).sum(axis=0) + mean(offset)

    return smooth


def _subpixel(before: Array, best: Array, after: Array) -> Array:
    """Fit equiangular lines to three costs, and give the offset of their minimum."""
    rise = np.maximum(before, after) - best
    usable = np.isfinite(rise) & (rise > 0)
    offset = np.zeros(best.shape)
    offset[usable] = (before[usable] - after[usable]) / (2 * rise[usable])
    return offset


def _remove_speckles(disparity: Array, consistent: Array) -> Array:
    """Keep the matches that lie on or beside a large smooth patch."""
    smooth = consistent & (ndimage.morphological_gradient(disparity, size=2) < 2)
    patches, _ = ndimage.label(smooth)
    large = smooth & (np.bincount(patches.ravel()) >= _SMALLEST_PATCH)[patches]
    return consistent & ndimage.maximum_filter(large, 3)


def _fill_occlusions(disparity: Array, consistent: Array) -> Array:
    """Give an unmatched pixel the farther of the nearest matches in its row."""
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
