"""GeoTIFF's place on the map, and GDAL's no-data value and band names."""

from html import unescape
from io import BytesIO
from typing import Any

import numpy as np
import tifffile

from sklearn_mgmm._runtime import Array
from sklearn_mgmm.io._file import SOFTWARE, ImageFile, parse_xml

# Pixel scale, tie points, transformation, the three tags of keys, and rational
# polynomial coefficients.
_PLACE_TAGS = (33550, 33922, 34264, 34735, 34736, 34737, 50844)
_NO_DATA_TAG = 42113
_GEOGRAPHIC, _PIXEL_IS_POINT = 2, 2
_UNITS = {9001: "m", 9002: "ft", 9003: "US ft"}
# No-data near the largest float is often written with only six digits.
_HUGE, _SIX_DIGITS = 1e38, 1e-5


def no_data_value(page: Any) -> Any:
    """Give the no-data value in the pixels' type, or None if no pixel can have it.

    tifffile's own ``nodata`` is 0 wherever it doubts the conversion.
    """
    text = page.tags.valueof(_NO_DATA_TAG, "").replace(",", ".").strip()
    if not text:
        return None
    value, dtype = float(text), page.dtype
    if dtype.kind == "f":
        top = float(np.finfo(dtype).max)
        return dtype.type(value if np.isinf(value) else np.clip(value, -top, top))
    limits = np.iinfo(np.uint8 if dtype.kind == "b" else dtype)
    if value.is_integer() and limits.min <= value <= limits.max:
        return limits.dtype.type(value)
    return None


def is_no_data(values: Array, no_data: Any) -> Array:
    """Mark the pixels (..., 1) that have no data."""
    if np.isnan(no_data):
        missing = np.isnan(values)
    elif _HUGE < abs(float(no_data)) < np.inf:
        missing = np.abs(values / no_data - 1) < _SIX_DIGITS
    else:
        missing = values == no_data
    # In unsigned data it is usually 0 or the top level, as one real band may be.
    bands = np.all if values.dtype.kind in "bu" else np.any
    return bands(missing, axis=-1, keepdims=True)


def describe_geotiff(page: Any, stack: Array) -> dict[str, Any]:
    """Give the fields of an ``ImageFile``. Like GDAL, this ignores any orientation."""
    tags = [page.tags[code] for code in _PLACE_TAGS if code in page.tags]
    fields = {
        "stack": stack,
        "format": "geotiff",
        "channels": _band_names(page, stack.shape[-1]),
        "header": [(tag.code, tag.dtype, tag.count, _raw(tag), True) for tag in tags],
    }
    keys = page.geotiff_tags or {}
    if (affine := _affine(page, keys)) is None:
        return fields
    unit = _UNITS.get(keys.get("ProjLinearUnitsGeoKey", 0), "map unit")
    if keys.get("GTModelTypeGeoKey") == _GEOGRAPHIC:
        unit = "degree"
    spacing = tuple(np.linalg.norm(affine[:, 1:3], axis=0).tolist())
    return {**fields, "affine": affine, "spacing": spacing, "unit": unit}


def encode_geotiff(stack: Array, like: ImageFile, no_data: float) -> bytes:
    """Encode maps (n_planes, height, width, n_maps) as bands, in a source's place."""
    buffer, has_bands = BytesIO(), stack.shape[-1] > 1
    values = stack if has_bands else stack[..., 0]
    tifffile.imwrite(
        buffer,
        values if len(stack) > 1 else values[0],
        photometric="minisblack",
        planarconfig="contig" if has_bands else None,
        compression="zlib",
        bigtiff=stack.nbytes > 2**31,
        software=SOFTWARE,
        metadata=None,
        extratags=[*like.header, (_NO_DATA_TAG, "s", 0, str(no_data), True)],
    )
    return buffer.getvalue()


def _raw(tag: Any) -> Any:
    """Give a tag's value, with text as stored, since the keys point into it."""
    if not isinstance(tag.value, str | bytes):
        return tuple(np.ravel(tag.value).tolist())
    tag.parent.filehandle.seek(tag.valueoffset)
    return tag.parent.filehandle.read(tag.count)


def _affine(page: Any, keys: dict[str, Any]) -> Array | None:
    matrix, scale, ties = map(page.tags.valueof, (34264, 33550, 33922))
    if matrix is not None:
        affine = np.reshape(matrix, (4, 4))[:2, [2, 1, 0, 3]]
    elif scale is not None and ties is not None:
        (column, row, _, x, y), (dx, dy) = ties[:5], scale[:2]
        affine = np.array([[0, 0, dx, x - column * dx], [0, -dy, 0, y + row * dy]])
    else:
        return None
    if keys.get("GTRasterTypeGeoKey") != _PIXEL_IS_POINT:
        affine[:, 3] += affine[:, 1:3].sum(axis=1) / 2  # From the corner to the centre.
    return affine


def _band_names(page: Any, n_bands: int) -> tuple[str, ...]:
    root = parse_xml(page.tags.valueof("GDAL_METADATA"))
    items = root.iterfind("Item[@role='description']")
    # GDAL escapes the text a second time.
    names = {item.get("sample"): unescape(item.text or "") for item in items}
    return tuple(names.get(str(i), "") for i in range(n_bands)) if names else ()
