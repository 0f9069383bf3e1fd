"""Classes learnt from a few marked pixels."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import ndimage

from sklearn_mgmm import StudentTSVGMM

FULL = {"shape": (192, 192), "n_classes": 4, "blur": 12, "noise": 0.5}


@pytest.mark.parametrize("names", [[7, 0, 3, 7], [2, 5, 5, 1]])
def test_a_class_may_have_two_tones_and_keeps_its_number(phantom, names):
    X, tones = phantom(**FULL, seed=3)
    truth = np.array(names)[tones]
    marked = np.random.default_rng(0).random(len(X)) < 0.005
    model = StudentTSVGMM(random_state=0).fit(X, seeds=np.where(marked, truth, -1))
    assert_array_equal(model.classes_, np.unique(names))
    assert_array_equal(model.component_labels_, names)
    assert np.mean(model.labels_ == truth) > 0.98
    other, tones = phantom(**FULL, seed=4)
    labels = model.classes_[model.predict_proba(other).argmax(axis=1)]
    assert np.mean(labels == np.array(names)[tones]) > 0.98


@pytest.mark.parametrize("seed", range(4))
def test_one_dot_for_each_class_is_enough_wherever_it_lies(phantom, seed):
    X, truth = phantom((128, 128), 3, blur=10, noise=0.8)
    image, rng = truth.reshape(128, 128), np.random.default_rng(seed)
    seeds = np.full(image.shape, -1)
    for k in range(3):
        y, x = rng.choice(np.argwhere(ndimage.binary_erosion(image == k, iterations=2)))
        seeds[y : y + 2, x : x + 2] = 2 - k
    labels = StudentTSVGMM(random_state=0).fit_predict(X, seeds=seeds)
    assert np.mean(labels == 2 - truth) > 0.96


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
        (lambda truth: truth * 0, "must mark 2"),
    ],
)
def test_bad_seeds_are_refused(fitted, change, message):
    _, X, truth = fitted
    with pytest.raises(ValueError, match=message):
        StudentTSVGMM().fit(X, seeds=change(truth))
