"""The RegionSegmenter estimator, and ``segment``."""

from copy import deepcopy
from numbers import Integral, Real
from typing import Any, ClassVar

from numpy.typing import ArrayLike
from sklearn.utils._param_validation import Interval, Options, StrOptions

from sklearn_mgmm._image._arrays import ChannelAxis, check_images, split_image
from sklearn_mgmm._image._color import convert_color
from sklearn_mgmm._image._range import Range, check_range
from sklearn_mgmm._runtime import Array, RandomState, draw_seed
from sklearn_mgmm.segmentation._bands import bands_to_colors, reduce_features
from sklearn_mgmm.segmentation._base import Segmenter
from sklearn_mgmm.segmentation._consensus import build_hierarchy
from sklearn_mgmm.segmentation._hierarchy import RegionHierarchy


class RegionSegmenter(Segmenter):
    """Cut images into connected, object-like regions.

    Several quick :class:`MGMMTree` fits cut an image into superpixels, which are merged
    by colour, texture and the edges between them. No model is loaded, and resolution
    matters little.

    Parameters
    ----------
    n_regions : int, optional
        The number of regions. By default each image gets its own number. There cannot
        be more than an image has superpixels (a few hundred in a photograph), nor fewer
        than the parts that a mask separates.
    scale : float, default=1.0
        Used if ``n_regions`` is None. Larger values give fewer regions: try 0.2 to keep
        parts of objects, and 5 for the main ones alone.
    start_label : {0, 1}, default=0
        It is added to every label. With 1, masked pixels are 0, as ``regionprops`` and
        napari expect.
    data_range : (float, float) or float, optional
        The values of black and white, or of white alone. By default they come from each
        image's type or the bulk of its values, and bands are stretched one by one.
    alpha : "auto" or bool, default="auto"
        Whether the last channel is alpha, in images that are not grey or RGB.
        ``"auto"`` says so of a second or fourth channel that is mostly 0 or opaque.
    channel_axis : "auto", int or None, default="auto"
        The axis of the channels. ``"auto"`` takes a last axis of up to four, and
        refuses any other shape. A 2-D array is always a grey image.
    n_jobs : int, optional
        The number of images labelled at once, through joblib; -1 is one a core.
    random_state : int, RandomState instance or None, default=0
        Seeds the trees. The default gives the same regions each time.
    verbose : int, default=0
        Whether to show a progress bar.

    See Also
    --------
    segment : The same for one bare image.
    MixtureSegmenter : Classes of pixels, which need not be connected.

    Examples
    --------
    >>> from skimage.data import camera, coffee
    >>> from sklearn_mgmm import RegionSegmenter
    >>> maps = RegionSegmenter(n_regions=6).predict([camera(), coffee()])
    >>> [(labels.shape, int(labels.max())) for labels in maps]
    [((512, 512), 5), ((400, 600), 5)]
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **Segmenter._parameter_constraints,
        "n_regions": [Interval(Integral, 1, None, closed="left"), None],
        "scale": [Interval(Real, 0, None, closed="neither")],
        "start_label": [Options(Integral, {0, 1})],
        "data_range": [Real, "array-like", None],
        "alpha": ["boolean", StrOptions({"auto"})],
        "channel_axis": [Integral, StrOptions({"auto"}), None],
        "random_state": ["random_state"],
    }

    def __init__(
        self,
        n_regions: int | None = None,
        *,
        scale: float = 1.0,
        start_label: int = 0,
        data_range: Range | float | None = None,
        alpha: bool | str = "auto",
        channel_axis: ChannelAxis = "auto",
        n_jobs: int | None = None,
        random_state: RandomState = 0,
        verbose: int = 0,
    ) -> None:
        self.n_regions = n_regions
        self.scale = scale
        self.start_label = start_label
        self.data_range = data_range
        self.alpha = alpha
        self.channel_axis = channel_axis
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def hierarchy(
        self, image: Any, *, features: ArrayLike | None = None
    ) -> RegionHierarchy:
        """Return all the nested segmentations of one image, to cut many times.

        Parameters
        ----------
        image : array-like of shape (height, width) or (height, width, n_channels)
            One bare image. Here ``n_jobs`` counts threads.
        features : array-like of shape (h, w) or (h, w, n_features), optional
            Further evidence that covers the image, as in :func:`segment`.

        Returns
        -------
        hierarchy : RegionHierarchy
            It does not depend on ``n_regions``, ``scale`` or ``start_label``.
        """
        self._validate_params()
        return self._hierarchy(image, features, self.n_jobs)

    def _hierarchy(
        self, image: Any, features: ArrayLike | None, n_jobs: int | None
    ) -> RegionHierarchy:
        values, valid = split_image(image, self.channel_axis, alpha=self.alpha)
        if valid.ndim != 2:
            raise ValueError(
                f"Regions need a 2-D image; got a grid of shape {valid.shape}. Check "
                "channel_axis, or use MixtureSegmenter for volumes."
            )
        data_range = None if self.data_range is None else check_range(self.data_range)
        planes = reduce_features(features, valid)
        if values.shape[-1] in (1, 3):
            colors = convert_color(values, valid, "lab", data_range)
        else:
            colors = bands_to_colors(values, valid, data_range)
        # Workers get copies of a RandomState, so a serial run must not advance it.
        seed = draw_seed(deepcopy(self.random_state))
        return build_hierarchy(colors, valid, planes, seed, n_jobs)

    def _check_samples(self, X: Any) -> list[Any]:
        return check_images(X, self.channel_axis)

    def _label(self, sample: Any) -> Array:
        return self._hierarchy(sample, None, None).cut(
            self.n_regions, scale=self.scale, start_label=self.start_label
        )


def segment(
    image: Any,
    n_regions: int | None = None,
    *,
    scale: float = 1.0,
    seeds: ArrayLike | None = None,
    features: ArrayLike | None = None,
    start_label: int = 0,
    data_range: Range | float | None = None,
    alpha: bool | str = "auto",
    channel_axis: ChannelAxis = "auto",
    n_jobs: int | None = None,
) -> Array:
    """Cut one image into connected, object-like regions, the same each time.

    Parameters
    ----------
    image : array-like of shape (height, width) or (height, width, n_channels)
        Grey, RGB, RGBA or any number of bands, of any type. Masked, NaN and fully
        transparent pixels are left out.
    n_regions : int, optional
        The number of regions, as far as the image allows. By default it is found.
    scale : float, default=1.0
        Used without ``n_regions`` or ``seeds``. Larger values give fewer regions.
    seeds : array-like of shape (height, width), optional
        Scribbles: a label from 0 where it is known, and -1 elsewhere. Every pixel gets
        one of those labels, of which there must be two or more.
    features : array-like of shape (h, w) or (h, w, n_features), optional
        Further evidence that covers the image, at any resolution and in any units, such
        as a network's patch tokens, depth or flow. It may be masked or NaN in places.
    start_label : {0, 1}, default=0
        It is added to every label. With 1, the pixels left out are 0, as
        ``regionprops`` and napari expect.
    data_range : (float, float) or float, optional
        The values of black and white, or of white alone. By default they come from the
        image's type or the bulk of its values, and bands are stretched one by one.
    alpha : "auto" or bool, default="auto"
        Whether the last channel is alpha, in an image that is not grey or RGB.
    channel_axis : "auto", int or None, default="auto"
        The axis of the channels. ``"auto"`` takes a last axis of up to four.
    n_jobs : int, optional
        The number of threads. It does not change the result.

    Returns
    -------
    labels : ndarray of shape (height, width)
        Regions numbered from 0, and -1 for the pixels left out, plus ``start_label``.

    See Also
    --------
    RegionSegmenter : The same for lists of images, and the whole hierarchy.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_mgmm import segment
    >>> image = np.zeros((60, 90))
    >>> image[15:45, 20:50] = 1
    >>> segment(image)[30, [0, 35, 80]].tolist()
    [0, 1, 0]
    >>> seeds = np.full(image.shape, -1)
    >>> seeds[30, 30:40], seeds[5, 10:80] = 0, 1
    >>> segment(image, seeds=seeds)[30, [0, 35, 80]].tolist()
    [1, 0, 1]
    """
    segmenter = RegionSegmenter(
        n_regions,
        scale=scale,
        start_label=start_label,
        data_range=data_range,
        alpha=alpha,
        channel_axis=channel_axis,
        n_jobs=n_jobs,
    )
    return segmenter.hierarchy(image, features=features).cut(
        n_regions, scale=scale, seeds=seeds, start_label=start_label
    )
