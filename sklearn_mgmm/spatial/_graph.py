"""The neighbours of each pixel, the weights of the edges, and blurring along them.

Pixels are stored in order of cell with no padding, so a mask costs only what it holds.
A *map* is a float32 array of shape (n_pixels,).
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq

from sklearn_mgmm._grid import Lattice, cell_coordinates
from sklearn_mgmm._runtime import Array, kernel, readonly, thread_count, thread_map
from sklearn_mgmm.spatial._boxes import RESOLUTION

# Degrees of freedom of the Student-t distribution of differences across edges, and the
# radius in pixels of the blur that they are measured on. Chosen on noisy phantoms with
# and without thin lines.
EDGE_NU = 4.0
GUIDE_RADIUS = 1.0
# A blur that removes noise averages about this many pixels of a flat region.
N_NEIGHBOURS = 17
# The scale of the differences leaves out the largest tenth, which may be borders. Of a
# Gaussian's variance, the rest keep this share.
_TRIMMED_VARIANCE = 0.623
# Keeps decaying sums above the subnormal numbers, which are slow.
_TINY = np.float32(1e-20)
_STEEPEST_DECAY = 30.0


class Graph(NamedTuple):
    """Each pixel's nearest pixel in each direction, across holes of a few pixels.

    Direction 2d is backwards along axis d, and 2d + 1 forwards. Where there is no
    such pixel, the neighbour is the pixel itself and the gap is 0. An array of shape
    (n_axes, n_pixels) describes the edge from each pixel backwards.
    """

    lattice: Lattice
    cells: Array  # (n_pixels,), increasing
    spacing: Array  # (n_axes,), the length of a step; the shortest is 1
    neighbours: Array  # (2 n_axes, n_pixels), uint32
    gaps: Array  # (2 n_axes, n_pixels), uint8, in steps

    def take(self, pixels: Array | slice) -> "Graph":
        """Link some of the pixels among themselves."""
        return build_graph(self.cells[pixels], self.lattice, self.spacing)

    def coordinates(self) -> list[Array]:
        """Return the places (n_pixels,) along each axis, from the corner of the box."""
        places = cell_coordinates(self.cells, self.lattice.strides)
        return [along - along.min() for along in places]

    def checkerboard(self) -> Array:
        """Mark the black pixels (n_pixels,). No two of one colour are adjacent."""
        black = np.zeros(len(self.cells), bool)
        for along in cell_coordinates(self.cells, self.lattice.strides):
            black ^= (along & 1).astype(bool)
        return black

    def radius_for(self, n_neighbours: float) -> float:
        """Return the radius of a blur whose weights add up to ``n_neighbours``.

        A volume has more neighbours within any distance, unless its slices are thick.
        """
        steps = self.spacing[self.gaps[::2].any(axis=1)]
        if not len(steps):
            return 1.0

        def excess(radius: float) -> float:
            # Along one axis, exp(-|n| step / radius) sums to coth(step / radius / 2).
            return np.prod(1 / np.tanh(steps / radius / 2)) - n_neighbours

        return brentq(excess, 0.1, n_neighbours * steps.max())


def build_graph(cells: Array, lattice: Lattice, spacing: Array) -> Graph:
    """Link some increasing cells of a lattice.

    ``cells`` has the shape (n_pixels,), and ``spacing`` (n_axes,).
    """
    shape = (2 * len(spacing), len(cells))
    neighbours = np.empty(shape, np.uint32)
    neighbours[:] = np.arange(len(cells), dtype=np.uint32)
    gaps = np.zeros(shape, np.uint8)
    cells = readonly(cells, np.int64)
    for d, stride in enumerate(lattice.strides[:-1]):
        both = slice(2 * d, 2 * d + 2)
        _link(cells, stride, lattice.margin, neighbours[both], gaps[both])
    return Graph(
        lattice=lattice, cells=cells, spacing=spacing, neighbours=neighbours, gaps=gaps
    )


@kernel
def _link(
    cells: Array, stride: int, reach: int, neighbours: Array, gaps: Array
) -> None:
    """Fill in the ``neighbours`` and ``gaps`` (2, n_pixels) of one axis.

    The cells increase, so each search resumes where it stopped.
    """
    resume = np.zeros(reach + 1, np.intp)
    for i in range(len(cells)):
        for gap in range(1, reach + 1):
            wanted = cells[i] - gap * stride
            j = resume[gap]
            while cells[j] < wanted:
                j += 1
            resume[gap] = j
            if cells[j] == wanted:
                neighbours[0, i] = j
                neighbours[1, j] = i
                gaps[0, i] = gap
                gaps[1, j] = gap
                break


class Blur:
    """Sums over the other pixels, weighted by exp(-distance / radius).

    Distance is measured along the axes, and an edge of weight u counts as 1 / u times
    its length, so the blur reaches far inside a region and stops at its border. This
    is the domain transform of Gastal and Oliveira (2011).

    Parameters
    ----------
    graph : Graph
        The pixels.
    radius : float
        In steps along the finest axis.
    u : ndarray of shape (n_axes, n_pixels), or float
        The weights of the edges.
    n_jobs : int or None
        The number of threads.
    """

    def __init__(
        self, graph: Graph, radius: float, u: Array | float, n_jobs: int | None
    ) -> None:
        gaps = graph.gaps[::2]
        decay = gaps * (graph.spacing[:, None] / -radius).astype(np.float32)
        decay /= u
        np.exp(np.maximum(decay, -_STEEPEST_DECAY, out=decay), out=decay)
        decay *= gaps > 0
        self._previous = graph.neighbours
        self._decay = decay
        self._n_jobs = n_jobs
        self.total = self.others(np.ones((1, gaps.shape[1]), np.float32))[0]

    def others(self, maps: Array, out: Array | None = None) -> Array:
        """Return the weighted sums of maps (n_maps, n_pixels) over the other pixels.

        They go to ``out`` if it is given, which may be ``maps`` itself.
        """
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
        """Return the weighted means (n_maps, n_pixels), with a pixel's own weight 1."""
        means = self.others(maps)
        means += maps
        means /= self.total + 1
        return means


