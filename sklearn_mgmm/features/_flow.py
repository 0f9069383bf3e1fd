"""Optical flow with sharp edges between layers."""

import numpy as np
from scipy import ndimage

from sklearn_mgmm._image._filters import fill_invalid
from sklearn_mgmm._runtime import Array
from sklearn_mgmm.features._tvl1 import resample, tvl1_flow

# Flow that changes by more pixels than this within 3×3 is between two layers.
_STEEP = 0.4
# How many pixels the solver spreads an error over, and so how far to look past one.
_REACH = 4
# Steep flow is kept if it matches this many times better than either layer's.
_STEEP_COST_RATIO = 3.0


def estimate_flow(frame: Array, following: Array) -> Array:
    """Give the planes u and v between two finite, standardised grey frames."""
    flow = tvl1_flow(frame, following)
    # The solver leaves a faint checkerboard, which this kernel cancels.
    for axis in (1, 2):
        flow = ndimage.correlate1d(flow, [0.25, 0.5, 0.25], axis=axis)
    return _sharpen(frame, following, _fill(flow, ~_leaving(flow)))[::-1]


def _leaving(flow: Array) -> Array:
    """Mark the pixels that move out of view, and those that their errors spread to."""
    target = np.rint(np.indices(flow.shape[1:]) + flow)
    outside = (target < 0) | (target >= np.reshape(flow.shape[1:], (2, 1, 1)))
    return ndimage.maximum_filter(outside.any(axis=0), 2 * _REACH - 1)


def _fill(flow: Array, trusted: Array) -> Array:
    return np.moveaxis(fill_invalid(np.moveaxis(flow, 0, -1), trusted), -1, 0)


def _sharpen(frame: Array, following: Array, flow: Array) -> Array:
    """Give each pixel on a ramp between two layers the flow of the better layer.

    The ramps belong to neither layer, and would bias any affine motion fitted to one.
    """
    grid = np.indices(frame.shape, dtype=np.float32)

    def mismatch(candidate: Array) -> Array:
        warped = resample(following, grid + candidate)
        return ndimage.gaussian_filter(np.minimum(np.abs(warped - frame), 0.5), 1.5)

    steep = np.hypot(*ndimage.morphological_gradient(flow, (1, 3, 3))) > _STEEP
    layers = _fill(flow, ~steep)
    padded = np.pad(layers, [(0,), (_REACH,), (_REACH,)], mode="edge")
    result = flow.copy()
    best = _STEEP_COST_RATIO * mismatch(flow)
    for step in [(1, 1), (0, 1), (2, 1), (1, 0), (1, 2)]:
        top, left = _REACH * np.array(step)
        candidate = padded[:, top : top + len(frame), left : left + frame.shape[1]]
        cost = mismatch(candidate)
        np.copyto(result, candidate, where=steep & (cost < best))
        best = np.minimum(best, cost)
    return result
