"""What a model learns on: patches of an image, their edges and a denoised view."""

from typing import NamedTuple

import numpy as np

from sklearn_mgmm._runtime import Array, kernel, readonly
from sklearn_mgmm._sampling import patch_ranks
from sklearn_mgmm.spatial._graph import (
    Blur,
    Graph,
    difference_scale,
    edge_weights,
    guide_differences,
    interior,
    squared_differences,
)

# The pixels that a model learns on, and the scattered ones that sum up an image.
SAMPLE_SIZE = 2**18
_SURVEY_SIZE = 2**12
# Each pass of the denoising averages about this many pixels of a flat region.
N_AVERAGED = 17
_N_PASSES = 2
# Values in a tail of this share are compressed, so that a speck cannot outweigh all.
# It then ends within this many half-widths of the bulk.
_TAIL = 0.01
_LONGEST_TAIL = 6
# Makes the lesser of two absolute differences estimate the noise's standard deviation.
_LESSER_DIFFERENCE = 1.3
# A border would pass for noise, so the local spread is multiplied by the pixel's least
# edge weight to this power.
_BORDER_POWER = 0.2


class Sample(NamedTuple):
    """Some pixels of one image, in order of cell."""

    pixels: Array  # (n_pixels,), their places in the image
    graph: Graph
    values: Array  # (n_dimensions, n_pixels)
    positions: Array  # (n_pixels, n_axes), in the units of X
    survey: Array  # the places of a few scattered pixels in the sample
    edge_scale: Array  # (n_axes,), β
    u: Array  # (n_axes, n_pixels), the weights of the edges
    interior: Array  # (n_pixels,), the least weight at each pixel
    compressed: Array  # (n_dimensions, n_pixels), the values with shorter tails
    denoised: Array  # (n_dimensions, n_pixels)
    spread: Array  # (n_pixels,), the local standard deviation of the noise

    @property
    def noise_std(self) -> float:
        """The typical standard deviation of the noise."""
        return float(np.median(self.spread[self.survey]))

    def for_em(self) -> "Sample":
        """Let go of the arrays that only the start needs."""
        empty = np.empty(0)
        return self._replace(
            pixels=empty, compressed=empty, denoised=empty, spread=empty
        )


def draw_survey(graph: Graph) -> Array:
    """Return the indices (n_surveyed,) of some thousands of scattered pixels."""
    ranks = _from_zero(patch_ranks(*_in_box(graph), n_pixels=1))
    return np.flatnonzero(ranks * len(graph.cells) <= _SURVEY_SIZE)


def draw_sample(
    values: Array,
    graph: Graph,
    size: int,
    *,
    student: bool,
    n_jobs: int | None,
) -> Sample:
    """Take about ``size`` pixels of an image, weigh their edges and denoise them.

    Parameters
    ----------
    values : ndarray of shape (n_dimensions, n_pixels)
        The image.
    graph : Graph
        Its pixels.
    size : int
        A larger image is sampled in patches, with those that hold its extremes.
    student : bool
        Whether the differences across edges are Student-t, or Gaussian.
    n_jobs : int or None
        The number of threads.
    """
    pixels = np.arange(len(graph.cells))
    if len(pixels) > size:
        pixels = _choose_patches(values, graph, size)
        values = values[:, pixels]
        graph = graph.take(pixels)
    survey = draw_survey(graph)
    compressed = _compress_tails(values, survey)

    squares = guide_differences(compressed, graph, n_jobs)
    edge_scale = difference_scale(squares)
    u = edge_weights(squares, edge_scale)
    inside = interior(u, graph)

    lesser = np.sqrt(np.abs(lesser_differences(compressed, graph)))
    spread = np.average(lesser, axis=0, weights=np.float32(graph.spacing**-2))
    spread *= _LESSER_DIFFERENCE * inside**_BORDER_POWER
    # A lone pixel of another class would have a spread far beyond any noise.
    spread = _compress_tails(spread[None], survey)
    maps = _denoise(np.vstack([compressed, spread]), graph, u, n_jobs)
    if not student:
        edge_scale[:] = np.inf
        u[:] = 1
    return Sample(
        pixels=pixels,
        graph=graph,
        values=values,
        positions=graph.lattice.positions(graph.cells),
        survey=survey,
        edge_scale=edge_scale,
        u=u,
        interior=inside,
        compressed=compressed,
        denoised=maps[:-1],
        spread=maps[-1],
    )


