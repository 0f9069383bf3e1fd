"""Any classifier, taught by seeds, with its probabilities smoothed over the image."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone

from sklearn_mgmm._gaussian._columns import oblique_direction
from sklearn_mgmm._grid import read_lattice
from sklearn_mgmm._image._seeds import number_seeds
from sklearn_mgmm._migrations import Versioned
from sklearn_mgmm._runtime import Array
from sklearn_mgmm.spatial._graph import Graph, build_graph
from sklearn_mgmm.spatial._potts import reach
from sklearn_mgmm.spatial._supervised import PROBABILITY_FLOOR, seeded_prior

# With no edges to stop it, the smoothing is narrower than the spatial model's.
_N_NEIGHBOURS = 6


class SmoothedClassifier(Versioned):
    """A classifier as a model of pixel rows. It sees no positions.

    Parameters
    ----------
    classifier : estimator
        Without ``predict_proba``, its labels are smoothed.
    n_axes : int
        The number of leading columns that are positions. With 0, nothing is smoothed.

    Attributes
    ----------
    classifier_ : estimator
        The fitted classifier. Its classes are indices into ``classes_``.
    classes_ : ndarray of shape (n_classes,)
        The labels of the seeds.
    reach_ : int
        The overlap in pixels that blocks of an image need.
    """

    def __init__(self, classifier: Any, n_axes: int) -> None:
        self.classifier = classifier
        self.n_axes = n_axes

    def fit(self, X: ArrayLike, y: Any = None, *, seeds: Array) -> Self:
        """Learn from the rows whose checked seed is not -1."""
        self.classes_, indices = number_seeds(seeds)
        marked = np.asarray(X, float)[indices >= 0]
        indices = indices[indices >= 0]
        self.classifier_ = clone(self.classifier)
        self.classifier_.fit(marked[:, self.n_axes :], indices)
        self._radius = 0.0
        if self.n_axes:
            self._radius = self._graph(np.asarray(X)).radius_for(_N_NEIGHBOURS)
        self.reach_ = reach(self._radius)

        # ``predict`` recognises a marked row by its key, and gives it its own label.
        self._direction = oblique_direction(np.ptp(marked, axis=0) + 1)
        self._keys, first = np.unique(self._key(marked), return_index=True)
        self._marks = indices[first]
        return self

    def predict(self, X: ArrayLike) -> Array:
        """Return the label of each row. A marked one keeps its own."""
        rows = np.asarray(X, float)
        features = rows[:, self.n_axes :]
        if hasattr(self.classifier_, "predict_proba"):
            proba = self.classifier_.predict_proba(features)
        else:
            proba = np.eye(len(self.classes_))[self.classifier_.predict(features)]
        if self.n_axes:
            graph = self._graph(rows)
            order = graph.lattice.rows
            own = np.ascontiguousarray(proba[order].T, np.float32)
            prior = seeded_prior(own, 0.0, graph, 1.0, self._radius, None)
            proba[order] = (prior * (own + PROBABILITY_FLOOR)).T
        labels = proba.argmax(axis=1)

        keys = self._key(rows)
        # Leaving out the last key keeps every place within bounds.
        places = np.searchsorted(self._keys[:-1], keys)
        is_marked = self._keys[places] == keys
        labels[is_marked] = self._marks[places[is_marked]]
        return self.classes_[labels]

    def _graph(self, X: Array) -> Graph:
        lattice = read_lattice(X, np.arange(self.n_axes))
        return build_graph(lattice.cells, lattice, np.ones(self.n_axes))

    def _key(self, X: Array) -> Array:
        """Project rows (n_rows, n_columns) to the keys (n_rows,) that identify them.

        Unlike in BLAS, equal rows give exactly equal results.
        """
        return (X * self._direction).sum(axis=1)
