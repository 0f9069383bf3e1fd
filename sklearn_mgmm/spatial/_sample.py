"""The pixels to learn on: a whole image, or patches of a large one."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from sklearn_mgmm._grid import Lattice, cell_coordinates, spread
from sklearn_mgmm._runtime import Array
from sklearn_mgmm.spatial._graph import Graph, build_graph
from sklearn_mgmm.spatial._shading import Shading

# By the number of axes: the pixels in a sample of one feature, and the side of a patch.
# A volume's shading has more terms. With fewer patches, it varied with their choice.
_SIZES = {1: (2**17, 1024), 2: (2**17, 32), 3: (2**18, 8)}


class Sample(NamedTuple):
    """Pixels in order of cell."""

    pixels: Array  # (n_pixels,), their places among all the pixels
    Z: Array  # (n_pixels, n_dimensions)
    positions: Array  # (n_pixels, n_axes)
    graph: Graph
    images: list[slice]  # the stretch of each image that has any

    def corrected(self, fields: list[Shading]) -> tuple[Array, Array]:
        """Return Z without its shading, and the log of each row's Jacobian."""
        Z = self.Z.copy()
        parts = [
            f.remove(Z[rows], self.positions[rows]) for f, rows in self.zip(fields)
        ]
        return Z, np.concatenate(parts)

    def zip(self, fields: list[Shading]) -> Iterator[tuple[Shading, slice]]:
        """Pair each image's field with its pixels."""
        return zip(fields, self.images, strict=True)


def draw_sample(
    Z: Array, cells: Array, lattice: Lattice, spacing: Array, wanted: Array
) -> Sample:
    """Take evenly spread patches, and those that hold the ``wanted`` pixels."""
    pixels = np.arange(len(Z))
    size, side = _SIZES[len(spacing)]
    size //= 2 if Z.shape[1] > 1 else 1  # Several features cost more, and tell more.
    if len(Z) > 1.5 * size:
        pixels = pixels[_choose_patches(cells, lattice.strides, size, side, wanted)]
    cells = cells[pixels]
    starts = np.flatnonzero(np.diff(cells // lattice.strides[-1], prepend=-1))
    images = list(map(slice, starts, [*starts[1:], len(cells)]))
    graph = build_graph(cells, lattice, spacing)
    return Sample(pixels, Z[pixels], lattice.positions(cells), graph, images)


def _choose_patches(
    cells: Array, strides: Array, size: int, side: int, wanted: Array
) -> Array:
    corners = cells.copy()
    for along, stride in zip(cell_coordinates(cells, strides), strides, strict=False):
        corners -= along % side * stride
    # Runs of pixels share a patch, so only their first pixels need sorting.
    firsts = np.flatnonzero(np.diff(corners, prepend=-1))
    names, patches = np.unique(corners[firsts], return_inverse=True)
    chosen = np.isin(names, corners[wanted])
    chosen[spread(len(names), len(names) * size // len(cells) + 1)] = True
    return np.repeat(chosen[patches], np.diff(firsts, append=len(cells)))
