"""Ways to divide the rows among new leaves, for the search to refine.

Each takes rows without gaps, the best leaves so far, and the settings. It returns None
if it has nothing to offer.
"""

from collections.abc import Callable
from math import ceil, isqrt
from typing import Any, NamedTuple

import numpy as np
from scipy.cluster.vq import vq
from sklearn.cluster import kmeans_plusplus

from sklearn_mgmm._gaussian._density import (
    Whitened,
    draw_labels,
    factorize,
    softmax,
    statistics_by_label,
)
from sklearn_mgmm._gaussian._kmeans import lloyd
from sklearn_mgmm._labels import group_rows
from sklearn_mgmm._runtime import Array
from sklearn_mgmm.tree._criteria import component_parameters
from sklearn_mgmm.tree._growth import Growth, Splitter, grow
from sklearn_mgmm.tree._settings import Settings
from sklearn_mgmm.tree._table import Table

# Growth may pass the leaf limit by this share, and at least by this many leaves, so
# that pruning can mend greedy choices.
_OVERGROWTH = 0.5
_SPARE_LEAVES = 4
# k-means and tied EM see a sample of this many rows, or this many for each leaf.
_KMEANS_ROWS = 4096
_KMEANS_ROWS_PER_LEAF = 10
_KMEANS_PASSES = 10
_TIED_PASSES = 20
# Outliers start a leaf for each this many of them.
_ROWS_PER_RARE_LEAF = 6


class Division(NamedTuple):
    """New leaves."""

    statistics: Array  # (n_leaves, d + 1, d + 1)
    squares: Array  # (n_leaves,), the sum of each one's squared sample weights
    groups: Array  # (n_rows,), equal for rows that lie near each other

    @classmethod
    def of(cls, table: Table, labels: Array) -> "Division":
        """Make a leaf of each label that occurs in ``labels`` (n_rows,)."""
        statistics = statistics_by_label(table.Z, labels, table.weights)
        squares = np.bincount(labels, table.weights**2)
        used = statistics[:, 0, 0] > 0
        return cls(statistics=statistics[used], squares=squares[used], groups=labels)


Proposal = Callable[[Table, Whitened, Settings], Division | None]


def extend(table: Table, leaves: Whitened, settings: Settings) -> Division:
    """Grow Wilson's tree below each leaf, for as long as its splits pay."""
    labels = _draw(table, leaves, settings)
    most = settings.most_leaves
    if len(leaves.weights) < most:
        most += ceil(_OVERGROWTH * most)
    crisp = not settings.limit_is_default
    return _grow(table, labels, settings._replace(most_leaves=most), crisp)


def split(table: Table, leaves: Whitened, settings: Settings) -> Division:
    """Split the leaves whether that pays or not, as a later split may then pay."""
    n_leaves = len(leaves.weights)
    most = settings.most_leaves
    size = min(
        max(2 * n_leaves, n_leaves + _SPARE_LEAVES, settings.least_leaves),
        most + max(ceil(_OVERGROWTH * most), _SPARE_LEAVES),
    )
    forced = settings._replace(least_leaves=size, most_leaves=size)
    return _grow(table, _draw(table, leaves, settings), forced, crisp=True)


def fine_kmeans(table: Table, leaves: Whitened, settings: Settings) -> Division | None:
    """Cut the rows into many cells, to find clusters on a grid, or inside others."""
    sample = table.sample(_KMEANS_ROWS)
    n_rows, n_features = sample.Z.shape
    affordable = n_rows // (2 * component_parameters(n_features))
    size = min(2 * isqrt(n_rows), affordable, settings.most_leaves)
    if size <= len(leaves.weights):
        return None
    labels = _kmeans(_whitened(sample), sample.weights, size, settings.seed)
    return _divide(table, sample, labels)


def tree_start(table: Table, _: Whitened, settings: Settings) -> Division:
    """Start a given number of groups from Wilson's tree."""
    sample = _sample(table, settings.most_leaves)
    grown = _grow(sample, np.zeros(len(sample.Z), np.intp), settings, crisp=True)
    return _divide(table, sample, _tied_em(sample, grown.groups))


def restart(table: Table, leaves: Whitened, settings: Settings) -> Division | None:
    """Start as many leaves afresh, from k-means."""
    size = max(len(leaves.weights), settings.least_leaves)
    if size == 1:
        return None
    sample = _sample(table, size)
    labels = _kmeans(sample.Z, sample.weights, size, settings.seed)
    return _divide(table, sample, _tied_em(sample, labels))


