"""The MGMMOutlierDetector estimator."""

from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.stats import chi2
from sklearn.base import OutlierMixin
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.validation import check_is_fitted

from sklearn_mgmm._gaussian._categorical import MISSING, UNSEEN
from sklearn_mgmm._gaussian._columns import column_extent, describe_columns
from sklearn_mgmm._migrations import detector_from_format_3
from sklearn_mgmm._runtime import BLOCK_VALUES, Array, RandomState, blocks, draw_seed
from sklearn_mgmm._table._model import TableModel
from sklearn_mgmm._table._types import frame_like
from sklearn_mgmm.outliers._member import Member, fit_member

MAX_COLUMNS = 4096
# Each tree leaves out one fold of a sample of this many rows.
_N_TREES = 2
_SAMPLE_ROWS = 4096
# Beyond about this many spreads, values count by their logarithm.
_LINEAR_RANGE = 4.0
# The share of a clean Gaussian table that contamination="auto" aims to flag.
_FALSE_ALARMS = 0.005


class MGMMOutlierDetector(OutlierMixin, TableModel):
    """Score each row by its density at all the resolutions of two small trees.

    A fine mixture gives a tight group of anomalies a leaf of its own, and then calls
    them the most normal of rows. The coarser levels do not. Rows may have missing
    values and categories, and no scaler is needed. A 0/1 column is a category.

    Parameters
    ----------
    contamination : "auto" or float, default="auto"
        The share of the training rows to flag, at most 0.5. ``"auto"`` flags the rows
        that score far below the bulk: under 1% of a clean Gaussian table.
    categorical_features : array-like, "from_dtype" or None, default="from_dtype"
        The categorical columns, as names, numbers or a mask. By default they are a
        frame's categories, text and Booleans.
    n_jobs : int, optional
        The number of threads that score rows; -1 is all. It does not change the result.
    random_state : int, RandomState instance or None, default=None
        Seeds the samples and the trees. Pass an int for the same fit each time.

    Attributes
    ----------
    offset_ : float
        The score below which a row is an outlier.
    center_, scale_ : ndarray of shape (n_numeric,)
        The median and the robust spread of each numeric column.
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
    sklearn.ensemble.IsolationForest : Scores rows by how soon random cuts isolate them.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_mgmm import MGMMOutlierDetector
    >>> X = np.random.default_rng(0).normal(size=(500, 3))
    >>> X[:2, 0] = -999
    >>> MGMMOutlierDetector(random_state=0).fit_predict(X)[:4]
    array([-1, -1,  1,  1])
    """

    _from_format_3 = staticmethod(detector_from_format_3)
    _max_columns = MAX_COLUMNS
    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **TableModel._parameter_constraints,
        "contamination": [StrOptions({"auto"}), Interval(Real, 0, 0.5, closed="right")],
    }

    def __init__(
        self,
        *,
        contamination: float | str = "auto",
        categorical_features: Any = "from_dtype",
        n_jobs: int | None = None,
        random_state: RandomState = None,
    ) -> None:
        self.contamination = contamination
        self.categorical_features = categorical_features
        self.n_jobs = n_jobs
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: Any = None) -> Self:
        """Grow the trees on a sample of the rows, and set the threshold.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            At least two rows, with NaN where a value is missing. They may include
            the anomalies, or be normal rows alone.
        y : None
            Ignored.

        Returns
        -------
        self : MGMMOutlierDetector
            The fitted detector.
        """
        self._validate_params()
        rows = self._read(X, reset=True)
        if len(rows) < _N_TREES:
            raise ValueError(f"X needs {_N_TREES} rows, but has n_samples={len(rows)}.")
        rng = np.random.default_rng(draw_seed(self.random_state))
        n_sampled = min(len(rows), _SAMPLE_ROWS)
        sample = rows[rng.choice(len(rows), n_sampled, replace=False)]
        numbers = sample[:, : rows.shape[1] - len(self.categories_)]
        low = np.fmin.reduce(numbers)
        high = np.fmax.reduce(numbers)
        extent = column_extent(low, high, MAX_COLUMNS)
        self.center_, scale, _ = describe_columns(numbers, np.nan_to_num(extent))
        self._is_flag = (extent > 0) & ~((numbers > low) & (numbers < high)).any(axis=0)
        self._flag_values = np.array([low, high])[:, self._is_flag]
        # A constant column gets a tiny scale, so that any other value there is odd.
        tiny_scale = 1e-6 * np.maximum(abs(self.center_), 1)
        self.scale_ = np.where(scale > 0, scale, tiny_scale)
        # A column with no values gets an infinite one, and so has no say.
        self.scale_[np.isnan(low)] = np.inf

        Z, codes = self._standardize(sample)
        sizes = np.append(self._schema().sizes, np.full(self._is_flag.sum(), 2))
        folds = np.arange(len(Z)) % _N_TREES == np.arange(_N_TREES)[:, None]
        members = [fit_member(Z[~fold], codes[~fold], sizes, rng) for fold in folds]
        self._members = [member._asdict() for member in members]
        if self.contamination == "auto":
            held_out = [
                member.score_samples(Z[fold], codes[fold], self.n_jobs)
                for fold, member in zip(folds, members, strict=True)
            ]
            n_dimensions = len(members[0].constant) + len(sizes)
            self.offset_ = _fence(np.concatenate(held_out), n_dimensions)
        else:
            self.offset_ = float(
                np.quantile(self._scores(rows), float(self.contamination))
            )
        return self

    def score_samples(self, X: ArrayLike) -> Array:
        """Return how normal each row is. The lower, the odder.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        scores : ndarray of shape (n_samples,)
            Means of log-densities, in nats, of the standardised rows.
        """
        check_is_fitted(self, "offset_")
        return self._scores(self._read(X, reset=False))

    def decision_function(self, X: ArrayLike) -> Array:
        """Return :meth:`score_samples` less ``offset_``.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        decisions : ndarray of shape (n_samples,)
            Negative for an outlier.
        """
        return self.score_samples(X) - self.offset_

    def predict(self, X: ArrayLike) -> Array:
        """Tell the outliers from the other rows.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        labels : ndarray of shape (n_samples,)
            -1 for an outlier, and 1 for any other row.
        """
        return np.where(self.decision_function(X) < 0, -1, 1)

    def explain(self, X: ArrayLike) -> Any:
        """Return each cell's part in the oddness of its row.

        That is how much the row's score would rise if the cell were missing. It takes
        as long as scoring the rows once for each column, so pass those that matter.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        parts : frame or ndarray of shape (n_samples, n_features)
            In nats, with any names and index of X. A missing value has 0.

        Examples
        --------
        >>> import numpy as np
        >>> from sklearn_mgmm import MGMMOutlierDetector
        >>> X = np.random.default_rng(0).normal(size=(500, 3))
        >>> detector = MGMMOutlierDetector(random_state=0).fit(X)
        >>> detector.explain([[0, 9, 1]]).argmax(axis=1)
        array([1])
        """
        check_is_fitted(self, "offset_")
        rows = self._read(X, reset=False)
        n_columns = rows.shape[1]
        gaps = np.where(np.arange(n_columns) < len(self.center_), np.nan, MISSING)
        parts = np.empty(rows.size)
        for block in blocks(rows.size, BLOCK_VALUES // n_columns):
            members, columns = np.divmod(np.arange(block.start, block.stop), n_columns)
            hidden = rows[members]
            hidden[np.arange(len(hidden)), columns] = gaps[columns]
            parts[block] = self._scores(hidden)
        parts = parts.reshape(rows.shape) - self._scores(rows)[:, None]
        return frame_like(parts[:, np.argsort(self._schema().order)], X)

    def _standardize(self, rows: Array) -> tuple[Array, Array]:
        """Part the models' rows into scaled measurements, and codes with any flags'.

        The tails are compressed, so that one wild value cannot swamp a tree.
        """
        numbers, codes = np.split(rows, [len(self.center_)], axis=1)
        flags = numbers[:, self._is_flag]
        firsts = self._schema().sizes.sum() + 2 * np.arange(flags.shape[1])
        low, high = self._flag_values
        # Rounding, as to float32, must not make another level.
        places = ((flags - low) / (high - low)).round(3)
        cases = [places == 0, places == 1, np.isnan(places)]
        flags = np.select(cases, [firsts, firsts + 1, MISSING], UNSEEN)
        with np.errstate(over="ignore"):
            Z = (numbers - self.center_) / (_LINEAR_RANGE * self.scale_)
        Z = _LINEAR_RANGE * np.arcsinh(Z[:, ~self._is_flag].clip(-1e300, 1e300))
        return Z, np.hstack([codes, flags])

    def _scores(self, rows: Array) -> Array:
        """Return the mean over the trees of each row's score, of shape (n_rows,)."""
        members = [Member(**member) for member in self._members]
        scores = np.zeros(len(rows))
        for block in blocks(len(rows), BLOCK_VALUES // rows.shape[1]):
            Z, codes = self._standardize(rows[block])
            for member in members:
                scores[block] += member.score_samples(Z, codes, self.n_jobs) / len(
                    members
                )
        return scores


def _fence(scores: Array, n_dimensions: int) -> float:
    """Return the score below which a row is an outlier, from held-out scores (n,).

    It is extrapolated from their quartiles, as if they were a Gaussian's log-densities.
    Junk may hold the lower quartile, so the spread of the best rows bounds it.
    """
    shares = np.array([0.25, 0.5, 0.75, 0.95])
    low, median, high, top = np.quantile(scores, shares)
    # A Gaussian's log-density is minus half a χ² variable. Ties may spread less.
    far, middle, near, nearest = chi2.isf(shares, n_dimensions)
    stretch = min((high - low) / (far - near), 2 * (top - high) / (near - nearest))
    reach = max(stretch, 1 / 2) * (chi2.isf(_FALSE_ALARMS, n_dimensions) - middle)
    if len(scores) < 50 * n_dimensions:  # Their own tail is then no guide to new rows.
        return float(median - reach)
    return float(max(median - reach, np.quantile(scores, _FALSE_ALARMS)))
