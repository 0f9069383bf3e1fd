"""The RegionSegmenter estimator, and ``segment``."""

from copy import deepcopy
from numbers import Integral, Real
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils._param_validation import Interval

from sklearn_mgmm._image._arrays import check_images, split_image
from sklearn_mgmm._image._color import convert_color
from sklearn_mgmm._runtime import Array, RandomState, draw_seed
from sklearn_mgmm.segmentation._base import Segmenter
from sklearn_mgmm.segmentation._consensus import build_hierarchy
from sklearn_mgmm.segmentation._hierarchy import RegionHierarchy


def _principal_colors(values: Array, valid: Array) -> Array:
    lab = np.zeros((*valid.shape, 3), np.float32)
    if valid.any():
        rows = values[valid] - values[valid].mean(axis=0, dtype=float)
        rows = rows @ np.linalg.eigh(rows.T @ rows)[1][:, :-4:-1]
        lab[valid, : rows.shape[1]] = rows * 25 / (rows[:, 0].std() or 1)
        lab[valid, 0] += 50
    return lab


class RegionSegmenter(Segmenter):
    """Cut photographs into connected, object-like regions.

    Several quick :class:`MGMMTree` fits cut an image into pieces. The pieces of each
    are merged by colour, texture and the contrast of their borders, and the results
    vote on one hierarchy. Nothing is trained, and resolution matters little.

    Parameters
    ----------
    n_regions : int, optional
        The number of regions. By default each image gets its own number. There cannot
        be more than an image has pieces (a few hundred in a photograph), nor fewer than
        the parts that a mask separates.
    scale : float, default=1.0
        Used if ``n_regions`` is None. Larger values give fewer regions: try 0.2 to keep
        parts of objects, and 5 for the main ones alone.
    channel_axis : int or None, default=-1
        The axis of the channels. A 2-D array is always a grey image.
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
        "channel_axis": [Integral, None],
        "random_state": ["random_state"],
    }

    def __init__(
        self,
        n_regions: int | None = None,
        *,
        scale: float = 1.0,
        channel_axis: int | None = -1,
        n_jobs: int | None = None,
        random_state: RandomState = 0,
        verbose: int = 0,
    ) -> None:
        self.n_regions = n_regions
        self.scale = scale
        self.channel_axis = channel_axis
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def hierarchy(self, image: Any) -> RegionHierarchy:
        """Return all the nested segmentations of one image, to cut many times.

        Parameters
        ----------
        image : array-like of shape (height, width) or (height, width, n_channels)
            One bare grey, RGB or RGBA image. Here ``n_jobs`` counts threads.

        Returns
        -------
        hierarchy : RegionHierarchy
            It does not depend on ``n_regions`` or ``scale``.
        """
        self._validate_params()
        return self._hierarchy(image, self.n_jobs)

    def _hierarchy(self, image: Any, n_jobs: int | None) -> RegionHierarchy:
        values, valid = split_image(image, self.channel_axis)
        if valid.ndim != 2:
            raise ValueError(
                f"Regions need a 2-D image; got a grid of shape {valid.shape}. Check "
                "channel_axis, or use MixtureSegmenter for volumes."
            )
        if values.shape[-1] in (1, 3):
            lab = convert_color(values, valid, "lab")
        else:
            lab = _principal_colors(values, valid)
        # Workers get copies of a RandomState, so a serial run must not advance it.
        seed = draw_seed(deepcopy(self.random_state))
        return build_hierarchy(lab, valid, seed, n_jobs)

    def _check_samples(self, X: Any) -> list[Any]:
        return check_images(X, self.channel_axis)

    def _label(self, sample: Any) -> Array:
        return self._hierarchy(sample, None).cut(self.n_regions, scale=self.scale)


def segment(
    image: Any,
    n_regions: int | None = None,
    *,
    scale: float = 1.0,
    seeds: ArrayLike | None = None,
    start_label: int = 0,
    channel_axis: int | None = -1,
    n_jobs: int | None = None,
) -> Array:
    """Cut one photograph into connected, object-like regions, the same each time.

    Parameters
    ----------
    image : array-like of shape (height, width) or (height, width, n_channels)
        Grey, RGB or RGBA, of any type. Masked, NaN and fully transparent pixels are
        left out.
    n_regions : int, optional
        The number of regions, as far as the image allows. By default it is found.
    scale : float, default=1.0
        Used if ``n_regions`` is None. Larger values give fewer regions.
    seeds : array-like of shape (height, width), optional
        A label from 0 where it is known, and -1 elsewhere. The result uses them.
    start_label : {0, 1}, default=0
        The first label. Pixels that are left out get one less.
    channel_axis : int or None, default=-1
        The axis of the channels.
    n_jobs : int, optional
        The number of threads. It does not change the result.

    Returns
    -------
    labels : ndarray of shape (height, width)
        Regions numbered from 0, and -1 for the pixels left out.

    See Also
    --------
    RegionSegmenter : The same for lists of images, and the whole hierarchy.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_mgmm import segment
    >>> image = np.zeros((60, 90))
    >>> image[15:45, 20:50] = 1
    >>> np.bincount(segment(image).ravel())
    array([4500,  900])
    """
    segmenter = RegionSegmenter(
        n_regions, scale=scale, channel_axis=channel_axis, n_jobs=n_jobs
    )
    return segmenter.hierarchy(image).cut(
        n_regions, scale=scale, seeds=seeds, start_label=start_label
    )
