"""The sufficient statistics of groups of weighted rows."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from sklearn_mgmm._gaussian._categorical import Levels
from sklearn_mgmm._gaussian._moments import from_statistics
from sklearn_mgmm._gaussian._prior import Groups
from sklearn_mgmm._runtime import Array


@dataclass(frozen=True, eq=False)
class Statistics:
    """Sums over the rows of each group. They add across blocks, chunks and merges."""

    moments: Array  # (n_groups, d + 1, d + 1), Σ w·[1, x]ᵀ[1, x]
    squares: Array  # (n_groups,), Σ w²
    levels: Array  # (n_groups, n_levels), Σ w over the rows that have each level

    def __len__(self) -> int:
        return len(self.squares)

    def __add__(self, other: "Statistics") -> "Statistics":
        return self._map(np.add, other)

    def take(self, groups: Array) -> "Statistics":
        """Keep some groups."""
        return self._map(lambda sums: sums[groups])

    def append(self, other: "Statistics") -> "Statistics":
        """Put further groups after these."""
        return self._map(lambda *both: np.concatenate(both), other)

    def pool(self, members: csr_array) -> "Statistics":
        """Add up the groups that each row of ``members`` (n_sums, n_groups) marks."""

        def add_up(sums: Array) -> Array:
            pooled = members @ sums.reshape(len(self), -1)
            return pooled.reshape(len(pooled), *sums.shape[1:])

        return self._map(add_up)

    def emptied(self) -> "Statistics":
        """Return as many groups, with no rows."""
        return self._map(np.zeros_like)

    def _map(
        self, function: Callable[..., Array], *others: "Statistics"
    ) -> "Statistics":
        fields = (vars(each).values() for each in (self, *others))
        return Statistics(*map(function, *fields))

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

    def centered(self, noise: Array, sizes: Array, heaviest: float = 1.0) -> Groups:
        """Centre the sums, and add the measurement variances (d,).

        ``sizes`` (n_categorical,) counts the levels. Every group must have some weight.
        """
        counts = self.counts(heaviest)
        _, means, covariances = from_statistics(self.moments, noise)
        return Groups(
            weights=self.weights,
            counts=counts,
            dofs=np.maximum(counts - 1, counts / 2),  # positive for part of a row too
            means=means,
            scatters=covariances * counts[:, None, None],
            levels=Levels(sizes, self.levels * (counts / self.weights)[:, None]),
        )
