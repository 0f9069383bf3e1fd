"""Rows for the clusters: a sample to link the leaves by, and the labels of any."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from sklearn_mgmm._gaussian._moments import Gaussians
from sklearn_mgmm._runtime import BLOCK_VALUES, Array, blocks
from sklearn_mgmm._validation import check_weights
from sklearn_mgmm.tree import MGMMTree, _dask
from sklearn_mgmm.tree._mixture import FlatMixture, check_probabilities
from sklearn_mgmm.tree._nodes import node_gaussians
from sklearn_mgmm.tree._rows import distinct_rows, spread_sample

# Rows that are enough to show the valleys between 1,000 leaves.
_SAMPLE_ROWS = 2**17


class Sample(NamedTuple):
    """Distinct rows without gaps, and the leaves over them, in standardised columns."""

    rows: Array  # (n_rows, n_features)
    counts: Array  # (n_rows,)
    steps: Array  # (n_features,), to which the columns were rounded
    leaves: Gaussians


def sample_rows(X: Any, sample_weight: Any, tree: MGMMTree, seed: int) -> Sample:
    """Sample the rows that ``tree`` was fitted to."""
    mixture, unit = tree._density().leaves, tree._summary.unit
    if _dask.is_dask(X):
        rate = min(_SAMPLE_ROWS / len(X), 1.0)
        X, weights, _ = _dask.sample_chunks(X, sample_weight, rate, seed)
    else:
        weights = check_weights(sample_weight, len(X))
    rows, counts, _, _ = distinct_rows(X[weights > 0], weights[weights > 0] / unit)
    if len(rows) > _SAMPLE_ROWS:
        rows, counts = rows[spread_sample(counts, _SAMPLE_ROWS)], np.ones(_SAMPLE_ROWS)
    rows = mixture.impute(rows, np.random.default_rng(seed))[:, mixture.varying]
    _, (center,), (covariance,) = node_gaussians(
        tree.tree_, np.zeros(1, np.intp)
    ).marginal(mixture.varying)
    scale = np.sqrt(covariance.diagonal())
    shares, means, covariances = mixture.gaussians.marginal(mixture.varying)
    leaves = Gaussians(
        shares, (means - center) / scale, covariances / scale / scale[:, None]
    )
    steps = np.sqrt(12 * tree.measurement_variance_[mixture.varying])
    return Sample((rows - center) / scale, counts, steps / scale, leaves)


def cluster_proba(mixture: FlatMixture, leaf_clusters: Array, X: Array) -> Array:
    """Return the probability of each cluster, of shape (n_rows, n_clusters)."""
    check_probabilities(len(X), n_clusters := int(leaf_clusters.max()) + 1)
    proba = np.empty((len(X), n_clusters))
    for block, part in _by_blocks(mixture, leaf_clusters, X):
        proba[block] = part
    return proba


def cluster_labels(mixture: FlatMixture, leaf_clusters: Array, X: Array) -> Array:
    """Return the most probable cluster of each row."""
    labels = np.empty(len(X), np.intp)
    for block, part in _by_blocks(mixture, leaf_clusters, X):
        labels[block] = part.argmax(axis=1)
    return labels


def _by_blocks(
    mixture: FlatMixture, leaf_clusters: Array, X: Array
) -> Iterator[tuple[slice, Array]]:
    n_leaves = len(leaf_clusters)
    members = csr_array((np.ones(n_leaves), (np.arange(n_leaves), leaf_clusters)))
    for block in blocks(len(X), BLOCK_VALUES // n_leaves + 1):
        yield block, mixture.proba(X[block], None) @ members
