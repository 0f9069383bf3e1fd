"""EM over the leaves under their shared prior, and pruning back to the best size."""

from typing import NamedTuple

import numpy as np

from sklearn_mgmm._gaussian import _prior
from sklearn_mgmm._gaussian._density import Expectation, Whitened
from sklearn_mgmm._gaussian._merge import nearest_partners
from sklearn_mgmm._gaussian._moments import Gaussians
from sklearn_mgmm._runtime import Array
from sklearn_mgmm.tree._settings import Settings
from sklearn_mgmm.tree._table import Query, RowSource

# One or two rows are no cluster: they join another leaf, or are outliers.
LEAST_ROWS = 2.5
# The leaves that each is tried for a merge with.
_N_PARTNERS = 2
# Pruning ends when less than this share of the leaves is left to remove.
_SETTLED = 0.02
# A log-likelihood is a sum over columns, so ``tol`` is for each this many of them.
_TOL_COLUMNS = 5
# The power and the passes of ``sharpen``, chosen on reconstructions of photographs.
_SHARPNESS = 2.5
_SHARP_PASSES = 6


class Mixture(NamedTuple):
    """Leaves, with what the last E-step found of them."""

    statistics: Array  # (n_leaves, d + 1, d + 1)
    squares: Array  # (n_leaves,), the sum of each leaf's squared sample weights
    prior: _prior.Prior
    # The part of the statistics that is from rows no longer held. If there are no such
    # rows, it is zeros of shape (n_leaves, 1, 1).
    earlier: Array
    objective: float = -np.inf  # in nats
    outliers: float = 0.0  # the weight of the rows that no leaf explains
    converged: bool = False

    @property
    def n_leaves(self) -> int:
        """The number of leaves."""
        return len(self.statistics)

    @property
    def has_earlier(self) -> Array:
        """Which leaves have rows of an earlier batch, known only by statistics."""
        return self.earlier[:, 0, 0] > 0

    def groups(self, noise: Array) -> _prior.Groups:
        """Centre the statistics."""
        return _prior.to_groups(self.statistics, noise, self.squares)

    def leaves(self, noise: Array) -> Whitened:
        """Take the M-step."""
        return Whitened.of(_prior.estimate(self.groups(noise), self.prior))


