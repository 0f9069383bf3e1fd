"""EM over the leaves under their shared prior, and pruning back to the best size."""

from itertools import chain, repeat
from typing import NamedTuple

import numpy as np

from sklearn_mgmm._gaussian import _prior
from sklearn_mgmm._gaussian._density import Expectation
from sklearn_mgmm._gaussian._em import extrapolate, run_em
from sklearn_mgmm._gaussian._merge import nearest_partners
from sklearn_mgmm._gaussian._moments import Gaussians
from sklearn_mgmm._runtime import Array
from sklearn_mgmm.tree._criteria import leaf_values, size_value
from sklearn_mgmm.tree._settings import Settings
from sklearn_mgmm.tree._table import EStep

# One or two rows are no cluster: they join another leaf, or are outliers.
LEAST_ROWS = 2.5
# The leaves that each is tried for a merge with.
_N_PARTNERS = 2
# Pruning ends when less than this share of the leaves is left to remove.
_SETTLED = 0.01
# The power and the passes of ``sharpen``, chosen on reconstructions of photographs.
_SHARPNESS = 2.5
_SHARP_PASSES = 6
# A log-likelihood is a sum over columns, so past this many the tolerance grows too.
_TOL_COLUMNS = 10
# The share of each M-step by which EM goes past it. At 1 it would not settle.
_OVERRELAXATION = 0.6


class Mixture(NamedTuple):
    """Leaves, with what the last E-step found of them."""

    statistics: Array  # (n_leaves, d + 1, d + 1)
    prior: _prior.Prior
    earlier: Array  # the part of the statistics that is from rows no longer held
    objective: float = -np.inf  # in nats
    entropy: float = 0.0  # of the labels
    outliers: float = 0.0  # the weight of the rows that no leaf explains
    converged: bool = False

    def leaves(self, noise: Array) -> Gaussians:
        """Take the M-step."""
        return _prior.estimate(_prior.to_groups(self.statistics, noise), self.prior)


