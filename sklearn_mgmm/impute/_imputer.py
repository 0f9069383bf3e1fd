"""The MGMMImputer estimator."""

import warnings
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils._param_validation import Interval, MissingValues
from sklearn.utils._set_output import _get_output_config

from sklearn_mgmm._gaussian._categorical import MISSING
from sklearn_mgmm._migrations import imputer_from_format_3
from sklearn_mgmm._runtime import Array, RandomState, draw_seed
from sklearn_mgmm._table._model import TableModel
from sklearn_mgmm._table._types import as_output
from sklearn_mgmm._validation import check_weights
from sklearn_mgmm.impute._ensemble import Ensemble
from sklearn_mgmm.impute._fitting import Recipe, fit_ensemble

# Chosen on the mixed frames, and checked on numeric tables.
_RECIPE = Recipe(linear_share=0.7, leaves_per_root=0.6, penalty=0.3)
# A single mixture with spare leaves would draw too narrowly.
_FOR_DRAWS = _RECIPE._replace(penalty=1.0, bootstrap=True)


class MGMMImputer(OneToOneFeatureMixin, TransformerMixin, TableModel):
    """Fill each missing value from the rest of its row, by an average of mixtures.

    Several quick mixtures are fitted to the rows, gaps and all, with each column on a
    scale of its own. They follow clusters and curves that one linear model would miss,
    and fill categories, Booleans and dates too. Observed values are left alone, and no
    filled value lies outside the range that its column had in the fit.

    Parameters
    ----------
    n_estimators : int, optional
        The number of mixtures. By default it is 5, or 20 with ``sample_posterior``.
    missing_values : float, str, None or pandas.NA, default=nan
        A value that marks a gap, such as -999. NaN, NaT and nulls always do.
    sample_posterior : bool, default=False
        Whether each call draws the values afresh, for multiple imputation. The draws
        of a call come from one mixture, fitted to a bootstrap of the rows. By default a
        gap gets its conditional mean, or its likeliest level.
    add_indicator : bool, default=False
        Whether to append a 0/1 column for each column that had gaps in the fit.
    keep_empty_features : bool, default=False
        A column with no values in the fit is dropped with a warning or, if this is
        set, kept with 0 in its gaps if it is numeric.
    max_leaf_nodes : int, optional
        The most leaves of each mixture.
    categorical_features : array-like, "from_dtype" or None, default="from_dtype"
        The categorical columns, as names, numbers or a mask. By default they are a
        frame's categories, text and Booleans.
    n_jobs : int, optional
        The number of threads; -1 is all. It does not change the result.
    random_state : int, RandomState instance or None, default=None
        Seeds the fit and the draws. Pass an int for the same sequence of results.

    Attributes
    ----------
    data_min_, data_max_ : ndarray of shape (n_features,)
        The observed range of each column; NaN if it had no values or is categorical.
    features_with_gaps_ : ndarray of int
        The columns that had gaps in the fit.
    random_state_ : RandomState
        The source of the draws.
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
        **TableModel._parameter_constraints,
        "missing_values": [MissingValues()],
        "sample_posterior": ["boolean"],
        "add_indicator": ["boolean"],
        "keep_empty_features": ["boolean"],
        "n_estimators": [Interval(Integral, 1, None, closed="left"), None],
        "max_leaf_nodes": [Interval(Integral, 1, None, closed="left"), None],
    }
    _from_format_3 = staticmethod(imputer_from_format_3)

    def __init__(
        self,
        *,
        n_estimators: int | None = None,
        missing_values: Any = np.nan,
        sample_posterior: bool = False,
        add_indicator: bool = False,
        keep_empty_features: bool = False,
        max_leaf_nodes: int | None = None,
        categorical_features: Any = "from_dtype",
        n_jobs: int | None = None,
        random_state: RandomState = None,
    ) -> None:
        self.n_estimators = n_estimators
        self.missing_values = missing_values
        self.sample_posterior = sample_posterior
        self.add_indicator = add_indicator
        self.keep_empty_features = keep_empty_features
        self.max_leaf_nodes = max_leaf_nodes
        self.categorical_features = categorical_features
        self.n_jobs = n_jobs
        self.random_state = random_state

    def fit(
        self, X: ArrayLike, y: Any = None, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Fit the mixtures.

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
        self.random_state_ = np.random.RandomState(draw_seed(self.random_state))
        schema = self._schema()
        recipe = _FOR_DRAWS if self.sample_posterior else _RECIPE
        ensemble = fit_ensemble(
            rows,
            weights,
            schema,
            recipe._replace(max_leaves=self.max_leaf_nodes),
            n_members=self.n_estimators or (20 if self.sample_posterior else 5),
            seed=draw_seed(self.random_state_),
            n_jobs=self.n_jobs,
        )
        self._ensemble = ensemble.state()
        counted = ensemble.values(rows[weights > 0])[:, np.argsort(schema.order)]
        self.data_min_ = np.where(
            schema.is_categorical, np.nan, np.fmin.reduce(counted)
        )
        self.data_max_ = np.where(
            schema.is_categorical, np.nan, np.fmax.reduce(counted)
        )
        self.features_with_gaps_ = np.flatnonzero(np.isnan(counted).any(axis=0))
        return self

    def transform(self, X: ArrayLike) -> Any:
        """Return a copy of the rows with their gaps filled.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        filled : ndarray of shape (n_samples, n_features_out)
            The columns that are kept, and then any indicators. With categories or
            dates it holds objects, and under ``set_output`` they keep their types.
        """
        rows = self._read(X, reset=False)
        schema = self._schema()
        places = np.argsort(schema.order)
        filled = self._fill(rows)
        kept = self._kept()
        if not kept.all():
            empty = super().get_feature_names_out()[~kept].tolist()
            warnings.warn(
                f"Dropping {empty}, which had no values in the fit. "
                "keep_empty_features=True keeps such columns.",
                stacklevel=2,
            )
        flagged = places[self.features_with_gaps_ if self.add_indicator else []]
        is_code = flagged >= len(places) - len(schema.categories)
        indicators = np.where(
            is_code, rows[:, flagged] == MISSING, np.isnan(rows[:, flagged])
        )
        if (schema.kinds == "number").all():
            return np.hstack([filled[:, kept].astype(rows.dtype), indicators])
        container = _get_output_config("transform", self)["dense"]
        return as_output(schema.decode(filled, X), kept, indicators, container)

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
        kept = self._kept()
        given = super().get_feature_names_out(input_features)
        names = list(given[kept])
        if self.add_indicator:
            names += [
                f"missingindicator_{name}" for name in given[self.features_with_gaps_]
            ]
        return np.array(names, dtype=object)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        tags.non_deterministic = bool(self.sample_posterior)
        return tags

    def _kept(self) -> Array:
        """Mark the columns (n_features,) that ``transform`` returns."""
        schema = self._schema()
        has_values = ~np.isnan(self.data_min_)
        has_values[schema.is_categorical] = [len(each) for each in schema.categories]
        return has_values | self.keep_empty_features

    def _fill(self, rows: Array) -> Array:
        """Fill the models' rows (n_rows, n_features)."""
        ensemble = Ensemble.from_state(self._ensemble)
        if self.sample_posterior:
            seed = draw_seed(self.random_state_)
            member = ensemble.members[seed % len(ensemble.members)]
            filled = ensemble.draw(
                rows, member, np.random.default_rng(seed), synthetic=False
            )
        else:
            filled = ensemble.expect(rows, self.n_jobs)
        schema = self._schema()
        for place, j in enumerate(
            schema.order[: len(schema.order) - len(schema.categories)]
        ):
            gaps = np.isnan(rows[:, place])
            guesses = filled[gaps, place]
            if schema.kinds[j] != "number":  # Dates of whole days stay so.
                guesses = ensemble.margins[place].rounded(guesses)
            filled[gaps, place] = np.nan_to_num(
                guesses.clip(self.data_min_[j], self.data_max_[j])
            )
        return filled
