"""Fitting an ensemble: quick mixtures from random starts, on the columns' scores."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from sklearn.metrics import pairwise_distances_argmin

from sklearn_mgmm._gaussian import _prior
from sklearn_mgmm._gaussian._categorical import Levels, learn_prior
from sklearn_mgmm._gaussian._density import classify
from sklearn_mgmm._labels import group_order
from sklearn_mgmm._runtime import Array, thread_map
from sklearn_mgmm._table._rows import distinct_rows
from sklearn_mgmm._table._schema import Schema
from sklearn_mgmm._table._weights import weight_unit
from sklearn_mgmm.impute._ensemble import Ensemble, Member
from sklearn_mgmm.impute._margins import Margin
from sklearn_mgmm.tree._criteria import Criterion
from sklearn_mgmm.tree._leaves import Mixture
from sklearn_mgmm.tree._refinement import Refiner
from sklearn_mgmm.tree._table import Background, Table

# Each mixture learns from its own sample of at most this many rows.
_SAMPLE_ROWS = 2**14
# In more columns than this, a leaf needs more rows, in proportion.
_WIDE = 32
# The rounds of EM and pruning, and the passes of EM in each.
_N_ROUNDS = 2
_N_PASSES = 2
# The most passes for the one Gaussian that fills the gaps at first.
_ROOT_PASSES = 30
# In EM, tied values have all the variance that they hide, so that no leaf collapses on
# one. The fitted leaves have this share of it, so that slopes are not flattened.
_KEPT_ROUNDING = 0.01
_LEAST_VARIANCE = 1e-5


class Recipe(NamedTuple):
    """How the mixtures are fitted."""

    linear_share: float  # as for ``Margin.of``
    leaves_per_root: float  # at the start, for each root of the number of rows
    penalty: float  # of pruning
    max_leaves: int | None = None
    bootstrap: bool = False  # whether each mixture has random weights (Rubin 1981)


def fit_ensemble(
    rows: Array,
    weights: Array,
    schema: Schema,
    recipe: Recipe,
    *,
    n_members: int,
    seed: int,
    n_jobs: int | None,
) -> Ensemble:
    """Fit mixtures to the models' rows (n_rows, n_features), with weights (n_rows,)."""
    sizes = schema.sizes
    d = rows.shape[1] - len(sizes)
    rows, weights, _, _ = distinct_rows(rows[weights > 0], weights[weights > 0])
    weights /= _unit(rows, weights, len(sizes))
    bare = Ensemble(margins=[], members=[], sizes=sizes)
    margins = [Margin.of(c, weights, recipe.linear_share) for c in bare.values(rows).T]
    bare = bare._replace(margins=margins)
    n_values = np.array([len(margin.values) for margin in margins])
    if not n_values.any():
        raise ValueError("X has no values to learn from, only gaps.")

    # Ordered levels are scored as numbers are, which lets them act linearly. So are any
    # two levels, in every other mixture.
    is_number = np.arange(len(margins)) < d
    is_ordered = (schema.kinds[schema.order] == "ordered") & (n_values > 2)
    choices = is_number | is_ordered, is_number | is_ordered | (n_values == 2)

    def fit(number: int) -> Member:
        rng = np.random.default_rng([seed, number])
        scored = np.flatnonzero(choices[number % 2] & (n_values > 1))
        chosen = rng.permutation(len(rows))[:_SAMPLE_ROWS]
        own = weights[chosen] * (
            rng.exponential(size=len(chosen)) if recipe.bootstrap else 1
        )
        Z = bare.scores(rows[chosen], scored)
        rounding = np.array([margins[j].rounding for j in scored])
        counts = Levels.tally(sizes, Z[:, len(scored) :], own, np.zeros(1, np.intp))
        table = Table(
            Z=Z,
            weights=own,
            places=np.arange(len(Z)),
            noise=rounding + _LEAST_VARIANCE,
            background=Background(
                -1e300, 0 * rounding, learn_prior(counts).normalized()
            ),
            n_jobs=None,
        )
        return _fit_member(table, scored, recipe, rng)

    return bare._replace(members=thread_map(fit, range(n_members), n_jobs))


def _unit(rows: Array, weights: Array, n_codes: int) -> float:
    """Return the weight of one row of evidence."""
    centred = np.nan_to_num(rows - np.fmin.reduce(rows))
    return weight_unit(
        centred / np.maximum(centred.max(axis=0), 1e-300), weights, n_codes
    )[0]


def _fit_member(
    table: Table, scored: Array, recipe: Recipe, rng: np.random.Generator
) -> Member:
    """Give each row to the nearest of the first few, then run EM and prune."""
    n_rows = len(table.Z)
    n_leaves = recipe.leaves_per_root * n_rows**0.5 / max(len(scored) / _WIDE, 1)
    n_leaves = max(int(min(n_leaves, recipe.max_leaves or n_rows)), 1)
    # Point masses give diagonal covariances the most evidence, but those fill no gap.
    refiner = Refiner(
        criterion=Criterion("mic", recipe.penalty, tol=2e-3),
        covariance_type="correlated" if n_rows > 10 * len(scored) else "auto",
        least_leaves=1,
        most_leaves=n_leaves,
        max_iter=_ROOT_PASSES,
        verbose=0,
    )
    labels = np.zeros(n_rows, np.intp)
    root = refiner.em(
        refiner.start(table, table.by_label(np.nan_to_num(table.Z), labels))
    )
    filled = table.completed(root.factors(), labels, rng)
    points = np.pad(
        table.embedded(filled)[0], [(0, 0), (0, 1)]
    )  # so that there is a column
    labels = pairwise_distances_argmin(points, points[:n_leaves])
    by_leaf = replace(table, Z=filled).take(group_order(labels))
    mixture = refiner.start(by_leaf, table.by_label(filled, labels))

    def redrawn(mixture: Mixture) -> Mixture:
        """Draw the gaps anew. A pass over whole rows is far quicker."""
        factors = mixture.factors()
        labels = classify(mixture.table.Z, factors, None)
        sorted_table = table.take(mixture.table.places[group_order(labels)])
        Z = sorted_table.completed(factors, np.sort(labels), rng)
        return mixture.on(replace(sorted_table, Z=Z))

    for _ in range(_N_ROUNDS):
        mixture = refiner.em(redrawn(mixture), _N_PASSES)
        mixture = refiner.em(refiner.prune(redrawn(mixture), n_leaves), _N_PASSES)
    # EM is the slower, the more is missing.
    n_passes = (
        int(_ROOT_PASSES / 2 * np.isnan(table.Z).sum() / table.Z.size)
        if len(scored)
        else 0
    )
    exact = replace(mixture, table=table.take(mixture.table.places))
    mixture = refiner.em(exact, max(n_passes, _N_PASSES))

    noise = np.maximum(_KEPT_ROUNDING * table.noise, _LEAST_VARIANCE)
    groups = replace(table, noise=noise).groups(mixture.statistics)
    prior = _prior.learn(groups, refiner.covariance_type, mixture.prior)
    leaves = _prior.estimate(groups, prior)
    return Member(scored, *leaves.gaussians, leaves.levels.table)
