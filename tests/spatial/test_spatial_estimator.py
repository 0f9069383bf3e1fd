"""scikit-learn's conventions, awkward input, and the maps."""

import _thread
import pickle
import signal
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.datasets import make_blobs
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import GaussianMixture
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks
from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    parametrize_with_checks,
)

from sklearn_mgmm import ImageFeatures, StudentTSVGMM
from sklearn_mgmm.spatial import _estimator

no_lattice = pytest.mark.filterwarnings("ignore:X has no lattice")


def fit(X, n_components=3, **parameters):
    return StudentTSVGMM(n_components, random_state=0, **parameters).fit(X)


def assert_valid(model, X):
    proba = model.predict_proba(X)
    assert_allclose(proba.sum(axis=1), 1)
    assert_array_equal(proba.argmax(axis=1), model.labels_)
    assert_allclose(model.proportions_.sum(axis=1), 1, atol=1e-5)
    assert (np.einsum("kii->ki", model.covariances_) > 0).all()
    for array in (model.score_samples(X), model.sample(5)[0], model.objective_history_):
        assert np.isfinite(array).all()


@no_lattice
@parametrize_with_checks([StudentTSVGMM()])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@parametrize_with_checks(
    [StudentTSVGMM(), StudentTSVGMM(algorithm="map_em"), StudentTSVGMM(exposure="each")]
)
def test_scikit_learn_checks_on_rows_with_a_lattice(estimator, check, monkeypatch):
    """The checks pass their data through one function, which here adds positions."""
    prepare = estimator_checks._enforce_estimator_tags_X
    fit_table = _estimator.fit_table
    given_positions = []

    def add_positions(rows):
        if np.ndim(rows) != 2 or not isinstance(rows, np.ndarray) or len(rows) < 2:
            return rows
        rows = np.pad(rows, [(0, 0), (0, max(3 - rows.shape[1], 0))], "wrap")
        rows = np.roll(rows, 2, axis=1)
        rows[:, 1], rows[:, 0] = np.divmod(np.arange(len(rows)), 3)
        given_positions.append(rows)
        return rows

    def prepare_pixels(*arguments, **options):
        prepared = prepare(*arguments, **options)
        if isinstance(prepared, tuple):
            return tuple(map(add_positions, prepared))
        return add_positions(prepared)

    def fit_other_table(X, options):
        assert not any(np.array_equal(X, rows) for rows in given_positions)
        return fit_table(X, options)

    monkeypatch.setattr(estimator_checks, "_enforce_estimator_tags_X", prepare_pixels)
    monkeypatch.setattr(_estimator, "fit_table", fit_other_table)
    with warnings.catch_warnings(action="ignore"):
        check(estimator)


@no_lattice
def test_scikit_learn_check_of_column_names():
    check_dataframe_column_names_consistency("StudentTSVGMM", StudentTSVGMM())


def test_a_table_is_an_ordinary_mixture_with_a_warning():
    X, truth = make_blobs(900, 3, centers=4, random_state=0)
    with pytest.warns(UserWarning, match="no lattice.*ordinary mixture"):
        model = fit(X, "auto")
    assert (model.n_components_, model.n_images_, model.coords_.size) == (4, 0, 0)
    assert adjusted_rand_score(truth, model.labels_) > 0.95
    peer = GaussianMixture(4, random_state=0).fit(X)
    assert model.score(X) == pytest.approx(peer.score(X), abs=0.01)
    assert_array_equal(fit(X, 4, coords=None).labels_, model.labels_)
    assert_allclose(model.sample(20_000)[0].mean(axis=0), X.mean(axis=0), atol=0.1)
    with pytest.raises(ValueError, match="without a lattice"):
        model.edge_maps()


@pytest.mark.parametrize("coords", ["auto", ["x", "y"], [2, -2]])
def test_position_columns_may_be_anywhere(fitted, coords):
    model, X, _ = fitted
    frame = pd.DataFrame(X[:, ::-1], columns=["grey", "y", "x"])
    named = fit(frame, coords=coords)
    assert named.coords_.tolist() == [2, 1]
    assert_array_equal(named.predict(frame), model.labels_)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"coords": [0, 2]}, "not a lattice.*column 2"),
        ({"coords": [0]}, "not a lattice.*repeat"),
        ({"coords": [0, 1, 2]}, "at least one feature"),
        ({"coords": [0, 0]}, "distinct"),
        ({"coords": [0, 7]}, "coords has 7"),
        ({"coords": ["x", "y"]}, "unnamed"),
        ({"coords": "xy"}, "coords"),
        ({"n_components": 0}, "n_components"),
        ({"prior": "cauchy"}, "prior"),
    ],
)
def test_bad_parameters_are_named(fitted, parameters, message):
    X = np.random.default_rng(0).permutation(fitted[1])
    with pytest.raises(ValueError, match=message):
        fit(X, **parameters)


