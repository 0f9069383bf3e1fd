"""The compiled search for one split: Wilson's Gibbs sampler, from several starts.

Rows are held as tiles, and Gaussians as sufficient statistics. The conjugate update is
then an addition: the node's statistics over its count are the prior, and the Cholesky
factor of prior plus data holds the posterior count, mean and scale matrix. With two
classes only the log-odds matter, and they are one quadratic form in [1, x].
"""

from typing import NamedTuple

import numpy as np

from sklearn_mgmm._gaussian._cholesky import cholesky, invert_lower
from sklearn_mgmm._gaussian._moments import ROUNDING
from sklearn_mgmm._gaussian._niw import EXTRA_DOF
from sklearn_mgmm._gaussian._tiles import TILE, add_statistics
from sklearn_mgmm._runtime import Array, kernel, routine
from sklearn_mgmm._simd import exp_negative, log1p_unit
from sklearn_mgmm.tree._variates import LOGISTICS, gamma, normal, uniform

# The chain sees this many rows of a node; the split is then scored on all of them.
CHAIN_ROWS = 512
# Sweeps that each start gets before only the best goes on.
TRIAL_SWEEPS = 4
# A split in doubt gets EM passes over all rows, up to this many or this much work.
_MAX_PASSES = 30
_MAX_WORK = 2**31
_POWER_ITERATIONS = 12
_GOLDEN = 0.6180339887498949


class Tiles(NamedTuple):
    """Weighted rows, each with a leading 1."""

    tiles: Array  # (n_tiles, d + 1, TILE)
    masses: Array  # (n_tiles, TILE), the weights; 0 for padding
    total: Array  # (d + 1, d + 1), the lower triangle of their statistics


class NodeModel(NamedTuple):
    """What both children of a node share."""

    prior: Array  # (d + 1, d + 1), the node's statistics over its count
    noise: Array  # (d + 1,), the measurement variances, after a 0
    root: Array  # (d + 1, d + 1), scratch
    row: Array  # (d + 1,), scratch
    state: Array  # (1,), of the random numbers


@kernel
def _tiles(Z: Array, rows: Array, weights: Array) -> Tiles:
    """Gather some rows of Z (n, d), which have the ``weights`` (n_rows,)."""
    n_tiles = (len(rows) + TILE - 1) // TILE
    size = Z.shape[1] + 1
    tiles = np.empty((n_tiles, size, TILE))
    masses = np.empty((n_tiles, TILE))
    total = np.zeros((size, size))
    for t in range(n_tiles):
        for i in range(TILE):
            at = min(t * TILE + i, len(rows) - 1)
            masses[t, i] = weights[at] if at == t * TILE + i else 0.0
            tiles[t, 0, i] = 1.0
            for j in range(1, size):
                tiles[t, j, i] = Z[rows[at], j - 1]
        add_statistics(tiles[t], masses[t], total)
    return Tiles(tiles, masses, total)


@kernel
def _chain_sample(rows: Array, weights: Array, count: float, phase: float) -> Array:
    """Draw up to ``CHAIN_ROWS`` of ``rows`` at even steps along their summed weight.

    ``rows`` and ``weights`` are (n_rows,), and ``count`` is the sum of the weights.
    ``phase``, in [0, 1), places the draws within their steps.
    """
    sample = np.empty(int(min(max(count, 2.0), CHAIN_ROWS)), np.intp)
    at = 0
    reached = weights[0]
    for i in range(len(sample)):
        while reached <= (i + phase) * count / len(sample) and at + 1 < len(rows):
            at += 1
            reached += weights[at]
        sample[i] = rows[at]
    return sample


@routine
def _posterior_factor(
    statistics: Array, prior: Array, noise: Array, out: Array
) -> None:
    """Write the inverse Cholesky factor of the posterior's statistics.

    ``statistics``, ``prior`` and ``out`` are lower triangles (d + 1, d + 1).
    """
    size = len(out)
    for a in range(size):
        for b in range(a + 1):
            out[a, b] = statistics[a, b] + prior[a, b]
        out[a, a] += statistics[0, 0] * noise[a]
    cholesky(out)
    invert_lower(out)


