"""Read images as a viewer shows them, and read and write label maps exactly."""

import uuid
from io import BytesIO
from math import prod
from os import PathLike
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import ArrayLike
from PIL import ExifTags, Image, ImageOps, ImageSequence, PngImagePlugin

from sklearn_mgmm._image._arrays import MAX_PIXELS
from sklearn_mgmm._runtime import Array

__all__ = [
    "MASKED_LABEL",
    "MAX_PIXELS",
    "read_image",
    "read_labels",
    "read_stack",
    "write_image",
    "write_labels",
]

#: What a PNG label file holds where the label map is -1.
MASKED_LABEL = 65535

SUFFIXES = {".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"}

FilePath = str | PathLike[str]

_FORMATS = ("PNG", "JPEG", "GIF", "BMP", "WEBP", "TIFF")
_SOFTWARE = "sklearn-mgmm"
_TOO_LARGE = f"it is past the limit of {MAX_PIXELS:,} pixels"


class _Refusal(Exception):
    """A cause to give the user as it stands."""


def read_image(path: FilePath) -> Array:
    """Read a PNG, JPEG, GIF, BMP, WebP or TIFF file, upright and at its full depth.

    Palette and CMYK images become RGB. An animation gives its first frame.

    Parameters
    ----------
    path : str or path
        The file. Its content decides the format, whatever its extension.

    Returns
    -------
    image : ndarray of shape ([n_planes,] height, width[, n_channels])
        There is no alpha channel: if some pixels are fully transparent, this is a
        masked array. Only a TIFF stack has planes.

    Raises
    ------
    ValueError
        If the file is damaged, is not an image, or has over 150 million pixels.
    OSError
        If it cannot be opened.

    Examples
    --------
    >>> from importlib.resources import files
    >>> from sklearn_mgmm.io import read_image
    >>> read_image(files("skimage.data") / "coffee.png").shape
    (400, 600, 3)
    """
    return _squeeze(read_stack(path))


def read_stack(path: FilePath) -> Array:
    """Read a file as :func:`read_image` does, but always with four axes.

    Parameters
    ----------
    path : str or path
        The file.

    Returns
    -------
    stack : ndarray of shape (n_planes, height, width, n_channels)
        Its shape tells a stack of grey planes from one image of several channels.

    Examples
    --------
    >>> from importlib.resources import files
    >>> from sklearn_mgmm.io import read_stack
    >>> read_stack(files("skimage.data") / "coins.png").shape
    (1, 303, 384, 1)
    """
    return _read(path, indices=False)


def read_labels(path: FilePath) -> Array:
    """Read a label map: one of :func:`write_labels`, or any grey or palette image.

    Parameters
    ----------
    path : str or path
        The file. A palette image gives its indices, not its colours.

    Returns
    -------
    labels : ndarray of int, of shape ([n_planes,] height, width)
        The labels, with -1 where a 16-bit file holds 65535.

    Examples
    --------
    See :func:`write_labels`.
    """
    stack = _read(path, indices=True)
    if stack.shape[-1] != 1 or stack.dtype.kind not in "biu":
        raise ValueError(
            f"{path}: a label map has one channel of integers, but this file has "
            f"{stack.shape[-1]} of {stack.dtype}"
        )
    labels = np.ma.filled(_squeeze(stack).astype(np.intp), -1)
    if stack.dtype == np.uint16:
        labels[labels == MASKED_LABEL] = -1
    return labels


