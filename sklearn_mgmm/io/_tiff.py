"""The pixels of a TIFF file: which pages are the image, and what the samples mean."""

from dataclasses import replace
from math import prod
from operator import add
from typing import Any, BinaryIO

import numpy as np
from PIL import Image
from tifffile import (
    COMPRESSION,
    EXTRASAMPLE,
    PHOTOMETRIC,
    TIFF,
    TiffFile,
    TiffPageSeries,
)

from sklearn_mgmm._image._pillow import from_pillow, mask_pixels, upright
from sklearn_mgmm._runtime import Array
from sklearn_mgmm.io._file import (
    RGB,
    FilePath,
    ImageFile,
    Refusal,
    check_real,
    check_size,
    parse_xml,
)
from sklearn_mgmm.io._geotiff import needs_gdal, read_geotiff
from sklearn_mgmm.io._microscopy import describe_microscopy

_FAX = (COMPRESSION.CCITTRLE, COMPRESSION.CCITT_T4, COMPRESSION.CCITT_T6)
_JPEG = (COMPRESSION.OJPEG, COMPRESSION.JPEG)
_GRAY = (PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.MINISBLACK)
_PRINT = (PHOTOMETRIC.SEPARATED, PHOTOMETRIC.YCBCR, PHOTOMETRIC.CIELAB)
_ALPHA = (EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA)

# A page of a plain file, or a series of pages that a file's metadata describes.
Part = Any


def read_tiff(file: BinaryIO, path: FilePath, indices: bool) -> ImageFile:
    """Read the image of a TIFF file, without its thumbnails and overviews."""
    # One file of a set gives its own planes, rather than those of the whole set.
    with TiffFile(file, name="image", _multifile=False) as tiff:
        is_lossy = tiff.pages.first.compression in _JPEG
        if needs_gdal(tiff, path):
            return replace(read_geotiff(path, indices), is_lossy=is_lossy)
        parts = _choose_parts(tiff)
        _check_whole(tiff, parts)
        page = parts[0].keyframe
        # In ImageJ and OME files a colour table, or white as 0, only shows the values.
        as_shown = not (indices or tiff.is_imagej or tiff.is_ome)
        planes = [_read_part(part, file, as_shown) for part in parts]
        values, hidden = (_join(each) for each in zip(*planes, strict=True))
        stack = mask_pixels(values, hidden)
        is_rgb = stack.shape[-1] == 3 and page.photometric not in _GRAY
        is_rgb &= "C" not in parts[0].axes or page.samplesperpixel == 3
        turn = page.tags.valueof("Orientation")
        found = describe_microscopy(tiff, parts[0], upright(stack, turn), turn)
    if is_rgb:
        found["channels"] = RGB
    return ImageFile(**found, is_lossy=is_lossy)


def tiff_software(file: BinaryIO) -> str:
    """Name the program that wrote a TIFF file."""
    with TiffFile(file, name="image") as tiff:
        return tiff.pages.first.software


def _choose_parts(tiff: TiffFile) -> list[Part]:
    """Return the parts that make up the image."""
    parts: list[Part] = list(tiff.series)
    kind = parts[0].kind.lower()
    if kind in ("generic", "uniform"):  # Their series regroup or misread unlike pages.
        parts = [page.aspage() for page in tiff.pages]
        if tiff.is_ome and len(parts) > 1 and len(parse_xml(tiff.ome_metadata)) == 0:
            raise Refusal("its OME metadata is damaged, so its axes are not known")
    elif any(page is None for part in parts for page in part.pages):
        raise Refusal("some of the planes that its metadata lists are missing")
    parts = [part for part in parts if not part.keyframe.is_reduced] or parts
    if kind == "ome" and len(parts) > 1:
        raise Refusal(
            f"it holds {len(parts)} separate OME images; save each in a file of its own"
        )
    # Not every program marks its thumbnails.
    largest = max(map(_area, parts))
    parts = [part for part in parts if 2 * _area(part) > largest]
    if len({(_shape(part)[1:], part.dtype) for part in parts}) > 1:
        raise Refusal(
            "its pages differ in size or type; save each in a file of its own"
        )
    n_planes = sum(_shape(part)[0] for part in parts)
    check_size(n_planes * largest, n_planes * prod(_shape(parts[0])[1:]))
    return parts


def _check_whole(tiff: TiffFile, parts: list[Part]) -> None:
    """Refuse a file that was cut short. tifffile would drop pages, or fill in zeros."""
    file = tiff.filehandle
    file.seek(tiff.pages.next_page_offset or 0)
    if set(file.read(tiff.tiff.offsetsize)) != {0}:
        raise EOFError("a page is missing")
    for part in parts:
        pages: Any = part.pages if isinstance(part, TiffPageSeries) else [part]
        for page in pages:
            if max(map(add, page.dataoffsets, page.databytecounts)) > file.size:
                raise EOFError("it ends before its last pixels")


