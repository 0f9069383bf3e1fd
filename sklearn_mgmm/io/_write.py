"""Results as files: the choice of encoder, and writing that is whole or absent."""

import os
import uuid
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from sklearn_mgmm._runtime import Array
from sklearn_mgmm.io._file import FilePath, ImageFile
from sklearn_mgmm.io._geotiff import encode_geotiff
from sklearn_mgmm.io._medical import encode_medical
from sklearn_mgmm.io._microscopy import encode_imagej
from sklearn_mgmm.io._nifti import encode_nifti, is_nifti
from sklearn_mgmm.io._pictures import encode_png

#: What a PNG label file holds where the label map is -1.
MASKED_LABEL = 65535
_MEDICAL = (".nrrd", ".mha")


def encode_labels(
    path: FilePath, labels: Array, like: ImageFile | None, no_data: int = -1
) -> bytes:
    """Encode a map ([n_planes,] height, width) in the format that a name asks for."""
    suffix = Path(path).suffix.lower()
    if suffix == ".png" and labels.ndim == 2 and labels.max() < MASKED_LABEL:
        return encode_png(labels.astype(np.uint16), like)  # -1 wraps round to 65535.
    if suffix in (".tif", ".tiff", *_MEDICAL) or is_nifti(path):
        return encode_maps(path, labels.astype(np.int32)[..., None], like, no_data)
    raise ValueError(
        f"{path}: use a .tif, .nii, .nii.gz, .nrrd or .mha file, or for a 2-D map with "
        f"labels below {MASKED_LABEL} a .png file."
    )


def encode_maps(
    path: FilePath, maps: Array, like: ImageFile | None, no_data: float = np.nan
) -> bytes:
    """Encode maps ([n_planes,] height, width, n_maps) in a format of volumes."""
    stack = maps.reshape(-1, *maps.shape[-3:])
    suffix = Path(path).suffix.lower()
    if maps.ndim == 5 and suffix not in (".tif", ".tiff"):
        raise ValueError(f"{path}: a time series of stacks needs a .tif file.")
    if suffix in _MEDICAL:
        return encode_medical(stack, like, suffix)
    if is_nifti(path):
        return encode_nifti(stack, like, compress=suffix == ".gz")
    if like and like.format == "geotiff":
        return encode_geotiff(stack, like, no_data)
    return encode_imagej(stack, like)


def write_files(contents: Mapping[Path, bytes]) -> None:
    """Write files beside their targets and rename them, so that none is ever partial.

    If one fails, the others that are new are taken away again.
    """
    partials = {path: path.with_name(f".{uuid.uuid4().hex}.part") for path in contents}
    with ExitStack() as undo:
        for path, content in contents.items():
            undo.callback(partials[path].unlink, missing_ok=True)
            partials[path].write_bytes(content)
        # New names first: a failure among them leaves earlier results as they were.
        for path in sorted(contents, key=os.path.isfile):
            is_new = not os.path.lexists(path)
            partials[path].replace(path)
            if is_new:
                undo.callback(path.unlink)
        undo.pop_all()
