"""The Gaussian classes: first guesses, their M-step, and their densities as maps."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np
from sklearn.cluster import kmeans_plusplus

from sklearn_mgmm._gaussian._density import (
    classify,
    log_densities,
    weighted_statistics,
    whiten,
)
from sklearn_mgmm._gaussian._moments import Gaussians, from_statistics
from sklearn_mgmm._grid import spread
from sklearn_mgmm._runtime import Array, blocks, thread_map
from sklearn_mgmm.spatial import _kernels

# A class with less than this share of one pixel is empty, and keeps its Gaussian.
_EMPTY = 1e-6
_LLOYD_STEPS = 15
_KMEANS_SIZE = 8192

_Result = TypeVar("_Result")


def over_pixels(
    function: Callable[[slice], _Result], shape: tuple[int, ...], n_jobs: int | None
) -> list[_Result]:
    """Work on maps (n_components, n_pixels) in blocks that ignore ``n_jobs``."""
    return thread_map(function, blocks(shape[1], max(2**18 // shape[0], 1024)), n_jobs)


def kmeans(rows: Array, n_clusters: int, seed: int) -> Array:
    """Label rows by the nearest of centres that are fitted to a sample of them."""
    points = rows[spread(len(rows), _KMEANS_SIZE)]
    n_points, n_features = points.shape
    centres = np.zeros((n_clusters, n_features))
    if n_features:
        found, _ = kmeans_plusplus(points, min(n_clusters, n_points), random_state=seed)
        centres = np.resize(found, centres.shape)
    spheres = np.broadcast_to(np.eye(n_features), (n_clusters, n_features, n_features))
    clusters = Gaussians(np.ones(n_clusters), centres, spheres)
    for _ in range(_LLOYD_STEPS):
        labels = classify(points, clusters, 1)
        counts = np.bincount(labels, minlength=n_clusters)
        for centre, column in zip(centres.T, points.T, strict=True):
            totals = np.bincount(labels, column, n_clusters)
            np.divide(totals, counts, out=centre, where=counts > 0)
    return classify(rows, clusters, 1)


def merge_clusters(Z: Array, z: Array, noise: Array, n_components: int) -> Array:
    """Join the clusters that one Gaussian describes best; return their new numbers."""
    sums = weighted_statistics(Z, z, 1)
    sums[:, 0, 0] += _EMPTY

    def cost(sums: Array) -> Array:
        return sums[:, 0, 0] * whiten(from_statistics(sums, noise).covariances)[1]

    n_clusters = len(sums)
    groups, own = np.arange(n_clusters), cost(sums)
    losses = np.full((n_clusters, n_clusters), np.inf)

    def compare(a: int, others: Array) -> None:
        loss = cost(sums[a] + sums[others]) - own[a] - own[others]
        losses[a, others] = losses[others, a] = loss

    for a in range(1, n_clusters):
        compare(a, groups[:a])
    for _ in range(n_clusters - n_components):
        a, b = divmod(int(losses.argmin()), n_clusters)
        sums[a] += sums[b]
        own[a] = cost(sums[a : a + 1])[0]
        groups[groups == b] = a
        losses[b] = losses[:, b] = np.inf
        compare(a, np.setdiff1d(groups, a))
    return np.unique(groups, return_inverse=True)[1]


def one_hot(labels: Array, n_components: int) -> Array:
    """Return labels as a posterior of shape (n_components, n_rows)."""
    return (labels == np.arange(n_components)[:, None]).astype(np.float32)


def from_class_sums(sums: Array, noise: Array, previous: Gaussians | None) -> Gaussians:
    """Estimate the classes. An empty one stays as it was, or at first spans all."""
    counts = sums[:, 0, 0]
    empty = counts < _EMPTY
    classes = from_statistics(
        np.where(empty[:, None, None], sums.sum(axis=0), sums), noise
    )
    if previous is not None:
        classes.means[empty] = previous.means[empty]
        classes.covariances[empty] = previous.covariances[empty]
    counts = np.maximum(counts, _EMPTY)
    return classes._replace(weights=counts / counts.sum())


def refit(
    Z: Array, z: Array, noise: Array, previous: Gaussians | None, n_jobs: int | None
) -> Gaussians:
    """Take the M-step of the classes from the posterior ``z``."""
    return from_class_sums(weighted_statistics(Z, z, n_jobs), noise, previous)


def fill_densities(
    Z: Array, classes: Gaussians, noise: Array, out: Array, n_jobs: int | None
) -> Array:
    """Fill ``out`` with densities over each pixel's greatest, and return its log."""
    log_densities(Z, classes, out, n_jobs, noise)
    peaks = np.empty(len(Z))
    over_pixels(
        lambda t: _kernels.rescale(out, t.start, t.stop, peaks), out.shape, n_jobs
    )
    return peaks


def fill_posterior(
    proportions: Array, densities: Array, z: Array, n_jobs: int | None
) -> Array:
    """Fill ``z``, which may be ``densities``; return the log of its normaliser."""
    totals = np.empty(z.shape[1], np.float32)
    over_pixels(
        lambda t: _kernels.respond(proportions, densities, t.start, t.stop, z, totals),
        z.shape,
        n_jobs,
    )
    return np.log(totals)


def plain_start(
    Z: Array, classes: Gaussians, noise: Array, n_jobs: int | None
) -> Array:
    """Return the posterior of the ordinary mixture, as proportions."""
    z = np.empty((len(classes.weights), len(Z)), np.float32)
    fill_densities(Z, classes, noise, z, n_jobs)
    z *= classes.weights[:, None]
    z /= z.sum(axis=0)
    return np.maximum(z, _kernels.FLOOR, out=z)