@routine
def _class_form(
    statistics: Array,
    model: NodeModel,
    draw: bool | np.bool_,
    form: Array,
) -> None:
    """Write ln(weight * density) of one class as a quadratic form, up to a constant.

    The parameters are a draw from the posterior (by Bartlett's decomposition), or its
    point estimate. The density is averaged over the measurement error.

    ``statistics`` and ``form`` are lower triangles (d + 1, d + 1).
    """
    prior, noise, root, row, state = model
    size = len(form)
    count = max(statistics[0, 0], 0.0)
    _posterior_factor(statistics, prior, noise, root)
    _clear(form)
    constant = np.log(gamma(state, count + 1) if draw else count + 1)
    for a in range(1, size):
        # One row of the factor of the precision.
        if draw:
            diagonal = np.sqrt(2 * gamma(state, (count + EXTRA_DOF + a) / 2))
        else:
            diagonal = np.sqrt(count + EXTRA_DOF + size - 1)
        for b in range(a + 1):
            row[b] = diagonal * root[a, b]
        if draw:
            for c in range(a):
                below = normal(state)
                for b in range(c + 1):
                    row[b] += below * root[c, b]
        constant += np.log(row[a])
        for b in range(a + 1):
            constant -= 0.5 * row[b] * row[b] * noise[b]
            for c in range(b):
                form[b, c] -= row[b] * row[c]
            form[b, b] -= 0.5 * row[b] * row[b]
    form[0, 0] += constant


@routine
def _odds_form(
    pair: Array,
    model: NodeModel,
    draw: bool | np.bool_,
    forms: Array,
) -> None:
    """Write the log-odds of class 0 to ``forms[0]``, and class 1's own form.

    ``pair``, the classes' statistics, and ``forms`` have the shape (2, d + 1, d + 1).
    """
    for k in range(2):
        _class_form(pair[k], model, draw, forms[k])
    for a in range(forms.shape[1]):
        for b in range(a + 1):
            forms[0, a, b] -= forms[1, a, b]


@routine
def _evaluate(tile: Array, form: Array, work: Array, out: Array) -> None:
    """Evaluate a lower-triangular quadratic form at each row of a tile.

    ``tile`` is (d + 1, TILE), and ``form`` (d + 1, d + 1). The first ``TILE`` entries
    of ``out`` get the values, and ``work`` is scratch.
    """
    for i in range(TILE):
        out[i] = form[0, 0]
    for a in range(1, len(form)):
        for i in range(TILE):
            work[i] = form[a, 0]
        for b in range(1, a - 1, 2):
            p = form[a, b]
            q = form[a, b + 1]
            for i in range(TILE):
                work[i] += p * tile[b, i] + q * tile[b + 1, i]
        p = form[a, a]
        q = form[a, a - 1] if a % 2 == 0 else 0.0
        for i in range(TILE):
            out[i] += tile[a, i] * (work[i] + p * tile[a, i] + q * tile[a - 1, i])


@routine
def _complete(total: Array, pair: Array) -> None:
    """Give class 1 of ``pair`` (2, d + 1, d + 1) what class 0 leaves of ``total``."""
    for a in range(len(total)):
        for b in range(a + 1):
            pair[1, a, b] = total[a, b] - pair[0, a, b]


@routine
def _label(
    data: Tiles,
    form: Array,
    state: Array,
    draw: bool | np.bool_,
    work: Array,
    pair: Array,
) -> None:
    """Sum the classes, with labels that are drawn or are the most probable.

    ``form`` (d + 1, d + 1) gives the log-odds of class 0, and ``pair``
    (2, d + 1, d + 1) gets the statistics. A drawn label is 0 where the log-odds pass a
    logistic variate.
    """
    tiles, masses, total = data
    odds = work[1]
    _clear(pair[0])
    for t in range(len(tiles)):
        _evaluate(tiles[t], form, work[0], odds)
        window = LOGISTICS[int(uniform(state) * (len(LOGISTICS) - TILE)) :]
        for i in range(TILE):
            odds[i] = masses[t, i] if odds[i] > draw * window[i] else 0.0
        add_statistics(tiles[t], odds, pair[0])
    _complete(total, pair)


@routine
def _e_step(
    data: Tiles,
    forms: Array,
    work: Array,
    pair: Array,
    shares: Array,
) -> tuple[float, float]:
    """Run an E-step. Return the log-likelihood, up to a constant, and the entropy.

    ``forms`` is from ``_odds_form``. ``pair`` (2, d + 1, d + 1) gets the statistics,
    and ``shares[tile, i]`` each row's probability of class 0.
    """
    tiles, masses, total = data
    odds = work[1]
    _clear(pair[0])
    fit = 0.0
    entropy = 0.0
    for t in range(len(tiles)):
        _evaluate(tiles[t], forms[0], work[0], odds)
        for i in range(TILE):
            ratio = exp_negative(-abs(odds[i]))
            rarer = ratio / (1 + ratio)
            excess = log1p_unit(ratio)
            fit += masses[t, i] * (max(odds[i], 0.0) + excess)
            entropy += masses[t, i] * (rarer * abs(odds[i]) + excess)
            shares[t, i] = 1 - rarer if odds[i] > 0 else rarer
        for i in range(TILE):
            odds[i] = shares[t, i] * masses[t, i]
        add_statistics(tiles[t], odds, pair[0])
    _complete(total, pair)
    return fit + _sum_over_rows(forms[1], total), entropy


