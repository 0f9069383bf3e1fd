"""MAP-EM: raise the likelihood plus the prior on differences of proportions."""

from typing import NamedTuple

import numpy as np
from scipy.special import digamma, gammaln

from sklearn_mgmm._gaussian._moments import Gaussians
from sklearn_mgmm._runtime import Array
from sklearn_mgmm.spatial import _kernels
from sklearn_mgmm.spatial._classes import (
    fill_densities,
    fill_posterior,
    over_pixels,
    refit,
)
from sklearn_mgmm.spatial._graph import Graph

# Flat proportions would send β and ν to 0 and the objective to infinity.
MIN_BETA = 1e-5
MIN_NU, MAX_NU = 1.0, 100.0


class Prior(NamedTuple):
    """The distribution of the differences; ν is infinite under the Gaussian prior."""

    beta: Array  # (n_components, n_axes)
    nu: Array  # (n_components, n_axes)


class Stopping(NamedTuple):
    """When to stop, and whether to print progress."""

    tol: float
    max_iter: int
    verbose: bool = False

    def reached(self, history: list[float], n_terms: float) -> bool:
        """Report the latest objective, and say whether it has stopped rising."""
        if self.verbose:
            print(f"Iteration {len(history) - 1}: objective {history[-1]:.5f}")
        gain = history[-1] - history[-2] if len(history) > 1 else np.inf
        return abs(gain) < self.tol * n_terms


class Solution(NamedTuple):
    """The result of EM."""

    classes: Gaussians
    prior: Prior
    history: Array  # (n_iter + 1,), the objective per pixel
    converged: bool


def tightest_prior(shape: tuple[int, int], *, student: bool) -> Prior:
    """Put β and ν at their bounds, where EM takes them anyway from a sharp start."""
    return Prior(
        np.full(shape, MIN_BETA), np.full(shape, MIN_NU if student else np.inf)
    )


def mean_squares(proportions: Array, graph: Graph) -> Array:
    """Return the mean squared differences: the β that a rough start needs."""
    neighbours, n_edges = _edges(graph)
    gaussian = tightest_prior((len(proportions), len(n_edges)), student=False)
    sums = edge_sums(proportions, neighbours[1::2], gaussian, 1)
    return update_prior(sums, n_edges, gaussian).beta


def _edges(graph: Graph) -> tuple[Array, Array]:
    """Return each pixel's adjacent pixels, or else itself, and the edges by axis."""
    adjacent = graph.gaps == 1
    own = np.arange(adjacent.shape[1], dtype=np.uint32)
    neighbours = np.where(adjacent, graph.neighbours, own)
    return neighbours, np.count_nonzero(adjacent[1::2], axis=1)


def map_em(
    Z: Array,
    graph: Graph,
    proportions: Array,
    classes: Gaussians,
    noise: Array,
    prior: Prior,
    stopping: Stopping,
    n_jobs: int | None,
    *,
    learn: bool,
) -> Solution:
    """Improve ``proportions`` in place, and with ``learn`` the classes and prior."""
    neighbours, n_edges = _edges(graph)
    # A pixel with no edge has only itself to learn from, so it keeps its start.
    linked = (graph.gaps == 1).any(axis=0)
    colours = [
        np.flatnonzero(linked & colour).astype(np.uint32)
        for colour in (graph.black, ~graph.black)
    ]
    z = np.empty_like(proportions)
    history: list[float] = []
    while True:
        peaks = fill_densities(Z, classes, noise, z, n_jobs)
        peaks += fill_posterior(proportions, z, z, n_jobs)
        sums = edge_sums(proportions, neighbours[1::2], prior, n_jobs)
        history.append((peaks.sum() + log_prior(sums, n_edges, prior)) / len(Z))
        converged = stopping.reached(history, len(z) * len(neighbours))
        if converged or len(history) > stopping.max_iter:
            return Solution(classes, prior, np.array(history), converged)
        if learn:
            classes = refit(Z, z, noise, classes, n_jobs)
            prior = update_prior(sums, n_edges, prior)
        for pixels in colours:
            _update_colour(proportions, z, pixels, neighbours, prior, n_jobs)


def _update_colour(
    proportions: Array,
    z: Array,
    pixels: Array,
    neighbours: Array,
    prior: Prior,
    n_jobs: int | None,
) -> None:
    def run(task: slice) -> None:
        _kernels.update_proportions(
            proportions, z, pixels[task], neighbours, prior.beta, 1 / prior.nu
        )

    over_pixels(run, (2 * len(z), len(pixels)), n_jobs)


def edge_sums(
    proportions: Array, following: Array, prior: Prior, n_jobs: int | None
) -> Array:
    """Return the sums of u δ² and of ln(1 + δ² / (ν β)), each like ``prior.beta``."""
    beta, inverse_nu = prior.beta.T.copy(), 1 / prior.nu.T.copy()

    def run(task: slice) -> Array:
        sums = np.zeros((len(following), 2, len(proportions)))
        for d, out in enumerate(sums):
            _kernels.edge_sums(
                proportions,
                following[d],
                task.start,
                task.stop,
                beta[d],
                inverse_nu[d],
                out,
            )
        return sums

    parts = over_pixels(run, proportions.shape, n_jobs)
    return np.sum(parts, axis=0).transpose(1, 2, 0)


def log_prior(sums: Array, n_edges: Array, prior: Prior) -> float:
    """Return the log-density of all differences, with each edge counted twice."""
    (squares, logs), (beta, nu) = sums, prior
    if np.isinf(nu).all():
        return float(-np.sum(n_edges * np.log(2 * np.pi * beta) + squares / beta))
    peak = gammaln((nu + 1) / 2) - gammaln(nu / 2) - np.log(np.pi * nu * beta) / 2
    return float(np.sum(2 * n_edges * peak - (nu + 1) * logs))


def update_prior(sums: Array, n_edges: Array, prior: Prior) -> Prior:
    """Take the M-step of β and ν within their bounds."""
    squares, logs = sums / np.maximum(n_edges, 1)
    beta, nu = np.ascontiguousarray(np.maximum(squares, MIN_BETA)), prior.nu
    if np.isinf(nu).all():
        return Prior(beta, nu)
    mean_u = (nu + 1 - squares / prior.beta) / nu  # as u (ν + δ² / β) = ν + 1
    mean_log_u = digamma((nu + 1) / 2) - np.log(nu / 2) - logs
    low, high = np.full_like(nu, MIN_NU), np.full_like(nu, MAX_NU)
    for _ in range(40):
        middle = (low + high) / 2
        rising = np.log(middle / 2) - digamma(middle / 2) + 1 + mean_log_u > mean_u
        low, high = np.where(rising, middle, low), np.where(rising, high, middle)
    return Prior(beta, np.ascontiguousarray(np.where(n_edges > 0, low, nu)))


def edge_weights(differences: Array, beta: Array, nu: Array) -> Array:
    """Return u, the expected precision of each difference relative to 1 / β."""
    return (1 + 1 / nu) / (1 + differences**2 / (nu * beta))
