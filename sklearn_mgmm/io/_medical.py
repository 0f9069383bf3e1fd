"""DICOM, NRRD and MetaImage, through SimpleITK. The axes are its arrays': k, j, i."""

from math import prod
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from sklearn_mgmm._runtime import Array
from sklearn_mgmm.io._file import (
    RGB,
    SOFTWARE,
    FilePath,
    ImageFile,
    Refusal,
    check_real,
    check_size,
    import_extra,
)

SUFFIXES = (".nrrd", ".nhdr", ".mha", ".mhd")
# ITK's x and y run to the left and the back, and NIfTI's the other way.
_TO_NIFTI = np.diag([-1.0, -1.0, 1.0])
# Slices may miss their even places by this share of their distance.
_UNEVENNESS = 0.1


def is_dicom(path: FilePath) -> bool:
    """Tell a DICOM file by its signature, since many have no extension."""
    with open(path, "rb") as file:
        return file.read(132)[128:] == b"DICM" or Path(path).suffix.lower() == ".dcm"


def read_medical(path: FilePath) -> ImageFile:
    """Read a file, or the DICOM series in a folder, in the units that it scales to."""
    sitk = import_extra("SimpleITK", "medical", "a DICOM, NRRD or MetaImage image")
    sitk.ProcessObject.SetGlobalWarningDisplay(False)
    try:
        image = (
            _read_series(sitk, path) if Path(path).is_dir() else _read_one(sitk, path)
        )
    except RuntimeError as error:
        cause = str(error).strip().splitlines()[-1]
        raise Refusal(f"SimpleITK cannot read it ({cause})") from error
    values = sitk.GetArrayFromImage(image)
    check_real(values.dtype)
    n_axes = image.GetDimension()
    grid = (*image.GetSize(), 1)[2::-1]
    if n_axes == 4:  # As in NIfTI, times become channels.
        values = np.moveaxis(values, 0, 3)
    stack = values.reshape(*grid, -1)

    steps = np.reshape(image.GetDirection(), (n_axes, n_axes)) * image.GetSpacing()
    affine = np.eye(3, 4)
    affine[:n_axes, : min(n_axes, 3)] = steps[:3, :3]
    affine[:n_axes, 3] = image.GetOrigin()[:3]
    is_color = stack.shape[-1] == 3 and stack.dtype == np.uint8 and n_axes < 4
    return ImageFile(
        stack,
        "medical",
        axes="kji",
        channels=RGB if is_color else (),
        unit="mm",
        affine=_TO_NIFTI @ affine[:, [2, 1, 0, 3]],
        header={"n_axes": min(n_axes, 3)},
    )


def encode_medical(stack: Array, like: ImageFile | None, suffix: str) -> bytes:
    """Encode maps (n_planes, height, width, n_maps) as NRRD or MetaImage."""
    sitk = import_extra("SimpleITK", "medical", "a NRRD or MetaImage image")
    affine = np.eye(3, 4) if like is None else like.affine_in_millimetres()
    affine = affine[:, [2, 1, 0, 3]]
    if like is not None and like.is_placed:
        affine = _TO_NIFTI @ affine
    n_axes = like.header["n_axes"] if like and like.format == "medical" else 3
    values = np.nan_to_num(stack if n_axes == 3 else stack[0])
    is_vector = stack.shape[-1] > 1
    image = sitk.GetImageFromArray(values if is_vector else values[..., 0], is_vector)
    steps = affine[:n_axes, :n_axes]
    spacing = np.linalg.norm(steps, axis=0)
    image.SetSpacing(spacing.tolist())
    image.SetDirection((steps / spacing).ravel().tolist())
    image.SetOrigin(affine[:n_axes, 3].tolist())
    image.SetMetaData("software", SOFTWARE)
    with TemporaryDirectory() as folder:
        path = Path(folder, f"maps{suffix}")
        sitk.WriteImage(image, str(path), useCompression=True)
        return path.read_bytes()


def _read_one(sitk: Any, path: FilePath) -> Any:
    reader = _header(sitk, path)
    n_values = prod(reader.GetSize()) * reader.GetNumberOfComponents()
    check_size(prod(reader.GetSize()[:3]), n_values)
    return reader.Execute()


def _read_series(sitk: Any, folder: FilePath) -> Any:
    reader = sitk.ImageSeriesReader()
    n_series = len(reader.GetGDCMSeriesIDs(str(folder)))
    if n_series != 1:
        raise Refusal(
            f"it holds {n_series} DICOM series; put each in a folder of its own, or "
            "name single files"
        )
    names = reader.GetGDCMSeriesFileNames(str(folder))
    if len(names) == 1:
        return _read_one(sitk, names[0])
    headers = [_header(sitk, name) for name in names]
    check_size(prod(headers[0].GetSize()) * len(names))
    steps = np.diff([header.GetOrigin() for header in headers], axis=0)
    step = steps.mean(axis=0)
    if not abs(steps - step).max() < _UNEVENNESS * np.linalg.norm(step):
        raise Refusal("its slices are not evenly spaced; some are missing or repeated")
    reader.SetFileNames(names)
    reader.ForceOrthogonalDirectionOff()  # A tilted gantry shears the voxels.
    return reader.Execute()


def _header(sitk: Any, path: FilePath) -> Any:
    reader = sitk.ImageFileReader()
    reader.SetFileName(str(path))
    reader.ReadImageInformation()
    return reader
