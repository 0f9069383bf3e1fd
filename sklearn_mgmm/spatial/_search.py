"""Find the classes, their number and the smoothing, judged by hidden pixels."""

from typing import NamedTuple

import numpy as np
from sklearn.cluster import kmeans_plusplus

from sklearn_mgmm._gaussian._moments import Gaussians
from sklearn_mgmm._grid import cell_coordinates, spread
from sklearn_mgmm._runtime import Array, thread_map
from sklearn_mgmm.spatial._classes import kmeans, merge_clusters, one_hot, refit
from sklearn_mgmm.spatial._graph import Graph, blur, build_graph
from sklearn_mgmm.spatial._votes import Election, Smoothing, usual_smoothing

# A larger image is searched on patches that hold about this many pixels.
_SAMPLE_SIZE = 2**16
_PATCH_SIZE = 1024
_HIDDEN_SHARE = 1 / 10
# First guesses cluster the pixels themselves, then their surroundings at these radii.
_GUESS_RADII = (0.0, 0.4, 1.5)
_TRIAL_ROUNDS, _FINAL_ROUNDS = 3, 6
# Another class must gain this many nats a pixel, and two standard errors.
_LEAST_GAIN = 0.005


class Candidate(NamedTuple):
    """Classes and smoothing, with the state that further rounds resume from."""

    classes: Gaussians
    smoothing: Smoothing
    z: Array  # (n_components, n_pixels)
    scores: Array  # (n_hidden,), the log-likelihood of each hidden pixel


class Sample(NamedTuple):
    """The pixels that the search works on."""

    Z: Array
    graph: Graph
    noise: Array
    hidden: Array  # indices of the pixels that neither vote nor shape the classes


def draw_sample(
    Z: Array, cells: Array, strides: Array, noise: Array, seed: int
) -> Sample:
    """Take the whole image, or patches of a large one, and hide some pixels."""
    if len(Z) > _SAMPLE_SIZE:
        keep = _choose_patches(Z, cells, strides, seed)
        Z, cells = Z[keep], cells[keep]
    order = np.random.default_rng(seed).permutation(len(Z))
    hidden = np.sort(order[: int(_HIDDEN_SHARE * len(Z))])
    return Sample(Z, build_graph(cells, strides), noise, hidden)


def _choose_patches(Z: Array, cells: Array, strides: Array, seed: int) -> Array:
    """Mark patches: most evenly spread, the rest unusual, so no rare class is lost."""
    side = round(_PATCH_SIZE ** (1 / (len(strides) - 1)))
    corners = cells.copy()
    for along, stride in zip(cell_coordinates(cells, strides), strides, strict=False):
        corners -= along % side * stride
    # Runs of pixels share a patch, so only their first pixels need sorting.
    firsts = np.flatnonzero(np.diff(corners, prepend=-1))
    lengths = np.diff(firsts, append=len(Z))
    patches = np.unique(corners[firsts], return_inverse=True)[1]
    counts = np.bincount(patches, lengths)
    n_wanted = max(int(len(counts) * _SAMPLE_SIZE / len(Z)), 1)
    n_unusual = min(n_wanted // 4, 16) if Z.shape[1] else 0
    chosen = np.zeros(len(counts), bool)
    chosen[spread(len(counts), n_wanted - n_unusual)] = True
    if n_unusual:
        sums = [np.bincount(patches, run) for run in np.add.reduceat(Z, firsts).T]
        means = np.transpose(sums / counts)
        chosen[kmeans_plusplus(means, n_unusual, random_state=seed)[1]] = True
    return np.repeat(chosen[patches], lengths)


def search(
    sample: Sample, n_components: int, seed: int, n_jobs: int | None
) -> Candidate:
    """Try each first guess for a few rounds, and finish the best."""

    def attempt(radius: float) -> Candidate:
        guess = _first_guess(sample, n_components, radius, seed)
        return _improve(sample, guess, _TRIAL_ROUNDS, 1)

    trials = thread_map(attempt, _GUESS_RADII, n_jobs)
    best = max(trials, key=lambda trial: trial.scores.sum())
    return _improve(sample, best, _FINAL_ROUNDS, n_jobs)


def search_number(
    sample: Sample, max_components: int, seed: int, n_jobs: int | None
) -> Candidate:
    """Add classes until two more in a row fail to predict the hidden pixels better."""
    best = search(sample, 1, seed, n_jobs)
    for n_components in range(2, max_components + 1):
        if n_components > len(best.z) + 2:
            break
        candidate = search(sample, n_components, seed, n_jobs)
        gains = candidate.scores - best.scores
        if gains.mean() > max(_LEAST_GAIN, 2 * gains.std() / np.sqrt(len(gains))):
            best = candidate
    return best


def _first_guess(
    sample: Sample, n_components: int, radius: float, seed: int
) -> Candidate:
    """Cluster the pixels' own features, or with a radius those of their surround."""
    Z, graph, noise, hidden = sample
    if radius == 0:
        labels = kmeans(Z, n_components, seed)
    else:
        maps = np.ones((Z.shape[1] + 1, len(Z)), np.float32)
        maps[1:] = Z.T
        maps[:, hidden] = 0
        blur(maps, graph, radius, maps, 1)
        surround = (maps[1:] / np.maximum(maps[0], 1e-6)).T
        # k-means would rather halve a large class than find a small one. The halves
        # have the same features, as a pixel is no part of its surround, and so rejoin.
        n_clusters = n_components + 6
        labels = kmeans(np.ascontiguousarray(surround, float), n_clusters, seed)
        z = one_hot(labels, n_clusters)
        z[:, hidden] = 0
        labels = merge_clusters(Z, z, noise, n_components)[labels]
    z = one_hot(labels, n_components)
    z[:, hidden] = 0
    smoothing = usual_smoothing(n_components)
    return Candidate(refit(Z, z, noise, None, 1), smoothing, z, np.empty(0))


def _improve(
    sample: Sample, candidate: Candidate, n_rounds: int, n_jobs: int | None
) -> Candidate:
    """Learn the smoothing, vote and refit the classes, in turn."""
    Z, graph, noise, hidden = sample
    classes, smoothing, z, scores = candidate
    election = Election(Z, graph, noise, len(z), n_jobs)
    election.z[:] = z
    for _ in range(n_rounds):
        peaks = election.weigh(classes)
        smoothing = election.learn(smoothing, hidden)
        scores = (peaks + election.vote(smoothing, hidden))[hidden]
        election.z[:, hidden] = 0
        classes = refit(Z, election.z, noise, classes, n_jobs)
    return Candidate(classes, smoothing, election.z, scores)
