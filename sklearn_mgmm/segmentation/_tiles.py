"""A Dask image as tiles, each read by one task and cut into overlapping blocks.

Dask's ``map_overlap`` shares chunks between tasks, and so kept half of a volume of 512
chunks in memory. Here a task reads its own pixels, and holds nothing else.
"""

import sys
from collections.abc import Iterator
from itertools import pairwise, product
from math import ceil, prod
from typing import Any, NamedTuple

import numpy as np

from sklearn_mgmm._runtime import Array

# A model needs a few hundred bytes for each pixel of a block.
BLOCK_PIXELS = 1 << 20
# Up to this size, a tile grows to match the array's chunks, so that few are reread.
TILE_BYTES = 1 << 28

Region = tuple[slice, ...]


class Block(NamedTuple):
    """Some pixels with a margin."""

    values: Array
    origin: list[int]  # The position of its first pixel in the whole image.
    core: Region  # The part of it that is no margin.
    place: Region  # Where that part lies in its tile.


class Tiles:
    """The tiles of a channels-last Dask image, whose blocks overlap by ``reach``."""

    def __init__(self, image: Any, reach: int) -> None:
        self.image, self.shape = image, image.shape[:-1]
        all_edges = _block_edges(self.shape, reach)
        sides = [edges[1] for edges in all_edges]
        counts = [ceil(image.chunksize[axis] / side) for axis, side in enumerate(sides)]
        block_bytes = prod(sides) * image.shape[-1] * image.itemsize
        while max(counts) > 1 and prod(counts) * block_bytes > TILE_BYTES:
            counts[int(np.argmax(counts))] -= 1
        # For each axis and each tile along it, the edges of its blocks.
        self.groups = [
            [edges[i : i + count + 1] for i in range(0, len(edges) - 1, count)]
            for edges, count in zip(all_edges, counts, strict=True)
        ]
        self.chunks = [[each[-1] - each[0] for each in axis] for axis in self.groups]
        # Data that a cluster holds can be fetched only through its scheduler.
        cluster = sys.modules.get("distributed")
        self.scheduler = (
            None if cluster and cluster.futures_of(image) else "synchronous"
        )

    def blocks(self, index: tuple[int, ...], margin: int) -> Iterator[Block]:
        """Read one tile, and yield its blocks."""
        edges = [axis[i] for axis, i in zip(self.groups, index, strict=True)]
        tile = tuple(slice(each[0], each[-1]) for each in edges)
        outer = _widened(tile, margin, self.shape)
        values = self.image[outer].compute(scheduler=self.scheduler)
        for ends in product(*map(pairwise, edges)):
            core = tuple(slice(*pair) for pair in ends)
            wide = _widened(core, margin, self.shape)
            origin = [each.start for each in wide]
            part = values[_within(wide, outer)]
            yield Block(part, origin, _within(core, wide), _within(core, tile))


def _block_edges(shape: tuple[int, ...], reach: int) -> list[list[int]]:
    """Cut each axis evenly, into blocks as near to cubes as a thin shape allows."""
    edges: list[list[int]] = [[] for _ in shape]
    budget = float(BLOCK_PIXELS)
    for rank, axis in enumerate(np.argsort(shape)):
        side = max(budget ** (1 / (len(shape) - rank)), 2 * reach, 1)
        n_blocks = ceil(shape[axis] / side)
        edges[axis] = [i * shape[axis] // n_blocks for i in range(n_blocks + 1)]
        budget /= shape[axis] / n_blocks
    return edges


def _widened(region: Region, margin: int, shape: tuple[int, ...]) -> Region:
    pairs = zip(region, shape, strict=True)
    return tuple(
        slice(max(s.start - margin, 0), min(s.stop + margin, n)) for s, n in pairs
    )


def _within(inner: Region, outer: Region) -> Region:
    pairs = zip(inner, outer, strict=True)
    return tuple(slice(a.start - b.start, a.stop - b.start) for a, b in pairs)
