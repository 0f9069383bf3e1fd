"""What a fitted tree answers as a flat mixture of its leaves."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import DensityMixin
from sklearn.utils import Bunch, check_scalar
from sklearn.utils.validation import check_is_fitted, validate_data

from sklearn_mgmm._gaussian._density import classify, posterior
from sklearn_mgmm._gaussian._moments import Gaussians
from sklearn_mgmm._migrations import Versioned
from sklearn_mgmm._runtime import Array, RandomState, draw_seed
from sklearn_mgmm._validation import check_weights, plain_array
from sklearn_mgmm.tree import _dask
from sklearn_mgmm.tree._criteria import component_parameters
from sklearn_mgmm.tree._nodes import node_gaussians

# The most probabilities that one call returns: 16 GiB of them.
MAX_PROBABILITIES = 2**31


class LeafMixture(DensityMixin, Versioned):
    """The prediction, scoring and sampling methods of ``MGMMTree``."""

    n_jobs: int | None
    random_state: RandomState

    def _set_tree(self, tree: Bunch, constant: Array) -> None:
        self.tree_ = tree
        self.constant_columns_ = constant
        self.n_components_ = len(tree.leaves)
        self.weights_, self.means_, self.covariances_ = node_gaussians(
            tree, tree.leaves
        )

    def _leaves(self) -> Gaussians:
        check_is_fitted(self)
        return Gaussians(self.weights_, self.means_, self.covariances_)

    def _density(self) -> tuple[Gaussians, Array]:
        """Return the leaves, and the columns that their density is over."""
        return self._leaves(), np.flatnonzero(~self.constant_columns_)

    def _labels(self, X: Array, order: Array | None = None) -> Array:
        leaves, columns = self._density()
        return classify(X, leaves, self.n_jobs, columns, order)

    def _map_rows(
        self, X: ArrayLike, function: Callable[[Array], Array], empty: Array
    ) -> Array:
        """Validate X and apply a function to it, lazily if it is a Dask array.

        ``empty`` is what the function would give for no rows.
        """
        if _dask.is_dask_array(X):
            X = _dask.by_rows(X)
            validate_data(self, X, reset=False, skip_check_array=True)
            return _dask.map_rows(X, function, empty)
        return function(validate_data(self, plain_array(X), reset=False))

    def predict(self, X: ArrayLike) -> Array:
        """Return the most probable leaf of each row.

        Parameters
        ----------
        X : array-like or Dask array of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        labels : ndarray of shape (n_samples,)
            Indices into ``means_``. A Dask array gives a lazy Dask array.
        """
        (leaves, columns), n_jobs = self._density(), self.n_jobs
        return self._map_rows(
            X, lambda X: classify(X, leaves, n_jobs, columns), np.empty(0, np.intp)
        )

    def predict_proba(self, X: ArrayLike) -> Array:
        """Return the posterior probability of each leaf.

        Parameters
        ----------
        X : array-like or Dask array of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        proba : ndarray of shape (n_samples, n_components)
            Each row sums to 1. A Dask array gives a lazy Dask array.
        """
        (leaves, columns), n_jobs = self._density(), self.n_jobs
        n_leaves = self.n_components_

        def proba(X: Array) -> Array:
            if len(X) * n_leaves > MAX_PROBABILITIES:
                raise ValueError(
                    f"{len(X):,} rows by {n_leaves:,} leaves is past the limit of "
                    f"{MAX_PROBABILITIES:,} probabilities. Pass fewer rows at a time."
                )
            return posterior(X, leaves, n_jobs, columns, proba=True)[1]

        return self._map_rows(X, proba, np.empty((0, n_leaves)))

    def score_samples(self, X: ArrayLike) -> Array:
        """Return the log-density of each row.

        Parameters
        ----------
        X : array-like or Dask array of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        log_density : ndarray of shape (n_samples,)
            In nats, jointly over the columns that varied in the fit. A Dask array
            gives a lazy Dask array.
        """
        (leaves, columns), n_jobs = self._density(), self.n_jobs
        return self._map_rows(
            X,
            lambda X: posterior(X, leaves, n_jobs, columns, proba=False)[0],
            np.empty(0),
        )

    def score(
        self, X: ArrayLike, y: Any = None, sample_weight: ArrayLike | None = None
    ) -> float:
        """Return the mean log-density of the rows.

        Parameters
        ----------
        X : array-like or Dask array of shape (n_samples, n_features)
            The rows.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_samples,), optional
            How many times each row counts.

        Returns
        -------
        score : float
            In nats a row. Higher is better.
        """
        total, count = self._log_likelihood(X, sample_weight)
        return total / count

    def _log_likelihood(
        self, X: ArrayLike, sample_weight: ArrayLike | None
    ) -> tuple[float, float]:
        """Return the summed log-density and the summed weight."""
        scores = self.score_samples(X)
        if _dask.is_dask_array(scores):
            return _dask.weighted_total(scores, sample_weight)
        weights = check_weights(sample_weight, len(scores))
        return float((scores * weights).sum()), float(weights.sum())

    def _n_parameters(self) -> int:
        n_varying = int((~self.constant_columns_).sum())
        return self.n_components_ * component_parameters(n_varying) - 1

    def bic(self, X: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return the Bayesian information criterion, as ``GaussianMixture`` does.

        Parameters
        ----------
        X : array-like or Dask array of shape (n_samples, n_features)
            The rows.
        sample_weight : array-like of shape (n_samples,), optional
            How many times each row counts.

        Returns
        -------
        bic : float
            Lower is better.
        """
        total, count = self._log_likelihood(X, sample_weight)
        return float(-2 * total + self._n_parameters() * np.log(count))

    def aic(self, X: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return Akaike's information criterion, as ``GaussianMixture`` does.

        Parameters
        ----------
        X : array-like or Dask array of shape (n_samples, n_features)
            The rows.
        sample_weight : array-like of shape (n_samples,), optional
            How many times each row counts.

        Returns
        -------
        aic : float
            Lower is better.
        """
        return -2 * self._log_likelihood(X, sample_weight)[0] + 2 * self._n_parameters()

    def apply(self, X: ArrayLike) -> Array:
        """Return the node number of each row's most probable leaf.

        Parameters
        ----------
        X : array-like or Dask array of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        nodes : ndarray of shape (n_samples,)
            Indices into the arrays of ``tree_``.
        """
        (leaves, columns), nodes = self._density(), self.tree_.leaves
        n_jobs = self.n_jobs
        return self._map_rows(
            X, lambda X: nodes[classify(X, leaves, n_jobs, columns)], nodes[:0]
        )

    def sample(
        self, n_samples: int = 1, random_state: RandomState = None
    ) -> tuple[Array, Array]:
        """Draw independent rows from the mixture.

        Parameters
        ----------
        n_samples : int, default=1
            The number of rows.
        random_state : int, RandomState instance or None, default=None
            Seeds the draw. ``None`` uses the estimator's own.

        Returns
        -------
        X : ndarray of shape (n_samples, n_features)
            The rows, in random order.
        labels : ndarray of shape (n_samples,)
            The leaf that each came from.
        """
        leaves, constant = self._leaves(), self.constant_columns_
        check_scalar(n_samples, "n_samples", (int, np.integer), min_val=1)
        seed = draw_seed(self.random_state if random_state is None else random_state)
        rng = np.random.default_rng(seed)
        labels = rng.choice(self.n_components_, n_samples, p=leaves.weights)
        X = leaves.means[labels]
        X[:, ~constant] = leaves.marginal(np.flatnonzero(~constant)).draw(labels, rng)
        return X, labels
