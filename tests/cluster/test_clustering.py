from itertools import pairwise

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.cluster.hierarchy import is_valid_linkage, linkage
from scipy.spatial.distance import squareform
from scipy.stats import norm
from sklearn.datasets import (
    load_digits,
    load_iris,
    make_blobs,
    make_circles,
    make_moons,
)
from sklearn.metrics import adjusted_rand_score as ari
from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    parametrize_with_checks,
)

from sklearn_mgmm import MGMMClustering
from sklearn_mgmm.cluster._linkage import link_leaves
from sklearn_mgmm.cluster._valleys import valley_score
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
    fits = [MGMMClustering(random_state=seed).fit_predict(X) for seed in range(3)]
    assert np.median([np.bincount(labels).max() for labels in fits]) > 0.98 * len(X)


def test_a_few_overlapping_gaussians_are_clusters():
    X, y = load_iris(return_X_y=True)
    assert ari(y, fit(X).labels_) > 0.85


def test_the_steps_of_a_rounded_column_are_not_gaps():
    X = np.random.default_rng(0).uniform(0, [25, 1], (12000, 2))
    assert fit(np.c_[np.floor(X[:, 0]), X[:, 1]]).n_clusters_ == 1


def test_a_valley_is_scored_by_the_counts_that_the_density_gives():
    places = norm.ppf(np.linspace(0, 1, 20_001)[1:-1], scale=0.15)
    both = np.append(places, places + 1)
    windows = norm.cdf([[0.2, -0.2], [0.7, 0.3]], scale=0.15) @ [1, -1]
    peak, trough = len(places) * windows * [1, 2]
    expected = np.sqrt(peak) - np.sqrt(trough)
    assert valley_score(both, np.ones(len(both))) == pytest.approx(expected, 0.01)
    assert valley_score(places + 0.5, np.ones(len(places))) == 0


