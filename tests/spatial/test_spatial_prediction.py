"""Fitted pixels, held-out pixels and other images."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, stats
from sklearn.preprocessing import scale

from sklearn_mgmm import StudentTSVGMM

VALUES = np.linspace(-4, 6, 201)


def ordinary_score(model, values):
    sd = np.sqrt(model.covariances_.ravel())
    densities = stats.norm.pdf(values[:, None], model.means_.ravel(), sd)
    return np.log(densities @ model.weights_)


@pytest.fixture(scope="module")
def split(phantom):
    X, truth = phantom()
    train = np.random.default_rng(0).random(len(X)) < 2 / 3
    return StudentTSVGMM(3, random_state=0).fit(X[train]), X, truth, train


@pytest.fixture(scope="module")
def album(phantom):
    """Three images of rounded values, so that many pixels agree by chance."""
    shapes = [(48, 56), (48, 56), (60, 40)]
    parts = [phantom(shape, seed=seed) for seed, shape in enumerate(shapes)]
    X, truth = (np.concatenate(part) for part in zip(*parts, strict=True))
    X = np.round(X * 4) / 4
    train = np.random.default_rng(0).random(len(X)) < 2 / 3
    return StudentTSVGMM(3, random_state=0).fit(X[train]), X, truth, train


def test_all_ways_to_get_labels_agree(fitted):
    model, X, _ = fitted
    proba = model.predict_proba(X)
    assert proba.min() >= 0
    assert_allclose(proba.sum(axis=1), 1)
    assert_array_equal(model.labels_, proba.argmax(axis=1))
    assert_array_equal(model.labels_, model.predict(X))
    assert_array_equal(model.labels_, model.predict(X.astype(np.float32)))
    assert_array_equal(model.labels_, StudentTSVGMM(3, random_state=0).fit_predict(X))


@pytest.mark.parametrize("size", [1, 2, 7, 500, 4000])
@pytest.mark.parametrize("method", ["predict", "predict_proba", "score_samples"])
def test_fitted_rows_are_handled_alone(split, method, size):
    model, X, _, train = split
    X = X[train]
    rows = np.random.default_rng(size).integers(len(X), size=size)
    predict = getattr(model, method)
    assert_allclose(predict(X[rows]), predict(X)[rows], rtol=1e-6)


def test_held_out_pixels_borrow_from_their_neighbours(split):
    model, X, truth, train = split
    assert np.mean(model.predict(X[~train]) == truth[~train]) > 0.93
    assert model.score(X[~train]) > ordinary_score(model, X[~train, 2]).mean() + 0.4


@pytest.mark.parametrize("part", ["beside", "hole", "around"])
def test_rows_with_neighbours_are_smoothed_wherever_they_lie(phantom, part):
    X, truth = phantom((96, 96), blur=7)
    middle = (np.abs(X[:, :2] - 48) < 28).all(axis=1)
    train = {"beside": X[:, 1] < 48, "hole": ~middle, "around": middle}[part]
    model = StudentTSVGMM(3, random_state=0).fit(X[train])
    assert np.mean(model.predict(X[~train]) == truth[~train]) > 0.97
    assert np.mean(model.predict(X) == truth) > 0.97
    assert model.score(X[~train]) > ordinary_score(model, X[~train, 2]).mean() + 0.3


def test_pixels_between_the_fitted_ones(phantom):
    X, truth = phantom((96, 96), blur=8)
    even = (X[:, :2] % 2 == 0).all(axis=1)
    model = StudentTSVGMM(3, random_state=0).fit(X[even])
    labels = model.predict(X)
    assert np.mean(labels[even] == model.labels_) > 0.97
    assert np.mean(labels == truth) > 0.96


def test_density_of_a_held_out_pixel_integrates_to_one(split):
    model, X, _, train = split
    rows = np.repeat(X[~train][[100]], len(VALUES), axis=0)
    rows[:, 2] = VALUES
    mass = integrate.trapezoid(np.exp(model.score_samples(rows)), VALUES)
    assert mass == pytest.approx(1, abs=1e-5)


def test_no_pixel_of_another_image_vouches_for_itself(fitted, phantom):
    X, _ = phantom((6, 7), blur=1, seed=1)
    densities = []
    for X[17, 2] in VALUES[::4]:
        densities.append(np.exp(fitted[0].score_samples(X)[17]))
    assert integrate.trapezoid(densities, VALUES[::4]) == pytest.approx(1, abs=1e-5)


def test_another_image_is_inferred_afresh_in_any_order(fitted, phantom):
    model, (X, truth) = fitted[0], phantom(seed=1)
    before = model.proportions_.copy()
    labels, order = model.predict(X), np.random.default_rng(0).permutation(len(X))
    assert np.mean(labels == truth) > 0.97
    assert model.score(X) > ordinary_score(model, X[:, 2]).mean() + 0.4
    assert_array_equal(model.predict_proba(X).argmax(axis=1), labels)
    assert_array_equal(model.predict(X[order]), labels[order])
    assert_array_equal(model.proportions_, before)


def test_another_image_with_its_own_scaler(phantom):
    (X, _), (other, truth) = phantom(), phantom((70, 45), seed=1)
    X[:, :2], other[:, :2] = scale(X[:, :2]), scale(other[:, :2])
    model = StudentTSVGMM(3, random_state=0).fit(X)
    assert np.mean(model.predict(other) == truth) > 0.97


def test_each_image_of_a_batch_is_judged_by_itself(fitted, phantom):
    model, X, _ = fitted
    images = [phantom(seed=1)[0], X, phantom((30, 70), seed=2)[0]]
    apart = np.concatenate([model.score_samples(image) for image in images])
    assert_allclose(model.score_samples(np.vstack(images)), apart)


def test_shuffled_other_images_warn(fitted, phantom):
    X = np.vstack([phantom(seed=seed)[0] for seed in (1, 2)])
    X = np.random.default_rng(0).permutation(X)
    with pytest.warns(UserWarning, match="raster order.*global weights"):
        scores = fitted[0].score_samples(X)
    assert_allclose(scores, ordinary_score(fitted[0], X[:, 2]))


def test_several_images_keep_their_own_proportions(album):
    model, X, truth, train = album
    assert model.n_images_ == 3
    assert np.mean(model.labels_ == truth[train]) > 0.96
    assert_array_equal(model.predict(X[train]), model.labels_)
    scores = model.score_samples(X)
    assert_allclose(model.score_samples(X[train]), scores[train])
    assert_allclose(model.score_samples(X[~train]), scores[~train])
    assert np.mean(model.predict(X[~train]) == truth[~train]) > 0.95


def test_images_held_out_at_the_same_positions(phantom):
    parts = [phantom(seed=seed) for seed in (0, 1)]
    X, truth = (np.concatenate(part) for part in zip(*parts, strict=True))
    train = (X[:, 0] + 2 * X[:, 1]) % 5 > 0
    model = StudentTSVGMM(3, random_state=0).fit(X[train])
    assert np.mean(model.predict(X[~train]) == truth[~train]) > 0.96


def test_an_image_that_misses_one_fitted_mask_is_still_another_image(phantom):
    X, (other, truth) = phantom()[0], phantom(seed=2)
    left = X[:, 0] < 28
    model = StudentTSVGMM(3, random_state=0).fit(
        np.vstack([X[left], phantom(seed=1)[0]])
    )
    assert np.mean(model.predict(other[~left]) == truth[~left]) > 0.97


def test_samples_have_the_moments_and_places_of_the_model(phantom):
    X, _ = phantom()
    X = np.column_stack([X[:, 2], 0.5 * X[:, 1] + 3, np.full(len(X), 7), X[:, 0]])
    model = StudentTSVGMM(3, coords=[3, 1], random_state=0).fit(X)
    rows, labels = model.sample(60_000)
    assert_array_equal(rows[:, 2], 7)
    y, x = ((rows[:, 1] - 3) * 2).astype(int), rows[:, 3].astype(int)
    maps = model.proportion_maps()
    assert maps[labels, y, x].mean() == pytest.approx(
        (maps**2).sum(0).mean(), abs=0.005
    )
    assert abs(np.corrcoef(labels, np.arange(len(labels)))[0, 1]) < 0.02
    for k in range(3):
        values = rows[labels == k, 0]
        assert len(values) / len(rows) == pytest.approx(maps[k].mean(), abs=0.01)
        assert values.mean() == pytest.approx(model.means_[k, 0], abs=0.02)
        assert values.var() == pytest.approx(model.covariances_[k, 0, 0], rel=0.05)
    assert_array_equal(model.sample(5)[0], model.sample(5)[0])
    assert not np.array_equal(model.sample(5)[0], model.sample(5, random_state=1)[0])


def test_score_weighs_rows_as_repetition_does(fitted):
    model, X, _ = fitted
    counts = np.random.default_rng(0).integers(0, 4, len(X))
    repeated = model.score(np.repeat(X, counts, axis=0))
    assert model.score(X, sample_weight=counts) == pytest.approx(repeated)
    with pytest.raises(ValueError, match="sample_weight"):
        model.score(X, sample_weight=counts[1:])
