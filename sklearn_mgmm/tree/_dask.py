"""Fitting a tree to a Dask array: a search on a sample, then EM on the chunks."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from sklearn_mgmm._gaussian._columns import column_extent
from sklearn_mgmm._gaussian._expectation import Expectation, add_expectations
from sklearn_mgmm._gaussian._tiles import Factors
from sklearn_mgmm._runtime import Array
from sklearn_mgmm._table._dask import DaskArray, check_chunk, each_chunk, sample_chunks
from sklearn_mgmm.tree._fitting import Fit, Prepared, finish, fit_prepared, prepare
from sklearn_mgmm.tree._settings import Settings
from sklearn_mgmm.tree._table import Table

# The tree is grown on a sample of at most this many rows and this many values.
SAMPLE_ROWS = 2**21
SAMPLE_VALUES = 2**24


@dataclass(frozen=True, eq=False, kw_only=True)
class Chunks(Table):
    """The rows of a Dask array, standardised as a sample of them was. None is held."""

    X: DaskArray
    sample_weight: Any
    like: Prepared

    def e_step(self, factors: Factors, **options: Any) -> Expectation:
        """Pass over all the rows once. Each chunk tries every leaf."""
        step = partial(_expect_chunk, self.like, factors, options | {"near": None})
        parts = each_chunk(step, self.X, self.sample_weight)
        return add_expectations([part for part in parts if part is not None])


def _expect_chunk(
    like: Prepared,
    factors: Factors,
    options: dict[str, Any],
    chunk: Array,
    weights: Array,
) -> Expectation | None:
    """Run an E-step on a chunk (n_rows, n_features), unless it has no weight."""
    used = weights > 0
    if not used.any():
        return None
    Z = like.columns.standardize(check_chunk(chunk)[used])
    table = replace(like.table, Z=Z, weights=weights[used] / like.unit, n_jobs=None)
    return table.e_step(factors, **options)


def fit_chunks(X: DaskArray, sample_weight: Any, settings: Settings) -> Fit:
    """Fit a tree to a sample from every chunk, then refine it on all the rows."""
    if not X.size:
        raise ValueError(f"X is empty: it has shape {X.shape}.")
    rate = min(SAMPLE_ROWS / len(X), SAMPLE_VALUES / X.size, 1.0)
    rows, weights, limits = sample_chunks(X, sample_weight, rate, settings.seed)
    prepared = prepare(rows, weights, settings, column_extent(*limits))
    table = prepared.table
    if rate == 1 or not settings.refine or table.n_distinct < settings.least_leaves:
        return fit_prepared(prepared, settings)[0]
    search = settings.search(table.n_distinct)
    # The tasks need only the sample's description, so its rows are not sent.
    none = np.empty(0, np.intp)
    like = prepared._replace(table=table.take(none), inverse=none)
    chunks = Chunks(**vars(like.table), X=X, sample_weight=sample_weight, like=like)
    refiner = search.refiner
    mixture = refiner.as_gaussians(refiner.em(search.run(table).on(chunks)))
    return finish(like, mixture, refiner, settings.max_depth)
