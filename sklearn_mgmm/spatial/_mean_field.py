"""EM for the classes and the shading under the Potts prior, and inference with them."""

from typing import NamedTuple

import numpy as np

from sklearn_mgmm._gaussian._density import weighted_statistics
from sklearn_mgmm._gaussian._em import EMResult, run_em
from sklearn_mgmm._gaussian._moments import Gaussians
from sklearn_mgmm._runtime import Array
from sklearn_mgmm.spatial._classes import EMPTY, estimate_classes, log_density_maps
from sklearn_mgmm.spatial._graph import (
    GUIDE_RADIUS,
    Blur,
    Graph,
    as_maps,
    difference_scale,
    edge_weights,
    guide_differences,
    interior,
)
from sklearn_mgmm.spatial._partition import coarse_view
from sklearn_mgmm.spatial._potts import Potts, estimate_radius, max_radius
from sklearn_mgmm.spatial._sample import Sample
from sklearn_mgmm.spatial._shading import PIXELS_PER_TERM, Shading, flat_shading

# The radius falls from its greatest in this many rounds. Further rounds would let the
# noise that is left in the labels shrink it without end.
_RADIUS_ROUNDS = 3
# A pixel's weight in the M-step is its least edge weight to this power. In a volume,
# far more of the pixels touch a border. Chosen on nuclei, handwriting and T1 volumes.
_POWER, _POWER_IN_VOLUME = 0.25, 6
# The log-density of a class that a seed rules out.
RULED_OUT = -1e20
# Another image's exposure and shading get this many iterations from each start, and a
# later start must cut the residual to this share.
_ADAPT_TOL, _ADAPT_ITERATIONS, _ADAPT_MARGIN = 1e-3, 30, 0.85
# That residual is blurred at this radius in pixels, to leave the bias and no noise.
_RESIDUAL_RADIUS = 2.5
# Under too low a gain, spare classes fit the noise. So the residual grows as this power
# of the noise's variance over the classes'. Chosen on dim phantoms and partial ones.
_NARROWNESS_POWER = 0.25


class Parameters(NamedTuple):
    """What EM learns."""

    classes: Gaussians
    fields: list[Shading]  # one for each image of the sample


class Problem(NamedTuple):
    """What EM holds fixed."""

    sample: Sample
    u: Array  # (n_axes, n_pixels), the weights of the edges
    weights: Array  # (n_pixels,), in the M-step
    noise: Array
    test_shading: bool
    n_jobs: int | None
    covariance_type: str | None = None  # None leaves the classes as they are
    floor: float = 0.0  # of a class's variance, as a share of the classes' mean
    forbidden: tuple[Array, Array] | None = None  # (class, pixel) that seeds rule out

    def log_densities(self, parameters: Parameters) -> tuple[Array, Array]:
        """Return the corrected pixels, and their log-densities as maps."""
        Z, log_jacobians = self.sample.corrected(parameters.fields)
        maps = log_density_maps(Z, parameters.classes, self.noise, self.n_jobs)
        maps += log_jacobians.astype(np.float32)
        if self.forbidden is not None:
            maps[self.forbidden] = RULED_OUT
        return Z, maps

    def m_step(
        self, parameters: Parameters, expectation: tuple[Array, Array]
    ) -> Parameters:
        """Refit the classes and then the shading, given corrected pixels and z."""
        (classes, fields), (Z, z), sample = parameters, expectation, self.sample
        if self.covariance_type is not None:
            statistics = weighted_statistics(Z, z * self.weights, self.n_jobs)
            classes = estimate_classes(
                statistics, self.noise, self.covariance_type, classes, self.floor
            )
            shares = z.sum(axis=1, dtype=np.float64) + EMPTY
            classes = classes._replace(weights=shares / shares.sum())
        if fields[0].coefficients.size:
            fields = [
                field.refit(
                    sample.Z[rows],
                    sample.positions[rows],
                    z[:, rows],
                    classes.means,
                    self.weights[rows],
                    test=self.test_shading,
                )
                for field, rows in sample.zip(fields)
            ]
        return Parameters(classes, fields)

    def learn_radius(self, parameters: Parameters) -> tuple[Parameters, float]:
        """Label, refit and measure the borders in turn, from a large radius down."""
        radius = max_radius(self.sample.graph)
        for _ in range(_RADIUS_ROUNDS):
            potts = Potts(self.sample.graph, self.u, radius, self.n_jobs)
            Z, maps = self.log_densities(parameters)
            z = potts.start(maps)
            potts.update(z, maps, parameters.classes.weights)
            parameters = self.m_step(parameters, (Z, z))
            labels = z.argmax(axis=0)
            residuals = as_maps(Z - parameters.classes.means[labels])
            radius = estimate_radius(labels, residuals, self.sample.graph)
        return parameters, radius

    def solve(
        self,
        start: Parameters,
        radius: float,
        tol: float,
        max_iter: int,
        verbose: bool = False,
    ) -> EMResult[Parameters, tuple[Array, Array]]:
        """Run EM, with one mean-field update for each E-step."""
        potts = Potts(self.sample.graph, self.u, radius, self.n_jobs)
        z = potts.start(self.log_densities(start)[1])

        def e_step(parameters: Parameters) -> tuple[float, tuple[Array, Array]]:
            Z, maps = self.log_densities(parameters)
            energies = potts.update(z, maps, parameters.classes.weights)
            return np.average(energies.astype(float), weights=self.weights), (Z, z)

        return run_em(
            start, e_step, self.m_step, tol=tol, max_iter=max_iter, verbose=verbose
        )


