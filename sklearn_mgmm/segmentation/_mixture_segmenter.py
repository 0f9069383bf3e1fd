"""Label maps from any mixture or clusterer."""

from typing import Any, ClassVar

import numpy as np
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.utils._param_validation import HasMethods

from sklearn_mgmm._runtime import Array
from sklearn_mgmm.features import ImageFeatures
from sklearn_mgmm.segmentation._base import Segmenter


class MixtureSegmenter(Segmenter):
    """Fit a mixture or clusterer to each image, and return its classes as a map.

    A class is a kind of pixel, and may be scattered over the image. For connected
    objects use :class:`RegionSegmenter`.

    Parameters
    ----------
    model : estimator
        Anything with ``fit_predict``. Each image gets its own clone, so the labels of
        different images are unrelated. A clusterer's noise becomes a class.
    features : transformer, optional
        :class:`ImageFeatures` (the default), :class:`MotionFeatures`,
        :class:`StereoFeatures`, or a pipeline that begins with one. Add a scaler for a
        model that minds its units, such as ``KMeans``.
    n_jobs : int, optional
        The number of images labelled at once, through joblib; -1 is one a core.
    verbose : int, default=0
        Whether to show a progress bar.

    Examples
    --------
    >>> from sklearn_mgmm import MixtureSegmenter, StudentTSVGMM
    >>> from sklearn_mgmm.datasets import make_phantom
    >>> image, truth = make_phantom((96, 96), random_state=0)
    >>> segmenter = MixtureSegmenter(StudentTSVGMM(4, random_state=0))
    >>> segmenter.predict([image])[0].shape
    (96, 96)
    >>> segmenter.score([image], [truth]) > 0.95
    True
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **Segmenter._parameter_constraints,
        "model": [HasMethods(["fit_predict"])],
        "features": [HasMethods(["fit_transform"]), None],
    }

    def __init__(
        self,
        model: Any,
        features: Any = None,
        *,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        self.model = model
        self.features = features
        self.n_jobs = n_jobs
        self.verbose = verbose

    def _features(self) -> Any:
        return ImageFeatures() if self.features is None else clone(self.features)

    def _masks(self, X: Any) -> list[Array]:
        first = self._features()
        while isinstance(first, Pipeline):
            first = first[0]
        if not hasattr(first, "pixel_masks"):
            raise ValueError(
                "features must be ImageFeatures, MotionFeatures or StereoFeatures, or "
                f"a pipeline that begins with one; got {type(first).__name__}."
            )
        return first.pixel_masks(X)

    def _check_samples(self, X: Any) -> list[Any]:
        self._masks(X)
        return list(X)

    def _label(self, sample: Any) -> Array:
        (mask,) = self._masks([sample])
        labels = np.full(mask.shape, -1)
        if mask.any():
            rows = self._features().fit_transform([sample])
            found = clone(self.model).fit_predict(rows)
            labels[mask] = np.searchsorted(np.unique(found), found)
        return labels
