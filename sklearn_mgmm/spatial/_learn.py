"""Learn the Potts mixture on a sample of each image.

The samples lie end to end in every array here that has a value for each pixel.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from sklearn_mgmm._gaussian._density import statistics_by_label
from sklearn_mgmm._gaussian._moments import Gaussians
from sklearn_mgmm._runtime import Array
from sklearn_mgmm._sampling import scattered_sample
from sklearn_mgmm.spatial._classes import EMPTY, estimate_classes
from sklearn_mgmm.spatial._exposure import Exposure, find_exposure
from sklearn_mgmm.spatial._features import Projection
from sklearn_mgmm.spatial._graph import Graph
from sklearn_mgmm.spatial._inference import Model
from sklearn_mgmm.spatial._initialize import choose_number, find_partitions, make_views
from sklearn_mgmm.spatial._input import Options
from sklearn_mgmm.spatial._mean_field import Image, State, mean_field_em, remove_field
from sklearn_mgmm.spatial._potts import estimate_radius
from sklearn_mgmm.spatial._sample import SAMPLE_SIZE, Sample, draw_sample
from sklearn_mgmm.spatial._shading import (
    Shading,
    denoised_survey,
    flat_shading,
    shading_from_pairs,
)

# The images share one sample, but each gets at least 1 / _MOST_SHARES of its size.
_MOST_SHARES = 8
# A pixel is a gross outlier if it lies this many times the width of its class's central
# 90% from their middle, and one standard deviation of the image more.
_OUTLIER_WIDTHS = 3
_N_FOR_QUANTILES = 1024


class Learnt(NamedTuple):
    """What the samples teach."""

    model: Model
    fields: list[Shading]  # one for each image
    history: Array
    converged: bool


def learn(
    values: Array,
    graph: Graph,
    projection: Projection,
    bounds: Array,
    options: Options,
) -> Learnt:
    """Sample the images, find first labels, and improve on them by EM.

    Parameters
    ----------
    values : ndarray of shape (n_dimensions, n_pixels)
        All the images.
    graph : Graph
        Their pixels.
    projection, bounds
        As in ``Model``.
    options : Options
        The parameters.
    """
    noise = projection.noise
    samples = _draw_samples(values, graph, options)
    stops = np.cumsum([len(sample.pixels) for sample in samples])
    parts = list(map(slice, [0, *stops], stops))

    fields, exposures = _first_fields(samples, projection, options)
    labels = _first_labels(samples, fields, noise, options)
    samples = [sample.for_em() for sample in samples]
    corrected = list(map(remove_field, samples, fields))
    even = np.hstack([each.values for each in corrected])

    # A pixel on a border mixes classes, so it counts for little in the M-step.
    weights = np.concatenate([sample.interior for sample in samples])
    weights *= _is_inlier(even, labels)
    estimate = partial(
        estimate_classes, noise=noise, covariance_type=options.covariance_type
    )
    classes = estimate(statistics_by_label(even.T, labels, weights))

    residuals = (even - classes.means.T.take(labels, axis=1)).astype(np.float32)
    radii = [
        estimate_radius(labels[part], residuals[:, part], sample.graph)
        for sample, part in zip(samples, parts, strict=True)
    ]
    del even, residuals, labels
    estimated_radius = float(np.median(radii))
    radius = estimated_radius if options.radius is None else options.radius

    images = [
        Image(sample=sample, exposure=exposure, weights=weights[part])
        for sample, exposure, part in zip(samples, exposures, parts, strict=True)
    ]
    result = mean_field_em(
        images,
        State(classes, corrected),
        estimate,
        noise=noise,
        # Under less smoothing than the noise needs, EM would lose classes that overlap.
        radius=max(radius, estimated_radius),
        optional_shading=options.optional_shading,
        tol=options.tol,
        max_iter=options.max_iter,
        verbose=options.verbose,
        n_jobs=options.n_jobs,
    )

    classes, corrected = result.parameters
    classes = classes.take(class_order(projection, classes))
    classes = pad_classes(classes, options.n_components)
    scales = [each.sample.edge_scale / each.exposure.gain**2 for each in images]
    model = Model(
        algorithm="mean_field",
        projection=projection,
        bounds=bounds,
        classes=classes,
        first_classes=classes,
        student=options.student,
        radius=radius,
        edge_scale=np.mean(scales, axis=0),
        degree=options.degree,
        optional_shading=options.optional_shading,
        tol=options.tol,
        max_iter=options.max_iter,
    )
    fields = [each.field for each in corrected]
    return Learnt(
        model=model, fields=fields, history=result.history, converged=result.converged
    )


def class_order(projection: Projection, classes: Gaussians) -> Array:
    """Return the order (n_components,) of the classes by their first varying feature.

    Numbered so, labels mean the same from fit to fit.
    """
    # The slice is empty, and the sum 0, if every feature is constant.
    first = projection.inverse[: len(projection.noise), projection.columns[:1]]
    return np.argsort((classes.means @ first).sum(axis=1), kind="stable")


def pad_classes(classes: Gaussians, n_components: int | None) -> Gaussians:
    """Add empty copies of the last class, for an image with too few values."""
    n_found = len(classes.weights)
    classes = classes.take(np.arange(n_components or n_found).clip(0, n_found - 1))
    classes.weights[n_found:] = EMPTY**2
    return classes


def unsupervised_fields(
    values: Array, graph: Graph, projection: Projection, options: Options
) -> list[Shading]:
    """Return each image's shading and exposure, as far as they show without classes.

    Parameters
    ----------
    values, graph, projection, options
        As for ``learn``.
    """
    samples = _draw_samples(values, graph, options)
    fields, _ = _first_fields(samples, projection, options)
    return fields


def _draw_samples(values: Array, graph: Graph, options: Options) -> list[Sample]:
    """Return a sample of each image in ``values`` (n_dimensions, n_pixels)."""
    n_images = graph.lattice.n_images
    size = SAMPLE_SIZE // min(n_images, _MOST_SHARES)
    return [
        draw_sample(
            values[:, pixels],
            graph if n_images == 1 else graph.take(pixels),
            size,
            student=options.student,
            n_jobs=options.n_jobs,
        )
        for pixels in map(graph.lattice.image, range(n_images))
    ]


def _first_fields(
    samples: list[Sample], projection: Projection, options: Options
) -> tuple[list[Shading], list[Exposure]]:
    """Return each image's field, and the exposure that is part of it."""
    fields = [
        shading_from_pairs(flat_shading(sample, options.degree), sample)
        for sample in samples
    ]
    exposures = [Exposure(1.0, np.zeros(len(projection.noise)))] * len(samples)
    if options.refit_exposure and len(samples) > 1:
        exposures = _match_exposures(samples, fields, projection, options)
    pairs = zip(fields, exposures, strict=True)
    return [field.with_exposure(*exposure) for field, exposure in pairs], exposures


