import numpy as np

from sklearn_mgmm.cluster._estimator import _leaf_limit


def test_many_equal_rows_at_the_start_do_not_limit_the_leaves():
    X = np.zeros((240_000, 2))
    X[140_000:] = np.random.default_rng(0).normal(size=(100_000, 2))
    assert _leaf_limit(X, np.ones(len(X)), 1) is None
