"""Finding and repairing hot and dead pixels, on any graph of pixels."""

import numpy as np

from sklearn_mgmm._runtime import Array
from sklearn_mgmm.spatial._features import feature_extent
from sklearn_mgmm.spatial._graph import Graph

# A hot pixel lies beyond this central share of the values by more than its width.
_BULK = 0.9


def usual_range(features: Array) -> Array:
    """Return the bounds (2, n_features) beyond which a row is an outlier of these."""
    feature_extent(features)  # It refuses a range that would overflow below.
    low, high = np.quantile(features, [(1 - _BULK) / 2, (1 + _BULK) / 2], axis=0)
    # On a blank ground, dots are the drawing.
    width = np.where(high > low, high - low, np.inf)
    return np.array([low - width, high + width], float)


def replace_hot_pixels(
    features: Array, bounds: Array, graph: Graph
) -> tuple[Array, Array]:
    """Give hot and dead pixels their neighbours' median, in place.

    Such a pixel is out of ``bounds``, and fewer than two pixels around it are even
    half as far out. So a spot is kept, and so is a line in any direction.

    ``features`` is (n_pixels, n_features), and ``bounds`` (2, n_features).

    Returns
    -------
    hot : ndarray of shape (n_hot,)
        Their places.
    originals : ndarray of shape (n_hot, n_features)
        Their features as they were.
    """
    repairs = []
    least_alike = min(2, len(graph.spacing))
    for j, (low, high) in enumerate(bounds.T):
        column = features[:, j]
        pixels = np.flatnonzero((column < low) | (column > high))
        if not len(pixels):
            continue
        around, counted = _surround(pixels, graph)
        middle = low / 2 + high / 2
        alike = (column[around] - middle) / (column[pixels] - middle) > 0.5
        n_alike = (alike & counted).sum(axis=0)
        hot = (n_alike < least_alike) & (n_alike < counted.sum(axis=0))
        if hot.any():
            others = np.where(counted & ~alike, column[around], np.nan)
            repairs.append((pixels[hot], j, np.nanmedian(others[:, hot], axis=0)))
    places = [np.empty(0, np.intp), *(pixels for pixels, _, _ in repairs)]
    all_hot = np.unique(np.concatenate(places))
    originals = features[all_hot]
    for pixels, j, medians in repairs:
        features[pixels, j] = medians
    return all_hot, originals


def fix_labels(proportions: Array, pixels: Array) -> None:
    """Give hot pixels their neighbours' class for certain, whatever their values.

    ``proportions`` (n_components, n_pixels) is changed in place, at the indices
    ``pixels``.
    """
    best = proportions[:, pixels].argmax(axis=0)
    proportions[:, pixels] = np.arange(len(proportions))[:, None] == best


def _surround(pixels: Array, graph: Graph) -> tuple[Array, Array]:
    """Return the box of 3 pixels a side around each of ``pixels`` (n,), and a mask.

    Both are (3**n_axes, n). The mask leaves out the pixel itself, and repeats.
    """
    around = pixels[None]
    for d in range(0, len(graph.neighbours), 2):
        around = np.vstack([around, *graph.neighbours[d : d + 2, around]])
    around = np.sort(around, axis=0)
    return around, (np.diff(around, axis=0, prepend=-1) > 0) & (around != pixels)
