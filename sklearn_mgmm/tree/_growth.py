"""Best-first growth of the tree."""

import threading
from dataclasses import dataclass
from operator import attrgetter
from typing import NamedTuple

import numpy as np
from sklearn.utils import Bunch

from sklearn_mgmm._gaussian._density import mirror
from sklearn_mgmm._gaussian._moments import Gaussians
from sklearn_mgmm._runtime import Array, readonly, thread_map
from sklearn_mgmm._sampling import strided_sample
from sklearn_mgmm.tree._criteria import Criterion, score_splits
from sklearn_mgmm.tree._gibbs import (
    CHAIN_ROWS,
    find_split,
    row_statistics,
)
from sklearn_mgmm.tree._nodes import LEAF, best_first, build_tree

# The sampler's few rows cannot estimate two covariances in more columns than this.
# Before refinement it splits a projection of a wider table.
_MAX_COLUMNS = 12
# With fewer values in a batch of nodes, threads mostly wait for the interpreter.
_THREAD_VALUES = 2**17


class Sampler(NamedTuple):
    """How hard the Gibbs sampler tries to split a node."""

    n_init: int
    n_sweeps: int


@dataclass(eq=False)
class _Node:
    # The children of node p are 2p and 2p + 1. That number seeds the node's chain, so
    # its split does not depend on when, or on which thread, it is tried.
    path: int
    rows: Array
    weights: Array
    gain: float = 0.0
    cost: float = 0.0
    children: tuple["_Node", ...] = ()
    tried: bool = False
    margin: float = -np.inf  # the priority of its split; positive if that pays

    @property
    def depth(self) -> int:
        return self.path.bit_length() - 1

    def divide(self, first: Array) -> None:
        """Give the weights ``first`` (n_rows,) to one child, the rest to the other."""
        children = []
        for side, weights in enumerate([first, self.weights - first]):
            (kept,) = (weights > 0).nonzero()
            path = 2 * self.path + side
            children.append(_Node(path, self.rows.take(kept), weights.take(kept)))
        self.children = tuple(children)


class Growth(NamedTuple):
    """Grown trees."""

    splits: list[_Node]  # in the order that they were made
    leaves: list[_Node]
    statistics: Array  # (n_leaves, d + 1, d + 1)
    groups: Array  # (n_rows,), a leaf for each row


class _Split(NamedTuple):
    """What a node's split is scored by."""

    pair: Array  # (2, d + 1, d + 1), the lower triangles of the children's statistics
    entropy: float  # of the labels
    noise: Array  # (d,), of the columns that were split


class Splitter:
    """Finds and scores the splits of nodes.

    Parameters
    ----------
    Z : ndarray of shape (n_rows, d)
        Standardised rows without gaps.
    noise : ndarray of shape (d,)
        The measurement variances.
    sampler : Sampler
        The effort for each node.
    criterion : Criterion
        What a split gains and costs.
    seed : int
        With a node's place in the tree, it seeds that node's chain.
    n_jobs : int or None
        The number of threads.
    crisp : bool, default=False
        By default a row goes to a child by a draw from its posterior. That leaves a
        true cluster Gaussian, so it splits no further. If True, a row goes to the more
        probable child, which cuts tails off but gives more compact leaves.
    project : bool, default=False
        Whether to split a wide table on a few of each node's axes.
    max_depth : int, optional
        No node of this depth is split.
    """

    def __init__(
        self,
        Z: Array,
        noise: Array,
        sampler: Sampler,
        criterion: Criterion,
        *,
        seed: int,
        n_jobs: int | None,
        crisp: bool = False,
        project: bool = False,
        max_depth: int | None = None,
    ) -> None:
        self.Z = readonly(Z)
        self.criterion = criterion
        self._noise = noise
        self._sampler = sampler
        self._seed = seed
        self._n_jobs = n_jobs
        self._crisp = crisp
        self._project = project and Z.shape[1] > _MAX_COLUMNS
        self._max_depth = max_depth
        self._logistic = np.random.default_rng(seed).logistic(size=32 * CHAIN_ROWS)
        self._streams = threading.local()

    def try_splits(self, batch: list[_Node]) -> None:
        """Give each node that can be split its children, gain and cost."""
        for node in batch:
            node.tried = True
        nodes = [n for n in batch if len(n.rows) > 1 and n.depth != self._max_depth]
        if not nodes:
            return
        nodes.sort(key=lambda node: -len(node.rows))  # so that threads end together
        n_values = sum(len(node.rows) for node in nodes) * self.Z.shape[1]
        n_jobs = self._n_jobs if n_values > _THREAD_VALUES else None
        splits = thread_map(self._split, nodes, n_jobs)
        pairs, entropies, noises = map(np.array, zip(*splits, strict=True))
        gains, costs = score_splits(
            mirror(pairs), entropies, noises, self.criterion.name
        )
        for node, gain, cost in zip(nodes, gains.tolist(), costs.tolist(), strict=True):
            node.gain = gain
            node.cost = cost
            net_gain = gain - self.criterion.penalty * cost
            if net_gain > 0:
                node.margin = net_gain
            else:  # Splits that do not pay come last, in order of gain.
                node.margin = -1 / (1 + max(gain, 0))

    def _split(self, node: _Node) -> _Split:
        """Give a node its children, and return what their split is scored by."""
        table = self.Z
        rows = node.rows
        noise = self._noise
        if self._project:
            table, noise = _project(self.Z[rows], noise)
            rows = np.arange(len(rows))
        pair, entropy, first = find_split(
            table,
            rows,
            node.weights,
            np.concatenate([[0.0], noise]),
            self._sampler.n_init,
            self._sampler.n_sweeps,
            not self._crisp,
            self._logistic,
            self._generator(node.path),
        )
        node.divide(first)
        left, right = node.children
        both_have_rows = len(left.rows) > 0 and len(right.rows) > 0
        if both_have_rows and min(pair[0, 0, 0], pair[1, 0, 0]) >= 0.5:
            return _Split(pair=pair, entropy=entropy, noise=noise)
        # The sampler has emptied a class. A given number of leaves may still need a
        # split, so the rows are halved.
        is_left = np.arange(len(rows)) < len(rows) // 2
        node.divide(np.where(is_left, node.weights, 0))
        halves = [
            row_statistics(table, rows[half], node.weights[half])
            for half in (is_left, ~is_left)
        ]
        return _Split(pair=np.array(halves), entropy=0.0, noise=noise)

    def _generator(self, path: int) -> np.random.Generator:
        """Return this thread's generator, rewound to the start of a node's own stream.

        Handing Numba a new generator would take longer than splitting a small node.
        """
        streams = self._streams
        if not hasattr(streams, "rng"):
            streams.rng = np.random.Generator(np.random.Philox(0))
            streams.start = streams.rng.bit_generator.state
        streams.start["state"]["key"][:] = self._seed, hash(path)
        streams.rng.bit_generator.state = streams.start
        return streams.rng