class Refiner:
    """EM and pruning on one set of rows. It counts its passes over them."""

    def __init__(self, e_step: EStep, noise: Array, settings: Settings) -> None:
        self.e_step, self.noise, self.settings = e_step, noise, settings
        self.n_passes = 0

    def start(self, statistics: Array, earlier: Array | None = None) -> Mixture:
        """Learn a prior for new leaves."""
        groups = _prior.to_groups(statistics, self.noise)
        prior = _prior.learn(groups, self.settings.covariance_type)
        none = np.zeros((len(statistics), 1, 1))
        return Mixture(statistics, prior, none if earlier is None else earlier)

    def sharpen(self, mixture: Mixture) -> Mixture:
        """Run a few passes with each weighted density raised to a power.

        With far too few leaves for the data, EM turns one into a catch-all for the
        rows that fit no other. Sharper labels at first keep the leaves compact.
        """
        for _ in range(_SHARP_PASSES):
            weights, means, covariances = mixture.leaves(self.noise)
            volumes = np.linalg.slogdet(covariances)[1]
            heights = _SHARPNESS * np.log(weights) + (1 - _SHARPNESS) / 2 * volumes
            # These weights are so large that no row falls to the outliers' background.
            weights = np.exp(np.maximum(heights - heights.max() + 600, -600))
            sharper = Gaussians(weights, means, covariances / _SHARPNESS)
            mixture = self._expect(mixture, sharper)[0]
        return mixture

    def converge(self, mixture: Mixture) -> Mixture:
        """Run EM until a pass raises the objective by less than ``tol`` a row."""
        steps = chain([0.0], repeat(_OVERRELAXATION))

        def m_step(
            last: tuple[Mixture, Gaussians], new: Mixture
        ) -> tuple[Mixture, Gaussians]:
            leaves, step = new.leaves(self.noise), next(steps)
            if step and len(leaves.weights) == len(last[1].weights):
                leaves = extrapolate(last[1], leaves, step)
            return new, leaves

        result = run_em(
            (mixture, mixture.leaves(self.noise)),
            lambda current: self.iterate(*current),
            m_step,
            tol=self.settings.tol * max(len(self.noise) / _TOL_COLUMNS, 1),
            max_iter=self.settings.max_iter,
            verbose=self.settings.verbose > 1,
        )
        return result.expectation._replace(converged=result.converged)

    def prune(self, mixture: Mixture, patience: int) -> Mixture:
        """Remove leaves, with EM in between, and return the best mixture on the way.

        A leaf that bridges clusters has bent its neighbours around it, and looks useful
        until they have moved back. So ``patience`` removals may fail to pay.
        """
        settings = self.settings
        while len(mixture.statistics) > settings.most_leaves:
            mixture = self._remove(mixture)[0]
        best = mixture = self.converge(mixture)
        n_failures = 0
        while (n_leaves := len(mixture.statistics)) > settings.least_leaves:
            mixture, n_paid = self._remove(mixture)
            settled = n_paid <= _SETTLED * n_leaves and n_failures >= patience
            if settled or len(mixture.statistics) == n_leaves:
                break
            mixture = self.converge(mixture)
            enough = len(mixture.statistics) >= settings.least_leaves
            if enough and mixture.objective > best.objective:
                best, n_failures = mixture, 0
            elif (n_failures := n_failures + 1) > patience:
                break
        return best

    def iterate(self, mixture: Mixture, leaves: Gaussians) -> tuple[float, Mixture]:
        """Take an E-step and a step in the prior. Return the objective a row too."""
        settings = self.settings
        mixture, step = self._expect(mixture, leaves)
        groups = _prior.to_groups(mixture.statistics, self.noise)
        prior, scores = _prior.improve(groups, mixture.prior)
        total = groups.counts.sum()
        objective = (
            leaf_values(groups, scores, prior, total, settings)[0].sum()
            + size_value(len(groups.counts), settings)
            + step.entropy * settings.counts_entropy
            + step.rest
            - scores.prior_cost
        )
        return objective / (total + step.outliers), mixture._replace(
            prior=prior,
            objective=objective,
            entropy=step.entropy,
            outliers=step.outliers,
        )

    def _expect(
        self, mixture: Mixture, leaves: Gaussians
    ) -> tuple[Mixture, Expectation]:
        """Take an E-step, and take it again without any leaves that it empties."""
        earlier, total = mixture.earlier, leaves.weights.sum()
        while True:
            self.n_passes += 1
            step = self.e_step(leaves, self.noise, np.empty((len(earlier), 0), np.intp))
            statistics = step.statistics + earlier
            counts = statistics[:, 0, 0]
            alive = (counts >= LEAST_ROWS) | (earlier[:, 0, 0] > 0)
            if (lacking := self.settings.least_leaves - alive.sum()) > 0:
                # A given number of leaves keeps the largest of the small ones.
                needed = np.argsort(np.where(alive, 0, -counts))[:lacking]
                alive[needed] |= counts[needed] >= min(0.5, counts.max())
            if alive.all():
                return mixture._replace(statistics=statistics, earlier=earlier), step
            leaves, earlier = leaves.take(alive), earlier[alive]
            leaves.weights[:] *= total / leaves.weights.sum()

    def _remove(self, mixture: Mixture) -> tuple[Mixture, int]:
        """Remove the leaves that do not pay or are over the limit, or else the weakest.

        A leaf joins its partner or, if that loses more, as for one that bridges two
        clusters, is deleted. Return the mixture, and how many removals paid.
        """
        settings, leaves = self.settings, mixture.leaves(self.noise)
        n_leaves, earlier = len(leaves.weights), mixture.earlier.copy()
        partners = nearest_partners(leaves, _N_PARTNERS)
        first, second = np.arange(n_leaves).repeat(partners.shape[1]), partners.ravel()
        self.n_passes += 1
        step = self.e_step(leaves, self.noise, partners)
        # A trace of the old statistics keeps a leaf that has just emptied from 0 / 0.
        statistics = step.statistics + earlier + 1e-9 * mixture.statistics
        held = earlier[:, 0, 0] > 0

        joined = statistics[first] + statistics[second]
        groups = _prior.to_groups(np.concatenate([statistics, joined]), self.noise)
        scores = _prior.score(groups, mixture.prior)
        total = groups.counts[:n_leaves].sum()
        values, charges = leaf_values(groups, scores, mixture.prior, total, settings)
        by_merging = values[n_leaves:] - values[first] - values[second]
        by_merging -= step.entropies.ravel() * settings.counts_entropy
        by_deleting = np.where(held, -np.inf, charges[:n_leaves] - step.losses)[first]
        gains = np.maximum(by_merging, by_deleting)
        gains += size_value(n_leaves - 1, settings) - size_value(n_leaves, settings)

        alive, free = np.ones(n_leaves, bool), np.ones(n_leaves, bool)
        excess, n_paid = n_leaves - settings.most_leaves, 0
        for rank, index in enumerate(np.argsort(-gains, kind="stable")):
            # Far down the ranking, a removal after the next pass is the better one.
            wanted = (
                alive.all() or gains[index] > 0 or (excess > 0 and rank <= 2 * excess)
            )
            if not wanted or alive.sum() == settings.least_leaves:
                break
            leaf, partner = first[index], second[index]
            if held[leaf] and held[partner] and excess <= 0:
                continue  # Only their rows could show how the two overlap.
            merged = by_merging[index] >= by_deleting[index]
            # Each removal was scored with the leaves around it in place.
            involved = [leaf, partner] if merged else [leaf, *partners[leaf]]
            if free[involved].all():
                statistics[partner] += merged * statistics[leaf]
                earlier[partner] += earlier[leaf]
                alive[leaf], free[involved] = False, False
                excess, n_paid = excess - 1, n_paid + int(gains[index] > 0)
        return self.start(statistics[alive], earlier[alive]), n_paid
