import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from scipy import ndimage
from skimage import data
from skimage.data import camera, grass

from sklearn_mgmm import ImageFeatures, MotionFeatures, StereoFeatures
from sklearn_mgmm._image._filters import median_3x3
from sklearn_mgmm.datasets import make_moving_layers
from sklearn_mgmm.features._tvl1 import resample

BOTH = [MotionFeatures, StereoFeatures]
GRAVEL = data.gravel()
PAIR = GRAVEL[:40, 1:51], GRAVEL[:40, :50]


@pytest.mark.parametrize(("right", "down"), [(1, 0), (0, 1), (-3, 2)])
def test_flow_points_right_and_down(right, down):
    frame = data.astronaut()[100:164, 170:250]
    following = data.astronaut()[100 - down : 164 - down, 170 - right : 250 - right]
    features = MotionFeatures(texture="contrast")
    rows = features.fit_transform([(frame, following)])
    assert features.get_feature_names_out()[-3:].tolist() == ["contrast", "u", "v"]
    np.testing.assert_allclose(
        np.median(rows[:, -2:], axis=0), [right, down], atol=0.03
    )
    still = ImageFeatures(texture="contrast").transform([frame])
    np.testing.assert_array_equal(rows[:, :-2], still)


def test_flow_of_two_layers():
    pair, _, flow = make_moving_layers((96, 96), random_state=0)
    error = MotionFeatures().transform([pair])[:, -2:] - flow.reshape(-1, 2)
    assert np.linalg.norm(error, axis=1).mean() < 0.2


@pytest.mark.parametrize("shift", [0, 2.5, -7, 60])
def test_stereo_finds_its_own_range(shift):
    moved = ndimage.shift(GRAVEL[:50].astype(float), (0, -shift), order=1)
    rows = StereoFeatures().transform([(GRAVEL[:50, 80:400], 0.8 * moved[:, 80:400])])
    assert (abs(rows[:, -1] - shift) < 0.4).mean() > 0.97


def test_occluded_pixels_take_the_background():
    left, right = GRAVEL[:70, :120].copy(), GRAVEL[:70, 2:122].copy()
    left[15:55, 50:90] = right[15:55, 38:78] = GRAVEL[200:240, 200:240]
    rows = StereoFeatures().transform([(left, right)])
    disparity = rows[:, -1].reshape(left.shape)
    assert np.median(disparity[20:50, 55:85]) == pytest.approx(12, abs=0.2)
    assert np.median(disparity[20:50, 41:49]) == pytest.approx(2, abs=0.5)
    rows = StereoFeatures(disparity_range=(0, 5)).transform([(left, right)])
    assert 0 <= rows[:, -1].min() <= rows[:, -1].max() <= 5


@pytest.mark.parametrize("kind", BOTH)
def test_storage_and_units_do_not_matter(kind):
    first, second = PAIR
    expected = kind().transform([PAIR])[:, 3:]
    for pair in [(first / 255, second / 255), (first, second / 255), np.stack(PAIR)]:
        np.testing.assert_array_equal(kind().transform([pair])[:, 3:], expected)
    rescaled = kind().transform([(first * 31.7 - 900, second * 31.7 - 900)])
    np.testing.assert_allclose(rescaled[:, 3:], expected, atol=1 / 16)


@pytest.mark.parametrize("kind", BOTH)
def test_hidden_values_affect_nothing(kind):
    hidden = np.zeros((40, 50), bool)
    hidden[5:15, 20:30] = True
    with_nan = [np.where(hidden, np.nan, image) for image in PAIR]
    masked = [np.ma.masked_equal(np.where(hidden, -9999.0, a), -9999) for a in PAIR]
    rows = kind().transform([with_nan])
    assert len(rows) == 1900
    assert abs(np.median(rows[:, 3])) == pytest.approx(1, abs=0.05)
    np.testing.assert_array_equal(kind().transform([masked]), rows)


@pytest.mark.parametrize(
    ("kind", "name", "shape"),
    [(MotionFeatures, "flow", (40, 50, 2)), (StereoFeatures, "disparity", (40, 50))],
)
def test_users_own_field(kind, name, shape):
    field = np.random.default_rng(0).normal(size=shape)
    expected = field.reshape(2000, -1).copy()
    function, precomputed = (
        kind(**{name: lambda a, b: field}),
        kind(**{name: "precomputed"}),
    )
    np.testing.assert_array_equal(function.transform([PAIR])[:, 3:], expected)

    field[0], field[1] = np.nan, 1e10
    rows = precomputed.transform([(PAIR[0], field)])
    np.testing.assert_array_equal(rows[:, 3:], expected[100:])
    assert (field[1] == 1e10).all()
    with pytest.raises(ValueError, match="unknown values"):
        function.transform([PAIR])
    with pytest.raises(ValueError, match=f"{name} must have shape"):
        precomputed.fit([(PAIR[0], field.T)])
    with pytest.raises(ValueError, match="precomputed"):
        kind(**{name: field}).fit([PAIR])


