from itertools import combinations

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial import KDTree

from sklearn_mgmm.segmentation._graph import best_matches, find_borders, piece_sums
from sklearn_mgmm.segmentation._merging import (
    joining_levels,
    merge_pieces,
    regions_after,
)
from sklearn_mgmm.segmentation._pieces import grow_pieces


def brute_force(labels, planes, cue, noise, powers):
    """Yield each cost and label map, measuring every region afresh from its pixels."""

    def loss(mask):
        covariance = np.cov(planes[:, mask], bias=True) + np.diag(noise)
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
                divergence = (loss(A | B) - loss(A) - loss(B)) / size + 0.04
                costs[a, b] = powers @ np.log(
                    [divergence, size, len(sides), sides.mean()]
                )
                costs[a, b] += 3 * np.log(min(size / 200, 1))
        a, b = min(costs, key=costs.get)
        labels = np.where(labels == b, a, labels)
        yield costs[a, b], labels


@pytest.mark.parametrize("seed", range(4))
def test_merging_matches_brute_force(seed):
    rng = np.random.default_rng(seed)
    grid = np.moveaxis(np.indices((24, 30)), 0, -1)
    pieces = KDTree(rng.random((14, 2)) * [24, 30]).query(grid)[1]
    planes = rng.normal(size=(2, 24, 30)) + rng.normal(size=(2, 14))[:, pieces]
    cue, noise, powers = rng.random((24, 30)), [0.5, 0.1], np.array([1.4, 1, -0.5, 2])
    borders = find_borders(pieces)
    totals = np.column_stack([borders.lengths(), borders.total(cue)])
    merges, levels = merge_pieces(
        piece_sums(pieces, planes), noise, borders.pairs, totals, powers
    )

    costs, maps = zip(*brute_force(pieces, planes, cue, noise, powers), strict=True)
    assert_allclose(levels, np.maximum.accumulate(costs))
    pairs = np.argwhere(np.ones((14, 14)))
    joined = joining_levels(merges, levels, pairs, 14)
    for step, expected in enumerate(maps):
        regions = regions_after(merges[: step + 1], 14)
        assert (
            len(set(zip(regions[pieces].flat, expected.flat, strict=True))) == 13 - step
        )
        together = regions[pairs[:, 0]] == regions[pairs[:, 1]]
        assert (joined[together] <= levels[step]).all()
        assert (joined[~together] >= levels[step]).all()


def test_pieces_that_never_meet_join_at_infinity():
    joined = joining_levels(
        np.array([[0, 1]]), [3.0], np.array([[0, 1], [1, 2], [2, 2]]), 3
    )
    assert_array_equal(joined, [3, np.inf, -np.inf])


def test_a_ragged_border_has_a_shorter_chord():
    pieces = np.array([[0, 0, 1, 1], [0, 1, 1, 1], [0, 0, 0, 1], [-1, 0, 1, 1]])
    borders = find_borders(pieces)
    assert_array_equal(borders.pairs, [[0, 1]])
    assert_array_equal(borders.lengths(), [8])
    assert_array_equal(borders.chords(), [4])


def test_pieces_match_their_largest_overlap():
    assert_array_equal(
        best_matches(np.array([0, 0, 0, 1, 1, -1]), np.array([2, 2, 0, 1, -1, 0]), 2),
        [2, 1],
    )


def test_a_flood_stops_at_the_change_of_colour():
    seeds, colors = np.zeros((10, 12), int), np.zeros((10, 12, 3))
    seeds[:, :3], seeds[:, 9:], colors[:, 4:] = 5, 7, 30
    pieces = grow_pieces(seeds, colors, np.ones((10, 12), bool))
    assert_array_equal(pieces, colors[..., 0] > 0)
