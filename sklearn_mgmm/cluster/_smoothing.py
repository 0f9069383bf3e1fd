"""Leaves whose borders follow the graph of nearest neighbours."""

import numpy as np

from sklearn_mgmm._gaussian import _prior
from sklearn_mgmm._gaussian._density import (
    Whitened,
    factorize,
    posterior,
    weighted_statistics,
)
from sklearn_mgmm._gaussian._mean_field import mean_field
from sklearn_mgmm._gaussian._statistics import Statistics
from sklearn_mgmm._runtime import Array
from sklearn_mgmm.cluster._graph import NeighborGraph

# The steps of the mean field, and the nats by which unanimous neighbours sway a row.
_N_STEPS = 5
_COUPLING = 8.0
# In more columns than this, Gaussians are too sure of themselves, and are tempered.
_TRUSTED_COLUMNS = 4
# No probability counts as less than this, and no leaf loses all its rows.
TRACE = 1e-3


def responsibilities(
    graph: NeighborGraph, leaves: Whitened, n_jobs: int | None
) -> Array:
    """Return the probability of each leaf, of shape (n_rows, n_leaves)."""
    _, proba = posterior(graph.rows, factorize(leaves), n_jobs, proba=True)
    return proba


def smooth_leaves(
    graph: NeighborGraph, leaves: Whitened, proba: Array, n_jobs: int | None
) -> Whitened:
    """Take one step of EM under a Potts prior on the graph.

    ``proba``, of shape (n_rows, n_leaves), holds the responsibilities without it.
    """
    d = len(graph.columns.varying)
    inverse_temperature = _TRUSTED_COLUMNS / max(d, _TRUSTED_COLUMNS)
    evidence = inverse_temperature * np.log(proba + TRACE)
    degrees = graph.links.sum(axis=1)[:, None]

    def votes(z: Array) -> Array:
        return (graph.links @ z.T / degrees).T

    z = mean_field(evidence.T, votes, _COUPLING, 0, _N_STEPS, start=proba.copy().T)
    smoothed = z.T

    # Even at a small probability, far rows would widen a leaf.
    smoothed[smoothed < 10 * TRACE] = 0
    shares = (smoothed + TRACE * (proba + 1e-12)).T * graph.weights
    levels = np.zeros(leaves.levels.table.shape)
    for codes in graph.rows[:, d:].T.astype(np.intp):
        np.add.at(levels.T, codes, shares.T)
    moments = weighted_statistics(graph.rows[:, :d], shares, n_jobs)
    statistics = Statistics(moments, shares @ graph.weights, levels)
    groups = statistics.centered(graph.columns.noise, leaves.levels.sizes)
    return _prior.estimate(groups, _prior.learn(groups, "auto"))
