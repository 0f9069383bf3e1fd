"""What a split gains and what it costs, under each criterion."""

import numpy as np
from scipy.special import betaln, xlogy

from sklearn_mgmm._gaussian._moments import from_statistics
from sklearn_mgmm._gaussian._niw import assess
from sklearn_mgmm._runtime import Array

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
        The sums of both children, weighted by their responsibilities.
    entropy : ndarray of shape (n_splits,)
        The summed entropy of those responsibilities.
    noise : ndarray of shape (d,)
        The measurement variances.
    criterion : str
        One of ``CRITERIA``.
    """
    gain, costs = _score(pairs, entropy, noise, criterion)
    return gain, costs.sum(axis=0)


def score_leaves(
    pairs: Array, entropy: Array, noise: Array, criterion: str, tol: float
) -> tuple[Array, Array]:
    """Return the gain and cost of keeping each pair apart, for refinement.

    MIC charges a split for both children, though one only replaces the parent. Here
    the extra leaf pays for one: the dearer, and at least two nats a parameter, or a
    handful of rows could afford it. EM leaves ``tol`` nats a row unsettled, so a gain
    that small is no evidence either.
    """
    gain, costs = _score(pairs, entropy, noise, criterion)
    least = 2 * component_parameters(len(noise)) if criterion == "mic" else -np.inf
    return gain, costs.max(axis=0, initial=least) + tol * pairs[..., 0, 0].sum(axis=1)


def _score(
    pairs: Array, entropy: Array, noise: Array, criterion: str
) -> tuple[Array, Array]:
    """Return the gains, and the costs with a row for each child if they are apart."""
    n_splits = len(pairs)
    sums = np.concatenate([pairs.sum(axis=1), pairs[:, 0], pairs[:, 1]])
    groups = from_statistics(sums, noise)._replace(weights=sums[:, 0, 0])
    priors = groups.take(np.tile(np.arange(n_splits), 3))
    fit, evidence = np.reshape(assess(priors, groups), (2, 3, n_splits))
    counts = groups.weights.reshape(3, n_splits)

    labels = xlogy(counts[1:], counts[1:] / counts[0]).sum(axis=0)
    labelled_gain = fit[1] + fit[2] + labels - fit[0]
    if criterion == "bayes_factor":
        log_factor = evidence[1] + evidence[2] - evidence[0] + betaln(*(counts[1:] + 1))
        return labelled_gain, (labelled_gain - log_factor)[None]
    # The entropy turns the likelihood of labelled rows into that of the mixture.
    gain = labelled_gain + entropy
    if criterion == "aic":
        return gain, np.full((1, n_splits), float(component_parameters(len(noise))))
    return gain, (fit - evidence)[1:]
