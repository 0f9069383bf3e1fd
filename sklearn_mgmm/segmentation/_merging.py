"""Greedy merging of adjacent superpixels, and the hierarchy that it leaves."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from sklearn_mgmm._gaussian._merge import log_volume, merge_cost
from sklearn_mgmm._labels import number_by_first
from sklearn_mgmm._runtime import Array, kernel, routine


class RegionGraph(NamedTuple):
    """Superpixels and their borders."""

    statistics: Array  # (n_superpixels, d + 1, d + 1), of the appearance features
    variances: Array  # (d,), added to the variances of those
    n_colors: int  # how many of those, at the start, are colours
    features: Array  # (n_superpixels, n_features), the means of the user's features
    pairs: Array  # (n_borders, 2), the superpixels that touch
    lengths: Array  # (n_borders,)
    cues: Array  # (n_borders, n_cues), positive means along each border

    @property
    def means(self) -> Array:
        """The mean appearance of each superpixel, of shape (n_superpixels, d)."""
        return self.statistics[:, 0, 1:] / self.statistics[:, 0, :1]


class CostWeights(NamedTuple):
    """The cost of merging two regions is a weighted sum of logarithms.

    Their size is n₁n₂ / (n₁ + n₂), and their divergence is the log-likelihood that one
    Gaussian for both loses, over that size.
    """

    divergence: float  # of ln(least_divergence + divergence)
    color_divergence: float  # of the same, in the colours alone
    least_divergence: float
    size: float  # of ln(size)
    area: float  # of ln(n₁ + n₂)
    speck: float  # of ln(size / (size + speck_size))
    speck_size: float
    features: float  # of ln(1 + squared distance of the means / feature_variance)
    feature_variance: float
    length: float  # of ln(length of the border)


@routine
def _region_cost(
    statistics: Array,
    sums: Array,
    a: int,
    b: int,
    losses: tuple[float, float],
    weights: CostWeights,
) -> float:
    """Return the terms of a merge's cost that do not depend on the border.

    ``sums`` (n_superpixels, n_features) holds the totals of the user's features.
    ``losses`` holds the ``merge_cost`` in all of the appearance, and in the colours.
    """
    first = statistics[a, 0, 0]
    second = statistics[b, 0, 0]
    distance = 0.0
    for j in range(sums.shape[1]):
        distance += (sums[a, j] / first - sums[b, j] / second) ** 2
    size = first * second / (first + second)
    least = weights.least_divergence
    return (
        weights.divergence * np.log(least + max(losses[0], 0.0) / size)
        + weights.color_divergence * np.log(least + max(losses[1], 0.0) / size)
        + weights.size * np.log(size)
        + weights.area * np.log(first + second)
        + weights.speck * np.log(size / (size + weights.speck_size))
        + weights.features * np.log(1 + distance / weights.feature_variance)
    )


@routine
def _join_borders(
    kept: int, gone: int, pairs: Array, borders: Array, costs: Array, slots: Array
) -> int:
    """Give ``kept`` the borders of ``gone``, add up those that coincide, and count all.

    The borders of ``kept`` are turned to (kept, neighbour). ``slots`` holds the one
    with each neighbour, and must be -1 at the start.

    ``pairs`` (n_borders, 2), ``borders`` and ``costs`` have a row for each border. A
    border that goes is overwritten by the last, and the new number is returned.
    """
    e = 0
    n_borders = len(pairs)
    while e < n_borders:
        a = pairs[e, 0]
        b = pairs[e, 1]
        # Unlike ``or``, | makes one branch of this, and nearly every border fails it.
        if (a == kept) | (a == gone) | (b == kept) | (b == gone):
            other = b if (a == kept) | (a == gone) else a
            inside = (other == kept) | (other == gone)
            if inside or slots[other] >= 0:
                n_borders -= 1
                for j in range(borders.shape[1]):
                    if not inside:
                        borders[slots[other], j] += borders[e, j]
                    borders[e, j] = borders[n_borders, j]
                pairs[e, 0] = pairs[n_borders, 0]
                pairs[e, 1] = pairs[n_borders, 1]
                costs[e] = costs[n_borders]
                continue
            pairs[e, 0] = kept
            pairs[e, 1] = other
            slots[other] = e
        e += 1
    return n_borders


@kernel
def _merge(
    statistics: Array,
    noise: Array,
    n_colors: int,
    feature_sums: Array,
    pairs: Array,
    borders: Array,
    weights: CostWeights,
    cue_weights: Array,
    merges: Array,
    levels: Array,
) -> int:
    """Merge in place, fill ``merges`` and ``levels``, and return the number of merges.

    ``borders`` (n_borders, 1 + n_cues) holds a length, and then each cue's total.
    """
    n_nodes = len(statistics)
    n_borders = len(pairs)
    work = np.empty(statistics.shape[1:])
    volumes = np.empty(n_nodes)
    # A smaller workspace selects the leading columns, which are the colours.
    color_work = np.empty((n_colors + 1, n_colors + 1))
    color_volumes = np.empty(n_nodes)
    costs = np.empty(n_borders)
    slots = np.empty(n_nodes, np.intp)
    for k in range(n_nodes):
        volumes[k] = log_volume(statistics, k, k, noise, work)
        slots[k] = -1
        color_volumes[k] = log_volume(statistics, k, k, noise, color_work)
    kept = -1
    step = 0
    while n_borders:
        cheapest = 0
        least = np.inf
        for e in range(n_borders):
            # Only the borders of the region that has just grown need a new cost.
            if step == 0 or pairs[e, 0] == kept:
                a = pairs[e, 0]
                b = pairs[e, 1]
                losses = (
                    merge_cost(statistics, a, b, volumes, noise, work),
                    merge_cost(statistics, a, b, color_volumes, noise, color_work),
                )
                cost = _region_cost(statistics, feature_sums, a, b, losses, weights)
                cost += weights.length * np.log(borders[e, 0])
                for j in range(len(cue_weights)):
                    cost += cue_weights[j] * np.log(borders[e, j + 1] / borders[e, 0])
                costs[e] = cost
                slots[b] = -1  # as the next ``_join_borders`` needs
            if costs[e] < least:
                cheapest = e
                least = costs[e]

        kept = pairs[cheapest, 0]
        gone = pairs[cheapest, 1]
        if statistics[kept, 0, 0] < statistics[gone, 0, 0]:  # Keeps chains short.
            kept, gone = gone, kept
        merges[step, 0] = kept
        merges[step, 1] = gone
        levels[step] = least
        step += 1
        for i in range(len(work)):
            for j in range(i + 1):
                statistics[kept, i, j] += statistics[gone, i, j]
        for j in range(feature_sums.shape[1]):
            feature_sums[kept, j] += feature_sums[gone, j]
        volumes[kept] = log_volume(statistics, kept, kept, noise, work)
        color_volumes[kept] = log_volume(statistics, kept, kept, noise, color_work)
        n_borders = _join_borders(kept, gone, pairs[:n_borders], borders, costs, slots)
    return step


def merge_superpixels(
    graph: RegionGraph, weights: CostWeights, cue_weights: ArrayLike
) -> tuple[Array, Array]:
    """Merge the cheapest adjacent pair of regions until none is left.

    ``cue_weights`` weigh the logarithm of each cue's mean along the pair's border.

    Returns
    -------
    merges : ndarray of shape (n_merges, 2)
        The superpixel that names the merged region, and the one that is absorbed.
    levels : ndarray of shape (n_merges,)
        The highest cost paid so far.
    """
    counts = graph.statistics[:, 0, :1]
    lengths = graph.lengths[:, None]
    merges = np.empty((len(counts), 2), np.intp)
    costs = np.empty(len(counts))
    n_merges = _merge(
        np.array(graph.statistics, float, order="C"),
        np.append(0.0, graph.variances),
        graph.n_colors,
        np.ascontiguousarray(counts * graph.features),
        np.array(graph.pairs, np.intp, order="C"),
        np.ascontiguousarray(np.hstack([lengths, lengths * graph.cues])),
        CostWeights(*map(float, weights)),
        np.array(cue_weights, float),
        merges,
        costs,
    )
    return merges[:n_merges], np.maximum.accumulate(costs[:n_merges])


def _parents(merges: Array, n_superpixels: int) -> Array:
    """Return the superpixel (n_superpixels,) that absorbed each, or else itself."""
    parents = np.arange(n_superpixels)
    parents[merges[:, 1]] = merges[:, 0]
    return parents


def regions_after(merges: Array, n_superpixels: int) -> Array:
    """Give each superpixel its region after some merges, in order of appearance.

    ``merges`` has the shape (n_merges, 2), and the result (n_superpixels,).
    """
    roots = _parents(merges, n_superpixels)
    while (roots != roots[roots]).any():
        roots = roots[roots]
    return number_by_first(roots)


def joining_levels(
    merges: Array, levels: Array, pairs: Array, n_superpixels: int
) -> Array:
    """Return the level at which each pair of superpixels first shares a region.

    Parameters
    ----------
    merges : ndarray of shape (n_merges, 2)
        From ``merge_superpixels``.
    levels : ndarray of shape (n_merges,)
        The level of each merge.
    pairs : ndarray of shape (n_pairs, 2)
        Any two superpixels.
    n_superpixels : int
        Their number.

    Returns
    -------
    joined : ndarray of shape (n_pairs,)
        It is -inf for a superpixel and itself, and inf for two that never join.
    """
    parents = _parents(merges, n_superpixels)
    ends = np.full(n_superpixels, len(merges))
    ends[merges[:, 1]] = np.arange(len(merges))
    a, b = pairs.T
    last = np.full(len(pairs), -1)
    apart = a != b
    while apart.any():
        # Of the two regions, the one that ends sooner gives way to its parent.
        a, b = np.where(ends[a] < ends[b], [a, b], [b, a])
        last = np.where(apart, ends[a], last)
        a = np.where(apart, parents[a], a)
        apart = (a != b) & (last < len(merges))
    return np.concatenate([[-np.inf], levels, [np.inf]])[last + 1]
