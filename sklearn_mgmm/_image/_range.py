"""Which stored values stand for black and white."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from sklearn_mgmm._image._bulk import Pixels, bulk_range, sample_pixels
from sklearn_mgmm._runtime import Array

Range = tuple[float, float]

# For each usual white: how far noise and filters may carry the bulk past either end,
# and how bright it must be if its values are not whole numbers.
_USUAL_WHITES = {1: (0.5, 1 / 512), 255: (32, 32), 65535: (8192, 8192)}
_SENSOR_WHITES = (2**10 - 1, 2**12 - 1, 2**14 - 1, 2**16 - 1)
# A picture whose bulk stays under this share of white is stretched to be seen. Any
# data of 14 bits or fewer in a 16-bit array does.
_DARK = 0.25


def check_range(data_range: Any) -> Range:
    """Validate a user's ``(black, white)``, or a white alone."""
    ends = np.asarray((0, data_range) if np.isscalar(data_range) else data_range)
    is_pair = ends.shape == (2,) and ends.dtype.kind in "iuf"
    if not (is_pair and np.isfinite(ends).all() and ends[0] < ends[1]):
        raise ValueError(
            "data_range must be the values of black and white, in rising order, such "
            f"as (0, 4095); got {data_range!r}."
        )
    return float(ends[0]), float(ends[1])


def dtype_range(values: Array) -> Range | None:
    """Give the range of a boolean, 8-bit or 16-bit unsigned array, or else None."""
    if values.dtype.kind == "b":
        return 0, 1
    if values.dtype.kind == "u" and values.itemsize <= 2:
        return 0, np.iinfo(values.dtype).max
    return None


def judge_range(images: Sequence[Pixels], *, as_color: bool, sensor: bool) -> Array:
    """Judge one range for some images from the bulk of their values.

    The result has shape (2,) for grey and RGB, and (n_bands, 2) for other bands. Values
    of no usual range are stretched, but refused if they are to be read ``as_color``.
    With ``sensor``, whole numbers past 8 bits need not have all 16.
    """
    rows = sample_pixels(images)
    if rows.shape[1] in (1, 3):
        return np.array(_judge(rows, as_color, sensor), dtype=np.float64)
    return np.array([_judge(band[:, None], False, sensor) for band in rows.T], float)


def check_within(images: Sequence[Pixels], data_range: Array) -> None:
    """Refuse colour images that are plainly in larger units than a fitted range."""
    high = bulk_range(sample_pixels(images))[1]
    if high > 16 * data_range[1]:
        raise ValueError(
            f"These RGB values reach {high:g}, but white was {data_range[1]:g} in the "
            "images given to fit. Use the same units, or set data_range."
        )


def visible_range(values: Array, valid: Array) -> Range:
    """Give a range in which one image, of any units or exposure, can be seen."""
    rows = sample_pixels([(values, valid)])
    usual = dtype_range(values) or _usual_range(rows)
    if usual and bulk_range(rows)[1] > _DARK * usual[1]:
        return usual
    return stretched_range(values, valid)


def stretched_range(values: Array, valid: Array) -> Range:
    """Give the range of an image's bulk or, if that is flat, of all its pixels."""
    low, high = bulk_range(sample_pixels([(values, valid)]))
    if low == high and valid.any():
        low = float(values[valid].min())
        high = float(values[valid].max())
    return _widened(low, high)


def _judge(rows: Array, as_color: bool, sensor: bool) -> Range:
    usual = _usual_range(rows)
    low, high = bulk_range(rows)
    is_rgb = rows.shape[1] == 3
    if sensor and usual == (0, 65535) and not _mostly_multiples(rows, 257):
        whites = [white for white in _SENSOR_WHITES if high <= white]
        usual = (0, whites[0]) if is_rgb and whites else None
    if usual is None and is_rgb and as_color:
        raise ValueError(
            f"The RGB values range from {low:g} to {high:g}. Give the values of black "
            "and white as data_range, or use color='raw' if these are not colours."
        )
    return usual or _widened(low, high)


def _usual_range(rows: Array) -> Range | None:
    low, high = bulk_range(rows)
    are_levels = low >= 0 and (high == 0 or _mostly_multiples(rows, 1))
    for white, (overshoot, least) in _USUAL_WHITES.items():
        fits = low >= -overshoot and high <= white + overshoot
        if fits and (are_levels or high > least):
            return 0, white
    return None


def _mostly_multiples(rows: Array, unit: int) -> bool:
    return bool(2 * np.count_nonzero(rows % unit) < np.count_nonzero(rows))


def _widened(low: float, high: float) -> Range:
    """Give a flat image a range all the same."""
    return (low, high) if low < high else (min(low, 0), max(high, 0) or 1)
