import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from PIL import Image
from skimage.color import gray2rgb
from sklearn import config_context
from sklearn.exceptions import NotFittedError
from sklearn.utils import estimator_checks

from sklearn_mgmm import ImageFeatures, MotionFeatures, StereoFeatures

PHOTO = np.random.default_rng(0).integers(0, 256, (12, 16, 3), dtype=np.uint8)
PHOTO.flags.writeable = False
EVERYTHING = {"texture": ["contrast", "anisotropy", "polarity"], "smooth": True}


def names(image, **params):
    return ImageFeatures(**params).fit([image]).get_feature_names_out().tolist()


def test_rows_are_in_raster_order_image_after_image():
    rows = ImageFeatures().transform([np.array([[5, 6], [7, 8]]), np.array([[9.5]])])
    assert rows.tolist() == [[0, 0, 5], [1, 0, 6], [0, 1, 7], [1, 1, 8], [0, 0, 9.5]]


def test_volume_has_z_on_its_first_axis():
    volume = np.arange(24).reshape(2, 3, 4)
    x, y, z, grey = ImageFeatures(channel_axis=None).transform([volume]).T
    np.testing.assert_array_equal(grey, 12 * z + 4 * y + x)


def test_names():
    assert names(PHOTO) == ["x", "y", "L", "a", "b"]
    assert names(PHOTO, color="rgb", position=False) == ["red", "green", "blue"]
    assert names(PHOTO, channel_axis=None) == ["x", "y", "z", "gray"]
    assert names(PHOTO[..., 0], texture=("polarity", "contrast"))[2:] == [
        "gray",
        "polarity",
        "contrast",
    ]
    with pytest.raises(NotFittedError):
        ImageFeatures().get_feature_names_out()


def test_data_frame_output():
    features = ImageFeatures().set_output(transform="pandas")
    frame = pickle.loads(pickle.dumps(features)).fit_transform([PHOTO, PHOTO])
    assert list(frame.columns) == ["x", "y", "L", "a", "b"]
    np.testing.assert_array_equal(frame, ImageFeatures().transform([PHOTO, PHOTO]))


def test_data_frame_output_from_a_column_of_images_and_without_fit():
    images = pd.Series([PHOTO, PHOTO], index=["first", "second"])
    features = ImageFeatures().set_output(transform="pandas")
    with config_context(transform_output="pandas"):
        configured = ImageFeatures().transform(images)
    for frame in (
        features.transform(images),
        features.fit_transform(images),
        configured,
    ):
        assert list(frame.columns) == ["x", "y", "L", "a", "b"]
        assert frame.index.tolist() == list(range(384))


def test_containers_and_channel_axes_agree():
    expected = ImageFeatures().transform([PHOTO, PHOTO])
    column = np.empty(2, object)
    column[:] = [PHOTO, PHOTO]
    for X in (
        np.stack([PHOTO, PHOTO]),
        (PHOTO.tolist(), Image.fromarray(PHOTO)),
        column,
    ):
        np.testing.assert_array_equal(ImageFeatures().transform(X), expected)
    first = ImageFeatures(channel_axis=0).transform([np.moveaxis(PHOTO, -1, 0)] * 2)
    np.testing.assert_array_equal(first, expected)


def test_pillow_palette_image_gives_colours():
    image = Image.fromarray(PHOTO).quantize(8)
    expected = ImageFeatures().transform([np.array(image.convert("RGB"))])
    np.testing.assert_array_equal(ImageFeatures().transform([image]), expected)


@pytest.mark.parametrize("bare", [PHOTO, PHOTO[..., 0], PHOTO[..., 0].tolist()])
def test_bare_image_is_refused(bare):
    with pytest.raises(ValueError, match=r"\[image\]"):
        ImageFeatures().fit(bare)


