"""GeoTIFF, and any other TIFF that GDAL describes, through rasterio."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np

from sklearn_mgmm._image._pillow import mask_pixels
from sklearn_mgmm._runtime import Array
from sklearn_mgmm.io._file import (
    RGB,
    SOFTWARE,
    FilePath,
    ImageFile,
    Refusal,
    check_real,
    check_size,
    import_extra,
)

# Pixel scale, tie points, transformation, keys, GDAL's metadata and no-data value, and
# rational polynomial coefficients.
_TAGS = (33550, 33922, 34264, 34735, 42112, 42113, 50844)
_WORLD_FILES = (".tfw", ".tifw", ".tiffw", ".wld")
_SIDECARS = (".aux.xml", ".msk")
_UNITS = {"metre": "m", "foot": "ft", "US survey foot": "US ft", "unknown": "map unit"}


def needs_gdal(tiff: Any, path: FilePath) -> bool:
    """Tell whether a TIFF file has tags, masks or sidecar files that GDAL defines."""
    path = Path(path)
    sidecars = [path.stem + each for each in _WORLD_FILES]
    sidecars += [path.stem + each.upper() for each in _WORLD_FILES]
    sidecars += [path.name + each for each in _SIDECARS]
    if any(path.with_name(name).is_file() for name in sidecars):
        return True
    has_mask = len(tiff.pages) > 1 and tiff.pages[1].keyframe.is_mask
    return has_mask or any(code in tiff.pages.first.tags for code in _TAGS)


def read_geotiff(path: FilePath, indices: bool) -> ImageFile:
    """Read the bands in their own units, masked as GDAL masks them."""
    rasterio = import_extra("rasterio", "geo", "a GeoTIFF")
    ignoring = warnings.catch_warnings(
        action="ignore", category=rasterio.errors.NotGeoreferencedWarning
    )
    with ignoring, rasterio.open(Path(path).absolute(), driver="GTiff") as source:
        if source.subdatasets:
            raise Refusal("it holds several maps; save them as bands, or one to a file")
        n_pixels = source.width * source.height
        check_size(n_pixels, n_pixels * source.count)
        values, channels = _read_bands(source, indices)
        place = _place(source)
    if not place:
        return ImageFile(values[np.newaxis], "tiff", channels=channels)

    affine = None
    unit = ""
    if "transform" in place:
        a, b, c, d, e, f = place["transform"][:6]
        # GDAL's origin is the corner of the first pixel, and ours its centre.
        affine = np.array([[0, b, a, c + (a + b) / 2], [0, e, d, f + (d + e) / 2]])
        name = place["crs"].units_factor[0] if place["crs"] else "unknown"
        unit = _UNITS.get(name, name)
    return ImageFile(
        values[np.newaxis],
        "geotiff",
        channels=channels,
        unit=unit,
        affine=affine,
        header=place,
    )


def encode_geotiff(stack: Array, like: ImageFile, no_data: float) -> bytes:
    """Encode maps (1, height, width, n_maps) as bands, in a source's place."""
    import rasterio

    (bands,) = np.moveaxis(stack, -1, 1)
    count, height, width = bands.shape
    ignoring = warnings.catch_warnings(
        action="ignore", category=rasterio.errors.NotGeoreferencedWarning
    )
    with ignoring, rasterio.MemoryFile() as memory:
        with memory.open(
            driver="GTiff",
            count=count,
            height=height,
            width=width,
            dtype=bands.dtype,
            nodata=no_data,
            compress="deflate",
            bigtiff="if_safer",
            **like.header,
        ) as target:
            target.write(bands)
            target.update_tags(TIFFTAG_SOFTWARE=SOFTWARE)
        return bytes(memory.read())


def _place(source: Any) -> dict[str, Any]:
    """Return the options that put a new file where this one is."""
    points, crs = source.gcps
    place: dict[str, Any] = {"rpcs": source.rpcs} if source.rpcs else {}
    if points:
        return place | {"gcps": points, "crs": crs}
    if source.crs or not source.transform.is_identity:
        return place | {"transform": source.transform, "crs": source.crs}
    return place


def _read_bands(source: Any, indices: bool) -> tuple[Array, tuple[str, ...]]:
    """Return the values (height, width, n_bands), without alpha, and their names."""
    kinds = [kind.name for kind in source.colorinterp]
    bands = [i for i, kind in enumerate(kinds) if kind != "alpha"]
    stored = np.moveaxis(source.read(masked=True), 0, -1)
    check_real(stored.dtype)
    values = stored.data[..., bands]
    missing = np.ma.getmaskarray(stored)[..., bands]
    # One real band may well be 0, or 255 in 8 bits.
    may_be_real = values.dtype == np.uint8 or (
        values.dtype.kind == "u" and not source.nodata
    )
    hidden = missing.all(axis=-1) if may_be_real else missing.any(axis=-1)
    hidden |= (np.delete(stored.data, bands, axis=-1) == 0).any(axis=-1)

    names = tuple(source.descriptions[i] or "" for i in bands)
    scales = np.take(source.scales, bands)
    offsets = np.take(source.offsets, bands)
    if tuple(kinds[i] for i in bands) == RGB:
        names = RGB
    if kinds == ["palette"] and not indices:
        table = np.array(list(source.colormap(1).values()), np.uint8)
        values = table[values[..., 0], :3]
        names = RGB
    elif (scales != 1).any() or offsets.any():
        dtype = np.result_type(values, np.float32)
        values = values * scales.astype(dtype) + offsets.astype(dtype)
    return mask_pixels(values, hidden[..., None]), names if any(names) else ()
