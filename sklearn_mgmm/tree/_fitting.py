"""The whole fit in memory: standardise, grow, refine."""

import warnings
from functools import partial
from typing import NamedTuple

import numpy as np
from sklearn.utils import Bunch

from sklearn_mgmm._gaussian._columns import SURVEY_SIZE, Columns, describe_columns
from sklearn_mgmm._gaussian._density import expectation
from sklearn_mgmm._runtime import Array
from sklearn_mgmm.tree._criteria import component_parameters
from sklearn_mgmm.tree._growth import Settings, grow, regrow
from sklearn_mgmm.tree._refinement import EStep, refine
from sklearn_mgmm.tree._rows import distinct_rows, spread_sample, thin_groups

# A large photograph would get thousands of leaves, whose EM takes many minutes.
DEFAULT_LEAF_LIMIT = 1000
# Growing past a leaf limit, then removing the leaves that matter least after EM, mends
# some of the greedy choices.
_OVERGROWTH = 1.125
# Early EM passes see this share of the rows, but at least this many in all and this
# many for each parameter of a leaf.
_SAMPLE_RATE = 1 / 16
_SAMPLE_ROWS = 8192
_ROWS_PER_PARAMETER = 12
_PROBE_ROWS_PER_LEAF = 300
# Refined leaves are tried again this often, while rows × leaves is below this. With
# more rows, growth has the evidence to find every split the first time.
_REGROWTHS = 3
_REGROWTH_WORK = 2**25


class Fit(NamedTuple):
    """The result of a fit."""

    tree: Bunch  # over the standardised columns
    columns: Columns
    n_iter: int
    converged: bool
    groups: Array  # (n_rows,), equal for rows that lie near each other


def fit_tree(
    X: Array,
    weights: Array,
    variance: Array | None,
    settings: Settings,
    extent: Array | None = None,
) -> Fit:
    """Fit a tree to weighted rows.

    If they are a sample, ``extent`` gives the range of each column in the whole table.
    """
    used = weights > 0
    if not used.all():
        X, weights = X[used], weights[used]
    Z, weights, inverse, own_extent = distinct_rows(X, weights)
    survey = Z[spread_sample(weights, SURVEY_SIZE)]
    columns = describe_columns(
        survey, own_extent if extent is None else extent, variance
    )
    Z, noise = columns.standardize(Z), columns.noise

    limit, crisp = settings.max_leaf_nodes, False
    if settings.refine and limit is not None and limit > 1:
        limit = int(np.ceil(_OVERGROWTH * limit))
        crisp = _fills(limit, Z, weights, noise, settings)
    elif settings.refine and limit is None:
        limit = DEFAULT_LEAF_LIMIT
    tree, groups = grow(
        Z, weights, noise, settings._replace(max_leaf_nodes=limit), crisp=crisp
    )
    n_grown, n_iter, converged = len(tree.leaves), 0, True
    if settings.max_leaf_nodes is None and n_grown == limit:
        warnings.warn(
            f"The tree stopped growing at {limit} leaves; the data support more. "
            "Set max_leaf_nodes to choose the size, or raise split_penalty.",
            stacklevel=3,
        )
    if settings.verbose:
        print(f"Grew {n_grown} leaves on {len(Z)} distinct rows.")

    def e_step(rate: float) -> EStep:
        at_least = _ROWS_PER_PARAMETER * component_parameters(Z.shape[1])
        rows, masses = thin_groups(weights, groups, n_grown, rate, at_least)
        return partial(
            expectation, Z.take(rows, axis=0), masses, n_jobs=settings.n_jobs
        )

    if settings.refine:
        on_sample = e_step(max(_SAMPLE_RATE, _SAMPLE_ROWS / len(Z)))
        on_all = e_step(1)
        tree, n_iter, converged = refine(tree, on_sample, on_all, noise, settings)
        for _ in range(_REGROWTHS if Z.size else 0):
            n_leaves = len(tree.leaves)
            if (
                n_leaves == settings.max_leaf_nodes
                or n_leaves * len(Z) > _REGROWTH_WORK
            ):
                break
            if (larger := regrow(tree, Z, weights, noise, settings)) is None:
                break
            tree, passes, converged = refine(larger, None, on_all, noise, settings)
            n_iter += passes
        if settings.verbose:
            print(f"Kept {len(tree.leaves)} leaves after {n_iter} passes of EM.")
    row_groups = np.zeros(len(used), np.min_scalar_type(n_grown))
    row_groups[used] = groups[inverse]
    return Fit(tree, columns, n_iter, converged, row_groups)


def _fills(
    limit: int, Z: Array, weights: Array, noise: Array, settings: Settings
) -> bool:
    """Tell whether even a hasty tree on a few of the rows has ``limit`` leaves."""
    step = max(len(Z) // (_PROBE_ROWS_PER_LEAF * limit), 1)
    hasty = settings._replace(max_leaf_nodes=limit, n_init=1, n_sweeps=2)
    return len(grow(Z[::step], weights[::step], noise, hasty)[0].leaves) == limit
