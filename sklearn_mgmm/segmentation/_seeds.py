"""Spreading the user's seeds over a hierarchy."""

import numpy as np
from numpy.typing import ArrayLike

from sklearn_mgmm._runtime import Array


def check_seeds(seeds: ArrayLike, valid: Array) -> Array:
    """Return seeds as integers, with -1 where unknown or off the valid pixels."""
    array = np.asarray(seeds)
    if array.shape != valid.shape:
        raise ValueError(
            f"seeds has shape {array.shape}, but the image has shape {valid.shape}."
        )
    array = np.where(valid & ~np.ma.getmask(seeds), array, -1).astype(np.intp)
    if len(np.unique(array[array >= 0])) < 2:
        raise ValueError("seeds must mark at least two labels on unmasked pixels.")
    return array
