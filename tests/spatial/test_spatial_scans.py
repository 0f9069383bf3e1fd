"""What real scans have: blur, grain, uneven light, hot pixels and many bands."""

from io import BytesIO

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from scipy import ndimage
from skimage import data
from skimage.filters import threshold_sauvola
from sklearn.model_selection import GridSearchCV

from sklearn_mgmm import ImageFeatures, StudentTSVGMM
from sklearn_mgmm.datasets import make_phantom

each_exposure = pytest.mark.parametrize("exposure", ["fixed", "each"])


def rows(image, n_axes=2):
    positions = np.argwhere(np.ones(image.shape[:n_axes]))[:, ::-1]
    return np.column_stack([positions, image.reshape(len(positions), -1)]).astype(float)


def fit(image, n_components="auto", **parameters):
    return StudentTSVGMM(n_components, random_state=0, **parameters).fit(rows(image))


def right(model, truth):
    return np.mean(model.labels_ == truth.ravel())


def scene(n_classes=3, noise=0.3, seed=7, shape=(96, 112), blur=7):
    return make_phantom(shape, n_classes, blur=blur, noise=noise, random_state=seed)


def white(shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def spots(seed, brightness):
    """A few round nuclei of unequal brightness on a dark ground."""
    rng, (y, x) = np.random.default_rng(seed), np.indices((128, 128))
    image = np.zeros(y.shape)
    for row, column in rng.integers(10, 118, (5, 2)):
        image[np.hypot(y - row, x - column) < 6] = rng.uniform(0.8, 1.2)
    blurred = ndimage.gaussian_filter(image, 1)
    return rng.normal(5 + brightness * blurred, 1), image > 0


def test_blurred_borders_get_no_class_of_their_own():
    truth = scene()[1]
    model = fit(ndimage.gaussian_filter(truth * 1.0, 0.6) + 0.02 * white(truth.shape))
    assert model.n_components_ == 3
    assert right(model, truth) > 0.98


def test_grain_widens_the_smoothing_and_adds_no_class():
    image, truth = scene(noise=0.4, shape=(128, 128), blur=12)
    grain = ndimage.gaussian_filter(white(truth.shape), 1.2)
    model = fit(truth + 0.4 * grain / grain.std())
    assert model.n_components_ == 3
    assert model.smoothing_ > 1.2 * fit(image).smoothing_
    assert right(model, truth) > 0.96


def test_an_enlarged_image_keeps_its_classes():
    image, truth = (each.repeat(2, 0).repeat(2, 1) for each in scene())
    assert right(fit(image), truth) > 0.98


@pytest.mark.parametrize("grain", [0, 0.7])
@pytest.mark.parametrize("shape", [(90, 100), (20, 30, 30)])
def test_mere_noise_is_one_class(shape, grain):
    X = rows(ndimage.gaussian_filter(white(shape, 3), grain, mode="wrap"), len(shape))
    assert StudentTSVGMM(random_state=0).fit(X).n_components_ == 1


@pytest.mark.parametrize("n_bands", [2, 7])
def test_classes_that_differ_only_in_spread(n_bands):
    truth = scene(2, blur=10)[1]
    noise = white((*truth.shape, n_bands)) * (1 + 3 * truth[..., None])
    model = fit(noise, 2)
    assert model.covariance_type_ == "full"
    assert max(right(model, truth), right(model, 1 - truth)) > 0.95


@pytest.mark.parametrize("light", ["gain", "offset"])
def test_uneven_light_is_found_and_can_be_viewed(light):
    image, truth = scene(noise=0.15)
    ramp = np.linspace(-1, 1, truth.shape[1]) * np.ones(truth.shape)

    def lit(values):
        return (values + 2) * (1 + 0.3 * ramp) if light == "gain" else values + 2 + ramp

    model = fit(lit(image))
    assert (model.n_components_, model.shading_) == (3, 2)
    assert right(model, truth) > 0.99
    assert_allclose(model.means_.ravel(), [2, 3, 4], atol=0.05)
    for k in range(3):
        assert_allclose(model.shading_map(component=k)[..., 0], lit(k), atol=0.1)
    assert right(fit(lit(image), 3, shading=False), truth) < 0.9


def test_even_light_gets_no_field():
    model = fit(scene()[0])
    assert model.shading_ == 0
    assert_allclose(model.shading_map(), model.means_[-1, 0])


def test_a_shaded_page_is_ink_and_paper():
    page = data.page()
    ink, found = page < threshold_sauvola(page, 25), fit(page)
    dark = found.to_image(found.labels_) == 0
    assert found.n_components_ == 2
    assert 2 * np.sum(ink & dark) / (ink.sum() + dark.sum()) > 0.92


def test_coins_are_found_on_their_uneven_ground():
    model = fit(data.coins(), 2)
    sizes = np.bincount(ndimage.label(model.to_image(model.labels_))[0].ravel())[1:]
    assert np.sum(sizes > 50) == 24


@pytest.mark.parametrize("gain", [0.9, 1.1])
def test_a_drift_in_exposure_keeps_the_labels(gain):
    (image, _), (other, truth) = scene(), scene(seed=8)
    labels = fit(image + 10, 3, exposure="each").predict(rows(gain * (other + 10)))
    assert np.mean(labels == truth.ravel()) > 0.98


@each_exposure
def test_an_image_without_the_darkest_class_keeps_the_numbers(exposure):
    other, truth = scene(seed=8)
    labels = fit(scene()[0], 3, exposure=exposure).predict(rows(other + (truth == 0)))
    assert np.mean(labels == truth.clip(1).ravel()) > 0.98


@pytest.mark.parametrize("brightness", [15, 250])
def test_sparse_spots_are_found_at_another_exposure(brightness):
    image, truth = spots(1, brightness)
    model = fit(spots(0, 60)[0], 2, exposure="each")
    found = model.predict(rows(image)).reshape(truth.shape) == 1
    assert np.sum(found & truth) / np.sum(found | truth) > 0.8


@each_exposure
def test_an_empty_field_of_view_stays_empty(exposure):
    model = fit(spots(0, 60)[0], 2, exposure=exposure)
    assert not model.predict(rows(spots(1, 0)[0])).any()


@pytest.mark.filterwarnings("error")
def test_an_unstained_control_stays_negative():
    assert not fit(spots(0, 60)[0], 2).predict(rows(spots(1, 12)[0])).any()


@pytest.mark.parametrize("gain", [1 / 65535, 50])
def test_an_image_on_another_scale_gets_a_warning(gain):
    image = spots(0, 60)[0] + 100
    with pytest.warns(UserWarning, match='exposure="each"'):
        fit(image, 2).predict(rows(gain * image))


@pytest.mark.parametrize("k", ["auto", 3])
def test_images_of_several_exposures_share_their_classes(k):
    images, truths = zip(*(scene(noise=0.2, seed=s) for s in range(3)), strict=True)
    gains = [1, 0.5, 2.5]
    X = np.vstack([rows(g * (i + 2)) for g, i in zip(gains, images, strict=True)])
    model = StudentTSVGMM(k, exposure="each").fit(X)
    assert right(model, np.array(truths)) > 0.98


def test_speckle_in_two_tones_is_removed():
    truth = scene(2)[1]
    model = fit(truth ^ (np.random.default_rng(0).random(truth.shape) < 0.1))
    assert model.n_components_ == 2
    assert right(model, truth) > 0.97


def test_a_hot_pixel_takes_its_neighbours_class():
    image, truth = scene(2)
    image[5, 5] = 65535
    model = fit(image, 2)
    assert right(model, truth) > 0.98
    assert model.to_image(model.labels_)[5, 5] == truth[5, 5]


def test_clipped_values():
    image, truth = scene(noise=0.5)
    assert right(fit(np.clip(image * 127.5, 0, 255).round(), 3), truth) > 0.95


def test_a_small_bright_spot_is_a_class():
    image = scene(2, shape=(160, 160))[0]
    image[100:106, 100:106] += 3.5
    model = fit(image)
    spot = model.to_image(model.labels_) == 2
    assert spot[100:106, 100:106].mean() > 0.9
    assert spot.sum() < 45


def test_a_hundred_bands_of_which_few_tell():
    truth = scene(shape=(48, 56), blur=5)[1]
    cube = white((*truth.shape, 100))
    cube[..., :8] += truth[..., None]
    model = fit(cube, 3)
    assert model.covariances_.shape == (3, 100, 100)
    assert right(model, truth) > 0.98


def test_spacing_keeps_thick_slices_apart():
    slices = [scene(2, 0.7, seed, (40, 40), 6) for seed in range(8)]
    volume, truth = map(np.array, zip(*slices, strict=True))

    def share(spacing):
        model = StudentTSVGMM(2, spacing=spacing, random_state=0)
        return right(model.fit(rows(volume, 3)), truth)

    assert share((10, 1, 1)) > max(share(None), share((1, 1, 10))) + 0.05


def test_no_smoothing_labels_each_pixel_by_its_value():
    image = scene(noise=0.4)[0]
    labels = fit(image, 3, smoothing=0, covariance_type="tied").labels_
    assert_array_equal(labels[np.argsort(image.ravel())], np.sort(labels))
    assert labels.max() == 2


def test_a_search_with_unshuffled_folds():
    search = GridSearchCV(StudentTSVGMM(random_state=0), {"n_components": [1, 3]}, cv=3)
    one, three = search.fit(rows(scene(noise=0.6)[0])).cv_results_["mean_test_score"]
    assert three > one + 0.25


def test_little_smoothing_does_not_lose_classes_that_overlap():
    model = fit(scene(4, noise=0.6)[0], 4, smoothing=0)
    assert model.smoothing_ == 0
    assert_allclose(model.means_.ravel(), range(4), atol=0.1)


@pytest.mark.parametrize("present", [[0], [3], [1, 2], [2, 3], [0, 3], [0, 1, 2]])
@each_exposure
def test_a_tile_with_few_of_the_classes_keeps_their_numbers(present, exposure):
    model = fit(scene(4)[0], 4, exposure=exposure)
    truth = np.array(present)[scene(len(present), seed=8)[1]]
    labels = model.predict(rows(truth + 0.3 * white(truth.shape)))
    assert np.mean(labels == truth.ravel()) > 0.98


@pytest.mark.parametrize("speck", [np.s_[5:7, 5:7], np.s_[50:56, 50:56], np.s_[:, 9]])
@pytest.mark.parametrize("k", ["auto", 4])
def test_a_saturated_speck_leaves_the_other_classes_apart(speck, k):
    image, truth = make_phantom((128, 128), 3, noise=0.2, random_state=0)
    image = 100 * image + 500
    image[speck], truth[speck] = 65535, 3
    assert right(fit(image, k), truth) > 0.99


def test_one_pixel_is_no_class():
    disc = np.hypot(*np.mgrid[-50:50, -50:50]) < 30
    image = 40 + 100 * disc + 5 * white(disc.shape)
    image[5, 5] = 255
    assert fit(image).n_components_ == 2


@pytest.mark.parametrize("grain", [0, 1])
def test_an_image_with_two_of_four_classes_keeps_their_numbers(grain):
    def phantom(size, k, seed):
        truth = make_phantom((size, size), k, random_state=seed)[1]
        noise = ndimage.gaussian_filter(white(truth.shape, seed), grain)
        return truth + 0.3 * noise / noise.std(), truth.ravel()

    model = fit(phantom(128, 4, 0)[0], 4)
    for seed in range(1, 7):
        (image, truth), shift = phantom(96, 2, seed), seed % 3
        assert np.mean(model.predict(rows(image + shift)) == truth + shift) > 0.98


def test_adapting_to_the_fitted_image_keeps_its_shading():
    X = rows(data.page())
    model = StudentTSVGMM(2, random_state=0).fit(X)
    assert_array_equal(model.adapt(X[: len(X) // 8]).predict(X), model.labels_)


def blobs(seed, sigma, share, shape=(160, 160)):
    field = ndimage.gaussian_filter(white(shape, seed), sigma)
    return field > np.quantile(field, 1 - share)


def test_bands_of_mere_noise_hide_no_class():
    truth = scene(4)[1]
    cube = white((*truth.shape, 4))
    cube[..., 0] += 5 * truth
    assert right(fit(cube), truth) > 0.99


def test_padding_hides_no_tissue():
    truth = 1 + scene(2, blur=3)[1]
    truth[:12] = 0
    image = np.where(truth, 40 * truth + 4 * white(truth.shape), -1024).round()
    assert right(fit(image), truth) > 0.99


@pytest.mark.parametrize("photons", [0.5, 1, 5])
def test_a_blank_frame_of_few_levels_is_one_class(photons):
    assert fit(np.random.default_rng(1).poisson(photons, (96, 96))).n_components_ == 1


def test_a_speck_takes_no_class_that_is_needed():
    image, truth = spots(0, 60)
    image[2:5, 2:5] = 65535
    assert right(fit(image, 2), truth) > 0.99
    image, truth = scene(4, noise=0.5, shape=(160, 160))
    image[2:5, 2:5] = 65535
    assert right(fit(image, 4), truth) > 0.97


@pytest.mark.parametrize("k", ["auto", 3])
def test_dim_classes_stay_apart_beside_a_bright_one(k):
    truth = scene()[1]
    counts = np.random.default_rng(0).poisson(np.array([20, 120, 4000])[truth])
    assert right(fit(counts, k), truth) > 0.99


def test_the_chroma_of_a_grey_jpeg_is_no_class():
    truth = ~blobs(1, 1.5, 0.06)
    grey = np.where(truth, 150, 70) + 15 * white(truth.shape)
    tint = ndimage.gaussian_filter(white((*truth.shape, 3), 2), (14, 14, 0))
    file = BytesIO()
    picture = (grey[..., None] + tint / tint.std()).clip(0, 255).astype("u1")
    Image.fromarray(picture).save(file, "JPEG")
    X = ImageFeatures().transform([np.asarray(Image.open(file))])
    assert right(StudentTSVGMM(2).fit(X), truth) > 0.97


def test_a_narrow_column_with_clear_classes_outweighs_a_wide_texture():
    truth = scene(2)[1]
    texture = ndimage.gaussian_filter(white(truth.shape), 1)
    cube = np.dstack([truth + 0.05 * white(truth.shape, 1), 20 * texture])
    assert right(fit(cube, 2), truth) > 0.99


def test_ink_does_not_take_the_stains_or_its_own_halo():
    ink, stains = blobs(0, 1.5, 0.08), blobs(1, 3, 0.2)
    depth = np.maximum(
        190 * ndimage.gaussian_filter(ink * 1.0, 1),
        60 * ndimage.gaussian_filter(stains * 1.0, 2),
    )
    model = fit(3 * white(ink.shape) - depth, 2)
    assert np.mean(model.labels_ == 0) == pytest.approx(ink.mean(), rel=0.2)


def test_full_covariances_are_free():
    truth = scene(2, blur=12)[1]
    image = 5 * truth + np.where(truth, 1, 0.2) * white(truth.shape)
    model = fit(image, 2, covariance_type="full")
    assert_allclose(np.sqrt(model.covariances_.ravel()), [0.2, 1], rtol=0.15)