@routine
def _most_bimodal(data: Tiles, noise: Array) -> int:
    """Return the column with the least kurtosis less squared skewness.

    Pearson's inequality bounds that from below, with equality for two points. The
    measurement error is added, or any 0/1 column would win.
    """
    tiles, masses, total = data
    best = 1
    lowest = np.inf
    for j in range(1, len(total)):
        mean = total[j, 0] / total[0, 0]
        m2 = 0.0
        m3 = 0.0
        m4 = 0.0
        for t in range(len(tiles)):
            for i in range(TILE):
                x = tiles[t, j, i] - mean
                term = masses[t, i] * x * x
                m2 += term
                m3 += term * x
                m4 += term * x * x
        blur = noise[j] * total[0, 0]
        m4 += noise[j] * (6 * m2 + 3 * blur)
        m2 += blur
        score = (m4 * m2 - m3 * m3) / (m2 * m2 * m2)
        if m2 > 2 * blur and score < lowest:
            best = j
            lowest = score
    return best


@routine
def _principal_axis(prior: Array, direction: Array, image: Array) -> None:
    """Turn ``direction`` (d + 1,) towards the node's principal axis, in place."""
    size = len(prior)
    for _ in range(_POWER_ITERATIONS):
        norm = 0.0
        for a in range(1, size):
            image[a] = 0.0
            for b in range(1, size):
                covariance = prior[max(a, b), min(a, b)] - prior[a, 0] * prior[b, 0]
                image[a] += covariance * direction[b]
            norm += abs(image[a])
        for a in range(1, size):
            direction[a] = image[a] / norm


@routine
def _start(
    number: int,
    data: Tiles,
    model: NodeModel,
    own: Array,
    work: Array,
    form: Array,
) -> None:
    """Write a form (d + 1, d + 1) whose sign makes the first labels.

    The starts cut across the principal axis, across the most bimodal column, between
    the core and the rim (by ``own``, the node's form), then across random directions.
    """
    size = len(form)
    _clear(form)
    if number == 1:
        form[_most_bimodal(data, model.noise), 0] = 1.0
    elif number == 2:
        for a in range(1, size):
            for b in range(a + 1):
                form[a, b] = own[a, b]
    else:
        direction = work[0]
        for a in range(1, size):
            direction[a] = normal(model.state) * np.sqrt(-own[a, a])
        if number == 0:
            _principal_axis(model.prior, direction, work[1])
        for a in range(1, size):
            form[a, 0] = direction[a]
    # The cut goes through the form's mean over the node.
    form[0, 0] = -_sum_over_rows(form, model.prior)


@routine
def _sum_over_rows(form: Array, statistics: Array) -> float:
    """Add up a quadratic form over the rows that have these statistics."""
    total = 0.0
    for a in range(len(form)):
        for b in range(a + 1):
            total += form[a, b] * statistics[a, b]
    return total


@routine
def _blend(target: Array, source: Array, share: float) -> None:
    """Move a pair of statistics (2, d + 1, d + 1) that share of the way to another."""
    for k in range(2):
        for a in range(target.shape[1]):
            for b in range(a + 1):
                target[k, a, b] += share * (source[k, a, b] - target[k, a, b])


@routine
def _clear(matrix: Array) -> None:
    for a in range(len(matrix)):
        for b in range(len(matrix)):
            matrix[a, b] = 0.0


