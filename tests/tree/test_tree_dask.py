import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import make_blobs

from sklearn_mgmm import MGMMTree

X = make_blobs(40_000, n_features=3, centers=6, random_state=1)[0]
X = X[np.argsort(X[:, 0])]
CHUNKED = da.from_array(X, chunks=(3000, 2))


@pytest.fixture
def small_sample(monkeypatch):
    monkeypatch.setattr("sklearn_mgmm.tree._dask.SAMPLE_ROWS", 4000)


@pytest.mark.usefixtures("small_sample")
def test_sorted_chunks_are_refined_on_all_rows():
    model = MGMMTree(random_state=0).fit(CHUNKED)
    assert model.n_components_ == 6
    assert_allclose(model.tree_.mean[0], X.mean(axis=0))
    assert model.score(CHUNKED) == pytest.approx(
        MGMMTree(random_state=0).fit(X).score(X), abs=0.002
    )


@pytest.mark.usefixtures("small_sample")
@pytest.mark.parametrize("wrap", [np.asarray, da.from_array])
def test_weights_follow_their_rows(wrap):
    weights = np.arange(len(X)) // 10_000
    model = MGMMTree(random_state=0).fit(CHUNKED, sample_weight=wrap(weights))
    assert_allclose(model.tree_.mean[0], np.average(X, axis=0, weights=weights))
    assert model.score(CHUNKED, sample_weight=wrap(weights)) == pytest.approx(
        model.score(X, sample_weight=weights)
    )
    with pytest.raises(ValueError, match="40000 rows"):
        model.fit(CHUNKED, sample_weight=wrap(weights[1:]))


def test_filtered_chunks_that_fit_in_memory_give_the_same_model():
    model = MGMMTree(random_state=0).fit(CHUNKED[CHUNKED[:, 0] > -5])
    assert_array_equal(
        model.means_, MGMMTree(random_state=0).fit(X[X[:, 0] > -5]).means_
    )


@pytest.mark.parametrize(
    "method", ["predict", "predict_proba", "score_samples", "apply"]
)
def test_predictions_are_lazy(method):
    def refuse(*_, **__):
        raise AssertionError("computed too soon")

    function = getattr(MGMMTree(random_state=0).fit(X), method)
    with dask.config.set(scheduler=refuse):
        lazy = function(CHUNKED)
    assert lazy.shape == function(X).shape
    assert_allclose(lazy.compute(), function(X), atol=1e-12)


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (da.where(CHUNKED > 5, np.inf, CHUNKED), "infinity"),
        (CHUNKED[:, 0], "2D"),
        (CHUNKED[:0], "empty"),
    ],
)
def test_bad_arrays_are_refused(bad, message):
    with pytest.raises(ValueError, match=message):
        MGMMTree().fit(bad)


@pytest.mark.usefixtures("small_sample")
def test_a_data_frame_keeps_its_names_and_stays_lazy():
    frame = pd.DataFrame(X, columns=["a", "b", "c"]).astype({"b": "Float64"})
    frame.loc[::7, "b"] = pd.NA
    lazy = dd.from_pandas(frame, npartitions=5)
    model = MGMMTree(random_state=0).fit(lazy, sample_weight=lazy["a"] * 0 + 3)
    assert list(model.feature_names_in_) == ["a", "b", "c"]
    assert model.n_components_ == 6
    assert not hasattr(model, "labels_")
    assert_array_equal(model.predict(lazy).compute(), model.predict(frame))
    with pytest.raises(ValueError, match="same order"):
        model.predict(lazy[["b", "a", "c"]])
    with pytest.raises(ValueError, match="in memory"):
        model.impute(lazy)
