"""The best disparity of each pixel, from a filtered cost volume, one slice at a time.

The filter is the guided filter (Rhemann, Hosni, Bleyer, Rother and Gelautz 2011). Its
linear fits are made on blocks of pixels, which is faster (He and Sun 2015).
"""

from functools import reduce
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from sklearn_mgmm._runtime import Array, kernel, readonly

# Images have a standard deviation of 1, and these are in that unit.
_COLOR_CAP = 0.3
_GRADIENT_CAP = 0.04
_EDGE_VARIANCE = 0.001
# Matching costs run from 0 to 1, which is also that of a match out of view or masked.
_COLOR_SHARE = 0.3
# The side of a block in pixels, and of the filter's window in blocks.
_BLOCK = 3
_WINDOW = 5


class _Best(NamedTuple):
    """The best shifts so far, and their costs. Each has the shape (height, width)."""

    shift: Array  # of each left pixel
    cost: Array
    cost_before: Array  # at one less than that shift
    cost_after: Array  # at one more
    last_cost: Array  # at the last shift that was tried
    right_shift: Array  # of each right pixel
    right_cost: Array


def match(
    left: Array,
    right: Array,
    valid: Array,
    shifts: range,
) -> tuple[Array, Array]:
    """Give each left pixel's best disparity, and whether the right view agrees.

    Parameters
    ----------
    left, right : ndarray of shape (height, width, 1 or 3)
        The views.
    valid : ndarray of bool, of shape (2, height, width)
        The pixels of each that may be matched.
    shifts : range
        The disparities to try.

    Returns
    -------
    disparity : ndarray of shape (height, width)
        To a fraction of a pixel.
    consistent : ndarray of bool, of shape (height, width)
        Where the right view's own best match is within a pixel of it.
    """
    height, width = left.shape[:2]
    ours = _signals(left, valid[0])
    theirs = _signals(right, valid[1])
    guide = ours[:3]

    def window_means(blocks: Array) -> Array:
        return ndimage.uniform_filter(blocks, _WINDOW, axes=(-2, -1))

    center = window_means(_block_means(guide))
    scatter = window_means(_block_means(guide * guide[:, None]))
    scatter -= center * center[:, None]
    ridge = _EDGE_VARIANCE * np.eye(3, dtype=np.float32)
    inverse = np.linalg.inv(np.moveaxis(scatter, (0, 1), (2, 3)) + ridge)
    inverse = np.ascontiguousarray(np.moveaxis(inverse, (2, 3), (0, 1)))

    sums = np.empty((4, *center.shape[1:]), np.float32)
    best = _Best(
        shift=np.full((height, width), shifts.start - 2, np.int32),
        cost=np.full((height, width), np.inf, np.float32),
        cost_before=np.full((height, width), np.inf, np.float32),
        cost_after=np.full((height, width), np.inf, np.float32),
        last_cost=np.full((height, width), np.inf, np.float32),
        right_shift=np.full((height, width), shifts.start - 2, np.int32),
        right_cost=np.full((height, width), np.inf, np.float32),
    )
    for shift in shifts:
        # In each window, regress the cost on the guide: three slopes, then an offset.
        _block_costs(ours, theirs, shift, width, sums)
        fits = window_means(sums)
        fits[:3] = np.einsum("ijyx,jyx->iyx", inverse, fits[:3] - center * fits[3])
        fits[3] -= np.einsum("iyx,iyx->yx", fits[:3], center)
        _keep_best(ours, window_means(fits), shift, best)

    column = np.arange(width) - best.shift
    seen = np.take_along_axis(best.right_shift, column.clip(0, width - 1), axis=1)
    inside = (column >= 0) & (column < width)
    consistent = valid[0] & inside & (np.abs(seen - best.shift) <= 1)
    offset = _subpixel(best.cost_before, best.cost, best.cost_after)
    return best.shift + offset, consistent


def _signals(image: Array, valid: Array) -> Array:
    """Stack three channels, the horizontal gradient and the mask, in whole blocks.

    ``image`` is (H, W, 1 or 3). The result is (5, H', W'), padded at the far sides.
    """
    gradient = ndimage.correlate1d(image.mean(axis=-1), [-0.5, 0, 0.5], mode="nearest")
    channels = np.broadcast_to(np.moveaxis(image, -1, 0), (3, *valid.shape))
    planes = np.array([*channels, gradient, valid], np.float32)
    padding = [(0, -side % _BLOCK) for side in valid.shape]
    return readonly(np.pad(planes, [(0, 0), *padding], "edge"), np.float32)