@routine
def _share_out(
    weights: Array, shares: Array, draw: bool, phase: float, first: Array
) -> None:
    """Write the weight (n_rows,) that goes to the first child, given its shares."""
    for i in range(len(weights)):
        copies = 1.0
        offset = 0.5
        if draw:  # Each copy of a row is drawn. Golden-ratio steps spread them evenly.
            copies = np.ceil(weights[i])
            offset = phase + i * _GOLDEN
            offset -= np.floor(offset)
        taken = np.floor(copies * shares[i // TILE, i % TILE] + offset)
        first[i] = weights[i] if taken >= copies else taken * (weights[i] / copies)


@kernel
def find_split(
    Z: Array,
    rows: Array,
    weights: Array,
    noise: Array,
    n_init: int,
    n_sweeps: int,
    draw: bool,
    seed: int,
) -> tuple[Array, float, Array]:
    """Fit two Gaussians to a node's rows.

    Parameters
    ----------
    Z : ndarray of shape (n, d)
        The table.
    rows, weights : ndarray of shape (n_rows,)
        The node's rows of it, and their weights.
    noise : ndarray of shape (d + 1,)
        The measurement variances, after a 0 for the column of ones.
    n_init, n_sweeps : int
        The starts, and the sweeps from the best of them.
    draw : bool
        Whether rows are shared between the children by their posterior, or its mode.
    seed : int
        A well-mixed 64-bit number.

    Returns
    -------
    pair : ndarray of shape (2, d + 1, d + 1)
        The lower triangles of the children's statistics.
    entropy : float
        Of the labels.
    first : ndarray of shape (n_rows,)
        The weight of each row that goes to the first child.
    """
    state = np.empty(1, np.uint64)
    state[0] = seed
    node = _tiles(Z, rows, weights)
    size = len(node.total)
    count = node.total[0, 0]
    sample = _chain_sample(rows, weights, count, uniform(state))
    unit = np.empty(len(sample))
    for i in range(len(unit)):
        unit[i] = 1.0
    chain = _tiles(Z, sample, unit)

    prior = np.zeros((size, size))
    padded = np.zeros(size)
    for a in range(size):
        for b in range(a + 1):
            prior[a, b] = node.total[a, b] / count
        if a > 0:
            padded[a] = noise[a] + ROUNDING * prior[a, a]
            prior[a, a] += padded[a]
    model = NodeModel(prior, padded, np.zeros((size, size)), np.zeros(size), state)

    # Literals would each compile their own copy of a routine.
    sampled = np.bool_(True)
    estimated = np.bool_(False)
    pair = np.zeros((2, size, size))
    best = np.zeros((2, size, size))
    forms = np.zeros((2, size, size))
    own = np.zeros((size, size))
    shares = np.empty((len(node.tiles) + CHAIN_ROWS // TILE, TILE))
    work = np.empty((2, max(TILE, size)))
    # ``own`` is the form of the node as a single Gaussian.
    _class_form(node.total, model, estimated, own)

    # A few sweeps from each start, on the sample.
    highest = -np.inf
    for number in range(n_init):
        _start(number, chain, model, own, work, forms[0])
        _label(chain, forms[0], state, estimated, work, pair)
        for _ in range(TRIAL_SWEEPS):
            _odds_form(pair, model, sampled, forms)
            _label(chain, forms[0], state, sampled, work, pair)
        _odds_form(pair, model, estimated, forms)
        fit, _ = _e_step(chain, forms, work, pair, shares)
        if fit > highest + 1e-4:  # Rounding must not choose between equal fits.
            highest = fit
            _blend(best, pair, 1.0)

    # The chain from the best start. ``best`` becomes the mean of its second half.
    _blend(pair, best, 1.0)
    burn_in = n_sweeps // 2
    for sweep in range(n_sweeps):
        _odds_form(pair, model, sampled, forms)
        _label(chain, forms[0], state, sampled, work, pair)
        if sweep >= burn_in:
            _blend(best, pair, 1 / (sweep - burn_in + 1))

    # EM on all the rows, until the split clearly pays or clearly will not. A gain above
    # twice the BIC's penalty pays under every criterion.
    enough = _sum_over_rows(own, node.total) + size * (size + 1) / 2 * np.log(count + 1)
    n_passes = max(min(_MAX_PASSES, _MAX_WORK // (len(rows) * size * size)), 1)
    previous = -np.inf
    entropy = 0.0
    for step in range(n_passes):
        _odds_form(best, model, estimated, forms)
        # The forms hold ln(count + 1) in place of ln(weight). This offset puts the
        # children's on the scale of ``own``.
        offset = np.log((best[0, 0, 0] + best[1, 0, 0] + 2) / (count + 1))
        fit, entropy = _e_step(node, forms, work, best, shares)
        fit -= count * offset
        at_this_rate = fit + (fit - previous) * (n_passes - step)
        if fit > enough or at_this_rate < enough:
            break
        previous = fit

    first = np.empty(len(rows))
    _share_out(weights, shares, draw, uniform(state), first)
    return best, entropy, first


def row_statistics(Z: Array, rows: Array, weights: Array) -> Array:
    """Return the statistics (d + 1, d + 1), in the lower triangle, of ``Z[rows]``.

    ``weights`` has the shape of ``rows``, (n_rows,).
    """
    return _tiles(Z, rows, weights).total
