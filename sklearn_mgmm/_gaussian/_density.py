"""Densities, labels and E-steps of a mixture, in blocks of rows and on threads."""

from math import prod
from typing import NamedTuple

import numpy as np

from sklearn_mgmm._gaussian import _kernels
from sklearn_mgmm._gaussian._kernels import Factors
from sklearn_mgmm._gaussian._moments import Gaussians
from sklearn_mgmm._runtime import Array, blocks, readonly, thread_map
from sklearn_mgmm._simd import NEGLIGIBLE

# An E-step skips a component whose responsibility is below exp(-9).
EM_CUTOFF = 9.0
# A product of two probabilities of exp(-46) is above the slow subnormal numbers.
_LEAST_LOG = -46.0
LOG_2_PI = float(np.log(2 * np.pi))


class Expectation(NamedTuple):
    """The additive result of an E-step."""

    log_likelihood: float
    entropy: float  # of the labels
    outliers: float  # the weight of the rows that are left out of the statistics
    statistics: Array  # (n_components, d + 1, d + 1)
    squares: Array  # (n_components,), each one's share of the squared weights
    entropies: Array  # (n_components, n_partners)
    losses: Array  # (n_components,), of log-likelihood, if each alone were deleted


def softmax(logits: Array) -> Array:
    """Turn logits (n_components, n) into probabilities, in place.

    Return the log-normalisers (n,). SciPy's softmax would allocate, and would pass
    through slow subnormal numbers.
    """
    peaks = logits.max(axis=0)
    logits -= peaks
    np.exp(np.maximum(logits, _LEAST_LOG, out=logits), out=logits)
    totals = logits.sum(axis=0)
    logits /= totals
    return peaks + np.log(totals)


def whiten(covariances: Array) -> tuple[Array, Array]:
    """Return the inverse Cholesky factors (..., d, d) and log-determinants (...)."""
    size = covariances.shape[-1]
    inverses = np.array(covariances, float, order="C")
    stacked = inverses.reshape(prod(inverses.shape[:-2]), size, size)
    return inverses, _kernels.whiten(stacked).reshape(inverses.shape[:-2])


class Whitened(NamedTuple):
    """Gaussians with their covariances factored, which is the costly part."""

    weights: Array  # (n_components,)
    means: Array  # (n_components, d)
    covariances: Array  # (n_components, d, d)
    whiteners: Array  # (n_components, d, d), the inverse Cholesky factors
    log_dets: Array  # (n_components,)

    @classmethod
    def of(cls, gaussians: Gaussians) -> "Whitened":
        """Factor the covariances."""
        return cls(*gaussians, *whiten(gaussians.covariances))

    @property
    def gaussians(self) -> Gaussians:
        """The same without the factors."""
        return Gaussians(self.weights, self.means, self.covariances)

    def take(self, components: Array) -> "Whitened":
        """Keep some components."""
        return Whitened(*(array[components] for array in self))


def factorize(
    gaussians: Whitened, center: Array | None = None, noise: Array | None = None
) -> Factors:
    """Prepare a mixture for the kernels.

    With ``noise``, each log-density is averaged over measurement errors of those
    variances. That is what EM raises when it adds them to the covariances, and it
    takes away the reward for collapsing onto one level of a quantised column.

    ``center`` and ``noise`` have the shape (d,). The default centre is the mean of the
    heaviest component.
    """
    weights, means, covariances, inverse, log_dets = gaussians
    if center is None:
        center = means[np.argmax(weights)]
    means = means - center
    peaks = np.log(weights) - 0.5 * (log_dets + means.shape[1] * LOG_2_PI)
    if noise is not None:
        peaks -= 0.5 * (inverse**2 @ noise).sum(axis=1)
    whiteners = np.concatenate([-inverse @ means[..., None], inverse], axis=2)
    return Factors(
        center=np.array(center, float),
        peaks=peaks,
        whiteners=whiteners,
        means=means.T.copy(),
        spreads=np.sqrt(covariances.diagonal(axis1=1, axis2=2).T, order="C"),
    )


