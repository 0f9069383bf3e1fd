"""How deep a valley the rows leave between neighbouring leaves.

The constants were chosen on the labelled tables of ``benchmarks/clusters.py``.
"""

import numpy as np
from scipy.sparse import csc_array, vstack
from scipy.sparse.csgraph import minimum_spanning_tree
from sklearn.neighbors import NearestNeighbors

from sklearn_mgmm._gaussian._density import Whitened, classify, factorize, posterior
from sklearn_mgmm._gaussian._moments import Gaussians
from sklearn_mgmm._runtime import BLOCK_VALUES, Array, blocks
from sklearn_mgmm.cluster._rows import Sample

# A leaf's neighbours are this many of the nearest, and of those it overlaps most.
_N_NEIGHBORS = 4
# Rows are counted at these places on the way from one mean to the other.
_PLACES = np.linspace(0, 1, 33)
# The counting window reaches this many standard deviations, or this share of the way.
_REACH_SD, _REACH_WAY = 0.5, 0.25
# The Poisson standard errors by which each count is given the benefit of the doubt.
_STANDARD_ERRORS = 1.5
# Few rows cannot show a valley, so the leaves' own separation counts too: this many
# nats for each e-fold of squared distance beyond the first value, and for each e-fold
# by which their overlap falls below the second.
_FAR, _DISTANCE_NATS = 14.0, 0.3
_OVERLAPPING, _OVERLAP_NATS = 0.5, 0.04
# A projection blurs a narrow gap, but rows have no nearest neighbours across it. Two
# leaves touch if this share of the smaller one's links join them, or this many, as
# across a cut through a line. Each e-fold fewer adds these nats.
_TOUCHING_SHARE, _TOUCHING_LINKS, _CONTACT_NATS = 0.03, 15, 0.3
# The nearest-neighbour graph has this many rows at most, and links from each.
_GRAPH_ROWS, _N_LINKS = 2**14, 10
# A smaller responsibility or overlap is taken as none.
_NEGLIGIBLE = 1e-3


def find_valleys(sample: Sample, n_jobs: int | None) -> tuple[Array, Array]:
    """Return pairs of leaves that connect them all, and each valley's depth in nats."""
    X, counts, leaves = sample.rows, sample.counts, sample.leaves
    n_leaves = len(leaves.weights)
    parts = []
    for block in blocks(len(X), BLOCK_VALUES // n_leaves + 1):
        proba = posterior(X[block], factorize(Whitened.of(leaves)), n_jobs, proba=True)[
            1
        ]
        parts.append(csc_array(proba * (proba > _NEGLIGIBLE)))
    shares = csc_array(vstack(parts))
    masses = csc_array(shares.multiply(counts[:, None]))
    rows, weights = (
        np.split(a, masses.indptr[1:-1]) for a in (masses.indices, masses.data)
    )
    sizes = np.maximum(masses.sum(axis=0), 1)
    shared = (shares.T @ masses).toarray()

    everyone = np.arange(n_leaves)
    distances = np.array(
        [_discriminants(leaves, np.full(n_leaves, k), everyone)[1] for k in everyone]
    )
    first, second = _neighbors(distances, shared / np.sqrt(np.outer(sizes, sizes))).T
    depths = np.zeros(len(first))
    for e, (a, b) in enumerate(zip(first, second, strict=True)):
        if distances[a, b] > _NEGLIGIBLE:  # Else they have one centre.
            axis = _discriminants(leaves, a, b)[0] / distances[a, b]
            places = (X[np.append(rows[a], rows[b])] - leaves.means[a]) @ axis
            spread = np.sqrt(leaves.covariances[[a, b]] @ axis @ axis).mean()
            reach = min(_REACH_SD * spread, _REACH_WAY)
            depths[e] = valley_depth(places, np.append(weights[a], weights[b]), reach)

    overlaps = shared[first, second] / np.minimum(sizes[first], sizes[second])
    contacts = _contacts(sample, n_jobs)[first, second]
    depths += _OVERLAP_NATS * np.log(_OVERLAPPING / (overlaps + _NEGLIGIBLE)).clip(0)
    depths += _DISTANCE_NATS * np.log((distances[first, second] / _FAR).clip(1))
    depths -= _CONTACT_NATS * np.log(contacts.clip(max=1))
    return np.column_stack([first, second]), depths


def valley_depth(places: Array, counts: Array, reach: float) -> float:
    """Return the log of the lesser peak over the least count between 0 and 1."""
    order = np.argsort(places)
    reached = np.append(0, np.cumsum(counts[order]))
    ends = np.searchsorted(places[order], [_PLACES - reach, _PLACES + reach])
    # The square root of a Poisson count has a standard error of a half.
    roots = np.sqrt(reached[ends[1]] - reached[ends[0]] + 1 / 4)
    peaks = np.minimum(
        np.maximum.accumulate(roots), np.maximum.accumulate(roots[::-1])[::-1]
    )
    ratios = (peaks - _STANDARD_ERRORS / 2) / (roots + _STANDARD_ERRORS / 2)
    return float(2 * np.log(max(ratios.max(), 1)))


def _contacts(sample: Sample, n_jobs: int | None) -> Array:
    """Return the links between each two leaves, as a share of enough to touch."""
    X = sample.rows[:: len(sample.rows) // _GRAPH_ROWS + 1]
    labels, n_leaves = (
        classify(X, factorize(Whitened.of(sample.leaves)), n_jobs),
        len(sample.leaves.weights),
    )
    # The steps of a rounded column are not gaps.
    X = X + sample.steps * np.random.default_rng(0).uniform(-0.5, 0.5, X.shape)
    links = np.zeros((n_leaves, n_leaves))
    if n_links := min(_N_LINKS, len(X) - 1):
        near = NearestNeighbors(n_neighbors=n_links).fit(X).kneighbors()[1]
        np.add.at(links, (labels[:, None], labels[near]), 1)
    totals = links.sum(axis=1) + _N_LINKS  # Pseudo-counts leave a tiny leaf in doubt.
    enough = np.minimum(_TOUCHING_SHARE * totals, _TOUCHING_LINKS)
    return (links + links.T + 1 / 2) / np.minimum.outer(enough, enough)


def _discriminants(
    leaves: Gaussians, first: Array, second: Array
) -> tuple[Array, Array]:
    """Return Fisher's axis of each pair, and its squared Mahalanobis distance."""
    gaps = leaves.means[second] - leaves.means[first]
    spreads = leaves.covariances[first] + leaves.covariances[second]
    axes = np.linalg.solve(spreads, gaps[..., None])[..., 0]
    return axes, (axes * gaps).sum(axis=-1)


def _neighbors(distances: Array, overlaps: Array) -> Array:
    """Return the pairs that are close or overlap, and enough more to connect all."""
    linked = minimum_spanning_tree(distances + 1).toarray() > 0
    for remoteness in (distances, -overlaps):
        others = np.where(np.eye(len(linked), dtype=bool), np.inf, remoteness)
        nearest = np.argsort(others, axis=1, kind="stable")[:, :_N_NEIGHBORS]
        np.put_along_axis(linked, nearest, True, axis=1)
    return np.argwhere(np.triu(linked | linked.T, 1))
