"""The search gives the same answer at any size, and is not led astray."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import logsumexp, softmax
from scipy.stats import multivariate_t
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score as ari

from sklearn_mgmm import MGMMTree
from sklearn_mgmm._gaussian._density import Whitened, factorize
from sklearn_mgmm._gaussian._expectation import e_step
from sklearn_mgmm._gaussian._moments import Gaussians


def fit(X, **parameters):
    return MGMMTree(**{"random_state": 0, **parameters}).fit(X)


def three(n_rows, dof=None, seed=0):
    rng = np.random.default_rng(seed)
    y = rng.integers(3, size=n_rows)
    noise = rng.normal(size=(n_rows, 2))
    if dof:
        noise /= np.sqrt(rng.chisquare(dof, (n_rows, 1)) / dof)
    return 8 * np.eye(3, 2)[y] + noise, y


# A first sample starts past 24,576 rows, and a second past 196,608.
@pytest.mark.parametrize("n_rows", [24_576, 24_577, 196_608, 196_609])
def test_nothing_changes_where_a_sample_starts(n_rows):
    X, y = three(n_rows)
    assert ari(y, fit(X).labels_) > 0.99
    X, y = three(n_rows, dof=2.5)
    assert ari(y, fit(X, n_components=3).labels_) > 0.88


@pytest.mark.parametrize("n_rows", [30_000, 30_001])
def test_nothing_changes_where_the_sample_of_a_limit_starts(n_rows):
    X = np.random.default_rng(0).normal(size=(n_rows, 2))
    y = np.arange(n_rows) % 25
    X += 7 * np.column_stack(np.divmod(y, 5))
    assert ari(y, fit(X, max_leaf_nodes=25).labels_) > 0.99


@pytest.mark.parametrize("seed", range(3))
def test_heavy_tails_do_not_become_a_group(seed):
    y = np.arange(1500) % 2
    X = np.random.default_rng(seed).standard_t(3, (1500, 4))
    X[:, 0] += 6 * y
    assert ari(y, fit(X, n_components=2).labels_) > 0.8


@pytest.mark.parametrize("seed", range(3))
def test_a_tight_cluster_inside_a_wide_one(seed):
    X = np.random.default_rng(seed).normal(size=(3150, 2))
    X[:150] = 0.08 * X[:150] + [-0.5, 1]
    assert ari(np.arange(3150) < 150, fit(X).labels_) > 0.75


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("n_rows", "n_columns"), [(500, 20), (1000, 5), (600, 60)])
def test_twenty_far_blobs_get_twenty_leaves(n_rows, n_columns, seed):
    X, y = make_blobs(
        n_rows, n_columns, centers=20, center_box=(-40, 40), random_state=seed
    )
    assert ari(y, fit(X).labels_) == 1


def test_a_grid_of_tiny_groups_is_seldom_taken_for_lines():
    y = np.arange(300) % 30
    rngs = map(np.random.default_rng, range(6))
    scores = [
        ari(y, fit(rng.normal(20 * np.c_[y % 6, y // 6])).labels_) for rng in rngs
    ]
    assert np.median(scores) == 1


def test_the_default_limit_is_a_limit_like_any_other():
    X, _ = three(3000, dof=3)
    assert_allclose(fit(X).means_, fit(X, max_leaf_nodes=1000).means_, rtol=0)


@pytest.mark.parametrize("seed", range(12))
def test_no_leaf_is_empty_on_coarse_and_repeated_values(seed):
    rng = np.random.default_rng(seed)
    n_rows = int(10 ** rng.uniform(1.5, 3.5))
    X = (rng.standard_t(2, (n_rows, rng.integers(1, 7))) * rng.uniform(0.5, 9)).round()
    X[rng.random(n_rows) < 0.3, 0] = 0
    model = fit(X, split_penalty=10 ** rng.uniform(-2, 0))
    assert model.weights_.min() * n_rows > 2
    assert np.linalg.eigvalsh(model.covariances_).min() > 0


def test_the_zeros_of_an_amount_are_not_a_given_group():
    X, y = three(900)
    rng = np.random.default_rng(1)
    amounts = rng.lognormal(size=900) * (rng.random(900) < 0.6)
    assert ari(y, fit(np.c_[X, amounts], n_components=3).labels_) > 0.98


def test_a_small_far_group_that_the_sample_misses_is_a_given_group():
    X = np.random.default_rng(0).normal(size=(120_000, 2))
    X[:6] += 15
    assert np.bincount(fit(X, n_components=2).labels_).tolist() == [119_994, 6]


@pytest.mark.parametrize("has_gaps", [False, True])
def test_the_student_e_step_matches_scipy(has_gaps):
    X, _ = three(300, dof=3)
    if has_gaps:
        X[::3, 1] = np.nan
    scale = np.array([[1.5, 0.6], [0.6, 1]])
    leaves = Gaussians(np.array([0.4, 0.6]), np.eye(2) * 3, np.array([scale] * 2))
    joint = np.empty((2, len(X)))
    precisions = np.empty(joint.shape)
    for k, i in np.ndindex(joint.shape):
        seen = ~np.isnan(X[i])
        gap, inner = (X[i] - leaves.means[k])[seen], scale[seen][:, seen]
        joint[k, i] = np.log(leaves.weights[k]) + multivariate_t(None, inner, 5).logpdf(
            gap
        )
        precisions[k, i] = (5 + seen.sum()) / (5 + gap @ np.linalg.solve(inner, gap))
    factors = factorize(Whitened.of(leaves), np.zeros(2), dof=5)
    floors = np.full(300, -1e9)
    step = e_step(X, np.ones(300), floors, factors, partners=np.empty((2, 0), int))
    shares = softmax(joint, axis=0)
    assert step.log_likelihood == pytest.approx(logsumexp(joint, axis=0).sum(), 1e-4)
    assert_allclose(step.statistics.moments[:, 0, 0], shares.sum(axis=1), 1e-4)
    weights = shares * precisions
    means = step.statistics.moments[:, 0, 1] / step.statistics.moments[:, 0, 0]
    assert_allclose(means, weights @ X[:, 0] / weights.sum(axis=1), atol=1e-3)


def test_a_column_that_is_nearly_all_gaps_keeps_its_spread():
    X = np.random.default_rng(0).normal(size=(60, 3))
    X[4:, 2] = np.nan
    model = fit(X, n_components=6, tol=1e-7, max_iter=500)
    assert model.covariances_[:, 2, 2].max() < 10


def test_a_penalty_is_refused_where_it_would_be_ignored():
    X, _ = three(90)
    with pytest.raises(ValueError, match=r"split_penalty.*n_components"):
        fit(X, n_components=3, split_penalty=10)
    with pytest.raises(ValueError, match="refine=True"):
        MGMMTree(refine=False).partial_fit(X)


def test_too_many_columns_are_refused_before_a_copy():
    X = np.zeros((500, 4000), np.uint8)
    tracemalloc.start()
    with pytest.raises(ValueError, match="4,000 columns"):
        fit(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes


def test_passing_over_a_stream_again_adds_no_leaves():
    X, _ = three(240)
    model = fit(X)
    for _ in range(4):
        assert model.partial_fit(X).n_components_ == 3


def test_merged_leaves_have_covariances_of_their_own():
    X = (
        np.random.default_rng(0).normal(size=(800, 4))
        + 20 * np.eye(4)[np.arange(800) % 4]
    )
    model = fit(X, covariance_type="tied").cut(max_leaf_nodes=2)
    assert (model.bic(X) - model.aic(X)) / (np.log(800) - 2) == pytest.approx(29)


def test_each_imputation_is_drawn_afresh():
    X, _ = three(300)
    X[::4, 1] = np.nan
    model = fit(X)
    first, second = (model.impute(X, draw=True) for _ in range(2))
    assert (first != second)[::4, 1].all()
    assert_allclose(*(model.impute(X, draw=True, random_state=1) for _ in range(2)))


def test_a_measurement_error_beyond_the_range_makes_no_outliers():
    model = fit(three(90)[0], measurement_variance=1e9)
    assert model.outlier_weight_ == 0
