import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import ndimage

from sklearn_mgmm import ImageFeatures


def planes(image):
    features = ImageFeatures(texture="filters", channel_axis=None, data_range=(0, 100))
    rows = features.fit_transform([image])
    return dict(zip(features.get_feature_names_out(), rows.T, strict=True))


@pytest.mark.parametrize("n_axes", [2, 3])
def test_the_hessian_of_a_quadratic_has_its_eigenvalues(n_axes):
    matrix = np.random.default_rng(0).normal(0, 0.05, (n_axes, n_axes))
    matrix += matrix.T
    places = np.indices((33,) * n_axes) - 16
    found = planes(50 + np.einsum("i...,ij,j...->...", places, matrix, places) / 2)
    middle = 33**n_axes // 2
    for scale in 1, 2, 4:
        values = [found[f"hessian{scale}_{i}"][middle] for i in range(n_axes)]
        assert_allclose(values, np.linalg.eigvalsh(matrix)[::-1], atol=1e-4)


def test_blurs_bands_and_variances_are_gaussian():
    image = np.random.default_rng(0).uniform(0, 100, (151, 151))
    found = {name: plane[151**2 // 2] for name, plane in planes(image).items()}

    def blur(plane, sigma):
        return ndimage.gaussian_filter(plane, sigma, truncate=3)

    assert_allclose(found["gray_blur"], blur(image, 2)[75, 75], 1e-5)
    assert_allclose(found["band2_24"], (blur(image, 2) - blur(image, 24))[75, 75], 1e-3)
    variance = blur((image - blur(image, 6)) ** 2, 6)[75, 75]
    assert_allclose(found["log_variance6"], np.log(variance), 1e-4)


def test_a_mask_acts_as_the_frame():
    image = np.random.default_rng(0).uniform(0, 100, (30, 40))
    masked = np.pad(image, (5, 99), constant_values=np.nan)
    masked[-1, -1] = 50  # One far pixel keeps the masked ones inside the box.
    padded = planes(masked)
    for name, plane in planes(image).items():
        if name not in ("x", "y"):
            assert_allclose(padded[name][:-1], plane, atol=1e-3)
