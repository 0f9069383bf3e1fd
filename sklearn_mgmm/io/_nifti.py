"""NIfTI, Analyze and MGH, through nibabel. The axes keep the file's order."""

import gzip
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured

from sklearn_mgmm._runtime import Array
from sklearn_mgmm.io._file import (
    RGB,
    SOFTWARE,
    FilePath,
    ImageFile,
    Refusal,
    check_real,
    check_size,
)

# Most files name no unit, and every tool then takes millimetres.
_UNITS = {"meter": "m", "micron": "um"}


def is_nifti(path: FilePath) -> bool:
    """Tell a NIfTI file by its name, as nibabel does."""
    return Path(path).name.lower().endswith((".nii", ".nii.gz"))


def is_for_nibabel(path: FilePath) -> bool:
    """Tell a file that nibabel reads by its name."""
    name = Path(path).name.lower().removesuffix(".gz")
    return name.endswith((".nii", ".mgh", ".mgz", ".hdr", ".img"))


def read_nifti(path: FilePath) -> ImageFile:
    """Read a volume, in the units that its header scales it to.

    Any axes past the third, such as echoes or times, become channels.
    """
    import nibabel

    try:
        source: Any = nibabel.load(path, mmap=False)
    except nibabel.filebasedimages.ImageFileError as error:
        if is_nifti(path):
            raise
        raise Refusal("nibabel finds no NIfTI, Analyze or MGH header in it") from error
    if not isinstance(source, nibabel.spatialimages.SpatialImage):
        raise Refusal("it holds a surface or a matrix, not a volume")
    grid = (*source.shape, 1, 1)[:3]
    check_size(prod(grid), prod(source.shape))
    values = np.asarray(source.dataobj)
    is_color = values.dtype.names is not None
    if is_color:
        values = structured_to_unstructured(values)[..., :3]
    check_real(values.dtype)
    # A lone slice, along whichever axis, is an image of one plane.
    order = sorted(range(3), key=lambda axis: grid[axis] > 1)
    stack = values.reshape(*(grid[axis] for axis in order), -1)
    header = source.header
    if not isinstance(header, nibabel.Nifti1Header):
        header = nibabel.Nifti1Image(values, source.affine, dtype=np.int16).header
    return ImageFile(
        stack.astype(stack.dtype.newbyteorder("="), copy=False),
        "nifti",
        axes="".join("ijk"[axis] for axis in order),
        channels=RGB if is_color and stack.shape[-1] == 3 else (),
        unit=_UNITS.get(header.get_xyzt_units()[0], "mm"),
        affine=source.affine[:3, [*order, 3]],
        header=header,
    )


def encode_nifti(stack: Array, like: ImageFile | None, compress: bool) -> bytes:
    """Encode labels or probabilities (n_planes, height, width, n_maps)."""
    import nibabel

    is_labels = stack.dtype.kind == "i"
    if is_labels and stack.max() < 2**15:
        stack = stack.astype(np.int16)
    if like and like.format == "nifti":
        header = like.header.copy()
        header.extensions.clear()  # They describe the source's values.
        shape = header.get_data_shape()
        affine = header.get_best_affine()
    else:
        header = nibabel.Nifti1Header()
        header.set_xyzt_units("mm")
        shape = stack.shape[:3]
        affine = np.eye(4)
        if like and like.affine is not None:
            affine[:3] = like.affine_in_millimetres()
    if not is_labels:
        shape = (*(*shape, 1, 1)[:3], stack.shape[-1])
    elif prod(shape) > stack.size:
        shape = shape[:3]
    is_second = isinstance(header, nibabel.Nifti2Header)
    kind = nibabel.Nifti2Image if is_second else nibabel.Nifti1Image
    values = np.nan_to_num(stack).reshape(shape)  # Neuroimaging tools expect 0.
    result = kind(values, affine, header, dtype=values.dtype)
    result.header.set_intent("label" if is_labels else "none")
    result.header["cal_min"] = result.header["cal_max"] = 0
    result.header["descrip"] = SOFTWARE
    content = result.to_bytes()
    return gzip.compress(content, 6, mtime=0) if compress else content


def nifti_software(path: FilePath) -> str:
    """Give a file's description, where :func:`encode_nifti` leaves its mark."""
    import nibabel

    return (
        nibabel.Nifti1Header.from_header(nibabel.load(path).header)["descrip"]
        .item()
        .decode()
    )
