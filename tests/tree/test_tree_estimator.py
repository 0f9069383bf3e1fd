import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp
from scipy.stats import multivariate_normal
from sklearn.datasets import make_blobs
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import GaussianMixture
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    parametrize_with_checks,
)

from sklearn_mgmm import ImageFeatures, MGMMTree
from sklearn_mgmm.datasets import make_phantom

X, truth = make_blobs(
    3000, centers=5, cluster_std=[0.3, 0.5, 0.4, 0.6, 0.3], random_state=0
)
X.flags.writeable = False


def fit(X, sample_weight=None, **parameters):
    return MGMMTree(random_state=0, **parameters).fit(X, sample_weight=sample_weight)


@pytest.fixture(scope="module")
def model():
    return fit(X, backoff=0)


@parametrize_with_checks([MGMMTree()])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_column_names_are_checked():
    check_dataframe_column_names_consistency("MGMMTree", MGMMTree())


def test_every_route_to_the_labels_agrees(model):
    assert adjusted_rand_score(truth, model.labels_) > 0.98
    assert_array_equal(model.predict(X), model.labels_)
    assert_array_equal(model.predict_proba(X).argmax(axis=1), model.labels_)
    assert_array_equal(MGMMTree(random_state=0).fit_predict(X), model.labels_)
    assert_array_equal(model.apply(X), model.tree_.leaves[model.labels_])
    assert_array_equal(model.predict(X[::-7]), model.labels_[::-7])


def test_the_density_is_the_mixture_of_the_attributes(model):
    parts = zip(model.weights_, model.means_, model.covariances_, strict=True)
    joint = [np.log(w) + multivariate_normal(m, c).logpdf(X) for w, m, c in parts]
    assert_allclose(model.score_samples(X), logsumexp(joint, axis=0))
    cells = np.mgrid[-12:12:0.05, -12:14:0.05].reshape(2, -1).T
    assert np.exp(model.score_samples(cells)).sum() * 0.05**2 == pytest.approx(1)


@pytest.mark.parametrize("kind", ["full", "tied", "diag"])
def test_each_covariance_type_matches_gaussian_mixture(kind):
    model = fit(X, n_components=5, covariance_type=kind, tol=1e-6, backoff=0)
    peer = GaussianMixture(5, covariance_type=kind, means_init=model.means_, tol=1e-6)
    theirs = peer.fit(X).covariances_
    theirs = theirs[:, None] * np.eye(2) if kind == "diag" else theirs
    assert model.covariance_type_ == kind
    assert_allclose(model.covariances_, np.broadcast_to(theirs, (5, 2, 2)), 0.04, 2e-3)
    assert model.bic(X) == pytest.approx(peer.bic(X), abs=3)
    assert model.aic(X) == pytest.approx(peer.aic(X), abs=3)


@pytest.mark.parametrize("refine", [True, False])
def test_a_covariance_type_is_exact(refine):
    tied, diag = (fit(X, covariance_type=t, refine=refine) for t in ("tied", "diag"))
    assert not np.ptp(tied.covariances_, axis=0).any()
    assert not diag.covariances_[:, 0, 1].any()
    assert np.ptp(diag.covariances_[:, 0, 0]) > 0.1


def test_the_precisions_invert_the_covariances(model):
    roots = model.precisions_cholesky_
    assert_allclose(model.precisions_, np.linalg.inv(model.covariances_), atol=1e-12)
    assert_allclose(roots @ roots.swapaxes(1, 2), model.precisions_)
    assert_array_equal(roots, np.triu(roots))


@pytest.mark.parametrize("refine", [True, False])
@pytest.mark.parametrize(("n_rows", "k"), [(4, 4), (30, 7), (300, 1), (3000, 12)])
@pytest.mark.parametrize("recipe", [False, True])
def test_a_given_number_of_leaves_is_exact(n_rows, k, refine, recipe):
    rows = np.random.default_rng(k).normal(size=(n_rows, 3))
    size = {"max_leaf_nodes": k, "split_penalty": 0} if recipe else {"n_components": k}
    model = fit(rows, refine=refine, **size)
    assert model.n_components_ == k
    assert len(np.unique(model.labels_)) == k or not refine


