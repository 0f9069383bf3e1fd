"""Lazy labels are an ordinary part of the image's Dask graph."""

import weakref

import dask.array as da
import numpy as np
import pytest
import xarray
from distributed import Client
from numpy.testing import assert_array_equal

from sklearn_mgmm import MixtureSegmenter, StudentTSVGMM
from sklearn_mgmm.datasets import make_phantom
from sklearn_mgmm.segmentation import _tiles

IMAGE, TRUTH = make_phantom((64, 2048), 2, noise=0.2, random_state=0)


@pytest.fixture(scope="module")
def segmenter():
    return MixtureSegmenter(StudentTSVGMM(2), shared=True).fit([IMAGE[:, :256]])


@pytest.fixture(autouse=True)
def _small_blocks(monkeypatch):
    monkeypatch.setattr(_tiles, "BLOCK_PIXELS", 64 * 64)


def test_a_shared_reduction_is_computed_once_a_pass(segmenter):
    reads = []

    def read(chunk):
        reads.append(1)
        return chunk

    raw = da.from_array(IMAGE, 64).map_blocks(read, meta=IMAGE[:0, :0])
    (labels,) = segmenter.predict([raw * (IMAGE.max() / raw.max())])
    assert not reads
    assert np.mean(labels.compute(scheduler="synchronous") == TRUTH) > 0.99
    assert len(reads) == 2 * raw.npartitions


def test_chunks_do_not_wait_in_memory_for_the_second_pass(segmenter):
    alive = []
    counts = []

    def read(chunk):
        copy = chunk.copy()
        alive.append(weakref.ref(copy))
        counts.append(sum(each() is not None for each in alive))
        return copy

    raw = da.from_array(IMAGE, 64).map_blocks(read, meta=IMAGE[:0, :0])
    segmenter.predict([raw])[0].compute(scheduler="synchronous")
    # Older Dask orders the tasks less well, and holds over half of the chunks.
    assert max(counts) < 0.75 * raw.npartitions


def test_labels_keep_a_persisted_image_alive(segmenter):
    options = {"dashboard_address": None}
    with Client(processes=False, n_workers=1, threads_per_worker=1, **options):
        image = da.from_array(IMAGE[:, :256], 64) + 0
        labels = segmenter.predict([image.persist()])[0].persist()
        assert np.mean(labels.compute() == TRUTH[:, :256]) > 0.99


def test_a_chunked_xarray_stays_lazy(segmenter):
    (labels,) = segmenter.predict([xarray.DataArray(IMAGE[:, :256]).chunk(64)])
    assert isinstance(labels, da.Array)
    assert_array_equal(labels, segmenter.predict([IMAGE[:, :256]])[0])
