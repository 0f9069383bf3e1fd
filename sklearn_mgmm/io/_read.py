"""The choice of decoder, and its failures as messages."""

from contextlib import nullcontext
from io import BufferedReader
from pathlib import Path

import numpy as np
from PIL import Image

from sklearn_mgmm._runtime import Array
from sklearn_mgmm.io import _medical, _numpy
from sklearn_mgmm.io._file import SOFTWARE, TOO_LARGE, FilePath, ImageFile, Refusal
from sklearn_mgmm.io._nifti import is_for_nibabel, is_nifti, nifti_software, read_nifti
from sklearn_mgmm.io._pictures import (
    PNG_SIGNATURE,
    png_software,
    read_picture,
    read_png,
)
from sklearn_mgmm.io._tiff import read_tiff, tiff_software
from sklearn_mgmm.io._write import MASKED_LABEL

_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


def read(path: FilePath, *, indices: bool) -> ImageFile:
    """Read any file. With ``indices``, give the numbers stored, not their colours."""
    with nullcontext() if Path(path).is_dir() else open(path, "rb") as file:
        try:
            return (
                _medical.read_medical(path)
                if file is None
                else _decode(file, path, indices)
            )
        except Refusal as error:
            cause = str(error)
        except Image.DecompressionBombError:
            cause = TOO_LARGE
        except NotImplementedError as error:
            cause = f"its encoding is not supported ({error})"
        except FileNotFoundError as error:
            cause = f"a file that belongs to it is missing ({error})"
        except (ImportError, MemoryError):
            raise
        except Exception as error:  # Each codec has exceptions of its own.
            raise ValueError(f"{path}: it is truncated or damaged ({error})") from error
    raise ValueError(f"{path}: {cause}")


def _decode(file: BufferedReader, path: FilePath, indices: bool) -> ImageFile:
    start = file.peek(len(PNG_SIGNATURE))
    try:
        if start.startswith(PNG_SIGNATURE):
            return read_png(file, indices)
        if start.startswith(_numpy.SIGNATURE):
            return _numpy.read_npy(path)
        # A DICOM file may begin as a TIFF file does.
        if Path(path).suffix.lower() in _medical.SUFFIXES or _medical.is_dicom(path):
            return _medical.read_medical(path)
        if start.startswith(_TIFF_SIGNATURES):
            return read_tiff(file, path, indices)
        return read_nifti(path) if is_for_nibabel(path) else read_picture(file, indices)
    except Image.UnidentifiedImageError:
        if start.startswith(_TIFF_SIGNATURES):
            raise Refusal(
                "its colour space and depth cannot be read; convert it to RGB"
            ) from None
        raise Refusal(
            "it is not a PNG, JPEG, GIF, BMP, WebP, TIFF, NIfTI, MGH, DICOM, NRRD, "
            "MetaImage or NumPy image"
        ) from None


def to_labels(source: ImageFile, path: FilePath) -> Array:
    """Give the label map of a file that was read with ``indices``."""
    stack = source.stack
    if stack.shape[-1] != 1:
        raise ValueError(
            f"{path}: a label map has one channel, but this file has {stack.shape[-1]}"
        )
    values = np.asarray(source.image)
    hidden = np.ma.getmaskarray(source.image)
    if stack.dtype.kind == "f":
        hidden = hidden | np.isnan(values)
        known = values[~hidden]
        if not ((known == np.rint(known)) & (np.abs(known) <= 2**31)).all():
            raise ValueError(f"{path}: a label map holds whole numbers only")
    elif stack.dtype == np.uint16:
        hidden = hidden | (values == MASKED_LABEL)
    labels = np.where(hidden, 0, values).astype(np.intp)
    labels[hidden] = -1
    return labels


def was_written_here(path: FilePath) -> bool:
    """Tell whether a file bears the mark of this package's writers."""
    try:
        with open(path, "rb") as file:
            if file.peek(4).startswith(_TIFF_SIGNATURES):
                return tiff_software(file) == SOFTWARE
            if Path(path).suffix.lower() in _medical.SUFFIXES:
                return SOFTWARE.encode() in file.read(2048)  # The header is text.
            found = nifti_software(path) if is_nifti(path) else png_software(file)
            return found == SOFTWARE
    except Exception:  # Reading the file will say what is wrong with it.
        return False
