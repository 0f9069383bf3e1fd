"""A fitted model's values, edge weights and shading, as images."""

import numpy as np
from numpy.typing import ArrayLike

from sklearn_mgmm._grid import Lattice
from sklearn_mgmm._runtime import Array
from sklearn_mgmm.spatial._features import Projection
from sklearn_mgmm.spatial._map_em import EdgePrior, u_values
from sklearn_mgmm.spatial._shading import Shading

Shape = tuple[int, ...] | None


def paint_rows(lattice: Lattice, values: ArrayLike, image: int, shape: Shape) -> Array:
    """Lay out a value or a vector for each fitted row.

    Parameters
    ----------
    lattice : Lattice
        The fitted pixels.
    values, image, shape
        As in ``StudentTSVGMM.to_image``, which also describes the result.
    """
    given: Array = np.ma.asarray(values)
    if given.dtype.kind not in "biuf":
        raise ValueError(f"values must be real numbers; got dtype {given.dtype}.")
    if given.shape[:1] != lattice.rows.shape:
        raise ValueError(
            f"values has shape {given.shape}, but the model was fitted on "
            f"{len(lattice.rows)} rows."
        )
    chosen = given[lattice.rows[lattice.image(image)]]
    if chosen.dtype.kind == "f":
        return lattice.paint(np.ma.filled(chosen, np.nan), image, np.nan, shape)
    return lattice.paint(np.ma.filled(chosen.astype(np.int64), -1), image, -1, shape)


def u_maps(proportion_maps: Array, prior: EdgePrior) -> Array:
    """Return u for the difference of each class's proportion along each axis.

    The maps are (n_components, *shape), and the result (n_components, n_axes, *shape).
    """
    u = np.empty((*prior.beta.shape, *proportion_maps.shape[1:]), np.float32)
    for k, d in np.ndindex(prior.beta.shape):
        differences = np.diff(proportion_maps[k], axis=-1 - d, append=np.nan)
        u[k, d] = u_values(differences, prior.beta[k, d], prior.nu[k, d])
    return u


def paint_edges(lattice: Lattice, u: Array, image: int, shape: Shape) -> Array:
    """Lay out the weights of backward edges as maps (n_axes, *shape) of forward ones.

    Parameters
    ----------
    lattice : Lattice
        The fitted pixels.
    u : ndarray of shape (n_axes, n_pixels)
        The weights in all the images, in order of cell.
    image, shape
        As in ``StudentTSVGMM.to_image``.
    """
    maps = []
    for d, weights in enumerate(u[:, lattice.image(image)].astype(np.float32)):
        backward = lattice.paint(weights, image, np.nan, shape)
        # The difference is NaN where either pixel is missing, as the result must be.
        missing = np.isnan(np.diff(backward, axis=-1 - d, append=np.nan))
        maps.append(np.where(missing, np.nan, np.roll(backward, -1, axis=-1 - d)))
    return np.array(maps)


def paint_shading(
    lattice: Lattice,
    field: Shading,
    projection: Projection,
    levels: Array,
    image: int,
    shape: Shape,
) -> Array:
    """Lay out the features (*shape, n_features) that one value has under the shading.

    Parameters
    ----------
    lattice : Lattice
        The fitted pixels.
    field : Shading
        That of the image.
    projection : Projection
        The map from features to values.
    levels : ndarray of shape (n_dimensions,)
        The value, such as the mean of a class.
    image, shape
        As in ``StudentTSVGMM.to_image``.
    """
    gain, offset = field.evaluate(
        lattice.positions(lattice.cells[lattice.image(image)])
    )
    values = (levels * gain.T + offset.T) @ projection.inverse[: len(levels)]
    return lattice.paint(values + projection.center, image, np.nan, shape)
