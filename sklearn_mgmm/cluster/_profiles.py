"""The sizes, means and spreads of clusters, and their description in words."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from sklearn_mgmm._gaussian._categorical import Levels
from sklearn_mgmm._runtime import BLOCK_VALUES, Array, blocks

# The most levels that are shown for a categorical column.
_N_LEVELS = 4


class Profiles(NamedTuple):
    """Groups of rows, column by column. A column with no value has a mean of 0."""

    sizes: Array  # (n_groups,), the weight of the rows
    known: Array  # (n_groups, n_features), the weight of those with a value
    means: Array  # (n_groups, n_features)
    variances: Array  # (n_groups, n_features)

    def pool(self, labels: Array, n_groups: int) -> "Profiles":
        """Join these groups into ``n_groups``. ``labels`` has an entry for each."""
        members = csr_array(
            (np.ones(len(labels)), (labels, np.arange(len(labels)))),
            shape=(n_groups, len(labels)),
        )
        known = members @ self.known
        divisor = np.where(known > 0, known, 1)
        means = members @ (self.known * self.means) / divisor
        squares = self.variances + (self.means - means[labels]) ** 2
        variances = members @ (self.known * squares) / divisor
        return Profiles(members @ self.sizes, known, means, variances)


def add_profiles(parts: list[Profiles]) -> Profiles:
    """Join the profiles of the same groups in separate rows."""
    n_groups = len(parts[0].sizes)
    stacked = Profiles._make(map(np.concatenate, zip(*parts, strict=True)))
    return stacked.pool(np.tile(np.arange(n_groups), len(parts)), n_groups)


def profile_rows(X: Array, weights: Array, labels: Array, levels: Levels) -> Profiles:
    """Describe the rows of each leaf. Each level of a category is a 0/1 column.

    Parameters
    ----------
    X : ndarray of shape (n_rows, n_features)
        The models' rows.
    weights, labels : ndarray of shape (n_rows,)
        The weight and the group of each.
    levels : Levels
        It has a row for each leaf, though some may have no rows of X.
    """
    n_groups, n_levels = levels.table.shape
    d = X.shape[1] - len(levels.sizes)
    total = Profiles(np.zeros(n_groups), *np.zeros((3, n_groups, d + n_levels)))
    for block in blocks(len(X), BLOCK_VALUES // (d + n_levels)):
        dummies = levels.dummies(X[block, d:], np.arange(n_levels))
        values = np.hstack([X[block, :d], dummies])
        known = ~np.isnan(values) * weights[block, None]
        values[known == 0] = 0
        rows = Profiles(  # Each row is a group of one.
            sizes=weights[block], known=known, means=values, variances=np.zeros(1)
        )
        total = add_profiles([total, rows.pool(labels[block], n_groups)])
    return total


def cluster_text(
    clusters: Profiles,
    names: Array,
    categories: list[Array],
    max_features: int,
    digits: int,
) -> str:
    """Give each cluster's size, and the columns in which it differs most.

    Parameters
    ----------
    clusters : Profiles
        One group for each cluster.
    names : ndarray of shape (n_features,)
        The names of the numeric columns, and then of the categorical ones.
    categories : list of ndarrays
        The levels of each of those.
    max_features, digits : int
        As in ``MGMMClustering.export_text``.
    """
    n_clusters = len(clusters.sizes)
    d = len(names) - len(categories)
    levels = [level for column in categories for level in list(column) or [None]]
    sizes = [1] * d + [max(len(column), 1) for column in categories]
    owners = np.arange(len(names)).repeat(sizes)
    lines = []
    for label, size in enumerate(clusters.sizes):
        amount = f"{size:,.0f}" if size == round(size) else f"{size:.{digits}g}"
        share = size / clusters.sizes.sum()
        lines.append(f"Cluster {label}: size {amount} ({share:.1%})")

        is_other = np.arange(n_clusters) != label
        _, known, means, variances = clusters.pool(is_other.astype(np.intp), 2)
        gaps = abs(means[0] - means[1]) * known.all(axis=0)
        # The gap as a share of the total spread is finite for a constant cluster too.
        spreads = np.sqrt(variances.sum(axis=0) + gaps**2)
        differs = gaps > 1e-12 * abs(means[0])
        contrasts = np.divide(gaps, spreads, out=np.zeros(len(gaps)), where=differs)
        ranked = np.argsort(-contrasts, kind="stable")[: differs.sum()]
        for column in list(dict.fromkeys(owners[ranked]))[:max_features]:
            own = ranked[owners[ranked] == column]
            if column < d:
                inside, outside = (
                    _mean_and_sd(
                        means[side, column],
                        variances[side, column],
                        gaps[column],
                        digits,
                    )
                    for side in (0, 1)
                )
                lines.append(f"    {names[column]}: {inside}, against {outside}")
                continue
            shown = sorted(own[:_N_LEVELS], key=lambda j: -means[0, j])
            shares = [
                f"{levels[j - d]} {means[0, j]:.0%}, against {means[1, j]:.0%}"
                for j in shown
            ]
            lines.append(f"    {names[column]}: {'; '.join(shares)}")
    return "\n".join(lines)


def _mean_and_sd(mean: float, variance: float, gap: float, digits: int) -> str:
    """Show enough digits that a gap is not lost in a large offset, such as a year."""
    leading = int(np.log10(max(abs(mean) / gap, 1)))
    rounded_mean = float(f"{mean:.{digits + leading}g}")
    rounded_sd = float(f"{np.sqrt(variance):.{digits}g}")
    return f"{rounded_mean:.15g} ± {rounded_sd:.15g}"
