"""Greedy merging of adjacent pieces, and the hierarchy that it leaves."""

import numpy as np

from sklearn_mgmm._gaussian._kernels import cholesky
from sklearn_mgmm._runtime import Array, kernel, routine

# Keeps the logarithm finite for regions that look exactly alike.
_LEAST_DIVERGENCE = 0.04
# Below this size the cost falls steeply, so that no contrast can keep a speck.
_SPECK, _SPECK_POWER = 200.0, 3.0


@routine
def _volume(sums: Array, a: int, b: int, noise: Array, work: Array) -> float:
    """Return half the log-determinant of the covariance of two regions together."""
    count = sums[a, 0, 0] + sums[b, 0, 0]
    for i in range(len(work)):
        for j in range(i + 1):
            work[i, j] = (sums[a, i, j] + sums[b, i, j]) / count
        work[i, i] += noise[i]
    cholesky(work)
    product = 1.0
    for i in range(len(work)):
        product *= work[i, i]
    return np.log(product)


@kernel
def _merge(
    sums: Array,
    noise: Array,
    pairs: Array,
    borders: Array,
    powers: Array,
    merges: Array,
    costs: Array,
) -> int:
    n_pieces, n_borders = len(sums), len(pairs)
    work, volumes = np.empty(sums.shape[1:]), np.empty(n_pieces)
    prices, slots = np.empty(n_borders), np.empty(n_pieces, np.intp)
    for piece in range(n_pieces):
        volumes[piece], slots[piece] = _volume(sums, piece, piece, noise, work), -1
    kept, step = -1, 0
    while n_borders:
        cheapest = 0
        for e in range(n_borders):
            a, b = pairs[e, 0], pairs[e, 1]
            if a == kept or not step:
                slots[b] = -1
                first, second = sums[a, 0, 0], sums[b, 0, 0]
                size = first * second / (first + second)
                loss = (first + second) * _volume(sums, a, b, noise, work)
                loss -= first * volumes[a] + second * volumes[b]
                price = powers[0] * np.log(max(loss, 0.0) / size + _LEAST_DIVERGENCE)
                price += powers[1] * np.log(size) + powers[2] * np.log(borders[e, 0])
                price += _SPECK_POWER * np.log(min(size / _SPECK, 1.0))
                for cue in range(1, borders.shape[1]):
                    price += powers[cue + 2] * np.log(borders[e, cue] / borders[e, 0])
                prices[e] = price
            if prices[e] < prices[cheapest]:
                cheapest = e

        kept, gone = pairs[cheapest, 0], pairs[cheapest, 1]
        if sums[kept, 0, 0] < sums[gone, 0, 0]:  # This keeps chains of merges short.
            kept, gone = gone, kept
        merges[step, 0], merges[step, 1], costs[step] = kept, gone, prices[cheapest]
        step += 1
        for i in range(len(work)):
            for j in range(i + 1):
                sums[kept, i, j] += sums[gone, i, j]
        volumes[kept] = _volume(sums, kept, kept, noise, work)

        # Turn the borders of both to (kept, neighbour), and add up those that coincide.
        e = 0
        while e < n_borders:
            a = kept if pairs[e, 0] == gone else pairs[e, 0]
            b = kept if pairs[e, 1] == gone else pairs[e, 1]
            if b == kept:
                a, b = b, a
            if a == kept and (b == kept or slots[b] >= 0):
                n_borders -= 1
                for cue in range(borders.shape[1]):
                    if b != kept:
                        borders[slots[b], cue] += borders[e, cue]
                    borders[e, cue] = borders[n_borders, cue]
                pairs[e, 0], pairs[e, 1] = pairs[n_borders, 0], pairs[n_borders, 1]
                prices[e] = prices[n_borders]
                continue
            if a == kept:
                pairs[e, 0], pairs[e, 1], slots[b] = a, b, e
            e += 1
    return step


def merge_pieces(
    sums: Array, noise: Array, pairs: Array, borders: Array, powers: Array
) -> tuple[Array, Array]:
    """Merge the cheapest adjacent pair of regions until none is left.

    A pair costs the sum of ``powers`` times the logarithms of: the log-likelihood lost
    by one Gaussian for both, over their size; their size n₁n₂ / (n₁ + n₂); the length
    of their border; and the mean of each further column of ``borders`` along it.
    Specks cost less than that.

    Parameters
    ----------
    sums : ndarray of shape (n_pieces, d + 1, d + 1)
        The sums of each piece.
    noise : ndarray of shape (d,)
        Added to the variances.
    pairs : ndarray of shape (n_borders, 2)
        The pieces that touch.
    borders : ndarray of shape (n_borders, 1 + n_cues)
        Each border's length, then the total of each cue along it. All are positive.
    powers : ndarray of shape (3 + n_cues,)
        The weight of each logarithm.

    Returns
    -------
    merges : ndarray of shape (n_merges, 2)
        The piece that names the merged region, and the one that no longer names any.
    levels : ndarray of shape (n_merges,)
        The highest cost paid so far.
    """
    merges, costs = np.empty((len(sums), 2), np.intp), np.empty(len(sums))
    n_merges = _merge(
        np.array(sums, float, order="C"),
        np.append(0.0, noise),
        np.array(pairs, np.intp, order="C"),
        np.array(borders, float, order="C"),
        np.array(powers, float),
        merges,
        costs,
    )
    return merges[:n_merges], np.maximum.accumulate(costs[:n_merges])


def _heirs(merges: Array, n_pieces: int) -> Array:
    heirs = np.arange(n_pieces)
    heirs[merges[:, 1]] = merges[:, 0]
    return heirs


def regions_after(merges: Array, n_pieces: int) -> Array:
    """Give each piece its region after some merges, numbered by their first pieces."""
    roots = _heirs(merges, n_pieces)
    while (roots != roots[roots]).any():
        roots = roots[roots]
    _, first, region = np.unique(roots, return_index=True, return_inverse=True)
    return first.argsort().argsort()[region]


def joining_levels(merges: Array, levels: Array, pairs: Array, n_pieces: int) -> Array:
    """Return the level at which each pair of pieces first shares a region.

    That is -inf for a piece and itself, and inf for pieces that never do.
    """
    heirs, ends = _heirs(merges, n_pieces), np.full(n_pieces, len(merges))
    ends[merges[:, 1]] = np.arange(len(merges))
    a, b = pairs.T
    last = np.full(len(pairs), -1)
    while (apart := (a != b) & (last < len(merges))).any():
        a, b = np.where(ends[a] < ends[b], [a, b], [b, a])
        last, a = np.where(apart, ends[a], last), np.where(apart, heirs[a], a)
    return np.concatenate([[-np.inf], levels, [np.inf]])[last + 1]
