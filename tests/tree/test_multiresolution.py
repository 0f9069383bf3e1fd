"""The coarser levels of the tree back its leaves."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.integrate import cumulative_trapezoid
from scipy.stats import kstest
from sklearn.datasets import make_blobs

from sklearn_mgmm import MGMMTree

CENTRES = [[-9, -4], [-6, -8], [-4, -2], [-2, 4], [0, 0], [3, 7], [8, 1]]
X = make_blobs(420, centers=CENTRES, cluster_std=0.2, random_state=1)[0]


def fit(X, **parameters):
    return MGMMTree(random_state=0, **parameters).fit(X)


def test_the_density_mixes_the_leaves_with_the_cuts():
    leaves = fit(X, backoff=0)
    cuts = [leaves.cut(max_leaf_nodes=k) for k in (1, 2, 4)]
    coarse = np.mean([np.exp(cut.score_samples(X + 0.5)) for cut in cuts], axis=0)
    expected = 0.7 * np.exp(leaves.score_samples(X + 0.5)) + 0.3 * coarse
    model = fit(X, backoff=0.3)
    assert_allclose(np.exp(model.score_samples(X + 0.5)), expected)
    assert_array_equal(model.predict_proba(X), leaves.predict_proba(X))


def test_the_usual_backoff_is_three_rows_a_leaf():
    assert fit(X).backoff_ == pytest.approx(3 * 7 / 420)
    assert fit(X[:9], n_components=3).backoff_ == 0.5


@pytest.mark.parametrize("backoff", ["auto", 0.6, 1])
def test_samples_follow_the_scores_which_integrate_to_one(backoff):
    model = fit(np.append(X[:90, 0], 1e3)[:, None], backoff=backoff)
    assert model.outlier_weight_ > 0
    grid = 5 * np.tan(np.linspace(-1, 1, 40_001)[1:-1] * np.pi / 2)
    density = np.exp(model.score_samples(grid[:, None]))
    below = cumulative_trapezoid(density, grid, initial=0)
    assert below[-1] == pytest.approx(1, abs=1e-3)
    drawn = model.sample(100_000)[0][:, 0]
    assert kstest(drawn, lambda x: np.interp(x, grid, below)).pvalue > 0.01


def test_new_subjects_are_not_judged_by_the_leaves_of_others():
    rng = np.random.default_rng(0)
    readings = rng.normal(size=(80, 8)).repeat(4, axis=0)
    readings += 0.05 * rng.normal(size=readings.shape)
    new = rng.normal(size=(300, 8))
    one = fit(readings, n_components=1).score(new)
    assert fit(readings).score(new) > one - 3
    assert fit(readings, n_components=60).score(new) > one - 3
    assert fit(readings, n_components=60, backoff=0).score(new) < one - 30


def test_a_refit_is_not_answered_by_the_model_before():
    model = fit(X)
    before = model.score(X)
    assert model.fit(X + 100).score(X + 100) == pytest.approx(before, abs=0.01)
