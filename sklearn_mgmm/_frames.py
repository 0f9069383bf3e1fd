"""Data frames as people have them: from pandas, polars or Arrow."""

from datetime import UTC, date, timedelta
from numbers import Number
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.dependencies import is_polars_lazyframe

from sklearn_mgmm._runtime import Array


def as_frame(X: Any) -> Any:
    """Return a data frame as narwhals wraps it, and None for anything else."""
    if isinstance(X, np.ndarray):
        return None
    if is_polars_lazyframe(X):
        raise TypeError("X is a polars LazyFrame. Call its collect() method first.")
    frame = nw.from_native(X, eager_only=True, pass_through=True)
    return frame if isinstance(frame, nw.DataFrame) else None


def take_columns(X: Any, columns: Array) -> Any:
    """Return some columns of a frame or of an array, by their numbers."""
    frame = as_frame(X)
    if frame is None:
        return np.asarray(X, object if isinstance(X, list) else None)[:, columns]
    return frame[:, columns.tolist()].to_native()


def as_numbers(X: Any) -> Any:
    """Turn dates and durations into nanoseconds, and refuse text and categories.

    A frame or array that holds nothing but plain numbers comes back as it is.
    """
    if isinstance(X, np.ndarray) and X.dtype.kind in "mM":
        return _nanoseconds(X)
    frame = as_frame(X)
    if frame is None or all(dtype.is_float() for dtype in frame.schema.values()):
        return X
    return np.array(list(map(column_numbers, frame.iter_columns()))).T


def column_numbers(column: Any) -> Array:
    """Return a narwhals series as floats (n_rows,), with NaN for a null."""
    values = column_values(column.drop_nulls())
    if values.dtype.kind in "mM":
        values = _nanoseconds(values)
    is_category = isinstance(column.dtype, nw.Categorical | nw.Enum)
    if len(values) and (is_category or values.dtype.kind not in "biuf"):
        raise ValueError(
            f"Column {column.name!r} of X has text or categories, where numbers are "
            "needed. Categories need a model of tables, a fit in memory that had them, "
            "and a place in categorical_features if that is set."
        )
    numbers = np.full(len(column), np.nan)
    numbers[~column.is_null().to_numpy()] = values
    return numbers


def column_values(column: Any) -> Array:
    """Return a narwhals series without gaps as an array of the plainest type."""
    if column.dtype.is_numeric():
        column = column.cast(nw.Float64)
    values = column.to_numpy()
    return _from_objects(values) if values.dtype == object else values


def value_number(value: Any, kind: str) -> float:
    """Read one "number", "date" or "duration" as its column is read, or give NaN."""
    if getattr(value, "tzinfo", None):
        value = value.astimezone(UTC).replace(tzinfo=None)
    try:
        if kind == "number":
            return np.nan if isinstance(value, str) else float(value)
        dtype = "datetime64[us]" if kind == "date" else "timedelta64[us]"
        return float(_nanoseconds(np.array(getattr(value, "start_time", value), dtype)))
    except (TypeError, ValueError):
        return np.nan


def _from_objects(values: Array) -> Array:
    """Give a type to Python's numbers, dates or durations. Others stay as they are."""
    if all(isinstance(value, Number | np.bool_) for value in values):
        are_flags = all(isinstance(value, bool | np.bool_) for value in values)
        return values.astype(bool if are_flags and len(values) else float)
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
