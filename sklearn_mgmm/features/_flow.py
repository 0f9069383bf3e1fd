"""Optical flow with sharp edges between layers."""

import numpy as np
from scipy import ndimage

from sklearn_mgmm._image._filters import fill_invalid
from sklearn_mgmm._runtime import Array
from sklearn_mgmm.features._tvl1 import WINDOW_WIDTH, resample, tvl1_flow

# Flow that changes by more pixels than this within 3×3 is between two layers.
_STEEP = 0.4
# How many pixels the solver spreads an error over, and so how far to look past one.
_REACH = 4


def estimate_flow(frame: Array, following: Array) -> Array:
    """Return u and v (2, H, W) between two finite, standardised frames (H, W)."""
    flow = tvl1_flow(frame, following)
    return _sharpen(frame, following, flow)[::-1]  # from (down, across) to (u, v)


def _sharpen(frame: Array, following: Array, flow: Array) -> Array:
    """Give each pixel on a ramp between two layers the flow of the better layer.

    The ramps belong to neither layer, and would bias any affine motion fitted to one.

    The frames are (H, W). ``flow`` and the result are (2, H, W), down and then across.
    """
    grid = np.indices(frame.shape, dtype=np.float32)

    def mismatch(candidate: Array) -> Array:
        warped = resample(following, grid + candidate)
        return ndimage.gaussian_filter(np.abs(warped - frame), WINDOW_WIDTH)

    steep = np.hypot(*ndimage.morphological_gradient(flow, (1, 3, 3))) > _STEEP
    layers = np.moveaxis(fill_invalid(np.moveaxis(flow, 0, -1), ~steep), -1, 0)
    padded = np.pad(layers, [(0,), (_REACH,), (_REACH,)], mode="edge")
    result = flow.copy()
    best = np.full(frame.shape, np.inf, np.float32)
    # The candidates are the nearest layer's flow, and that of a pixel on each side.
    for step in [(0, 0), (-1, 0), (1, 0), (0, -1), (0, 1)]:
        top, left = _REACH * (1 + np.array(step))
        candidate = padded[:, top : top + len(frame), left : left + frame.shape[1]]
        cost = mismatch(candidate)
        np.copyto(result, candidate, where=steep & (cost < best))
        best = np.minimum(best, cost)
    return result