def write_labels(path: FilePath, labels: ArrayLike) -> None:
    """Write a label map exactly. The file appears whole or not at all.

    Parameters
    ----------
    path : str or path
        A ``.png`` file is 16-bit grey, and holds labels up to 65534, with 65535 for
        masked pixels. A ``.tif`` file is 32-bit, keeps -1, and may hold a volume.
    labels : array-like of int, of shape ([n_planes,] height, width)
        Labels from 0, and -1 where masked.

    Examples
    --------
    >>> from tempfile import TemporaryDirectory
    >>> from sklearn_mgmm.io import read_labels, write_labels
    >>> with TemporaryDirectory() as folder:
    ...     write_labels(f"{folder}/labels.png", [[0, 300, -1]])
    ...     read_labels(f"{folder}/labels.png").tolist()
    [[0, 300, -1]]
    """
    array = np.asarray(labels)
    if array.dtype.kind not in "biu" or array.ndim not in (2, 3) or array.size == 0:
        raise ValueError(
            "labels must be a 2-D or 3-D array of integers; got dtype "
            f"{array.dtype} and shape {array.shape}."
        )
    array = np.where(np.ma.getmask(labels), np.int64(-1), array)
    if array.min() < -1 or array.max() > np.iinfo(np.int32).max:
        raise ValueError("Labels must lie between -1 and 2**31 - 1.")
    suffix = Path(path).suffix.lower()
    if suffix in (".tif", ".tiff"):
        import tifffile

        buffer = BytesIO()
        tifffile.imwrite(
            buffer,
            array.astype(np.int32),
            photometric="minisblack",
            compression="zlib",
            software=_SOFTWARE,
        )
        _replace(path, buffer)
    elif suffix == ".png" and array.ndim == 2 and array.max() < MASKED_LABEL:
        _write_png(path, np.where(array < 0, MASKED_LABEL, array).astype(np.uint16))
    else:
        raise ValueError(
            f"{path}: use a .tif file, or for a 2-D map with labels below "
            f"{MASKED_LABEL} a .png file."
        )


def write_image(path: FilePath, image: ArrayLike) -> None:
    """Write an 8-bit picture as a PNG file, which appears whole or not at all.

    Parameters
    ----------
    path : str or path
        A name that ends in ``.png``.
    image : array-like of uint8, of shape (height, width[, 3 or 4])
        A grey, RGB or RGBA picture, such as an overlay.

    Examples
    --------
    >>> from tempfile import TemporaryDirectory
    >>> from skimage.data import coins
    >>> from sklearn_mgmm.io import write_image
    >>> with TemporaryDirectory() as folder:
    ...     write_image(f"{folder}/coins.png", coins())
    """
    array = np.asarray(image)
    is_picture = array.ndim >= 2 and array.shape[2:] in ((), (3,), (4,))
    if array.dtype != np.uint8 or not is_picture or Path(path).suffix.lower() != ".png":
        raise ValueError(
            "write_image puts a grey, RGB or RGBA array of uint8 in a .png file; got "
            f"dtype {array.dtype} and shape {array.shape} for {path}."
        )
    _write_png(path, array)


def was_written_here(path: FilePath) -> bool:
    """Tell whether a file bears the mark of this module's writers."""
    try:
        with Image.open(path, formats=("PNG", "TIFF")) as image:
            if image.format == "PNG":
                return image.info.get("Software") == _SOFTWARE
            return image.getexif().get(ExifTags.Base.Software) == _SOFTWARE
    except (OSError, ValueError, Image.DecompressionBombError):
        return False


def _read(path: FilePath, *, indices: bool) -> Array:
    with open(path, "rb") as file:
        try:
            return _decode(file, indices)
        except _Refusal as error:
            cause = str(error)
        except Image.DecompressionBombError:
            cause = _TOO_LARGE
        except Image.UnidentifiedImageError:
            cause = "it is not a PNG, JPEG, GIF, BMP, WebP or TIFF image"
        except (ImportError, MemoryError):
            raise
        except Exception as error:  # Each codec has exceptions of its own.
            raise ValueError(f"{path}: it is truncated or damaged ({error})") from error
    raise ValueError(f"{path}: {cause}")


