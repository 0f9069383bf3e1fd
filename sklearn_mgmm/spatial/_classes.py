"""The Gaussian classes: k-means, their M-step, and their log-densities as maps."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np
from scipy.cluster import vq
from sklearn.cluster import kmeans_plusplus

from sklearn_mgmm._gaussian._density import log_densities, weighted_statistics
from sklearn_mgmm._gaussian._moments import Gaussians, from_statistics
from sklearn_mgmm._grid import spread
from sklearn_mgmm._runtime import Array, blocks, thread_map

# A class with less than this share of one pixel is empty, and keeps its Gaussian.
EMPTY = 1e-6
# No proportion falls below this, so that no class is ever ruled out.
FLOOR = np.float32(1e-10)
_KMEANS_SIZE = 8192
# exp(-46) is FLOOR², which keeps products above the slow subnormal numbers.
_LEAST_LOG = -46.0

_Result = TypeVar("_Result")


def over_pixels(
    function: Callable[[slice], _Result], shape: tuple[int, ...], n_jobs: int | None
) -> list[_Result]:
    """Work on maps (n_components, n_pixels) in blocks that ignore ``n_jobs``."""
    return thread_map(function, blocks(shape[1], max(2**17 // shape[0], 1024)), n_jobs)


def improve_centres(points: Array, centres: Array, tol: float) -> Array:
    """Run k-means from some centres. Any that end with no point are dropped."""
    if len(centres) == 1:  # SciPy would read a lone number as the number of clusters.
        return points.mean(axis=0, keepdims=True)
    return vq.kmeans(points, centres, thresh=tol)[0]


def kmeans(rows: Array, n_clusters: int, seed: int) -> Array:
    """Label rows by the nearest of centres that are fitted to a sample of them."""
    if not rows.shape[1]:
        return np.zeros(len(rows), np.intp)
    points = rows[spread(len(rows), _KMEANS_SIZE)]
    start, _ = kmeans_plusplus(points, min(n_clusters, len(points)), random_state=seed)
    return vq.vq(rows, improve_centres(points, start, 1e-4))[0]


def one_hot(labels: Array, n_components: int) -> Array:
    """Return labels as responsibilities of shape (n_components, n_rows)."""
    return (labels == np.arange(n_components)[:, None]).astype(np.float32)


def softmax(logits: Array) -> Array:
    """Turn logits (n_components, n) into probabilities; return the log-normalisers."""
    peaks = logits.max(axis=0)
    logits -= peaks
    np.exp(np.maximum(logits, _LEAST_LOG, out=logits), out=logits)
    totals = logits.sum(axis=0)
    logits /= totals
    return peaks + np.log(totals)


def estimate_classes(
    statistics: Array,
    noise: Array,
    covariance_type: str,
    previous: Gaussians | None,
    floor: float = 0.0,
) -> Gaussians:
    """Take the M-step. An empty class stays as it was, or at first spans all rows.

    In no direction does a class's variance fall below ``floor`` times their mean.
    """
    counts = statistics[:, 0, 0]
    empty = counts < EMPTY
    filled = np.where(empty[:, None, None], statistics.sum(axis=0), statistics)
    _, means, covariances = from_statistics(filled, noise)
    if previous is not None:
        means[empty] = previous.means[empty]
        covariances[empty] = previous.covariances[empty]
    weights = np.maximum(counts, EMPTY) / np.maximum(counts, EMPTY).sum()
    if covariance_type == "tied":
        covariances[:] = np.tensordot(weights, covariances, 1)
    elif floor:
        root = np.linalg.cholesky(np.average(covariances, 0, ~empty + EMPTY))
        inverse = np.linalg.inv(root)
        ratios, axes = np.linalg.eigh(inverse @ covariances @ inverse.T)
        factors = root @ axes * np.sqrt(np.maximum(ratios, floor))[:, None]
        covariances = factors @ factors.swapaxes(1, 2)
    if covariance_type == "diag":
        covariances *= np.eye(means.shape[1])
    return Gaussians(weights, means, covariances)


def classes_of_labels(
    Z: Array, labels: Array, n_components: int, noise: Array, covariance_type: str
) -> Gaussians:
    """Fit a Gaussian to the rows of each label."""
    statistics = weighted_statistics(Z, one_hot(labels, n_components), 1)
    return estimate_classes(statistics, noise, covariance_type, None)


def log_density_maps(
    Z: Array, classes: Gaussians, noise: Array, n_jobs: int | None
) -> Array:
    """Return each class's log-density at each pixel, as maps."""
    maps = np.empty((len(classes.weights), len(Z)), np.float32)
    log_densities(Z, classes, maps, n_jobs, noise)
    return maps
