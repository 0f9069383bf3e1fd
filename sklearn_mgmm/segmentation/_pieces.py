"""Small connected pieces of an image, from the leaves of a tree."""

import numpy as np
from scipy.ndimage import maximum_filter, minimum_filter
from skimage.measure import label

from sklearn_mgmm._image._filters import fill_invalid
from sklearn_mgmm._runtime import Array, kernel, readonly
from sklearn_mgmm.tree import MGMMTree

# A tree sees this many pixels a leaf, with these variances in x, y, L, a and b.
_PIXELS_PER_LEAF = 85
_PIXEL_VARIANCE = (0.1, 0.1, 2.0, 1.0, 1.0)
# A piece grows from at least this many pixels.
_LEAST_SEED = 9
# In a flood, an e-fold colour difference costs as much as this many pixels of travel.
_COLOR_COST = 2.5
_N_PRIORITIES, _PRIORITIES_A_PIXEL = 256, 4


def leaf_map(colors: Array, valid: Array, n_leaves: int, seed: int) -> Array:
    """Label the valid pixels, from 1, by a quick tree on position and colour."""
    y, x = np.nonzero(valid)
    rows = np.stack([x, y, *(plane[valid] for plane in colors)], axis=1, dtype=float)
    size = min(_PIXELS_PER_LEAF * n_leaves, len(rows))
    sample = np.random.default_rng(seed).choice(len(rows), size, replace=False)
    tree = MGMMTree(
        split_penalty=0.0,
        max_leaf_nodes=max(size // _PIXELS_PER_LEAF, 2),
        refine=False,
        measurement_variance=_PIXEL_VARIANCE,
        n_init=1,
        n_sweeps=2,
        random_state=seed,
    )
    labels = np.zeros(valid.shape, np.int32)
    labels[valid] = tree.fit(rows[sample]).predict(rows) + 1
    return labels


def cores(labels: Array) -> Array:
    """Set to 0 the pixels beside another label, and so the slivers along edges."""
    keep = np.ones(labels.shape, bool)
    for plane, kept in [(labels, keep), (labels.T, keep.T)]:
        same = (plane[1:] == plane[:-1]) | (plane[1:] == 0) | (plane[:-1] == 0)
        kept[1:] &= same
        kept[:-1] &= same
    return labels * keep


def grow_pieces(seeds: Array, colors: Array, valid: Array, zoom: float = 1.0) -> Array:
    """Grow the connected parts of ``seeds`` until they cover the valid pixels.

    ``colors`` has shape (H, W, 3), and ``zoom`` is the pixels to a working pixel along
    an axis. The pieces are numbered from 0, and invalid pixels are -1, except that
    pieces run on through gaps of up to two pixels, such as dead pixels and scratches.
    """
    passable = valid if valid.all() else minimum_filter(maximum_filter(valid, 3), 3)
    parts = label(seeds * passable, connectivity=1)
    large = (
        np.bincount(parts[valid], minlength=parts.max() + 1) >= _LEAST_SEED * zoom**2
    )
    large[0] = False
    pieces = np.where(large, np.cumsum(large) - 1, -1).astype(np.int32)[parts]
    del parts
    if not large.any():
        return passable.astype(np.int32) - 1
    pending = passable & (pieces < 0)
    flat_colors = readonly(colors, np.float32).reshape(-1, 3)
    n_entries = 4 * int(np.count_nonzero(pending))
    _flood(
        pieces.ravel(), pending.ravel(), flat_colors, valid.shape[1], zoom, n_entries
    )
    if pending.any():  # Specks that the mask cuts off join whatever is nearest.
        pieces[pending] = fill_invalid(pieces, pieces >= 0)[pending]
    return pieces


@kernel
def _flood(
    pieces: Array,
    pending: Array,
    colors: Array,
    width: int,
    zoom: float,
    n_entries: int,
) -> None:
    """Give each pending pixel to the seed pixel nearest in colour and position.

    A pixel is claimed only from a neighbour, so pieces stay connected. The queue is a
    linked list for each priority. An entry holds its successor, a pixel and its seed.
    """
    entries = np.empty((_N_PRIORITIES + n_entries, 3), np.int32)
    tails = np.empty(_N_PRIORITIES, np.int32)
    for priority in range(_N_PRIORITIES):
        entries[priority, 0], tails[priority] = -1, priority
    used, lowest, scanned = _N_PRIORITIES, 0, 0
    while lowest < _N_PRIORITIES or scanned < len(pieces):
        if scanned < len(pieces):  # First every seed offers itself to its neighbours.
            pixel = seed = scanned
            scanned += 1
            if pieces[pixel] < 0:
                continue
        else:
            first = entries[lowest, 0]
            if first < 0:
                lowest += 1
                continue
            entries[lowest, 0], pixel, seed = (
                entries[first, 0],
                entries[first, 1],
                entries[first, 2],
            )
            if entries[lowest, 0] < 0:
                tails[lowest] = lowest
            if not pending[pixel]:
                continue
            pieces[pixel], pending[pixel] = pieces[seed], False
        for side in range(4):
            other = pixel + (width if side < 2 else 1) * (2 * (side % 2) - 1)
            if other < 0 or other >= len(pieces) or not pending[other]:
                continue
            if side >= 2 and other // width != pixel // width:
                continue
            down, across = other // width - seed // width, other % width - seed % width
            difference = 0.0
            for channel in range(3):
                gap = colors[other, channel] - colors[seed, channel]
                difference += gap * gap
            cost = np.sqrt(down * down + across * across) / zoom
            cost += _COLOR_COST / 2 * np.log(1 + difference)
            priority = int(min(cost * _PRIORITIES_A_PIXEL, _N_PRIORITIES - 1))
            entries[used, 0], entries[used, 1], entries[used, 2] = -1, other, seed
            entries[tails[priority], 0], tails[priority] = used, used
            used, lowest = used + 1, min(lowest, priority)
