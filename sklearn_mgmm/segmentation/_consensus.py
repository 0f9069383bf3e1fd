"""From an image to its hierarchy: several trees merge their pieces, then vote.

The weights below were chosen on the Berkeley training images, and rounded.
"""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import uniform_filter

from sklearn_mgmm._runtime import Array, thread_map
from sklearn_mgmm.segmentation import _pieces
from sklearn_mgmm.segmentation._cues import LOOK_VARIANCE, Cues, measure
from sklearn_mgmm.segmentation._graph import best_matches, find_borders, piece_sums
from sklearn_mgmm.segmentation._hierarchy import RegionHierarchy
from sklearn_mgmm.segmentation._merging import joining_levels, merge_pieces
from sklearn_mgmm.segmentation._working import (
    WORKING_AREA,
    contrast_gain,
    halve,
    resample_labels,
    working_copy,
)

# The leaves of each tree. The first draws the borders; the others see the image halved.
_N_LEAVES = (120, 60, 60, 60, 60, 60, 60)
# The weights of divergence, size, border length, contrast and straightness in a merge.
_POWERS = np.array([1.4, 1.0, -0.4, 2.7, 1.5])
# Even the most ragged border counts as this straight.
_LEAST_STRAIGHTNESS = 0.15
# The vote is a mean of exp(level / _SOFTNESS), between the mean level and the greatest.
_SOFTNESS = 2.5
# The vote also merges small regions sooner, as the trees disagree most about those.
_VOTE_POWERS = np.array([0.0, 0.17, 0.0, _SOFTNESS])
# The level of the default cut.
_DEFAULT_LEVEL = 15.35
# Without colour every merge is cheaper, so the cut is lower by this much. The allowance
# fades as the spread of a and b passes this value.
_GREY_ALLOWANCE, _GREY_SPREAD = 1.5, 1.5
# A pixel of an icon counts as at most this many, or its noise would make regions.
_MOST_PER_PIXEL = 16
# Levels are kept within this of the default, so that their exponentials are safe.
_LEVEL_RANGE = 30.0


class _Voter(NamedTuple):
    seeds: Array
    pieces: Array
    merges: Array
    levels: Array


def build_hierarchy(
    lab: Array, valid: Array, seed: int, n_jobs: int | None
) -> RegionHierarchy:
    """Build the hierarchy of a Lab image of shape (H, W, 3)."""
    if not valid.any():
        empty = np.full(valid.shape, -1, np.int32)
        return RegionHierarchy(empty, np.empty((0, 2), np.intp), np.empty(0))
    planes, seen = working_copy(lab, valid)
    gain = contrast_gain(planes)
    if gain > 1:
        planes[0] -= planes[0].min()
    cues = measure(gain * planes)
    halved = Cues(halve(cues.colors), cues.look[:, ::2, ::2], halve(cues.contrast))
    seen_halved = halve(seen.astype(np.float32)) > 0

    area = min(WORKING_AREA, _MOST_PER_PIXEL * valid.size)

    def run(number: int) -> _Voter:
        view, mask = (halved, seen_halved) if number else (cues, seen)
        return _merge_leaves(
            view, mask, area, _N_LEAVES[number], seed + number, erode=not number
        )

    voters = thread_map(run, range(len(_N_LEAVES)), n_jobs)

    # The first tree's pieces grow again in the original, to draw its borders exactly.
    zoom = float(np.sqrt(valid.size / seen.size))
    window = 2 * int(zoom / 2) + 1
    colors = uniform_filter(lab, (window, window, 1))
    colors *= gain
    seeds = resample_labels(voters[0].seeds, valid.shape)
    pieces = _pieces.grow_pieces(seeds, colors, valid, zoom)
    del colors, seeds
    merges, levels = _vote(pieces, voters, area)
    pieces[~valid] = -1
    spread = np.sqrt(cues.colors[1:, seen].var(axis=1).sum())
    default = _DEFAULT_LEVEL - _GREY_ALLOWANCE * np.exp(-spread / _GREY_SPREAD)
    return RegionHierarchy(pieces, merges, np.exp(levels - default))


def _merge_leaves(
    cues: Cues, valid: Array, area: float, n_leaves: int, seed: int, *, erode: bool
) -> _Voter:
    """Cut the image by one tree, and merge the pieces."""
    seeds = _pieces.leaf_map(cues.colors, valid, n_leaves, seed)
    seeds = _pieces.cores(seeds) if erode else seeds
    pieces = _pieces.grow_pieces(seeds, np.moveaxis(cues.colors, 0, -1), valid)
    borders, pixel = find_borders(pieces), area / valid.size
    lengths = borders.lengths()
    straight = borders.chords() + _LEAST_STRAIGHTNESS * lengths
    totals = np.column_stack([lengths, borders.total(cues.contrast), straight])
    sums = pixel * piece_sums(pieces, cues.look)
    merged = merge_pieces(
        sums, LOOK_VARIANCE, borders.pairs, np.sqrt(pixel) * totals, _POWERS
    )
    return _Voter(seeds, pieces, *merged)


def _vote(pieces: Array, voters: list[_Voter], area: float) -> tuple[Array, Array]:
    """Merge pieces by the levels at which the voters merge the same places."""
    areas = np.bincount(pieces.ravel() + 1)[1:] * (area / pieces.size)
    shape = voters[0].pieces.shape
    borders, working = find_borders(pieces), resample_labels(pieces, shape)
    votes = []
    for _, others, merges, levels in voters:
        matches = best_matches(working, resample_labels(others, shape), len(areas))
        joined = joining_levels(
            merges, levels, matches[borders.pairs], others.max() + 1
        )
        joined = joined.clip(
            _DEFAULT_LEVEL - _LEVEL_RANGE, _DEFAULT_LEVEL + _LEVEL_RANGE
        )
        votes.append(np.exp(joined / _SOFTNESS))
    lengths = borders.lengths()
    totals = np.column_stack([lengths, lengths * np.mean(votes, axis=0)])
    return merge_pieces(
        areas[:, None, None], np.empty(0), borders.pairs, totals, _VOTE_POWERS
    )
