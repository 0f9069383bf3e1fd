"""pandas, polars and Arrow frames, in every model of tables."""

from datetime import date
from decimal import Decimal

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone

import sklearn_mgmm
from sklearn_mgmm import MGMMImputer, MGMMTree
from sklearn_mgmm._validation import check_table

NAMES = [
    "MGMMTree",
    "MGMMClustering",
    "MGMMImputer",
    "MGMMOutlierDetector",
    "StudentTSVGMM",
]
each_model = pytest.mark.parametrize("model", [getattr(sklearn_mgmm, n) for n in NAMES])
INCOME = np.random.default_rng(0).normal(size=30)
WORDS = ["owner", "tenant"] * 15
DAY = 86_400e9


@pytest.mark.parametrize(
    "column",
    [
        pd.Series(WORDS),
        pd.Series(WORDS, dtype=object),
        pd.Series(["1", "2"] * 15, dtype="string"),
        pd.Series([1.5, "n/a"] * 15),
        pd.Series([101, 205] * 15, dtype="category"),
        pl.Series(WORDS),
        pl.Series(WORDS, dtype=pl.Categorical),
        pl.Series(WORDS, dtype=pl.Enum(WORDS[:2])),
    ],
)
@pytest.mark.parametrize(
    "model", [MGMMTree(categorical_features=None), sklearn_mgmm.StudentTSVGMM()]
)
def test_text_is_refused_by_name_where_numbers_are_needed(model, column):
    library = pd if isinstance(column, pd.Series) else pl
    frame = library.DataFrame({"income": INCOME, "housing": column})
    with pytest.raises(ValueError, match="'housing' of X has text or categories"):
        clone(model).fit(frame)


@each_model
def test_a_lazy_frame_must_be_collected(model):
    with pytest.raises(TypeError, match="collect"):
        model().fit(pl.LazyFrame({"income": INCOME}))


DATES = pd.Series(pd.to_datetime(["1970-01-03", None]))


@pytest.mark.parametrize(
    "column",
    [
        DATES.astype("datetime64[s]"),
        DATES.astype("datetime64[ns]"),
        DATES.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"),
        DATES.dt.to_period("D"),
        DATES - pd.Timestamp(0),
        pd.Series([date(1970, 1, 3), None]),
        pd.Series([Decimal(2 * int(DAY)), None]),
        pd.Series([2 * int(DAY), None], dtype="Int64"),
        pl.Series([date(1970, 1, 3), None]),
        pl.Series([date(1970, 1, 3), None]).cast(pl.Datetime("ms", "UTC")),
        pl.Series([2 * 86_400_000, None]).cast(pl.Duration("ms")),
        pl.Series([2 * int(DAY), None], dtype=pl.Int128),
        pl.Series([Decimal(2 * int(DAY)), None]),
    ],
)
@pytest.mark.filterwarnings("error")
def test_times_are_nanoseconds_and_a_gap_is_missing(column):
    library = pd if isinstance(column, pd.Series) else pl
    frame = library.DataFrame({"flag": [True, False], "when": column})
    assert_allclose(check_table(frame), [[1, 2 * DAY], [0, np.nan]])


def test_an_arrow_table_is_read_as_a_frame():
    table = pa.table({"n": [1, None], "when": [date(1970, 1, 3), None]})
    assert_allclose(check_table(table), [[1, 2 * DAY], [np.nan, np.nan]])
    with pytest.raises(ValueError, match="'housing'"):
        check_table(pa.table({"housing": pa.array([1, 2]).dictionary_encode()}))


def test_an_array_of_dates_has_gaps_too():
    dates = np.array([["1970-01-03"], ["NaT"]], "datetime64[D]")
    assert_allclose(check_table(dates), [[2 * DAY], [np.nan]])


def test_dates_with_gaps_fit_alike_in_memory_and_on_dask():
    when = pd.Timestamp("2024") + pd.to_timedelta(10 * INCOME, "D")
    frame = pd.DataFrame({"income": INCOME, "when": when.where(np.arange(30) > 2)})
    model = MGMMTree(random_state=0).fit(frame)
    assert list(model.feature_names_in_) == ["income", "when"]
    lazy = MGMMTree(random_state=0).fit(dd.from_pandas(frame, npartitions=2))
    assert_allclose(lazy.means_, model.means_)
    filled = pd.to_datetime(MGMMImputer().fit_transform(frame)[:3, 1])
    assert abs(filled - when[:3]).max() < pd.Timedelta(days=1)
    with pytest.raises(ValueError, match="'housing'"):
        MGMMTree().fit(dd.from_pandas(frame.assign(housing=WORDS), npartitions=2))


@pytest.mark.parametrize("name", NAMES[:4])
@pytest.mark.parametrize("first", [0, 1])
def test_a_table_of_tick_boxes_fits(name, first):
    X = np.where(np.random.default_rng(0).random((60, 3)) < 0.25, np.nan, 1)
    X[0, 0] = first
    model = getattr(sklearn_mgmm, name)(random_state=0).fit(X)
    results = model.transform(X) if name == "MGMMImputer" else model.predict(X)
    assert np.isfinite(results).all()
