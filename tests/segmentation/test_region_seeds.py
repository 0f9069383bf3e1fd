import pickle
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from skimage import data, draw

from sklearn_mgmm import RegionHierarchy, RegionSegmenter, segment


@pytest.fixture(scope="module")
def coins():
    return RegionSegmenter().hierarchy(data.coins())


def unknown(shape):
    return np.full(shape, -1)


def test_scribbles_cut_out_a_horse_on_a_photograph():
    horse = ~data.horse()[:300]
    image = np.where(
        horse[..., None], data.chelsea()[:, :400], data.rocket()[:300, :400]
    )
    seeds = unknown(horse.shape)
    seeds[draw.line(130, 70, 110, 290)] = 7
    seeds[draw.line(20, 20, 30, 220)] = seeds[draw.line(150, 380, 290, 370)] = 2
    seeds[230:290, 190] = seeds[170:290, 322] = 2  # a tower and the rocket
    labels = segment(image, seeds=seeds)
    assert_array_equal(np.unique(labels), [2, 7])
    assert (horse & (labels == 7)).sum() / (horse | (labels == 7)).sum() > 0.88


@pytest.mark.parametrize("seed", range(10))
def test_any_seeds_keep_their_labels_and_label_everything(coins, seed):
    rng = np.random.default_rng(seed)
    seeds = unknown(coins.pieces.shape)
    n_marks = 2 + 3**seed // 20
    marked = rng.choice(seeds.size, n_marks, replace=False)
    seeds.flat[marked] = 10 * (np.arange(n_marks) % 5)
    labels = coins.cut(seeds=seeds)
    assert_array_equal(labels.flat[marked], seeds.flat[marked])
    assert set(labels.flat) == set(seeds.flat[marked])
    assert_array_equal(coins.cut(seeds=seeds, start_label=1), labels + 1)
    masked = np.ma.masked_equal((seeds + 1).astype(np.uint8), 0)
    assert_array_equal(coins.cut(seeds=masked), labels + 1)
    assert_array_equal(coins.cut(seeds=seeds.astype(float)), labels)


def chain(scales, appearances=None):
    """A row of square superpixels, whose borders vanish at the given scales."""
    superpixels = np.indices((10, 10 * len(scales) + 10))[1] // 10
    regions, merges = np.arange(len(scales) + 1), []
    for border in np.argsort(scales):
        merges.append(regions[[border, border + 1]])
        regions[regions == regions[border + 1]] = regions[border]
    return RegionHierarchy(superpixels, np.array(merges), np.sort(scales), appearances)


def test_labels_meet_at_the_strongest_border():
    seeds = unknown((10, 50))
    seeds[5, 5], seeds[5, 45] = 0, 1
    labels = chain([0.1, 0.2, 0.1, 3]).cut(seeds=seeds)
    assert_array_equal(labels[0, ::10], [0, 0, 0, 0, 1])


def test_a_stroke_that_grazes_the_background_does_not_take_it():
    seeds = unknown((10, 50))
    seeds[4:7, :21], seeds[4:7, 40:] = 0, 1
    labels = chain([0.1, 3, 0.1, 0.1]).cut(seeds=seeds)
    assert_array_equal(labels[0, ::10], [0, 0, 1, 1, 1])


@pytest.mark.parametrize("middle", [0, 1])
def test_between_equal_borders_appearance_decides(middle):
    seeds = unknown((10, 30))
    seeds[5, 5], seeds[5, 25] = 0, 1
    hierarchy = chain([1.0, 1.0], 50.0 * np.array([[0], [middle], [1]]))
    assert hierarchy.cut(seeds=seeds)[0, 15] == middle


def test_a_look_alike_without_a_seed_stays_with_its_surroundings():
    hierarchy = chain([50.0] * 3, 50.0 * np.array([[0], [1], [0], [1]]))
    seeds = unknown((10, 40))
    seeds[5, 5], seeds[5, 15], seeds[5, 35] = 0, 1, 1
    assert_array_equal(hierarchy.cut(seeds=seeds)[0, ::10], [0, 1, 1, 1])
    seeds[5, 25] = 0
    assert_array_equal(hierarchy.cut(seeds=seeds)[0, ::10], [0, 1, 0, 1])


def test_two_labels_share_one_superpixel():
    seeds = unknown((10, 20))
    seeds[:, 1], seeds[:, 8], seeds[:, 15] = 0, 1, 1
    assert_array_equal(chain([1.0]).cut(seeds=seeds)[3], np.arange(20) > 4)


def test_a_part_that_a_mask_cuts_off_gets_a_label():
    image = np.zeros((40, 90))
    image[:, 30:], image[:, 60:66] = 1, np.nan
    seeds = unknown(image.shape)
    seeds[20, 5], seeds[20, 50], seeds[20, 62] = 0, 1, 2
    expected = np.nan_to_num(image, nan=-1)
    hierarchy = RegionSegmenter().hierarchy(image)
    assert_array_equal(hierarchy.cut(seeds=seeds), expected)
    bare = RegionHierarchy(hierarchy.pieces, hierarchy.merges, hierarchy.scales)
    assert_array_equal(bare.cut(seeds=seeds), expected)


def test_a_stored_hierarchy_takes_seeds():
    path = Path(__file__).parents[1] / "stored/format_1/hierarchy.pickle"
    hierarchy, _ = pickle.loads(path.read_bytes())
    regions = hierarchy.cut(3)
    seeds = unknown(regions.shape)
    seeds[::4, ::4] = regions[::4, ::4]
    labels = hierarchy.cut(seeds=seeds)
    assert np.mean(labels == regions) > 0.98
    assert_array_equal(pickle.loads(pickle.dumps(hierarchy)).cut(seeds=seeds), labels)


@pytest.mark.parametrize(
    ("seeds", "message"),
    [
        (unknown((20, 10)), r"\(20, 10\).*\(10, 20\)"),
        (unknown((10, 20)), "two or more"),
        (np.eye(10, 20) - 1, "two or more"),
        (np.eye(10, 20), "If 0 means unknown"),
        (np.eye(10, 20) > 0, "dtype bool"),
        (np.eye(10, 20) * 1.5 - 1, "labels from 0"),
        (np.eye(10, 20) * 3 - 2, "labels from 0"),
        (np.full((10, 20), np.nan), "labels from 0"),
    ],
)
def test_bad_seeds_name_their_cause(seeds, message):
    with pytest.raises(ValueError, match=message):
        chain([1.0]).cut(seeds=seeds)


def test_seeds_exclude_a_number_of_regions():
    with pytest.raises(ValueError, match="not both"):
        chain([1.0]).cut(2, seeds=unknown((10, 20)))
