"""First labels, and the number of classes, found without the likelihood.

Likelihood gains from a class for each blurred border and each grain of noise. But on
a smooth field, twice the classes halve the residual and double the borders, whereas a
real class lowers their product. That product is the criterion here.
"""

from typing import NamedTuple

import numpy as np
from scipy.cluster import vq
from scipy.spatial.distance import cdist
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
# passes, removes heavy or grainy noise. These and the numbers below were chosen on
# phantoms, nuclei and brain volumes.
_FINE_RADIUS, _COARSE_RADIUS, _COARSE_PASSES = 0.4, 2.5, 3
_SPARE_CLUSTERS = 14
_KMEANS_SIZE, _POLISH_SIZE = 2048, 512
# Cut in two, a Gaussian has halves 2.65 of their standard deviations apart.
_DISTINCT = 2.9
# Classes must be this many standard deviations apart before any blur.
_LEAST_RAW_SEPARATION = 0.5
# A class with less than this share of the pixels is rare. It counts only if it lies
# this many standard deviations from all others, and is distinct before any blur.
# It then gains this merit.
_RARE, _ISOLATED, _RARE_MERIT = 0.01, 6.0, 0.05
# Below this share, the cost of merging a class away falls faster with its size.
_SMALL = 0.02
# The classes past two cost this much merit, times their number squared. Otherwise the
# mixed pixels of a crowded image would pay for classes.
_PRICE = 0.005
# Smaller differences than this, in standard deviations of the image, count for nothing.
_RESOLUTION = 0.003
# Nor does a residual below this share of the mean step between denoised neighbours.
# Otherwise faint bands in the paper of a printed page would pay for classes.
_FAINT = 0.5
# Makes the lesser of two absolute differences estimate the noise's standard deviation.
_LESSER_DIFFERENCE = 1.3


class Partition(NamedTuple):
    """Labels for some number of classes."""

    clusters: Array  # (n_pixels,)
    groups: Array  # (n_clusters,), the class of each cluster
    cost: float  # ln(residual × borders)
    merit: float  # how far that lies below one class's; comparable between views
    prior: float  # what is added to the merit when numbers of classes compete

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
            u = edge_weights(squares, difference_scale(squares))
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


def faint_residual(denoised: Array, graph: Graph) -> float:
    """Return the size of a residual that is nothing beside the image's borders."""
    return _FAINT * float(np.sqrt(squared_differences(denoised, graph)).mean())


def partition(
    view: Array,
    raw: Array,
    graph: Graph,
    weights: Array,
    faint: float,
    most: int,
    seed: int,
) -> Partitions:
    """Cluster a view of ``raw`` finely, and merge into 2 to ``most`` classes.

    A residual below ``faint`` hardly counts towards the merit.
    """
    weights = np.sqrt(weights)
    clusters = _cluster(view, most + _SPARE_CLUSTERS, seed)
    statistics, plain = (_statistics(maps, clusters, weights) for maps in (view, raw))
    counts, means, variances = _moments(statistics)
    contacts, sizes = _contacts(clusters, graph), np.bincount(clusters)
    # Copies of the means stand for the pixels when k-means polishes a merger.
    copies = means.repeat(np.ceil(_POLISH_SIZE * counts / counts.sum()).astype(int), 0)

    found: Partitions = {}
    one_class = None
    for merged in _merge(statistics):
        if len(merged) > most:
            continue
        rough = _moments(merged)[1]
        groups, distances = vq.vq(means, improve_centres(copies, rough, 1e-5))
        squares = variances + distances**2 + np.array([[0], [faint**2]])
        residuals = np.average(np.sqrt(squares), axis=1, weights=counts)
        borders = contacts[groups[:, None] != groups].sum()
        # The logarithm allows for neighbours that have several borders between them.
        cost, floored = np.log(residuals * (1e-6 - np.log1p(-borders)))
        shares, separations = _separations(statistics, groups)
        prior = _prior(shares, separations, _separations(plain, groups)[1])
        if np.bincount(groups, sizes)[groups].min() < 2:
            prior = -np.inf  # One pixel is no class.
        if len(shares) == 2:
            # One class has no borders. It ties with two that are only just distinct.
            one_class = floored + np.log(separations.min() / _DISTINCT)
        elif len(shares) == len(merged):
            # k-means evens out the sizes of classes, and EM cannot undo that.
            groups = np.unique(vq.vq(means, rough)[0], return_inverse=True)[1]
        if groups.any():
            found[groups.max() + 1] = Partition(clusters, groups, cost, -floored, prior)
    if one_class is None:
        return {}
    return {k: p._replace(merit=p.merit + one_class) for k, p in found.items()}


def _prior(shares: Array, separations: Array, raw_separations: Array) -> float:
    """Judge classes by what the product of residual and borders hardly notices."""
    rare = shares < _RARE
    # Blur gives a small region a shade of its own, which its pixels do not have.
    if raw_separations.min() < _LEAST_RAW_SEPARATION:
        return -np.inf
    if ((separations < _ISOLATED) | (raw_separations < _DISTINCT))[rare].any():
        return -np.inf
    return _RARE_MERIT * rare.any() - _PRICE * (len(shares) - 2) ** 2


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


def _separations(statistics: Array, groups: Array) -> tuple[Array, Array]:
    """Return each group's share, and its Mahalanobis distance to the nearest other."""
    sums = np.tensordot(np.unique(groups)[:, None] == groups, statistics, 1)
    shares, means, covariances = from_statistics(sums, _RESOLUTION**2)
    whitened = means @ whiten(np.tensordot(shares, covariances, 1))[0].T
    distances = cdist(whitened, whitened)
    np.fill_diagonal(distances, np.inf)
    return shares, distances.min(axis=1) + 1e-9


def _merge(statistics: Array) -> list[Array]:
    """Merge the cheapest pair until two are left; return each stage."""
    stages = [statistics]
    while len(statistics) > 2:
        pairs = np.column_stack(np.triu_indices(len(statistics), 1))
        costs = merge_costs(statistics, pairs, np.ones(statistics.shape[1] - 1))
        if len(statistics) > 3:
            # The cost is proportional to the lesser share. Taking roots of that keeps
            # a small, distinct class until the shades of the large ones have merged.
            counts = statistics[:, 0, 0]
            share = 1 / (counts.sum() / counts[pairs]).sum(axis=1)
            costs *= np.minimum(share**0.5, (_SMALL * share) ** 0.25) / share
        a, b = pairs[costs.argmin()]
        merged = statistics[a] + statistics[b]
        statistics = np.concatenate([np.delete(statistics, [a, b], axis=0), [merged]])
        stages.append(statistics)
    return stages


def best_of(views: tuple[Partitions, ...], number: int) -> Partition:
    """Return the partition of most merit into a given number of classes."""
    return max(
        (view[number] for view in views if number in view), key=lambda p: p.merit
    )


def most_likely(
    views: tuple[Partitions, ...], most: int, bar: float
) -> Partition | None:
    """Return the best partition into any number of classes, if it clears the bar."""
    found = [p for view in views for k, p in view.items() if k <= most]
    good = [p for p in found if p.merit + p.prior > bar]
    return max(good, key=lambda p: p.merit + p.prior, default=None)
