import numpy as np
import pytest
from skimage import color, util

from sklearn_mgmm import ImageFeatures

PHOTO = np.random.default_rng(0).integers(0, 256, (70, 90, 3), dtype=np.uint8)
STORAGE = {
    "uint16": lambda image: image.astype(np.uint16) * 257,
    "big-endian": lambda image: (image.astype(np.uint16) * 257).astype(">u2"),
    "uint16 as floats": lambda image: image * 257.0,
    "int64": lambda image: image.astype(np.int64),
    "float64": util.img_as_float64,
    "float32": util.img_as_float32,
    "float to 255": lambda image: image.astype(float),
    "opaque": lambda image: np.dstack([image, np.full(image.shape[:2], 255, np.uint8)]),
    "Fortran": np.asfortranarray,
}


def convert(image, space="lab", **options):
    features = ImageFeatures(color=space, position=False, **options)
    return features.fit_transform([image]).reshape(*image.shape[:2], -1)


def test_spaces_match_scikit_image():
    np.testing.assert_allclose(convert(PHOTO), color.rgb2lab(PHOTO), atol=0.01)
    np.testing.assert_allclose(convert(PHOTO, "rgb"), PHOTO / 255, atol=1e-7)
    np.testing.assert_allclose(
        convert(PHOTO, "gray")[..., 0], color.rgb2gray(PHOTO), atol=1e-7
    )


@pytest.mark.parametrize("store", STORAGE.values(), ids=STORAGE)
@pytest.mark.parametrize("image", [PHOTO, PHOTO // 20, PHOTO[..., 0]])
@pytest.mark.parametrize("space", ["lab", "rgb", "gray"])
def test_storage_does_not_matter(store, image, space):
    np.testing.assert_array_equal(convert(store(image), space), convert(image, space))


def test_grey_stored_as_rgb_has_no_chroma():
    for grey in (PHOTO[..., 0], np.random.default_rng(0).random((9, 9))):
        lab = convert(color.gray2rgb(grey))
        assert not lab[..., 1:].any()
        np.testing.assert_array_equal(lab, convert(grey))


def test_resampled_floats_and_overshoot():
    smooth = (PHOTO[1:] / 2 + PHOTO[:-1] / 2) * 1.04 - 5
    np.testing.assert_allclose(convert(smooth), convert(smooth / 255), atol=1e-3)
    assert convert(smooth)[..., 0].max() < 105


@pytest.mark.parametrize("image", [PHOTO * 15.3, PHOTO / 128 - 1, PHOTO * 1e6])
def test_rgb_of_an_unknown_range_is_refused_until_it_is_given(image):
    with pytest.raises(ValueError, match=r"range from.*data_range"):
        convert(image)
    stretched = convert(image, "rgb", data_range=(image.min(), image.max()))
    np.testing.assert_allclose(stretched, PHOTO / 255, atol=1e-6)


@pytest.mark.parametrize("space", ["auto", "lab", "gray"])
@pytest.mark.parametrize(
    "levels",
    [
        np.arange(4096, dtype=np.uint16),
        np.arange(-1000, 3096, dtype=np.int16),
        np.linspace(-3e4, 1e7, 4096),
        np.linspace(0, 1e-9, 4096),
        np.linspace(10_000, 10_008, 4096, dtype=np.float32),
    ],
)
def test_every_grey_level_is_kept(levels, space):
    assert (np.diff(convert(levels.reshape(64, 64), space)[..., 0].ravel()) > 0).all()


@pytest.mark.parametrize("bits", [10, 12, 14, 16])
def test_sensor_depths_in_a_16_bit_array(bits):
    image = np.rint(PHOTO / 255 * (2**bits - 1) * 0.999).astype(np.uint16)
    np.testing.assert_allclose(convert(image, "rgb"), image / 65535, atol=1e-6)
    for data_range in ("image", 2**bits - 1, (0, 2**bits - 1)):
        unit = convert(image, "rgb", data_range=data_range)
        np.testing.assert_allclose(unit, PHOTO / 255, atol=0.002)


@pytest.mark.parametrize("store", [np.float64, np.int32])
def test_a_dark_image_is_read_on_the_scale_of_the_others(store):
    bright, dark = store(PHOTO), store(PHOTO // 128)
    features = ImageFeatures(color="rgb", position=False)
    together = features.transform([dark, bright])[: dark.size // 3]
    later = features.fit([bright]).transform([dark])
    assert features.data_range_.tolist() == [0, 255]
    for rows in (together, later):
        np.testing.assert_allclose(rows, dark.reshape(-1, 3) / 255, atol=1e-7)


def test_a_fitted_stretch_is_kept_for_each_band():
    bands = np.random.default_rng(0).normal([0, 1e6], [900, 5], (40, 40, 2))
    features = ImageFeatures(texture="contrast").fit([bands])
    full, half = (features.transform([image])[:, -1] for image in (bands, bands / 2))
    np.testing.assert_allclose(half.mean(), full.mean() / 2, rtol=0.01)


def test_a_type_that_gives_the_range_may_follow_any_other():
    expected = ImageFeatures().transform([PHOTO])
    for fitted, later in [(PHOTO, PHOTO / 255), (PHOTO / 255, PHOTO)]:
        rows = ImageFeatures().fit([fitted]).transform([later])
        np.testing.assert_array_equal(rows, expected)


def test_colours_in_larger_units_than_in_fit_are_refused():
    with pytest.raises(ValueError, match=r"white was 1 .*data_range"):
        ImageFeatures().fit([PHOTO / 255]).transform([PHOTO * 1.0])


@pytest.mark.parametrize("data_range", [(5, 5), (0, np.inf), "dtype", -1, (0, 1, 2)])
def test_bad_range(data_range):
    with pytest.raises(ValueError, match="data_range must"):
        convert(PHOTO, data_range=data_range)


@pytest.mark.parametrize("seed", range(200))
def test_no_pixel_changes_the_features_of_the_others(seed):
    rng = np.random.default_rng(seed)
    dtype = np.dtype(rng.choice(["u1", "u2", "i2", "i8", "f4", "f8"]))
    n_channels = rng.integers(1, 5)
    limit = 1e30 if dtype.kind == "f" else min(np.iinfo(dtype).max, 1e18)
    top = min(rng.choice([1, 100, 255, 1000, 4095, 65535]), limit)
    image = rng.uniform(0, top, (48, 64, n_channels))
    image = (image if top == 1 and dtype.kind == "f" else image.round()).astype(dtype)
    if n_channels == 1 and dtype.kind != "u":
        image -= dtype.type(rng.choice([0, top]))  # No usual range, so a stretch.
    if n_channels == 4 and rng.random() < 0.5:
        image[..., 3] = top * (rng.random((48, 64)) < 0.9)

    changed, (y, x) = image.copy(), rng.integers(48, size=2)
    extremes = [0, 1, 255, 256, 1024, 65535, limit, -limit * (dtype.kind != "u")]
    value = np.nan if dtype.kind == "f" and seed % 5 == 0 else rng.choice(extremes)
    changed[y, x, rng.integers(n_channels) :] = np.minimum(value, limit)

    features = ImageFeatures(color="auto" if n_channels % 2 == 0 else "lab")
    before, after = (features.fit_transform([each]) for each in (image, changed))
    before, after = (r[(r[:, 0] != x) | (r[:, 1] != y)] for r in (before, after))
    np.testing.assert_allclose(after, before, atol=0.2)  # L runs to 100.
