"""Read images as a viewer shows them, and read and write label maps exactly."""

from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from sklearn_mgmm._image._arrays import MAX_PIXELS
from sklearn_mgmm._runtime import Array
from sklearn_mgmm.io._file import FilePath, ImageFile
from sklearn_mgmm.io._pictures import encode_png
from sklearn_mgmm.io._read import read, to_labels
from sklearn_mgmm.io._write import MASKED_LABEL, encode_labels, write_files

__all__ = [
    "MASKED_LABEL",
    "MAX_PIXELS",
    "ImageFile",
    "read_file",
    "read_image",
    "read_labels",
    "read_stack",
    "write_image",
    "write_labels",
]


def read_image(path: FilePath) -> Array:
    """Read a picture, a micrograph, a map or a scan, at its full depth.

    Photographs are turned upright. Palette and CMYK images become RGB. An animation
    gives its first frame.

    Parameters
    ----------
    path : str or path
        The file, or a folder that holds a DICOM series. GeoTIFF needs the extra
        ``geo``, and DICOM, NRRD and MetaImage need ``medical``.

    Returns
    -------
    image : ndarray of shape ([n_frames,] [n_planes,] height, width[, n_channels])
        There is no alpha channel: if some pixels are fully transparent or have no
        data, this is a masked array. A scan keeps the order of axes that nibabel or
        SimpleITK gives it.

    Raises
    ------
    ValueError
        If the file is damaged, is not an image, or has over 150 million pixels.
    OSError
        If it cannot be opened.

    Examples
    --------
    >>> from importlib.resources import files
    >>> from sklearn_mgmm.io import read_image
    >>> read_image(files("skimage.data") / "coffee.png").shape
    (400, 600, 3)
    """
    return read_file(path).image


def read_stack(path: FilePath) -> Array:
    """Read a file as :func:`read_image` does, but always with four axes.

    Parameters
    ----------
    path : str or path
        The file.

    Returns
    -------
    stack : ndarray of shape (n_planes, height, width, n_channels)
        Its shape tells a stack of grey planes from one image of several channels.

    Examples
    --------
    >>> from importlib.resources import files
    >>> from sklearn_mgmm.io import read_stack
    >>> read_stack(files("skimage.data") / "coins.png").shape
    (1, 303, 384, 1)
    """
    return read_file(path).stack


def read_file(path: FilePath) -> ImageFile:
    """Read a file as :func:`read_image` does, with its pixel size and its place.

    Parameters
    ----------
    path : str or path
        The file.

    Returns
    -------
    source : ImageFile
        Pass its ``spacing`` to a model, and itself to :func:`write_labels`.

    Examples
    --------
    >>> from importlib.resources import files
    >>> from sklearn_mgmm.io import read_file
    >>> read_file(files("skimage.data") / "coins.png").image.shape
    (303, 384)
    """
    return read(path, indices=False)


def read_labels(path: FilePath) -> Array:
    """Read a label map: one of :func:`write_labels`, or any grey or palette image.

    Parameters
    ----------
    path : str or path
        The file. A palette image gives its indices, not its colours.

    Returns
    -------
    labels : ndarray of int, of shape ([n_planes,] height, width)
        The labels, with -1 where the file is transparent, has no data, or has 16 bits
        and holds 65535.

    Examples
    --------
    See :func:`write_labels`.
    """
    return to_labels(read(path, indices=True), path)


def write_labels(
    path: FilePath, labels: ArrayLike, *, like: ImageFile | FilePath | None = None
) -> None:
    """Write a label map exactly. The file appears whole or not at all.

    Parameters
    ----------
    path : str or path
        A ``.png`` file is 16-bit grey, and holds labels up to 65534, with 65535 for
        masked pixels. A ``.tif`` file is 32-bit, keeps -1, and may hold a volume. So
        may a ``.nii``, ``.nii.gz``, ``.nrrd`` or ``.mha`` file.
    labels : array-like of int, of shape ([n_planes,] height, width)
        Labels from 0, and -1 where masked.
    like : ImageFile, str or path, optional
        The image that was labelled. A result in its format gets its affine, its
        georeferencing, or its axes and pixel size.

    Examples
    --------
    >>> from tempfile import TemporaryDirectory
    >>> from sklearn_mgmm.io import read_labels, write_labels
    >>> with TemporaryDirectory() as folder:
    ...     write_labels(f"{folder}/labels.png", [[0, 300, -1]])
    ...     read_labels(f"{folder}/labels.png").tolist()
    [[0, 300, -1]]
    """
    array = np.asarray(labels)
    if like is not None and not isinstance(like, ImageFile):
        like = read_file(like)
    has_axes = array.ndim in (2, 3) or (like and like.shape == array.shape)
    if array.dtype.kind not in "biu" or not has_axes or array.size == 0:
        raise ValueError(
            "labels must be a 2-D or 3-D array of integers; got dtype "
            f"{array.dtype} and shape {array.shape}."
        )
    array = np.where(np.ma.getmask(labels), np.int64(-1), array)
    if array.min() < -1 or array.max() > np.iinfo(np.int32).max:
        raise ValueError("Labels must lie between -1 and 2**31 - 1.")
    if like and like.shape != array.shape:
        raise ValueError(
            f"The labels have shape {array.shape}, but the image has {like.shape}."
        )
    write_files({Path(path): encode_labels(path, array, like)})


def write_image(path: FilePath, image: ArrayLike) -> None:
    """Write an 8-bit picture as a PNG file, which appears whole or not at all.

    Parameters
    ----------
    path : str or path
        A name that ends in ``.png``.
    image : array-like of uint8, of shape (height, width[, 3 or 4])
        A grey, RGB or RGBA picture, such as an overlay.

    Examples
    --------
    >>> from tempfile import TemporaryDirectory
    >>> from skimage.data import coins
    >>> from sklearn_mgmm.io import write_image
    >>> with TemporaryDirectory() as folder:
    ...     write_image(f"{folder}/coins.png", coins())
    """
    array = np.asarray(image)
    is_picture = array.ndim >= 2 and array.shape[2:] in ((), (3,), (4,))
    if array.dtype != np.uint8 or not is_picture or Path(path).suffix.lower() != ".png":
        raise ValueError(
            "write_image puts a grey, RGB or RGBA array of uint8 in a .png file; got "
            f"dtype {array.dtype} and shape {array.shape} for {path}."
        )
    write_files({Path(path): encode_png(array)})
