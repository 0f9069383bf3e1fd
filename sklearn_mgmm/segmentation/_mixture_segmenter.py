"""Label maps from any mixture or clusterer."""

from collections.abc import Sequence
from copy import deepcopy
from functools import partial
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.pipeline import make_pipeline
from sklearn.utils import Tags
from sklearn.utils._param_validation import HasMethods, Options
from sklearn.utils.validation import check_is_fitted, has_fit_parameter

from sklearn_mgmm._image._arrays import as_array, as_list, check_images, is_lazy, paint
from sklearn_mgmm._image._seeds import check_seeds
from sklearn_mgmm._pipeline import Step, flat_steps
from sklearn_mgmm._runtime import Array
from sklearn_mgmm.features import ImageFeatures
from sklearn_mgmm.features._base import PixelTransformer
from sklearn_mgmm.features._pairs import check_pairs
from sklearn_mgmm.segmentation._base import Segmenter
from sklearn_mgmm.segmentation._blocks import label_lazily, label_whole
from sklearn_mgmm.spatial._classifier import SmoothedClassifier

# Each estimator from the features to the model.
Steps = list[Step]


class MixtureSegmenter(Segmenter):
    """Find classes of pixels with a mixture or clusterer, and return them as maps.

    A class is a kind of pixel, and may be scattered over the image. For connected
    objects use :class:`RegionSegmenter`.

    Parameters
    ----------
    model : estimator
        Anything with ``fit_predict``, or if it is shared with ``fit`` and ``predict``.
        With seeds it may be any classifier, whose probabilities are then smoothed.
        A fitted model or pipeline in a ``FrozenEstimator`` is applied as it is, and
        then ``features`` is too.
    features : transformer, optional
        :class:`ImageFeatures` (the default), :class:`MotionFeatures`,
        :class:`StereoFeatures`, or a pipeline that begins with one. Add a scaler for a
        model that minds its units, such as ``KMeans``. With seeds, the default has
        ``texture="filters"``.
    shared : bool, default=False
        If True, ``fit`` learns the classes and ``predict`` applies them, so a label
        means the same in every image. If False, each image gets a model of its own, and
        a clusterer's noise becomes a class.
    start_label : {0, 1}, default=0
        It is added to every label. With 1, masked pixels are 0, as ``regionprops`` and
        napari expect.
    n_jobs : int, optional
        The number of images labelled at once, through joblib; -1 is one a core.
    verbose : int, default=0
        Whether to show a progress bar.

    Attributes
    ----------
    features_ : transformer
        The fitted features, if ``shared``.
    model_ : estimator
        The fitted model, if ``shared``.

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
        "model": [HasMethods(["fit_predict"]), HasMethods(["fit", "predict"])],
        "features": [HasMethods(["fit_transform"]), HasMethods(["transform"]), None],
        "shared": ["boolean"],
        "start_label": [Options(Integral, {0, 1})],
    }

    def __init__(
        self,
        model: Any,
        features: Any = None,
        *,
        shared: bool = False,
        start_label: int = 0,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        self.model = model
        self.features = features
        self.shared = shared
        self.start_label = start_label
        self.n_jobs = n_jobs
        self.verbose = verbose

    def fit(
        self,
        X: Any,
        y: Any = None,
        seeds: Sequence[Any] | None = None,
        *,
        sample_weight: Any = None,
    ) -> Self:
        """Learn the classes if they are ``shared``, or else only check the images.

        Parameters
        ----------
        X : list of length n_images
            The images. Pass a single one as ``[image]``.
        y : ignored
            Present for use in a search.
        seeds : list of length n_images, optional
            For each image None, or a map with a label from 0 where it is known and -1
            elsewhere. The model must be a classifier, or take seeds as
            :class:`StudentTSVGMM` does. A marked pixel keeps its label.
        sample_weight : ignored
            A search passes it here as well as to ``score``, which weights by image.

        Returns
        -------
        self : object
            This segmenter.
        """
        self._validate_params()
        steps = self._steps(seeded=seeds is not None)
        if seeds is not None and (steps[-1].is_frozen or not self.shared):
            raise ValueError(
                "fit would learn nothing from these seeds. Use a model that is not "
                "frozen, with shared=True or with fit_predict."
            )
        if self.shared and not steps[-1].is_frozen:
            if not hasattr(steps[-1].estimator, "predict"):
                name = type(steps[-1].estimator).__name__
                raise ValueError(f"shared=True needs predict, which {name} lacks.")
            fitted, rows, options = _prepare(steps, _computed(X), seeds)
            self.model_ = fitted.pop().fit(rows, **options)
            self.features_ = make_pipeline(*fitted) if fitted[1:] else fitted[0]
        else:
            self._check_samples(X)
        return self

    def predict(self, X: Any) -> list[Array]:
        """Label each image. Only ``shared`` classes need a call to ``fit`` first.

        Parameters
        ----------
        X : list of length n_images
            The images. Their sizes may differ.

        Returns
        -------
        maps : list of arrays of shape ([n_planes,] height, width)
            Labels from ``start_label``, and one less where an image is masked. With a
            shared or frozen model, a Dask array of any size gives a Dask array, which
            is computed in overlapping blocks.
        """
        self._validate_params()
        steps = self._steps()
        if steps[-1].is_frozen:
            check_is_fitted(steps[-1].estimator)
        elif self.shared:
            check_is_fitted(self)
            steps = [*flat_steps(self.features_), Step(self.model_, is_frozen=True)]
        else:
            return self._map(self._label, self._check_samples(_computed(X)))
        apply = partial(_apply, [step for step, _ in steps], self.start_label)
        return self._map(apply, self._check_samples(X))

    def fit_predict(
        self, X: Any, y: Any = None, seeds: Sequence[Any] | None = None
    ) -> list[Array]:
        """Learn the classes, and label the same images.

        Parameters
        ----------
        X : list of length n_images
            The images.
        y : ignored
            Present for use in a pipeline.
        seeds : list of length n_images, optional
            As in :meth:`fit`. Unless the classes are ``shared``, each image's seeds
            serve that image alone.

        Returns
        -------
        maps : list of arrays of shape ([n_planes,] height, width)
            As in :meth:`predict`.
        """
        self._validate_params()
        if self.shared or self._steps()[-1].is_frozen:
            self.fit(X, seeds=seeds)
            if seeds is not None and hasattr(self.model_, "labels_"):
                return self._paint_fitted(X)
            return self.predict(X)
        samples = self._check_samples(_computed(X))
        return self._map(self._label, samples, _seed_maps(seeds, len(samples)))

    def __sklearn_clone__(self) -> Self:
        copy = super().__sklearn_clone__()
        # A frozen model needs its fitted features.
        if flat_steps(self.model)[-1].is_frozen:
            copy.features = deepcopy(self.features)
        return copy

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit = (
            bool(self.shared) and not flat_steps(self.model)[-1].is_frozen
        )
        return tags

    def _paint_fitted(self, X: Any) -> list[Array]:
        """Lay out the labels that the fit found, which saves finding them again."""
        masks = flat_steps(self.features_)[0].estimator.pixel_masks(_computed(X))
        stops = np.cumsum([np.count_nonzero(valid) for valid in masks])
        parts = np.split(self.model_.labels_.astype(np.intp), stops[:-1])
        pairs = zip(parts, masks, strict=True)
        return [paint(labels, valid) + self.start_label for labels, valid in pairs]

    def _steps(self, *, seeded: bool = False) -> Steps:
        steps = flat_steps(self.model)
        if self.features is not None:
            steps = flat_steps(self.features) + steps
        elif not isinstance(steps[0].estimator, PixelTransformer):
            default = ImageFeatures(texture="filters" if seeded else None)
            steps = [Step(default, is_frozen=False), *steps]
        first = steps[0].estimator
        if not isinstance(first, PixelTransformer):
            raise ValueError(
                "features must be ImageFeatures, MotionFeatures or StereoFeatures, or "
                f"a pipeline that begins with one; got {type(first).__name__}."
            )
        return steps

    def _check_samples(self, X: Any) -> list[Any]:
        first = self._steps()[0].estimator
        if not isinstance(first, ImageFeatures):
            return check_pairs(X)
        samples = as_list(X)
        in_memory = [sample for sample in samples if not is_lazy(sample)]
        if in_memory:
            check_images(in_memory, first.channel_axis)
        return samples

    def _label(self, sample: Any, seeds: Any = None) -> Array:
        steps = self._steps(seeded=seeds is not None)
        reader, is_frozen = steps[0]
        (valid,) = (reader if is_frozen else clone(reader)).pixel_masks([sample])
        found = np.empty(0, np.intp)
        if valid.any():
            fitted, rows, options = _prepare(steps, [sample], [seeds])
            model = fitted[-1]
            if hasattr(model, "fit_predict"):
                found = model.fit_predict(rows, **options)
            else:
                found = model.fit(rows, **options).predict(rows)
            if seeds is None:
                found = _renumber(found)
        return paint(found.astype(np.intp), valid) + self.start_label


def _renumber(labels: Array) -> Array:
    """Number the labels (n,) that occur from 0, in order. ``np.unique`` is slower."""
    labels = (labels - labels.min()).astype(np.intp, copy=False)
    occurs = np.bincount(labels) > 0
    return (occurs.cumsum() - 1)[labels]


def _computed(X: Any) -> Any:
    """Compute any Dask arrays once, since fitting reads an image several times."""
    if isinstance(X, list | tuple):
        return [as_array(sample) if is_lazy(sample) else sample for sample in X]
    return X


def _apply(steps: list[Any], start_label: int, image: Any) -> Array:
    label = label_lazily if is_lazy(image) else label_whole
    labels = label(steps, image)
    return labels + 1 if start_label else labels


def _prepare(steps: Steps, X: Any, seeds: Any) -> tuple[list[Any], Any, dict[str, Any]]:
    """Fit the transformers. Return all steps, the model's rows and its arguments."""
    ready = []
    rows = X
    for step, is_frozen in steps[:-1]:
        if is_frozen:
            rows = step.transform(rows)
        else:
            step = clone(step)
            rows = step.fit_transform(rows)
        ready.append(step)
    model = clone(steps[-1].estimator)
    maps = _seed_maps(seeds, len(X))
    if all(each is None for each in maps):
        if is_classifier(model):
            raise ValueError(f"{type(model).__name__} needs seeds to learn from.")
        return [*ready, model], rows, {}

    masks = ready[0].pixel_masks(X)
    if is_classifier(model):
        model = SmoothedClassifier(model, masks[0].ndim if ready[0].position else 0)
    elif not has_fit_parameter(model, "seeds"):
        raise ValueError(
            f"{type(model).__name__} takes no seeds; use StudentTSVGMM or a classifier."
        )
    marks = np.concatenate(list(map(_seed_rows, maps, masks)))
    return [*ready, model], rows, {"seeds": marks}


def _seed_maps(seeds: Any, n_images: int) -> list[Any]:
    if seeds is None:
        return [None] * n_images
    if len(seeds) != n_images or any(0 < np.ndim(each) < 2 for each in seeds):
        raise ValueError(
            f"seeds must hold a map, or None, for each of the {n_images} images. Pass "
            "a single map as [seeds]."
        )
    return list(seeds)


def _seed_rows(seeds: Any, valid: Array) -> Array:
    """Turn a map of seeds, or None, into a seed (n_valid,) for each valid pixel."""
    if seeds is None:
        return np.full(np.count_nonzero(valid), -1)
    return check_seeds(seeds, valid)[valid]
