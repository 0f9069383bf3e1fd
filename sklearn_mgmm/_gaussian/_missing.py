"""Rows with missing values: exact marginals, conditional moments, and the E-step.

A row costs one Cholesky factor of the precision's block at its gaps, so the number of
different patterns does not matter.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from sklearn_mgmm._gaussian._density import LOG_2_PI, Whitened, mirror, softmax
from sklearn_mgmm._gaussian._kernels import FARTHEST, cholesky, invert_lower
from sklearn_mgmm._runtime import Array, blocks, inlined, kernel, readonly

# Rows are taken in blocks of this many values, over all the components.
_BLOCK_VALUES = 2**20
# A component with less than this share of a row does not help to fill it.
_NEGLIGIBLE = 1e-9


class Conditional(NamedTuple):
    """Pairs of a row and a Gaussian that is conditioned on the row's values."""

    distances: Array  # (n_pairs,), squared, of those values
    log_dets: Array  # (n_pairs,), of the covariance of the gaps
    filled: Array  # (n_pairs, d)
    variances: Array  # (n_pairs, d), 0 where there is a value
    covariances: Array  # (n_components, d, d), of the gaps, weighted and summed


def gappy_rows(X: Array) -> Array:
    """Return the numbers (n_gappy,) of the rows of X (n_rows, d) that hold NaN."""
    if not np.isnan(X.min(initial=0)):  # quicker than a mask, and no memory
        return np.empty(0, np.intp)
    return np.flatnonzero(np.isnan(X).any(axis=1))


@inlined
def _factor_gaps(precision: Array, gaps: Array, root: Array) -> float:
    """Write R, where RᵀR is the covariance of the gaps. Return its log-determinant.

    ``precision`` is (d, d). ``root`` has a row for each gap, and gets R in its lower
    triangle. The first ``len(root)`` entries of ``gaps`` are the missing columns.
    """
    for a in range(len(root)):
        for b in range(a + 1):
            root[a, b] = precision[gaps[a], gaps[b]]
    cholesky(root)
    invert_lower(root)
    log_det = 0.0
    for a in range(len(root)):
        log_det += 2 * np.log(root[a, a])
    return log_det


@inlined
def _predict_gaps(
    precision: Array, gaps: Array, root: Array, normals: Array, pull: Array, row: Array
) -> None:
    """Fill the gaps of a centred row, which are 0, with their conditional mean.

    That is -RᵀR times the precision's rows at the gaps, times the row. Standard
    ``normals``, if there are any, turn it into a draw. ``pull`` is scratch.

    ``precision`` is (d, d), ``row`` (d,) and ``gaps`` (n_gaps,). ``root`` holds R.
    """
    for a in range(len(gaps)):
        total = 0.0
        for j in range(len(row)):
            total -= precision[gaps[a], j] * row[j]
        pull[a] = total
    for a in range(len(gaps)):
        white = normals[a] if len(normals) else 0.0
        for b in range(a + 1):
            white += root[a, b] * pull[b]
        for b in range(a + 1):
            row[gaps[b]] += root[a, b] * white


@kernel
def _condition(
    X: Array,
    pairs: Array,
    model: tuple[Array, ...],
    weights: Array,
    normals: Array,
    out: Conditional,
) -> None:
    """Write the filled rows to ``out`` or, if ``out.filled`` is empty, the distances.

    ``pairs`` (2, n_pairs) holds row numbers of X, and then components. The covariances
    are summed only if there are ``weights`` (n_pairs,). ``normals`` has d columns, or
    none.
    """
    means, whiteners, precisions = model
    distances, log_dets, filled, variances, covariances = out
    d = X.shape[1]
    gaps = np.empty(d, np.intp)
    root = np.empty((d, d))
    centered = np.empty(d)
    pull = np.empty(d)
    for p in range(pairs.shape[1]):
        i = pairs[0, p]
        k = pairs[1, p]
        n_gaps = 0
        for j in range(d):
            # Writing every column avoids a branch that could not be predicted.
            missing = np.isnan(X[i, j])
            gaps[n_gaps] = j
            centered[j] = 0.0 if missing else X[i, j] - means[k, j]
            n_gaps += missing
        log_dets[p] = _factor_gaps(precisions[k], gaps, root[:n_gaps])
        _predict_gaps(precisions[k], gaps[:n_gaps], root, normals[p], pull, centered)

        if not len(filled):
            for a in range(d):
                white = 0.0
                for j in range(d):  # Whole rows vectorise better than a triangle.
                    white += whiteners[k, a, j] * centered[j]
                distances[p] += white * white
            continue

        for j in range(d):
            filled[p, j] = X[i, j]
        for a in range(n_gaps):
            filled[p, gaps[a]] = means[k, gaps[a]] + centered[gaps[a]]
            for b in range(a + 1):
                variances[p, gaps[b]] += root[a, b] ** 2
                if len(weights):
                    for c in range(b + 1):
                        term = weights[p] * root[a, b] * root[a, c]
                        covariances[k, gaps[b], gaps[c]] += term


