import numpy as np
import pytest
from scipy import ndimage
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_mgmm import ImageFeatures, StudentTSVGMM
from sklearn_mgmm.datasets import make_line_phantom, make_phantom

FULL = {"shape": (192, 192), "n_classes": 4, "blur": 12}


def label(X, n_components=4, **parameters):
    return StudentTSVGMM(n_components, random_state=0, **parameters).fit_predict(X)


@pytest.mark.parametrize("seed", [100, 101])
@pytest.mark.parametrize(("noise", "target"), [(0.5, 0.985), (1.0, 0.96)])
def test_noisy_phantom(phantom, noise, target, seed):
    X, truth = phantom(**FULL, noise=noise, seed=seed)
    assert np.mean(label(X) == truth) >= target


def test_another_image_of_another_size(phantom):
    model = StudentTSVGMM(4, random_state=0).fit(phantom(**FULL, noise=0.5)[0])
    X, truth = phantom((150, 230), 4, blur=12, noise=0.5, seed=1)
    assert np.mean(model.predict(X) == truth) >= 0.98


def test_thin_lines_survive(phantom):
    X, truth = phantom(**FULL, noise=0.5, maker=make_line_phantom)
    right = label(X) == truth
    assert right[truth == 3].mean() >= 0.96
    assert right.mean() >= 0.97
    assert (label(X, prior="gaussian") == truth)[truth == 3].mean() < 0.92


def test_the_default_beats_the_gaussian_prior_and_the_published_algorithm(phantom):
    X, truth = phantom((96, 96), 4, blur=8, noise=0.5)
    image = truth.reshape(96, 96)
    near = (ndimage.maximum_filter(image, 5) > ndimage.minimum_filter(image, 5)).ravel()
    right = label(X) == truth
    assert right[near].mean() > (label(X, prior="gaussian") == truth)[near].mean()
    assert right.mean() > np.mean(label(X, algorithm="map_em") == truth) + 0.1


@pytest.mark.parametrize("n_classes", [1, 2, 3, 4, 5, 6])
def test_finds_the_number_of_classes(phantom, n_classes):
    X, _ = phantom((96, 96), n_classes, blur=6)
    assert StudentTSVGMM(random_state=0).fit(X).n_components_ == n_classes


@pytest.mark.parametrize("seed", range(4))
def test_hot_pixels_do_not_spoil_the_number_of_classes(phantom, seed):
    X, truth = phantom((96, 96), blur=6, seed=seed)
    X[np.random.default_rng(seed).integers(len(X), size=12), 2] = 30
    assert np.mean(label(X, "auto") == truth) > 0.97


def test_max_components_caps_the_search(phantom):
    X, _ = phantom(n_classes=4)
    assert StudentTSVGMM(max_components=2, random_state=0).fit(X).n_components_ == 2


def test_masked_volume_with_two_channels(phantom):
    X, truth = phantom((20, 24, 28), blur=4, noise=0.7)
    X = np.column_stack([X, np.random.default_rng(0).normal(-truth, 0.7)])
    ball = np.linalg.norm(X[:, :3] - [14, 12, 10], axis=1) < 12
    assert np.mean(label(X[ball], 3) == truth[ball]) >= 0.95


def test_labels_with_no_spatial_order_are_not_smoothed(phantom):
    X, _ = phantom((96, 96))
    rng = np.random.default_rng(0)
    truth = rng.choice(3, len(X), p=[0.7, 0.2, 0.1])
    X[:, 2] = rng.normal(truth, 0.25)
    plain = StudentTSVGMM(3, coords=None, random_state=0).fit(X[:, 2:])
    model = StudentTSVGMM(3, random_state=0).fit(X)
    assert np.mean(model.labels_ == truth) >= np.mean(plain.labels_ == truth) - 0.01
    X[:, 2] = rng.permutation(X[:, 2])
    assert model.score(X) >= plain.score(X[:, 2:]) - 0.03


def test_a_rare_class_in_a_large_image_is_found(phantom):
    X, truth = phantom((500, 600), 2, blur=20, noise=0.3)
    spot = np.linalg.norm(X[:, :2] - [411, 77], axis=1) < 12
    X[spot, 2] += 3 - truth[spot]
    assert np.mean((label(X, 3) == 2) == spot) > 0.9999


@pytest.mark.parametrize("n_jobs", [None, 2])
def test_search_on_held_out_pixels(phantom, n_jobs):
    X, _ = phantom((64, 64), 4, noise=0.5)
    search = GridSearchCV(
        StudentTSVGMM(random_state=0),
        {"n_components": [1, 2, 4]},
        cv=KFold(3, shuffle=True, random_state=0),
        n_jobs=n_jobs,
        error_score="raise",
    )
    assert search.fit(X).best_params_ == {"n_components": 4}


@pytest.mark.parametrize("n_jobs", [None, 2])
def test_search_on_held_out_images(n_jobs):
    shapes = [(64, 64), (56, 72), (72, 60)]
    images = [
        make_phantom(shape, blur=6, random_state=seed)[0]
        for seed, shape in enumerate(shapes)
    ]
    search = GridSearchCV(
        make_pipeline(ImageFeatures(), StandardScaler(), StudentTSVGMM(random_state=0)),
        {"studenttsvgmm__n_components": [1, 2, 4, 8]},
        cv=3,
        n_jobs=n_jobs,
        error_score="raise",
    )
    one, two, four, eight = search.fit(images).cv_results_["mean_test_score"]
    assert one < two < four
    assert eight <= four + 0.02
