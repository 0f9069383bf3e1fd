import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.cluster import KMeans
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks

from sklearn_mgmm import (
    ImageFeatures,
    MGMMTree,
    MixtureSegmenter,
    RegionSegmenter,
    StudentTSVGMM,
)
from sklearn_mgmm.datasets import make_phantom
from sklearn_mgmm.metrics import get_scorer

SEGMENTERS = [RegionSegmenter(), MixtureSegmenter(MGMMTree(max_leaf_nodes=2))]


@pytest.mark.parametrize("segmenter", SEGMENTERS)
@pytest.mark.parametrize(
    "check",
    [
        "check_estimator_cloneable",
        "check_estimator_repr",
        "check_get_params_invariance",
        "check_no_attributes_set_in_init",
        "check_parameters_default_constructible",
        "check_set_params",
        "check_valid_tag_types",
    ],
)
def test_input_free_checks(segmenter, check):
    getattr(estimator_checks, check)(type(segmenter).__name__, segmenter)


@pytest.mark.parametrize("segmenter", SEGMENTERS)
@pytest.mark.parametrize("method", ["fit", "predict"])
def test_a_bare_image_is_refused(segmenter, method):
    with pytest.raises(ValueError, match=r"\[image\]"):
        getattr(segmenter, method)(np.zeros((20, 20, 3)))


@pytest.mark.parametrize("segmenter", SEGMENTERS)
def test_a_transposed_map_is_refused(segmenter):
    with pytest.raises(ValueError, match="shape"):
        segmenter.score([np.eye(20, 30)], [np.zeros((30, 20), int)])


def test_a_search_against_several_maps_finds_the_classes():
    images, maps = [], []
    for seed in range(4):
        image, truth = make_phantom(
            (60 + seed, 70), 3, noise=0.3, blur=6, random_state=seed
        )
        images.append(image)
        maps.append([truth] * (1 + seed))
    search = GridSearchCV(
        MixtureSegmenter(StudentTSVGMM(random_state=0)),
        {"model__n_components": [2, 3, 6]},
        cv=2,
    )
    assert search.fit(images, maps).best_params_ == {"model__n_components": 3}
    assert search.best_score_ > 0.95


@pytest.mark.parametrize("scoring", [None, get_scorer("covering")])
def test_a_search_finds_the_number_of_regions(scoring):
    maps = [np.arange(3).repeat(20) * np.ones((height, 1), int) for height in (30, 40)]
    search = GridSearchCV(
        RegionSegmenter(), {"n_regions": [1, 3, 9]}, cv=2, scoring=scoring
    )
    assert search.fit([each / 2 for each in maps], maps).best_params_ == {
        "n_regions": 3
    }


def test_any_clusterer_labels_a_masked_volume():
    volume = np.ma.masked_equal(np.arange(3).repeat(20).reshape(3, 4, 5), 1)
    features = make_pipeline(
        ImageFeatures(position=False, channel_axis=None), StandardScaler()
    )
    labels, nothing = MixtureSegmenter(KMeans(2, random_state=0), features).predict(
        [volume, np.full((2, 2, 2), np.nan)]
    )
    assert sorted(labels[:, 0, 0]) == [-1, 0, 1]
    assert_array_equal(labels == -1, volume.mask)
    assert (nothing == -1).all()


def test_features_must_know_their_pixels():
    with pytest.raises(ValueError, match="StandardScaler"):
        MixtureSegmenter(KMeans(), StandardScaler()).fit([np.eye(4)])


def test_verbose_shows_progress(capsys):
    MixtureSegmenter(MGMMTree(), verbose=1).predict([np.eye(4)] * 3)
    assert "3/3" in capsys.readouterr().err


def test_an_image_gets_the_same_regions_wherever_it_stands_in_the_list():
    image = make_phantom((40, 40), random_state=0)[0]
    segmenter = RegionSegmenter(20, random_state=np.random.RandomState(0))
    assert_array_equal(*segmenter.predict([image, image]))
