"""The normal-inverse-Wishart model of one Gaussian (Wilson's eq. 34, 35 and 40)."""

import numpy as np
from scipy.special import gammaln

from sklearn_mgmm._gaussian._density import whiten
from sklearn_mgmm._gaussian._moments import Gaussians, pool
from sklearn_mgmm._runtime import Array

# The prior's degrees of freedom less the dimension: the fewest with a finite mean.
EXTRA_DOF = 2


def fit_and_evidence(prior: Gaussians, data: Gaussians) -> tuple[Array, Array]:
    """Return the log-likelihood at the posterior estimate, and the log-evidence.

    Their difference is ln(posterior / prior) at the estimate, whatever the estimate.

    Parameters
    ----------
    prior : Gaussians
        The mean a and scale matrix A of each prior, which counts as one row.
    data : Gaussians
        The moments of each group of rows, with their counts as weights.

    Returns
    -------
    log_likelihood, log_evidence : ndarray of shape (n_groups,)
        In nats.
    """
    counts = data.weights
    n = data.means.shape[1]
    dof = n + EXTRA_DOF
    posterior = pool(data, prior._replace(weights=np.ones_like(counts)))
    inverse, log_det = whiten(posterior.covariances * (counts + 1)[:, None, None])

    gap = data.means - posterior.means
    scatter = data.covariances + gap[:, :, None] * gap[:, None, :]
    distance = (dof + counts) * np.einsum("kij,kij->k", inverse @ scatter, inverse)
    volume = log_det + n * np.log(2 * np.pi / (dof + counts))
    log_likelihood = -0.5 * counts * (volume + distance)

    halves = (dof - np.arange(n)) / 2
    log_evidence = (
        (gammaln(halves + counts[:, None] / 2) - gammaln(halves)).sum(axis=1)
        + 0.5 * (dof * whiten(prior.covariances)[1] - (dof + counts) * log_det)
        - 0.5 * n * (np.log1p(counts) + counts * np.log(np.pi))
    )
    return log_likelihood, log_evidence
