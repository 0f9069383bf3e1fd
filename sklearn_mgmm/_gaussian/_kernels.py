"""Compiled passes of a mixture over rows: labels, densities and the E-step.

In each, X has the shape (n_rows, d + n_categorical), ``found`` is scratch, and
``gaps`` is ``Gaps.of(X, factors)``.
"""

from typing import Any, NamedTuple

import numpy as np

from sklearn_mgmm._gaussian._candidates import (
    Candidates,
    find_candidates,
    load_rows,
    normalize,
)
from sklearn_mgmm._gaussian._gaps import Gaps, add_covariance, condition, find_gaps
from sklearn_mgmm._gaussian._tiles import TILE, Factors, add_rows, load
from sklearn_mgmm._runtime import Array, kernel, routine
from sklearn_mgmm._simd import NEGLIGIBLE, log_positive

# An E-step skips a component whose responsibility is below exp(-9).
EM_CUTOFF = 9.0
# The next pass skips a component that gets no more of a tile's rows than this.
_NEAR_ROWS = 0.02
# Keeps a logarithm finite.
_TINY = 1e-200


class Sums(NamedTuple):
    """What an E-step adds up for each component."""

    moments: Array  # (n_components, d + 1, d + 1), lower triangles
    unseen: Array  # (n_components, d, d), likewise, of the covariance of the gaps
    weights: Array  # (n_components,), which differ from the moments' for Student-t's
    squares: Array  # (n_components,), of the sample weights
    levels: Array  # (n_components, n_levels + 2), the weight of each code
    entropies: Array  # (n_components, n_partners), of the labels in each pair
    losses: Array  # (n_components,), of log-likelihood, if each alone were deleted


@kernel
def classify(
    X: Array, factors: Factors, found: Candidates, gaps: Gaps | None, labels: Array
) -> None:
    """Write the most probable component (n_rows,) of each row; the first of a tie."""
    tile = np.empty((len(factors.center) + 1, TILE))
    components = found.components
    near = np.zeros(len(components), np.bool_)
    winner = found.work[0]  # labels as floats, so that a vectorised minimum breaks ties
    count: Any = np.intp(0)  # A literal 0 would compile the routines twice.
    for start in range(0, len(X), TILE):
        size = load_rows(X, start, factors, tile, found.codes)
        count = find_candidates(tile, factors, 0.0, near, found, count, gaps)
        for i in range(TILE):
            winner[i] = len(components)
        for c in range(count):
            k = float(components[c])
            for i in range(TILE):
                is_best = found.table[c, i] == found.best[i]
                winner[i] = min(winner[i], k if is_best else np.inf)
        for i in range(size):
            labels[start + i] = winner[i]


@kernel
def posterior(
    X: Array,
    factors: Factors,
    found: Candidates,
    gaps: Gaps | None,
    log_density: Array,
    proba: Array,
) -> None:
    """Write each row's log-density (n_rows,), and if wanted its responsibilities.

    ``proba`` holds zeros of shape (n_rows, n_components), or has no rows.
    """
    tile = np.empty((len(factors.center) + 1, TILE))
    near = np.zeros(len(factors.peaks), np.bool_)
    count: Any = np.intp(0)
    for start in range(0, len(X), TILE):
        size = load_rows(X, start, factors, tile, found.codes)
        count = find_candidates(tile, factors, NEGLIGIBLE, near, found, count, gaps)
        normalize(found, count, NEGLIGIBLE)
        for i in range(size):
            log_density[start + i] = found.best[i]
            for c in range(count if len(proba) else 0):
                proba[start + i, found.components[c]] = found.table[c, i]


@routine
def _add_overlaps(
    found: Candidates,
    count: int,
    weights: Array,
    heights: Array,
    partners: Array,
    sums: Sums,
) -> None:
    """Add each component's entropy against its partners, and its loss if deleted.

    ``weights`` (TILE,) are those of the tile's rows, and ``heights`` (TILE,) the nats
    by which each can fall before it is an outlier.
    """
    components = found.components
    table = found.table
    for c in range(count):
        k = components[c]
        loss = 0.0
        for i in range(TILE):
            a = table[c, i]
            fall = -log_positive(max(1 - a, _TINY))
            loss += weights[i] * (min(fall, heights[i]) - a)
        sums.losses[k] += loss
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
                sums.entropies[k, p] += entropy


