"""Labels from a Student-t mixture, for a given number of groups in a small table.

Told to find K groups with heavy tails, Gaussians often divide the rows into cores and
tails. Student-t components (McLachlan and Peel's EM) divide them by location.
"""

import numpy as np
from scipy.special import logsumexp

from sklearn_mgmm._gaussian import _prior
from sklearn_mgmm._gaussian._density import log_densities, weighted_statistics, whiten
from sklearn_mgmm._gaussian._em import run_em
from sklearn_mgmm._gaussian._moments import Gaussians
from sklearn_mgmm._runtime import Array
from sklearn_mgmm.tree._criteria import component_parameters
from sklearn_mgmm.tree._refinement import Mixture
from sklearn_mgmm.tree._settings import Settings
from sklearn_mgmm.tree._table import Table

# The degrees of freedom of the components, chosen on labelled tables.
_DOF = 6.0


def robust_leaves(table: Table, mixture: Mixture, settings: Settings) -> Mixture:
    """Refit the leaves to Student-t responsibilities, if the rows are better for it.

    The Gaussians' likelihood may fall only by what BIC charges for them, so with many
    rows they stay the best density.
    """
    noise, leaves = table.noise, mixture.leaves(table.noise)
    Z, d = table.completed(leaves, settings.seed), len(noise)

    def gaussian_joint(gaussians: Gaussians) -> Array:
        densities = np.empty((len(gaussians.weights), len(Z)))
        log_densities(Z, gaussians, densities, settings.n_jobs, noise)
        return densities + np.log(gaussians.weights)[:, None]

    density = logsumexp(gaussian_joint(leaves), axis=0)
    weights = table.weights * (density >= table.background.floors(Z))
    total = weights.sum()

    def e_step(
        model: tuple[Gaussians, _prior.Prior],
    ) -> tuple[float, tuple[Array, Array]]:
        shares, _, scales = model[0]
        peaks = np.log(shares) - (whiten(scales)[1] + d * np.log(2 * np.pi)) / 2
        distances = 2 * (peaks[:, None] - gaussian_joint(model[0]))
        joint = peaks[:, None] - (_DOF + d) / 2 * np.log1p(distances / _DOF)
        density = np.logaddexp.reduce(joint)
        proba = weights * np.maximum(np.exp(joint - density), 1e-100)
        return weights @ density / total, (proba, (_DOF + d) / (_DOF + distances))

    def m_step(
        model: tuple[Gaussians, _prior.Prior], expected: tuple[Array, Array]
    ) -> tuple[Gaussians, _prior.Prior]:
        proba, precisions = expected
        statistics = weighted_statistics(Z, proba * precisions, settings.n_jobs)
        statistics *= (proba.sum(axis=1) / statistics[:, 0, 0])[:, None, None]
        groups = _prior.to_groups(statistics, noise)
        prior = _prior.improve(groups, model[1])[0]
        return _prior.estimate(groups, prior), prior

    result = run_em(
        (leaves, mixture.prior),
        e_step,
        m_step,
        tol=settings.tol,
        max_iter=settings.max_iter,
    )
    statistics = weighted_statistics(Z, result.expectation[0], settings.n_jobs)
    prior = _prior.learn(_prior.to_groups(statistics, noise), settings.covariance_type)
    robust = mixture._replace(statistics=statistics, prior=prior)

    before, joint = weights @ density, gaussian_joint(robust.leaves(noise))
    allowance = len(statistics) * component_parameters(d) / 2 * np.log(total)
    affordable = weights @ logsumexp(joint, axis=0) > before - allowance
    all_used = len(np.unique(joint.argmax(axis=0))) == len(statistics)
    return robust if affordable and all_used else mixture
