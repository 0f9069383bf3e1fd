"""Proportions from the votes of the surrounding pixels.

A pixel's logit for a class is the sum, over three polls, of a strength times the
class's share of the votes. The pixel itself has no vote.
"""

from collections.abc import Iterator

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
# The mean of a unit Gaussian prior on the strengths. Few pixels, or heavy noise, say
# little about them.
USUAL_STRENGTHS = (2.0, 3.0, 5.0)
# Neighbours share blur and noise as well as a class, so their votes predict a pixel's
# value better than its class. The logits get this share; the global weights, the rest.
_TRUST = 0.6
# Before the first vote, log-densities are pooled at this fraction of the strengths,
# and a density counts as at least this fraction of the pixel's greatest.
_POOL, _OUTLIER = 0.5, 0.01
_ROUNDS = 4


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

    def vote(self, strengths: Array, hidden: Array, bias: Array | float = 0.0) -> Array:
        """Fill ``proportions`` and ``z``; return the log of the normaliser of ``z``."""
        logits = self.proportions
        logits[:] = bias
        for strength, poll in zip(strengths, self.polls(hidden), strict=True):
            self._count(*poll, strength)
        self._softmax(logits)
        return fill_posterior(logits, self.densities, self.z, self.n_jobs)

    def _count(self, votes: Array, abstain: float, strength: float) -> None:
        def run(t: slice) -> None:
            _kernels.add_shares(
                votes, t.start, t.stop, strength, abstain, self.proportions
            )

        over_pixels(run, votes.shape, self.n_jobs)

    def guess(self, strengths: Array, hidden: Array) -> None:
        """Start ``z`` from log-densities, pooled as widely as the votes will be.

        In heavy noise, the posteriors of single pixels would elect the wrong classes.
        """
        evidence = np.add(self.densities, _OUTLIER, out=self.proportions)
        np.log(evidence, out=evidence)
        voters = np.ones((1, len(self.Z)), np.float32)
        evidence[:, hidden] = voters[:, hidden] = 0
        self.z[:] = evidence
        turnout = np.empty_like(voters)
        near, wide = strengths[:2].sum(), strengths[2]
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

    def learn(self, strengths: Array, hidden: Array) -> Array:
        """Raise the likelihood of the hidden pixels, which have not voted."""
        shares = np.empty((len(_RADII), len(self.z), len(hidden)))
        for out, (votes, abstain) in zip(shares, self.polls(hidden), strict=True):
            out[:] = votes[:, hidden]
            out /= out.sum(axis=0) + abstain
        arguments = (shares, self.densities[:, hidden].astype(np.float64))
        found = minimize(
            hidden_loss,
            strengths,
            arguments,
            method="L-BFGS-B",
            jac=True,
            options={"maxiter": 8},
        )
        return found.x


def hidden_loss(
    strengths: Array, shares: Array, densities: Array
) -> tuple[float, Array]:
    """Return the negative log-posterior of the strengths, and its gradient."""
    prior = np.einsum("p,pkn->kn", strengths, shares)
    prior = np.exp(prior - prior.max(axis=0))
    prior /= prior.sum(axis=0)
    joint = prior * densities
    totals = joint.sum(axis=0)
    excess = prior - joint / totals
    away = strengths - USUAL_STRENGTHS
    loss = away @ away / 2 - np.log(totals).sum()
    return loss, away + np.einsum("pkn,kn->p", shares, excess)


def sharp_start(
    Z: Array,
    graph: Graph,
    classes: Gaussians,
    noise: Array,
    strengths: Array,
    n_jobs: int | None,
    *,
    learn: bool,
) -> tuple[Array, Gaussians]:
    """Return proportions for MAP-EM to start from, and with ``learn`` new classes."""
    election = Election(Z, graph, noise, len(classes.weights), n_jobs)
    nobody = np.empty(0, np.intp)
    election.weigh(classes)
    election.guess(strengths, nobody)
    for number in range(_ROUNDS):
        election.vote(strengths, nobody)
        if learn and number >= _ROUNDS - 2:  # once the votes have settled
            classes = refit(Z, election.z, noise, classes, n_jobs)
            election.weigh(classes)
    bias = (1 - _TRUST) * np.log(classes.weights)
    election.vote(_TRUST * strengths, nobody, bias[:, None])
    return election.proportions, classes


def held_out_proportions(
    Z: Array,
    graph: Graph,
    classes: Gaussians,
    noise: Array,
    strengths: Array,
    n_jobs: int | None,
) -> Array:
    """Infer each pixel's proportions from the other colour of a checkerboard alone."""
    election = Election(Z, graph, noise, len(classes.weights), n_jobs)
    election.weigh(classes)
    result = np.empty_like(election.z)
    for colour in (graph.black, ~graph.black):
        hidden = np.flatnonzero(colour)
        election.guess(strengths, hidden)
        for _ in range(_ROUNDS):
            election.vote(strengths, hidden)
        np.copyto(result, election.proportions, where=colour)
    return result
