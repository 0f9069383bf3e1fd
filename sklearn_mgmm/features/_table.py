"""From an image to its columns: position, colour and texture."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any

import numpy as np

from sklearn_mgmm._image._arrays import row_blocks
from sklearn_mgmm._image._color import color_names, convert_color, lightness
from sklearn_mgmm._runtime import Array
from sklearn_mgmm.features._filter_bank import filter_names, filter_planes
from sklearn_mgmm.features._texture import TEXTURES, blobworld, smooth_at_scale

_NAMES = (*TEXTURES, "filters")
MAX_CELLS = 1_000_000_000


def check_texture(texture: Any) -> list[str]:
    """Return the ``texture`` parameter as a list of names."""
    if texture is None:
        return []
    names = list(texture) if isinstance(texture, list | tuple) else [texture]
    known = all(isinstance(name, str) and name in _NAMES for name in names)
    if not known or len(set(names)) < len(names):
        raise ValueError(
            f"texture must be None, one of {_NAMES} or a list of them without "
            f"repeats; got {texture!r}."
        )
    return names


def column_names(
    values: Array, *, position: bool, color: str, texture: Sequence[str]
) -> list[str]:
    """Name the planes that :func:`image_planes` gives for the same arguments."""
    axes = ["x", "y", "z"][: values.ndim - 1] if position else []
    colors = color_names(values.shape[-1], color)
    bank = filter_names(colors, values.ndim - 1)
    measures = [bank if name == "filters" else [name] for name in texture]
    return [*axes, *colors, *chain(*measures)]


def image_planes(
    values: Array,
    valid: Array,
    data_range: Array | None,
    *,
    position: bool,
    color: str,
    texture: Sequence[str],
    smooth: bool,
) -> Iterator[Array]:
    """Yield each column as an array of the shape of ``valid``.

    Parameters
    ----------
    values : ndarray of shape ([depth,] height, width, n_channels)
        The image.
    valid : ndarray of bool, of shape ([depth,] height, width)
        The pixels that count.
    data_range : ndarray of shape (2,) or (n_channels, 2), or None
        Black and white.
    position, color, texture, smooth
        As in ``ImageFeatures``, with ``texture`` as a list.
    """
    if position:
        axes = np.meshgrid(*map(np.arange, valid.shape), indexing="ij", copy=False)
        yield from reversed(axes)
    colors = convert_color(values, valid, color, data_range, clip=False)
    measures: dict[str, Iterable[Array]] = {}
    if texture or smooth:
        gray = lightness(values, valid, data_range, clip=False)
        # A generator, so the filters are computed only if ``texture`` names them.
        measures["filters"] = filter_planes(colors, gray, valid)
        if uses_blobworld(texture, smooth):
            planes, scale = blobworld(gray, valid)
            measures |= {name: [plane] for name, plane in planes.items()}
            if smooth:
                colors = smooth_at_scale(colors, valid, scale)
    yield from np.moveaxis(colors, -1, 0)
    for name in texture:
        yield from measures[name]


def uses_blobworld(texture: Sequence[str], smooth: bool) -> bool:
    """Tell whether any column needs each pixel's own scale."""
    return smooth or any(name in TEXTURES for name in texture)


def empty_table(n_rows: int, n_columns: int) -> Array:
    """Allocate the output, or refuse one that is past the limit."""
    if n_rows * n_columns > MAX_CELLS:
        raise ValueError(
            f"The features would be {n_rows:,} rows of {n_columns} columns, and the "
            f"limit is {MAX_CELLS:,} values. Pass fewer or smaller images at a time."
        )
    return np.empty((n_rows, n_columns))


def fill_table(table: Array, planes: Iterable[Array], valid: Array) -> None:
    """Write the valid pixels of each plane into a column, in raster order.

    ``table`` is (n_valid, n_planes), and each plane has the shape of ``valid``.
    """
    planes = list(planes)
    start = 0
    # Band by band, each row of the table is written while it is in the cache.
    for band in row_blocks(valid):
        rows = table[start : start + np.count_nonzero(valid[band])]
        for column, plane in enumerate(planes):
            rows[:, column] = plane[band][valid[band]]
        start += len(rows)
