"""Synthetic images with known answers, and a loader for the Berkeley data set."""

from numbers import Integral, Real
from os import PathLike
from pathlib import Path

import numpy as np
from scipy import ndimage
from sklearn.utils import Bunch, check_random_state, check_scalar

from sklearn_mgmm._runtime import Array, RandomState

__all__ = ["load_bsds", "make_line_phantom", "make_moving_layers", "make_phantom"]

_LINE_SPACING = 32


def make_phantom(
    shape: tuple[int, ...] = (192, 192),
    n_classes: int = 4,
    *,
    noise: float = 0.5,
    blur: float = 12.0,
    random_state: RandomState = None,
) -> tuple[Array, Array]:
    """Make a noisy image of smooth regions at the grey levels 0, 1, 2, ...

    Each class has a field of blurred noise, and a pixel belongs to the class whose
    field is highest there. An image not much wider than ``blur`` may lack a class.

    Parameters
    ----------
    shape : tuple of int, default=(192, 192)
        Two lengths for an image, or three for a volume.
    n_classes : int, default=4
        Number of grey levels.
    noise : float, default=0.5
        Standard deviation of the Gaussian noise. The levels are 1 apart.
    blur : float, default=12.0
        Standard deviation of the blur, in pixels. Regions grow with it.
    random_state : int, RandomState instance or None, default=None
        Seeds the regions and the noise.

    Returns
    -------
    image : ndarray of float, of the given shape
        The labels plus noise.
    labels : ndarray of int, of the given shape
        The class of each pixel.

    Examples
    --------
    >>> from sklearn_mgmm.datasets import make_phantom
    >>> image, labels = make_phantom(random_state=0)
    >>> image.shape, int(labels.max())
    ((192, 192), 3)
    """
    _check_shape(shape, (2, 3))
    check_scalar(n_classes, "n_classes", Integral, min_val=1)
    check_scalar(blur, "blur", Real, min_val=0)
    rng = check_random_state(random_state)
    fields = [
        ndimage.gaussian_filter(rng.standard_normal(shape), blur)
        for _ in range(n_classes)
    ]
    labels = np.argmax(fields, axis=0)
    return _add_noise(labels, noise, rng), labels


