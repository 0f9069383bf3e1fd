"""Compiled conditioning of a Gaussian on the values that a row has.

A row costs one Cholesky factor of the precision's block at its gaps, so the number of
different patterns does not matter. A row that is filled with its conditional mean has
the same Mahalanobis distance as its known values have under their marginal.
"""

from typing import NamedTuple

import numpy as np

from sklearn_mgmm._gaussian._cholesky import cholesky, invert_lower
from sklearn_mgmm._gaussian._tiles import FARTHEST, TILE, Factors
from sklearn_mgmm._runtime import Array, inlined, routine

LOG_2_PI = float(np.log(2 * np.pi))


class Gaps(NamedTuple):
    """The missing values of one tile, and room to fill them."""

    precisions: Array  # (n_components, d, d)
    columns: Array  # (TILE, d), of which each row's first ``counts`` are its gaps
    counts: Array  # (TILE,)
    filled: Array  # (d + 1, TILE)
    root: Array  # (d, d), scratch
    row: Array  # (d,), scratch
    pull: Array  # (d,), scratch

    @classmethod
    def of(cls, X: Array, factors: Factors) -> "Gaps | None":
        """Make room for rows (n_rows, d). None compiles a kernel without this work."""
        if not np.isnan(X.min(initial=0)):  # quicker than a mask, and no memory
            return None
        d = len(factors.center)
        inverses = factors.whiteners[..., 1:]
        return cls(
            precisions=inverses.swapaxes(1, 2) @ inverses,
            columns=np.empty((TILE, d), np.intp),
            counts=np.empty(TILE, np.intp),
            filled=np.empty((d + 1, TILE)),
            root=np.empty((d, d)),
            row=np.empty(d),
            pull=np.empty(d),
        )


@routine
def find_gaps(tile: Array, gaps: Gaps) -> None:
    """List the gaps of each row of a tile (d + 1, TILE)."""
    for i in range(TILE):
        count = 0
        for j in range(len(tile) - 1):
            # Writing every column avoids a branch that could not be predicted.
            gaps.columns[i, count] = j
            count += np.isnan(tile[j + 1, i])
        gaps.counts[i] = count


@inlined
def condition(tile: Array, i: int, factors: Factors, k: int, gaps: Gaps) -> None:
    """Fill the gaps of row i, in ``gaps.filled``, with their mean under component k.

    The lower triangle of ``gaps.root`` gets R, where RᵀR is their covariance. The mean
    is -RᵀR times the precision's rows at the gaps, times the centred row.
    """
    precisions, columns, counts, filled, root, row, pull = gaps
    precision = precisions[k]
    n_gaps = counts[i]
    for j in range(len(row)):
        row[j] = tile[j + 1, i] - factors.means[j, k]
    for a in range(n_gaps):
        row[columns[i, a]] = 0.0
    for a in range(n_gaps):
        j = columns[i, a]
        filled[j + 1, i] = factors.means[j, k]
        total = 0.0
        for b in range(len(row)):
            total -= precision[j, b] * row[b]
        pull[a] = total
        for b in range(a + 1):
            root[a, b] = precision[j, columns[i, b]]
    cholesky(root[:n_gaps])
    invert_lower(root[:n_gaps])
    for a in range(n_gaps):
        white = 0.0
        for b in range(a + 1):
            white += root[a, b] * pull[b]
        for b in range(a + 1):
            filled[columns[i, b] + 1, i] += root[a, b] * white


@routine
def copy_known(tile: Array, gaps: Gaps) -> None:
    """Copy a tile to ``gaps.filled``, with 0 in its gaps."""
    for j in range(len(tile)):
        for i in range(TILE):
            gaps.filled[j, i] = 0.0 if np.isnan(tile[j, i]) else tile[j, i]


@routine
def bound_marginals(
    tile: Array, factors: Factors, k: int, distances: Array, offsets: Array
) -> None:
    """Bound, column by column, each row's squared distance and its ``log_volume``.

    ``distances`` (TILE,) gets a lower bound, and ``offsets`` (TILE,) an upper one.
    """
    for i in range(TILE):
        distances[i] = 0.0
        offsets[i] = 0.0
    for j in range(len(tile) - 1):
        spread = factors.spreads[j, k]
        log_width = np.log(spread) + LOG_2_PI / 2
        for i in range(TILE):
            z = (tile[j + 1, i] - factors.means[j, k]) / spread
            offsets[i] += log_width if np.isnan(z) else 0.0
            distances[i] = z * z if z * z > distances[i] else distances[i]
    for i in range(TILE):
        distances[i] = min(distances[i], FARTHEST)


@routine
def log_volume(gaps: Gaps, i: int) -> float:
    """After ``condition``, return what integrating the gaps adds to a log-density."""
    total = gaps.counts[i] * LOG_2_PI / 2
    product = 1.0
    for a in range(gaps.counts[i]):
        product *= gaps.root[a, a]
        if not 1e-100 < product < 1e100:  # Logarithms are slow, so few are taken.
            total += np.log(product)
            product = 1.0
    return total + np.log(product)


@routine
def add_covariance(gaps: Gaps, i: int, weight: float, noise: Array, out: Array) -> None:
    """Add the covariance of row i's gaps, after ``condition``, to a triangle (d, d).

    The M-step adds ``noise`` (d,) to every row, so it is taken off the gaps here.
    """
    columns = gaps.columns[i]
    for b in range(gaps.counts[i]):
        for c in range(b + 1):
            total = 0.0
            for a in range(b, gaps.counts[i]):
                total += gaps.root[a, b] * gaps.root[a, c]
            out[columns[b], columns[c]] += weight * total
        out[columns[b], columns[b]] -= weight * noise[columns[b]]
