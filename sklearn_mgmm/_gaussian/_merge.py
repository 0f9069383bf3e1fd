"""The cost of merging two groups of rows: the likelihood that one Gaussian loses."""

import numpy as np

from sklearn_mgmm._gaussian._density import Whitened, squared_distances
from sklearn_mgmm._gaussian._kernels import cholesky
from sklearn_mgmm._runtime import Array, kernel, readonly, routine


@routine
def log_volume(statistics: Array, a: int, b: int, noise: Array, work: Array) -> float:
    """Return half the log-determinant of the covariance of two groups together.

    Parameters
    ----------
    statistics : ndarray of shape (n_groups, d + 1, d + 1)
        Only the lower triangles are read.
    a, b : int
        The groups. ``a == b`` gives a group's own.
    noise : ndarray of shape (d + 1,)
        It is added to the variances, and has a leading 0 for the row of ones.
    work : ndarray of shape (d + 1, d + 1)
        Scratch. A smaller one selects the leading columns.
    """
    count = statistics[a, 0, 0] + statistics[b, 0, 0]
    for i in range(len(work)):
        for j in range(i + 1):
            work[i, j] = (statistics[a, i, j] + statistics[b, i, j]) / count
        work[i, i] += noise[i]
    cholesky(work)
    total = 0.0
    product = 1.0
    for i in range(len(work)):
        product *= work[i, i]
        if not 1e-100 < product < 1e100:  # Logarithms are slow, so few are taken.
            total = total + np.log(product)
            product = 1.0
    return total + np.log(product)


@routine
def merge_cost(
    statistics: Array, a: int, b: int, volumes: Array, noise: Array, work: Array
) -> float:
    """Return the nats of log-likelihood that are lost by merging two groups.

    Parameters
    ----------
    statistics, a, b, noise, work
        As for ``log_volume``.
    volumes : ndarray of shape (n_groups,)
        Each group's own ``log_volume``.
    """
    first = statistics[a, 0, 0]
    second = statistics[b, 0, 0]
    together = (first + second) * log_volume(statistics, a, b, noise, work)
    return together - first * volumes[a] - second * volumes[b]


@kernel
def _merge_costs(statistics: Array, pairs: Array, noise: Array) -> Array:
    work = np.empty(statistics.shape[1:])
    volumes = np.empty(len(statistics))
    for k in range(len(statistics)):
        volumes[k] = log_volume(statistics, k, k, noise, work)
    costs = np.empty(len(pairs))
    for p in range(len(pairs)):
        costs[p] = merge_cost(
            statistics, pairs[p, 0], pairs[p, 1], volumes, noise, work
        )
    return costs


def merge_costs(statistics: Array, pairs: Array, noise: Array) -> Array:
    """Return the nats (n_pairs,) lost by merging each of ``pairs`` (n_pairs, 2).

    ``statistics`` (n_groups, d + 1, d + 1) must have positive counts. ``noise`` (d,) is
    added to the variances.
    """
    return _merge_costs(
        readonly(statistics), readonly(pairs, np.intp), np.append(0.0, noise)
    )


def nearest_partners(gaussians: Whitened, n_partners: int) -> Array:
    """Name, for each of two or more Gaussians, those that it is most like.

    The measure is what a merge would lose if each had to take on the other's mean.

    The result is (n_components, n_partners), or narrower if there are too few others.
    """
    distances = squared_distances(gaussians.means, gaussians)
    weights = gaussians.weights[:, None]
    shares = weights.T / (weights + weights.T)
    costs = weights * np.log1p(shares * distances)
    costs = costs + costs.T
    np.fill_diagonal(costs, np.inf)
    n_partners = min(n_partners, len(costs) - 1)
    return np.argpartition(costs, n_partners - 1, axis=1)[:, :n_partners]
