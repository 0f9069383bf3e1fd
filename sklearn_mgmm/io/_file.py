"""What every format's reader returns."""

from dataclasses import dataclass, field
from os import PathLike
from typing import Any
from xml.etree import ElementTree

from sklearn_mgmm._image._arrays import MAX_PIXELS
from sklearn_mgmm._runtime import Array

FilePath = str | PathLike[str]

# The mark on the files that this package writes.
SOFTWARE = "sklearn-mgmm"
TOO_LARGE = f"it is past the limit of {MAX_PIXELS:,} pixels"
METRES = {"m": 1, "inch": 0.0254, "cm": 1e-2, "mm": 1e-3, "um": 1e-6, "nm": 1e-9}


class Refusal(Exception):
    """A cause to give the user as it stands."""


@dataclass(frozen=True, eq=False)
class ImageFile:
    """The pixels of a file, with their size and their place in the world.

    :func:`read_file` makes one, and :func:`write_labels` takes it as ``like``.

    Attributes
    ----------
    stack : ndarray of shape (n_planes, height, width, n_channels)
        The values. It is a masked array if some are transparent or no-data.
    format : {"picture", "tiff", "geotiff", "nifti"}
        The kind of file. A picture is a PNG, JPEG, GIF, BMP or WebP file.
    axes : str
        A letter for each of the first three axes: ``"zyx"``, ``"tyx"`` for a time
        series, or NIfTI's ``"ijk"``.
    channels : tuple of str
        The channels' names, which are red, green and blue for a colour image. It is
        empty if the file gives none.
    spacing : tuple of float
        The size of a pixel along (plane, row, column), or along (row, column) if there
        is no known distance between planes. It is empty if the file gives none.
    unit : str
        The unit of ``spacing``, such as ``"mm"`` or ``"um"``.
    affine : ndarray of shape (2, 4) or (3, 4), or None
        The map from a pixel's (plane, row, column, 1) to the (x, y) of a GeoTIFF or the
        (x, y, z) of a NIfTI file.
    header : object
        What the format needs to write a result in the same place.

    Examples
    --------
    >>> from importlib.resources import files
    >>> from sklearn_mgmm.io import read_file
    >>> read_file(files("skimage.data") / "coffee.png").channels
    ('red', 'green', 'blue')
    """

    stack: Array = field(repr=False)
    format: str = "picture"
    axes: str = "zyx"
    channels: tuple[str, ...] = ()
    spacing: tuple[float, ...] = ()
    unit: str = ""
    affine: Array | None = field(default=None, repr=False)
    header: Any = field(default=None, repr=False)

    @property
    def image(self) -> Array:
        """The values as :func:`read_image` gives them, without a lone plane's axis."""
        lone = tuple(axis for axis in (0, 3) if self.stack.shape[axis] == 1)
        return self.stack.squeeze(lone)

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of a label map: ([n_planes,] height, width)."""
        return self.stack.shape[:3] if len(self.stack) > 1 else self.stack.shape[1:3]


RGB = ("red", "green", "blue")


def check_size(n_pixels: int, n_values: int = 0) -> None:
    """Refuse a file from its header. Every four channels count as a pixel."""
    if max(n_pixels, n_values // 4) > MAX_PIXELS:
        raise Refusal(TOO_LARGE)


def parse_xml(text: str | None) -> ElementTree.Element:
    """Parse metadata. If it is absent or faulty, the pixels are still worth reading."""
    try:
        return ElementTree.fromstring(text or "")
    except ElementTree.ParseError:
        return ElementTree.Element("none")


def check_real(dtype: Any) -> None:
    """Refuse complex and structured pixels."""
    if dtype.kind not in "biuf":
        raise Refusal(f"its pixels are {dtype}, not real numbers")
