"""The tree's density: its leaves, backed by its coarser levels."""

from functools import cached_property

import numpy as np
from scipy.special import gammaln
from sklearn.utils import Bunch

from sklearn_mgmm._gaussian._categorical import Levels
from sklearn_mgmm._gaussian._mixture import FlatMixture
from sklearn_mgmm._gaussian._moments import ROUNDING
from sklearn_mgmm._runtime import BLOCK_VALUES, Array, blocks
from sklearn_mgmm.tree._nodes import doubling_cuts, node_gaussians

# The coarser levels get the weight of this many rows for each leaf, up to a limit.
_ROWS_PER_LEAF = 3
_MOST_BACKOFF = 0.5


def usual_backoff(n_leaves: int, n_rows: float) -> float:
    """Return the weight of the coarser levels: about the chance that no leaf fits."""
    return min(_ROWS_PER_LEAF * n_leaves / n_rows, _MOST_BACKOFF)


class TreeDensity:
    """A mixture of the leaves, the cuts at 1, 2, 4, … leaves, and a Cauchy tail.

    Parameters
    ----------
    tree : Bunch
        The node arrays.
    constant : ndarray of bool, of shape (n_features,)
        The columns in which the fit saw one value.
    sizes : ndarray of shape (n_categorical,)
        The number of levels of each categorical column.
    backoff : float
        The weight of the cuts together.
    outlier_weight : float
        The weight of the tail, which has the root's location and scale.
    """

    def __init__(
        self,
        tree: Bunch,
        constant: Array,
        sizes: Array,
        backoff: float,
        outlier_weight: float,
    ) -> None:
        self.tree = tree
        self.constant = constant
        self.levels = Levels(sizes, tree.probability)
        self.backoff = backoff
        self.outlier_weight = outlier_weight
        self.leaves = self.mixture(tree.leaves)

    def mixture(self, nodes: Array, factors: Array | float = 1.0) -> FlatMixture:
        """Return some nodes, with their weights multiplied by ``factors``."""
        gaussians = node_gaussians(self.tree, nodes)
        gaussians.weights[:] *= factors
        return FlatMixture(gaussians, self.constant, self.levels.take(nodes))

    @cached_property
    def nodes(self) -> FlatMixture:
        """The leaves and the cuts, as one mixture."""
        if not self.backoff:
            return self.leaves
        levels, shares = self._cuts
        totals = np.zeros(len(self.tree.weight))
        for level, share in zip(levels, shares, strict=True):
            totals[np.unique(level)] += share
        used = np.flatnonzero(totals)
        return self.mixture(used, totals[used])

    def log_density(self, X: Array, n_jobs: int | None) -> Array:
        """Return the log-densities (n_rows,), less a charge for leaving a constant."""
        density = self.nodes.log_density(X, n_jobs)
        for block in blocks(len(X), BLOCK_VALUES // X.shape[1]):
            if self.outlier_weight:
                density[block] = np.logaddexp(
                    np.log1p(-self.outlier_weight) + density[block],
                    np.log(self.outlier_weight) + self._cauchy(X[block]),
                )
            if self.constant.any():
                density[block] -= self._departures(X[block])
        return density

    def sample(self, n_rows: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Draw a leaf for each row, and then the row from it or from an ancestor.

        Return the rows (n_rows, n_features) and their leaves (n_rows,).
        """
        weights = self.leaves.gaussians.weights
        labels = rng.choice(len(weights), n_rows, p=weights)
        X = self.leaves.draw(labels, rng)
        levels, shares = self._cuts
        chosen = rng.choice(len(shares), n_rows, p=shares)
        coarse = np.flatnonzero(chosen)
        everything = self.mixture(np.arange(len(self.tree.weight)))
        X[coarse] = everything.draw(levels[chosen[coarse], labels[coarse]], rng)

        # A Cauchy variable is a Gaussian one over the absolute value of another.
        tail = np.flatnonzero(rng.random(n_rows) < self.outlier_weight)
        center = self.tree.mean[0]
        X[tail] = self._root.draw(np.zeros(len(tail), np.intp), rng)
        offsets = X[tail, : len(center)] - center
        X[tail, : len(center)] = center + offsets / abs(
            rng.standard_normal((len(tail), 1))
        )
        return X, labels

    @cached_property
    def _cuts(self) -> tuple[Array, Array]:
        """Each leaf's node at each level, the leaves first, and the levels' weights.

        The shapes are (n_cuts + 1, n_leaves) and (n_cuts + 1,).
        """
        cuts = doubling_cuts(self.tree)
        shares = np.append(
            1 - self.backoff, np.full(len(cuts), self.backoff / len(cuts))
        )
        return np.vstack([self.tree.leaves, cuts]), shares

    @cached_property
    def _root(self) -> FlatMixture:
        return self.mixture(np.zeros(1, np.intp))

    def _cauchy(self, X: Array) -> Array:
        """Return the tail's log-density (n_rows,), over the values that a row has."""
        known = ~np.isnan(X[:, : len(self.constant)])
        at_center = X.astype(float)
        np.copyto(at_center[:, : len(self.constant)], self.tree.mean[0], where=known)
        peaks = self._root.log_density(at_center, None)
        distances = 2 * (peaks - self._root.log_density(X, None))
        d = known[:, ~self.constant].sum(axis=1)
        constant = gammaln((1 + d) / 2) - gammaln(0.5) + d / 2 * np.log(2)
        return peaks + constant - (1 + d) / 2 * np.log1p(distances)

    def _departures(self, X: Array) -> Array:
        """Return the nats (n_rows,) charged for other values in constant columns.

        Such a column has no density, but a row that differs in it should score low.
        """
        usual = self.tree.mean[0, self.constant]
        errors = np.sqrt(ROUNDING) * np.maximum(abs(usual), 1)
        gaps = np.nan_to_num(X[:, np.flatnonzero(self.constant)] - usual)
        return 2 * (np.log(np.hypot(gaps, errors)) - np.log(errors)).sum(axis=1)
