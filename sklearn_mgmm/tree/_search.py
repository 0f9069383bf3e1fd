"""The search for the best leaves: rounds of growth, EM and pruning.

It starts on a sample, which grows with the leaves, and ends on all the rows.
"""

from dataclasses import dataclass, replace
from math import ceil

import numpy as np
from sklearn.cluster import KMeans

from sklearn_mgmm._gaussian._density import classify, factorize
from sklearn_mgmm._gaussian._statistics import Statistics
from sklearn_mgmm._labels import group_order, group_rows
from sklearn_mgmm._runtime import Array
from sklearn_mgmm.tree._growth import grow
from sklearn_mgmm.tree._leaves import Mixture
from sklearn_mgmm.tree._refinement import LEAST_ROWS, Refiner
from sklearn_mgmm.tree._splitter import Sampler, Splitter
from sklearn_mgmm.tree._table import Table

# A sample has this many rows, and this many for each leaf. Once its leaves have
# settled, it grows by this factor.
_FIRST_ROWS = 8192
_ROWS_PER_LEAF = 400
_GROWTH = 8
# The leaves have settled when a round gains fewer nats a row than this.
_LEAST_GAIN = 0.125
# Growth may pass the limit by this share, so that pruning can mend greedy choices. It
# always adds this many leaves, as a split may pay only after another.
_OVERGROWTH = 0.5
_SPARE_LEAVES = 4
# The most passes of EM before and after pruning.
_N_PASSES = 4
# A fine start has this many leaves, if the rows can fill them.
_FINE_LEAVES = 144
# The degrees of freedom of Student-t leaves, chosen on labelled tables.
_DOF = 6.0


