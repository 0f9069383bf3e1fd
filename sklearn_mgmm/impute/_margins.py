"""A column's own distribution, and the scale on which the mixtures see it."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from sklearn_mgmm._runtime import Array

# Gauss–Hermite quadrature, for a mean under a standard normal.
_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(5)
# Of very many values, those beside this many even normal quantiles are kept.
_N_KNOTS = 2048
# The steps to which values may have been rounded: a day, a second and a microsecond in
# nanoseconds, and decimal places.
_STEPS = np.array([86_400e9, 1e9, *10.0 ** np.arange(3, -7, -1)])


class Margin(NamedTuple):
    """Distinct values of a column, in order. A pickle holds its fields."""

    values: Array  # (n_values,)
    counts: Array  # (n_values,), the rows that each stands for
    is_tied: Array  # (n_values,), whether several rows have that very value
    scores: Array  # (n_values,), increasing, with a mean of 0 and a variance of 1
    step: float  # of which all values are multiples, or 0

    @classmethod
    def of(cls, column: Array, weights: Array, linear_share: float) -> "Margin":
        """Describe a column (n_rows,), which may hold NaN.

        A score is a blend of the value, which keeps linear relations, and of the normal
        quantile of its mid-rank, which tames skew and wild values.
        """
        known = ~np.isnan(column)
        values, places = np.unique(column[known], return_inverse=True)
        counts = np.bincount(places, weights[known])
        if len(values) < 2:
            return cls(values, counts, counts > 0, np.zeros(len(values)), 0.0)
        normal = ndtri(
            ((counts.cumsum() - counts / 2) / counts.sum()).clip(1e-9, 1 - 1e-9)
        )
        linear = (values - values[0]) / (values[-1] - values[0])
        blend = linear_share * _standardize(linear, counts)
        blend += (1 - linear_share) * _standardize(normal, counts)
        kept = np.arange(len(values))
        if (
            len(values) > 2 * _N_KNOTS
        ):  # Both sides of each knot, so ties keep their edges.
            above = np.searchsorted(
                normal, np.linspace(normal[0], normal[-1], _N_KNOTS)
            )
            kept = np.unique(np.clip([above - 1, above], 0, len(values) - 1))
        nearest = np.searchsorted((kept[1:] + kept[:-1]) / 2, np.arange(len(values)))
        return cls(
            values=values[kept],
            counts=np.bincount(nearest, counts),
            is_tied=counts[kept] > np.maximum(np.bincount(nearest, counts) / 2, 1.5),
            scores=_standardize(blend, counts)[kept],
            step=_step(values),
        )

    @property
    def rounding(self) -> float:
        """The variance that tied values hide: step² / 12, on the scores' scale."""
        steps = np.gradient(self.scores) * self.is_tied
        return float(np.average(steps**2, weights=self.counts)) / 12

    def to_scores(self, column: Array) -> Array:
        """Return the scores of values. Those beyond the range count as its ends."""
        return np.interp(column, self.values, self.scores)

    def expectation(self, means: Array, variances: Array) -> Array:
        """Return the mean value (n,) for Gaussian scores of those moments (n,)."""
        scores = means[:, None] + np.sqrt(variances)[:, None] * _NODES
        return np.interp(scores, self.scores, self.values) @ _WEIGHTS / _WEIGHTS.sum()

    def probabilities(self, means: Array, variances: Array) -> Array:
        """Return the chance (n, n_values) that each value's score is the nearest."""
        below = ndtr((self._borders - means[:, None]) / np.sqrt(variances)[:, None])
        return np.diff(below, prepend=0, append=1)

    def from_scores(self, scores: Array) -> Array:
        """Return values that the column could hold, for drawn scores (n,)."""
        nearest = np.searchsorted(self._borders, scores)
        return self._snap(np.interp(scores, self.scores, self.values), nearest)

    def quantiles(self, shares: Array) -> Array:
        """Return values that the column could hold, at shares (n,) of its rows."""
        reached = self.counts.cumsum()
        ranks = shares * reached[-1]
        between = np.interp(ranks, reached - self.counts / 2, self.values)
        return self._snap(between, np.searchsorted(reached[:-1], ranks))

    def rounded(self, values: Array) -> Array:
        """Round values (n,) to the column's step."""
        if self.step >= 1:
            return np.rint(values / self.step) * self.step
        return values.round(round(-np.log10(self.step))) if self.step else values

    @property
    def _borders(self) -> Array:
        return (self.scores[1:] + self.scores[:-1]) / 2

    def _snap(self, between: Array, nearest: Array) -> Array:
        """Keep a value that rows share, such as 0, and round those in between."""
        values = self.rounded(between).clip(self.values[0], self.values[-1])
        return np.where(self.is_tied[nearest], self.values[nearest], values)


def _standardize(values: Array, counts: Array) -> Array:
    centred = values - np.average(values, weights=counts)
    return centred / np.sqrt(np.average(centred**2, weights=counts))


def _step(values: Array) -> float:
    """Return the greatest of ``_STEPS`` that divides distinct values, or 0."""
    for step in _STEPS[np.diff(values).min() > _STEPS / 2]:
        multiples = values / step
        if np.allclose(multiples, np.rint(multiples), rtol=1e-15, atol=1e-6):
            return float(step)
    return 0.0
