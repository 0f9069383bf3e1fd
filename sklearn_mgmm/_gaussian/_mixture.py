"""What some Gaussians say of rows: labels, densities and regressions."""

from functools import cached_property

import numpy as np

from sklearn_mgmm._gaussian._categorical import MISSING, Levels
from sklearn_mgmm._gaussian._density import (
    Whitened,
    classify,
    factorize,
    posterior,
)
from sklearn_mgmm._gaussian._missing import (
    conditional_moments,
    draw_components,
    fill_gaps,
    gappy_rows,
    posteriors,
)
from sklearn_mgmm._gaussian._moments import ROUNDING, Gaussians
from sklearn_mgmm._gaussian._tiles import Factors
from sklearn_mgmm._runtime import BLOCK_VALUES, Array, blocks

# The most probabilities that one call returns: 16 GiB of them.
MAX_PROBABILITIES = 2**31


def check_probabilities(n_rows: int, n_labels: int) -> None:
    """Refuse a table of probabilities that is past the limit."""
    if n_rows * n_labels > MAX_PROBABILITIES:
        raise ValueError(
            f"{n_rows:,} rows by {n_labels:,} labels is past the limit of "
            f"{MAX_PROBABILITIES:,} probabilities. Pass fewer rows at a time."
        )


class FlatMixture:
    """Gaussians in the units of the columns, factored once. Rows may have NaN.

    Parameters
    ----------
    gaussians : Gaussians
        The components, over all the columns.
    constant : ndarray of bool, of shape (n_features,)
        The columns in which the fit saw one value. They are ignored.
    levels : Levels, optional
        The components' probabilities in categorical columns. Their codes then follow
        the n_features measurements of every row.
    """

    def __init__(
        self, gaussians: Gaussians, constant: Array, levels: Levels | None = None
    ) -> None:
        self.gaussians = gaussians
        self.constant = constant
        self.varying = np.flatnonzero(~constant)
        self._whitened = Whitened.of(gaussians.marginal(self.varying), levels)
        self.levels = self._whitened.levels
        self._used = np.append(
            self.varying, len(constant) + np.arange(len(self.levels.sizes))
        )

    @cached_property
    def _factors(self) -> Factors:
        return factorize(self._whitened)

    def labels(self, X: Array, n_jobs: int | None, order: Array | None = None) -> Array:
        """Return each row's likeliest component. ``order`` changes only the speed.

        X is (n_rows, n_features), and ``order`` and the result are (n_rows,).
        """
        return classify(X, self._factors, n_jobs, self._used, order)

    def proba(self, X: Array, n_jobs: int | None) -> Array:
        """Return the responsibilities, of shape (n_rows, n_components)."""
        check_probabilities(len(X), len(self.gaussians.weights))
        return posterior(X, self._factors, n_jobs, self._used, proba=True)[1]

    def log_density(self, X: Array, n_jobs: int | None) -> Array:
        """Return the log-density (n_rows,) of the values that each row has."""
        return posterior(X, self._factors, n_jobs, self._used, proba=False)[0]

    def impute(self, X: Array, rng: np.random.Generator | None) -> Array:
        """Fill the gaps with their conditional means or, given ``rng``, with a draw.

        The result is a copy of X, of shape (n_rows, n_features).
        """
        d = len(self.constant)
        filled = np.array(X, float)
        np.copyto(
            filled[:, :d],
            self.gaussians.means[0],
            where=np.isnan(X[:, :d]) & self.constant,
        )
        gaps = np.isnan(filled)
        gaps[:, d:] = X[:, d:] == MISSING
        places = np.ix_(gaps.any(axis=1), self._used)
        rows = filled[places]
        if rng is None:
            guesses, _ = conditional_moments(rows, self._factors)
            for block, proba in (
                posteriors(rows, self._factors) if len(self.levels.sizes) else ()
            ):
                blend = self.levels.holding(proba @ self.levels.table)
                guesses[block, len(self.varying) :] = blend.modes()
        else:
            components = draw_components(rows, self._factors, rng)
            guesses, _ = fill_gaps(rows, components, self._factors, rng)
            guesses[:, len(self.varying) :] = self.levels.draw(components, rng)
        filled[places] = np.where(gaps[places], guesses, rows)
        return filled

    def draw(self, components: Array, rng: np.random.Generator) -> Array:
        """Draw a row from each of ``components`` (n,)."""
        X = self.gaussians.means[components]
        X[:, self.varying] = self.gaussians.marginal(self.varying).draw(components, rng)
        return np.hstack([X, self.levels.draw(components, rng)])

    def regress(
        self, X: Array, n_targets: int, labels: Array | None, n_jobs: int | None
    ) -> tuple[Array, Array]:
        """Return the conditional moments of the last measurements, given the rest.

        Parameters
        ----------
        X : ndarray of shape (n_rows, n_inputs)
            The other measurements, and any codes.
        n_targets : int
            The number of measurements to predict.
        labels : ndarray of shape (n_rows,), or None
            The component of each row. With None, all are blended by their posterior.
        n_jobs : int or None
            The number of threads.

        Returns
        -------
        means, variances : ndarray of shape (n_rows, n_targets)
            Of the targets.
        """
        gaussians = self.gaussians
        inputs, targets = np.split(np.arange(len(self.constant)), [-n_targets])
        given = FlatMixture(
            gaussians.marginal(inputs), self.constant[inputs], self.levels
        )
        coef, intercept = gaussians.regression(inputs, targets)
        cross = gaussians.covariances[:, targets][:, :, inputs]
        own = gaussians.covariances[:, targets, targets]
        residuals = np.maximum(own - (coef * cross).sum(axis=2), 0)
        # Centring keeps the blend accurate for columns with a large offset.
        center = gaussians.weights @ gaussians.means[:, inputs]
        at_center = intercept + coef @ center

        means, variances = np.empty((2, len(X), len(targets)))
        for block in blocks(len(X), BLOCK_VALUES // max(residuals.size, coef[0].size)):
            x = X[block, : len(inputs)] - center
            if labels is None:
                proba = given.proba(X[block], n_jobs)
                lines = np.tensordot(x, coef, axes=(1, 2)) + at_center
                means[block] = np.einsum("nk,nkt->nt", proba, lines)
                lines -= means[block, None]
                variances[block] = np.einsum("nk,nkt,nkt->nt", proba, lines, lines)
                variances[block] += proba @ residuals
            else:
                k = labels[block]
                means[block] = np.einsum("nti,ni->nt", coef[k], x) + at_center[k]
                variances[block] = residuals[k]

        # Rows with gaps came out as NaN above. Their targets become further gaps.
        gappy = gappy_rows(X)
        rows = np.insert(X[gappy], [len(inputs)] * n_targets, np.nan, axis=1)
        joint = factorize(Whitened.of(gaussians, self.levels))
        if labels is None:
            moments = conditional_moments(rows, joint)
        else:
            moments = fill_gaps(rows, labels[gappy], joint, None)
        means[gappy], variances[gappy] = (each[:, targets] for each in moments)
        return means, variances

    def affine(self, maps: Array, shift: Array) -> tuple[Gaussians, Array]:
        """Map each component by its own matrix. Also return the constant columns.

        ``maps`` is (n_components, n_outputs, n_features), and ``shift`` broadcasts to
        (n_components, n_outputs). The constant columns are a mask (n_outputs,).
        """
        mapped = self.gaussians.affine(maps, shift)
        on_varying = maps[..., self.varying]
        constant = ~on_varying.any(axis=(0, 2)) & (np.ptp(mapped.means, axis=0) == 0)
        spreads = np.sqrt(np.einsum("kii->i", self._whitened.covariances))
        scaled = on_varying[:, ~constant] * spreads
        if scaled.size and not _has_independent_rows(scaled):
            raise ValueError(
                "The rows of matrix are dependent, so the result has no density."
            )
        mapped.covariances[:, constant] = 0
        mapped.covariances[:, :, constant] = 0
        mapped.covariances[:, constant, constant] = ROUNDING
        return mapped, constant


def _has_independent_rows(matrices: Array) -> bool:
    """Tell whether all the matrices (n, n_outputs, d) have the rank n_outputs."""
    norms = np.linalg.norm(matrices, axis=2, keepdims=True)
    if not norms.all():
        return False
    return bool((np.linalg.matrix_rank(matrices / norms, 1e-7) == len(norms[0])).all())
