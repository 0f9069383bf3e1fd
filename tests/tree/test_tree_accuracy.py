import numpy as np
import pytest
from numpy.testing import assert_allclose
from skimage import data
from skimage.transform import downscale_local_mean
from sklearn.mixture import GaussianMixture

from sklearn_mgmm import MGMMTree


def hit_rate(make, expected, n_seeds=5, **parameters):
    counts = [
        MGMMTree(random_state=seed, **parameters)
        .fit(make(np.random.default_rng(seed)))
        .n_components_
        for seed in range(n_seeds)
    ]
    return np.mean(np.equal(counts, expected))


def grid(rng):
    centers = 6 * np.indices((5, 5)).reshape(2, -1).T
    return centers.repeat(400, axis=0) + rng.normal(size=(10_000, 2))


def concentric(rng):
    return rng.normal(size=(2000, 2)) * np.repeat([[1], [2]], 1000, axis=0)


@pytest.mark.parametrize("criterion", ["mic", "bayes_factor"])
@pytest.mark.parametrize("shape", [(200, 2), (200, 8), (2000, 4), (20_000, 1)])
def test_a_gaussian_is_not_split(shape, criterion):
    assert hit_rate(lambda rng: rng.normal(size=shape), 1, criterion=criterion) >= 0.95


def test_a_grid_of_blobs_needs_refinement():
    assert hit_rate(grid, 25) >= 0.8
    assert (
        MGMMTree(refine=False, random_state=0)
        .fit(grid(np.random.default_rng(0)))
        .n_components_
        > 28
    )


@pytest.mark.parametrize(
    ("n_blobs", "n_features", "n_rows"), [(8, 5, 300), (32, 8, 300), (16, 8, 80)]
)
def test_separate_blobs_are_counted(n_blobs, n_features, n_rows):
    def make(rng):
        centers = rng.uniform(-15, 15, (n_blobs, n_features)).repeat(n_rows, axis=0)
        return centers + rng.normal(size=centers.shape)

    assert hit_rate(make, n_blobs) >= 0.9


def test_only_the_mixture_criteria_see_a_concentric_pair():
    assert hit_rate(concentric, 2) >= 0.9
    assert hit_rate(concentric, 2, criterion="aic", split_penalty=3) >= 0.9
    assert hit_rate(concentric, 1, criterion="bayes_factor") == 1


def test_a_pair_hidden_in_one_of_five_columns_is_found():
    def make(rng):
        X = rng.normal(size=(20_000, 5))
        X[::2, 3] += 3
        return X

    assert hit_rate(make, 2) == 1


@pytest.mark.parametrize("limit", [None, 20])
def test_many_rows_of_overlapping_clusters_do_not_splinter(limit):
    def make(rng):
        return rng.normal(size=(60_000, 2)) + np.tile([[0, 0], [3, 2]], (30_000, 1))

    assert hit_rate(make, 2, max_leaf_nodes=limit) >= 0.9


def test_grey_levels_do_not_attract_components():
    X = np.random.default_rng(0).normal(scale=2, size=(50_000, 2)).round()
    model = MGMMTree(random_state=0).fit(X)
    assert model.n_components_ == 1
    assert_allclose(model.measurement_variance_, 1 / 12)
    assert_allclose(model.covariances_[0], np.cov(X.T) + np.eye(2) / 12, atol=0.02)


@pytest.mark.parametrize(
    ("n_leaves", "from_position", "from_row"), [(8, 15.5, 22), (64, 19.5, 27)]
)
def test_the_camera_is_reconstructed(n_leaves, from_position, from_row):
    image = downscale_local_mean(data.camera(), 2)
    X = np.column_stack([*np.indices(image.shape).reshape(2, -1)[::-1], image.ravel()])
    model = MGMMTree(max_leaf_nodes=n_leaves, random_state=0).fit(X)
    assert model.n_components_ == n_leaves
    for given, target in [("inputs", from_position), ("row", from_row)]:
        error = model.regress(X, [0, 1], [2], given=given) - X[:, 2:]
        assert 10 * np.log10(255**2 / np.mean(error**2)) >= target


def test_held_out_likelihood_matches_gaussian_mixture():
    rng, image = np.random.default_rng(0), data.astronaut()[::4, ::4]
    X = np.column_stack([*np.indices((128, 128)).reshape(2, -1), image.reshape(-1, 3)])
    X = rng.permutation(X + rng.uniform(-0.5, 0.5, X.shape))
    train, test = np.split(X / X.std(axis=0), [12_000])
    ours = MGMMTree(max_leaf_nodes=12, random_state=0).fit(train).score(test)
    assert ours > GaussianMixture(12, random_state=0).fit(train).score(test) - 0.02
