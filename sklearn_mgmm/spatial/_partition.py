"""First labels, and the number of classes, found without the likelihood.

Likelihood gains from a class for each blurred border and each grain of noise. But on
a smooth field, twice the classes halve the residual and double the borders, whereas a
real class lowers their product. That product is the criterion here.
"""

from typing import NamedTuple

import numpy as np
from scipy.cluster import vq
from scipy.spatial.distance import pdist
from sklearn.cluster import kmeans_plusplus

from sklearn_mgmm._gaussian._density import whiten
from sklearn_mgmm._gaussian._merge import merge_costs
from sklearn_mgmm._gaussian._moments import from_statistics
from sklearn_mgmm._grid import spread
from sklearn_mgmm._runtime import Array
from sklearn_mgmm.spatial._classes import improve_centres
from sklearn_mgmm.spatial._graph import (
    Blur,
    Graph,
    difference_scale,
    edge_weights,
    squared_differences,
)

# Radii in pixels. The fine view keeps thin structure, and the coarse one, after its
# passes, removes heavy or grainy noise. Chosen on phantoms and a brain volume.
_FINE_RADIUS, _COARSE_RADIUS, _COARSE_PASSES = 0.4, 2.5, 3
_SPARE_CLUSTERS = 14
_KMEANS_SIZE = 2048
_POLISH_SIZE = 512
# Cut in two, a Gaussian has halves 2.65 of their standard deviations apart.
_DISTINCT = 2.9
# Classes closer than this many standard deviations of the noise lose all this merit.
_LEAST_RAW_SEPARATION, _INDISTINCT = 0.5, 100.0
# Smaller differences than this, in standard deviations of the image, count for nothing.
_RESOLUTION = 0.003
# Makes the lesser of two absolute differences estimate the noise's standard deviation.
_LESSER_DIFFERENCE = 1.3
# Each class past two costs this much merit, times their number squared. Otherwise the
# mixed pixels of a crowded image would pay for classes.
_PRICE = 0.005


class Partition(NamedTuple):
    """Labels for some number of classes."""

    clusters: Array  # (n_pixels,)
    groups: Array  # (n_clusters,), the class of each cluster
    cost: float  # ln(residual × borders)
    merit: float  # how far that lies below one class's; comparable between views

    @property
    def labels(self) -> Array:
        """The class of each pixel."""
        return self.groups[self.clusters]


Partitions = dict[int, Partition]


def coarse_view(maps: Array, graph: Graph, u: Array, n_jobs: int | None) -> Array:
    """Denoise: blur within regions, and weigh the edges anew, in turn."""
    for number in range(_COARSE_PASSES):
        if number:
            squares = squared_differences(maps, graph)
            u = edge_weights(squares, difference_scale(squares, graph))
        maps = Blur(graph, _COARSE_RADIUS, u, n_jobs).mean(maps)
    return maps


def fine_view(maps: Array, graph: Graph, u: Array, n_jobs: int | None) -> Array:
    """Return the features, barely blurred."""
    return Blur(graph, _FINE_RADIUS, u, n_jobs).mean(maps)


def spread_view(maps: Array, graph: Graph, n_jobs: int | None) -> Array:
    """Return the local means of the features, and their local spread."""
    squares = squared_differences(maps, graph)
    ahead = np.take_along_axis(squares, graph.neighbours[1::2], axis=1)
    # A border lies on one side of a pixel, so the lesser difference is the noise's.
    lesser = np.where(graph.gaps[::2] > 0, np.minimum(squares, ahead), ahead)
    local = _LESSER_DIFFERENCE * np.sqrt(lesser).mean(axis=0, keepdims=True)
    blur = Blur(graph, _COARSE_RADIUS, 1.0, n_jobs)
    return blur.mean(blur.mean(np.vstack([maps, local])))


