"""The cost of merging two groups of rows: the likelihood that one Gaussian loses."""

import numpy as np
from scipy.spatial import KDTree

from sklearn_mgmm._gaussian._kernels import cholesky
from sklearn_mgmm._gaussian._moments import Gaussians, to_statistics
from sklearn_mgmm._runtime import Array, kernel, readonly, routine

# Partners are chosen from the nearest means, of which this many more are tried.
_N_SPARE = 8


@routine
def log_volume(statistics: Array, a: int, b: int, noise: Array, work: Array) -> float:
    """Return half the log-determinant of the covariance of two groups together.

    ``a == b`` gives a group's own. ``noise`` is added to the variances, and has a
    leading 0 for the row of ones. ``work`` has the shape of one group's statistics.
    """
    count = statistics[a, 0, 0] + statistics[b, 0, 0]
    for i in range(len(work)):
        for j in range(i + 1):
            work[i, j] = (statistics[a, i, j] + statistics[b, i, j]) / count
        work[i, i] += noise[i]
    cholesky(work)
    total, product = 0.0, 1.0
    for i in range(len(work)):
        product *= work[i, i]
        if not 1e-100 < product < 1e100:  # Logarithms are slow, so few are taken.
            total, product = total + np.log(product), 1.0
    return total + np.log(product)


@routine
def merge_cost(
    statistics: Array, a: int, b: int, volumes: Array, noise: Array, work: Array
) -> float:
    """Return the nats lost by merging two groups, given each one's ``log_volume``."""
    first, second = statistics[a, 0, 0], statistics[b, 0, 0]
    together = (first + second) * log_volume(statistics, a, b, noise, work)
    return together - first * volumes[a] - second * volumes[b]


@kernel
def _merge_costs(statistics: Array, pairs: Array, noise: Array) -> Array:
    work, volumes = np.empty(statistics.shape[1:]), np.empty(len(statistics))
    for k in range(len(statistics)):
        volumes[k] = log_volume(statistics, k, k, noise, work)
    costs = np.empty(len(pairs))
    for p in range(len(pairs)):
        costs[p] = merge_cost(
            statistics, pairs[p, 0], pairs[p, 1], volumes, noise, work
        )
    return costs


def merge_costs(statistics: Array, pairs: Array, noise: Array) -> Array:
    """Return the cost of each of ``pairs`` (n_pairs, 2). Counts must be positive."""
    return _merge_costs(
        readonly(statistics), readonly(pairs, np.intp), np.append(0.0, noise)
    )


def nearest_partners(gaussians: Gaussians, n_partners: int) -> Array:
    """Name, for each of two or more Gaussians, those that it loses least by joining."""
    n_components, n_features = gaussians.means.shape
    n_near = min(n_partners + _N_SPARE + 1, n_components)
    near = np.tile(np.arange(n_near), (n_components, 1))
    if n_near < n_components:
        near = KDTree(gaussians.means).query(gaussians.means, n_near)[1]
    own = np.arange(n_components).repeat(n_near)
    pairs = np.column_stack([own, near.ravel()])
    costs = merge_costs(to_statistics(gaussians), pairs, np.zeros(n_features))
    costs[own == near.ravel()] = np.nan  # which sorts last
    ranks = np.argsort(costs.reshape(near.shape), axis=1, kind="stable")
    return np.take_along_axis(near, ranks[:, : min(n_partners, n_near - 1)], axis=1)
