"""The Paris linkage of the leaves (Bonald et al. 2018), and where to cut it.

The constants were chosen on the labelled tables of ``benchmarks/clusters.py``.
"""

from typing import NamedTuple

import numpy as np

from sklearn_mgmm._labels import number_by_first
from sklearn_mgmm._runtime import Array

# The valley score that chance gives, and the worth of each e-fold of distance.
_CHANCE = 2.35
_PER_DISTANCE = 0.35
# Leaves without links are at least this far apart.
_UNLINKED = 1e6


class Linkage(NamedTuple):
    """The merges of the leaves, in order. Merge i makes node ``n_leaves + i``."""

    children: Array  # (n_leaves - 1, 2)
    distances: Array  # (n_leaves - 1,), never falling
    sizes: Array  # (n_leaves - 1,), the links of the lesser of the two clusters
    valleys: Array  # (n_leaves - 1,), the mean score over the links that each joins


def link_leaves(links: Array, degrees: Array, valleys: Array, gaps: Array) -> Linkage:
    """Merge the two clusters that have the most links for their size, and repeat.

    Their distance is the links that a random graph of the same degrees would put
    between them, over those that they have.

    Parameters
    ----------
    links : ndarray of shape (n_leaves, n_leaves)
        The weight of the links between each two leaves.
    degrees : ndarray of shape (n_leaves,)
        The weight of all the links of each.
    valleys : ndarray of shape (n_leaves, n_leaves)
        The score of the valley between each two, or NaN.
    gaps : ndarray of shape (n_leaves, n_leaves)
        The distances between their means, which order the merges without links.
    """
    n_leaves = len(links)
    degrees = degrees.copy()
    total = degrees.sum()
    scored = links * ~np.isnan(valleys)
    # A trace of a link between all leaves makes unlinked ones merge nearest first.
    links = links + np.outer(degrees, degrees / total) / (_UNLINKED * (1 + gaps))
    np.fill_diagonal(links, -np.inf)
    scored_valleys = scored * np.nan_to_num(valleys)
    nodes = np.arange(n_leaves)
    children = np.empty((n_leaves - 1, 2), np.intp)
    distances = np.empty(n_leaves - 1)
    sizes = np.empty(n_leaves - 1)
    scores = np.empty(n_leaves - 1)
    for step in range(n_leaves - 1):
        similarities = links / np.outer(degrees, degrees / total)
        a, b = np.unravel_index(similarities.argmax(), similarities.shape)
        children[step] = nodes[[a, b]]
        distances[step] = 1 / similarities[a, b]
        sizes[step] = min(degrees[a], degrees[b])
        scores[step] = scored_valleys[a, b] / (scored[a, b] + 1e-12)
        nodes[a] = n_leaves + step
        degrees[a] += degrees[b]
        for sums in links, scored, scored_valleys:
            sums[a] += sums[b]
            sums[:, a] += sums[:, b]
        links[b] = -np.inf
        links[:, b] = -np.inf
    return Linkage(
        children=children,
        distances=np.maximum.accumulate(distances),
        sizes=sizes,
        valleys=scores,
    )


def count_clusters(linkage: Linkage, n_columns: int) -> int:
    """Return the number of clusters for which the merges' votes add up to the most.

    A merge votes, with the size of its lesser cluster, to be undone if a valley and a
    lack of links are together more evidence than chance gives. That grows as the
    greatest of many draws does, and falls in many columns, where valleys fill up.
    """
    n_leaves = len(linkage.children) + 1
    chance = _CHANCE * np.sqrt(np.log1p(n_leaves) / n_columns)
    evidence = linkage.valleys - chance
    evidence += _PER_DISTANCE * np.log(linkage.distances + 1e-300)
    evidence[linkage.distances > _UNLINKED / 10] = np.inf
    votes = linkage.sizes * evidence.clip(-1, 1)
    totals = np.cumsum(np.append(0, votes[::-1]))  # for undoing the last 0, 1, 2, …
    return int(totals.argmax()) + 1


def cut_linkage(children: Array, n_clusters: int) -> Array:
    """Return each leaf's cluster (n_leaves,), given the merges (n_leaves - 1, 2).

    Clusters are in order of their first leaf.
    """
    n_leaves = len(children) + 1
    tops = np.arange(2 * n_leaves - 1)
    for step in reversed(range(n_leaves - n_clusters)):
        tops[children[step]] = tops[n_leaves + step]
    return number_by_first(tops[:n_leaves])
