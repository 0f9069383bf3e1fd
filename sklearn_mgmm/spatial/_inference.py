"""A fitted model, and its one inference: from pixels to their mixing proportions."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from sklearn_mgmm._gaussian._density import log_densities, softmax
from sklearn_mgmm._gaussian._moments import Gaussians
from sklearn_mgmm._runtime import Array
from sklearn_mgmm.spatial._classes import (
    label_proba,
    log_density_maps,
    most_probable,
    over_pixels,
    sum_by_owner,
)
from sklearn_mgmm.spatial._features import Projection
from sklearn_mgmm.spatial._graph import (
    Graph,
    edge_weights,
    guide_differences,
)
from sklearn_mgmm.spatial._map_em import map_em
from sklearn_mgmm.spatial._potts import Potts
from sklearn_mgmm.spatial._supervised import PROBABILITY_FLOOR, smooth


class Model(NamedTuple):
    """All that a fit hands on to other pixels."""

    algorithm: str
    projection: Projection
    bounds: Array  # (2, n_features), outside which a pixel may be hot
    classes: Gaussians
    first_classes: Gaussians  # those that MAP-EM starts from
    student: bool  # whether differences across edges are Student-t, or Gaussian
    radius: float  # of the Potts prior
    edge_scale: Array  # (n_axes,), its β; infinite for edges of equal weight
    degree: int  # of the shading
    optional_shading: bool  # whether a field that explains little fades out
    tol: float
    max_iter: int
    # With seeds: the label's index for each Gaussian, and Fisher's axes.
    owners: Array | None = None
    discriminants: Array | None = None

    @property
    def label_indices(self) -> Array:
        """The index of each Gaussian's label. Without seeds, each has its own."""
        if self.owners is None:
            return np.arange(len(self.classes.weights))
        return self.owners


def infer(
    model: Model,
    values: Array,
    graph: Graph,
    n_jobs: int | None,
    *,
    seen: Array | None = None,
    evidence: Array | None = None,
) -> tuple[Array, Array | None]:
    """Find the mixing proportions of an image, with the classes fixed.

    Parameters
    ----------
    model : Model
        The classes and the prior.
    values : ndarray of shape (n_dimensions, n_pixels)
        The image, without shading.
    graph : Graph
        Its pixels.
    n_jobs : int or None
        The number of threads.
    seen : ndarray of bool, of shape (n_pixels,), optional
        The pixels whose values count. By default all do.
    evidence : ndarray of shape (n_components, n_pixels), optional
        Log-likelihoods from elsewhere. With seeds, it has a row for each label.

    Returns
    -------
    proportions : ndarray of shape (n_components, n_pixels)
        The prior probability of each class.
    u : ndarray of shape (n_axes, n_pixels), or None
        The weights of the edges of a Potts prior.
    """
    if model.owners is not None:
        return _infer_seeded(model, model.owners, values, graph, n_jobs, seen, evidence)

    def maps_of(classes: Gaussians) -> Array:
        maps = log_density_maps(values, classes, model.projection.noise, n_jobs)
        if seen is not None:
            maps *= seen
        if evidence is not None:
            maps += evidence
        return maps

    if model.algorithm == "map_em":
        # Its proportions depend on where they start, so they start as in the fit.
        proportions, _ = map_em(
            graph,
            model.first_classes,
            maps_of,
            lambda _: model.classes,
            student=model.student,
            tol=model.tol,
            max_iter=model.max_iter,
            n_jobs=n_jobs,
        )
        return proportions, None
    u = edge_weights(guide_differences(values, graph, n_jobs, seen), model.edge_scale)
    potts = Potts(graph, u, model.radius, n_jobs)
    return potts.proportions(maps_of(model.classes), model.classes.weights), u


