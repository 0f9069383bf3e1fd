"""The MGMMSynthesizer estimator."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_scalar
from sklearn.utils._param_validation import Interval

from sklearn_mgmm._frames import value_number
from sklearn_mgmm._runtime import Array, RandomState, draw_seed
from sklearn_mgmm._table._model import TableModel
from sklearn_mgmm._validation import check_weights
from sklearn_mgmm.impute._ensemble import Ensemble
from sklearn_mgmm.impute._fitting import Recipe, fit_ensemble

# A sample needs more leaves than a fill. Chosen on the mixed frames.
_RECIPE = Recipe(linear_share=0.7, leaves_per_root=2.0, penalty=0.5)


class MGMMSynthesizer(TableModel):
    """Draw new rows that look like those of a table.

    It fits the mixtures of :class:`MGMMImputer`. A sample has the table's types,
    levels, ranges and rounding, and follows the distribution of each column.

    It gives **no guarantee of privacy**. The model holds the values of every column,
    and a drawn row may equal a real one.

    Parameters
    ----------
    n_estimators : int, default=2
        The number of mixtures. Each row comes from one of them.
    categorical_features : array-like, "from_dtype" or None, default="from_dtype"
        The categorical columns, as names, numbers or a mask. By default they are a
        frame's categories, text and Booleans.
    n_jobs : int, optional
        The number of threads; -1 is all. It does not change the result.
    random_state : int, RandomState instance or None, default=None
        Seeds the fit and the samples. Pass an int for the same sequence of samples.

    Attributes
    ----------
    random_state_ : RandomState
        The source of the samples.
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
    MGMMTree.sample : Draws from one mixture, whose tails ignore the columns' bounds.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn_mgmm import MGMMSynthesizer
    >>> frame = load_iris(as_frame=True).frame.astype({"target": "category"})
    >>> model = MGMMSynthesizer(random_state=0).fit(frame)
    >>> sample = model.sample(200, given={"target": 0})
    >>> bool(sample.dtypes.equals(frame.dtypes))
    True
    >>> print(sample["petal length (cm)"].median())
    1.5
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **TableModel._parameter_constraints,
        "n_estimators": [Interval(Integral, 1, None, closed="left")],
    }

    def __init__(
        self,
        *,
        n_estimators: int = 2,
        categorical_features: Any = "from_dtype",
        n_jobs: int | None = None,
        random_state: RandomState = None,
    ) -> None:
        self.n_estimators = n_estimators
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
        self : MGMMSynthesizer
            The fitted model.
        """
        self._validate_params()
        rows = self._read(X, reset=True)
        self.random_state_ = np.random.RandomState(draw_seed(self.random_state))
        self._ensemble = fit_ensemble(
            rows,
            check_weights(sample_weight, len(rows)),
            self._schema(),
            _RECIPE,
            n_members=self.n_estimators,
            seed=draw_seed(self.random_state_),
            n_jobs=self.n_jobs,
        ).state()
        return self

    def sample(
        self,
        n_samples: int = 1,
        *,
        given: Mapping[Any, Any] | None = None,
        random_state: RandomState = None,
    ) -> Any:
        """Draw rows, in random order.

        Each has the model's distribution. Together they are stratified, so that their
        shares and means vary less than those of independent rows.

        Parameters
        ----------
        n_samples : int, default=1
            The number of rows.
        given : dict, optional
            A value that every row has, for some columns. The keys are their names or,
            after a fit to an array, their numbers. A value that its column could not
            hold is refused.
        random_state : int, RandomState instance or None, default=None
            Seeds the draw. With ``None``, each call draws afresh.

        Returns
        -------
        X : frame or ndarray of shape (n_samples, n_features)
            Of the fitted kind. It has gaps only in a column that had no values.
        """
        schema = self._schema()
        check_scalar(n_samples, "n_samples", Integral, min_val=1)
        ensemble = Ensemble.from_state(self._ensemble)
        rows = np.tile(self._given_row(given or {}, ensemble), (n_samples, 1))
        seed = draw_seed(self.random_state_ if random_state is None else random_state)
        rng = np.random.default_rng(seed)
        n_members = len(ensemble.members)
        sources = (rng.permutation(n_samples) + rng.integers(n_members)) % n_members
        for number in np.unique(sources):
            own = sources == number
            member = ensemble.members[number]
            rows[own] = ensemble.draw(rows[own], member, rng, synthetic=True)
        return schema.decode(rows, exact=True)

    def _given_row(self, given: Mapping[Any, Any], ensemble: Ensemble) -> Array:
        """Return a row (n_features,) of the models with those values, and else NaN."""
        schema = self._schema()
        row = np.full(self.n_features_in_, np.nan)
        for name, value in given.items():
            if name not in schema.names:
                raise ValueError(f"given has {name!r}, but X had {schema.names}.")
            j = schema.names.index(name)
            place = np.argsort(schema.order)[j]
            margin = ensemble.margins[place]
            if schema.is_categorical[j]:
                (number,) = schema.encode_column(j, np.fromiter([value], object))
                is_possible = number in margin.values
                allowed = (
                    f"one of {schema.select(np.array([j])).categories[0].tolist()}"
                )
            else:
                number = value_number(value, schema.kinds[j])
                is_inside = (
                    margin.values.min(initial=np.inf)
                    <= number
                    <= margin.values.max(initial=-np.inf)
                )
                is_possible = is_inside and (margin.step < 1 or number % 1 == 0)
                allowed = "within the column's range, and whole if its values are"
            if not is_possible:
                raise ValueError(
                    f"given has {name!r}: {value!r}. It must be {allowed}."
                )
            row[place] = number
        return row
