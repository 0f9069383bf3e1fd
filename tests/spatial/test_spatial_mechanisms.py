"""Images on which one step of the spatial model decides."""

import numpy as np
import pytest
from scipy import ndimage

from sklearn_mgmm import StudentTSVGMM
from sklearn_mgmm.datasets import make_phantom

each_seed = pytest.mark.parametrize("seed", range(3))


def rows(image):
    positions = np.argwhere(np.ones(image.shape[:2]))[:, ::-1]
    return np.column_stack([positions, image.reshape(len(positions), -1)]).astype(float)


def fit(image, n_components="auto", seeds=None, **parameters):
    model = StudentTSVGMM(n_components, random_state=0, **parameters)
    return model.fit(rows(image), seeds=seeds)


def right(labels, truth):
    return np.mean(labels == truth.ravel())


def scene(seed, n_classes=2, noise=0.0, side=96, blur=7):
    shape = (side, side)
    return make_phantom(shape, n_classes, blur=blur, noise=noise, random_state=seed)


def white(shape, seed):
    return np.random.default_rng(seed).normal(size=shape)


def dots(truth, step=10):
    seeds = np.full(truth.shape, -1)
    seeds[::step, ::step] = truth[::step, ::step]
    return seeds


def squares(seed, number):
    """Bright squares of 160 on a ground of 100, with noise of 15."""
    truth = np.zeros((64, 64), int)
    for y, x in np.random.default_rng(seed).integers(0, 56, (number, 2)):
        truth[y : y + 8, x : x + 8] = 1
    return 100 + 60 * truth + 15 * white(truth.shape, seed)


@pytest.mark.parametrize("seed", range(6))
def test_dim_classes_are_not_lost_in_the_photon_noise_of_a_bright_one(seed):
    truth = scene(seed, 3)[1]
    image = np.random.default_rng(seed).poisson(np.array([5, 30, 3000])[truth])
    assert right(fit(image, 3).labels_, truth) > 0.97


@each_seed
def test_classes_of_one_mean_are_told_apart_by_their_local_spread(seed):
    truth = scene(seed)[1]
    share = right(fit((1 + 2 * truth) * white(truth.shape, seed), 2).labels_, truth)
    assert max(share, 1 - share) > 0.95


def test_classes_differ_in_at_most_ten_directions_of_many_bands():
    truth = scene(0, 3, side=48, blur=5)[1]
    model = fit(white((3, 60), 0)[truth] + white((48, 48, 60), 1))
    first, _, last = model.covariances_
    assert np.linalg.matrix_rank(first - last, 1e-9) == 10


@each_seed
def test_blurred_borders_count_little_towards_the_means(seed):
    truth = scene(seed, blur=3)[1]
    image = ndimage.gaussian_filter(truth * 1.0, 1) + 0.03 * white(truth.shape, seed)
    assert np.ptp(fit(image, 2).means_) > 0.865


@each_seed
def test_a_slight_tint_does_not_outweigh_a_large_step_in_brightness(seed):
    truth = scene(seed)[1]
    grey = 3 * truth + 0.3 * white(truth.shape, seed)
    tint = np.array([1, 0, -1])
    image = grey[..., None] + 0.2 * truth[..., None] * tint
    image += 0.02 * white(image.shape, seed + 5)
    assert right(fit(image, 2).predict(rows(image + 0.3 * tint)), truth) > 0.99


@pytest.mark.parametrize("seed", range(2))
def test_a_small_object_outside_the_sampled_patches_gets_a_class(seed):
    truth = scene(seed, side=120, blur=6)[1].repeat(8, axis=0).repeat(8, axis=1)
    y, x = np.random.default_rng(seed).integers(50, 900, 2)
    truth[y : y + 10, x : x + 10] = 6
    model = fit(truth + 0.2 * white(truth.shape, seed), 3)
    assert model.means_.max() == pytest.approx(6, abs=0.3)


@pytest.mark.parametrize("seed", [0, 1, 3])
def test_a_tile_of_one_class_is_not_taken_for_another_exposure(seed):
    model = fit(scene(seed, 3, 0.2, 64, 5)[0] + 10, 3, exposure="each")
    for level in range(3):
        tile = 10 + level + 0.2 * white((64, 64), seed)
        assert np.mean(model.predict(rows(tile)) == level) > 0.99


@pytest.mark.parametrize("gain", [0.5, 1.6, 2])
@pytest.mark.parametrize("seed", range(2))
def test_an_empty_field_stays_empty_at_another_exposure(seed, gain):
    model = fit(squares(seed, 6), 2, exposure="each")
    assert model.predict(rows(gain * squares(seed + 1, 0))).mean() < 0.02


@each_seed
def test_seeds_do_not_rely_on_a_minute_difference_between_two_bands(seed):
    grey, truth = scene(seed, noise=0.2)
    minute = 0.02 * (truth + 0.1 * white(truth.shape, seed + 5))
    image = np.dstack([grey, grey + minute])
    model = fit(image, seeds=dots(truth, 6))
    assert right(model.predict(rows(image + np.array([0, 0.1]))), truth) > 0.98


@each_seed
def test_with_seeds_neighbours_overrule_a_flipped_pixel(seed):
    image, truth = scene(seed, noise=0.05)
    flipped = np.random.default_rng(seed).random(truth.shape) < 0.05
    seeds = np.where(flipped, -1, dots(truth))
    model = fit(np.where(flipped, 1 - image, image), seeds=seeds)
    assert right(model.labels_, truth) > 0.98


@each_seed
def test_a_short_stroke_takes_one_object_out_of_its_class(seed):
    y, x = np.indices((60, 200))
    discs = [np.hypot(y - 30, x - centre) < 12 for centre in (30, 100, 170)]
    seeds = np.full(y.shape, -1)
    seeds[5:55, 62] = seeds[30, 168:172] = 0
    seeds[30, 22:38] = seeds[30, 97:103] = 1
    labels = fit(
        np.any(discs, axis=0) + 0.1 * white(y.shape, seed), seeds=seeds
    ).labels_
    assert [round(labels[disc.ravel()].mean()) for disc in discs] == [1, 1, 0]
