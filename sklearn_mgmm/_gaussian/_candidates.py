"""The components that matter to a tile of rows, and their responsibilities."""

from typing import Any, NamedTuple

import numpy as np

from sklearn_mgmm._gaussian._gaps import (
    Gaps,
    bound_marginals,
    condition,
    copy_known,
    find_gaps,
    log_volume,
)
from sklearn_mgmm._gaussian._tiles import (
    FARTHEST,
    TILE,
    Factors,
    load,
    mahalanobis,
)
from sklearn_mgmm._runtime import Array, routine
from sklearn_mgmm._simd import exp_negative, log_positive


class Candidates(NamedTuple):
    """The components that matter to one tile. Only the first ``count`` are filled."""

    components: Array  # (n_components,), their numbers
    table: Array  # (n_components, TILE), log-densities, and later responsibilities
    distances: Array  # (n_components, TILE), squared
    best: Array  # (TILE,), each row's greatest log-density, and later its total
    dims: Array  # (TILE,), the number of values that each row has
    codes: Array  # (n_categorical, TILE), the rows' levels
    bounds: Array  # (n_components,), scratch
    work: Array  # (4, TILE), scratch

    @classmethod
    def empty(cls, X: Array, factors: Factors) -> "Candidates":
        """Allocate the arrays that ``find_candidates`` fills for rows of X."""
        d, n_components = factors.means.shape
        return cls(
            components=np.empty(n_components, np.intp),
            table=np.empty((n_components, TILE)),
            distances=np.empty((n_components, TILE)),
            best=np.empty(TILE),
            dims=np.empty(TILE),
            codes=np.empty((X.shape[1] - d, TILE), np.uint32),
            bounds=np.empty(n_components),
            work=np.empty((4, TILE)),
        )


@routine
def load_rows(X: Array, start: int, factors: Factors, tile: Array, codes: Array) -> int:
    """Do as ``load``, and put the rows' levels in ``codes`` (n_categorical, TILE)."""
    size = load(X, start, factors.center, tile)
    for j in range(len(codes)):
        for i in range(TILE):
            code = X[start + min(i, size - 1), len(factors.center) + j]
            codes[j, i] = code if code >= 0 else code + factors.levels.shape[1]
    return size


@routine
def _bound(tile: Array, factors: Factors, out: Array) -> None:
    """Bound each Gaussian's log-density from above, over the box that holds a tile.

    The bounds go to ``out`` (n_components,).
    """
    peaks = factors.peaks
    means = factors.means
    spreads = factors.spreads
    for k in range(len(peaks)):
        out[k] = 0.0
    for j in range(means.shape[0]):
        low = tile[j + 1, 0]
        high = tile[j + 1, 0]
        for i in range(TILE):
            low = min(low, tile[j + 1, i])
            high = max(high, tile[j + 1, i])
        for k in range(len(peaks)):
            gap = max(low - means[j, k], means[j, k] - high) / spreads[j, k]
            out[k] = max(out[k], gap)
    for k in range(len(peaks)):
        out[k] = peaks[k] - 0.5 * min(out[k] * out[k], FARTHEST)


@routine
def _add_log_kernels(
    distances: Array, peak: float, dof: float, dims: Array, out: Array
) -> None:
    """Add to ``out`` the log-densities at squared distances. All arrays are (TILE,)."""
    if np.isinf(dof):
        for i in range(TILE):
            out[i] += peak - 0.5 * distances[i]
    else:
        for i in range(TILE):
            out[i] += peak - (dof + dims[i]) / 2 * log_positive(1 + distances[i] / dof)