def _axis_groups(part: Part) -> list[list[int]]:
    """List the axes that hold planes, rows, columns, channels and samples."""
    axes = list(enumerate(part.axes))
    times = [i for i, axis in axes if axis == "T"]
    planes = [i for i, axis in axes if axis not in "TYXCS"]
    if sum(part.shape[i] > 1 for i in planes) > 1:
        raise Refusal(
            f"it holds several stacks (axes {part.axes}, shape {part.shape}); save "
            "each in a file of its own, or slice the array of tifffile.imread in Python"
        )
    return [
        times + planes,
        *([i for i, axis in axes if axis == name] for name in "YXCS"),
    ]


def _shape(part: Part) -> tuple[int, ...]:
    return tuple(prod(part.shape[i] for i in group) for group in _axis_groups(part))


def _area(part: Part) -> int:
    return prod(_shape(part)[1:3])


def _planes(part: Part) -> Array:
    """Decode a part as (n_planes, height, width, n_channels, n_samples)."""
    order = [axis for group in _axis_groups(part) for axis in group]
    return part.asarray().reshape(part.shape).transpose(order).reshape(_shape(part))


def _join(arrays: Any) -> Array:
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)


def _read_part(part: Part, file: BinaryIO, as_shown: bool) -> tuple[Array, Array]:
    """Return values (n_planes, height, width, n_channels), and the hidden pixels."""
    page = part.keyframe
    # tifffile turns the YCbCr of a JPEG into RGB, and leaves other colours as stored.
    is_jpeg = page.compression in _JPEG and page.photometric == PHOTOMETRIC.YCBCR
    if page.compression in _FAX or (page.photometric in _PRINT and not is_jpeg):
        values, hidden = _through_pillow(part, file)
    elif page.compression not in TIFF.DECOMPRESSORS:
        name = getattr(page.compression, "name", page.compression)
        raise Refusal(f"its compression, {name}, is not supported")
    elif page.photometric <= PHOTOMETRIC.MASK or is_jpeg:
        check_real(part.dtype)
        values, hidden = _split_alpha(_planes(part), page)
    else:
        name = getattr(page.photometric, "name", page.photometric)
        raise Refusal(f"its colours are stored as {name}; convert it to RGB or grey")
    if page.photometric == PHOTOMETRIC.MINISWHITE and as_shown:
        values = _inverted(values, page.bitspersample)
    if page.photometric == PHOTOMETRIC.PALETTE and as_shown and values.shape[-1] == 1:
        # Some programs fill the 16-bit table with 8-bit levels.
        table = page.colormap.T >> (8 if page.colormap.max() > 255 else 0)
        values = table.astype(np.uint8).take(values[..., 0], axis=0)
    return values, hidden


def _through_pillow(part: Part, file: BinaryIO) -> tuple[Array, Array]:
    """Decode fax compression, CMYK, YCbCr and Lab, as stored rather than upright."""
    page = part.keyframe
    image = Image.open(file, formats=["TIFF"])
    turn = page.tags.valueof("Orientation")
    frames = []
    for number in range(_shape(part)[0]):
        image.seek(page.index + number)
        plane = from_pillow(image, indices=True)
        frames.append(upright(plane, {6: 8, 8: 6}.get(turn, turn)))
    stack = np.ma.stack(frames)
    is_inverted = page.photometric == PHOTOMETRIC.MINISWHITE  # Pillow has undone that.
    values = ~stack.data if is_inverted else stack.data
    return values, np.ma.getmaskarray(stack[..., :1])


def _split_alpha(samples: Array, page: Any) -> tuple[Array, Array]:
    grid = samples.shape[:3]
    extras = page.extrasamples
    kinds = [None] * (page.samplesperpixel - len(extras)) + list(extras)
    alphas = [i for i, kind in enumerate(kinds) if kind in _ALPHA]
    if not alphas or samples.shape[-1] != len(kinds):
        return samples.reshape(*grid, -1), np.zeros((*grid, 1), dtype=bool)
    alpha = samples[..., alphas[:1]]
    values = np.delete(samples, alphas[0], axis=-1)
    if kinds[alphas[0]] == EXTRASAMPLE.ASSOCALPHA:  # The colours are multiplied by it.
        colors = values[..., : len(kinds) - len(extras)]
        if values.dtype.kind == "f":
            np.divide(colors, alpha, out=colors, where=alpha > 0)
        else:
            opaque = 2**page.bitspersample - 1
            colors[:] = np.rint(colors / np.maximum(alpha, 1) * opaque).clip(0, opaque)
    return values.reshape(*grid, -1), (alpha == 0).any(axis=3)


def _inverted(values: Array, n_bits: int) -> Array:
    """Turn values whose least is white into values whose least is black."""
    if values.dtype.kind == "f":
        return 1 - values
    if values.dtype.kind == "u":
        return values.dtype.type(2**n_bits - 1) - values
    return ~values
