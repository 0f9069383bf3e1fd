"""A wide table as a few principal components, and each row's distance from them."""

from typing import NamedTuple

import numpy as np
from sklearn.utils.extmath import randomized_svd

from sklearn_mgmm._runtime import Array

# An image's bands are reduced to this many principal components.
MAX_BANDS = 10
_TINY = 1e-12


class Subspace(NamedTuple):
    """Probabilistic PCA (Tipping and Bishop 1999), which takes rows with gaps."""

    center: Array  # (n_features,)
    axes: Array  # (n_axes, n_features)
    variances: Array  # (n_axes,), along the axes
    noise: float  # the variance in each other direction

    def components(self, Z: Array) -> tuple[Array, Array]:
        """Return the expected components, and the degrees of freedom that they use.

        Z is (n_rows, n_features), and the components (n_rows, n_axes). The degrees of
        freedom are (n_rows,), or (1,) if Z has no gaps.
        """
        known = ~np.isnan(Z)
        n_axes = len(self.axes)
        products = (self.axes[:, None] * self.axes).reshape(n_axes**2, -1)
        # Without gaps, all the rows share one matrix.
        patterns = known[:1] if known.all() else known
        grams = (patterns @ products.T).reshape(-1, n_axes, n_axes)
        inverses = np.linalg.inv(grams + np.diag(self.noise / self.variances))
        projections = np.where(known, Z - self.center, 0) @ self.axes.T
        components = (inverses @ projections[..., None])[..., 0]
        return components, np.einsum("nij,nij->n", inverses, grams)

    def transform(self, Z: Array) -> Array:
        """Turn rows (n_rows, n_features) into (n_rows, n_axes + 1).

        The components come first. The last column is the row's distance from the
        subspace, less the distance that noise alone would give.
        """
        components, used = self.components(Z)
        residuals = Z - self.center - components @ self.axes
        squares = np.nansum(residuals**2, axis=1)
        dofs = np.maximum(np.sum(~np.isnan(Z), axis=1) - used, 0)
        # The root of a χ² variable has the same spread for any number of values.
        excess = np.sqrt(squares) - np.sqrt(self.noise * dofs)
        return np.column_stack([components, excess])


def principal_axes(rows: Array) -> tuple[Array, Array]:
    """Return the variances (d,) of rows (n, d) in falling order, and the axes (d, d).

    Each axis is a column with a positive sum, so bright pixels stay bright.
    """
    centred = rows - rows.mean(axis=0)
    variances, axes = np.linalg.eigh(centred.T @ centred / len(rows))
    axes = axes[:, ::-1]
    return variances[::-1], axes * np.where(axes.sum(axis=0) < 0, -1, 1)


def fit_subspace(Z: Array, n_axes: int, seed: int) -> Subspace:
    """Find the leading axes of the rows Z (n_rows, n_features), which may hold NaN.

    Gaps are filled from 1, 2, 4, … axes in turn. With all the axes at once, some would
    follow the pattern of the gaps.
    """
    gaps = np.isnan(Z)
    center = np.nanmean(Z, axis=0)
    filled = np.where(gaps, 0, Z - center)
    fewer = [2**i for i in range(n_axes) if 2**i < n_axes]
    ranks = [*fewer, n_axes] if gaps.any() else [n_axes]
    for rank in ranks:
        left, values, axes = randomized_svd(filled, rank, n_iter=1, random_state=seed)
        residuals = (filled - left * values @ axes)[~gaps]
        # Each axis has used up the freedom of a row and of a column.
        dof = max(len(residuals) - rank * sum(Z.shape), 1)
        noise = residuals @ residuals / dof + _TINY
        variances = values**2 / len(Z) + _TINY
        subspace = Subspace(center=center, axes=axes, variances=variances, noise=noise)
        if rank < n_axes:
            filled[gaps] = (subspace.components(Z)[0] @ axes)[gaps]
    return subspace
