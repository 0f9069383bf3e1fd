"""Checks of arguments that several estimators share."""

from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_array

from sklearn_mgmm._runtime import Array


def check_weights(sample_weight: ArrayLike | None, n_rows: int) -> Array:
    """Return one finite, non-negative weight a row; all ones for ``None``."""
    if sample_weight is None:
        return np.ones(n_rows)
    if np.ndim(np.asarray(sample_weight)) == 0:
        sample_weight = np.full(n_rows, sample_weight)
    weights = check_array(
        sample_weight,
        ensure_2d=False,
        dtype=np.float64,
        ensure_non_negative=True,
        input_name="sample_weight",
    )
    if weights.shape != (n_rows,):
        raise ValueError(
            f"sample_weight has shape {weights.shape}, but X has {n_rows} rows."
        )
    if not weights.any():
        raise ValueError("sample_weight must hold at least one non-zero weight.")
    return weights


def column_indices(
    columns: ArrayLike, n_features: int, names: Array | None, argument: str
) -> Array:
    """Turn a list of column numbers or names into distinct indices."""
    indices = []
    for column in np.atleast_1d(np.asarray(columns, dtype=object)):
        if isinstance(column, str) and names is not None and column in names:
            indices.append(list(names).index(column))
        elif (
            isinstance(column, Integral)
            and not isinstance(column, bool)
            and -n_features <= int(column) < n_features
        ):
            indices.append(int(column) % n_features)
        else:
            known = f"{n_features} unnamed columns" if names is None else list(names)
            raise ValueError(f"{argument} has {column!r}, but X has {known}.")
    if not indices or len(set(indices)) < len(indices):
        raise ValueError(f"{argument} must name distinct columns, got {columns!r}.")
    return np.array(indices)