def _match_exposures(
    samples: list[Sample],
    fields: list[Shading],
    projection: Projection,
    options: Options,
) -> list[Exposure]:
    """Bring each image to the classes of the one with most contrast for its noise."""
    surveys = list(map(denoised_survey, samples, fields))
    contrasts = [
        survey.var(axis=1).sum() / (sample.noise_std**2 + EMPTY)
        for survey, sample in zip(surveys, samples, strict=True)
    ]
    best = int(np.argmax(contrasts))
    labels = _first_labels([samples[best]], [fields[best]], projection.noise, options)
    even = remove_field(samples[best], fields[best]).values
    statistics = statistics_by_label(even.T, labels)
    shares, means, _ = estimate_classes(statistics, projection.noise, "full")
    return [
        find_exposure(survey, sample.noise_std, means, shares, projection.black)
        for survey, sample in zip(surveys, samples, strict=True)
    ]


def _first_labels(
    samples: list[Sample],
    fields: list[Shading],
    noise: Array,
    options: Options,
) -> Array:
    """Return the class (n_pixels,) of each sampled pixel, by k-means."""
    views = make_views(samples, fields)
    given = options.n_components
    if given is None:
        partitions = find_partitions(views, noise, 1, options.max_components)
        number = choose_number(partitions, views)
    else:
        partitions = find_partitions(views, noise, given, given)
        number = max(partitions)
    return partitions[number].labels


def _is_inlier(values: Array, labels: Array) -> Array:
    """Mark the pixels that are no gross outliers of their class, such as a speck.

    ``values`` is (n_dimensions, n_pixels), and ``labels`` and the result (n_pixels,).
    """
    inlier = np.ones(len(labels), bool)
    for k in range(labels.max() + 1):
        members = np.flatnonzero(labels == k)
        own = values.take(members, axis=1)
        some = own[:, scattered_sample(len(members), _N_FOR_QUANTILES)]
        low, high = np.quantile(some, [0.05, 0.95], axis=1)
        reach = _OUTLIER_WIDTHS * np.linalg.norm(high - low) + 1
        far = (abs(own - (low + high)[:, None] / 2) > reach).any(axis=0)
        inlier[members[far]] = False
    return inlier
