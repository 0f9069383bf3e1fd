"""A tree as parallel node arrays. Node 0 is the root; parents precede children."""

import heapq
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import numpy as np
from sklearn.utils import Bunch

from sklearn_mgmm._gaussian._moments import Gaussians, pool
from sklearn_mgmm._runtime import Array

LEAF = -1

_Node = TypeVar("_Node")


def best_first(
    roots: Sequence[_Node],
    margin: Callable[[_Node], float],
    children: Callable[[_Node], tuple[_Node, ...]],
    least: float,
    most: float,
) -> Iterator[_Node]:
    """Yield the nodes to split, the one with the greatest margin first.

    Parameters
    ----------
    roots : sequence of nodes
        The first leaves.
    margin : callable
        Gives a node's margin, or -inf if it has no split.
    children : callable
        Gives a node's children.
    least, most : float
        Past ``least`` leaves, a margin must be positive. Splitting ends at ``most``.
    """
    # The heap holds the leaves. Its middle entries break ties, as nodes have no order.
    heap = sorted((-margin(root), -i, root) for i, root in enumerate(roots))
    while len(heap) < most:
        n_leaves = len(heap)
        needed = -np.inf if n_leaves < least else 0
        if -heap[0][0] <= needed:
            return
        node = heapq.heappop(heap)[2]
        yield node
        for side, child in enumerate(children(node)):
            heapq.heappush(heap, (-margin(child), 2 * n_leaves + side, child))


def build_tree(
    children: Array, gain: Array, cost: Array, leaves: Gaussians, levels: Array
) -> Bunch:
    """Assemble a tree whose ancestors have the exact moments of their leaves.

    Parameters
    ----------
    children : ndarray of shape (n_nodes, 2)
        Each node's children, or ``LEAF``.
    gain, cost : ndarray of shape (n_nodes,)
        Of each node's split. Those of leaves are ignored.
    leaves : Gaussians
        In order of node number.
    levels : ndarray of shape (n_leaves, n_levels)
        Their probabilities of the levels of any categorical columns.
    """
    is_leaf = children[:, 0] == LEAF
    parent = np.full(len(children), LEAF)
    depth = np.zeros(len(children), np.intp)
    layers = [np.flatnonzero(~is_leaf[:1])]
    while len(layers[-1]):
        below = children[layers[-1]]
        parent[below] = layers[-1][:, None]
        depth[below] = len(layers)
        layers.append(below[~is_leaf[below]])

    # Each ancestor starts as a copy of some leaf, and is overwritten from below.
    nodes = leaves.take(np.cumsum(is_leaf) - 1)
    counts = levels[np.cumsum(is_leaf) - 1] * nodes.weights[:, None]
    for layer in reversed(layers):
        pooled = pool(nodes.take(children[layer, 0]), nodes.take(children[layer, 1]))
        for array, values in zip(nodes, pooled, strict=True):
            array[layer] = values
        counts[layer] = counts[children[layer]].sum(axis=1)
    return Bunch(
        children_left=children[:, 0].copy(),
        children_right=children[:, 1].copy(),
        parent=parent,
        depth=depth,
        weight=nodes.weights,
        mean=nodes.means,
        covariance=nodes.covariances,
        probability=counts / nodes.weights[:, None],
        gain=np.where(is_leaf, 0.0, gain),
        cost=np.where(is_leaf, 0.0, cost),
        leaves=np.flatnonzero(is_leaf),
    )


def child_pairs(tree: Bunch) -> Array:
    """Return the children as one array of shape (n_nodes, 2)."""
    return np.column_stack([tree.children_left, tree.children_right])


def node_gaussians(tree: Bunch, nodes: Array | slice) -> Gaussians:
    """Return the Gaussians of some nodes."""
    return Gaussians(tree.weight, tree.mean, tree.covariance).take(nodes)


def with_leaves(tree: Bunch, leaves: Gaussians) -> Bunch:
    """Return a tree of the same shape with other leaves, given in order of label."""
    by_node = leaves.take(np.argsort(tree.leaves))
    other = build_tree(
        child_pairs(tree),
        tree.gain,
        tree.cost,
        by_node,
        tree.probability[np.sort(tree.leaves)],
    )
    other.leaves = tree.leaves.copy()
    return other


def cut_tree(
    tree: Bunch,
    penalty: float,
    max_depth: int | None,
    max_leaves: int | None,
    *,
    all_pay: bool,
) -> Bunch:
    """Return the coarser tree that keeps the best splits within the limits.

    Parameters
    ----------
    tree : Bunch
        The node arrays.
    penalty : float
        Splits are ranked by gain - penalty * cost, and pay if that is positive.
    max_depth, max_leaves : int or None
        The limits.
    all_pay : bool
        Whether to keep splits that do not pay, as far as the limits allow.
    """
    children = child_pairs(tree)
    margins = np.where(children[:, 0] == LEAF, -np.inf, tree.gain - penalty * tree.cost)
    if max_depth is not None:
        margins[tree.depth >= max_depth] = -np.inf
    most = max_leaves or np.inf
    least = most if all_pay else 1
    splits = list(
        best_first([0], margins.__getitem__, lambda n: tuple(children[n]), least, most)
    )
    keep = np.isin(tree.parent, [LEAF, *splits])
    is_leaf = ~np.isin(np.arange(len(keep)), splits)
    new_numbers = np.cumsum(keep) - 1
    children = np.where(is_leaf[:, None], LEAF, new_numbers[children])
    leaves = node_gaussians(tree, keep & is_leaf)
    cut = build_tree(
        children[keep],
        tree.gain[keep],
        tree.cost[keep],
        leaves,
        tree.probability[keep & is_leaf],
    )
    if keep.all():
        cut.leaves = tree.leaves.copy()
    return cut


def doubling_cuts(tree: Bunch) -> Array:
    """Return each leaf's ancestor in the cuts at 1, 2, 4, … leaves, short of them all.

    The result has the shape (n_cuts, n_leaves). The splits that gain most come first.
    """
    children = child_pairs(tree)
    gains = np.where(children[:, 0] == LEAF, -np.inf, tree.gain - tree.cost)
    n_leaves = len(tree.leaves)
    splits = list(
        best_first(
            [0], gains.__getitem__, lambda n: tuple(children[n]), n_leaves, n_leaves
        )
    )
    # A node is in a cut, or above it, once its parent has been split.
    turns = np.zeros(len(children), np.intp)
    turns[children[splits]] = np.arange(1, n_leaves)[:, None]
    cuts = []
    nodes = tree.leaves.copy()
    for power in reversed(range(max((n_leaves - 1).bit_length(), 1))):
        below = turns[nodes] >= 2**power
        while below.any():
            nodes[below] = tree.parent[nodes[below]]
            below = turns[nodes] >= 2**power
        cuts.append(nodes.copy())
    return np.array(cuts[::-1])
