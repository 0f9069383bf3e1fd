"""The Gaussian classes: their M-step, their log-densities, and a pixel's posterior."""

import numpy as np
from scipy.spatial.distance import cdist

from sklearn_mgmm._gaussian._density import log_densities, softmax, whiten
from sklearn_mgmm._gaussian._moments import Gaussians, from_statistics
from sklearn_mgmm._runtime import Array

# A class with less than this share of one pixel is empty.
EMPTY = 1e-6
# No proportion falls below this, so that no class is ever ruled out.
FLOOR = np.float32(1e-10)
# Under covariance_type="auto", a class far from the others keeps this share of its own
# covariance. More helps crowded nuclei, and gives thin strokes their halo.
_OWN_SHARE = 0.3
# This share of each covariance is then made spherical.
_SPHERICAL_SHARE = 0.5


def most_probable(maps: Array) -> Array:
    """Return ``maps.argmax(axis=0)``, several times faster for a few long maps."""
    best = maps[0].copy()
    labels = np.zeros(len(best), np.intp)
    for k in range(1, len(maps)):
        # k exceeds every label so far, so this sets it where map k wins, with no mask.
        np.maximum(labels, (maps[k] > best) * k, out=labels)
        np.maximum(best, maps[k], out=best)
    return labels


def estimate_classes(
    statistics: Array, noise: Array, covariance_type: str
) -> Gaussians:
    """Take the M-step. An empty class spans all the pixels, with next to no weight.

    Parameters
    ----------
    statistics : ndarray of shape (n_components, n_dimensions + 1, n_dimensions + 1)
        The sufficient statistics of each class.
    noise : ndarray of shape (n_dimensions,)
        The measurement variance, which is added to each covariance.
    covariance_type : {"auto", "full", "tied", "diag"}
        The form of the covariances.
    """
    total = statistics.sum(axis=0)
    empty = statistics[:, 0, 0] < EMPTY
    filled = np.where(empty[:, None, None], total * EMPTY / total[0, 0], statistics)
    weights, means, covariances = from_statistics(filled, noise)
    if covariance_type == "tied":
        covariances[:] = np.tensordot(weights, covariances, 1)
    elif covariance_type == "diag":
        covariances *= np.eye(len(noise))
    elif covariance_type == "auto" and len(noise):
        covariances[~empty] = _shrink(means[~empty], covariances[~empty])
    return Gaussians(weights, means, covariances)


def _shrink(means: Array, covariances: Array) -> Array:
    """Draw the covariances towards their mean, and towards a sphere.

    A wider class would otherwise take every pixel that mixes two. Where two means
    coincide, the covariances are all that tells the classes apart, so they stay.

    ``means`` is (n_components, n_dimensions), and ``covariances`` and the result are
    (n_components, n_dimensions, n_dimensions).
    """
    n_dimensions = means.shape[1]
    variances = np.einsum("kii->k", covariances) / n_dimensions
    spheres = variances[:, None, None] * np.eye(n_dimensions)
    covariances = covariances + _SPHERICAL_SHARE * (spheres - covariances)

    common = covariances.mean(axis=0)
    whitened = means @ whiten(common)[0].T
    squares = cdist(whitened, whitened, "sqeuclidean")
    np.fill_diagonal(squares, np.inf)
    overlaps = np.exp(-squares.min(axis=1) / 2)
    shares = _OWN_SHARE + (1 - _OWN_SHARE) * overlaps
    return common + shares[:, None, None] * (covariances - common)


def log_density_maps(
    values: Array, classes: Gaussians, noise: Array, n_jobs: int | None
) -> Array:
    """Return each class's log-density (n_components, n_pixels), as float32.

    Parameters
    ----------
    values : ndarray of shape (n_dimensions, n_pixels)
        The pixels.
    classes : Gaussians
        Their weights are ignored.
    noise : ndarray of shape (n_dimensions,)
        The variances of the measurement errors that the result is averaged over.
    n_jobs : int or None
        The number of threads.
    """
    maps = np.empty((len(classes.weights), values.shape[1]), np.float32)
    log_densities(values.T, classes, maps, n_jobs, noise)
    return maps


def sum_by_owner(maps: Array, owners: Array) -> Array:
    """Add up the maps (n_components, n_pixels) of the Gaussians of each label.

    ``owners`` (n_components,) holds those labels. The result is (n_labels, n_pixels).
    """
    sums = np.zeros((owners.max() + 1, maps.shape[1]), maps.dtype)
    for owner, shares in zip(owners, maps, strict=True):
        sums[owner] += shares
    return sums


def label_proba(log_densities: Array, weights: Array, owners: Array) -> Array:
    """Return the probabilities (n_labels, n_pixels) of the labels.

    ``log_densities`` (n_components, n_pixels) is overwritten. ``weights`` and
    ``owners`` (n_components,) hold each Gaussian's weight and label.
    """
    log_densities += np.log(weights)[:, None]
    softmax(log_densities)
    return sum_by_owner(log_densities, owners)
