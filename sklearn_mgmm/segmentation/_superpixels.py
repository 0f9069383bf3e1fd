"""Superpixels: the connected parts of a tree's leaves, grown to cover the image.

The constants were chosen on the Berkeley training images.
"""

import numpy as np
from scipy.ndimage import maximum_filter, minimum_filter
from skimage.measure import label

from sklearn_mgmm._image._filters import fill_invalid
from sklearn_mgmm._runtime import Array, kernel, readonly
from sklearn_mgmm.tree import MGMMTree

# A tree is fitted to this many pixels a leaf.
_PIXELS_PER_LEAF = 85
# The measurement variance of a position, and of the other columns, in Lab units.
_POSITION_VARIANCE, _VALUE_VARIANCE = 0.1, 1.5
# Pixels are labelled in strips of this width, which changes only the speed.
_STRIP_WIDTH = 12
# A superpixel grows from a marker of at least this many pixels.
_LEAST_MARKER = 9
# In a flood, an e-fold colour difference costs as much as this many pixels of travel.
_COLOR_COST = 2.5
# The flood's queue rounds costs to this many steps, of which a pixel's travel is four.
_N_PRIORITIES, _PRIORITIES_A_PIXEL = 256, 4


def leaf_map(
    planes: list[Array], valid: Array, n_leaves: int, seed: int, n_init: int = 1
) -> Array:
    """Fit a quick tree to position and planes, and label valid pixels from 1."""
    columns = np.array([*np.indices(valid.shape, np.float32), *planes], np.float32)
    columns, pixels = columns.reshape(len(columns), -1), np.flatnonzero(valid)
    size = min(_PIXELS_PER_LEAF * n_leaves, len(pixels))
    sample = np.random.default_rng(seed).choice(pixels, size, replace=False)
    variances = np.full(len(columns), _VALUE_VARIANCE)
    variances[:2] = _POSITION_VARIANCE
    tree = MGMMTree(
        split_penalty=0.0,
        max_leaf_nodes=max(size // _PIXELS_PER_LEAF, 2),
        refine=False,
        measurement_variance=variances,
        n_init=n_init,
        n_sweeps=2,
        random_state=seed,
    )
    tree.fit(columns.take(sample, axis=1).T)
    # The tree skips the leaves that are far from a run of rows. Down a narrow strip, a
    # run is a compact patch.
    strips = (np.arange(valid.shape[1]) // _STRIP_WIDTH).astype(np.uint16)
    pixels = pixels[np.broadcast_to(strips, valid.shape)[valid].argsort(kind="stable")]
    leaves = np.zeros(valid.size, np.int32)
    leaves[pixels] = tree.predict(columns.take(pixels, axis=1).T) + 1
    return leaves.reshape(valid.shape)


def cores(labels: Array) -> Array:
    """Set to 0 the pixels beside another label, and so the slivers along edges."""
    keep = np.ones(labels.shape, bool)
    for plane, kept in [(labels, keep), (labels.T, keep.T)]:
        same = (plane[1:] == plane[:-1]) | (plane[1:] == 0) | (plane[:-1] == 0)
        kept[1:] &= same
        kept[:-1] &= same
    return labels * keep


def grow_superpixels(
    markers: Array, colors: Array, valid: Array, zoom: float = 1.0
) -> Array:
    """Grow the connected parts of ``markers`` until they cover the valid pixels.

    ``colors`` has shape (H, W, c), and ``zoom`` is the pixels to a working pixel along
    an axis. Superpixels are numbered from 0, and invalid pixels are -1, except in gaps
    of up to two pixels, such as scratches, which superpixels run on through.
    """
    passable = valid if valid.all() else minimum_filter(maximum_filter(valid, 3), 3)
    parts = label(markers * passable, connectivity=1)
    large = (
        np.bincount(parts[valid], minlength=parts.max() + 1) >= _LEAST_MARKER * zoom**2
    )
    large[0] = False
    superpixels = np.where(large, np.cumsum(large) - 1, -1).astype(np.int32)[parts]
    del parts
    if not large.any():
        return passable.astype(np.int32) - 1
    pending = passable & (superpixels < 0)
    flat_colors = readonly(colors, np.float32).reshape(valid.size, -1)
    n_entries = 4 * int(np.count_nonzero(pending))
    _flood(
        superpixels.ravel(),
        pending.ravel(),
        flat_colors,
        valid.shape[1],
        zoom,
        n_entries,
    )
    if pending.any():  # Specks that the mask cuts off join whatever is nearest.
        superpixels[pending] = fill_invalid(superpixels, superpixels >= 0)[pending]
    return superpixels


@kernel
def _flood(
    superpixels: Array,
    pending: Array,
    colors: Array,
    width: int,
    zoom: float,
    n_entries: int,
) -> None:
    """Give each pending pixel to the marker pixel nearest in colour and position.

    A pixel is claimed only from a neighbour, so superpixels stay connected. The queue
    is a linked list for each priority. An entry holds its successor, a pixel and its
    marker.
    """
    entries = np.empty((_N_PRIORITIES + n_entries, 3), np.int32)
    tails = np.empty(_N_PRIORITIES, np.int32)
    for priority in range(_N_PRIORITIES):
        entries[priority, 0], tails[priority] = -1, priority
    used, lowest, scanned = _N_PRIORITIES, 0, 0
    while lowest < _N_PRIORITIES or scanned < len(superpixels):
        if scanned < len(superpixels):  # First queue the neighbours of every marker.
            pixel = marker = scanned
            scanned += 1
            if superpixels[pixel] < 0:
                continue
        else:
            first = entries[lowest, 0]
            if first < 0:
                lowest += 1
                continue
            entries[lowest, 0], pixel, marker = (
                entries[first, 0],
                entries[first, 1],
                entries[first, 2],
            )
            if entries[lowest, 0] < 0:
                tails[lowest] = lowest
            if not pending[pixel]:
                continue
            superpixels[pixel], pending[pixel] = superpixels[marker], False
        for side in range(4):
            other = pixel + (width if side < 2 else 1) * (2 * (side % 2) - 1)
            if other < 0 or other >= len(superpixels) or not pending[other]:
                continue
            row, marker_row = other // width, marker // width
            if side >= 2 and not row * width <= pixel < (row + 1) * width:
                continue
            down = row - marker_row
            across = other - marker - down * width
            difference = 0.0
            for channel in range(colors.shape[1]):
                gap = colors[other, channel] - colors[marker, channel]
                difference += gap * gap
            cost = np.sqrt(down * down + across * across) / zoom
            cost += _COLOR_COST / 2 * np.log(1 + difference)
            priority = int(min(cost * _PRIORITIES_A_PIXEL, _N_PRIORITIES - 1))
            entries[used, 0], entries[used, 1], entries[used, 2] = -1, other, marker
            entries[tails[priority], 0], tails[priority] = used, used
            used, lowest = used + 1, min(lowest, priority)
