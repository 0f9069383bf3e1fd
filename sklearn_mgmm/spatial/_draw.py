"""Random rows of a fitted model."""

import numpy as np

from sklearn_mgmm._runtime import Array
from sklearn_mgmm.spatial._lookup import FittedPixels
from sklearn_mgmm.spatial._mixture import Mixture
from sklearn_mgmm.spatial._shading import Shading


def draw_rows(
    mixture: Mixture,
    memory: FittedPixels | None,
    fields: list[Shading],
    n_samples: int,
    rng: np.random.Generator,
) -> tuple[Array, Array, Array]:
    """Draw fitted positions, and a component and features at each.

    Returns
    -------
    positions : ndarray of shape (n_samples, n_axes)
        It has no columns for an ordinary mixture, which has no ``memory``.
    features : ndarray of shape (n_samples, n_features)
        Under the light of the position's image.
    components : ndarray of shape (n_samples,)
        The Gaussian that each was drawn from.
    """
    projection, classes, _ = mixture
    positions = np.empty((n_samples, 0))
    proportions = classes.weights[:, None]
    images = np.empty(0, np.intp)
    if memory is not None:
        lattice = memory.lattice
        places = rng.integers(len(lattice.cells), size=n_samples)
        positions = lattice.positions(lattice.cells[places])
        proportions = memory.proportions_at(places)
        images = lattice.cells[places] // lattice.strides[-1]
    components = (proportions[:-1].cumsum(axis=0) < rng.random(n_samples)).sum(axis=0)
    drawn = classes.draw(components, rng)
    for image in np.unique(images):
        rows = images == image
        gain, offset = fields[image].evaluate(positions[rows])
        drawn[rows] = drawn[rows] * gain.T + offset.T
    n_rest = len(projection.columns) - drawn.shape[1]
    drawn = np.hstack([drawn, rng.standard_normal((n_samples, n_rest))])
    return positions, drawn @ projection.inverse + projection.center, components
