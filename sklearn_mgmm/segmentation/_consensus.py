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
_POWERS = np.array([1.4, 1.0, -0.4, 2.7, 2.0])
# Even the most ragged border counts as this straight.
_LEAST_STRAIGHTNESS = 0.15
# A vote is the mean of exp(level / _SOFTNESS): between the mean level and the greatest.
_SOFTNESS = 2.0
# The level of the default cut.
_DEFAULT_LEVEL = 14.5
# Without colour every merge is cheaper, so the cut is lower by this much. The allowance
# fades as the spread of a and b passes this value.
_GREY_ALLOWANCE, _GREY_SPREAD = 1.5, 1.5
# A pixel of an icon counts as at most this many, or its noise would make regions.
_MOST_PER_PIXEL = 16
# Levels are kept within this of the default, so that their exponentials are safe.
_LEVEL_RANGE = 30.0


class _Voter(NamedTuple):
    """One tree's pieces, the graph of their measures, and the order they merge in."""

    seeds: Array
    pieces: Array
    sums: Array
    pairs: Array
    totals: Array
    merges: Array
    levels: Array

    def levels_between(self, pieces: Array, pairs: Array) -> Array:
        """Return the level at which it joins each pair of some other pieces."""
        ours = resample_labels(self.pieces, pieces.shape)
        matches = best_matches(
            pieces, ours, max(pieces.max(), pairs.max(initial=0)) + 1
        )
        levels = joining_levels(
            self.merges, self.levels, matches[pairs], len(self.sums)
        )
        return levels.clip(_DEFAULT_LEVEL - _LEVEL_RANGE, _DEFAULT_LEVEL + _LEVEL_RANGE)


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

    verdict = _vote(thread_map(run, range(len(_N_LEAVES)), n_jobs))

    # The first tree's pieces grow again in the original, to draw its borders exactly.
    zoom = float(np.sqrt(valid.size / seen.size))
    window = 2 * int(zoom / 2) + 1
    colors = uniform_filter(lab, (window, window, 1))
    colors *= gain
    seeds = resample_labels(verdict.seeds, valid.shape)
    pieces = _pieces.grow_pieces(seeds, colors, valid, zoom)
    del colors, seeds
    merges, levels = _follow(verdict, pieces, area)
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
    totals *= np.sqrt(pixel)
    merged = merge_pieces(sums, LOOK_VARIANCE, borders.pairs, totals, _POWERS)
    return _Voter(seeds, pieces, sums, borders.pairs, totals, *merged)


def _vote(voters: list[_Voter]) -> _Voter:
    """Merge the first voter's pieces again, half by their own cost and half by vote."""
    first = voters[0]
    levels = np.array(
        [each.levels_between(first.pieces, first.pairs) for each in voters]
    )
    votes = first.totals[:, 0] * np.exp(levels / _SOFTNESS).mean(axis=0)
    merges, levels = merge_pieces(
        first.sums,
        LOOK_VARIANCE,
        first.pairs,
        np.column_stack([first.totals, votes]),
        np.append(_POWERS, _SOFTNESS) / 2,
    )
    # A slight rise keeps the order of the merges that share a level.
    return first._replace(merges=merges, levels=levels + 1e-9 * np.arange(len(levels)))


def _follow(verdict: _Voter, pieces: Array, area: float) -> tuple[Array, Array]:
    """Merge the full-size pieces as the verdict does, but only where they touch."""
    sizes = np.bincount(pieces.ravel() + 1)[1:] * (area / pieces.size)
    borders, working = (
        find_borders(pieces),
        resample_labels(pieces, verdict.pieces.shape),
    )
    lengths, levels = borders.lengths(), verdict.levels_between(working, borders.pairs)
    totals = np.column_stack([lengths, lengths * np.exp(levels)])
    only_level = np.array([0, 0, 0, 1])
    return merge_pieces(
        sizes[:, None, None], np.empty(0), borders.pairs, totals, only_level
    )
