import numpy as np
import pytest
from numpy.testing import assert_array_equal
from skimage import data

from sklearn_mgmm import segment
from sklearn_mgmm.metrics import covering

PHOTO = data.coffee()[::3, ::3]


@pytest.fixture(scope="module")
def plain():
    return segment(PHOTO)


def disc(height, width):
    y, x = (np.indices((height, width)) + 0.5) / [[[height]], [[width]]]
    return np.hypot(y - 0.5, x - 0.4) < 0.3


def noise(*shape):
    return np.random.default_rng(0).normal(size=shape)


@pytest.mark.parametrize(
    "features",
    [
        np.ones((1, 1, 4)),
        np.full((30, 40), 1e9 / 3),
        np.full((30, 40, 2), np.nan),
        noise(3, 3, 2),
        noise(28, 42, 384),
        noise(*PHOTO.shape),
        noise(600, 900),
    ],
)
def test_constant_or_random_features_change_nothing(plain, features):
    assert_array_equal(segment(PHOTO, features=features), plain)


@pytest.mark.parametrize("shape", [(30, 30), (200, 200), (700, 500)])
def test_features_of_any_resolution_reveal_a_camouflaged_object(shape):
    features = np.dstack([disc(*shape) + 0.1 * noise(*shape), 1e3 * noise(*shape, 3)])
    labels = segment(data.grass()[:200, :200], features=features)
    assert covering(disc(200, 200), labels) > 0.89


def test_units_holes_and_outliers_of_features_do_not_matter():
    image, depth = data.grass()[:200, :200], disc(100, 100) + 0.05 * noise(100, 100)
    spoiled = np.ma.array(3000 - 500 * depth, mask=noise(100, 100) > 1.5)
    spoiled[10, 10], spoiled[20, 80], spoiled[90:, :5] = 1e12, np.inf, np.nan
    assert covering(disc(200, 200), segment(image, features=spoiled)) > 0.9


def test_features_under_the_mask_affect_nothing():
    image = PHOTO / 255
    image[:40] = np.nan
    depth = 1.0 * disc(*image.shape[:2])
    labels = segment(image, features=depth)
    depth[:40] = 50 * noise(40, 200)
    assert_array_equal(segment(image, features=depth), labels)


@pytest.mark.parametrize(
    "features", [np.ones(5), np.ones((1, 9, 9, 2)), np.ones((0, 3)), [["a"]]]
)
def test_bad_features_are_refused(features):
    with pytest.raises(ValueError, match="features must"):
        segment(PHOTO, features=features)


@pytest.mark.parametrize("n_bands", [2, 4, 7, 100])
def test_an_object_seen_in_one_band_is_found_in_any_units(n_bands):
    n_objects = min(n_bands, 7)
    truth = np.indices((60, 20 * n_objects + 20))[1] // 20
    cube = (truth[..., None] == np.arange(n_bands) + 1) + 0.03 * noise(
        *truth.shape, n_bands
    )
    cube = cube * np.logspace(-3, 4, n_bands) + 7
    cube[5, 5, 0], cube[50:, :5] = 1e12, np.nan
    labels = segment(cube, channel_axis=-1)
    assert_array_equal(labels < 0, np.isnan(cube[..., 0]))
    assert covering(truth, labels) > 0.95
    assert_array_equal(segment(np.moveaxis(cube, -1, 0), channel_axis=0), labels)


@pytest.mark.parametrize("shape", [(1, 1, 5), (1, 30, 2), (20, 20, 9)])
def test_flat_or_hidden_bands(shape):
    assert_array_equal(segment(np.full(shape, 0.3), channel_axis=-1), 0)
    assert_array_equal(segment(np.full(shape, np.nan), channel_axis=-1), -1)
