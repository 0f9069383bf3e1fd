"""From a fitted tree to a hierarchy of clusters."""

from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from sklearn_mgmm._gaussian._density import Whitened
from sklearn_mgmm._gaussian._mixture import FlatMixture
from sklearn_mgmm._gaussian._moments import Gaussians
from sklearn_mgmm._runtime import Array
from sklearn_mgmm.cluster._graph import NeighborGraph
from sklearn_mgmm.cluster._linkage import count_clusters, link_leaves
from sklearn_mgmm.cluster._smoothing import TRACE, responsibilities, smooth_leaves
from sklearn_mgmm.cluster._valleys import find_valleys


class Hierarchy(NamedTuple):
    """Leaves in the units of the columns, and their merges."""

    leaves: Gaussians
    children: Array  # (n_leaves - 1, 2)
    distances: Array  # (n_leaves - 1,)
    n_clusters: int  # that the rows support


def single_leaf(leaves: FlatMixture) -> Hierarchy:
    """Return the hierarchy of a tree with nothing to merge."""
    return Hierarchy(
        leaves=leaves.gaussians,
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
    unsmoothed = Whitened.of(graph.columns.standardize_gaussians(tree_leaves.gaussians))
    before = responsibilities(graph, unsmoothed, n_jobs)
    leaves = smooth_leaves(graph, before, n_jobs)
    proba = responsibilities(graph, leaves, n_jobs)
    if len(np.unique(proba.argmax(axis=1))) < least_clusters:
        leaves = unsmoothed
        proba = before

    # A trace of the old shares links a leaf that lost its rows to those that took them.
    shares = proba + TRACE * before
    links = shares.T @ (graph.links @ shares)
    valleys = find_valleys(graph, leaves, proba, links)
    # Such a leaf merges before any other, so that no cluster is empty.
    is_used = np.isin(np.arange(len(links)), proba.argmax(axis=1))
    degrees = links.sum(axis=1) * np.where(is_used, 1, TRACE) + 1e-12
    linkage = link_leaves(links, degrees, valleys, cdist(leaves.means, leaves.means))
    return Hierarchy(
        leaves=graph.columns.restore(leaves.gaussians),
        children=linkage.children,
        distances=linkage.distances,
        n_clusters=count_clusters(linkage, graph.rows.shape[1]),
    )
