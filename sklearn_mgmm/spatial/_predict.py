"""The proportions of any rows, and the labels and densities that follow from them."""

import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from sklearn_mgmm._gaussian._density import log_densities
from sklearn_mgmm._gaussian._moments import Gaussians
from sklearn_mgmm._grid import Lattice, NotALatticeError, read_lattice
from sklearn_mgmm._runtime import Array
from sklearn_mgmm.spatial._classes import over_pixels
from sklearn_mgmm.spatial._em import Prior, Stopping, map_em
from sklearn_mgmm.spatial._graph import Graph, build_graph
from sklearn_mgmm.spatial._lookup import Fitted
from sklearn_mgmm.spatial._votes import held_out_proportions, sharp_start


class Inference(NamedTuple):
    """All that is held fixed when the proportions of another image are inferred."""

    classes: Gaussians
    noise: Array
    strengths: Array
    prior: Prior
    stopping: Stopping
    n_jobs: int | None

    def for_labels(self, Z: Array, graph: Graph) -> Array:
        """Infer the proportions as a fit does."""
        classes, noise, strengths, prior, stopping, n_jobs = self
        proportions, _ = sharp_start(
            Z, graph, classes, noise, strengths, n_jobs, learn=False
        )
        map_em(
            Z, graph, proportions, classes, noise, prior, stopping, n_jobs, learn=False
        )
        return proportions

    def for_scores(self, Z: Array, graph: Graph) -> Array:
        """Infer proportions that do not depend on the pixel's own value."""
        return held_out_proportions(
            Z, graph, self.classes, self.noise, self.strengths, self.n_jobs
        )


def row_proportions(
    X: Array, Z: Array, fitted: Fitted, infer: Callable[[Array, Graph], Array]
) -> Array:
    """Return proportions (n_components, n_rows): looked up, or else from ``infer``."""
    query = fitted.place(X, Z)
    try:
        lattice = read_lattice(X, fitted.lattice.columns)
    except NotALatticeError as reason:
        found = fitted.look_up(query, is_image=False)
        if found is not None:
            return found
        warnings.warn(
            f"X is not part of the fitted image, and not another image: {reason}. "
            "Its rows get the global weights, as in an ordinary mixture.",
            stacklevel=4,
        )
        weights = fitted.classes.weights
        return np.broadcast_to(weights[:, None], (len(weights), len(X)))

    proportions = np.empty((len(fitted.proportions), len(X)), np.float32)
    for number in range(lattice.n_images):
        stretch = lattice.image(number)
        rows = lattice.rows[stretch]
        image = query.take(rows)
        found = fitted.look_up(image, is_image=True)
        if found is None:
            found = infer(image.Z, build_graph(lattice.cells[stretch], lattice.strides))
        proportions[:, rows] = found
    return proportions


def label_rows(
    Z: Array, classes: Gaussians, proportions: Array, n_jobs: int | None
) -> Array:
    """Return the most probable class of each row."""

    def run(rows: slice) -> Array:
        return _log_joint(Z[rows], classes, proportions[:, rows]).argmax(axis=0)

    return np.concatenate(over_pixels(run, proportions.shape, n_jobs))


def weigh_rows(
    Z: Array, classes: Gaussians, proportions: Array, n_jobs: int | None, *, proba: bool
) -> Array:
    """Return the posterior (n_rows, n_components), or else each row's log-density."""
    out = np.empty(proportions.shape[::-1] if proba else len(Z))

    def run(rows: slice) -> None:
        joint = _log_joint(Z[rows], classes, proportions[:, rows])
        peak = joint.max(axis=0)
        joint = np.exp(joint - peak)
        total = joint.sum(axis=0)
        out[rows] = (joint / total).T if proba else peak + np.log(total)

    over_pixels(run, proportions.shape, n_jobs)
    return out


def _log_joint(Z: Array, classes: Gaussians, proportions: Array) -> Array:
    joint = np.empty(proportions.shape)
    log_densities(Z, classes, joint, 1)
    return joint + np.log(proportions, dtype=np.float64)


def draw_pixels(
    proportions: Array,
    lattice: Lattice | None,
    n_samples: int,
    rng: np.random.Generator,
) -> tuple[Array, Array]:
    """Draw the positions of fitted pixels, and a class from the proportions of each."""
    rows = rng.integers(len(proportions), size=n_samples)
    positions = np.empty((n_samples, 0))
    if lattice is not None:
        positions, rows = lattice.positions(lattice.cells[rows]), lattice.rows[rows]
    limits = proportions[rows, :-1].cumsum(axis=1)
    return positions, (limits < rng.random((n_samples, 1))).sum(axis=1)
