"""The hierarchy of clusters, by persistence: how far each stands above its saddle.

The constants were chosen on the labelled tables of ``benchmarks/clusters.py``.
"""

from typing import NamedTuple

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from sklearn_mgmm._gaussian._density import whiten
from sklearn_mgmm._runtime import Array
from sklearn_mgmm.cluster._rows import Sample
from sklearn_mgmm.cluster._valleys import find_valleys

# Two clusters are one if the lesser stands fewer nats than this above their saddle.
_LEAST_PERSISTENCE = 0.2
# That bound grows as this power of the leaves to a cluster, since a long chain of
# leaves has deeper gaps by chance. It grows too as the cluster's share falls.
_CHAIN_POWER, _SHARE_POWER = 0.25, 0.3
# When fewer Gaussians than this describe a table, they are likely to be its clusters,
# and the bound falls as the cube of their number.
_FEW_LEAVES = 6


class Linkage(NamedTuple):
    """The merges of the leaves, in order. Merge i makes node ``n_leaves + i``."""

    children: Array  # (n_leaves - 1, 2)
    distances: Array  # (n_leaves - 1,), never falling
    n_clusters: int  # that the rows support


def link_leaves(sample: Sample, n_jobs: int | None) -> Linkage:
    """Order the merges of leaves by the valleys in the rows between them."""
    leaves, n_leaves = sample.leaves, len(sample.leaves.weights)
    if n_leaves == 1:
        return Linkage(np.empty((0, 2), np.intp), np.empty(0), 1)
    levels = np.log(leaves.weights) - whiten(leaves.covariances)[1] / 2
    pairs, depths = find_valleys(sample, n_jobs)
    saddles = levels[pairs].min(axis=1) - depths

    # Lower the density through the saddles, as the clusters of its level sets join.
    clusters, edges, excesses, persistences = DisjointSet(range(n_leaves)), [], [], []
    for e in np.argsort(-saddles, kind="stable"):
        if clusters.connected(*pairs[e]):
            continue
        sides = [sorted(clusters.subset(leaf)) for leaf in pairs[e]]
        above = leaves.weights * np.maximum(levels - saddles[e], 0)
        excess, share = np.array(
            [[w[s].sum() for s in sides] for w in (above, leaves.weights)]
        )
        edges.append(pairs[e])
        excesses.append(excess.min())
        persistences.append((excess / share).min() * share.min() ** _SHARE_POWER)
        clusters.merge(*pairs[e])

    bound = _LEAST_PERSISTENCE * min(n_leaves / _FEW_LEAVES, 1) ** 3
    bounds = bound * (n_leaves / np.arange(n_leaves, 1, -1)) ** _CHAIN_POWER
    weakest = np.argsort(persistences, kind="stable")
    apart = np.empty(len(edges), bool)
    apart[weakest] = np.logical_or.accumulate(np.array(persistences)[weakest] >= bounds)
    # Mass orders the merges, so that a given number of clusters are not specks.
    order = np.lexsort([np.array(excesses), apart])
    distances = np.maximum.accumulate(np.array(excesses)[order])
    return Linkage(
        _number_merges(np.array(edges)[order]), distances, int(apart.sum()) + 1
    )


def cut_linkage(children: Array, n_clusters: int) -> Array:
    """Return each leaf's cluster. Clusters are in order of their first leaf."""
    n_leaves = len(children) + 1
    tops = np.arange(2 * n_leaves - 1)
    for step in reversed(range(n_leaves - n_clusters)):
        tops[children[step]] = tops[n_leaves + step]
    _, firsts, clusters = np.unique(
        tops[:n_leaves], return_index=True, return_inverse=True
    )
    return np.argsort(np.argsort(firsts))[clusters]


def _number_merges(edges: Array) -> Array:
    """Turn the edges of a spanning tree, in order, into the nodes that each joins."""
    nodes, children = np.arange(len(edges) + 1), np.empty_like(edges)
    for step, edge in enumerate(edges):
        children[step] = nodes[edge]
        nodes[np.isin(nodes, children[step])] = len(nodes) + step
    return children
