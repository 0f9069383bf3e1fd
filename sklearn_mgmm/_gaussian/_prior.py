"""A covariance prior that the components share, learnt by raising their evidence.

Σ_k ~ inverse-Wishart(ν, νB). A large ν ties every covariance to B, and a small one
leaves them free. The means have a flat prior, as dense as a standard normal is on
average. ``docs/maths_tree.md`` derives the formulas.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import gammaln

from sklearn_mgmm._gaussian._density import whiten
from sklearn_mgmm._gaussian._moments import Gaussians, from_statistics
from sklearn_mgmm._runtime import Array

# The degrees of freedom that stand for infinity.
TIED = 1e9
# The values tried for ν, less the d - 1 that a proper Wishart distribution needs.
_DOF_GRID = np.append(2.0 ** np.arange(13), TIED)


class Family(NamedTuple):
    """The priors among which one is learnt."""

    diagonal_scale: bool
    diagonal_components: bool  # Each variance then has an inverse-gamma prior.
    dof_grid: Array


FAMILIES = {
    "diag": [Family(True, True, _DOF_GRID[:-1])],
    "full": [Family(True, False, _DOF_GRID[:1])],
    "tied": [Family(False, False, _DOF_GRID[-1:])],
    "auto": [
        Family(True, True, _DOF_GRID),
        Family(True, False, _DOF_GRID[:-1]),
        Family(False, False, _DOF_GRID),
    ],
}


class Prior(NamedTuple):
    """One inverse-Wishart prior."""

    scale: Array  # B, of shape (d, d)
    dof: float  # ν
    family: Family


class Groups(NamedTuple):
    """Groups of rows, as the prior sees them."""

    counts: Array  # (n_groups,)
    dofs: Array  # (n_groups,), what is left of each count once the mean is known
    means: Array  # (n_groups, d)
    scatters: Array  # (n_groups, d, d), with the measurement variance


class Scores(NamedTuple):
    """How well a prior explains some groups."""

    fit: Array  # (n_groups,), the log-likelihood at the posterior estimate
    evidence: Array  # (n_groups,), the log marginal likelihood
    prior_cost: float  # BIC's charge for the entries of B


def to_groups(statistics: Array, noise: Array) -> Groups:
    """Centre sufficient statistics. Every count must be positive."""
    counts = statistics[:, 0, 0]
    _, means, covariances = from_statistics(statistics, noise)
    dofs = np.maximum(counts - 1, counts / 2)
    return Groups(counts, dofs, means, covariances * counts[:, None, None])


def estimate(groups: Groups, prior: Prior) -> Gaussians:
    """Take the M-step: each covariance is the inverse of its expected precision."""
    scatters = groups.scatters
    if prior.family.diagonal_components:
        scatters = scatters * np.eye(len(prior.scale))
    dofs = groups.dofs[:, None, None]
    departures = (scatters - dofs * prior.scale) / (prior.dof + dofs)
    covariances = prior.scale + (prior.dof < TIED) * departures
    return Gaussians(groups.counts / groups.counts.sum(), groups.means, covariances)


def score(groups: Groups, prior: Prior) -> Scores:
    """Score groups under a fixed prior."""
    root, values, _ = _spectrum(groups, prior)
    return _best_dof(groups, root, values, prior.family, np.array([prior.dof]))[1]


def improve(groups: Groups, prior: Prior) -> tuple[Prior, Scores]:
    """Choose ν, score the groups there, and take one fixed-point step in B."""
    family = prior.family
    root, values, vectors = _spectrum(groups, prior)
    grid = family.dof_grid + _offsets(family, len(root)).max(initial=0)
    dof, scores = _best_dof(groups, root, values, family, grid)

    # At the optimum, these two sums over the groups are equal.
    shrink = 1 / (dof + values)
    seen, expected = values * shrink, groups.dofs[:, None] * shrink
    if vectors is None:
        scale = prior.scale * (seen.sum(axis=0) / expected.sum(axis=0))
    else:
        weighted = vectors * np.array([seen, expected])[:, :, None]
        seen, expected = (weighted @ vectors.swapaxes(1, 2)).sum(axis=1)
        if family.diagonal_scale:
            scale = prior.scale * (seen.diagonal() / expected.diagonal())
        else:
            stretch, axes = np.linalg.eigh(expected)
            half = root @ (axes / np.sqrt(stretch)) @ axes.T
            scale = half @ seen @ half.T
            scale = (scale + scale.T) / 2
    return Prior(scale, dof, family), scores


def learn(groups: Groups, covariance_type: str, n_steps: int = 2) -> Prior:
    """Return the prior of that type with the most evidence, less its own cost."""
    n_rows = groups.dofs.sum()
    pooled = groups.scatters.sum(axis=0) / n_rows
    best, highest = None, -np.inf
    for family in FAMILIES[covariance_type]:
        # With few rows a column, a full B overfits by more than BIC charges for it.
        if best is not None and not family.diagonal_scale and n_rows < 2 * len(pooled):
            continue
        scale = np.diag(pooled.diagonal()) if family.diagonal_scale else pooled
        prior = Prior(scale, TIED, family)
        for _ in range(n_steps):
            prior, scores = improve(groups, prior)
        value = scores.evidence.sum() - scores.prior_cost
        # The simpler family wins what only rounding would decide.
        if best is None or value > highest + 1e-3:
            best, highest = prior, value
    assert best is not None
    return best


def _offsets(family: Family, n_features: int) -> Array:
    """Return the shifts of the multivariate gamma function's arguments."""
    return np.arange(n_features) * (not family.diagonal_components)


def _spectrum(groups: Groups, prior: Prior) -> tuple[Array, Array, Array | None]:
    """Return B's Cholesky factor, and the eigensystem of each scatter relative to B."""
    if prior.family.diagonal_components:
        variances = groups.scatters.diagonal(axis1=1, axis2=2)
        return np.sqrt(prior.scale), variances / prior.scale.diagonal(), None
    root, inverse = np.linalg.cholesky(prior.scale), whiten(prior.scale)[0]
    values, vectors = np.linalg.eigh(inverse @ groups.scatters @ inverse.T)
    return root, np.maximum(values, 1e-15 * values[:, -1:]), vectors


def _best_dof(
    groups: Groups, root: Array, values: Array, family: Family, grid: Array
) -> tuple[float, Scores]:
    """Return the best ν of a grid, and the scores there."""
    d, nu, n = len(root), grid[:, None], groups.dofs
    volume = 2 * np.log(root.diagonal()).sum() + d * np.log(np.pi)
    halves = (nu[..., None] - _offsets(family, d)) / 2
    evidence = (
        (gammaln(halves + n[:, None] / 2) - gammaln(halves)).sum(axis=2)
        - (nu + n) / 2 * np.log1p(values / nu[..., None]).sum(axis=2)
        - n / 2 * (volume + d * np.log(nu))
    )
    worth = nu * n / (nu + n)  # the rows that each group gives to B
    n_entries = d if family.diagonal_scale else d * (d + 1) / 2
    cost = n_entries / 2 * np.log1p(worth.sum(axis=1))
    best = (evidence.sum(axis=1) - cost).argmax()

    dof, counts = grid[best], groups.counts
    of_means = d / 2 * np.log(2 * np.pi * np.e * np.maximum(counts, 1))
    variances = (dof + values) / (dof + n[:, None])
    fit = counts * (volume + np.log(2 * variances).sum(axis=1))
    fit += (values / variances).sum(axis=1)
    return dof, Scores(-fit / 2, evidence[best] - of_means, cost[best])