def make_line_phantom(
    shape: tuple[int, ...] = (192, 192),
    n_classes: int = 4,
    *,
    noise: float = 0.5,
    blur: float = 12.0,
    random_state: RandomState = None,
) -> tuple[Array, Array]:
    """Make a phantom whose brightest class is a grid of lines two pixels wide.

    The lines are 32 pixels apart, and lie over the regions of :func:`make_phantom`.
    A method that smooths too much erases them.

    Parameters
    ----------
    shape : tuple of int, default=(192, 192)
        Two lengths for an image, or three for a volume, where the lines are sheets.
    n_classes : int, default=4
        Number of grey levels, counting that of the lines.
    noise : float, default=0.5
        Standard deviation of the Gaussian noise. The levels are 1 apart.
    blur : float, default=12.0
        Sets the size of the regions, in pixels.
    random_state : int, RandomState instance or None, default=None
        Seeds the regions and the noise.

    Returns
    -------
    image : ndarray of float, of the given shape
        The labels plus noise.
    labels : ndarray of int, of the given shape
        The class of each pixel: ``n_classes - 1`` on the lines, and only there.

    Examples
    --------
    >>> from sklearn_mgmm.datasets import make_line_phantom
    >>> image, labels = make_line_phantom(random_state=0)
    >>> (labels[0, 14:18] == 3).tolist()
    [False, True, True, False]
    """
    check_scalar(n_classes, "n_classes", Integral, min_val=2)
    rng = check_random_state(random_state)
    _, labels = make_phantom(shape, n_classes - 1, blur=blur, random_state=rng)
    for start in (_LINE_SPACING // 2 - 1, _LINE_SPACING // 2):
        labels[..., start::_LINE_SPACING] = n_classes - 1
        labels[..., start::_LINE_SPACING, :] = n_classes - 1
    return _add_noise(labels, noise, rng), labels


def make_moving_layers(
    shape: tuple[int, int] = (192, 192),
    *,
    shift: tuple[float, float] = (2.0, 1.0),
    angle: float = 2.0,
    noise: float = 0.005,
    random_state: RandomState = None,
) -> tuple[tuple[Array, Array], Array, Array]:
    """Make two frames of a disc that rotates over a background that translates.

    Both layers show one random texture, so the disc is invisible in the first frame.

    Parameters
    ----------
    shape : tuple of two int, default=(192, 192)
        Height and width. The disc's diameter is two thirds of the smaller.
    shift : tuple of two float, default=(2.0, 1.0)
        Motion of the background, in pixels to the right and down.
    angle : float, default=2.0
        Clockwise rotation of the disc about the image's centre, in degrees.
    noise : float, default=0.005
        Standard deviation of the noise in each frame. That of the texture is 0.12.
    random_state : int, RandomState instance or None, default=None
        Seeds the texture and the noise.

    Returns
    -------
    pair : tuple of two ndarrays of shape (height, width)
        The frame and the next, with grey levels around 0.5.
    labels : ndarray of shape (height, width)
        0 on the background and 1 on the disc.
    flow : ndarray of shape (height, width, 2)
        The true motion ``(u, v)`` of each pixel of the first frame.

    Examples
    --------
    >>> from sklearn_mgmm.datasets import make_moving_layers
    >>> pair, labels, flow = make_moving_layers(random_state=0)
    >>> flow[0, 0].tolist()
    [2.0, 1.0]
    """
    _check_shape(shape, (2,))
    rng = check_random_state(random_state)
    texture = ndimage.gaussian_filter(rng.standard_normal(shape), 1.5, mode="wrap")
    texture = 0.5 + 0.12 * texture / (texture.std() or 1.0)

    # As complex numbers x + iy, a rotation is a product.
    y, x = np.indices(shape)
    centre = complex(shape[1] - 1, shape[0] - 1) / 2
    offset = x + 1j * y - centre
    turn = np.exp(1j * np.deg2rad(angle))
    disc = np.abs(offset) < min(shape) / 3
    motion = np.where(disc, offset * (turn - 1), complex(*shift))
    source = centre + np.where(disc, offset / turn, offset - complex(*shift))
    moved = ndimage.map_coordinates(
        texture, [source.imag, source.real], mode="grid-wrap"
    )
    pair = _add_noise(texture, noise, rng), _add_noise(moved, noise, rng)
    return pair, disc.astype(np.intp), np.stack([motion.real, motion.imag], axis=-1)


def load_bsds(folder: str | PathLike[str], subset: str = "val") -> Bunch:
    """Load photographs and human maps from your copy of the Berkeley data set.

    The data are those of Martin, Fowlkes, Tal and Malik (2001), in the layout of
    BSDS500 (Arbeláez, Maire, Fowlkes and Malik, 2011). Nothing is downloaded.

    Parameters
    ----------
    folder : str or path
        The folder that holds ``images`` and ``groundTruth``.
    subset : str, default="val"
        ``"train"``, ``"val"`` or ``"test"``.

    Returns
    -------
    data : Bunch
        ``images`` is a list of RGB arrays of shape (height, width, 3), ``maps`` a
        list of lists of label maps from 0, and ``names`` the files' stems, sorted.

    Examples
    --------
    >>> from sklearn_mgmm.datasets import load_bsds
    >>> data = load_bsds("BSR/BSDS500/data", "val")  # doctest: +SKIP
    """
    from PIL import Image
    from scipy.io import loadmat

    root = Path(folder).expanduser()
    paths = sorted((root / "images" / subset).glob("*.jpg"))
    if not paths:
        raise FileNotFoundError(
            f"There are no photographs in {root / 'images' / subset}. Give the "
            "folder that holds 'images' and 'groundTruth'."
        )
    maps = []
    for path in paths:
        with open(root / "groundTruth" / subset / f"{path.stem}.mat", "rb") as file:
            people = loadmat(file)["groundTruth"][0]
        drawn = [person["Segmentation"][0, 0] for person in people]
        maps.append([labels.astype(np.int16, order="C") - 1 for labels in drawn])
    return Bunch(
        images=[np.array(Image.open(path)) for path in paths],
        maps=maps,
        names=[path.stem for path in paths],
    )


def _check_shape(shape: tuple[int, ...], lengths: tuple[int, ...]) -> None:
    if np.ndim(shape) != 1 or len(shape) not in lengths or min(shape) < 1:
        count = " or ".join(map(str, lengths))
        raise ValueError(f"shape must hold {count} positive lengths; got {shape!r}.")


def _add_noise(image: Array, noise: float, rng: np.random.RandomState) -> Array:
    check_scalar(noise, "noise", Real, min_val=0)
    return image + noise * rng.standard_normal(image.shape)
