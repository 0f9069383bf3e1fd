"""Sort the columns of X into positions and features, and refuse what is too large."""

import warnings

import numpy as np
from numpy.typing import ArrayLike

from sklearn_mgmm._grid import Lattice, NotALatticeError, find_lattice, read_lattice
from sklearn_mgmm._runtime import Array
from sklearn_mgmm._validation import column_indices

# A fit holds four float32 numbers for each pixel and class: 8 GiB at this limit.
MAX_PIXELS_TIMES_CLASSES = 2**29


def check_size(n_rows: int, n_components: int) -> None:
    """Refuse a problem whose maps would be too large."""
    if n_rows * int(n_components) > MAX_PIXELS_TIMES_CLASSES:
        raise ValueError(
            f"X has {n_rows:,} rows for up to {n_components} classes, and the limit on "
            f"rows × classes is {MAX_PIXELS_TIMES_CLASSES:,}. Use fewer classes, or "
            "fit a part of the image and predict the rest in tiles."
        )


def feature_columns(n_columns: int, coords: Array) -> Array:
    """Return the columns that are not positions."""
    return np.delete(np.arange(n_columns), coords)


def choose_lattice(
    X: Array, coords: ArrayLike | None, names: Array | None
) -> Lattice | None:
    """Read the lattice as the ``coords`` parameter asks."""
    if coords is None:
        return None
    if isinstance(coords, str):
        try:
            return find_lattice(X, names)
        except NotALatticeError as reason:
            warnings.warn(
                f"X has no lattice of pixel positions: {reason}. Fitting an ordinary "
                "mixture to all its columns; coords=None does so without this warning.",
                stacklevel=3,
            )
            return None
    columns = column_indices(coords, X.shape[1], names, "coords")
    if len(columns) > 3 or len(columns) == X.shape[1]:
        raise ValueError(
            "coords must name one to three columns and leave at least one feature, "
            f"got {len(columns)} of the {X.shape[1]} columns of X."
        )
    try:
        return read_lattice(X, columns)
    except NotALatticeError as reason:
        raise ValueError(f"coords={coords!r} is not a lattice: {reason}.") from None
