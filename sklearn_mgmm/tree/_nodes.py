"""A tree as parallel node arrays. Node 0 is the root; parents precede children."""

import heapq
from collections.abc import Callable, Iterator
from typing import TypeVar

import numpy as np
from sklearn.utils import Bunch

from sklearn_mgmm._gaussian._moments import Gaussians, pool
from sklearn_mgmm._runtime import Array

LEAF = -1

_Node = TypeVar("_Node")


def best_first(
    root: _Node,
    margin: Callable[[_Node], float],
    children: Callable[[_Node], tuple[_Node, ...]],
    max_leaves: int | None,
) -> Iterator[_Node]:
    """Yield the nodes to split, the largest positive margin first."""
    heap, n_leaves = [(-margin(root), 0, root)], 1
    while heap and heap[0][0] < 0 and (max_leaves is None or n_leaves < max_leaves):
        node = heapq.heappop(heap)[2]
        yield node
        for side, child in enumerate(children(node)):
            heapq.heappush(heap, (-margin(child), 2 * n_leaves + side, child))
        n_leaves += 1


def build_tree(children: Array, gain: Array, cost: Array, leaves: Gaussians) -> Bunch:
    """Assemble a tree whose ancestors have the exact moments of their leaves.

    ``children`` has shape (n_nodes, 2), and ``leaves`` is in order of node number.
    """
    is_leaf = children[:, 0] == LEAF
    parent, depth = np.full(len(children), LEAF), np.zeros(len(children), np.intp)
    levels = [np.flatnonzero(~is_leaf[:1])]
    while len(levels[-1]):
        below = children[levels[-1]]
        parent[below], depth[below] = levels[-1][:, None], len(levels)
        levels.append(below[~is_leaf[below]])

    # Each ancestor starts as a copy of some leaf, and is overwritten from below.
    nodes = leaves.take(np.cumsum(is_leaf) - 1)
    for level in reversed(levels):
        pooled = pool(nodes.take(children[level, 0]), nodes.take(children[level, 1]))
        for array, values in zip(nodes, pooled, strict=True):
            array[level] = values
    return Bunch(
        children_left=children[:, 0].copy(),
        children_right=children[:, 1].copy(),
        parent=parent,
        depth=depth,
        weight=nodes.weights,
        mean=nodes.means,
        covariance=nodes.covariances,
        gain=np.where(is_leaf, 0.0, gain),
        cost=np.where(is_leaf, 0.0, cost),
        leaves=np.flatnonzero(is_leaf),
    )


def child_pairs(tree: Bunch) -> Array:
    """Return the children as one array of shape (n_nodes, 2)."""
    return np.column_stack([tree.children_left, tree.children_right])


def node_gaussians(tree: Bunch, nodes: Array) -> Gaussians:
    """Return the Gaussians of some nodes."""
    return Gaussians(tree.weight, tree.mean, tree.covariance).take(nodes)


def with_leaves(tree: Bunch, leaves: Gaussians) -> Bunch:
    """Return a tree of the same shape with other leaves."""
    return build_tree(child_pairs(tree), tree.gain, tree.cost, leaves)


def _subtree(tree: Bunch, children: Array, keep: Array, leaves: Gaussians) -> Bunch:
    number = np.cumsum(keep) - 1
    renumbered = np.where(children == LEAF, LEAF, number[children])[keep]
    return build_tree(renumbered, tree.gain[keep], tree.cost[keep], leaves)


def cut_tree(
    tree: Bunch, penalty: float, max_depth: int | None, max_leaves: int | None
) -> Bunch:
    """Keep the splits that growth would make under tighter limits."""
    margins = tree.gain - penalty * tree.cost
    if max_depth is not None:
        margins[tree.depth >= max_depth] = 0
    children = child_pairs(tree)
    splits = list(
        best_first(0, margins.__getitem__, lambda n: tuple(children[n]), max_leaves)
    )
    keep = np.isin(tree.parent, [LEAF, *splits])
    is_leaf = ~np.isin(np.arange(len(keep)), splits)
    children[is_leaf] = LEAF
    return _subtree(tree, children, keep, node_gaussians(tree, keep & is_leaf))


def keep_leaves(tree: Bunch, kept: Array, leaves: Gaussians) -> Bunch:
    """Keep the leaves with the given labels, in order, and give them new Gaussians.

    The sibling of a removed leaf takes its parent's place.
    """
    children = child_pairs(tree)
    heir = np.full(len(children), LEAF)
    heir[tree.leaves[kept]] = tree.leaves[kept]
    for node in np.flatnonzero(children[:, 0] != LEAF)[::-1]:
        children[node] = left, right = heir[children[node]]
        heir[node] = max(left, right) if LEAF in (left, right) else node
    return _subtree(tree, children, heir == np.arange(len(heir)), leaves)


def graft(
    tree: Bunch, labels: Array, gain: Array, cost: Array, children: Gaussians
) -> Bunch:
    """Split the leaves with the given labels. ``children`` has two for each."""
    n_new, split = 2 * len(labels), tree.leaves[labels]
    pairs = np.vstack([child_pairs(tree), np.full((n_new, 2), LEAF)])
    pairs[split] = len(tree.parent) + np.arange(n_new).reshape(-1, 2)
    scores = np.pad([tree.gain, tree.cost], [(0, 0), (0, n_new)])
    scores[:, split] = gain, cost
    kept = node_gaussians(tree, np.delete(tree.leaves, labels))
    leaves = Gaussians(*map(np.concatenate, zip(kept, children, strict=True)))
    return build_tree(pairs, scores[0], scores[1], leaves)
