"""Finding and scoring the splits of nodes."""

from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sklearn_mgmm._gaussian._density import mirror
from sklearn_mgmm._runtime import Array, readonly, thread_map
from sklearn_mgmm._sampling import strided_sample
from sklearn_mgmm.tree._criteria import Criterion, score_splits
from sklearn_mgmm.tree._gibbs import CHAIN_ROWS, find_split, row_statistics

# A node can estimate two covariances on one axis for each this many of its rows, and
# the sampler's few rows on no more axes than this. In more, it would split on noise.
_ROWS_PER_AXIS = 32
_MOST_AXES = 12
# In so few columns, a projection costs more time than it saves.
_FEW_COLUMNS = 6
_POWER_ITERATIONS = 3
# With fewer values in a batch of nodes, threads mostly wait for the interpreter.
_THREAD_VALUES = 2**17


class Sampler(NamedTuple):
    """How hard the Gibbs sampler tries to split a node."""

    n_init: int
    n_sweeps: int


@dataclass(eq=False)
class Node:
    # The children of node p are 2p and 2p + 1. That number seeds the node's chain, so
    # its split does not depend on when, or on which thread, it is tried.
    path: int
    rows: Array
    weights: Array
    gain: float = 0.0
    cost: float = 0.0
    children: tuple["Node", ...] = ()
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
            children.append(Node(path, self.rows.take(kept), weights.take(kept)))
        self.children = tuple(children)


class _Split(NamedTuple):
    """What a node's split is scored by."""

    pair: Array  # (2, d + 1, d + 1), the lower triangles of the children's statistics
    entropy: float  # of the labels
    noise: Array  # (d,), of the columns that were split


@dataclass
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
        Whether to split a node on as many of its axes as its rows can estimate.
    trial_rows : float, optional
        A node of more rows than this is split only if that pays.
    max_depth : int, optional
        No node of this depth is split.
    """

    Z: Array
    noise: Array
    sampler: Sampler
    criterion: Criterion
    seed: int
    n_jobs: int | None
    crisp: bool = False
    project: bool = False
    trial_rows: float = np.inf
    max_depth: int | None = None

    def try_splits(self, batch: list[Node]) -> None:
        """Give each node that can be split its children, gain and cost."""
        for node in batch:
            node.tried = True
        if not len(self.noise):  # No column varies, so the rows differ only in gaps.
            return
        nodes = [n for n in batch if len(n.rows) > 1 and n.depth != self.max_depth]
        nodes.sort(key=lambda node: -len(node.rows))  # so that threads end together
        n_values = sum(len(node.rows) for node in nodes) * len(self.noise)
        splits = thread_map(
            self._split, nodes, self.n_jobs if n_values > _THREAD_VALUES else None
        )
        by_width: dict[int, dict[Node, _Split]] = defaultdict(dict)
        for node, split in zip(nodes, splits, strict=True):
            by_width[len(split.noise)][node] = split
        for alike in by_width.values():
            self._score(alike)

    def _score(self, splits: dict[Node, _Split]) -> None:
        """Score splits that were made on the same number of axes."""
        pairs, entropies, noises = map(np.array, zip(*splits.values(), strict=True))
        name, penalty, _ = self.criterion
        gains, costs = score_splits(mirror(pairs), entropies, noises, name)
        # A new leaf also has a mean on each other axis, which costs about a nat.
        costs += len(self.noise) - noises.shape[1]
        for node, gain, cost in zip(
            splits, gains.tolist(), costs.tolist(), strict=True
        ):
            node.gain = gain
            node.cost = cost
            if gain > penalty * cost:
                node.margin = gain - penalty * cost
            elif len(node.rows) <= self.trial_rows:  # These come last, by their gain.
                node.margin = -1 / (1 + max(gain, 0))

    def _split(self, node: Node) -> _Split:
        """Give a node its children, and return what their split is scored by."""
        table = self.Z
        rows = node.rows
        noise = self.noise
        n_axes = min(max(len(rows) // _ROWS_PER_AXIS, 2), _MOST_AXES)
        if self.project and len(noise) > max(n_axes, _FEW_COLUMNS):
            table, noise = _project(table[rows], noise, n_axes)
            rows = np.arange(len(rows))
        table = readonly(table)
        pair, entropy, first = find_split(
            table,
            rows,
            node.weights,
            np.concatenate([[0.0], noise]),
            self.sampler.n_init,
            self.sampler.n_sweeps,
            not self.crisp,
            hash((self.seed, node.path)),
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


def _project(rows: Array, noise: Array, n_axes: int) -> tuple[Array, Array]:
    """Keep the most bimodal columns of some rows, and their principal axes.

    Return the projection (n_rows, n_axes) of ``rows`` (n_rows, d), and the measurement
    variance along each of its axes.
    """
    sample = strided_sample(rows, 4 * CHAIN_ROWS)
    sample = sample - sample.mean(axis=0)
    squares = sample * sample
    variances = squares.mean(axis=0) + noise
    # Pearson's inequality: kurtosis less squared skewness is least for two points.
    blur = noise / variances
    squares /= variances
    kurtosis = (squares * squares).mean(axis=0) + blur * (6 - 3 * blur)
    skewness = (squares * sample).mean(axis=0) / np.sqrt(variances)
    bimodal = np.argsort(kurtosis - skewness**2)[: min(n_axes - 1, 2)]

    n_principal = n_axes - len(bimodal)
    principal = sample[np.arange(n_principal) * len(sample) // n_principal].T
    for _ in range(_POWER_ITERATIONS):
        principal = sample.T @ (sample @ principal) / (len(sample) * variances.max())
    columns = np.arange(len(noise))[:, None] == bimodal
    axes = np.linalg.qr(np.hstack([columns, principal]))[0]
    return rows @ axes, noise @ axes**2
