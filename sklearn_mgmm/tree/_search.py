"""The search for the best leaves: split too far, refine, prune back, and repeat."""

import warnings
from itertools import count
from math import ceil
from typing import Any, NamedTuple

import numpy as np
from scipy.cluster.vq import kmeans2, vq
from sklearn.cluster import KMeans, kmeans_plusplus

from sklearn_mgmm._gaussian._density import classify, posterior, weighted_statistics
from sklearn_mgmm._gaussian._moments import Gaussians, group_rows
from sklearn_mgmm._runtime import Array
from sklearn_mgmm.tree._criteria import component_parameters
from sklearn_mgmm.tree._growth import Growth, grow
from sklearn_mgmm.tree._refinement import LEAST_ROWS, Mixture, Refiner
from sklearn_mgmm.tree._robust import robust_leaves
from sklearn_mgmm.tree._rows import spread_sample, thin_groups
from sklearn_mgmm.tree._settings import Settings
from sklearn_mgmm.tree._table import Table

# Growth passes the leaf limit by this share, so that pruning can mend greedy choices.
# Many more spare leaves would be joined into catch-alls.
_OVERGROWTH = 1 / 8
# The least by which a later proposal outgrows the best mixture.
_SPARE_LEAVES = 4
# Early EM passes see this share of the rows, but at least this many in all, this many
# for each leaf, and this many for each of its parameters.
_SAMPLE_RATE = 1 / 16
_SAMPLE_ROWS = 8192
_LEAF_ROWS = 400
_ROWS_PER_PARAMETER = 20
# What to propose after a round that gained, and then after each that did not: split
# every leaf, run k-means, or grow Wilson's tree afresh.
_PROPOSALS = ("split", "raw", "white", "regrow", "split", "half-white", "regrow")
# The power of the covariance that each run of k-means divides out.
_WHITENING = {"raw": 0.0, "half-white": 0.25, "white": 0.5}
# The search also ends when this many rounds have come back to the best mixture.
_N_RETURNS = 3
# A round gains if it adds this many times ``tol`` a row.
_LEAST_GAIN = 5
# Work is rows × leaves × parameters. No round starts once all of them have done the
# first amount, or those that gained nothing the second.
_LARGE_WORK = 1e9
_WASTED_WORK = 2e7


class Found(NamedTuple):
    """The result of a search."""

    mixture: Mixture
    groups: Array  # (n_rows,), equal for rows that lie near each other
    n_passes: int


def search(table: Table, settings: Settings) -> Found:
    """Find the leaves with the highest objective."""
    least, most = settings.least_leaves, settings.most_leaves
    n_rows, n_features = table.Z.shape
    margin = max(_LEAST_GAIN * settings.tol * table.weights.sum(), 1)

    def merit(found: Found, handicap: float = 0.0) -> tuple[int, float]:
        # Of a given number of groups, those that overlap least are the ones meant.
        value = found.mixture.objective - found.mixture.entropy * (least > 1)
        return min(len(found.mixture.statistics), least), value - handicap

    def work(found: Found) -> int:
        return n_rows * len(found.mixture.statistics) * component_parameters(n_features)

    best, tight = _first_round(table, settings)
    if tight and n_rows > _SAMPLE_ROWS and len(best.mixture.statistics) >= least:
        return best  # The leaves only compress the table, and any way will do.
    n_passes, n_failures, n_returns, done, wasted = best.n_passes, 0, 0, 0, 0
    for number in count(1):
        n_leaves = len(best.mixture.statistics)
        if settings.verbose:
            print(f"Round {number}: {n_leaves} leaves, objective {merit(best)[1]:.1f}")
        wasted += work(best) * (n_failures > 0)
        done += work(best)
        # With gaps the leaves only double in a round, so rounds that gain must go on.
        spent = wasted > _WASTED_WORK or (done > _LARGE_WORK and not table.has_gaps)
        spent &= n_leaves >= least
        # Whatever the cost, a small cluster that growth has missed gets its chance.
        missed = (
            best.mixture.outliers >= LEAST_ROWS and n_leaves < most and not n_failures
        )
        settled = n_failures == len(_PROPOSALS) or n_returns == _N_RETURNS
        if (spent and not missed) or settled or most == 1:
            break
        seed = (settings.seed + number) % 2**31
        how = "outliers" if spent else _PROPOSALS[n_failures]
        growth = _propose(how, table, best.mixture, settings._replace(seed=seed))
        found = _refine(table, growth, settings)
        n_failures = 0 if merit(found, margin) > merit(best) else n_failures + 1
        as_good = merit(found) > merit(best, margin)
        returned = as_good and len(found.mixture.statistics) == n_leaves
        n_returns = n_returns + returned if n_failures else 0
        # Rounding must not choose between two routes to the same leaves.
        best = found if merit(found, 1e-3) > merit(best) else best
        n_passes += found.n_passes
    if least > 1 and n_rows <= _SAMPLE_ROWS:
        best = best._replace(mixture=robust_leaves(table, best.mixture, settings))
        best = best._replace(mixture=_use_every_leaf(table, best.mixture, settings))
    return best._replace(n_passes=n_passes)


