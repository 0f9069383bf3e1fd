"""Filling missing values, as a step of a pipeline."""

import warnings
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import OneToOneFeatureMixin, TransformerMixin
from sklearn.impute import MissingIndicator
from sklearn.utils import Tags
from sklearn.utils._param_validation import MissingValues
from sklearn.utils.validation import check_is_fitted

from sklearn_mgmm._migrations import Versioned
from sklearn_mgmm._runtime import Array, RandomState, draw_seed
from sklearn_mgmm._table._input import check_in_memory
from sklearn_mgmm._validation import check_weights
from sklearn_mgmm.tree import MGMMTree


class MGMMImputer(OneToOneFeatureMixin, TransformerMixin, Versioned):
    """Fill each missing value from the rest of its row, by a Gaussian mixture.

    An :class:`MGMMTree` is fitted to the rows, gaps and all. It follows clusters and
    curves that one linear model would miss. Observed values are left alone, and no
    filled value lies outside the range that its column had in the fit.

    Parameters
    ----------
    missing_values : float, None or pandas.NA, default=nan
        A value that marks a gap, such as -999. NaN, NaT and pandas' NA always do.
    sample_posterior : bool, default=False
        Whether each call draws the values afresh from their distribution given the
        row, for multiple imputation. By default a gap gets its conditional mean.
    add_indicator : bool, default=False
        Whether to append a 0/1 column for each column that had gaps in the fit.
    keep_empty_features : bool, default=False
        A column with no values in the fit is dropped with a warning or, if this is
        set, kept with 0 in its gaps.
    max_leaf_nodes : int, optional
        The most leaves of the tree.
    n_jobs : int, optional
        The number of threads; -1 is all. It does not change the result.
    random_state : int, RandomState instance or None, default=None
        Seeds the tree and the draws. Pass an int for the same sequence of results.

    Attributes
    ----------
    estimator_ : MGMMTree
        The tree, fitted to the columns that had values.
    data_min_, data_max_ : ndarray of shape (n_features,)
        The observed range of each column; NaN if it had no values.
    features_with_gaps_ : ndarray of int
        The columns that had gaps in the fit.
    random_state_ : RandomState
        The source of the draws.
    n_features_in_ : int
        The number of columns, at most 256.
    feature_names_in_ : ndarray of shape (n_features,)
        The column names, if X had any.

    See Also
    --------
    sklearn.impute.IterativeImputer : Regresses each column on the others in turn.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_mgmm import MGMMImputer
    >>> x = np.linspace(-1, 1, 500)
    >>> imputer = MGMMImputer(random_state=0).fit(np.column_stack([x, abs(x)]))
    >>> imputer.transform([[-0.5, np.nan], [0.8, np.nan]]).round(1)
    array([[-0.5,  0.5],
           [ 0.8,  0.8]])
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        "missing_values": [MissingValues(numeric_only=True), None],
        "sample_posterior": ["boolean"],
        "add_indicator": ["boolean"],
        "keep_empty_features": ["boolean"],
        **{
            name: MGMMTree._parameter_constraints[name]
            for name in ("max_leaf_nodes", "n_jobs", "random_state")
        },
    }

    def __init__(
        self,
        *,
        missing_values: Any = np.nan,
        sample_posterior: bool = False,
        add_indicator: bool = False,
        keep_empty_features: bool = False,
        max_leaf_nodes: int | None = None,
        n_jobs: int | None = None,
        random_state: RandomState = None,
    ) -> None:
        self.missing_values = missing_values
        self.sample_posterior = sample_posterior
        self.add_indicator = add_indicator
        self.keep_empty_features = keep_empty_features
        self.max_leaf_nodes = max_leaf_nodes
        self.n_jobs = n_jobs
        self.random_state = random_state

    def fit(
        self, X: ArrayLike, y: Any = None, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Fit the tree.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows, with or without gaps.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_samples,), optional
            How many times each row counts, as for the tree.

        Returns
        -------
        self : MGMMImputer
            The fitted imputer.
        """
        self._validate_params()
        rows = self._read(X, reset=True)
        weights = check_weights(sample_weight, len(rows))
        counted = rows[weights > 0]
        low = np.fmin.reduce(counted)
        if np.isnan(low).all():
            raise ValueError("X has no values to learn from, only gaps.")
        self.random_state_ = np.random.RandomState(draw_seed(self.random_state))
        tree = MGMMTree(
            max_leaf_nodes=self.max_leaf_nodes,
            n_jobs=self.n_jobs,
            random_state=draw_seed(self.random_state_),
        )
        self.estimator_ = tree.fit(rows[:, ~np.isnan(low)], sample_weight=weights)
        self.data_min_ = low
        self.data_max_ = np.fmax.reduce(counted)
        self.features_with_gaps_ = MissingIndicator().fit(counted).features_
        return self

    def transform(self, X: ArrayLike) -> Array:
        """Return a copy of the rows with their gaps filled.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        filled : ndarray of shape (n_samples, n_features_out)
            The columns that are kept, and then any indicators.
        """
        check_is_fitted(self)
        rows = self._read(X, reset=False)
        known = ~np.isnan(self.data_min_)
        guesses = np.zeros_like(rows)
        guesses[:, known] = self.estimator_.impute(
            rows[:, known], draw=self.sample_posterior, random_state=self.random_state_
        ).clip(self.data_min_[known], self.data_max_[known])
        filled = np.where(np.isnan(rows), guesses, rows)

        if not (self.keep_empty_features or known.all()):
            empty = super().get_feature_names_out()[~known].tolist()
            warnings.warn(
                f"Dropping {empty}, which had no values in the fit. "
                "keep_empty_features=True keeps such columns.",
                stacklevel=2,
            )
            filled = filled[:, known]
        if self.add_indicator:
            return np.hstack([filled, self._indicator().transform(rows)])
        return filled

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """Get the names of the columns that :meth:`transform` returns.

        Parameters
        ----------
        input_features : array-like of str, optional
            The names of the input columns. By default, those seen in the fit.

        Returns
        -------
        names : ndarray of str, of shape (n_features_out,)
            An indicator is named ``missingindicator_`` and then its column.
        """
        check_is_fitted(self)
        given = super().get_feature_names_out(input_features)
        names = list(given[~np.isnan(self.data_min_) | self.keep_empty_features])
        if self.add_indicator:
            names += list(self._indicator().get_feature_names_out(given))
        return np.array(names, dtype=object)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        tags.non_deterministic = bool(self.sample_posterior)
        return tags

    def _indicator(self) -> MissingIndicator:
        """Make the indicator from a row with the fit's gaps, so that none is stored."""
        row = np.zeros((1, self.n_features_in_))
        row[:, self.features_with_gaps_] = np.nan
        indicator = MissingIndicator(error_on_new=False).set_output(transform="default")
        return indicator.fit(row)

    def _read(self, X: ArrayLike, *, reset: bool) -> Array:
        rows = check_in_memory(self, X, reset=reset)
        if not isinstance(self.missing_values, Real):  # These are NaN by now.
            return rows
        return np.where(rows == self.missing_values, rows.dtype.type(np.nan), rows)
