"""Best-first growth of the tree."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.sparse import csc_array, vstack
from sklearn.utils import Bunch

from sklearn_mgmm._gaussian._density import mirror, posterior
from sklearn_mgmm._gaussian._moments import from_statistics
from sklearn_mgmm._runtime import Array, blocks, readonly, thread_map
from sklearn_mgmm.tree._criteria import score_leaves, score_splits
from sklearn_mgmm.tree._gibbs import (
    CHAIN_ROWS,
    find_split,
    keep_positive,
    row_statistics,
)
from sklearn_mgmm.tree._nodes import LEAF, best_first, build_tree, graft, node_gaussians

# Regrowth holds this many responsibilities at a time, and drops those below this.
_BLOCK_VALUES = 2**21
_LEAST_SHARE = 1e-5


class Settings(NamedTuple):
    """The parameters of a fit, as ``MGMMTree`` documents them."""

    split_penalty: float
    criterion: str
    max_leaf_nodes: int | None
    max_depth: int | None
    refine: bool
    n_init: int
    n_sweeps: int
    max_iter: int
    tol: float
    n_jobs: int | None
    verbose: int
    seed: int


@dataclass(eq=False)
class _Node:
    # The turns from the root, in binary after a leading 1. They seed the node's chain,
    # so its split does not depend on when, or on which thread, it is tried.
    path: int
    rows: Array
    weights: Array
    gain: float = 0.0
    cost: float = 0.0
    children: tuple["_Node", ...] = ()
    tried: bool = False


def grow(
    Z: Array, weights: Array, noise: Array, settings: Settings, *, crisp: bool = False
) -> tuple[Bunch, Array]:
    """Grow a tree on standardised rows. Return it, and a leaf for each row.

    Rows go to a child by a draw from their posterior, which leaves a true cluster
    Gaussian, so that it splits no further. With ``crisp`` they go to the more probable
    child. That cuts tails off, but gives more compact leaves under a tight limit.
    """
    Z, limit = readonly(Z), settings.max_leaf_nodes
    logistic = _logistic_pool(settings.seed)
    root = _Node(1, np.arange(len(Z)), np.array(weights))

    def margin(node: _Node) -> float:
        return node.gain - settings.split_penalty * node.cost

    batch = [root] if limit != 1 else []
    splits: list[_Node] = []
    while batch:
        _try_splits(batch, Z, noise, logistic, settings, score_splits, crisp)
        splits = list(best_first(root, margin, lambda node: node.children, limit))
        # The children of the last split that the limit allows cannot be split.
        open_splits = splits[:-1] if len(splits) + 1 == limit else splits
        batch = [c for node in open_splits for c in node.children if not c.tried]
        if limit is not None:
            # The later of these may yet be pushed out by children of the earlier.
            settled = len(splits) - len(batch) // 2
            batch = batch[: 2 * max((limit - settled + 1) // 2, 1)]

    nodes = [root, *(child for node in splits for child in node.children)]
    first_child = {node: 2 * i + 1 for i, node in enumerate(splits)}
    children = np.array(
        [
            (first_child[node], first_child[node] + 1)
            if node in first_child
            else (LEAF, LEAF)
            for node in nodes
        ]
    )
    leaves = [node for node in nodes if node not in first_child]
    groups = np.empty(len(Z), np.intp)
    for label, leaf in enumerate(leaves):
        groups[leaf.rows] = label
    gain, cost = np.array([(node.gain, node.cost) for node in nodes]).T
    return build_tree(
        children, gain, cost, from_statistics(_sums(Z, leaves), noise)
    ), groups


def regrow(
    tree: Bunch, Z: Array, weights: Array, noise: Array, settings: Settings
) -> Bunch | None:
    """Split once more the refined leaves for which that pays, if there are any.

    A row of clusters can look like one Gaussian until EM has taken its ends away.
    """
    leaves = node_gaussians(tree, tree.leaves)
    found = []
    for block in blocks(len(Z), _BLOCK_VALUES // len(tree.leaves) + 1):
        proba = posterior(Z[block], leaves, settings.n_jobs, proba=True)[1]
        proba[proba < _LEAST_SHARE] = 0
        found.append(csc_array(proba * weights[block, None]))
    shares = vstack(found, format="csc")
    rows = np.split(shares.indices.astype(np.intp), shares.indptr[1:-1])
    masses = np.split(shares.data, shares.indptr[1:-1])
    # A path of the right depth, with the node's number for turns, is as good a seed.
    paths = [2**depth + n % 2**depth for n, depth in enumerate(tree.depth.tolist())]
    nodes = list(map(_Node, [paths[n] for n in tree.leaves], rows, masses))
    Z = readonly(Z)
    score = partial(score_leaves, tol=settings.tol)
    _try_splits(nodes, Z, noise, _logistic_pool(settings.seed), settings, score)

    gain, cost = np.array([(node.gain, node.cost) for node in nodes]).T
    margins = gain - settings.split_penalty * cost
    room = (settings.max_leaf_nodes or 2 * len(nodes)) - len(nodes)
    chosen = np.argsort(-margins, kind="stable")[: min(room, (margins > 0).sum())]
    if not len(chosen):
        return None
    new = _sums(Z, [child for label in chosen for child in nodes[label].children])
    children = from_statistics(new, noise)._replace(weights=new[:, 0, 0] / shares.sum())
    return graft(tree, chosen, gain[chosen], cost[chosen], children)


def _logistic_pool(seed: int) -> Array:
    return np.random.default_rng(seed).logistic(size=32 * CHAIN_ROWS)


def _sums(Z: Array, nodes: list[_Node]) -> Array:
    return mirror(
        np.array([row_statistics(Z, node.rows, node.weights) for node in nodes])
    )


def _try_splits(
    batch: list[_Node],
    Z: Array,
    noise: Array,
    logistic: Array,
    settings: Settings,
    score: Callable[[Array, Array, Array, str], tuple[Array, Array]],
    crisp: bool = False,
) -> None:
    """Find and score the best split of each node."""
    padded_noise, streams = np.append(0.0, noise), threading.local()

    def search(node: _Node) -> tuple[_Node, Array, float] | None:
        node.tried = True
        if len(node.rows) < 2 or node.path.bit_length() - 1 == settings.max_depth:
            return None
        pair, entropy, first = find_split(
            Z,
            node.rows,
            node.weights,
            padded_noise,
            int(settings.n_init),
            int(settings.n_sweeps),
            not crisp,
            logistic,
            _generator(streams, settings.seed, node.path),
        )
        node.children = tuple(
            _Node(2 * node.path + side, *keep_positive(node.rows, weights))
            for side, weights in enumerate([first, node.weights - first])
        )
        if min(pair[:, 0, 0]) < 0.5 or not all(len(c.rows) for c in node.children):
            return None
        return node, pair, entropy

    longest_first = sorted(batch, key=lambda node: -len(node.rows))
    found = list(filter(None, thread_map(search, longest_first, settings.n_jobs)))
    if found:
        nodes, pairs, entropies = zip(*found, strict=True)
        scores = score(
            mirror(np.array(pairs)), np.array(entropies), noise, settings.criterion
        )
        for node, gain, cost in zip(nodes, *scores, strict=True):
            node.gain, node.cost = float(gain), float(cost)


def _generator(streams: threading.local, seed: int, path: int) -> np.random.Generator:
    """Return this thread's generator, rewound to the start of a node's own stream.

    Handing Numba a new generator would take longer than splitting a small node.
    """
    if not hasattr(streams, "rng"):
        streams.rng = np.random.Generator(np.random.Philox(0))
        streams.start = streams.rng.bit_generator.state
    streams.start["state"]["key"][:] = seed, hash(path)
    streams.rng.bit_generator.state = streams.start
    return streams.rng
