"""How work is run: compiled kernels, blocks of rows, threads and seeds."""

import gc
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache, partial
from hashlib import sha256
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from joblib import cpu_count
from numpy.typing import ArrayLike, DTypeLike, NDArray
from sklearn.utils import check_random_state

Array = NDArray[Any]
RandomState = int | np.random.RandomState | None

# The most values in a temporary table, such as rows by components.
BLOCK_VALUES = 2**21

_Function = TypeVar("_Function", bound=Callable[..., Any])
_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


# "reassoc" lets sums vectorise. "nnan" and "ninf" would break tests against inf.
_OPTIONS = {"fastmath": {"contract", "reassoc", "arcp", "nsz"}, "error_model": "numpy"}
_KERNEL_OPTIONS: Any = {"nogil": True, "no_cfunc_wrapper": True, **_OPTIONS}
_ROUTINE_OPTIONS: Any = {
    "_nrt": False,
    "no_cfunc_wrapper": True,
    "no_cpython_wrapper": True,
    **_OPTIONS,
}
_n_cores = cache(cpu_count)


@cache
def _source_digest() -> str:
    paths = sorted(Path(__file__).parent.rglob("*.py"))
    return sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()[:12]


def _compile(compile_and_save: Callable[[Any], Any], signature: Any) -> Any:
    """Compile a kernel as Numba would, but faster, and also on a full disk."""
    was_enabled = gc.isenabled()
    gc.disable()  # Its passes take a tenth of a compilation.
    try:
        return compile_and_save(signature)
    except OSError:  # Only the saving failed, so this finds the code in memory.
        return compile_and_save(signature)
    finally:
        if was_enabled:
            gc.enable()


def kernel(function: _Function) -> _Function:
    """Compile a function at its first call, cache it, and run it without the GIL."""
    # Numba names a cache file after the function, and watches that function's file
    # alone. Routines and constants from other files are compiled in too.
    function.__qualname__ += f"_{_source_digest()}"
    compiled = numba.njit(**_KERNEL_OPTIONS)(function)
    if compiled is function:  # NUMBA_DISABLE_JIT is set.
        return function
    compiled.compile = partial(_compile, compiled.compile)
    # If no folder is writable, each process compiles afresh.
    with suppress(RuntimeError):
        compiled.enable_caching()
    return cast(_Function, compiled)


def routine(function: _Function, *, forceinline: bool = False) -> _Function:
    """Mark a function that only kernels call, and that makes and returns no array.

    It needs no Python wrapper and no reference counting, so it compiles faster. Unlike
    with ``register_jitable``, it compiles once for all its callers. Called from Python,
    it runs uncompiled.
    """
    compiled = numba.njit(forceinline=forceinline, **_ROUTINE_OPTIONS)(function)
    if compiled is function:  # NUMBA_DISABLE_JIT is set.
        return function
    vars(function)["_numba_type_"] = numba.typeof(compiled)
    vars(function)["compiled"] = compiled  # The type holds only a weak reference.
    return function


def inlined(function: _Function) -> _Function:
    """Mark a routine that is always copied into its callers, which compiles slower.

    Otherwise a process that has just compiled it and one that loads the cache call
    different copies. Those may add up a sum in a different order.
    """
    return routine(function, forceinline=True)


def readonly(array: ArrayLike, dtype: DTypeLike = np.float64) -> Array:
    """Return a read-only C-contiguous view, so that a kernel compiles only once."""
    view = np.ascontiguousarray(array, dtype=dtype).view()
    view.flags.writeable = False
    return view


def blocks(length: int, size: int) -> list[slice]:
    """Cut ``range(length)`` into slices of ``size``; the last may be shorter."""
    return [slice(i, min(i + size, length)) for i in range(0, length, size)]


def thread_count(n_jobs: int | None) -> int:
    """Read ``n_jobs`` as scikit-learn does, but for this machine's cores alone.

    joblib's own reading asks the active backend, which may be a whole Dask cluster.
    """
    if n_jobs is None:
        return 1
    if n_jobs == 0:
        raise ValueError("n_jobs=0 has no meaning. Use 1, or -1 for all cores.")
    return int(n_jobs) if n_jobs > 0 else max(_n_cores() + 1 + int(n_jobs), 1)


def thread_map(
    function: Callable[[_Item], _Result], items: Iterable[_Item], n_jobs: int | None
) -> list[_Result]:
    """Apply a function to each item on ``n_jobs`` threads, keeping the order.

    The pool lives for one call, so nothing is shared between callers or left over
    at a fork. Ctrl-C waits only for the items that have started.
    """
    items = list(items)
    n_threads = min(thread_count(n_jobs), len(items))
    if n_threads <= 1:
        return [function(item) for item in items]
    pool = ThreadPoolExecutor(n_threads)
    try:
        return list(pool.map(function, items))
    finally:
        pool.shutdown(cancel_futures=True)


def draw_seed(random_state: RandomState) -> int:
    """Turn scikit-learn's ``random_state`` into a seed for NumPy's generators."""
    return int(check_random_state(random_state).randint(2**31 - 1))
