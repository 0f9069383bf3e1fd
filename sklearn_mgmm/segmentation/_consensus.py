"""From an image to its hierarchy: several trees' superpixels, merged by consensus.

The constants were chosen on the Berkeley training images and on the Outex mosaics of
textures, and those for features on DINOv2's tokens of the former. A level is a merge's
cost, in natural logarithms.
"""

from functools import partial

import numpy as np

from sklearn_mgmm._gaussian._moments import from_statistics
from sklearn_mgmm._runtime import Array, thread_map
from sklearn_mgmm._sampling import weighted_sample
from sklearn_mgmm.segmentation._appearance import Measures, measure
from sklearn_mgmm.segmentation._graph import (
    best_matches,
    find_borders,
    superpixel_means,
    superpixel_statistics,
)
from sklearn_mgmm.segmentation._hierarchy import RegionHierarchy
from sklearn_mgmm.segmentation._merging import (
    CostWeights,
    RegionGraph,
    joining_levels,
    merge_superpixels,
)
from sklearn_mgmm.segmentation._superpixels import (
    grow_in_original,
    grow_superpixels,
    leaf_map,
)
from sklearn_mgmm.segmentation._working import (
    WORKING_AREA,
    halved,
    resize,
    stretch_if_dull,
    working_copy,
)

# The leaves of each tree. The first draws the borders; the others see the image halved.
_N_LEAVES = (120, 60, 60, 60)
# Tones are flat, as in a drawing, if most steps between superpixels are under this, in
# Lab. There is then no shading to allow for, so the colours' variances fall to this
# share. Slivers along edges stand out, so the weight against specks rises by this much.
_FLAT_STEP = 0.5
_FLAT_VARIANCE = 0.01
_FLAT_SPECK = 2.0
# The trees see this many components of the user's features, of this size in Lab units.
_N_TREE_FEATURES = 3
_FEATURE_UNIT = 10.0
# A pixel of an icon counts as at most this many, or its noise would make regions.
_MOST_PER_PIXEL = 16

# The cues along a border are the salience of its edge, its step in colour, its gradient
# of texture and its straightness. Each has a floor added to it.
_CUE_FLOORS = np.array([0.15, 3.0, 0.025, 0.06])
# The step is read this many working pixels to either side.
_STEP_REACH = 1.5
_WEIGHTS = CostWeights(
    divergence=1.7,
    color_divergence=0.2,
    least_divergence=0.016,
    size=1.1,
    area=-0.2,
    speck=1.2,
    speck_size=3000.0,
    features=8.0,
    feature_variance=1.0,
    length=-0.6,
)
_CUE_WEIGHTS = np.array([2.6, 0.4, 0.6, 1.8])
# Levels are averaged as exp(level / _SOFTNESS): between their mean and their greatest.
_SOFTNESS = 3.0
# The default cut is at _CUT_LEVEL plus a share of the last merges' average level.
_CUT_LEVEL = 5.3
_CUT_SHARE = 0.4
_N_LAST_MERGES = 30
# Without colour every merge is cheaper, so the cut is lower by this much. The allowance
# fades as the spread of the chroma passes _GREY_SPREAD, in Lab units.
_GREY_ALLOWANCE = 1.2
_GREY_SPREAD = 1.5
# Features make every merge dearer, so the cut rises by this much for each unit of their
# mean step between superpixels.
_FEATURE_ALLOWANCE = 2.3


def build_hierarchy(
    colors: Array, valid: Array, features: Array, seed: int, n_jobs: int | None
) -> RegionHierarchy:
    """Find the superpixels of an image, and the order in which they merge.

    Parameters
    ----------
    colors : ndarray of shape (H, W, c)
        Lab or the like, and 0 where invalid. It is overwritten.
    valid : ndarray of bool, of shape (H, W)
        The pixels to segment.
    features : ndarray of shape (n_planes, h, w)
        The user's, at any resolution. There may be no planes.
    seed : int
        Seeds the trees.
    n_jobs : int or None
        The number of threads.
    """
    if not valid.any():
        empty = np.full(valid.shape, -1, np.int32)
        no_merges = np.empty((0, 2), np.intp)
        return RegionHierarchy(pieces=empty, merges=no_merges, scales=np.empty(0))
    maps, graphs, weights = _build_graphs(colors, valid, features, seed, n_jobs)
    superpixels = maps[0]
    graph = graphs[0]
    matches = [best_matches(superpixels, other) for other in maps[1:]]
    merges, levels = _merge_by_consensus(graphs, matches, weights)
    scales = np.exp(levels - _default_level(graph, levels))
    superpixels[~valid] = -1
    appearances = np.hstack([graph.means, _FEATURE_UNIT * graph.features])
    return RegionHierarchy(
        pieces=superpixels, merges=merges, scales=scales, appearances=appearances
    )


