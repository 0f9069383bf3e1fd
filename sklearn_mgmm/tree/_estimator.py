"""The MGMMTree estimator."""

import warnings
from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_array, check_scalar
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.validation import check_is_fitted, validate_data

from sklearn_mgmm._runtime import Array, RandomState, draw_seed
from sklearn_mgmm._validation import check_weights, plain_array
from sklearn_mgmm.tree import _dask
from sklearn_mgmm.tree._criteria import CRITERIA
from sklearn_mgmm.tree._derived import DerivedModels
from sklearn_mgmm.tree._export import tree_text
from sklearn_mgmm.tree._fitting import fit_tree
from sklearn_mgmm.tree._growth import Settings
from sklearn_mgmm.tree._nodes import node_gaussians, with_leaves


class MGMMTree(DerivedModels):
    """A Gaussian mixture that finds its number of components by growing a tree.

    Each node is split in two by a Gibbs sampler, the best split first, for as long as
    the gain in log-likelihood exceeds ``split_penalty`` times the cost (Wilson 2000).
    The leaves are the components. Every node holds the moments of its leaves, so one
    fit gives every coarser mixture too: see :meth:`cut`.

    Parameters
    ----------
    split_penalty : float, default=1.0
        Wilson's λ. Larger values give fewer leaves. At 1, a Gaussian is not split. A
        photograph has hundreds of leaves at 1; try 10 or 100 there.
    criterion : {"mic", "bayes_factor", "aic"}, default="mic"
        What a split gains and costs. ``"mic"`` weighs the mixture's likelihood against
        the information learnt about its parameters. ``"bayes_factor"`` also charges for
        the labels, so it splits only well-separated clusters. ``"aic"`` charges one nat
        a parameter, and gives the most leaves.
    max_leaf_nodes : int, optional
        The most leaves. There are fewer if further splits do not pay. If it is not set
        and ``refine`` is on, growth stops at 1,000 leaves, with a warning.
    max_depth : int, optional
        The greatest depth of a leaf. The root has depth 0.
    refine : bool, default=True
        Whether to run EM over the leaves and remove those that do not pay their cost.
        ``False`` gives Wilson's greedy tree, which cuts through clusters.
    measurement_variance : float or array-like of shape (n_features,), optional
        The variance of the error in each value, in the column's units. It is added to
        every covariance, so that none collapses onto one grey level. By default it is
        step² / 12, where the step is the gap between a column's values, and at least
        1/256 of the range that they occupy.
    n_init : int, default=4
        The starts tried for each split.
    n_sweeps : int, default=16
        The Gibbs sweeps from the best start. The second half is averaged.
    max_iter : int, default=200
        The most passes in each run of EM.
    tol : float, default=2e-3
        EM stops when a pass gains less than this many nats a row.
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
        The mean of each leaf.
    covariances_ : ndarray of shape (n_components, n_features, n_features)
        The covariance of each leaf, with the measurement variance added.
    labels_ : ndarray of shape (n_samples,)
        The most probable leaf of each training row. Not set for a Dask array.
    tree_ : sklearn.utils.Bunch
        Parallel arrays with one entry a node, the root first: ``children_left``,
        ``children_right`` and ``parent`` (-1 for none), ``depth``, ``weight``,
        ``mean``, ``covariance``, and the ``gain`` and ``cost`` of the split when it was
        made. ``leaves`` gives the node of each label.
    measurement_variance_ : ndarray of shape (n_features,)
        The measurement variances used.
    constant_columns_ : ndarray of shape (n_features,)
        True for columns that held one value. Densities and labels ignore them.
    n_iter_ : int
        The passes of EM in all.
    converged_ : bool
        Whether the last run of EM met ``tol``.
    n_features_in_ : int
        The number of columns, at most 256.
    feature_names_in_ : ndarray of shape (n_features,)
        The column names, if X had any.

    See Also
    --------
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
        "split_penalty": [Interval(Real, 0, None, closed="left")],
        "criterion": [StrOptions(set(CRITERIA))],
        "max_leaf_nodes": [Interval(Integral, 1, None, closed="left"), None],
        "max_depth": [Interval(Integral, 0, None, closed="left"), None],
        "refine": ["boolean"],
        "measurement_variance": [
            Interval(Real, 0, None, closed="left"),
            "array-like",
            None,
        ],
        "n_init": [Interval(Integral, 1, None, closed="left")],
        "n_sweeps": [Interval(Integral, 1, None, closed="left")],
        "max_iter": [Interval(Integral, 1, None, closed="left")],
        "tol": [Interval(Real, 0, None, closed="left")],
        "n_jobs": [Integral, None],
        "random_state": ["random_state"],
        "verbose": ["verbose"],
    }

    def __init__(
        self,
        split_penalty: float = 1.0,
        *,
        criterion: str = "mic",
        max_leaf_nodes: int | None = None,
        max_depth: int | None = None,
        refine: bool = True,
        measurement_variance: ArrayLike | None = None,
        n_init: int = 4,
        n_sweeps: int = 16,
        max_iter: int = 200,
        tol: float = 2e-3,
        n_jobs: int | None = None,
        random_state: RandomState = None,
        verbose: int = 0,
    ) -> None:
        self.split_penalty = split_penalty
        self.criterion = criterion
        self.max_leaf_nodes = max_leaf_nodes
        self.max_depth = max_depth
        self.refine = refine
        self.measurement_variance = measurement_variance
        self.n_init = n_init
        self.n_sweeps = n_sweeps
        self.max_iter = max_iter
        self.tol = tol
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
            The rows. Their order, and the units of the columns, do not matter.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_samples,), optional
            How many times each row counts. These are counts: their sum is the amount
            of evidence, so do not scale them to sum to 1.

        Returns
        -------
        self : MGMMTree
            The fitted model.
        """
        self._validate_params()
        parameters = {  # Narrow NumPy integers would overflow in the arithmetic.
            name: value.item() if isinstance(value, np.generic) else value
            for name, value in self.get_params().items()
        }
        seed = draw_seed(parameters.pop("random_state"))
        variance = parameters.pop("measurement_variance")
        settings = Settings(seed=seed, **parameters)
        if _dask.is_dask_array(X):
            rows = validate_data(self, _dask.by_rows(X), skip_check_array=True)
            variance = _check_variance(variance, rows.shape[1])
            fit = _dask.fit_chunks(rows, sample_weight, variance, settings)
        else:
            rows = validate_data(self, plain_array(X), dtype=np.float64, order="C")
            weights = check_weights(sample_weight, len(rows))
            variance = _check_variance(variance, rows.shape[1])
            fit = fit_tree(rows, weights, variance, settings)

        restored = fit.columns.restore(node_gaussians(fit.tree, fit.tree.leaves))
        self._set_tree(with_leaves(fit.tree, restored), fit.columns.scale == 0)
        self.measurement_variance_ = fit.columns.variance
        self.n_iter_, self.converged_ = fit.n_iter, fit.converged
        if _dask.is_dask_array(rows):
            self.__dict__.pop("labels_", None)
        else:
            self.labels_ = self._labels(rows, np.argsort(fit.groups, kind="stable"))
        if not fit.converged:
            warnings.warn(
                f"EM did not converge in max_iter={self.max_iter} passes. "
                "Raise max_iter or tol.",
                ConvergenceWarning,
                stacklevel=2,
            )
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
        return self.predict(X) if _dask.is_dask_array(X) else self.labels_.copy()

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
        numbered = [f"x{i}" for i in range(self.n_features_in_)]
        if feature_names is None:
            feature_names = getattr(self, "feature_names_in_", numbered)
        if len(feature_names) != len(numbered):
            raise ValueError(
                f"Got {len(feature_names)} feature_names for {len(numbered)} columns."
            )
        return tree_text(self.tree_, feature_names, max_depth, digits)


def _check_variance(variance: ArrayLike | None, n_features: int) -> Array | None:
    if variance is None:
        return None
    values = check_array(
        np.atleast_1d(variance),
        ensure_2d=False,
        dtype=np.float64,
        ensure_non_negative=True,
        input_name="measurement_variance",
    )
    if np.ndim(np.asarray(variance)) and values.shape != (n_features,):
        raise ValueError(
            f"measurement_variance has shape {values.shape}, "
            f"but X has {n_features} columns."
        )
    return np.broadcast_to(values, n_features)
