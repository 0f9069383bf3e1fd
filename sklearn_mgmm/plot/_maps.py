"""Plots of label maps and edge maps."""

from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_scalar

from sklearn_mgmm._pipeline import last_step
from sklearn_mgmm.plot._axes import get_axes, pyplot
from sklearn_mgmm.plot._overlay import overlay
from sklearn_mgmm.spatial import StudentTSVGMM

_PANEL_INCHES = 2.2


def plot_regions(
    image: Any,
    labels: ArrayLike,
    *,
    tint: float = 0.35,
    borders: bool = True,
    ax: Any = None,
) -> Any:
    """Show a label map over its image.

    Parameters
    ----------
    image : array-like of shape (height, width[, n_channels])
        The picture. One of several bands is shown as their mean.
    labels : array-like of int, of shape (height, width)
        The label map, with -1 where masked.
    tint : float, default=0.35
        The share of each label's colour in the result, from 0 to 1.
    borders : bool, default=True
        Whether to draw a white line between labels.
    ax : matplotlib Axes, optional
        Where to draw. By default, in a new figure.

    Returns
    -------
    ax : matplotlib Axes
        The axes drawn on.

    See Also
    --------
    overlay : The same picture as an array.

    Examples
    --------
    >>> from skimage.data import coins
    >>> from sklearn_mgmm.plot import plot_regions
    >>> ax = plot_regions(coins(), coins() > 100)
    """
    picture = overlay(image, labels, tint=tint, borders=borders)
    ax = get_axes(ax)
    ax.imshow(picture)
    ax.set(xticks=[], yticks=[])
    return ax


def plot_edge_maps(
    model: Any, *, image: int = 0, plane: int | None = None, ax: Any = None
) -> Any:
    """Show the U maps of a spatial model, as in Figure 3 of Sfikas et al. (2008).

    There is a column for each class and a row for each axis. A pixel is dark where
    the model has loosened its tie to the next along that axis: on an edge. The classes
    differ only under ``algorithm="map_em"``.

    Parameters
    ----------
    model : StudentTSVGMM or Pipeline
        A fitted model, or a pipeline that ends in one.
    image : int, default=0
        Which of the fitted images.
    plane : int, optional
        Which plane of a volume. By default, the middle one.
    ax : array-like of matplotlib Axes, of shape (n_axes, n_components), optional
        Where to draw. By default, in a new figure.

    Returns
    -------
    ax : ndarray of matplotlib Axes, of shape (n_axes, n_components)
        The axes drawn on.

    Examples
    --------
    >>> from sklearn_mgmm import ImageFeatures, StudentTSVGMM
    >>> from sklearn_mgmm.datasets import make_phantom
    >>> from sklearn_mgmm.plot import plot_edge_maps
    >>> image, _ = make_phantom((48, 48), 2, blur=4, random_state=0)
    >>> model = StudentTSVGMM(2).fit(ImageFeatures().fit_transform([image]))
    >>> plot_edge_maps(model).shape
    (2, 2)
    """
    maps = last_step(model, StudentTSVGMM).edge_maps(image).swapaxes(0, 1)
    if len(maps) == 3:
        n_planes = maps.shape[2]
        plane = n_planes // 2 if plane is None else plane
        check_scalar(plane, "plane", Integral, min_val=0, max_val=n_planes - 1)
        maps = maps[:, :, plane]
    grid = maps.shape[:2]
    if ax is None:
        height = _PANEL_INCHES * np.clip(
            np.divide(*np.atleast_2d(maps[0, 0]).shape), 0.5, 2
        )
        size = _PANEL_INCHES * grid[1] + 0.3, height * grid[0] + 0.3
        ax = pyplot().subplots(*grid, figsize=size, layout="constrained")[1]
    if np.size(ax) != grid[0] * grid[1]:
        raise ValueError(f"ax must hold {grid[0]}×{grid[1]} axes; got {np.size(ax)}.")
    ax = np.reshape(ax, grid)
    for axis, label in np.ndindex(grid):
        panel = ax[axis, label]
        panel.imshow(np.atleast_2d(maps[axis, label]), cmap="gray", vmin=0, vmax=1)
        panel.set(xticks=[], yticks=[])
        ax[0, label].set_title(f"class {label}")
        ax[axis, 0].set_ylabel(f"along {'xyz'[axis]}")
    return ax