@routine
def _draw(found: Candidates, count: int, i: int, uniform: float) -> int:
    """Draw a component from the responsibilities of row i."""
    for c in range(count - 1):
        uniform -= found.table[c, i]
        if uniform < 0:
            return found.components[c]
    return found.components[count - 1]


@kernel
def expectation(
    X: Array,
    weights: Array,
    floors: Array,
    factors: Factors,
    tail: float,
    partners: Array,
    found: Candidates,
    gaps: Gaps | None,
    near: Array,
    uniforms: Array,
    labels: Array,
    sums: Sums,
) -> tuple[float, float, float]:
    """Add one E-step to ``sums``. ``_expectation.e_step`` describes the arguments.

    A row at a squared distance δ counts (tail + d) / (tail + δ) times in the moments.
    Return the log-likelihood, the entropy of the labels, and the outliers' weight.
    """
    tile = np.empty((len(factors.center) + 1, TILE))
    inlying = np.empty(TILE)
    heights = np.empty(TILE)
    row = np.empty(len(tile))
    total = 0.0
    entropy = 0.0
    outliers = 0.0
    count: Any = np.intp(0)
    for start in range(0, len(X), TILE):
        size = load_rows(X, start, factors, tile, found.codes)
        listed = near[start // TILE]
        count = find_candidates(tile, factors, EM_CUTOFF, listed, found, count, gaps)
        normalize(found, count, EM_CUTOFF)
        for i in range(TILE):
            at = start + min(i, size - 1)
            weight = weights[at] if i < size else 0.0
            heights[i] = found.best[i] - floors[at]
            inlying[i] = weight if heights[i] >= 0 else 0.0
            outliers += weight - inlying[i]
            total += weight * max(found.best[i], floors[at])
            entropy += inlying[i] * found.work[1, i]
        for i in range(size if len(labels) else 0):
            k = _draw(found, count, i, uniforms[start + i])
            labels[start + i] = k if heights[i] >= 0 else len(listed)
        if partners.size:
            _add_overlaps(found, count, inlying, heights, partners, sums)

        for k in range(len(listed)):
            listed[k] = False
        for c in range(count):
            k = found.components[c]
            shares = found.table[c]
            n_rows = 0.0
            weight = 0.0
            square = 0.0
            for i in range(TILE):
                n_rows += shares[i] if inlying[i] > 0 else 0.0
                shares[i] *= inlying[i]
                weight += shares[i]
                square += shares[i] * inlying[i]
            if weight == 0:
                continue
            listed[k] = n_rows > _NEAR_ROWS
            sums.weights[k] += weight
            sums.squares[k] += square
            for j in range(len(found.codes)):
                for i in range(TILE):
                    if shares[i] > 0:
                        sums.levels[k, found.codes[j, i]] += shares[i]
            rows = tile
            if gaps is not None:
                rows = gaps.filled
                for i in range(TILE):
                    if shares[i] > 0:
                        condition(tile, i, factors, k, gaps)
                        add_covariance(
                            gaps, i, shares[i], factors.noise, sums.unseen[k]
                        )
            if np.isfinite(tail):
                for i in range(TILE):
                    shares[i] *= (tail + found.dims[i]) / (tail + found.distances[c, i])
            add_rows(rows, shares, row, sums.moments[k])
    return total, entropy, outliers


@kernel
def fill(
    X: Array,
    components: Array,
    factors: Factors,
    gaps: Gaps,
    normals: Array,
    variances: Array,
) -> None:
    """Fill the gaps of each row, in place, from its one of ``components`` (n_rows,).

    Standard ``normals`` (n_rows, d) give a draw, and zeros the mean. ``variances``
    (n_rows, d) gets the conditional variance of each gap added.
    """
    tile = np.empty((len(factors.center) + 1, TILE))
    for start in range(0, len(X), TILE):
        size = load(X, start, factors.center, tile)
        find_gaps(tile, gaps)
        for i in range(size):
            condition(tile, i, factors, components[start + i], gaps)
            for b in range(gaps.counts[i]):
                j = gaps.columns[i, b]
                value = gaps.filled[j + 1, i]
                for a in range(b, gaps.counts[i]):
                    value += gaps.root[a, b] * normals[start + i, a]
                    variances[start + i, j] += gaps.root[a, b] ** 2
                X[start + i, j] = value + factors.center[j]
