"""Superpixels: the connected parts of a tree's leaves, grown to cover the image.

The constants were chosen on the Berkeley training images.
"""

import numpy as np
from scipy.ndimage import (
    binary_dilation,
    maximum_filter,
    minimum_filter,
    uniform_filter,
)
from skimage.measure import label
from skimage.segmentation import watershed

from sklearn_mgmm._gaussian._density import Whitened, classify, factorize
from sklearn_mgmm._image._filters import fill_invalid
from sklearn_mgmm._runtime import Array
from sklearn_mgmm.segmentation._working import resize_labels
from sklearn_mgmm.tree._greedy import greedy_tree
from sklearn_mgmm.tree._nodes import node_gaussians

# A tree is fitted to this many pixels a leaf.
_PIXELS_PER_LEAF = 85
# The measurement variance of a position, and of the other columns, in Lab units.
_POSITION_VARIANCE = 0.1
_VALUE_VARIANCE = 1.5
# Pixels are labelled in strips of this width, which changes only the speed.
_STRIP_WIDTH = 12
# A superpixel grows from a marker of at least this many pixels.
_LEAST_MARKER = 9


def leaf_map(planes: list[Array], valid: Array, n_leaves: int, seed: int) -> Array:
    """Fit a quick tree to position and planes, and label each pixel by its leaf.

    Parameters
    ----------
    planes : list of ndarrays of shape (H, W)
        The other columns, in Lab units.
    valid : ndarray of bool, of shape (H, W)
        The pixels to label.
    n_leaves : int
        The most leaves.
    seed : int
        Seeds the sample and the tree.

    Returns
    -------
    leaves : ndarray of shape (H, W)
        From 1, and 0 where invalid.
    """
    columns = np.array([*np.indices(valid.shape, np.float32), *planes], np.float32)
    columns = columns.reshape(len(columns), -1)
    pixels = np.flatnonzero(valid)
    size = min(_PIXELS_PER_LEAF * n_leaves, len(pixels))
    sample = np.random.default_rng(seed).choice(pixels, size, replace=False)
    variances = np.full(len(columns), _VALUE_VARIANCE)
    variances[:2] = _POSITION_VARIANCE
    tree = greedy_tree(
        columns.take(sample, axis=1).T,
        variances,
        max(size // _PIXELS_PER_LEAF, 2),
        n_init=2,  # From one start, a split may fail and leave two tones in one leaf.
        n_sweeps=2,
        seed=seed,
    )
    factors = factorize(Whitened.of(node_gaussians(tree, tree.leaves)))
    # The tree skips the leaves that are far from a run of rows. Down a narrow strip, a
    # run is a compact patch.
    strips = (np.arange(valid.shape[1]) // _STRIP_WIDTH).astype(np.uint16)
    pixels = pixels[np.broadcast_to(strips, valid.shape)[valid].argsort(kind="stable")]
    leaves = np.zeros(valid.size, np.int32)
    leaves[pixels] = classify(columns.take(pixels, axis=1).T, factors, None) + 1
    return leaves.reshape(valid.shape)


def grow_in_original(leaves: Array, colors: Array, valid: Array) -> Array:
    """Grow leaves (h, w) in colours (H, W, c), which places their borders exactly.

    The colours are blurred in place, to the size of a pixel of ``leaves``.
    """
    zoom = float(np.sqrt(valid.size / leaves.size))
    window = 2 * int(zoom / 2) + 1
    uniform_filter(colors, (window, window, 1), output=colors)
    markers = resize_labels(_interiors(leaves), valid.shape)
    return grow_superpixels(markers, colors, valid, zoom)


def _interiors(labels: Array) -> Array:
    """Set to 0 the pixels of labels (H, W) that are beside another label.

    That removes the slivers along edges.
    """
    keep = np.ones(labels.shape, bool)
    for plane, kept in [(labels, keep), (labels.T, keep.T)]:
        same = (plane[1:] == plane[:-1]) | (plane[1:] == 0) | (plane[:-1] == 0)
        kept[1:] &= same
        kept[:-1] &= same
    return labels * keep


def grow_superpixels(
    markers: Array, colors: Array, valid: Array, zoom: float = 1.0
) -> Array:
    """Grow the connected parts of ``markers`` over the valid pixels, by watershed.

    Parameters
    ----------
    markers : ndarray of shape (H, W)
        Labels from 1, and 0 for none.
    colors : ndarray of shape (H, W, c)
        The watershed floods their gradient.
    valid : ndarray of bool, of shape (H, W)
        The pixels to cover.
    zoom : float
        The pixels to a working pixel along an axis.

    Returns
    -------
    superpixels : ndarray of shape (H, W)
        Numbered from 0. Invalid pixels are -1, except in gaps of up to two pixels, such
        as scratches, which superpixels run on through.
    """
    passable = valid if valid.all() else minimum_filter(maximum_filter(valid, 3), 3)
    parts = label(markers * passable, connectivity=1)
    sizes = np.bincount(parts[valid], minlength=parts.max() + 1)
    large = sizes >= _LEAST_MARKER * zoom**2
    large[0] = False
    superpixels = np.where(large, np.cumsum(large) - 1, -1).astype(np.int32)[parts]
    del parts
    if not large.any():
        return passable.astype(np.int32) - 1
    pending = passable & (superpixels < 0)
    # Only the markers' outlines can flood, and leaving out the rest saves time.
    active = passable & binary_dilation(pending)
    flooded = watershed(_gradient(colors), (superpixels + 1) * active, mask=active)
    superpixels[pending] = flooded[pending] - 1
    pending &= superpixels < 0
    if pending.any():  # Specks that the mask cuts off join whatever is nearest.
        superpixels[pending] = fill_invalid(superpixels, superpixels >= 0)[pending]
    return superpixels


def _gradient(colors: Array) -> Array:
    """Return the squared Sobel gradient of colours (H, W, c), up to a factor."""
    squares = np.zeros(colors.shape[:2], np.float32)
    for channel in np.moveaxis(colors, -1, 0):
        padded = np.pad(channel, 1, "edge")
        down = padded[2:] - padded[:-2]
        squares += (down[:, :-2] + 2 * down[:, 1:-1] + down[:, 2:]) ** 2
        across = padded[:, 2:] - padded[:, :-2]
        squares += (across[:-2] + 2 * across[1:-1] + across[2:]) ** 2
    return squares
