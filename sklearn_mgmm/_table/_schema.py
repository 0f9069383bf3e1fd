"""The kinds of a table's columns: from a user's table to floats, and back.

The models see the measurements first, and then a code for each categorical column.
"""

from itertools import repeat
from numbers import Number
from typing import Any, NamedTuple

import numpy as np

from sklearn_mgmm._frames import as_frame, column_numbers
from sklearn_mgmm._gaussian._categorical import MISSING, UNSEEN
from sklearn_mgmm._runtime import Array
from sklearn_mgmm._table._types import describe_type, kind_of, make_column, make_frame
from sklearn_mgmm._validation import check_table, column_indices

MAX_LEVELS = 1000
# A column holds names if it has this many levels, and this share of its values differ.
_LEAST_NAMES = 20
_DISTINCT_SHARE = 0.9


class Schema(NamedTuple):
    """What a fit has seen of each column. A pickle holds its fields."""

    names: list[Any]
    kinds: Array  # (n_features,), as from ``kind_of``
    categories: list[Array]  # the levels that occur, for each categorical column
    library: str | None  # that of a data frame
    types: list[Any]  # as from ``describe_type``
    marker: Any = None  # a number or a word that marks a gap

    @classmethod
    def of(cls, X: Any, categorical_features: Any, marker: Any = None) -> "Schema":
        """Read a frame or a 2-D array, with the estimators' parameter of that name."""
        frame = as_frame(X)
        if frame is None:
            names = list(range(X.shape[1]))
            kinds = np.full(len(names), "number", object)
            library = None
            types: list[Any] = [None] * len(names)
        else:
            names = list(frame.columns)
            kinds = np.array(list(map(kind_of, frame.iter_columns())), object)
            library = frame.implementation.value
            types = list(map(describe_type, frame.iter_columns()))
        if not isinstance(categorical_features, str):
            chosen = _chosen(categorical_features, names)
            kinds[~chosen & _is_categorical(kinds)] = "number"
            kinds[chosen & (kinds != "ordered")] = "category"
        categories = [
            _find_levels(
                _column(X, j), names[j], marker, is_ordered=kinds[j] == "ordered"
            )
            for j in np.flatnonzero(_is_categorical(kinds))
        ]
        return cls(names, kinds.astype(str), categories, library, types, marker)

    @property
    def is_categorical(self) -> Array:
        """A mask (n_features,) of the categorical columns."""
        return _is_categorical(self.kinds)

    @property
    def order(self) -> Array:
        """The table's column (n_features,) for each column of the models."""
        return np.argsort(self.is_categorical, kind="stable")

    @property
    def sizes(self) -> Array:
        """The number of levels (n_categorical,). A column with none counts as one."""
        return np.array([max(len(levels), 1) for levels in self.categories], np.intp)

    def select(self, columns: Array) -> "Schema":
        """Keep some of the table's columns, in the order given."""
        places = np.cumsum(self.is_categorical) - 1
        kept = places[columns[self.is_categorical[columns]]]
        return self._replace(
            names=[self.names[j] for j in columns],
            kinds=self.kinds[columns],
            categories=[self.categories[i] for i in kept],
            types=[self.types[j] for j in columns],
        )

    def encode(self, X: Any) -> Array:
        """Return a table of these columns as the models' rows (n_rows, n_features)."""
        if not self.categories:
            return self._unmarked(check_table(X))
        if not len(X):
            raise ValueError("X has no rows.")
        rows = np.empty((len(X), len(self.kinds)))
        for place, j in enumerate(self.order):
            rows[:, place] = self.encode_column(j, _column(X, j))
        return rows

    def encode_column(self, j: int, column: Any) -> Array:
        """Return numbers or codes (n_rows,) for a narwhals series or an array."""
        if not self.is_categorical[j]:
            numbers = (
                column if isinstance(column, np.ndarray) else column_numbers(column)
            )
            return self._unmarked(check_table(numbers[:, None])[:, 0])
        i = self.is_categorical[:j].sum()
        levels = self.categories[i].tolist()
        start = self.sizes[:i].sum()
        lookup = dict(zip(levels, range(start, start + len(levels)), strict=True))
        values, known = _values(column, self.marker)
        codes = np.full(len(known), MISSING)
        codes[known] = list(map(lookup.get, values, repeat(UNSEEN)))
        return codes

    def decode(self, rows: Array, given: Any = None, *, exact: bool = False) -> Any:
        """Turn the models' rows (n_rows, n_features) into a table of the fitted kind.

        Parameters
        ----------
        rows : ndarray of shape (n_rows, n_features)
            A gap is NaN, among the codes too.
        given : frame or ndarray of shape (n_rows, n_features), optional
            The table that they are a filled copy of. Its levels, times and index stay.
        exact : bool, default=False
            Whether numbers get their fitted types too. By default they are floats.
        """
        n_numeric = len(self.kinds) - len(self.categories)
        starts = np.cumsum(self.sizes) - self.sizes
        columns: list[Any] = [None] * len(self.kinds)
        for place, j in enumerate(self.order):
            values = rows[:, place]
            kind = self.kinds[j]
            if self.is_categorical[j]:
                i = place - n_numeric
                levels = np.fromiter([*self.categories[i], None], object)  # for a gap
                values = levels[
                    np.nan_to_num(values - starts[i], nan=-1).astype(np.intp)
                ]
            elif kind != "number":
                values = _times(values, kind)
            if given is not None and kind != "number":
                values = _with_observed(values, _column(given, j), self.marker)
            description = self.types[j] if exact or kind != "number" else None
            columns[j] = make_column(values, self.library, description)
        return make_frame(columns, self.names, self.library, given)

    def _unmarked(self, numbers: Array) -> Array:
        if not isinstance(self.marker, Number):
            return numbers
        return np.where(numbers == self.marker, numbers.dtype.type(np.nan), numbers)


