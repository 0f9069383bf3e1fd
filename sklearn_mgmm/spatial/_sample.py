"""What a model learns on: patches of an image, their edges and a denoised view."""

from typing import NamedTuple

import numpy as np

from sklearn_mgmm._runtime import Array, kernel, readonly
from sklearn_mgmm._sampling import SURVEY_SIZE, patch_ranks
from sklearn_mgmm.spatial._features import TAIL
from sklearn_mgmm.spatial._graph import (
    N_NEIGHBOURS,
    Blur,
    Graph,
    difference_scale,
    edge_weights,
    guide_differences,
    interior,
    squared_differences,
)

# Values are clipped this many widths of the bulk beyond it, so that a speck cannot
# outweigh all.
_LONGEST_TAIL = 3


class Sample(NamedTuple):
    """Some pixels of one image, in order of cell."""

    graph: Graph
    values: Array  # (n_dimensions, n_pixels)
    positions: Array  # (n_pixels, n_axes), in the units of X
    survey: Array  # the places of a few scattered pixels in the sample
    edge_scale: Array  # (n_axes,), β
    u: Array  # (n_axes, n_pixels), the weights of the edges
    interior: Array  # (n_pixels,), the least weight at each pixel
    clipped: Array  # (n_dimensions, n_pixels), the values, but for their far tails
    denoised: Array  # (n_dimensions, n_pixels)
    spread: Array  # (n_pixels,), the local size of the noise

    @property
    def noise_std(self) -> float:
        """The typical standard deviation of the noise."""
        return float(np.median(self.spread[self.survey]))

    @property
    def is_clipped(self) -> Array:
        """Mark the pixels (n_pixels,) that lie far beyond the bulk."""
        return (self.clipped != self.values.astype(np.float32)).any(axis=0)

    def for_em(self) -> "Sample":
        """Let go of the arrays that only the start needs."""
        empty = np.empty(0)
        return self._replace(clipped=empty, denoised=empty, spread=empty)


def draw_survey(graph: Graph) -> Array:
    """Return the indices (n_surveyed,) of some thousands of scattered pixels."""
    ranks = _ranks(graph, n_pixels=1)
    return np.flatnonzero(ranks * len(graph.cells) <= SURVEY_SIZE)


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
    if len(graph.cells) > size:
        pixels = _choose_patches(values, graph, size)
        values = values[:, pixels]
        graph = graph.take(pixels)
    survey = draw_survey(graph)
    clipped = _clip_tails(values, survey)

    squares = guide_differences(clipped, graph, n_jobs)
    edge_scale = difference_scale(squares)
    u = edge_weights(squares, edge_scale)
    inside = interior(u, graph)

    lesser = np.sqrt(np.abs(lesser_differences(clipped, graph)))
    spread = np.average(lesser, axis=0, weights=np.float32(graph.spacing**-2))
    # A lone pixel of another class would have a spread far beyond any noise.
    spread = _clip_tails(spread[None], survey)
    maps = _denoise(np.vstack([clipped, spread]), graph, u, n_jobs)
    if not student:
        edge_scale[:] = np.inf
        u[:] = 1
    return Sample(
        graph=graph,
        values=values,
        positions=graph.lattice.positions(graph.cells),
        survey=survey,
        edge_scale=edge_scale,
        u=u,
        interior=inside,
        clipped=clipped,
        denoised=maps[:-1],
        spread=maps[-1],
    )


def _ranks(graph: Graph, **size: int) -> Array:
    """Rank each pixel's patch from 0, so that a sample of the lowest is never empty."""
    coordinates = graph.coordinates()
    ranks = patch_ranks(coordinates, [along.max() + 1 for along in coordinates], **size)
    return ranks - ranks.min()


def _choose_patches(values: Array, graph: Graph, size: int) -> Array:
    """Return the places of about ``size`` pixels, in patches.

    They include the extremes of each row of ``values`` (n_dimensions, n_pixels).
    """
    ranks = _ranks(graph)
    needed = [values.argmin(axis=1), values.argmax(axis=1)]
    chosen = ranks <= size / len(ranks)
    for rank in np.unique(ranks[np.concatenate(needed)]):
        chosen |= ranks == rank
    return np.flatnonzero(chosen)


def _clip_tails(values: Array, survey: Array) -> Array:
    """Return float32 maps (n_dimensions, n_pixels) that stay near their bulk.

    The bulk is judged on the pixels that ``survey`` indexes.
    """
    low, high = np.quantile(values[:, survey], [TAIL, 1 - TAIL], axis=1)[..., None]
    # On a blank ground, dots are the drawing.
    reach = np.where(high > low, _LONGEST_TAIL * (high - low), np.inf)
    return values.clip(low - reach, high + reach).astype(np.float32)


def _denoise(maps: Array, graph: Graph, u: Array, n_jobs: int | None) -> Array:
    """Blur within regions, weigh the edges anew, and blur again.

    ``maps`` and the result are (n_maps, n_pixels), and the first weights ``u`` are
    (n_axes, n_pixels).
    """
    radius = graph.radius_for(N_NEIGHBOURS)
    maps = Blur(graph, radius, u, n_jobs).mean(maps)
    squares = squared_differences(maps, graph)
    u = edge_weights(squares, difference_scale(squares))
    return Blur(graph, radius, u, n_jobs).mean(maps)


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
