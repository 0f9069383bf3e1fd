"""The evidence for a valley in the rows between neighbouring leaves."""

import numpy as np

from sklearn_mgmm._gaussian._density import Whitened, squared_distances
from sklearn_mgmm._runtime import Array
from sklearn_mgmm.cluster._graph import NeighborGraph

# Rows are counted at these places on the way from one mean to the other, in a window
# that reaches this share of the way to each side.
_PLACES = np.linspace(0, 1, 9)
_REACH = 0.2
# Leaves with a smaller weight of links than this are not neighbours.
_LEAST_LINKS = 0.01


def find_valleys(
    graph: NeighborGraph, leaves: Whitened, proba: Array, links: Array
) -> Array:
    """Return ``valley_score`` for each two neighbouring leaves, and NaN for others.

    The result is symmetric, of shape (n_leaves, n_leaves).

    Parameters
    ----------
    graph : NeighborGraph
        The rows.
    leaves : Whitened
        The leaves, in its columns.
    proba : ndarray of shape (n_rows, n_leaves)
        Their responsibilities.
    links : ndarray of shape (n_leaves, n_leaves)
        The weight of the links between each two.
    """
    linked = links >= _LEAST_LINKS
    labels = proba.argmax(axis=1)
    distances = squared_distances(graph.dithered, leaves)
    scores = np.full(links.shape, np.nan)
    for a, b in np.argwhere(np.triu(linked, 1)):
        near = linked[a] & linked[b]
        near[[a, b]] = True
        rows = np.flatnonzero(near[labels])
        gap = leaves.means[b] - leaves.means[a]
        fisher = np.linalg.solve(leaves.covariances[a] + leaves.covariances[b], gap)
        separation = fisher @ gap + 1e-9
        places = (graph.dithered[rows] - leaves.means[a]) @ fisher / separation

        # A third leaf may hold the rows between the two, which is no valley. So rows
        # also count if they lie as near to the axis as the two leaves' own do.
        counts = proba[rows, a] + proba[rows, b]
        along = places.clip(0, 1)
        off_axis = (1 - along) * distances[a, rows] + along * distances[b, rows]
        off_axis -= 2 * separation * (along * (1 - along) + (places - along) ** 2)
        own = off_axis[counts > 0.5]
        if len(own):
            counts[off_axis < np.median(own)] = 1
        scores[a, b] = valley_score(places, counts)
        scores[b, a] = scores[a, b]
    return scores


def valley_score(places: Array, counts: Array) -> float:
    """Return the depth of the deepest valley in the rows between two means.

    ``places`` (n_rows,) are 0 at one mean and 1 at the other, and ``counts`` (n_rows,)
    are the rows' weights. The depth is the root of the count at the lesser peak, less
    that at the trough. The root of a Poisson count has a standard error of a half,
    whatever its size.
    """
    heights = counts @ (abs(places[:, None] - _PLACES) < _REACH)
    before = np.maximum.accumulate(heights)
    after = np.maximum.accumulate(heights[::-1])[::-1]
    peaks = np.minimum(before, after)
    return float(np.max(np.sqrt(peaks) - np.sqrt(heights)))
