"""Fitting and predicting on Dask arrays, one chunk of rows to a task."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from sklearn.utils import check_array

from sklearn_mgmm._gaussian._columns import Columns, column_extent
from sklearn_mgmm._gaussian._density import Expectation, add_expectations, expectation
from sklearn_mgmm._gaussian._moments import Gaussians
from sklearn_mgmm._runtime import Array
from sklearn_mgmm._validation import check_weight_values, check_weights, plain_array
from sklearn_mgmm.tree._fitting import Fit, fit_tree
from sklearn_mgmm.tree._growth import Settings
from sklearn_mgmm.tree._refinement import refine

# The tree is grown on a sample of at most this many rows and this many values.
SAMPLE_ROWS = 2**21
SAMPLE_VALUES = 2**24

DaskArray = Any


def is_dask_array(X: object) -> bool:
    """Tell a Dask array, without importing Dask for those who do not use it."""
    return isinstance(X, getattr(sys.modules.get("dask.array"), "Array", ()))


def by_rows(X: DaskArray) -> DaskArray:
    """Return X in chunks of whole rows, of known sizes."""
    if X.ndim != 2:
        raise ValueError(f"Expected a 2D array, got a Dask array of shape {X.shape}.")
    X = _known_sizes(X)
    return X if X.numblocks[1] == 1 else X.rechunk({0: "auto", 1: -1})


def _known_sizes(array: DaskArray) -> DaskArray:
    return array.copy().compute_chunk_sizes() if np.isnan(array.size) else array


def _checked(chunk: Array) -> Array:
    return check_array(plain_array(chunk), ensure_min_samples=0, input_name="X")


def map_rows(
    X: DaskArray, function: Callable[[Array], Array], empty: Array
) -> DaskArray:
    """Apply a function lazily to each chunk; ``empty`` is its result for no rows."""
    shape = (
        {"drop_axis": 1}
        if empty.ndim == 1
        else {"chunks": (X.chunks[0], empty.shape[1:])}
    )
    return X.map_blocks(lambda chunk: function(_checked(chunk)), meta=empty, **shape)


def _each_chunk(
    function: Callable[..., Any], X: DaskArray, sample_weight: Any, *columns: list[Any]
) -> list[Any]:
    """Compute ``function(chunk, weights, ...)`` for every chunk, in order."""
    import dask
    import dask.array as da

    if sample_weight is None:
        weights = da.ones(len(X), chunks=X.chunks[:1])
    elif not is_dask_array(sample_weight):
        weights = da.from_array(check_weights(sample_weight, len(X)), X.chunks[:1])
    elif (weights := _known_sizes(sample_weight)).shape != (len(X),):
        raise ValueError(
            f"sample_weight has shape {weights.shape}, but X has {len(X)} rows."
        )
    weights = weights.rechunk(X.chunks[:1]).map_blocks(check_weight_values, dtype=float)
    arguments = zip(X.to_delayed().ravel(), weights.to_delayed(), *columns, strict=True)
    return list(dask.compute(*(dask.delayed(function)(*each) for each in arguments)))


def weighted_total(values: DaskArray, sample_weight: Any) -> tuple[float, float]:
    """Return the weighted sum of a 1-D array, and the sum of the weights."""
    parts = _each_chunk(lambda v, w: ((v * w).sum(), w.sum()), values, sample_weight)
    total, count = np.sum(parts, axis=0)
    check_weights([count], 1)
    return float(total), float(count)


def _sample_chunk(
    rate: float, chunk: Array, weights: Array, seed: tuple[int, int]
) -> tuple[Array, Array, Array]:
    """Return a random share of a chunk's rows, their weights, and its column limits."""
    rows, weights = _checked(chunk)[weights > 0], weights[weights > 0]
    limits = np.array([rows.min(axis=0), rows.max(axis=0)]) if len(rows) else rows
    # Rounding up keeps a row of even the smallest chunk.
    size = int(np.ceil(rate * len(rows)))
    chosen = np.random.default_rng(seed).choice(len(rows), size, replace=False)
    return rows[chosen], weights[chosen], limits


def _expect_chunk(
    columns: Columns,
    model: tuple[Gaussians, Array, Array],
    chunk: Array,
    weights: Array,
) -> Expectation | None:
    Z, weights = columns.standardize(_checked(chunk)[weights > 0]), weights[weights > 0]
    return expectation(Z, weights, *model, n_jobs=None) if len(Z) else None


def fit_chunks(
    X: DaskArray, sample_weight: Any, variance: Array | None, settings: Settings
) -> Fit:
    """Fit a tree to a sample from every chunk, then refine it on all the rows."""
    if not X.size:
        raise ValueError(f"X is empty: it has shape {X.shape}.")
    rate = min(SAMPLE_ROWS / len(X), SAMPLE_VALUES / X.size, 1.0)
    seeds = [(settings.seed, i) for i in range(X.numblocks[0])]
    parts = _each_chunk(partial(_sample_chunk, rate), X, sample_weight, seeds)
    rows, weights, limits = (np.concatenate(part) for part in zip(*parts, strict=True))
    del parts
    check_weights([weights.sum()], 1)
    extent = column_extent(limits.min(axis=0), limits.max(axis=0))
    fit = fit_tree(rows, weights, variance, settings, extent)
    if rate == 1 or not settings.refine:
        return fit

    def e_step(leaves: Gaussians, noise: Array, partners: Array) -> Expectation:
        step = partial(_expect_chunk, fit.columns, (leaves, noise, partners))
        return add_expectations(list(filter(None, _each_chunk(step, X, sample_weight))))

    tree, n_iter, converged = refine(
        fit.tree, None, e_step, fit.columns.noise, settings
    )
    return fit._replace(tree=tree, n_iter=fit.n_iter + n_iter, converged=converged)
