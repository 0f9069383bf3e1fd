"""Colour spaces, with one result whatever type the picture is stored in."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

from sklearn_mgmm._image._arrays import row_blocks
from sklearn_mgmm._image._range import visible_range
from sklearn_mgmm._runtime import Array

COLORS = ("auto", "lab", "rgb", "gray", "raw")

# How far past black and white a value may lie, in units of the range: in a picture,
# where an outlier must not outweigh an edge, and in features, where float32 must hold.
PICTURE_OVERSHOOT = 0.5
_FEATURE_OVERSHOOT = 1e6
# Linear sRGB to XYZ over the D65 white. Each row sums to 1, so green is implied.
_RED_SHARE = np.array([0.433953, 0.212671, 0.017758])[:, np.newaxis]
_BLUE_SHARE = np.array([0.189828, 0.072169, 0.872766])[:, np.newaxis]


def color_names(n_channels: int, color: str) -> list[str]:
    """Name the channels that :func:`convert_color` gives."""
    color = resolve_color(n_channels, color)
    if color == "lab":
        return ["L", "a", "b"]
    if color == "rgb":
        return ["red", "green", "blue"]
    if color == "gray" or n_channels == 1:
        return ["gray"]
    return [f"band{i}" for i in range(n_channels)]


def convert_color(
    values: Array,
    valid: Array,
    color: str = "auto",
    data_range: ArrayLike | None = None,
    *,
    clip: bool = True,
) -> Array:
    """Convert the output of ``split_image`` to a colour space, channels last.

    Raw values come as float64. Lab (L from 0 to 100), RGB and grey (from 0 to 1)
    come as float32. Invalid pixels are 0. ``data_range`` is (black, white), by default
    this image's ``visible_range``. ``clip`` brings outliers close to that range.
    """
    color = resolve_color(values.shape[-1], color)
    shape = (*valid.shape, len(color_names(values.shape[-1], color)))
    if color == "raw":
        raw = np.zeros(shape)
        np.copyto(raw, values, where=valid[..., np.newaxis])
        return raw

    result = np.zeros(shape, dtype=np.float32)
    if not valid.any():
        return result
    if data_range is None:
        data_range = visible_range(values, valid)
    black, white = np.asarray(data_range, dtype=np.float64)
    overshoot = PICTURE_OVERSHOOT if clip else _FEATURE_OVERSHOOT

    def decode(stored: Array) -> Array:
        unit = _to_unit(stored, black, white).clip(-overshoot, 1 + overshoot)
        return _to_linear(unit) if color == "lab" else unit

    table = decode(np.arange(256)) if values.dtype == np.uint8 else None
    for rows, pixels in _valid_pixels(values, valid):
        planes = decode(pixels.T) if table is None else table.take(pixels.T)
        if color == "lab":
            planes = _to_lab(planes)
        elif color == "gray" and len(planes) == 3:
            red, green, blue = planes
            planes = green + 0.2125 * (red - green) + 0.0721 * (blue - green)
        where = slice(None) if valid[rows].all() else valid[rows].ravel()
        result[rows].reshape(-1, shape[-1])[where] = np.atleast_2d(planes).T
    return result


def lightness(
    values: Array,
    valid: Array,
    data_range: ArrayLike | None = None,
    *,
    clip: bool = True,
) -> Array:
    """Give L for RGB, and otherwise the mean of the bands scaled to 0 to 100.

    Bands may have a ``data_range`` each, in an array of shape (n_bands, 2).
    """
    n_bands = values.shape[-1]
    if n_bands == 3:
        return convert_color(values, valid, "lab", data_range, clip=clip)[..., 0].copy()
    total = np.zeros(valid.shape, dtype=np.float32)
    for i in range(n_bands):
        ends = None if data_range is None else np.resize(data_range, (n_bands, 2))[i]
        total += convert_color(values[..., [i]], valid, "gray", ends, clip=clip)[..., 0]
    return total * np.float32(100 / n_bands)


def resolve_color(n_channels: int, color: str) -> str:
    """Validate the ``color`` parameter, and say what ``"auto"`` stands for."""
    if not isinstance(color, str) or color not in COLORS:
        raise ValueError(f"color must be one of {COLORS}; got {color!r}.")
    if color == "auto":
        return "lab" if n_channels == 3 else "raw"
    if color != "raw" and n_channels not in (1, 3):
        raise ValueError(
            f"color={color!r} needs a grey, RGB or RGBA image; got {n_channels} bands "
            "of data. Check channel_axis and alpha, or use color='raw'."
        )
    return color


def _valid_pixels(values: Array, valid: Array) -> Iterator[tuple[slice, Array]]:
    """Yield bands of rows that fit the cache, with their valid pixels as a table."""
    for rows in row_blocks(valid):
        if valid[rows].all():
            yield rows, values[rows].reshape(-1, values.shape[-1])
        elif valid[rows].any():
            yield rows, values[rows][valid[rows]]


def _to_unit(stored: Array, black: float, white: float) -> Array:
    levels = (stored.astype(np.float64, order="C") - black) / (white - black) * 255
    # Undo the rounding of 8-bit levels that were stored as floats.
    nearest = np.rint(levels)
    return np.where(np.abs(levels - nearest) < 5e-5, nearest, levels) / 255


def _to_linear(srgb: Array) -> Array:
    curve = ((np.maximum(srgb, 0) + 0.055) / 1.055) ** 2.4
    return np.where(srgb > 0.04045, curve, srgb / 12.92)


def _to_lab(linear: Array) -> Array:
    red, green, blue = np.broadcast_to(linear, (3, linear.shape[1]))
    # Working from the differences makes X, Y and Z of a grey pixel exactly equal.
    xyz = green + _RED_SHARE * (red - green) + _BLUE_SHARE * (blue - green)
    x, y, z = np.where(xyz > (6 / 29) ** 3, np.cbrt(xyz), xyz * (841 / 108) + 4 / 29)
    return np.stack([116 * (y - 4 / 29), 500 * (x - y), 200 * (y - z)])
