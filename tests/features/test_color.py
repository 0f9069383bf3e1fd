import numpy as np
import pytest
from skimage import color, util

from sklearn_mgmm._image._arrays import split_image
from sklearn_mgmm._image._color import convert_color

PHOTO = np.random.default_rng(0).integers(0, 256, (70, 90, 3), dtype=np.uint8)
STORAGE = {
    "uint16": lambda image: image.astype(np.uint16) * 257,
    "big-endian": lambda image: (image.astype(np.uint16) * 257).astype(">u2"),
    "int64": lambda image: image.astype(np.int64),
    "float64": util.img_as_float64,
    "float32": util.img_as_float32,
    "float to 255": lambda image: image.astype(float),
    "opaque": lambda image: np.dstack([image, np.full(image.shape[:2], 255, np.uint8)]),
    "Fortran": np.asfortranarray,
}


def convert(image, space="lab"):
    return convert_color(*split_image(image), space)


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


@pytest.mark.parametrize("image", [PHOTO * 35.3, PHOTO / 128 - 1, PHOTO * 1e6])
def test_rgb_of_an_unknown_range_is_refused_or_stretched(image):
    with pytest.raises(ValueError, match="range from"):
        convert(image)
    stretched = convert_color(*split_image(image), "rgb", stretch=True)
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


def test_twelve_bit_colour_reaches_white():
    ramp = color.gray2rgb(np.arange(4096, dtype=np.uint16).reshape(64, 64))
    lightness = convert(ramp)[..., 0].ravel()
    assert (np.diff(lightness) > 0).all()
    assert lightness[-1] == pytest.approx(100)


@pytest.mark.parametrize("bits", [10, 12, 14, 16])
def test_sensor_depths_in_a_16_bit_array_span_black_to_white(bits):
    image = np.rint(PHOTO / 255 * (2**bits - 1) * 0.999).astype(np.uint16)
    np.testing.assert_allclose(convert(image, "rgb"), PHOTO / 255, atol=0.002)
