"""Pairs on which one step of the flow or of the stereo matcher decides."""

import numpy as np
import pytest
from skimage import data

from sklearn_mgmm import MotionFeatures, StereoFeatures
from sklearn_mgmm.datasets import make_moving_layers

each_seed = pytest.mark.parametrize("seed", range(3))
GRAVEL = data.gravel().astype(float)


def disparity(left, right, **parameters):
    rows = StereoFeatures(**parameters).transform([(left, right)])
    return rows[:, -1].reshape(left.shape)


def disc_on_a_bar(seed, noise=0):
    """A bright shape at a disparity of 8, before a ground at 2."""
    y, x = np.indices((80, 140))
    near = (np.hypot(y - 40, x - 75) < 26) | ((abs(y - 40) < 5) & (abs(x - 75) < 55))
    shape, ground = 150 + 0.3 * GRAVEL[300:380, :140], 0.3 * GRAVEL[60 * seed :][:80]
    left = np.where(near, shape, ground[:, :140])
    right = np.where(np.roll(near, -8, 1), np.roll(shape, -8, 1), ground[:, 2:142])
    pair = np.random.default_rng(seed).normal([left, right], noise)
    return pair, np.where(near, 8, 2)


@each_seed
def test_few_pixels_get_a_flow_between_those_of_two_layers(seed):
    pair, _, truth = make_moving_layers((96, 96), shift=(3, 1), random_state=seed)
    flow = MotionFeatures().transform([pair])[:, -2:]
    wrong = np.linalg.norm(flow - truth.reshape(-1, 2), axis=1) > 0.5
    of_the_ground = np.linalg.norm(flow - [3, 1], axis=1) < 0.5
    assert np.mean(wrong & ~of_the_ground) < 0.025


@pytest.mark.parametrize("top", [100, 140, 180])
def test_pixels_that_leave_the_frame_move_with_the_rest(top):
    strip = data.camera()[top : top + 96]
    flow = MotionFeatures().transform([(strip[:, 150:278], strip[:, 142:270])])[:, -2:]
    errors = np.linalg.norm(flow - [8, 0], axis=1).reshape(96, 128)
    assert errors[:, -8:].mean() < 0.5


@each_seed
def test_disparity_changes_at_the_outline_of_an_object(seed):
    pair, truth = disc_on_a_bar(seed)
    assert np.mean(abs(disparity(*pair) - truth) > 1) < 0.01


@each_seed
def test_noise_leaves_the_disparity_smooth(seed):
    pair, _ = disc_on_a_bar(seed, noise=6)
    assert abs(np.diff(disparity(*pair), axis=0)).mean() < 0.2


@each_seed
def test_stereo_matches_views_that_are_lit_differently(seed):
    strip = GRAVEL[60 * seed :][:60]
    light = 60 * np.sin(np.arange(140) / 15)
    found = disparity(strip[:, :140], strip[:, 4:144] + light)
    assert np.mean(abs(found - 4) > 1) < 0.06


def test_chance_matches_with_an_obstacle_in_one_view_are_dropped():
    wrong = []
    for top in range(0, 300, 60):
        strip = GRAVEL[top : top + 100]
        right = strip[:, 4:204].copy()
        right[30:70, 60:140] = data.grass()[:40, :80]
        # A wide range gives chance many tries.
        found = disparity(strip[:, :200], right, disparity_range=(0, 60))
        wrong.append(abs(found - 4) > 2)
    assert np.mean(wrong) < 0.01
