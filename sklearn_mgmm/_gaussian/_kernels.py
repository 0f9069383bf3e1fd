"""Compiled passes of a mixture over rows.

Rows are taken a tile at a time and turned on their side, so that every inner loop
runs along rows and vectorises. A tile's row 0 is all ones, which makes a whitening
matrix carry the mean and a scatter matrix carry the count.
"""

from typing import Any, NamedTuple

import numpy as np

from sklearn_mgmm._runtime import Array, inlined, kernel, routine
from sklearn_mgmm._simd import exp_negative, log_positive

TILE = 128
# Squared distances stop here, so that absurd rows get a finite log-density.
FARTHEST = 1e300
# Keeps a logarithm finite.
_TINY = 1e-200


class Factors(NamedTuple):
    """A mixture, as the kernels read it."""

    center: Array  # (d,), taken off every row
    peaks: Array  # (n_components,), the log of each weighted density at its mean
    whiteners: Array  # (n_components, d, d + 1), which act on [1, x - center]
    means: Array  # (d, n_components), less the centre
    spreads: Array  # (d, n_components), the marginal standard deviations


class Candidates(NamedTuple):
    """The components that matter to one tile. Only the first ``count`` are filled."""

    components: Array  # (n_components,), their numbers
    table: Array  # (n_components, TILE), log-densities, and later responsibilities
    best: Array  # (TILE,), each row's greatest log-density, and later its total
    bounds: Array  # (n_components,), scratch
    work: Array  # (2, TILE), scratch


