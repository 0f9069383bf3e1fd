"""From the pixels of a file to its regions or classes."""

from argparse import Namespace
from collections.abc import Sequence
from copy import copy
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from sklearn_mgmm._image._arrays import paint, split_image
from sklearn_mgmm._image._pillow import mask_pixels
from sklearn_mgmm._image._range import dtype_range, visible_range
from sklearn_mgmm._runtime import Array
from sklearn_mgmm.cli._channels import in_order
from sklearn_mgmm.cli._guides import Guide, marks
from sklearn_mgmm.features import ImageFeatures
from sklearn_mgmm.io import ImageFile
from sklearn_mgmm.io._file import RGB
from sklearn_mgmm.segmentation import segment, split_objects
from sklearn_mgmm.spatial import StudentTSVGMM

# The classes of a time series are learnt from this many frames, evenly spread.
_N_FRAMES = 8


class Classes(NamedTuple):
    """Classes that were learnt from one file."""

    features: ImageFeatures
    model: StudentTSVGMM
    kind: str
    channels: tuple[str, ...]


class Plan(NamedTuple):
    """What is the same for every image of a run."""

    options: Namespace
    mask: Guide | None = None
    seeds: Guide | None = None
    classes: Classes | None = None
    channels: Sequence[Path] = ()  # the files of the one image, under --channels


class Labelling(NamedTuple):
    """A label map with -1 where masked, and the labels that it could hold."""

    labels: Array
    names: Array
    are_classes: bool
    probabilities: Array | None = None


def label(source: ImageFile, plan: Plan, n_jobs: int) -> Labelling:
    """Label one file as the options ask."""
    options = plan.options
    is_volume = len(source.shape) > 2
    if options.classes or (is_volume and plan.seeds):
        return _label_classes(source, plan, n_jobs)
    if is_volume:
        raise ValueError(
            f"it is a {'volume' if source.n_frames == 1 else 'time series'} of shape "
            f"{source.shape}, which needs --classes K or --classes auto"
        )
    labels = segment(
        _masked(source, plan)[0],
        options.regions,
        scale=options.scale or 1.0,
        seeds=_seeds(source, plan)[0] if plan.seeds else None,
        alpha=False,
        channel_axis=-1,
        n_jobs=n_jobs,
    )
    names = np.unique(labels)
    return Labelling(labels, names[names >= 0], are_classes=False)


def learn_classes(source: ImageFile, plan: Plan, n_jobs: int) -> Classes:
    """Fit the spatial model to one file, and to any seeds."""
    options = plan.options
    images = _masked(source, plan)
    masks = [split_image(image, -1, alpha=False)[1] for image in images]
    chosen = np.flatnonzero([valid.any() for valid in masks])
    if not len(chosen):
        raise ValueError("every pixel is masked")
    seeds = None
    if plan.seeds:
        maps = _seeds(source, plan)
        chosen = np.array([i for i in chosen if maps[i].max() >= 0] or chosen[:1])
        seeds = np.concatenate([maps[i][masks[i]] for i in chosen])
    else:
        chosen = chosen[
            np.linspace(0, len(chosen) - 1, min(len(chosen), _N_FRAMES), dtype=int)
        ]

    features = ImageFeatures(color="raw", channel_axis=-1, alpha=False)
    if plan.seeds:
        features.set_params(texture="filters")
    if source.channels == RGB:
        # A TIFF file may hold colours of any range, and its user cannot name it here.
        values = np.asarray(images[chosen[0]])
        seen = visible_range(values, masks[chosen[0]])
        data_range = None if seen == dtype_range(values) else seen
        features.set_params(color="lab", data_range=data_range)
    model = StudentTSVGMM(
        options.classes or "auto",
        exposure=options.exposure or "fixed",
        shading=False if options.no_shading else "auto",
        spacing=_spacing(source),
        n_jobs=n_jobs,
        random_state=0,
    )
    model.fit(features.fit_transform([images[i] for i in chosen]), seeds=seeds)
    return Classes(features, model, _kind(source), source.channels)


