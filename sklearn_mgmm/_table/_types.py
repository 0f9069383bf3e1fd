"""The types of a frame's columns as plain values, and new frames that have them."""

from decimal import Decimal
from importlib import import_module
from operator import methodcaller
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from sklearn_mgmm._frames import as_frame, column_values
from sklearn_mgmm._runtime import Array

_KINDS = {"M": "date", "m": "duration", "f": "number", "i": "number", "u": "number"}
_CONVERTERS = {"date": methodcaller("date"), "Decimal": lambda x: Decimal(str(x))}


def kind_of(column: Any) -> str:
    """Return "number", "date", "duration", "category" or "ordered" for a series."""
    if isinstance(column.dtype, nw.Categorical | nw.Enum):
        return "ordered" if nw.is_ordered_categorical(column) else "category"
    if column.dtype.is_numeric():
        return "number"
    if isinstance(column.dtype, nw.String | nw.Boolean):
        return "category"
    return _KINDS.get(column_values(column.drop_nulls()).dtype.kind, "category")


def describe_type(column: Any) -> Any:
    """Describe the type of a narwhals series in a form that later libraries can read.

    That is Arrow's own format or, for pandas, the type's name or a category's levels.
    """
    native = column.to_native()
    if column.implementation.is_polars():
        return native.clear().to_frame().write_ipc(None).getvalue()
    if column.implementation.is_pyarrow():
        schema = import_module("pyarrow").schema([("", native.type)])
        return schema.serialize().to_pybytes()
    if native.dtype == "category":
        levels = native.dtype.categories
        return levels.tolist(), str(levels.dtype), bool(native.dtype.ordered)
    if native.dtype == object:  # Arrow gives pandas such dates and decimals.
        kinds = {type(value).__name__ for value in native.dropna().head(1)}
        return next(iter(kinds & _CONVERTERS.keys()), "object")
    if storage := getattr(native.dtype, "storage", None):
        return "str" if native.dtype.name == "str" else f"string[{storage}]"
    return native.dtype.name


def make_column(values: Array, library: str | None, description: Any) -> Any:
    """Make a column of a library from floats, times or objects (n_rows,).

    It has the type that is described, if one is. A category gains any further levels.
    """
    if library is None:
        return values
    module = import_module(library)
    if library == "pandas":
        return _pandas_column(module, values, description)
    plain = values.tolist() if values.dtype == object else values
    if library == "polars":
        column = module.Series(plain, nan_to_null=True)
        if description is None:
            return column
        dtype = module.read_ipc(description).dtypes[0]
        if dtype == module.Enum:
            levels = module.concat([dtype.categories, column.cast(module.String)])
            dtype = module.Enum(levels.drop_nulls().unique(maintain_order=True))
        return column.cast(dtype)
    column = module.array(plain, from_pandas=True)
    if description is None:
        return column
    dtype = module.ipc.read_schema(module.py_buffer(description)).types[0]
    if module.types.is_dictionary(dtype):
        column = column.cast(dtype.value_type).dictionary_encode()
    return column.cast(dtype, safe=False)


def _pandas_column(pandas: Any, values: Array, description: Any) -> Any:
    column = pandas.Series(values, dtype=object if values.dtype == object else None)
    if isinstance(description, tuple):
        declared, dtype, ordered = description
        further = column[~column.isin(declared)].dropna().unique().tolist()
        levels = pandas.Index(declared + further, None if further else dtype)
        return column.astype(pandas.CategoricalDtype(levels, ordered))
    if description is None:
        return column
    if description in _CONVERTERS:
        return column.map(_CONVERTERS[description]).astype(object)
    dtype = pandas.api.types.pandas_dtype(description)
    if isinstance(dtype, pandas.DatetimeTZDtype):
        column = column.dt.tz_localize("UTC")
    return column.astype(dtype)


def make_frame(
    columns: list[Any], names: list[Any], library: str | None, like: Any
) -> Any:
    """Join columns from ``make_column``, with the index of ``like`` if it has one."""
    if library is None:
        table = np.column_stack(columns)
        is_numeric = all(isinstance(value, int | float) for value in table[:1].flat)
        return table.astype(float) if is_numeric else table
    module = import_module(library)
    by_name = dict(zip(names, columns, strict=True))
    if library == "pyarrow":
        return module.table(by_name)
    frame = module.DataFrame(by_name)
    if library == "pandas" and isinstance(like, module.DataFrame):
        frame.index = like.index
    return frame


def frame_like(values: Array, X: Any) -> Any:
    """Give floats (n_rows, n_features) the library, names and index of a frame X."""
    frame = as_frame(X)
    if frame is None:
        return values
    library = frame.implementation.value
    columns = [make_column(column, library, None) for column in values.T]
    return make_frame(columns, frame.columns, library, X)


def as_output(table: Any, kept: Array, extra: Array, container: str) -> Any:
    """Keep a mask of a table's columns, and append others (n_rows, n_extra) as floats.

    The result is what a transformer returns for scikit-learn's ``container``.
    """
    frame = as_frame(table)
    if frame is not None and container == "default":
        columns = [
            np.fromiter(column.to_list(), object) for column in frame.iter_columns()
        ]
        table = np.column_stack(columns)
    if isinstance(table, np.ndarray):
        return np.hstack([table[:, kept], extra.astype(float)])
    frame = frame[:, np.flatnonzero(kept).tolist()]
    frame = frame.with_columns(
        nw.new_series(f"\0{j}", column, backend=frame.implementation)
        for j, column in enumerate(extra.T.astype(float))
    )
    return frame.to_pandas() if container == "pandas" else frame.to_polars()