def partition(
    view: Array, raw: Array, graph: Graph, weights: Array, most: int, seed: int
) -> Partitions:
    """Cluster a view finely, and merge the clusters into 2 to ``most`` classes.

    Blur gives a small region a shade of its own, so classes have merit only if they
    differ in the ``raw`` maps too.
    """
    weights = np.sqrt(weights)
    clusters = _cluster(view, most + _SPARE_CLUSTERS, seed)
    statistics, plain = (_statistics(maps, clusters, weights) for maps in (view, raw))
    counts, means, variances = _moments(statistics)
    contacts = _contacts(clusters, graph)
    # Copies of the means stand for the pixels when k-means polishes a merger.
    copies = means.repeat(np.ceil(_POLISH_SIZE * counts / counts.sum()).astype(int), 0)

    found: Partitions = {}
    one_class = None
    for merged in _merge(statistics):
        if len(merged) > most:
            continue
        centres = improve_centres(copies, _moments(merged)[1], 1e-5)
        groups, distances = vq.vq(means, centres)
        residual = np.average(np.sqrt(variances + distances**2), weights=counts)
        borders = contacts[groups[:, None] != groups].sum()
        # The logarithm allows for neighbours that have several borders between them.
        cost = np.log(residual * (1e-6 - np.log1p(-borders)))
        distinct = _least_separation(plain, groups) > _LEAST_RAW_SEPARATION
        merit = -cost if distinct else -cost - _INDISTINCT
        found[len(centres)] = Partition(clusters, groups, cost, merit)
        if len(centres) == 2:
            # One class has no borders. It ties with two that are only just distinct.
            one_class = cost + np.log(_least_separation(statistics, groups) / _DISTINCT)
    if one_class is None:
        return {}
    return {k: p._replace(merit=p.merit + one_class) for k, p in found.items()}


def _cluster(view: Array, size: int, seed: int) -> Array:
    """Return the labels of k-means, with none unused."""
    # The extremes join the sample, which would miss a small bright spot.
    extremes = [view.argmin(axis=1), view.argmax(axis=1)]
    rows = np.ascontiguousarray(view.T, np.float64)
    points = rows[np.concatenate([spread(len(rows), _KMEANS_SIZE), *extremes])]
    start, _ = kmeans_plusplus(points, min(size, len(points)), random_state=seed)
    labels = vq.vq(rows, improve_centres(points, start, 1e-3), check_finite=False)[0]
    return (np.cumsum(np.bincount(labels) > 0) - 1)[labels]


def _statistics(maps: Array, labels: Array, weights: Array) -> Array:
    """Return the sufficient statistics of the pixels of each label."""
    terms = np.vstack([np.ones(len(labels)), maps])
    statistics = np.zeros((labels.max() + 1, len(terms), len(terms)))
    for i, weighted in enumerate(terms * weights):
        for j in range(i + 1):
            sums = np.bincount(labels, weighted * terms[j])
            statistics[:, i, j] = statistics[:, j, i] = sums
    return statistics


def _moments(statistics: Array) -> tuple[Array, Array, Array]:
    """Return the counts, the means and the total variances."""
    _, means, covariances = from_statistics(statistics, _RESOLUTION**2)
    return statistics[:, 0, 0], means, np.einsum("kii->k", covariances)


def _contacts(labels: Array, graph: Graph) -> Array:
    """Return the share of all edges that joins each pair of labels."""
    n_labels = labels.max() + 1
    pairs = (labels * n_labels + labels[graph.neighbours[::2]])[graph.gaps[::2] > 0]
    counts = np.bincount(pairs, minlength=n_labels**2).reshape(n_labels, n_labels)
    return counts / (len(pairs) + 1)


def _least_separation(statistics: Array, groups: Array) -> float:
    """Return the Mahalanobis distance between the closest two groups of clusters."""
    sums = np.tensordot(np.unique(groups)[:, None] == groups, statistics, 1)
    weights, means, covariances = from_statistics(sums, _RESOLUTION**2)
    whitener = whiten(np.tensordot(weights, covariances, 1))[0]
    return max(pdist(means @ whitener.T).min(initial=np.inf), 1e-9)


def _merge(statistics: Array) -> list[Array]:
    """Merge the cheapest pair until two are left; return each stage."""
    stages = [statistics]
    while len(statistics) > 2:
        pairs = np.column_stack(np.triu_indices(len(statistics), 1))
        costs = merge_costs(statistics, pairs, np.ones(statistics.shape[1] - 1))
        # The cost grows with the lesser count. Taking only its root keeps a small,
        # distinct class until the shades of the large ones have merged.
        costs *= np.sqrt((1 / statistics[pairs, 0, 0]).sum(axis=1))
        a, b = pairs[costs.argmin()]
        merged = statistics[a] + statistics[b]
        statistics = np.concatenate([np.delete(statistics, [a, b], axis=0), [merged]])
        stages.append(statistics)
    return stages


def best_partitions(views: tuple[Partitions, ...]) -> Partitions:
    """Keep the best view for each number of classes."""
    return {
        k: max((view[k] for view in views if k in view), key=lambda each: each.merit)
        for k in sorted(set().union(*views))
    }


def choose_number(partitions: Partitions) -> int:
    """Return the number of classes of most merit, or 1 if none has any."""
    merits = {1: 0.0} | {
        k: each.merit - _PRICE * (k - 2) ** 2 for k, each in partitions.items()
    }
    return max(merits, key=merits.__getitem__)