class Refiner:
    """EM and pruning. It counts its passes over the rows.

    Parameters
    ----------
    noise : ndarray of shape (d,)
        The measurement variances.
    settings : Settings
        The criterion, the limits on the leaves, and when EM stops.
    dof : float
        The leaves are Student-t with these degrees of freedom; Gaussian if infinite.
    """

    def __init__(self, noise: Array, settings: Settings, dof: float = np.inf) -> None:
        self.noise = noise
        self.settings = settings
        self.dof = dof
        self.n_passes = 0

    def start(
        self, statistics: Array, squares: Array, earlier: Array | None = None
    ) -> Mixture:
        """Learn a prior for new leaves.

        ``Mixture`` describes the arrays. By default no rows are from earlier batches.
        """
        groups = _prior.to_groups(statistics, self.noise, squares)
        prior = _prior.learn(groups, self.settings.covariance_type)
        if earlier is None:
            earlier = np.zeros((len(statistics), 1, 1))
        return Mixture(
            statistics=statistics, squares=squares, prior=prior, earlier=earlier
        )

    def refine(self, source: RowSource, mixture: Mixture, patience: int = 0) -> Mixture:
        """Remove leaves, with EM in between, and return the best mixture on the way.

        Removing a leaf that bridges two clusters pays only once EM has moved its
        neighbours. So pruning goes on through ``patience`` removals that do not pay.
        """
        least = self.settings.least_leaves
        while mixture.n_leaves > self.settings.most_leaves:
            mixture, _ = self._remove(source, mixture)
        mixture = self.converge(source, mixture)
        best = mixture
        n_failures = 0
        n_trial = 1  # the fewest leaves to remove at once
        while mixture.n_leaves > least and n_failures <= patience:
            n_before = mixture.n_leaves
            mixture, n_paid = self._remove(source, mixture, n_trial)
            settled = n_paid <= _SETTLED * n_before and n_failures >= patience
            if settled or mixture.n_leaves == n_before:
                break
            mixture = self.converge(source, mixture)
            if mixture.n_leaves >= least and mixture.objective > best.objective:
                best = mixture
                n_failures = 0
                n_trial = max(min(2 * n_trial, mixture.n_leaves // 4), 1)
            elif n_trial > 1:  # Too many went at once.
                mixture = best
                n_trial = 1
            else:
                n_failures += 1
        return best

    def converge(self, source: RowSource, mixture: Mixture) -> Mixture:
        """Run EM until an M-step gains less than ``tol``, and score the result."""
        settings = self.settings
        tol = settings.criterion.tol * max(len(self.noise), 1) / _TOL_COLUMNS
        leaves = mixture.leaves(self.noise)
        prior = mixture.prior
        for _ in range(settings.max_iter):
            mixture, before, step = self._expect(source, mixture, leaves)
            groups = mixture.groups(self.noise)
            leaves = Whitened.of(_prior.estimate(groups, prior))
            prior = _prior.rescale(groups, prior, leaves)
            if prior.dof >= _prior.TIED:  # B is then the covariance itself.
                leaves = Whitened.of(_prior.estimate(groups, prior))
            # Judging by the M-step saves the pass that would measure the gain.
            gain_a_row = _divergence(leaves, before)
            if settings.verbose > 1:
                print(f"Pass {self.n_passes}: a gain of {gain_a_row:.3g} nats a row")
            if gain_a_row < tol:
                break

        gain = _labelled_fit(groups, leaves) - _labelled_fit(groups, before)
        objective = step.log_likelihood + gain + self._earlier_fit(mixture, before)
        if not settings.criterion.counts_entropy:
            objective -= step.entropy
        objective -= self._charge(groups, prior)
        return mixture._replace(
            prior=prior,
            objective=objective,
            outliers=step.outliers,
            converged=gain_a_row < tol,
        )

    def sharpen(self, source: RowSource, mixture: Mixture) -> Mixture:
        """Run a few passes with each weighted density raised to a power.

        With far too few leaves for the data, EM turns one into a catch-all for the
        rows that fit no other. Sharper labels at first keep the leaves compact.
        """
        for _ in range(_SHARP_PASSES):
            leaves = mixture.leaves(self.noise)
            log_weights = _SHARPNESS * np.log(leaves.weights)
            log_weights += (1 - _SHARPNESS) / 2 * leaves.log_dets
            # These weights are so large that no row falls to the outliers' background.
            weights = np.exp(np.maximum(log_weights - log_weights.max() + 600, -600))
            sharper = Gaussians(weights, leaves.means, leaves.covariances / _SHARPNESS)
            mixture, _, _ = self._expect(source, mixture, Whitened.of(sharper))
        return mixture

    def as_gaussians(self, source: RowSource, mixture: Mixture) -> Mixture:
        """Give Student-t leaves the plain moments of their rows."""
        if np.isinf(self.dof):
            return mixture
        leaves = mixture.leaves(self.noise)
        mixture, _, step = self._expect(source, mixture, leaves, moments=True)
        return mixture._replace(outliers=step.outliers)

    def _charge(self, groups: _prior.Groups, prior: _prior.Prior) -> float:
        """Return what the objective charges for the leaves and for their prior."""
        criterion = self.settings.criterion
        scores = _prior.score(groups, prior)
        of_leaves = criterion.leaf_charges(groups, scores, prior, groups.counts.sum())
        of_size = groups.units.mean() * criterion.size_value(len(of_leaves))
        d = len(self.noise)
        of_prior = _prior.prior_cost(groups.dofs, prior.dof, prior.family, d)
        return groups.units @ of_leaves - of_size + float(of_prior)

    def _earlier_fit(self, mixture: Mixture, leaves: Whitened) -> float:
        """Return the log-likelihood of the rows that are no longer held."""
        has_earlier = mixture.has_earlier
        if not has_earlier.any():
            return 0.0
        groups = _prior.to_groups(mixture.earlier[has_earlier], self.noise)
        return _labelled_fit(groups, leaves.take(has_earlier))

    def _expect(
        self,
        source: RowSource,
        mixture: Mixture,
        leaves: Whitened,
        moments: bool = False,
    ) -> tuple[Mixture, Whitened, Expectation]:
        """Take an E-step, and take it again without any leaves that it empties.

        Return the mixture with its new statistics, the leaves that are left, and the
        E-step of those.
        """
        earlier = mixture.earlier
        while True:
            self.n_passes += 1
            no_partners = np.empty((len(earlier), 0), np.intp)
            query = Query(
                leaves=leaves,
                noise=self.noise,
                partners=no_partners,
                dof=self.dof,
                moments=moments,
            )
            step = source.e_step(query)
            statistics = step.statistics + earlier
            squares = step.squares + earlier[:, 0, 0]
            counts = _prior.effective_counts(statistics[:, 0, 0], squares)
            alive = (counts >= LEAST_ROWS) | (earlier[:, 0, 0] > 0)
            n_lacking = self.settings.least_leaves - alive.sum()
            if n_lacking > 0:
                # A given number of leaves keeps the largest of the small ones.
                needed = np.argsort(np.where(alive, 0, -counts))[:n_lacking]
                alive[needed] |= counts[needed] >= min(0.5, counts.max())
            if alive.all():
                mixture = mixture._replace(
                    statistics=statistics, squares=squares, earlier=earlier
                )
                return mixture, leaves, step
            earlier = earlier[alive]
            total = leaves.weights.sum()
            leaves = leaves.take(alive)
            leaves.weights[:] *= total / leaves.weights.sum()

    def _remove(
        self, source: RowSource, mixture: Mixture, n_trial: int = 1
    ) -> tuple[Mixture, int]:
        """Remove the leaves that do not pay or are over the limit, or the weakest.

        A leaf joins its partner or, if that loses more, as for one that bridges two
        clusters, is deleted. At least ``n_trial`` go. Return the mixture, and how
        many removals paid.
        """
        leaves = mixture.leaves(self.noise)
        partners = nearest_partners(leaves, _N_PARTNERS)
        self.n_passes += 1
        query = Query(leaves=leaves, noise=self.noise, partners=partners, dof=self.dof)
        step = source.e_step(query)
        earlier = mixture.earlier.copy()
        # A trace of the old statistics keeps a leaf that has just emptied from 0 / 0.
        statistics = step.statistics + earlier + 1e-9 * mixture.statistics
        squares = step.squares + earlier[:, 0, 0] + 1e-9 * mixture.squares
        has_earlier = mixture.has_earlier
        current = mixture._replace(statistics=statistics, squares=squares)
        by_merging, by_deleting = self._gains(current, partners, step)
        by_deleting[has_earlier] = -np.inf
        # Rounding errors must not choose which leaf of a pair joins the other.
        gains = np.maximum(by_merging, by_deleting[:, None]).round(4)

        alive = np.ones(mixture.n_leaves, bool)
        untouched = np.ones(mixture.n_leaves, bool)
        excess = mixture.n_leaves - self.settings.most_leaves
        n_paid = 0
        for rank, index in enumerate(np.argsort(-gains, axis=None, kind="stable")):
            leaf, column = divmod(index, partners.shape[1])
            partner = partners[leaf, column]
            pays = gains[leaf, column] > 0
            # To meet the limit, only high-ranking removals are made. The rest of the
            # excess waits for the next pass, which scores the leaves anew.
            for_limit = excess > 0 and rank <= 2 * excess
            needed = np.sum(~alive) < n_trial or for_limit
            if not (pays or needed) or alive.sum() == self.settings.least_leaves:
                break
            if has_earlier[leaf] and has_earlier[partner] and excess <= 0:
                continue  # Only their rows could show how the two overlap.
            merged = by_merging[leaf, column] >= by_deleting[leaf]
            # Each removal was scored with the leaves around it in place.
            involved = [leaf, partner] if merged else [leaf, *partners[leaf]]
            if untouched[involved].all():
                if merged:
                    statistics[partner] += statistics[leaf]
                    squares[partner] += squares[leaf]
                    earlier[partner] += earlier[leaf]
                alive[leaf] = False
                untouched[involved] = False
                excess -= 1
                if pays:
                    n_paid += 1
        groups = _prior.to_groups(statistics[alive], self.noise, squares[alive])
        prior, _ = _prior.choose_dof(groups, mixture.prior)
        pruned = Mixture(
            statistics=statistics[alive],
            squares=squares[alive],
            prior=prior,
            earlier=earlier[alive],
        )
        return pruned, n_paid

    def _gains(
        self, mixture: Mixture, partners: Array, step: Expectation
    ) -> tuple[Array, Array]:
        """Return the gains of merging each leaf with each partner, or deleting it.

        The first has the shape of ``partners``, (n_leaves, n_partners), and the second
        (n_leaves,).
        """
        criterion = self.settings.criterion
        n_leaves = mixture.n_leaves
        prior = mixture.prior
        groups = _prior.to_groups(
            _with_pairs(mixture.statistics, partners),
            self.noise,
            _with_pairs(mixture.squares, partners),
        )
        scores = _prior.score(groups, prior)
        n_rows = groups.counts[:n_leaves].sum()
        charges = groups.units * criterion.leaf_charges(groups, scores, prior, n_rows)
        log_shares = np.log(groups.weights / groups.weights[:n_leaves].sum())
        values = groups.units * scores.fit + groups.weights * log_shares - charges

        by_merging = values[n_leaves:].reshape(partners.shape)
        by_merging -= values[:n_leaves, None] + values[partners]
        if criterion.counts_entropy:
            by_merging -= step.entropies
        by_deleting = charges[:n_leaves] - step.losses
        change = criterion.size_value(n_leaves - 1) - criterion.size_value(n_leaves)
        shrinking = change * groups.units[:n_leaves]
        return by_merging + shrinking[:, None], by_deleting + shrinking


def _with_pairs(sums: Array, partners: Array) -> Array:
    """Append, to the sums of each leaf, those of each leaf with each partner.

    ``sums`` is (n_leaves, ...), and the result (n_leaves · (1 + n_partners), ...).
    """
    return np.concatenate([sums, *(sums[:, None] + sums[partners])])


def _divergence(new: Whitened, old: Whitened) -> float:
    """Return the Kullback–Leibler divergence of labelled rows: an M-step's gain."""
    gaps = old.whiteners @ (new.means - old.means)[..., None]
    changes = old.whiteners @ (new.covariances - old.covariances)
    terms = np.einsum("kij,kij->k", changes, old.whiteners) + (gaps**2).sum(axis=(1, 2))
    terms += old.log_dets - new.log_dets
    return new.weights @ (terms / 2 + np.log(new.weights / old.weights))


def _labelled_fit(groups: _prior.Groups, leaves: Whitened) -> float:
    """Return the log-likelihood of groups of rows, each labelled with its leaf."""
    of_rows = groups.units @ _prior.log_likelihoods(groups, leaves)
    return of_rows + groups.weights @ np.log(leaves.weights)
