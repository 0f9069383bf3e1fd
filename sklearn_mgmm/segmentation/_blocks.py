"""Labels of an image from fitted steps: all at once, or lazily in overlapping blocks.

The steps are a pixel transformer, any further transformers, and a model.
"""

from math import ceil
from typing import Any, NamedTuple

import numpy as np

from sklearn_mgmm._image._arrays import channels_last
from sklearn_mgmm._runtime import Array, blocks
from sklearn_mgmm.features import ImageFeatures

# Pixels in a block. A thread needs a few hundred bytes for each.
BLOCK_PIXELS = 1 << 21
# A model adapts to an image's exposure and shading on about this many pixels, taken in
# patches of this many, so that they have neighbours.
_SAMPLE_PIXELS = 1 << 18
_PATCH_PIXELS = 512
_SAMPLES_PER_MERGE = 8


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
    if hasattr(model, "adapt"):
        ranks = _patch_ranks(valid.shape, [0] * valid.ndim)[valid]
        model = model.adapt(_model_rows(steps, table[_lowest(ranks)], names))
    labels = model.predict(_model_rows(steps, table, names))
    return paint(labels.astype(np.intp), valid)


def label_lazily(steps: list[Any], image: Any) -> Any:
    """Describe the labels of a Dask array, without computing anything."""
    import dask
    import dask.array as da
    from dask.graph_manipulation import bind

    features, model = steps[0], steps[-1]
    if not isinstance(features, ImageFeatures):
        raise ValueError("Only ImageFeatures can read a Dask array in blocks.")
    image = channels_last(image, features.channel_axis)
    shape = image.shape[:-1]
    steps = [features._for_blocks(image.dtype, image.shape), *steps[1:]]
    overlap = features._reach() + getattr(model, "reach_", 0)
    chunks = _even_chunks(shape, overlap)
    shared, model = dask.delayed(steps, traverse=False), None
    if hasattr(steps[-1], "adapt"):
        parts = _overlapping(image, chunks, features._reach())
        samples = [dask.delayed(_sample_block)(shared, *p, shape) for p in parts]
        while len(samples) > 1:
            groups = blocks(len(samples), _SAMPLES_PER_MERGE)
            samples = [dask.delayed(_merge)(samples[group]) for group in groups]
        model = dask.delayed(_adapt)(shared, samples[0])
        # Read the image a second time, or all of it would wait in memory for the model.
        image = bind(image, model)
    top = np.max(getattr(steps[-1], "classes_", np.iinfo(np.int16).max))
    dtype = np.dtype(np.int16 if top < np.iinfo(np.int16).max else np.int32)
    labels = np.empty([len(lengths) for lengths in chunks], dtype=object)
    for i, block in enumerate(_overlapping(image, chunks, overlap)):
        task = dask.delayed(_label_block)(shared, model, *block, dtype)
        lengths = [each.stop - each.start for each in block[-1]]
        labels.flat[i] = da.from_delayed(task, lengths, dtype)
    return da.block(labels.tolist())


def _even_chunks(shape: tuple[int, ...], overlap: int) -> list[list[int]]:
    """Cut each axis evenly, into blocks as near to cubes as a thin shape allows."""
    chunks: list[list[int]] = [[] for _ in shape]
    budget = float(BLOCK_PIXELS)
    for rank, axis in enumerate(np.argsort(shape)):
        side = max(budget ** (1 / (len(shape) - rank)), 2 * overlap, 1)
        ends = np.linspace(0, shape[axis], ceil(shape[axis] / side) + 1).astype(int)
        chunks[axis] = np.diff(ends).tolist()
        budget /= max(chunks[axis])
    return chunks


