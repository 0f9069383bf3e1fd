"""One tree of the detector, and the mean log-density over its resolutions."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import entr
from sklearn.utils import Bunch

from sklearn_mgmm._gaussian._categorical import MISSING
from sklearn_mgmm._gaussian._subspace import Subspace, fit_subspace
from sklearn_mgmm._runtime import Array
from sklearn_mgmm._table._schema import Schema
from sklearn_mgmm.tree import MGMMTree
from sklearn_mgmm.tree._fitting import fit_tree
from sklearn_mgmm.tree._greedy import greedy_tree
from sklearn_mgmm.tree._multiresolution import TreeDensity, usual_backoff
from sklearn_mgmm.tree._nodes import (
    doubling_cuts,
)
from sklearn_mgmm.tree._settings import read_settings

# A table with more measurements than this is reduced to a few principal components.
MAX_DIMENSIONS = 40
_N_AXES = 8
_MOST_LEAVES = 16
_ROWS_PER_LEAF = 8
# The measurement error, in spreads, which keeps any leaf from being very thin.
_ERROR = 0.2
# A cut ignores a node with under this share of an even part of the rows. So a small
# group is judged by the coarser levels as if it were not there.
_LEAST_PART = 1 / 6
# With categories or gaps the leaves are refined, and pruned at this penalty.
_PENALTY = 0.3
# What the levels say counts this many times. Their log-probabilities vary far less than
# the log-density of skewed measurements does.
_LEVELS_WEIGHT = 2.0


class Member(NamedTuple):
    """A tree, and the map of standardised rows to its columns."""

    subspace: dict[str, Any] | None  # the fields of a Subspace, if the table is wide
    scale: Array  # of its columns
    tree: Bunch  # the node arrays
    constant: Array  # (d,), the columns that it ignores
    sizes: Array  # (n_categorical,)
    backoff: float

    def score_samples(self, Z: Array, codes: Array, n_jobs: int | None) -> Array:
        """Return the mean log-density (n_rows,) under the cuts at 1, 2, 4, … leaves.

        Z (n_rows, n_numeric) is standardised, and ``codes`` is (n_rows, n_categorical).
        """
        if self.subspace is not None:
            Z = Subspace(**self.subspace).transform(Z) / self.scale
        tree = self.tree
        density = TreeDensity(tree, self.constant, self.sizes, self.backoff, 0.0)
        # A gap counts as a value that is as far from its mean as most are.
        scores = -np.isnan(Z).sum(axis=1) / 2
        rows = np.hstack([Z, codes])
        if scores.any():  # There are gaps.
            rows[:, : Z.shape[1]] = density.nodes.impute(rows, None)[:, : Z.shape[1]]
        cuts = [np.unique(nodes) for nodes in [*doubling_cuts(tree), tree.leaves]]
        cuts = [nodes[tree.weight[nodes] >= _LEAST_PART / len(nodes)] for nodes in cuts]
        numbers = np.hstack([rows[:, : Z.shape[1]], np.full(codes.shape, MISSING)])
        for nodes in cuts:
            scores += density.mixture(nodes).log_density(numbers, n_jobs) / len(cuts)
        if codes.size:
            whole = density.nodes
            of_levels = whole.log_density(rows, n_jobs) - whole.log_density(
                numbers, n_jobs
            )
            # A usual level then scores 0, as a missing one does.
            entropies = whole.levels.holding(entr(whole.levels.table)).totals()
            of_levels += (codes != MISSING) @ (whole.gaussians.weights @ entropies)
            scores += _LEVELS_WEIGHT * of_levels
        return scores


def fit_member(
    Z: Array, codes: Array, sizes: Array, rng: np.random.Generator
) -> Member:
    """Grow a quick tree on standardised rows, and the codes of their categories."""
    seed = int(rng.integers(2**31))
    Z = np.where(np.isnan(Z).all(axis=0), 0, Z)
    fields = None
    scale = np.ones(1)
    n_leaves = min(max(len(Z) // _ROWS_PER_LEAF, 1), _MOST_LEAVES)
    if Z.shape[1] > MAX_DIMENSIONS:
        subspace = fit_subspace(Z, min(n_leaves, _N_AXES), seed)
        fields = subspace._asdict()
        Z = subspace.transform(Z)
        scale = np.maximum(Z.std(axis=0), 1e-6)
        Z /= scale
    # Few rows for each column would make thin leaves by chance.
    variance = np.full(Z.shape[1], _ERROR**2 + Z.shape[1] / len(Z))
    if len(sizes) or np.isnan(Z).any():
        model = MGMMTree(
            split_penalty=_PENALTY,
            max_leaf_nodes=n_leaves,
            measurement_variance=variance if len(variance) else None,
            random_state=seed,
        )
        settings = read_settings(model.get_params(), Schema.of(Z, None))
        # The fit would take equal rows for copies, and would ignore a constant column.
        rows = np.hstack([rng.normal(Z, 1e-6), codes])
        tree = fit_tree(rows, np.ones(len(Z)), settings._replace(sizes=sizes))[0].tree
    else:
        tree = greedy_tree(Z, variance, n_leaves, n_init=1, n_sweeps=4, seed=seed)
    return Member(
        subspace=fields,
        scale=scale,
        tree=tree,
        constant=np.zeros(Z.shape[1], bool),
        sizes=sizes,
        backoff=usual_backoff(len(tree.leaves), len(Z)),
    )
