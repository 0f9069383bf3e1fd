from itertools import pairwise

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.cluster.hierarchy import is_valid_linkage
from scipy.stats import norm
from sklearn.datasets import load_iris, make_circles, make_moons
from sklearn.metrics import adjusted_rand_score as ari
from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    parametrize_with_checks,
)

from sklearn_mgmm import MGMMClustering
from sklearn_mgmm.cluster._valleys import valley_depth
from sklearn_mgmm.plot import plot_dendrogram

MOONS, SIDES = make_moons(1200, noise=0.06, random_state=1)


def fit(X, weights=None, k=None):
    return MGMMClustering(k, random_state=0).fit(X, sample_weight=weights)


@pytest.fixture(scope="module")
def model():
    return fit(MOONS)


@parametrize_with_checks([MGMMClustering()])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_column_names_are_checked():
    check_dataframe_column_names_consistency("MGMMClustering", MGMMClustering())


def tables():
    rng, y = np.random.default_rng(0), np.arange(3000) % 3
    turns = 2 * np.pi * np.sqrt(rng.uniform(0.1, 1, 3000))
    spirals = turns * np.exp(1j * (turns + y * 2 * np.pi / 3))
    dummies = np.eye(4)[rng.integers(4, size=3000)]
    cells = np.arange(3600) % 36
    # Two combs, whose teeth interlock and end near the other's back.
    points = rng.uniform(0, [10, 20], (12000, 2))
    tooth = np.where(points[:, 1] % 2.2 < 0.8, points[:, 1] // 2.2 % 2, -1)
    left = (points[:, 0] < 2) | ((tooth == 0) & (points[:, 0] < 7))
    right = (points[:, 0] > 8) | ((tooth == 1) & (points[:, 0] > 3))
    return {
        "rings": make_circles(1500, noise=0.04, factor=0.5, random_state=1),
        "spirals": (rng.normal(np.c_[spirals.real, spirals.imag], 0.1), y),
        "heavy tails": (rng.standard_t(3, (3000, 4)) + 12 * np.eye(4)[y], y),
        "skewed": (rng.lognormal(0, 0.6, (3000, 3)) + 8 * np.eye(3)[y], y),
        "blocks": (rng.random((3000, 2)) + np.outer(y, [1.4, 0]), y),
        "exact curves": make_moons(6000, random_state=0),
        "dummy columns": (np.c_[rng.normal(10 * np.eye(3)[y]), dummies], y),
        "combs": (points[left | right], left[left | right]),
        "many blobs": (rng.normal(6 * np.c_[cells // 6, cells % 6]), cells),
    }


@pytest.mark.parametrize("name", tables())
def test_clusters_of_any_shape_are_found(name):
    X, y = tables()[name]
    fits = [MGMMClustering(random_state=seed).fit_predict(X) for seed in range(5)]
    assert np.median([ari(y, labels) for labels in fits]) > 0.95


@pytest.mark.parametrize("draw", ["standard_normal", "lognormal", "laplace", "uniform"])
@pytest.mark.parametrize("n_columns", [1, 2, 3])
def test_one_cluster_stays_one(draw, n_columns):
    X = getattr(np.random.default_rng(0), draw)(size=(3000, n_columns))
    assert np.bincount(fit(X).labels_).max() > 0.98 * len(X)


def test_a_few_overlapping_gaussians_are_clusters():
    X, y = load_iris(return_X_y=True)
    assert ari(y, fit(X).labels_) > 0.85


def test_the_steps_of_a_rounded_column_are_not_gaps():
    X = np.random.default_rng(0).uniform(0, [25, 1], (12000, 2))
    assert fit(np.c_[np.floor(X[:, 0]), X[:, 1]]).n_clusters_ == 1


def test_the_depth_of_a_valley_is_that_of_the_density():
    places = norm.ppf(np.linspace(0, 1, 200_001)[1:-1], scale=0.2)
    both, ones = np.append(places, places + 1), np.ones(2 * len(places))
    density = norm.pdf([[0, 0.5], [1, 0.5]], scale=0.2).sum(axis=0)
    depth = valley_depth(both, 100 * ones, 0.01)
    assert depth == pytest.approx(np.log(density[0] / density[1]), abs=0.02)
    assert valley_depth(both, ones / 5000, 0.01) == 0  # too few rows to tell


def test_every_route_to_the_labels_agrees(model):
    proba = model.predict_proba(MOONS)
    assert ari(SIDES, model.labels_) == 1
    assert_array_equal(model.predict(MOONS), model.labels_)
    assert_array_equal(proba.argmax(axis=1), model.labels_)
    first = model.estimator_.predict_proba(MOONS)[:, model.leaf_clusters_ == 0]
    assert_allclose(proba, np.c_[first.sum(axis=1), 1 - first.sum(axis=1)], atol=1e-12)


def test_cuts_are_nested_and_equal_a_fit(model):
    n_leaves = model.estimator_.n_components_
    cuts = [model.cut(k).leaf_clusters_ for k in range(1, n_leaves + 1)]
    for k, (coarse, fine) in enumerate(pairwise(cuts), start=2):
        assert len(set(zip(coarse, fine, strict=True))) == len(set(fine)) == k
    assert_array_equal(model.cut(4).predict(MOONS), fit(MOONS, k=4).labels_)
    assert_array_equal(cuts[1], model.leaf_clusters_)
    assert is_valid_linkage(
        np.c_[model.children_, model.distances_, [2] * (n_leaves - 1)]
    )
    with pytest.raises(ValueError, match="n_clusters"):
        model.cut(n_leaves + 1)


def test_more_clusters_than_leaves_can_be_asked_for():
    X = np.random.default_rng(0).normal(size=(300, 2))
    assert len(np.unique(fit(X, k=4).labels_)) == 4


def test_units_order_and_weights_change_nothing(model):
    other = fit(np.c_[MOONS[::-1] * [1e-6, 1e4] + 5, np.ones(1200)], np.full(1200, 40))
    assert_array_equal(other.labels_[::-1], model.labels_)
    kept = np.arange(1200) % 3
    assert_allclose(fit(MOONS, kept).distances_, fit(MOONS.repeat(kept, 0)).distances_)


def test_rows_may_have_gaps():
    frame = pd.DataFrame(np.c_[MOONS, MOONS.sum(axis=1) + np.sin(np.arange(1200)) / 9])
    frame.iloc[::9, 0] = frame.iloc[1::9, 1] = np.nan
    assert ari(SIDES, fit(frame).labels_) > 0.95


def test_a_dask_array_is_labelled_lazily(model):
    chunked = da.from_array(MOONS, chunks=(500, 2))
    lazy = MGMMClustering(random_state=0).fit_predict(chunked)
    assert_array_equal(lazy.compute(), model.labels_)
    assert_allclose(model.predict_proba(chunked).compute(), model.predict_proba(MOONS))


def test_the_dendrogram_has_a_colour_for_each_cluster(model):
    lines = plot_dendrogram(model).lines
    assert [max(line.get_ydata()) for line in lines] == list(model.distances_)
    assert len({str(line.get_color()) for line in lines[:-1]}) == 2
    assert lines[-1].get_color() == "0.6"
    assert not plot_dendrogram(fit(MOONS[:3])).lines
