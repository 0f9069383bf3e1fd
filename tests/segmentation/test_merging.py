from itertools import combinations

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial import KDTree

from sklearn_mgmm.segmentation._graph import (
    best_matches,
    find_borders,
    superpixel_means,
    superpixel_statistics,
)
from sklearn_mgmm.segmentation._merging import (
    CostWeights,
    RegionGraph,
    joining_levels,
    merge_superpixels,
    regions_after,
)
from sklearn_mgmm.segmentation._superpixels import grow_superpixels


def brute_force(labels, planes, features, cue, noise, w, cue_weight):
    """Yield each cost and label map, measuring every region afresh from its pixels."""

    def loss(mask, d):
        covariance = np.cov(planes[:d, mask], bias=True) + np.diag(noise[:d])
        return mask.sum() / 2 * np.linalg.slogdet(covariance)[1]

    while len(np.unique(labels)) > 1:
        costs = {}
        for a, b in combinations(np.unique(labels), 2):
            A, B = labels == a, labels == b
            sides = np.concatenate(
                [
                    ((c[1:] + c[:-1]) / 2)[p[1:] & q[:-1] | q[1:] & p[:-1]]
                    for c, p, q in [(cue, A, B), (cue.T, A.T, B.T)]
                ]
            )
            if len(sides):
                size = A.sum() * B.sum() / (A | B).sum()
                divergence, in_color = (
                    (loss(A | B, d) - loss(A, d) - loss(B, d)) / size for d in (2, 1)
                )
                gap = features[:, A].mean(axis=1) - features[:, B].mean(axis=1)
                costs[a, b] = np.log(
                    (divergence + w.least_divergence) ** w.divergence
                    * (in_color + w.least_divergence) ** w.color_divergence
                    * size**w.size
                    * (A | B).sum() ** w.area
                    * (1 + w.speck_size / size) ** -w.speck
                    * (1 + gap @ gap / w.feature_variance) ** w.features
                    * len(sides) ** w.length
                    * sides.mean() ** cue_weight
                )
        a, b = min(costs, key=costs.get)
        labels = np.where(labels == b, a, labels)
        yield costs[a, b], labels


@pytest.mark.parametrize("seed", range(4))
def test_merging_matches_brute_force(seed):
    rng = np.random.default_rng(seed)
    grid = np.moveaxis(np.indices((24, 30)), 0, -1)
    cells = KDTree(rng.random((14, 2)) * [24, 30]).query(grid)[1]
    values = rng.normal(size=(5, 24, 30)) + rng.normal(size=(5, 14))[:, cells]
    planes, features, cue = values[:2], values[2:], rng.random((24, 30))
    noise, weights = rng.random(2), CostWeights(*rng.uniform(0.2, 2, 10))
    borders = find_borders(cells)
    graph = RegionGraph(
        cells.size * superpixel_statistics(cells, planes),
        noise,
        1,
        superpixel_means(cells, features),
        borders.pairs,
        borders.lengths(),
        (borders.means(cue[None], 0.5) + borders.means(cue[None], -0.5)).T / 2,
    )
    merges, levels = merge_superpixels(graph, weights, [2])

    steps = brute_force(cells, planes, features, cue, noise, weights, 2)
    costs, maps = zip(*steps, strict=True)
    assert_allclose(levels, np.maximum.accumulate(costs), atol=1e-5)
    pairs = np.argwhere(np.ones((14, 14)))
    joined = joining_levels(merges, levels, pairs, 14)
    for step, expected in enumerate(maps):
        regions = regions_after(merges[: step + 1], 14)
        assert (
            len(set(zip(regions[cells].flat, expected.flat, strict=True))) == 13 - step
        )
        together = regions[pairs[:, 0]] == regions[pairs[:, 1]]
        assert (joined[together] <= levels[step]).all()
        assert (joined[~together] >= levels[step]).all()


def test_superpixels_that_never_meet_join_at_infinity():
    joined = joining_levels(
        np.array([[0, 1]]), [3.0], np.array([[0, 1], [1, 2], [2, 2]]), 3
    )
    assert_array_equal(joined, [3, np.inf, -np.inf])


def test_a_ragged_border_is_less_straight():
    superpixels = np.array([[0, 0, 1, 1], [0, 1, 1, 1], [0, 0, 0, 1], [-1, 0, 1, 1]])
    borders = find_borders(superpixels)
    assert_array_equal(borders.pairs, [[0, 1]])
    assert_array_equal(borders.lengths(), [8])
    assert_array_equal(borders.straightness(), [4 / 8])


def test_a_border_reads_a_plane_of_another_resolution():
    superpixels = np.indices((8, 12))[1] // 4
    for width in (6, 12, 36):
        across = np.tile((np.arange(width) + 0.5) / width, (5, 1))
        for reach in (-0.5, 1.5):
            means = find_borders(superpixels).means(across[None], reach)
            assert_allclose(means[0] - reach / width, [1 / 3, 2 / 3])


def test_superpixels_are_matched_by_overlap_across_resolutions():
    superpixels = np.repeat([[0, 1, 1, 1, 2, 3]], 2, axis=1)
    others = np.array([[4, 0, 2, 2, -1, 2]])
    assert_array_equal(best_matches(superpixels, others), [4, 2, -1, 2])


def test_a_flood_stops_at_the_change_of_colour():
    markers, colors = np.zeros((10, 12), int), np.zeros((10, 12, 3))
    markers[:, :3], markers[:, 9:], colors[:, 4:] = 5, 7, 30
    superpixels = grow_superpixels(markers, colors, np.ones((10, 12), bool))
    assert_array_equal(superpixels, colors[..., 0] > 0)
