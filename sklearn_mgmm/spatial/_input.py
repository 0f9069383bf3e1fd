"""What the user gives: options, positions, spacing and seeds."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from sklearn_mgmm._grid import Lattice, NotALatticeError, find_lattice, read_lattice
from sklearn_mgmm._image._seeds import check_seeds, number_seeds
from sklearn_mgmm._runtime import Array, RandomState
from sklearn_mgmm._validation import check_spacing, column_indices, warn_user

# A fit holds three float32 numbers for each pixel and class: 6 GiB at this limit.
MAX_PIXELS_TIMES_CLASSES = 2**29
MAX_CLASSES = 256


class Options(NamedTuple):
    """The estimator's parameters that a fit needs. None stands for "auto"."""

    n_components: int | None
    max_components: int
    covariance_type: str
    degree: int  # of the shading
    optional_shading: bool
    refit_exposure: bool
    radius: float | None
    student: bool
    tol: float
    max_iter: int
    verbose: bool
    random_state: RandomState
    n_jobs: int | None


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
            warn_user(
                f"X has no lattice of pixel positions: {reason}. Fitting an ordinary "
                "mixture to all its columns; coords=None does so without this warning."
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


def read_spacing(spacing: ArrayLike | None, n_axes: int) -> Array:
    """Return the length of a step (n_axes,), x first, with the shortest as 1."""
    if spacing is None:
        return np.ones(n_axes)
    lengths = np.asarray(spacing, dtype=np.float64)
    if lengths.shape == (3,) and n_axes == 2:  # A volume of one slice reads as 2-D.
        lengths = lengths[1:]
    return np.minimum(check_spacing(lengths.tolist(), n_axes)[::-1], 1e6)


def read_seeds(
    seeds: ArrayLike, lattice: Lattice, n_components: int | None
) -> tuple[Array, Array]:
    """Return the labels (n_labels,), and each row's index (n_rows,) in them or -1."""
    n_rows = len(lattice.rows)
    marks: Array = np.ma.asarray(seeds)
    box = tuple(int(along[-1]) + 1 for along in lattice.steps[::-1])
    if marks.size != n_rows or marks.shape not in ((n_rows,), box):
        raise ValueError(
            f"seeds has shape {marks.shape}, but X has {n_rows} rows in a box of shape "
            f"{box}. For a masked image, pass seeds[mask]."
        )
    labels, indices = number_seeds(check_seeds(marks.ravel(), np.ones(n_rows, bool)))
    limit = n_components or MAX_CLASSES
    if len(labels) > limit:
        raise ValueError(
            f"seeds marks {len(labels)} classes, and each needs a Gaussian, but "
            f"n_components allows {limit}."
        )
    return labels, indices
