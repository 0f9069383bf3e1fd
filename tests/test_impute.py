import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks

from sklearn_mgmm import MGMMImputer

RNG = np.random.default_rng(0)
SIGNAL = RNG.uniform(-2, 2, 600)
WHOLE = RNG.normal(np.c_[SIGNAL, SIGNAL**2, np.zeros(600)], [0.02, 0.05, 1])
GAPS = (np.arange(600) % 5 == 0)[:, None] & [False, True, False]
GAPPY = np.where(GAPS, np.nan, WHOLE)


@estimator_checks.parametrize_with_checks(
    [MGMMImputer(), MGMMImputer(add_indicator=True, sample_posterior=True)]
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore:X (does not have valid|has) feature names")
@pytest.mark.parametrize(
    "check",
    [
        "check_dataframe_column_names_consistency",
        "check_get_feature_names_out_error",
        "check_transformer_get_feature_names_out_pandas",
        "check_set_output_transform_pandas",
        "check_set_output_transform_polars",
    ],
)
def test_scikit_learn_checks_of_names(check):
    getattr(estimator_checks, check)("MGMMImputer", MGMMImputer())


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_curve_is_followed_and_observed_values_stay(dtype):
    given = GAPPY.astype(dtype)
    filled = MGMMImputer(random_state=0).fit_transform(given)
    assert_array_equal(filled[~GAPS], given[~GAPS])
    assert np.isnan(given[GAPS]).all()
    assert np.std((filled - WHOLE)[GAPS]) < 0.15


@pytest.mark.parametrize("draw", [False, True])
def test_no_fill_leaves_the_observed_range(draw):
    imputer = MGMMImputer(sample_posterior=draw, random_state=0).fit(WHOLE)
    far, fill, _ = imputer.transform([[50, np.nan, 0]] * 40).T
    assert (far == 50).all()
    assert WHOLE[:, 1].min() <= fill.min() <= fill.max() <= WHOLE[:, 1].max()


def test_each_call_draws_afresh_in_a_sequence_that_the_seed_fixes():
    def draws():
        imputer = MGMMImputer(sample_posterior=True, random_state=0).fit(GAPPY)
        return [imputer.transform(GAPPY)[GAPS] for _ in range(2)]

    first, second = draws()
    assert np.mean(first != second) > 0.9
    assert_array_equal(draws(), [first, second])


@pytest.mark.filterwarnings("ignore:(Dropping|Skipping)")
@pytest.mark.parametrize("keep_empty_features", [False, True])
@pytest.mark.parametrize("add_indicator", [False, True])
def test_frames_come_out_as_from_scikit_learns_imputers(
    keep_empty_features, add_indicator
):
    options = {
        "keep_empty_features": keep_empty_features,
        "add_indicator": add_indicator,
    }
    frame = pd.DataFrame(GAPPY, np.arange(600)[::-1] * 3, list("abc")).assign(d=np.nan)
    ours = MGMMImputer(**options).set_output(transform="pandas").fit_transform(frame)
    theirs = (
        SimpleImputer(**options).set_output(transform="pandas").fit_transform(frame)
    )
    pd.testing.assert_frame_equal(ours.drop(columns="b"), theirs.drop(columns="b"))


def test_an_empty_column_is_named_when_it_is_dropped():
    frame = pd.DataFrame({"mass": [1.0, 2, 4, np.nan], "age": np.nan})
    with pytest.warns(UserWarning, match="'age'"):
        assert MGMMImputer().fit_transform(frame).shape == (4, 1)
    with pytest.raises(ValueError, match="only gaps"):
        MGMMImputer().fit(frame[["age"]])


def test_another_value_may_mark_the_gaps():
    coded = MGMMImputer(missing_values=-999, random_state=0)
    expected = MGMMImputer(random_state=0).fit_transform(GAPPY)
    assert_allclose(coded.fit_transform(np.nan_to_num(GAPPY, nan=-999)), expected)


@pytest.mark.parametrize("marker", [None, pd.NA])
def test_the_markers_of_pandas_may_be_named(marker):
    frame = pd.DataFrame({"a": pd.array([2, 2, None], "Int64"), "b": [1.0, 2, 3]})
    assert MGMMImputer(missing_values=marker).fit_transform(frame)[2, 0] == 2


def test_it_is_a_step_of_a_pipeline():
    pipe = make_pipeline(MGMMImputer(random_state=0), LinearRegression())
    assert (
        pipe.fit(GAPPY[:400], WHOLE[:400, 1]).score(GAPPY[400:], WHOLE[400:, 1]) > 0.99
    )
