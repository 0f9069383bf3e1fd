"""Tables as users bring them: arrays, data frames and Dask collections."""

from collections.abc import Callable
from typing import Any

from sklearn.base import BaseEstimator
from sklearn.utils.validation import validate_data

from sklearn_mgmm._gaussian._columns import MAX_COLUMNS, check_width
from sklearn_mgmm._runtime import Array
from sklearn_mgmm._table import _dask
from sklearn_mgmm._validation import check_table


def check_rows(
    estimator: BaseEstimator, X: Any, *, reset: bool, max_columns: int = MAX_COLUMNS
) -> Any:
    """Return X as floats, or as a Dask array whose chunks are checked when read.

    Parameters
    ----------
    estimator : estimator
        Its ``n_features_in_`` and ``feature_names_in_`` are checked or set.
    X : array-like or Dask collection of shape (n_rows, n_features)
        The rows, which may hold NaN.
    reset : bool
        Whether to set those attributes, as ``fit`` does.
    max_columns : int
        A wider table is refused.
    """
    shape: tuple[int, ...] = getattr(X, "shape", ())
    if len(shape) == 2:  # before any copy is made
        check_width(shape[1], max_columns)
    if _dask.is_dask(X):
        rows, header = _dask.by_rows(X)
    else:
        rows = check_table(X, estimator=estimator)
        header = X
    validate_data(estimator, header, reset=reset, skip_check_array=True)
    return rows


def check_in_memory(
    estimator: BaseEstimator, X: Any, *, reset: bool, max_columns: int = MAX_COLUMNS
) -> Array:
    """Do as ``check_rows`` for a method that is not lazy, and so refuse Dask."""
    if _dask.is_dask(X):
        raise ValueError(
            "This method takes rows in memory. Pass Dask's blocks one at a time."
        )
    return check_rows(estimator, X, reset=reset, max_columns=max_columns)


def map_rows(
    estimator: BaseEstimator, X: Any, function: Callable[[Array], Array], empty: Array
) -> Array:
    """Check X and apply a function to its rows, lazily for Dask.

    Parameters
    ----------
    estimator : estimator
        The fitted model whose columns X must have.
    X : array-like or Dask collection of shape (n_rows, n_features)
        The rows.
    function : callable
        From rows in memory to an array with an entry for each.
    empty : ndarray of shape (0,) or (0, n_outputs)
        Its result for no rows, which tells Dask the type and the width.
    """
    width = max(estimator.n_features_in_, MAX_COLUMNS)
    rows = check_rows(estimator, X, reset=False, max_columns=width)
    if _dask.is_dask(rows):
        return _dask.map_chunks(rows, function, empty)
    return function(rows)
