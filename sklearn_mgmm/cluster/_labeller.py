"""The clusters of any rows."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from sklearn_mgmm._gaussian._mixture import FlatMixture, check_probabilities
from sklearn_mgmm._runtime import BLOCK_VALUES, Array, blocks
from sklearn_mgmm.cluster._projection import Projection, project


class Labeller(NamedTuple):
    """Leaves, and the cluster of each."""

    projection: Projection | None
    leaves: FlatMixture
    leaf_clusters: Array  # (n_leaves,)
    n_jobs: int | None

    def proba(self, X: Array) -> Array:
        """Return the probability of each cluster, of shape (n_rows, n_clusters)."""
        n_clusters = int(self.leaf_clusters.max()) + 1
        check_probabilities(len(X), n_clusters)
        proba = np.empty((len(X), n_clusters))
        for block, _, of_clusters in self._by_blocks(X):
            proba[block] = of_clusters
        return proba

    def labels(self, X: Array) -> Array:
        """Return the most probable cluster (n_rows,) of rows (n_rows, n_features)."""
        labels = np.empty(len(X), np.intp)
        for block, _, of_clusters in self._by_blocks(X):
            labels[block] = of_clusters.argmax(axis=1)
        return labels

    def best_leaves(self, X: Array) -> Array:
        """Return each row's likeliest leaf (n_rows,) within its likeliest cluster."""
        leaves = np.empty(len(X), np.intp)
        for block, of_leaves, of_clusters in self._by_blocks(X):
            of_leaves *= self.leaf_clusters == of_clusters.argmax(axis=1)[:, None]
            leaves[block] = of_leaves.argmax(axis=1)
        return leaves

    def _by_blocks(self, X: Array) -> Iterator[tuple[slice, Array, Array]]:
        """Yield some rows, and their probabilities of each leaf and each cluster.

        For a block of n rows, those have the shapes (n, n_leaves) and (n, n_clusters).
        """
        members = np.eye(self.leaf_clusters.max() + 1)[self.leaf_clusters]
        for block in blocks(len(X), BLOCK_VALUES // len(members) + 1):
            proba = self.leaves.proba(project(self.projection, X[block]), self.n_jobs)
            yield block, proba, proba @ members
