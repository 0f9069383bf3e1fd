"""What several mixtures on the columns' scores say of the gaps in rows."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtr

from sklearn_mgmm._gaussian._categorical import MISSING, Levels
from sklearn_mgmm._gaussian._density import Whitened, factorize, whiten
from sklearn_mgmm._gaussian._missing import draw_components, fill_gaps, posteriors
from sklearn_mgmm._gaussian._moments import Gaussians
from sklearn_mgmm._gaussian._tiles import Factors
from sklearn_mgmm._runtime import BLOCK_VALUES, Array, blocks, thread_map
from sklearn_mgmm._sampling import Strata
from sklearn_mgmm.impute._margins import Margin

# A leaf with less than this share of a row does not help to fill it.
_NEGLIGIBLE = 1e-6
# A mixture's marginal distribution is tabulated at these distances from each leaf.
_GRID = np.linspace(-4, 4, 17)


class Member(NamedTuple):
    """One mixture. A categorical column that it scores is Gaussian in it."""

    scored: Array  # (d,), the columns
    weights: Array  # (n_leaves,)
    means: Array  # (n_leaves, d)
    covariances: Array  # (n_leaves, d, d)
    probabilities: Array  # (n_leaves, n_levels)

    def factors(self, sizes: Array) -> Factors:
        """Prepare the leaves for the kernels."""
        gaussians = Gaussians(self.weights, self.means, self.covariances)
        return factorize(Whitened.of(gaussians, Levels(sizes, self.probabilities)))

    def determinations(self) -> Array:
        """Return each column's mean square over what the rest of a row leaves of it."""
        precisions = (whiten(self.covariances)[0] ** 2).sum(axis=1)
        squares = self.means**2 + self.covariances.diagonal(axis1=1, axis2=2)
        return (self.weights @ squares) / (self.weights @ (1 / precisions))

    def shares_below(self, i: int, scores: Array) -> Array:
        """Return the distribution function of the i-th scored column at scores (n,)."""
        means = self.means[:, i]
        spreads = np.sqrt(self.covariances[:, i, i])
        knots = np.unique(means + spreads * _GRID[:, None])
        shares = ndtr((knots[:, None] - means) / spreads) @ self.weights
        return np.interp(scores, knots, shares)