def _build_graphs(
    colors: Array, valid: Array, features: Array, seed: int, n_jobs: int | None
) -> tuple[list[Array], list[RegionGraph], CostWeights]:
    """Return each tree's superpixels, their graphs, and the weights to merge them by.

    The first tree's superpixels are (H, W), and the others have half the resolution of
    the working copy. The arguments are as for ``build_hierarchy``.
    """
    stretch_if_dull(colors, valid)
    planes, seen = working_copy(colors, valid)
    measures = measure(planes)
    half_colors = halved(measures.colors)
    half_seen = halved([seen])[0] > 0
    # Coarse features cannot place a border, so they count for less in the trees.
    resolution = min(np.sqrt(np.prod(features.shape[1:]) / half_seen.size), 1)
    features = resize(features, half_seen.shape)
    leading = _FEATURE_UNIT * resolution * features[:_N_TREE_FEATURES]

    def draw(tree: int) -> Array:
        if tree == 0:
            further = resize([measures.texture[0], *leading], seen.shape)
            leaves = leaf_map([*measures.colors, *further], seen, _N_LEAVES[0], seed)
            return grow_in_original(leaves, colors, valid)
        columns = [*half_colors, *measures.texture, *leading]
        leaves = leaf_map(columns, half_seen, _N_LEAVES[tree], seed + tree)
        return grow_superpixels(leaves, np.moveaxis(half_colors, 0, -1), half_seen)

    maps = thread_map(draw, range(len(_N_LEAVES)), n_jobs)
    area = min(WORKING_AREA, _MOST_PER_PIXEL * valid.size)
    graphs = thread_map(partial(_describe, measures, features, area), maps, n_jobs)
    flatness = _flatness(graphs[0])
    variances = measures.variances.copy()
    variances[: len(measures.colors)] *= _FLAT_VARIANCE**flatness
    graphs = [graph._replace(variances=variances) for graph in graphs]
    weights = _WEIGHTS._replace(speck=_WEIGHTS.speck + _FLAT_SPECK * flatness)
    return maps, graphs, weights


def _flatness(graph: RegionGraph) -> float:
    """Return 0 for a photograph, and up to 1 for flat tones, however noisy.

    Most borders of superpixels lie within an object, so their steps show it.
    """
    if not len(graph.pairs):
        return 0.0
    colors = graph.means[:, : graph.n_colors]
    steps = np.linalg.norm(np.subtract(*colors[graph.pairs.T]), axis=1)
    typical = np.quantile(steps[weighted_sample(graph.lengths, len(steps))], 0.25)
    return float(max(1 - (typical / _FLAT_STEP) ** 2, 0))


def _describe(
    measures: Measures, features: Array, area: float, superpixels: Array
) -> RegionGraph:
    """Sum the measures over superpixels and borders, in an image of the given area.

    ``features`` (n_planes, h, w) and the map ``superpixels`` may differ in resolution.
    """
    borders = find_borders(superpixels)
    edges = measures.edges
    colors = measures.colors
    steps = borders.means(colors, _STEP_REACH) - borders.means(colors, -_STEP_REACH)
    cues = [
        *(borders.means(edges, 0.5) + borders.means(edges, -0.5)) / 2,
        np.linalg.norm(steps, axis=0),
        *borders.means(measures.texture_edges),
        borders.straightness(),
    ]
    return RegionGraph(
        statistics=area * superpixel_statistics(superpixels, measures.appearance),
        variances=measures.variances,
        n_colors=len(colors),
        features=superpixel_means(superpixels, features),
        pairs=borders.pairs,
        lengths=borders.lengths() * np.sqrt(area / superpixels.size),
        cues=np.column_stack(cues) + _CUE_FLOORS,
    )


def _merge_by_consensus(
    graphs: list[RegionGraph], matches: list[Array], weights: CostWeights
) -> tuple[Array, Array]:
    """Merge every graph, and then the first again: half by cost, half by those levels.

    Greedy merging turns on close calls, which the average of several runs evens out.
    ``matches`` name, in each later graph, the counterparts of the first's superpixels.

    The results are as for ``merge_superpixels``.
    """
    # The user's features judge whole regions best, so they wait for the last run.
    first = graphs[0]
    plain = weights._replace(features=0.0)

    def levels_between(graph: RegionGraph, pairs: Array) -> Array:
        merged = merge_superpixels(graph, plain, _CUE_WEIGHTS)
        levels = joining_levels(*merged, pairs, len(graph.statistics))
        # A mask can leave a superpixel without a counterpart, or cut two apart.
        return np.where((pairs >= 0).all(axis=1) & (levels < np.inf), levels, np.nan)

    counterparts = [first.pairs, *(match[first.pairs] for match in matches)]
    levels = np.array(list(map(levels_between, graphs, counterparts)))
    consensus = np.nanmean(np.exp(levels / _SOFTNESS), axis=0)
    # As one more cue, the consensus adds its level to each cost, which is then halved.
    merges, sums = merge_superpixels(
        first._replace(cues=np.column_stack([first.cues, consensus])),
        weights,
        np.append(_CUE_WEIGHTS, _SOFTNESS),
    )
    return merges, sums / 2


def _default_level(graph: RegionGraph, levels: Array) -> float:
    """Return the level of the cut at ``scale=1``, given all the levels (n_merges,)."""
    if not len(levels):
        return 0.0
    whole = from_statistics(graph.statistics.sum(axis=0, keepdims=True), 0.0)
    spread = np.sqrt(abs(whole.covariances[0].diagonal()[1 : graph.n_colors].sum()))
    steps = np.linalg.norm(np.subtract(*graph.features[graph.pairs.T]), axis=1)
    last = levels[-_N_LAST_MERGES:]
    return float(
        _CUT_LEVEL
        + _CUT_SHARE * _SOFTNESS * np.log(np.exp(last / _SOFTNESS).mean())
        - _GREY_ALLOWANCE * np.exp(-spread / _GREY_SPREAD)
        + _FEATURE_ALLOWANCE * np.average(steps, weights=graph.lengths)
    )
