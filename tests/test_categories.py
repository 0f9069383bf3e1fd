"""Frames with categories in the tree, the imputer and the synthesizer."""

import pickle
from datetime import date
from decimal import Decimal

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp
from scipy.stats import dirichlet_multinomial, ks_2samp, multinomial, norm
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression
from sklearn.metrics import adjusted_rand_score as ari
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.utils import estimator_checks

from sklearn_mgmm import MGMMImputer, MGMMSynthesizer, MGMMTree
from sklearn_mgmm._gaussian._categorical import Levels, log_evidence
from sklearn_mgmm._sampling import Strata

LIBRARIES = {"pandas": lambda f: f, "polars": pl.from_pandas, "arrow": pa.table}
each_library = pytest.mark.parametrize("convert", LIBRARIES.values(), ids=LIBRARIES)
each_model = pytest.mark.parametrize("model", [MGMMTree, MGMMImputer, MGMMSynthesizer])


def make_people(n_rows=600, seed=0):
    rng = np.random.default_rng(seed)
    y = rng.integers(3, size=n_rows)
    days = 400 * y + rng.integers(100, size=n_rows)
    frame = pd.DataFrame(
        {
            "town": np.array(["Ayr", "Bude", "Cork"])[y],
            "mass": (60 + 10 * y + rng.normal(size=n_rows)).round(1),
            "grade": pd.Categorical.from_codes(y, ["low", "mid", "high", "top"], True),
            "member": y > 0,
            "visits": rng.poisson(1 + 3 * y),
            "spent": (y > 0) * (rng.random(n_rows) < 0.5) * rng.lognormal(size=n_rows),
            "joined": pd.Timestamp("2020") + pd.to_timedelta(days, "D"),
        }
    )
    return frame.astype({"member": "boolean", "visits": "Int64"}), y


PEOPLE, GROUPS = make_people()
HIDDEN = np.random.default_rng(1).random(PEOPLE.shape) < 0.1
GAPPY = PEOPLE.mask(HIDDEN)
SMALL = PEOPLE[["town", "mass", "member"]]


@pytest.fixture(scope="module")
def tree():
    return MGMMTree(backoff=0, random_state=0).fit(SMALL)


@pytest.fixture(scope="module")
def synthesizer():
    return MGMMSynthesizer(random_state=0).fit(GAPPY)


def test_the_evidence_of_counts_matches_scipy():
    rng = np.random.default_rng(0)
    counts = Levels(np.array([2, 3]), rng.integers(1, 9, (4, 5)))
    prior = counts.holding(rng.uniform(0.1, 3, (1, 5)))
    for j, (part, (alpha,)) in enumerate(
        zip(counts.split(), prior.split(), strict=True)
    ):
        totals = part.sum(axis=1)
        even = np.full(len(alpha), 1 / len(alpha))
        orders = multinomial.logpmf(part, totals, even) + totals * np.log(len(alpha))
        expected = dirichlet_multinomial.logpmf(part, alpha, totals) - orders
        assert_allclose(log_evidence(counts, prior)[:, j], expected)


def test_levels_are_drawn_by_their_probabilities():
    table = np.array([[0.2, 0.8, 1, 0.1, 0.3, 0.6], [0.9, 0.1, 1, 0.5, 0.25, 0.25]])
    groups = np.arange(20_000) % 2
    drawn = Levels(np.array([2, 1, 3]), table).draw(groups, np.random.default_rng(0))
    shares = [np.bincount(drawn[groups == k].ravel()) / 10_000 for k in (0, 1)]
    assert_allclose(shares, table, atol=0.015)


def test_each_stratum_of_a_group_has_one_draw():
    groups = np.repeat([1, 0, 3], [5, 8, 1])
    uniforms = Strata(groups, np.random.default_rng(0)).random((14, 3))
    strata = np.sort((8 * uniforms[groups == 0]).astype(int), axis=0)
    assert_array_equal(strata.T, [range(8)] * 3)


def test_the_density_is_a_gaussian_times_the_levels(tree):
    assert [list(levels) for levels in tree.categories_] == [
        ["Ayr", "Bude", "Cork"],
        [False, True],
    ]
    assert tree.means_.shape == (3, 1)
    rows = pd.DataFrame({"town": ["Cork", None], "mass": [71.0, 65], "member": False})
    towns, members = tree.category_probabilities_
    joint = norm(tree.means_, tree.covariances_[:, 0] ** 0.5).logpdf(rows.mass)
    joint += np.log(tree.weights_ * members[:, 0])[:, None]
    joint[:, 0] += np.log(towns[:, 2])
    assert_allclose(tree.score_samples(rows), logsumexp(joint, axis=0))