class Ensemble(NamedTuple):
    """Margins and mixtures. Rows are the models': measurements, and then codes."""

    margins: list[Margin]  # one for each column
    members: list[Member]
    sizes: Array  # (n_categorical,)

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Ensemble":
        """Undo ``state``."""
        margins = [Margin(**margin) for margin in state["margins"]]
        return cls(
            margins, [Member(**each) for each in state["members"]], state["sizes"]
        )

    def state(self) -> dict[str, Any]:
        """Return plain arrays, for a pickle."""
        return {
            "margins": [margin._asdict() for margin in self.margins],
            "members": [member._asdict() for member in self.members],
            "sizes": self.sizes,
        }

    def values(self, rows: Array) -> Array:
        """Return a copy of the rows with NaN for a missing or an unseen level too."""
        values = rows.astype(float)
        codes = values[:, rows.shape[1] - len(self.sizes) :]
        codes[codes < 0] = np.nan
        return values

    def scores(self, rows: Array, scored: Array) -> Array:
        """Return rows as a member sees them: the scores of some columns, then codes."""
        values = self.values(rows)
        Z = np.empty((len(rows), len(scored) + len(self.sizes)))
        for i, j in enumerate(scored):
            Z[:, i] = self.margins[j].to_scores(values[:, j])
        values[:, scored] = np.nan
        Z[:, len(scored) :] = np.nan_to_num(values[:, self._n_numeric :], nan=MISSING)
        return Z

    def expect(self, rows: Array, n_jobs: int | None) -> Array:
        """Return rows with the mean in each gap, or the likeliest level."""
        d = self._n_numeric
        filled = self._with_constants(rows)
        gappy = np.flatnonzero(np.isnan(filled[:, self._varying]).any(axis=1))
        width = d + self.sizes.sum()
        prepared = [(member, member.factors(self.sizes)) for member in self.members]

        # For a number, a mixture counts the more, the better it explains that column.
        says = np.ones((len(prepared), width))
        for say, member in zip(says, self.members, strict=True):
            numeric = member.scored < d
            say[member.scored[numeric]] = member.determinations()[numeric] ** 2
        says /= says.sum(axis=0)

        def run(block: slice) -> None:
            part = filled[gappy[block]]
            pairs = zip(says, prepared, strict=True)
            mean: Any = sum(say * self._expect(part, *each) for say, each in pairs)
            guesses = np.hstack([mean[:, :d], Levels(self.sizes, mean[:, d:]).modes()])
            filled[gappy[block]] = np.where(
                np.isnan(part) & self._varying, guesses, part
            )

        thread_map(
            run, blocks(len(gappy), min(BLOCK_VALUES // width + 1, 4096)), n_jobs
        )
        return filled

    def draw(
        self, rows: Array, member: Member, rng: np.random.Generator, *, synthetic: bool
    ) -> Array:
        """Return rows with a member's draw in each gap.

        For ``synthetic`` rows the draws are stratified, and each column is carried from
        the member's own marginal distribution to that of the fitted rows.
        """
        filled = self._with_constants(rows)
        gaps = np.isnan(filled) & self._varying
        gappy = gaps.any(axis=1)
        Z = self.scores(filled[gappy], member.scored)
        factors = member.factors(self.sizes)
        # Multiple imputation needs all the variance of independent draws.
        source = Strata(np.zeros(len(Z), np.intp), rng) if synthetic else rng
        leaves = draw_components(Z, factors, source)
        source = Strata(leaves, rng) if synthetic else rng
        Z, _ = fill_gaps(Z, leaves, factors, source)
        drawn = filled[gappy]
        levels = Levels(self.sizes, member.probabilities)
        drawn[:, self._n_numeric :] = levels.draw(leaves, source)
        for i, j in enumerate(member.scored):
            margin = self.margins[j]
            if synthetic:
                drawn[:, j] = margin.quantiles(member.shares_below(i, Z[:, i]))
            else:
                drawn[:, j] = margin.from_scores(Z[:, i])
        filled[gaps] = drawn[gaps[gappy]]
        return filled

    @property
    def _n_numeric(self) -> int:
        return len(self.margins) - len(self.sizes)

    @property
    def _varying(self) -> Array:
        return np.array([len(margin.values) > 1 for margin in self.margins])

    def _with_constants(self, rows: Array) -> Array:
        """Do as ``values``, and fill the columns that had a single value."""
        filled = self.values(rows)
        for column, margin in zip(filled.T, self.margins, strict=True):
            if len(margin.values) == 1:
                column[np.isnan(column)] = margin.values[0]
        return filled

    def _expect(self, rows: Array, member: Member, factors: Factors) -> Array:
        """Return, at the gaps, the means and then the probabilities of the levels."""
        d = self._n_numeric
        Z = self.scores(rows, member.scored)
        found = np.zeros((len(rows), d + self.sizes.sum()))
        for block, proba in posteriors(Z, factors):
            out = found[block]
            out[:, d:] = proba @ member.probabilities
            gaps = np.isnan(Z[block])
            members, leaves = np.nonzero(
                (proba > _NEGLIGIBLE) & gaps.any(axis=1, keepdims=True)
            )
            shares = proba[members, leaves]
            shares /= np.bincount(members, shares)[members]
            means, variances = fill_gaps(Z[block][members], leaves, factors, None)
            for i, j in enumerate(member.scored):
                margin = self.margins[j]
                at = np.flatnonzero(gaps[members, i])
                moments = means[at, i], variances[at, i]
                if j < d:
                    columns, guesses = [j], margin.expectation(*moments)[:, None]
                else:
                    columns = d + margin.values.astype(np.intp)
                    guesses = margin.probabilities(*moments)
                for column, guess in zip(columns, guesses.T, strict=True):
                    out[:, column] = np.bincount(
                        members[at], shares[at] * guess, len(out)
                    )
        return found
