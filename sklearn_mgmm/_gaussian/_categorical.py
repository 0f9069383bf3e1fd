"""Independent categorical distributions, by which a leaf's Gaussian is multiplied.

The levels of all the categorical columns are numbered in one sequence. A row holds its
measurements, and then the number of its level in each such column, or one of two codes.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import gammaln

from sklearn_mgmm._runtime import Array
from sklearn_mgmm._sampling import Random

# As indices, these find the last two columns of ``log_table``.
MISSING, UNSEEN = -1, -2
# An unseen level favours no component, and is rarer than any that a fit could show.
_LOG_UNSEEN = -20.0
# The values tried for the rows that a column's prior is worth.
_STRENGTHS = 2.0 ** np.arange(-3, 14)


class Levels(NamedTuple):
    """A number for each level in each group of rows: a count or a probability."""

    sizes: Array  # (n_columns,), the number of levels of each column, at least 1
    table: Array  # (n_groups, n_levels)

    @classmethod
    def none(cls, n_groups: int) -> "Levels":
        """Describe groups that have no categorical columns."""
        return cls(np.empty(0, np.intp), np.empty((n_groups, 0)))

    @classmethod
    def tally(
        cls,
        sizes: Array,
        codes: Array,
        weights: Array,
        labels: Array,
        n_labels: int = 1,
    ) -> "Levels":
        """Sum the weights (n_rows,) of each label's codes (n_rows, n_columns)."""
        shape = n_labels, sizes.sum() + 2
        cells = labels[:, None] * shape[1] + codes.astype(np.intp) % shape[1]
        sums = np.bincount(cells.ravel(), weights.repeat(len(sizes)), np.prod(shape))
        return cls(sizes, sums.reshape(shape)[:, :-2].astype(float))

    @property
    def starts(self) -> Array:
        """The first level (n_columns,) of each column."""
        return np.cumsum(self.sizes) - self.sizes

    @property
    def columns(self) -> Array:
        """The column (n_levels,) of each level."""
        return np.arange(len(self.sizes)).repeat(self.sizes)

    def telling(self, most: int) -> Array:
        """Return the levels whose dummies vary most, given one row of frequencies."""
        (spreads,) = self.table * (1 - self.table)
        spreads[self.starts[self.sizes <= 2]] = 0  # Any other level tells as much.
        return np.argsort(-spreads, kind="stable")[
            : min(most, np.count_nonzero(spreads))
        ]

    def dummies(self, codes: Array, levels: Array) -> Array:
        """Turn codes (n, n_columns) into 0, 1 or NaN (n, n_chosen) for some levels."""
        own = codes[:, self.columns[levels]]
        return np.where(own == MISSING, np.nan, own == levels)

    def holding(self, table: Array) -> "Levels":
        """Return other numbers (n, n_levels) for the same columns."""
        return Levels(self.sizes, table)

    def take(self, groups: Array | slice) -> "Levels":
        """Keep some groups."""
        return self.holding(self.table[groups])

    def split(self) -> list[Array]:
        """Return each column's part (n_groups, size) of the table."""
        return np.split(self.table, np.cumsum(self.sizes), axis=1)[:-1]

    def totals(self) -> Array:
        """Return the sum (n_groups, n_columns) over each column's levels."""
        return np.add.reduceat(self.table, self.starts, axis=1)

    def normalized(self) -> "Levels":
        """Turn positive counts into probabilities."""
        return self.holding(self.table / self.totals().repeat(self.sizes, axis=1))

    def posterior(self, prior: "Levels") -> "Levels":
        """Turn counts into their expected probabilities, given pseudo-counts."""
        return self.holding(self.table + prior.table).normalized()

    def log_table(self) -> Array:
        """Return the log-probabilities (n_groups, n_levels + 2) of all the codes."""
        logs = np.zeros((len(self.table), self.table.shape[1] + 2))
        logs[:, :UNSEEN] = np.log(self.table)
        logs[:, UNSEEN] = _LOG_UNSEEN
        return logs

    def modes(self) -> Array:
        """Return each group's likeliest level, of shape (n_groups, n_columns)."""
        modes = np.empty((len(self.table), len(self.sizes)), np.intp)
        for j, part in enumerate(self.split()):
            modes[:, j] = part.argmax(axis=1)
        return modes + self.starts

    def draw(self, groups: Array, rng: Random) -> Array:
        """Draw levels (n, n_columns) from the probabilities of ``groups`` (n,)."""
        # The probabilities of each column add up to 1, so one search serves them all.
        n_columns = len(self.sizes)
        places = groups[:, None] * n_columns + np.arange(n_columns)
        found = np.searchsorted(self.table.cumsum(), places + rng.random(places.shape))
        found -= groups[:, None] * self.table.shape[1]
        return found.clip(self.starts, self.starts + self.sizes - 1)


def learn_prior(counts: Levels) -> Levels:
    """Return the pseudo-counts (1, n_levels) of a Dirichlet prior for some groups.

    They follow each column's frequencies, at the strength that has most evidence. So a
    column in which the groups are alike is shared by them, and costs them nothing.
    """
    if not len(counts.sizes):
        return Levels.none(1)
    frequencies = counts.holding(counts.table.sum(axis=0, keepdims=True) + 0.5)
    table = frequencies.normalized().table
    evidence = [
        log_evidence(counts, counts.holding(strength * table)).sum(axis=0)
        for strength in _STRENGTHS
    ]
    best = _STRENGTHS[np.argmax(evidence, axis=0)]
    return counts.holding(table * best.repeat(counts.sizes))


def log_evidence(counts: Levels, prior: Levels) -> Array:
    """Return the log marginal likelihoods (n_groups, n_columns) under a prior."""
    of_levels = counts.holding(
        gammaln(counts.table + prior.table) - gammaln(prior.table)
    )
    strengths = prior.totals()
    return (
        of_levels.totals() - gammaln(counts.totals() + strengths) + gammaln(strengths)
    )
