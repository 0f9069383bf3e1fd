"""A Potts prior on the labels, solved in the mean-field approximation.

The prior logit of a class at a pixel is a coupling times the class's share of the
pixel's neighbourhood. One number, the radius of that neighbourhood, sets both.
"""

import numpy as np

from sklearn_mgmm._gaussian._mean_field import mean_field
from sklearn_mgmm._runtime import Array
from sklearn_mgmm.spatial._graph import (
    GUIDE_RADIUS,
    N_NEIGHBOURS,
    Blur,
    Graph,
    squared_differences,
)

# If labels are drawn afresh at a rate q a pixel, the radius is RADIUS_PER_RUN / q and
# the coupling is _COUPLING · ln(1 / q). Chosen on phantoms and a brain volume.
RADIUS_PER_RUN = 0.16
_COUPLING = 4.5
# The first labels are denoised, so they make only this share of the true changes.
_SEEN_CHANGES = 0.55
# Noise with grain averages out slowly, so the radius grows by this times the fourth
# power of its correlation.
_GRAIN_FACTOR = 2.2
# This weight of imaginary neighbours keeps an isolated pixel near the global weights.
_PSEUDO_COUNT = 0.1
# When log-densities are pooled, no pixel lowers that of a class by more than this.
_POOLED_NATS = 4.6
# The updates that settle an image, once its classes are fixed.
N_SWEEPS = 3
# An update keeps this share of the old responsibilities. All pixels move at once, so
# with none, two neighbours could swap classes for ever.
_DAMPING = 0.25
# The weight of a pixel this many radii away is under 2% of a near one's.
_REACH = 4


class Potts:
    """The prior of one image.

    Its methods take and return float32 maps (n_components, n_pixels), of log-densities
    or of the responsibilities ``z``. The global ``weights`` are (n_components,).

    Parameters
    ----------
    graph : Graph
        The pixels.
    u : ndarray of shape (n_axes, n_pixels)
        The weights of the edges.
    radius : float
        Of a neighbourhood, in steps along the finest axis.
    n_jobs : int or None
        The number of threads.
    """

    def __init__(
        self, graph: Graph, u: Array, radius: float, n_jobs: int | None
    ) -> None:
        radius = max(radius, RADIUS_PER_RUN)
        self._rate = RADIUS_PER_RUN / radius
        self._coupling = float(-_COUPLING * np.log(self._rate))
        self._blur = Blur(graph, radius, u, n_jobs)
        self._per_neighbour = 1 / (self._blur.total + np.float32(_PSEUDO_COUNT))
        self._n_jobs = n_jobs

    def start(self, log_densities: Array) -> Array:
        """Return first responsibilities, from pooled log-densities.

        In heavy noise, those of single pixels would lead to the wrong classes.
        """
        votes = log_densities - log_densities.max(axis=0)
        np.maximum(votes, -_POOLED_NATS, out=votes)
        # Only differences between classes matter, so these can add up to 1 as well.
        votes -= votes.mean(axis=0) - 1 / len(votes)
        return self.update(votes, log_densities, weights=1.0, damping=0)

    def update(
        self,
        z: Array,
        log_densities: Array | float,
        weights: Array | float,
        n_steps: int = 1,
        *,
        damping: float = _DAMPING,
        energies: Array | None = None,
    ) -> Array:
        """Update ``z`` in place and return it. The rest is as for ``mean_field``."""
        # The global weights count as often as labels are drawn afresh.
        log_prior = self._rate * np.log(weights).reshape(-1, 1)
        return mean_field(
            log_densities,
            self._average,
            self._coupling,
            log_prior,
            n_steps,
            start=z,
            damping=damping,
            energies=energies,
            n_jobs=self._n_jobs,
        )

    def _average(self, z: Array) -> Array:
        """Average ``z`` over the neighbours. The last class has what the rest leave."""
        sums = np.empty_like(z)
        self._blur.others(z[:-1], sums[:-1])
        np.subtract(self._blur.total, sums[:-1].sum(axis=0), out=sums[-1])
        sums *= self._per_neighbour
        return sums


def estimate_radius(labels: Array, residuals: Array, graph: Graph) -> float:
    """Choose the radius from how often the label changes between neighbours.

    ``residuals`` (n_dimensions, n_pixels) are the values less their classes' means.
    """
    changes = 0.0
    length = 0.0
    for previous, gaps, step in zip(
        graph.neighbours[::2], graph.gaps[::2], graph.spacing, strict=True
    ):
        # A long step may cross two borders and show none, so it counts for less.
        changes += np.count_nonzero(labels != labels.take(previous)) / step**2
        length += gaps.sum() / step
    shares = np.bincount(labels) / len(labels)
    by_chance = length * (1 - shares @ shares)
    changes /= _SEEN_CHANGES
    radius = RADIUS_PER_RUN * by_chance / changes if changes else np.inf
    widening = 1 + _GRAIN_FACTOR * _grain(labels, residuals, graph) ** 4
    return float(min(radius, graph.radius_for(N_NEIGHBOURS)) * widening)


def _grain(labels: Array, residuals: Array, graph: Graph) -> float:
    """Return the correlation of the residuals of neighbours within regions.

    ``labels`` has the shape (n_pixels,), and ``residuals`` (n_dimensions, n_pixels).
    """
    norms = np.einsum("dn,dn->n", residuals, residuals)
    squares = squared_differences(residuals, graph)
    apart = 0.0
    total = 0.0
    for d, previous in enumerate(graph.neighbours[::2]):
        inside = (labels == labels.take(previous)) & (graph.gaps[2 * d] > 0)
        apart += np.sum(squares[d] * inside)
        total += np.sum((norms + norms.take(previous)) * inside)
    return max(1 - apart / total, 0.0) if total else 0.0


def reach(radius: float) -> int:
    """Return the distance in pixels beyond which a pixel hardly ever moves a label."""
    return int(np.ceil(_REACH * (radius + GUIDE_RADIUS))) if radius else 0
