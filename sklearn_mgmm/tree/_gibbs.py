"""The compiled search for one split: Wilson's Gibbs sampler, from several starts.

Rows are held as tiles, and Gaussians as sufficient statistics. The conjugate update is
then an addition: the node's statistics over its count are the prior, and the Cholesky
factor of prior plus data holds the posterior count, mean and scale matrix. With two
classes only the log-odds matter, and they are one quadratic form in [1, x].
"""

import numpy as np

from sklearn_mgmm._gaussian._kernels import TILE, add_statistics, cholesky, invert_lower
from sklearn_mgmm._gaussian._moments import ROUNDING
from sklearn_mgmm._gaussian._niw import EXTRA_DOF
from sklearn_mgmm._runtime import Array, kernel, routine
from sklearn_mgmm._simd import exp_negative, log1p_unit

# The chain sees this many rows of a node; the split is then scored on all of them.
CHAIN_ROWS = 512
# Sweeps that each start gets before only the best goes on.
TRIAL_SWEEPS = 4
# A split in doubt gets EM passes over all rows, up to this many or this much work.
_MAX_PASSES = 30
_MAX_WORK = 2**31
_GOLDEN = 0.6180339887498949


@kernel
def _tiles(Z: Array, rows: Array, weights: Array) -> tuple[Array, Array, Array]:
    """Return the rows as tiles, their weights (0 for padding), and their statistics."""
    n_tiles = -(-len(rows) // TILE)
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
    return tiles, masses, total


@kernel
def _chain_sample(rows: Array, weights: Array, count: float, phase: float) -> Array:
    """Draw rows at even steps along their cumulative weight."""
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
def _posterior(statistics: Array, prior: Array, noise: Array, out: Array) -> None:
    """Write the inverse Cholesky factor of the posterior's statistics."""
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
    model: tuple[Array, Array, Array, Array],
    rng: np.random.Generator,
    draw: bool | np.bool_,
    form: Array,
) -> None:
    """Write ln(weight * density) of one class as a quadratic form, up to a constant.

    The parameters are a draw from the posterior (by Bartlett's decomposition), or its
    point estimate. The density is averaged over the measurement error.
    """
    prior, noise, root, row = model
    size = len(form)
    count = max(statistics[0, 0], 0.0)
    _posterior(statistics, prior, noise, root)
    _clear(form)
    constant = np.log(rng.standard_gamma(count + 1) if draw else count + 1)
    for a in range(1, size):
        if draw:
            diagonal = np.sqrt(2 * rng.standard_gamma((count + EXTRA_DOF + a) / 2))
        else:
            diagonal = np.sqrt(count + EXTRA_DOF + size - 1)
        for b in range(a + 1):
            row[b] = diagonal * root[a, b]
        for c in range(a if draw else 0):
            normal = rng.standard_normal()
            for b in range(c + 1):
                row[b] += normal * root[c, b]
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
    model: tuple[Array, Array, Array, Array],
    rng: np.random.Generator,
    draw: bool | np.bool_,
    forms: Array,
) -> None:
    """Write the log-odds of class 0 to ``forms[0]``, and class 1's own form."""
    for k in range(2):
        _class_form(pair[k], model, rng, draw, forms[k])
    for a in range(forms.shape[1]):
        for b in range(a + 1):
            forms[0, a, b] -= forms[1, a, b]


@routine
def _evaluate(tile: Array, form: Array, work: Array, out: Array) -> None:
    """Evaluate a lower-triangular quadratic form at each row of a tile."""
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
    """Give class 1 whatever class 0 did not take."""
    for a in range(len(total)):
        for b in range(a + 1):
            pair[1, a, b] = total[a, b] - pair[0, a, b]


