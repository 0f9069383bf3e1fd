"""What a released version stored opens whole.

Formats 1, 2 and 3 are those of versions 0.1.0, 0.2.0 and 0.3.0.
"""

import copy
import pickle
from pathlib import Path

import numpy as np
import pytest
from cases import SEEDED_SEGMENTERS, answers, as_input
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.metrics import adjusted_rand_score

from sklearn_mgmm import MGMMTree, StereoFeatures, StudentTSVGMM, io
from sklearn_mgmm._migrations import Versioned

pytestmark = pytest.mark.filterwarnings(
    "ignore::sklearn.exceptions.InconsistentVersionWarning"
)

HERE = Path(__file__).parent
FORMATS = ["format_1", "format_2", "format_3"]
INPUTS = {each: dict(np.load(HERE / each / "inputs.npz")) for each in FORMATS}
ANSWERS = {each: dict(np.load(HERE / each / "answers.npz")) for each in FORMATS}
STORED = [(path.parent.name, path.stem) for path in sorted(HERE.glob("*/*.pickle"))]
ESTIMATORS = [each for each in STORED if each[1] not in ("hierarchy", "scorer")]
# These learn nothing in fit, so they answer with the method of the day.
SEGMENTERS = ["mixture_segmenter", "region_segmenter"]
MATCHERS = {"motion_features": 2, "stereo_features": 1}  # and their last columns
each_format = pytest.mark.parametrize("version", FORMATS)


def load(version, name):
    return pickle.loads((HERE / version / f"{name}.pickle").read_bytes())


@pytest.mark.parametrize(
    ("version", "name"), [each for each in STORED if each[1] not in SEGMENTERS]
)
@pytest.mark.parametrize("stored_again", [False, True])
def test_the_answers_are_the_same(version, name, stored_again):
    stored, key = load(version, name)
    if stored_again:
        stored = pickle.loads(pickle.dumps(stored))
    found = answers(name, stored, key, INPUTS[version])
    expected = {
        question.removeprefix(f"{name}."): answer
        for question, answer in ANSWERS[version].items()
        if question.startswith(f"{name}.")
    }
    assert set(found) == set(expected)
    for question, answer in found.items():
        if name in MATCHERS:
            n_kept = answer.shape[1] - MATCHERS[name]
            change = np.median(abs(answer - expected[question])[:, n_kept:])
            # The stored pair is not rectified, so it has no true disparity.
            assert change < 0.1 or name == "stereo_features"
            answer = answer[:, :n_kept]
            expected[question] = expected[question][:, :n_kept]
        assert_allclose(answer, expected[question], 1e-4, 1e-4, err_msg=question)


@each_format
@pytest.mark.parametrize(
    ("name", "key"),
    [
        ("spatial", "other_rows"),
        ("spatial_paper", "other_rows"),
        ("pipeline_spatial", "other"),
    ],
)
def test_another_image_is_labelled_as_well(version, name, key):
    truth = INPUTS[version]["other_truth"].ravel()
    labels = load(version, name)[0].predict(as_input(INPUTS[version], key))
    before = ANSWERS[version][f"{name}:other"]
    assert np.mean(labels == truth) >= np.mean(before == truth) - 5e-3


@pytest.mark.parametrize(
    ("name", "key"),
    [("spatial_seeds", "other_rows"), *((name, "other") for name in SEEDED_SEGMENTERS)],
)
def test_what_seeds_taught_labels_another_image_alike(name, key):
    labels = load("format_3", name)[0].predict(as_input(INPUTS["format_3"], key))
    assert np.mean(labels == ANSWERS["format_3"][f"{name}:other"]) > 0.995


def test_a_stored_model_still_refits_the_exposure():
    data = INPUTS["format_2"]
    truth = data["other_truth"].ravel()
    brighter = data["other_rows"] * [1, 1, 1.5] + [0, 0, 1]
    labels = load("format_2", "spatial")[0].predict(brighter)
    before = ANSWERS["format_2"]["spatial:brighter"]
    assert np.mean(labels == truth) >= np.mean(before == truth) - 5e-3


@each_format
def test_the_segmenters_label_as_well(version):
    data = INPUTS[version]
    (classes,) = load(version, "mixture_segmenter")[0].predict([data["image"]])
    before = np.mean(ANSWERS[version]["mixture_segmenter.predict"] == data["truth"])
    assert np.mean(classes == data["truth"]) >= before - 5e-3
    (regions,) = load(version, "region_segmenter")[0].predict([data["photo"]])
    assert regions.max() == 3
    before = ANSWERS[version]["region_segmenter.predict"]
    assert adjusted_rand_score(before.ravel(), regions.ravel()) > 0.4


@pytest.mark.parametrize(("version", "name"), ESTIMATORS)
def test_an_estimator_has_every_attribute_of_a_new_one(version, name):
    stored, key = load(version, name)
    fresh = clone(stored)
    assert repr(copy.deepcopy(stored)) == repr(fresh)
    if key:
        seeds = (
            {"seeds": [INPUTS[version]["seeds"]]} if name in SEEDED_SEGMENTERS else {}
        )
        fresh.fit(as_input(INPUTS[version], key), **seeds)
    steps = [[s for _, s in getattr(e, "steps", [("", e)])] for e in (stored, fresh)]
    for old, new in zip(*steps, strict=True):
        if type(old).__module__.startswith("sklearn_mgmm"):
            assert set(vars(old)) | {"labels_"} == set(vars(new)) | {"labels_"}


