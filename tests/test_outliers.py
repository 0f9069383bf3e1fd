import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import roc_auc_score
from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    parametrize_with_checks,
)

from sklearn_mgmm import MGMMOutlierDetector


def fit(X, **parameters):
    return MGMMOutlierDetector(random_state=0, **parameters).fit(X)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def auc(X, n_odd):
    return roc_auc_score(np.arange(len(X)) < n_odd, -fit(X).score_samples(X))


def factors(n_rows, n_columns):
    """Three hidden factors, and a little noise."""
    return normal(n_rows, 3) @ normal(3, n_columns, seed=1) + 0.2 * normal(
        n_rows, n_columns, seed=2
    )


@parametrize_with_checks([MGMMOutlierDetector()])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_column_names_are_checked():
    check_dataframe_column_names_consistency("Detector", MGMMOutlierDetector())


@pytest.mark.parametrize(
    "shape", [(2000, 1), (300, 2), (5000, 5), (200, 30), (1000, 41), (100, 1000)]
)
def test_auto_flags_little_of_a_clean_gaussian_table(shape):
    X = normal(*shape)
    model = fit(X)
    assert np.mean(model.predict(X) < 0) <= 0.011
    assert np.mean(model.predict(normal(3000, shape[1], seed=1)) < 0) <= 0.01 + 2 / len(
        X
    )


@pytest.mark.parametrize("n_columns", [2, 10, 200])
@pytest.mark.parametrize("value", [-999, 1e30])
def test_sentinels_are_flagged(value, n_columns):
    X = normal(1000, n_columns)
    X[::2, 0] += 8
    X[:20, 1] = value
    assert (fit(X).predict(X[:20]) == -1).all()


def test_a_tight_group_is_odd():
    X = normal(1000, 6)
    X[:40] = 6 + 0.05 * X[:40]
    assert auc(X, 40) > 0.97


def test_a_row_between_two_clusters_is_odd():
    X = normal(1000, 3)
    X[:, 0] += np.where(np.arange(1000) % 2, 8, -8)
    X[:5, 0] = 0
    assert auc(X, 5) > 0.95


@pytest.mark.parametrize("n_columns", [12, 500])
@pytest.mark.parametrize("missing", [0, 0.2])
def test_a_row_that_breaks_the_correlations_is_odd(n_columns, missing):
    X, rng = factors(600, n_columns), np.random.default_rng(0)
    X[:12] = rng.permuted(X, axis=0)[:12]
    X[rng.random(X.shape) < missing] = np.nan
    assert auc(X, 12) > 0.9


@pytest.mark.parametrize("n_columns", [6, 120])
def test_gaps_make_a_row_no_odder(n_columns):
    X = factors(900, n_columns)
    X[:300, ::3] = np.nan
    assert auc(X, 300) == pytest.approx(0.5, abs=0.15)


@pytest.mark.parametrize("make", [normal, factors])
@pytest.mark.parametrize("n_columns", [10, 41, 150])
@pytest.mark.parametrize("missing", [0.3, 0.8, 1])
def test_new_rows_are_not_flagged_for_their_gaps(make, n_columns, missing):
    fitted, new = np.split(make(1500, n_columns), [1000])
    new[np.random.default_rng(5).random(new.shape) < missing] = np.nan
    assert np.mean(fit(fitted).predict(new) < 0) < 0.02


@pytest.mark.parametrize("n_columns", [3, 60])
def test_units_change_nothing(n_columns):
    X = normal(400, n_columns)
    X[::7, 1] = np.nan
    other = X * np.geomspace(1e-5, 1e5, n_columns) + 3
    assert_allclose(fit(other).score_samples(other), fit(X).score_samples(X), atol=1e-3)


def test_leaving_a_constant_is_odd_and_filling_an_empty_column_is_not():
    X = np.c_[normal(200, 2), np.full((200, 2), [5, np.nan])]
    assert fit(X).predict([[0, 0, 6, np.nan], [0, 0, 5, 77]]).tolist() == [-1, 1]


