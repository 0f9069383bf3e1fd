"""Recognise the pixels that a model was fitted on."""

from typing import NamedTuple

import numpy as np

from sklearn_mgmm._grid import Lattice
from sklearn_mgmm._runtime import Array
from sklearn_mgmm._sampling import PROBE_SIZE, scattered_sample

# Fingerprints this close are of the same values, give or take a cast to float32.
_SAME = 1e-4


def fingerprint(values: Array) -> Array:
    """Hash values (n_dimensions, n_pixels) to one float32 for each pixel.

    The hash is linear, so values that differ by rounding stay close.
    """
    unrelated = 1 + np.sin(np.arange(1, len(values) + 1)) / 2
    return np.einsum("dn,d->n", values, unrelated).astype(np.float32)


class FittedPixels(NamedTuple):
    """What a fit remembers of its images."""

    lattice: Lattice
    fingerprints: Array  # (n_pixels,), in order of cell
    proportions: Array  # (n_components, n_pixels), in order of row

    def compare(
        self, cells: Array, fingerprints: Array, image: int | Array
    ) -> tuple[Array, Array]:
        """Return the fitted pixel in each cell, or -1, and whether its values agree.

        ``cells`` in image 0 and ``fingerprints`` are (n,), as are both results. If
        ``image`` has the shape (n_images, 1), the results are (n_images, n).
        """
        places = self.lattice.find(cells + image * self.lattice.strides[-1])
        known = self.fingerprints[places]
        close = np.abs(fingerprints - known) <= _SAME * (1 + np.abs(known))
        return places, close & (places >= 0)

    def find_image(self, cells: Array, fingerprints: Array, guess: int) -> int | None:
        """Return a fitted image that has no other values in any of these cells.

        Of several, it is the one with most pixels in common, or else ``guess``.
        """
        images = np.arange(self.lattice.n_images)
        # A few rows rule out most of the fitted images, before all rows are compared.
        probe = scattered_sample(len(cells), PROBE_SIZE)
        places, same = self.compare(cells[probe], fingerprints[probe], images[:, None])
        order = np.lexsort([images != guess, -same.sum(axis=1)])
        probe_agrees = (same == (places >= 0)).all(axis=1)
        for image in order[probe_agrees[order]]:
            places, same = self.compare(cells, fingerprints, image)
            if np.array_equal(same, places >= 0):
                return int(image)
        return None

    def proportions_at(self, places: Array | slice) -> Array:
        """Return the proportions (n_components, n) at n places in order of cell."""
        return self.proportions[:, self.lattice.rows[places]]
