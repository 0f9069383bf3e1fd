"""Data frames as people have them: from pandas, polars or Arrow."""

from datetime import date, timedelta
from numbers import Number
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.dependencies import is_polars_lazyframe

from sklearn_mgmm._runtime import Array


def as_numbers(X: Any) -> Any:
    """Turn dates and durations into nanoseconds, and refuse text and categories.

    A frame or array that holds nothing but plain numbers comes back as it is.
    """
    if is_polars_lazyframe(X):
        raise TypeError("X is a polars LazyFrame. Call its collect() method first.")
    if isinstance(X, np.ndarray) and X.dtype.kind in "mM":
        return _nanoseconds(X)
    frame = nw.from_native(X, eager_only=True, pass_through=True)
    if not isinstance(frame, nw.DataFrame):
        return X
    if all(dtype.is_float() for dtype in frame.schema.values()):
        return X

    table = np.full(frame.shape, np.nan, order="F")
    refused = []
    for j, column in enumerate(frame.iter_columns()):
        values = _as_numbers(column.drop_nulls())
        if values is None:
            refused.append(column.name)
        else:
            table[~column.is_null().to_numpy(), j] = values
    if refused:
        raise ValueError(
            f"X has text or categories, and no measurements, in {refused!r}. Drop "
            "those columns, or encode them with ColumnTransformer([('categories', "
            f"OneHotEncoder(sparse_output=False), {refused!r})], "
            "remainder='passthrough')."
        )
    return table


def _as_numbers(column: Any) -> Array | None:
    """Return the values (n,) of a column with no gaps, if they are numbers or times."""
    if isinstance(column.dtype, nw.Categorical | nw.Enum):
        return None
    if column.dtype.is_numeric():
        column = column.cast(nw.Float64)
    values = column.to_numpy()
    if values.dtype == object:
        values = _from_objects(values)
    if values.dtype.kind in "mM":
        return _nanoseconds(values)
    return values if values.dtype.kind in "biuf" else None


def _from_objects(values: Array) -> Array:
    """Give a type to Python's numbers, dates or durations. Others stay as they are."""
    if all(isinstance(value, Number | np.bool_) for value in values):
        return values.astype(float)
    if all(hasattr(value, "start_time") for value in values):  # pandas' periods
        values = np.array([period.start_time for period in values])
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
