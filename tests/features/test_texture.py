import numpy as np
import pytest

from sklearn_mgmm import ImageFeatures
from sklearn_mgmm.features._texture import blobworld, texture_at_scale

TEXTURES = ["contrast", "anisotropy", "polarity"]


def slow_texture(gradient, point, sigma):
    steps = np.indices(gradient.shape[1:]).reshape(len(point), -1).T - point
    vectors = gradient.reshape(len(point), -1).T.astype(float)
    radius, distance2 = int(3 * sigma + 0.5), (steps**2).sum(axis=1)
    weights = np.exp(-distance2 / (2 * sigma**2)) * (abs(steps) <= radius).all(axis=1)
    values, axes = np.linalg.eigh(vectors.T * weights @ vectors / weights.sum())
    along = weights * (distance2 <= radius**2) * (vectors @ axes[:, -1])
    plus, minus = along[along > 0].sum(), -along[along < 0].sum()
    polarity = abs(plus - minus) / (plus + minus)
    return 2 * np.sqrt(values.sum()), 1 - values[-2] / values[-1], polarity


@pytest.mark.parametrize("shape", [(15, 18), (3, 600), (6, 9, 8)])
@pytest.mark.parametrize("sigma", [0.5, 2.0])
def test_measures_match_their_definitions(shape, sigma):
    rng = np.random.default_rng(0)
    gradient = rng.normal(0.3, 1, (len(shape), *shape)).astype(np.float32)
    planes = texture_at_scale(gradient, np.ones(shape, bool), sigma)
    for point in [np.array(shape) - 1, *rng.integers(0, shape, (15, len(shape)))]:
        found = [planes[name][tuple(point)] for name in TEXTURES]
        np.testing.assert_allclose(
            found, slow_texture(gradient, point, sigma), atol=1e-3
        )


def measure(image):
    return blobworld(image.astype(np.float32), np.ones(image.shape, bool))


def test_ramp_stripes_and_flat():
    y, x = np.indices((48, 48))
    for image, expected in [(3 * x + 4 * y, (10, 1, 1)), (0 * x, (0, 0, 0))]:
        planes, _ = measure(image)
        assert [planes[n][24, 24] for n in TEXTURES] == pytest.approx(
            expected, abs=1e-4
        )
    planes, _ = measure(np.sin(x))
    assert planes["anisotropy"][24, 24] == pytest.approx(1)
    assert planes["polarity"][24, 24] < 0.1


def test_scale_follows_the_period():
    x = np.indices((40, 90))[1]
    # The scales are numbered in steps of half a pixel.
    scales = [
        np.median(measure(np.sin(2 * np.pi * x / period))[1]) / 2
        for period in (4.3, 8.3)
    ]
    assert 0.5 < scales[0] < scales[1]


def test_smoothing_flattens_stripes_and_keeps_an_edge():
    x = np.indices((30, 120))[1]
    image = np.where(x < 40, 0.5 + 0.3 * np.sin(1.2 * x), x >= 90)
    rows = ImageFeatures(position=False, smooth=True).transform([image])
    line = rows.reshape(image.shape)[15]
    assert line[10:25].std() < 0.02
    assert line[88] < 0.01
    assert line[91] > 0.99
