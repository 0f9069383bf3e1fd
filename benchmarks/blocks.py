"""Labelling a Dask volume in blocks: agreement with the whole, and peak memory.

Usage: python benchmarks/blocks.py [--only agreement|memory] [--side N] [--threads N]

The memory job takes several minutes at its default of 794 ** 3, or 500 million voxels,
and half a minute at --side 360. It reports the peak of the process, on Linux.
"""

import argparse
import resource
import time

import dask
import dask.array as da
import numpy as np

from sklearn_mgmm import ImageFeatures, MixtureSegmenter, StudentTSVGMM

NOISE = 0.5  # In steps between classes.


def phantom(side):
    """Give a lazy float32 volume of three winding classes, and its true labels."""
    z, y, x = (da.arange(side, chunks=128, dtype=np.float32) for _ in range(3))
    z, y = z[:, None, None], y[:, None]
    field = np.sin(x / 9 + np.sin(y / 23)) + np.sin(y / 11 + np.sin(z / 17))
    field = field + np.sin(z / 13 + np.sin(x / 29))
    truth = (field > -0.55).astype(np.int8) + (field > 0.55)
    rng = da.random.default_rng(0)
    noise = rng.standard_normal(truth.shape, chunks=truth.chunks).astype(np.float32)
    return truth + np.float32(NOISE) * noise, truth


def fitted():
    model, features = StudentTSVGMM(3, random_state=0), ImageFeatures(channel_axis=None)
    return MixtureSegmenter(model, features, shared=True).fit([phantom(80)[0]])


def agreement():
    segmenter, volume = fitted(), phantom(200)[0].rechunk(100)  # A chunk is a block.
    lazy, whole = segmenter.predict([volume, volume.compute()])
    same = lazy.compute() == whole
    seam = lazy.chunks[0][0]
    print(
        f"{same.size:,} voxels in {lazy.npartitions} blocks: {same.mean():.5%} agree "
        f"with the whole, and {same[seam - 1 : seam + 1].mean():.5%} beside a seam"
    )


def memory(side):
    segmenter, volume = fitted(), phantom(side)[0]
    start = time.process_time()
    labels = segmenter.predict([volume])[0].compute()
    seconds = time.process_time() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    right = np.mean(labels[::7] == phantom(side)[1][::7].compute())
    print(
        f"{volume.size:,} voxels: {seconds:.0f} CPU-seconds, {right:.2%} right, and a "
        f"peak of {peak:.2f} GiB, with {labels.nbytes / 2**30:.2f} GiB of labels in it"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["agreement", "memory"])
    parser.add_argument("--side", type=int, default=794)
    parser.add_argument("--threads", type=int, default=1)
    options = parser.parse_args()
    with dask.config.set(scheduler="threads", num_workers=options.threads):
        if options.only != "agreement":
            memory(options.side)
        if options.only != "memory":
            agreement()
