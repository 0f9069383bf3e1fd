"""The area on the ground of each pixel of a map, through rasterio."""

from typing import Any

import numpy as np
from scipy import ndimage

from sklearn_mgmm._image._filters import fill_invalid
from sklearn_mgmm._runtime import Array

# Areas are measured at this many places along each axis.
_N_NODES = 257
_EARTH_CENTRED = "EPSG:4978"


def ground_areas(place: dict[str, Any], shape: tuple[int, ...]) -> Array | None:
    """Return each pixel's area on the ellipsoid in m², or None if it is not on Earth.

    ``place`` holds the map's ``crs`` and ``transform``. A projection stretches areas by
    a factor that varies smoothly, so it is measured at some nodes and interpolated.
    """
    if not place["crs"]:
        return None
    rows, columns = (np.linspace(0, n - 1, min(n, _N_NODES)) for n in shape)
    areas = np.array([_areas_along(place, row, columns) for row in rows])
    is_known = np.isfinite(areas) & (areas > 0)
    if not is_known.any():
        return None
    areas = fill_invalid(areas.astype(np.float32), is_known)
    return ndimage.zoom(areas, np.divide(shape, areas.shape), order=1, mode="nearest")


def _areas_along(place: dict[str, Any], row: float, columns: Array) -> Array:
    """Return the areas of some pixels of a row, or NaN for those off the Earth."""
    from rasterio._err import CPLE_BaseError
    from rasterio.warp import transform

    steps = np.array([[-0.5, 0.5, 0, 0], [0, 0, -0.5, 0.5]])
    across, down = np.broadcast_arrays(columns[:, None] + steps[0], row + steps[1])
    x, y = place["transform"] * (across.ravel() + 0.5, down.ravel() + 0.5)
    try:
        points = transform(place["crs"], _EARTH_CENTRED, x, y, np.zeros(len(x)))
    except CPLE_BaseError:
        return np.full(len(columns), np.nan)
    left, right, top, bottom = np.reshape(points, (3, -1, 4)).T
    with np.errstate(invalid="ignore"):
        return np.linalg.norm(np.cross(right - left, bottom - top), axis=1)
