"""What a released version stored opens whole. ``format_1`` is from version 0.1.0."""

import copy
import pickle
from pathlib import Path

import numpy as np
import pytest
from cases import answers, as_input
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.metrics import adjusted_rand_score

from sklearn_mgmm import MGMMTree

pytestmark = pytest.mark.filterwarnings(
    "ignore::sklearn.exceptions.InconsistentVersionWarning"
)

FOLDER = Path(__file__).parent / "format_1"
DATA = dict(np.load(FOLDER / "inputs.npz"))
ANSWERS = dict(np.load(FOLDER / "answers.npz"))
NAMES = sorted(path.stem for path in FOLDER.glob("*.pickle"))
ESTIMATORS = [name for name in NAMES if name not in ("hierarchy", "scorer")]
# These learn nothing in fit, so they answer with the method of the day.
SEGMENTERS = ["mixture_segmenter", "region_segmenter"]


def load(name):
    return pickle.loads((FOLDER / f"{name}.pickle").read_bytes())


@pytest.mark.parametrize("name", sorted(set(NAMES) - set(SEGMENTERS)))
@pytest.mark.parametrize("stored_again", [False, True])
def test_the_answers_are_the_same(name, stored_again):
    stored, key = load(name)
    if stored_again:
        stored = pickle.loads(pickle.dumps(stored))
    found = {f"{name}.{q}": a for q, a in answers(name, stored, key, DATA).items()}
    assert set(found) == {each for each in ANSWERS if each.startswith(f"{name}.")}
    for question, answer in found.items():
        assert_allclose(answer, ANSWERS[question], 1e-4, 1e-4, err_msg=question)


@pytest.mark.parametrize(
    ("name", "key"),
    [
        ("spatial", "other_rows"),
        ("spatial_paper", "other_rows"),
        ("pipeline_spatial", "other"),
    ],
)
def test_another_image_is_labelled_as_well(name, key):
    truth = DATA["other_truth"].ravel()
    labels = load(name)[0].predict(as_input(DATA, key))
    assert np.mean(labels == truth) >= np.mean(ANSWERS[f"{name}:other"] == truth) - 5e-3


def test_the_segmenters_label_as_well():
    (classes,) = load("mixture_segmenter")[0].predict([DATA["image"]])
    before = np.mean(ANSWERS["mixture_segmenter.predict"] == DATA["truth"])
    assert np.mean(classes == DATA["truth"]) >= before - 5e-3
    (regions,) = load("region_segmenter")[0].predict([DATA["photo"]])
    assert regions.max() == 3
    before = ANSWERS["region_segmenter.predict"]
    assert adjusted_rand_score(before.ravel(), regions.ravel()) > 0.4


@pytest.mark.parametrize("name", ESTIMATORS)
def test_an_estimator_has_every_attribute_of_a_new_one(name):
    stored, key = load(name)
    fresh = clone(stored)
    assert repr(copy.deepcopy(stored)) == repr(fresh)
    if key:
        fresh.fit(as_input(DATA, key))
    steps = [[s for _, s in getattr(e, "steps", [("", e)])] for e in (stored, fresh)]
    for old, new in zip(*steps, strict=True):
        if type(old).__module__.startswith("sklearn_mgmm"):
            assert set(vars(old)) | {"labels_"} == set(vars(new)) | {"labels_"}


@pytest.mark.parametrize("name", ["tree", "tree_constant_column", "tree_cut"])
def test_every_method_of_a_tree_works(name):
    tree, key = load(name)
    X = DATA[key]
    assert tree.bic(X) > tree.aic(X) > -2 * len(X) * tree.score(X)
    assert_allclose(tree.apply(X), tree.tree_.leaves[tree.predict(X)])
    assert_allclose(tree.sample(9000)[0].mean(axis=0), X.mean(axis=0), atol=0.3)
    assert tree.export_text().count("leaf") == tree.n_components_
    assert_allclose(tree.cut(max_depth=0).means_[0], X.mean(axis=0), atol=1e-6)
    assert_allclose(tree.marginal([0]).means_, tree.means_[:, :1])
    assert_allclose(tree.affine(2 * np.eye(X.shape[1])).means_, 2 * tree.means_)
    assert_allclose(
        tree.precisions_ @ tree.covariances_[:, :, :1],
        [np.eye(X.shape[1], 1)] * tree.n_components_,
        atol=1e-6,
    )
    assert not np.isnan(tree.impute(np.where(X > 5, np.nan, X))).any()
    before = tree.predict(X)
    assert np.mean(copy.deepcopy(tree).partial_fit(X[:9]).predict(X) == before) > 0.95
    assert tree.regress(X, [0], [2]).mean() == pytest.approx(X[:, 2].mean(), abs=0.1)


@pytest.mark.parametrize("name", ["spatial", "spatial_volume", "spatial_table"])
def test_a_spatial_model_scores_and_samples(name):
    model, key = load(name)
    X = DATA[key]
    assert model.score(X) == pytest.approx(
        ANSWERS[f"{name}.score_samples"].mean(), 1e-4
    )
    assert_allclose(model.sample(9000)[0].mean(axis=0), X.mean(axis=0), atol=0.6)


def test_a_later_format_is_refused():
    state = {**MGMMTree().__getstate__(), "_format_version": 99}
    with pytest.raises(ValueError, match="format 99"):
        MGMMTree.__new__(MGMMTree).__setstate__(state)
