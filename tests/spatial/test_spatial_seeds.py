"""Classes learnt from a few marked pixels."""

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import ndimage
from sklearn.ensemble import RandomForestClassifier
from sklearn.svm import LinearSVC

from sklearn_mgmm import ImageFeatures, MixtureSegmenter, StudentTSVGMM
from sklearn_mgmm.datasets import make_phantom
from sklearn_mgmm.segmentation import _tiles

FULL = {"shape": (192, 192), "n_classes": 4, "blur": 12, "noise": 0.5}


@pytest.mark.parametrize("names", [[7, 0, 3, 7], [2, 5, 5, 1]])
def test_a_class_may_have_two_tones_and_keeps_its_number(phantom, names):
    X, tones = phantom(**FULL, seed=3)
    truth = np.array(names)[tones]
    marked = np.random.default_rng(0).random(len(X)) < 0.005
    model = StudentTSVGMM(random_state=0).fit(X, seeds=np.where(marked, truth, -1))
    assert_array_equal(model.classes_, np.unique(names))
    assert_array_equal(model.component_labels_, np.unique(names).repeat(3))
    assert np.mean(model.labels_ == truth) > 0.96
    other, tones = phantom(**FULL, seed=4)
    labels = model.classes_[model.predict_proba(other).argmax(axis=1)]
    assert np.mean(labels == np.array(names)[tones]) > 0.96


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("texture", "noise"), [(None, 0.6), ("filters", 0.3)])
def test_one_dot_for_each_class_is_enough_wherever_it_lies(texture, noise, seed):
    picture, truth = make_phantom((128, 128), 3, blur=10, noise=noise, random_state=0)
    X, truth = ImageFeatures(texture=texture).fit_transform([picture]), truth.ravel()
    image, rng = truth.reshape(128, 128), np.random.default_rng(seed)
    seeds = np.full(image.shape, -1)
    for k in range(3):
        y, x = rng.choice(np.argwhere(ndimage.binary_erosion(image == k, iterations=2)))
        seeds[y : y + 2, x : x + 2] = 2 - k
    labels = StudentTSVGMM(random_state=0).fit_predict(X, seeds=seeds)
    assert np.mean(labels == 2 - truth) > 0.9


def test_fewer_gaussians_than_classes_are_refused(fitted):
    _, X, truth = fitted
    seeds = np.where(np.arange(len(X)) % 37 == 0, truth, -1)
    assert StudentTSVGMM(3).fit(X, seeds=seeds).n_components_ == 3
    with pytest.raises(ValueError, match=r"3 classes.*n_components allows 2"):
        StudentTSVGMM(2).fit(X, seeds=seeds)


def test_a_seed_keeps_its_label_against_the_evidence(phantom):
    X, truth = phantom()
    seeds = np.where(np.arange(len(X)) % 37 == 0, truth, -1)
    seeds[np.flatnonzero(truth == 0)[100]] = 2
    labels = StudentTSVGMM(random_state=0).fit_predict(X, seeds=seeds)
    assert_array_equal(labels[seeds >= 0], seeds[seeds >= 0])
    assert np.mean(labels == truth) > 0.96


def test_y_is_no_seed(fitted):
    model, X, truth = fitted
    labels = StudentTSVGMM(3, random_state=0).fit_predict(X, 2 - truth)
    assert_array_equal(labels, model.labels_)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda truth: truth[1:], "has shape"),
        (lambda truth: truth.reshape(56, 48), "has shape"),
        (lambda truth: truth / 2, "labels from 0"),
        (lambda truth: truth - 2, "labels from 0"),
        (lambda truth: truth.astype(str), "integers"),
        (lambda truth: -(truth > 0).astype(int), "two or more"),
        (lambda truth: truth, "no pixel is -1"),
    ],
)
def test_bad_seeds_are_refused(fitted, change, message):
    _, X, truth = fitted
    with pytest.raises(ValueError, match=message):
        StudentTSVGMM().fit(X, seeds=change(truth))


