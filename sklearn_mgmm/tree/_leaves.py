"""The state of the search: leaves, and the rows that they are being fitted to."""

from dataclasses import dataclass, replace

import numpy as np

from sklearn_mgmm._gaussian import _prior
from sklearn_mgmm._gaussian._density import Whitened, factorize
from sklearn_mgmm._gaussian._expectation import unmarked
from sklearn_mgmm._gaussian._statistics import Statistics
from sklearn_mgmm._gaussian._tiles import Factors
from sklearn_mgmm._runtime import Array
from sklearn_mgmm.tree._table import Table


@dataclass(frozen=True, eq=False)
class Mixture:
    """Leaves, with what the last E-step found of them. None is ever without rows."""

    table: Table
    leaves: Whitened
    dof: float  # The leaves are Student-t with these degrees of freedom, or Gaussian.
    prior: _prior.Prior
    statistics: Statistics
    earlier: Statistics  # the part of them that is from rows no longer held
    near: Array  # (n_tiles, n_leaves), the leaves that each tile of rows needs
    objective: float = -np.inf  # in nats
    outliers: float = 0.0  # the weight of the rows that no leaf explains
    converged: bool = False
    has_paid: bool = False  # whether most of the splits that grew them paid well

    @property
    def n_leaves(self) -> int:
        """The number of leaves."""
        return len(self.statistics)

    def factors(self) -> Factors:
        """Prepare the leaves for an E-step."""
        noise = self.table.noise
        return factorize(self.leaves, np.zeros(len(noise)), noise, self.dof)

    def groups(self) -> _prior.Groups:
        """Centre the statistics."""
        return self.table.groups(self.statistics)

    def on(self, table: Table) -> "Mixture":
        """Move to other rows, or to another order of them."""
        near = unmarked(len(table.Z), self.n_leaves)
        return replace(self, table=table, near=near, objective=-np.inf)

    def take(self, kept: Array) -> "Mixture":
        """Keep the leaves of a mask (n_leaves,), which share the others' weight."""
        leaves = self.leaves.take(kept)
        leaves.weights[:] *= self.leaves.weights.sum() / leaves.weights.sum()
        return replace(
            self,
            leaves=leaves,
            statistics=self.statistics.take(kept),
            earlier=self.earlier.take(kept),
            near=self.near.compress(kept, axis=1),
        )