@routine
def _label(
    data: tuple[Array, Array, Array],
    form: Array,
    thresholds: Array,
    work: Array,
    pair: Array,
) -> None:
    """Sum the classes, with a row in class 0 if its log-odds pass its threshold."""
    tiles, masses, total = data
    odds = work[1]
    _clear(pair[0])
    for t in range(len(tiles)):
        _evaluate(tiles[t], form, work[0], odds)
        window = thresholds[t * TILE :]
        for i in range(TILE):
            odds[i] = masses[t, i] if odds[i] > window[i] else 0.0
        add_statistics(tiles[t], odds, pair[0])
    _complete(total, pair)


@routine
def _soften(
    data: tuple[Array, Array, Array],
    forms: Array,
    work: Array,
    pair: Array,
    shares: Array,
) -> tuple[float, float]:
    """Run an E-step. Return the log-likelihood, up to a constant, and the entropy."""
    tiles, masses, total = data
    odds = work[1]
    _clear(pair[0])
    fit = entropy = 0.0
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
    for a in range(len(total)):
        for b in range(a + 1):
            fit += forms[1, a, b] * total[a, b]
    return fit, entropy


@routine
def _most_bimodal(data: tuple[Array, Array, Array], noise: Array) -> int:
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
                m2 = m2 + term
                m3 = m3 + term * x
                m4 = m4 + term * x * x
        blur = noise[j] * total[0, 0]
        m2, m4 = m2 + blur, m4 + noise[j] * (6 * m2 + 3 * blur)
        score = (m4 * m2 - m3 * m3) / (m2 * m2 * m2)
        if m2 > 2 * blur and score < lowest:
            best = j
            lowest = score
    return best


@routine
def _start(
    number: int,
    data: tuple[Array, Array, Array],
    prior: Array,
    noise: Array,
    own: Array,
    rng: np.random.Generator,
    work: Array,
    form: Array,
) -> None:
    """Write a form whose sign makes the first labels.

    The starts cut across the principal axis, across the most bimodal column, between
    the core and the rim (by ``own``, the node's form), then across random directions.
    """
    size = len(form)
    direction = work[0]
    image = work[1]
    for a in range(size):
        direction[a] = 0.0
    _clear(form)
    if number == 1:
        direction[_most_bimodal(data, noise)] = 1.0
    elif number != 2:
        for a in range(1, size):
            direction[a] = rng.standard_normal() * np.sqrt(-own[a, a])
    for _ in range(12 if number == 0 else 0):  # power iteration
        norm = 0.0
        for a in range(1, size):
            image[a] = 0.0
            for b in range(1, size):
                covariance = prior[max(a, b), min(a, b)] - prior[a, 0] * prior[b, 0]
                image[a] += covariance * direction[b]
            norm += abs(image[a])
        for a in range(1, size):
            direction[a] = image[a] / norm
    mean = 0.0
    for a in range(1, size):
        for b in range(a + 1):
            form[a, b] = own[a, b] if number == 2 else direction[a] * (b == 0)
            mean += form[a, b] * prior[a, b]
    form[0, 0] = -mean


@routine
def _blend(target: Array, source: Array, share: float) -> None:
    """Move a pair of statistics that share of the way to another."""
    for k in range(2):
        for a in range(target.shape[1]):
            for b in range(a + 1):
                target[k, a, b] += share * (source[k, a, b] - target[k, a, b])


@routine
def _clear(matrix: Array) -> None:
    for a in range(len(matrix)):
        for b in range(len(matrix)):
            matrix[a, b] = 0.0


