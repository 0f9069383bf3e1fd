"""Lloyd's k-means. On our few points, ``KMeans`` spends most of its time setting up."""

from typing import NamedTuple

import numpy as np
from scipy.cluster.vq import vq

from sklearn_mgmm._runtime import Array


class Clusters(NamedTuple):
    """The result of k-means. No cluster is empty."""

    labels: Array  # (n_points,)
    centers: Array  # (n_clusters, d), the mean of each label's points
    inertia: float  # the weighted sum of squares, at the last assignment


def lloyd(points: Array, weights: Array, centers: Array, max_iter: int) -> Clusters:
    """Assign points to their nearest centre and move the centres, until they settle.

    Parameters
    ----------
    points : ndarray of shape (n_points, d)
        The points.
    weights : ndarray of shape (n_points,)
        Their positive weights.
    centers : ndarray of shape (n_clusters, d)
        The first centres. Any that loses all its points is dropped.
    max_iter : int
        The most assignments.
    """
    previous = np.inf
    for _ in range(max_iter):
        nearest, distances = vq(points, centers, check_finite=False)
        members = nearest == np.flatnonzero(np.bincount(nearest))[:, None]
        shares = members * weights
        centers = shares @ points / shares.sum(axis=1, keepdims=True)
        inertia = weights @ distances**2
        if inertia >= previous:
            break
        previous = inertia
    return Clusters(labels=members.argmax(axis=0), centers=centers, inertia=inertia)
