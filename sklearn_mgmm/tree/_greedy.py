"""A quick tree of a given size, for the models that are built on one."""

import numpy as np
from sklearn.utils import Bunch

from sklearn_mgmm._gaussian._categorical import Levels
from sklearn_mgmm._gaussian._columns import Columns
from sklearn_mgmm._gaussian._density import statistics_by_label
from sklearn_mgmm._gaussian._moments import from_statistics
from sklearn_mgmm._runtime import Array
from sklearn_mgmm.tree._criteria import Criterion
from sklearn_mgmm.tree._growth import as_tree, grow
from sklearn_mgmm.tree._splitter import Sampler, Splitter


def greedy_tree(
    X: Array, variance: Array, n_leaves: int, *, n_init: int, n_sweeps: int, seed: int
) -> Bunch:
    """Grow Wilson's tree with no penalty and no EM, and return its node arrays.

    Parameters
    ----------
    X : ndarray of shape (n_rows, n_features)
        Rows without gaps.
    variance : ndarray of shape (n_features,)
        Positive measurement variances.
    n_leaves : int
        The size, unless the rows are too few.
    n_init, n_sweeps, seed : int
        For the sampler of each split.
    """
    scale = np.sqrt(X.var(axis=0, dtype=float) + variance)
    columns = Columns(X.mean(axis=0, dtype=float), scale, variance)
    splitter = Splitter(
        Z=columns.standardize(X),
        noise=columns.noise,
        sampler=Sampler(n_init, n_sweeps),
        criterion=Criterion("mic", penalty=0.0, tol=0.0),
        seed=seed,
        n_jobs=None,
    )
    growth = grow(splitter, np.ones(len(X)), [np.arange(len(X))], n_leaves, n_leaves)
    moments = statistics_by_label(splitter.Z, growth.groups)
    leaves = columns.restore(from_statistics(moments, columns.noise))
    return as_tree(growth, leaves, Levels.none(len(moments)))
