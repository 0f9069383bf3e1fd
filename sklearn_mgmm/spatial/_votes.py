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
_NEAR, _WIDE = 0.3, 2.0
_RADII = (_NEAR, _NEAR, _WIDE)
# Where the strengths start, and stay if there are few pixels to learn them from.
_USUAL_STRENGTHS = (2.0, 3.0, 5.0)
# Neighbours share blur and noise as well as a class, so their votes predict a pixel's
# value better than its class. The logits get this share; the global weights, the rest.
_TRUST = 0.6
# Before the first vote, log-densities are pooled at this fraction of the strengths,
# and a density counts as at least this fraction of the pixel's greatest.
_POOL, _OUTLIER = 0.5, 0.01
_ROUNDS = 4
# Variances of Gaussian priors. In heavy noise the hidden pixels say little about these.
_STRENGTH_VARIANCE, _BIAS_VARIANCE = 1.0, 0.05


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
            # Half a neighbour abstains, so that a lone vote is no landslide.
            yield self._votes, np.exp(-1 / radius) / 2

    def vote(self, smoothing: Smoothing, hidden: Array) -> Array:
        """Fill ``proportions`` and ``z``; return the log of the normaliser of ``z``."""
        logits = self.proportions
        logits[:] = smoothing.bias[:, None]
        for strength, poll in zip(smoothing.strengths, self.polls(hidden), strict=True):
            self._count(*poll, strength)
        self._softmax(logits)
        return fill_posterior(logits, self.densities, self.z, self.n_jobs)

    def _count(self, votes: Array, abstain: float, strength: float) -> None:
        def run(t: slice) -> None:
            _kernels.add_shares(
                votes, t.start, t.stop, strength, abstain, self.proportions
            )

        over_pixels(run, votes.shape, self.n_jobs)

    def guess(self, smoothing: Smoothing, hidden: Array) -> None:
        """Start ``z`` from log-densities, pooled as widely as the votes will be.

        In heavy noise, the posteriors of single pixels would elect the wrong classes.
        """
        evidence = np.add(self.densities, _OUTLIER, out=self.proportions)
        np.log(evidence, out=evidence)
        voters = np.ones((1, len(self.Z)), np.float32)
        evidence[:, hidden] = voters[:, hidden] = 0
        self.z[:] = evidence
        turnout = np.empty_like(voters)
        near, wide = smoothing.strengths[:2].sum(), smoothing.strengths[2]
        for strength, radius in ((near, _NEAR), (wide, _WIDE)):
            blur(voters, self.graph, radius, turnout, 1)
            blur(evidence, self.graph, radius, self._votes, self.n_jobs)
            self._votes *= _POOL * max(float(strength), 0) / np.maximum(turnout, 1e-3)
            self.z += self._votes
        self._softmax(self.z)

    def _softmax(self, maps: Array) -> None:
        over_pixels(
            lambda t: _kernels.softmax(maps, t.start, t.stop), maps.shape, self.n_jobs
        )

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
    away = strengths - _USUAL_STRENGTHS
    pulls = away / _STRENGTH_VARIANCE, bias / _BIAS_VARIANCE
    loss = (away @ pulls[0] + bias @ pulls[1]) / 2 - np.log(totals).sum()
    slopes = np.einsum("pkn,kn->p", shares, excess), excess.sum(axis=1)
    return loss, np.concatenate(pulls) + np.concatenate(slopes)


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
    nobody = np.empty(0, np.intp)
    election.weigh(classes)
    election.guess(smoothing, nobody)
    for number in range(_ROUNDS):
        election.vote(smoothing, nobody)
        if learn and number >= _ROUNDS - 2:  # once the votes have settled
            classes = refit(Z, election.z, noise, classes, n_jobs)
            election.weigh(classes)
    bias = _TRUST * smoothing.bias + (1 - _TRUST) * np.log(classes.weights)
    election.vote(Smoothing(_TRUST * smoothing.strengths, bias), nobody)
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
    election.weigh(classes)
    result = np.empty_like(election.z)
    for colour in (graph.black, ~graph.black):
        hidden = np.flatnonzero(colour)
        election.guess(smoothing, hidden)
        for _ in range(_ROUNDS):
            election.vote(smoothing, hidden)
        np.copyto(result, election.proportions, where=colour)
    return result
