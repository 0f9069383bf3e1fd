"""One tree of the detector, and the mean log-density over its resolutions."""

from typing import NamedTuple

import numpy as np
from sklearn.utils.extmath import randomized_svd

from sklearn_mgmm._runtime import Array
from sklearn_mgmm.tree import MGMMTree
from sklearn_mgmm.tree._mixture import FlatMixture
from sklearn_mgmm.tree._nodes import doubling_cuts, node_gaussians

# A table with more columns than this is reduced to a few principal components.
MAX_DIMENSIONS = 40
_N_AXES = 8
# The steps that find the components of a row with gaps.
_N_STEPS = 4
_MOST_LEAVES = 16
_ROWS_PER_LEAF = 8
# The measurement error, in spreads, which keeps any leaf from being very thin.
_ERROR = 0.2
# A cut ignores a node with under this share of an even part of the rows. So a small
# group is judged by the coarser levels as if it were not there.
_LEAST_PART = 1 / 6


class Member(NamedTuple):
    """A tree, and the map of standardised rows to its columns."""

    axes: Array  # (n_axes, n_features); none if the table is narrow
    center: Array  # (n_features,), through which the axes run
    scale: Array  # (n_axes + 1,), of the components and the distance from them
    tree: MGMMTree

    def score_samples(self, Z: Array, n_jobs: int | None) -> Array:
        """Return the mean log-density under the cuts at 1, 2, 4, … leaves."""
        if len(self.axes):
            Z = _project(Z - self.center, self.axes) / self.scale
        # A gap counts as a value that is as far from its mean as most are.
        scores = -np.isnan(Z).sum(axis=1) / 2
        if scores.any():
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
    """Grow a quick, unrefined tree on some standardised rows."""
    seed = int(rng.integers(2**31))
    Z = np.where(np.isnan(Z).all(axis=0), 0, Z)
    center = np.nanmean(Z, axis=0)
    axes = np.empty((0, len(center)))
    scale = np.ones(1)
    n_leaves = min(max(len(Z) // _ROWS_PER_LEAF, 1), _MOST_LEAVES)
    if len(center) > MAX_DIMENSIONS:
        Z -= center
        axes = _principal_axes(Z, min(n_leaves, _N_AXES), seed)
        Z = _project(Z, axes)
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
    return Member(axes, center, scale, tree.fit(Z + rng.normal(0, 1e-6, Z.shape)))


def _principal_axes(Z: Array, n_axes: int, seed: int) -> Array:
    """Find the axes of centred rows, filling any gaps from one more axis at a time.

    With all the axes at once, some would follow the pattern of the gaps.
    """
    gaps = np.isnan(Z)
    filled = np.where(gaps, 0, Z)
    for rank in range(1, n_axes) if gaps.any() else ():
        _, _, axes = randomized_svd(filled, rank, n_iter=1, random_state=seed)
        filled[gaps] = (_project(Z, axes)[:, :-1] @ axes)[gaps]
    return randomized_svd(filled, n_axes, n_iter=1, random_state=seed)[2]


def _project(Z: Array, axes: Array) -> Array:
    """Return the components of centred rows, and their rms distance from those."""
    gaps = np.isnan(Z)
    n_known = np.maximum(Z.shape[1] - gaps.sum(axis=1), 1)
    residuals = np.where(gaps, 0, Z)
    components = np.zeros((len(Z), len(axes)))
    # Least squares on the known values, by steps. One is exact if there are no gaps.
    for _ in range(_N_STEPS if gaps.any() else 1):
        direction = residuals @ axes.T
        change = direction @ axes
        change[gaps] = 0
        lengths = (direction**2).sum(axis=1) / (
            np.einsum("ij,ij->i", change, change) + 1e-300
        )
        components += lengths[:, None] * direction
        change *= lengths[:, None]
        residuals -= change
    squares = np.einsum("ij,ij->i", residuals, residuals)
    return np.column_stack(
        [components, np.sqrt(squares / np.maximum(n_known - len(axes), 1))]
    )