def _overlapping(image: Any, chunks: list[list[int]], overlap: int) -> list[Any]:
    """List each block with its margin, where that starts, and the block's own place."""
    from dask.array.overlap import overlap as add_margins

    depths = {axis: overlap * (len(each) > 1) for axis, each in enumerate(chunks)}
    image = image.rechunk((*map(tuple, chunks), -1))
    padded = add_margins(image, depths, "none").to_delayed(optimize_graph=False)
    ends = [np.cumsum([0, *lengths]).tolist() for lengths in chunks]
    parts = []
    for index in np.ndindex(padded.shape[:-1]):
        core = tuple(slice(e[i], e[i + 1]) for e, i in zip(ends, index, strict=True))
        origin = [max(each.start - overlap, 0) for each in core]
        parts.append((padded[(*index, 0)], origin, core))
    return parts


def _block_table(
    steps: list[Any], block: Array, origin: list[int]
) -> tuple[Array, Array]:
    """Give a block's rows, at their positions in the whole image, and its valid map."""
    table, _ = steps[0]._table([block])
    if steps[0].position:
        table[:, : len(origin)] += origin[::-1]
    return table, steps[0].pixel_masks([block])[0]


def _within(core: tuple[slice, ...], origin: list[int]) -> tuple[slice, ...]:
    pairs = zip(core, origin, strict=True)
    return tuple(slice(each.start - first, each.stop - first) for each, first in pairs)


def _label_block(
    steps: list[Any],
    adapted: Any,
    block: Array,
    origin: list[int],
    core: tuple[slice, ...],
    dtype: np.dtype,
) -> Array:
    table, valid = _block_table(steps, block, origin)
    model = steps[-1] if adapted is None else adapted
    labels = np.full(valid.shape, -1, dtype)
    if valid.any():
        labels[valid] = model.predict(_model_rows(steps, table))
    return labels[_within(core, origin)].copy()


def _patch_ranks(shape: tuple[int, ...], origin: list[int]) -> Array:
    """Give each pixel its patch's rank. Patches of low rank are spread evenly."""
    side, ranks = round(_PATCH_PIXELS ** (1 / len(shape))), np.zeros(())
    for length, first, step in zip(shape, origin, np.sqrt([2, 3, 5]), strict=False):
        ranks = np.add.outer(ranks, (first + np.arange(length)) // side * step)
    return ranks - np.floor(ranks)


def _lowest(ranks: Array) -> Array:
    if len(ranks) <= _SAMPLE_PIXELS:
        return np.arange(len(ranks))
    return np.flatnonzero(ranks <= np.partition(ranks, _SAMPLE_PIXELS)[_SAMPLE_PIXELS])


def _sample_block(
    steps: list[Any],
    block: Array,
    origin: list[int],
    core: tuple[slice, ...],
    shape: tuple[int, ...],
) -> _Sample:
    table, valid = _block_table(steps, block, origin)
    own = np.zeros_like(valid)
    own[_within(core, origin)] = valid[_within(core, origin)]
    ranks = _patch_ranks(valid.shape, origin)[own]
    chosen = _lowest(ranks)
    pixels = np.unravel_index(np.flatnonzero(own)[chosen], own.shape)
    places = np.ravel_multi_index(tuple(np.add(pixels, np.c_[origin])), shape)
    return _Sample(table[np.flatnonzero(own[valid])[chosen]], places, ranks[chosen])


def _merge(samples: list[_Sample]) -> _Sample:
    table, places, ranks = map(np.concatenate, zip(*samples, strict=True))
    chosen = _lowest(ranks)
    return _Sample(table[chosen], places[chosen], ranks[chosen])


def _adapt(steps: list[Any], sample: _Sample) -> Any:
    table = sample.table[np.argsort(sample.places)]
    return steps[-1].adapt(_model_rows(steps, table)) if len(table) else steps[-1]


def _model_rows(steps: list[Any], table: Array, names: Any = None) -> Any:
    rows = steps[0]._wrap(table, names or steps[0].feature_names_out_)
    for step in steps[1:-1]:
        rows = step.transform(rows)
    return rows
