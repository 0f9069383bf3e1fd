"""Checks of arguments, and warnings, that several estimators share."""

import sys
import traceback
import warnings
from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_array

from sklearn_mgmm._frames import as_numbers
from sklearn_mgmm._runtime import Array

# Sums of squares overflow long before a weight does, and no count comes near this.
_MAX_WEIGHT = 1e100


def check_weight_values(sample_weight: ArrayLike) -> Array:
    """Return weights as floats, refusing any that is negative or not a number."""
    weights = check_array(
        plain_array(sample_weight, "sample_weight"),
        ensure_2d=False,
        ensure_min_samples=0,
        dtype=np.float64,
        input_name="sample_weight",
    )
    if ((weights < 0) | (weights > _MAX_WEIGHT)).any():
        raise ValueError(
            f"Negative values, or values above {_MAX_WEIGHT:.0e}, in sample_weight."
        )
    return weights


def check_weights(sample_weight: ArrayLike | None, n_rows: int) -> Array:
    """Return one finite, non-negative weight a row; all ones for ``None``."""
    if sample_weight is None:
        return np.ones(n_rows)
    if np.ndim(np.asarray(sample_weight)) == 0:
        sample_weight = np.full(n_rows, sample_weight)
    weights = check_weight_values(sample_weight)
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


def column_names(estimator: Any, given: Sequence[str] | None) -> Sequence[str]:
    """Return the given names, or those seen in ``fit``, or else x0, x1 and so on."""
    numbered = [f"x{i}" for i in range(estimator.n_features_in_)]
    if given is None:
        return getattr(estimator, "feature_names_in_", numbered)
    if len(given) != len(numbered):
        raise ValueError(f"Got {len(given)} feature_names for {len(numbered)} columns.")
    return given


def check_table(X: ArrayLike, *, as_objects: bool = False, **options: Any) -> Array:
    """Return a table of floats, with NaN for a missing value. float32 is not copied.

    With ``as_objects``, only its shape is checked, and its values stay as they are.
    """
    if as_objects:
        objects = np.asarray(X, object)
        return check_array(objects, dtype=None, ensure_all_finite=False, **options)
    numbers = as_numbers(plain_array(X))
    return check_array(
        numbers,
        dtype=[np.float64, np.float32],
        ensure_all_finite="allow-nan",
        input_name="X",
        **options,
    )


def plain_array(X: ArrayLike, name: str = "X") -> ArrayLike:
    """Refuse an image, and masked entries, which scikit-learn would read as data."""
    if getattr(X, "ndim", 2) > 2:
        raise ValueError(
            f"{name} has too many axes: its shape is {np.shape(X)}. Turn an image into "
            "rows with ImageFeatures().fit_transform([image])."
        )
    if isinstance(X, np.ma.MaskedArray) and np.ma.is_masked(X):
        raise ValueError(f"{name} has masked entries. Drop those rows or fill them.")
    return X


def warn_user(message: str) -> None:
    """Warn at the first caller outside this package, however deep the call."""
    level = 1
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if frame.f_globals.get("__name__", "").split(".")[0] != "sklearn_mgmm":
            break
        level += 1
    warnings.warn(message, stacklevel=level)


def check_spacing(spacing: ArrayLike, n_axes: int) -> Array:
    """Return the lengths (n_axes,) of a voxel, with the shortest as 1."""
    lengths = np.asarray(spacing, dtype=np.float64)
    if lengths.shape != (n_axes,) or not (np.isfinite(lengths) & (lengths > 0)).all():
        raise ValueError(
            f"spacing must hold a positive length for each of the {n_axes} axes, got "
            f"{spacing!r}."
        )
    return lengths / lengths.min()
