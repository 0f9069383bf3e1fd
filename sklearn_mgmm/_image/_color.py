"""Colour spaces, with one result whatever type the picture is stored in."""

from collections.abc import Iterator

import numpy as np

from sklearn_mgmm._runtime import Array, blocks

COLORS = ("auto", "lab", "rgb", "gray", "raw")

_BLOCK_PIXELS = 4096
# Linear sRGB to XYZ over the D65 white. Each row sums to 1, so green is implied.
_RED_SHARE = np.array([0.433953, 0.212671, 0.017758])[:, np.newaxis]
_BLUE_SHARE = np.array([0.189828, 0.072169, 0.872766])[:, np.newaxis]


def color_names(n_channels: int, color: str) -> list[str]:
    """Name the channels that :func:`convert_color` gives."""
    color = _resolve(n_channels, color)
    if color == "lab":
        return ["L", "a", "b"]
    if color == "rgb":
        return ["red", "green", "blue"]
    if color == "gray" or n_channels == 1:
        return ["gray"]
    return [f"band{i}" for i in range(n_channels)]


def convert_color(
    values: Array, valid: Array, color: str = "auto", *, stretch: bool = False
) -> Array:
    """Convert the output of ``split_image`` to a colour space, channels last.

    Raw values come as float64. Lab (L from 0 to 100), RGB and grey (from 0 to 1)
    come as float32. Invalid pixels are 0. Grey values of no usual range are stretched
    from black to white; so is such RGB under ``stretch``, and otherwise it is refused.
    """
    color = _resolve(values.shape[-1], color)
    shape = (*valid.shape, len(color_names(values.shape[-1], color)))
    if color == "raw":
        raw = np.zeros(shape)
        np.copyto(raw, values, where=valid[..., np.newaxis])
        return raw

    result = np.zeros(shape, dtype=np.float32)
    if not valid.any():
        return result
    black, white = _black_and_white(values, valid, stretch)

    def decode(stored: Array) -> Array:
        unit = _to_unit(stored, black, white)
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


def _resolve(n_channels: int, color: str) -> str:
    if not isinstance(color, str) or color not in COLORS:
        raise ValueError(f"color must be one of {COLORS}; got {color!r}.")
    if color == "auto":
        return "lab" if n_channels == 3 else "raw"
    if color != "raw" and n_channels not in (1, 3):
        raise ValueError(
            f"color={color!r} needs a grey, RGB or RGBA image; got {n_channels} bands "
            "of data. Check channel_axis, or use color='raw'."
        )
    return color


def _valid_pixels(values: Array, valid: Array) -> Iterator[tuple[slice, Array]]:
    """Yield bands of rows that fit the cache, with their valid pixels as a table."""
    for rows in blocks(len(valid), max(1, _BLOCK_PIXELS // valid[0].size)):
        if valid[rows].all():
            yield rows, values[rows].reshape(-1, values.shape[-1])
        elif valid[rows].any():
            yield rows, values[rows][valid[rows]]


def _black_and_white(values: Array, valid: Array, stretch: bool) -> tuple[float, float]:
    """Find the stored values that stand for black and white."""
    if values.dtype == np.uint8:
        is_binary = all(pixels.max() <= 1 for _, pixels in _valid_pixels(values, valid))
        return 0, 1 if is_binary else 255
    low, high, whole, widened = np.inf, -np.inf, True, True
    for _, pixels in _valid_pixels(values, valid):
        pixels = pixels.astype(np.float64)
        low, high = min(low, pixels.min()), max(high, pixels.max())
        whole = whole and not (pixels % 1).any()
        widened = widened and not (pixels % 257).any()

    grey = values.shape[-1] == 1
    # Filters and noise overshoot. A grey range within one 8-bit level is not a picture
    # in these units, but a measurement in its own.
    if low >= -0.5 and high <= 1.5 and not (grey and 0 < high - low < 1 / 512):
        return 0, 1
    if whole and low >= 0 and high <= 65535:
        if high <= 255:
            return 0, 255
        if widened:
            return 0, 65535
        if not grey:
            return 0, next(top for top in (1023, 4095, 16383, 65535) if high <= top)
    if not grey and low >= -32 and 32 < high <= 255 + 32:
        return 0, 255
    if grey or stretch:
        return (low, high) if high > low else (0, high)
    raise ValueError(
        f"The RGB values range from {low:g} to {high:g}. Scale them to the range 0 to "
        "1 or 0 to 255, or use ImageFeatures(color='raw') if they are not colours."
    )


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
