"""A Pillow image as an array. Its mode says whether it has alpha."""

import struct

import numpy as np
from PIL import ExifTags, Image

from sklearn_mgmm._runtime import Array


def from_pillow(image: Image.Image, *, indices: bool = False) -> Array:
    """Give an upright array (height, width, n_channels), masked where transparent.

    A palette gives its colours, or with ``indices`` their numbers.
    """
    if image.mode[0] in "IF" or (indices and image.mode in ("1", "P")):
        plane = np.array(image)[..., np.newaxis]
    else:
        mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
        if image.has_transparency_data:
            plane = np.array(image.convert(mode + "A"))
            plane = mask_pixels(plane[..., :-1], plane[..., -1:] == 0)
        else:
            plane = np.atleast_3d(np.array(image.convert(mode)))
    return upright(plane, orientation(image))


def orientation(image: Image.Image) -> int | None:
    """Give the EXIF orientation. As in a viewer, unreadable metadata has none."""
    try:
        return image.getexif().get(ExifTags.Base.Orientation)
    except (SyntaxError, ValueError, struct.error):
        return None


def mask_pixels(values: Array, hidden: Array) -> Array:
    """Mask every channel of the hidden pixels, if there are any."""
    if not hidden.any():
        return values
    return np.ma.masked_array(values, np.broadcast_to(hidden, values.shape).copy())


def upright(values: Array, code: int | None) -> Array:
    """Apply an EXIF or TIFF orientation to (..., height, width, n_channels)."""
    if code in (5, 6, 7, 8):
        values = values.swapaxes(-3, -2)
    if code in (3, 4, 7, 8):
        values = values[..., ::-1, :, :]
    if code in (2, 3, 6, 7):
        values = values[..., ::-1, :]
    return values
