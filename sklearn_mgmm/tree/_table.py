"""Standardised rows as the search sees them, with any gaps and outliers."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from sklearn_mgmm._gaussian import _missing
from sklearn_mgmm._gaussian._columns import Columns
from sklearn_mgmm._gaussian._density import Expectation, add_expectations, expectation
from sklearn_mgmm._gaussian._moments import Gaussians
from sklearn_mgmm._runtime import Array

# The rows that a table is expected to have in its uniform background. So few, that
# only a gross outlier is more probable there than in a leaf.
_BACKGROUND_ROWS = 0.01

# Takes the leaves, the measurement variances, and the partners of each leaf.
EStep = Callable[[Gaussians, Array, Array], Expectation]


class Background(NamedTuple):
    """A uniform density over a box around the table, which takes the outliers."""

    log_weight: float
    log_widths: Array  # (d,), of the standardised columns

    @classmethod
    def around(cls, columns: Columns, extent: Array, total: float) -> "Background":
        """Span columns of that extent, for a table of ``total`` rows."""
        keep = columns.varying
        # As dense as the peak of a Gaussian whose standard deviation is the extent.
        widths = np.sqrt(2 * np.pi) * extent[keep] / columns.scale[keep]
        return cls(np.log(_BACKGROUND_ROWS / total), np.log(widths))

    def floors(self, Z: Array) -> Array:
        """Return the log-density at each row, over the values that it has."""
        return self.log_weight - ~np.isnan(Z) @ self.log_widths


class Table(NamedTuple):
    """Standardised, weighted rows."""

    Z: Array  # (n_rows, d)
    weights: Array  # (n_rows,)
    noise: Array  # (d,), the measurement variances
    background: Background
    has_gaps: bool

    @classmethod
    def of(
        cls, Z: Array, weights: Array, noise: Array, background: Background
    ) -> "Table":
        """Make a table, noting if it has gaps."""
        return cls(Z, weights, noise, background, bool(np.isnan(Z.min(initial=0))))

    def take(self, rows: Array, weights: Array) -> "Table":
        """Keep some rows, with new weights."""
        return self._replace(Z=self.Z.take(rows, axis=0), weights=weights)

    def e_step(self, n_jobs: int | None) -> EStep:
        """Return the E-step over these rows."""
        floor = self.background.log_weight - self.background.log_widths.sum()
        if not self.has_gaps:
            return partial(
                expectation, self.Z, self.weights, n_jobs=n_jobs, floor=floor
            )
        gappy = np.isnan(self.Z).any(axis=1)
        whole, rest = ((self.Z[rows], self.weights[rows]) for rows in (~gappy, gappy))
        floors = self.background.floors(rest[0])

        def e_step(leaves: Gaussians, noise: Array, partners: Array) -> Expectation:
            parts = (
                []
                if gappy.all()
                else [expectation(*whole, leaves, noise, partners, n_jobs, floor)]
            )
            return add_expectations(
                [*parts, *_missing.expectations(*rest, floors, leaves, noise, partners)]
            )

        return e_step

    def completed(self, leaves: Gaussians, seed: int) -> Array:
        """Return the rows, with each gap filled by a draw from some leaves."""
        if not self.has_gaps:
            return self.Z
        return _missing.draw_missing(self.Z, leaves, np.random.default_rng(seed))
