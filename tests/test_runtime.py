import multiprocessing
import os
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import joblib
import numba
import numpy as np
import pytest
import sklearn
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import GridSearchCV, KFold

from sklearn_mgmm import (
    ImageFeatures,
    MGMMTree,
    MixtureSegmenter,
    RegionSegmenter,
    StudentTSVGMM,
    _runtime,
    segment,
)
from sklearn_mgmm._runtime import (
    blocks,
    inlined,
    kernel,
    routine,
    thread_count,
    thread_map,
)
from sklearn_mgmm.datasets import make_phantom

IMAGE, TRUTH = make_phantom((48, 64), 3, noise=0.3, blur=6, random_state=0)
X = ImageFeatures().fit_transform([IMAGE])


def everything(image=IMAGE, rows=X):
    return np.concatenate(
        [
            MGMMTree(random_state=0, n_jobs=2).fit(rows).score_samples(rows),
            StudentTSVGMM(3, random_state=0, n_jobs=2).fit(rows).score_samples(rows),
            segment(image, n_jobs=2).ravel(),
        ]
    )


@pytest.fixture(scope="module")
def expected():
    return everything()


def test_blocks_cover_the_range():
    assert blocks(7, 3) == [slice(0, 3), slice(3, 6), slice(6, 7)]


def test_n_jobs_is_read_as_in_scikit_learn():
    assert [thread_count(n) for n in (None, 3, -1, -999)] == [
        1,
        3,
        joblib.cpu_count(),
        1,
    ]
    with pytest.raises(ValueError, match="n_jobs=0"):
        thread_count(0)


def test_an_interrupt_waits_only_for_the_tasks_in_progress(monkeypatch):
    started, cancelled = [], threading.Event()
    shutdown = ThreadPoolExecutor.shutdown

    def cancel_then_release(pool, **options):
        shutdown(pool, wait=False, **options)
        cancelled.set()
        shutdown(pool)

    def task(number):
        started.append(number)
        if number == 0:
            raise KeyboardInterrupt
        cancelled.wait(30)

    monkeypatch.setattr(ThreadPoolExecutor, "shutdown", cancel_then_release)
    with pytest.raises(KeyboardInterrupt):
        thread_map(task, range(1000), 2)
    assert len(started) <= 3  # the interrupted task, and one on each thread


def test_numba_still_has_what_the_decorators_lean_on(monkeypatch):
    """These names are not in Numba's manual. If one goes, mend ``_runtime.py``."""

    def halve(x):
        return x / 2

    with explaining("the options _nrt, no_cfunc_wrapper and no_cpython_wrapper"):
        routine(halve).compiled.compile("(float64,)")
    with explaining("a function's attribute _numba_type_"):
        assert numba.njit(lambda x: halve(x))(3.0) == 1.5
    with explaining("the option forceinline"):
        inlined(lambda x: x).compiled.compile("(float64,)")
    with explaining(
        "Dispatcher.enable_caching, and a cache file named by __qualname__"
    ):
        names = []
        saver = "numba.core.caching.IndexDataCacheFile.save"
        monkeypatch.setattr(saver, lambda file, *_: names.append(file._index_name))
        kernel(lambda x: x + 1)(1)
        assert _runtime._source_digest() in names[0]
    with explaining("the call of Dispatcher.compile by a kernel's first call"):
        calls = []
        monkeypatch.setattr(_runtime, "_compile", lambda f, s: calls.append(s) or f(s))
        kernel(lambda x: x + 2)(1)
        assert calls


@contextmanager
def explaining(what):
    try:
        yield
    except Exception as error:
        pytest.fail(f"Numba {numba.__version__} has changed {what}: {error!r}")


def test_the_package_works_with_numba_switched_off():
    code = (
        "import numpy as np, sklearn_mgmm as mgmm, sklearn_mgmm.cli;"
        "X = mgmm.ImageFeatures().transform([np.tri(8)]);"
        "assert (mgmm.StudentTSVGMM(2).fit_predict(X) == X[:, 2]).all()"
    )
    environment = {**os.environ, "NUMBA_DISABLE_JIT": "1"}
    subprocess.run([sys.executable, "-c", code], env=environment, check=True)


def test_a_kernel_runs_where_nothing_can_be_cached():
    scope = {}
    exec("def double(x): return 2 * x", scope)  # It has no file to cache beside.
    assert kernel(scope["double"])(21) == 42