def test_an_unseen_level_is_missing_for_labels_and_scores_low(tree):
    unseen, missing = (SMALL.assign(town=town) for town in ("Deal", None))
    assert_allclose(tree.predict_proba(unseen), tree.predict_proba(missing))
    assert tree.score_samples(unseen).max() < tree.score_samples(SMALL).min()


@pytest.mark.parametrize("seed", range(4))
def test_latent_classes_are_counted(seed):
    rng = np.random.default_rng(seed)
    y = rng.integers(2 + seed, size=1000)
    answers = rng.integers(4, size=(2 + seed, 10))[y]
    answers = np.where(
        rng.random(answers.shape) < 0.15, rng.integers(4, size=(1000, 10)), answers
    )
    frame = pd.DataFrame(answers).astype("category").mask(rng.random((1000, 10)) < 0.05)
    model = MGMMTree(random_state=0).fit(frame)
    assert model.n_components_ == 2 + seed
    assert ari(y, model.labels_) > 0.97


def test_independent_categories_make_no_leaves():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.integers([2, 2, 3, 30], size=(3000, 4))).astype("category")
    assert MGMMTree(random_state=0).fit(frame).n_components_ == 1


def test_a_table_of_counts_is_as_its_rows():
    frame = PEOPLE[["town", "grade", "member"]].astype(str)
    counts = frame.value_counts().reset_index()
    whole = MGMMTree(random_state=0).fit(frame)
    model = MGMMTree(random_state=0).fit(
        counts[frame.columns], sample_weight=counts["count"]
    )
    assert whole.n_components_ == 3
    assert_allclose(model.score_samples(frame), whole.score_samples(frame))


def test_derived_models_keep_the_categories(tree):
    root = tree.cut(max_depth=0)
    assert_allclose(
        root.category_probabilities_[0][0], np.bincount(GROUPS) / 600, atol=1e-3
    )
    assert "town=Cork (100%)" in tree.export_text()
    part = tree.marginal(["member", "mass"])
    assert_allclose(
        part.score_samples(SMALL[["member", "mass"]]),
        tree.score_samples(SMALL.assign(town=None)),
    )
    for X in SMALL, SMALL[["town"]]:
        assert_allclose(
            tree.regress(X, ["town"], ["mass"])[:, 0], 60 + 10 * GROUPS, atol=0.3
        )
    assert (tree.bic(SMALL) - tree.aic(SMALL)) / (np.log(600) - 2) > 3 * 5 - 1


def test_the_tree_fills_and_samples_frames(tree):
    filled = tree.impute(GAPPY[SMALL.columns])
    assert filled.dtypes.equals(SMALL.dtypes)
    assert np.mean(filled.town == SMALL.town) > 0.99
    sample, _ = tree.sample(500)
    assert sample.dtypes.equals(SMALL.dtypes)
    assert_allclose(sample.groupby("town").mass.mean(), [60, 70, 80], atol=0.5)


def test_what_has_no_meaning_for_categories_is_refused(tree):
    for call in (
        lambda: tree.affine(np.eye(3)),
        lambda: tree.regression(["town"], ["mass"]),
        lambda: tree.regress(SMALL, ["mass"], ["town"]),
        lambda: pickle.loads(pickle.dumps(tree)).partial_fit(SMALL),
        lambda: MGMMTree().partial_fit(SMALL),
        lambda: MGMMTree(refine=False).fit(SMALL),
        lambda: MGMMTree().fit(dd.from_pandas(SMALL, npartitions=2)),
    ):
        with pytest.raises(ValueError, match="categor"):
            call()


def test_booleans_are_numbers_where_categories_cannot_be():
    frame = SMALL[["mass", "member"]]
    assert MGMMTree().partial_fit(frame).means_.shape[1] == 2
    assert MGMMTree(refine=False).fit(frame).means_.shape[1] == 2
    assert MGMMTree(categorical_features=None).fit(frame).means_.shape[1] == 2


@pytest.mark.parametrize("chosen", [[0], [True, False], ["shop"]])
def test_numbers_may_be_named_as_categories(chosen):
    frame = pd.DataFrame({"shop": 100 * GROUPS + 1.0, "mass": PEOPLE.mass})
    frame.loc[:9, "shop"] = np.nan
    X = frame if chosen == ["shop"] else frame.to_numpy()
    filled = MGMMImputer(categorical_features=chosen, random_state=0).fit_transform(X)
    assert_array_equal(filled[:, 0], 100 * GROUPS + 1)


@each_library
def test_every_library_gives_the_same_fills(convert):
    frame = GAPPY.drop(columns="grade")
    expected = (
        MGMMImputer(random_state=0).set_output(transform="pandas").fit_transform(frame)
    )
    for container in "pandas", "polars":
        imputer = MGMMImputer(random_state=0).set_output(transform=container)
        filled = imputer.fit_transform(convert(frame))
        assert type(filled).__module__.startswith(container)
        for name, column in expected.items():
            assert filled[name].to_list() == column.to_list()


