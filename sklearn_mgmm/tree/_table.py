"""Standardised rows as the search sees them, with any gaps and outliers."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from sklearn_mgmm._gaussian._columns import Columns
from sklearn_mgmm._gaussian._dense import dense_expectation
from sklearn_mgmm._gaussian._density import (
    Expectation,
    Whitened,
    add_expectations,
    expectation,
)
from sklearn_mgmm._gaussian._missing import GappyMixture, gappy_rows
from sklearn_mgmm._runtime import Array
from sklearn_mgmm._sampling import weighted_sample

# The rows that a table is expected to have in its uniform background. So few, that
# only a gross outlier is more probable there than in a leaf.
_BACKGROUND_ROWS = 0.01


class Query(NamedTuple):
    """What an E-step is asked for. ``dense_expectation`` describes the fields."""

    leaves: Whitened
    noise: Array
    partners: Array
    dof: float
    moments: bool = False


class RowSource(Protocol):
    """Rows in memory or on Dask. EM needs only their sufficient statistics."""

    def e_step(self, query: Query) -> Expectation:
        """Pass over all the rows once."""


class Background(NamedTuple):
    """A uniform density over a box around the table, which takes the outliers."""

    log_weight: float
    log_widths: Array  # (d,), of the standardised columns

    @classmethod
    def around(cls, columns: Columns, extent: Array, total: float) -> "Background":
        """Span columns of that extent (n_features,), for ``total`` rows."""
        keep = columns.varying
        # As dense as the peak of a Gaussian whose standard deviation is the extent.
        # That is never within the measurement error, or every row would be an outlier.
        spans = np.maximum(extent, 3 * np.sqrt(columns.variance))
        widths = np.sqrt(2 * np.pi) * spans[keep] / columns.scale[keep]
        return cls(np.log(_BACKGROUND_ROWS / total), np.log(widths))

    @property
    def floor(self) -> float:
        """The log-density at a row without gaps."""
        return self.log_weight - self.log_widths.sum()


@dataclass(frozen=True, eq=False)
class Table:
    """Standardised, weighted rows in memory."""

    Z: Array  # (n_rows, d)
    weights: Array  # (n_rows,)
    noise: Array  # (d,), the measurement variances
    background: Background
    n_jobs: int | None

    @property
    def n_distinct(self) -> int:
        """The number of rows, or 1 if no column varies and only their gaps differ."""
        return len(self.Z) if self.Z.shape[1] else 1

    @cached_property
    def gappy(self) -> Array:
        """The numbers of the rows that hold NaN."""
        return gappy_rows(self.Z)

    def take(self, rows: Array) -> "Table":
        """Keep some rows."""
        return replace(self, Z=self.Z.take(rows, axis=0), weights=self.weights[rows])

    def sample(self, size: int) -> "Table":
        """Keep ``size`` draws, evenly spread, or all the rows if there are no more."""
        if len(self.Z) <= size:
            return self
        rows, repeats = np.unique(
            weighted_sample(self.weights, size), return_counts=True
        )
        # A sample is no more evidence than the whole.
        worth = min(self.weights.sum() / size, 1.0)
        return replace(self.take(rows), weights=worth * repeats)

    def completed(self, leaves: Whitened, rng: np.random.Generator) -> "Table":
        """Fill each gap by a draw from some leaves."""
        if not len(self.gappy):
            return self
        Z = self.Z.copy()
        Z[self.gappy] = GappyMixture(leaves).draw(Z[self.gappy], rng)
        return replace(self, Z=Z)

    def e_step(self, query: Query) -> Expectation:
        """Pass over all the rows once."""
        if 0 < len(self.gappy) < len(self.Z):
            return add_expectations([part.e_step(query) for part in self._parts])
        leaves, noise, partners, dof, moments = query
        if not len(self.gappy) and np.isinf(dof):
            floor = self.background.floor
            return expectation(
                self.Z, self.weights, leaves, noise, partners, self.n_jobs, floor
            )
        return dense_expectation(
            self.Z,
            self.weights,
            self._floors,
            leaves,
            noise,
            partners,
            has_gaps=len(self.gappy) > 0,
            dof=dof,
            moments=moments,
            n_jobs=self.n_jobs,
        )

    @cached_property
    def _parts(self) -> tuple["Table", "Table"]:
        """The whole rows, which are quicker, and the others."""
        whole = np.delete(np.arange(len(self.Z)), self.gappy)
        return self.take(whole), self.take(self.gappy)

    @cached_property
    def _floors(self) -> Array:
        """The background's log-density (n_rows,), over the values that a row has."""
        floors = np.full(len(self.Z), self.background.floor)
        floors[self.gappy] += np.isnan(self.Z[self.gappy]) @ self.background.log_widths
        return floors
