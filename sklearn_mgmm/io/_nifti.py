"""NIfTI-1 and NIfTI-2, through nibabel. The axes keep the file's order."""

import gzip
from math import prod
from pathlib import Path

import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured

from sklearn_mgmm._runtime import Array
from sklearn_mgmm.io._file import (
    RGB,
    SOFTWARE,
    FilePath,
    ImageFile,
    check_real,
    check_size,
)

# Most files name no unit, and every tool then takes millimetres.
_UNITS = {"meter": "m", "micron": "um"}


def is_nifti(path: FilePath) -> bool:
    """Tell a NIfTI file by its name, as nibabel does."""
    return Path(path).name.lower().endswith((".nii", ".nii.gz"))


def read_nifti(path: FilePath) -> ImageFile:
    """Read a volume, in the units that its header scales it to.

    Any axes past the third, such as echoes or times, become channels.
    """
    import nibabel

    source = nibabel.load(path, mmap=False)
    assert isinstance(source, nibabel.Nifti1Image), "it holds no volume"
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
    affine = source.affine[:3, [*order, 3]]
    spacing = np.linalg.norm(affine[:, int(len(stack) == 1) : 3], axis=0)
    return ImageFile(
        stack,
        "nifti",
        "".join("ijk"[axis] for axis in order),
        RGB if is_color and stack.shape[-1] == 3 else (),
        tuple(spacing.tolist()) if (spacing > 0).all() else (),
        _UNITS.get(source.header.get_xyzt_units()[0], "mm"),
        affine,
        source.header,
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
        shape, affine = header.get_data_shape(), header.get_best_affine()
    else:
        header, shape = nibabel.Nifti1Header(), stack.shape[:3]
        spacing = (1, 1, 1, *(like.spacing if like else ()))[-3:]
        affine = np.diag([*spacing, 1.0])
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
