"""Spreading the user's seeds over superpixels, by Grady's random walker.

The constants were chosen on scribbled photographs of the GrabCut set.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import splu
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from sklearn_mgmm._image._filters import fill_invalid
from sklearn_mgmm._image._seeds import number_seeds
from sklearn_mgmm._runtime import Array
from sklearn_mgmm.segmentation._graph import Borders
from sklearn_mgmm.segmentation._working import WORKING_AREA

# A border conducts as its length, in working pixels, over its scale plus this.
_LEAST_SCALE = 3e-3
# The conductance that ties a whole image to the labels whose seeds it resembles.
_RESEMBLANCE = 25_000.0
# Resemblance fades as a power of distance, beyond this many Lab units of appearance.
_BANDWIDTH = 7.0
_TAIL = 3.0
# Resemblance below this ties a superpixel to no label.
_LEAST_RESEMBLANCE = 0.003
# This much leaks from every superpixel, since a mask may cut a part off every seed.
_LEAK = 1e-14


class WalkGraph(NamedTuple):
    """What a walk needs of a hierarchy, whatever the seeds."""

    links: sparse.csr_matrix  # (n_superpixels, n_superpixels), the conductances
    shares: Array  # (n_superpixels,), of the area


def walk_graph(superpixels: Array, borders: Borders, scales: Array) -> WalkGraph:
    """Link superpixels (H, W) by their borders, which vanish at ``scales``.

    ``scales`` has the shape (n_borders,).
    """
    sizes = np.bincount(superpixels.ravel() + 1)[1:]
    lengths = borders.lengths() * np.sqrt(WORKING_AREA / superpixels.size)
    conductances = lengths / (_LEAST_SCALE + scales)
    links = sparse.csr_matrix((conductances, borders.pairs.T), (len(sizes),) * 2)
    return WalkGraph(links=links + links.T, shares=sizes / sizes.sum())


def spread_seeds(
    superpixels: Array, graph: WalkGraph, appearances: Array | None, seeds: Array
) -> Array:
    """Give each pixel the label that a random walk from it is likeliest to reach.

    Parameters
    ----------
    superpixels : ndarray of shape (H, W)
        Numbered from 0, and -1 where the image is masked.
    graph : WalkGraph
        Their links.
    appearances : ndarray of shape (n_superpixels, n_columns), or None
        With None, the walk follows the borders alone.
    seeds : ndarray of shape (H, W)
        A label from 0 where it is known, and -1 elsewhere.

    Returns
    -------
    labels : ndarray of shape (H, W)
        Those of the seeds, and -1 where the image is masked.
    """
    marked = np.flatnonzero(seeds >= 0)
    names, labels = number_seeds(seeds.flat[marked])
    counts = np.zeros((len(graph.shares), len(names)))
    np.add.at(counts, (superpixels.flat[marked], labels), 1)

    # A usual count of seeds ties a superpixel to their label as firmly as its borders
    # tie it to its neighbours. So a stroke that grazes the wrong one is outweighed.
    usual_counts = np.square(counts).sum(axis=0) / counts.sum(axis=0)
    degrees = graph.links @ np.ones((len(counts), 1))
    ties = (1 + degrees) * counts / usual_counts
    if appearances is not None:
        resemblance = _resemblance(appearances, counts)
        ties += _RESEMBLANCE * graph.shares[:, None] * resemblance
    winners = _walk(graph.links, ties)

    # Resemblance may give a label to a region that holds none of its seeds. Such
    # regions are labelled again, by their borders alone.
    held = _joined_to_seeds(graph.links, winners, counts)
    if not held.all():
        loose = graph.links[~held]
        ties = loose[:, held] @ (winners[held, None] == np.arange(len(names)))
        winners[~held] = _walk(loose[:, ~held], ties)

    result = np.append(np.where(winners < 0, -1, names[winners]), -1)[superpixels]
    for contested in np.flatnonzero(np.count_nonzero(counts, axis=1) > 1):
        inside = superpixels == contested
        result[inside] = _divide(np.argwhere(inside), seeds[inside])
    result.flat[marked] = names[labels]
    if (winners < 0).any():
        result = np.where(superpixels < 0, -1, fill_invalid(result, result >= 0))
    return result


def _walk(links: sparse.csr_matrix, ties: Array) -> Array:
    """Return the label (n_nodes,) at which most walks from each node end, or else -1.

    ``links`` (n_nodes, n_nodes) holds the conductances between nodes, and ``ties``
    (n_nodes, n_labels) those from each node to each label.
    """
    totals = links @ np.ones(len(ties)) + ties.sum(axis=1)
    system = sparse.diags(totals + _LEAK * (1 + totals)) - links
    chances = splu(system.tocsc()).solve(ties)
    return np.where(chances.max(axis=1) > 0, chances.argmax(axis=1), -1)


def _joined_to_seeds(links: sparse.csr_matrix, winners: Array, counts: Array) -> Array:
    """Tell which superpixels lie in a region that holds a seed of its own label.

    ``winners``, the labels, and the result are (n_superpixels,). ``counts``
    (n_superpixels, n_labels) counts the seeds.
    """
    inner = links.tocoo(copy=True)
    inner.data *= winners[inner.row] == winners[inner.col]
    inner.eliminate_zeros()
    regions = connected_components(inner, directed=False)[1]
    return np.isin(regions, regions[counts[np.arange(len(counts)), winners] > 0])


def _resemblance(appearances: Array, counts: Array) -> Array:
    """Return each label's share of a heavy-tailed kernel density of its seeds.

    The counts of seeds and the result have the shape (n_superpixels, n_labels).
    """
    seeded = counts.any(axis=1)
    unlike = 1 + cdist(appearances, appearances[seeded], "sqeuclidean") / _BANDWIDTH**2
    densities = unlike**-_TAIL @ (counts[seeded] / counts.sum(axis=0))
    return densities / (densities.sum(axis=1, keepdims=True) + _LEAST_RESEMBLANCE)


def _divide(points: Array, seeds: Array) -> Array:
    """Share a superpixel among its seeds' labels, by distance over count.

    ``points`` (n_pixels, 2) are its pixels. ``seeds`` and the result are (n_pixels,).
    """
    names, counts = np.unique(seeds[seeds >= 0], return_counts=True)
    distances = [KDTree(points[seeds == name]).query(points)[0] for name in names]
    return names[np.argmin(distances / counts[:, None], axis=0)]
