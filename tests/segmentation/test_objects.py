import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import ndimage

from sklearn_mgmm import split_objects


def balls(shape, centers, radius, spacing=1):
    places = np.moveaxis(np.indices(shape), 0, -1) * spacing
    return [np.linalg.norm(places - center, axis=-1) < radius for center in centers]


@pytest.mark.parametrize("radius", [5, 20, 80])
def test_touching_discs_of_any_size_are_parted(radius):
    centers = radius * np.array([[1.5, 1.5], [1.5, 3.2], [3.2, 3.5]])
    discs = balls((5 * radius, 5 * radius), centers, radius)
    objects = split_objects(np.any(discs, axis=0))
    assert objects.max() == 3
    assert len({np.median(objects[disc]) for disc in discs}) == 3


@pytest.mark.parametrize("radius", [5, 20, 60])
def test_an_ellipse_stays_whole(radius):
    y, x = np.indices((6 * radius, 6 * radius)) / radius - 3
    assert split_objects(np.hypot((x + y) / 3, x - y) < 1.4).max() == 1


@pytest.mark.parametrize("slope", [0.2, 0.6, 0.7, 0.8, 0.9])
def test_a_slanted_rod_is_not_cut_at_the_steps_of_its_outline(slope):
    y, x = np.indices((80, 80))
    assert split_objects(np.pad(abs(y - 20 - slope * x) < 3, 3)).max() == 1


def test_thick_slices_need_their_spacing():
    pair = balls((16, 30, 30), [[14, 15, 15], [32, 15, 15]], 11, [3, 1, 1])
    assert split_objects(np.any(pair, axis=0), spacing=(0.6, 0.2, 0.2)).max() == 2


@pytest.mark.parametrize("shape", [(60, 70), (1, 40), (12, 20, 20)])
@pytest.mark.parametrize("level", [-9, -0.1, 0.05, 9])
def test_every_pixel_is_in_one_connected_object(shape, level):
    mask = (
        ndimage.gaussian_filter(np.random.default_rng(0).normal(size=shape), 1) > level
    )
    objects = split_objects(mask)
    assert_array_equal(objects > 0, mask)
    assert_array_equal(np.unique(objects[mask]), 1 + np.arange(objects.max()))
    for number in range(1, objects.max() + 1):
        assert ndimage.label(objects == number, np.ones((3,) * mask.ndim))[1] == 1


@pytest.mark.parametrize(
    ("mask", "spacing", "message"),
    [
        (np.arange(9).reshape(3, 3), None, "several values"),
        (np.ones(9, bool), None, "two or three axes"),
        (np.eye(3), (1, 0), "positive length"),
    ],
)
def test_bad_input_is_refused(mask, spacing, message):
    with pytest.raises(ValueError, match=message):
        split_objects(mask, spacing=spacing)
