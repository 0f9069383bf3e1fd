"""EM for the classes and the light, under the Potts prior."""

import numpy as np

from sklearn_mgmm._gaussian._density import weighted_statistics
from sklearn_mgmm._gaussian._em import EMResult, run_em
from sklearn_mgmm._gaussian._moments import Gaussians
from sklearn_mgmm._runtime import Array
from sklearn_mgmm.spatial._classes import (
    EMPTY,
    estimate_classes,
    log_density_maps,
    most_probable,
)
from sklearn_mgmm.spatial._exposure import Exposure, find_exposure
from sklearn_mgmm.spatial._graph import Graph
from sklearn_mgmm.spatial._input import Options
from sklearn_mgmm.spatial._potts import Potts
from sklearn_mgmm.spatial._sample import draw_sample
from sklearn_mgmm.spatial._shading import (
    Shading,
    shading_from_classes,
    shading_from_pairs,
)


class LitSample:
    """A sample of one image, and what is known so far of its light.

    Parameters
    ----------
    values, graph, size
        As for ``draw_sample``.
    options : Options
        They give the degree of the shading, which is first fitted without classes.

    Attributes
    ----------
    field : Shading
        The light, with ``exposure``.
    values : ndarray of shape (n_dimensions, n_pixels)
        The sample without it.
    log_jacobians : ndarray of shape (n_pixels,)
        Those of its removal.
    weights : ndarray of shape (n_pixels,)
        Of each pixel in the M-step. One on a border mixes classes, and counts little.
    """

    def __init__(
        self, values: Array, graph: Graph, size: int, options: Options
    ) -> None:
        sample = draw_sample(
            values, graph, size, student=options.student, n_jobs=options.n_jobs
        )
        self.sample = sample
        self.weights = sample.interior
        self.exposure = Exposure(1.0, np.zeros(len(values)))
        self._correct(shading_from_pairs(sample, options.degree))

    def denoised_survey(self) -> Array:
        """Return denoised values (n_dimensions, n_surveyed), without the field."""
        survey = self.sample.survey
        values = self.sample.denoised[:, survey].astype(np.float64)
        self.field.remove(values, self.sample.positions[survey])
        return values

    def expose(self, classes: Gaussians, black: Array) -> None:
        """Add the exposure that brings the image to some classes."""
        self.exposure = find_exposure(
            self.denoised_survey(), self.sample.noise_std, classes, black
        )
        self._correct(self.field)

    def refit(self, z: Array, *, optional: bool) -> None:
        """Fit the shading to responsibilities (n_components, n_pixels)."""
        survey = self.sample.survey
        labels = most_probable(z[:, survey])
        # The light shows best deep inside regions, so this weight counts twice.
        weights = (self.sample.interior * self.weights)[survey]
        self._correct(
            shading_from_classes(
                self.field, self.sample, labels, weights, optional=optional
            )
        )

    def _correct(self, shading: Shading) -> None:
        self.field = shading.with_exposure(*self.exposure)
        self.values = self.sample.values
        if self.field.coefficients.any():
            self.values = self.values.copy()
        self.log_jacobians = self.field.remove(self.values, self.sample.positions)


def mean_field_em(
    images: list[LitSample],
    start: Gaussians,
    noise: Array,
    radius: float,
    options: Options,
    *,
    learn_classes: bool,
) -> EMResult[Gaussians, list[Array]]:
    """Run EM, with one mean-field update for each E-step.

    Parameters
    ----------
    images : list of LitSample
        The pixels to learn on. Their light is updated in place.
    start : Gaussians
        The first classes.
    noise : ndarray of shape (n_dimensions,)
        The measurement variance.
    radius : float
        The radius of the Potts prior.
    options : Options
        The parameters.
    learn_classes : bool
        If False, only the light is fitted.

    Returns
    -------
    result : EMResult
        Its expectation holds each image's responsibilities (n_components, n_pixels).
    """
    n_jobs = options.n_jobs
    priors = []
    responsibilities = []  # updated in place, from step to step
    for image in images:
        image.sample = image.sample.for_em()
        prior = Potts(image.sample.graph, image.sample.u, radius, n_jobs)
        priors.append(prior)
        responsibilities.append(
            prior.start(log_density_maps(image.values, start, noise, n_jobs))
        )
    total_weight = sum(image.weights.sum(dtype=float) for image in images)

    def e_step(classes: Gaussians) -> tuple[float, list[Array]]:
        objective = 0.0
        for image, prior, z in zip(images, priors, responsibilities, strict=True):
            maps = log_density_maps(image.values, classes, noise, n_jobs)
            energies = np.empty_like(z[0])
            prior.update(z, maps, classes.weights, energies=energies)
            objective += np.sum((energies + image.log_jacobians) * image.weights)
        return objective / total_weight, responsibilities

    def m_step(classes: Gaussians, expectation: list[Array]) -> Gaussians:
        pairs = list(zip(images, expectation, strict=True))
        for image, z in pairs:
            image.refit(z, optional=options.optional_shading)
        if not learn_classes:
            return classes
        statistics = [
            weighted_statistics(image.values.T, z * image.weights, n_jobs)
            for image, z in pairs
        ]
        total = np.sum(statistics, axis=0)
        classes = estimate_classes(total, noise, options.covariance_type)
        # A class's share counts its border pixels in full.
        counts = sum(z.sum(axis=1, dtype=float) for z in expectation) + EMPTY
        return classes._replace(weights=counts / np.sum(counts))

    return run_em(
        start,
        e_step,
        m_step,
        tol=options.tol,
        max_iter=options.max_iter,
        verbose=options.verbose and learn_classes,
    )
