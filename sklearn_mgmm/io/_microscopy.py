"""The axes, pixel size and channel names of ImageJ, OME and plain TIFF files."""

from collections.abc import Callable
from io import BytesIO
from typing import Any
from xml.etree import ElementTree

import numpy as np
import tifffile

from sklearn_mgmm._image._pillow import mask_pixels
from sklearn_mgmm._runtime import Array
from sklearn_mgmm.io._file import (
    METRES,
    SOFTWARE,
    ImageFile,
    Refusal,
    parse_xml,
    scaling,
)

# The size of a pixel along x, y and perhaps z, each with its unit.
Lengths = list[tuple[float, str]]

_MICROMETRES = ("µm", "μm", "\\u00B5m", "micron", "microns")
_TIFF_UNITS = {2: "inch", 3: "cm"}
# Resolutions, in dots an inch, that programs write when they know none.
_DEFAULT_DPI = (1, 72, 96)


def describe_microscopy(
    tiff: tifffile.TiffFile, part: Any, stack: Array, orientation: int | None
) -> dict[str, Any]:
    """Give the fields of an ``ImageFile``."""
    imagej = tiff.imagej_metadata or {}
    lengths = _from_tags(part.keyframe, imagej)
    channels: tuple[str, ...] = ()
    interval = imagej.get("finterval")
    time_unit = str(imagej.get("tunit", "sec"))
    pixels = parse_xml(tiff.ome_metadata).find(".//{*}Pixels")
    if pixels is not None:
        lengths = _from_ome(pixels) or lengths[:2]
        channels = tuple(c.get("Name", "") for c in pixels.iterfind("{*}Channel"))
        interval = pixels.get("TimeIncrement")
        time_unit = pixels.get("TimeIncrementUnit", "sec")
    n_frames = dict(zip(part.axes, part.shape, strict=True)).get("T", 1)
    is_volume = len(stack) > n_frames
    spacing, unit = _in_one_unit(lengths[: 3 if is_volume else 2])
    if orientation in (5, 6, 7, 8):
        spacing = spacing[1::-1] + spacing[2:]
    return {
        "stack": _calibrated(stack, imagej),
        "format": "tiff",
        "axes": "zyx" if is_volume or n_frames == 1 else "tyx",
        "channels": channels if len(channels) == stack.shape[-1] else (),
        "unit": unit,
        "affine": scaling(spacing),
        "n_frames": n_frames,
        "interval": _number(interval),
        "time_unit": time_unit,
    }


def encode_imagej(stack: Array, like: ImageFile | None) -> bytes:
    """Encode maps (n_planes, height, width, n_maps) as channels of a hyperstack.

    The description is written here, since tifffile's ImageJ mode refuses int32.
    """
    n_planes = len(stack)
    n_maps = stack.shape[-1]
    n_frames = like.n_frames if like else 1
    fields = {"ImageJ": "1.11a", "images": n_planes * n_maps, "channels": n_maps}
    fields |= {"slices": n_planes // n_frames, "frames": n_frames}
    fields |= {"hyperstack": "true", "mode": "grayscale"}
    resolution = None
    if like and like.interval:
        fields |= {"finterval": like.interval, "tunit": _escaped(like.time_unit)}
    if like and like.spacing:
        resolution = 1 / like.spacing[-1], 1 / like.spacing[-2]
        fields["unit"] = _escaped(like.unit) or "pixel"
        if len(like.spacing) == 3:
            fields["spacing"] = like.spacing[0]
    description = "".join(f"{key}={value}\n" for key, value in fields.items())
    buffer = BytesIO()
    with tifffile.TiffWriter(buffer, bigtiff=stack.nbytes > 2**31) as writer:
        for plane, channel in np.ndindex(n_planes, n_maps):
            writer.write(
                stack[plane, :, :, channel],
                compression="zlib",
                software=SOFTWARE,
                description=None if plane or channel else description,
                metadata=None,
                resolution=resolution,
                resolutionunit="NONE",
            )
    return buffer.getvalue()


def _escaped(text: str) -> str:
    return text.encode("unicode_escape").decode()


def _number(text: Any) -> float:
    """Read a number of the metadata, or 0. A faulty one must not cost the pixels."""
    try:
        return float(str(text).replace(",", "."))
    except ValueError:
        return 0.0


def _calibrated(stack: Array, imagej: dict[str, Any]) -> Array:
    """Apply the function that ImageJ's Calibrate command stores, as it numbers them."""
    code = imagej.get("cf")
    if code is None or stack.dtype.kind == "f":
        return stack
    c = [_number(imagej.get(f"c{i}")) for i in range(5)]
    functions: dict[int, Callable[[Array], Array]] = {
        **dict.fromkeys(range(4), lambda x: np.polyval(c[code + 1 :: -1], x)),
        4: lambda x: c[0] * np.exp(c[1] * x),
        5: lambda x: c[0] * x ** c[1],
        6: lambda x: c[0] * np.log(c[1] * np.where(x > 0, x, 0.5)),
        7: lambda x: c[3] + (c[0] - c[3]) / (1 + (x / c[2]) ** c[1]),
        21: lambda x: np.log10(255 / np.maximum(255 - x, 0.5)),  # optical density
    }
    if code not in functions:
        raise Refusal(
            f"ImageJ's calibration function {code} is not supported; convert the image "
            "to 32 bits in ImageJ, which applies it"
        )
    # ImageJ shifts signed values into the unsigned range before it calibrates them.
    stored = np.asarray(stack) + (32768.0 if stack.dtype == np.int16 else 0.0)
    with np.errstate(all="ignore"):
        values = functions[code](stored).astype(np.float32)
    return mask_pixels(values, np.ma.getmaskarray(stack))


def _from_tags(page: Any, imagej: dict[str, Any]) -> Lengths:
    ratios = [page.tags.valueof(f"{axis}Resolution", (0, 1)) for axis in "XY"]
    if not np.all(ratios):
        return []
    dx, dy = (denominator / numerator for numerator, denominator in ratios)
    if "unit" in imagej or "spacing" in imagej:
        unit = imagej.get("unit", "")
        dz = imagej.get("spacing", 1.0)  # ImageJ leaves out a spacing of 1.
        units = [unit, imagej.get("yunit", unit), imagej.get("zunit", unit)]
        return list(zip((dx, dy, abs(_number(dz))), map(str, units), strict=True))
    unit = _TIFF_UNITS.get(page.tags.valueof("ResolutionUnit", 2), "")
    is_default = dx == dy and round(1 / dx, 2) in (
        _DEFAULT_DPI if unit == "inch" else [1]
    )
    return [] if is_default else [(dx, unit), (dy, unit)]


def _from_ome(pixels: ElementTree.Element) -> Lengths:
    lengths = []
    for name in ("PhysicalSizeX", "PhysicalSizeY", "PhysicalSizeZ"):
        if name not in pixels.attrib:
            break
        lengths.append((_number(pixels.attrib[name]), pixels.get(f"{name}Unit", "um")))
    return lengths if len(lengths) > 1 else []


def _in_one_unit(lengths: Lengths) -> tuple[list[float], str]:
    """Convert the lengths to the unit of x, leaving out any that make no sense."""
    units = ["um" if unit in _MICROMETRES else unit for _, unit in lengths]
    spacing = []
    for (length, _), unit in zip(lengths, units, strict=True):
        if unit != units[0]:
            length *= METRES.get(unit, np.nan) / METRES.get(units[0], np.nan)
        if not 0 < length < np.inf:
            break
        spacing.append(length)
    return (spacing, units[0]) if len(spacing) > 1 else ([], "")
