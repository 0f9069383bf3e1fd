"""The cost of merging two groups of rows: the likelihood that one Gaussian loses."""

import numpy as np

from sklearn_mgmm._gaussian._cholesky import cholesky
from sklearn_mgmm._gaussian._density import Whitened, squared_distances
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
def _log_volumes(statistics: Array, pairs: Array, noise: Array) -> Array:
    work = np.empty(statistics.shape[1:])
    volumes = np.empty(len(pairs))
    for p in range(len(pairs)):
        volumes[p] = log_volume(statistics, pairs[p, 0], pairs[p, 1], noise, work)
    return volumes


def log_volumes(statistics: Array, first: Array, second: Array) -> Array:
    """Return ``log_volume`` (n_pairs,) for pairs of groups, times their joint count.

    ``statistics`` (n_groups, d + 1, d + 1) must have positive counts. A group that is
    paired with itself counts twice.
    """
    pairs = readonly(np.column_stack([first, second]), np.intp)
    volumes = _log_volumes(readonly(statistics), pairs, np.zeros(statistics.shape[1]))
    return volumes * (statistics[first, 0, 0] + statistics[second, 0, 0])


def nearest_partners(gaussians: Whitened, n_partners: int) -> Array:
    """Name, for each Gaussian, those that it is most like.

    The measure is what a merge would lose if each had to take on the other's mean.

    The result is (n_components, n_partners), or narrower if there are too few others.
    """
    n_partners = min(n_partners, len(gaussians.weights) - 1)
    if not n_partners:
        return np.empty((len(gaussians.weights), 0), np.intp)
    # Single precision is several times faster, and is enough for a ranking.
    costs = squared_distances(gaussians.means, gaussians).clip(max=1e30)
    shares = gaussians.levels.table
    if shares.size:  # Twice a divergence is like a squared distance.
        cross = np.log(shares) @ shares.T
        costs += 2 * (cross.diagonal() - cross)
    costs = costs.astype(np.float32)
    weights = gaussians.weights.astype(np.float32).clip(min=1e-30)
    costs *= weights / (weights[:, None] + weights)
    costs = weights[:, None] * np.log(costs + 1)
    costs = costs + costs.T
    components = np.arange(len(costs))
    partners = [components]
    for _ in range(n_partners):
        costs[components, partners[-1]] = np.inf
        partners.append(costs.argmin(axis=1))
    return np.column_stack(partners[1:])