def test_samples_have_the_moments_of_each_leaf(model):
    rows, labels = model.sample(200_000, random_state=1)
    assert_allclose(np.bincount(labels[:20_000]) / 20_000, model.weights_, atol=0.01)
    for k in range(model.n_components_):
        assert_allclose(rows[labels == k].mean(axis=0), model.means_[k], atol=0.02)
        assert_allclose(np.cov(rows[labels == k].T), model.covariances_[k], atol=0.01)
    assert_array_equal(model.sample(5)[0], model.sample(5)[0])
    with pytest.raises(ValueError, match="n_samples"):
        model.sample(0)


def test_threads_and_row_order_change_nothing():
    rows = ImageFeatures().fit_transform([make_phantom((240, 240), random_state=0)[0]])
    one, two = (
        fit(rows, max_leaf_nodes=20),
        fit(rows[::-1], max_leaf_nodes=20, n_jobs=2),
    )
    assert_array_equal(one.covariances_, two.covariances_)
    assert_array_equal(one.labels_, two.labels_[::-1])


def test_weights_are_repetition():
    counts = np.random.default_rng(0).integers(0, 4, len(X))
    weighted, repeated = fit(X, counts), fit(X.repeat(counts, axis=0))
    assert_array_equal(weighted.covariances_, repeated.covariances_)
    assert_array_equal(weighted.labels_.repeat(counts), repeated.labels_)
    assert_array_equal(weighted.labels_, weighted.predict(X))
    assert weighted.score(X, sample_weight=counts) == pytest.approx(
        weighted.score(X.repeat(counts, axis=0))
    )


def test_a_histogram_gives_its_modes():
    rng = np.random.default_rng(0)
    grey = np.append(rng.normal(80, 12, 600_000), rng.normal(140, 20, 400_000)).round()
    levels, counts = np.unique(grey, return_counts=True)
    assert_allclose(
        np.sort(fit(levels[:, None], counts).means_[:, 0]), [80, 140], atol=1
    )


@pytest.mark.parametrize(
    ("scale", "offset"),
    [(1e-4, 0), ([1e8, 1e-8], 0), (1, 1e7), (1e-100, 0), (1e100, 0)],
)
def test_units_change_nothing(scale, offset):
    model, other = fit(X), fit(X * scale + offset)
    assert_array_equal(other.labels_, model.labels_)
    shift = np.log(np.broadcast_to(scale, 2)).sum()
    assert other.score(X * scale + offset) + shift == pytest.approx(model.score(X))


def test_a_loud_noise_column_does_not_hide_the_clusters():
    rows = np.random.default_rng(0).normal(size=(1000, 2)) * [1000, 1]
    rows[::2, 1] += 10
    assert adjusted_rand_score(np.arange(1000) % 2, fit(rows * 1e-4).labels_) == 1


def test_float32_with_a_large_offset_fits_as_float64():
    rows = (X + 10_000).astype(np.float32)
    assert_array_equal(fit(rows).covariances_, fit(rows.astype(float)).covariances_)
    assert fit(rows).n_components_ == 5


def test_constant_columns_change_nothing():
    padded = np.insert(X, [0, 1], [0.1, 1e12], axis=1)
    model, other = fit(X), fit(padded)
    assert_array_equal(other.labels_, model.labels_)
    assert_allclose(other.score_samples(padded), model.score_samples(X))
    assert_array_equal(other.sample(9)[0][:, [0, 2]], padded[:9, [0, 2]])
    assert other.bic(padded) == pytest.approx(model.bic(X))


def assert_valid(model, rows):
    assert np.isfinite(model.score_samples(rows)).all()
    assert np.isfinite(model.sample(3)[0]).all()
    assert model.weights_.sum() == pytest.approx(1)
    assert_allclose(model.predict_proba(rows).sum(axis=1), 1)
    assert_array_equal(model.predict(rows), model.labels_)


@pytest.mark.parametrize(
    "rows",
    [
        np.tile([[0.0, 1, 2], [3, 5, 9]], (200, 1)),
        np.ones((50, 3)),
        np.ones((1, 1)),
        np.random.default_rng(0).normal(size=(5, 40)),
        X[:, [0, 0, 1]],
    ],
)
@pytest.mark.parametrize("variance", [None, 0])
def test_degenerate_tables_give_a_finite_model(rows, variance):
    assert_valid(fit(rows, max_leaf_nodes=8, measurement_variance=variance), rows)


