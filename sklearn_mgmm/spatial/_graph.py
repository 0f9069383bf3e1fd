"""The neighbours of each pixel, and blurring among them.

Pixels are stored in order of cell with no padding, so a mask costs only what it holds.
"""

from typing import NamedTuple

import numpy as np

from sklearn_mgmm._grid import MARGIN, cell_coordinates
from sklearn_mgmm._runtime import Array, kernel, readonly, thread_count, thread_map

# Keeps decaying sums above the subnormal numbers, which are slow.
_TINY = np.float32(1e-20)


class Graph(NamedTuple):
    """Each pixel's nearest pixel in each direction, up to ``MARGIN`` steps away.

    Direction 2d is backwards along axis d, and 2d + 1 forwards. Where there is no
    such pixel, the neighbour is the pixel itself and the gap is 0.
    """

    neighbours: Array  # (2 n_axes, n_pixels), uint32
    gaps: Array  # (2 n_axes, n_pixels), uint8
    black: Array  # (n_pixels,), the colour on a checkerboard


def build_graph(cells: Array, strides: Array) -> Graph:
    """Link increasing cells."""
    shape = (2 * len(strides) - 2, len(cells))
    neighbours, gaps = np.empty(shape, np.uint32), np.zeros(shape, np.uint8)
    neighbours[:] = np.arange(len(cells), dtype=np.uint32)
    for d, stride in enumerate(strides[:-1]):
        both = slice(2 * d, 2 * d + 2)
        _link(readonly(cells, np.int64), stride, neighbours[both], gaps[both])
    black = np.zeros(len(cells), bool)
    for along in cell_coordinates(cells, strides):
        black ^= (along & 1).astype(bool)
    return Graph(neighbours, gaps, black)


@kernel
def _link(cells: Array, stride: int, neighbours: Array, gaps: Array) -> None:
    """Fill in one axis. The cells increase, so each search resumes where it stopped."""
    resume = np.zeros(MARGIN + 1, np.intp)
    for i in range(len(cells)):
        for gap in range(1, MARGIN + 1):
            wanted, j = cells[i] - gap * stride, resume[gap]
            while cells[j] < wanted:
                j += 1
            resume[gap] = j
            if cells[j] == wanted:
                neighbours[0, i], neighbours[1, j] = j, i
                gaps[0, i] = gaps[1, j] = gap
                break


def blur(
    values: Array, graph: Graph, radius: float, out: Array, n_jobs: int | None
) -> None:
    """Sum each row of ``values`` over all *other* pixels, into ``out``.

    A pixel's weight is exp(-distance / radius), with distance along the axes. Both
    arrays are float32, of shape (n_maps, n_pixels), and may be the same.
    """
    decay = np.exp(-np.arange(MARGIN + 1) / radius).astype(np.float32)
    decay[0] = 0

    def run(maps: range) -> None:
        # One scratch array a thread: on a large image, fresh pages cost more than sums.
        scratch = np.empty((3, values.shape[1]), np.float32)
        for k in maps:
            _blur(values[k], graph.neighbours, graph.gaps, decay, scratch, out[k])

    n_threads = min(thread_count(n_jobs), len(values))
    shares = [range(first, len(values), n_threads) for first in range(n_threads)]
    thread_map(run, shares, n_jobs)


@kernel
def _blur(
    values: Array,
    neighbours: Array,
    gaps: Array,
    decay: Array,
    scratch: Array,
    out: Array,
) -> None:
    """Run a recursive filter both ways along each axis: any radius costs the same."""
    n = len(values)
    ahead, behind, total = scratch[0], scratch[1], scratch[2]
    # Along x the neighbour is the last pixel visited, so the sums stay in registers.
    left = right = np.float32(0)
    for i in range(n):
        j = np.uintp(n - 1 - i)
        left = values[i] + decay[gaps[0, i]] * left + _TINY
        right = values[j] + decay[gaps[1, j]] * right + _TINY
        ahead[i], behind[j] = left, right
    for i in range(n):
        total[i] = ahead[i] + behind[i] - values[i]
    for d in range(2, len(gaps), 2):
        for i in range(n):
            j = np.uintp(n - 1 - i)
            ahead[i] = total[i] + decay[gaps[d, i]] * ahead[neighbours[d, i]]
            behind[j] = total[j] + decay[gaps[d + 1, j]] * behind[neighbours[d + 1, j]]
        for i in range(n):
            total[i] = ahead[i] + behind[i] - total[i]
    for i in range(n):
        out[i] = total[i] - values[i]
