"""What the estimators of tables share: reading arrays, frames and Dask collections."""

from collections.abc import Callable
from numbers import Integral, Real
from typing import Any, ClassVar

import numpy as np
from sklearn.utils import Tags
from sklearn.utils._param_validation import StrOptions
from sklearn.utils.validation import check_is_fitted, validate_data

from sklearn_mgmm._frames import as_frame
from sklearn_mgmm._gaussian._columns import MAX_COLUMNS, check_width
from sklearn_mgmm._migrations import Versioned, table_from_format_3
from sklearn_mgmm._runtime import Array
from sklearn_mgmm._table import _dask
from sklearn_mgmm._table._schema import Schema
from sklearn_mgmm._validation import check_table, plain_array


class TableModel(Versioned):
    """An estimator whose rows may have gaps and categorical columns."""

    categorical_features: Any
    _from_format_3 = staticmethod(table_from_format_3)
    _max_columns = MAX_COLUMNS
    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        "categorical_features": ["array-like", StrOptions({"from_dtype"}), None],
        "n_jobs": [Integral, None],
        "random_state": ["random_state"],
    }

    @property
    def is_categorical_(self) -> Array:
        """Whether each column is categorical, of shape (n_features,)."""
        return self._schema().is_categorical

    @property
    def categories_(self) -> list[Array]:
        """For each categorical column, the levels that occurred in the fit."""
        return self._schema().categories

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _schema(self) -> Schema:
        check_is_fitted(self, "_columns")
        return Schema(**self._columns)

    def _read(
        self, X: Any, *, reset: bool, lazy: bool = False, coded: bool = True
    ) -> Any:
        """Return the models' rows, or a Dask array whose chunks are checked when read.

        Parameters
        ----------
        X : array-like or Dask collection of shape (n_rows, n_features)
            The table.
        reset : bool
            Whether to learn its columns, as ``fit`` does, or to check them.
        lazy : bool, default=False
            Whether Dask is allowed.
        coded : bool, default=True
            Whether categories are. If not, as on Dask, Booleans count as numbers.
        """
        shape: tuple[int, ...] = getattr(X, "shape", ())
        if reset and len(shape) == 2:  # before any copy is made
            check_width(shape[1], self._max_columns)
        chosen: Any = self.categorical_features if reset else None
        is_named = chosen is not None and not isinstance(chosen, str)
        is_dask = _dask.is_dask(X)
        if is_dask and not lazy:
            raise ValueError(
                "This method takes rows in memory. Pass Dask's blocks one at a time."
            )
        has_codes = is_named and len(chosen) if reset else self.categories_
        if is_dask or not coded:
            chosen = None
            if has_codes:
                raise ValueError(
                    "Dask, partial_fit and refine=False take no categorical columns."
                )

        header = plain_array(X)
        if is_dask:
            X, header = _dask.by_rows(X)
        elif as_frame(X) is None:
            X = check_table(X, estimator=self, as_objects=bool(has_codes))
        validate_data(self, header, reset=reset, skip_check_array=True)
        if reset:
            marker = getattr(self, "missing_values", None)
            is_marker = isinstance(marker, Real | str) and marker == marker
            self._columns = Schema.of(
                X, chosen, marker if is_marker else None
            )._asdict()
        schema = self._schema()
        is_read = isinstance(X, np.ndarray) and not has_codes and schema.marker is None
        return X if is_dask or is_read else schema.encode(X)

    def _map_rows(
        self, X: Any, function: Callable[[Array], Array], empty: Array
    ) -> Array:
        """Read X and apply a function to its rows, lazily for Dask.

        ``empty`` is the result for no rows, which tells Dask its type and its width.
        """
        rows = self._read(X, reset=False, lazy=True)
        if _dask.is_dask(rows):
            return _dask.map_chunks(rows, function, empty)
        return function(rows)