class GappyMixture:
    """A mixture that is ready for rows with NaN."""

    def __init__(self, gaussians: Whitened) -> None:
        self.gaussians = gaussians
        self.precisions = gaussians.whiteners.swapaxes(1, 2) @ gaussians.whiteners

    def blocks(self, X: Array) -> list[slice]:
        """Cut the rows so that the work on each block fits in memory."""
        return blocks(len(X), _BLOCK_VALUES // (self.gaussians.means.size + 1) + 1)

    def distances(self, X: Array) -> tuple[Array, Array]:
        """Return the squared distances, and the log-determinants, of the marginals.

        Both have the shape (n_components, n_rows).
        """
        shape = (len(self.precisions), len(X))
        components, rows = np.indices(shape).reshape(2, -1)
        found = self._condition(X, rows, components, fill=False)
        log_dets = self.gaussians.log_dets[:, None] - found.log_dets.reshape(shape)
        return np.fmin(found.distances, FARTHEST).reshape(shape), log_dets

    def statistics(
        self, X: Array, shares: Array, precisions: Array
    ) -> tuple[Array, Array]:
        """Return the statistics of the filled rows, and the gaps' summed covariance.

        ``shares`` (n_components, n_rows) weighs both. ``precisions`` also weighs the
        first, as a Student-t component needs.

        The results are (n_components, d + 1, d + 1) and (n_components, d, d).
        """
        components, rows = np.nonzero(shares)
        found = self._condition(X, rows, components, weights=shares[components, rows])
        padded = np.insert(found.filled, 0, 1, axis=1)
        weighted = padded.T * (shares * precisions)[components, rows]
        # The pairs are sorted by component, so each component has one slice of them.
        ends = np.searchsorted(components, np.arange(len(shares) + 1))
        parts = map(slice, ends[:-1], ends[1:])
        statistics = np.array([weighted[:, part] @ padded[part] for part in parts])
        return statistics, mirror(found.covariances)

    def posteriors(self, X: Array) -> Iterator[tuple[slice, Array, Array]]:
        """Yield blocks of X (n_rows, d), their log-densities and responsibilities.

        For a block of n rows, those have the shapes (n,) and (n, n_components).
        """
        for block in self.blocks(X):
            distances, log_dets = self.distances(X[block])
            n_known = np.count_nonzero(~np.isnan(X[block]), axis=1)
            joint = -(distances + log_dets + n_known * LOG_2_PI) / 2
            joint += np.log(self.gaussians.weights)[:, None]
            log_density = softmax(joint)
            yield block, log_density, joint.T

    def moments(self, X: Array, labels: Array | None = None) -> tuple[Array, Array]:
        """Return the mean and variance of each entry, given the row and any label.

        Both have the shape of X, (n_rows, d). ``labels`` (n_rows,) names components.
        """
        means = np.empty(X.shape)
        variances = np.empty(X.shape)
        for block, _, proba in self.posteriors(X):
            if labels is not None:
                proba = np.eye(proba.shape[1])[labels[block]]
            rows, components = np.nonzero(proba > _NEGLIGIBLE)
            found = self._condition(X[block], rows, components)
            starts = np.searchsorted(rows, np.arange(len(proba)))
            shares = proba[rows, components, None]
            shares /= np.add.reduceat(shares, starts)[rows]
            # Differences from one component stay accurate under a large offset.
            first = found.filled[starts]
            differences = found.filled - first[rows]
            shifts = np.add.reduceat(shares * differences, starts)
            spreads = found.variances + (differences - shifts[rows]) ** 2
            means[block] = first + shifts
            variances[block] = np.add.reduceat(shares * spreads, starts)
        return means, variances

    def draw(self, X: Array, rng: np.random.Generator) -> Array:
        """Return a copy of X (n_rows, d) with each gap drawn, given its row."""
        drawn = np.empty(X.shape)
        for block, _, proba in self.posteriors(X):
            passed = proba.cumsum(axis=1)[:, :-1] <= rng.random((len(proba), 1))
            normals = rng.standard_normal(drawn[block].shape)
            rows = np.arange(len(proba))
            components = passed.sum(axis=1)  # a draw, by the inverse of the CDF
            found = self._condition(X[block], rows, components, normals=normals)
            drawn[block] = found.filled
        return drawn

    def _condition(
        self,
        X: Array,
        rows: Array,
        components: Array,
        *,
        fill: bool = True,
        weights: Array | None = None,
        normals: Array | None = None,
    ) -> Conditional:
        """Fill the gaps with means or draws or, without ``fill``, measure distances.

        ``rows`` and ``components`` (n_pairs,) pair rows of X with Gaussians.
        ``weights`` (n_pairs,) weigh the summed covariances, and standard ``normals``
        (n_pairs, d) turn means into draws.
        """
        shape = (len(rows) if fill else 0, X.shape[1])
        out = Conditional(
            distances=np.zeros(len(rows)),
            log_dets=np.empty(len(rows)),
            filled=np.empty(shape),
            variances=np.zeros(shape),
            covariances=np.zeros(self.precisions.shape),
        )
        model = self.gaussians.means, self.gaussians.whiteners, self.precisions
        _condition(
            readonly(X),
            np.array([rows, components], np.intp),
            tuple(map(readonly, model)),
            readonly(np.empty(0) if weights is None else weights),
            readonly(np.empty((len(rows), 0)) if normals is None else normals),
            out,
        )
        return out