def _block_means(planes: Array) -> Array:
    """Average planes (..., H', W') over blocks, to (..., n_down, n_across)."""
    corners = np.ndindex(_BLOCK, _BLOCK)
    parts = [planes[..., i::_BLOCK, j::_BLOCK] for i, j in corners]
    return reduce(np.add, parts) / np.float32(len(parts))


@kernel
def _block_costs(
    ours: Array,
    theirs: Array,
    shift: int,
    width: int,
    out: Array,
) -> None:
    """Write each block's mean of the cost times each channel, and of the cost.

    ``ours`` and ``theirs`` are from ``_signals``, and ``out`` is (4, n_down, n_across).
    """
    one = np.float32(1)
    cost = np.ones(ours.shape[2], np.float32)
    sums = np.empty((4, ours.shape[2]), np.float32)
    # With unsigned indices Numba tests for no negative one, and the loops vectorise.
    first = np.uintp(max(shift, 0))
    other = np.uintp(max(-shift, 0))
    for top in range(out.shape[1]):
        sums[:] = 0
        for i in range(top * _BLOCK, (top + 1) * _BLOCK):
            for step in range(np.uintp(width - abs(shift))):
                j = first + np.uintp(step)
                k = other + np.uintp(step)
                color = abs(ours[0, i, j] - theirs[0, i, k])
                color += abs(ours[1, i, j] - theirs[1, i, k])
                color += abs(ours[2, i, j] - theirs[2, i, k])
                color = min(color * np.float32(1 / 3 / _COLOR_CAP), one)
                gradient = abs(ours[3, i, j] - theirs[3, i, k])
                gradient = min(gradient * np.float32(1 / _GRADIENT_CAP), one)
                mixed = gradient + np.float32(_COLOR_SHARE) * (color - gradient)
                is_valid = ours[4, i, j] * theirs[4, i, k]
                # A blend in place of a branch, so that the loop vectorises.
                cost[j] = one + is_valid * (mixed - one)
            for c in range(3):
                for x in range(len(cost)):
                    sums[c, x] += ours[c, i, x] * cost[x]
            for x in range(len(cost)):
                sums[3, x] += cost[x]
        for c in range(4):
            for left in range(out.shape[2]):
                total = np.float32(0)
                for x in range(_BLOCK):
                    total += sums[c, left * _BLOCK + x]
                out[c, top, left] = total * np.float32(1 / _BLOCK**2)


@kernel
def _keep_best(ours: Array, fits: Array, shift: int, best: _Best) -> None:
    """Evaluate the filtered cost of one shift, and note the pixels at which it wins.

    ``ours`` is from ``_signals``, and ``fits`` has the shape (4, n_down, n_across).
    """
    height, width = best.shift.shape
    lines = np.empty((4, ours.shape[2]), np.float32)
    bias = np.float32(1e-6 * abs(shift))  # Where costs tie, the least disparity wins.
    first = np.uintp(max(shift, 0))
    other = np.uintp(max(-shift, 0))
    cost = np.empty(width, np.float32)
    for i in range(height):
        if i % _BLOCK == 0:
            for c in range(4):
                for left in range(fits.shape[2]):
                    for x in range(_BLOCK):
                        lines[c, left * _BLOCK + x] = fits[c, i // _BLOCK, left]
        for j in range(width):
            cost[j] = lines[0, j] * ours[0, i, j] + lines[1, j] * ours[1, i, j]
            cost[j] += lines[2, j] * ours[2, i, j] + lines[3, j] + bias
        for j in range(width):
            if cost[j] < best.cost[i, j]:
                best.cost_before[i, j] = best.last_cost[i, j]
                best.cost[i, j] = cost[j]
                best.cost_after[i, j] = np.inf
                best.shift[i, j] = shift
            elif best.shift[i, j] == shift - 1:
                best.cost_after[i, j] = cost[j]
            best.last_cost[i, j] = cost[j]
        for step in range(np.uintp(width - abs(shift))):
            k = other + np.uintp(step)
            if cost[first + np.uintp(step)] < best.right_cost[i, k]:
                best.right_cost[i, k] = cost[first + np.uintp(step)]
                best.right_shift[i, k] = shift


def _subpixel(before: Array, best: Array, after: Array) -> Array:
    """Fit equiangular lines to three costs, and give the offset of their minimum.

    The costs and the result have the shape (height, width).
    """
    rise = np.maximum(before, after) - best
    usable = np.isfinite(rise) & (rise > 0)
    offset = np.zeros(best.shape)
    offset[usable] = (before[usable] - after[usable]) / (2 * rise[usable])
    return offset
