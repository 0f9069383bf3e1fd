"""The MGMMTree estimator."""

import warnings
from collections.abc import Sequence
from functools import partial
from numbers import Integral, Real
from typing import Any, ClassVar, Literal, Self
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import DensityMixin, clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Bunch, check_array, check_scalar
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.validation import check_is_fitted, validate_data

from sklearn_mgmm._frames import take_columns
from sklearn_mgmm._gaussian._density import whiten
from sklearn_mgmm._gaussian._moments import Gaussians
from sklearn_mgmm._gaussian._prior import COVARIANCE_TYPES
from sklearn_mgmm._migrations import (
    tree_from_format_1,
    tree_from_format_2,
    tree_from_format_3,
)
from sklearn_mgmm._runtime import Array, RandomState, draw_seed
from sklearn_mgmm._table import _dask
from sklearn_mgmm._table._model import TableModel
from sklearn_mgmm._table._schema import Schema
from sklearn_mgmm._validation import check_weights, column_indices, column_names
from sklearn_mgmm.tree import _stream
from sklearn_mgmm.tree._criteria import CRITERIA
from sklearn_mgmm.tree._dask import fit_chunks
from sklearn_mgmm.tree._export import tree_text
from sklearn_mgmm.tree._fitting import Fit, fit_tree, make_summary
from sklearn_mgmm.tree._multiresolution import TreeDensity, usual_backoff
from sklearn_mgmm.tree._nodes import cut_tree, node_gaussians, with_leaves
from sklearn_mgmm.tree._settings import DEFAULT_LEAF_LIMIT, Settings, read_settings

# Each fitted model's factored Gaussians, which make a call on one row quick. They are
# kept here, so that a prediction changes no attribute and a pickle holds plain arrays.
_DENSITIES: WeakKeyDictionary["MGMMTree", TreeDensity] = WeakKeyDictionary()