@dataclass
class Search:
    """The steps of a search, and the two searches that are made of them."""

    refiner: Refiner
    sampler: Sampler
    rng: np.random.Generator

    def run(self, table: Table) -> Mixture:
        """Find the leaves of a table. Their rows are sorted into compact runs."""
        if self.refiner.least_leaves > 1:
            return self.search_groups(table)
        return self.search_density(table)

    def search_density(self, table: Table) -> Mixture:
        """Find the Gaussian leaves with the highest objective."""
        root, labels = self._root(table.sample(_FIRST_ROWS), np.inf)
        best = root
        # No single split shows clusters on a grid, or a tight one inside a wide one.
        # They need as many cells as the rows can fill.
        n_rows = len(labels)
        d = len(table.noise)
        n_cells = min(_FINE_LEAVES, n_rows // max(d**2 + 1, 5))
        if n_cells > _SPARE_LEAVES:
            best = self._better(best, self._trim(self._round(root, labels, n_cells)))
        # Cells that were forced on the rows may fill a limit that the rows do not need.
        if not (self._is_full(best) and best.has_paid):
            best = self._better(best, self._round(root, labels))
        return self._improve(table, best)

    def search_groups(self, table: Table) -> Mixture:
        """Find a given number of groups, as Student-t leaves or as Gaussians.

        Gaussians often divide heavy-tailed groups into cores and tails, not by place.
        """
        refiner = self.refiner
        sample = table.sample(_sample_size(refiner.least_leaves))
        best = self._round(*self._root(sample, _DOF), n_cells=self._room())
        is_settled = False
        while not is_settled:
            best, is_settled = self._challenge(best, *self._draw(best))
        best = refiner.em(best)
        best = self._better(best, refiner.em(refiner.as_gaussians(best), 1))
        return self._improve(table, best)

    def resume(self, table: Table, earlier: Statistics) -> Mixture:
        """Go on from leaves whose rows are no longer held."""
        sample = table.sample(_sample_size(len(earlier)))
        mixture = self.refiner.start(sample, earlier, earlier=earlier)
        return self._improve(table, mixture)

    def _improve(self, table: Table, mixture: Mixture) -> Mixture:
        """Run rounds on ever larger samples, until one on all the rows gains little."""
        size = len(mixture.table.Z)
        is_settled = self._is_full(mixture)
        while (is_sample := len(mixture.table.Z) < len(table.Z)) or not is_settled:
            wanted = _GROWTH * size if is_settled else size
            wanted = max(wanted, _sample_size(mixture.n_leaves))
            if is_sample and wanted > size:
                size = wanted
                mixture = mixture.on(table.sample(size))
            drawn, labels = self._draw(mixture)
            if self._is_full(drawn):
                mixture = drawn.on(drawn.table.take(group_order(labels)))
                is_settled = True
            else:
                # A leaf that the last sample could judge needs no further trial.
                trial_rows = _ROWS_PER_LEAF if is_settled else np.inf
                mixture, is_settled = self._challenge(
                    mixture, drawn, labels, trial_rows
                )
                is_settled |= self._is_full(mixture)
        return mixture if mixture.converged else self.refiner.em(mixture)

    def _draw(self, mixture: Mixture) -> tuple[Mixture, Array]:
        """Take a step of EM, and draw a leaf for each row; ``n_leaves`` for an outlier.

        The most probable leaf would cut the tails off, whereas draws stay Gaussian.
        """
        labels = np.empty(len(mixture.table.Z), np.intp)
        draws = self.rng.random(len(labels)), labels
        return self.refiner.em(mixture, 1, draws=draws), labels

    def _challenge(
        self,
        mixture: Mixture,
        drawn: Mixture,
        labels: Array,
        trial_rows: float = np.inf,
    ) -> tuple[Mixture, bool]:
        """Run a round. Return the better leaves, and whether it gained little."""
        best = self._better(mixture, drawn)
        new = self._round(drawn, labels, trial_rows=trial_rows)
        is_settled = self._gain(best, new) < _LEAST_GAIN
        if is_settled:
            new = self._trim(new)
        if self._better(best, new) is best:  # The new order of the rows is the better.
            new = replace(best.on(new.table), objective=best.objective)
        return new, is_settled

    def _root(self, table: Table, dof: float) -> tuple[Mixture, Array]:
        """Fit one leaf, and draw its labels."""
        # The columns are centred, so a gap starts at its column's centre.
        labels = np.zeros(len(table.Z), np.intp)
        statistics = table.by_label(np.nan_to_num(table.Z), labels)
        root = self.refiner.em(self.refiner.start(table, statistics))
        return self._draw(replace(root, dof=dof))

    def _round(
        self,
        mixture: Mixture,
        labels: Array,
        n_cells: int | None = None,
        trial_rows: float = np.inf,
    ) -> Mixture:
        """Grow, run EM, and prune."""
        refiner = self.refiner
        grown = self._grow(mixture, labels, n_cells, trial_rows)
        n_grown = grown.n_leaves
        if refiner.least_leaves == 1 and (n_cells or n_grown > refiner.most_leaves):
            grown = refiner.sharpen(grown, _N_PASSES)
        grown = refiner.em(grown, _N_PASSES)
        pruned = refiner.em(refiner.prune(grown, refiner.most_leaves), _N_PASSES)
        if refiner.verbose:
            print(
                f"On {len(labels)} rows: {mixture.n_leaves} leaves grow to {n_grown}, "
                f"and {pruned.n_leaves} are kept. Objective {pruned.objective:.1f}"
            )
        return pruned

    def _grow(
        self, mixture: Mixture, labels: Array, n_cells: int | None, trial_rows: float
    ) -> Mixture:
        """Grow Wilson's tree below each leaf, past what pays or to ``n_cells``."""
        refiner = self.refiner
        table = mixture.table
        Z = table.completed(mixture.factors(), labels % mixture.n_leaves, self.rng)
        splitter = Splitter(
            *table.embedded(Z),
            sampler=self.sampler,
            criterion=refiner.criterion,
            seed=int(self.rng.integers(2**31)),
            n_jobs=table.n_jobs,
            crisp=n_cells is not None,
            project=True,
            trial_rows=trial_rows,
        )
        roots = [rows for rows in group_rows(labels, labels.max() + 1) if len(rows)]
        most = min(n_cells or self._room(), self._room())
        least = n_cells or max(len(roots), refiner.least_leaves) + _SPARE_LEAVES
        least = min(least, most)
        growth = grow(splitter, table.weights, roots, least, most, overshoot=True)

        # Rows that are no longer held cannot be split, so they stay leaves.
        grown = table.sums(Z, *growth.members())
        kept = mixture.earlier
        earlier = grown.emptied().append(kept)
        # Beside the leaf that they cut up, cells that show nothing new are deleted.
        if n_cells and refiner.least_leaves == 1 and len(grown) < refiner.most_leaves:
            kept = mixture.statistics
        by_leaf = table.take(group_order(growth.groups))
        start = refiner.start(by_leaf, grown.append(kept), mixture.dof, earlier)
        needed = growth.splits[: refiner.most_leaves - 1]
        n_paid = sum(n.margin > _LEAST_GAIN * n.weights.sum() for n in needed)
        return replace(start, has_paid=n_paid > len(needed) / 2)

    def _trim(self, mixture: Mixture) -> Mixture:
        """Remove the weakest leaf for as long as that pays after EM.

        A leaf that bridges two clusters is not missed once its neighbours have moved.
        """
        refiner = self.refiner
        least = max(
            refiner.least_leaves, int(np.count_nonzero(mixture.earlier.weights))
        )
        while least < mixture.n_leaves < refiner.most_leaves:
            trial = refiner.em(refiner.prune(mixture, mixture.n_leaves - 1), _N_PASSES)
            gain = self._gain(mixture, trial)
            mixture = self._better(mixture, trial)
            if gain <= refiner.criterion.tol:
                break
        return mixture

    def _room(self) -> int:
        """Return the most leaves that growth may make."""
        most = self.refiner.most_leaves
        return most + max(ceil(_OVERGROWTH * most), _SPARE_LEAVES)

    def _is_full(self, mixture: Mixture) -> bool:
        """Tell whether the leaves are at their limit, and no rows need another."""
        at_limit = mixture.n_leaves == self.refiner.most_leaves
        is_new = mixture.earlier.weights.any()
        return at_limit and mixture.outliers < LEAST_ROWS and not is_new

    def _gain(self, old: Mixture, new: Mixture) -> float:
        """Return the nats a row by which a mixture is the better, on the same rows."""
        nearer = self._excess(old) - self._excess(new)
        if nearer:  # The number of leaves comes first.
            return nearer * np.inf
        return (new.objective - old.objective) / new.table.weights.sum()

    def _excess(self, mixture: Mixture) -> int:
        """Return how far the number of leaves lies outside its range."""
        too_few = self.refiner.least_leaves - mixture.n_leaves
        return max(too_few, mixture.n_leaves - self.refiner.most_leaves, 0)

    def _better(self, old: Mixture, new: Mixture) -> Mixture:
        """Choose one. Rounding must not choose between routes to the same leaves."""
        return new if self._gain(old, new) > 1e-7 else old

    def use_every_leaf(self, mixture: Mixture) -> Mixture:
        """Take the groups of k-means if too few leaves are the most probable for a row.

        On a handful of rows, the prior can pull a given number of leaves together.
        """
        table = mixture.table
        size = self.refiner.least_leaves
        if size == 1 or len(table.Z) > _sample_size(size):
            return mixture
        factors = factorize(mixture.leaves)
        labels = classify(table.Z, factors, table.n_jobs)
        if len(np.unique(labels)) >= size:
            return mixture
        Z = table.completed(factors, labels, self.rng)
        kmeans = KMeans(size, n_init=10, random_state=int(self.rng.integers(2**31)))
        statistics = table.by_label(Z, kmeans.fit_predict(table.embedded(Z)[0]))
        return replace(self.refiner.start(table, statistics), converged=True)


def _sample_size(n_leaves: int) -> int:
    return max(_FIRST_ROWS, _ROWS_PER_LEAF * n_leaves)
