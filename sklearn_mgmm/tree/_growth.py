"""Best-first growth of the tree."""

import threading
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from sklearn.utils import Bunch

from sklearn_mgmm._gaussian._density import mirror
from sklearn_mgmm._gaussian._moments import Gaussians
from sklearn_mgmm._runtime import Array, readonly, thread_map
from sklearn_mgmm._sampling import strided_sample
from sklearn_mgmm.tree._criteria import score_splits
from sklearn_mgmm.tree._gibbs import (
    CHAIN_ROWS,
    find_split,
    keep_positive,
    row_statistics,
)
from sklearn_mgmm.tree._nodes import LEAF, best_first, build_tree
from sklearn_mgmm.tree._settings import Settings

# The sampler's few rows cannot estimate two covariances in more columns than this.
# Before refinement it splits a projection of a wider table.
_MAX_COLUMNS = 12
# With fewer values in a batch of nodes, threads mostly wait for the interpreter.
_THREAD_VALUES = 2**17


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


class Growth(NamedTuple):
    """Grown trees."""

    splits: list[_Node]  # in the order that they were made
    leaves: list[_Node]
    statistics: Array  # (n_leaves, d + 1, d + 1)
    groups: Array  # (n_rows,), a leaf for each row


def grow(
    Z: Array,
    weights: Array,
    groups: list[Array],
    noise: Array,
    settings: Settings,
    *,
    crisp: bool = False,
) -> Growth:
    """Grow a tree from each group of standardised rows, the best split first.

    Rows go to a child by a draw from their posterior, which leaves a true cluster
    Gaussian, so that it splits no further. With ``crisp`` they go to the more probable
    child. That cuts tails off, but gives more compact leaves under a tight limit.
    """
    Z = readonly(Z)
    least = settings.least_leaves
    most = settings.most_leaves
    logistic = np.random.default_rng(settings.seed).logistic(size=32 * CHAIN_ROWS)
    roots = [_Node(len(groups) + i, g, weights[g]) for i, g in enumerate(groups)]

    def margin(node: _Node) -> float:
        if not node.children:
            return -np.inf
        # Splits that do not pay come last, in order of gain.
        profit = node.gain - settings.split_penalty * node.cost
        return profit if profit > 0 else -1 / (1 + max(node.gain, 0))

    batch = roots if len(roots) < most else []
    splits: list[_Node] = []
    while batch:
        _try_splits(batch, Z, noise, logistic, settings, crisp)
        splits = list(best_first(roots, margin, lambda n: n.children, least, most))
        # The children of the last split that the limit allows cannot be split.
        n_leaves = len(roots) + len(splits)
        open_splits = splits[:-1] if n_leaves == most else splits
        batch = [c for node in open_splits for c in node.children if not c.tried]
        # The later of these may yet be pushed out by children of the earlier.
        settled = n_leaves - 1 - len(batch) // 2
        batch = batch[: 2 * max((most - settled + 1) // 2, 1)]

    nodes = [*roots, *(c for node in splits for c in node.children)]
    made = set(splits)
    leaves = [node for node in nodes if node not in made]
    labels = np.zeros(len(Z), np.intp)
    for label, leaf in enumerate(leaves):
        labels[leaf.rows] = label
    lower = np.array([row_statistics(Z, leaf.rows, leaf.weights) for leaf in leaves])
    return Growth(splits, leaves, mirror(lower), labels)


def as_tree(growth: Growth, leaves: Gaussians) -> Bunch:
    """Return what grew from a single group as node arrays."""
    splits = growth.splits
    nodes = [*(splits or growth.leaves)[:1], *(c for s in splits for c in s.children)]
    children = {node: (2 * i + 1, 2 * i + 2) for i, node in enumerate(splits)}
    pairs = np.array([children.get(node, (LEAF, LEAF)) for node in nodes])
    gain, cost = np.array([(node.gain, node.cost) for node in nodes]).T
    return build_tree(pairs, gain, cost, leaves)


def _try_splits(
    batch: list[_Node],
    Z: Array,
    noise: Array,
    logistic: Array,
    settings: Settings,
    crisp: bool,
) -> None:
    """Find and score the best split of each node."""
    streams = threading.local()
    projected = settings.refine and Z.shape[1] > _MAX_COLUMNS

    def search(node: _Node) -> tuple[_Node, Array, float, Array] | None:
        node.tried = True
        depth = node.path.bit_length() - 1
        if len(node.rows) < 2 or (not settings.refine and depth == settings.max_depth):
            return None
        table = Z
        rows = node.rows
        errors = noise
        if projected:
            table, errors = _project(Z[rows], noise)
            rows = np.arange(len(rows))
        pair, entropy, first = find_split(
            table,
            rows,
            node.weights,
            np.append(0.0, errors),
            settings.n_init,
            settings.n_sweeps,
            not crisp,
            logistic,
            _generator(streams, settings.seed, node.path),
        )
        halves = [keep_positive(node.rows, w) for w in (first, node.weights - first)]
        if min(pair[0, 0, 0], pair[1, 0, 0]) < 0.5 or not all(
            len(h[0]) for h in halves
        ):
            # The sampler has emptied a class, but a split may be needed for the count.
            sides = slice(len(rows) // 2), slice(len(rows) // 2, None)
            halves = [(node.rows[side], node.weights[side]) for side in sides]
            pair = np.array(
                [row_statistics(table, rows[s], node.weights[s]) for s in sides]
            )
            entropy = 0.0
        node.children = tuple(
            _Node(2 * node.path + side, *half) for side, half in enumerate(halves)
        )
        return node, pair, entropy, errors

    longest_first = sorted(batch, key=lambda node: -len(node.rows))
    large = sum(len(node.rows) for node in batch) * Z.shape[1] > _THREAD_VALUES
    n_jobs = settings.n_jobs if large else None
    found = list(filter(None, thread_map(search, longest_first, n_jobs)))
    if found:
        nodes, pairs, entropies, errors = zip(*found, strict=True)
        scores = score_splits(
            mirror(np.array(pairs)),
            np.array(entropies),
            np.array(errors),
            settings.criterion,
        )
        for node, gain, cost in zip(nodes, *scores, strict=True):
            node.gain = float(gain)
            node.cost = float(cost)


def _project(rows: Array, noise: Array) -> tuple[Array, Array]:
    """Keep the principal axes of some rows, and their two most bimodal columns."""
    sample = strided_sample(rows, 4 * CHAIN_ROWS)
    sample = sample - sample.mean(axis=0)
    covariance = sample.T @ sample / len(sample) + np.diag(noise)
    # Pearson's inequality: kurtosis less squared skewness is least for two points.
    unit = sample / np.sqrt(covariance.diagonal())
    blur = noise / covariance.diagonal()
    squares = unit * unit
    kurtosis = (squares * squares).mean(axis=0) + blur * (6 - 3 * blur)
    bimodal = np.argsort(kurtosis - (squares * unit).mean(axis=0) ** 2)[:2]
    principal = np.linalg.eigh(covariance)[1][:, : 1 - _MAX_COLUMNS : -1]
    axes = np.linalg.qr(np.hstack([np.eye(len(noise))[:, bimodal], principal]))[0]
    return readonly(rows @ axes), noise @ axes**2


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
