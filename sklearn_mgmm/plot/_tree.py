"""Plots of a fitted tree."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import Bunch, check_scalar

from sklearn_mgmm._pipeline import Unwrapped, last_step, unwrap
from sklearn_mgmm._runtime import Array
from sklearn_mgmm._validation import column_indices
from sklearn_mgmm.plot._axes import get_axes
from sklearn_mgmm.plot._overlay import label_colors, to_rgba
from sklearn_mgmm.tree import MGMMTree

_GRID_POINTS = 200
_MOST_POINTS = 5000
_MOST_CAPTIONS = 32


def plot_ellipses(
    model: Any,
    image: Any = None,
    *,
    max_depth: int | None = 3,
    n_std: float = 1.0,
    ax: Any = None,
) -> Any:
    """Draw a tree's first levels over an image, as in Figure 4 of Wilson (2000).

    Each node is an ellipse of its covariance in position, and a branch joins it to
    its parent. Lines are thinner, and change colour, with depth.

    Parameters
    ----------
    model : MGMMTree or Pipeline
        Fitted on columns that begin with ``x`` and ``y``. Scalers are undone.
    image : array-like of shape (height, width[, n_channels]), optional
        The picture to draw over, such as the original or a reconstruction.
    max_depth : int or None, default=3
        The deepest level to draw. The root is at depth 0. ``None`` draws all.
    n_std : float, default=1.0
        The ellipses' radius, in standard deviations.
    ax : matplotlib Axes, optional
        Where to draw. By default, in a new figure.

    Returns
    -------
    ax : matplotlib Axes
        The axes drawn on.

    Examples
    --------
    >>> from skimage.data import camera
    >>> from sklearn_mgmm import ImageFeatures, MGMMTree
    >>> from sklearn_mgmm.plot import plot_ellipses
    >>> image = camera()[::8, ::8]
    >>> tree = MGMMTree(max_leaf_nodes=8).fit(ImageFeatures().fit_transform([image]))
    >>> ax = plot_ellipses(tree, image)
    """
    unwrapped = unwrap(model)
    columns = _two_columns(unwrapped, ("x", "y") if unwrapped.names else (0, 1))
    tree = unwrapped.tree.tree_
    nodes = _nodes(tree, max_depth)
    ax = get_axes(ax)
    from matplotlib import colormaps

    if image is not None:
        ax.imshow(to_rgba(image))
        ax.set(xticks=[], yticks=[], autoscale_on=False)
    else:
        ax.set_aspect("equal")
        ax.yaxis.set_inverted(True)
    centres = tree.mean[:, columns]
    for node in nodes:
        depth = tree.depth[node]
        color = colormaps["autumn"](0.8 * depth / max(tree.depth[nodes].max(), 1))
        width = 4 * 0.7**depth
        covariance = tree.covariance[node][np.ix_(columns, columns)]
        outline = _ellipse(centres[node], covariance, n_std)
        ax.plot(*outline, color=color, linewidth=max(width / 2, 0.9))
        if depth > 0:
            branch = centres[[tree.parent[node], node]].T
            ax.plot(*branch, "c.-", linewidth=width, markersize=3 * width, zorder=3)
    return ax


def plot_tree(model: Any, *, max_depth: int | None = 3, ax: Any = None) -> Any:
    """Draw a tree as a diagram, with each node's share of the rows.

    A leaf shows its label, in the colour that the other plots give it. A node whose
    children are not drawn shows how many leaves lie under it. Past 32 such ends there
    is no room for text.

    Parameters
    ----------
    model : MGMMTree or Pipeline
        A fitted tree, or a pipeline that ends in one.
    max_depth : int or None, default=3
        The deepest level to draw. The root is at depth 0. ``None`` draws all.
    ax : matplotlib Axes, optional
        Where to draw. By default, in a new figure.

    Returns
    -------
    ax : matplotlib Axes
        The axes drawn on.

    Examples
    --------
    >>> from sklearn.datasets import make_blobs
    >>> from sklearn_mgmm import MGMMTree
    >>> from sklearn_mgmm.plot import plot_tree
    >>> ax = plot_tree(MGMMTree().fit(make_blobs(500, random_state=1)[0]))
    """
    tree = last_step(model, MGMMTree).tree_
    nodes = _nodes(tree, max_depth)
    x, n_leaves = _layout(tree, nodes)
    ends = np.setdiff1d(nodes, tree.parent[nodes])
    shares = tree.weight / tree.weight[0]
    ax = get_axes(ax)
    for node in nodes[1:]:
        parent = tree.parent[node]
        corner = x[[parent, node, node]], tree.depth[[parent, parent, node]]
        ax.plot(*corner, color="0.5", linewidth=0.5 + 6 * shares[node])

    labels = {node: label for label, node in enumerate(tree.leaves)}
    colors = 0.5 + label_colors(np.arange(len(labels))) / 2
    room = 72 * ax.bbox.width / ax.figure.dpi / len(ends)  # In points.
    size = np.clip(room / 4.5, 3, 10)
    for node in nodes if len(ends) <= _MOST_CAPTIONS else []:
        text = f"{shares[node]:.1%}"
        color = "white"
        if node in labels:
            text = f"leaf {labels[node]}\n{text}"
            color = colors[labels[node]]
        elif node in ends:
            text = f"{n_leaves[node]}\nleaves\n{text}"
        box = {"boxstyle": "round", "facecolor": color, "edgecolor": "0.5"}
        ax.text(
            x[node],
            tree.depth[node],
            text,
            ha="center",
            va="center",
            bbox=box,
            size=size,
        )

    deepest = tree.depth[nodes].max()
    ax.set(xlim=(-0.6, len(ends) - 0.4), ylim=(deepest + 0.5, -0.5), ylabel="depth")
    ax.set(xticks=[], yticks=range(deepest + 1), frame_on=False)
    return ax


def plot_mixture(
    model: Any,
    X: ArrayLike | None = None,
    *,
    columns: Sequence[int | str] = (0, 1),
    ax: Any = None,
) -> Any:
    """Draw the contours of a tree's density over two columns, and its leaves.

    The other columns are integrated out. The contours are a factor of e apart, and
    each leaf is an ellipse at two standard deviations.

    Parameters
    ----------
    model : MGMMTree or Pipeline
        A fitted tree, or a pipeline that ends in one. Scalers are undone.
    X : array-like of shape (n_samples, n_features), optional
        Unscaled rows to show, coloured by leaf. At most 5,000 are drawn.
    columns : pair of int or str, default=(0, 1)
        The horizontal and vertical columns, by number or by name.
    ax : matplotlib Axes, optional
        Where to draw. By default, in a new figure.

    Returns
    -------
    ax : matplotlib Axes
        The axes drawn on.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn_mgmm import MGMMTree
    >>> from sklearn_mgmm.plot import plot_mixture
    >>> X = load_iris().data
    >>> ax = plot_mixture(MGMMTree().fit(X), X, columns=(2, 3))
    """
    unwrapped = unwrap(model)
    shown = _two_columns(unwrapped, columns)
    tree = unwrapped.tree
    marginal = tree.marginal(shown)
    if marginal.constant_columns_.any():
        raise ValueError(
            f"One of the columns {columns} is constant, so has no density."
        )
    rows = None if X is None else _some_rows(unwrapped, X)
    ax = get_axes(ax)
    colors = 0.85 * label_colors(np.arange(tree.n_components_))
    if rows is not None:
        ax.scatter(
            *rows[:, shown].T, c=colors[tree.predict(rows)], s=8, alpha=0.5, lw=0
        )

    means = marginal.means_
    covariances = marginal.covariances_
    reach = 4 * np.sqrt(np.diagonal(covariances, axis1=1, axis2=2))
    axes = np.linspace((means - reach).min(0), (means + reach).max(0), _GRID_POINTS)
    grid = np.dstack(np.meshgrid(*axes.T))
    density = marginal.score_samples(grid.reshape(-1, 2)).reshape(grid.shape[:2])
    # Start from the faintest leaf, so that every leaf has contours.
    lowest = max(marginal.score_samples(means).min() - 3.5, density.max() - 20)
    levels = np.arange(lowest, density.max() + 1)
    ax.contour(*axes.T, density, levels, colors="0.4", linewidths=0.5, linestyles="-")
    for mean, covariance, color in zip(means, covariances, colors, strict=True):
        ax.plot(*_ellipse(mean, covariance, 2), color=color)
    names = unwrapped.names or [f"column {i}" for i in range(tree.n_features_in_)]
    ax.set(xlabel=names[shown[0]], ylabel=names[shown[1]])
    for label in (ax.xaxis.label, ax.yaxis.label):
        label.set_parse_math(False)  # A column's name may hold dollar signs.
    return ax


def _some_rows(model: Unwrapped, X: ArrayLike) -> Array:
    rows = model.check_rows(X)
    if rows.shape[1] != model.tree.n_features_in_:
        raise ValueError(
            f"X needs all {model.tree.n_features_in_} of the model's columns, to find "
            f"each row's leaf; got {rows.shape[1]}. Choose two to show with columns=."
        )
    return rows[np.random.default_rng(0).permutation(len(rows))[:_MOST_POINTS]]


def _two_columns(model: Unwrapped, columns: Sequence[int | str]) -> Array:
    names = None if model.names is None else np.array(model.names, dtype=object)
    found = column_indices(columns, model.tree.n_features_in_, names, "columns")
    if len(found) != 2:
        raise ValueError(f"The plot needs two different columns, got {columns}.")
    return found


def _nodes(tree: Bunch, max_depth: int | None) -> Array:
    if max_depth is None:
        return np.arange(len(tree.depth))
    check_scalar(max_depth, "max_depth", Integral, min_val=0)
    return np.flatnonzero(tree.depth <= max_depth)


def _layout(tree: Bunch, nodes: Array) -> tuple[Array, Array]:
    """Give each node's place across the page, and the number of leaves under it."""
    left = tree.children_left
    right = tree.children_right
    n_leaves, width = np.ones((2, len(left)), dtype=np.intp)
    opened = np.isin(np.arange(len(left)), tree.parent[nodes])
    for node in np.flatnonzero(left >= 0)[::-1]:  # Children come after their parents.
        n_leaves[node] = n_leaves[left[node]] + n_leaves[right[node]]
        if opened[node]:
            width[node] = width[left[node]] + width[right[node]]
    start = np.zeros(len(left))
    for node in np.flatnonzero(opened):
        start[left[node]] = start[node]
        start[right[node]] = start[node] + width[left[node]]
    return start + (width - 1) / 2, n_leaves


def _ellipse(centre: Array, covariance: Array, radius: float) -> Array:
    variances, directions = np.linalg.eigh(covariance)
    angle = np.linspace(0, 2 * np.pi, 65)
    circle = radius * np.array([np.cos(angle), np.sin(angle)])
    return centre[:, np.newaxis] + directions * np.sqrt(variances.clip(0)) @ circle