@pytest.mark.parametrize("draw", [False, True])
def test_fills_have_the_types_levels_and_ranges(draw):
    frame = GAPPY.set_axis(np.arange(600)[::-1])
    imputer = MGMMImputer(sample_posterior=draw, add_indicator=True, random_state=0)
    filled = imputer.set_output(transform="pandas").fit_transform(frame)
    assert filled.index.equals(frame.index)
    assert_array_equal(filled.iloc[:, 7:], HIDDEN)
    assert filled.notna().all(axis=None)
    for name in "town", "grade", "member":
        assert filled[name].dtype == frame[name].dtype
        assert np.mean(filled[name].to_numpy() == PEOPLE[name].to_numpy()) > 0.99
    assert filled.joined.dtype == frame.joined.dtype
    assert (filled.joined == filled.joined.dt.normalize()).all()
    assert filled.spent.min() == 0
    assert filled.spent[GROUPS == 0].mean() < 0.01
    plain = imputer.set_output(transform="default").transform(frame)
    assert plain.dtype == object
    assert_array_equal(plain[~HIDDEN[:, 0], 0], frame.town.dropna())


@each_library
def test_observed_values_survive_a_fill(convert):
    times = pd.Timestamp("2024", tz="Asia/Tokyo") + pd.to_timedelta(
        np.arange(600) * 1_000_000_007
    )
    frame = GAPPY[["grade", "mass"]].assign(at=times.where(~HIDDEN[:, 0]))
    imputer = (
        MGMMImputer(random_state=0).set_output(transform="pandas").fit(convert(frame))
    )
    other = frame.assign(grade=frame.grade.cat.rename_categories({"mid": "odd"}))
    filled = imputer.transform(convert(other))
    for name, column in other.items():
        assert filled[name].notna().all()
        assert filled[name][column.notna()].tolist() == column.dropna().tolist()


def test_one_row_with_only_gaps_is_filled():
    imputer = MGMMImputer(random_state=0).set_output(transform="pandas").fit(PEOPLE)
    filled = imputer.transform(
        pd.DataFrame({name: [np.nan] for name in PEOPLE}).assign(mass=80.0)
    )
    assert filled.iloc[0][["town", "grade", "member"]].tolist() == [
        "Cork",
        "high",
        True,
    ]


def test_a_word_may_mark_the_gaps():
    frame = SMALL.assign(town=GAPPY.town.fillna("?"))
    filled = MGMMImputer(missing_values="?", random_state=0).fit_transform(frame)
    assert_array_equal(filled[:, 0], SMALL.town)


@pytest.mark.parametrize("flags", [bool, float])
def test_a_price_is_filled_from_its_options(flags):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.random((1000, 8)) < 0.3, dtype=flags)
    prices = frame.to_numpy() @ rng.normal(0, 3, 8) + 0.2 * rng.normal(size=1000)
    frame[8] = np.where(np.arange(1000) < 200, np.nan, prices)
    filled = MGMMImputer(random_state=0).fit_transform(frame)[:, 8].astype(float)
    assert np.std(filled[:200] - prices[:200]) < 0.15 * prices.std()


def test_draws_undo_the_bias_of_gaps_that_depend_on_another_column():
    rng = np.random.default_rng(0)
    x = rng.normal(size=2000)
    y = x + rng.normal(size=2000)
    X = np.c_[x, np.where(rng.random(2000) < norm.cdf(x - 0.5), np.nan, y)]
    imputer = MGMMImputer(sample_posterior=True, random_state=0).fit(X)
    drawn = np.array([imputer.transform(X)[:, 1] for _ in range(10)])
    assert np.nanmean(X[:, 1]) < -0.25
    assert drawn.mean() == pytest.approx(y.mean(), abs=0.06)
    assert drawn.std() == pytest.approx(y.std(), rel=0.05)


def test_an_imputer_of_frames_is_a_step_of_a_pipeline():
    encoder = make_column_transformer((OneHotEncoder(sparse_output=False), ["town"]))
    pipe = make_pipeline(MGMMImputer(random_state=0), encoder, LinearRegression())
    pipe.set_output(transform="pandas").fit(GAPPY, GROUPS)
    assert pipe.score(GAPPY, GROUPS) > 0.99


@each_model
@pytest.mark.parametrize(
    ("column", "message"),
    [
        ([f"person {i}" for i in range(600)], "'odd' of X has 600 different values"),
        ([1.5, "n/a"] * 300, "'odd' of X mixes numbers with text, such as 'n/a'"),
        ([[1], [2]] * 300, "'odd' of X holds lists"),
    ],
)
def test_a_column_that_is_no_category_is_refused_by_name(model, column, message):
    with pytest.raises((ValueError, TypeError), match=message):
        model().fit(SMALL.assign(odd=column))


