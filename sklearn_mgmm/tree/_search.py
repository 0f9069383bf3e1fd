"""The search for the best leaves: propose, refine, and keep the better.

It runs on a sample, and then goes on from there with ever more rows.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from sklearn.cluster import KMeans

from sklearn_mgmm._gaussian._density import (
    classify,
    factorize,
    posterior,
)
from sklearn_mgmm._labels import group_order
from sklearn_mgmm._runtime import Array
from sklearn_mgmm.tree import _proposals
from sklearn_mgmm.tree._criteria import component_parameters
from sklearn_mgmm.tree._proposals import Division, Proposal, extend, split
from sklearn_mgmm.tree._refinement import LEAST_ROWS, Mixture, Refiner
from sklearn_mgmm.tree._settings import Settings
from sklearn_mgmm.tree._table import Table

# The first sample has this many rows, or enough for each leaf of a set limit. A given
# number of groups gets fewer each, as it has more rounds. Later samples grow eightfold.
_FIRST_ROWS = 8192
_ROWS_PER_LEAF = 400
_ROWS_PER_GROUP = 100
_GROWTH = 8
# A sample is taken only if the table is this many times as large.
_LEAST_SAVING = 3
# The leaves are split again while a round gains this many nats for each row and each
# parameter of a leaf, which is in proportion to what a round costs.
_LEAST_GAIN = 2e-3
# Two starts that end this close, in nats a row, have found the same leaves.
_SAME = 2e-3
# The degrees of freedom of Student-t leaves, chosen on labelled tables.
_DOF = 6.0


class Found(NamedTuple):
    """The result of a search."""

    mixture: Mixture
    groups: Array  # (n_rows,), equal for rows that lie near each other


def search(table: Table, refiner: Refiner) -> Found:
    """Find the leaves with the highest objective. This sets ``refiner.dof``."""
    settings = refiner.settings
    rng = np.random.default_rng(settings.seed)
    samples = _samples(table, settings)
    first = next(samples)
    # The columns are centred, so a gap starts at its column's centre.
    filled = replace(first, Z=np.nan_to_num(first.Z))
    root = Division.of(filled, np.zeros(len(first.Z), np.intp))
    mixture = refiner.start(root.statistics, root.squares)
    best = Found(refiner.converge(first, mixture), root.groups)

    if settings.number_is_given:  # The number of leaves is given.
        best = _given_number(first, best.mixture, refiner, rng)
    else:
        proposals = [extend, split, _proposals.restart, _proposals.fine_kmeans]
        best = _best_of(proposals, first, best.mixture, refiner, rng, patience=1)

    n_before = 1
    for sample in samples:
        mixture = best.mixture
        if mixture.n_leaves == settings.most_leaves:
            best = _carry_over(sample, mixture, refiner, rng)
            complete = best.mixture.n_leaves == settings.most_leaves
            if complete and best.mixture.outliers < LEAST_ROWS:
                continue
        # Forced splits are costly, and of no use once more rows bring no more leaves.
        growing = n_before < mixture.n_leaves < settings.most_leaves
        proposals = [extend, split] if growing else [extend]
        best = _best_of(proposals, sample, best.mixture, refiner, rng, patience=0)
        n_before = mixture.n_leaves
    return best


def _samples(table: Table, settings: Settings) -> Iterator[Table]:
    """Yield ever larger samples, and last the table itself."""
    size = _FIRST_ROWS
    if not settings.limit_is_default:
        per_leaf = _ROWS_PER_GROUP if settings.number_is_given else _ROWS_PER_LEAF
        size = max(size, per_leaf * settings.most_leaves)
    while _LEAST_SAVING * size < len(table.Z):
        yield table.sample(size)
        size *= _GROWTH
    yield table


def _best_of(
    proposals: Sequence[Proposal],
    table: Table,
    start: Mixture,
    refiner: Refiner,
    rng: np.random.Generator,
    patience: int,
) -> Found:
    """Refine each proposal in turn. After a gain, splits get another turn."""
    settings = refiner.settings
    n_rows = table.weights.sum()
    clear_gain = max(_LEAST_GAIN * n_rows * component_parameters(len(table.noise)), 1)
    best = Found(start._replace(objective=-np.inf), np.zeros(len(table.Z), np.intp))
    waiting = list(proposals)
    while waiting:
        proposal = waiting.pop(0)
        found = _refine(proposal, table, best.mixture, refiner, rng, patience)
        if found is None:
            continue
        if settings.verbose:
            print(
                f"{proposal.__name__} on {len(table.Z)} rows: {found.mixture.n_leaves} "
                f"leaves, objective {found.mixture.objective:.1f}"
            )
        gain = _gain(found.mixture, best.mixture, settings.least_leaves)
        if gain > 1e-3:  # Rounding must not choose between routes to the same leaves.
            best = found
        promising = gain > (clear_gain if proposal is split else 1)
        if promising and split in proposals and split not in waiting:
            waiting.insert(0, split)

        if settings.number_is_given:
            if proposal is not split and abs(gain) < _SAME * n_rows:
                break
        elif best.mixture.n_leaves == settings.most_leaves:
            break  # At the limit the leaves only compress the rows; any start will do.
    return best


def _gain(new: Mixture, old: Mixture, least_leaves: int) -> float:
    """Return by how many nats a mixture is the better."""
    more_leaves = min(new.n_leaves, least_leaves) - min(old.n_leaves, least_leaves)
    if more_leaves:
        return np.inf if more_leaves > 0 else -np.inf
    return new.objective - old.objective


def _refine(
    proposal: Proposal,
    table: Table,
    best: Mixture,
    refiner: Refiner,
    rng: np.random.Generator,
    patience: int,
) -> Found | None:
    """Make a proposal, and improve on it by EM and pruning."""
    leaves = best.leaves(table.noise)
    whole = table.completed(leaves, rng)
    settings = refiner.settings._replace(seed=int(rng.integers(2**31)))
    kept = np.arange(len(table.Z))
    # Outliers that are too few for a leaf are hidden from the proposal.
    if 0 < best.outliers < LEAST_ROWS:
        density, _ = posterior(whole.Z, factorize(leaves), table.n_jobs, proba=False)
        is_outlier = density < min(table.background.floor, density.max())
        # Too few for a leaf, they could only mislead. But ``best`` may have seen a
        # sample, so they are counted again.
        if table.weights[is_outlier].sum() < LEAST_ROWS:
            kept = np.flatnonzero(~is_outlier)
            whole = whole.take(kept)
    division = proposal(whole, leaves, settings)
    if division is None:
        return None
    groups = np.zeros(len(table.Z), np.intp)
    groups[kept] = division.groups
    mixture = refiner.start(division.statistics, division.squares)
    source = _by_group(table, groups)
    if not settings.number_is_given and mixture.n_leaves > settings.most_leaves:
        mixture = refiner.sharpen(source, mixture)
        patience = 0
    return Found(refiner.refine(source, mixture, patience), groups)


def _given_number(
    table: Table, root: Mixture, refiner: Refiner, rng: np.random.Generator
) -> Found:
    """Find a given number of groups, as Student-t leaves unless Gaussians fit better.

    Gaussians often divide heavy-tailed groups into cores and tails, and not by place.
    """
    settings = refiner.settings
    refiner.dof = _DOF
    starts = [
        _proposals.tree_start,
        _proposals.restart,
        split,
        _proposals.whitened_start,
    ]
    mixture, groups = _best_of(starts, table, root, refiner, rng, patience=1)

    one_pass = Refiner(table.noise, settings._replace(max_iter=1))
    gaussian = one_pass.converge(table, refiner.as_gaussians(table, mixture))
    if gaussian.objective > mixture.objective and gaussian.n_leaves == mixture.n_leaves:
        refiner.dof = np.inf
        mixture = refiner.converge(table, gaussian)
    return Found(mixture, groups)


def use_every_leaf(table: Table, mixture: Mixture, refiner: Refiner) -> Mixture:
    """Take the groups of k-means if too few leaves are the most probable for a row.

    On a handful of rows, the prior can pull a given number of leaves onto each other.
    """
    settings = refiner.settings
    leaves = mixture.leaves(table.noise)
    sample = next(_samples(table, settings))
    Z = sample.completed(leaves, np.random.default_rng(settings.seed)).Z
    n_used = len(np.unique(classify(Z, factorize(leaves), table.n_jobs)))
    # A leaf that the sample has missed may yet have rows.
    if n_used >= settings.least_leaves or sample is not table:
        return mixture
    kmeans = KMeans(settings.least_leaves, n_init=10, random_state=settings.seed)
    division = Division.of(replace(table, Z=Z), kmeans.fit_predict(Z))
    return refiner.start(division.statistics, division.squares)._replace(converged=True)


def _carry_over(
    table: Table, mixture: Mixture, refiner: Refiner, rng: np.random.Generator
) -> Found:
    """Run EM on more rows, from leaves that saw a sample."""
    leaves = mixture.leaves(table.noise)
    groups = classify(table.completed(leaves, rng).Z, factorize(leaves), table.n_jobs)
    return Found(refiner.converge(_by_group(table, groups), mixture), groups)


def _by_group(table: Table, groups: Array) -> Table:
    """Sort the rows by ``groups`` (n_rows,), so that an E-step skips most leaves."""
    return table.take(group_order(groups))