def _tasks(X: Array, n_components: int) -> list[slice]:
    """Cut rows into at most 32 tasks, or more where one would outlast a Ctrl-C."""
    work = n_components * (X.shape[1] + 2) ** 2  # for each row
    # A thread gains nothing on a task of under a millisecond.
    shortest = min(max(2**24 // work, 2048), 2**14)
    size = max(shortest, min(len(X) // 32, 2**31 // work, 2**17))
    return blocks(len(X), size - size % _kernels.TILE)


def _block(rows: Array, columns: Array | None) -> Array:
    """Return some columns of the rows, or all of them, as the kernels take them."""
    whole = columns is None or len(columns) == rows.shape[1]
    return readonly(rows if whole else rows[:, columns])


def classify(
    X: Array,
    factors: Factors,
    n_jobs: int | None,
    columns: Array | None = None,
    order: Array | None = None,
) -> Array:
    """Return the most probable component (n_rows,) of each row.

    Parameters
    ----------
    X : ndarray of shape (n_rows, n_features)
        The rows.
    factors : Factors
        The mixture, over d columns.
    n_jobs : int or None
        The number of threads.
    columns : ndarray of shape (d,), optional
        Those columns of X, in increasing order. By default they are all.
    order : ndarray of shape (n_rows,), optional
        A permutation that brings similar rows together. It changes only the speed.
    """
    labels = np.empty(len(X), np.intp)

    def run(task: slice) -> None:
        places = task if order is None else order[task]
        rows = X[task] if order is None else X.take(order[task], axis=0)
        out = np.empty(len(rows), np.intp)
        _kernels.classify(_block(rows, columns), factors, out)
        labels[places] = out

    thread_map(run, _tasks(X, len(factors.peaks)), n_jobs)
    return labels


def posterior(
    X: Array,
    factors: Factors,
    n_jobs: int | None,
    columns: Array | None = None,
    *,
    proba: bool,
) -> tuple[Array, Array]:
    """Return the log-densities of rows, and their responsibilities if wanted.

    Parameters
    ----------
    X : ndarray of shape (n_rows, n_features)
        The rows.
    factors, n_jobs, columns
        As for ``classify``.
    proba : bool
        Whether the responsibilities are wanted.

    Returns
    -------
    log_density : ndarray of shape (n_rows,)
        Under the whole mixture.
    responsibilities : ndarray of shape (n_rows, n_components)
        It has no rows unless ``proba``.
    """
    n_components = len(factors.peaks)
    log_density = np.empty(len(X))
    table = np.zeros((len(X) if proba else 0, n_components))

    def run(task: slice) -> None:
        rows = _block(X[task], columns)
        _kernels.posterior(
            rows, factors, NEGLIGIBLE, log_density[task], table[task], np.empty(0)
        )

    thread_map(run, _tasks(X, n_components), n_jobs)
    return log_density, table


def draw_labels(
    X: Array, factors: Factors, uniforms: Array, n_jobs: int | None
) -> tuple[Array, Array]:
    """Return the log-densities, and a component drawn from each row's posterior.

    Parameters
    ----------
    X : ndarray of shape (n_rows, d)
        The rows.
    factors : Factors
        The mixture.
    uniforms : ndarray of shape (n_rows,)
        A random number in [0, 1) for each draw.
    n_jobs : int or None
        The number of threads.

    Returns
    -------
    log_density, labels : ndarray of shape (n_rows,)
        The density leaves out the components that ``EM_CUTOFF`` skips.
    """
    log_density = np.empty(len(X))
    draws = uniforms.copy()
    no_table = np.empty((0, 0))

    def run(task: slice) -> None:
        _kernels.posterior(
            readonly(X[task]),
            factors,
            EM_CUTOFF,
            log_density[task],
            no_table,
            draws[task],
        )

    thread_map(run, _tasks(X, len(factors.peaks)), n_jobs)
    return log_density, draws.astype(np.intp)


def expectation(
    Z: Array,
    weights: Array,
    gaussians: Whitened,
    noise: Array,
    partners: Array,
    n_jobs: int | None,
    floor: float = -1e300,
) -> Expectation:
    """Run one E-step on standardised rows.

    Parameters
    ----------
    Z : ndarray of shape (n_rows, d)
        The rows, without gaps.
    weights : ndarray of shape (n_rows,)
        Their weights.
    gaussians : Whitened
        The mixture.
    noise : ndarray of shape (d,)
        The measurement variances; see ``factorize``.
    partners : ndarray of shape (n_components, n_partners)
        For each component, those against which the entropy of the labels is wanted. If
        it has no columns, the losses are not measured either.
    n_jobs : int or None
        The number of threads.
    floor : float
        A row whose log-density is below this is an outlier, and scores ``floor``.
    """
    n_components = len(gaussians.weights)
    size = Z.shape[1] + 1
    factors = factorize(gaussians, np.zeros(size - 1), noise)
    partners = readonly(partners, np.intp)

    def run(task: slice) -> Expectation:
        statistics = np.zeros((n_components, size, size))
        squares = np.zeros(n_components)
        overlaps = np.zeros((n_components, partners.shape[1] + 1))
        rows = readonly(Z[task])
        counts = readonly(weights[task])
        total, entropy, outliers = _kernels.expectation(
            rows,
            counts,
            factors,
            EM_CUTOFF,
            floor,
            partners,
            statistics,
            squares,
            overlaps,
        )
        return Expectation(
            log_likelihood=total + outliers * floor,
            entropy=entropy,
            outliers=outliers,
            statistics=statistics,
            squares=squares,
            entropies=overlaps[:, :-1],
            losses=overlaps[:, -1],
        )

    result = add_expectations(thread_map(run, _tasks(Z, n_components), n_jobs))
    return result._replace(statistics=mirror(result.statistics))


def add_expectations(parts: list[Expectation]) -> Expectation:
    """Add up the E-steps of separate rows, in order."""
    if len(parts) == 1:
        return parts[0]
    return Expectation._make(sum(field) for field in zip(*parts, strict=True))


def log_densities(
    X: Array,
    gaussians: Gaussians,
    out: Array,
    n_jobs: int | None,
    noise: Array | None = None,
) -> None:
    """Write each component's log-density of each row, without its weight.

    Parameters
    ----------
    X : ndarray of shape (n_rows, d)
        The rows.
    gaussians : Gaussians
        The components.
    out : ndarray of shape (n_components, n_rows)
        It is overwritten, and may be float32.
    n_jobs : int or None
        The number of threads.
    noise : ndarray of shape (d,), optional
        The measurement variances; see ``factorize``.
    """
    unweighted = Whitened.of(gaussians._replace(weights=np.ones(len(out))))
    factors = factorize(unweighted, noise=noise)

    def run(task: slice) -> None:
        # The least value is finite in float32 too.
        _kernels.dense_log_densities(readonly(X[task]), factors, out, task.start, -1e30)

    thread_map(run, _tasks(X, len(out)), n_jobs)


def squared_distances(X: Array, gaussians: Whitened) -> Array:
    """Return the squared Mahalanobis distances (n_components, n) of rows X (n, d)."""
    factors = factorize(gaussians)
    factors.peaks[:] = 0  # A log-density is then minus half the squared distance.
    out = np.empty((len(gaussians.weights), len(X)))
    _kernels.dense_log_densities(readonly(X), factors, out, 0, -np.inf)
    return np.multiply(out, -2, out=out)


def weighted_statistics(Z: Array, weights: Array, n_jobs: int | None) -> Array:
    """Return the statistics (n_groups, d + 1, d + 1) of the rows Z (n_rows, d).

    ``weights`` (n_groups, n_rows) holds the weight of each row in each group.
    """
    weights = readonly(weights, weights.dtype)
    size = Z.shape[1] + 1

    def run(task: slice) -> Array:
        statistics = np.zeros((len(weights), size, size))
        _kernels.dense_statistics(readonly(Z[task]), weights, task.start, statistics)
        return statistics

    return mirror(np.sum(thread_map(run, _tasks(Z, len(weights)), n_jobs), axis=0))


def statistics_by_label(X: Array, labels: Array, weights: Array | None = None) -> Array:
    """Return the statistics (n_labels, d + 1, d + 1) of the rows of each label.

    X has the shape (n_rows, d), and ``labels`` and ``weights`` (n_rows,).
    """
    size = X.shape[1] + 1
    statistics = np.zeros((labels.max() + 1, size, size))
    if weights is None:
        weights = np.broadcast_to(1.0, len(X))
    for rows in blocks(len(X), 2**14):
        _kernels.add_by_label(
            readonly(X[rows]),
            readonly(labels[rows], np.intp),
            readonly(weights[rows]),
            statistics,
        )
    return mirror(statistics)


def mirror(lower: Array) -> Array:
    """Complete symmetric matrices (..., n, n) from their lower triangles."""
    size = lower.shape[-1]
    return np.where(np.tri(size, dtype=bool), lower, lower.swapaxes(-1, -2))