def _infer_seeded(
    model: Model,
    owners: Array,
    values: Array,
    graph: Graph,
    n_jobs: int | None,
    seen: Array | None,
    evidence: Array | None,
) -> tuple[Array, Array]:
    """Do as ``infer``, but smooth the probabilities of labels, not of Gaussians."""
    weights = model.classes.weights
    maps = log_density_maps(values, model.classes, model.projection.noise, n_jobs)
    if seen is not None:
        maps *= seen
    proba = label_proba(maps, weights, owners)
    squares = guide_differences(model.discriminants @ values, graph, n_jobs, seen)
    u = edge_weights(squares, model.edge_scale)
    nats = 0.0 if evidence is None else evidence
    prior = smooth(proba, nats, graph, u, model.radius, n_jobs)
    shares = weights / np.bincount(owners, weights)[owners]
    return np.multiply(prior[owners], shares[:, None], out=maps), u


def fix_labels(proportions: Array, pixels: Array) -> None:
    """Give hot pixels their neighbours' class for certain, whatever their values.

    ``proportions`` (n_components, n_pixels) is changed in place, at the indices
    ``pixels``.
    """
    best = proportions[:, pixels].argmax(axis=0)
    proportions[:, pixels] = np.arange(len(proportions))[:, None] == best


class Posterior:
    """What follows from some values and their mixing proportions.

    Parameters
    ----------
    model : Model
        The classes.
    values : ndarray of shape (n_dimensions, n_pixels)
        The pixels, without shading.
    proportions : ndarray of shape (n_components, n_pixels)
        The prior probability of each Gaussian.
    n_jobs : int or None
        The number of threads.
    owners : ndarray of shape (n_components,), optional
        The index of the label of each Gaussian, in place of the model's.
    """

    def __init__(
        self,
        model: Model,
        values: Array,
        proportions: Array,
        n_jobs: int | None,
        owners: Array | None = None,
    ) -> None:
        self._model = model
        self._values = values
        self._proportions = proportions
        self._n_jobs = n_jobs
        self._owners = model.label_indices if owners is None else owners

    def labels(self) -> Array:
        """Return the index (n_pixels,) of the most probable label of each pixel."""
        labels = np.empty(self._values.shape[1], np.intp)
        return self._fill(labels, lambda pixels: most_probable(self._proba(pixels)))

    def proba(self) -> Array:
        """Return the probabilities (n_pixels, n_labels)."""
        table = np.empty((self._values.shape[1], self._owners.max() + 1))
        return self._fill(table, lambda pixels: self._proba(pixels).T)

    def log_density(self) -> Array:
        """Return the log-density (n_pixels,) of each pixel's values."""
        scores = np.empty(self._values.shape[1])
        return self._fill(scores, lambda pixels: softmax(self._joint(pixels)))

    def _fill(self, out: Array, function: Callable[[slice], Array]) -> Array:
        """Write ``function`` of each block of pixels to ``out`` (n_pixels, ...)."""

        def run(pixels: slice) -> None:
            out[pixels] = function(pixels)

        over_pixels(run, self._proportions.shape, self._n_jobs)
        return out

    def _log_densities(self, pixels: slice) -> Array:
        """Return the unweighted log-densities (n_components, n) of n pixels."""
        maps = np.empty(self._proportions[:, pixels].shape)
        log_densities(self._values[:, pixels].T, self._model.classes, maps, 1)
        return maps

    def _joint(self, pixels: slice) -> Array:
        """Return ln(proportion · density), of shape (n_components, n), at n pixels."""
        joint = self._log_densities(pixels)
        with np.errstate(divide="ignore"):
            joint += np.log(self._proportions[:, pixels], dtype=np.float64)
        return joint

    def _proba(self, pixels: slice) -> Array:
        """Return the probabilities (n_labels, n_pixels) of some pixels."""
        if self._model.owners is None:
            joint = self._joint(pixels)
            softmax(joint)
            return sum_by_owner(joint, self._owners)
        # With seeds, a pixel's own values can never rule a label out.
        weights = self._model.classes.weights
        proba = label_proba(self._log_densities(pixels), weights, self._owners)
        proba += PROBABILITY_FLOOR
        proba *= sum_by_owner(self._proportions[:, pixels], self._owners)
        return proba / proba.sum(axis=0)
