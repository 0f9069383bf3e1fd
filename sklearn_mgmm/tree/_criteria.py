"""What a split gains and what it costs, under each criterion."""

from math import lgamma
from typing import NamedTuple

import numpy as np
from scipy.special import betaln, xlogy

from sklearn_mgmm._gaussian._moments import from_statistics
from sklearn_mgmm._gaussian._niw import fit_and_evidence
from sklearn_mgmm._gaussian._prior import Groups, Prior, Scores
from sklearn_mgmm._runtime import Array

CRITERIA = ("mic", "bayes_factor", "aic")


class Criterion(NamedTuple):
    """What the objective charges for leaves, in nats."""

    name: str  # one of CRITERIA
    penalty: float  # λ
    tol: float  # the nats a row that EM leaves unsettled

    @property
    def counts_entropy(self) -> bool:
        """Whether it scores the mixture's likelihood, not that of labelled rows."""
        return self.name != "bayes_factor"

    def leaf_charges(
        self, groups: Groups, scores: Scores, prior: Prior, total: float
    ) -> Array:
        """Return the charge (n_groups,) for each leaf, in nats.

        Parameters
        ----------
        groups : Groups
            The rows of each leaf.
        scores : Scores
            Their scores under ``prior``.
        prior : Prior
            The prior that the leaves share.
        total : float
            The independent rows of the whole mixture.
        """
        counts = groups.counts
        d = len(prior.scale)
        if self.name == "aic":
            entries = d if prior.family.diagonal_components else d * (d + 1) / 2
            costs = 1 + d + entries * groups.dofs / (groups.dofs + prior.dof)
            known = groups.levels.totals()
            costs += known / (known + prior.levels.totals()) @ (prior.levels.sizes - 1)
        else:
            of_weights = np.log1p(total) - np.log1p(2 * np.pi * counts) / 2
            costs = scores.fit - scores.evidence + of_weights
        # Halving a leaf must gain more than EM leaves unsettled.
        costs -= self.tol * counts * np.log(counts / total) / np.log(2)
        return self.penalty * costs

    def size_value(self, n_leaves: int) -> float:
        """Return the term for the Dirichlet's normaliser and the leaves' orders."""
        if self.name == "aic":
            return 0.0
        return self.penalty * (lgamma(n_leaves) + lgamma(n_leaves + 1))


def component_parameters(n_features: int) -> int:
    """Count the weight, mean and covariance entries of one component."""
    return (n_features + 1) * (n_features + 2) // 2


def score_splits(
    pairs: Array, entropy: Array, noise: Array, criterion: str
) -> tuple[Array, Array]:
    """Return the gain and cost in nats. A split pays if gain > penalty * cost.

    Parameters
    ----------
    pairs : ndarray of shape (n_splits, 2, d + 1, d + 1)
        The statistics of both children, weighted by their responsibilities.
    entropy : ndarray of shape (n_splits,)
        The summed entropy of those responsibilities.
    noise : ndarray of shape (n_splits, d)
        The measurement variances.
    criterion : str
        One of ``CRITERIA``.

    Returns
    -------
    gain, cost : ndarray of shape (n_splits,)
        The cost is before the penalty.
    """
    n_splits = len(pairs)
    # Three blocks of n_splits groups: the parents, the first children, and the second.
    statistics = np.concatenate([pairs.sum(axis=1), pairs[:, 0], pairs[:, 1]])
    groups = from_statistics(statistics, np.tile(noise, (3, 1)))
    groups = groups._replace(weights=statistics[:, 0, 0])
    priors = groups.take(np.tile(np.arange(n_splits), 3))
    fit, evidence = np.reshape(fit_and_evidence(priors, groups), (2, 3, n_splits))
    counts = groups.weights.reshape(3, n_splits)

    label_fit = xlogy(counts[1:], counts[1:] / counts[0]).sum(axis=0)
    labelled_gain = fit[1] + fit[2] + label_fit - fit[0]
    if criterion == "bayes_factor":
        log_factor = evidence[1] + evidence[2] - evidence[0] + betaln(*(counts[1:] + 1))
        return labelled_gain, labelled_gain - log_factor
    # The entropy turns the likelihood of labelled rows into that of the mixture.
    gain = labelled_gain + entropy
    if criterion == "aic":
        return gain, np.full(n_splits, float(component_parameters(noise.shape[1])))
    return gain, (fit - evidence)[1:].sum(axis=0)
