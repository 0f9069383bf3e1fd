"""Decide whether new rows belong to a fitted image, and if so get their proportions."""

import itertools
from typing import NamedTuple

import numpy as np

from sklearn_mgmm._gaussian._density import log_densities
from sklearn_mgmm._gaussian._moments import Gaussians
from sklearn_mgmm._grid import TOLERANCE, Lattice, spread
from sklearn_mgmm._runtime import Array, blocks

# Fingerprints this close are of the same values, give or take a cast to float32.
_SAME = 1e-4
# A few rows rule out most of the fitted images, before all rows are compared.
_PROBE_SIZES = (8, 256)
_BLOCK_SIZE = 2**16
# A held-out pixel averages the fitted pixels within this many steps.
_REACH = 2
# A cell that stays negative, and so empty, in whichever image.
_FAR = -(2**62) - 2**61
# The global weights join that average, as this fraction of an adjacent pixel.
_DOUBT = 0.02


def fingerprint(Z: Array) -> Array:
    """Reduce standardised rows to one number each, by which to know them again."""
    unrelated = 1 + np.sin(np.arange(1, Z.shape[1] + 1)) / 2
    return np.einsum("nd,d->n", Z, unrelated).clip(-1e30, 1e30).astype(np.float32)


class Query(NamedTuple):
    """New rows, placed on the fitted lattice."""

    Z: Array
    prints: Array
    cells: Array  # the nearest cell of image 0, or _FAR
    exact: Array  # whether the row is in that cell and not merely near it

    def take(self, rows: Array | slice) -> "Query":
        """Keep some rows."""
        return Query(*(array[rows] for array in self))


class Fitted(NamedTuple):
    """What a fit remembers of its images."""

    lattice: Lattice
    prints: Array  # (n_pixels,), in order of cell
    proportions: Array  # (n_components, n_pixels), in order of row
    classes: Gaussians

    def place(self, X: Array, Z: Array) -> Query:
        """Put the rows of X, whose standardised features are Z, on the lattice."""
        cells, exact = np.empty(len(X), np.int64), np.empty(len(X), bool)
        ends = np.array([[steps[-1]] for _, steps in self.lattice.axes])
        for block in blocks(len(X), _BLOCK_SIZE):
            coordinates = self.lattice.locate(X[block])
            nearest = np.rint(coordinates)
            inside = nearest.clip(-_REACH, ends + _REACH)  # the margin has such cells
            found = self.lattice.strides[:-1] @ inside.astype(np.int64)
            cells[block] = np.where((inside == nearest).all(axis=0), found, _FAR)
            exact[block] = (np.abs(coordinates - nearest) <= TOLERANCE).all(axis=0)
        return Query(Z, fingerprint(Z), cells, exact)

    def compare(self, query: Query, image: int | Array) -> tuple[Array, Array]:
        """Return the fitted pixel at each row, or -1, and whether its values agree."""
        places = self.lattice.find(query.cells + image * self.lattice.strides[-1])
        places = np.where(query.exact, places, -1)
        known = self.prints[places]
        close = np.abs(query.prints - known) <= _SAME * (1 + np.abs(known))
        return places, close & (places >= 0)

    def look_up(self, query: Query, is_image: bool) -> Array | None:
        """Return the proportions of rows that are part of the fitted images, or None.

        ``is_image`` says whether the rows would make an image on their own.
        """
        images = np.arange(self.lattice.n_images)
        all_known = False
        for size in _PROBE_SIZES:
            probe = query.take(spread(len(query.Z), size))
            places, same = self.compare(probe, images[:, None])
            if size == _PROBE_SIZES[0]:
                all_known = len(images) > 1 and bool(same.any(axis=0).all())
            possible = (same == (places >= 0)).all(axis=1)
            images, n_same = images[possible], same[possible].sum(axis=1)
        clashes = len(images) < self.lattice.n_images
        for image in self._rank(probe, images, n_same):
            found, agree = self.compare(query, image)
            if (agree != (found >= 0)).any():
                continue
            proportions, near = self._gather(query, image, found)
            # With no pixel in common, it may be another image that happens to miss this
            # one: it was scaled by itself, or it clashes with a different fitted image.
            foreign = not query.exact[near].all() or (clashes and near.mean() < 0.5)
            if agree.any() or not (is_image and foreign):
                return proportions
        return self._match_singly(query) if all_known else None

    def _rank(self, probe: Query, images: Array, merit: Array) -> Array:
        """Order the possible images by pixels in common, or failing that by fit."""
        if len(images) > 1 and not merit.any():
            densities = np.empty((len(self.proportions), len(probe.Z)))
            log_densities(probe.Z, self.classes, densities, 1)
            densities = np.exp(densities - densities.max(axis=0))
            guesses = (self._average(probe.cells, image)[0] for image in images)
            merit = np.array([np.log((p * densities).sum(0)).sum() for p in guesses])
        return images[np.argsort(-merit, kind="stable")]

    def _gather(self, query: Query, image: int, places: Array) -> tuple[Array, Array]:
        """Return the proportions, and which rows are on or near a fitted pixel."""
        proportions = self.proportions[:, self.lattice.rows[places]]
        near, missing = places >= 0, np.flatnonzero(places < 0)
        for block in blocks(len(missing), _BLOCK_SIZE):
            rows = missing[block]
            proportions[:, rows], near[rows] = self._average(query.cells[rows], image)
        return proportions, near

    def _average(self, cells: Array, image: int) -> tuple[Array, Array]:
        """Average the proportions around some cells; also say which had any."""
        lattice, strides = self.lattice, self.lattice.strides
        totals = np.outer(_DOUBT * self.classes.weights, np.ones(len(cells)))
        near = np.zeros(len(cells), bool)
        reach = range(-_REACH, _REACH + 1)
        for move in itertools.product(reach, repeat=len(lattice.axes)):
            distance = np.abs(move).sum()
            if distance <= _REACH:
                places = lattice.find(cells + image * strides[-1] + strides[:-1] @ move)
                found = places >= 0
                around = self.proportions[:, lattice.rows[places]]
                totals += around * (found * 4.0 ** (1 - distance))
                near |= found
        return totals / totals.sum(axis=0), near

    def _match_singly(self, query: Query) -> Array | None:
        """Find each row of a jumble of fitted pixels in whichever image has it."""
        places, left = np.empty(len(query.Z), np.intp), np.arange(len(query.Z))
        for image in range(self.lattice.n_images):
            places[left], same = self.compare(query.take(left), image)
            left = left[~same]
        return None if len(left) else self.proportions[:, self.lattice.rows[places]]
