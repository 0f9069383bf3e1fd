"""From the pixels of a file to its regions or classes."""

from argparse import Namespace
from copy import copy
from typing import NamedTuple

import numpy as np

from sklearn_mgmm._image._arrays import split_image
from sklearn_mgmm._image._pillow import mask_pixels
from sklearn_mgmm._image._range import dtype_range, visible_range
from sklearn_mgmm._runtime import Array
from sklearn_mgmm.cli._guides import Guide
from sklearn_mgmm.features import ImageFeatures
from sklearn_mgmm.io import ImageFile
from sklearn_mgmm.io._file import RGB
from sklearn_mgmm.segmentation import segment
from sklearn_mgmm.segmentation._blocks import paint
from sklearn_mgmm.spatial import StudentTSVGMM


class Classes(NamedTuple):
    """Classes that were learnt from one file."""

    features: ImageFeatures
    model: StudentTSVGMM
    kind: str


class Plan(NamedTuple):
    """What is the same for every image of a run."""

    options: Namespace
    mask: Guide | None = None
    seeds: Guide | None = None
    classes: Classes | None = None


class Labelling(NamedTuple):
    """A label map with -1 where masked, and the labels that it could hold."""

    labels: Array
    names: Array
    are_classes: bool
    probabilities: Array | None = None


def label(source: ImageFile, plan: Plan, n_jobs: int) -> Labelling:
    """Label one file as the options ask."""
    options, is_volume = plan.options, len(source.shape) == 3
    if options.classes or (is_volume and plan.seeds):
        return _label_classes(source, plan, n_jobs)
    if is_volume:
        raise ValueError(
            f"it is a volume of shape {source.shape}, which needs --classes K or "
            "--classes auto"
        )
    labels = segment(
        _masked(source, plan),
        options.regions,
        scale=options.scale or 1.0,
        seeds=plan.seeds.on(source) if plan.seeds else None,
        alpha=False,
        channel_axis=-1,
        n_jobs=n_jobs,
    )
    names = np.unique(labels)
    return Labelling(labels, names[names >= 0], are_classes=False)


def learn_classes(source: ImageFile, plan: Plan, n_jobs: int) -> Classes:
    """Fit the spatial model to one file, and to any seeds."""
    image = _masked(source, plan)
    values, valid = split_image(image, -1, alpha=False)
    if not valid.any():
        raise ValueError("every pixel is masked")
    features = ImageFeatures(color="raw", channel_axis=-1, alpha=False)
    if source.channels == RGB:
        # A TIFF file may hold colours of any range, and its user cannot name it here.
        seen = visible_range(values, valid)
        data_range = None if seen == dtype_range(values) else seen
        features.set_params(color="lab", data_range=data_range)
    seeds = plan.seeds.on(source)[valid] if plan.seeds else None
    model = StudentTSVGMM(
        plan.options.classes or "auto",
        spacing=_spacing(source),
        n_jobs=n_jobs,
        random_state=0,
    )
    model.fit(features.fit_transform([image]), seeds=seeds)
    return Classes(features, model, _kind(source))


def _label_classes(source: ImageFile, plan: Plan, n_jobs: int) -> Labelling:
    image = _masked(source, plan)
    valid = split_image(image, -1, alpha=False)[1]
    if not valid.any():
        return Labelling(np.full(valid.shape, -1), np.arange(0), are_classes=True)
    features, model, kind = plan.classes or learn_classes(source, plan, n_jobs)
    if _kind(source) != kind:
        raise ValueError(f"it is {_kind(source)}, but the classes come from {kind}")
    if plan.classes:
        model = copy(model).set_params(spacing=_spacing(source), n_jobs=n_jobs)
    labels, probabilities = model.labels_, None
    if plan.classes or plan.options.probabilities:
        rows = features.transform([image])
        shares = model.predict_proba(rows)
        labels = model.classes_[shares.argmax(axis=1)] if plan.classes else labels
        if plan.options.probabilities:
            probabilities = paint(shares.astype(np.float32), valid, np.nan)
    return Labelling(
        paint(labels.astype(np.intp), valid), model.classes_, True, probabilities
    )


def _masked(source: ImageFile, plan: Plan) -> Array:
    """Give the image channels last, masked where infinite or outside the mask."""
    image = source.stack.reshape(*source.shape, -1)
    hidden = np.isinf(np.asarray(image)).any(axis=-1)
    if plan.mask:
        hidden |= ~plan.mask.on(source)
    return mask_pixels(image, hidden[..., np.newaxis])


def _spacing(source: ImageFile) -> tuple[float, ...] | None:
    """Give a length for each axis. Planes of unknown distance are taken to be close."""
    if not source.spacing:
        return None
    return (min(source.spacing), *source.spacing)[-len(source.shape) :]


def _kind(source: ImageFile) -> str:
    """Describe what two files must have in common to share classes."""
    grid = "volume" if len(source.shape) == 3 else "image"
    if source.channels == RGB:
        return f"an RGB {grid}"
    n_channels = source.stack.shape[-1]
    depth = "8 bits" if source.stack.itemsize == 1 else "more than 8 bits"
    return f"a {'grey' if n_channels == 1 else f'{n_channels}-band'} {grid} of {depth}"
