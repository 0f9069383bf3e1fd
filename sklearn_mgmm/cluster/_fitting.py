"""From a fitted tree to a hierarchy of clusters."""

from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from sklearn_mgmm._gaussian._density import Whitened
from sklearn_mgmm._gaussian._mixture import FlatMixture
from sklearn_mgmm._gaussian._moments import Gaussians
from sklearn_mgmm._runtime import Array
from sklearn_mgmm.cluster._graph import DUMMY_VARIANCE, NeighborGraph
from sklearn_mgmm.cluster._linkage import count_clusters, link_leaves
from sklearn_mgmm.cluster._smoothing import TRACE, responsibilities, smooth_leaves
from sklearn_mgmm.cluster._valleys import find_valleys


class Hierarchy(NamedTuple):
    """Leaves in the units of the columns, and their merges."""

    leaves: Gaussians
    levels: Array  # (n_leaves, n_levels), their probabilities
    children: Array  # (n_leaves - 1, 2)
    distances: Array  # (n_leaves - 1,)
    n_clusters: int  # that the rows support


def single_leaf(leaves: FlatMixture) -> Hierarchy:
    """Return the hierarchy of a tree with nothing to merge."""
    return Hierarchy(
        leaves=leaves.gaussians,
        levels=leaves.levels.table,
        children=np.empty((0, 2), np.intp),
        distances=np.empty(0),
        n_clusters=1,
    )


def fit_hierarchy(
    graph: NeighborGraph,
    tree_leaves: FlatMixture,
    least_clusters: int,
    n_jobs: int | None,
) -> Hierarchy:
    """Smooth a tree's leaves over the graph, merge them, and count the clusters.

    Parameters
    ----------
    graph : NeighborGraph
        A sample of the rows.
    tree_leaves : FlatMixture
        Two or more leaves, in the units of the columns.
    least_clusters : int
        The smoothing is undone if fewer leaves than this would keep any rows.
    n_jobs : int or None
        The number of threads.
    """
    unsmoothed = Whitened.of(
        graph.columns.standardize_gaussians(tree_leaves.gaussians), tree_leaves.levels
    )
    before = responsibilities(graph, unsmoothed, n_jobs)
    leaves = smooth_leaves(graph, unsmoothed, before, n_jobs)
    proba = responsibilities(graph, leaves, n_jobs)
    if len(np.unique(proba.argmax(axis=1))) < least_clusters:
        leaves = unsmoothed
        proba = before

    # A trace of the old shares links a leaf that lost its rows to those that took them.
    shares = proba + TRACE * before
    links = shares.T @ (graph.links @ shares)
    embedded = _with_dummies(leaves, graph)
    valleys = find_valleys(graph, embedded, proba, links)
    # Such a leaf merges before any other, so that no cluster is empty.
    is_used = np.isin(np.arange(len(links)), proba.argmax(axis=1))
    degrees = links.sum(axis=1) * np.where(is_used, 1, TRACE) + 1e-12
    linkage = link_leaves(
        links, degrees, valleys, cdist(embedded.means, embedded.means)
    )
    return Hierarchy(
        leaves=graph.columns.restore(leaves.gaussians),
        levels=leaves.levels.table,
        children=linkage.children,
        distances=linkage.distances,
        n_clusters=count_clusters(linkage, graph.rows.shape[1]),
    )


def _with_dummies(leaves: Whitened, graph: NeighborGraph) -> Whitened:
    """Extend the Gaussians to the dummy columns of the graph."""
    shares = leaves.levels.table[:, graph.dummies]
    if not shares.size:
        return leaves
    d = leaves.means.shape[1]
    covariances = np.pad(leaves.covariances, [(0, 0), *[(0, shares.shape[1])] * 2])
    np.einsum("kii->ki", covariances)[:, d:] = shares * (1 - shares) + DUMMY_VARIANCE
    return Whitened.of(
        Gaussians(leaves.weights, np.hstack([leaves.means, shares]), covariances)
    )