def _label_classes(source: ImageFile, plan: Plan, n_jobs: int) -> Labelling:
    """Label each frame with the same classes."""
    if plan.classes:
        source = in_order(source, plan.classes.channels)
    images = _masked(source, plan)
    masks = [split_image(image, -1, alpha=False)[1] for image in images]
    if not np.any(masks):
        return Labelling(np.full(source.shape, -1), np.arange(0), are_classes=True)
    features, model, kind, _ = plan.classes or learn_classes(source, plan, n_jobs)
    if _kind(source) != kind:
        raise ValueError(f"it is {_kind(source)}, but the classes come from {kind}")
    if not (plan.classes or plan.options.probabilities or source.n_frames > 1):
        return Labelling(
            paint(model.labels_, masks[0]), model.classes_, are_classes=True
        )

    model = copy(model).set_params(spacing=_spacing(source), n_jobs=n_jobs)
    labels = np.full(np.shape(masks), -1)
    probabilities = None
    if plan.options.probabilities:
        probabilities = np.full(
            (*labels.shape, len(model.classes_)), np.nan, np.float32
        )
    for number, (image, valid) in enumerate(zip(images, masks, strict=True)):
        if valid.any():
            shares = model.predict_proba(features.transform([image]))
            labels[number][valid] = model.classes_[shares.argmax(axis=1)]
            if probabilities is not None:
                probabilities[number][valid] = shares
    if probabilities is not None:
        probabilities = probabilities.reshape(*source.shape, -1)
    return Labelling(labels.reshape(source.shape), model.classes_, True, probabilities)


def find_objects(source: ImageFile, inside: Array) -> Array:
    """Number the objects of each frame, going on from the numbers of the last."""
    objects = np.zeros(_by_frame(source, inside).shape, np.int32)
    n_before = 0
    for mask, numbers in zip(_by_frame(source, inside), objects, strict=True):
        numbers[mask] = split_objects(mask, spacing=_spacing(source))[mask] + n_before
        n_before = max(n_before, numbers.max())
    return objects.reshape(source.shape)


def _by_frame(source: ImageFile, maps: Array) -> Array:
    """Give maps a leading axis of frames, also if there is only one."""
    return maps if source.n_frames > 1 else maps[np.newaxis]


def _masked(source: ImageFile, plan: Plan) -> Array:
    """Give each frame channels last, masked where infinite or outside the mask."""
    image = source.stack.reshape(*source.shape, -1)
    hidden = np.isinf(np.asarray(image)).any(axis=-1)
    if plan.mask:  # A mask of one frame serves them all.
        is_whole = len(plan.mask.file.shape) == len(source.shape)
        hidden |= ~plan.mask.on(source if is_whole else source.frames()[0])
    return _by_frame(source, mask_pixels(image, hidden[..., np.newaxis]))


def _seeds(source: ImageFile, plan: Plan) -> Array:
    """Give the marks of each frame."""
    assert plan.seeds
    has_data: Any = ~np.ma.getmaskarray(
        np.ma.masked_invalid(_masked(source, plan))
    ).any(axis=-1)
    return marks(_by_frame(source, plan.seeds.on(source)), has_data)


def _spacing(source: ImageFile) -> tuple[float, ...] | None:
    """Give a length for each axis. Planes of unknown distance are taken to be close."""
    if not source.spacing:
        return None
    return (min(source.spacing), *source.spacing)[-len(source.frames()[0].shape) :]


def _kind(source: ImageFile) -> str:
    """Describe what two files must have in common to share classes."""
    grid = "volume" if len(source.frames()[0].shape) == 3 else "image"
    if source.channels == RGB:
        return f"an RGB {grid}"
    n_channels = source.stack.shape[-1]
    depth = "8 bits" if source.stack.itemsize == 1 else "more than 8 bits"
    return f"a {'grey' if n_channels == 1 else f'{n_channels}-band'} {grid} of {depth}"
