"""What other packages need of a transformer, beyond its public methods."""

from copy import copy
from typing import Any

import numpy as np

from sklearn_mgmm._image._range import dtype_range
from sklearn_mgmm._runtime import Array
from sklearn_mgmm.features._base import PixelTransformer
from sklearn_mgmm.features._filter_bank import filter_reach
from sklearn_mgmm.features._image_features import ImageFeatures
from sklearn_mgmm.features._table import check_texture, uses_blobworld
from sklearn_mgmm.features._texture import REACH


def check_samples(features: PixelTransformer, X: Any) -> None:
    """Refuse what the transformer would, without computing any feature."""
    features._images(X)


def first_image(features: PixelTransformer, X: Any) -> Array:
    """Return the values (H, W, n_channels) of the first sample, without any alpha."""
    return features._samples(X)[0].values


def plain_rows(features: PixelTransformer, X: Any) -> tuple[Array, list[str]]:
    """Return the rows as an array whatever ``set_output`` says, and their names."""
    return features._table(X)


def as_output(features: PixelTransformer, rows: Array, names: Any) -> Any:
    """Put plain rows in the container that ``transform`` would give."""
    return features._wrap(rows, names)


def feature_reach(features: ImageFeatures, n_axes: int) -> int:
    """Return the distance over which a pixel's features depend on other pixels."""
    texture = check_texture(features.texture)
    of_blobworld = REACH if uses_blobworld(texture, features.smooth) else 0
    of_filters = filter_reach(n_axes) if "filters" in texture else 0
    return max(of_blobworld, of_filters)


def block_reader(
    features: ImageFeatures, dtype: np.dtype, shape: tuple[int, ...]
) -> ImageFeatures:
    """Return a fitted copy that reads all blocks of a channels-last image alike.

    A last channel that ``fit`` never saw, or values of no known range, would be judged
    in each block by itself. Those are refused.
    """
    reader = copy(features).set_params(channel_axis=-1)
    alpha_is_open = reader.alpha == "auto" and getattr(reader, "alpha_", None) is None
    if alpha_is_open and reader.color != "raw" and shape[-1] in (2, 4):
        raise ValueError(
            f"To read {shape[-1]} channels in blocks, ImageFeatures must know "
            "whether the last is alpha. Set alpha, or fit it on part of the image."
        )
    pixel = [np.zeros((1,) * (len(shape) - 1) + shape[-1:], dtype)]
    (source,) = reader._samples(pixel)
    if reader._needs_range(source) and not _knows_range(reader, source.values):
        raise ValueError(
            f"To read {dtype} values in blocks, ImageFeatures must know their "
            "range. Set data_range, or fit it on part of the image."
        )
    _, names = plain_rows(reader, pixel)
    reader.feature_names_out_ = np.array(names, dtype=object)
    return reader


def _knows_range(features: ImageFeatures, values: Array) -> bool:
    if getattr(features, "data_range_", None) is not None:
        return True
    if features.data_range is None:
        return dtype_range(values) is not None
    return not isinstance(features.data_range, str)
