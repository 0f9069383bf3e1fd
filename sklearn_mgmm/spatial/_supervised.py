"""The prior of each pixel, when the classes were learnt from seeds."""

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from sklearn_mgmm._gaussian._density import softmax
from sklearn_mgmm._gaussian._mean_field import mean_field
from sklearn_mgmm._grid import Lattice
from sklearn_mgmm._runtime import Array, thread_count
from sklearn_mgmm.spatial._graph import Blur, Graph

# This is added to each class's probability, so that neighbours can overrule a pixel.
PROBABILITY_FLOOR = 0.02
# The nats by which unanimous neighbours sway a pixel, and the steps of the mean field.
_COUPLING = 6.0
_N_STEPS = 2
# A mark gives its class this many nats at pixels that are near it and like it. That
# fades over this many pixels, and this share of the image's spread.
_MARK_NATS = 5.0
_MARK_PIXELS = 20.0
_MARK_SPREAD = 0.3
_MARK_REACH = 3.0  # in those units; farther marks are ignored
_SLACK = 0.5  # A mark that is farther by this share will do, and is found sooner.
# A pixel this near to a mark, in those units, is the mark, and certain of its class.
_SAME = 0.03
_CERTAIN_NATS = 40.0


class Marks(NamedTuple):
    """The marked pixels of one image."""

    units: Array  # (n_axes,), the change of each position column that counts as 1
    points: Array  # (n_marks, n_axes + n_discriminants)
    labels: Array  # (n_marks,), indices

    @classmethod
    def of(cls, positions: Array, guide: Array, seeds: Array, graph: Graph) -> "Marks":
        """Keep the marked ones of some pixels.

        Parameters
        ----------
        positions, guide
            As for ``log_prior``.
        seeds : ndarray of shape (n_pixels,)
            The index of a pixel's label, or -1.
        graph : Graph
            It gives the size of a pixel.
        """
        units = _pixel_steps(graph.lattice) * _MARK_PIXELS / graph.spacing
        marked = seeds >= 0
        points = _points(positions[marked], guide[:, marked], units)
        return cls(units, points, seeds[marked])

    def log_prior(
        self, positions: Array, guide: Array, n_classes: int, n_jobs: int | None
    ) -> Array:
        """Return the nats (n_classes, n_pixels) that the marks add.

        Without them, a stroke on an error would hardly move the classes.

        Parameters
        ----------
        positions : ndarray of shape (n_pixels, n_axes)
            The position columns.
        guide : ndarray of shape (n_discriminants, n_pixels)
            The denoised values along Fisher's axes.
        n_classes : int
            The number of labels, in all the images.
        n_jobs : int or None
            The number of threads.
        """
        points = _points(positions, guide, self.units)
        nats = np.zeros((n_classes, len(points)), np.float32)
        for label in np.unique(self.labels):
            distances, _ = KDTree(self.points[self.labels == label], 64).query(
                points,
                eps=_SLACK,
                distance_upper_bound=_MARK_REACH,
                workers=thread_count(n_jobs),
            )
            nats[label] = _MARK_NATS * np.exp(-(distances**2) / 2)
            nats[label, distances < _SAME] = _CERTAIN_NATS
        return nats


def seeded_prior(
    proba: Array,
    log_prior: Array | float,
    graph: Graph,
    u: Array | float,
    radius: float,
    n_jobs: int | None,
) -> Array:
    """Return the prior (n_classes, n_pixels) that the neighbours give each pixel.

    Parameters
    ----------
    proba : ndarray of shape (n_classes, n_pixels)
        What a classifier, ours or the user's, makes of each pixel by itself.
    log_prior : ndarray of shape (n_classes, n_pixels), or 0
        The nats of the marks.
    graph, u, radius, n_jobs
        As for ``Blur``. With a radius of 0, the neighbours have no say.
    """
    own = np.log(proba + np.float32(PROBABILITY_FLOOR), dtype=np.float32)
    z = own + log_prior
    softmax(z)
    average = Blur(graph, radius, u, n_jobs).mean if radius else np.zeros_like
    mean_field(own, average, _COUPLING, log_prior, _N_STEPS, start=z, n_jobs=n_jobs)
    return mean_field(0, average, _COUPLING, log_prior, 1, start=z, n_jobs=n_jobs)


def _pixel_steps(lattice: Lattice) -> Array:
    """Return the change (n_axes,) of each position column from a pixel to the next."""
    axes = zip(lattice.levels, lattice.steps, strict=True)
    return np.array(
        [np.ptp(levels) / steps[-1] if steps[-1] else 1 for levels, steps in axes]
    )


def _points(positions: Array, guide: Array, units: Array) -> Array:
    """Return pixels as points (n_pixels, n_axes + n_discriminants) of ``Marks``."""
    return np.column_stack([positions / units, guide.T / _MARK_SPREAD])