def _use_every_leaf(table: Table, mixture: Mixture, settings: Settings) -> Mixture:
    """Take the groups of k-means if too few leaves are the most probable for a row.

    On a handful of rows, the prior can pull the leaves onto each other.
    """
    leaves, least = mixture.leaves(table.noise), settings.least_leaves
    Z = table.completed(leaves, settings.seed)
    if len(np.unique(classify(Z, leaves, settings.n_jobs))) >= least:
        return mixture
    labels = KMeans(least, n_init=10, random_state=settings.seed).fit_predict(Z)
    shares = np.equal.outer(np.unique(labels), labels) * table.weights
    statistics = weighted_statistics(Z, shares, settings.n_jobs)
    refiner = Refiner(table.e_step(settings.n_jobs), table.noise, settings)
    return refiner.start(statistics)._replace(converged=True)


def _propose(how: str, table: Table, best: Mixture, settings: Settings) -> Growth:
    """Divide the rows among more leaves than the best mixture has.

    ``how`` is one of ``_PROPOSALS``, or "outliers" to add only a leaf for them.
    """
    leaves, seed, most = best.leaves(table.noise), settings.seed, settings.most_leaves
    Z, n_leaves = table.completed(leaves, seed), len(leaves.weights)
    extra = max(n_leaves if how == "split" else n_leaves // 2, _SPARE_LEAVES)
    size = min(
        max(n_leaves + extra, settings.least_leaves),
        most + max(most // 4, _SPARE_LEAVES),
        len(Z),
    )
    if how == "regrow":
        groups = [np.arange(len(Z))]
    elif how in _WHITENING:
        groups = _kmeans_rows(Z, table.noise, size, _WHITENING[how], seed)
    else:
        groups = _leaf_rows(table._replace(Z=Z), leaves, settings.n_jobs)
    size = len(groups) if how == "outliers" else size
    forced = settings._replace(least_leaves=size, most_leaves=size)
    return grow(Z, table.weights, groups, table.noise, forced, crisp=True)


def _first_round(table: Table, settings: Settings) -> tuple[Found, bool]:
    """Grow Wilson's tree and refine it. Tell too if the leaf limit is tight."""
    (n_rows, n_features), most = table.Z.shape, settings.most_leaves
    cap = most + ceil(_OVERGROWTH * most)
    if table.has_gaps or most == 1:  # Gaps are filled from leaves, and there are none.
        cap = 1

    def first_growth(rows: Table, crisp: bool, **changes: Any) -> Growth:
        Z = np.nan_to_num(rows.Z) if rows.has_gaps else rows.Z
        limits = settings._replace(**{"most_leaves": cap, **changes})
        return grow(
            Z, rows.weights, [np.arange(len(Z))], rows.noise, limits, crisp=crisp
        )

    # A limit is tight if even a hasty tree on a sample would pass it.
    size = max(2 * _SAMPLE_ROWS, cap * _rows_for_a_leaf(n_features))
    sample, tight = table, False
    if cap > 1 and not settings.limit_is_default:
        if size < n_rows:
            sample = table.take(spread_sample(table.weights, size), np.ones(size))
        hasty = first_growth(sample, False, least_leaves=1, n_init=1, n_sweeps=2)
        tight = len(hasty.leaves) > most
    if tight and 4 * size < n_rows:
        exact = settings._replace(least_leaves=most)
        more = 2 * cap - most  # which makes up for the rows that are not seen
        growth = first_growth(sample, True, least_leaves=more, most_leaves=more)
        found = _refine(sample, growth, exact, tight)
        return _polish(table, found, settings), tight
    growth = first_growth(
        table, tight, least_leaves=cap if tight else settings.least_leaves
    )
    return _refine(table, growth, settings, tight), tight


def _rows_for_a_leaf(n_features: int) -> int:
    return max(_ROWS_PER_PARAMETER * component_parameters(n_features), _LEAF_ROWS)


def _polish(table: Table, found: Found, settings: Settings) -> Found:
    """Take one pass of EM over all the rows, from leaves that saw a sample."""
    leaves = found.mixture.leaves(table.noise)
    groups = classify(table.Z, leaves, settings.n_jobs)
    rows = np.concatenate(group_rows(groups, len(leaves.weights)))
    e_step = table.take(rows, table.weights[rows]).e_step(settings.n_jobs)
    mixture = Refiner(e_step, table.noise, settings).iterate(found.mixture, leaves)[1]
    return Found(mixture, groups, found.n_passes + 1)


def _refine(
    table: Table, growth: Growth, settings: Settings, tight: bool = False
) -> Found:
    """Prune a proposal, on a sample first if the table is large."""
    n_rows, n_features = table.Z.shape
    members = group_rows(growth.groups, len(growth.leaves))
    at_least = _rows_for_a_leaf(n_features)
    rate = max(_SAMPLE_RATE, _SAMPLE_ROWS / n_rows)
    samples = [thin_groups(table.weights, members, r, at_least) for r in (rate, 1)]
    if len(samples[0][0]) > n_rows / 3:
        del samples[0]
    stages = [
        Refiner(table.take(*sample).e_step(settings.n_jobs), table.noise, settings)
        for sample in samples
    ]
    mixture = stages[0].start(growth.statistics)
    patience = int(
        not tight
        and n_rows * len(members) * component_parameters(n_features) < _LARGE_WORK / 5
    )
    if tight:
        mixture = stages[0].sharpen(mixture)
    for stage in stages:
        mixture = stage.prune(mixture, patience)
    return Found(mixture, growth.groups, sum(stage.n_passes for stage in stages))


def _leaf_rows(table: Table, leaves: Gaussians, n_jobs: int | None) -> list[Array]:
    """Return the rows of each leaf, and then the outliers."""
    labels, n_leaves = classify(table.Z, leaves, n_jobs), len(leaves.weights)
    density = posterior(table.Z, leaves, n_jobs, proba=False)[0]
    labels[density < table.background.floors(table.Z)] = n_leaves
    return [rows for rows in group_rows(labels, n_leaves + 1) if len(rows)]


def _kmeans_rows(
    Z: Array, noise: Array, n_groups: int, power: float, seed: int
) -> list[Array]:
    """Group the rows by k-means, after dividing out their covariance to a power."""
    sample = Z[:: -(-len(Z) // _SAMPLE_ROWS)]
    values, axes = np.linalg.eigh(np.cov(sample.T, bias=True) + np.diag(noise))
    metric = axes / np.maximum(values, 1e-12 * values[-1]) ** power
    points = sample @ metric
    seeds = kmeans_plusplus(points, min(n_groups, len(points)), random_state=seed)[0]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # An empty cluster is simply left out.
        centers = kmeans2(points, seeds, iter=5, minit="matrix")[0]
    labels = vq(Z @ metric, centers)[0]
    return [rows for rows in group_rows(labels, n_groups) if len(rows)]
