"""From a few marked pixels to the appearances of the user's classes."""

import numpy as np

from sklearn_mgmm._grid import spread
from sklearn_mgmm._runtime import Array

# One more cluster must sort this share of the seeds better, and this many pixels more:
# the pixels of a small dot are hardly more evidence than one.
_PURITY_PER_CLUSTER, _PIXELS_PER_CLUSTER = 0.01, 5
# A class has an appearance in a cluster if it has this share of the seeds there.
_LEAST_SHARE = 0.25
# Together the seeds weigh as much as the other pixels, but each no more than this many.
_MOST_WEIGHT = 50
# A sample of a large image holds the patches of this many seeds of each class.
_N_SAMPLED = 32


def some_of_each(seeds: Array) -> Array:
    """Return the places of a few seeds of each class."""
    chosen = [np.empty(0, np.intp)]
    for label in range(seeds.max() + 1):
        marked = np.flatnonzero(seeds == label)
        chosen.append(marked[spread(len(marked), _N_SAMPLED)])
    return np.concatenate(chosen)


def agreement(labels: Array, seeds: Array) -> float:
    """Return the number of seeds that clusters sort right, less a price for each."""
    table = _table(labels, seeds)
    price = _PURITY_PER_CLUSTER * table.sum() + _PIXELS_PER_CLUSTER
    return table.max(axis=1).sum() - price * len(table)


def split_by_seeds(Z: Array, labels: Array, seeds: Array) -> tuple[Array, Array]:
    """Turn clusters into appearances; return each pixel's, and the class of each.

    A cluster that several classes share is cut by nearness to their seeds in it. One
    with no seed joins the class whose seeds are most like it.
    """
    table = _table(labels, seeds)
    kept = table > _LEAST_SHARE * table.sum(axis=1, keepdims=True)
    kept[table.argmax(axis=0), np.arange(table.shape[1])] = True
    pairs = np.argwhere(kept)
    means = np.array([Z[(labels == k) & (seeds == c)].mean(axis=0) for k, c in pairs])
    appearances, owners = np.empty_like(labels), list(pairs[:, 1])
    for cluster in np.unique(labels):
        rows, own = labels == cluster, np.flatnonzero(pairs[:, 0] == cluster)
        if len(own):
            distances = [((Z[rows] - mean) ** 2).sum(axis=1) for mean in means[own]]
            appearances[rows] = own[np.argmin(distances, axis=0)]
        else:
            nearest = ((means - Z[rows].mean(axis=0)) ** 2).sum(axis=1).argmin()
            appearances[rows] = len(owners)
            owners.append(owners[nearest])
    for number, (cluster, owner) in enumerate(pairs):
        appearances[(labels == cluster) & (seeds == owner)] = number
    return appearances, np.array(owners)


def seed_weights(seeds: Array) -> Array:
    """Return the weight of each pixel in the M-step."""
    marked = seeds >= 0
    weight = min(len(seeds) / np.count_nonzero(marked), _MOST_WEIGHT)
    return np.where(marked, weight, 1).astype(np.float32)


def penalties(seeds: Array, owners: Array) -> Array:
    """Return log-densities (n_components, n_pixels) that rule out other classes."""
    forbidden = (seeds >= 0) & (owners[:, None] != seeds)
    return np.where(forbidden, np.float32(-1e20), np.float32(0))


def _table(labels: Array, seeds: Array) -> Array:
    """Count the seeds of each class (columns) in each cluster (rows)."""
    marked = seeds >= 0
    table = np.zeros((labels.max() + 1, seeds.max() + 1))
    np.add.at(table, (labels[marked], seeds[marked]), 1)
    return table
