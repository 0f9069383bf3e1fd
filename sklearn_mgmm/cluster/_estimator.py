"""The MGMMClustering estimator."""

from collections.abc import Sequence
from copy import deepcopy
from functools import partial
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClusterMixin
from sklearn.utils import check_scalar
from sklearn.utils._param_validation import Interval
from sklearn.utils.validation import check_is_fitted

from sklearn_mgmm._gaussian._categorical import MISSING, Levels
from sklearn_mgmm._gaussian._columns import SURVEY_SIZE
from sklearn_mgmm._gaussian._mixture import FlatMixture
from sklearn_mgmm._gaussian._moments import Gaussians
from sklearn_mgmm._migrations import clustering_from_format_2, clustering_from_format_3
from sklearn_mgmm._runtime import Array, RandomState, draw_seed
from sklearn_mgmm._sampling import scattered_sample
from sklearn_mgmm._table import _dask
from sklearn_mgmm._table._model import TableModel
from sklearn_mgmm._table._rows import distinct_rows
from sklearn_mgmm._validation import check_weights, column_names
from sklearn_mgmm.cluster._fitting import Hierarchy, fit_hierarchy, single_leaf
from sklearn_mgmm.cluster._graph import MOST_ROWS, build_graph
from sklearn_mgmm.cluster._labeller import Labeller
from sklearn_mgmm.cluster._linkage import cut_linkage
from sklearn_mgmm.cluster._profiles import (
    Profiles,
    add_profiles,
    cluster_text,
    profile_rows,
)
from sklearn_mgmm.cluster._projection import (
    MAX_COLUMNS,
    MOST_DIRECT,
    blurred_variance,
    fit_projection,
    project,
    projected_variance,
)
from sklearn_mgmm.tree import MGMMTree
from sklearn_mgmm.tree._estimator import leaf_evidence

# The linkage needs leaves to spare: this many for each root of the rows, up to a limit.
_LEAVES_PER_ROOT = 0.25
_MOST_SPARE = 30


