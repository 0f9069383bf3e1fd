"""EM for the classes and the shading, under the Potts prior."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from sklearn_mgmm._gaussian._density import weighted_statistics
from sklearn_mgmm._gaussian._em import EMResult, run_em
from sklearn_mgmm._gaussian._moments import Gaussians
from sklearn_mgmm._runtime import Array
from sklearn_mgmm.spatial._classes import EMPTY, log_density_maps, most_probable
from sklearn_mgmm.spatial._exposure import Exposure
from sklearn_mgmm.spatial._potts import Potts
from sklearn_mgmm.spatial._sample import Sample
from sklearn_mgmm.spatial._shading import Shading, shading_from_classes


class Image(NamedTuple):
    """What EM holds fixed for one image."""

    sample: Sample
    exposure: Exposure
    weights: Array  # (n_pixels,), of each pixel in the M-step


class Corrected(NamedTuple):
    """An image's field, and its sample without it."""

    field: Shading
    values: Array  # (n_dimensions, n_pixels)
    log_jacobians: Array  # (n_pixels,)


class State(NamedTuple):
    """What EM learns."""

    classes: Gaussians
    images: list[Corrected]


def remove_field(sample: Sample, field: Shading) -> Corrected:
    """Correct a sample's values, on a copy unless the field is flat."""
    values = sample.values.copy() if field.coefficients.any() else sample.values
    log_jacobians = field.remove(values, sample.positions)
    return Corrected(field=field, values=values, log_jacobians=log_jacobians)


def mean_field_em(
    images: list[Image],
    start: State,
    estimate: Callable[[Array], Gaussians] | None,
    *,
    noise: Array,
    radius: float,
    optional_shading: bool,
    tol: float,
    max_iter: int,
    verbose: bool = False,
    n_jobs: int | None,
) -> EMResult[State, list[Array]]:
    """Run EM, with one mean-field update for each E-step.

    Parameters
    ----------
    images : list of Image
        The pixels to learn on.
    start : State
        The first classes and fields.
    estimate : callable or None
        The M-step of the classes, from their statistics. None holds them fixed.
    noise : ndarray of shape (n_dimensions,)
        The measurement variance.
    radius : float
        The radius of the Potts prior.
    optional_shading : bool
        Whether a field that explains little fades out.
    tol, max_iter, verbose, n_jobs
        As in ``StudentTSVGMM``.

    Returns
    -------
    result : EMResult
        Its expectation holds each image's responsibilities (n_components, n_pixels).
    """
    priors = [
        Potts(each.sample.graph, each.sample.u, radius, n_jobs) for each in images
    ]
    total_weight = sum(each.weights.sum(dtype=float) for each in images)

    responsibilities = [
        prior.start(log_density_maps(even.values, start.classes, noise, n_jobs))
        for prior, even in zip(priors, start.images, strict=True)
    ]

    def e_step(state: State) -> tuple[float, list[Array]]:
        objective = 0.0
        for number, (image, even) in enumerate(zip(images, state.images, strict=True)):
            maps = log_density_maps(even.values, state.classes, noise, n_jobs)
            z = responsibilities[number]  # updated in place, from step to step
            energies = priors[number].update(z, maps, state.classes.weights)
            objective += np.sum((energies + even.log_jacobians) * image.weights)
        return objective / total_weight, responsibilities

    def refit_field(image: Image, even: Corrected, z: Array) -> Corrected:
        survey = image.sample.survey
        field = shading_from_classes(
            even.field,
            image.sample,
            most_probable(z[:, survey]),
            # The light shows best deep inside regions, so this weight counts twice.
            (image.sample.interior * image.weights)[survey],
            optional=optional_shading,
        )
        return remove_field(image.sample, field.with_exposure(*image.exposure))

    def m_step(state: State, expectation: list[Array]) -> State:
        corrected = list(map(refit_field, images, state.images, expectation))
        if estimate is None:
            return State(state.classes, corrected)
        statistics = [
            weighted_statistics(even.values.T, z * image.weights, n_jobs)
            for image, even, z in zip(images, corrected, expectation, strict=True)
        ]
        # A class's share counts its border pixels in full.
        counts = sum(z.sum(axis=1, dtype=float) for z in expectation) + EMPTY
        classes = estimate(np.sum(statistics, axis=0))
        return State(classes._replace(weights=counts / np.sum(counts)), corrected)

    return run_em(start, e_step, m_step, tol=tol, max_iter=max_iter, verbose=verbose)
