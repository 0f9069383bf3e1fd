"""Standardised rows as the search sees them, with any gaps and outliers."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from sklearn_mgmm._gaussian._columns import Columns
from sklearn_mgmm._gaussian._expectation import Expectation, e_step
from sklearn_mgmm._gaussian._missing import fill_gaps, gappy_rows
from sklearn_mgmm._gaussian._prior import Groups
from sklearn_mgmm._gaussian._statistics import Statistics
from sklearn_mgmm._gaussian._tiles import Factors
from sklearn_mgmm._runtime import Array
from sklearn_mgmm._sampling import weighted_sample

# The rows that a table is expected to have in its uniform background. So few, that
# only a gross outlier is more probable there than in a leaf.
_BACKGROUND_ROWS = 0.01
# A sample is taken only if the table is this many times as large.
_LEAST_SAVING = 3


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

    def log_density(self, Z: Array) -> Array:
        """Return the log-density (n_rows,) over the values that each row has."""
        if len(gappy_rows(Z)):
            return self.log_weight - ~np.isnan(Z) @ self.log_widths
        return np.broadcast_to(self.log_weight - self.log_widths.sum(), len(Z))


@dataclass(frozen=True, eq=False)
class Table:
    """Standardised, weighted rows in memory."""

    Z: Array  # (n_rows, d)
    weights: Array  # (n_rows,)
    places: Array  # (n_rows,), each row's number in the table that it came from
    noise: Array  # (d,), the measurement variances
    background: Background
    n_jobs: int | None
    heaviest: float = 1.0  # the most weight that a single row of evidence can have

    @property
    def n_distinct(self) -> int:
        """The number of rows, or 1 if no column varies and only their gaps differ."""
        return len(self.Z) if self.Z.shape[1] else 1

    def take(self, rows: Array) -> "Table":
        """Keep some rows."""
        Z = self.Z.take(rows, axis=0)
        return replace(self, Z=Z, weights=self.weights[rows], places=self.places[rows])

    def sample(self, size: int) -> "Table":
        """Keep ``size`` draws, evenly spread, or all the rows if that saves little."""
        if len(self.Z) <= _LEAST_SAVING * size:
            return self
        rows, repeats = np.unique(
            weighted_sample(self.weights, size), return_counts=True
        )
        # A sample is no more evidence than the whole.
        worth = min(self.weights.sum() / size, 1.0)
        return replace(self.take(rows), weights=worth * repeats)

    def groups(self, statistics: Statistics) -> Groups:
        """Centre the statistics of some groups of these rows."""
        return statistics.centered(self.noise, self.heaviest)

    def completed(
        self, factors: Factors, labels: Array, rng: np.random.Generator
    ) -> Array:
        """Return Z with each gap drawn from its row's leaf, one of ``labels``."""
        if not len(gappy_rows(self.Z)):
            return self.Z
        return fill_gaps(self.Z, labels, factors, rng)[0]

    def e_step(self, factors: Factors, **options: Any) -> Expectation:
        """Pass over all the rows once, with the options of ``_expectation.e_step``."""
        return e_step(
            self.Z, self.weights, self._floors, factors, n_jobs=self.n_jobs, **options
        )

    @cached_property
    def _floors(self) -> Array:
        return self.background.log_density(self.Z)
