"""Find the classes, their number and the smoothing, judged by hidden pixels."""

from typing import NamedTuple

import numpy as np
from sklearn.cluster import kmeans_plusplus

from sklearn_mgmm._gaussian._moments import Gaussians
from sklearn_mgmm._grid import Lattice, cell_coordinates, spread
from sklearn_mgmm._runtime import Array, thread_map
from sklearn_mgmm.spatial._classes import kmeans, merge_clusters, one_hot, refit
from sklearn_mgmm.spatial._graph import Graph, blur, build_graph
from sklearn_mgmm.spatial._votes import USUAL_STRENGTHS, Election

# A large image is sampled in patches: this many pixels to compare guesses on, and
# this many pixels × classes to settle the best one on.
_TRIAL_SIZE = 2**15
_FINAL_BUDGET = 2**19
_PATCH_SIZE = 1024
# First guesses cluster the pixels themselves, then their surroundings at these radii.
_GUESS_RADII = (0.0, 0.4, 1.5)
_SPARE_CLUSTERS = 6
_TRIAL_ROUNDS, _FINAL_ROUNDS = 6, 4
# Pixels this many standard deviations out stay visible: one would swamp the scores.
_EXTREME = 5.0
# Another class must gain this many nats a pixel, and two standard errors.
_LEAST_GAIN = 0.005


class Candidate(NamedTuple):
    """Classes and the strengths of the polls, and how well they predict."""

    classes: Gaussians
    strengths: Array
    scores: Array  # (n_hidden,), the log-likelihood of each hidden pixel


class Sample(NamedTuple):
    """The pixels that the search works on."""

    Z: Array
    graph: Graph
    noise: Array
    hidden: Array  # indices of the pixels that neither vote nor shape the classes


def search(
    Z: Array,
    lattice: Lattice,
    noise: Array,
    numbers: range,
    seed: int,
    n_jobs: int | None,
) -> tuple[Gaussians, Array]:
    """Try ``numbers`` of classes until two in a row predict hidden pixels no better."""
    sample = _draw_sample(Z, lattice, noise, _TRIAL_SIZE, seed)
    best = _best_trial(sample, numbers[0], seed, n_jobs)
    for n_components in numbers[1:]:
        if n_components > len(best.classes.weights) + 2 or len(sample.hidden) < 2:
            break
        candidate = _best_trial(sample, n_components, seed, n_jobs)
        gains = candidate.scores - best.scores
        if gains.mean() > max(_LEAST_GAIN, 2 * gains.std() / np.sqrt(len(gains))):
            best = candidate

    n_components = len(best.classes.weights)
    size = max(_FINAL_BUDGET // n_components, _TRIAL_SIZE)
    Z, graph, _, hidden = _draw_sample(Z, lattice, noise, size, seed)
    election = Election(Z, graph, noise, n_components, n_jobs)
    election.weigh(best.classes)
    election.guess(best.strengths, hidden)
    election.vote(best.strengths, hidden)
    return _improve(election, hidden, best.classes, best.strengths, _FINAL_ROUNDS)[:2]


def _draw_sample(
    Z: Array, lattice: Lattice, noise: Array, size: int, seed: int
) -> Sample:
    """Take the whole image, or patches of a large one, and hide some pixels."""
    cells, strides = lattice.cells, lattice.strides
    if len(Z) > 1.5 * size:
        keep = _choose_patches(Z, cells, strides, size, seed)
        Z, cells = Z[keep], cells[keep]
    order = np.random.default_rng(seed).permutation(len(Z))
    order = order[(np.abs(Z[order]) < _EXTREME).all(axis=1)]
    n_hidden = max(len(Z) // 10, min(len(Z) // 4, 256))
    hidden = np.sort(order[:n_hidden])
    return Sample(Z, build_graph(cells, strides), noise, hidden)


def _choose_patches(
    Z: Array, cells: Array, strides: Array, size: int, seed: int
) -> Array:
    """Mark patches: most evenly spread, the rest unusual, so no rare class is lost."""
    side = round(_PATCH_SIZE ** (1 / (len(strides) - 1)))
    corners = cells.copy()
    for along, stride in zip(cell_coordinates(cells, strides), strides, strict=False):
        corners -= along % side * stride
    # Runs of pixels share a patch, so only their first pixels need sorting.
    firsts = np.flatnonzero(np.diff(corners, prepend=-1))
    lengths = np.diff(firsts, append=len(Z))
    patches = np.unique(corners[firsts], return_inverse=True)[1]
    n_patches = int(patches.max()) + 1
    n_wanted = max(int(n_patches * size / len(Z)), 1)
    n_unusual = min(n_wanted // 3, 16) if Z.shape[1] else 0
    chosen = np.zeros(n_patches, bool)
    chosen[spread(n_patches, n_wanted - n_unusual)] = True
    if n_unusual:
        means = np.add.reduceat(Z, firsts) / lengths[:, None]
        chosen[patches[kmeans_plusplus(means, n_unusual, random_state=seed)[1]]] = True
    return np.repeat(chosen[patches], lengths)


def _best_trial(
    sample: Sample, n_components: int, seed: int, n_jobs: int | None
) -> Candidate:
    """Improve each first guess for a few rounds, and keep the best."""
    Z, graph, noise, hidden = sample

    def attempt(radius: float) -> Candidate:
        election = Election(Z, graph, noise, n_components, 1)
        labels = _first_guess(sample, n_components, radius, seed)
        election.z[:] = one_hot(labels, n_components)
        election.z[:, hidden] = 0
        classes = refit(Z, election.z, noise, None, 1)
        strengths = np.array(USUAL_STRENGTHS)
        return _improve(election, hidden, classes, strengths, _TRIAL_ROUNDS)

    trials = thread_map(attempt, _GUESS_RADII, n_jobs)
    return max(trials, key=lambda trial: trial.scores.sum())


def _first_guess(sample: Sample, n_components: int, radius: float, seed: int) -> Array:
    """Cluster the pixels' own features, or with a radius those of their surround."""
    Z, graph, noise, hidden = sample
    if radius == 0:
        return kmeans(Z, n_components, seed)
    maps = np.ones((Z.shape[1] + 1, len(Z)), np.float32)
    maps[1:] = Z.T.clip(-4 * _EXTREME, 4 * _EXTREME)
    maps[:, hidden] = 0
    blur(maps, graph, radius, maps, 1)
    surround = np.ascontiguousarray((maps[1:] / np.maximum(maps[0], 1e-4)).T, float)
    # k-means would rather halve a large class than find a small one. The halves have
    # the same features, as a pixel is no part of its surround, and so they rejoin.
    n_clusters = n_components + _SPARE_CLUSTERS
    labels = kmeans(surround, n_clusters, seed)
    z = one_hot(labels, n_clusters)
    z[:, hidden] = 0
    return merge_clusters(Z, z, noise, n_components)[labels]


def _improve(
    election: Election,
    hidden: Array,
    classes: Gaussians,
    strengths: Array,
    n_rounds: int,
) -> Candidate:
    """Learn the strengths, vote and refit the classes, in turn."""
    for number in range(n_rounds):
        peaks = election.weigh(classes)
        if number % 2:
            strengths = election.learn(strengths, hidden)
        scores = (peaks + election.vote(strengths, hidden))[hidden]
        election.z[:, hidden] = 0
        classes = refit(
            election.Z, election.z, election.noise, classes, election.n_jobs
        )
    return Candidate(classes, strengths, scores)
