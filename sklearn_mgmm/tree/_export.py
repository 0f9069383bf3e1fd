"""The tree as text."""

from sklearn.utils import Bunch

from sklearn_mgmm._gaussian._categorical import Levels
from sklearn_mgmm._runtime import Array
from sklearn_mgmm.tree._nodes import LEAF


def tree_text(
    tree: Bunch,
    names: Array,
    categories: list[Array],
    levels: Levels,
    max_depth: int | None,
    digits: int,
) -> str:
    """Describe each node on one line, indented by its depth.

    Parameters
    ----------
    tree : Bunch
        The node arrays.
    names : ndarray of shape (n_features,)
        The names of the numeric columns, and then of the categorical ones.
    categories : list of ndarrays
        The levels of each of those.
    levels : Levels
        Each node's probabilities of them.
    max_depth : int or None
        The deepest level to show.
    digits : int
        The significant digits of each mean.
    """
    labels = {node: label for label, node in enumerate(tree.leaves)}
    parts = levels.split()
    lines = []
    stack = [0]
    while stack:
        node = stack.pop()
        values = [f"{value:.{digits}g}" for value in tree.mean[node]]
        for column, part in zip(categories, parts, strict=True):
            best = part[node].argmax()
            values.append(
                f"{column[best]} ({part[node, best]:.0%})" if len(column) else ""
            )
        mean = ", ".join(map("{}={}".format, names, values))
        if tree.children_left[node] == LEAF:
            ending = f"leaf {labels[node]}"
        else:
            ending = f"gain {tree.gain[node]:.1f}, cost {tree.cost[node]:.1f}"
            if tree.depth[node] == max_depth:
                ending += " ..."
            else:
                stack += [tree.children_right[node], tree.children_left[node]]
        indent = "|   " * tree.depth[node]
        lines.append(f"{indent}{tree.weight[node]:.1%} at {mean}: {ending}")
    return "\n".join(lines)