@settings(derandomize=True, deadline=None, max_examples=100)
@given(
    arrays(
        float, array_shapes(min_dims=2, max_dims=2, max_side=6), elements=st.floats()
    ),
    st.sampled_from([1e-6, 1, 50, 1e9]),
    st.sampled_from(["mic", "bayes_factor", "aic"]),
)
def test_any_table_gives_a_model_or_a_reason(rows, weight, criterion):
    try:
        model = fit(rows, weight, criterion=criterion)
    except ValueError as error:
        message = str(error)
    else:
        return assert_valid(model, rows)
    assert any(cause in message for cause in ["NaN", "infinity", "range"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"X": X, "criterion": "bic"}, "criterion"),
        ({"X": X, "n_components": 5, "max_depth": 2}, "the 4 leaves"),
        ({"X": np.tile(X[:2], (9, 1)), "n_components": 3}, "distinct rows"),
        ({"X": X, "split_penalty": -1}, "split_penalty"),
        ({"X": X, "measurement_variance": [1, 2, 3]}, "2 numeric columns"),
        ({"X": X, "measurement_variance": [1, -2]}, "measurement_variance"),
        ({"X": X, "sample_weight": np.ones(5)}, "3000 rows"),
        ({"X": X, "sample_weight": -np.ones(3000)}, "Negative"),
        ({"X": X, "sample_weight": np.ma.masked_equal(truth, 1)}, "weight has masked"),
        ({"X": X * 1e-9, "measurement_variance": 1e300}, "proportion"),
        ({"X": np.ones((4, 4, 3))}, "ImageFeatures"),
        ({"X": np.eye(257)}, "limit is 256"),
        ({"X": X * 1e200}, "Column 0 of X has a range"),
        ({"X": np.ma.masked_less(X, 0)}, "masked"),
    ],
)
def test_bad_input_names_its_cause(arguments, message):
    with pytest.raises(ValueError, match=message):
        fit(**arguments)


def test_too_many_probabilities_are_refused(model, monkeypatch):
    monkeypatch.setattr("sklearn_mgmm._gaussian._mixture.MAX_PROBABILITIES", 100)
    with pytest.raises(ValueError, match="3,000 rows by 5 labels"):
        model.predict_proba(X)


def test_running_out_of_passes_warns_and_keeps_the_leaf_limit():
    with pytest.warns(ConvergenceWarning, match="max_iter=1"):
        model = fit(X, max_iter=1, max_leaf_nodes=3, tol=0)
    assert not model.converged_
    assert model.n_components_ == 3


@pytest.mark.filterwarnings("error")
def test_the_default_leaf_limit_holds_and_warns_only_when_reached(monkeypatch):
    for module in ("_settings", "_estimator"):
        monkeypatch.setattr(f"sklearn_mgmm.tree.{module}.DEFAULT_LEAF_LIMIT", 6)
    assert fit(X).n_components_ == 5
    more = np.vstack([X, X + 50])
    with pytest.warns(UserWarning, match="limit of 6 leaves"):
        assert fit(more).n_components_ == 6
    assert fit(more, max_leaf_nodes=20).n_components_ == 10


def test_a_pickle_holds_no_private_class(model):
    stored = pickle.dumps(model)
    assert stored.count(b"sklearn_mgmm") == 1
    assert_array_equal(pickle.loads(stored).predict(X), model.labels_)


def test_a_search_over_the_penalty_prefers_the_true_density():
    search = GridSearchCV(
        MGMMTree(random_state=0),
        {"split_penalty": [1, 1000]},
        cv=KFold(3, shuffle=True, random_state=0),
    )
    assert search.fit(pd.DataFrame(X)).best_estimator_.n_components_ == 5


def test_narrow_integers_are_plain_numbers(model):
    narrow = fit(X, max_leaf_nodes=np.uint8(250), max_iter=np.uint8(200))
    assert narrow.n_components_ == model.n_components_


def test_fit_predict_does_not_hand_out_the_attribute():
    model = MGMMTree()
    assert not np.shares_memory(model.fit_predict(X), model.labels_)
