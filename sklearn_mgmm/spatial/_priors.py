"""What each fit to an image keeps of its prior, and the proportions that this gives.

An ordinary mixture has none. Every ``infer`` finds the mixing proportions of one image
with the classes fixed, and has the same signature.

Parameters
----------
mixture : Mixture
    The classes.
values : ndarray of shape (n_dimensions, n_pixels)
    The image, without shading.
graph : Graph
    Its pixels.
n_jobs : int or None
    The number of threads.
seen : ndarray of bool, of shape (n_pixels,), optional
    The pixels whose values count. By default all do.
log_prior : ndarray of shape (n_components, n_pixels), optional
    Nats from elsewhere. With seeds, it has a row for each label.

Returns
-------
proportions : ndarray of shape (n_components, n_pixels)
    The prior probability of each Gaussian.
u : ndarray of shape (n_axes, n_pixels), or None
    The weights of the edges of a Potts prior.
"""

from typing import NamedTuple, get_args

import numpy as np

from sklearn_mgmm._gaussian._moments import Gaussians
from sklearn_mgmm._runtime import Array
from sklearn_mgmm.spatial._classes import FLOOR, label_proba
from sklearn_mgmm.spatial._graph import Graph, edge_weights, guide_differences
from sklearn_mgmm.spatial._map_em import map_em
from sklearn_mgmm.spatial._mixture import Mixture
from sklearn_mgmm.spatial._potts import N_SWEEPS, Potts
from sklearn_mgmm.spatial._supervised import seeded_prior


class PottsPrior(NamedTuple):
    """That of the default fit."""

    radius: float
    edge_scale: Array  # (n_axes,), β; infinite for edges of equal weight
    bounds: Array  # (2, n_features), outside which a pixel may be hot

    def infer(
        self,
        mixture: Mixture,
        values: Array,
        graph: Graph,
        n_jobs: int | None,
        seen: Array | None = None,
        log_prior: Array | float = 0.0,
    ) -> tuple[Array, Array]:
        """Let the mean field settle."""
        squares = guide_differences(values, graph, n_jobs, seen)
        u = edge_weights(squares, self.edge_scale)
        del squares
        potts = Potts(graph, u, self.radius, n_jobs)
        maps = mixture.log_likelihood(values, seen, n_jobs)
        maps += log_prior  # so that the start pools it too
        z = potts.start(maps)
        potts.update(z, maps, mixture.classes.weights, N_SWEEPS)
        potts.update(z, log_prior, mixture.classes.weights, damping=0)
        return np.maximum(z, FLOOR, out=z), u


class SeededPrior(NamedTuple):
    """That of a fit to seeds."""

    radius: float
    edge_scale: Array  # (n_axes,), β along Fisher's axes
    discriminants: Array  # (n_discriminants, n_dimensions), those axes

    def infer(
        self,
        mixture: Mixture,
        values: Array,
        graph: Graph,
        n_jobs: int | None,
        seen: Array | None = None,
        log_prior: Array | float = 0.0,
    ) -> tuple[Array, Array]:
        """Smooth the probabilities of labels, and share them among the Gaussians."""
        weights = mixture.classes.weights
        owners = mixture.owners
        maps = mixture.log_likelihood(values, seen, n_jobs)
        proba = label_proba(maps, weights, owners)
        squares = guide_differences(self.discriminants @ values, graph, n_jobs, seen)
        u = edge_weights(squares, self.edge_scale)
        prior = seeded_prior(proba, log_prior, graph, u, self.radius, n_jobs)
        shares = weights / np.bincount(owners, weights)[owners]
        return np.multiply(prior[owners], shares[:, None], out=maps), u


class PublishedPrior(NamedTuple):
    """That of MAP-EM, whose proportions depend on where they start and stop."""

    start: dict[str, Array]  # the Gaussians that the fit started from
    student: bool  # whether differences across edges are Student-t, or Gaussian
    tol: float
    max_iter: int

    def infer(
        self,
        mixture: Mixture,
        values: Array,
        graph: Graph,
        n_jobs: int | None,
        seen: Array | None = None,
        log_prior: Array | float = 0.0,
    ) -> tuple[Array, None]:
        """Run MAP-EM as the fit did."""

        def maps_of(classes: Gaussians) -> Array:
            maps = mixture._replace(classes=classes).log_likelihood(
                values, seen, n_jobs
            )
            maps += log_prior
            return maps

        proportions, _ = map_em(
            graph,
            Gaussians(**self.start),
            maps_of,
            lambda _: mixture.classes,
            student=self.student,
            tol=self.tol,
            max_iter=self.max_iter,
            n_jobs=n_jobs,
        )
        return proportions, None


Prior = PottsPrior | SeededPrior | PublishedPrior
# A pickle holds the name of its prior, and its fields.
PRIORS = {kind.__name__: kind for kind in get_args(Prior)}
