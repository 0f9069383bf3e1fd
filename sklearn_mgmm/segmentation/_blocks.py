"""Labels of an image from fitted steps: all at once, or lazily in overlapping blocks.

The steps are a pixel transformer, any further transformers, and a model.
"""

from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import _safe_indexing

from sklearn_mgmm._image._arrays import channels_last, paint
from sklearn_mgmm._runtime import Array, blocks
from sklearn_mgmm._sampling import SAMPLE_SIZE, patch_ranks
from sklearn_mgmm.features import ImageFeatures
from sklearn_mgmm.features._block_reader import BlockReader
from sklearn_mgmm.segmentation._tiles import Tiles, read_again

_SAMPLES_PER_MERGE = 8

# What every task of one image needs. The first step is then a BlockReader.
_Shared = tuple[list[Any], Tiles]


class _RankedRows(NamedTuple):
    """Rows of an image, with their places in its raster order.

    Each patch has a fixed rank, and a sample is the rows of lowest rank. So the samples
    of blocks merge into that of the whole image, whatever its mask.
    """

    table: Array
    places: Array
    ranks: Array


def label_whole(steps: list[Any], image: Any) -> Array:
    """Label an image that is in memory, with -1 where it is masked."""
    (valid,) = steps[0].pixel_masks([image])
    if not valid.any():
        return np.full(valid.shape, -1)
    rows = _model_rows(steps, steps[0].transform([image]))
    model = steps[-1]
    # To a model of one plane, each plane of a volume is an image with its own exposure.
    if hasattr(model, "adapt") and len(model.coords_) >= sum(np.array(valid.shape) > 1):
        ranks = _patch_ranks(valid.shape, [0] * valid.ndim, valid.shape)[valid]
        model = model.adapt(_safe_indexing(rows, _lowest(ranks)))
    return paint(model.predict(rows).astype(np.intp), valid)


def label_lazily(steps: list[Any], image: Any) -> Any:
    """Describe the labels of a Dask array, without computing anything."""
    import dask

    features = steps[0]
    model = steps[-1]
    if not isinstance(features, ImageFeatures):
        raise ValueError("Only ImageFeatures can read a Dask array in blocks.")
    image = channels_last(getattr(image, "data", image), features.channel_axis)
    reader = BlockReader(features, image.dtype, image.shape)
    margin = reader.reach + getattr(model, "reach_", 0)
    tiles = Tiles.of(image.shape[:-1], margin)
    shared = dask.delayed(([reader, *steps[1:]], tiles), traverse=False)
    adapted = None
    if hasattr(model, "adapt"):
        adapted = _adapt_lazily(shared, tiles, image, reader.reach)
        image = read_again(image, adapted)
    # The least signed type that leaves room for start_label.
    dtype = np.min_scalar_type(-2 - int(np.max(getattr(model, "classes_", 2**30))))
    labels = tiles.overlapping(image, margin).map_blocks(
        _label_block,
        shared,
        adapted,
        margin,
        dtype,
        chunks=(*tiles.chunks, 1),
        meta=np.empty((0,) * image.ndim, dtype),
    )
    return labels[..., 0]


def _adapt_lazily(shared: Any, tiles: Tiles, image: Any, margin: int) -> Any:
    """Describe the model adapted to a sample from every block."""
    import dask

    chunks = tiles.overlapping(image, margin).to_delayed()
    samples = [
        dask.delayed(_sample_block)(chunk, shared, margin, index)
        for index, chunk in np.ndenumerate(chunks)
    ]
    while len(samples) > 1:
        groups = blocks(len(samples), _SAMPLES_PER_MERGE)
        samples = [dask.delayed(_merge)(samples[group]) for group in groups]
    return dask.delayed(_adapt)(shared, samples[0])


def _label_block(
    values: Array, shared: _Shared, adapted: Any, margin: int, dtype: Any, block_id: Any
) -> Array:
    """Label a block (..., n_channels), and return its core with a last axis of 1."""
    steps, tiles = shared
    model = steps[-1] if adapted is None else adapted
    block = tiles.block(values, block_id, margin)
    table, valid = steps[0].read(block.values, block.origin)
    labels = np.full(valid.shape, -1, dtype)
    if valid[block.core].any():
        labels[valid] = model.predict(_model_rows(steps, steps[0].as_output(table)))
    return labels[block.core][..., np.newaxis].copy()


def _patch_ranks(
    shape: tuple[int, ...], origin: list[int], whole: tuple[int, ...]
) -> Array:
    """Return, with a block's ``shape``, the rank of each pixel's patch in the image."""
    places = [first + np.arange(n) for first, n in zip(origin, shape, strict=True)]
    return patch_ranks(np.ix_(*places), whole)


def _lowest(ranks: Array) -> Array:
    """Return the indices of about ``SAMPLE_SIZE`` of the lowest ranks (n,)."""
    if len(ranks) <= SAMPLE_SIZE:
        return np.arange(len(ranks))
    return np.flatnonzero(ranks <= np.partition(ranks, SAMPLE_SIZE)[SAMPLE_SIZE])


def _sample_block(
    values: Array, shared: _Shared, margin: int, index: tuple[int, ...]
) -> _RankedRows:
    """Return the rows of lowest rank in the core of a block (..., n_channels)."""
    (reader, *_), tiles = shared
    block = tiles.block(values, index, margin)
    table, valid = reader.read(block.values, block.origin)
    own = np.zeros_like(valid)
    own[block.core] = valid[block.core]
    ranks = _patch_ranks(valid.shape, block.origin, tiles.shape)[own]
    chosen = _lowest(ranks)
    pixels = np.unravel_index(np.flatnonzero(own)[chosen], own.shape)
    places = np.ravel_multi_index(tuple(pixels + np.c_[block.origin]), tiles.shape)
    return _RankedRows(table[np.flatnonzero(own[valid])[chosen]], places, ranks[chosen])


def _merge(samples: list[_RankedRows]) -> _RankedRows:
    table, places, ranks = map(np.concatenate, zip(*samples, strict=True))
    chosen = _lowest(ranks)
    return _RankedRows(table[chosen], places[chosen], ranks[chosen])


def _adapt(shared: _Shared, sample: _RankedRows) -> Any:
    steps = shared[0]
    if not len(sample.table):
        return steps[-1]
    rows = steps[0].as_output(sample.table[np.argsort(sample.places)])
    return steps[-1].adapt(_model_rows(steps, rows))


def _model_rows(steps: list[Any], rows: Any) -> Any:
    """Pass the rows of the first step through the others before the model."""
    for step in steps[1:-1]:
        rows = step.transform(rows)
    return rows
