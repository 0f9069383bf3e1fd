"""TV-L1 optical flow (Zach, Pock and Bischof 2007), from coarse to fine.

scikit-image has this method too, but takes over ten times as long.
"""

from typing import Any

import numpy as np
from scipy import ndimage

from sklearn_mgmm._runtime import Array, inlined, kernel, readonly

# The weight of the data term, on the normalised detail.
_ATTACHMENT = 12.0
# In pixels: the Gaussian window in which detail, and any match, is judged.
WINDOW_WIDTH = 1.5
# Detail is divided by its local amplitude, but not by less than this share of the
# frames' standard deviation.
_LEAST_AMPLITUDE = 0.3
# The paper's θ, which ties the flow to its copy in the data term, and its time step τ.
_TIGHTNESS = 0.3
_TIME_STEP = 0.25
_N_WARPS = 5
_N_ITERATIONS = 20
# The pyramid ends before a side is this short.
_LEAST_SIDE = 4
# Within this many pixels of the frame, a blur is distorted. Tiny levels get fewer.
_MARGIN = 2


def tvl1_flow(frame: Array, following: Array) -> Array:
    """Return the flow (2, height, width), down and then across, of float32 frames."""
    flow = np.zeros((2, *frame.shape), np.float32)
    if min(frame.shape) > 2 * _LEAST_SIDE:
        coarse = tvl1_flow(_halve(frame), _halve(following))
        # A coarse pixel's centre lies between two fine ones.
        places = (np.indices(frame.shape, np.float32) - np.float32(0.5)) / 2
        flow = np.array([2 * resample(plane, places) for plane in coarse])

    frame = _detail(frame)
    following = _detail(following)
    grid = np.indices(frame.shape, np.float32)
    # A large change, such as a new object, can mislead the coarser levels altogether.
    error = np.abs(resample(following, grid + flow) - frame).mean()
    if error > np.abs(following - frame).mean():
        flow[:] = 0
    dual = np.zeros((2, 2, len(frame) + 1, frame.shape[1] + 1), np.float32)
    for _ in range(_N_WARPS):
        places = grid + flow
        warped = resample(following, places)
        slopes = np.array(np.gradient((frame + warped) / 2))
        # Near the frame or beyond it, the detail cannot match. Such a pixel follows
        # its neighbours.
        slopes *= _is_inside(grid) & _is_inside(places)
        residual = warped - frame - (slopes * flow).sum(axis=0)
        _solve(flow, dual, slopes, residual, _ATTACHMENT, _N_ITERATIONS)
    return flow


def _is_inside(places: Array) -> Array:
    """Mark the places (2, H, W) that are clear of the frame of an image (H, W)."""
    sides = np.reshape(places.shape[1:], (2, 1, 1))
    margins = np.minimum(_MARGIN, sides // 8)
    return ((places >= margins) & (places <= sides - 1 - margins)).all(axis=0)


def resample(plane: Array, places: Array) -> Array:
    """Interpolate cubically at places (2, height, width), clipped to the plane.

    The result has the shape (height, width). ``places`` holds rows, then columns.
    """
    out = np.empty(places.shape[1:], np.float32)
    padded = np.pad(plane, 2, "edge")
    _interpolate(readonly(padded, np.float32), readonly(places, np.float32), out)
    return out


def _detail(plane: Array) -> Array:
    """Return the texture of a plane (H, W), which the light hardly changes."""
    detail = plane - ndimage.gaussian_filter(plane, WINDOW_WIDTH)
    energy = ndimage.gaussian_filter(detail**2, WINDOW_WIDTH)
    return detail / np.sqrt(energy + _LEAST_AMPLITUDE**2)


def _halve(plane: Array) -> Array:
    """Blur a plane (H, W), and keep every other row and column."""
    for axis in 0, 1:
        plane = ndimage.correlate1d(
            plane, [1 / 8, 3 / 8, 3 / 8, 1 / 8], axis, origin=-1
        )
    return plane[::2, ::2]


@inlined
def _cubic(a: Any, b: Any, c: Any, d: Any, t: Any) -> Any:
    """Evaluate the Catmull-Rom spline of four float32, t of the way from b to c."""
    cubic = np.float32(3) * (b - c) + d - a
    quadratic = a + c - (b + b) - cubic
    return b + np.float32(0.5) * t * (c - a + t * (quadratic + t * cubic))


@kernel
def _interpolate(padded: Array, places: Array, out: Array) -> None:
    """Read a plane that is padded by 2, much faster than ``map_coordinates``."""
    last_row = np.float32(padded.shape[0] - 5)
    last_column = np.float32(padded.shape[1] - 5)
    lines = np.empty(4, np.float32)
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            y = min(max(places[0, i, j], np.float32(0)), last_row)
            x = min(max(places[1, i, j], np.float32(0)), last_column)
            top = int(y)
            left = int(x)
            across = x - np.float32(left)
            for k in range(4):
                row = padded[top + 1 + k, left + 1 :]
                lines[k] = _cubic(row[0], row[1], row[2], row[3], across)
            down = y - np.float32(top)
            out[i, j] = _cubic(lines[0], lines[1], lines[2], lines[3], down)


@kernel
def _solve(
    flow: Array,
    dual: Array,
    slopes: Array,
    residual: Array,
    attachment: float,
    n_iterations: int,
) -> None:
    """Lower |∇flow| + attachment · |residual + slopes · flow|, in place.

    ``dual[c, axis]`` belongs to the differences of ``flow[c]`` along an axis. It has a
    first row and column of zeros, for the divergence at the frame.

    ``flow`` and ``slopes`` are (2, H, W), ``residual`` is (H, W), and ``dual`` is
    (2, 2, H + 1, W + 1).
    """
    height, width = residual.shape
    theta = np.float32(_TIGHTNESS)
    most = np.float32(attachment * _TIGHTNESS)
    rate = np.float32(_TIME_STEP / _TIGHTNESS)
    steps = np.empty(width, np.float32)
    across = np.zeros(width, np.float32)
    for _ in range(n_iterations):
        for i in range(height):
            # The data term moves the flow along the slope, by a bounded step.
            for j in range(width):
                down = slopes[0, i, j]
                right = slopes[1, i, j]
                error = residual[i, j] + down * flow[0, i, j] + right * flow[1, i, j]
                step = -error / (down * down + right * right + np.float32(1e-12))
                steps[j] = min(max(step, -most), most)
            for c in range(2):
                for j in range(width):
                    divergence = dual[c, 0, i + 1, j + 1] - dual[c, 0, i, j + 1]
                    divergence += dual[c, 1, i + 1, j + 1] - dual[c, 1, i + 1, j]
                    flow[c, i, j] += steps[j] * slopes[c, i, j] + theta * divergence
        for c in range(2):
            for i in range(height):
                row = flow[c, i]
                below = flow[c, min(i + 1, height - 1)]
                for j in range(width - 1):
                    across[j] = rate * (row[j + 1] - row[j])
                vertical = dual[c, 0, i + 1]
                horizontal = dual[c, 1, i + 1]
                for j in range(width):
                    down = rate * (below[j] - row[j])
                    length = np.sqrt(down * down + across[j] * across[j])
                    shrink = np.float32(1) / (np.float32(1) + length)
                    vertical[j + 1] = (vertical[j + 1] + down) * shrink
                    horizontal[j + 1] = (horizontal[j + 1] + across[j]) * shrink
