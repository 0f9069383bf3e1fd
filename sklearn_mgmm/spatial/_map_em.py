"""The model of Sfikas, Nikou and Galatsanos (2008) as published.

MAP-EM raises the likelihood plus a prior on the differences between the proportions of
adjacent pixels.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import digamma, gammaln

from sklearn_mgmm._gaussian._density import softmax
from sklearn_mgmm._gaussian._em import EMResult, run_em
from sklearn_mgmm._gaussian._mean_field import over_pixels
from sklearn_mgmm._gaussian._moments import Gaussians
from sklearn_mgmm._runtime import Array
from sklearn_mgmm.spatial import _map_em_kernels as _kernels
from sklearn_mgmm.spatial._classes import FLOOR
from sklearn_mgmm.spatial._graph import Graph

# Flat proportions would send β and ν to 0 and the objective to infinity.
MIN_BETA = 1e-5
MIN_NU = 1.0
MAX_NU = 100.0


class EdgePrior(NamedTuple):
    """The distribution of the differences; ν is infinite under the Gaussian prior."""

    beta: Array  # (n_components, n_axes)
    nu: Array  # (n_components, n_axes)


_Parameters = tuple[Gaussians, EdgePrior]
_Expectation = tuple[Array, Array]  # the responsibilities, and ``edge_sums``


def adjacency(graph: Graph) -> tuple[Array, Array]:
    """Return each pixel's adjacent pixels, and the number of edges (n_axes,).

    The first is like ``Graph.neighbours``, (2 n_axes, n_pixels), but crosses no hole.
    """
    adjacent = graph.gaps == 1
    own = np.arange(adjacent.shape[1], dtype=np.uint32)
    neighbours = np.where(adjacent, graph.neighbours, own)
    return neighbours, np.count_nonzero(adjacent[1::2], axis=1)


def map_em(
    graph: Graph,
    start: Gaussians,
    log_densities: Callable[[Gaussians], Array],
    estimate: Callable[[Array], Gaussians],
    *,
    student: bool,
    tol: float,
    max_iter: int,
    verbose: bool = False,
    n_jobs: int | None,
) -> tuple[Array, EMResult[_Parameters, _Expectation]]:
    """Run MAP-EM from the responsibilities of some classes.

    Parameters
    ----------
    graph : Graph
        The pixels.
    start : Gaussians
        The first classes.
    log_densities : callable
        Gives new maps (n_components, n_pixels) for any classes.
    estimate : callable
        The M-step of the classes, from responsibilities.
    student : bool
        Whether the differences are Student-t, or Gaussian.
    tol, max_iter, verbose, n_jobs
        As in ``StudentTSVGMM``.

    Returns
    -------
    proportions : ndarray of shape (n_components, n_pixels)
        The mixing proportions.
    result : EMResult
        Its parameters are the classes and the prior.
    """
    neighbours, n_edges = adjacency(graph)
    # A pixel with no edge has only itself to learn from, so it keeps its start.
    linked = (graph.gaps == 1).any(axis=0)
    black = graph.checkerboard()
    colours = [np.flatnonzero(linked & c).astype(np.uint32) for c in (black, ~black)]

    proportions = log_densities(start)
    proportions += np.log(start.weights)[:, None]
    softmax(proportions)
    np.maximum(proportions, FLOOR, out=proportions)
    shape = (len(proportions), len(n_edges))
    # β starts at its estimate under a Gaussian prior, whose ν is infinite.
    prior = EdgePrior(np.full(shape, MIN_BETA), np.full(shape, np.inf))
    squares = edge_sums(proportions, neighbours[1::2], prior, n_jobs)
    prior = update_prior(squares, n_edges, prior)
    if student:
        prior.nu[:] = MIN_NU

    def e_step(parameters: _Parameters) -> tuple[float, _Expectation]:
        classes, prior = parameters
        z = log_densities(classes)

        def run(task: slice) -> float:
            z[:, task] += np.log(proportions[:, task])
            return softmax(z[:, task]).sum(dtype=np.float64)

        log_likelihood = sum(over_pixels(run, z.shape, n_jobs))
        sums = edge_sums(proportions, neighbours[1::2], prior, n_jobs)
        objective = log_likelihood + log_prior(sums, n_edges, prior)
        return objective / len(graph.cells), (z, sums)

    def m_step(parameters: _Parameters, expectation: _Expectation) -> _Parameters:
        _, prior = parameters
        z, sums = expectation
        prior = update_prior(sums, n_edges, prior)
        # The proportions are no part of ``parameters``: they are updated in place.
        for pixels in colours:
            _update_colour(proportions, z, pixels, neighbours, prior, n_jobs)
        return estimate(z), prior

    return proportions, run_em(
        (start, prior), e_step, m_step, tol=tol, max_iter=max_iter, verbose=verbose
    )


def _update_colour(
    proportions: Array,
    z: Array,
    pixels: Array,
    neighbours: Array,
    prior: EdgePrior,
    n_jobs: int | None,
) -> None:
    """Take the M-step of the proportions, in place, at ``pixels`` of one colour.

    ``proportions`` and the responsibilities ``z`` are (n_components, n_pixels).
    """

    def run(task: slice) -> None:
        _kernels.update_proportions(
            proportions, z, pixels[task], neighbours, prior.beta, 1 / prior.nu
        )

    over_pixels(run, (2 * len(z), len(pixels)), n_jobs)


def edge_sums(
    proportions: Array, following: Array, prior: EdgePrior, n_jobs: int | None
) -> Array:
    """Sum over the edges what the prior needs of the differences δ of proportions.

    Parameters
    ----------
    proportions : ndarray of shape (n_components, n_pixels)
        The mixing proportions.
    following : ndarray of shape (n_axes, n_pixels)
        The next pixel along each axis, or else the pixel itself.
    prior : EdgePrior
        β and ν.
    n_jobs : int or None
        The number of threads.

    Returns
    -------
    sums : ndarray of shape (2, n_components, n_axes)
        Of u δ², and of ln(1 + δ² / (ν β)).
    """
    beta = prior.beta.T.copy()
    inverse_nu = 1 / prior.nu.T.copy()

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


def log_prior(sums: Array, n_edges: Array, prior: EdgePrior) -> float:
    """Return the log-density of all differences, with each edge counted twice.

    ``sums`` is from ``edge_sums``, and ``n_edges`` has the shape (n_axes,).
    """
    squares, logs = sums
    beta, nu = prior
    if np.isinf(nu).all():
        return float(-np.sum(n_edges * np.log(2 * np.pi * beta) + squares / beta))
    peak = gammaln((nu + 1) / 2) - gammaln(nu / 2) - np.log(np.pi * nu * beta) / 2
    return float(np.sum(2 * n_edges * peak - (nu + 1) * logs))


def update_prior(sums: Array, n_edges: Array, prior: EdgePrior) -> EdgePrior:
    """Take the M-step of β and ν within their bounds.

    ``sums`` is from ``edge_sums``, and ``n_edges`` has the shape (n_axes,).
    """
    squares, logs = sums / np.maximum(n_edges, 1)
    beta = np.ascontiguousarray(np.maximum(squares, MIN_BETA))
    nu = prior.nu
    if np.isinf(nu).all():
        return EdgePrior(beta, nu)
    mean_u = (nu + 1 - squares / prior.beta) / nu  # as u (ν + δ² / β) = ν + 1
    mean_log_u = digamma((nu + 1) / 2) - np.log(nu / 2) - logs
    # ν solves ln(ν / 2) - ψ(ν / 2) = mean(u - ln u) - 1, whose left side falls with ν.
    halves = np.geomspace(MAX_NU, MIN_NU, 4096) / 2
    roots = np.interp(
        mean_u - mean_log_u - 1, np.log(halves) - digamma(halves), 2 * halves
    )
    return EdgePrior(beta, np.ascontiguousarray(np.where(n_edges > 0, roots, nu)))


def u_values(differences: Array, beta: Array, nu: Array) -> Array:
    """Return u, the expected precision of each difference relative to 1 / β.

    The three arguments broadcast together.
    """
    return (1 + 1 / nu) / (1 + differences**2 / (nu * beta))