class MGMMTree(DensityMixin, TableModel):
    """A Gaussian mixture that finds its number of components by growing a tree.

    Leaves are split in two by a Gibbs sampler (Wilson 2000), refined by EM and pruned,
    for as long as the likelihood gains more than ``split_penalty`` times the cost. They
    are the components, and share a covariance prior that is learnt from the data. Every
    node holds the moments of its leaves, so one fit gives every coarser mixture too:
    see :meth:`cut`. Rows may have missing values. With categorical columns, a leaf is
    a Gaussian times a distribution over the levels of each.

    Parameters
    ----------
    n_components : int, optional
        The exact number of leaves. By default it is found. It cannot be set together
        with ``split_penalty``, unless ``refine`` is off.
    covariance_type : {"auto", "full", "tied", "diag"}, default="auto"
        A free matrix for each leaf, one matrix for all, or a diagonal matrix for each.
        ``"auto"`` learns how far the leaves are alike, anywhere between those.
    split_penalty : float, default=1.0
        Wilson's λ. Larger values give fewer leaves. At 1, a Gaussian is not split. A
        photograph has a thousand leaves at 1; try 10 or 100 there.
    criterion : {"mic", "bayes_factor", "aic"}, default="mic"
        What a split gains and costs. Wilson's Minimum Information Criterion, ``"mic"``,
        weighs the likelihood against the information learnt about the parameters.
        ``"bayes_factor"`` also charges for the labels, so it splits only well-separated
        clusters. ``"aic"`` charges one nat a parameter, and gives the most leaves.
    max_leaf_nodes : int, optional
        The most leaves. There are fewer if further splits do not pay. If it is not set
        and ``refine`` is on, the limit is 1,000, and reaching it gives a warning.
    max_depth : int, optional
        The greatest depth of a leaf. The root has depth 0.
    refine : bool, default=True
        Whether to run EM over the leaves and remove those that do not pay their cost.
        ``False`` gives Wilson's greedy tree, which cuts through clusters.
    backoff : "auto" or float, default="auto"
        The share of the density that goes to the tree's coarser levels, so that a new
        row is never judged by a thin leaf alone. ``"auto"`` is three rows for each
        leaf, and at most a half. With 0 the density is the mixture of the leaves.
    measurement_variance : float or array-like of shape (n_features,), optional
        The variance of the error in each value, in the column's units. It is added to
        every covariance, so that none collapses onto one grey level. By default it is
        step² / 12 for a column that is rounded to some step, and next to 0 otherwise.
    n_init : int, default=4
        The starts tried for each split.
    n_sweeps : int, default=16
        The Gibbs sweeps from the best start. The second half is averaged.
    max_iter : int, default=200
        The most passes in each run of EM.
    tol : float, default=2e-3
        EM stops when an M-step gains less than this many nats a row, for each five
        columns.
    categorical_features : array-like, "from_dtype" or None, default="from_dtype"
        The categorical columns, as names, numbers or a mask. By default they are a
        frame's categories, text and Booleans.
    n_jobs : int, optional
        The number of threads; -1 is all. It does not change the result.
    random_state : int, RandomState instance or None, default=None
        Seeds the sampler. Pass an int for the same fit each time.
    verbose : int, default=0
        1 prints each phase of the fit, and 2 each pass of EM.

    Attributes
    ----------
    n_components_ : int
        The number of leaves.
    weights_ : ndarray of shape (n_components,)
        The share of each leaf.
    means_ : ndarray of shape (n_components, n_features)
        The mean of each leaf. Here and below, categorical columns are left out.
    covariances_ : ndarray of shape (n_components, n_features, n_features)
        The covariance of each leaf, with the measurement variance added.
    precisions_ : ndarray of shape (n_components, n_features, n_features)
        The inverse of each covariance.
    precisions_cholesky_ : ndarray of shape (n_components, n_features, n_features)
        Their upper-triangular factors, as in ``GaussianMixture``.
    category_probabilities_ : list of ndarrays of shape (n_components, n_levels)
        For each categorical column, each leaf's probability of its ``categories_``.
    covariance_type_ : str
        The form of the covariances: ``"full"``, ``"tied"`` or ``"diag"``.
    degrees_of_freedom_prior_ : float
        How many rows the shared covariance is worth in each leaf; infinite if tied.
    backoff_ : float
        The share of the density that the coarser levels have.
    outlier_weight_ : float
        The share of rows that no leaf explains; usually 0. The density gives that
        share to a Cauchy distribution with the root's location and scale.
    labels_ : ndarray of shape (n_samples,)
        The most probable leaf of each training row. Not set for a Dask array.
    tree_ : sklearn.utils.Bunch
        Parallel arrays with one entry a node, the root first: ``children_left``,
        ``children_right`` and ``parent`` (-1 for none), ``depth``, ``weight``,
        ``mean``, ``covariance``, the ``probability`` of each level, and the ``gain``
        and ``cost`` of its split. ``leaves`` gives the node of each label.
    measurement_variance_ : ndarray of shape (n_features,)
        The measurement variances used.
    constant_columns_ : ndarray of shape (n_features,)
        True for columns that held one value. Labels ignore them, and a row with
        another value there scores low.
    n_iter_ : int
        The passes of EM in all.
    converged_ : bool
        Whether the last run of EM met ``tol``.
    is_categorical_ : ndarray of shape (n_features,)
        Whether each column is categorical.
    categories_ : list of ndarrays
        For each categorical column, the levels that occurred.
    n_features_in_ : int
        The number of columns, at most 256.
    feature_names_in_ : ndarray of shape (n_features,)
        The column names, if X had any.

    See Also
    --------
    MGMMClustering : Merges the leaves of this tree into clusters of any shape.
    StudentTSVGMM : A mixture whose proportions vary smoothly over an image.
    RegionSegmenter : Merges the leaves of this tree into objects.

    References
    ----------
    R. Wilson, "Multiresolution Gaussian mixture models: theory and applications",
    University of Warwick report CS-RR-371, 2000.

    Examples
    --------
    >>> from sklearn.datasets import make_blobs
    >>> from sklearn_mgmm import MGMMTree
    >>> X, _ = make_blobs(3000, n_features=4, centers=7, random_state=0)
    >>> model = MGMMTree(random_state=0).fit(X)
    >>> model.n_components_
    7
    >>> model.predict_proba(X).shape
    (3000, 7)
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **TableModel._parameter_constraints,
        "n_components": [Interval(Integral, 1, None, closed="left"), None],
        "covariance_type": [StrOptions(COVARIANCE_TYPES)],
        "split_penalty": [Interval(Real, 0, None, closed="left")],
        "criterion": [StrOptions(set(CRITERIA))],
        "max_leaf_nodes": [Interval(Integral, 1, None, closed="left"), None],
        "max_depth": [Interval(Integral, 0, None, closed="left"), None],
        "refine": ["boolean"],
        "backoff": [StrOptions({"auto"}), Interval(Real, 0, 1, closed="both")],
        "measurement_variance": [
            Interval(Real, 0, None, closed="left"),
            "array-like",
            None,
        ],
        "n_init": [Interval(Integral, 1, None, closed="left")],
        "n_sweeps": [Interval(Integral, 1, None, closed="left")],
        "max_iter": [Interval(Integral, 1, None, closed="left")],
        "tol": [Interval(Real, 0, None, closed="left")],
        "verbose": ["verbose"],
    }
    _from_format_1 = staticmethod(tree_from_format_1)
    _from_format_2 = staticmethod(tree_from_format_2)
    _from_format_3 = staticmethod(tree_from_format_3)

    def __init__(
        self,
        *,
        n_components: int | None = None,
        covariance_type: str = "auto",
        split_penalty: float = 1.0,
        criterion: str = "mic",
        max_leaf_nodes: int | None = None,
        max_depth: int | None = None,
        refine: bool = True,
        backoff: float | str = "auto",
        measurement_variance: ArrayLike | None = None,
        n_init: int = 4,
        n_sweeps: int = 16,
        max_iter: int = 200,
        tol: float = 2e-3,
        categorical_features: Any = "from_dtype",
        n_jobs: int | None = None,
        random_state: RandomState = None,
        verbose: int = 0,
    ) -> None:
        self.n_components = n_components
        self.covariance_type = covariance_type
        self.split_penalty = split_penalty
        self.criterion = criterion
        self.max_leaf_nodes = max_leaf_nodes
        self.max_depth = max_depth
        self.refine = refine
        self.backoff = backoff
        self.measurement_variance = measurement_variance
        self.n_init = n_init
        self.n_sweeps = n_sweeps
        self.max_iter = max_iter
        self.tol = tol
        self.categorical_features = categorical_features
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def fit(
        self, X: ArrayLike, y: Any = None, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Grow the tree and refine its leaves.

        Parameters
        ----------
        X : array-like or Dask array of shape (n_samples, n_features)
            The rows, with NaN where a value is missing. Their order, and the units of
            the columns, do not matter. A Dask DataFrame stays out of memory too.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_samples,), optional
            How many times each row counts. Only their ratios matter, unless they
            are the counts of a histogram, whose sum is the amount of evidence.

        Returns
        -------
        self : MGMMTree
            The fitted model.
        """
        self._validate_params()
        rows = self._read(X, reset=True, lazy=True, coded=self.refine)
        settings = self._settings()
        if _dask.is_dask(rows):
            fit = fit_chunks(rows, sample_weight, settings)
            return self._store(fit)
        fit, order = fit_tree(rows, check_weights(sample_weight, len(rows)), settings)
        self._store(fit)
        self.labels_ = self._density().leaves.labels(rows, self.n_jobs, order)
        return self

    def partial_fit(
        self, X: ArrayLike, y: Any = None, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Learn from one more batch of rows, after ``fit`` or from the start.

        New clusters get new leaves, and the others keep their numbers as far as they
        can. The model keeps up to 4,095 recent rows, and of older ones only each
        leaf's statistics, so a leaf of those never splits, and merges only
        to meet a limit.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The batch, of any size.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_samples,), optional
            How many times each row counts, on one scale for all the batches.

        Returns
        -------
        self : MGMMTree
            The updated model. Its ``labels_`` are those of this batch.

        Examples
        --------
        >>> from sklearn.datasets import make_blobs
        >>> from sklearn_mgmm import MGMMTree
        >>> X, y = make_blobs(900, centers=3, cluster_std=0.3, random_state=0)
        >>> model = MGMMTree(random_state=0)
        >>> [model.partial_fit(X[y == k]).n_components_ for k in range(3)]
        [1, 2, 3]
        """
        self._validate_params()
        summary = getattr(self, "_summary", None)
        rows = self._read(X, reset=summary is None, coded=False)
        weights = check_weights(sample_weight, len(rows))
        settings = self._settings()
        fit = _stream.update(summary, rows, weights, settings)
        if summary is not None:
            fit = _stream.keep_numbers(fit, self._leaves())
        self._store(fit)
        self.labels_ = self._density().leaves.labels(rows, self.n_jobs)
        return self

    def fit_predict(
        self, X: ArrayLike, y: Any = None, sample_weight: ArrayLike | None = None
    ) -> Array:
        """Fit the model and return the most probable leaf of each row.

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
        labels : ndarray of shape (n_samples,)
            Indices into ``means_``. A Dask array gives a lazy Dask array.
        """
        self.fit(X, sample_weight=sample_weight)
        return self.predict(X) if _dask.is_dask(X) else self.labels_.copy()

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
        label = partial(self._density().leaves.labels, n_jobs=self.n_jobs)
        return self._map_rows(X, label, np.empty(0, np.intp))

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
        proba = partial(self._density().leaves.proba, n_jobs=self.n_jobs)
        return self._map_rows(X, proba, np.empty((0, self.n_components_)))

    def score_samples(self, X: ArrayLike) -> Array:
        """Return the log-density of each row.

        Parameters
        ----------
        X : array-like or Dask array of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        log_density : ndarray of shape (n_samples,)
            In nats, jointly over the row's values in the columns that varied in
            the fit, less a charge for leaving a constant column's value. A Dask
            array gives a lazy Dask array.
        """
        log_density = partial(self._density().log_density, n_jobs=self.n_jobs)
        return self._map_rows(X, log_density, np.empty(0))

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
        label = partial(self._density().leaves.labels, n_jobs=self.n_jobs)
        nodes = self.tree_.leaves
        return self._map_rows(X, lambda rows: nodes[label(rows)], nodes[:0])

    def sample(
        self, n_samples: int = 1, random_state: RandomState = None
    ) -> tuple[Array, Array]:
        """Draw independent rows from the density that the scores describe.

        Parameters
        ----------
        n_samples : int, default=1
            The number of rows.
        random_state : int, RandomState instance or None, default=None
            Seeds the draw. ``None`` uses the estimator's own.

        Returns
        -------
        X : ndarray of shape (n_samples, n_features)
            The rows, in random order. With categories, a frame of the fitted kind.
        labels : ndarray of shape (n_samples,)
            The leaf that each came from, by itself or through a coarser level.
        """
        check_scalar(n_samples, "n_samples", Integral, min_val=1)
        seed = draw_seed(self.random_state if random_state is None else random_state)
        rows, labels = self._density().sample(n_samples, np.random.default_rng(seed))
        return (self._schema().decode(rows) if self.categories_ else rows), labels

    def impute(
        self, X: ArrayLike, *, draw: bool = False, random_state: RandomState = None
    ) -> Array:
        """Fill the missing values of each row from the values that it has.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows, with NaN or pandas' NA where a value is missing.
        draw : bool, default=False
            Whether to draw from the conditional distribution, as multiple imputation
            needs. By default a gap gets its conditional mean, or its likeliest level.
        random_state : int, RandomState instance or None, default=None
            Seeds the draw. With ``None``, each call draws afresh.

        Returns
        -------
        filled : ndarray of shape (n_samples, n_features)
            A copy of X without gaps. With categories, a frame of the fitted kind.

        Examples
        --------
        >>> import numpy as np
        >>> from sklearn_mgmm import MGMMTree
        >>> x = np.random.default_rng(0).normal(size=500)
        >>> model = MGMMTree(random_state=0).fit(np.column_stack([x, 2 * x + 1]))
        >>> model.impute([[1, np.nan], [np.nan, 5]]).round(2)
        array([[1., 3.],
               [2., 5.]])
        """
        mixture = self._density().nodes
        rng = np.random.default_rng(draw_seed(random_state)) if draw else None
        rows = self._read(X, reset=False)
        filled = mixture.impute(rows, rng)
        return self._schema().decode(filled, X) if self.categories_ else filled

    def cut(
        self,
        *,
        max_depth: int | None = None,
        max_leaf_nodes: int | None = None,
        split_penalty: float | None = None,
    ) -> Self:
        """Return a coarser model, whose leaves are nodes of this tree.

        Parameters
        ----------
        max_depth : int, optional
            The greatest depth of a leaf. The root has depth 0.
        max_leaf_nodes : int, optional
            The most leaves. The splits that pay best are kept.
        split_penalty : float, optional
            A λ at least as large as the fitted one.

        Returns
        -------
        model : MGMMTree
            A fitted model without ``labels_``. This one is not changed.

        Examples
        --------
        >>> from sklearn.datasets import make_blobs
        >>> from sklearn_mgmm import MGMMTree
        >>> X, _ = make_blobs(2000, centers=5, cluster_std=0.3, random_state=0)
        >>> model = MGMMTree(random_state=0).fit(X)
        >>> model.n_components_, model.cut(max_leaf_nodes=3).n_components_
        (5, 3)
        """
        check_is_fitted(self)
        limits: dict[str, float] = {}
        for name, value, kind, least in [
            ("max_depth", max_depth, Integral, 0),
            ("max_leaf_nodes", max_leaf_nodes, Integral, 1),
            ("split_penalty", split_penalty, Real, self.split_penalty),
        ]:
            if value is not None:
                limits[name] = check_scalar(value, name, kind, min_val=least)
        for name in limits.keys() - {"split_penalty"}:  # A cut cannot lift a limit.
            fitted = getattr(self, name)
            if fitted is not None:
                limits[name] = min(limits[name], fitted)
        penalty = limits.get("split_penalty", self.split_penalty)
        if not np.isfinite(penalty):
            raise ValueError(f"split_penalty must be finite, got {penalty}.")
        all_pay = penalty == self.split_penalty
        tree = cut_tree(self.tree_, penalty, max_depth, max_leaf_nodes, all_pay=all_pay)
        model = self._derive(
            tree,
            self.constant_columns_,
            self.measurement_variance_,
            np.arange(self.n_features_in_),
        )
        if model.n_components_ < self.n_components_:
            model._free_covariances()
            if self.n_components is not None:
                model.n_components = model.n_components_
        if not all_pay:  # The penalty has now decided the number.
            model.n_components = None
        return model.set_params(**limits)

    def marginal(self, columns: ArrayLike) -> Self:
        """Return the model of some columns, with the others integrated out.

        Parameters
        ----------
        columns : list of int or str
            The columns to keep, in the order wanted.

        Returns
        -------
        model : MGMMTree
            A fitted model with the same leaves, without ``labels_``.

        Examples
        --------
        >>> from sklearn.datasets import load_iris
        >>> from sklearn_mgmm import MGMMTree
        >>> MGMMTree(random_state=0).fit(load_iris().data).marginal([2]).n_features_in_
        1
        """
        keep = self._indices(columns, "columns")
        is_categorical = self.is_categorical_[keep]
        places = np.argsort(self._schema().order)[keep]
        numeric = places[~is_categorical]
        tree = with_leaves(self.tree_, self._leaves().marginal(numeric))
        parts = self._density().levels.split()
        kept = [parts[i] for i in places[is_categorical] - self.means_.shape[1]]
        tree.probability = np.hstack([tree.probability[:, :0], *kept])
        constant = self.constant_columns_[numeric]
        return self._derive(tree, constant, self.measurement_variance_[numeric], keep)

    def affine(self, matrix: ArrayLike, offset: ArrayLike = 0.0) -> Self:
        """Return the model of ``matrix @ x + offset`` (Wilson's Theorem 2).

        Parameters
        ----------
        matrix : array-like of shape ([n_components,] n_outputs, n_features)
            One linear map, or one for each leaf. Its rows must be independent.
        offset : float or array-like of shape ([n_components,] n_outputs), default=0
            The shift that follows.

        Returns
        -------
        model : MGMMTree
            A fitted model of ``n_outputs`` unnamed columns, without ``labels_``.

        Examples
        --------
        >>> from sklearn_mgmm import MGMMTree
        >>> model = MGMMTree(max_leaf_nodes=1).fit([[0.0], [1.0], [2.0]])
        >>> model.affine([[10]], 5).means_.round(6)
        array([[15.]])
        """
        self._refuse_categories("affine")
        mixture = self._density().leaves
        n_leaves, n_features = self.means_.shape
        maps = check_array(matrix, allow_nd=True, dtype=np.float64, input_name="matrix")
        shift = check_array(
            np.atleast_2d(offset), dtype=np.float64, input_name="offset"
        )
        n_outputs = maps.shape[-2]
        if (
            maps.shape[-1] != n_features
            or maps.shape[:-2] not in [(), (n_leaves,)]
            or shift.shape not in [(1, 1), (1, n_outputs), (n_leaves, n_outputs)]
        ):
            raise ValueError(
                f"matrix has shape {maps.shape} and offset {np.shape(offset)}, "
                f"which do not fit {n_leaves} leaves of {n_features} columns."
            )
        maps = np.broadcast_to(maps, (n_leaves, n_outputs, n_features))
        mapped, constant = mixture.affine(maps, shift)
        variance = self.weights_ @ (maps**2 @ self.measurement_variance_)
        model = self._derive(with_leaves(self.tree_, mapped), constant, variance, None)
        model._free_covariances()
        return model

    def regression(self, inputs: ArrayLike, targets: ArrayLike) -> tuple[Array, Array]:
        """Return each leaf's linear regression of some columns on others.

        Parameters
        ----------
        inputs, targets : list of int or str
            Two sets of columns with none in common.

        Returns
        -------
        coef : ndarray of shape (n_components, n_targets, n_inputs)
            The slopes.
        intercept : ndarray of shape (n_components, n_targets)
            Leaf k predicts ``coef[k] @ x + intercept[k]``.
        """
        given, wanted = self._inputs_and_targets(inputs, targets)
        model = self.marginal(np.append(given, wanted))
        model._refuse_categories("regression")
        columns = np.arange(model.n_features_in_)
        return model._leaves().regression(*np.split(columns, [len(given)]))

    def regress(
        self,
        X: ArrayLike,
        inputs: ArrayLike,
        targets: ArrayLike,
        *,
        given: Literal["inputs", "row"] = "inputs",
        return_std: bool = False,
    ) -> Any:
        """Predict some columns from others (Wilson's eq. 30).

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features) or (n_samples, n_inputs)
            Whole rows. With ``given="inputs"``, the input columns alone will do.
        inputs, targets : list of int or str
            Two sets of columns with none in common.
        given : {"inputs", "row"}, default="inputs"
            ``"inputs"`` blends the leaves' regressions by their probability given the
            inputs: the conditional mean. ``"row"`` takes the leaf that is most
            probable given the whole row, which keeps edges but has seen the targets.
        return_std : bool, default=False
            Whether to return the standard deviation of the targets too.

        Returns
        -------
        prediction : ndarray of shape (n_samples, n_targets)
            The estimated targets.
        std : ndarray of shape (n_samples, n_targets)
            Their conditional standard deviation, if ``return_std``.

        Examples
        --------
        >>> import numpy as np
        >>> from sklearn_mgmm import MGMMTree
        >>> x = np.linspace(-1, 1, 2000)
        >>> model = MGMMTree(random_state=0).fit(np.column_stack([x, abs(x)]))
        >>> model.regress([[-0.5], [0.8]], inputs=[0], targets=[1]).round(2)
        array([[0.5],
               [0.8]])
        """
        if given not in ("inputs", "row"):
            raise ValueError(f"given must be 'inputs' or 'row', got {given!r}.")
        known, wanted = self._inputs_and_targets(inputs, targets)
        if self.is_categorical_[wanted].any():
            raise ValueError("targets must be numeric. impute predicts categories.")
        whole = given == "row" or np.shape(X)[1:] != known.shape
        labels = self.predict(X) if given == "row" else None
        of_inputs = self.marginal(known)
        if whole:
            validate_data(self, X, reset=False, skip_check_array=True)
            X = take_columns(X, known)
        rows = of_inputs._read(X, reset=False)
        mixture = self.marginal(np.append(known, wanted))._density().leaves
        means, variances = mixture.regress(rows, len(wanted), labels, self.n_jobs)
        return (means, np.sqrt(variances)) if return_std else means

    def export_text(
        self,
        *,
        feature_names: Sequence[str] | None = None,
        max_depth: int | None = None,
        digits: int = 3,
    ) -> str:
        """Describe the tree, one node to a line.

        Parameters
        ----------
        feature_names : list of str, optional
            By default the names seen in ``fit``, or else x0, x1 and so on.
        max_depth : int, optional
            The deepest level to show.
        digits : int, default=3
            The significant digits of each mean.

        Returns
        -------
        text : str
            Each node's share and mean, then its label or the scores of its split.

        Examples
        --------
        >>> from sklearn_mgmm import MGMMTree
        >>> print(MGMMTree().fit([[1.0], [2.0], [3.0]]).export_text())
        100.0% at x0=2: leaf 0
        """
        check_is_fitted(self)
        check_scalar(digits, "digits", Integral, min_val=1)
        if max_depth is not None:
            check_scalar(max_depth, "max_depth", Integral, min_val=0)
        names = np.array(column_names(self, feature_names), object)[
            self._schema().order
        ]
        levels = self._density().levels
        return tree_text(self.tree_, names, self.categories_, levels, max_depth, digits)

    @property
    def category_probabilities_(self) -> list[Array]:
        """For each categorical column, each leaf's probability of each level."""
        parts = self._density().leaves.levels.split()
        pairs = zip(parts, self.categories_, strict=True)
        return [part[:, : len(levels)] for part, levels in pairs]

    @property
    def precisions_cholesky_(self) -> Array:
        """Upper-triangular U, such that ``U @ U.T`` is each leaf's precision."""
        return whiten(self._leaves().covariances)[0].swapaxes(1, 2)

    @property
    def precisions_(self) -> Array:
        """The inverse of each leaf's covariance."""
        roots = self.precisions_cholesky_
        return roots @ roots.swapaxes(1, 2)

    def _settings(self) -> Settings:
        return read_settings(self.get_params(), self._schema())

    def _refuse_categories(self, method: str) -> None:
        if self.categories_:
            raise ValueError(
                f"{method} has no meaning for categorical columns. Take the marginal "
                "of the numeric ones first."
            )

    def _store(self, fit: Fit) -> Self:
        self._set_fit(fit)
        is_unlimited = self.refine and not (self.n_components or self.max_leaf_nodes)
        if is_unlimited and self.n_components_ == DEFAULT_LEAF_LIMIT:
            warnings.warn(
                f"The tree has reached its default limit of {self.n_components_} "
                "leaves. Set max_leaf_nodes, or raise split_penalty.",
                stacklevel=3,
            )
        if not fit.converged:
            warnings.warn(
                f"EM did not converge in max_iter={self.max_iter} passes. "
                "Raise max_iter or tol.",
                ConvergenceWarning,
                stacklevel=3,
            )
        return self

    def _set_fit(self, fit: Fit) -> None:
        self.__dict__.pop("labels_", None)
        self.tree_ = fit.tree
        self._summary = fit.summary
        self.n_components_ = len(fit.tree.leaves)
        leaves = node_gaussians(fit.tree, fit.tree.leaves)
        self.weights_, self.means_, self.covariances_ = leaves
        self.constant_columns_ = fit.constant
        self.measurement_variance_ = fit.variance
        self.covariance_type_ = fit.covariance_type
        self.degrees_of_freedom_prior_ = fit.prior_dof
        self.outlier_weight_ = fit.outlier_weight
        self.n_iter_ = fit.n_iter
        self.converged_ = fit.converged
        if isinstance(self.backoff, str):
            self.backoff_ = usual_backoff(self.n_components_, self._n_rows())
        else:
            self.backoff_ = float(self.backoff)

    def _free_covariances(self) -> None:
        """Record that the leaves' covariances are no longer tied or diagonal."""
        self.covariance_type_ = "full"
        self.degrees_of_freedom_prior_ = 0.0

    def _n_rows(self) -> float:
        """Return the amount of evidence that the model has seen."""
        seen = self._summary
        return float(seen.counts.sum() + seen.recent_weights.sum() / seen.unit)

    def _derive(
        self, tree: Bunch, constant: Array, variance: Array, columns: Array | None
    ) -> Self:
        """Return a fitted model of some ``columns``, or of new ones for None.

        It has no ``labels_``, as it has seen no rows.
        """
        seen = self._summary
        leaves = node_gaussians(tree, tree.leaves)
        groups = leaves._replace(weights=self._n_rows() * leaves.weights)
        model = clone(self)
        fit = Fit(
            tree=tree,
            constant=constant.copy(),
            variance=variance.copy(),
            covariance_type=self.covariance_type_,
            prior_dof=self.degrees_of_freedom_prior_,
            outlier_weight=self.outlier_weight_,
            n_iter=self.n_iter_,
            converged=self.converged_,
            summary=make_summary(groups, variance, constant, seen.unit, seen.outliers),
        )
        model._set_fit(fit)
        if np.ndim(np.asarray(self.measurement_variance)):
            model.measurement_variance = variance.copy()
        schema = (
            Schema.of(tree.mean, None)
            if columns is None
            else self._schema().select(columns)
        )
        model._columns = schema._asdict()
        model.n_features_in_ = len(schema.names)
        if columns is not None and hasattr(self, "feature_names_in_"):
            model.feature_names_in_ = self.feature_names_in_[columns]
        if not isinstance(self.categorical_features, str | None):
            model.categorical_features = schema.is_categorical
        return model

    def _leaves(self) -> Gaussians:
        check_is_fitted(self, "tree_")
        return Gaussians(self.weights_, self.means_, self.covariances_)

    def _density(self) -> TreeDensity:
        density = _DENSITIES.get(self)
        if density is None or density.tree is not self.tree_:
            check_is_fitted(self, "tree_")
            density = TreeDensity(
                self.tree_,
                self.constant_columns_,
                self._schema().sizes,
                self.backoff_,
                self.outlier_weight_,
            )
            _DENSITIES[self] = density
        return density

    def _log_likelihood(
        self, X: ArrayLike, sample_weight: ArrayLike | None
    ) -> tuple[float, float]:
        """Return the summed log-density and the summed weight."""
        scores = self.score_samples(X)
        if _dask.is_dask(scores):
            return _dask.weighted_total(scores, sample_weight)
        weights = check_weights(sample_weight, len(scores))
        return float((scores * weights).sum()), float(weights.sum())

    def _n_parameters(self) -> int:
        k = self.n_components_
        d = int((~self.constant_columns_).sum())
        entries = d if self.covariance_type_ == "diag" else d * (d + 1) // 2
        has_tied_prior = np.isinf(self.degrees_of_freedom_prior_)
        n_matrices = 1 if self.covariance_type_ == "tied" or has_tied_prior else k
        n_free = d + 1 + int((self._schema().sizes - 1).sum())
        return k * n_free - 1 + entries * n_matrices

    def _names(self) -> Array | None:
        return getattr(self, "feature_names_in_", None)

    def _indices(self, columns: ArrayLike, argument: str) -> Array:
        check_is_fitted(self)
        return column_indices(columns, self.n_features_in_, self._names(), argument)

    def _inputs_and_targets(
        self, inputs: ArrayLike, targets: ArrayLike
    ) -> tuple[Array, Array]:
        known = self._indices(inputs, "inputs")
        wanted = self._indices(targets, "targets")
        if np.isin(known, wanted).any():
            raise ValueError(f"inputs {inputs!r} and targets {targets!r} overlap.")
        return known, wanted


def leaf_evidence(tree: MGMMTree) -> tuple[Array, float]:
    """Return the independent rows (n_leaves,) of each leaf, and the weight of one."""
    return tree._summary.counts, tree._summary.unit