@kernel
def _blur(
    values: Array, neighbours: Array, decay: Array, scratch: Array, out: Array
) -> None:
    """Run a recursive filter both ways along each axis: any radius costs the same.

    ``values`` and ``out`` are (n_pixels,), and ``scratch`` (3, n_pixels). ``decay``
    (n_axes, n_pixels) is the factor across each edge.
    """
    n = len(values)
    ahead = scratch[0]
    behind = scratch[1]
    total = scratch[2]
    # Along x the neighbour is the last pixel visited, so the sums stay in registers.
    left = np.float32(0)
    right = np.float32(0)
    for i in range(n):
        j = np.uintp(n - 1 - i)  # unsigned, so Numba tests for no negative index
        left = (values[i] + _TINY) + decay[0, i] * left
        ahead[i] = left
        behind[j] = right
        right = decay[0, j] * (values[j] + _TINY) + decay[0, j] * right
    for i in range(n):
        total[i] = ahead[i] + behind[i]
    for d in range(1, len(decay)):
        previous = neighbours[2 * d]
        factor = decay[d]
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


def squared_differences(maps: Array, graph: Graph) -> Array:
    """Return δ² (n_axes, n_pixels), summed over the maps; 0 where there is no edge."""
    squares = np.zeros(graph.gaps[::2].shape, np.float32)
    _add_squared_differences(readonly(maps, np.float32), graph.neighbours, squares)
    return squares


@kernel
def _add_squared_differences(maps: Array, neighbours: Array, squares: Array) -> None:
    for d in range(len(squares)):
        for k in range(len(maps)):
            for i in range(maps.shape[1]):
                difference = maps[k, i] - maps[k, neighbours[2 * d, i]]
                squares[d, i] += difference * difference


def difference_scale(squares: Array) -> Array:
    """Estimate β (n_axes,), the squared scale of the differences within regions.

    ``squares`` (n_axes, n_pixels) holds δ².
    """
    scales = np.full(len(squares), RESOLUTION)
    for d, values in enumerate(squares):
        # Padding and clipped areas have no noise to measure.
        values = values[values > RESOLUTION]
        n_kept = (len(values) + 1) * 9 // 10
        if n_kept:
            values.partition(n_kept - 1)
            scales[d] += values[:n_kept].mean() / _TRIMMED_VARIANCE
    return scales


def edge_weights(squares: Array, scale: Array) -> Array:
    """Return u, the expected precision of a Student-t difference; 1 where δ is 0.

    ``squares``, δ², and the result are (n_axes, n_pixels). ``scale``, β, is (n_axes,).
    """
    return 1 / (1 + squares / (EDGE_NU * scale[:, None]).astype(np.float32))


def denoise(
    values: Array, graph: Graph, n_jobs: int | None, seen: Array | None = None
) -> Array:
    """Return the values blurred over ``GUIDE_RADIUS``, as float32 of the same shape.

    Parameters
    ----------
    values : ndarray of shape (n_dimensions, n_pixels)
        The image.
    graph : Graph
        Its pixels.
    n_jobs : int or None
        The number of threads.
    seen : ndarray of bool, of shape (n_pixels,), optional
        The pixels whose values count. By default all do.
    """
    maps = np.ascontiguousarray(values, np.float32)
    blur = Blur(graph, GUIDE_RADIUS, 1.0, n_jobs)
    if seen is None:
        return blur.mean(maps)
    share = blur.mean(seen[None].astype(np.float32))
    return blur.mean(maps * seen) / (share + 1e-6)


def guide_differences(
    values: Array, graph: Graph, n_jobs: int | None, seen: Array | None = None
) -> Array:
    """Return δ² (n_axes, n_pixels) of the denoised values.

    Parameters
    ----------
    values, graph, n_jobs, seen
        As for ``denoise``.
    """
    return squared_differences(denoise(values, graph, n_jobs, seen), graph)


def interior(u: Array, graph: Graph) -> Array:
    """Return each pixel's least edge weight: near 0 on a border, where classes mix.

    ``u`` has the shape (n_axes, n_pixels), and the result (n_pixels,).
    """
    least = u.min(axis=0)
    for weights, following in zip(u, graph.neighbours[1::2], strict=True):
        np.minimum(least, weights.take(following), out=least)
    return least
