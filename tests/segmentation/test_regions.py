import pickle
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from numpy.testing import assert_array_equal
from scipy.spatial import KDTree
from skimage import data, draw
from skimage.color import gray2rgb
from skimage.measure import label
from skimage.segmentation import find_boundaries
from skimage.transform import rescale, resize
from sklearn.pipeline import make_pipeline

from sklearn_mgmm import RegionSegmenter, segment
from sklearn_mgmm.metrics import covering, get_scorer, rand_index
from sklearn_mgmm.segmentation import _consensus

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


@pytest.mark.parametrize(
    ("zoom", "noise"), [(0.03, 0.08), (0.4, 0), (1, 0.08), (1.1, 0.02), (3, 0)]
)
def test_shapes_are_found_with_borders_at_full_resolution(zoom, noise):
    image, truth = shapes(zoom, noise)
    labels = segment(image)
    assert labels.max() == 2
    assert covering(truth, labels) > (0.995 if noise else 0.998)


def test_the_phantom_keeps_its_large_ellipses():
    labels = segment(data.shepp_logan_phantom())
    assert len(set(labels[[200, 200, 130, 300], [155, 245, 200, 250]])) == 4


def test_a_noisy_step_is_usually_two_regions():
    truth = np.indices((200, 200))[1] > 100
    noises = [np.random.default_rng(s).normal(0, 0.1, truth.shape) for s in range(20)]
    assert sum(segment(truth + noise).max() == 1 for noise in noises) >= 15


@pytest.mark.parametrize("tint", [1, (1, 0.8, 0.5)])
def test_a_faint_flat_shape_is_found_beside_a_strong_one(tint):
    truth = shapes(1)[1]
    labels = segment(np.array([0.4, 0.47, 1])[truth, None] * tint)
    assert covering(truth, labels) > 0.99


def test_texture_alone_separates_regions():
    y, x = np.indices((200, 300))
    image = 0.5 + 0.2 * np.sin(np.where(x < 150, x, y) * 1.1)
    assert rand_index(x >= 150, segment(image, 2)) > 0.9


def test_grass_and_gravel_are_two_regions_and_each_alone_is_one():
    y, x = np.indices((384, 384))
    grass, gravel = data.grass()[:384, :384], data.gravel()[:384, :384]
    left = x < 192 + 20 * np.sin(y / 40)
    assert covering(left, segment(np.where(left, grass, gravel))) > 0.85
    for texture in grass, gravel:
        assert np.bincount(segment(texture).ravel()).max() > 0.98 * texture.size


def collage(seed):
    """Six cells, each cut from a photograph or a texture, and their map."""
    rng = np.random.default_rng(seed)
    patches = [
        data.chelsea()[180:300, 20:200],
        data.coffee()[280:400, 0:130],
        data.rocket()[20:140, 380:540],
        data.immunohistochemistry()[:160, :240],
        gray2rgb(data.grass()[:160, :240]),
        gray2rgb(data.gravel()[:160, :240]),
    ]
    centers = np.indices((2, 3)).reshape(2, -1).T + rng.uniform(0.3, 0.7, (6, 2))
    truth = KDTree(80 * centers).query(np.moveaxis(np.indices((160, 240)), 0, -1))[1]
    layers = [resize(patches[i], truth.shape) for i in rng.permutation(6)]
    return np.choose(truth[..., None], layers), truth


def test_collages_are_cut_into_their_cells():
    scores = [covering(t, segment(image)) for image, t in map(collage, range(6))]
    assert np.mean(scores) > 0.8


def test_the_consensus_of_trees_is_steadier_than_one_tree(monkeypatch):
    """This fails if the further trees are removed, or if their levels are ignored."""

    def disagreement():
        scores = []
        for photo in data.astronaut(), data.coffee(), data.rocket(), data.chelsea():
            hierarchies = [
                RegionSegmenter(random_state=10 * seed).hierarchy(photo[::2, ::2])
                for seed in range(6)
            ]
            for n_regions in (5, 8, 12, 20, 30):
                maps = [hierarchy.cut(n_regions) for hierarchy in hierarchies]
                scores += [1 - covering(*pair) for pair in combinations(maps, 2)]
        return np.mean(scores)

    together = disagreement()
    monkeypatch.setattr(_consensus, "_N_LEAVES", _consensus._N_LEAVES[:1])
    assert together < 0.96 * disagreement()


@pytest.mark.parametrize(
    ("image", "hot"),
    [
        (data.camera()[::2, ::2].astype(np.uint16) * 4, 65535),
        (PHOTO / 255, 1e6),
        (PHOTO // 16 + 100, 255),
    ],
)
def test_a_hot_pixel_leaves_the_regions(image, hot):
    spoiled = image.copy()
    spoiled[100, 100] = hot
    assert covering(segment(image), segment(spoiled)) > 0.85


def test_labels_can_start_at_one(hierarchy):
    assert_array_equal(hierarchy.cut(start_label=1), hierarchy.cut() + 1)
    image, _ = shapes(0.2)
    image[:9] = np.nan
    segmenter = RegionSegmenter(start_label=1)
    assert_array_equal(segmenter.predict([image])[0], segment(image) + 1)
    reference = [np.indices(image.shape[:2])[1] // 20]
    for score in map(get_scorer, ["rand_index", "covering"]):
        expected = score(RegionSegmenter(), [image], reference)
        assert score(segmenter, [image], reference) == expected
        assert score(make_pipeline(segmenter), [image], reference) == expected


def test_data_range_and_alpha_are_obeyed(hierarchy):
    assert_array_equal(segment(PHOTO * 16.0, data_range=255 * 16), hierarchy.cut())
    image, truth = shapes(0.2)
    four = np.dstack([image, truth != 1])
    assert_array_equal(segment(four) < 0, truth == 1)
    assert covering(truth, segment(four, alpha=False)) > 0.99


def test_a_faint_image_has_the_same_regions():
    truth = shapes(0.4)[1]
    assert covering(truth, segment(truth.astype(np.uint8))) > 0.999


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
    assert rand_index(segment(photo), larger[1::3, 1::3]) > 0.89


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
        ({"image": np.zeros((6, 16, 16))}, "channel_axis"),
        ({"image": PHOTO, "data_range": (9, 1)}, "data_range"),
        ({"image": PHOTO, "start_label": 2}, "start_label"),
        ({"image": np.zeros((2, 8, 8, 3))}, "grid of shape"),
        ({"image": PHOTO, "n_regions": 0}, "n_regions"),
        ({"image": PHOTO, "scale": 0}, "scale"),
    ],
)
def test_bad_input_names_its_cause(arguments, message):
    with pytest.raises(ValueError, match=message):
        segment(**arguments)


@pytest.mark.parametrize("seed", range(5))
def test_a_noisy_step_has_no_band_along_it(seed):
    tones = np.where(np.arange(200) < 100, 70, 180)
    image = np.random.default_rng(seed).normal(tones, 15, (200, 200))
    assert segment(image.astype(np.uint8)).max() == 1


@pytest.mark.parametrize("seed", range(3))
def test_close_greys_stay_apart_beside_a_strong_edge(seed):
    """This needs two starts for each split, and the low variance of flat tones."""
    truth = np.tile(np.arange(300) // 100, (200, 1))
    noise = np.random.default_rng(seed).normal(0, 2, truth.shape)
    labels = segment((np.array([20, 200, 215])[truth] + noise).astype(np.uint8))
    assert labels.max() == 2
    assert np.mean(labels == truth) > 0.98