def pixel_weights(u: Array, graph: Graph) -> Array:
    """Return the weights in the M-step: low on borders, where a pixel mixes classes."""
    in_volume = len(graph.spacing) == 3
    return interior(u, graph) ** (_POWER_IN_VOLUME if in_volume else _POWER)


def at_mean_exposure(parameters: Parameters, sample: Sample) -> Parameters:
    """Move the mean gain and offset into the classes; EM cannot tell them apart."""
    classes, fields = parameters
    if not any(field.coefficients.any() for field in fields):
        return parameters
    parts = [f.evaluate(sample.positions[rows]) for f, rows in sample.zip(fields)]
    gain, offset = np.concatenate(parts, axis=1).mean(axis=1)
    return Parameters(
        classes.affine(np.diag(gain), offset),
        [field.after(1 / gain, -offset / gain) for field in fields],
    )


def shading_from_pairs(
    sample: Sample, fields: list[Shading], u: Array, n_jobs: int | None
) -> list[Shading]:
    """Estimate each image's field with no classes."""
    smooth = Blur(sample.graph, GUIDE_RADIUS, u, n_jobs).mean(as_maps(sample.Z)).T
    weights = interior(u, sample.graph)
    return [
        field.from_pairs(smooth[rows], sample.positions[rows], weights[rows])
        for field, rows in sample.zip(fields)
    ]


class Inference(NamedTuple):
    """All that a fit hands on to other pixels."""

    classes: Gaussians
    noise: Array
    radius: float
    edge_scale: Array  # (n_axes,), β; infinite for edges of equal weight
    spacing: Array
    degree: int  # of the shading
    test_shading: bool
    n_jobs: int | None

    def edge_weights(self, Z: Array, graph: Graph, seen: Array | None = None) -> Array:
        """Return u for the edges of some corrected pixels."""
        squares = guide_differences(as_maps(Z), graph, self.n_jobs, seen)
        return edge_weights(squares, self.edge_scale)

    def log_densities(self, Z: Array) -> Array:
        """Return the log-densities of corrected pixels, as maps."""
        return log_density_maps(Z, self.classes, self.noise, self.n_jobs)

    def proportions(self, log_densities: Array, graph: Graph, u: Array) -> Array:
        """Return the prior probabilities of the classes at each pixel."""
        potts = Potts(graph, u, self.radius, self.n_jobs)
        return potts.proportions(log_densities, self.classes.weights)

    def shading(self, sample: Sample) -> Shading:
        """Fit the exposure and shading of one image, with the classes fixed."""
        flat = flat_shading(sample.positions, sample.Z.shape[1], self.degree)
        if not flat.coefficients.size:
            return flat
        # The exposure is not yet known, so the edges are judged on their own scale.
        squares = guide_differences(as_maps(sample.Z), sample.graph, self.n_jobs)
        student = np.isfinite(self.edge_scale)
        u = edge_weights(squares, np.where(student, difference_scale(squares), np.inf))
        weights = pixel_weights(u, sample.graph)
        smooth = coarse_view(as_maps(sample.Z), sample.graph, u, self.n_jobs).T
        positions, means = sample.positions, self.classes.means
        variance = np.einsum("k,kii->", self.classes.weights, self.classes.covariances)
        blur = Blur(sample.graph, _RESIDUAL_RADIUS, u, self.n_jobs)

        def solve(
            start: Shading, gain: float, offset: Array, test: bool
        ) -> tuple[Shading, float]:
            """Run EM from one exposure; return the field, and its residual."""
            classes = self.classes.affine(gain * np.eye(len(offset)), offset)
            problem = Problem(sample, u, weights, self.noise, test, self.n_jobs)
            result = problem.solve(
                Parameters(classes, [start]), self.radius, _ADAPT_TOL, _ADAPT_ITERATIONS
            )
            field = result.parameters.fields[0].after(gain, offset)
            # Likelihood would favour a low gain wherever this image has less noise.
            gains, offsets = field.evaluate(positions)
            fitted = gains * means[result.expectation[1].argmax(axis=0)] + offsets
            errors = sample.Z - fitted
            bias = np.sqrt(weights @ (blur.mean(as_maps(errors)) ** 2).sum(axis=0))
            squares = np.average((errors / gains) ** 2, axis=0, weights=weights).sum()
            return field, bias * max(squares / variance, 1) ** _NARROWNESS_POWER

        best, least = solve(flat, 1.0, np.zeros(means.shape[1]), self.test_shading)
        if len(positions) < PIXELS_PER_TERM * flat.coefficients.shape[2]:
            return best
        paired = flat.from_pairs(smooth, positions, interior(u, sample.graph))
        # Each of these starts changes more, and must fit clearly better to be believed.
        for start in flat, paired:
            gain, offset = start.exposure(
                smooth, positions, means, self.classes.weights
            )
            field, residual = solve(start, gain, offset, False)
            if residual < _ADAPT_MARGIN * least:
                best, least = field, residual
        return best