def test_values_beneath_a_mask_are_never_used(fitted):
    model, X, _ = fitted
    for method in fit, model.predict:
        with pytest.raises(ValueError, match="mask"):
            method(np.ma.masked_less(X, -0.5))


def test_refuses_too_many_pixels_times_classes():
    with pytest.raises(ValueError, match="limit on rows × classes"):
        fit(np.broadcast_to(np.float32(0), (2**21 + 1, 3)), 256)


def test_running_out_of_iterations_warns(fitted, capsys):
    assert fitted[0].converged_
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        model = fit(fitted[1], max_iter=2, algorithm="map_em", verbose=1)
    assert (model.converged_, model.n_iter_) == (False, 2)
    assert capsys.readouterr().out.count("objective") == 3


@pytest.mark.parametrize(
    "change",
    [
        lambda X: X * [3e5, 1e-4, 1e-4],
        lambda X: X * [1, 1, 1e9] + [-5, 1e6, 1e12],
        lambda X: np.column_stack([X[:, :2], np.full(len(X), 5.0), X[:, 2]]),
        lambda X: X.astype(np.float32),
        np.asfortranarray,
    ],
)
def test_a_common_unit_and_constant_columns_do_not_matter(fitted, change):
    model, X, _ = fitted
    X = change(X)
    X.flags.writeable = False
    assert_array_equal(fit(X).labels_, model.labels_)


def test_float32_far_from_zero_fits_as_float64_does(fitted):
    X = (fitted[1] + 10_000).astype(np.float32)
    assert_array_equal(fit(X).proportions_, fit(X.astype(float)).proportions_)


def test_a_loud_noise_column_does_not_hide_the_classes(fitted):
    _, X, truth = fitted
    X = np.column_stack([X, np.random.default_rng(0).normal(0, 1000, len(X))])
    labels = fit(X).labels_
    assert np.mean(labels == truth) > 0.97
    assert_array_equal(fit(X * 1e-4).labels_, labels)


def test_order_of_rows_does_not_matter(fitted):
    model, X, _ = fitted
    order = np.random.default_rng(0).permutation(len(X))
    shuffled = fit(X[order])
    assert_array_equal(shuffled.proportions_, model.proportions_[order])
    assert_array_equal(shuffled.to_image(shuffled.labels_).ravel(), model.labels_)


def test_no_class_collapses_onto_one_grey_level(phantom):
    X, _ = phantom(noise=0.8)
    assert fit(X.round().astype(int), 6).covariances_.min() >= 1 / 12


@no_lattice
@pytest.mark.parametrize("n_components", [1, 5, "auto"])
@pytest.mark.parametrize(
    "X",
    [
        np.tile([[0.5, 1, 2], [3, 4.5, 5]], (50, 1)),
        np.random.default_rng(0).normal(size=(4, 9)),
        np.c_[[0, 1, 0, 1], [0, 0, 1, 1], np.random.default_rng(0).normal(size=(4, 9))],
        np.ones((30, 3)),
    ],
)
def test_degenerate_tables_give_a_finite_model(X, n_components):
    assert_valid(fit(X, n_components), X)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("n_components", [3, "auto"])
@pytest.mark.parametrize("shape", [(1, 1), (1, 40), (40, 1), (30, 30), (30, 30, 3)])
def test_one_colour_is_one_class(shape, n_components):
    model = StudentTSVGMM(n_components, random_state=0)
    pipe = make_pipeline(ImageFeatures(), StandardScaler(), model)
    assert len(set(pipe.fit_predict([np.full(shape, 0.5)]))) == 1
    assert model.to_image(model.labels_).shape == shape[:2]


