"""What all four fits have: Gaussians, and a posterior given the proportions."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from sklearn_mgmm._gaussian._density import log_densities, softmax
from sklearn_mgmm._gaussian._mean_field import over_pixels
from sklearn_mgmm._gaussian._moments import Gaussians
from sklearn_mgmm._runtime import Array
from sklearn_mgmm.spatial._classes import (
    label_proba,
    log_density_maps,
    most_probable,
    sum_by_owner,
)
from sklearn_mgmm.spatial._features import Projection
from sklearn_mgmm.spatial._supervised import PROBABILITY_FLOOR


class Mixture(NamedTuple):
    """The Gaussians of a fit."""

    projection: Projection
    classes: Gaussians
    owners: Array  # (n_components,), the index of each one's label

    def global_weights(self, n_rows: int) -> Array:
        """Return the proportions (n_components, n_rows) of rows with no neighbours."""
        weights = self.classes.weights
        return np.broadcast_to(weights[:, None], (len(weights), n_rows))

    def log_likelihood(
        self, values: Array, seen: Array | None, n_jobs: int | None
    ) -> Array:
        """Return float32 maps (n_components, n_pixels), which are 0 where not seen.

        ``values`` is (n_dimensions, n_pixels), and the mask ``seen`` (n_pixels,).
        """
        maps = log_density_maps(values, self.classes, self.projection.noise, n_jobs)
        if seen is not None:
            maps *= seen
        return maps


class Posterior(NamedTuple):
    """What follows from some values and their mixing proportions."""

    mixture: Mixture
    values: Array  # (n_dimensions, n_pixels), without shading
    proportions: Array  # (n_components, n_pixels)
    n_jobs: int | None
    is_seeded: bool = False

    def labels(self) -> Array:
        """Return the index (n_pixels,) of the most probable label of each pixel."""
        labels = np.empty(self.values.shape[1], np.intp)
        return self._fill(labels, lambda pixels: most_probable(self._proba(pixels)))

    def proba(self) -> Array:
        """Return the probabilities (n_pixels, n_labels)."""
        table = np.empty((self.values.shape[1], self.mixture.owners.max() + 1))
        return self._fill(table, lambda pixels: self._proba(pixels).T)

    def log_density(self) -> Array:
        """Return the log-density (n_pixels,) of each pixel's values."""
        scores = np.empty(self.values.shape[1])
        return self._fill(scores, lambda pixels: softmax(self._joint(pixels)))

    def _fill(self, out: Array, function: Callable[[slice], Array]) -> Array:
        """Write ``function`` of each block of pixels to ``out`` (n_pixels, ...)."""

        def run(pixels: slice) -> None:
            out[pixels] = function(pixels)

        over_pixels(run, self.proportions.shape, self.n_jobs)
        return out

    def _log_densities(self, pixels: slice) -> Array:
        """Return the unweighted log-densities (n_components, n) of n pixels."""
        maps = np.empty(self.proportions[:, pixels].shape)
        log_densities(self.values[:, pixels].T, self.mixture.classes, maps, 1)
        return maps

    def _joint(self, pixels: slice) -> Array:
        """Return ln(proportion · density), of shape (n_components, n), at n pixels."""
        joint = self._log_densities(pixels)
        with np.errstate(divide="ignore"):
            joint += np.log(self.proportions[:, pixels], dtype=np.float64)
        return joint

    def _proba(self, pixels: slice) -> Array:
        """Return the probabilities (n_labels, n_pixels) of some pixels."""
        if not self.is_seeded:
            joint = self._joint(pixels)
            softmax(joint)
            return sum_by_owner(joint, self.mixture.owners)
        # With seeds, a pixel's own values can never rule a label out.
        weights = self.mixture.classes.weights
        proba = label_proba(self._log_densities(pixels), weights, self.mixture.owners)
        proba += PROBABILITY_FLOOR
        proba *= sum_by_owner(self.proportions[:, pixels], self.mixture.owners)
        return proba / proba.sum(axis=0)