class MGMMClustering(ClusterMixin, TableModel):
    """Clusters of any shape, and their number, from the leaves of a tree.

    An :class:`MGMMTree` covers the rows with Gaussians. These merge in order of the
    links that their rows have in a graph of nearest neighbours, until only valleys
    lie between them. Time is linear in the rows, which may have weights and missing
    values, and every row gets a cluster: there is no label for noise.

    Parameters
    ----------
    n_clusters : int, optional
        The number of clusters. By default it is found.
    split_penalty : float, default=1.0
        As for the tree. Larger values give fewer leaves to merge.
    max_leaf_nodes : int, optional
        The most leaves. By default the limit is 1,000.
    categorical_features : array-like, "from_dtype" or None, default="from_dtype"
        The categorical columns, as names, numbers or a mask. By default they are a
        frame's categories, text and Booleans.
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
    cluster_centers_ : ndarray of shape (n_clusters, n_features)
        The mean of each cluster's rows, or NaN where none of them has a value. For a
        categorical column, it is the place in ``categories_`` of the commonest level.
    cluster_sizes_ : ndarray of shape (n_clusters,)
        The number of rows in each cluster, or the sum of their weights.
    estimator_ : MGMMTree
        The fitted tree, for densities, samples and imputation. Past 128 numeric
        columns it describes their first 50 principal components.
    leaf_clusters_ : ndarray of shape (n_leaves,)
        The cluster of each of its leaves.
    children_ : ndarray of shape (n_leaves - 1, 2)
        The whole hierarchy over the leaves. Merge i makes node ``n_leaves + i``.
    distances_ : ndarray of shape (n_leaves - 1,)
        The height of each merge: the links that chance would put between its two
        clusters, over those that they have.
    is_categorical_ : ndarray of shape (n_features,)
        Whether each column is categorical.
    categories_ : list of ndarrays
        For each categorical column, the levels that occurred.
    n_features_in_ : int
        The number of columns, at most 4,096.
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

    _max_columns = MAX_COLUMNS
    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **TableModel._parameter_constraints,
        "n_clusters": [Interval(Integral, 1, None, closed="left"), None],
        **{
            name: MGMMTree._parameter_constraints[name]
            for name in (
                "split_penalty",
                "max_leaf_nodes",
            )
        },
    }

    _from_format_2 = staticmethod(clustering_from_format_2)
    _from_format_3 = staticmethod(clustering_from_format_3)

    def __init__(
        self,
        n_clusters: int | None = None,
        *,
        split_penalty: float = 1.0,
        max_leaf_nodes: int | None = None,
        categorical_features: Any = "from_dtype",
        n_jobs: int | None = None,
        random_state: RandomState = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.split_penalty = split_penalty
        self.max_leaf_nodes = max_leaf_nodes
        self.categorical_features = categorical_features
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
        rows = self._read(X, reset=True, lazy=True)
        seed = draw_seed(self.random_state)
        self._projection = None
        n_numeric = rows.shape[1] - len(self.categories_)
        components = rows
        if n_numeric > MOST_DIRECT:
            survey, weights = _in_memory(rows, sample_weight, SURVEY_SIZE, seed)
            self._projection = fit_projection(survey[:, :n_numeric], weights, seed)
            components = self._project(rows)
        sample, weights = _in_memory(components, sample_weight, 4 * MOST_ROWS, seed)

        if self._projection is None:
            table = X  # The tree gets any column names.
            is_categorical = self.is_categorical_
            variance = blurred_variance(sample[:, :n_numeric], weights)
        else:
            table = components
            variance = projected_variance(self._projection)
            is_categorical = np.arange(table.shape[1]) >= len(variance)
            if self.categories_:
                table = np.where(is_categorical & (table == MISSING), np.nan, table)
        tree = MGMMTree(
            split_penalty=self.split_penalty,
            max_leaf_nodes=self.max_leaf_nodes,
            measurement_variance=variance,
            categorical_features=is_categorical if self.categories_ else None,
            n_jobs=self.n_jobs,
            random_state=seed,
        )
        used = np.flatnonzero(weights)
        used = used[scattered_sample(len(used), MOST_ROWS)]
        n_distinct = len(distinct_rows(sample[used], weights[used]).values)
        self.estimator_ = self._fit_tree(tree, table, sample_weight, n_distinct)
        hierarchy = self._link(sample, weights, seed)
        self._levels = hierarchy.levels
        self._leaves = hierarchy.leaves._asdict()
        self.children_ = hierarchy.children
        self.distances_ = hierarchy.distances
        n_clusters = int(self.n_clusters or hierarchy.n_clusters)
        self._label(n_clusters, rows, components, sample_weight)
        while not (self.n_clusters or self.cluster_sizes_.all()):
            self._label(self.n_clusters_ - 1, rows, components, sample_weight)
        return self

    @property
    def cluster_centers_(self) -> Array:
        """The mean of each cluster's rows, of shape (n_clusters, n_features)."""
        clusters = self._cluster_profiles()
        schema = self._schema()
        means = np.where(clusters.known > 0, clusters.means, np.nan)
        numbers, shares = np.split(
            means, [len(schema.names) - len(schema.sizes)], axis=1
        )
        levels = Levels(schema.sizes, shares)
        modes = np.where(
            np.isnan(levels.totals()), np.nan, levels.modes() - levels.starts
        )
        return np.hstack([numbers, modes])[:, np.argsort(schema.order)]

    @property
    def cluster_sizes_(self) -> Array:
        """The weight of each cluster's rows, of shape (n_clusters,)."""
        return self._cluster_profiles().sizes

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
        return self.predict(X) if _dask.is_dask(X) else self.labels_.copy()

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
        return self._map_rows(X, self._labeller().labels, np.empty(0, np.intp))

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
        empty = np.empty((0, self.n_clusters_))
        return self._map_rows(X, self._labeller().proba, empty)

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
        model.__dict__.pop("labels_", None)
        model.n_clusters_ = int(n_clusters)
        model.leaf_clusters_ = cut_linkage(self.children_, model.n_clusters_)
        return model

    def export_text(
        self,
        *,
        feature_names: Sequence[str] | None = None,
        max_features: int = 3,
        digits: int = 3,
    ) -> str:
        """Describe each cluster by its size and the columns that set it apart.

        Parameters
        ----------
        feature_names : list of str, optional
            By default the names seen in ``fit``, or else x0, x1 and so on.
        max_features : int, default=3
            The most columns to show for a cluster. They are those whose mean differs
            most from that of the other rows, for their spread.
        digits : int, default=3
            The significant digits. A mean has more if it needs them to show the gap.

        Returns
        -------
        text : str
            Means and standard deviations, or the shares of the levels that differ most,
            in the cluster and in all the other rows.

        Examples
        --------
        >>> from sklearn.datasets import load_iris
        >>> from sklearn_mgmm import MGMMClustering
        >>> iris = load_iris()
        >>> model = MGMMClustering(2, random_state=0).fit(iris.data)
        >>> print(model.export_text(feature_names=iris.feature_names, max_features=1))
        Cluster 0: size 50 (33.3%)
            petal length (cm): 1.46 ± 0.172, against 4.91 ± 0.821
        Cluster 1: size 100 (66.7%)
            petal length (cm): 4.91 ± 0.821, against 1.46 ± 0.172
        """
        clusters = self._cluster_profiles()
        check_scalar(max_features, "max_features", Integral, min_val=0)
        check_scalar(digits, "digits", Integral, min_val=1)
        names = np.array(column_names(self, feature_names), object)[
            self._schema().order
        ]
        return cluster_text(clusters, names, self.categories_, max_features, digits)

    def _label(
        self, n_clusters: int, rows: Any, components: Any, sample_weight: Any
    ) -> None:
        """Cut the hierarchy, and label and describe the fitted rows."""
        self.leaf_clusters_ = cut_linkage(self.children_, n_clusters)
        labeller = self._labeller()
        if _dask.is_dask(rows):
            describe = partial(_profile_chunk, labeller)
            profiles = add_profiles(_dask.each_chunk(describe, rows, sample_weight))
            self.__dict__.pop("labels_", None)
        else:
            leaves = labeller._replace(projection=None).best_leaves(components)
            weights = check_weights(sample_weight, len(rows))
            profiles = profile_rows(rows, weights, leaves, labeller.leaves.levels)
            self.labels_ = self.leaf_clusters_[leaves]
        self._profiles = profiles._asdict()
        self.n_clusters_ = n_clusters

    def _project(self, rows: Any) -> Any:
        """Return the principal components of rows, lazily for Dask."""
        function = partial(project, self._projection)
        if _dask.is_dask(rows):
            empty = function(np.empty((0, rows.shape[1])))
            return _dask.map_chunks(rows, function, empty)
        return function(rows)

    def _fit_tree(
        self, tree: MGMMTree, X: Any, sample_weight: Any, n_distinct: int
    ) -> MGMMTree:
        """Fit a tree with ``n_clusters`` leaves or more, and some to spare."""
        tree.fit(X, sample_weight=sample_weight)
        wanted = self.n_clusters or 1
        if max(tree.n_components_, wanted) > 1:
            n_rows = min(leaf_evidence(tree)[0].sum(), n_distinct)
            spare = min(int(_LEAVES_PER_ROOT * np.sqrt(n_rows)), _MOST_SPARE)
            if 3 * tree.n_components_ <= 2 * spare:  # A few more are not worth a fit.
                wanted = max(wanted, min(spare, self.max_leaf_nodes or spare))
        if tree.n_components_ < wanted:
            tree.set_params(n_components=wanted, split_penalty=1.0)
            tree.fit(X, sample_weight=sample_weight)
        if len(np.unique(getattr(tree, "labels_", range(wanted)))) < (
            self.n_clusters or 1
        ):
            # Only the blurred values can make so many groups.
            tree.set_params(
                n_components=self.n_clusters,
                split_penalty=1.0,
                measurement_variance=None,
            )
            tree.fit(X, sample_weight=sample_weight)
        return tree

    def _link(self, X: Array, weights: Array, seed: int) -> Hierarchy:
        """Merge the tree's leaves, by their links among the rows X (n_rows, d)."""
        tree = self.estimator_
        leaves = FlatMixture(
            Gaussians(tree.weights_, tree.means_, tree.covariances_),
            tree.constant_columns_,
            Levels(self._schema().sizes, tree.tree_.probability[tree.tree_.leaves]),
        )
        if tree.n_components_ == 1:
            return single_leaf(leaves)
        counts, unit = leaf_evidence(tree)
        graph = build_graph(
            X,
            weights / unit,
            leaves,
            counts,
            np.random.default_rng(seed),
            one_unit=self._projection is not None,
        )
        return fit_hierarchy(graph, leaves, self.n_clusters or 1, self.n_jobs)

    def _labeller(self) -> Labeller:
        constant = self.estimator_.constant_columns_
        leaves = FlatMixture(
            Gaussians(**self._leaves),
            constant,
            Levels(self._schema().sizes, self._levels),
        )
        return Labeller(
            projection=self._projection,
            leaves=leaves,
            leaf_clusters=self.leaf_clusters_,
            n_jobs=self.n_jobs,
        )

    def _cluster_profiles(self) -> Profiles:
        check_is_fitted(self)
        return Profiles(**self._profiles).pool(self.leaf_clusters_, self.n_clusters_)


def _in_memory(
    rows: Any, sample_weight: Any, size: int, seed: int
) -> tuple[Array, Array]:
    """Return rows and their weights: all of an array, or about ``size`` of Dask's."""
    if not _dask.is_dask(rows):
        return rows, check_weights(sample_weight, len(rows))
    rate = min(size / max(len(rows), 1), 1.0)
    sample, weights, _ = _dask.sample_chunks(rows, sample_weight, rate, seed)
    return sample, weights


def _profile_chunk(labeller: Labeller, chunk: Array, weights: Array) -> Profiles:
    """Describe the rows of a chunk (n_rows, n_features), leaf by leaf."""
    rows = _dask.check_chunk(chunk)
    leaves = labeller.best_leaves(rows)
    return profile_rows(rows, weights, leaves, labeller.leaves.levels)
