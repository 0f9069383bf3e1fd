"""The neighbours of each pixel, the weights of the edges, and blurring along them.

Pixels are stored in order of cell with no padding, so a mask costs only what it holds.
A *map* is a float32 array of shape (n_pixels,).
"""

from typing import NamedTuple

import numpy as np

from sklearn_mgmm._grid import Lattice, cell_coordinates, spread
from sklearn_mgmm._runtime import Array, kernel, readonly, thread_count, thread_map

# Degrees of freedom of the Student-t distribution of differences across edges, and the
# radius in pixels of the blur that they are measured on. Chosen on noisy phantoms with
# and without thin lines.
EDGE_NU = 4.0
GUIDE_RADIUS = 1.0
# The scale of the differences leaves out the largest tenth, which may be borders. Of a
# Gaussian's variance, the rest keep this share.
_TRIMMED_VARIANCE = 0.623
_SCALE_SAMPLE_SIZE = 8192
_FLAT = 1e-10  # a δ² that is mere rounding, as a share of the image's variance
# Keeps decaying sums above the subnormal numbers, which are slow.
_TINY = np.float32(1e-20)
_STEEPEST_DECAY = 30.0


class Graph(NamedTuple):
    """Each pixel's nearest pixel in each direction, across holes of a few pixels.

    Direction 2d is backwards along axis d, and 2d + 1 forwards. Where there is no
    such pixel, the neighbour is the pixel itself and the gap is 0. An array of shape
    (n_axes, n_pixels) describes the edge from each pixel backwards.
    """

    neighbours: Array  # (2 n_axes, n_pixels), uint32
    gaps: Array  # (2 n_axes, n_pixels), uint8, in steps
    spacing: Array  # (n_axes,), the length of a step; the shortest is 1


def build_graph(cells: Array, lattice: Lattice, spacing: Array) -> Graph:
    """Link some increasing cells of a lattice."""
    shape = (2 * len(spacing), len(cells))
    neighbours, gaps = np.empty(shape, np.uint32), np.zeros(shape, np.uint8)
    neighbours[:] = np.arange(len(cells), dtype=np.uint32)
    cells = readonly(cells, np.int64)
    for d, stride in enumerate(lattice.strides[:-1]):
        both = slice(2 * d, 2 * d + 2)
        _link(cells, stride, lattice.margin, neighbours[both], gaps[both])
    return Graph(neighbours, gaps, spacing)


@kernel
def _link(
    cells: Array, stride: int, reach: int, neighbours: Array, gaps: Array
) -> None:
    """Fill in one axis. The cells increase, so each search resumes where it stopped."""
    resume = np.zeros(reach + 1, np.intp)
    for i in range(len(cells)):
        for gap in range(1, reach + 1):
            wanted, j = cells[i] - gap * stride, resume[gap]
            while cells[j] < wanted:
                j += 1
            resume[gap] = j
            if cells[j] == wanted:
                neighbours[0, i], neighbours[1, j] = j, i
                gaps[0, i] = gaps[1, j] = gap
                break


def checkerboard(cells: Array, lattice: Lattice) -> Array:
    """Mark the black cells. No two of one colour are adjacent."""
    black = np.zeros(len(cells), bool)
    for along in cell_coordinates(cells, lattice.strides):
        black ^= (along & 1).astype(bool)
    return black


class Blur:
    """Sums over the other pixels, weighted by exp(-distance / radius).

    Distance is measured along the axes, and an edge of weight u counts as 1 / u times
    its length, so the blur reaches far inside a region and stops at its border. This
    is the domain transform of Gastal and Oliveira (2011).
    """

    def __init__(
        self, graph: Graph, radius: float, u: Array | float, n_jobs: int | None
    ) -> None:
        gaps = graph.gaps[::2]
        decay = gaps * (graph.spacing[:, None] / -radius).astype(np.float32)
        decay /= u
        np.exp(np.maximum(decay, -_STEEPEST_DECAY, out=decay), out=decay)
        decay *= gaps > 0
        self._previous, self._decay = graph.neighbours, decay
        self._n_jobs = n_jobs
        self.total = self.others(np.ones((1, gaps.shape[1]), np.float32))[0]

    def others(self, maps: Array, out: Array | None = None) -> Array:
        """Return the weighted sums, in ``out`` if given, which may be ``maps``."""
        result = np.empty_like(maps) if out is None else out

        def run(numbers: range) -> None:
            # One scratch array a thread: on a large image, new pages cost most.
            scratch = np.empty((3, maps.shape[1]), np.float32)
            for k in numbers:
                _blur(maps[k], self._previous, self._decay, scratch, result[k])

        n_threads = min(thread_count(self._n_jobs), len(maps))
        shares = [range(first, len(maps), n_threads) for first in range(n_threads)]
        thread_map(run, shares, self._n_jobs)
        return result

    def mean(self, maps: Array) -> Array:
        """Return the weighted means, with each pixel itself at weight 1."""
        means = self.others(maps)
        means += maps
        means /= self.total + 1
        return means


