"""The one check of the pixels that a user has marked."""

import numpy as np
from numpy.typing import ArrayLike

from sklearn_mgmm._runtime import Array

_RULE = "seeds must hold labels from 0, and -1 where unknown"


def check_seeds(seeds: ArrayLike, valid: Array) -> Array:
    """Return seeds as integers, with -1 where unknown or off the valid pixels."""
    array: Array = np.ma.asarray(seeds)
    if array.shape != valid.shape:
        raise ValueError(
            f"seeds has shape {array.shape}, but the image has shape {valid.shape}."
        )
    if array.dtype.kind not in "iuf":
        raise ValueError(f"{_RULE}, as integers; got dtype {array.dtype}.")
    known = valid & np.ma.filled(array != -1, False)
    values = np.asarray(array)[known]
    if not ((values >= 0) & (values < 2**53) & (np.floor(values) == values)).all():
        raise ValueError(f"{_RULE}; got values from {values.min()} to {values.max()}.")
    if 0 < values.size == np.count_nonzero(valid):
        raise ValueError(
            f"{_RULE}, but no pixel is -1. If 0 means unknown, pass "
            "seeds.astype(int) - 1 and start_label=1. If every label is meant, set any "
            "one pixel to -1."
        )
    result = np.full(valid.shape, -1, np.intp)
    result[known] = values
    return result


def number_seeds(seeds: Array) -> tuple[Array, Array]:
    """Return the labels of checked seeds, and each pixel's index among them or -1."""
    labels = np.unique(seeds[seeds >= 0])
    if len(labels) < 2:
        raise ValueError(
            "seeds must mark two or more labels on pixels that are not masked, such as "
            "an object and its background."
        )
    return labels, np.where(seeds >= 0, np.searchsorted(labels, seeds), -1)