def test_too_many_levels_are_refused():
    frame = pd.DataFrame({"street": (np.arange(4004) % 1001).astype(str)})
    with pytest.raises(ValueError, match=r"'street'.*at most 1,000"):
        MGMMTree().fit(frame)


@each_library
def test_empty_and_constant_columns(convert):
    frame = SMALL.assign(
        none=np.nan, blank=pd.Series([None] * 600, dtype="string"), land="UK"
    )
    sample = MGMMSynthesizer(random_state=0).fit(convert(frame)).sample(9)
    sample = sample if isinstance(sample, pd.DataFrame) else sample.to_pandas()
    assert sample.notna().all().tolist() == [True] * 3 + [False, False, True]
    with pytest.warns(UserWarning, match=r"\['none', 'blank'\]"):
        assert MGMMImputer().fit_transform(convert(frame)).shape == (600, 4)
    assert MGMMTree().fit(convert(frame.drop(columns="none"))).n_components_ == 3


@estimator_checks.parametrize_with_checks([MGMMSynthesizer()])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@each_library
@pytest.mark.parametrize("n_rows", [1, 300])
def test_a_sample_has_the_types_of_the_frame(convert, n_rows):
    frame = GAPPY.assign(
        small=np.float32(GROUPS / 3),
        byte=GROUPS.astype("u1"),
        zoned=PEOPLE.joined.dt.tz_localize("Asia/Tokyo"),
        wait=PEOPLE.joined - PEOPLE.joined[0],
        day=[date(1500, 1, 1 + k) for k in GROUPS],
        price=[Decimal(f"1.{k}5") for k in GROUPS],
        word=PEOPLE.town.astype("string"),
    )
    given = convert(frame)
    model = pickle.loads(pickle.dumps(MGMMSynthesizer(random_state=0).fit(given)))
    sample = model.sample(n_rows)
    assert type(sample) is type(given)
    if isinstance(given, pd.DataFrame):
        assert sample.dtypes.equals(given.dtypes)
    else:
        assert (
            sample.schema.equals(given.schema)
            if isinstance(given, pa.Table)
            else sample.schema == given.schema
        )
        sample, frame = sample.to_pandas(), given.to_pandas()
    for name in "town", "grade", "member", "small", "byte", "day", "price", "word":
        assert set(sample[name]) <= set(frame[name].dropna()), name
    for name in "mass", "visits", "spent", "joined", "zoned", "wait":
        assert sample[name].between(frame[name].min(), frame[name].max()).all()
    assert_array_equal(sample.mass, sample.mass.round(1))


def test_a_sample_follows_the_margins_and_the_groups(synthesizer):
    sample = synthesizer.sample(3000, random_state=0)
    for name in "mass", "visits", "spent":
        assert (
            ks_2samp(
                sample[name].astype(float), GAPPY[name].dropna().astype(float)
            ).statistic
            < 0.03
        )
    assert sample.spent[sample.town == "Ayr"].gt(0).mean() < 0.02
    assert_allclose(sample.groupby("town").mass.median(), [60, 70, 80], atol=0.3)


def test_single_rows_have_the_same_distribution(synthesizer):
    rows = pd.concat([synthesizer.sample(1, random_state=seed) for seed in range(150)])
    assert np.mean(rows.spent == 0) == pytest.approx(
        np.mean(PEOPLE.spent == 0), abs=0.1
    )


@pytest.mark.parametrize(
    "given",
    [
        {"town": "Cork"},
        {"grade": "high", "visits": 7},
        {"joined": pd.Timestamp("2022-05-01")},
    ],
)
def test_a_sample_keeps_what_is_given_and_follows_it(synthesizer, given):
    sample = synthesizer.sample(200, given=given, random_state=0)
    for name, value in given.items():
        assert (sample[name] == value).all()
    assert np.mean(sample.mass > 75) > 0.95


@pytest.mark.parametrize(
    "given",
    [
        {"age": 3},
        {"town": "Deal"},
        {"grade": "top"},
        {"mass": 900},
        {"mass": "heavy"},
        {"visits": 1.5},
        {"town": None},
        {"joined": "soon"},
    ],
)
def test_an_impossible_given_is_refused(synthesizer, given):
    with pytest.raises(ValueError, match=f"given has '{next(iter(given))}'"):
        synthesizer.sample(given=given)


def test_an_array_gives_an_array():
    X = PEOPLE[["mass", "spent"]].to_numpy()
    sample = MGMMSynthesizer(random_state=0).fit(X).sample(50, given={1: 0})
    assert sample.shape == (50, 2)
    assert not sample[:, 1].any()


def test_threads_change_nothing():
    fills = [MGMMImputer(n_jobs=n, random_state=0).fit_transform(GAPPY) for n in (1, 2)]
    assert_array_equal(*fills)