@kernel
def _blur(
    values: Array, neighbours: Array, decay: Array, scratch: Array, out: Array
) -> None:
    """Run a recursive filter both ways along each axis: any radius costs the same."""
    n = len(values)
    ahead, behind, total = scratch[0], scratch[1], scratch[2]
    # Along x the neighbour is the last pixel visited, so the sums stay in registers.
    left = right = np.float32(0)
    for i in range(n):
        j = np.uintp(n - 1 - i)
        left = (values[i] + _TINY) + decay[0, i] * left
        ahead[i], behind[j] = left, right
        right = decay[0, j] * (values[j] + _TINY) + decay[0, j] * right
    for i in range(n):
        total[i] = ahead[i] + behind[i]
    for d in range(1, len(decay)):
        previous, factor = neighbours[2 * d], decay[d]
        for i in range(n):
            behind[i] = 0
        for i in range(n):
            j = np.uintp(n - 1 - i)
            ahead[i] = total[i] + factor[i] * ahead[previous[i]]
            behind[previous[j]] += factor[j] * (total[j] + behind[j])
        for i in range(n):
            total[i] = ahead[i] + behind[i]
    for i in range(n):
        out[i] = total[i] - values[i]


def as_maps(Z: Array) -> Array:
    """Turn rows (n_pixels, n_features) into one map for each feature."""
    return np.ascontiguousarray(Z.T, np.float32)


def squared_differences(maps: Array, graph: Graph) -> Array:
    """Return δ² across each edge, summed over the maps; 0 where there is no edge."""
    squares = np.zeros(graph.gaps[::2].shape, np.float32)
    for total, previous in zip(squares, graph.neighbours[::2], strict=True):
        for values in maps:
            total += (values - values.take(previous)) ** 2
    return squares


def difference_scale(squares: Array) -> Array:
    """Estimate β, the squared scale of the differences within regions, by axis."""
    scales = []
    for values in squares[:, spread(squares.shape[1], _SCALE_SAMPLE_SIZE)]:
        # Padding and clipped areas have no noise to measure.
        values = np.sort(values[values > _FLAT])
        smallest = values[: (len(values) + 1) * 9 // 10]
        scales.append(smallest.sum() / max(len(smallest), 1) / _TRIMMED_VARIANCE)
    return np.array(scales, float) + _FLAT


def edge_weights(squares: Array, scale: Array) -> Array:
    """Return u, the expected precision of a Student-t difference; 1 where δ is 0."""
    return 1 / (1 + squares / (EDGE_NU * scale[:, None]).astype(np.float32))


def guide_differences(
    maps: Array, graph: Graph, n_jobs: int | None, seen: Array | None = None
) -> Array:
    """Return δ² of the blurred features, of the ``seen`` pixels alone if given."""
    blur = Blur(graph, GUIDE_RADIUS, 1.0, n_jobs)
    if seen is None:
        return squared_differences(blur.mean(maps), graph)
    share = blur.mean(seen[None].astype(np.float32))
    return squared_differences(blur.mean(maps * seen) / (share + 1e-6), graph)


def interior(u: Array, graph: Graph) -> Array:
    """Return each pixel's least edge weight: near 0 on a border, where classes mix."""
    least = u.min(axis=0)
    for weights, following in zip(u, graph.neighbours[1::2], strict=True):
        np.minimum(least, weights.take(following), out=least)
    return least
