"""What every format's reader returns."""

from dataclasses import dataclass, field, replace
from importlib import import_module
from os import PathLike
from typing import Any
from xml.etree import ElementTree

import numpy as np

from sklearn_mgmm._image._arrays import MAX_PIXELS
from sklearn_mgmm._runtime import Array
from sklearn_mgmm.io._ground import ground_areas

FilePath = str | PathLike[str]

# The mark on the files that this package writes.
SOFTWARE = "sklearn-mgmm"
TOO_LARGE = f"it is past the limit of {MAX_PIXELS:,} pixels"
METRES = {"m": 1, "inch": 0.0254, "cm": 1e-2, "mm": 1e-3, "um": 1e-6, "nm": 1e-9}


class Refusal(ValueError):
    """A cause to give the user as it stands."""


@dataclass(frozen=True, eq=False)
class ImageFile:
    """The pixels of a file, with their size and their place in the world.

    :func:`read_file` makes one, and :func:`write_labels` takes it as ``like``.

    Attributes
    ----------
    stack : ndarray of shape (n_planes, height, width, n_channels)
        The values. It is a masked array if some are transparent or no-data. The planes
        of a time series come frame after frame.
    format : {"picture", "tiff", "geotiff", "nifti", "medical", "numpy"}
        The kind of file. A picture is a PNG, JPEG, GIF, BMP or WebP file, "nifti" is
        any that nibabel reads, and "medical" is DICOM, NRRD or MetaImage.
    axes : str
        A letter for each of the first three axes: ``"zyx"``, ``"tyx"`` for a time
        series of planes, NIfTI's ``"ijk"``, or SimpleITK's ``"kji"``.
    channels : tuple of str
        The channels' names, which are red, green and blue for a colour image. It is
        empty if the file gives none.
    unit : str
        The unit of ``affine`` and ``spacing``, such as ``"mm"`` or ``"um"``.
    affine : ndarray of shape (2, 4) or (3, 4), or None
        The map from a pixel's (plane, row, column, 1) to its (x, y) or (x, y, z). A
        medical scan has NIfTI's axes: right, front and top. A micrograph's first pixel
        is the origin.
    n_frames : int
        The number of times in a time series, or else 1.
    interval : float
        The time between frames, or 0 if it is not known.
    time_unit : str
        The unit of ``interval``.
    is_lossy : bool
        Whether compression has changed the values.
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
    unit: str = ""
    affine: Array | None = field(default=None, repr=False)
    n_frames: int = 1
    interval: float = 0.0
    time_unit: str = "sec"
    is_lossy: bool = False
    header: Any = field(default=None, repr=False)

    @property
    def image(self) -> Array:
        """The values as :func:`read_image` gives them, without a lone plane's axis."""
        channels = self.stack.shape[3:] if self.stack.shape[3] > 1 else ()
        return self.stack.reshape(*self.shape, *channels)

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of a label map: ([n_frames,] [n_planes,] height, width)."""
        leading = self.n_frames, len(self.stack) // self.n_frames
        return (*(n for n in leading if n > 1), *self.stack.shape[1:3])

    @property
    def spacing(self) -> tuple[float, ...]:
        """A pixel's lengths along ([plane,] row, column), as far as they are known."""
        return tuple(np.linalg.norm(self._steps(), axis=0).tolist())

    @property
    def is_placed(self) -> bool:
        """Whether the affine leads to a map or a scanner, and is no mere pixel size."""
        return self.affine is not None and self.format in (
            "geotiff",
            "nifti",
            "medical",
        )

    def frames(self) -> list["ImageFile"]:
        """Split a time series.

        Returns
        -------
        frames : list of ImageFile
            An image or stack for each time. Any other file is its own one frame.
        """
        axes = self.axes.replace("t", "z")
        stacks = np.split(self.stack, self.n_frames)
        return [replace(self, stack=stack, axes=axes, n_frames=1) for stack in stacks]

    def pixel_sizes(self) -> tuple[Array | float, str]:
        """Measure the area of a pixel, or the volume of a voxel.

        Returns
        -------
        sizes : float or ndarray of shape (height, width)
            The determinant of the affine or, on a map, each pixel's area on the ground.
        unit : str
            Such as ``"mm^3"`` or ``"m^2"``, or ``"pixel"`` if the file gives no size.
        """
        steps = self._steps()
        if not steps.size:
            return 1.0, "pixel"
        if self.format == "geotiff":
            areas = ground_areas(self.header, self.shape)
            if areas is not None:
                return areas, "m^2"
        size = float(np.sqrt(np.linalg.det(steps.T @ steps)))
        return size, f"{self.unit or 'unit'}^{steps.shape[1]}"

    def affine_in_millimetres(self) -> Array:
        """Express the affine as medical formats do.

        Returns
        -------
        affine : ndarray of shape (3, 4)
            Unknown lengths, and units that are no lengths, count as millimetres.
        """
        affine = np.eye(3, 4)[:, [2, 1, 0, 3]]
        if self.affine is not None:
            factor = METRES.get(self.unit, METRES["mm"]) / METRES["mm"]
            affine[: len(self.affine)] = factor * self.affine
        return affine

    def _steps(self) -> Array:
        """Return the columns of the affine for the axes that have a known length."""
        if self.affine is None:
            return np.empty((0, 0))
        is_volume = len(self.affine) == 3 and len(self.stack) > self.n_frames
        steps = self.affine[:, 0 if is_volume else 1 : 3]
        return steps if steps.any(axis=0).all() else np.empty((0, 0))


RGB = ("red", "green", "blue")


def check_size(n_pixels: int, n_values: int = 0) -> None:
    """Refuse a file from its header. Every four channels count as a pixel."""
    if max(n_pixels, n_values // 4) > MAX_PIXELS:
        raise Refusal(TOO_LARGE)


def scaling(spacing: list[float]) -> Array | None:
    """Return the affine of pixels of that size along x, y and perhaps z."""
    return np.diag([*spacing, 0, 0])[: len(spacing), [2, 1, 0, 3]] if spacing else None


def import_extra(module: str, extra: str, kind: str) -> Any:
    """Import an optional library, or refuse a file that needs it."""
    try:
        return import_module(module)
    except ImportError:
        raise Refusal(
            f"{kind} needs {module}; install it with: "
            f'pip install "sklearn-mgmm[{extra}]"'
        ) from None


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