def cracks(shape, seed):
    """Thin dark sheets, on a ground whose tone varies by more than their contrast."""
    rng = np.random.default_rng(seed)
    field, ground = (ndimage.gaussian_filter(rng.normal(size=shape), 8) for _ in "ab")
    slope = np.linalg.norm(np.gradient(field), axis=0)
    truth = abs(field) < 1.2 * slope
    image = 128 + 30 * ground / ground.std() - 25 * truth + rng.normal(0, 3, shape)
    seeds = np.where(rng.random(shape) < 0.03, truth, -1)
    return image.clip(0, 255).astype(np.uint8), truth, seeds


def overlap(labels, truth):
    return np.sum((labels == 1) & truth) / np.sum((labels == 1) | truth)


@pytest.mark.parametrize(
    "model", [StudentTSVGMM(), RandomForestClassifier(20, random_state=0), LinearSVC()]
)
def test_cracks_are_learnt_and_marks_are_kept(model):
    image, truth, seeds = cracks((160, 160), 0)
    other, other_truth, _ = cracks((160, 160), 1)
    seeds[0, 0] = not truth[0, 0]
    segmenter = MixtureSegmenter(model, shared=True)
    (first,) = segmenter.fit_predict([image], seeds=[seeds])
    again, second = segmenter.predict([image, other])
    assert_array_equal(first[seeds >= 0], seeds[seeds >= 0])
    assert_array_equal(again, first)
    assert overlap(first, truth) > 0.8
    assert overlap(second, other_truth) > 0.75


def test_cracks_are_learnt_in_a_masked_volume():
    volume, truth, seeds = cracks((40, 48, 48), 0)
    hidden = np.indices(volume.shape).sum(axis=0) < 30
    features = ImageFeatures(texture="filters", channel_axis=None)
    (labels,) = MixtureSegmenter(StudentTSVGMM(), features).fit_predict(
        [np.ma.masked_array(volume, hidden)], seeds=[seeds]
    )
    assert_array_equal(labels < 0, hidden)
    assert overlap(labels, truth & ~hidden) > 0.8


@pytest.mark.parametrize("model", [StudentTSVGMM(), LinearSVC()])
def test_blocks_agree_with_the_whole_and_keep_the_marks(model, monkeypatch):
    monkeypatch.setattr(_tiles, "BLOCK_PIXELS", 6000)
    image, truth, seeds = cracks((60, 420), 0)
    seeds[30, 400] = not truth[30, 400]
    segmenter = MixtureSegmenter(model, shared=True).fit([image], seeds=[seeds])
    whole, lazy = segmenter.predict([image, da.from_array(image, 50)])
    assert lazy.npartitions > 1
    assert np.mean(lazy.compute() == whole) > 0.9995
    assert lazy[30, 400].compute() == seeds[30, 400]


def test_a_stroke_corrects_its_surroundings_alone():
    y, x = np.indices((100, 200))
    discs = [np.hypot(y - 50, x - middle) < 12 for middle in (30, 100, 170)]
    image = np.random.default_rng(0).normal(np.any(discs, axis=0), 0.1)
    seeds = np.full(image.shape, -1)
    seeds[5:95, 60:64] = 0
    seeds[48:53, 22:38] = 1
    seeds[49:52, 160:180] = 0  # The third disc looks the same, but is not wanted.
    X = ImageFeatures().fit_transform([image])
    labels = StudentTSVGMM().fit_predict(X, seeds=seeds).reshape(image.shape)
    shares = [labels[disc].mean() for disc in discs]
    assert shares == pytest.approx([1, 1, 0], abs=0.2)


def test_shading_is_fitted_on_request():
    image, truth = make_phantom((128, 128), 2, noise=0.1, random_state=0)
    X = ImageFeatures().fit_transform([(image + 2) * np.linspace(0.6, 1.4, 128)])
    seeds = np.full(truth.shape, -1)
    seeds[::4, 50:78:4] = truth[::4, 50:78:4]
    labels = StudentTSVGMM(shading=True).fit_predict(X, seeds=seeds)
    assert np.mean(labels == truth.ravel()) > 0.97
