"""Classes from marked pixels, by mixture discriminant analysis.

Each class is a few Gaussians with a common covariance (Hastie and Tibshirani 1996).
"""

import numpy as np
from scipy.spatial.distance import cdist

from sklearn_mgmm._gaussian._density import statistics_by_label, whiten
from sklearn_mgmm._gaussian._kmeans import lloyd
from sklearn_mgmm._gaussian._moments import Gaussians
from sklearn_mgmm._runtime import Array
from sklearn_mgmm._sampling import SURVEY_SIZE, scattered_sample, weighted_sample
from sklearn_mgmm.spatial._boxes import split_into_boxes
from sklearn_mgmm.spatial._classes import FLOOR, estimate_classes
from sklearn_mgmm.spatial._graph import (
    Blur,
    Graph,
    difference_scale,
    edge_weights,
    guide_differences,
)
from sklearn_mgmm.spatial._initialize import KMEANS_PASSES

_GAUSSIANS_PER_CLASS = 3
# Strokes show too little of a class, the more so in many features. So each variance
# gains this share of the image's for each feature.
_RIDGE_PER_FEATURE = 0.02
_N_DISCRIMINANTS = 3
# This many pixels around a class's marks together count as this many marks.
_N_AROUND = 512
_WEIGHT_AROUND = 15
# They lie within about this radius, and the edges' weights have this power.
_RADIUS_AROUND = 30.0
_EDGE_POWER = 6


def learn_classes(
    values: Array,
    seeds: Array,
    graph: Graph,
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
    graph : Graph
        The pixels.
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
    for label, around in enumerate(_surroundings(values, seeds, graph)):
        marked = np.flatnonzero(seeds == label)
        marked = marked[scattered_sample(len(marked), SURVEY_SIZE)]
        # The Gaussians are dealt to the classes in turn.
        size = len(range(label, n_components, n_classes))
        centers = _kmeans(values.T[marked], size)
        points = values.T[np.append(marked, around)]
        weights = np.ones(len(points))
        weights[len(marked) :] = _WEIGHT_AROUND / _N_AROUND
        nearest = cdist(points, centers).argmin(axis=1)
        parts.append(statistics_by_label(points, nearest, weights / weights.sum()))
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


def _surroundings(values: Array, seeds: Array, graph: Graph) -> list[Array]:
    """Sample, for each class, pixels (_N_AROUND,) in the regions around its marks.

    A dot shows nothing of its class's spread, but the region around it does. Regions
    end at the edges of the first feature.
    """
    squares = guide_differences(values[:1], graph, None)
    u = edge_weights(squares, difference_scale(squares)) ** _EDGE_POWER
    marks = (seeds == np.arange(seeds.max() + 1)[:, None]).astype(np.float32)
    blur = Blur(graph, _RADIUS_AROUND, u + FLOOR, None)
    nearness = blur.others(marks).clip(0) + marks
    total = nearness.sum(axis=0) + FLOOR
    # A pixel that is near the marks of two classes counts for neither.
    return [
        weighted_sample(near * (near / total).astype(float) ** 2, _N_AROUND)
        for near in nearness
    ]


def _kmeans(points: Array, size: int) -> Array:
    """Find at most ``size`` centres of points (n_points, n_dimensions).

    There are no random numbers, so that one more stroke changes little.
    """
    boxes = split_into_boxes(points.T, size)
    means = np.array([points[boxes == box].mean(axis=0) for box in np.unique(boxes)])
    if len(means) == 1:
        return means
    return lloyd(points, np.ones(len(points)), means, KMEANS_PASSES).centers
