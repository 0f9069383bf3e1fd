"""The transformer for single images and volumes."""

from collections.abc import Sequence
from typing import Any

from sklearn_mgmm._image._arrays import ChannelAxis, check_images
from sklearn_mgmm._runtime import Array
from sklearn_mgmm.features._base import PixelTransformer


class ImageFeatures(PixelTransformer):
    """Turn a list of images into one row a pixel: position, colour, then texture.

    Rows come in raster order, image after image. Masked, NaN and fully transparent
    pixels give no row and affect no other. Pass a single image as ``[image]``.

    An image may have 150 million pixels, and the output a billion values.

    Parameters
    ----------
    position : bool, default=True
        Whether to begin with ``x`` (the column), ``y`` (the row) and, in a volume,
        ``z`` (the first axis).
    color : {"auto", "lab", "rgb", "gray", "raw"}, default="auto"
        ``"auto"`` is Lab for RGB and RGBA, and the raw values for grey or multi-band
        images. L runs from 0 to 100, and ``"rgb"`` and ``"gray"`` from 0 to 1,
        whatever the image's type. ``"raw"`` keeps every channel as it is stored.
    texture : str, list of str or None, default=None
        Any of the Blobworld measures ``"contrast"``, ``"anisotropy"`` and
        ``"polarity"``, each taken at a scale that is chosen for the pixel.
        ``"filters"`` is a bank of filters at several scales, for use with seeds.
    smooth : bool, default=False
        Whether to blur the colour at that scale, so that stripes take their mean
        colour.
    channel_axis : "auto", int or None, default="auto"
        The axis of the channels, or ``None`` for a grey volume. ``"auto"`` takes a last
        axis of up to four channels, and refuses any other shape. A 2-D array is always
        a grey image.
    data_range : (float, float), float, "image" or None, default=None
        The values of black and white, or of white alone, such as 4095 for 12 bits.
        ``None`` takes them from a boolean, ``uint8`` or ``uint16`` type, and otherwise
        judges them once for all the images. ``"image"`` judges each image by itself,
        whatever its type.
    alpha : "auto" or bool, default="auto"
        Whether the last channel is alpha, in images that are not grey or RGB.
        ``"auto"`` says so of a second or fourth channel that is mostly 0 or opaque,
        unless ``color="raw"``.

    Attributes
    ----------
    feature_names_out_ : ndarray of str, of shape (n_columns,)
        The names of the columns. ``transform`` also works without ``fit``.
    data_range_ : ndarray of shape (2,) or (n_bands, 2), or None
        Black and white, as given or as judged from the values. None if each image's
        type gave them, or if no column depends on them.
    alpha_ : bool or None
        Whether a last channel is alpha. None if no image left that in doubt.

    See Also
    --------
    MotionFeatures : The same with optical flow.
    StereoFeatures : The same with disparity.

    References
    ----------
    Carson, Belongie, Greenspan and Malik, "Blobworld: image segmentation using
    expectation-maximization and its application to image querying", IEEE PAMI, 2002.

    Examples
    --------
    >>> from skimage.data import astronaut
    >>> from sklearn_mgmm import ImageFeatures
    >>> features = ImageFeatures(texture="contrast")
    >>> features.fit_transform([astronaut()[:40, :50]]).shape
    (2000, 6)
    >>> features.get_feature_names_out().tolist()
    ['x', 'y', 'L', 'a', 'b', 'contrast']
    """

    def __init__(
        self,
        *,
        position: bool = True,
        color: str = "auto",
        texture: str | Sequence[str] | None = None,
        smooth: bool = False,
        channel_axis: ChannelAxis = "auto",
        data_range: tuple[float, float] | float | str | None = None,
        alpha: bool | str = "auto",
    ) -> None:
        self.position = position
        self.color = color
        self.texture = texture
        self.smooth = smooth
        self.channel_axis = channel_axis
        self.data_range = data_range
        self.alpha = alpha

    def _images(self, X: Any) -> list[Array]:
        return check_images(X, self.channel_axis)
