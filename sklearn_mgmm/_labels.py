"""Rows by their labels."""

import numpy as np

from sklearn_mgmm._runtime import Array


def group_order(labels: Array) -> Array:
    """Return the row numbers by label, and within a label in their original order."""
    # A stable sort of 16-bit keys is a radix sort.
    keys = labels.astype(np.min_scalar_type(labels.max(initial=0)))
    return np.argsort(keys, kind="stable")


def group_rows(labels: Array, n_groups: int) -> list[Array]:
    """Return the row numbers that carry each label, in their original order."""
    counts = np.bincount(labels, minlength=n_groups)
    return np.split(group_order(labels), np.cumsum(counts)[:-1])


def number_by_first(labels: Array) -> Array:
    """Number labels (n,) from 0, in the order in which they first occur."""
    _, firsts, indices = np.unique(labels, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(firsts))[indices]