def test_contamination_is_the_share_flagged():
    X = normal(5000, 3)
    model = fit(X, contamination=0.07)
    assert np.sum(model.predict(X) == -1) == 350
    assert_allclose(model.decision_function(X), model.score_samples(X) - model.offset_)
    copy = pickle.loads(pickle.dumps(model))
    assert_array_equal(copy.score_samples(X), model.score_samples(X))


def test_the_limit_on_columns():
    assert fit(normal(30, 4096)).n_features_in_ == 4096
    with pytest.raises(ValueError, match="limit is 4,096"):
        fit(np.zeros((30, 4097), np.uint8))


@pytest.mark.parametrize("seed", range(3))
def test_wild_values_do_not_hide_milder_outliers(seed):
    X = normal(1000, 4, seed=seed)
    X[:10, 0] = 6
    X[10:13, :2] = -1e9, 1e9
    assert np.mean(fit(X).predict(X[:10]) < 0) >= 0.9


@pytest.mark.parametrize("seed", range(3))
def test_a_column_that_is_mostly_zero_does_not_hide_outliers(seed):
    X = normal(1000, 3, seed=seed)
    X[np.random.default_rng(seed + 5).random(1000) < 0.85, 2] = 0
    X[:10] = [4.5, 0, 0] + X[:10] * [0.3, 0.3, 0]
    assert auc(X, 10) > 0.91


def households():
    rng = np.random.default_rng(0)
    is_wife = rng.random(1000) < 0.4
    return pd.DataFrame(
        {
            "role": np.where(is_wife, "wife", "husband"),
            "height": rng.normal(178 - 13 * is_wife, 6),
            "sex": np.where(is_wife, "f", "m"),
            "age": rng.normal(45, 9, 1000),
        },
        index=np.arange(1000)[::-1],
    )


def test_levels_that_do_not_go_together_are_odd_and_a_missing_one_is_not():
    frame = households()
    model = fit(frame)
    swapped = frame.assign(sex=frame.sex.map({"f": "m", "m": "f"}))
    assert np.mean(model.predict(swapped) < 0) > 0.9
    assert (model.predict(frame.assign(role="lodger")) < 0).all()
    assert np.mean(model.predict(frame.assign(sex=None)) < 0) < 0.02


def test_rare_flags_do_not_outrank_a_wild_value():
    X = np.c_[normal(2000, 3), np.random.default_rng(1).random((2000, 10)) < 0.03]
    X[:10, 0] = 15
    assert np.sum(fit(X).score_samples(X).argsort()[:10] < 10) >= 8


@pytest.mark.parametrize("seed", range(5))
def test_a_wild_cell_of_a_small_table_is_flagged(seed):
    X = normal(100, 30, seed=seed)
    X[0, 0] = 20
    assert fit(X).predict(X)[0] == -1


def test_the_threshold_survives_much_junk():
    X = normal(2000, 4)
    X[:600] = np.random.default_rng(1).uniform(-15, 15, (600, 4))
    flagged = fit(X).predict(X) < 0
    assert flagged[:600].mean() > 0.8
    assert flagged[600:].mean() < 0.02


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas])
def test_a_cells_part_is_what_the_score_gains_without_it(convert):
    frame = households()
    model = fit(convert(frame))
    odd = frame[:3].copy()
    odd.iloc[0, 3], odd.iloc[1, 0], odd.iloc[2, 1] = 200, "lodger", np.nan
    parts = model.explain(convert(odd))
    assert type(parts) is type(convert(odd))
    assert list(parts.columns) == list(frame.columns)
    assert_array_equal(getattr(parts, "index", odd.index), odd.index)
    parts = parts.to_numpy()
    assert parts[:2].argmax(axis=1).tolist() == [3, 0]
    assert parts[2, 1] == pytest.approx(0, abs=1e-9)
    without = model.score_samples(convert(odd.assign(age=np.nan)))
    assert_allclose(parts[:, 3], without - model.score_samples(convert(odd)))
