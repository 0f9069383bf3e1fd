"""Best-first growth of the tree."""

from operator import attrgetter
from typing import NamedTuple

import numpy as np
from sklearn.utils import Bunch

from sklearn_mgmm._gaussian._categorical import Levels
from sklearn_mgmm._gaussian._moments import Gaussians
from sklearn_mgmm._runtime import Array
from sklearn_mgmm.tree._nodes import LEAF, best_first, build_tree
from sklearn_mgmm.tree._splitter import Node, Splitter


class Growth(NamedTuple):
    """Grown trees."""

    splits: list[Node]  # in the order that they were made
    leaves: list[Node]
    groups: Array  # (n_rows,), a leaf for each row

    def members(self) -> tuple[list[Array], list[Array]]:
        """Return the rows of each leaf, and the weights that it has of them."""
        return [n.rows for n in self.leaves], [n.weights for n in self.leaves]


def grow(
    splitter: Splitter,
    weights: Array,
    groups: list[Array],
    least: int,
    most: int,
    *,
    overshoot: bool = False,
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
    overshoot : bool, default=False
        Whether each branch also keeps its first split that does not pay. That split has
        been found anyway, and may pay after EM.
    """
    roots = [Node(len(groups) + i, g, weights[g]) for i, g in enumerate(groups)]
    margin = attrgetter("margin")
    children = attrgetter("children")
    # Nodes are tried in batches, and the order of the splits is then worked out anew.
    batch = roots if len(roots) < most else []
    splits: list[Node] = []
    while batch:
        splitter.try_splits(batch)
        splits = list(
            best_first(roots, margin, children, most if overshoot else least, most)
        )
        n_leaves = len(roots) + len(splits)
        # The children of the last split that the limit allows cannot be split.
        open_splits = splits[:-1] if n_leaves == most else splits
        if overshoot and n_leaves >= least:
            open_splits = [node for node in open_splits if node.margin > 0]
        batch = [c for node in open_splits for c in node.children if not c.tried]
        # Near the limit, the children of the first splits may displace the later
        # splits. So the children of those wait for another round.
        n_settled = n_leaves - 1 - len(batch) // 2
        batch = batch[: 2 * max((most - n_settled + 1) // 2, 1)]

    # In depth-first order, leaves that follow each other are neighbours.
    made = set(splits)
    leaves = []
    waiting = roots[::-1]
    while waiting:
        node = waiting.pop()
        if node in made:
            waiting += node.children[::-1]
        else:
            leaves.append(node)
    labels = np.zeros(len(weights), np.intp)
    for label, leaf in enumerate(leaves):
        labels[leaf.rows] = label
    return Growth(splits=splits, leaves=leaves, groups=labels)


def as_tree(growth: Growth, leaves: Gaussians, levels: Levels) -> Bunch:
    """Return what grew from a single group as node arrays."""
    splits = growth.splits
    root = splits[0] if splits else growth.leaves[0]
    nodes = [root, *(c for s in splits for c in s.children)]
    children = {node: (2 * i + 1, 2 * i + 2) for i, node in enumerate(splits)}
    pairs = np.array([children.get(node, (LEAF, LEAF)) for node in nodes])
    gain, cost = np.array([(node.gain, node.cost) for node in nodes]).T
    places = {leaf: i for i, leaf in enumerate(growth.leaves)}
    by_node = [places[node] for node in nodes if node in places]
    order = np.array(by_node)
    return build_tree(pairs, gain, cost, leaves.take(order), levels.table[order])