def _in_box(graph: Graph) -> tuple[list[Array], list[int]]:
    """Return the pixels' coordinates, and the lengths of the box around them."""
    coordinates = graph.coordinates()
    return coordinates, [along.max() + 1 for along in coordinates]


def _from_zero(ranks: Array) -> Array:
    """Shift ranks, so that a sample of the lowest is never empty."""
    return ranks - ranks.min()


def _choose_patches(values: Array, graph: Graph, size: int) -> Array:
    """Return the places of about ``size`` pixels, in patches.

    They include the extremes of each row of ``values`` (n_dimensions, n_pixels).
    """
    ranks = _from_zero(patch_ranks(*_in_box(graph)))
    needed = [values.argmin(axis=1), values.argmax(axis=1)]
    chosen = ranks <= size / len(ranks)
    for rank in np.unique(ranks[np.concatenate(needed)]):
        chosen |= ranks == rank
    return np.flatnonzero(chosen)


def _compress_tails(values: Array, survey: Array) -> Array:
    """Return float32 maps that grow only logarithmically beyond the bulk.

    They have the shape of ``values``, (n_dimensions, n_pixels). The bulk is judged on
    the pixels that ``survey`` indexes.
    """
    maps = values.astype(np.float32, "C")
    for row in maps:
        low, high = np.quantile(row[survey], [_TAIL, 1 - _TAIL])
        width = (high - low) / 2
        if width > 0:
            tails = np.flatnonzero((row < low) | (row > high))
            ends = row[tails].clip(low, high)
            excess = np.arcsinh((row[tails] - ends) / width)
            row[tails] = ends + width * excess.clip(-_LONGEST_TAIL, _LONGEST_TAIL)
    return maps


def _denoise(maps: Array, graph: Graph, u: Array, n_jobs: int | None) -> Array:
    """Blur within regions, and weigh the edges anew, in turn.

    ``maps`` and the result are (n_maps, n_pixels), and the first weights ``u`` are
    (n_axes, n_pixels).
    """
    radius = graph.radius_for(N_AVERAGED)
    maps = Blur(graph, radius, u, n_jobs).mean(maps)
    for _ in range(_N_PASSES - 1):
        squares = squared_differences(maps, graph)
        u = edge_weights(squares, difference_scale(squares))
        maps = Blur(graph, radius, u, n_jobs).mean(maps)
    return maps


def lesser_differences(maps: Array, graph: Graph) -> Array:
    """Return the lesser δ² of each pixel's two edges along each axis.

    A sharp border lies on one side of a pixel, so it does not show here. The result,
    of shape (n_axes, n_pixels), is positive on a slope and negative at a peak.
    """
    out = np.empty(graph.gaps[::2].shape, np.float32)
    _lesser_differences(readonly(maps, np.float32), graph.neighbours, out)
    return out


@kernel
def _lesser_differences(maps: Array, neighbours: Array, out: Array) -> None:
    for d in range(len(out)):
        for i in range(maps.shape[1]):
            before = np.float32(0)
            after = np.float32(0)
            product = np.float32(0)
            for k in range(len(maps)):
                first = maps[k, i] - maps[k, neighbours[2 * d, i]]
                second = maps[k, neighbours[2 * d + 1, i]] - maps[k, i]
                before += first * first
                after += second * second
                product += first * second
            out[d, i] = np.copysign(min(before, after), product)
