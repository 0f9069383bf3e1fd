"""What counts as an image: lists of them, their axes, and their valid pixels."""

from collections.abc import Sequence
from numbers import Integral
from os import PathLike
from typing import Any

import numpy as np
from PIL import Image

from sklearn_mgmm._image._bulk import Pixels, bulk_range, sample_pixels
from sklearn_mgmm._image._pillow import from_pillow
from sklearn_mgmm._runtime import Array, blocks

ChannelAxis = int | str | None

#: The most pixels that an image or a volume may have.
MAX_PIXELS = 150_000_000

# Work on this many pixels at a time stays in the cache.
_BLOCK_PIXELS = 1 << 13
_LARGEST = 1e150  # Squares must stay finite.


def check_images(X: Any, channel_axis: ChannelAxis = "auto") -> list[Any]:
    """Return X as a list of image arrays, uncopied, and refuse a bare image."""
    images = [as_array(image) for image in as_list(X)]
    for image in images:
        _check_size(channels_last(image, channel_axis))
    return images


def as_list(X: Any) -> list[Any]:
    """Return the samples of a list, a column or a 4-D stack, without reading them."""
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
    return list(X)


def is_lazy(image: Any) -> bool:
    """Tell a Dask array, or an xarray around one, without importing Dask."""
    return hasattr(image, "__dask_graph__") and bool(getattr(image, "chunks", None))


def as_array(image: Any) -> Array:
    """Return an image as an array of real numbers, keeping any mask."""
    if isinstance(image, str | PathLike):
        raise ValueError(
            f"An image must be an array; got the name {str(image)!r}. Read the file "
            "with sklearn_mgmm.io.read_image."
        )
    if isinstance(image, Image.Image):
        plane = from_pillow(image)
        return plane[..., 0] if plane.shape[-1] == 1 else plane
    if is_lazy(image):
        if image.size > 4 * MAX_PIXELS:
            raise ValueError(
                f"A Dask array of shape {image.shape} is past the limit of "
                f"{MAX_PIXELS:,} pixels. Fit MixtureSegmenter(shared=True) on a part "
                "of it, and predict will label the whole in blocks."
            )
        image = image.compute()
    array = image if np.ma.isMaskedArray(image) else np.asarray(image)
    if array.dtype.kind not in "biuf":
        raise ValueError(f"An image must hold real numbers; got dtype {array.dtype}.")
    return array


def split_image(
    image: Any, channel_axis: ChannelAxis = "auto", *, alpha: bool | str = "auto"
) -> Pixels:
    """Split an image or volume into its values and a map of its valid pixels.

    The values are a view of shape ``(*valid.shape, n_channels)``, without the alpha
    channel. A pixel is invalid if it is fully transparent, or masked or NaN in any
    channel. ``alpha`` says if the last channel is alpha; grey and RGB have none.
    """
    array = channels_last(as_array(image), channel_axis)
    _check_size(array)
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
    if check_alpha(alpha) == "auto":
        alpha = bool(judge_alpha([array], -1))
    if alpha and values.shape[-1] not in (1, 3):
        return values[..., :-1], valid & (values[..., -1] > 0)
    return values, valid


def check_alpha(alpha: Any) -> bool | str:
    """Validate the ``alpha`` parameter."""
    if isinstance(alpha, bool | np.bool_):
        return bool(alpha)
    if isinstance(alpha, str) and alpha == "auto":
        return alpha
    raise ValueError(f"alpha must be 'auto', True or False; got {alpha!r}.")


def judge_alpha(images: Sequence[Array], channel_axis: ChannelAxis) -> bool | None:
    """Tell whether the last of two or four channels is alpha in all such images.

    The answer is None if no image has two or four channels.
    """
    arrays = [channels_last(image, channel_axis) for image in images]
    answers = [_looks_like_alpha(a) for a in arrays if a.shape[-1] in (2, 4)]
    return all(answers) if answers else None


def channels_last(image: Array, channel_axis: ChannelAxis) -> Array:
    """Give a view of an image or volume whose last axis holds its channels."""
    if image.ndim < 2 or image.ndim > (3 if channel_axis is None else 4):
        raise ValueError(
            "An image has two axes and a volume three, besides any channel axis; got "
            f"shape {image.shape} with channel_axis={channel_axis!r}. In a list of "
            "images, pass a single one as [image]."
        )
    if image.size == 0:
        raise ValueError(f"The image is empty: its shape is {image.shape}.")
    if image.ndim == 2 or channel_axis is None:
        return image[..., np.newaxis]
    if channel_axis == "auto":
        if image.shape[-1] <= 4:
            return image
        volume = ", or channel_axis=None for a grey volume" if image.ndim == 3 else ""
        raise ValueError(
            f"An array of shape {image.shape} can be read in several ways. Set "
            "channel_axis=-1 if its channels come last, channel_axis=0 if they come "
            f"first{volume}."
        )
    if isinstance(channel_axis, Integral) and -image.ndim <= channel_axis < image.ndim:
        return np.moveaxis(image, channel_axis, -1)
    raise ValueError(
        f"channel_axis={channel_axis!r} is not an axis of shape {image.shape}."
    )


def _check_size(image: Array) -> None:
    n_pixels = image.size // image.shape[-1]
    if n_pixels > MAX_PIXELS:
        raise ValueError(
            f"The image has {n_pixels:,} pixels, and the limit is {MAX_PIXELS:,}."
        )


def _is_moderate(values: Array) -> bool:
    low = float(values.min(initial=0))
    high = float(values.max(initial=0))
    return low >= -_LARGEST and high <= _LARGEST


def _looks_like_alpha(image: Array) -> bool:
    """Alpha has one top value wherever it is not 0, apart from soft edges."""
    last = np.asarray(image[..., -1:])
    known = ~np.ma.getmaskarray(image[..., -1]) & ~np.isnan(last[..., 0])
    rows = sample_pixels([(last, known)])
    top = bulk_range(rows)[1]
    is_flat = top > 0 and 2 * np.count_nonzero(rows == top) > np.count_nonzero(rows)
    # Four channels are seldom anything but RGBA, whereas two are often two stains.
    return bool(is_flat and (image.shape[-1] == 4 or top in (1, 255, 65535)))


def row_blocks(image: Array) -> list[slice]:
    """Cut the first axis of an array with a value for each pixel into small bands."""
    return blocks(len(image), max(1, _BLOCK_PIXELS // image[0].size))


def paint(values: Array, valid: Array, fill: float = -1) -> Array:
    """Lay out one value, or one row, for each valid pixel."""
    canvas = np.full(valid.shape + values.shape[1:], fill, values.dtype)
    canvas[valid] = values
    return canvas
