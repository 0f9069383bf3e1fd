import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import multivariate_normal

from sklearn_mgmm._gaussian._em import run_em
from sklearn_mgmm._gaussian._merge import log_volumes


@pytest.mark.parametrize(
    ("max_iter", "last", "converged"), [(9, 1 / 16, True), (2, 1 / 4, False)]
)
def test_em_stops_by_gain_or_by_count(max_iter, last, converged):
    result = run_em(
        1.0, lambda x: (-x, x / 2), lambda _, half: half, tol=0.1, max_iter=max_iter
    )
    assert result[:2] == (last, last / 2)
    assert_allclose(result.history, -(0.5 ** np.arange(1 - np.log2(last))))
    assert result.converged is converged


@pytest.mark.parametrize(("n_features", "scale"), [(1, 1), (4, 1), (90, 1e-5)])
def test_the_merge_cost_is_the_loss_of_likelihood(n_features, scale):
    rng = np.random.default_rng(0)
    groups = [scale * rng.normal(k, 1 + k, (200 + k, n_features)) for k in range(2)]

    def fit(X):
        return multivariate_normal(X.mean(0), np.cov(X.T, bias=True)).logpdf(X).sum()

    rows = [np.insert(X, 0, 1, axis=1) for X in groups]
    statistics = np.array([X.T @ X for X in rows])
    both, *doubled = log_volumes(statistics, [0, 0, 1], [1, 0, 1])
    loss = fit(groups[0]) + fit(groups[1]) - fit(np.vstack(groups))
    assert_allclose(both - sum(doubled) / 2, loss, atol=1e-6)
