"""Classes from marked pixels, by mixture discriminant analysis.

Each class is a few Gaussians with a common covariance (Hastie and Tibshirani 1996).
"""

import numpy as np
from scipy.spatial.distance import cdist

from sklearn_mgmm._gaussian._density import statistics_by_label, whiten
from sklearn_mgmm._gaussian._kmeans import lloyd
from sklearn_mgmm._gaussian._moments import Gaussians, from_statistics
from sklearn_mgmm._runtime import Array
from sklearn_mgmm._sampling import scattered_sample, weighted_sample
from sklearn_mgmm.spatial._classes import FLOOR
from sklearn_mgmm.spatial._graph import (
    Blur,
    Graph,
    difference_scale,
    edge_weights,
    guide_differences,
)

# By default a class has this many Gaussians, if it has this many pixels for each.
_GAUSSIANS_PER_CLASS = 3
_PIXELS_PER_GAUSSIAN = 4
# Strokes show too little of a class, the more so in many features. So each variance
# gains this share of the image's for each feature, up to the second share.
_RIDGE_PER_FEATURE = 0.02
_MOST_RIDGE = 0.3
_MOST_PIXELS = 2**14  # of each class
_KMEANS_PASSES = 10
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
        The most Gaussians, over all classes. Each class has at least one.
    covariance_type : {"auto", "full", "tied", "diag"}
        The form of the covariances; "auto" ties them.

    Returns
    -------
    gaussians : Gaussians
        Those of each class in turn.
    owners : ndarray of shape (n_gaussians,)
        The index of each one's label.
    """
    n_classes = seeds.max() + 1
    parts = []
    for label, around in enumerate(_surroundings(values, seeds, graph)):
        marked = np.flatnonzero(seeds == label)
        marked = marked[scattered_sample(len(marked), _MOST_PIXELS)]
        size = min(_GAUSSIANS_PER_CLASS, len(marked) // _PIXELS_PER_GAUSSIAN)
        if n_components is not None:
            # The Gaussians are dealt to the classes in turn.
            size = len(range(label, n_components, n_classes))
        centers = _kmeans(values[:, marked].T, size)

        points = values[:, np.append(marked, around)].T
        weights = np.ones(len(points))
        weights[len(marked) :] = _WEIGHT_AROUND / _N_AROUND
        nearest = cdist(points, centers).argmin(axis=1)
        statistics = statistics_by_label(points, nearest, weights / weights.sum())
        parts.append(statistics[statistics[:, 0, 0] > 0])
    owners = np.repeat(np.arange(n_classes), [len(part) for part in parts])

    ridge = min(_RIDGE_PER_FEATURE * len(values), _MOST_RIDGE)
    shares, means, covariances = from_statistics(np.concatenate(parts), ridge)
    if covariance_type == "diag":
        covariances *= np.eye(len(values))
    elif covariance_type != "full":
        covariances[:] = np.tensordot(shares, covariances, 1)
    return Gaussians(shares, means, covariances), owners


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
    """Find centres without random numbers, so that one more stroke changes little.

    The cluster with the most scatter is halved across its longest axis, and so on.

    ``points`` is (n_points, n_dimensions). There are at most ``size`` centres, and
    always at least one.
    """
    centers = points.mean(axis=0, keepdims=True)
    if not points.size:  # The image is constant.
        return centers
    labels = np.zeros(len(points), np.intp)
    weights = np.ones(len(points))
    for _ in range(size - 1):
        residuals = points - centers[labels]
        widest = np.bincount(labels, (residuals**2).sum(axis=1)).argmax()
        own = residuals[labels == widest]
        axis = np.linalg.eigh(own.T @ own)[1][:, -1]
        labels[(labels == widest) & (residuals @ axis > 1e-6)] = len(centers)
        means = [points[labels == label].mean(axis=0) for label in np.unique(labels)]
        labels, centers, _ = lloyd(points, weights, np.array(means), _KMEANS_PASSES)
    return centers
