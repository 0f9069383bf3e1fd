"""Data frames as people have them, from pandas or polars."""

from datetime import date, timedelta
from numbers import Number
from typing import Any

import numpy as np

from sklearn_mgmm._runtime import Array

# These words are in the names of the types of categories in pandas, polars and Arrow.
_CATEGORY_WORDS = ("categor", "enum", "dictionary")


def as_numbers(X: Any) -> Any:
    """Turn dates and durations into nanoseconds, and refuse text and categories.

    A frame or array that holds nothing but plain numbers comes back as it is.
    """
    if hasattr(X, "collect_schema") and not hasattr(X, "to_numpy"):
        raise TypeError("X is a polars LazyFrame. Call its collect() method first.")
    if isinstance(X, np.ndarray) and X.dtype.kind in "mM":
        return _nanoseconds(X)
    if hasattr(X, "get_columns"):
        if all(dtype.is_float() for dtype in X.dtypes):
            return X
        columns = X.get_columns()
    elif hasattr(X, "iloc") and X.ndim == 2:
        if all(dtype.kind in "biufc" for dtype in X.dtypes):
            return X
        columns = [column for _, column in X.items()]
    else:
        return X

    table = np.empty(X.shape, order="F")
    refused = []
    for j, column in enumerate(columns):
        values = _column_values(column)
        if values is None:
            refused.append(column.name)
        else:
            table[:, j] = values
    if refused:
        raise ValueError(
            f"X has text or categories, and no measurements, in {refused!r}. Drop "
            "those columns, or encode them with ColumnTransformer([('categories', "
            f"OneHotEncoder(sparse_output=False), {refused!r})], "
            "remainder='passthrough')."
        )
    return table


def _column_values(column: Any) -> Array | None:
    """Return a column as floats with NaN for a gap, or None if it holds no numbers."""
    if any(word in str(column.dtype).lower() for word in _CATEGORY_WORDS):
        return None
    if hasattr(column, "isna"):
        known = ~np.asarray(column.isna())
        values = _from_pandas(column.dropna())
    else:
        known = ~np.asarray(column.is_null())
        present = column.drop_nulls()
        values = np.asarray(
            present.cast(float) if column.dtype.is_numeric() else present
        )
    if values.dtype == object:
        values = _from_objects(values)
    if values.dtype.kind not in "biufmM":
        return None
    floats = np.full(len(known), np.nan)
    floats[known] = _nanoseconds(values) if values.dtype.kind in "mM" else values
    return floats


def _from_pandas(column: Any) -> Array:
    """Return the values, with times in UTC, and a period as its start."""
    if getattr(column.dtype, "tz", None) is not None:
        column = column.dt.tz_convert(None)
    elif str(column.dtype).startswith("period"):
        column = column.dt.to_timestamp()
    return column.to_numpy()


def _from_objects(values: Array) -> Array:
    """Give a type to Python's numbers, dates or durations. Others stay as they are."""
    if all(isinstance(value, Number | np.bool_) for value in values):
        return values.astype(float)
    if all(isinstance(value, date) for value in values):
        return values.astype("datetime64[us]")
    if all(isinstance(value, timedelta) for value in values):
        return values.astype("timedelta64[us]")
    return values


def _nanoseconds(times: Array) -> Array:
    """Count from 1970, or from no time at all, in one unit whatever the type's."""
    if times.dtype.kind == "M":
        # Months and years have no fixed length, so they become days first.
        times = times - np.datetime64(0, "D")
    return times / np.timedelta64(1, "s") * 1e9