@pytest.mark.parametrize("kind", BOTH)
@pytest.mark.parametrize(
    ("X", "message"),
    [
        (PAIR, r"not a pair.*\[\(first, second\)\]"),
        (PAIR[0], "list of pairs"),
        ([(*PAIR, PAIR[0])], "not a pair"),
        ([(PAIR[0], PAIR[1].T)], "one shape"),
        ([(PAIR[0], np.dstack([PAIR[1]] * 3))], "one shape"),
        ([(PAIR[0][:1], PAIR[1][:1])], "2×2"),
        ([(PAIR[0], PAIR[1] * np.nan)], "masked"),
    ],
)
def test_bad_samples(kind, X, message):
    with pytest.raises(ValueError, match=message):
        kind().fit_transform(X)


@pytest.mark.parametrize("search", [5, (5, 1), (0.5, 2), (50, 60)])
def test_bad_range(search):
    with pytest.raises(ValueError, match="disparity_range"):
        StereoFeatures(disparity_range=search).fit_transform([PAIR])


@pytest.mark.parametrize("kind", BOTH)
def test_blank_pair_does_not_move(kind):
    blank = np.full((20, 30), 7)
    np.testing.assert_allclose(kind().transform([(blank, blank)])[:, 3:], 0, atol=0.5)


@pytest.mark.parametrize("kind", BOTH)
@settings(derandomize=True, deadline=None, max_examples=25)
@given(
    pair=hnp.arrays(
        st.sampled_from(["u1", "i8"]),
        st.tuples(st.just(2), st.integers(2, 6), st.integers(2, 6), st.integers(1, 3)),
    )
)
def test_any_small_pair_gives_finite_rows(kind, pair):
    rows = kind(color="raw").transform([pair])
    assert len(rows) == pair[0, ..., 0].size
    assert np.isfinite(rows).all()


def test_fine_texture_matches_at_half_a_pixel():
    texture = grass()[:50].astype(float)
    moved = ndimage.shift(texture, (0, -2.5), order=1)
    rows = StereoFeatures().transform([(texture[:, 80:400], moved[:, 80:400])])
    assert (abs(rows[:, -1] - 2.5) < 0.5).mean() > 0.95


def test_the_quick_median_agrees_with_scipy():
    rng = np.random.default_rng(0)
    plane = rng.random((9, 13), np.float32)
    assert (median_3x3(plane) == ndimage.median_filter(plane, 3)).all()


def test_resampling_is_exact_for_a_quadratic_and_stops_at_the_frame():
    def surface(y, x):
        return 0.1 * y**2 - 0.2 * x * y + x

    plane = surface(*np.indices((9, 13)))
    places = np.random.default_rng(0).uniform(1, 7, (2, 20, 20))
    assert abs(resample(plane, places) - surface(*places)).max() < 1e-5
    outside = np.array([[[-3, 20]], [[-1, 30]]])
    assert resample(plane, outside) == pytest.approx(np.array([[0, plane[-1, -1]]]))


@pytest.mark.parametrize("photo", [camera, grass])
@pytest.mark.parametrize("change", ["gain", "ramp", "long step", "new object"])
def test_flow_is_not_misled(photo, change):
    step = 24 if change == "long step" else 2
    frame = photo()[100:228, 150:342].astype(float)
    following = photo()[100:228, 150 - step : 342 - step].astype(float)
    if change == "gain":
        following *= 0.8
    elif change == "ramp":
        following *= np.linspace(0.8, 1.1, 192)
    elif change == "new object":
        following[:, -30:] = 255
    flow = MotionFeatures().transform([(frame, following)])[:, -2:]
    assert np.median(np.linalg.norm(flow - [step, 0], axis=1)) < 0.1


@pytest.mark.parametrize(("noise", "least"), [(8, 0.97), (15, 0.97), (30, 0.8)])
def test_noisy_views_are_not_matched_out_of_view(noise, least):
    rng = np.random.default_rng(0)
    pair = [grass()[:80, x : x + 160] + rng.normal(0, noise, (80, 160)) for x in (0, 4)]
    assert np.mean(abs(StereoFeatures().transform([pair])[:, -1] - 4) < 1) > least


@pytest.mark.parametrize("photo", [camera, grass])
def test_a_coarse_flow_that_is_worse_than_none_is_dropped(photo):
    frame = photo()[2:300, 3:400]
    following = photo()[:298, :397].copy()
    following[:, -60:] = 255
    flow = MotionFeatures().transform([(frame, following)])[:, -2:]
    assert np.median(np.linalg.norm(flow - [3, 2], axis=1)) < 0.1
