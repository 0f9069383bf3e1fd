import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score

from sklearn_mgmm import MGMMTree

X, TRUTH = make_blobs(
    12_000, 4, centers=6, cluster_std=[1, 1, 1, 2, 0.5, 1], random_state=3
)


@pytest.fixture(autouse=True)
def _short_memory(monkeypatch):
    monkeypatch.setattr("sklearn_mgmm.tree._stream.RECENT_ROWS", 1000)


def stream(rows, n_batches, model=None, **parameters):
    model = model or MGMMTree(random_state=0, **parameters)
    for batch in np.array_split(rows, n_batches):
        model.partial_fit(batch)
    return model


@pytest.mark.parametrize("k", [None, 6])
@pytest.mark.parametrize(
    "key", [TRUTH, np.arange(len(X)), X[:, 0]], ids=["cluster", "none", "x"]
)
def test_a_stream_in_any_order_is_as_good_as_one_fit(key, k):
    model = stream(X[np.argsort(key, kind="stable")], 11, n_components=k)
    assert model.score(X) > MGMMTree(random_state=0).fit(X).score(X) - 0.05
    if key.dtype != float:  # Slices of a cluster stay leaves of their own.
        assert adjusted_rand_score(TRUTH, model.predict(X)) > 0.95
    assert_allclose(model.tree_.mean[0], X.mean(axis=0), atol=2e-3)


def test_small_batches_give_the_fit_of_their_rows():
    model = stream(X[:60], 15)
    assert_allclose(
        np.sort(model.weights_), np.sort(MGMMTree(random_state=0).fit(X[:60]).weights_)
    )
    assert_array_equal(model.labels_, model.predict(X[56:60]))


@pytest.mark.parametrize("k", [7, 9, 14])
def test_a_given_number_of_leaves_outlasts_every_batch(k):
    model = MGMMTree(n_components=k, random_state=0).fit(X[:1500])
    for batch in np.split(X[1500:3000], [3, 15, 40, 400]):
        assert model.partial_fit(batch).n_components_ == k


def test_memory_is_bounded():
    model = stream(X[:3000], 3)
    size = len(pickle.dumps(model))
    assert len(pickle.dumps(stream(X[3000:], 9, model))) < 1.1 * size


def test_labels_keep_their_numbers_when_a_cluster_arrives():
    early = X[TRUTH[X[:, 0].argmin()] != TRUTH]
    model = MGMMTree(random_state=0).fit(early)
    before = model.labels_
    model.partial_fit(X[:600])
    assert model.n_components_ == 6
    assert np.mean(model.predict(early) == before) > 0.999
    for derived in (model.cut(), model.marginal([0, 1, 2, 3]), model.affine(np.eye(4))):
        assert_allclose(derived.means_, model.means_)


def test_overlapping_leaves_outlive_their_rows():
    rows = np.random.default_rng(0).normal(size=(6000, 2)) * np.tile(
        [[1], [2]], (3000, 1)
    )
    model = stream(rows[5000:], 10, MGMMTree(random_state=0).fit(rows[:5000]))
    assert model.n_components_ == 2


def test_a_batch_may_have_gaps_weights_and_a_column_that_starts_to_vary():
    first = X[:2000] * [1, 1, 1, 0]
    second = np.where([False, True, False, False], np.nan, X[2000:3000])
    model = MGMMTree(random_state=0).partial_fit(first)
    assert model.constant_columns_[3]
    model.partial_fit(second, sample_weight=2)
    assert not model.constant_columns_.any()
    assert_allclose(model.tree_.mean[0, 3], second[:, 3].mean() / 2, atol=0.02)


def test_a_derived_model_learns_on():
    model = MGMMTree(random_state=0).fit(X[:6000]).marginal([0, 1, 2])
    assert_allclose(
        model.partial_fit(X[6000:, :3]).tree_.mean[0], X[:, :3].mean(0), atol=1e-2
    )


def test_fit_forgets_the_stream():
    model = stream(X[:500] + 100, 2).fit(X[:2000]).partial_fit(X[2000:2100])
    assert model.means_.max() < 20
