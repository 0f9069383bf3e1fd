"""The axes, pixel size and channel names of ImageJ, OME and plain TIFF files."""

from io import BytesIO
from typing import Any
from xml.etree import ElementTree

import numpy as np
import tifffile

from sklearn_mgmm._runtime import Array
from sklearn_mgmm.io._file import METRES, SOFTWARE, ImageFile, parse_xml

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
    if (pixels := parse_xml(tiff.ome_metadata).find(".//{*}Pixels")) is not None:
        lengths = _from_ome(pixels) or lengths[:2]
        channels = tuple(c.get("Name", "") for c in pixels.iterfind("{*}Channel"))
        interval = pixels.get("TimeIncrement")
    sizes = dict(zip(part.axes, part.shape, strict=True))
    is_time = sizes.get("T", 1) > 1
    spacing, unit = _in_one_unit(lengths[: 2 if is_time or len(stack) == 1 else 3])
    if orientation in (5, 6, 7, 8):
        spacing = spacing[1::-1] + spacing[2:]
    return {
        "stack": stack,
        "format": "tiff",
        "axes": "tyx" if is_time else "zyx",
        "channels": channels if len(channels) == stack.shape[-1] else (),
        "spacing": tuple(spacing[::-1]),
        "unit": unit,
        "header": {"finterval": float(interval)} if is_time and interval else {},
    }


def encode_imagej(stack: Array, like: ImageFile | None) -> bytes:
    """Encode maps (n_planes, height, width, n_maps) as channels of a hyperstack.

    The description is written here, since tifffile's ImageJ mode refuses int32.
    """
    n_planes, n_maps = len(stack), stack.shape[-1]
    planes = "frames" if like and like.axes[0] == "t" else "slices"
    fields = {"ImageJ": "1.11a", "images": n_planes * n_maps, "channels": n_maps}
    fields |= {planes: n_planes, "hyperstack": "true", "mode": "grayscale"}
    resolution = None
    if like and like.format == "tiff":
        fields |= like.header
    if like and like.spacing:
        resolution = 1 / like.spacing[-1], 1 / like.spacing[-2]
        fields["unit"] = like.unit.encode("unicode_escape").decode() or "pixel"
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


def _from_tags(page: Any, imagej: dict[str, Any]) -> Lengths:
    ratios = [page.tags.valueof(f"{axis}Resolution", (0, 1)) for axis in "XY"]
    if not np.all(ratios):
        return []
    dx, dy = (denominator / numerator for numerator, denominator in ratios)
    if "unit" in imagej or "spacing" in imagej:
        unit = imagej.get("unit", "")
        dz = imagej.get("spacing", 1.0)  # ImageJ leaves out a spacing of 1.
        units = [unit, imagej.get("yunit", unit), imagej.get("zunit", unit)]
        return list(zip((dx, dy, abs(float(dz))), map(str, units), strict=True))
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
        lengths.append((float(pixels.attrib[name]), pixels.get(f"{name}Unit", "um")))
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
