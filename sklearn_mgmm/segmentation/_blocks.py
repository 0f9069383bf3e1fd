"""Labels of an image from fitted steps: all at once, or lazily in overlapping blocks.

The steps are a pixel transformer, any further transformers, and a model.
"""

from typing import Any, NamedTuple

import numpy as np

from sklearn_mgmm._grid import PATCH_PIXELS, patch_ranks
from sklearn_mgmm._image._arrays import channels_last
from sklearn_mgmm._runtime import Array, blocks
from sklearn_mgmm.features import ImageFeatures
from sklearn_mgmm.segmentation._tiles import Block, Tiles

# A model adapts to an image's exposure and shading on about this many pixels.
_SAMPLE_PIXELS = 1 << 18
_SAMPLES_PER_MERGE = 8

# What every task of one image needs.
_Shared = tuple[list[Any], Tiles]


class _Sample(NamedTuple):
    """Rows of an image, with their places in its raster order.

    Each patch has a fixed rank, and a sample is the rows of lowest rank. So the samples
    of blocks merge into that of the whole image, whatever its mask.
    """

    table: Array
    places: Array
    ranks: Array


def paint(values: Array, valid: Array, fill: float = -1) -> Array:
    """Lay out one value, or one row, for each valid pixel."""
    canvas = np.full(valid.shape + values.shape[1:], fill, values.dtype)
    canvas[valid] = values
    return canvas


def label_whole(steps: list[Any], image: Any) -> Array:
    """Label an image that is in memory, with -1 where it is masked."""
    (valid,) = steps[0].pixel_masks([image])
    if not valid.any():
        return np.full(valid.shape, -1)
    (table, names), model = steps[0]._table([image]), steps[-1]
    # To a model of one plane, each plane of a volume is an image with its own exposure.
    if hasattr(model, "adapt") and len(model.coords_) >= sum(np.array(valid.shape) > 1):
        ranks = _patch_ranks(valid.shape, [0] * valid.ndim, valid.shape)[valid]
        model = model.adapt(_model_rows(steps, table[_lowest(ranks)], names))
    labels = model.predict(_model_rows(steps, table, names))
    return paint(labels.astype(np.intp), valid)


def label_lazily(steps: list[Any], image: Any) -> Any:
    """Describe the labels of a Dask array, without computing anything."""
    import dask
    import dask.array as da

    features, model = steps[0], steps[-1]
    if not isinstance(features, ImageFeatures):
        raise ValueError("Only ImageFeatures can read a Dask array in blocks.")
    image = channels_last(image, features.channel_axis)
    steps = [features._for_blocks(image.dtype, image.shape), *steps[1:]]
    tiles = Tiles(image, features._reach() + getattr(model, "reach_", 0))
    shared = dask.delayed((steps, tiles), traverse=False)
    adapted = None
    if hasattr(model, "adapt"):
        indices = np.ndindex(*map(len, tiles.chunks))
        samples = [dask.delayed(_sample_tile)(shared, index) for index in indices]
        while len(samples) > 1:
            groups = blocks(len(samples), _SAMPLES_PER_MERGE)
            samples = [dask.delayed(_merge)(samples[group]) for group in groups]
        adapted = dask.delayed(_adapt)(shared, samples[0])
    # The least signed type that leaves room for start_label.
    dtype = np.min_scalar_type(-2 - int(np.max(getattr(model, "classes_", 2**30))))
    empty = da.empty(tiles.shape, dtype=dtype, chunks=tuple(map(tuple, tiles.chunks)))
    meta = np.empty((0,) * empty.ndim, dtype)
    return da.map_blocks(_label_tile, empty, shared, adapted, dtype=dtype, meta=meta)


def _label_tile(empty: Array, shared: _Shared, adapted: Any, block_id: Any) -> Array:
    steps, tiles = shared
    model = steps[-1] if adapted is None else adapted
    tile = np.empty(empty.shape, empty.dtype)
    for block in tiles.blocks(
        block_id, steps[0]._reach() + getattr(model, "reach_", 0)
    ):
        table, valid = _block_table(steps[0], block)
        labels = np.full(valid.shape, -1)
        if valid[block.core].any():
            labels[valid] = model.predict(_model_rows(steps, table))
        tile[block.place] = labels[block.core]
    return tile


def _block_table(features: ImageFeatures, block: Block) -> tuple[Array, Array]:
    """Give a block's rows, at their positions in the whole image, and its valid map."""
    table, _ = features._table([block.values])
    if features.position:
        table[:, : len(block.origin)] += block.origin[::-1]
    return table, features.pixel_masks([block.values])[0]


def _patch_ranks(
    shape: tuple[int, ...], origin: list[int], whole: tuple[int, ...]
) -> Array:
    """Give each pixel of a block the rank of its patch in the whole image."""
    side = round(PATCH_PIXELS ** (1 / len(shape)))
    places = [first + np.arange(n) for first, n in zip(origin, shape, strict=True)]
    return patch_ranks(np.ix_(*places), whole, side)


def _lowest(ranks: Array) -> Array:
    if len(ranks) <= _SAMPLE_PIXELS:
        return np.arange(len(ranks))
    return np.flatnonzero(ranks <= np.partition(ranks, _SAMPLE_PIXELS)[_SAMPLE_PIXELS])


def _sample_tile(shared: _Shared, index: tuple[int, ...]) -> _Sample:
    (features, *_), tiles = shared
    samples: list[_Sample] = []
    for block in tiles.blocks(index, features._reach()):
        table, valid = _block_table(features, block)
        own = np.zeros_like(valid)
        own[block.core] = valid[block.core]
        ranks = _patch_ranks(valid.shape, block.origin, tiles.shape)[own]
        chosen = _lowest(ranks)
        pixels = np.unravel_index(np.flatnonzero(own)[chosen], own.shape)
        places = np.ravel_multi_index(tuple(pixels + np.c_[block.origin]), tiles.shape)
        rows = table[np.flatnonzero(own[valid])[chosen]]
        samples = [_merge([*samples, _Sample(rows, places, ranks[chosen])])]
    return samples[0]


def _merge(samples: list[_Sample]) -> _Sample:
    table, places, ranks = map(np.concatenate, zip(*samples, strict=True))
    chosen = _lowest(ranks)
    return _Sample(table[chosen], places[chosen], ranks[chosen])


def _adapt(shared: _Shared, sample: _Sample) -> Any:
    steps, table = shared[0], sample.table[np.argsort(sample.places)]
    return steps[-1].adapt(_model_rows(steps, table)) if len(table) else steps[-1]


def _model_rows(steps: list[Any], table: Array, names: Any = None) -> Any:
    rows = steps[0]._wrap(table, names or steps[0].feature_names_out_)
    for step in steps[1:-1]:
        rows = step.transform(rows)
    return rows