def whitened_start(table: Table, _: Whitened, settings: Settings) -> Division:
    """Start a given number from k-means on whitened rows, for long, parallel groups."""
    size = settings.most_leaves
    sample = _sample(table, size)
    labels = _kmeans(_whitened(sample), sample.weights, size, settings.seed)
    return _divide(table, sample, _tied_em(sample, labels))


def _draw(table: Table, leaves: Whitened, settings: Settings) -> Array:
    """Draw a leaf (n_rows,) for each row. Outliers get labels from ``n_leaves``.

    The most probable leaf would cut the tails off, whereas draws stay Gaussian.
    """
    uniforms = np.random.default_rng(settings.seed).random(len(table.Z))
    density, labels = draw_labels(table.Z, factorize(leaves), uniforms, table.n_jobs)
    outliers = np.flatnonzero(density < table.background.floor)
    if len(outliers):
        # They may hold several rare clusters, too small for a split to pay.
        size = np.clip(len(outliers) // _ROWS_PER_RARE_LEAF, 1, _SPARE_LEAVES)
        groups = _kmeans(
            table.Z[outliers], table.weights[outliers], size, settings.seed
        )
        labels[outliers] = len(leaves.weights) + groups
    return labels


def grow_from(
    table: Table, roots: list[Array], settings: Settings, **options: Any
) -> Growth:
    """Grow a tree from each group of row numbers. ``options`` go to ``Splitter``."""
    splitter = Splitter(
        table.Z,
        table.noise,
        settings.sampler,
        settings.criterion,
        seed=settings.seed,
        n_jobs=table.n_jobs,
        **options,
    )
    least = settings.least_leaves
    return grow(splitter, table.weights, roots, least, settings.most_leaves)


def _grow(table: Table, labels: Array, settings: Settings, crisp: bool) -> Division:
    """Grow a tree from the rows of each label. ``labels`` has the shape (n_rows,)."""
    roots = [rows for rows in group_rows(labels, labels.max() + 1) if len(rows)]
    growth = grow_from(table, roots, settings, crisp=crisp, project=True)
    squares = [leaf.weights @ table.weights[leaf.rows] for leaf in growth.leaves]
    return Division(
        statistics=growth.statistics, squares=np.array(squares), groups=growth.groups
    )


def _sample(table: Table, n_leaves: int) -> Table:
    """Return enough rows to start that many leaves from."""
    return table.sample(max(_KMEANS_ROWS, _KMEANS_ROWS_PER_LEAF * n_leaves))


def _divide(table: Table, sample: Table, labels: Array) -> Division:
    """Make leaves from the labels of a sample, and group all rows by their means.

    ``labels`` has the shape (n_sampled,).
    """
    division = Division.of(sample, labels)
    means = division.statistics[:, 0, 1:] / division.statistics[:, 0, :1]
    return division._replace(groups=vq(table.Z, means)[0])


def _whitened(table: Table) -> Array:
    """Return the rows (n_rows, d) on their principal axes, each of unit variance."""
    covariance = np.cov(table.Z.T, bias=True) + np.diag(table.noise)
    values, axes = np.linalg.eigh(covariance)
    return table.Z @ (axes / np.sqrt(np.maximum(values, 1e-12 * values[-1])))


def _kmeans(points: Array, weights: Array, size: int, seed: int) -> Array:
    """Label points (n_points, d) by a few passes of k-means, from k-means++."""
    size = min(size, len(points))
    centers, _ = kmeans_plusplus(points, size, sample_weight=weights, random_state=seed)
    return lloyd(points, weights, centers, _KMEANS_PASSES).labels


def _tied_em(table: Table, labels: Array) -> Array:
    """Improve labels (n_rows,) by EM with one covariance, which is cheap and steady."""
    Z = table.Z
    scatter = (Z.T * table.weights) @ Z + np.diag(table.noise * table.weights.sum())
    scatter += 1e-9 * np.diag(scatter.diagonal())  # more than it loses to rounding
    shares = (labels == np.unique(labels)[:, None]) * table.weights
    for _ in range(_TIED_PASSES):
        counts = shares.sum(axis=1)
        means = shares @ Z / counts[:, None]
        covariance = (scatter - (means.T * counts) @ means) / counts.sum()
        slopes = np.linalg.solve(covariance, means.T).T
        logits = slopes @ Z.T
        logits += (np.log(counts) - (slopes * means).sum(axis=1) / 2)[:, None]
        found = logits.argmax(axis=0)
        if np.array_equal(found, labels) or len(np.unique(found)) < len(means):
            break
        labels = found
        softmax(logits)
        shares = logits * table.weights
    return labels
