import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize
from scipy.special import logsumexp, softmax
from scipy.stats import multivariate_normal
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score

from sklearn_mgmm import MGMMTree
from sklearn_mgmm._gaussian._density import Whitened, factorize
from sklearn_mgmm._gaussian._expectation import e_step
from sklearn_mgmm._gaussian._moments import Gaussians


def punch(X, share, seed=0):
    return np.where(np.random.default_rng(seed).random(X.shape) < share, np.nan, X)


SHEAR = np.triu(np.ones((4, 4)))
WHOLE = make_blobs(900, 4, centers=3, cluster_std=[1, 2, 3], random_state=2)[0] @ SHEAR
GAPPY = punch(WHOLE, 0.3)


@pytest.fixture(scope="module")
def model():
    return MGMMTree(backoff=0, random_state=0).fit(WHOLE)


def by_textbook(model, row):
    """Return each leaf's log joint density, and its mean and variance of the gaps."""
    seen = ~np.isnan(row)
    joint, means, variances = [], [], []
    for w, m, C in zip(model.weights_, model.means_, model.covariances_, strict=True):
        inner, cross = C[seen][:, seen], C[~seen][:, seen]
        slopes = cross @ np.linalg.inv(inner)
        density = (
            multivariate_normal(m[seen], inner).logpdf(row[seen]) if seen.any() else 0
        )
        joint.append(np.log(w) + density)
        means.append(m[~seen] + slopes @ (row - m)[seen])
        variances.append(np.diag(C[~seen][:, ~seen] - slopes @ cross.T))
    return np.array(joint), np.array(means), np.array(variances)


def test_every_answer_is_that_of_the_exact_marginal(model):
    rows = np.vstack([GAPPY[:40], np.full(4, np.nan)])
    joint, means, _ = zip(*(by_textbook(model, row) for row in rows), strict=True)
    assert_allclose(model.score_samples(rows), logsumexp(joint, axis=1), atol=1e-9)
    assert_allclose(model.predict_proba(rows), softmax(joint, axis=1), atol=1e-9)
    assert_array_equal(model.predict(rows), np.argmax(joint, axis=1))
    filled, gaps = model.impute(rows), np.isnan(rows)
    expected = [softmax(j) @ m for j, m in zip(joint, means, strict=True)]
    assert_allclose(filled[gaps], np.concatenate(expected), atol=1e-6)
    assert_array_equal(filled[~gaps], rows[~gaps])


def test_draws_and_regressions_have_the_conditional_moments(model):
    row = np.array([np.nan, WHOLE[:, 1].mean(), np.nan, np.nan])
    joint, means, variances = by_textbook(model, row)
    mean = softmax(joint) @ means
    std = np.sqrt(softmax(joint) @ (variances + (means - mean) ** 2))
    drawn = model.impute(np.tile(row, (40_000, 1)), draw=True)[:, [0, 2, 3]]
    assert_allclose((drawn.mean(axis=0) - mean) / std, 0, atol=0.02)
    assert_allclose(drawn.std(axis=0), std, rtol=0.02)
    found = model.regress([row], [0, 1], [2, 3], return_std=True)
    assert_allclose(np.ravel(found), [*mean[1:], *std[1:]], rtol=1e-6)


def test_em_reaches_the_maximum_of_the_marginal_likelihood():
    X = np.random.default_rng(0).multivariate_normal([1, 2], [[2, 1.5], [1.5, 2]], 4000)
    X[X[:, 0] > 1, 1] = np.nan  # Complete rows alone would give a biased mean.
    both = ~np.isnan(X[:, 1])

    def unpack(p):
        root = np.array([[p[2], 0], p[3:]])
        return p[:2], root @ root.T

    def loss(p):
        m, C = unpack(p)
        alone = multivariate_normal(m[0], C[0, 0]).logpdf(X[~both, 0]).sum()
        return -alone - multivariate_normal(m, C).logpdf(X[both]).sum()

    mean, covariance = unpack(minimize(loss, [1, 2, 1.4, 1, 1]).x)
    model = MGMMTree(n_components=1, tol=1e-9).fit(X)
    assert_allclose(model.means_[0], mean, atol=5e-3)
    assert_allclose(model.covariances_[0], covariance, atol=0.01)


def test_whole_rows_count_alike_beside_rows_with_gaps(model):
    leaves = Gaussians(model.weights_, model.means_, model.covariances_)
    factors = factorize(Whitened.of(leaves), np.zeros(4), np.full(4, 0.1))
    X, weights = np.vstack([WHOLE, GAPPY[:9]]), np.linspace(1, 2, 909)
    weights[900:] = 0
    partners = np.roll(np.arange(3), 1)[:, None]
    whole, gappy = (
        e_step(X[:n], weights[:n], np.full(n, -14.0), factors, partners=partners)
        for n in (900, 909)
    )
    assert whole.outliers > 10
    assert_allclose(gappy.statistics.moments, whole.statistics.moments, rtol=1e-6)
    for name in ("log_likelihood", "entropy", "outliers", "entropies", "losses"):
        assert_allclose(getattr(gappy, name), getattr(whole, name), 1e-6, 1e-6)


@pytest.mark.parametrize("parameters", [{}, {"n_components": 6}, {"refine": False}])
def test_blobs_are_found_with_a_fifth_missing(parameters):
    X, y = make_blobs(1500, 8, centers=6, random_state=0)
    model = MGMMTree(random_state=0, **parameters).fit(punch(X, 0.2))
    assert adjusted_rand_score(y, model.labels_) > 0.97


def test_row_order_repetition_and_pandas_na_change_nothing():
    first = MGMMTree(random_state=0).fit(GAPPY)
    frame = pd.DataFrame(np.tile(GAPPY[::-1], (2, 1))).astype("Float64")

    assert_allclose(MGMMTree(random_state=0).fit(frame).means_, first.means_)


def test_a_constant_or_rare_column_is_filled():
    X = np.c_[
        make_blobs(5400, 4, random_state=0)[0],
        np.full((5400, 2), np.nan),
    ]
    X[7, 4], X[[1, 3], 5] = 42, [1, 2]
    filled = MGMMTree(random_state=0).fit(X).impute(X)
    assert (filled[:, 4] == 42).all()
    assert abs(np.median(filled[:, 5]) - 1.5) < 1


def test_a_column_with_no_values_is_named():
    frame = pd.DataFrame({"mass": [1.0, 2, 3], "age": [None] * 3}, dtype=float)
    with pytest.raises(ValueError, match="Column 'age' of X has no values"):
        MGMMTree().fit(frame)
    with pytest.raises(ValueError, match="Column 1 of X has no values"):
        MGMMTree().fit(frame.to_numpy())