@each_format
@pytest.mark.parametrize("name", ["tree", "tree_constant_column", "tree_cut"])
def test_every_method_of_a_tree_works(version, name):
    tree, key = load(version, name)
    X = INPUTS[version][key]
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
    stream = copy.deepcopy(tree).set_params(refine=True).partial_fit(X[:9])
    assert np.mean(stream.predict(X) == before) > 0.95
    assert tree.regress(X, [0], [2]).mean() == pytest.approx(X[:, 2].mean(), abs=0.1)


@pytest.mark.parametrize(
    ("version", "name"),
    [
        ("format_2", "tree_stream"),
        ("format_3", "tree_stream"),
        ("format_3", "tree_long_stream"),
    ],
)
def test_a_stored_stream_goes_on(version, name):
    stream, key = load(version, name)
    X = INPUTS[version][key]
    before = stream.predict(X)
    stream.partial_fit(X[before == 0] + 100)
    assert np.sum(stream.means_[:, 0] > 50) == 1
    assert np.mean(stream.predict(X) == before) > 0.95


@each_format
@pytest.mark.parametrize("name", ["spatial", "spatial_volume", "spatial_table"])
def test_a_spatial_model_scores_and_samples(version, name):
    model, key = load(version, name)
    X = INPUTS[version][key]
    expected = ANSWERS[version][f"{name}.score_samples"].mean()
    assert model.score(X) == pytest.approx(expected, 1e-4)
    assert_allclose(model.sample(9000)[0].mean(axis=0), X.mean(axis=0), atol=0.6)


@pytest.mark.parametrize(
    ("name", "key", "spacing"),
    [
        ("plane.labels.png", "plane", None),
        ("plane.labels.tif", "plane", None),
        ("plane.labels.nii.gz", "plane", None),
        ("volume.labels.tif", "volume", None),
        ("scan.labels.nii.gz", "volume", (3, 0.5, 0.5)),
        ("stack.labels.tif", "volume", (3, 0.5, 0.5)),
        ("map.labels.tif", "plane", (10, 10)),
        ("volume.labels.nrrd", "volume", None),
        ("volume.labels.mha", "volume", None),
        ("scan.labels.nrrd", "volume", (3, 0.7, 0.5)),
        ("scan.labels.mha", "volume", (3, 0.7, 0.5)),
    ],
)
def test_label_files_keep_their_labels_and_geometry(name, key, spacing):
    paths = list(HERE.glob(f"*/{name}"))
    assert paths
    for path in paths:
        expected = np.load(path.parent / "labels.npz")[key]
        assert_array_equal(io.read_labels(path), expected)
        if spacing:
            assert_allclose(io.read_file(path).spacing, spacing)


@each_format
def test_settings_that_were_ignored_open_at_their_defaults(version, monkeypatch):
    ignored = {"smoothing": 2.0, "shading": True, "prior": "gaussian", "spacing": [1]}
    if version == "format_3":
        ignored |= {"algorithm": "map_em", "exposure": "each"}
    else:
        ignored |= {"init_params": "kmeans"}

    def with_settings(model, state):
        Versioned.__setstate__(model, state | ignored)

    monkeypatch.setattr(StudentTSVGMM, "__setstate__", with_settings, raising=False)
    model, key = load(version, "spatial_table")
    X = INPUTS[version][key]
    assert_array_equal(model.predict(X), ANSWERS[version]["spatial_table.predict"])
    assert clone(model).fit(X).n_components_ == 4


def test_a_range_of_disparities_that_was_ignored_is_dropped():
    features = StereoFeatures(disparity="precomputed", disparity_range=(0, 9))
    pairs = [(np.eye(4), np.ones((4, 4)))]
    with pytest.raises(ValueError, match="disparity_range"):
        features.fit(pairs)
    features.__setstate__(features.__getstate__() | {"_format_version": 3})
    assert_array_equal(features.transform(pairs)[:, -1], 1)


def test_a_later_format_is_refused():
    state = {**MGMMTree().__getstate__(), "_format_version": 99}
    with pytest.raises(ValueError, match="format 99"):
        MGMMTree.__new__(MGMMTree).__setstate__(state)


@pytest.mark.parametrize("name", ["clustering", "clustering_gaps", "clustering_cut"])
@pytest.mark.parametrize("version", FORMATS[1:])
def test_a_stored_clustering_explains_itself(version, name):
    model, key = load(version, name)
    X = INPUTS[version][key]
    labels = model.predict(X)
    assert_allclose(model.cluster_sizes_, np.bincount(labels), rtol=0.05)
    means = [np.nanmean(X[labels == k], axis=0) for k in range(model.n_clusters_)]
    assert_allclose(model.cluster_centers_, means, atol=0.2)
    assert model.export_text().count("Cluster") == model.n_clusters_
