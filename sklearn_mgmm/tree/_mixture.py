"""What the leaves say of rows as a flat mixture: labels, densities and regressions."""

from typing import NamedTuple

import numpy as np
from scipy.special import gammaln

from sklearn_mgmm._gaussian import _missing
from sklearn_mgmm._gaussian._density import classify, posterior
from sklearn_mgmm._gaussian._moments import ROUNDING, Gaussians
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


class LeafMixture(NamedTuple):
    """Fitted leaves, in the units of the columns. Rows may have NaN for no value."""

    leaves: Gaussians
    root: Gaussians  # one component, with the moments of them all
    constant: Array  # (n_features,), True where the fit saw one value
    outlier_weight: float
    n_jobs: int | None

    @property
    def varying(self) -> Array:
        """The columns that the Gaussians are over."""
        return np.flatnonzero(~self.constant)

    def marginal(self, columns: Array) -> "LeafMixture":
        """Keep some columns, given as indices."""
        leaves, root = self.leaves.marginal(columns), self.root.marginal(columns)
        return self._replace(leaves=leaves, root=root, constant=self.constant[columns])

    def labels(self, X: Array, order: Array | None = None) -> Array:
        """Return each row's most probable leaf. ``order`` changes only the speed."""
        labels = classify(X, self.leaves, self.n_jobs, self.varying, order)
        gappy, rows = self._with_gaps(X)
        for block, _, proba in _missing.posteriors(rows, self.leaves, self.varying):
            labels[gappy[block]] = proba.argmax(axis=1)
        return labels

    def proba(self, X: Array) -> Array:
        """Return the responsibilities, of shape (n_rows, n_leaves)."""
        check_probabilities(len(X), len(self.leaves.weights))
        return self._posterior(X, self.leaves, proba=True)[1]

    def log_density(self, X: Array) -> Array:
        """Return each row's log-density, with the outliers' share of it."""
        density = self._posterior(X, self.leaves, proba=False)[0]
        for block in blocks(len(X), BLOCK_VALUES // X.shape[1]):
            if self.outlier_weight:
                density[block] = np.logaddexp(
                    np.log1p(-self.outlier_weight) + density[block],
                    np.log(self.outlier_weight) + self._cauchy(X[block]),
                )
            # A constant has no density, but a row that departs from it is an anomaly.
            usual = self.root.means[0, self.constant]
            errors = np.sqrt(ROUNDING) * np.maximum(abs(usual), 1)
            gaps = np.nan_to_num(X[block][:, self.constant] - usual)
            density[block] -= 2 * (np.log(np.hypot(gaps, errors)) - np.log(errors)).sum(
                1
            )
        return density

    def impute(self, X: Array, rng: np.random.Generator | None) -> Array:
        """Fill the gaps with their conditional means or, given ``rng``, with a draw."""
        filled = np.where(np.isnan(X) & self.constant, self.root.means, X)
        gappy, rows = self._with_gaps(X)
        leaves = self.leaves.marginal(self.varying)
        if rng is None:
            guesses = _missing.conditional_moments(rows, leaves)[0]
        else:
            guesses = _missing.draw_missing(rows, leaves, rng)
        filled[np.ix_(gappy, self.varying)] = np.where(np.isnan(rows), guesses, rows)
        return filled

    def regress(
        self, X: Array, inputs: Array, targets: Array, labels: Array | None
    ) -> tuple[Array, Array]:
        """Return the mean and variance of the targets, given X and any ``labels``.

        X holds the input columns alone.
        """
        given = self.marginal(inputs)
        coef, intercept = self.leaves.regression(inputs, targets)
        cross = self.leaves.covariances[:, targets][:, :, inputs]
        own = self.leaves.covariances[:, targets, targets]
        residuals = np.maximum(own - (coef * cross).sum(axis=2), 0)
        # Centring keeps the blend accurate for columns with a large offset.
        center = given.root.means[0]
        at_center = intercept + coef @ center

        means, variances = np.empty((2, len(X), len(targets)))
        for block in blocks(len(X), BLOCK_VALUES // max(residuals.size, coef[0].size)):
            x = X[block] - center
            if labels is None:
                proba = given._posterior(X[block], given.leaves, proba=True)[1]
                lines = np.tensordot(x, coef, axes=(1, 2)) + at_center
                means[block] = np.einsum("nk,nkt->nt", proba, lines)
                lines -= means[block, None]
                variances[block] = np.einsum("nk,nkt,nkt->nt", proba, lines, lines)
                variances[block] += proba @ residuals
            else:
                k = labels[block]
                means[block] = np.einsum("nti,ni->nt", coef[k], x) + at_center[k]
                variances[block] = residuals[k]

        gappy = np.flatnonzero(np.isnan(X).any(axis=1))
        rows = np.pad(X[gappy], [(0, 0), (0, len(targets))], constant_values=np.nan)
        joint = self.leaves.marginal(np.append(inputs, targets))
        moments = _missing.conditional_moments(
            rows, joint, None if labels is None else labels[gappy]
        )
        means[gappy], variances[gappy] = (each[:, len(inputs) :] for each in moments)
        return means, variances

    def affine(self, maps: Array, shift: Array) -> tuple[Gaussians, Array]:
        """Map each leaf by its own matrix. Also return which columns are constant."""
        mapped, varying = self.leaves.affine(maps, shift), self.varying
        constant = ~maps[..., varying].any(axis=(0, 2)) & (np.ptp(mapped.means, 0) == 0)
        scaled = (maps * np.sqrt(self.root.covariances[0].diagonal()))[:, ~constant]
        norms = np.linalg.norm(scaled[..., varying], axis=2, keepdims=True)
        if scaled.size and (
            not norms.all()
            or (
                np.linalg.matrix_rank(scaled[..., varying] / norms, 1e-7)
                < scaled.shape[1]
            ).any()
        ):
            raise ValueError(
                "The rows of matrix are dependent, so the result has no density."
            )
        mapped.covariances[:, constant] = mapped.covariances[:, :, constant] = 0
        mapped.covariances[:, constant, constant] = ROUNDING
        return mapped, constant

    def sample(self, n_rows: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Draw rows from the leaves, and return them with their labels."""
        labels = rng.choice(len(self.leaves.weights), n_rows, p=self.leaves.weights)
        X = self.leaves.means[labels]
        X[:, self.varying] = self.leaves.marginal(self.varying).draw(labels, rng)
        return X, labels

    def _with_gaps(self, X: Array) -> tuple[Array, Array]:
        """Return the numbers of the rows with gaps, and their varying columns."""
        has_gaps = np.isnan(X.min(initial=0))  # quicker than a mask, and no memory
        gappy = np.flatnonzero(np.isnan(X).any(axis=1) if has_gaps else [])
        return gappy, X[np.ix_(gappy, self.varying)]

    def _posterior(
        self, X: Array, gaussians: Gaussians, *, proba: bool
    ) -> tuple[Array, Array]:
        density, table = posterior(X, gaussians, self.n_jobs, self.varying, proba=proba)
        gappy, rows = self._with_gaps(X)
        for block, densities, shares in _missing.posteriors(
            rows, gaussians, self.varying
        ):
            density[gappy[block]] = densities
            if proba:
                table[gappy[block]] = shares
        return density, table

    def _cauchy(self, X: Array) -> Array:
        """Return the log-density of the Cauchy distribution shaped like the root."""
        known = ~np.isnan(X)
        peaks = self._posterior(
            np.where(known, self.root.means, np.nan), self.root, proba=False
        )[0]
        distances = 2 * (peaks - self._posterior(X, self.root, proba=False)[0])
        d = known[:, self.varying].sum(axis=1)
        constant = gammaln((1 + d) / 2) - gammaln(0.5) + d / 2 * np.log(2)
        return peaks + constant - (1 + d) / 2 * np.log1p(distances)