@routine
def _evaluate(
    tile: Array,
    factors: Factors,
    k: int,
    cutoff: float,
    found: Candidates,
    slot: int,
    gaps: Gaps | None,
) -> None:
    """Write component k's log-densities and distances to a slot of ``found``.

    A row that a bound puts over ``cutoff`` below its best is not worth conditioning.
    """
    out = found.table[slot]
    distances = found.distances[slot]
    errors = found.work[2]
    of_levels = found.work[3]
    for i in range(TILE):
        out[i] = 0.0
        errors[i] = factors.errors[k]
        of_levels[i] = 0.0
    for j in range(len(found.codes)):
        for i in range(TILE):
            of_levels[i] += factors.levels[k, found.codes[j, i]]
    if gaps is None:
        mahalanobis(tile, factors.whiteners[k], found.work, distances)
    else:
        bound_marginals(tile, factors, k, distances, out)
        _add_log_kernels(distances, factors.peaks[k], factors.dof, found.dims, out)
        for i in range(TILE):
            if out[i] + of_levels[i] < found.best[i] - cutoff - 1e-6:
                out[i] = -FARTHEST
                continue
            condition(tile, i, factors, k, gaps)
            out[i] = log_volume(gaps, i)
            for j in gaps.columns[i, : gaps.counts[i]]:  # A gap has no error.
                errors[i] -= gaps.precisions[k, j, j] * factors.noise[j]
        mahalanobis(gaps.filled, factors.whiteners[k], found.work, distances)
    for i in range(TILE):
        distances[i] += errors[i]
        out[i] += of_levels[i]
    _add_log_kernels(distances, factors.peaks[k], factors.dof, found.dims, out)


@routine
def find_candidates(
    tile: Array,
    factors: Factors,
    cutoff: float,
    near: Array,
    found: Candidates,
    n_previous: int,
    gaps: Gaps | None,
) -> int:
    """Count the components that come within ``cutoff`` of the best in some row.

    The last tile's candidates are tried first. They usually raise the threshold so far
    that the bound rules out most other components. If ``near`` (n_components,) marks
    some components but not all, only those are tried.
    """
    components, table, _, best, dims, _, bounds, _ = found
    n_components = len(factors.peaks)
    for i in range(TILE):
        best[i] = -np.inf
        dims[i] = len(tile) - 1
    if gaps is not None:
        find_gaps(tile, gaps)
        copy_known(tile, gaps)
        for i in range(TILE):
            dims[i] -= gaps.counts[i]

    n_near = 0
    for k in range(n_components):
        n_near += near[k]
    is_listed = 0 < n_near < n_components
    for k in range(n_components):
        bounds[k] = np.inf if near[k] or not is_listed else -np.inf
    if gaps is None and np.isinf(factors.dof) and not is_listed:
        _bound(tile, factors, bounds)

    threshold = -np.inf
    count: Any = np.intp(0)  # A literal 0 would compile the routines twice.
    for turn in range(n_previous + n_components):
        k = components[turn] if turn < n_previous else turn - n_previous
        if not bounds[k] > threshold:
            continue
        bounds[k] = -np.inf  # so that it is not tried twice
        _evaluate(tile, factors, k, cutoff, found, count, gaps)
        n_close = 0
        n_improved = 0
        for i in range(TILE):  # Counting without branches lets this vectorise.
            n_close += table[count, i] >= best[i] - cutoff
            n_improved += table[count, i] > best[i]
            best[i] = max(best[i], table[count, i])
        if n_improved:
            threshold = np.inf
            for i in range(TILE):
                threshold = min(threshold, best[i])
            threshold -= cutoff + 1e-6 * (1 + abs(threshold))
        if n_close:
            components[count] = k
            count += 1
    return count


@routine
def normalize(found: Candidates, count: int, cutoff: float) -> None:
    """Turn ``table`` into responsibilities, and ``best`` into log-densities.

    ``work[1]`` gets the entropy of each row's label.
    """
    table = found.table
    best = found.best
    work = found.work[0]
    entropy = found.work[1]
    for i in range(TILE):
        work[i] = 0.0
        entropy[i] = 0.0
    for c in range(count):
        for i in range(TILE):
            gap = table[c, i] - best[i]
            table[c, i] = exp_negative(gap) if gap > -cutoff else 0.0
            work[i] += table[c, i]
            entropy[i] -= table[c, i] * gap
    for i in range(TILE):
        total = log_positive(work[i])
        best[i] += total
        work[i] = 1 / work[i]
        entropy[i] = total + entropy[i] * work[i]
    for c in range(count):
        for i in range(TILE):
            table[c, i] *= work[i]
