"""Dask arrays and frames, one chunk of rows to a task."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from sklearn_mgmm._runtime import Array
from sklearn_mgmm._validation import (
    check_table,
    check_weight_values,
    check_weights,
)

DaskArray = Any


def is_dask(X: object) -> bool:
    """Tell a Dask collection, without importing Dask for those who do not use it."""
    return "dask" in sys.modules and sys.modules["dask"].is_dask_collection(X)


def by_rows(X: Any) -> tuple[DaskArray, Any]:
    """Return X in chunks of whole rows, and an empty frame if it has column names."""
    if X.ndim != 2:
        raise ValueError(f"Expected a 2D array, got a Dask array of shape {X.shape}.")
    if hasattr(X, "columns"):
        header = X.head(0)
        rows = X.map_partitions(_numeric_frame, meta=_numeric_frame(header))
    else:
        header = None
        rows = X
    rows = _as_array(rows)
    if rows.numblocks[1] > 1:
        rows = rows.rechunk({0: "auto", 1: -1})
    return rows, rows if header is None else header


def _numeric_frame(frame: Any) -> Any:
    values = check_table(frame, ensure_min_samples=0)
    return type(frame)(values, frame.index, dtype=float)


def _as_array(X: Any) -> DaskArray:
    """Return an array, a data frame or a series as an array of known sizes."""
    if hasattr(X, "to_dask_array"):
        return X.astype(float).to_dask_array(lengths=True)
    X = getattr(X, "data", X)  # of an xarray
    return X.copy().compute_chunk_sizes() if np.isnan(X.size) else X


def check_chunk(chunk: Array) -> Array:
    """Return a chunk as floats, or refuse it."""
    return check_table(chunk, ensure_min_samples=0)


def map_chunks(
    X: DaskArray, function: Callable[[Array], Array], empty: Array
) -> DaskArray:
    """Apply a function lazily to each chunk; ``empty`` is its result for no rows."""

    def run(chunk: Array) -> Array:
        return function(check_chunk(chunk))

    if empty.ndim == 1:
        return X.map_blocks(run, meta=empty, drop_axis=1)
    return X.map_blocks(run, meta=empty, chunks=(X.chunks[0], empty.shape[1:]))


def each_chunk(
    function: Callable[..., Any], X: DaskArray, sample_weight: Any, *columns: list[Any]
) -> list[Any]:
    """Compute ``function(chunk, weights, ...)`` for every chunk, in order.

    Parameters
    ----------
    function : callable
        It gets a chunk of X, its weights, and an entry of each of ``columns``.
    X : Dask array of shape (n_rows, ...)
        In chunks of whole rows.
    sample_weight : array-like of shape (n_rows,), or None
        In memory or on Dask.
    *columns : list of length n_chunks
        Further arguments.
    """
    import dask
    import dask.array as da

    if sample_weight is None:
        weights = da.ones(len(X), chunks=X.chunks[:1])
    elif not is_dask(sample_weight):
        weights = da.from_array(check_weights(sample_weight, len(X)), X.chunks[:1])
    else:
        weights = _as_array(sample_weight)
    if weights.shape != (len(X),):
        raise ValueError(
            f"sample_weight has shape {weights.shape}, but X has {len(X)} rows."
        )
    weights = weights.rechunk(X.chunks[:1]).map_blocks(check_weight_values, dtype=float)
    arguments = zip(X.to_delayed().ravel(), weights.to_delayed(), *columns, strict=True)
    return list(dask.compute(*(dask.delayed(function)(*each) for each in arguments)))


def weighted_total(values: DaskArray, sample_weight: Any) -> tuple[float, float]:
    """Return the weighted sum of a 1-D array, and the sum of the weights."""
    parts = each_chunk(lambda v, w: ((v * w).sum(), w.sum()), values, sample_weight)
    total, count = np.sum(parts, axis=0)
    check_weights([count], 1)  # It refuses weights that are all 0.
    return float(total), float(count)


def _sample_chunk(
    rate: float, chunk: Array, weights: Array, seed: tuple[int, int]
) -> tuple[Array, Array, Array]:
    """Return a random share of a chunk's rows, their weights, and its column limits.

    The shapes are as in ``sample_chunks``, but a chunk of no weight gives no limits.
    """
    rows = check_chunk(chunk)[weights > 0]
    weights = weights[weights > 0]
    if not len(rows):
        return rows, weights, rows
    limits = np.array([np.fmin.reduce(rows), np.fmax.reduce(rows)])
    # Rounding up keeps a row of even the smallest chunk.
    size = int(np.ceil(rate * len(rows)))
    chosen = np.random.default_rng(seed).choice(len(rows), size, replace=False)
    return rows[chosen], weights[chosen], limits


def sample_chunks(
    X: DaskArray, sample_weight: Any, rate: float, seed: int
) -> tuple[Array, Array, Array]:
    """Draw a share of every chunk's rows, and find the limits of the columns.

    Parameters
    ----------
    X : Dask array of shape (n_rows, n_features)
        In chunks of whole rows.
    sample_weight : array-like of shape (n_rows,), or None
        Rows of weight 0 are left out.
    rate : float
        The share to draw, at most 1.
    seed : int
        Seeds the draw.

    Returns
    -------
    rows : ndarray of shape (n_drawn, n_features)
        The sample.
    weights : ndarray of shape (n_drawn,)
        Their own sample weights.
    limits : ndarray of shape (2, n_features)
        The least and the greatest value of each column, drawn or not.
    """
    seeds = [(seed, i) for i in range(X.numblocks[0])]
    parts = each_chunk(partial(_sample_chunk, rate), X, sample_weight, seeds)
    rows, weights, limits = (np.concatenate(part) for part in zip(*parts, strict=True))
    check_weights([weights.sum()], 1)  # It refuses weights that are all 0.
    return rows, weights, np.array([np.fmin.reduce(limits), np.fmax.reduce(limits)])
