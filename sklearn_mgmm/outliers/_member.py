"""One tree of the detector, and the mean log-density over its resolutions."""

from typing import Any, NamedTuple

import numpy as np

from sklearn_mgmm._gaussian._mixture import FlatMixture
from sklearn_mgmm._gaussian._subspace import Subspace, fit_subspace
from sklearn_mgmm._runtime import Array
from sklearn_mgmm.tree import MGMMTree
from sklearn_mgmm.tree._nodes import doubling_cuts, node_gaussians

# A table with more columns than this is reduced to a few principal components.
MAX_DIMENSIONS = 40
_N_AXES = 8
_MOST_LEAVES = 16
_ROWS_PER_LEAF = 8
# The measurement error, in spreads, which keeps any leaf from being very thin.
_ERROR = 0.2
# A cut ignores a node with under this share of an even part of the rows. So a small
# group is judged by the coarser levels as if it were not there.
_LEAST_PART = 1 / 6


class Member(NamedTuple):
    """A tree, and the map of standardised rows to its columns."""

    subspace: dict[str, Any] | None  # the fields of a Subspace, if the table is wide
    scale: Array  # of its columns
    tree: MGMMTree

    def score_samples(self, Z: Array, n_jobs: int | None) -> Array:
        """Return the mean log-density under the cuts at 1, 2, 4, … leaves.

        Z (n_rows, n_features) is standardised, and the result has the shape (n_rows,).
        """
        if self.subspace is not None:
            Z = Subspace(**self.subspace).transform(Z) / self.scale
        # A gap counts as a value that is as far from its mean as most are.
        scores = -np.isnan(Z).sum(axis=1) / 2
        if scores.any():  # There are gaps.
            Z = self.tree.impute(Z)
        tree = self.tree.tree_
        levels = [*doubling_cuts(tree), tree.leaves]
        for level in levels:
            cut = node_gaussians(tree, np.unique(level))
            cut = cut.take(cut.weights >= _LEAST_PART / len(cut.weights))
            mixture = FlatMixture(cut, self.tree.constant_columns_)
            scores += mixture.log_density(Z, n_jobs) / len(levels)
        return scores


def fit_member(Z: Array, rng: np.random.Generator) -> Member:
    """Grow a quick, unrefined tree on standardised rows (n_rows, n_features)."""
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
    tree = MGMMTree(
        split_penalty=0,
        max_leaf_nodes=n_leaves,
        refine=False,
        measurement_variance=_ERROR**2,
        n_init=1,
        n_sweeps=4,
        random_state=seed,
    )
    # The tree would take equal rows for copies, and would ignore a constant column.
    jittered = Z + rng.normal(0, 1e-6, Z.shape)
    return Member(subspace=fields, scale=scale, tree=tree.fit(jittered))
