import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from numpy.testing import assert_array_equal
from skimage import data, draw
from skimage.measure import label
from skimage.segmentation import find_boundaries
from skimage.transform import rescale

from sklearn_mgmm import RegionSegmenter, segment
from sklearn_mgmm.metrics import covering, rand_index

PHOTO = data.astronaut()[::3, ::3]
PHOTO.flags.writeable = False


def shapes(zoom, noise=0.0):
    truth = np.zeros((int(300 * zoom), int(400 * zoom)), int)
    truth[draw.disk((150 * zoom, 120 * zoom), 80 * zoom)] = 1
    truth[int(50 * zoom) : int(200 * zoom), int(250 * zoom) : int(350 * zoom)] = 2
    image = np.array([[0.2, 0.3, 0.6], [0.9, 0.8, 0.1], [0.7, 0.2, 0.2]])[truth]
    image += noise * np.random.default_rng(0).normal(size=image.shape)
    return image.clip(0, 1), truth


def assert_connected(labels):
    assert label(labels + 1, connectivity=1).max() == labels.max() + 1


@pytest.fixture(scope="module")
def hierarchy():
    return RegionSegmenter().hierarchy(PHOTO)


@pytest.mark.parametrize(("zoom", "noise"), [(0.03, 0.08), (0.4, 0), (1, 0.08), (3, 0)])
def test_shapes_are_found_with_borders_at_full_resolution(zoom, noise):
    image, truth = shapes(zoom, noise)
    labels = segment(image)
    assert labels.max() == 2
    assert covering(truth, labels) > (0.995 if noise else 0.9995)


def test_seeds_give_their_labels_on_any_bands():
    image, truth = shapes(0.4)
    seeds = np.full(truth.shape, -1)
    seeds[5, 5], seeds[60, 48], seeds[50, 120] = 3, 0, 3
    labels = segment(np.dstack([image, 1 - image]), seeds=seeds, channel_axis=-1)
    assert np.mean(labels == np.array([3, 0, 3])[truth]) > 0.99


def test_texture_alone_separates_regions():
    y, x = np.indices((200, 300))
    image = 0.5 + 0.2 * np.sin(np.where(x < 150, x, y) * 1.1)
    assert rand_index(x >= 150, segment(image, 2)) > 0.9


def test_a_faint_image_has_the_same_regions():
    truth = shapes(0.4)[1]
    assert covering(truth, segment(truth.astype(np.uint8))) > 0.999


def test_a_line_along_the_frame_is_no_region():
    image, _ = shapes(1)
    image[:2] = image[:, -3:] = 0
    assert segment(image).max() == 2


def test_cuts_are_nested_connected_and_of_the_size_asked(hierarchy):
    coarser = hierarchy.cut(1)
    for n_regions in (2, 7, 40):
        labels = hierarchy.cut(n_regions)
        assert len(set(zip(labels.flat, coarser.flat, strict=True))) == n_regions
        assert_connected(labels)
        coarser = labels
    assert_array_equal(hierarchy.cut(10**6), hierarchy.pieces)
    counts = [hierarchy.cut(scale=scale).max() for scale in (0.2, 1, 5)]
    assert counts[0] > counts[1] > counts[2]


def test_boundary_strength_holds_every_cut(hierarchy):
    strength = hierarchy.boundary_strength()
    for scale in (0.3, 1, 4):
        expected = find_boundaries(hierarchy.cut(scale=scale))
        assert_array_equal(strength > scale / (1 + scale), expected)


def test_every_route_gives_the_same_regions(hierarchy):
    expected = pickle.loads(pickle.dumps(hierarchy)).cut(scale=2)
    assert_array_equal(segment(PHOTO, scale=2, n_jobs=2), expected)
    assert_array_equal(RegionSegmenter(scale=2).predict([PHOTO])[0], expected)
    assert_array_equal(
        segment(PHOTO.transpose(2, 0, 1), scale=2, channel_axis=0), expected
    )


@pytest.mark.parametrize(
    "image",
    [
        PHOTO.astype(np.uint16) * 257,
        PHOTO.astype(np.int64),
        PHOTO / 255,
        PHOTO.astype(np.float32),
        np.dstack([PHOTO, np.full_like(PHOTO[..., 0], 255)]),
    ],
)
def test_the_storage_type_changes_nothing(hierarchy, image):
    assert_array_equal(segment(image), hierarchy.cut())


def test_grey_is_the_same_however_it_is_stored():
    grey = data.camera()[::4, ::4]
    labels = segment(grey)
    assert_array_equal(segment(np.dstack([grey] * 3)), labels)
    assert rand_index(labels, segment(grey.astype(np.uint16) * 16)) > 0.9


def test_three_times_the_resolution_gives_much_the_same_regions():
    photo = data.coffee()[::2, ::2]
    larger = segment(rescale(photo, 3, order=3, channel_axis=-1))
    assert_connected(larger)
    assert rand_index(segment(photo), larger[1::3, 1::3]) > 0.9


def test_masked_pixels_affect_nothing():
    mask = np.zeros(PHOTO.shape, bool)
    mask[:, 80:86] = mask[20:50, 10:40] = True
    labels = segment(np.ma.array(np.where(mask, -9999, PHOTO / 255), mask=mask))
    assert_array_equal(labels == -1, mask[..., 0])
    assert_array_equal(segment(np.where(mask, np.nan, PHOTO / 255)), labels)
    assert_connected(labels)
    assert segment(np.ma.array(PHOTO, mask=mask), 1).max() == 1


def test_scattered_missing_pixels_make_no_specks():
    image, truth = shapes(0.5)
    image[np.random.default_rng(0).random(truth.shape) < 0.3] = np.nan
    assert segment(image).max() == 2


@pytest.mark.parametrize("shape", [(1, 1), (1, 50), (50, 1, 3), (40, 40, 3)])
def test_one_colour_is_one_region(shape):
    assert_array_equal(segment(np.full(shape, 0.3)), np.zeros(shape[:2]))
    assert_array_equal(segment(np.full(shape, np.nan)), np.full(shape[:2], -1))


@settings(derandomize=True, deadline=None, max_examples=15)
@given(
    arrays(
        float,
        array_shapes(min_dims=2, max_dims=2),
        elements=st.floats(-9, 9) | st.just(np.nan),
    )
)
def test_any_small_image_gets_valid_regions(image):
    labels = segment(image)
    assert_array_equal(labels < 0, np.isnan(image))
    assert np.bincount(labels[labels >= 0]).all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"image": np.zeros((2, 8, 8, 3))}, "grid of shape"),
        ({"image": PHOTO, "n_regions": 0}, "n_regions"),
        ({"image": PHOTO, "scale": 0}, "scale"),
    ],
)
def test_bad_input_names_its_cause(arguments, message):
    with pytest.raises(ValueError, match=message):
        segment(**arguments)
