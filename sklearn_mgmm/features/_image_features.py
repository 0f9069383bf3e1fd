"""The transformer for single images and volumes."""

from collections.abc import Sequence
from typing import Any

from sklearn_mgmm._image._arrays import check_images, split_image
from sklearn_mgmm.features._base import PixelTransformer, Sample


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
        whatever the image's type. ``"raw"`` keeps every channel as it is stored, and
        takes none for alpha.
    texture : str, list of str or None, default=None
        Any of the Blobworld measures ``"contrast"``, ``"anisotropy"`` and
        ``"polarity"``, each taken at a scale that is chosen for the pixel.
    smooth : bool, default=False
        Whether to blur the colour at that scale, so that stripes take their mean
        colour.
    channel_axis : int or None, default=-1
        The axis of the channels. A 2-D array is always a grey image. ``None`` makes
        a 3-D array a grey volume.

    Attributes
    ----------
    feature_names_out_ : ndarray of str, of shape (n_columns,)
        The names of the columns. ``transform`` also works without ``fit``.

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
        channel_axis: int | None = -1,
    ) -> None:
        self.position = position
        self.color = color
        self.texture = texture
        self.smooth = smooth
        self.channel_axis = channel_axis

    def _read(self, X: Any) -> list[Sample]:
        return [
            Sample(*split_image(image, self.channel_axis, alpha=self.color != "raw"))
            for image in check_images(X, self.channel_axis)
        ]
