"""A Dask image as overlapping blocks."""

import sys
from functools import partial
from math import ceil
from typing import Any, NamedTuple

import numpy as np

from sklearn_mgmm._runtime import Array

# A model needs a few hundred bytes for each pixel of a block.
BLOCK_PIXELS = 1 << 20


class Block(NamedTuple):
    """Some pixels with a margin."""

    values: Array
    origin: list[int]  # The position of its first pixel in the whole image.
    core: tuple[slice, ...]  # The part of it that is no margin.


class Tiles(NamedTuple):
    """The places where an image is cut."""

    edges: list[list[int]]  # for each axis, from 0 to its length

    @classmethod
    def of(cls, shape: tuple[int, ...], reach: int) -> "Tiles":
        """Cut each axis evenly, into blocks as near to cubes as a thin shape allows."""
        edges: list[list[int]] = [[] for _ in shape]
        budget = float(BLOCK_PIXELS)
        for rank, axis in enumerate(np.argsort(shape)):
            side = max(budget ** (1 / (len(shape) - rank)), 2 * reach, 1)
            n_blocks = ceil(shape[axis] / side)
            edges[axis] = [i * shape[axis] // n_blocks for i in range(n_blocks + 1)]
            budget /= shape[axis] / n_blocks
        return cls(edges)

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the image, without channels."""
        return tuple(each[-1] for each in self.edges)

    @property
    def chunks(self) -> tuple[tuple[int, ...], ...]:
        """The sizes of the blocks without their margins, as Dask gives them."""
        return tuple(tuple(np.diff(each).tolist()) for each in self.edges)

    def overlapping(self, image: Any, margin: int) -> Any:
        """Return a channels-last image whose chunks are the blocks, with a margin."""
        from dask.array.overlap import overlap

        is_cut = [len(edges) > 2 for edges in self.edges]
        depth = {axis: margin for axis in range(len(is_cut)) if is_cut[axis]}
        return overlap(image.rechunk((*self.chunks, -1)), depth, boundary="none")

    def block(self, values: Array, index: tuple[int, ...], margin: int) -> Block:
        """Describe a chunk of ``overlapping``."""
        origin = []
        core = []
        for edges, i in zip(self.edges, index, strict=False):
            origin.append(max(edges[i] - margin, 0))
            core.append(slice(edges[i] - origin[-1], edges[i + 1] - origin[-1]))
        return Block(values, origin, tuple(core))


def read_again(image: Any, after: Any) -> Any:
    """Return a Dask array that is computed anew, once the delayed ``after`` is done.

    Otherwise every chunk of a first pass would wait in memory for the second. Dask's
    own ``bind`` is meant for this, but loses the dependencies of a sliced array.
    """
    import dask
    from dask.core import get_dependencies

    cluster = sys.modules.get("distributed")
    if cluster and cluster.futures_of(image):  # It is in memory already.
        return image
    (image,) = dask.optimize(image)
    graph = dict(image.dask)

    def renamed(key: Any) -> Any:
        if isinstance(key, tuple):
            return (renamed(key[0]), *key[1:])
        return f"{key}-{after.key}"

    tasks = dict(after.dask)
    for key, task in graph.items():
        needed = list(get_dependencies(graph, key))
        run = partial(_run_task, key, task, needed)
        tasks[renamed(key)] = (run, after.key, *map(renamed, needed))
    return type(image)(tasks, renamed(image.name), image.chunks, meta=image._meta)


def _run_task(key: Any, task: Any, needed: list[Any], _: Any, *values: Any) -> Any:
    from dask.core import get, quote

    inputs = dict(zip(needed, map(quote, values), strict=True))
    return get({**inputs, key: task}, [key])[0]