def _decode(file: BinaryIO, indices: bool) -> Array:
    is_tiff = file.read(4) in (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
    file.seek(0)
    if is_tiff:
        return _decode_tiff(file, indices)
    image = Image.open(file, formats=_FORMATS)
    _check_size(image.width * image.height)
    if image.format != "PNG" or (indices and image.mode in ("1", "P")):
        return _pillow_plane(image, indices)[np.newaxis]

    # Pillow would cut 16-bit colour to 8 bits.
    import imagecodecs

    orientation = image.getexif().get(ExifTags.Base.Orientation)
    file.seek(0)
    stack = np.atleast_3d(imagecodecs.png_decode(file.read()))[np.newaxis]
    if stack.shape[-1] in (2, 4):
        stack = _hide(stack[..., :-1], stack[..., -1:] == 0)
    return _upright(stack, orientation)


def _pillow_plane(image: Image.Image, indices: bool) -> Array:
    image = ImageOps.exif_transpose(image)
    if image.mode[0] in "IF" or (indices and image.mode in ("1", "P")):
        return np.array(image)[..., np.newaxis]
    mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
    if not image.has_transparency_data:
        return np.atleast_3d(np.array(image.convert(mode)))
    plane = np.array(image.convert(mode + "A"))
    return _hide(plane[..., :-1], plane[..., -1:] == 0)


def _decode_tiff(file: BinaryIO, indices: bool) -> Array:
    import tifffile

    with tifffile.TiffFile(file, name="image") as tiff:
        # tifffile stops without an error at a link to a page that has been cut off.
        file.seek(tiff.pages.next_page_offset or 0)
        if set(file.read(tiff.tiff.offsetsize)) != {0}:
            raise EOFError("a page is missing")
        first = tiff.series[0]
        page, axes = first.keyframe, "N" + first.axes
        # Pages that were appended one by one are a series each.
        parts = [series for series in tiff.series if series.shape == first.shape]
        shape = (len(parts), *first.shape)
        channels = [i for i, axis in enumerate(axes) if axis in "CS"]
        planes = [i for i, axis in enumerate(axes) if axis not in "CSYX"]
        n_planes = prod(shape[i] for i in planes)
        _check_size(
            max(n_planes * page.imagelength * page.imagewidth, prod(shape) // 4)
        )
        if sum(shape[i] > 1 for i in planes) > 1:
            raise _Refusal(f"it holds several stacks (axes {first.axes})")
        if page.photometric > tifffile.PHOTOMETRIC.RGB:  # A palette, CMYK and so on.
            frames = ImageSequence.Iterator(Image.open(file, formats=["TIFF"]))
            pairs = zip(range(n_planes), frames, strict=False)
            shown = np.ma.stack([_pillow_plane(frame, indices) for _, frame in pairs])
            return _hide(shown.data, np.ma.getmaskarray(shown))
        stack = np.stack([series.asarray().reshape(first.shape) for series in parts])
        stack = stack.transpose(*planes, axes.index("Y"), axes.index("X"), *channels)
        stack = stack.reshape(n_planes, page.imagelength, page.imagewidth, -1)
        return _apply_tiff_tags(stack, page, indices)


def _apply_tiff_tags(stack: Array, page: Any, indices: bool) -> Array:
    if stack.dtype.kind not in "biuf":
        raise _Refusal(f"its pixels are {stack.dtype}, not real numbers")
    hidden = np.zeros((*stack.shape[:-1], 1), dtype=bool)
    if page.extrasamples and page.extrasamples[-1].name.endswith("ALPHA"):
        stack, hidden = stack[..., :-1], stack[..., -1:] == 0
    if "GDAL_NODATA" in page.tags:
        # In unsigned data it is usually 0 or the top level, as a real band may be.
        bands = np.all if stack.dtype.kind in "bu" else np.any
        hidden |= bands(stack == page.nodata, axis=-1, keepdims=True)
    if page.photometric == 0 and stack.dtype.kind in "bu" and not indices:
        # The file stores white as 0.
        stack = stack ^ stack.dtype.type(2**page.bitspersample - 1)
    return _upright(_hide(stack, hidden), page.tags.valueof("Orientation"))


def _check_size(n_pixels: int) -> None:
    if n_pixels > MAX_PIXELS:
        raise _Refusal(_TOO_LARGE)


def _hide(values: Array, hidden: Array) -> Array:
    if not hidden.any():
        return values
    return np.ma.masked_array(values, np.broadcast_to(hidden, values.shape).copy())


def _upright(stack: Array, orientation: int | None) -> Array:
    """Apply one of the eight orientations that EXIF and TIFF share."""
    if orientation in (5, 6, 7, 8):
        stack = stack.swapaxes(1, 2)
    if orientation in (3, 4, 7, 8):
        stack = stack[:, ::-1]
    if orientation in (2, 3, 6, 7):
        stack = stack[:, :, ::-1]
    return stack


def _squeeze(stack: Array) -> Array:
    return stack.squeeze(tuple(axis for axis in (0, 3) if stack.shape[axis] == 1))


def _write_png(path: FilePath, array: Array) -> None:
    buffer, text = BytesIO(), PngImagePlugin.PngInfo()
    text.add_text("Software", _SOFTWARE)
    Image.fromarray(array).save(buffer, "PNG", pnginfo=text, compress_level=3)
    _replace(path, buffer)


def _replace(path: FilePath, content: BytesIO) -> None:
    """Write beside the target and rename, so that no reader sees half a file."""
    partial = Path(path).with_name(f".{uuid.uuid4().hex}.part")
    try:
        partial.write_bytes(content.getbuffer())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
