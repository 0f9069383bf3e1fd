"""What real tables bring: many columns, weights, rounding, flags and outliers."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from skimage import color, data
from sklearn import datasets
from sklearn.metrics import adjusted_rand_score as ari

from sklearn_mgmm import MGMMTree

IRIS = datasets.load_iris().data


def fit(X, weights=None, seed=0, **parameters):
    return MGMMTree(random_state=seed, **parameters).fit(X, sample_weight=weights)


def blobs(n_rows=900, n_columns=3, k=3, seed=1):
    rng = np.random.default_rng(seed)
    y = np.arange(n_rows) % k
    centers = 12.0 * np.array([rng.permutation(k) for _ in range(n_columns)]).T
    return centers[y] + rng.normal(size=(n_rows, n_columns)), y


@pytest.mark.parametrize(
    ("n_rows", "n_columns", "k"), [(60, 30, 2), (240, 24, 4), (900, 90, 6)]
)
def test_far_clusters_are_found_in_any_number_of_columns(n_rows, n_columns, k):
    X, y = blobs(n_rows, n_columns, k)
    assert ari(y, fit(X).labels_) == 1


@pytest.mark.parametrize("shape", [(10, 40), (50, 25), (300, 20), (25, 2)])
def test_noise_in_any_number_of_columns_is_one_leaf(shape):
    assert fit(np.random.default_rng(0).normal(size=shape)).n_components_ == 1


@pytest.mark.parametrize(
    ("load", "k", "least"),
    [
        (datasets.load_iris, None, 0.8),
        (datasets.load_iris, 3, 0.9),
        (datasets.load_wine, None, 0.7),
        (datasets.load_wine, 3, 0.9),
        (datasets.load_breast_cancer, 2, 0.7),
    ],
)
def test_the_classes_of_classic_tables_are_found(load, k, least):
    X, y = load(return_X_y=True)
    assert ari(y, fit(X, n_components=k).labels_) > least


def test_the_search_looks_past_a_split_that_does_not_pay():
    rng, y = np.random.default_rng(0), np.arange(800) % 4
    X = np.c_[rng.normal(0, 40, 800), rng.normal(6 * y)] @ [[2, 1], [-1, 2]]
    assert {fit(X, seed=seed).n_components_ for seed in range(5)} == {4}
    centers = 5 * np.indices((8, 8)).reshape(2, -1).T.repeat(60, axis=0)
    grid = centers + rng.normal(size=centers.shape)
    assert fit(grid, refine=False).n_components_ < 40
    assert fit(grid).n_components_ == 64


@pytest.mark.parametrize("factor", [1e-9, 7, 1e6])
def test_only_the_ratios_of_weights_matter_for_measurements(factor):
    X, y = blobs()
    weights = np.random.default_rng(0).lognormal(size=len(X))
    model = fit(X, factor * weights)
    assert ari(y, model.labels_) == 1
    assert_allclose(model.covariances_, fit(X, weights).covariances_, atol=1e-9)


@pytest.mark.parametrize(("n_columns", "step"), [(1, 0.1), (2, 0.1), (2, 0.5)])
@pytest.mark.parametrize("factor", [1e-3, 1, 1000])
def test_survey_weights_on_rounded_rows_are_not_counts(n_columns, step, factor):
    X, y = blobs(2400, n_columns)
    weights = factor * np.random.default_rng(0).uniform(0.1, 2, len(X))
    for given in (weights, np.ceil(weights)):
        assert ari(y, fit(np.rint(X / step), given).labels_) == 1


@pytest.mark.parametrize("X", [blobs(n_columns=1)[0], IRIS, IRIS[:, 2:]])
def test_repeating_a_table_changes_nothing(X):
    assert_allclose(fit(np.tile(X, (12, 1))).means_, fit(X).means_)


def test_a_common_row_does_not_discount_the_others():
    X, y = blobs()
    labels = fit(np.vstack([X, np.full((2000, 3), -20)])).labels_
    assert ari(np.append(y, [3] * 2000), labels) == 1


def test_a_histogram_is_evidence_for_a_faint_mode():
    levels = np.arange(40.0)
    shape = np.exp(-((levels - 14) ** 2) / 32) + 0.04 * np.exp(
        -((levels - 28) ** 2) / 8
    )
    sizes = [fit(levels[:, None], np.rint(n * shape)).n_components_ for n in (3, 3000)]
    assert sizes == [1, 2]


@pytest.mark.parametrize("convert", [np.asarray, color.rgb2lab])
@pytest.mark.parametrize("photo", [data.coffee, data.rocket])
def test_pixels_are_counts_in_any_colour_space(convert, photo):
    X = convert(photo()[::2, ::2]).reshape(-1, 3)
    assert fit(X, max_leaf_nodes=2)._summary.unit == 1


@pytest.mark.parametrize(
    "levels", [[[3], [4]], [[0], [50], [200]], [[0, 0], [0, 9], [9, 0], [9, 9]]]
)
def test_exact_levels_are_leaves(levels):
    model = fit(np.repeat(levels, 500, axis=0))
    assert_allclose(np.unique(model.means_.round(), axis=0), levels)


def test_fine_structure_in_a_wide_column_is_kept():
    rng = np.random.default_rng(0)
    start = rng.uniform(0, 1e7, 2000).round()
    model = fit(np.c_[start, start + rng.normal(500, 60, 2000).round()])
    assert np.diff(model.sample(4000)[0]).std() == pytest.approx(60, rel=0.1)


@pytest.mark.parametrize("share", [0.003, 0.01, 0.5])
@pytest.mark.parametrize("seed", range(3))
def test_a_flag_keeps_its_effect(share, seed):
    rng = np.random.default_rng(seed)
    flag = rng.random(4000) < share
    y = 0.08 * flag / flag.std() + rng.normal(size=4000)  # five standard errors
    model = fit(np.c_[flag, y])
    effect = np.diff(model.regress([[0], [1]], [0], [1]).ravel())
    assert_allclose(effect, y[flag].mean() - y[~flag].mean(), rtol=0.15)
    assert model.outlier_weight_ == 0


@pytest.mark.parametrize("k", [None, 3])
@pytest.mark.parametrize(
    ("n_flags", "share"), [(1, 0.1), (3, 0.1), (2, 0.5), (10, 0.5), (6, 0.1), (20, 0.3)]
)
def test_irrelevant_flags_leave_clear_clusters_alone(n_flags, share, k):
    X, y = blobs(n_columns=2)
    flags = np.random.default_rng(0).random((len(X), n_flags)) < share
    assert ari(y, fit(np.c_[X, flags], n_components=k).labels_) == 1


@pytest.mark.parametrize("n_levels", [2, 4, 9])
def test_irrelevant_dummy_columns_leave_clear_clusters_alone(n_levels):
    X, y = blobs(1500, 2)
    dummies = np.eye(n_levels)[np.random.default_rng(0).integers(n_levels, size=1500)]
    assert ari(y, fit(np.c_[X, dummies]).labels_) == 1


def test_flags_that_agree_make_clusters():
    rng, y = np.random.default_rng(0), np.arange(900) % 3
    flags = (y[:, None] == np.arange(24) % 3) ^ (rng.random((900, 24)) < 0.05)
    assert ari(y, fit(np.c_[flags, rng.normal(size=900)]).labels_) > 0.98


@pytest.mark.parametrize("seed", range(4))
def test_a_handful_of_rows_gets_every_label_asked_for(seed):
    X = [[1, 2], [1, 4], [1, 0], [10, 2], [10, 4], [10, 0]]
    assert list(fit(X, seed=seed, n_components=2).labels_) == [0, 0, 0, 1, 1, 1]
    X = np.random.default_rng(seed).integers(9, size=(12, 2))
    for k in range(2, 7):
        assert len(set(fit(X, n_components=k).labels_)) == k


@pytest.mark.parametrize("k", [None, 3])
@pytest.mark.parametrize("value", [80, -9999, 2**31 - 1, -3.4e38])
def test_an_outlier_disturbs_no_leaf_and_scores_lowest(value, k):
    X, _ = blobs()
    clean, X[5, 1] = fit(np.delete(X, 5, axis=0), n_components=k), value
    model = fit(X, n_components=k)
    assert_allclose(model.covariances_, clean.covariances_, atol=0.01)
    assert model.outlier_weight_ == pytest.approx(1 / 900)
    assert model.score_samples(X).argmin() == 5


@pytest.mark.parametrize("value", [-999, 2**31 - 1])
def test_a_common_sentinel_leaves_the_other_rows_their_clusters(value):
    X, y = blobs()
    X[:90, 0] = value
    assert ari(y[90:], fit(X).labels_[90:]) == 1


def test_the_density_with_outliers_integrates_to_one():
    X = np.append(np.random.default_rng(0).normal(size=50), 1e4)[:, None]
    model, angles = fit(X), np.linspace(-1, 1, 20_001)[1:-1] * np.pi / 2
    density = np.exp(model.score_samples(np.tan(angles)[:, None])) / np.cos(angles) ** 2
    assert model.outlier_weight_ > 0.01
    assert density.sum() * np.pi / 20_000 == pytest.approx(1, abs=1e-4)


def test_a_row_that_leaves_a_constant_scores_low():
    X = np.insert(blobs()[0], 1, 0.1, axis=1)
    model, moved = fit(X), X.copy()
    moved[:, 1] = 1
    assert (model.score_samples(moved) < model.score_samples(X).min()).all()
    assert_array_equal(model.predict(moved), model.labels_)
    assert model.score(X.astype(np.float32)) == pytest.approx(model.score(X), abs=1e-4)


def test_a_small_far_cluster_among_many_rows_is_a_leaf():
    X = np.random.default_rng(0).normal(size=(200_000, 2))
    X[:20] += 12
    assert_array_equal(np.bincount(fit(X).labels_), [199_980, 20])


def test_a_column_that_others_determine_changes_no_label():
    X, y = blobs(6000)
    assert ari(y, fit(np.c_[X, X.sum(axis=1), X[:, 0]]).labels_) == 1


@pytest.mark.parametrize("n_rows", [600, 30_000])
def test_a_lightly_weighted_stratum_keeps_its_clusters(n_rows):
    X, y = blobs(n_rows)
    model = fit(X, np.where(y == 0, 100.0, 1.0))
    assert ari(y, model.labels_) > 0.99
    assert_allclose(np.sort(model.weights_), np.array([1, 1, 100]) / 102, rtol=0.01)


def test_a_few_heavy_survey_weights_make_no_leaves():
    rng = np.random.default_rng(0)
    tables = rng.normal(size=(5, 5000, 3))
    sizes = [fit(X, rng.lognormal(0, 1.5, len(X))).n_components_ for X in tables]
    assert np.median(sizes) == 1


def test_a_histogram_with_a_comb_is_fitted_nearly_to_its_entropy():
    X = data.moon().reshape(-1, 1)
    shares = np.unique(X, return_counts=True)[1] / len(X)
    assert fit(X).score(X) > shares @ np.log(shares) - 0.04
