"""The pieces of an image as a graph: additive measures of each piece and border."""

from typing import NamedTuple

import numpy as np

from sklearn_mgmm._gaussian._moments import group_rows
from sklearn_mgmm._runtime import Array


class Borders(NamedTuple):
    """The borders between pieces, each made of the sides of pixels."""

    pairs: Array  # (n_borders, 2), the pieces on either hand, the lower number first
    border: Array  # (n_sides,), the border that each side belongs to
    pixels: Array  # (2, n_sides), flat indices, in the order of ``pairs``

    def lengths(self) -> Array:
        """Count the sides of each border."""
        return np.bincount(self.border, minlength=len(self.pairs)).astype(float)

    def total(self, plane: Array) -> Array:
        """Add up along each border the mean of a plane on its two hands."""
        values = plane.ravel()[self.pixels].mean(axis=0)
        return np.bincount(self.border, values, len(self.pairs))

    def chords(self) -> Array:
        """Measure each border from end to end; a ragged one is much longer."""
        step = self.pixels[1] - self.pixels[0]
        across = np.bincount(self.border, step * (abs(step) == 1), len(self.pairs))
        return np.hypot(
            across, np.bincount(self.border, np.sign(step), len(across)) - across
        )


def find_borders(pieces: Array) -> Borders:
    """Find where pieces touch. Pixels labelled -1 touch nothing."""
    flat, width = pieces.ravel(), pieces.shape[1]
    across = np.flatnonzero(flat[:-1] != flat[1:])
    across = across[across % width < width - 1]
    down = np.flatnonzero(flat[:-width] != flat[width:])
    pixels = np.hstack([[across, across + 1], [down, down + width]])
    pixels = pixels[:, (flat[pixels] >= 0).all(axis=0)]
    pixels = np.where(flat[pixels[0]] < flat[pixels[1]], pixels, pixels[::-1])
    n_pieces = int(flat.max()) + 1
    low, high = flat[pixels].astype(np.intp)
    keys, border = np.unique(low * n_pieces + high, return_inverse=True)
    return Borders(np.column_stack(np.divmod(keys, n_pieces)), border, pixels)


def piece_sums(pieces: Array, planes: Array) -> Array:
    """Return the sums (see ``_gaussian``) of some planes over each piece."""
    rows = np.ones((pieces.size, len(planes) + 1))
    rows[:, 1:] = planes.reshape(len(planes), -1).T
    members = group_rows(pieces.ravel() + 1, int(pieces.max()) + 2)[1:]
    return np.array([part.T @ part for part in (rows.take(m, axis=0) for m in members)])


def best_matches(pieces: Array, others: Array, n_pieces: int) -> Array:
    """Name the piece of another partition that each piece overlaps most."""
    n_others = int(others.max()) + 1
    both = (pieces >= 0) & (others >= 0)
    keys = pieces[both].astype(np.intp) * n_others + others[both]
    overlaps = np.bincount(keys, minlength=n_pieces * n_others)
    return overlaps.reshape(n_pieces, n_others).argmax(axis=1)
