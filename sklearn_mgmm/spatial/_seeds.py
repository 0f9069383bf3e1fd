"""Classes from marked pixels, by mixture discriminant analysis.

Each class is a few Gaussians with a common covariance (Hastie and Tibshirani 1996).
"""

import numpy as np

from sklearn_mgmm._gaussian._density import statistics_by_label, whiten
from sklearn_mgmm._gaussian._kmeans import lloyd
from sklearn_mgmm._gaussian._moments import Gaussians
from sklearn_mgmm._runtime import Array
from sklearn_mgmm._sampling import SURVEY_SIZE, scattered_sample
from sklearn_mgmm.spatial._boxes import split_into_boxes
from sklearn_mgmm.spatial._classes import estimate_classes
from sklearn_mgmm.spatial._initialize import KMEANS_PASSES

_GAUSSIANS_PER_CLASS = 3
# Strokes show too little of a class, the more so in many features. So each variance
# gains this share of the image's for each feature.
_RIDGE_PER_FEATURE = 0.02
_N_DISCRIMINANTS = 3


def learn_classes(
    values: Array,
    seeds: Array,
    n_components: int | None,
    covariance_type: str,
) -> tuple[Gaussians, Array]:
    """Return the Gaussians, and the class of each. The classes have equal weights.

    Parameters
    ----------
    values : ndarray of shape (n_dimensions, n_pixels)
        Standardised pixels.
    seeds : ndarray of shape (n_pixels,)
        The index of a pixel's label, or -1.
    n_components : int or None
        The most Gaussians, over all classes.
    covariance_type : {"full", "tied", "diag"}
        The form of the covariances.

    Returns
    -------
    gaussians : Gaussians
        Those of each class in turn.
    owners : ndarray of shape (n_gaussians,)
        The index of each one's label.
    """
    n_classes = seeds.max() + 1
    n_components = n_components or _GAUSSIANS_PER_CLASS * n_classes
    parts = []
    for label in range(n_classes):
        marked = np.flatnonzero(seeds == label)
        points = values.T[marked[scattered_sample(len(marked), SURVEY_SIZE)]]
        # The Gaussians are dealt to the classes in turn.
        size = len(range(label, n_components, n_classes))
        parts.append(statistics_by_label(points, _kmeans(points, size)) / len(points))
    owners = np.repeat(np.arange(n_classes), [len(part) for part in parts])
    ridge = np.full(len(values), _RIDGE_PER_FEATURE * len(values))
    return estimate_classes(np.concatenate(parts), ridge, covariance_type), owners


def discriminants(classes: Gaussians, values: Array) -> Array:
    """Return Fisher's leading axes (n_discriminants, n_dimensions).

    They give ``values`` (n_dimensions, n_surveyed) a total variance of 1.
    """
    weights, means, covariances = classes
    whitener, _ = whiten(np.tensordot(weights, covariances, 1))
    gaps = (means - weights @ means) @ whitener.T
    _, _, directions = np.linalg.svd(gaps, full_matrices=False)
    axes = directions[: min(_N_DISCRIMINANTS, len(means) - 1)] @ whitener
    return axes / np.sqrt((axes @ values).var(axis=1).sum() + 1e-12)


def _kmeans(points: Array, size: int) -> Array:
    """Put points (n_points, n_dimensions) in at most ``size`` clusters.

    There are no random numbers, so that one more stroke changes little.
    """
    boxes = split_into_boxes(points.T, size)
    if not boxes.any():
        return boxes
    means = np.array([points[boxes == box].mean(axis=0) for box in np.unique(boxes)])
    return lloyd(points, np.ones(len(points)), means, KMEANS_PASSES).labels
