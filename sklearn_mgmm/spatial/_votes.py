"""Proportions from the votes of the surrounding pixels.

A pixel's logit for a class is a bias plus, for each of three polls, a strength times
the class's share of the votes. The pixel itself has no vote.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from sklearn_mgmm._gaussian._moments import Gaussians
from sklearn_mgmm._runtime import Array
from sklearn_mgmm.spatial import _kernels
from sklearn_mgmm.spatial._classes import (
    fill_densities,
    fill_posterior,
    over_pixels,
    refit,
)
from sklearn_mgmm.spatial._graph import Graph, blur

# The polls: adjacent pixels by their own values, which keeps thin structure, then
# adjacent pixels and a wide surround by their posteriors. Radii are in pixels.
_RADII = (0.3, 0.3, 2.0)
# Where the strengths start, and stay if there are few pixels to learn them from.
_USUAL_STRENGTHS = (2.0, 3.0, 3.0)
# Neighbours share blur and noise as well as a class, so their votes predict a pixel's
# value better than its class. Labels are more often right with the logits scaled down.
_TRUST = 0.6
_ROUNDS = 6
# The variance of the Gaussian prior on strengths and biases.
_SPREAD = 9.0


class Smoothing(NamedTuple):
    """How votes become logits."""

    strengths: Array  # (3,), one for each poll
    bias: Array  # (n_components,)


def usual_smoothing(n_components: int) -> Smoothing:
    """Return the smoothing that learning starts from."""
    return Smoothing(np.array(_USUAL_STRENGTHS), np.zeros(n_components))


class Election:
    """The maps (n_components, n_pixels) that rounds of voting work on."""

    def __init__(
        self,
        Z: Array,
        graph: Graph,
        noise: Array,
        n_components: int,
        n_jobs: int | None,
    ) -> None:
        self.Z, self.graph, self.noise, self.n_jobs = Z, graph, noise, n_jobs
        shape = (n_components, len(Z))
        self.densities, self.z, self.proportions, self._votes = (
            np.empty(shape, np.float32) for _ in range(4)
        )

    def weigh(self, classes: Gaussians) -> Array:
        """Fill ``densities``, and return the log of what they were divided by."""
        return fill_densities(self.Z, classes, self.noise, self.densities, self.n_jobs)

    def polls(self, hidden: Array) -> Iterator[tuple[Array, float]]:
        """Yield each poll's votes, and the weight of abstaining, one at a time."""
        self.z[:, hidden] = 0
        for number, radius in enumerate(_RADII):
            ballots = self.z
            if number == 0:
                ballots = np.floor(self.densities, out=self._votes)  # the best is 1
                ballots[:, hidden] = 0
            blur(ballots, self.graph, radius, self._votes, self.n_jobs)
            # So a pixel with no neighbours is left with the bias.
            yield self._votes, 0.01 * np.exp(-1 / radius)

    def vote(self, smoothing: Smoothing, hidden: Array) -> Array:
        """Fill ``proportions`` and ``z``; return the log of the normaliser of ``z``."""
        logits = self.proportions
        logits[:] = smoothing.bias[:, None]
        for strength, poll in zip(smoothing.strengths, self.polls(hidden), strict=True):
            self._count(*poll, strength)
        over_pixels(
            lambda t: _kernels.softmax(logits, t.start, t.stop),
            logits.shape,
            self.n_jobs,
        )
        return fill_posterior(logits, self.densities, self.z, self.n_jobs)

    def _count(self, votes: Array, abstain: float, strength: float) -> None:
        def run(t: slice) -> None:
            _kernels.add_shares(
                votes, t.start, t.stop, strength, abstain, self.proportions
            )

        over_pixels(run, votes.shape, self.n_jobs)

    def guess(self, classes: Gaussians) -> Array:
        """Start ``z`` from the ordinary mixture; return what ``weigh`` does."""
        peaks = self.weigh(classes)
        self.proportions[:] = np.maximum(classes.weights, _kernels.FLOOR)[:, None]
        fill_posterior(self.proportions, self.densities, self.z, self.n_jobs)
        return peaks

    def learn(self, smoothing: Smoothing, hidden: Array) -> Smoothing:
        """Raise the likelihood of the hidden pixels, which have not voted."""
        shares = np.empty((len(_RADII), len(self.z), len(hidden)))
        for out, (votes, abstain) in zip(shares, self.polls(hidden), strict=True):
            out[:] = votes[:, hidden]
            out /= out.sum(axis=0) + abstain
        arguments = (shares, self.densities[:, hidden].astype(np.float64))
        found = minimize(
            hidden_loss,
            np.concatenate(smoothing),
            arguments,
            method="L-BFGS-B",
            jac=True,
            options={"maxiter": 8},
        )
        return Smoothing(*np.split(found.x, [len(_RADII)]))


def hidden_loss(theta: Array, shares: Array, densities: Array) -> tuple[float, Array]:
    """Return the negative log-posterior of strengths and biases, and its gradient."""
    strengths, bias = np.split(theta, [len(shares)])
    prior = np.einsum("p,pkn->kn", strengths, shares) + bias[:, None]
    prior = np.exp(prior - prior.max(axis=0))
    prior /= prior.sum(axis=0)
    joint = prior * densities
    totals = joint.sum(axis=0)
    excess = prior - joint / totals
    away = np.concatenate([strengths - _USUAL_STRENGTHS, bias])
    gradient = np.concatenate([np.einsum("pkn,kn->p", shares, excess), excess.sum(1)])
    loss = np.sum(away**2) / (2 * _SPREAD) - np.log(totals).sum()
    return loss, gradient + away / _SPREAD


def sharp_start(
    Z: Array,
    graph: Graph,
    classes: Gaussians,
    noise: Array,
    smoothing: Smoothing,
    n_jobs: int | None,
    *,
    learn: bool,
) -> tuple[Array, Gaussians]:
    """Return proportions for MAP-EM to start from, and with ``learn`` new classes."""
    election = Election(Z, graph, noise, len(classes.weights), n_jobs)
    election.guess(classes)
    nobody = np.empty(0, np.intp)
    for number in range(_ROUNDS):
        election.vote(smoothing, nobody)
        if learn and number >= _ROUNDS - 2:  # once the votes have settled
            classes = refit(Z, election.z, noise, classes, n_jobs)
            election.weigh(classes)
    election.vote(Smoothing(*(_TRUST * part for part in smoothing)), nobody)
    return election.proportions, classes


def held_out_proportions(
    Z: Array,
    graph: Graph,
    classes: Gaussians,
    noise: Array,
    smoothing: Smoothing,
    n_jobs: int | None,
) -> Array:
    """Infer each pixel's proportions from the other colour of a checkerboard alone."""
    election = Election(Z, graph, noise, len(classes.weights), n_jobs)
    result = np.empty_like(election.z)
    for colour in (graph.black, ~graph.black):
        hidden = np.flatnonzero(colour)
        election.guess(classes)
        for _ in range(_ROUNDS):
            election.vote(smoothing, hidden)
        np.copyto(result, election.proportions, where=colour)
    return result
