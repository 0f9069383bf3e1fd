"""Pictures of label maps and fitted models. Matplotlib is imported on use."""

from sklearn_mgmm.plot._clusters import plot_dendrogram
from sklearn_mgmm.plot._maps import plot_edge_maps, plot_regions
from sklearn_mgmm.plot._overlay import overlay
from sklearn_mgmm.plot._tree import plot_ellipses, plot_mixture, plot_tree

__all__ = [
    "overlay",
    "plot_dendrogram",
    "plot_edge_maps",
    "plot_ellipses",
    "plot_mixture",
    "plot_regions",
    "plot_tree",
]
