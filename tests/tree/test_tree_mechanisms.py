"""Tables on which one step of the search decides, and those steps by themselves."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import multivariate_normal
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score as ari

from sklearn_mgmm import MGMMTree
from sklearn_mgmm._table._schema import Schema
from sklearn_mgmm.tree._fitting import prepare
from sklearn_mgmm.tree._settings import read_settings


def fit(X, **parameters):
    return MGMMTree(random_state=0, **parameters).fit(X)


def mean_ari(make, n_tables, **parameters):
    """Score the labels of several tables, with their number of groups given."""
    tables = [make(np.random.default_rng(seed)) for seed in range(n_tables)]
    return np.mean(
        [
            ari(y, fit(X, n_components=y.max() + 1, **parameters).labels_)
            for X, y in tables
        ]
    )


def prepared(X, **parameters):
    """Return the sorted, standardised table, and the settings of a fit."""
    model = MGMMTree(random_state=0, **parameters)
    settings = read_settings(model.get_params(), Schema.of(X, None))
    return prepare(X, np.ones(len(X)), settings).table, settings


def test_a_split_finds_a_small_shift_in_many_columns():
    """Only the start across the principal axis does."""

    def make(rng):
        y = np.arange(600) % 2
        return rng.normal(y[:, None], 1, (600, 30)), y

    assert mean_ari(make, 4, refine=False) > 0.9


def test_a_split_finds_one_bimodal_column_among_correlated_ones():
    def make(rng):
        y, X = np.arange(600) % 2, rng.normal(size=(600, 10))
        X[:, 1:] += 3 * rng.normal(size=(600, 1))
        X[:, 0] += 8 * y
        return X, y

    assert mean_ari(make, 4, refine=False) > 0.9


def test_a_split_finds_a_tight_core_at_the_centre():
    def make(rng):
        y = (rng.random(600) < 0.1).astype(int)
        return rng.normal(size=(600, 6)) * np.where(y, 0.2, 1)[:, None], y

    assert mean_ari(make, 12, refine=False) > 0.7


def test_unrefined_leaves_that_overlap_keep_their_tails():
    """Their labels are drawn. Crisp ones would cut off a tail of each."""
    X = np.random.default_rng(0).normal(2.5 * (np.arange(20_000) % 2))[:, None]
    model = fit(X, n_components=2, refine=False)
    assert model.covariances_.mean() == pytest.approx(1, abs=0.1)


def test_many_small_groups_in_many_columns_are_found():
    def make(rng):
        seed = rng.integers(99)
        return make_blobs(200, 40, centers=10, cluster_std=4, random_state=seed)

    assert mean_ari(make, 4) > 0.86


def test_groups_are_found_beneath_strong_common_factors():
    def make(rng):
        y = np.arange(100) % 4
        X = 10 * np.eye(4, 8)[y] + rng.normal(size=(100, 8))
        return X + 10 * rng.normal(size=(100, 3)) @ rng.normal(size=(3, 8)), y

    assert mean_ari(make, 6) > 0.87


def test_unequal_groups_along_one_of_many_columns_are_found():
    def make(rng):
        shares = np.geomspace(1, 10, 6)
        y, X = rng.choice(6, 400, p=shares / shares.sum()), rng.normal(size=(400, 12))
        X[:, 0] += 8 * y
        return X, y

    assert mean_ari(make, 6) > 0.7


def test_groups_with_heavy_tails_are_not_cut_into_a_core_and_a_rim():
    """This takes Student-t leaves in the search."""

    def make(rng):
        y = np.arange(400) % 2
        X = rng.normal(size=(400, 8)) / np.sqrt(rng.chisquare(3, (400, 1)) / 3)
        X[:, 0] += 5 * y
        return X, y

    assert mean_ari(make, 4) > 0.55


def test_groups_are_not_cut_along_the_zeros_of_an_amount():
    def make(rng):
        y = np.arange(600) % 3
        X = 6 * np.eye(3, 2)[y] + rng.normal(size=(600, 2))
        return np.c_[X, (rng.random(600) < 0.5) * rng.lognormal(size=600)], y

    assert mean_ari(make, 3) > 0.95


@pytest.mark.parametrize("seed", range(3))
def test_many_rows_do_not_buy_a_leaf_with_a_minute_gain_each(seed):
    X = np.random.default_rng(seed).standard_t(25, (60_000, 1))
    assert fit(X).n_components_ == 1


@pytest.mark.parametrize("seed", range(3))
def test_correlations_are_learnt_from_hardly_more_rows_than_columns(seed):
    rng = np.random.default_rng(seed)
    loadings = 2 * rng.normal(size=20)
    X = np.outer(rng.normal(size=1030), loadings) + rng.normal(size=(1030, 20))
    best = multivariate_normal(cov=np.outer(loadings, loadings) + np.eye(20))
    one = fit(X[:30], n_components=1)
    assert one.score(X[30:]) > best.logpdf(X[30:]).mean() - 4.8


def test_a_leaf_that_bridges_two_clusters_is_deleted_and_not_merged():
    rng = np.random.default_rng(0)
    table, settings = prepared(rng.normal(6 * (np.arange(2000) % 2))[:, None])
    z = table.Z[:, 0]
    sides = (z > z.mean()).astype(np.intp)
    labels = np.where(rng.random(2000) < 0.3, 2, sides)
    search = settings.search(2000)
    refiner = search.refiner
    start = refiner.start(table, table.by_label(table.Z, labels))
    variances = search._trim(refiner.em(start, 1)).leaves.covariances.ravel()
    assert_allclose(variances, [z[sides == side].var() for side in (0, 1)], rtol=0.3)


def test_sharpening_leaves_no_catch_all():
    rng = np.random.default_rng(0)
    table, settings = prepared(rng.random((3000, 1)))
    thirds = np.digitize(table.Z[:, 0], np.quantile(table.Z, [1 / 3, 2 / 3]))
    labels = np.where(rng.random(3000) < 0.5, 1, thirds)
    refiner = settings.search(3000).refiner
    start = refiner.start(table, table.by_label(table.Z, labels))
    wide = start.leaves.covariances.max()
    compact = refiner.sharpen(start, 8).leaves.covariances.max()
    assert compact < 0.5 * wide


@pytest.mark.parametrize("seed", range(3))
def test_two_rare_clusters_that_the_first_sample_misses_each_get_a_leaf(seed):
    rng = np.random.default_rng(seed)
    groups = [
        rng.normal(mean, 1, (n, 2)) for mean, n in [(0, 10**5), (9, 12), (-9, 12)]
    ]
    labels = MGMMTree(random_state=seed).fit_predict(np.vstack(groups))
    assert np.bincount(labels).tolist() == [12, 10**5, 12]


def test_two_overlapping_groups_with_heavy_tails_are_usually_found():
    truth = np.arange(2000) % 2
    shares = []
    for seed in range(8):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(2000, 4)) / np.sqrt(rng.chisquare(3, (2000, 1)) / 3)
        X[:, 0] += 4 * truth
        labels = MGMMTree(n_components=2, random_state=seed).fit_predict(X)
        shares.append(np.mean(labels == truth))
    assert np.quantile(shares, 0.25) > 0.9
