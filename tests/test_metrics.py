import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.spatial.distance import cdist
from skimage.metrics import variation_of_information as skimage_voi
from sklearn.base import BaseEstimator
from sklearn.metrics import rand_score
from sklearn.model_selection import GridSearchCV

from sklearn_mgmm import metrics

METRICS = [
    metrics.rand_index,
    metrics.variation_of_information,
    metrics.covering,
    metrics.boundary_displacement_error,
]
label_maps = arrays(np.int64, (5, 7), elements=st.integers(0, 4))


def slow_covering(truth, labels):
    total = 0
    for region in (truth == i for i in np.unique(truth)):
        others = (labels == j for j in np.unique(labels))
        total += region.sum() * max(
            (region & o).sum() / (region | o).sum() for o in others
        )
    return total / truth.size


def slow_displacement(truth, labels):
    def marks(image):
        found = np.any(np.gradient(image), axis=0)
        if not found.any():
            found[[0, -1]] = found[:, [0, -1]] = True
        return np.argwhere(found)

    distances = cdist(marks(truth), marks(labels))
    return (distances.min(axis=0).mean() + distances.min(axis=1).mean()) / 2


@settings(derandomize=True, deadline=None, max_examples=60)
@given(label_maps, label_maps)
def test_scores_match_their_oracles(truth, labels):
    expected = [
        rand_score(truth.ravel(), labels.ravel()),
        sum(skimage_voi(truth, labels)),
        slow_covering(truth, labels),
        slow_displacement(truth, labels),
    ]
    found = [metric(truth, labels) for metric in METRICS]
    np.testing.assert_allclose(found, expected, atol=1e-12)


@pytest.fixture
def maps():
    return np.random.default_rng(0).integers(0, 3, (3, 4, 5)).repeat(3, 1).repeat(3, 2)


@pytest.mark.parametrize("metric", METRICS)
def test_several_maps_give_the_mean(metric, maps):
    expected = np.mean([metric(each, maps[0]) for each in maps[1:]])
    assert metric(list(maps[1:]), maps[0]) == pytest.approx(expected)
    assert metric(maps[1:], maps[0]) == pytest.approx(expected)


@pytest.mark.parametrize("metric", METRICS)
def test_masked_pixels_are_left_out(metric, maps):
    expected = metric(maps[0, :7], maps[1, :7])
    hidden = np.indices(maps[0].shape)[0] >= 7
    assert metric(maps[0], np.where(hidden, -1, maps[1])) == pytest.approx(expected)
    masked = np.ma.masked_array(maps[0].astype(np.uint8), hidden)
    assert metric(masked, maps[1]) == pytest.approx(expected)
    assert metric(np.where(hidden, np.nan, maps[0]), maps[1]) == pytest.approx(expected)


@pytest.mark.parametrize("metric", METRICS)
def test_names_and_types_of_labels_do_not_matter(metric, maps):
    renamed = metric(maps[0] * 10**15, (80 * maps[1]).astype(np.uint8))
    assert renamed == pytest.approx(metric(maps[0], maps[1]))


def test_a_label_for_each_pixel_needs_no_dense_table():
    labels = np.arange(250_000).reshape(500, 500)
    assert metrics.rand_index(labels, labels[::-1]) == 1


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (np.transpose, "shape"),
        (lambda labels: labels + 0.5, "whole numbers"),
        (lambda labels: labels - 5, "whole numbers"),
        (lambda labels: 0 * labels - 1, "masked"),
        (lambda labels: [], "one or more"),
    ],
)
def test_bad_maps_are_refused(metric, change, message, maps):
    with pytest.raises(ValueError, match=message):
        metric(change(maps[0]), maps[1])


def test_pooled_covering_weighs_images_by_their_maps(maps):
    pooled = metrics.pooled_covering([maps[0], [maps[1]] * 3], [maps[2], maps[1]])
    assert pooled == pytest.approx((metrics.covering(maps[0], maps[2]) + 3) / 4)
    with pytest.raises(ValueError, match="1 for 2 images"):
        metrics.pooled_covering([maps[0]], maps[1:])


class Threshold(BaseEstimator):
    def __init__(self, level=0.0):
        self.level = level

    def fit(self, images, maps=None):
        return self

    def predict(self, images):
        return [image > self.level for image in images]


@pytest.mark.parametrize(
    "name",
    [
        "rand_index",
        "covering",
        "neg_variation_of_information",
        "neg_boundary_displacement_error",
    ],
)
def test_scorers_choose_the_best_segmenter(name):
    images = [np.tile(np.arange(width), (4, 1)) for width in range(10, 14)]
    maps = [[image > 5] * (1 + i) for i, image in enumerate(images)]
    scorer = pickle.loads(pickle.dumps(metrics.get_scorer(name)))
    search = GridSearchCV(Threshold(), {"level": [2, 5, 8]}, scoring=scorer, cv=2)
    assert search.fit(images, maps).best_params_ == {"level": 5}


def test_unknown_scorer():
    with pytest.raises(ValueError, match="rand_index"):
        metrics.get_scorer("rand")
