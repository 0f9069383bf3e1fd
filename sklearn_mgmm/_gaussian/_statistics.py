"""The sufficient statistics of groups of weighted rows."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from sklearn_mgmm._gaussian._density import statistics_by_label
from sklearn_mgmm._gaussian._moments import from_statistics
from sklearn_mgmm._gaussian._prior import Groups
from sklearn_mgmm._runtime import Array


@dataclass(frozen=True, eq=False)
class Statistics:
    """Sums over the rows of each group. They add across blocks, chunks and merges."""

    moments: Array  # (n_groups, d + 1, d + 1), Σ w·[1, x]ᵀ[1, x]
    squares: Array  # (n_groups,), Σ w²

    @classmethod
    def by_label(cls, Z: Array, weights: Array, labels: Array) -> "Statistics":
        """Sum rows (n_rows, d) for each label up to the greatest of ``labels``."""
        moments = statistics_by_label(Z, labels, weights)
        return cls(moments, np.bincount(labels, weights**2))

    def __len__(self) -> int:
        return len(self.squares)

    def __add__(self, other: "Statistics") -> "Statistics":
        return Statistics(self.moments + other.moments, self.squares + other.squares)

    def take(self, groups: Array) -> "Statistics":
        """Keep some groups."""
        return Statistics(self.moments[groups], self.squares[groups])

    def append(self, other: "Statistics") -> "Statistics":
        """Put further groups after these."""
        moments = np.concatenate([self.moments, other.moments])
        return Statistics(moments, np.append(self.squares, other.squares))

    def pool(self, members: csr_array) -> "Statistics":
        """Add up the groups that each row of ``members`` (n_sums, n_groups) marks."""
        moments = members @ self.moments.reshape(len(self), -1)
        shape = len(moments), *self.moments.shape[1:]
        return Statistics(moments.reshape(shape), members @ self.squares)

    def emptied(self) -> "Statistics":
        """Return as many groups, with no rows."""
        return Statistics(np.zeros(self.moments.shape), np.zeros(len(self)))

    @property
    def weights(self) -> Array:
        """The sum (n_groups,) of each group's sample weights."""
        return self.moments[:, 0, 0]

    def counts(self, heaviest: float = 1.0) -> Array:
        """Return the independent rows (n_groups,) that each group is worth.

        That is Kish's effective size, but a weight of ``heaviest`` is always a row.
        """
        kish = self.weights**2 / (self.squares + np.finfo(float).tiny)
        return np.maximum(self.weights / heaviest, kish)

    def centered(self, noise: Array, heaviest: float = 1.0) -> Groups:
        """Centre the sums, and add the measurement variances (d,).

        Every group must have some weight.
        """
        counts = self.counts(heaviest)
        _, means, covariances = from_statistics(self.moments, noise)
        return Groups(
            weights=self.weights,
            counts=counts,
            dofs=np.maximum(counts - 1, counts / 2),  # positive for part of a row too
            means=means,
            scatters=covariances * counts[:, None, None],
        )
