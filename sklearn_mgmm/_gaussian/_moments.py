"""Weighted Gaussians, and the sufficient statistics that they are estimated from.

The statistics of some rows are Σ w·[1, x]ᵀ[1, x], of shape (d + 1, d + 1). They hold
the count, the first moments and the second moments, and they add across blocks,
threads, Dask chunks and the children of a tree node.
"""

from typing import NamedTuple

import numpy as np

from sklearn_mgmm._labels import group_rows
from sklearn_mgmm._runtime import Array

# A variance is a difference of sums, so it is known only to this share of them.
ROUNDING = 1e-12


class Gaussians(NamedTuple):
    """The components of a mixture."""

    weights: Array  # (n_components,)
    means: Array  # (n_components, n_features)
    covariances: Array  # (n_components, n_features, n_features)

    def take(self, components: Array | slice) -> "Gaussians":
        """Keep some components."""
        return Gaussians(*(array[components] for array in self))

    def marginal(self, columns: Array) -> "Gaussians":
        """Keep some columns, given as indices."""
        return Gaussians(
            self.weights,
            self.means[:, columns],
            self.covariances[:, columns][:, :, columns],
        )

    def affine(self, matrix: Array, offset: Array) -> "Gaussians":
        """Apply x → matrix @ x + offset: one map, or one for each component.

        ``matrix`` has the shape ([n_components,] n_outputs, n_features), and ``offset``
        broadcasts to (n_components, n_outputs).
        """
        means = (matrix @ self.means[..., None])[..., 0] + offset
        covariances = matrix @ self.covariances @ np.swapaxes(matrix, -1, -2)
        covariances = (covariances + np.swapaxes(covariances, -1, -2)) / 2
        return Gaussians(self.weights, means, covariances)

    def standardize(self, columns: Array, center: Array, scale: Array) -> "Gaussians":
        """Keep some columns, less their ``center`` and over their ``scale``.

        All three arguments have the shape (n_kept,).
        """
        weights, means, covariances = self.marginal(columns)
        centred = Gaussians(weights, means - center, covariances)
        return centred.affine(np.diag(1 / scale), np.zeros(len(scale)))

    def regression(self, inputs: Array, targets: Array) -> tuple[Array, Array]:
        """Return each component's slopes and intercepts of targets on inputs.

        The arguments are indices of columns. The slopes have the shape
        (n_components, n_targets, n_inputs), and the intercepts
        (n_components, n_targets).
        """
        given = self.marginal(inputs)
        cross = self.covariances[:, inputs][:, :, targets]
        # Solving on correlations keeps columns of very different units accurate.
        sd = np.sqrt(np.einsum("kii->ki", given.covariances))[..., None]
        correlations = given.covariances / sd / np.swapaxes(sd, 1, 2)
        slopes = np.swapaxes(np.linalg.solve(correlations, cross / sd) / sd, 1, 2)
        at_mean = np.einsum("kti,ki->kt", slopes, given.means)
        return slopes, self.means[:, targets] - at_mean

    def draw(self, labels: Array, rng: np.random.Generator) -> Array:
        """Draw rows (n, n_features) from the components that ``labels`` (n,) names."""
        rows = np.empty((len(labels), self.means.shape[1]))
        roots = np.linalg.cholesky(self.covariances)
        for k, members in enumerate(group_rows(labels, len(roots))):
            normals = rng.standard_normal((len(members), rows.shape[1]))
            rows[members] = normals @ roots[k].T + self.means[k]
        return rows


def from_statistics(statistics: Array, noise: Array | float) -> Gaussians:
    """Estimate Gaussians from statistics of shape (n_components, d + 1, d + 1).

    ``noise``, the measurement variance of each column, is added to the covariances.
    Every count must be positive.
    """
    counts = statistics[:, 0, 0]
    means = statistics[:, 1:, 0] / counts[:, None]
    covariances = statistics[:, 1:, 1:] / counts[:, None, None]
    # Far from the origin, rounding alone could leave a covariance indefinite.
    rounding = ROUNDING / 100 * covariances.diagonal(axis1=1, axis2=2)
    covariances -= np.einsum("ki,kj->kij", means, means)
    np.einsum("kii->ki", covariances)[:] += np.maximum(noise, rounding)
    return Gaussians(counts / counts.sum(), means, covariances)


def to_statistics(gaussians: Gaussians) -> Array:
    """Return the statistics (n_components, d + 1, d + 1), with weights as counts."""
    counts, means, covariances = gaussians
    rows = np.column_stack([np.ones(len(means)), means])
    statistics = rows[:, :, None] * rows[:, None, :]
    statistics[:, 1:, 1:] += covariances
    return statistics * counts[:, None, None]


def pool(first: Gaussians, second: Gaussians) -> Gaussians:
    """Return the Gaussians that have the moments of each pair of components."""
    weights = first.weights + second.weights
    share = (second.weights / weights)[:, None]
    gap = second.means - first.means
    between = (share * gap)[:, :, None] * ((1 - share) * gap)[:, None, :]
    within = first.covariances + share[..., None] * (
        second.covariances - first.covariances
    )
    covariances = within + (between + np.swapaxes(between, 1, 2)) / 2
    return Gaussians(weights, first.means + share * gap, covariances)
