"""The tree as text."""

from collections.abc import Sequence

from sklearn.utils import Bunch

from sklearn_mgmm.tree._nodes import LEAF


def tree_text(
    tree: Bunch, names: Sequence[str], max_depth: int | None, digits: int
) -> str:
    """Describe each node on one line, indented by its depth.

    Parameters
    ----------
    tree : Bunch
        The node arrays.
    names : sequence of n_features str
        The names of the columns.
    max_depth : int or None
        The deepest level to show.
    digits : int
        The significant digits of each mean.
    """
    labels = {node: label for label, node in enumerate(tree.leaves)}
    lines = []
    stack = [0]
    while stack:
        node = stack.pop()
        mean = ", ".join(
            f"{name}={value:.{digits}g}"
            for name, value in zip(names, tree.mean[node], strict=True)
        )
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
