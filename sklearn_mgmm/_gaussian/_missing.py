"""Filling the gaps of rows: conditional moments and draws under a mixture."""

from collections.abc import Iterator

import numpy as np

from sklearn_mgmm._gaussian import _kernels
from sklearn_mgmm._gaussian._density import posterior
from sklearn_mgmm._gaussian._gaps import Gaps
from sklearn_mgmm._gaussian._tiles import Factors
from sklearn_mgmm._runtime import BLOCK_VALUES, Array, blocks
from sklearn_mgmm._sampling import Random

# A component with less than this share of a row does not help to fill it.
_NEGLIGIBLE = 1e-9


def gappy_rows(X: Array) -> Array:
    """Return the numbers (n_gappy,) of the rows of X (n_rows, d) that hold NaN."""
    if not np.isnan(X.min(initial=0)):  # quicker than a mask, and no memory
        return np.empty(0, np.intp)
    return np.flatnonzero(np.isnan(X).any(axis=1))


def fill_gaps(
    X: Array, components: Array, factors: Factors, rng: Random | None
) -> tuple[Array, Array]:
    """Fill each row from its own component, with the mean or, given ``rng``, a draw.

    X is (n_rows, d), and ``components`` (n_rows,). Return a filled copy of X, and the
    conditional variance of each entry.
    """
    filled = np.array(X, float, order="C")
    variances = np.zeros(X.shape)
    gaps = Gaps.of(filled, factors)
    if gaps is not None:
        normals = np.zeros(X.shape) if rng is None else rng.standard_normal(X.shape)
        components = np.array(components, np.intp)
        _kernels.fill(filled, components, factors, gaps, normals, variances)
    return filled, variances


def conditional_moments(X: Array, factors: Factors) -> tuple[Array, Array]:
    """Return the mean and variance of each entry of X (n_rows, d), given its row."""
    means = np.empty(X.shape)
    variances = np.empty(X.shape)
    for block, proba in posteriors(X, factors):
        rows, components = np.nonzero(proba > _NEGLIGIBLE)
        filled, spreads = fill_gaps(X[block][rows], components, factors, None)
        starts = np.searchsorted(rows, np.arange(len(proba)))
        shares = proba[rows, components, None]
        shares /= np.add.reduceat(shares, starts)[rows]
        # Differences from one component stay accurate under a large offset.
        first = filled[starts]
        differences = filled - first[rows]
        shifts = np.add.reduceat(shares * differences, starts)
        spreads += (differences - shifts[rows]) ** 2
        means[block] = first + shifts
        variances[block] = np.add.reduceat(shares * spreads, starts)
    return means, variances


def draw_components(X: Array, factors: Factors, rng: Random) -> Array:
    """Draw a component (n_rows,) for each row of X, from its responsibilities."""
    uniforms = rng.random((len(X), 1))
    components = np.empty(len(X), np.intp)
    for block, proba in posteriors(X, factors):
        passed = proba.cumsum(axis=1)[:, :-1] <= uniforms[block]
        components[block] = passed.sum(axis=1)  # by the inverse of the CDF
    return components


def posteriors(X: Array, factors: Factors) -> Iterator[tuple[slice, Array]]:
    """Yield blocks of rows that fit in memory, and their responsibilities."""
    for block in blocks(len(X), BLOCK_VALUES // (2 * factors.means.size + 1) + 1):
        yield block, posterior(X[block], factors, None, proba=True)[1]
