"""From the pixels of one class to separate objects."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage
from skimage import measure, morphology, segmentation

from sklearn_mgmm._image._arrays import MAX_PIXELS
from sklearn_mgmm._runtime import Array
from sklearn_mgmm._validation import check_spacing

# A peak of the root of the depth starts an object if it stands this far above its neck.
# On that scale, the bumps of a rough outline are about as high at any size.
_LEAST_PROMINENCE = 0.08
# In pixels. It evens out the steps of the outline.
_SMOOTHING = 1.0
# In pixels. Without it, the root would magnify the steps along a thin, slanting rod.
_DEPTH_OFFSET = 4.0


def split_objects(mask: ArrayLike, *, spacing: ArrayLike | None = None) -> Array:
    """Number the objects of a mask, and part those that touch.

    Objects are parted where a neck lies between them, by a watershed of the distance
    from the background. That suits round or compact ones of any size, such as cells,
    grains and pores. Every pixel of the mask is kept, so a speck is an object too.

    Parameters
    ----------
    mask : array-like of bool, of shape ([n_planes,] height, width)
        The pixels of one class, such as ``labels == 1``.
    spacing : array-like of shape (mask.ndim,), optional
        The lengths of a voxel, in the order of the axes. Only their ratios matter.

    Returns
    -------
    objects : ndarray of int32, of the shape of ``mask``
        Numbers from 1, and 0 off the mask, as ``regionprops`` expects.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_mgmm import split_objects
    >>> y, x = np.indices((40, 60))
    >>> mask = (np.hypot(y - 20, x - 20) < 12) | (np.hypot(y - 20, x - 40) < 12)
    >>> split_objects(mask)[20, [0, 20, 40]].tolist()
    [0, 1, 2]
    """
    inside = _check_mask(mask)
    lengths = np.ones(inside.ndim)
    if spacing is not None:
        lengths = check_spacing(spacing, inside.ndim)
    clumps = measure.label(inside, connectivity=inside.ndim).astype(np.int32)
    if inside.all():
        return clumps
    depth = ndimage.distance_transform_edt(inside, lengths).astype(np.float32)
    depth = ndimage.gaussian_filter(depth, _SMOOTHING / lengths)
    height = np.sqrt(depth + _DEPTH_OFFSET)

    # Only a clump with several peaks can be split, and it is worked on in its own box.
    is_peak = inside & (height == ndimage.maximum_filter(height * inside, 3))
    n_peaks = np.bincount(clumps[is_peak])
    boxes = ndimage.find_objects(clumps)
    objects = clumps.copy()
    n_objects = len(boxes)
    for number in np.flatnonzero(n_peaks > 1):
        box = boxes[number - 1]
        clump = clumps[box] == number
        parts = _split_clump(height[box] * clump, clump)
        objects[box][parts > 1] = parts[parts > 1] - 1 + n_objects
        n_objects += parts.max() - 1
    return objects


def _check_mask(mask: ArrayLike) -> Array:
    array: Array = np.ma.filled(np.ma.asarray(mask), 0)
    if array.ndim not in (2, 3) or not 0 < array.size <= MAX_PIXELS:
        raise ValueError(
            f"mask must have two or three axes and 1 to {MAX_PIXELS:,} pixels; got "
            f"shape {array.shape}."
        )
    inside = array != 0
    if array.dtype != bool and not ((array == array.max(initial=0)) | ~inside).all():
        raise ValueError("mask has several values. Pass one class, as in labels == 1.")
    return inside


def _split_clump(height: Array, clump: Array) -> Array:
    """Number the parts of one connected clump, from 1.

    The mask ``clump``, its ``height`` and the result have the shape of its box.
    """
    # Unlike h_maxima, this joins two peaks of equal height.
    flattened = morphology.reconstruction(height - _LEAST_PROMINENCE, height)
    peaks = measure.label(morphology.local_maxima(flattened) & clump)
    if peaks.max() <= 1:
        return clump.astype(np.int32)
    parts = segmentation.watershed(-height, peaks, mask=clump)
    # Pixels that hang on by a corner are reached only along the diagonals.
    return segmentation.watershed(-height, parts, clump.ndim, mask=clump)
