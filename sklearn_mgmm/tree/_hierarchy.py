"""The tree over refined leaves, built from the bottom up."""

import numpy as np
from scipy.special import entr
from sklearn.utils import Bunch

from sklearn_mgmm._gaussian._density import whiten
from sklearn_mgmm._gaussian._merge import log_volumes
from sklearn_mgmm._gaussian._moments import Gaussians, to_statistics
from sklearn_mgmm._runtime import Array
from sklearn_mgmm.tree._nodes import LEAF, build_tree, node_gaussians

# Draws from each of two Gaussians that measure their overlap.
_N_DRAWS = 256


def join_leaves(
    leaves: Gaussians, levels: Array, costs: Array, max_depth: int | None
) -> Bunch:
    """Merge the pair that loses least likelihood, until one node is left.

    The weights of ``leaves`` are counts, and ``costs`` (n_leaves,) is what each was
    charged. ``levels`` (n_leaves, n_levels) holds their probabilities of categories.
    A split costs the mean charge of the leaves below it.
    """
    n_leaves = len(costs)
    merges = _agglomerate(leaves, levels, max_depth)
    # Parents must precede their children, so the merges are numbered in reverse.
    number = np.append(
        np.arange(n_leaves) + n_leaves - 1, np.arange(n_leaves - 1)[::-1]
    )
    children = np.vstack([number[merges[::-1]], np.full((n_leaves, 2), LEAF)])
    totals = np.zeros((len(number), 2))  # each node's summed cost, and its leaves
    totals[:n_leaves, 0] = costs
    totals[:n_leaves, 1] = 1
    for step, pair in enumerate(merges):
        totals[n_leaves + step] = totals[pair].sum(axis=0)
    cost = np.empty(len(number))
    cost[number] = totals[:, 0] / totals[:, 1]

    tree = build_tree(children, np.zeros(len(number)), cost, leaves, levels)
    inner = slice(n_leaves - 1)
    # Minus the log-likelihood of each node's labelled rows, up to terms that cancel.
    volumes = tree.weight * whiten(tree.covariance)[1] / 2
    volumes += tree.weight * entr(tree.probability).sum(axis=1)
    volumes -= tree.weight * np.log(tree.weight)
    left, right = (node_gaussians(tree, side) for side in children[inner].T)
    tree.gain[inner] = volumes[inner] - volumes[children[inner]].sum(axis=1)
    # Levels that tell two nodes apart leave less doubt about the labels.
    first, second = tree.probability[children[inner].T]
    overlaps = np.exp(-np.sum((np.sqrt(first) - np.sqrt(second)) ** 2, axis=1) / 2)
    tree.gain[inner] += overlaps * _pair_entropies(left, right)
    tree.weight /= tree.weight[0]
    return tree


def _pair_entropies(first: Gaussians, second: Gaussians) -> Array:
    """Estimate the summed entropy of the labels in each mixture of two Gaussians.

    The weights are counts. Component k of ``first`` is mixed with component k of
    ``second``, and the result has the shape (n_pairs,).
    """
    draws = np.random.default_rng(0).standard_normal((first.means.shape[1], _N_DRAWS))
    draws[:, 1::2] = -draws[:, ::2]  # antithetic pairs
    entropies = np.zeros(len(first.weights))
    for own, other in [(first, second), (second, first)]:
        inverse, log_det = whiten(own.covariances)
        other_inverse, other_log_det = whiten(other.covariances)
        rows = (own.means - other.means)[..., None] + np.linalg.inv(inverse) @ draws
        distances = (draws**2).sum(axis=0) - ((other_inverse @ rows) ** 2).sum(axis=1)
        odds = np.log(other.weights / own.weights) + (log_det - other_log_det) / 2
        row_entropies = np.logaddexp(0, odds[:, None] + distances / 2)
        entropies += own.weights * row_entropies.mean(axis=1)
    return entropies


def _agglomerate(leaves: Gaussians, levels: Array, max_depth: int | None) -> Array:
    """Return the merges (n_leaves - 1, 2), of which merge i makes ``n_leaves + i``.

    A merge is passed over if the tree could then no longer keep within ``max_depth``.
    """
    n_leaves = len(leaves.weights)
    nodes = np.arange(n_leaves)
    statistics = to_statistics(leaves)
    counts = levels * leaves.weights[:, None]
    costs = np.full((n_leaves, n_leaves), np.inf)

    def misfits(first: Array, second: Array) -> Array:
        """Return minus the log-likelihood of pairs, up to terms that cancel."""
        found = log_volumes(statistics, first, second)
        totals = statistics[first, 0, 0] + statistics[second, 0, 0]
        for level in counts.T:
            found += totals * entr((level[first] + level[second]) / totals)
        return found

    volumes = misfits(nodes, nodes) / 2

    def compare(first: Array, second: Array) -> None:
        together = misfits(first, second)
        found = np.fmin(together - volumes[first] - volumes[second], 1e300)
        costs[first, second] = found
        costs[second, first] = found

    compare(*np.triu_indices(n_leaves, 1))
    nearest = costs.argmin(axis=1)
    # A subtree of height h fills 2**h places at the deepest level (Kraft's inequality).
    widths = [1] * n_leaves
    merges: list[Array] = []
    depth = n_leaves if max_depth is None else min(max_depth, n_leaves)
    spare = 2**depth - n_leaves
    while len(merges) < n_leaves - 1:
        a = costs[np.arange(n_leaves), nearest].argmin()
        b = nearest[a]
        loss = costs[a, b]
        costs[a, b] = np.inf
        costs[b, a] = np.inf
        waste = abs(widths[a] - widths[b])
        if waste <= spare:
            spare -= waste
            merges.append(nodes[[a, b]])
            nodes[a] = n_leaves + len(merges) - 1
            nodes[b] = LEAF
            widths[a] = 2 * max(widths[a], widths[b])
            statistics[a] += statistics[b]
            counts[a] += counts[b]
            volumes[a] += volumes[b] + loss
            costs[b] = np.inf
            costs[:, b] = np.inf
            others = np.flatnonzero((nodes != LEAF) & (nodes != nodes[a]))
            compare(np.full(len(others), a), others)
        stale = (nodes != LEAF) & ((nearest == a) | (nearest == b))
        nearest[stale] = costs[stale].argmin(axis=1)
        nearest[b] = costs[b].argmin()
    return np.array(merges, np.intp).reshape(-1, 2)
