"""EM over the leaves under their shared prior, and pruning back to the best size."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import rel_entr

from sklearn_mgmm._gaussian import _prior
from sklearn_mgmm._gaussian._categorical import learn_prior
from sklearn_mgmm._gaussian._density import Whitened
from sklearn_mgmm._gaussian._expectation import Expectation, unmarked
from sklearn_mgmm._gaussian._merge import nearest_partners
from sklearn_mgmm._gaussian._moments import Gaussians
from sklearn_mgmm._gaussian._statistics import Statistics
from sklearn_mgmm._runtime import Array
from sklearn_mgmm.tree._criteria import Criterion
from sklearn_mgmm.tree._leaves import Mixture
from sklearn_mgmm.tree._pruning import choose_removals
from sklearn_mgmm.tree._table import Table

# One or two rows are no cluster: they join another leaf, or are outliers.
LEAST_ROWS = 2.5
# The leaves that each is tried for a merge with.
_N_PARTNERS = 2
# Pruning ends when a pass removes no more than this share of the leaves.
_SETTLED = 0.02
# A log-likelihood is a sum over columns, so ``tol`` is for each this many of them.
_TOL_COLUMNS = 5
# The power of ``sharpen``, chosen on reconstructions of photographs.
_SHARPNESS = 2.5


@dataclass
class Refiner:
    """EM and pruning, within a range of sizes. It counts its passes over the rows."""

    criterion: Criterion
    covariance_type: str
    least_leaves: int
    most_leaves: int
    max_iter: int
    verbose: int
    n_passes: int = 0

    def start(
        self,
        table: Table,
        statistics: Statistics,
        dof: float = np.inf,
        earlier: Statistics | None = None,
    ) -> Mixture:
        """Make a leaf of each group that has rows, and learn a prior for them."""
        used = statistics.weights > 0
        statistics = statistics.take(used)
        groups = table.groups(statistics)
        prior = _prior.learn(groups, self.covariance_type)
        return Mixture(
            table=table,
            leaves=_prior.estimate(groups, prior),
            dof=dof,
            prior=prior,
            statistics=statistics,
            earlier=statistics.emptied() if earlier is None else earlier.take(used),
            near=unmarked(len(table.Z), len(statistics)),
        )

    def em(
        self, mixture: Mixture, n_passes: int | None = None, **options: Any
    ) -> Mixture:
        """Run EM until an M-step gains less than ``tol``, and score the result.

        It stops sooner after ``n_passes``. The ``options`` go to the E-step.
        """
        tol = self.criterion.tol * max(mixture.table.Z.shape[1], 1) / _TOL_COLUMNS
        prior = mixture.prior
        for _ in range(min(n_passes or self.max_iter, self.max_iter)):
            mixture, step, _ = self._expect(mixture, **options)
            before = mixture.leaves
            groups = mixture.groups()
            leaves = _prior.estimate(groups, prior)
            prior = _prior.rescale(groups, prior, leaves)
            if prior.dof >= _prior.TIED:  # B is then the covariance itself.
                leaves = _prior.estimate(groups, prior)
            mixture = replace(mixture, leaves=leaves, prior=prior)
            # Judging by the M-step saves the pass that would measure the gain.
            gain_a_row = _divergence(leaves, before)
            if self.verbose > 1:
                print(f"Pass {self.n_passes}: a gain of {gain_a_row:.3g} nats a row")
            if gain_a_row < tol:
                break

        gain = _labelled_fit(groups, leaves) - _labelled_fit(groups, before)
        objective = step.log_likelihood + gain - self._charge(groups, prior)
        has_earlier = mixture.earlier.weights > 0
        if has_earlier.any():
            earlier = mixture.table.groups(mixture.earlier.take(has_earlier))
            objective += _labelled_fit(earlier, before.take(has_earlier))
        if not self.criterion.counts_entropy:
            objective -= step.entropy
        return replace(mixture, objective=objective, converged=gain_a_row < tol)

    def prune(self, mixture: Mixture, most: int) -> Mixture:
        """Remove the leaves that do not pay, and then the weakest down to ``most``.

        Each pass scores the leaves anew, and is a step of EM too.
        """
        while mixture.n_leaves > self.least_leaves:
            mixture, step, partners = self._expect(mixture, _N_PARTNERS)
            if mixture.n_leaves <= self.least_leaves:
                break
            members = choose_removals(
                mixture, step, partners, self.criterion, self.least_leaves, most
            )
            statistics = mixture.statistics.pool(members)
            groups = mixture.table.groups(statistics)
            prior, _ = _prior.choose_dof(groups, mixture.prior)
            prior = prior._replace(levels=learn_prior(groups.levels))
            near = np.ascontiguousarray((members @ mixture.near.T).T)
            # The rows of a deleted leaf must look for another among them all.
            near[mixture.near[:, members.sum(axis=0) == 0].any(axis=1)] = False
            n_left, n_before = members.shape
            mixture = replace(
                mixture,
                leaves=_prior.estimate(groups, prior),
                prior=prior,
                statistics=statistics,
                earlier=mixture.earlier.pool(members),
                near=near,
            )
            if (1 - _SETTLED) * n_before <= n_left <= most:
                break
        return mixture

    def sharpen(self, mixture: Mixture, n_passes: int) -> Mixture:
        """Run EM with each weighted density raised to a power.

        With far too few leaves for the data, EM turns one into a catch-all for the
        rows that fit no other. Sharper labels at first keep the leaves compact.
        """
        for _ in range(n_passes):
            leaves = mixture.leaves
            log_weights = _SHARPNESS * np.log(leaves.weights)
            log_weights += (1 - _SHARPNESS) / 2 * leaves.log_dets
            # These weights are so large that no row falls to the outliers' background.
            weights = np.exp(np.maximum(log_weights - log_weights.max() + 600, -600))
            sharper = Gaussians(weights, leaves.means, leaves.covariances / _SHARPNESS)
            levels = leaves.levels.holding(leaves.levels.table**_SHARPNESS)
            mixture = replace(mixture, leaves=Whitened.of(sharper, levels))
            mixture, _, _ = self._expect(mixture)
            estimates = _prior.estimate(mixture.groups(), mixture.prior)
            mixture = replace(mixture, leaves=estimates)
        return mixture.on(mixture.table)

    def as_gaussians(self, mixture: Mixture) -> Mixture:
        """Give Student-t leaves the plain moments of their rows."""
        if np.isinf(mixture.dof):
            return mixture
        mixture, _, _ = self._expect(mixture, plain=True)
        gaussians = self.start(mixture.table, mixture.statistics)
        return replace(
            gaussians, outliers=mixture.outliers, converged=mixture.converged
        )

    def _charge(self, groups: _prior.Groups, prior: _prior.Prior) -> float:
        """Return what the objective charges for the leaves and for their prior."""
        criterion = self.criterion
        scores = _prior.score(groups, prior)
        of_leaves = criterion.leaf_charges(groups, scores, prior, groups.counts.sum())
        of_size = groups.units.mean() * criterion.size_value(len(of_leaves))
        d = len(prior.scale)
        of_prior = _prior.prior_cost(groups.dofs, prior.dof, prior.family, d)
        return groups.units @ of_leaves - of_size + float(of_prior)

    def _expect(
        self, mixture: Mixture, n_partners: int = 0, **options: Any
    ) -> tuple[Mixture, Expectation, Array]:
        """Take an E-step, and take it again without any leaves that it empties.

        Every E-step comes through here, so no M-step or score meets an empty leaf.
        Return the mixture with its new statistics, the E-step, and each leaf's
        partners (n_leaves, n_partners) in it.
        """
        while True:
            self.n_passes += 1
            partners = nearest_partners(mixture.leaves, n_partners)
            near = mixture.near.copy()
            step = mixture.table.e_step(
                mixture.factors(), near=near, partners=partners, **options
            )
            statistics = step.statistics + mixture.earlier
            mixture = replace(
                mixture, statistics=statistics, near=near, outliers=step.outliers
            )
            counts = statistics.counts()
            alive = (counts >= LEAST_ROWS) | (mixture.earlier.weights > 0)
            n_lacking = self.least_leaves - alive.sum()
            if n_lacking > 0:
                # A given number of leaves keeps the largest of the small ones.
                needed = np.argsort(np.where(alive, 0, -counts))[:n_lacking]
                alive[needed] |= counts[needed] >= min(0.5, counts.max())
            if alive.all():
                return mixture, step, partners
            mixture = mixture.take(alive)


def _divergence(new: Whitened, old: Whitened) -> float:
    """Return the Kullback–Leibler divergence of labelled rows: an M-step's gain."""
    gaps = old.whiteners @ (new.means - old.means)[..., None]
    changes = old.whiteners @ (new.covariances - old.covariances)
    terms = np.einsum("kij,kij->k", changes, old.whiteners) + (gaps**2).sum(axis=(1, 2))
    terms += old.log_dets - new.log_dets
    terms += 2 * rel_entr(new.levels.table, old.levels.table).sum(axis=1)
    return new.weights @ (terms / 2 + np.log(new.weights / old.weights))


def _labelled_fit(groups: _prior.Groups, leaves: Whitened) -> float:
    """Return the log-likelihood of groups of rows, each labelled with its leaf."""
    of_rows = groups.units @ _prior.log_likelihoods(groups, leaves)
    return of_rows + groups.weights @ np.log(leaves.weights)