@kernel
def find_split(
    Z: Array,
    rows: Array,
    weights: Array,
    noise: Array,
    n_init: int,
    n_sweeps: int,
    draw: bool,
    logistic: Array,
    rng: np.random.Generator,
) -> tuple[Array, float, Array]:
    """Fit two Gaussians to a node's rows.

    ``noise`` has a leading 0 for the row of ones. Each sweep draws its labels against
    a window of ``logistic``, a pool of standard logistic variates. With ``draw``,
    rows are shared between the children by their posterior; without, by its mode.

    Returns the children's statistics (lower triangles), the entropy of the labels, and
    the weight of each row that goes to the first child.
    """
    node = _tiles(Z, rows, weights)
    total = node[2]
    size = len(total)
    count = total[0, 0]
    sample = _chain_sample(rows, weights, count, rng.random())
    unit = np.empty(len(sample))
    for i in range(len(unit)):
        unit[i] = 1.0
    chain = _tiles(Z, sample, unit)

    prior = np.zeros((size, size))
    padded = np.zeros(size)
    for a in range(size):
        for b in range(a + 1):
            prior[a, b] = total[a, b] / count
        padded[a] = noise[a] + ROUNDING * prior[a, a] * (a > 0)
        prior[a, a] += padded[a]
    model = (prior, padded, np.zeros((size, size)), np.zeros(size))
    # Literals would each compile their own copy of a routine.
    sampled = np.bool_(True)
    estimated = np.bool_(False)
    pair = np.zeros((2, size, size))
    best = np.zeros((2, size, size))
    forms = np.zeros((2, size, size))
    unsplit = np.zeros((2, size, size))
    shares = np.empty((len(node[0]) + CHAIN_ROWS // TILE, TILE))
    work = np.empty((2, max(TILE, size)))
    zeros = np.zeros(CHAIN_ROWS)
    _complete(total, pair)
    _odds_form(pair, model, rng, estimated, unsplit)
    own = unsplit[1]  # The form of a class that has all the rows.

    highest = -np.inf
    for number in range(n_init + 1):
        last = number == n_init
        if last:
            _blend(pair, best, 1.0)
        else:
            _start(number, chain, prior, padded, own, rng, work, forms[0])
            _label(chain, forms[0], zeros, work, pair)
        for sweep in range(n_sweeps if last else TRIAL_SWEEPS):
            _odds_form(pair, model, rng, sampled, forms)
            offset = int(rng.random() * (len(logistic) - CHAIN_ROWS))
            _label(chain, forms[0], logistic[offset:], work, pair)
            if last and sweep >= n_sweeps // 2:
                _blend(best, pair, 1 / (sweep - n_sweeps // 2 + 1))
        if not last:
            _odds_form(pair, model, rng, estimated, forms)
            fit, _ = _soften(chain, forms, work, pair, shares)
            if fit > highest + 1e-4:  # Rounding must not choose between equal fits.
                highest = fit
                _blend(best, pair, 1.0)

    # A gain above twice the BIC's penalty is beyond doubt under every criterion.
    enough = 0.5 * size * (size + 1) * np.log(count + 1)
    for a in range(size):
        for b in range(a + 1):
            enough += own[a, b] * total[a, b]
    n_passes = max(min(_MAX_PASSES, _MAX_WORK // (len(rows) * size * size)), 1)
    previous = -np.inf
    entropy = 0.0
    for step in range(n_passes):
        _odds_form(best, model, rng, estimated, forms)
        offset = np.log((best[0, 0, 0] + best[1, 0, 0] + 2) / (count + 1))
        fit, entropy = _soften(node, forms, work, best, shares)
        fit -= count * offset
        if fit > enough or fit + (fit - previous) * (n_passes - step) < enough:
            break
        previous = fit

    # Golden-ratio steps spread the draws evenly.
    first = np.empty(len(rows))
    phase = rng.random()
    for i in range(len(rows)):
        copies = np.ceil(weights[i]) if draw else 1.0
        u = phase + i * _GOLDEN
        u = u - np.floor(u) if draw else 0.5
        taken = np.floor(copies * shares[i // TILE, i % TILE] + u)
        first[i] = weights[i] if taken >= copies else taken * (weights[i] / copies)
    return best, entropy, first


def row_statistics(Z: Array, rows: Array, weights: Array) -> Array:
    """Return the lower triangle of the statistics of some rows."""
    return _tiles(Z, rows, weights)[2]


def keep_positive(rows: Array, weights: Array) -> tuple[Array, Array]:
    """Return the rows that have weight, and their weights."""
    kept = (weights > 0).nonzero()[0]
    return rows.take(kept), weights.take(kept)
