"""What counts as an image: lists of them, their axes, and their valid pixels."""

from numbers import Integral
from os import PathLike
from typing import Any

import numpy as np
from PIL import Image

from sklearn_mgmm._runtime import Array
from sklearn_mgmm.io import MAX_PIXELS, from_pillow

_LARGEST = 1e150  # Squares must stay finite.


def check_images(X: Any, channel_axis: int | None = -1) -> list[Any]:
    """Return X as a list of image arrays, uncopied, and refuse a bare image."""
    is_stack = hasattr(X, "shape") and len(X.shape) >= 4
    is_column = getattr(X, "dtype", None) == np.dtype(object) and X.ndim == 1
    if not (isinstance(X, list | tuple) or is_stack or is_column):
        got = f"shape {X.shape}" if hasattr(X, "shape") else type(X).__name__
        raise ValueError(
            f"X must be a list of images or a 4-D stack; got {got}. Pass a single "
            "image as [image], and a 3-D stack of grey images as list(stack)."
        )
    if len(X) == 0:
        raise ValueError("X holds no image.")
    images = [as_array(image) for image in X]
    for image in images:
        _channels_last(image, channel_axis)
    return images


def as_array(image: Any) -> Array:
    """Return an image as an array of real numbers, keeping any mask."""
    if isinstance(image, str | PathLike):
        raise ValueError(
            f"An image must be an array; got the name {str(image)!r}. Read the file "
            "with sklearn_mgmm.io.read_image."
        )
    if isinstance(image, Image.Image):
        return from_pillow(image)
    array = image if np.ma.isMaskedArray(image) else np.asarray(image)
    if array.dtype.kind not in "biuf":
        raise ValueError(f"An image must hold real numbers; got dtype {array.dtype}.")
    return array


def split_image(
    image: Any, channel_axis: int | None = -1, *, alpha: bool = True
) -> tuple[Array, Array]:
    """Split an image or volume into its values and a map of its valid pixels.

    The values are a view of shape ``(*valid.shape, n_channels)``, without the alpha
    channel. A pixel is invalid if it is fully transparent, or masked or NaN in any
    channel. With ``alpha=False`` every channel is a value.
    """
    array = _channels_last(as_array(image), channel_axis)
    values = np.asarray(array)
    valid = np.ones(values.shape[:-1], dtype=bool)
    if np.ma.is_masked(array):
        valid &= ~np.ma.getmaskarray(array).any(axis=-1)
    if values.dtype.kind == "f" and not _is_moderate(values):
        valid &= ~np.isnan(values).any(axis=-1)
        if not _is_moderate(values[valid]):
            raise ValueError(
                f"The image holds infinity, or values past {_LARGEST:g}. Mask them, or "
                "set them to NaN."
            )
    if alpha and _has_alpha(values, valid):
        return values[..., :-1], valid & (values[..., -1] > 0)
    return values, valid


def _channels_last(image: Array, channel_axis: int | None) -> Array:
    if image.ndim < 2 or image.ndim > (3 if channel_axis is None else 4):
        raise ValueError(
            "An image has two axes and a volume three, besides any channel axis; got "
            f"shape {image.shape} with channel_axis={channel_axis}. In a list of "
            "images, pass a single one as [image]."
        )
    if image.size == 0:
        raise ValueError(f"The image is empty: its shape is {image.shape}.")
    if image.ndim == 2 or channel_axis is None:
        image = image[..., np.newaxis]
    elif (
        isinstance(channel_axis, Integral) and -image.ndim <= channel_axis < image.ndim
    ):
        image = np.moveaxis(image, channel_axis, -1)
    else:
        raise ValueError(
            f"channel_axis={channel_axis!r} is not an axis of shape {image.shape}."
        )
    n_pixels = image.size // image.shape[-1]
    if n_pixels > MAX_PIXELS:
        raise ValueError(
            f"The image has {n_pixels:,} pixels, and the limit is {MAX_PIXELS:,}."
        )
    return image


def _is_moderate(values: Array) -> bool:
    low, high = float(values.min(initial=0)), float(values.max(initial=0))
    return low >= -_LARGEST and high <= _LARGEST


def _has_alpha(values: Array, valid: Array) -> bool:
    """Tell an alpha channel from the last band of a two- or four-band image."""
    if values.shape[-1] not in (2, 4):
        return False
    last = values[..., -1][valid]
    top = last.max(initial=0)
    reaches_opaque = float(top) in (1, 255, 65535)
    mostly_top = 2 * np.count_nonzero(last == top) > np.count_nonzero(last)
    # Four channels are seldom anything but RGBA, whereas two are often two stains.
    if values.shape[-1] == 4:
        return bool(reaches_opaque or mostly_top or last.size == 0)
    return bool(reaches_opaque and mostly_top)