def test_an_edit_in_another_file_reaches_a_cached_kernel(tmp_path):
    package = tmp_path / "sklearn_mgmm"
    package.mkdir()
    shutil.copy(_runtime.__file__, package)
    (package / "__init__.py").write_text(
        "from sklearn_mgmm._runtime import kernel\n"
        "from sklearn_mgmm.other import value\n"
        "@kernel\ndef answer(): return value()"
    )
    code = "from sklearn_mgmm import answer as f; print(f(), len(f.stats.cache_hits))"
    for value, printed in [(1, "1 0"), (1, "1 1"), (22, "22 0")]:
        (package / "other.py").write_text(
            "from sklearn_mgmm._runtime import routine\n"
            f"@routine\ndef value(): return {value}"
        )
        output = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path)
        assert output.decode().strip() == printed


def test_importing_compiles_nothing_and_needs_no_extra(tmp_path):
    code = (
        "import sys, sklearn_mgmm, sklearn_mgmm.cli, sklearn_mgmm.plot;"
        "assert not {'matplotlib', 'dask'} & set(sys.modules)"
    )
    environment = {**os.environ, "NUMBA_CACHE_DIR": str(tmp_path)}
    subprocess.run([sys.executable, "-c", code], env=environment, check=True)
    assert not list(tmp_path.rglob("*.nbc"))


def test_concurrent_threads_agree(expected):
    with ThreadPoolExecutor(3) as pool:
        for result in pool.map(everything, [IMAGE] * 3):
            assert_array_equal(result, expected)


@pytest.mark.skipif(sys.platform != "linux", reason="forking is safe only on Linux")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_agrees(expected):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert_array_equal(pool.apply_async(everything).get(timeout=120), expected)


def test_workers_with_memory_mapped_input_agree(expected):
    parallel = joblib.Parallel(2, max_nbytes=0)
    for result in parallel(joblib.delayed(everything)(IMAGE, X) for _ in range(2)):
        # Code that this process has just compiled may round unlike its cached copy.
        assert_allclose(result, expected, rtol=0, atol=1e-10)


def test_a_dask_cluster_gives_the_same_results():
    images, maps = [IMAGE, IMAGE.T], [TRUTH, TRUTH.T]
    segmenter = MixtureSegmenter(StudentTSVGMM(random_state=0))

    def run(n_jobs):
        search = GridSearchCV(
            segmenter, {"model__n_components": [2, 3]}, cv=2, n_jobs=n_jobs
        )
        scores = search.fit(images, maps).cv_results_["mean_test_score"]
        return [scores, *RegionSegmenter(n_jobs=n_jobs).predict(images)]

    cluster = LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    )
    with cluster, Client(cluster) as client, joblib.parallel_config(backend="dask"):
        spread = run(-1)
        assert thread_count(None) == thread_count(1) == 1
        assert sum(
            client.run(lambda dask_worker: dask_worker.state.executed_count).values()
        )
    for ours, theirs in zip(run(None), spread, strict=True):
        assert_array_equal(ours, theirs)


def test_weights_can_be_routed():
    weights = np.arange(len(X)) % 3
    with sklearn.config_context(enable_metadata_routing=True):
        tree = MGMMTree(random_state=0).set_fit_request(sample_weight=True)
        tree.set_score_request(sample_weight=True)
        search = GridSearchCV(tree, {"max_leaf_nodes": [1]}, cv=KFold(2))
        fitted = search.fit(X, sample_weight=weights).best_estimator_
    assert fitted.means_[0] == pytest.approx(np.average(X, axis=0, weights=weights))


def test_a_full_cache_folder_does_not_abort_a_call(monkeypatch):
    def refuse(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr("numba.core.caching.IndexDataCacheFile.save", refuse)
    assert kernel(lambda x: x + 1)(1) == 2


def test_the_process_that_compiles_gets_the_same_tree_as_later_ones(tmp_path):
    code = (
        "from sklearn.datasets import load_wine; from sklearn_mgmm import MGMMTree;"
        "tree = MGMMTree(random_state=0).fit(load_wine().data);"
        "print(tree.covariances_.tobytes().hex())"
    )
    environment = {**os.environ, "NUMBA_CACHE_DIR": str(tmp_path)}
    first, second = (
        subprocess.check_output([sys.executable, "-c", code], env=environment)
        for _ in range(2)
    )
    assert first == second
