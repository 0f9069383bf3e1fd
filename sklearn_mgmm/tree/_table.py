"""Standardised rows as the search sees them, with any gaps and outliers."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from sklearn_mgmm._gaussian._categorical import Levels
from sklearn_mgmm._gaussian._columns import FLAG_VARIANCE, Columns
from sklearn_mgmm._gaussian._density import mirror
from sklearn_mgmm._gaussian._expectation import Expectation, e_step
from sklearn_mgmm._gaussian._missing import fill_gaps, gappy_rows
from sklearn_mgmm._gaussian._prior import Groups
from sklearn_mgmm._gaussian._statistics import Statistics
from sklearn_mgmm._gaussian._tiles import Factors
from sklearn_mgmm._labels import group_rows
from sklearn_mgmm._runtime import Array, readonly
from sklearn_mgmm._sampling import weighted_sample
from sklearn_mgmm.tree._gibbs import row_statistics

# The rows that a table is expected to have in its uniform background. So few, that
# only a gross outlier is more probable there than in a leaf.
_BACKGROUND_ROWS = 0.01
# A sample is taken only if the table is this many times as large.
_LEAST_SAVING = 3
# Splits see this many of the levels. At this step, an even flag has a variance of 1.
_N_DUMMIES = 64
_DUMMY_STEP = 2.0


class Background(NamedTuple):
    """A uniform density over a box around the table, which takes the outliers."""

    log_weight: float
    log_widths: Array  # (d,), of the standardised columns
    levels: Levels  # the frequencies in the categorical columns

    @classmethod
    def around(
        cls, columns: Columns, extent: Array, total: float, levels: Levels
    ) -> "Background":
        """Span columns of that extent (n_features,), for ``total`` rows."""
        keep = columns.varying
        # As dense as the peak of a Gaussian whose standard deviation is the extent.
        # That is never within the measurement error, or every row would be an outlier.
        spans = np.maximum(extent, 3 * np.sqrt(columns.variance))
        widths = np.sqrt(2 * np.pi) * spans[keep] / columns.scale[keep]
        return cls(np.log(_BACKGROUND_ROWS / total), np.log(widths), levels)

    def log_density(self, Z: Array) -> Array:
        """Return the log-density (n_rows,) over the values that each row has."""
        values, codes = np.split(Z, [len(self.log_widths)], axis=1)
        if not codes.size and not len(gappy_rows(Z)):  # This takes no memory.
            return np.broadcast_to(self.log_weight - self.log_widths.sum(), len(Z))
        of_levels = self.levels.log_table()[0, codes.astype(np.intp)].sum(axis=1)
        return self.log_weight - ~np.isnan(values) @ self.log_widths + of_levels


@dataclass(frozen=True, eq=False)
class Table:
    """Standardised, weighted rows in memory."""

    Z: Array  # (n_rows, d + n_categorical)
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
        sizes = self.background.levels.sizes
        return statistics.centered(self.noise, sizes, self.heaviest)

    def sums(self, Z: Array, rows: list[Array], weights: list[Array]) -> Statistics:
        """Sum groups of the rows of Z, a completed table, each with its own weights."""
        values = readonly(Z[:, : len(self.noise)])
        groups = list(zip(rows, weights, strict=True))
        lower = [row_statistics(values, *group) for group in groups]
        squares = [shares @ self.weights[members] for members, shares in groups]
        labels = np.arange(len(rows)).repeat([len(members) for members in rows])
        codes = Z[np.concatenate(rows), len(self.noise) :]
        sizes = self.background.levels.sizes
        counts = Levels.tally(sizes, codes, np.concatenate(weights), labels, len(rows))
        return Statistics(mirror(np.array(lower)), np.array(squares), counts.table)

    def by_label(self, Z: Array, labels: Array) -> Statistics:
        """Do as ``sums`` for the rows of each of ``labels`` (n_rows,) that occurs."""
        groups = [rows for rows in group_rows(labels, labels.max() + 1) if len(rows)]
        return self.sums(Z, groups, [self.weights[rows] for rows in groups])

    def embedded(self, Z: Array) -> tuple[Array, Array]:
        """Replace the codes of Z by dummy columns, which a Gaussian sampler can split.

        Return those rows, and their measurement variances.
        """
        levels = self.background.levels
        if not len(levels.sizes):
            return Z, self.noise
        d = len(self.noise)
        chosen = levels.telling(_N_DUMMIES)
        dummies = levels.dummies(Z[:, d:], chosen) - levels.table[:, chosen]
        dummies = _DUMMY_STEP * np.nan_to_num(dummies)
        blur = np.full(len(chosen), FLAG_VARIANCE * _DUMMY_STEP**2)
        return np.hstack([Z[:, :d], dummies]), np.append(self.noise, blur)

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
