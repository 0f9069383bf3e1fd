import dask
import dask.array as da
import numpy as np
import pytest
from distributed import Client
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
from sklearn_mgmm.segmentation import _blocks, _tiles

IMAGE, TRUTH = make_phantom((96, 96), 4, noise=0.3, blur=6, random_state=0)
TONES = ImageFeatures(position=False)


def spatial(*arguments):
    return StudentTSVGMM(*arguments, random_state=0)


def kmeans(n_clusters=4):
    return KMeans(n_clusters, random_state=0)


@pytest.fixture
def _small_blocks(monkeypatch):
    monkeypatch.setattr(_tiles, "BLOCK_PIXELS", 6000)
    monkeypatch.setattr(_blocks, "SAMPLE_SIZE", 5000)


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
    assert lazy.npartitions > 2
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


@pytest.mark.usefixtures("_small_blocks")
def test_part_of_the_labels_reads_part_of_the_image():
    seen = []

    def read(chunk):
        seen.append(chunk.size)
        return chunk

    image = da.zeros((700, 700), chunks=70).map_blocks(read, meta=np.empty((0, 0)))
    (lazy,) = MixtureSegmenter(kmeans(), shared=True).fit([IMAGE]).predict([image])
    lazy[-5:, -5:].compute()
    assert 0 < sum(seen) < image.size / 10


@pytest.mark.usefixtures("_small_blocks")
def test_an_image_that_a_cluster_holds():
    segmenter = MixtureSegmenter(kmeans(), shared=True).fit([IMAGE])
    options = {"n_workers": 1, "threads_per_worker": 1, "dashboard_address": None}
    with Client(processes=False, **options):
        (lazy,) = segmenter.predict([da.from_array(IMAGE, 40).persist()])
        assert_array_equal(lazy.compute(), segmenter.predict([IMAGE])[0])


def test_predict_computes_nothing():
    def refuse(*_, **__):
        raise AssertionError("computed")

    segmenter = MixtureSegmenter(spatial(4), shared=True).fit([IMAGE])
    with dask.config.set(scheduler=refuse):
        (lazy,) = segmenter.predict([da.zeros((20_000, 20_000))])
    assert lazy.shape == (20_000, 20_000)


def test_an_image_that_lacks_a_class_keeps_the_numbers_of_the_others():
    other, truth = make_phantom((80, 90), 3, noise=0.3, blur=6, random_state=1)
    segmenter = MixtureSegmenter(spatial(4), shared=True).fit([IMAGE])
    assert np.mean(segmenter.predict([other + 1])[0] == truth + 1) > 0.98


@pytest.mark.parametrize("shared", [False, True])
def test_seeds_name_the_classes(shared):
    wanted = np.array([5, 0, 0, 2])[TRUTH]
    unknown = np.random.default_rng(0).random(TRUTH.shape) > 0.005
    image = np.where(np.arange(96) < 9, np.nan, IMAGE)
    seeds = np.ma.masked_array(wanted.astype(np.uint8), unknown)
    segmenter = MixtureSegmenter(spatial(), shared=shared)
    first, second = segmenter.fit_predict([IMAGE.T, image], seeds=[None, seeds])
    assert np.mean(second[:, 9:] == wanted[:, 9:]) > 0.95
    assert (np.mean(first == wanted.T) > 0.9) == shared


@pytest.mark.parametrize(
    ("segmenter", "seeds", "message"),
    [
        (MixtureSegmenter(spatial()), [TRUTH], "shared=True or with fit_predict"),
        (MixtureSegmenter(kmeans(), shared=True), [TRUTH], "KMeans takes no seeds"),
        (MixtureSegmenter(spatial(), shared=True), TRUTH, r"\[seeds\]"),
        (
            MixtureSegmenter(spatial(), shared=True),
            [TRUTH[1:]],
            r"\(95, 96\).*\(96, 96\)",
        ),
    ],
)
def test_seeds_are_never_ignored(segmenter, seeds, message):
    with pytest.raises(ValueError, match=message):
        segmenter.fit([IMAGE], seeds=seeds)


@pytest.mark.usefixtures("_small_blocks")
@pytest.mark.parametrize("shape", [(200, 230), (30, 60, 70)])
def test_the_spatial_model_leaves_no_seams(shape):
    image = make_phantom(shape, 3, noise=0.5, blur=4, random_state=0)[0]
    image[:20, :30] = np.nan
    features = ImageFeatures(channel_axis=None)
    segmenter = MixtureSegmenter(spatial(3), features, shared=True)
    segmenter.fit([image[..., -40:]])
    lazy, whole = segmenter.predict([da.from_array(image, 25), image])
    assert lazy.npartitions > 1
    assert np.mean(lazy.compute() == whole) > 0.999


def test_a_model_of_one_plane_labels_the_volume():
    volume, truth = make_phantom((6, 48, 48), 3, noise=0.3, blur=4, random_state=0)
    model, features = StudentTSVGMM(3, random_state=0), ImageFeatures(channel_axis=None)
    segmenter = MixtureSegmenter(model, features, shared=True).fit([volume[:1]])
    assert np.mean(segmenter.predict([volume])[0] == truth) > 0.97
