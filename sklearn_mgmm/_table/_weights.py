"""How much evidence weights and repeated rows are."""

import numpy as np
from scipy.spatial import KDTree
from scipy.stats import chi2

from sklearn_mgmm._gaussian._columns import FEW_LEVELS
from sklearn_mgmm._runtime import Array
from sklearn_mgmm._sampling import weighted_sample

# Kish's size leaves out the excess weight of this many of the heaviest rows.
_N_HEAVIEST = 2
# A test for a grid takes this many rows and neighbours of each. A grid that a colour
# conversion has bent may miss by this share of a step.
_N_PROBES = 256
_N_STEPS = 8
_GRID_TOLERANCE = 0.1
# This share of them must pass. In one column, about a quarter do by chance.
_GRID_SHARE = 0.4
# This difference of five log-counts in a line is 0 wherever they follow a cubic.
_FOURTH_DIFFERENCE = np.array([1, -4, 6, -4, 1])
# The dispersion is known only to this factor, as empty cells cannot be used. It was
# chosen on rounded blobs with survey weights, and on the colours of photographs.
_MARGIN = 2


def weight_unit(Z: Array, weights: Array, n_codes: int = 0) -> tuple[float, bool]:
    """Return the weight of one independent draw, and whether the weights are counts.

    Z holds distinct, standardised rows. Where they are scattered, a repeat is a copy,
    and Kish's effective size applies. On a filled grid the weights are counts, in
    whatever unit makes their noise Poisson.

    Z has the shape (n_rows, d), and ``weights`` (n_rows,). Its last ``n_codes`` columns
    are categories, in which rows repeat by chance.
    """
    if weights.min() == weights.max() <= 1:
        return float(weights[0]), False
    # A value that many rows share, such as all zeros, must not stand for the rest.
    rank = max(len(weights) - 1 - _N_HEAVIEST, 0)
    usual = np.minimum(weights, np.partition(weights, rank)[rank])
    # Σw² / Σw, scaled so that no square overflows.
    kish = float(usual.max() * np.average(usual / usual.max(), weights=usual))
    if len(Z) <= FEW_LEVELS:
        return (min(kish, 1.0), True) if weights.max() > 1 else (kish, False)
    if n_codes:
        step = _common_divisor(weights)
        are_draws = step and (n_codes == Z.shape[1] or np.median(weights) < 4 * step)
        return (step, True) if are_draws else (kish, False)
    lines = _grid_lines(np.nan_to_num(Z), weights)
    if lines is None:
        return kish, False
    dispersion = _dispersion(weights[lines])
    step = _common_divisor(weights)
    # Single counts show the unit even where the grid is uneven, as after JPEG.
    are_draws = dispersion < _MARGIN * step or np.median(weights) < 1.5 * step
    unit = step if are_draws else _MARGIN * dispersion
    # Weights from a formula have no noise at all, but are not endless evidence.
    return float(np.clip(unit, min(kish / len(Z), 1), kish)), True


def _common_divisor(weights: Array) -> float:
    """Return a weight of which all are whole multiples, or 0 if none is evident."""
    for unit in (weights.min(), 1.0):
        if weights.max() < 2**40 * unit:
            multiples = np.rint(weights / unit)
            if np.allclose(multiples * unit, weights, rtol=1e-9, atol=0):
                return float(unit * np.gcd.reduce(multiples.astype(np.int64)))
    return 0.0


def _grid_lines(Z: Array, weights: Array) -> Array | None:
    """Return some runs of five rows at even steps, or None if Z is no filled grid.

    It is one if enough rows lie halfway between two of their neighbours.

    Z is (n_rows, d), and the result holds row numbers, (n_runs, 5).
    """
    if 2 ** Z.shape[1] > len(Z):  # Too few rows for one cell, and a slow search.
        return None
    probes = weighted_sample(np.sqrt(weights), _N_PROBES)
    tree = KDTree(Z, balanced_tree=False, compact_nodes=False)
    ranks = 2 + np.arange(min(2 * Z.shape[1], _N_STEPS))
    distances, near = tree.query(Z[probes], ranks)
    reach = _GRID_TOLERANCE * distances[:, :1, None]
    steps = (Z[near] - Z[probes, None])[:, :, None]
    places = Z[probes, None, None] + np.arange(-2, 3)[:, None] * steps
    misses, rows = tree.query(places, distance_upper_bound=reach.max())
    found = misses < reach
    if found[..., 1].any(axis=1).mean() < _GRID_SHARE:
        return None
    return rows[found.all(axis=2)]


def _dispersion(counts: Array) -> float:
    """Estimate the ratio of variance to mean from runs of five counts (n_runs, 5)."""
    if not len(counts):
        return np.inf
    squares = (np.log(counts) @ _FOURTH_DIFFERENCE) ** 2
    ratios = squares / (1 / counts @ _FOURTH_DIFFERENCE**2)
    # A comb, as from stretching the contrast, looks like noise only in the full cells.
    sparse = counts.sum(axis=1) <= np.quantile(counts.sum(axis=1), 0.25)
    return float(min(np.median(ratios), np.median(ratios[sparse])) / chi2.median(1))
