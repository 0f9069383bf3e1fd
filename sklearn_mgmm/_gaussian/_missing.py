"""Rows with missing values: exact marginals, conditional moments, and the E-step.

A row costs one Cholesky factor of the precision's block at its gaps, so the number of
different patterns does not matter.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import entr, logsumexp

from sklearn_mgmm._gaussian._density import LOG_2_PI, Expectation, whiten
from sklearn_mgmm._gaussian._kernels import cholesky, invert_lower
from sklearn_mgmm._gaussian._moments import Gaussians
from sklearn_mgmm._runtime import Array, blocks, kernel, readonly

# Rows are taken in blocks of this many values and responsibilities.
_BLOCK_VALUES = 2**19
# A component with less than this share of a row does not help to fill it.
_NEGLIGIBLE = 1e-9


class Conditional(NamedTuple):
    """One Gaussian, conditioned on the values that each row has."""

    log_density: Array  # (n_rows,), of those values
    log_det: Array  # (n_rows,), of the covariance of the gaps
    filled: Array  # (n_rows, d)
    variances: Array  # (n_rows, d), 0 where there is a value
    covariance: Array  # (d, d), that of the gaps, weighted and summed over the rows


@kernel
def _condition(
    X: Array,
    mean: Array,
    whitener: Array,
    precision: Array,
    weights: Array,
    normals: Array,
    out: tuple[Array, Array, Array, Array, Array],
) -> None:
    """Fill a ``Conditional``, with squared distances in place of log-densities."""
    distances, log_dets, filled, variances, covariance = out
    d = len(mean)
    gaps, work = np.empty(d, np.intp), np.empty((d, d))
    centered, pull = np.empty(d), np.empty(d)
    for i in range(len(X)):
        m = 0
        for j in range(d):
            missing = np.isnan(X[i, j])
            gaps[m], filled[i, j] = j, X[i, j]
            centered[j] = 0.0 if missing else X[i, j] - mean[j]
            m += missing
        root = work[:m]
        for a in range(m):
            for b in range(a + 1):
                root[a, b] = precision[gaps[a], gaps[b]]
            pull[a] = 0.0
            for j in range(d):
                pull[a] -= precision[gaps[a], j] * centered[j]
        cholesky(root)
        invert_lower(root)  # The covariance of the gaps is now rootᵀ root.
        for a in range(m):
            log_dets[i] += 2 * np.log(root[a, a])
            white = 0.0
            for b in range(a + 1):
                white += root[a, b] * pull[b]
            if len(normals):
                white += normals[i, a]
            for b in range(a + 1):
                centered[gaps[b]] += root[a, b] * white
                variances[i, gaps[b]] += root[a, b] ** 2
                for c in range(a + 1 if len(weights) else 0):
                    covariance[gaps[b], gaps[c]] += weights[i] * root[a, b] * root[a, c]
        for a in range(m):
            filled[i, gaps[a]] = mean[gaps[a]] + centered[gaps[a]]
        for a in range(d):
            white = 0.0
            for j in range(a + 1):
                white += whitener[a, j] * centered[j]
            distances[i] += white * white


class _Components:
    """A mixture, factored once for many rows."""

    def __init__(self, gaussians: Gaussians) -> None:
        self.log_weights, self.means = np.log(gaussians.weights), gaussians.means
        self.whiteners, self.log_dets = whiten(gaussians.covariances)
        self.precisions = self.whiteners.swapaxes(1, 2) @ self.whiteners

    def condition(
        self,
        k: int,
        X: Array,
        weights: Array | None = None,
        normals: Array | None = None,
    ) -> Conditional:
        """Condition component k. With ``normals`` the gaps are drawn, not averaged."""
        n, d = X.shape
        out = (
            np.zeros(n),
            np.zeros(n),
            np.empty((n, d)),
            np.zeros((n, d)),
            np.zeros((d, d)),
        )
        _condition(
            readonly(X),
            readonly(self.means[k]),
            readonly(self.whiteners[k]),
            readonly(self.precisions[k]),
            readonly(np.empty(0) if weights is None else weights),
            readonly(np.empty((0, 0)) if normals is None else normals),
            out,
        )
        known = d - np.isnan(X).sum(axis=1)
        volumes = self.log_dets[k] - out[1] + known * LOG_2_PI
        return Conditional(-(np.fmin(out[0], 1e300) + volumes) / 2, *out[1:])

    def log_joint(self, X: Array) -> Array:
        """Return ln(weight × marginal density), of shape (n_rows, n_components)."""
        densities = [self.condition(k, X).log_density for k in range(len(self.means))]
        return np.transpose(densities) + self.log_weights


def _blocks(X: Array, gaussians: Gaussians) -> list[slice]:
    return blocks(len(X), _BLOCK_VALUES // sum(gaussians.means.shape) + 1)


def _normalize(joint: Array) -> tuple[Array, Array]:
    """Return the log-densities and the responsibilities."""
    proba = np.exp(joint - joint.max(axis=1, keepdims=True))
    return logsumexp(joint, axis=1), proba / proba.sum(axis=1, keepdims=True)


def posteriors(
    X: Array, gaussians: Gaussians, columns: Array | None = None
) -> Iterator[tuple[slice, Array, Array]]:
    """Yield blocks of X (of those columns), log-densities and responsibilities."""
    if len(X):
        components = _Components(
            gaussians if columns is None else gaussians.marginal(columns)
        )
        for block in _blocks(X, gaussians):
            yield block, *_normalize(components.log_joint(X[block]))


def conditional_moments(
    X: Array, gaussians: Gaussians, labels: Array | None = None
) -> tuple[Array, Array]:
    """Return the mean and variance of each entry, given the row and any ``labels``."""
    components = _Components(gaussians)
    means, variances = np.zeros(X.shape), np.zeros(X.shape)
    for block, _, proba in posteriors(X, gaussians):
        mean, variance, total = (
            means[block],
            variances[block],
            np.zeros((len(proba), 1)),
        )
        for k, shares in enumerate(proba.T):
            shares = shares if labels is None else 1.0 * (labels[block] == k)
            rows = np.flatnonzero(shares > _NEGLIGIBLE)
            given, share = components.condition(k, X[block][rows]), shares[rows, None]
            # A running mean keeps the variance accurate under a large offset.
            total[rows] += share
            gap = given.filled - mean[rows]
            mean[rows] += share / total[rows] * gap
            variance[rows] += share * (
                given.variances + gap * (given.filled - mean[rows])
            )
    return means, variances


def draw_missing(X: Array, gaussians: Gaussians, rng: np.random.Generator) -> Array:
    """Return a copy of X whose gaps are drawn from their distribution given the row."""
    components, drawn = _Components(gaussians), np.empty(X.shape)
    for block, _, proba in posteriors(X, gaussians):
        labels = (proba.cumsum(axis=1)[:, :-1] <= rng.random((len(proba), 1))).sum(
            axis=1
        )
        normals = rng.standard_normal(drawn[block].shape)
        for k in np.unique(labels):
            rows = labels == k
            given = components.condition(k, X[block][rows], normals=normals[rows])
            drawn[block][rows] = given.filled
    return drawn


def expectations(
    Z: Array,
    weights: Array,
    floors: Array,
    gaussians: Gaussians,
    noise: Array,
    partners: Array,
) -> Iterator[Expectation]:
    """Run ``_density.expectation`` on blocks of rows with gaps, each with its floor."""
    components, size = _Components(gaussians), Z.shape[1] + 1
    # Only a value that was measured has a measurement error.
    blur = components.precisions.diagonal(axis1=1, axis2=2) * noise / 2
    for block in _blocks(Z, gaussians):
        X, floor, missing = Z[block], floors[block], np.isnan(Z[block])
        density, proba = _normalize(components.log_joint(X) - ~missing @ blur.T)
        inlying = weights[block] * (density >= floor)
        outlying = weights[block] - inlying
        rest, statistics = outlying @ floor, np.zeros((len(blur), size, size))
        likelihood = inlying @ density + rest
        for k, shares in enumerate(proba.T):
            rows = np.flatnonzero((shares > _NEGLIGIBLE) & (inlying > 0))
            share = inlying[rows] * shares[rows]
            given = components.condition(k, X[rows], share)
            padded, gaps = np.insert(given.filled, 0, 1, axis=1), share @ missing[rows]
            statistics[k] = (padded.T * share) @ padded
            statistics[k, 1:, 1:] += given.covariance - np.diag(gaps * noise)
            rest += (share @ given.log_det + gaps.sum() * (LOG_2_PI + 1)) / 2

        surprise, entropies = entr(proba), np.empty(partners.shape)
        for p, other in enumerate(partners.T):
            apart = surprise + surprise[:, other] - entr(proba + proba[:, other])
            entropies[:, p] = inlying @ apart
        falls = -np.log(np.maximum(1 - proba, np.finfo(float).tiny))
        losses = inlying @ (np.minimum(falls, (density - floor)[:, None]) - proba)
        entropy = inlying @ surprise.sum(axis=1)
        yield Expectation(
            likelihood, entropy, rest, outlying.sum(), statistics, entropies, losses
        )
