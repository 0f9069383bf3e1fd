"""Compiled passes over maps of shape (n_components, n_pixels).

Pixels are taken a tile at a time, so that every inner loop runs along pixels.
"""

import numpy as np

from sklearn_mgmm._runtime import Array, inlined, kernel
from sklearn_mgmm._simd import exp_negative

TILE = 128
# No proportion falls below this, so that no class is ever ruled out.
FLOOR = np.float32(1e-10)
_MAX_NEWTON_STEPS = 60
# A plain 1 would turn float32 arithmetic into float64, which is half as fast.
_ONE, _SETTLED = np.float32(1), np.float32(1e-5)


@inlined
def _load_exponentials(
    logs: Array, first: int, size: int, table: Array, peak: Array
) -> None:
    """Fill a tile with exp(logs - peak), where peak is each pixel's greatest."""
    for i in range(size):
        peak[i] = -np.inf
    for k in range(len(table)):
        row = logs[k, first:]
        for i in range(size):
            peak[i] = max(peak[i], row[i])
    for k in range(len(table)):
        row = logs[k, first:]
        for i in range(size):
            # The floor keeps products above the subnormal numbers, which are slow.
            table[k, i] = exp_negative(row[i] - peak[i]) + FLOOR * FLOOR


@kernel
def rescale(densities: Array, start: int, stop: int, peaks: Array) -> None:
    """Turn log-densities into densities, divided by each pixel's greatest."""
    table = np.empty((len(densities), TILE))
    for first in range(start, stop, TILE):
        size = min(TILE, stop - first)
        _load_exponentials(densities, first, size, table, peaks[first:])
        for k in range(len(table)):
            row = densities[k, first:]
            for i in range(size):
                row[i] = table[k, i]


@kernel
def add_shares(
    votes: Array, start: int, stop: int, strength: float, abstain: float, out: Array
) -> None:
    """Add ``strength`` times each class's share of a pixel's votes to ``out``."""
    work = np.empty(8 * TILE, np.float32)
    for first in range(start, stop, len(work)):
        size = min(len(work), stop - first)
        for i in range(size):
            work[i] = abstain
        for k in range(len(votes)):
            row = votes[k, first:]
            for i in range(size):
                work[i] += row[i]
        for i in range(size):
            work[i] = strength / work[i]
        for k in range(len(votes)):
            row, target = votes[k, first:], out[k, first:]
            for i in range(size):
                target[i] += work[i] * row[i]


@kernel
def softmax(logits: Array, start: int, stop: int) -> None:
    """Turn logits into proportions."""
    table, work = np.empty((len(logits), TILE)), np.empty(TILE)
    for first in range(start, stop, TILE):
        size = min(TILE, stop - first)
        _load_exponentials(logits, first, size, table, work)
        for i in range(size):
            work[i] = 0.0
        for k in range(len(table)):
            for i in range(size):
                work[i] += table[k, i]
        for i in range(size):
            work[i] = 1 / work[i]
        for k in range(len(table)):
            row = logits[k, first:]
            for i in range(size):
                row[i] = max(table[k, i] * work[i], FLOOR)


@kernel
def respond(
    proportions: Array, densities: Array, start: int, stop: int, z: Array, totals: Array
) -> None:
    """Write the posterior ``z``, and each pixel's sum of proportion × density."""
    for first in range(start, stop, 8 * TILE):
        size, total = min(8 * TILE, stop - first), totals[first:]
        for i in range(size):
            total[i] = 0
        for k in range(len(z)):
            prior, density = proportions[k, first:], densities[k, first:]
            for i in range(size):
                total[i] += prior[i] * density[i]
        for k in range(len(z)):
            prior, density = proportions[k, first:], densities[k, first:]
            row = z[k, first:]
            for i in range(size):
                row[i] = prior[i] * density[i] / total[i]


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

    ``following`` is the pixel itself where there is no edge, which adds nothing.
    """
    other = np.empty(TILE, np.float32)
    for k in range(len(proportions)):
        row, scale = proportions[k], inverse_nu[k] / beta[k]
        squares = logs = 0.0
        for first in range(start, stop, TILE):
            size, own, index = min(TILE, stop - first), row[first:], following[first:]
            for i in range(size):
                other[i] = row[index[i]]
            # The bounds on β and ν keep 32 factors from overflowing.
            for part in range(0, size, 32):
                product, a, b = 1.0, own[part:], other[part:]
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
    """
    m, lowest, total, slope = work[0], work[1], work[2], work[3]
    for i in range(TILE):
        lowest[i] = -np.inf
    for k in range(len(P)):
        for i in range(TILE):
            lowest[i] = max(lowest[i], Q[k, i] - P[k, i] + z[k, i])
    for _ in range(_MAX_NEWTON_STEPS):
        for i in range(TILE):
            m[i] = max(m[i], lowest[i])
            total[i] = slope[i] = 0.0
        for k in range(len(P)):
            for i in range(TILE):
                b = Q[k, i] - m[i]
                p2, z2 = P[k, i] + P[k, i], z[k, i] + z[k, i]
                root = np.sqrt(b * b + p2 * z2)
                # Each sign of b has its own form that avoids cancellation.
                above = b + root if b > 0 else z2
                below = p2 if b > 0 else root - b
                rate = above / (below * root)
                out[k, i] = rate * root
                total[i] += rate * root
                slope[i] += rate
        unsettled = 0
        for i in range(TILE):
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
    """Take the exact M-step at ``pixels``, of which no two may be neighbours."""
    tables = np.empty((4, len(proportions), TILE), np.float32)
    P, Q, z, new = tables[0], tables[1], tables[2], tables[3]
    work = np.empty((4, TILE), np.float32)
    m, own, other = work[0], work[1], work[2]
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
                P[k, i] = Q[k, i] = 0.0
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
