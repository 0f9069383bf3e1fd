"""Changes that mean nothing to a user change next to no label."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from skimage import data

from sklearn_mgmm import ImageFeatures, StudentTSVGMM
from sklearn_mgmm.datasets import make_phantom

IMAGES = {
    "page": data.page,
    "coins": lambda: data.coins()[:150],
    "stain": lambda: data.immunohistochemistry()[:256:2, :300:2],
    "sampled": lambda: data.hubble_deep_field()[:520, :530, 0],
    "noisy": lambda: make_phantom((90, 101), 4, blur=7, noise=0.8, random_state=5)[0],
}
each_image = pytest.mark.parametrize("name", IMAGES)
each_number = pytest.mark.parametrize("k", ["auto", 3])


def fit(image, k, **parameters):
    rows = ImageFeatures().fit_transform([image])
    return StudentTSVGMM(k, **parameters).fit(rows), rows


def label(image, k, **parameters):
    return fit(image, k, **parameters)[0].labels_.reshape(image.shape[:2])


@each_image
@each_number
def test_mirrors_and_transposes(name, k):
    image = IMAGES[name]()
    labels = label(image, k)
    for turn in np.fliplr, np.flipud, lambda array: array.swapaxes(0, 1):
        assert np.mean(label(turn(image), k) == turn(labels)) > 0.98


@each_image
@each_number
def test_one_row_fewer(name, k):
    image = IMAGES[name]()
    assert np.mean(label(image[1:], k) == label(image, k)[1:]) > 0.95


def test_the_seed_is_no_matter():
    image = IMAGES["stain"]()
    assert_array_equal(*(label(image, "auto", random_state=s) for s in (0, 1)))


@pytest.mark.parametrize("name", ["page", "stain", "noisy"])
@pytest.mark.parametrize(
    "parameters", [{}, {"exposure": "each"}, {"algorithm": "map_em", "tol": 0.1}]
)
def test_a_tiny_shift_makes_another_image_with_the_same_labels(name, parameters):
    model, rows = fit(IMAGES[name](), 2, random_state=0, **parameters)
    rows[:, 2] += 1e-3 * rows[:, 2].std()
    assert np.mean(model.predict(rows) == model.labels_) > 0.98


@pytest.mark.parametrize("thickness", [8, 30])
def test_thick_slices_are_as_good_as_separate_images(thickness):
    slices = [
        make_phantom((64, 64), 3, blur=7, noise=0.8, random_state=s) for s in range(4)
    ]
    images, truths = zip(*slices, strict=True)
    apart = StudentTSVGMM(3).fit(ImageFeatures().fit_transform(images))
    rows = ImageFeatures(channel_axis=None).fit_transform([np.array(images)])
    stacked = StudentTSVGMM(3, spacing=(thickness, 1, 1)).fit(rows)
    truth = np.ravel(truths)
    assert np.mean(stacked.labels_ == truth) > np.mean(apart.labels_ == truth) - 0.015
