"""The user's mask and seed files, and files that must share a grid."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from sklearn_mgmm._runtime import Array
from sklearn_mgmm.io import ImageFile
from sklearn_mgmm.io._read import read, to_labels, was_written_here

# nibabel and SimpleITK give the axes of one scan in opposite orders.
_OTHER_ORDER = {"nifti": "medical", "medical": "nifti"}
_IDENTITIES = {
    "ijk": np.eye(3, 4),
    "kij": np.eye(3, 4)[:, [2, 0, 1, 3]],  # a lone slice
    "kji": np.diag([-1, -1, 1, 0])[:3, [2, 1, 0, 3]],
}
_SLACK = 0.5 + 1e-6  # in voxels


class Guide(NamedTuple):
    """A map that must lie on the grid of the image that it is used with."""

    name: str
    file: ImageFile  # of one channel

    def on(self, source: ImageFile) -> Array:
        """Return the map, if it fits an image."""
        return np.asarray(on_grid(self.file, self.name, source).stack).reshape(
            source.shape
        )


def on_grid(file: ImageFile, name: str, source: ImageFile) -> ImageFile:
    """Return a file in a source's order of axes, unless it lies elsewhere."""
    if _OTHER_ORDER.get(file.format) == source.format:
        file = _transposed(file, source.axes)
    if file.shape != source.shape:
        raise ValueError(f"it has shape {source.shape}, but {name} has {file.shape}")
    if file.is_placed and source.is_placed and not _same_place(file, source):
        raise ValueError(f"{name} has another orientation or place; resample it first")
    return file


def read_mask(path: Path) -> Guide:
    """Read the pixels to label: those that are above 0 in any channel."""
    source = read(path, indices=True)
    if was_written_here(path) and source.stack.shape[-1] == 1:
        inside = to_labels(source, path).reshape(source.stack.shape) > 0
    else:
        values = np.ma.filled(source.stack, 0).max(axis=-1, keepdims=True)
        # Compression leaves faint ripples around the mask.
        inside = values > (values.max() / 2 if source.is_lossy else 0)
    if not inside.any():
        raise ValueError("this mask has no pixel above 0")
    return Guide(f"the mask {path}", replace(source, stack=inside))


def read_seeds(path: Path) -> Guide:
    """Read seeds as they are stored, with -1 where the file has no label."""
    source = read(path, indices=True)
    if source.is_lossy:
        raise ValueError("lossy compression has changed its labels; save it as PNG")
    seeds = to_labels(source, path).clip(-1).reshape(source.stack.shape)
    if seeds.max() < 1:
        raise ValueError("no pixel is marked in this seed file")
    return Guide(f"the seed file {path}", replace(source, stack=seeds))


def marks(seeds: Array, has_data: Array) -> Array:
    """Return seeds as a model takes them, with -1 where the label is not known.

    Drawing tools leave the background 0. If the file instead leaves out some pixels
    that the image has, 0 is a label like any other.
    """
    if not (seeds[has_data] < 0).any():
        return np.where(seeds == 0, -1, seeds)
    return seeds


def _transposed(file: ImageFile, axes: str) -> ImageFile:
    from nibabel import orientations

    # nibabel names both ends of an axis. Ours run towards the small letter.
    ends = [(axis.upper(), axis) for axis in axes]
    turn = orientations.axcodes2ornt(file.axes, ends)
    stack = orientations.apply_orientation(file.stack, turn)
    affine = file.affine @ orientations.inv_ornt_aff(turn, file.stack.shape)
    return replace(file, stack=stack, axes=axes, affine=affine)


def _same_place(file: ImageFile, source: ImageFile) -> bool:
    """Tell whether the corners of two grids agree to half a voxel on each axis."""
    if "geotiff" in (file.format, source.format):
        if file.format != source.format:
            return True  # A map and a scanner have no space in common to compare.
        systems = [each.header["crs"] for each in (file, source)]
        if all(systems) and systems[0] != systems[1]:
            return False
    ours, theirs = (each.affine_in_millimetres() for each in (file, source))
    last = np.array(source.stack.shape[:3])[:, None] - 1
    corners = np.vstack([np.indices((2, 2, 2)).reshape(3, -1) * last, np.ones(8)])
    to_voxels = np.linalg.pinv(theirs[:, :3])
    found, expected = (to_voxels @ each @ corners for each in (ours, theirs))
    if abs(found - expected).max() <= _SLACK:
        return True
    # Programs that know no place write the identity. It is a true place only if it
    # covers the image, as after the axes were flipped.
    is_identity = np.array_equal(ours, _IDENTITIES.get(file.axes, []))
    return is_identity and abs(np.sort(found) - np.sort(expected)).max() > _SLACK
