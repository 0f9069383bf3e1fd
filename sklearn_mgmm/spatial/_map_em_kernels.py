"""Compiled steps of the published model, on maps of shape (n_components, n_pixels).

Pixels are taken a tile at a time, so that every inner loop runs along pixels.
"""

import numpy as np

from sklearn_mgmm._runtime import Array, inlined, kernel
from sklearn_mgmm.spatial._classes import FLOOR

TILE = 128
_MAX_NEWTON_STEPS = 60
# A plain 1 would turn float32 arithmetic into float64, which is half as fast.
_ONE = np.float32(1)
_SETTLED = np.float32(1e-5)


@kernel
def edge_sums(
    proportions: Array,
    following: Array,
    start: int,
    stop: int,
    beta: Array,
    inverse_nu: Array,
    out: Array,
) -> None:
    """Add up u δ² and ln(1 + δ² / (ν β)) along one axis, for each class.

    Parameters
    ----------
    proportions : ndarray of shape (n_components, n_pixels)
        The mixing proportions.
    following : ndarray of shape (n_pixels,)
        The next pixel. Where there is no edge it is the pixel itself, which adds 0.
    start, stop : int
        The range of pixels to sum over.
    beta, inverse_nu : ndarray of shape (n_components,)
        β and 1 / ν along this axis.
    out : ndarray of shape (2, n_components)
        The two sums are added to it.
    """
    other = np.empty(TILE, np.float32)
    for k in range(len(proportions)):
        row = proportions[k]
        scale = inverse_nu[k] / beta[k]
        squares = 0.0
        logs = 0.0
        for first in range(start, stop, TILE):
            size = min(TILE, stop - first)
            own = row[first:]
            index = following[first:]
            for i in range(size):
                other[i] = row[index[i]]
            # The bounds on β and ν keep 32 factors from overflowing.
            for part in range(0, size, 32):
                product = 1.0
                a = own[part:]
                b = other[part:]
                for i in range(min(32, size - part)):
                    square = np.float64(a[i] - b[i]) ** 2
                    factor = 1 + scale * square
                    squares += square / factor
                    product *= factor
                logs += np.log(product)
        out[0, k] += squares * (1 + inverse_nu[k])
        out[1, k] += logs


@inlined
def _solve(P: Array, Q: Array, z: Array, work: Array, out: Array) -> None:
    """Find the positive roots of P π² - (Q - m) π - z that add up to 1.

    ``work[0]`` holds a guess at m. The sum is convex and falls with m, so Newton's
    method never overshoots from below. No root exceeds 1, which gives a lower bound
    to fall back on from above.

    P, Q, z and ``out`` have the shape (n_components, TILE), and ``work`` (4, TILE).
    """
    m = work[0]
    lowest = work[1]
    total = work[2]
    slope = work[3]
    for i in range(TILE):
        lowest[i] = -np.inf
    for k in range(len(P)):
        for i in range(TILE):
            lowest[i] = max(lowest[i], Q[k, i] - P[k, i] + z[k, i])
    for _ in range(_MAX_NEWTON_STEPS):
        for i in range(TILE):
            m[i] = max(m[i], lowest[i])
            total[i] = 0.0
            slope[i] = 0.0
        for k in range(len(P)):
            for i in range(TILE):
                b = Q[k, i] - m[i]
                p2 = P[k, i] + P[k, i]
                z2 = z[k, i] + z[k, i]
                root = np.sqrt(b * b + p2 * z2)
                # Each sign of b has its own form that avoids cancellation.
                above = b + root if b > 0 else z2
                below = p2 if b > 0 else root - b
                rate = above / (below * root)
                out[k, i] = rate * root
                total[i] += rate * root
                slope[i] += rate
        unsettled = 0
        for i in range(TILE):  # Counting without a branch lets this vectorise.
            unsettled += abs(total[i] - _ONE) > _SETTLED
            m[i] += (total[i] - _ONE) / slope[i]
        if not unsettled:
            break
    for k in range(len(P)):
        for i in range(TILE):
            out[k, i] = max(out[k, i] / total[i], FLOOR)


@kernel
def update_proportions(
    proportions: Array,
    posterior: Array,
    pixels: Array,
    neighbours: Array,
    beta: Array,
    inverse_nu: Array,
) -> None:
    """Take the exact M-step at ``pixels``, of which no two may be neighbours.

    Parameters
    ----------
    proportions : ndarray of shape (n_components, n_pixels)
        They are changed in place.
    posterior : ndarray of shape (n_components, n_pixels)
        The responsibilities.
    pixels : ndarray of shape (n_updated,)
        Indices of pixels.
    neighbours : ndarray of shape (2 n_axes, n_pixels)
        The adjacent pixels, or else the pixel itself.
    beta, inverse_nu : ndarray of shape (n_components, n_axes)
        β and 1 / ν.
    """
    tables = np.empty((4, len(proportions), TILE), np.float32)
    P = tables[0]
    Q = tables[1]
    z = tables[2]
    new = tables[3]
    work = np.empty((4, TILE), np.float32)
    m = work[0]
    own = work[1]
    other = work[2]
    here = np.empty(TILE, np.uint32)
    there = np.empty((len(neighbours), TILE), np.uint32)
    for first in range(0, len(pixels), TILE):
        for i in range(TILE):
            here[i] = pixels[min(first + i, len(pixels) - 1)]
            m[i] = 1.0
            for side in range(len(neighbours)):
                there[side, i] = neighbours[side, here[i]]
        for k in range(len(proportions)):
            for i in range(TILE):
                own[i] = proportions[k, here[i]]
                z[k, i] = max(posterior[k, here[i]], FLOOR)
            for i in range(TILE):
                P[k, i] = 0.0
                Q[k, i] = 0.0
            for side in range(len(neighbours)):
                scale = np.float32(beta[k, side // 2])
                tail = np.float32(inverse_nu[k, side // 2])
                twice = np.float32(2 + 2 * tail)
                for i in range(TILE):
                    other[i] = proportions[k, there[side, i]]
                for i in range(TILE):
                    delta = own[i] - other[i]
                    pull = twice / (scale + tail * delta * delta)  # 2 u / β
                    pull = pull if there[side, i] != here[i] else np.float32(0)
                    P[k, i] += pull
                    Q[k, i] += pull * other[i]
            for i in range(TILE):  # the multiplier, if the pixel were already settled
                m[i] += own[i] * (Q[k, i] - P[k, i] * own[i])
        _solve(P, Q, z, work, new)
        for k in range(len(proportions)):
            for i in range(TILE):
                proportions[k, here[i]] = new[k, i]
