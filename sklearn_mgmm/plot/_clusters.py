"""The hierarchy of a clustering."""

from typing import Any

import numpy as np

from sklearn_mgmm._pipeline import last_step
from sklearn_mgmm.cluster import MGMMClustering
from sklearn_mgmm.plot._axes import get_axes
from sklearn_mgmm.plot._overlay import label_colors


def plot_dendrogram(model: Any, *, ax: Any = None) -> Any:
    """Draw how the leaves of a clustering merge, with each cluster in its colour.

    The merges above the cut are grey. Heights are ``distances_``, on a log scale
    above 0.1.

    Parameters
    ----------
    model : MGMMClustering or Pipeline
        A fitted clustering, or a pipeline that ends in one.
    ax : matplotlib Axes, optional
        Where to draw. By default, in a new figure.

    Returns
    -------
    ax : matplotlib Axes
        The axes drawn on.

    Examples
    --------
    >>> from sklearn.datasets import make_moons
    >>> from sklearn_mgmm import MGMMClustering
    >>> from sklearn_mgmm.plot import plot_dendrogram
    >>> ax = plot_dendrogram(MGMMClustering().fit(make_moons(500, noise=0.05)[0]))
    """
    model = last_step(model, MGMMClustering)
    ax = get_axes(ax)
    n_leaves = len(model.leaf_clusters_)
    colors = list(label_colors(model.leaf_clusters_))
    x = np.zeros(2 * n_leaves - 1)
    heights = np.append(np.zeros(n_leaves), model.distances_)
    order = [2 * n_leaves - 2]
    for node in range(2 * n_leaves - 2, n_leaves - 1, -1):
        at = order.index(node)
        order[at : at + 1] = model.children_[node - n_leaves]
    x[order] = np.arange(n_leaves)
    for node, pair in enumerate(model.children_, start=n_leaves):
        x[node] = x[pair].mean()
        below_cut = node < 2 * n_leaves - model.n_clusters_
        colors.append(colors[pair[0]] if below_cut else "0.6")
        ax.plot(
            x[pair.repeat(2)],
            heights[[pair[0], node, node, pair[1]]],
            color=colors[node],
        )
    ax.scatter(
        x[:n_leaves], heights[:n_leaves], 20, colors[:n_leaves], clip_on=False, zorder=3
    )
    ax.set_yscale("symlog", linthresh=0.1)
    ax.set(xlabel="Leaves", ylabel="Distance", xticks=[], ylim=(0, None))
    return ax