def _is_categorical(kinds: Array) -> Array:
    return (kinds == "category") | (kinds == "ordered")


def _chosen(features: Any, names: list[Any]) -> Array:
    """Return the mask (n_features,) that a mask, numbers, names or None stand for."""
    mask = np.zeros(len(names), bool)
    given = np.asarray([] if features is None else features)
    if given.dtype == bool:
        if given.shape != mask.shape:
            raise ValueError(
                f"categorical_features is a mask of shape {given.shape}, but X has "
                f"{len(mask)} columns."
            )
        return given
    if given.size:
        labels = np.array(names, object)
        mask[column_indices(features, len(mask), labels, "categorical_features")] = True
    return mask


def _column(X: Any, j: int | np.integer) -> Any:
    """Return a column of a frame as a narwhals series, or of an array as an array."""
    frame = as_frame(X)
    return np.asarray(X)[:, j] if frame is None else frame[:, int(j)]


def _values(column: Any, marker: Any) -> tuple[list[Any], Array]:
    """Return the values that a column has, and a mask (n_rows,) of their places."""
    if isinstance(column, np.ndarray):
        known = np.array([v is not None and v == v for v in column.tolist()], bool)
        values = column[known].tolist()
    else:
        column = column.fill_nan(None) if column.dtype.is_float() else column
        known = ~column.is_null().to_numpy()
        values = column.drop_nulls().to_list()
    if marker is not None:
        known[known] = [value != marker for value in values]
        values = [value for value in values if value != marker]
    return values, known


def _find_levels(column: Any, name: Any, marker: Any, *, is_ordered: bool) -> Array:
    """Return the levels that occur in a column, sorted or in their declared order."""
    values, _ = _values(column, marker)
    try:
        levels = list(dict.fromkeys(values))
    except TypeError:
        raise TypeError(f"Column {name!r} of X holds lists or the like.") from None
    if len({isinstance(level, Number) for level in levels}) > 1:
        word = next(level for level in levels if not isinstance(level, Number))
        raise ValueError(
            f"Column {name!r} of X mixes numbers with text, such as {word!r}. If that "
            "marks a gap, make it NaN. Otherwise make the whole column text."
        )
    holds_names = len(levels) >= max(_LEAST_NAMES, _DISTINCT_SHARE * len(values))
    if holds_names or len(levels) > MAX_LEVELS:
        raise ValueError(
            f"Column {name!r} of X has {len(levels):,} different values in "
            f"{len(values):,} rows, such as {levels[0]!r}. A category repeats its "
            f"levels, and has at most {MAX_LEVELS:,}. Drop a column of names, and "
            "convert numbers or dates that are stored as text."
        )
    if is_ordered:
        occurring = set(levels)
        levels = [v for v in column.cat.get_categories().to_list() if v in occurring]
    else:
        levels.sort(key=None if len(set(map(type, levels))) == 1 else str)
    return np.fromiter(levels, object)


def _times(nanoseconds: Array, kind: str) -> Array:
    """Undo ``column_numbers``. Microseconds cover all the years of any library."""
    microseconds = np.rint(nanoseconds / 1000).astype("timedelta64[us]")
    return microseconds if kind == "duration" else np.datetime64(0, "us") + microseconds


def _with_observed(values: Array, column: Any, marker: Any) -> Array:
    """Put back what codes and floats lose: unseen levels, and nanoseconds."""
    if values.dtype == object:
        observed, known = _values(column, marker)
        values[known] = np.fromiter(observed, object)
    elif getattr(column.dtype, "time_unit", None) == "ns":
        observed = column.to_numpy()
        values = np.where(np.isnat(observed), values, observed)
    return values
