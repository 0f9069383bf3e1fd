"""A covariance prior that the components share, learnt by raising their evidence.

Σ_k ~ inverse-Wishart(ν, νB). A large ν ties every covariance to B, and a small one
leaves them free. The means have a flat prior, as dense as a standard normal is on
average. ``docs/maths_tree.md`` derives the formulas.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import gammaln

from sklearn_mgmm._gaussian._categorical import Levels, learn_prior, log_evidence
from sklearn_mgmm._gaussian._density import Whitened, whiten
from sklearn_mgmm._gaussian._gaps import LOG_2_PI
from sklearn_mgmm._gaussian._moments import Gaussians
from sklearn_mgmm._runtime import Array

# The degrees of freedom that stand for infinity.
TIED = 1e9
# The values tried for ν, less the d - 1 that a proper Wishart distribution needs.
_DOF_GRID = np.append(2.0 ** np.arange(13), TIED)
# One step shrinks B by no more than this, or rounding could make it singular.
_LEAST_STEP = 1e-3


class Family(NamedTuple):
    """The priors among which one is learnt."""

    diagonal_scale: bool
    diagonal_components: bool  # Each variance then has an inverse-gamma prior.
    dof_grid: Array


FAMILIES = {
    "diag": [
        Family(diagonal_scale=True, diagonal_components=True, dof_grid=_DOF_GRID[:-1])
    ],
    "full": [
        Family(diagonal_scale=True, diagonal_components=False, dof_grid=_DOF_GRID[:1])
    ],
    "tied": [
        Family(diagonal_scale=False, diagonal_components=False, dof_grid=_DOF_GRID[-1:])
    ],
    "auto": [  # the simplest first
        Family(diagonal_scale=True, diagonal_components=True, dof_grid=_DOF_GRID),
        Family(diagonal_scale=True, diagonal_components=False, dof_grid=_DOF_GRID[:-1]),
        Family(diagonal_scale=False, diagonal_components=False, dof_grid=_DOF_GRID),
    ],
}
COVARIANCE_TYPES = set(FAMILIES)
FAMILIES["correlated"] = FAMILIES["auto"][2:]


class Prior(NamedTuple):
    """An inverse-Wishart prior, and a Dirichlet for each categorical column."""

    scale: Array  # B, of shape (d, d)
    dof: float  # ν
    family: Family
    levels: Levels = Levels.none(1)  # pseudo-counts


class Groups(NamedTuple):
    """Groups of rows, as the prior sees them."""

    weights: Array  # (n_groups,), the sum of each group's sample weights
    counts: Array  # (n_groups,), the independent rows that it is worth
    dofs: Array  # (n_groups,), what is left of each count once the mean is known
    means: Array  # (n_groups, d)
    scatters: Array  # (n_groups, d, d), with the measurement variance
    levels: Levels  # the independent rows that have each

    @property
    def units(self) -> Array:
        """The weight of one independent row of each group."""
        return self.weights / self.counts


class Scores(NamedTuple):
    """How well a prior explains some groups."""

    fit: Array  # (n_groups,), the log-likelihood at the posterior estimate
    evidence: Array  # (n_groups,), the log marginal likelihood


def estimate(groups: Groups, prior: Prior) -> Whitened:
    """Take the M-step: each covariance is the inverse of its expected precision."""
    scatters = groups.scatters
    if prior.family.diagonal_components:
        scatters = scatters * np.eye(len(prior.scale))
    if prior.dof < TIED:
        covariances = scatters + prior.dof * prior.scale
        covariances /= (prior.dof + groups.dofs)[:, None, None]
    else:
        covariances = np.repeat(prior.scale[None], len(scatters), axis=0)
    shares = groups.weights / groups.weights.sum()
    levels = groups.levels.posterior(prior.levels)
    return Whitened.of(Gaussians(shares, groups.means, covariances), levels)


def _tie(groups: Groups, prior: Prior) -> Prior:
    """Return the prior of that family that gives every group the pooled covariance."""
    pooled = groups.scatters.sum(axis=0) / groups.dofs.sum()
    scale = np.diag(pooled.diagonal()) if prior.family.diagonal_scale else pooled
    return prior._replace(scale=scale, dof=TIED)


def log_likelihoods(groups: Groups, leaves: Whitened) -> Array:
    """Return the log-likelihood (n_groups,) of each group under its own leaf."""
    return _gaussian_fit(groups, leaves) + _categorical_fit(groups, leaves)


def _categorical_fit(groups: Groups, leaves: Whitened) -> Array:
    return np.einsum("kl,kl->k", groups.levels.table, np.log(leaves.levels.table))


def _gaussian_fit(groups: Groups, gaussians: Whitened) -> Array:
    whiteners = gaussians.whiteners
    gaps = whiteners @ (groups.means - gaussians.means)[..., None]
    per_row = gaussians.log_dets + (gaps**2 + LOG_2_PI).sum(axis=(1, 2))
    spreads = np.einsum("kij,kij->k", whiteners @ groups.scatters, whiteners)
    return -(groups.counts * per_row + spreads) / 2


def score(groups: Groups, prior: Prior) -> Scores:
    """Score groups under a fixed prior."""
    estimates = estimate(groups, prior)
    fit = _gaussian_fit(groups, estimates)
    d = len(prior.scale)
    nu = prior.dof
    n = groups.dofs
    log_det = whiten(prior.scale)[1]
    if nu < TIED:
        log_ratios = estimates.log_dets - log_det + d * np.log1p(n / nu)
        evidence = _evidence(n, nu, log_det, log_ratios, _offsets(prior.family, d))
    else:
        evidence = fit + (groups.counts - n) * (log_det + d * LOG_2_PI) / 2
    of_means = d / 2 * (LOG_2_PI + 1 + np.log(np.maximum(groups.counts, 1)))
    evidence += log_evidence(groups.levels, prior.levels).sum(axis=1)
    return Scores(
        fit=fit + _categorical_fit(groups, estimates), evidence=evidence - of_means
    )


def prior_cost(dofs: Array, dof: Array | float, family: Family, d: int) -> Array:
    """Return BIC's charge for the entries of B: a scalar, or one for each ν.

    Parameters
    ----------
    dofs : ndarray of shape (n_groups,)
        The degrees of freedom of the groups.
    dof : float or ndarray of shape (n_values, 1)
        ν.
    family : Family
        It says whether B is diagonal.
    d : int
        The number of columns.
    """
    worth = dof * dofs / (dof + dofs)  # the rows that each group gives to B
    n_entries = d if family.diagonal_scale else d * (d + 1) / 2
    return n_entries / 2 * np.log1p(worth.sum(axis=-1))


def rescale(groups: Groups, prior: Prior, estimates: Whitened) -> Prior:
    """Take one fixed-point step in B, given the covariances that it leads to.

    With Aₖ = νB + Tₖ, the evidence is greatest where Σ (B⁻¹ − ν Aₖ⁻¹) = Σ nₖ Aₖ⁻¹. The
    step multiplies B by the ratio of those two sums.
    """
    if prior.dof >= TIED:
        return _tie(groups, prior)
    shares = np.array([np.full(len(groups.dofs), prior.dof), groups.dofs])
    shares /= prior.dof + groups.dofs
    if prior.family.diagonal_scale:
        inverses = (estimates.whiteners**2).sum(axis=1) * prior.scale.diagonal()
        unseen, expected = shares @ inverses
        ratios = np.maximum((len(inverses) - unseen) / expected, _LEAST_STEP)
        return prior._replace(scale=prior.scale * ratios)

    # The same ratio for matrices, in the coordinates in which B is the identity.
    root = np.linalg.cholesky(prior.scale)
    relative = estimates.whiteners @ root
    unseen, expected = np.tensordot(shares, relative.swapaxes(1, 2) @ relative, 1)
    seen = len(relative) * np.eye(len(root)) - unseen
    eigenvalues, axes = np.linalg.eigh(expected)
    inverse_root = (axes / np.sqrt(eigenvalues)) @ axes.T
    ratios, axes = np.linalg.eigh(inverse_root @ seen @ inverse_root)
    half = root @ (axes * np.sqrt(np.maximum(ratios, _LEAST_STEP)))
    return prior._replace(scale=half @ half.T)


def choose_dof(groups: Groups, prior: Prior) -> tuple[Prior, float]:
    """Choose ν from the family's grid.

    Also return the evidence, less the prior's own cost, and up to a term that no
    prior changes.
    """
    family = prior.family
    d = len(prior.scale)
    inverse, log_det = whiten(prior.scale)
    if family.diagonal_components:
        values = groups.scatters.diagonal(axis1=1, axis2=2) / prior.scale.diagonal()
    else:
        values = np.linalg.eigvalsh(inverse @ groups.scatters @ inverse.T).clip(0)
    offsets = _offsets(family, d)
    grid = (family.dof_grid + offsets.max(initial=0))[:, None]
    log_ratios = np.log1p(values / grid[..., None]).sum(axis=2)
    totals = _evidence(groups.dofs, grid, log_det, log_ratios, offsets).sum(axis=1)
    totals -= prior_cost(groups.dofs, grid, family, d)
    return prior._replace(dof=float(grid[totals.argmax(), 0])), totals.max()


def learn(groups: Groups, covariance_type: str, last: Prior | None = None) -> Prior:
    """Return the prior of that type with the most evidence, less its own cost.

    Each family takes a step from the pooled covariance, or from ``last`` if that is of
    the family. It takes more while B falls steeply, as it does beside a wild group.
    """
    first, *others = FAMILIES[covariance_type]
    # With few rows a column, a full B overfits by more than BIC charges for it.
    few_rows = groups.dofs.sum() < 2 * groups.means.shape[1]
    others = [family for family in others if family.diagonal_scale or not few_rows]

    levels = learn_prior(groups.levels)

    def fit(family: Family) -> tuple[Prior, float]:
        if last is not None and last.family is family:
            prior = last._replace(levels=levels)
        else:
            pooled = _tie(groups, Prior(np.empty(0), TIED, family, levels))
            prior, _ = choose_dof(groups, pooled)
        while True:
            before = prior.scale.diagonal()
            prior = rescale(groups, prior, estimate(groups, prior))
            if (prior.scale.diagonal() > 10 * _LEAST_STEP * before).all():
                return choose_dof(groups, prior)

    best, highest = fit(first)
    for prior, value in map(fit, others):
        # The simpler family wins what only rounding would decide.
        if value > highest + 1e-3:
            best = prior
            highest = value
    return best


def _offsets(family: Family, n_features: int) -> Array:
    """Return the shifts (n_features,) of the multivariate gamma's arguments."""
    if family.diagonal_components:
        return np.zeros(n_features)
    return np.arange(n_features)


def _evidence(
    n: Array, nu: Array | float, log_det: Array, log_ratios: Array, offsets: Array
) -> Array:
    """Return the log-evidence of scatters T with n degrees of freedom.

    ``log_det`` is ln|B|, and ``log_ratios`` holds each ln|I + (νB)⁻¹T|.

    ``n`` is (n_groups,). For one ν, ``log_ratios`` and the result are (n_groups,) too.
    For ``nu`` of shape (n_values, 1), they are (n_values, n_groups).
    """
    halves = (np.expand_dims(nu, -1) - offsets) / 2
    gammas = (gammaln(halves + n[:, None] / 2) - gammaln(halves)).sum(axis=-1)
    volume = log_det + len(offsets) * np.log(np.pi * nu)
    return gammas - (nu + n) / 2 * log_ratios - n / 2 * volume
