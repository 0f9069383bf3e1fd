"""Compiled work on one tile of rows.

Rows are taken a tile at a time and turned on their side, so that every inner loop
runs along rows and vectorises. A tile's row 0 is all ones, which makes a whitening
matrix carry the mean and a scatter matrix carry the count.
"""

from typing import NamedTuple

from sklearn_mgmm._runtime import Array, inlined, routine

TILE = 128
# Squared distances stop here, so that absurd rows get a finite log-density.
FARTHEST = 1e300


class Factors(NamedTuple):
    """A mixture, as the kernels read it."""

    center: Array  # (d,), taken off every row
    peaks: Array  # (n_components,), the log of each weighted Gaussian at its mean
    whiteners: Array  # (n_components, d, d + 1), which act on [1, x - center]
    means: Array  # (d, n_components), less the centre
    spreads: Array  # (d, n_components), the marginal standard deviations
    noise: Array  # (d,), the measurement variances
    errors: Array  # (n_components,), what they add to a squared distance, on average
    levels: Array  # (n_components, n_levels + 2), the log-probability of each code
    dof: float  # of Student-t components; infinite for Gaussians


@routine
def load(X: Array, start: int, center: Array, tile: Array) -> int:
    """Fill a tile (d + 1, TILE) with the rows of X from ``start``, less ``center``.

    Past the end of X, its last row is repeated. Return the number of real rows.
    """
    size = min(TILE, X.shape[0] - start)
    for i in range(TILE):
        row = start + min(i, size - 1)
        tile[0, i] = 1.0
        for j in range(len(center)):
            tile[j + 1, i] = X[row, j] - center[j]
    return size


@routine
def _four_factors(
    row: Array, terms: tuple[int, int, int, int]
) -> tuple[float, float, float, float]:
    """Return four entries of a row, with 0 for one whose index is a repeat."""
    a, b, c, e = terms
    return (
        row[a],
        row[b] if b > a else 0.0,
        row[c] if c > b else 0.0,
        row[e] if e > c else 0.0,
    )


@routine
def mahalanobis(tile: Array, whitener: Array, work: Array, out: Array) -> None:
    """Write the squared Mahalanobis distance of each row.

    ``tile`` is (d + 1, TILE), ``whitener`` (d, d + 1) and ``out`` (TILE,). ``work``
    (2, TILE) is scratch.
    """
    d = len(whitener)
    for i in range(TILE):
        out[i] = 0.0
    # Taking two rows and four terms a pass keeps most of the work in registers. Past
    # the last row or term, an index repeats and its factor is 0.
    for a in range(0, d, 2):
        e = min(a + 1, d - 1)
        for i in range(TILE):
            work[0, i] = whitener[a, 0]
            work[1, i] = whitener[e, 0]
        for b in range(1, e + 2, 4):
            terms = (b, min(b + 1, d), min(b + 2, d), min(b + 3, d))
            p = _four_factors(whitener[a], terms)
            q = _four_factors(whitener[e], terms)
            if p == q == (0.0, 0.0, 0.0, 0.0):  # as in most of a diagonal matrix
                continue
            for i in range(TILE):
                x = tile[terms[0], i]
                y = tile[terms[1], i]
                z = tile[terms[2], i]
                w = tile[terms[3], i]
                work[0, i] += p[0] * x + p[1] * y + p[2] * z + p[3] * w
                work[1, i] += q[0] * x + q[1] * y + q[2] * z + q[3] * w
        second = 1.0 if e > a else 0.0
        for i in range(TILE):
            out[i] += work[0, i] ** 2 + second * work[1, i] ** 2
    for i in range(TILE):
        out[i] = out[i] if out[i] < FARTHEST else FARTHEST


@inlined
def add_statistics(tile: Array, weights: Array, statistics: Array) -> None:
    """Add a tile's weighted outer products to the lower triangle of ``statistics``.

    ``tile`` is (d + 1, TILE), ``weights`` (TILE,) and ``statistics`` (d + 1, d + 1).
    """
    for a in range(tile.shape[0]):
        for b in range(0, a + 1, 3):  # Three sums a pass keep the adders busy.
            c = min(b + 1, a)
            e = min(b + 2, a)
            first = 0.0
            second = 0.0
            third = 0.0
            for i in range(TILE):
                x = weights[i] * tile[a, i]
                first += x * tile[b, i]
                second += x * tile[c, i]
                third += x * tile[e, i]
            statistics[a, b] += first
            statistics[a, c] += second if c > b else 0.0
            statistics[a, e] += third if e > c else 0.0


@routine
def add_rows(tile: Array, weights: Array, row: Array, statistics: Array) -> None:
    """Do as ``add_statistics``, faster if most weights are 0. ``row`` is scratch."""
    n_rows = 0
    for i in range(TILE):
        n_rows += weights[i] > 0  # without a branch, so that the loop vectorises
    if n_rows >= min(len(row), TILE // 3):
        add_statistics(tile, weights, statistics)
        return
    for i in range(TILE):
        if weights[i] > 0:
            for a in range(len(row)):
                row[a] = tile[a, i]
                weighted = weights[i] * row[a]
                for b in range(a + 1):
                    statistics[a, b] += weighted * row[b]
