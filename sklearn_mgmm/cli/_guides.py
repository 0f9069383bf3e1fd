"""The user's mask and seed files."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from sklearn_mgmm._runtime import Array
from sklearn_mgmm.io import ImageFile
from sklearn_mgmm.io._read import read, to_labels, was_written_here


class Guide(NamedTuple):
    """A map that must lie on the grid of the image that it is used with."""

    name: str
    values: Array
    affine: Array | None

    def on(self, source: ImageFile) -> Array:
        """Return the map, if it fits an image."""
        if self.values.shape != source.shape:
            raise ValueError(
                f"it has shape {source.shape}, but {self.name} has {self.values.shape}"
            )
        if _lie_apart(self.affine, source.affine, source.stack.shape[:3]):
            raise ValueError(
                f"{self.name} has another orientation or place; resample it first"
            )
        return self.values


def read_mask(path: Path) -> Guide:
    """Read the pixels to label: those that are above 0 in any channel."""
    source = read(path, indices=True)
    if was_written_here(path) and source.stack.shape[-1] == 1:
        inside = to_labels(source, path) > 0
    else:
        inside = np.ma.filled(source.stack > 0, False).max(axis=-1)
    if not inside.any():
        raise ValueError("this mask has no pixel above 0")
    return Guide(f"the mask {path}", inside.reshape(source.shape), source.affine)


def read_seeds(path: Path) -> Guide:
    """Read seeds as a model takes them, with -1 where the label is not known.

    Drawing tools leave the background 0. Where most of it is instead -1, transparent or
    no-data, 0 is a label like any other.
    """
    source = read(path, indices=True)
    seeds = to_labels(source, path)
    is_zero = seeds == 0
    if np.count_nonzero(is_zero) > np.count_nonzero(seeds < 0):
        seeds[is_zero] = -1
    if seeds.max() < 0:
        raise ValueError("no pixel is marked in this seed file")
    return Guide(f"the seed file {path}", seeds.clip(-1), source.affine)


def _lie_apart(ours: Array | None, theirs: Array | None, grid: tuple[int, ...]) -> bool:
    """Tell whether two affines put a corner of the grid more than a pixel apart."""
    if ours is None or theirs is None or ours.shape != theirs.shape:
        return False
    if np.isin(ours, (0, 1)).all():  # The identity, from a program that knew no place.
        return False
    corners = np.indices((2, 2, 2)).reshape(3, -1) * (np.c_[list(grid)] - 1)
    gaps = np.linalg.norm((ours - theirs) @ np.vstack([corners, np.ones(8)]), axis=0)
    return bool(gaps.max() > np.linalg.norm(theirs[:, :3], axis=0).max())
