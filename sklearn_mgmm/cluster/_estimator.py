"""The MGMMClustering estimator."""

from copy import deepcopy
from functools import partial
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClusterMixin
from sklearn.utils import Tags, check_scalar
from sklearn.utils._param_validation import Interval
from sklearn.utils.validation import check_is_fitted

from sklearn_mgmm._migrations import Versioned
from sklearn_mgmm._runtime import Array, RandomState, draw_seed
from sklearn_mgmm.cluster._linkage import cut_linkage, link_leaves
from sklearn_mgmm.cluster._rows import cluster_labels, cluster_proba, sample_rows
from sklearn_mgmm.tree import MGMMTree
from sklearn_mgmm.tree._dask import is_dask
from sklearn_mgmm.tree._input import check_rows, map_rows


class MGMMClustering(ClusterMixin, Versioned):
    """Clusters of any shape, and their number, from the leaves of a tree.

    An :class:`MGMMTree` covers the rows with Gaussians. Those between which the rows
    have no valley are merged. Time is linear in the rows, which may have weights and
    missing values, and every row gets a cluster: there is no label for noise.

    Parameters
    ----------
    n_clusters : int, optional
        The number of clusters. By default it is found.
    split_penalty : float, default=1.0
        As for the tree. Larger values give fewer leaves to merge.
    max_leaf_nodes : int, optional
        The most leaves, as for the tree.
    n_jobs : int, optional
        The number of threads; -1 is all. It does not change the result.
    random_state : int, RandomState instance or None, default=None
        Seeds the tree. Pass an int for the same fit each time.

    Attributes
    ----------
    n_clusters_ : int
        The number of clusters.
    labels_ : ndarray of shape (n_samples,)
        The most probable cluster of each training row. Not set for Dask input.
    estimator_ : MGMMTree
        The fitted tree, for densities, samples and imputation.
    leaf_clusters_ : ndarray of shape (n_leaves,)
        The cluster of each of its leaves.
    children_ : ndarray of shape (n_leaves - 1, 2)
        The whole hierarchy over the leaves. Merge i makes node ``n_leaves + i``.
    distances_ : ndarray of shape (n_leaves - 1,)
        The height of each merge: the lesser cluster's share of the rows times the nats
        that it stands above the saddle, or the height before if that is greater.
    n_features_in_ : int
        The number of columns, at most 256.
    feature_names_in_ : ndarray of shape (n_features,)
        The column names, if X had any.

    See Also
    --------
    MGMMTree : The Gaussians themselves.
    sklearn_mgmm.plot.plot_dendrogram : Draws the hierarchy.

    Examples
    --------
    >>> from sklearn.datasets import make_moons
    >>> from sklearn_mgmm import MGMMClustering
    >>> X, _ = make_moons(1000, noise=0.06, random_state=0)
    >>> model = MGMMClustering(random_state=0).fit(X)
    >>> model.n_clusters_
    2
    >>> model.predict([[-1, 0], [2, 0.5]])
    array([0, 1])
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        "n_clusters": [Interval(Integral, 1, None, closed="left"), None],
        **{
            name: MGMMTree._parameter_constraints[name]
            for name in ("split_penalty", "max_leaf_nodes", "n_jobs", "random_state")
        },
    }

    def __init__(
        self,
        n_clusters: int | None = None,
        *,
        split_penalty: float = 1.0,
        max_leaf_nodes: int | None = None,
        n_jobs: int | None = None,
        random_state: RandomState = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.split_penalty = split_penalty
        self.max_leaf_nodes = max_leaf_nodes
        self.n_jobs = n_jobs
        self.random_state = random_state

    def fit(
        self, X: ArrayLike, y: Any = None, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Fit the tree, and merge its leaves.

        Parameters
        ----------
        X : array-like or Dask collection of shape (n_samples, n_features)
            The rows, with NaN where a value is missing. No scaler is needed.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_samples,), optional
            How many times each row counts, as for the tree.

        Returns
        -------
        self : MGMMClustering
            The fitted model.
        """
        self._validate_params()
        rows, seed = check_rows(self, X, reset=True), draw_seed(self.random_state)
        parameters = {**self.get_params(), "random_state": seed}
        wanted = int(parameters.pop("n_clusters") or 0)
        tree = MGMMTree(**parameters).fit(X, sample_weight=sample_weight)
        if tree.n_components_ < wanted:
            tree.set_params(n_components=wanted, split_penalty=1.0).fit(
                X, sample_weight=sample_weight
            )
        linkage = link_leaves(sample_rows(rows, sample_weight, tree, seed), self.n_jobs)

        self.estimator_ = tree
        self.children_, self.distances_ = linkage.children, linkage.distances
        self._cut(wanted or linkage.n_clusters)
        if not is_dask(rows):
            self.labels_ = cluster_labels(
                tree._density().leaves, self.leaf_clusters_, rows
            )
        return self

    def fit_predict(
        self, X: ArrayLike, y: Any = None, sample_weight: ArrayLike | None = None
    ) -> Array:
        """Fit the model and return the cluster of each row.

        Parameters
        ----------
        X : array-like or Dask collection of shape (n_samples, n_features)
            The rows.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_samples,), optional
            How many times each row counts.

        Returns
        -------
        labels : ndarray of shape (n_samples,)
            From 0. Dask input gives a lazy Dask array.
        """
        self.fit(X, sample_weight=sample_weight)
        return self.predict(X) if is_dask(X) else self.labels_.copy()

    def predict(self, X: ArrayLike) -> Array:
        """Return the most probable cluster of each row.

        Parameters
        ----------
        X : array-like or Dask collection of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        labels : ndarray of shape (n_samples,)
            From 0. Dask input gives a lazy Dask array.
        """
        check_is_fitted(self)
        label = partial(
            cluster_labels, self.estimator_._density().leaves, self.leaf_clusters_
        )
        return map_rows(self, X, label, np.empty(0, np.intp))

    def predict_proba(self, X: ArrayLike) -> Array:
        """Return the probability of each cluster: the sum of its leaves'.

        Parameters
        ----------
        X : array-like or Dask collection of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        proba : ndarray of shape (n_samples, n_clusters)
            Each row sums to 1. Dask input gives a lazy Dask array.
        """
        check_is_fitted(self)
        proba = partial(
            cluster_proba, self.estimator_._density().leaves, self.leaf_clusters_
        )
        return map_rows(self, X, proba, np.empty((0, self.n_clusters_)))

    def cut(self, n_clusters: int) -> Self:
        """Return the model with another number of clusters, without another fit.

        Parameters
        ----------
        n_clusters : int
            At most the number of leaves.

        Returns
        -------
        model : MGMMClustering
            A fitted model without ``labels_``. This one is not changed.

        Examples
        --------
        >>> from sklearn.datasets import load_iris
        >>> from sklearn_mgmm import MGMMClustering
        >>> X = load_iris().data
        >>> MGMMClustering(random_state=0).fit(X).cut(2).predict(X[[0, 50, 100]])
        array([0, 1, 1])
        """
        check_is_fitted(self)
        n_leaves = len(self.leaf_clusters_)
        check_scalar(n_clusters, "n_clusters", Integral, min_val=1, max_val=n_leaves)
        model = deepcopy(self).set_params(n_clusters=n_clusters)
        model._cut(int(n_clusters))
        return model

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _cut(self, n_clusters: int) -> None:
        self.__dict__.pop("labels_", None)
        self.n_clusters_ = n_clusters
        self.leaf_clusters_ = cut_linkage(self.children_, n_clusters)