def grow(
    splitter: Splitter, weights: Array, groups: list[Array], least: int, most: int
) -> Growth:
    """Grow a tree from each group of rows, the best split first.

    Parameters
    ----------
    splitter : Splitter
        It holds the rows.
    weights : ndarray of shape (n_rows,)
        Their weights.
    groups : list of ndarrays
        The row numbers of each root.
    least, most : int
        Splits are made until there are ``least`` leaves in all, and then while they
        pay, up to ``most``.
    """
    roots = [_Node(len(groups) + i, g, weights[g]) for i, g in enumerate(groups)]
    margin = attrgetter("margin")
    children = attrgetter("children")
    # Nodes are tried in batches, and the order of the splits is then worked out anew.
    batch = roots if len(roots) < most else []
    splits: list[_Node] = []
    while batch:
        splitter.try_splits(batch)
        splits = list(best_first(roots, margin, children, least, most))
        n_leaves = len(roots) + len(splits)
        # The children of the last split that the limit allows cannot be split.
        open_splits = splits[:-1] if n_leaves == most else splits
        batch = [c for node in open_splits for c in node.children if not c.tried]
        # Near the limit, the children of the first splits may displace the later
        # splits. So the children of those wait for another round.
        n_settled = n_leaves - 1 - len(batch) // 2
        batch = batch[: 2 * max((most - n_settled + 1) // 2, 1)]

    nodes = [*roots, *(c for node in splits for c in node.children)]
    made = set(splits)
    leaves = [node for node in nodes if node not in made]
    labels = np.zeros(len(weights), np.intp)
    for label, leaf in enumerate(leaves):
        labels[leaf.rows] = label
    lower = [row_statistics(splitter.Z, leaf.rows, leaf.weights) for leaf in leaves]
    statistics = mirror(np.array(lower))
    return Growth(splits=splits, leaves=leaves, statistics=statistics, groups=labels)


def as_tree(growth: Growth, leaves: Gaussians) -> Bunch:
    """Return what grew from a single group as node arrays."""
    splits = growth.splits
    root = splits[0] if splits else growth.leaves[0]
    nodes = [root, *(c for s in splits for c in s.children)]
    children = {node: (2 * i + 1, 2 * i + 2) for i, node in enumerate(splits)}
    pairs = np.array([children.get(node, (LEAF, LEAF)) for node in nodes])
    gain, cost = np.array([(node.gain, node.cost) for node in nodes]).T
    return build_tree(pairs, gain, cost, leaves)


def _project(rows: Array, noise: Array) -> tuple[Array, Array]:
    """Keep the principal axes of some rows, and their two most bimodal columns.

    Return the projection (n_rows, _MAX_COLUMNS) of ``rows`` (n_rows, d), and the
    measurement variance along each of its axes.
    """
    sample = strided_sample(rows, 4 * CHAIN_ROWS)
    sample = sample - sample.mean(axis=0)
    covariance = sample.T @ sample / len(sample) + np.diag(noise)
    # Pearson's inequality: kurtosis less squared skewness is least for two points.
    unit = sample / np.sqrt(covariance.diagonal())
    blur = noise / covariance.diagonal()
    squares = unit * unit
    kurtosis = (squares * squares).mean(axis=0) + blur * (6 - 3 * blur)
    skewness = (squares * unit).mean(axis=0)
    bimodal = np.argsort(kurtosis - skewness**2)[:2]
    # The last _MAX_COLUMNS - 2 eigenvectors, the greatest first.
    principal = np.linalg.eigh(covariance)[1][:, : 1 - _MAX_COLUMNS : -1]
    axes = np.linalg.qr(np.hstack([np.eye(len(noise))[:, bimodal], principal]))[0]
    return readonly(rows @ axes), noise @ axes**2
