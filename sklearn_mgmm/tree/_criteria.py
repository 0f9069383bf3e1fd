"""What a split gains and what it costs, under each criterion."""

from math import lgamma

import numpy as np
from scipy.special import betaln, xlogy

from sklearn_mgmm._gaussian._moments import from_statistics
from sklearn_mgmm._gaussian._niw import assess
from sklearn_mgmm._gaussian._prior import Groups, Prior, Scores
from sklearn_mgmm._runtime import Array
from sklearn_mgmm.tree._settings import Settings

CRITERIA = ("mic", "bayes_factor", "aic")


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
    """
    n_splits = len(pairs)
    statistics = np.concatenate([pairs.sum(axis=1), pairs[:, 0], pairs[:, 1]])
    groups = from_statistics(statistics, np.tile(noise, (3, 1)))._replace(
        weights=statistics[:, 0, 0]
    )
    priors = groups.take(np.tile(np.arange(n_splits), 3))
    fit, evidence = np.reshape(assess(priors, groups), (2, 3, n_splits))
    counts = groups.weights.reshape(3, n_splits)

    labels = xlogy(counts[1:], counts[1:] / counts[0]).sum(axis=0)
    labelled_gain = fit[1] + fit[2] + labels - fit[0]
    if criterion == "bayes_factor":
        log_factor = evidence[1] + evidence[2] - evidence[0] + betaln(*(counts[1:] + 1))
        return labelled_gain, labelled_gain - log_factor
    # The entropy turns the likelihood of labelled rows into that of the mixture.
    gain = labelled_gain + entropy
    if criterion == "aic":
        return gain, np.full(n_splits, float(component_parameters(noise.shape[1])))
    return gain, (fit - evidence)[1:].sum(axis=0)


def leaf_charges(
    groups: Groups, scores: Scores, prior: Prior, total: float, settings: Settings
) -> Array:
    """Return what the objective charges for each leaf, in nats."""
    counts = groups.counts
    d = len(prior.scale)
    log_shares = np.log(counts / total)
    if settings.criterion == "aic":
        entries = d if prior.family.diagonal_components else d * (d + 1) / 2
        costs = 1 + d + entries * groups.dofs / (groups.dofs + prior.dof)
    else:
        of_weights = np.log1p(total) - np.log1p(2 * np.pi * counts) / 2
        costs = scores.fit - scores.evidence + of_weights
    # EM leaves tol nats a row unsettled, so halving a leaf must gain more than that.
    costs -= settings.tol * counts * log_shares / np.log(2)
    return settings.split_penalty * costs


def size_value(n_leaves: int, settings: Settings) -> float:
    """Return the term for the Dirichlet's normaliser and the orders of the leaves."""
    if settings.criterion == "aic":
        return 0.0
    return settings.split_penalty * (lgamma(n_leaves) + lgamma(n_leaves + 1))
