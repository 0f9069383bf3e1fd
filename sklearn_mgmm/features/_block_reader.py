"""The rows of an image that is read block by block."""

from copy import copy
from typing import Any

import numpy as np

from sklearn_mgmm._image._range import dtype_range
from sklearn_mgmm._runtime import Array
from sklearn_mgmm.features._filter_bank import filter_reach
from sklearn_mgmm.features._image_features import ImageFeatures
from sklearn_mgmm.features._table import check_texture, uses_blobworld
from sklearn_mgmm.features._texture import REACH


class BlockReader:
    """Reads all the blocks of a channels-last image alike.

    A last channel that ``fit`` never saw, or values of no known range, would be judged
    in each block by itself. Those are refused.

    Parameters
    ----------
    features : ImageFeatures
        What to read.
    dtype : dtype
        The image's type.
    shape : tuple of int
        Its shape, with the channels.

    Attributes
    ----------
    reach : int
        The distance over which a pixel's features depend on other pixels.
    """

    def __init__(
        self, features: ImageFeatures, dtype: np.dtype, shape: tuple[int, ...]
    ) -> None:
        features = copy(features).set_params(channel_axis=-1)
        n_axes = len(shape) - 1
        pixel = np.zeros((1,) * n_axes + shape[-1:], dtype)
        _check_nothing_to_judge(features, pixel)
        self._features = features
        _, self._names = features._table([pixel])
        texture = check_texture(features.texture)
        self.reach = max(
            REACH if uses_blobworld(texture, features.smooth) else 0,
            filter_reach(n_axes) if "filters" in texture else 0,
        )

    def read(self, values: Array, origin: list[int]) -> tuple[Array, Array]:
        """Give a block's rows, at their positions in the image, and its valid map."""
        table, _ = self._features._table([values])
        if self._features.position:
            table[:, : len(origin)] += origin[::-1]
        return table, self._features.pixel_masks([values])[0]

    def as_output(self, table: Array) -> Any:
        """Put rows (n_rows, n_columns) in the container that ``transform`` gives."""
        return self._features._wrap(table, self._names)


def _check_nothing_to_judge(features: ImageFeatures, pixel: Array) -> None:
    n_channels = pixel.shape[-1]
    is_open = features.alpha == "auto" and getattr(features, "alpha_", None) is None
    if is_open and features.color != "raw" and n_channels in (2, 4):
        raise ValueError(
            f"To read {n_channels} channels in blocks, ImageFeatures must know "
            "whether the last is alpha. Set alpha, or fit it on part of the image."
        )
    (source,) = features._samples([pixel])
    if features._needs_range(source) and not _knows_range(features, pixel):
        raise ValueError(
            f"To read {pixel.dtype} values in blocks, ImageFeatures must know their "
            "range. Set data_range, or fit it on part of the image."
        )


def _knows_range(features: ImageFeatures, values: Array) -> bool:
    if getattr(features, "data_range_", None) is not None:
        return True
    if features.data_range is None:
        return dtype_range(values) is not None
    return not isinstance(features.data_range, str)
