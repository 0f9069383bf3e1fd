"""Pictures as arrays, drawn without matplotlib."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from sklearn_mgmm._image._arrays import row_blocks, split_image
from sklearn_mgmm._image._color import convert_color, lightness
from sklearn_mgmm._image._range import stretched_range
from sklearn_mgmm._runtime import Array

_GOLDEN_RATIO = (1 + 5**0.5) / 2
_PIXELS_PER_BORDER_PIXEL = 800


def overlay(
    image: Any, labels: ArrayLike, *, tint: float = 0.35, borders: bool = True
) -> Array:
    """Tint each region of an image and outline it. This needs no matplotlib.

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

    Returns
    -------
    picture : ndarray of uint8, of shape (height, width, 4)
        RGBA, transparent where the image or the map is masked.

    Examples
    --------
    >>> from skimage.data import coins
    >>> from sklearn_mgmm.plot import overlay
    >>> overlay(coins(), coins() > 100).shape
    (303, 384, 4)
    """
    picture = to_rgba(image)
    hidden = np.ma.getmask(labels)
    labels = np.asarray(labels)
    if labels.shape != picture.shape[:2] or labels.dtype.kind not in "biu":
        advice = ""
        if labels.ndim == 1:
            advice = " Reshape a model's labels first."
        elif labels.shape == np.shape(image) and labels.ndim == 3:
            advice = " Of a volume, draw one plane: volume[z] and labels[z]."
        raise ValueError(
            f"labels must be integers of the image's shape, {picture.shape[:2]}; got "
            f"{labels.dtype} of shape {labels.shape}.{advice}"
        )
    if not 0 <= tint <= 1:
        raise ValueError(f"tint must lie between 0 and 1; got {tint!r}.")
    for rows in row_blocks(labels):
        names, index = np.unique(labels[rows], return_inverse=True)
        colors = (255 * tint * label_colors(names))[index.reshape(labels[rows].shape)]
        picture[rows, :, :3] = np.rint((1 - tint) * picture[rows, :, :3] + colors)
    shown = (labels >= 0) & ~hidden & (picture[..., 3] > 0)
    if borders:
        picture[_borders(labels, shown)] = 255
    picture[~shown] = 0
    return picture


def to_rgba(image: Any) -> Array:
    """Give any 2-D image as 8-bit RGBA, transparent at its invalid pixels."""
    values, valid = split_image(image, -1)
    if valid.ndim != 2:
        raise ValueError(
            f"Only a 2-D image can be drawn; got a volume of {valid.shape}."
        )
    if values.shape[-1] == 3:
        unit = convert_color(values, valid, "rgb")
    else:
        # Measurements seldom fill the range of their type.
        bands = np.split(values, values.shape[-1], axis=-1)
        ranges = [stretched_range(band, valid) for band in bands]
        is_picture = values.dtype == np.uint8 and len(bands) == 1
        unit = (
            lightness(values, valid, None if is_picture else ranges)[..., np.newaxis]
            / 100
        )
    picture = np.empty((*valid.shape, 4), dtype=np.uint8)
    picture[..., :3] = np.rint(255 * unit.clip(0, 1, out=unit))
    picture[..., 3] = valid * np.uint8(255)
    return picture


def label_colors(labels: Array) -> Array:
    """Give each label an RGB colour from 0 to 1, far in hue from the next label's."""
    hue = labels[:, np.newaxis] / _GOLDEN_RATIO % 1
    return 0.1 + 0.85 * np.clip(np.abs((6 * hue + [0, 4, 2]) % 6 - 3) - 1, 0, 1)


def _borders(labels: Array, shown: Array) -> Array:
    marks = np.zeros(labels.shape, dtype=bool)
    marks[1:] = (labels[1:] != labels[:-1]) & shown[:-1]
    marks[:, 1:] |= (labels[:, 1:] != labels[:, :-1]) & shown[:, :-1]
    # Wider on a large picture, so that it shows when that is fitted to a screen.
    width = max(1, round(max(labels.shape) / _PIXELS_PER_BORDER_PIXEL))
    return ndimage.maximum_filter(marks & shown, width)
