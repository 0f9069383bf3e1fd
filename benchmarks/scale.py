"""Growth, memory, start-up and limits. Each job runs in its own process, on Linux.

Usage: python benchmarks/scale.py [JOB ...]
"""

import os
import resource
import signal
import subprocess
import sys
import tempfile
import threading
import time
import tracemalloc
import warnings

import numpy as np
from PIL import Image
from skimage.data import astronaut

from sklearn_mgmm import ImageFeatures, MGMMTree, StudentTSVGMM, segment

USUAL = 154_401
FIRST_CALL = """
import time
start = time.perf_counter()
from skimage.data import astronaut
from sklearn_mgmm import segment
imported = time.perf_counter()
segment(astronaut()[::4, ::4])
call, imports = time.perf_counter() - imported, imported - start
print(f"{call:.1f} s, after {imports:.1f} s of imports")
"""


def photograph(n_pixels):
    """Enlarge a photograph, with sensor noise so that it has detail at any size."""
    side = round(n_pixels**0.5)
    image = np.asarray(Image.fromarray(astronaut()).resize((side, side)))
    noise = np.random.default_rng(0).integers(-3, 4, image.shape, dtype=np.int16)
    return (image + noise).clip(0, 255).astype(np.uint8)


def seconds(function, *arguments):
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def allocated(function, *arguments):
    tracemalloc.start()
    function(*arguments)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def peak_gib():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def growth():
    jobs = {
        "`MGMMTree()`": MGMMTree(random_state=0).fit,
        "`MGMMTree(max_leaf_nodes=64)`": MGMMTree(
            max_leaf_nodes=64, random_state=0
        ).fit,
        "`StudentTSVGMM(5)`": StudentTSVGMM(5, random_state=0).fit,
        "`ImageFeatures` with texture": lambda image: ImageFeatures(
            texture="contrast"
        ).transform([image]),
        "`segment`": segment,
    }
    warnings.filterwarnings("ignore", "The tree stopped growing")
    images = [photograph(USUAL), photograph(10 * USUAL)]
    tables = [ImageFeatures().transform([image]) for image in images]
    print(
        "| One thread | 154,401 pixels | Time at 10× | Memory at 10× |"
        "\n|---|---|---|---|"
    )
    for name, job in jobs.items():
        small, large = tables if "GMM" in name else images
        job(small)
        memory = allocated(job, large) / allocated(job, small)
        usual = np.median([seconds(job, small) for _ in range(3)])
        print(
            f"| {name} | {usual:.2f} s | {seconds(job, large) / usual:.1f}× "
            f"| {memory:.1f}× |"
        )


def large_photograph():
    image = photograph(12e6)
    print(
        f"`segment`, 12 megapixels: {seconds(segment, image):.1f} s, "
        f"{peak_gib():.2f} GiB"
    )


def many_leaves():
    rng = np.random.default_rng(0)
    model = MGMMTree(
        split_penalty=0, max_leaf_nodes=1000, refine=False, n_jobs=2, random_state=0
    )
    model.fit(rng.random((100_000, 5)))
    X = rng.random((10_000_000, 5))
    before, elapsed = peak_gib(), seconds(model.predict, X)
    extra = (peak_gib() - before) * 2**30 - 8 * len(X)
    print(
        f"`predict`, 10 million rows by {model.n_components_} leaves: {elapsed:.1f} s, "
        f"{max(extra, 0) / 1e6:.0f} MB beyond input and output"
    )


def sorted_chunk(block_id):
    """Make a million rows of one of ten clusters, so that no chunk is a fair sample."""
    center = np.random.default_rng(block_id[0] // 10).uniform(-6, 6, 5)
    return center + np.random.default_rng([1, block_id[0]]).normal(size=(1_000_000, 5))


def dask_fit():
    import dask.array as da

    X = da.map_blocks(
        sorted_chunk, chunks=((1_000_000,) * 100, (5,)), meta=np.empty((0, 5))
    )
    model = MGMMTree(n_jobs=2, random_state=0)
    elapsed, peak = seconds(model.fit, X), peak_gib()
    in_memory = MGMMTree(n_jobs=2, random_state=0).fit(X[::20].compute())
    held_out = X[1::200].compute()
    print(
        f"Dask, 100 million sorted rows by 5: {model.n_components_} leaves in "
        f"{elapsed:.0f} s and {peak:.2f} GiB; its likelihood less that of a fit "
        "to 5 million in memory is "
        f"{model.score(held_out) - in_memory.score(held_out):+.4f} nats"
    )


def start_up():
    with tempfile.TemporaryDirectory() as cache:
        for state in ("cold", "warm"):
            print(f"First `segment` of a process, {state} cache: ", end="", flush=True)
            environment = {**os.environ, "NUMBA_CACHE_DIR": cache}
            subprocess.run(
                [sys.executable, "-c", FIRST_CALL], env=environment, check=True
            )


def interrupt():
    X = ImageFeatures().transform([photograph(4e6)])
    for model in (MGMMTree(n_jobs=2), StudentTSVGMM(10, n_jobs=2)):
        model.fit(X[:20_000])
        waits = []
        for delay in (0.5, 1.5, 3, 5):
            threading.Timer(delay, os.kill, (os.getpid(), signal.SIGINT)).start()
            start = time.perf_counter()
            try:
                while True:
                    model.fit(X)
            except KeyboardInterrupt:
                waits.append(time.perf_counter() - start - delay)
        print(
            f"Ctrl-C stops {type(model).__name__} on 4 million rows "
            f"within {max(waits):.2f} s"
        )


def refusals():
    X = ImageFeatures().transform([np.eye(1500)])
    resource.setrlimit(resource.RLIMIT_DATA, (2**31, 2**31))
    resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
    for job, argument in [
        (segment, np.broadcast_to(np.uint8(0), (20_000, 20_000, 3))),
        (MGMMTree().fit, np.eye(1000)),
        (StudentTSVGMM(250).fit, X),
    ]:
        start = time.perf_counter()
        try:
            job(argument)
        except ValueError as error:
            print(
                f"Refused in {time.perf_counter() - start:.2f} s under a 2 GiB cap: "
                f"{error}"
            )
        else:
            sys.exit(f"{job} did not refuse.")


JOBS = [growth, large_photograph, many_leaves, dask_fit, start_up, interrupt, refusals]

if __name__ == "__main__":
    jobs = {job.__name__: job for job in JOBS}
    names = sys.argv[1:] or list(jobs)
    if len(names) == 1:
        jobs[names[0]]()
    else:
        for name in names:
            subprocess.run([sys.executable, __file__, name], check=True)