@pytest.mark.parametrize("n_components", [2, 4, "auto"])
@pytest.mark.parametrize("side", [16, 40])
def test_a_clean_drawing_is_copied(side, n_components):
    image = np.zeros((side, side))
    image[:, side // 2 :] = image[1:3] = 1
    model = fit(ImageFeatures().transform([image]), n_components)
    assert adjusted_rand_score(image.ravel(), model.labels_) == 1
    assert n_components != "auto" or model.n_components_ == 2


@pytest.mark.parametrize("shape", [(1, 2000), (2000, 1)])
def test_a_single_line_is_smoothed(phantom, shape):
    X, truth = phantom(shape, blur=15)
    plain = np.mean(X[:, 2].round().clip(0, 2) == truth)
    assert np.mean(fit(X).labels_ == truth) > plain + 0.08


def test_isolated_pixels_do_no_harm(fitted):
    _, X, truth = fitted
    model = fit(np.vstack([X, [[200, 200, 2.0], [300, 7, 0.0]]]))
    assert model.labels_[-2:].tolist() == [2, 0]
    assert np.mean(model.labels_[:-2] == truth) > 0.97
    black = X[:, :2].sum(axis=1) % 2 == 1
    assert np.mean(fit(X[black]).labels_ == truth[black]) > 0.93


def test_absurd_values_at_prediction_stay_finite(fitted):
    model, X, _ = fitted
    X = X.copy()
    X[5, 2], X[9, 2] = 1e308, -1e200
    assert np.isfinite(model.score_samples(X)).all()
    assert np.mean(model.predict(X) == model.labels_) > 0.99
    assert np.isfinite(model.score_samples([[1e308, -1e308, 1], [0, 1, 1]])).all()


def test_threads_do_not_change_the_result(phantom):
    (X, _), (other, _) = phantom((270, 270), 4), phantom((270, 270), 4, seed=1)
    with ThreadPoolExecutor(2) as pool:
        one, two = pool.map(lambda n_jobs: fit(X, 4, n_jobs=n_jobs), [1, 3])
    assert_array_equal(one.proportions_, two.proportions_)
    assert_array_equal(one.covariances_, two.covariances_)
    assert_array_equal(one.score_samples(other), two.score_samples(other))


def test_ctrl_c_stops_an_endless_fit(phantom, request):
    X, _ = phantom((270, 270), 4)
    # A background job starts with the signal ignored.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, previous))
    timer = threading.Timer(1, _thread.interrupt_main)
    request.addfinalizer(timer.cancel)
    fit(X[:2000], algorithm="map_em")  # so that nothing is left to compile
    timer.start()
    started = time.process_time()
    with pytest.raises(KeyboardInterrupt):
        fit(X, 4, algorithm="map_em", tol=0, max_iter=5000, n_jobs=2)
    assert time.process_time() - started < 5  # all the iterations take over 20 s


def test_a_pickle_holds_no_private_class(fitted):
    model, X, _ = fitted
    assert b"sklearn_mgmm" not in pickle.dumps(vars(model))
    copy = pickle.loads(pickle.dumps(model))
    assert_array_equal(copy.score_samples(X), model.score_samples(X))


def test_maps_of_a_masked_image(phantom):
    X, _ = phantom()
    mask = np.ones((48, 56), bool)
    mask[10:20, 30:35] = False
    model = fit(X[mask.ravel()], algorithm="map_em", tol=0.1)
    assert_array_equal(model.to_image(model.labels_) == -1, ~mask)
    assert_array_equal(model.to_image(model.proportions_)[mask], model.proportions_)
    maps, u = model.proportion_maps(), model.edge_maps()
    assert (maps.shape, u.shape) == ((3, 48, 56), (3, 2, 48, 56))
    assert_array_equal(np.isnan(maps[0]), ~mask)
    beta, nu = model.beta_[2, 1], model.nu_[2, 1]
    expected = (nu + 1) / (nu + (maps[2, 1:] - maps[2, :-1]) ** 2 / beta)
    assert_allclose(u[2, 1, :-1], expected, rtol=1e-5)


def test_edge_maps_are_the_weights_that_the_mean_field_used(fitted):
    model, X, truth = fitted
    offsets = np.abs(X[:, None, :2] - X[:, :2]).sum(axis=2)
    weights = np.exp(-offsets)
    values = model.to_image(weights @ X[:, 2] / weights.sum(axis=1)) / X[:, 2].std()
    squares = np.diff(values, axis=1) ** 2
    beta, nu = model.beta_[0, 0], model.nu_[0, 0]
    u = model.edge_maps()[0, 0, :, :-1]
    assert_allclose(u, (nu + 1) / (nu + squares / beta), rtol=0.03)
    border = np.diff(model.to_image(truth), axis=1) != 0
    assert np.median(u[border]) < 0.6 < 1 < np.median(u[~border])


@pytest.mark.parametrize(
    "given",
    [{"shading": 2}, {"smoothing": 1}, {"spacing": (1, 2)}, {"exposure": "each"}],
)
def test_the_published_algorithm_refuses_what_it_cannot_honour(fitted, given):
    with pytest.raises(ValueError, match=f"cannot honour {next(iter(given))}"):
        fit(fitted[1], algorithm="map_em", **given)


@pytest.mark.parametrize(
    "given",
    [
        {"algorithm": "map_em"},
        {"shading": True},
        {"smoothing": 1},
        {"spacing": (1, 2)},
        {"exposure": "each"},
        {"prior": "gaussian"},
    ],
)
def test_an_ordinary_mixture_refuses_what_it_cannot_honour(fitted, given):
    with pytest.raises(ValueError, match=f"None cannot honour {next(iter(given))}"):
        fit(fitted[1], coords=None, **given)


def test_an_ordinary_mixture_may_be_told_not_to_smooth_or_shade(fitted):
    X = fitted[1][:, 2:]
    assert_valid(fit(X, coords=None, smoothing=0, shading=False), X)


@pytest.mark.parametrize("algorithm", ["mean_field", "map_em"])
@pytest.mark.parametrize("tol", [0.1, 1e-3])
def test_tol_is_the_last_change_of_the_objective(fitted, algorithm, tol):
    model = fit(fitted[1], algorithm=algorithm, tol=tol, max_iter=5000)
    changes = np.abs(np.diff(model.objective_history_))
    assert changes[-1] < tol <= changes[:-1].min(initial=np.inf)


def test_maps_of_several_volumes(phantom):
    X = np.vstack([phantom(shape, blur=2)[0] for shape in [(5, 6, 7), (4, 8, 6)]])
    model = fit(X, prior="gaussian")
    assert_array_equal(model.to_image(X[:, 3], image=1).ravel(), X[210:, 3])
    u = model.edge_maps(1)
    assert u.shape == (3, 3, 4, 8, 6)
    assert np.isnan(u[:, 2, -1]).all()
    assert_array_equal(u[:, 2, :-1], 1)
    with pytest.raises(ValueError, match="image"):
        model.edge_maps(2)
    with pytest.raises(ValueError, match="fitted on 402 rows"):
        model.to_image(X[1:])
    with pytest.raises(NotFittedError):
        StudentTSVGMM().proportion_maps()


@no_lattice
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@settings(derandomize=True, deadline=None, max_examples=150)
@given(
    image=arrays(
        float,
        st.tuples(st.integers(1, 7), st.integers(1, 7), st.integers(1, 3)),
        elements=st.integers(0, 3) | st.floats(allow_nan=False, allow_infinity=False),
    ),
    n_components=st.sampled_from([1, 2, 5, "auto"]),
    prior=st.sampled_from(["student", "gaussian"]),
    algorithm=st.sampled_from(["mean_field", "map_em"]),
    seed=st.integers(0, 99),
)
def test_any_image_gives_a_valid_model_or_a_reason(image, seed, **parameters):
    y, x = np.indices(image.shape[:2])
    X = np.dstack([x, y, image]).reshape(x.size, -1)
    X = np.random.default_rng(seed).permutation(X)[: max(1, len(X) - seed % 5)]
    try:
        model, reason = fit(X, **parameters), None
    except ValueError as error:
        reason = str(error)
    if reason is None:
        assert_valid(model, X)
        X[:, -1] = seed
        assert np.isfinite(model.score_samples(X)).all()
        assert np.isfinite(model.predict_proba(X)).all()
    else:
        assert "has a range of" in reason


@pytest.mark.parametrize("figure", ["square", "checks", "stripes"])
@pytest.mark.parametrize("side", [6, 8, 32])
def test_two_tones_are_two_classes(side, figure):
    y, x = np.indices((side, side))
    image = {
        "square": (np.minimum(x, y) >= 2) & (np.maximum(x, y) < side - 2),
        "checks": (x // 2 + y // 2) % 2,
        "stripes": x % 2,
    }[figure]
    model = StudentTSVGMM().fit(ImageFeatures().transform([image]))
    assert model.n_components_ == 2
    assert_array_equal(model.to_image(model.labels_), image)


def test_a_narrow_integer_is_a_plain_number(fitted):
    model = fit(fitted[1], "auto", max_components=np.uint8(255))
    assert model.n_components_ == 3


def test_to_image_loses_nothing_silently(fitted):
    model, X, _ = fitted
    picture = model.to_image(np.ma.masked_equal(model.labels_, 0))
    assert_array_equal(picture.ravel(), np.where(model.labels_, model.labels_, -1))
    picture = model.to_image(np.ma.masked_less(X[:, 2], 0))
    assert_array_equal(np.isnan(picture).ravel(), X[:, 2] < 0)
    for values in (X.astype(object), X * 1j, model.labels_.astype(str)):
        with pytest.raises(ValueError, match="real numbers"):
            model.to_image(values)


@pytest.mark.parametrize("gap", [0, 2.0, 2.4, 3.0, 4.0])
def test_the_classes_of_a_table_are_as_many_as_bic_counts(gap):
    half = stats.norm.ppf((np.arange(100) + 0.5) / 100)
    X = np.r_[half, half + gap][:, None]
    bic = [GaussianMixture(k, random_state=0).fit(X).bic(X) for k in (1, 2, 3)]
    assert fit(X, "auto", coords=None).n_components_ == 1 + np.argmin(bic)


def test_auto_finds_no_more_classes_than_tones():
    y, x = np.indices((6, 6))
    X = ImageFeatures().transform([1 * (x > 2) + (y > 2)])
    assert StudentTSVGMM().fit(X).n_components_ <= 3