@pytest.mark.parametrize("image", [PHOTO / 255, PHOTO[..., :1] * 40.5])
def test_hidden_pixels_act_as_if_cropped(image):
    hidden = np.zeros(image.shape, bool)
    hidden[8:] = hidden[:, 11:] = True
    features = ImageFeatures(**EVERYTHING)
    expected = features.transform([image[:8, :11]])
    for variant in (
        np.where(hidden, np.nan, image),
        np.ma.masked_array(np.where(hidden, -9999, image), hidden),
        np.ma.masked_array(np.where(hidden, np.inf, image), hidden),
        np.dstack([np.where(hidden, 1e30, image), ~hidden[..., 0]]),
    ):
        before = np.array(variant)
        np.testing.assert_allclose(features.transform([variant]), expected, atol=1e-4)
        np.testing.assert_array_equal(
            features.pixel_masks([variant]), [~hidden[..., 0]]
        )
        np.testing.assert_array_equal(np.array(variant), before)


def test_transparent_image_gives_no_rows():
    clear = np.dstack([PHOTO, 0 * PHOTO[..., 0]])
    assert ImageFeatures(alpha=True, **EVERYTHING).transform([clear]).shape == (0, 8)
    rows = ImageFeatures(**EVERYTHING).transform([Image.fromarray(clear)])
    assert rows.shape == (0, 8)


@pytest.mark.parametrize("share", [0, 0.01, 0.3])
def test_a_saturated_or_empty_fourth_band_is_data(share):
    rng = np.random.default_rng(0)
    bands = rng.integers(0, 255, (40, 40, 4), dtype=np.uint8)
    bands[rng.random((40, 40)) < share, 3] = 255
    bands[..., 3] *= share > 0
    assert ImageFeatures().transform([bands]).shape == (1600, 6)


def test_alpha_is_decided_once():
    bands, opaque = (np.dstack([PHOTO, PHOTO[..., 0] | bits]) for bits in (0, 255))
    assert ImageFeatures().transform([opaque]).shape[1] == 5
    assert ImageFeatures().transform([opaque, bands]).shape[1] == 6
    assert ImageFeatures().fit([bands]).transform([opaque]).shape[1] == 6
    assert ImageFeatures().fit([opaque]).transform([bands]).shape[1] == 5
    assert ImageFeatures(alpha=False).transform([opaque]).shape[1] == 6
    assert ImageFeatures(alpha=True).transform([bands, PHOTO]).shape[1] == 5


def test_last_band_of_data_is_not_taken_for_alpha():
    bands = np.random.default_rng(0).integers(0, 3000, (20, 20, 4), dtype=np.uint16)
    bands[0] = 0
    assert ImageFeatures().transform([bands]).shape == (400, 6)
    assert ImageFeatures().transform([PHOTO[..., :2]]).shape == (192, 4)
    rgba = np.dstack([PHOTO, 255 * (PHOTO[..., 0] > 99)])
    assert ImageFeatures(color="raw").transform([rgba]).shape == (192, 6)


def test_grey_as_rgb_stays_without_chroma_when_smoothed():
    rows = ImageFeatures(smooth=True).transform([gray2rgb(PHOTO[..., 0])])
    assert not rows[:, 3:].any()


def test_texture_does_not_depend_on_storage():
    grey, features = PHOTO[..., 0], ImageFeatures(texture=EVERYTHING["texture"])
    expected = features.transform([grey])[:, 3:]
    for image in (grey / 255, grey.astype(np.uint16) * 257, grey.astype(int)):
        np.testing.assert_array_equal(features.transform([image])[:, 3:], expected)


@pytest.mark.parametrize("shape", [(3, 16, 16), (6, 16, 16), (9, 9, 5), (2, 6, 9, 9)])
def test_an_ambiguous_shape_is_refused(shape):
    with pytest.raises(ValueError, match=r"channel_axis=-1.*channel_axis=0"):
        ImageFeatures().fit([np.ones(shape)])
    rows = ImageFeatures(channel_axis=-1, position=False).transform([np.ones(shape)])
    assert rows.shape == (np.prod(shape[:-1]), shape[-1])


@pytest.mark.parametrize("shape", [(1, 1), (1, 9), (9, 1, 3), (8, 8, 3)])
def test_tiny_and_flat_images(shape):
    rows = ImageFeatures(**EVERYTHING).transform([np.full(shape, 0.3)])
    assert len(rows) == shape[0] * shape[1]
    assert not np.ptp(rows[:, 2:], axis=0).any()


