import dask
import dask.array as da
import numpy as np
import pytest
from joblib import parallel_config
from numpy.testing import assert_array_equal
from skimage.measure import regionprops
from sklearn import config_context
from sklearn.cluster import DBSCAN, KMeans
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_mgmm import ImageFeatures, MixtureSegmenter, StudentTSVGMM
from sklearn_mgmm.datasets import make_phantom
from sklearn_mgmm.segmentation import _blocks

IMAGE, TRUTH = make_phantom((96, 96), 4, noise=0.3, blur=6, random_state=0)
TONES = ImageFeatures(position=False)


def spatial(*arguments):
    return StudentTSVGMM(*arguments, random_state=0)


def kmeans(n_clusters=4):
    return KMeans(n_clusters, random_state=0)


@pytest.fixture
def _small_blocks(monkeypatch):
    monkeypatch.setattr(_blocks, "BLOCK_PIXELS", 6000)
    monkeypatch.setattr(_blocks, "_SAMPLE_PIXELS", 5000)


def test_a_frozen_model_is_applied_as_a_shared_one():
    features = make_pipeline(TONES, StandardScaler())
    shared = MixtureSegmenter(kmeans(), features, shared=True).fit([IMAGE])
    other = IMAGE.clip(1.5)
    (expected,) = shared.predict([other])
    assert_array_equal(expected[IMAGE > 1.5], shared.predict([IMAGE])[0][IMAGE > 1.5])
    whole = make_pipeline(shared.features_, shared.model_)
    for frozen in (
        MixtureSegmenter(FrozenEstimator(shared.model_), shared.features_),
        MixtureSegmenter(FrozenEstimator(whole), shared=True),
    ):
        assert_array_equal(frozen.predict([other])[0], expected)
        assert_array_equal(frozen.fit_predict([other])[0], expected)


def test_what_sharing_needs():
    with pytest.raises(NotFittedError):
        MixtureSegmenter(kmeans(), shared=True).predict([IMAGE])
    with pytest.raises(NotFittedError):
        MixtureSegmenter(FrozenEstimator(kmeans())).predict([IMAGE])
    with pytest.raises(ValueError, match="DBSCAN lacks"):
        MixtureSegmenter(DBSCAN(), shared=True).fit([IMAGE])


@pytest.mark.parametrize("shared", [False, True])
def test_start_label_suits_regionprops(shared):
    image = np.where(np.arange(96) < 20, np.nan, TRUTH)
    segmenter = MixtureSegmenter(kmeans(), TONES, shared=shared, start_label=1)
    (labels,) = segmenter.fit_predict([image])
    assert sum(region.area for region in regionprops(labels)) == 96 * 76
    assert_array_equal(labels == 0, np.isnan(image))
    assert segmenter.score([image], [TRUTH]) == 1


def test_a_pipeline_scores_under_metadata_routing():
    with config_context(enable_metadata_routing=True):
        pipe = make_pipeline(MixtureSegmenter(kmeans(), TONES)).fit([TRUTH])
        assert pipe.score([TRUTH], [TRUTH]) == 1


def test_images_may_be_weighted_in_the_score():
    segmenter, maps = MixtureSegmenter(kmeans(), TONES), [TRUTH, TRUTH.T]
    assert segmenter.score([TRUTH] * 2, maps, [1, 0]) == 1
    assert segmenter.score([TRUTH] * 2, maps) < 0.9


def test_the_multiprocessing_backend():
    segmenter = MixtureSegmenter(DBSCAN(), TONES, n_jobs=2)
    with parallel_config("multiprocessing"):
        maps = segmenter.predict([np.eye(8), np.eye(9)])
    assert_array_equal(maps[1], 1 - np.eye(9))


@pytest.mark.usefixtures("_small_blocks")
@pytest.mark.parametrize(
    "features",
    [ImageFeatures(), ImageFeatures(texture="contrast", smooth=True)],
    ids=["positions", "texture"],
)
def test_blocks_have_the_features_of_the_whole(features):
    image = np.ma.masked_greater(make_phantom((150, 170), random_state=0)[0], 3.2)
    image[:90, :90] = np.ma.masked
    steps = make_pipeline(features, StandardScaler()).set_output(transform="pandas")
    segmenter = MixtureSegmenter(kmeans(9), steps, shared=True, start_label=1)
    (expected,) = segmenter.fit_predict([image])
    (lazy,) = segmenter.predict([da.from_array(image, chunks=(7, 64), asarray=False)])
    assert lazy.npartitions > 4
    assert np.mean(lazy.compute() == expected) > 0.9999


@pytest.mark.usefixtures("_small_blocks")
def test_blocks_of_channels_that_come_first():
    bands = np.stack([IMAGE + i for i in range(6)])
    segmenter = MixtureSegmenter(kmeans(), ImageFeatures(channel_axis=0), shared=True)
    (expected,) = segmenter.fit_predict([bands])
    assert_array_equal(segmenter.predict([da.from_array(bands, 2 * 16)])[0], expected)


def test_blocks_are_never_left_to_judge_a_range_or_alpha():
    photo = np.dstack([TRUTH * 60] * 3).astype(np.uint8)
    segmenter = MixtureSegmenter(kmeans(), shared=True).fit([photo])
    with pytest.raises(ValueError, match="data_range"):
        segmenter.predict([da.from_array(photo / 255)])
    with pytest.raises(ValueError, match="alpha"):
        segmenter.predict([da.from_array(photo[..., [0, 1, 2, 2]])])


def test_a_dask_array_too_large_to_fit_is_refused_at_once():
    with pytest.raises(ValueError, match="shared=True"):
        MixtureSegmenter(kmeans()).predict([da.zeros((10**5, 10**5))])


def test_predict_computes_nothing():
    def refuse(*_, **__):
        raise AssertionError("computed")

    segmenter = MixtureSegmenter(spatial(4), shared=True).fit([IMAGE])
    with dask.config.set(scheduler=refuse):
        (lazy,) = segmenter.predict([da.zeros((20_000, 20_000))])
    assert lazy.shape == (20_000, 20_000)