@routine
def _load(X: Array, start: int, center: Array, tile: Array) -> int:
    """Fill a tile (d + 1, TILE) with the rows of X from ``start``, less ``center``.

    Past the end of X, its last row is repeated. Return the number of real rows.
    """
    size = min(TILE, X.shape[0] - start)
    for i in range(TILE):
        row = start + min(i, size - 1)
        tile[0, i] = 1.0
        for j in range(X.shape[1]):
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
def _log_density(
    tile: Array, whitener: Array, peak: float, work: Array, out: Array
) -> None:
    """Write ``peak`` less half the squared Mahalanobis distance of each row.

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
        out[i] = peak - 0.5 * (out[i] if out[i] < FARTHEST else FARTHEST)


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
def _add_rows(tile: Array, weights: Array, row: Array, statistics: Array) -> None:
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


@routine
def cholesky(matrix: Array) -> None:
    """Overwrite the lower triangle of a positive-definite matrix with its factor."""
    for a in range(len(matrix)):
        for b in range(a + 1):
            value = matrix[a, b]
            for c in range(b):
                value -= matrix[a, c] * matrix[b, c]
            if a == b:  # Rounding must not make a pivot negative.
                matrix[a, a] = np.sqrt(max(value, 1e-15 * matrix[a, a]))
            else:
                matrix[a, b] = value / matrix[b, b]


@routine
def invert_lower(matrix: Array) -> None:
    """Overwrite a lower-triangular matrix with its inverse."""
    for a in range(len(matrix)):
        # Row a is a combination of the finished rows above it, so the loops vectorise.
        pivot = 1 / matrix[a, a]
        for c in range(a):
            factor = -pivot * matrix[a, c]
            matrix[a, c] = 0.0
            for b in range(c + 1):
                matrix[a, b] += factor * matrix[c, b]
        matrix[a, a] = pivot


@kernel
def whiten(matrices: Array) -> Array:
    """Overwrite covariances (n, d, d) with their inverse Cholesky factors.

    Return the log-determinants (n,) of the covariances.
    """
    log_dets = np.zeros(len(matrices))
    for k in range(len(matrices)):
        cholesky(matrices[k])
        invert_lower(matrices[k])
        for a in range(matrices.shape[1]):
            log_dets[k] -= 2 * np.log(matrices[k, a, a])
            for b in range(a):
                matrices[k, b, a] = 0.0
    return log_dets


@routine
def _bound(tile: Array, peaks: Array, means: Array, spreads: Array, out: Array) -> None:
    """Bound each component's log-density from above, over the box that holds a tile.

    The bounds go to ``out`` (n_components,). ``Factors`` describes the other arrays.
    """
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
def _find_candidates(
    tile: Array, factors: Factors, cutoff: float, found: Candidates, n_previous: int
) -> int:
    """Count the components that come within ``cutoff`` of the best in some row.

    The last tile's candidates are tried first. They usually raise the threshold so far
    that the bound rules out most other components.
    """
    components, table, best, bounds, work = found
    n_components = len(factors.peaks)
    _bound(tile, factors.peaks, factors.means, factors.spreads, bounds)
    for i in range(TILE):
        best[i] = -np.inf
    threshold = -np.inf
    count = 0
    for turn in range(n_previous + n_components):
        k = components[turn] if turn < n_previous else turn - n_previous
        if not bounds[k] > threshold:
            continue
        bounds[k] = -np.inf  # so that it is not tried twice
        _log_density(tile, factors.whiteners[k], factors.peaks[k], work, table[count])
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
def _normalize(
    table: Array, count: int, cutoff: float, best: Array, work: Array, entropy: Array
) -> None:
    """Turn ``table`` into responsibilities, and ``best`` into log-densities.

    Both are fields of ``Candidates``, of which ``count`` are filled. ``entropy``
    (TILE,) gets the entropy of each row's label, and ``work`` (TILE,) is scratch.
    """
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


@kernel
def _no_candidates(n_components: int) -> Candidates:
    """Allocate the arrays that ``_find_candidates`` fills."""
    return Candidates(
        components=np.empty(n_components, np.intp),
        table=np.empty((n_components, TILE)),
        best=np.empty(TILE),
        bounds=np.empty(n_components),
        work=np.empty((2, TILE)),
    )


@kernel
def classify(X: Array, factors: Factors, labels: Array) -> None:
    """Write the most probable component of each row; a tie goes to the first.

    X has the shape (n_rows, d), and ``labels`` (n_rows,).
    """
    tile = np.empty((X.shape[1] + 1, TILE))
    found = _no_candidates(len(factors.peaks))
    components, table, best, _, work = found
    winner = work[0]  # labels as floats, so that a vectorised minimum breaks ties
    count: Any = np.intp(0)  # A literal 0 would compile the routines twice.
    for start in range(0, len(X), TILE):
        size = _load(X, start, factors.center, tile)
        count = _find_candidates(tile, factors, 0.0, found, count)
        for i in range(TILE):
            winner[i] = len(components)
        for c in range(count):
            k = float(components[c])
            for i in range(TILE):
                winner[i] = min(winner[i], k if table[c, i] == best[i] else np.inf)
        for i in range(size):
            labels[start + i] = winner[i]


@kernel
def posterior(
    X: Array,
    factors: Factors,
    cutoff: float,
    log_density: Array,
    proba: Array,
    draws: Array,
) -> None:
    """Write each row's log-density, and if wanted its responsibilities or a draw.

    Parameters
    ----------
    X : ndarray of shape (n_rows, d)
        The rows.
    factors : Factors
        The mixture.
    cutoff : float
        A component that is this many nats below a row's best is skipped.
    log_density : ndarray of shape (n_rows,)
        It is overwritten.
    proba : ndarray of shape (n_rows, n_components), or with no rows
        Zeros, which become the responsibilities.
    draws : ndarray of shape (n_rows,), or empty
        Uniform numbers, which become labels drawn from the responsibilities.
    """
    tile = np.empty((X.shape[1] + 1, TILE))
    found = _no_candidates(len(factors.peaks))
    components, table, best, _, work = found
    entropy = np.empty(TILE)
    count: Any = np.intp(0)
    for start in range(0, len(X), TILE):
        size = _load(X, start, factors.center, tile)
        count = _find_candidates(tile, factors, cutoff, found, count)
        _normalize(table, count, cutoff, best, work[0], entropy)
        for i in range(size):
            log_density[start + i] = best[i]
            if len(proba):
                for c in range(count):
                    proba[start + i, components[c]] = table[c, i]
            if len(draws):
                c = 0
                left = draws[start + i] - table[0, i]
                while left >= 0 and c + 1 < count:
                    c += 1
                    left -= table[c, i]
                draws[start + i] = components[c]


@routine
def _add_overlaps(
    found: Candidates,
    count: int,
    weights: Array,
    floor: float,
    partners: Array,
    overlaps: Array,
) -> None:
    """Add each component's entropy against its partners, then its loss if deleted.

    ``weights`` (TILE,) are those of the tile's rows. ``expectation`` describes the
    other arrays.
    """
    components = found.components
    table = found.table
    density = found.best
    for c in range(count):
        k = components[c]
        loss = 0.0
        for i in range(TILE):
            a = table[c, i]
            fall = -log_positive(max(1 - a, _TINY))
            loss += weights[i] * (min(fall, density[i] - floor) - a)
        overlaps[k, -1] += loss
        for p in range(partners.shape[1]):
            for e in range(count):
                if components[e] != partners[k, p]:
                    continue
                entropy = 0.0
                for i in range(TILE):
                    a = table[c, i] + _TINY
                    b = table[e, i] + _TINY
                    entropy -= weights[i] * (
                        a * log_positive(a / (a + b)) + b * log_positive(b / (a + b))
                    )
                overlaps[k, p] += entropy


@kernel
def expectation(
    X: Array,
    weights: Array,
    factors: Factors,
    cutoff: float,
    floor: float,
    partners: Array,
    statistics: Array,
    squares: Array,
    overlaps: Array,
) -> tuple[float, float, float]:
    """Add up one E-step over the rows whose log-density reaches ``floor``.

    Parameters
    ----------
    X : ndarray of shape (n_rows, d)
        The rows.
    weights : ndarray of shape (n_rows,)
        Their weights.
    factors, cutoff
        As for ``posterior``.
    floor : float
        The log-density below which a row is an outlier.
    partners : ndarray of shape (n_components, n_partners)
        The components against which each one's entropy is wanted.
    statistics : ndarray of shape (n_components, d + 1, d + 1)
        The lower triangles are added to.
    squares : ndarray of shape (n_components,)
        Each component's share of the squared weights is added.
    overlaps : ndarray of shape (n_components, n_partners + 1)
        If there are partners, the entropies against them are added, and in the last
        column the log-likelihood that deleting the component would lose.

    Returns
    -------
    log_likelihood, entropy : float
        Of the rows that reach ``floor``, and of their labels.
    outliers : float
        The weight of the other rows.
    """
    tile = np.empty((X.shape[1] + 1, TILE))
    found = _no_candidates(len(factors.peaks))
    components, table, best, _, work = found
    tile_weights = np.empty(TILE)
    entropies = np.empty(TILE)
    row = np.empty(len(tile))
    total = 0.0
    entropy = 0.0
    outliers = 0.0
    count: Any = np.intp(0)
    for start in range(0, len(X), TILE):
        size = _load(X, start, factors.center, tile)
        count = _find_candidates(tile, factors, cutoff, found, count)
        _normalize(table, count, cutoff, best, work[0], entropies)
        for i in range(TILE):
            weight = weights[start + i] if i < size else 0.0
            tile_weights[i] = weight if best[i] >= floor else 0.0
            outliers += 0.0 if best[i] >= floor else weight
            total += tile_weights[i] * best[i]
            entropy += tile_weights[i] * entropies[i]
        if partners.size:
            _add_overlaps(found, count, tile_weights, floor, partners, overlaps)
        for c in range(count):
            square = 0.0
            for i in range(TILE):
                table[c, i] *= tile_weights[i]
                square += table[c, i] * tile_weights[i]
            squares[components[c]] += square
            _add_rows(tile, table[c], row, statistics[components[c]])
    return total, entropy, outliers


@kernel
def dense_log_densities(
    X: Array,
    factors: Factors,
    out: Array,
    first: int,
    least: float,
) -> None:
    """Write every component's log-density of row i to ``out[:, first + i]``.

    Parameters
    ----------
    X : ndarray of shape (n_rows, d)
        A block of the rows.
    factors : Factors
        The mixture.
    out : ndarray of shape (n_components, n_all_rows)
        The block's columns are overwritten.
    first : int
        Where the block starts among all the rows.
    least : float
        A lower log-density is raised to this.
    """
    tile = np.empty((X.shape[1] + 1, TILE))
    work = np.empty((2, TILE))
    row = np.empty(TILE)
    for start in range(0, len(X), TILE):
        size = _load(X, start, factors.center, tile)
        for k in range(len(factors.peaks)):
            _log_density(tile, factors.whiteners[k], factors.peaks[k], work, row)
            target = out[k, first + start :]
            for i in range(size):
                target[i] = max(row[i], least)


@kernel
def dense_statistics(X: Array, weights: Array, first: int, statistics: Array) -> None:
    """Add the statistics, with row i weighted by ``weights[:, first + i]``.

    Parameters
    ----------
    X : ndarray of shape (n_rows, d)
        A block of the rows.
    weights : ndarray of shape (n_groups, n_all_rows)
        The weight of each row in each group.
    first : int
        Where the block starts among all the rows.
    statistics : ndarray of shape (n_groups, d + 1, d + 1)
        The lower triangles are added to.
    """
    center = np.zeros(X.shape[1])
    tile = np.empty((X.shape[1] + 1, TILE))
    row = np.empty(TILE)
    scratch = np.empty(len(tile))
    for start in range(0, len(X), TILE):
        size = _load(X, start, center, tile)
        for i in range(size, TILE):
            row[i] = 0.0
        for k in range(len(statistics)):
            source = weights[k, first + start :]
            for i in range(size):
                row[i] = source[i]
            _add_rows(tile, row, scratch, statistics[k])


@kernel
def add_by_label(X: Array, labels: Array, weights: Array, statistics: Array) -> None:
    """Add each row to the lower triangle of its label's statistics.

    Parameters
    ----------
    X : ndarray of shape (n_rows, d)
        The rows.
    labels, weights : ndarray of shape (n_rows,)
        The label and the weight of each.
    statistics : ndarray of shape (n_labels, d + 1, d + 1)
        It is added to.
    """
    for i in range(len(X)):
        k = labels[i]
        statistics[k, 0, 0] += weights[i]
        for a in range(X.shape[1]):
            weighted = weights[i] * X[i, a]
            statistics[k, a + 1, 0] += weighted
            for b in range(a + 1):
                statistics[k, a + 1, b + 1] += weighted * X[i, b]