@pytest.mark.parametrize(
    ("params", "X", "message"),
    [
        ({"color": "hsv"}, [PHOTO], "color must be"),
        ({"texture": "gabor"}, [PHOTO], "texture must be"),
        ({"texture": ["contrast"] * 2}, [PHOTO], "texture must be"),
        ({"smooth": 2.0}, [PHOTO], "smooth must be"),
        ({"channel_axis": 3}, [PHOTO], "channel_axis=3"),
        ({}, [], "no image"),
        ({}, ["cat.png"], "read_image"),
        ({}, [PHOTO[:0]], "empty"),
        ({}, [PHOTO + 1j], "real numbers"),
        ({}, [np.full((2, 2), np.inf)], "infinity"),
        ({}, [PHOTO, PHOTO[..., 0]], "mix grey and colour"),
        ({}, [np.broadcast_to(0, (20_000, 20_000))], "limit is 150,000,000"),
        (
            {"channel_axis": -1},
            [np.broadcast_to(0, (1000, 1000, 2000))],
            "limit is 1,000,000,000",
        ),
        ({"alpha": 0.5}, [PHOTO], "alpha must be"),
        ({"color": "lab"}, [PHOTO[..., :2]], r"2 bands.*channel_axis"),
    ],
)
def test_bad_input_names_its_cause(params, X, message):
    with pytest.raises(ValueError, match=message):
        ImageFeatures(**params).fit_transform(X)


def test_a_transformer_stored_in_format_1_reads_as_it_did():
    def stored(image):
        state = vars(ImageFeatures().fit([image]))
        for name in ("data_range", "data_range_", "alpha", "alpha_"):
            del state[name]
        features = ImageFeatures.__new__(ImageFeatures)
        features.__setstate__(state)
        return features

    ten_bits = np.rint(PHOTO / 255 * 1023).astype(np.uint16)
    rows = stored(ten_bits).transform([ten_bits])
    np.testing.assert_allclose(rows, ImageFeatures().transform([PHOTO]), atol=0.2)
    bands, opaque = (np.dstack([PHOTO, PHOTO[..., 0] | bits]) for bits in (0, 255))
    assert stored(bands).transform([opaque]).shape[1] == 6
    assert stored(opaque).transform([opaque]).shape[1] == 5


def test_columns_must_be_those_of_fit():
    with pytest.raises(ValueError, match="was fitted on"):
        ImageFeatures().fit([PHOTO]).transform([PHOTO[..., 0]])


def test_memory_is_little_more_than_the_output():
    image = np.tile(PHOTO, (50, 50, 1))
    tracemalloc.start()
    rows = ImageFeatures().transform([image])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.5 * rows.nbytes


@pytest.mark.parametrize("kind", [ImageFeatures, MotionFeatures, StereoFeatures])
@pytest.mark.parametrize(
    "check",
    [
        estimator_checks.check_estimator_cloneable,
        estimator_checks.check_estimator_repr,
        estimator_checks.check_get_params_invariance,
        estimator_checks.check_set_params,
        estimator_checks.check_no_attributes_set_in_init,
        estimator_checks.check_parameters_default_constructible,
        estimator_checks.check_mixin_order,
        estimator_checks.check_valid_tag_types,
    ],
)
def test_scikit_learn_conventions(kind, check):
    check(kind.__name__, kind())


@settings(derandomize=True, deadline=None, max_examples=150)
@given(
    hnp.arrays(
        st.sampled_from(["?", "u1", "i1", "u2", "i8", "f2", "f4", "f8"]),
        hnp.array_shapes(min_dims=2, max_dims=4, max_side=4),
    ),
    st.sampled_from(["auto", "lab", "rgb", "gray", "raw"]),
    st.sampled_from(["auto", -1, 0, None]),
)
def test_any_array_gives_finite_rows_or_a_value_error(image, color, channel_axis):
    features = ImageFeatures(color=color, channel_axis=channel_axis, **EVERYTHING)
    try:
        rows = features.fit_transform([image])
    except ValueError as error:
        rows = None
        message = str(error)
    if rows is None:
        assert any(word in message for word in ("range", "infinity", "channel_axis"))
    else:
        assert np.isfinite(rows).all()
        assert len(rows) == features.pixel_masks([image])[0].sum()