def test_at_equal_degrees_paris_is_the_average_linkage_of_the_links():
    between = np.random.default_rng(0).random(12 * 11 // 2)
    links = squareform(between)
    found = link_leaves(
        links, np.full(12, 20.0), np.zeros((12, 12)), np.full((12, 12), 1e9)
    )
    expected = linkage(1 - between, "average")
    assert_array_equal(np.sort(found.children), expected[:, :2])
    assert_allclose(found.distances, 20 / 12 / (1 - expected[:, 2]))


def test_small_clouds_with_one_peak_are_seldom_split():
    rng = np.random.default_rng(0)
    clouds = [*rng.random((10, 100, 2)), *rng.lognormal(0, 0.7, (10, 100, 2))]
    assert sum(fit(X).n_clusters_ > 1 for X in clouds) <= 3
    assert fit(rng.poisson(1, (2000, 3))).n_clusters_ == 1


def test_repeated_readings_of_a_subject_are_no_cluster():
    X, y = make_blobs(90, centers=[[0, 0], [8, 0], [0, 8]], random_state=0)
    readings = np.random.default_rng(0).normal(X.repeat(10, axis=0), 0.01)
    assert ari(y.repeat(10), fit(readings).labels_) > 0.95


def test_a_flag_that_shifts_the_measurements_does_not_halve_the_clusters():
    rng = np.random.default_rng(0)
    y = np.arange(360) % 3
    sex = rng.integers(2, size=360)
    X = rng.normal(7 * np.eye(4)[y] + sex[:, None])
    assert ari(y, fit(np.c_[X, sex, 1 - sex]).labels_) > 0.95


def test_a_rare_cluster_outlasts_the_sample():
    X, _ = make_blobs([50_000, 50_000, 40], 3, random_state=1, center_box=(-30, 30))
    assert sorted(fit(X).cluster_sizes_) == [40, 50_000, 50_000]


def test_a_grid_of_small_clusters_is_not_joined():
    y = np.arange(6400) % 64
    X = np.random.default_rng(0).normal(5 * np.c_[y // 8, y % 8])
    fits = [MGMMClustering(random_state=seed).fit(X) for seed in range(3)]
    assert np.median([model.n_clusters_ for model in fits]) == 64


@pytest.mark.parametrize("n_columns", [50, 51, 128, 129, 400])
def test_groups_in_two_of_many_columns_are_found_in_any_units(n_columns):
    rng, y = np.random.default_rng(0), np.arange(900) % 3
    X = rng.normal(8 * np.eye(3, n_columns)[y]) * rng.lognormal(0, 2, n_columns)
    assert ari(y, fit(X).labels_) > 0.95


def test_groups_smaller_than_a_neighbourhood_are_clusters():
    y = np.arange(300) % 30
    assert (
        ari(y, fit(np.random.default_rng(0).normal(20 * np.c_[y % 6, y // 6])).labels_)
        > 0.95
    )


@pytest.mark.parametrize("seed", range(3))
def test_amounts_that_are_often_zero_make_no_clusters(seed):
    rng, y = np.random.default_rng(seed), np.arange(900) % 3
    amounts = (rng.random((900, 3)) < 0.5) * rng.gamma(2, 1, (900, 3))
    assert ari(y, fit(np.c_[rng.normal(10 * np.eye(3)[y]), amounts]).labels_) > 0.95


@pytest.mark.parametrize("k", [3, 5])
def test_no_cluster_is_empty_beside_rare_flags(k):
    rng = np.random.default_rng(0)
    X = np.c_[rng.normal(size=300), rng.random((300, 3)) < 0.1]
    assert fit(X, k=k).cluster_sizes_.min() > 0


@pytest.mark.parametrize("n_numeric", [0, 2, 140])
def test_categories_make_clusters_and_describe_them(n_numeric):
    rng, y = np.random.default_rng(0), np.arange(600) % 3
    answers = np.where(
        rng.random((600, 8)) < 0.05, rng.integers(3, size=(600, 8)), y[:, None]
    )
    frame = pd.DataFrame(np.array(list("abc"))[answers]).add_prefix("q")
    frame = frame.mask(rng.random(frame.shape) < 0.03)
    frame = frame.join(pd.DataFrame(rng.normal(size=(600, n_numeric))).add_prefix("x"))
    model = fit(frame)
    assert ari(y, model.labels_) > 0.98
    assert_array_equal(model.predict(frame), model.labels_)
    assert_array_equal(model.cluster_centers_[model.labels_[:3], 0], [0, 1, 2])
    name, shares = model.export_text(max_features=1).splitlines()[1].strip().split(": ")
    inside = frame[name][model.labels_ == 0].value_counts(normalize=True)
    assert shares.startswith(f"{inside.index[0]} {inside.iloc[0]:.0%}, against ")


def test_a_wide_constant_table_is_one_cluster():
    assert fit(np.ones((20, 300))).n_clusters_ == 1


def test_digits_are_clustered_as_they_are():
    X, y = load_digits(return_X_y=True)
    assert ari(y, fit(X).labels_) > 0.5
    assert ari(y, fit(X, k=10).labels_) > 0.5


@pytest.fixture(scope="module")
def embeddings():
    rng = np.random.default_rng(0)
    y = np.arange(600) % 5
    X = rng.normal(0.3 * rng.normal(size=(5, 1536))[y]).astype(np.float32)
    return X, y


@pytest.mark.parametrize("missing", [0, 0.2])
def test_embeddings_are_taken_as_they_are(embeddings, missing):
    X, y = embeddings
    X = np.where(np.random.default_rng(1).random(X.shape) < missing, np.nan, X)
    model = fit(X[:500])
    assert ari(y, model.predict(X)) == 1
    expected = [np.nanmean(X[:500][model.labels_ == k], axis=0) for k in range(5)]
    assert_allclose(model.cluster_centers_, expected, atol=1e-5)


def test_embeddings_may_be_on_dask(embeddings):
    X, y = embeddings
    model = MGMMClustering(random_state=0)
    labels = model.fit_predict(da.from_array(X, chunks=(250, 1000))).compute()
    assert ari(y, labels) == 1
    assert_array_equal(model.cluster_sizes_, [120] * 5)


def test_too_many_columns_are_refused_before_a_copy():
    with pytest.raises(ValueError, match="limit is 4,096"):
        fit(np.broadcast_to(np.int8(0), (10**8, 4097)))


def test_sizes_and_centres_are_those_of_the_weighted_labels():
    weights = np.arange(1200) % 4
    model = fit(MOONS + 1e9, weights)
    assert_allclose(model.cluster_sizes_, np.bincount(model.labels_, weights))
    for label, center in enumerate(model.cluster_centers_):
        mean = np.average(MOONS, axis=0, weights=weights * (model.labels_ == label))
        assert_allclose(center - 1e9, mean, atol=1e-5)
    assert_allclose(model.cut(1).cluster_sizes_, [weights.sum()])


def test_the_text_names_the_columns_that_differ_in_their_units():
    sides = np.tile([-1.0, 1.0], 50)
    year = np.append(1990 + sides, 2020 + 2 * sides) + np.linspace(0, 1e-3, 200)
    noise = np.random.default_rng(0).normal(size=200)
    frame = pd.DataFrame({"noise": noise, "constant": 7.0, "year": year})
    model = fit(frame, k=2)
    first = model.labels_[0]
    lines = model.export_text(max_features=1, digits=2).splitlines()
    assert lines[2 * first] == f"Cluster {first}: size 100 (50.0%)"
    assert lines[2 * first + 1] == "    year: 1990 ± 1, against 2020 ± 2"
    assert "constant" not in model.export_text()
    assert model.cut(1).export_text() == "Cluster 0: size 200 (100.0%)"


def test_every_route_to_the_labels_agrees(model):
    proba = model.predict_proba(MOONS)
    assert ari(SIDES, model.labels_) == 1
    assert_array_equal(model.predict(MOONS), model.labels_)
    assert_array_equal(proba.argmax(axis=1), model.labels_)
    assert_allclose(proba.sum(axis=1), 1)
    leaves = model.estimator_.labels_
    assert_array_equal(model.leaf_clusters_[leaves], model.labels_)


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
    sums = np.random.default_rng(0).normal(MOONS.sum(axis=1), 0.08)
    frame = pd.DataFrame(np.c_[MOONS, sums])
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
