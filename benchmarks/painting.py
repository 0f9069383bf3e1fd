"""Classes from simulated brush strokes, and objects from classes, beside their peers.

Usage: python benchmarks/painting.py DATA

DATA holds ``images``, with a folder for each kind, and ``nuclei``.
"""

import sys
import time
import warnings
from collections import defaultdict
from pathlib import Path

import numpy as np
from functions import watershed_objects
from scipy import ndimage
from skimage import feature, filters, morphology, segmentation
from sklearn.ensemble import RandomForestClassifier

from sklearn_mgmm import ImageFeatures, MixtureSegmenter, StudentTSVGMM, split_objects

N_CORRECTIONS = 4


def load(folder):
    return [
        tuple(np.load(path)[key] for key in "Xy")
        for path in sorted(folder.glob("*.npz"))
    ]


def overlaps(labels, truth):
    """Intersection over union of each label from 0 with each class from 1."""
    known = (truth > 0) & (labels >= 0)
    counts = np.zeros((max(labels.max() + 1, truth.max()), truth.max()))
    np.add.at(counts, (labels[known], truth[known] - 1), 1)
    unions = counts.sum(axis=0) + counts.sum(axis=1, keepdims=True) - counts
    return counts / np.maximum(unions, 1), counts.sum(axis=0) > 0


def named(labels, truth):
    table, present = overlaps(labels, truth)
    return np.diag(table)[present].mean()


def strokes(truth, seed, n_strokes=5, length=40):
    """Seeds from 0: random walks, three pixels wide, in the core of each class."""
    rng, seeds = np.random.default_rng(seed), np.full(truth.shape, -1)
    steps = np.array(
        [(0, 1), (1, 1), (1, 0), (1, -1), (0, -1), (-1, -1), (-1, 0), (-1, 1)]
    )
    for label in np.unique(truth[truth > 0]):
        inside = truth == label
        core = ndimage.binary_erosion(inside, iterations=2)
        if core.sum() < 0.3 * inside.sum():
            core |= morphology.skeletonize(inside)
        free, places = np.pad(core, 1), np.argwhere(core) + 1
        for place in places[rng.integers(len(places), size=n_strokes)]:
            heading = rng.integers(8)
            for step in range(length):
                free[tuple(place)] = False
                turns = (0, 1, -1, 2, -2, 3, -3, 4)[: 5 if step else 8]
                ways = [
                    (heading + t) % 8
                    for t in turns
                    if free[tuple(place + steps[(heading + t) % 8])]
                ]
                if not ways:
                    break
                heading = ways[0]
                place = place + steps[heading]
        seeds[ndimage.binary_dilation(core & ~free[1:-1, 1:-1]) & inside] = label - 1
    return seeds


def correction(labels, truth, seeds):
    """Add a stroke to the largest error, as a user would."""
    errors = morphology.label(np.where((labels != truth - 1) & (seeds < 0), truth, 0))
    if not errors.any():
        return seeds
    largest = errors == 1 + np.bincount(errors.ravel())[1:].argmax()
    return np.maximum(seeds, strokes(truth * largest, 0, n_strokes=1))


def ours(X, marks):
    """Return the labels of the marked image, and a function for other images."""
    axis = -1 if X.ndim == 3 else "auto"
    features = ImageFeatures(texture="filters", channel_axis=axis, alpha=False)
    model = MixtureSegmenter(StudentTSVGMM(), features, shared=True)
    return model.fit_predict([X], seeds=[marks])[0], lambda X: model.predict([X])[0]


def forest(X, marks):
    """Do the same with 50 trees on scikit-image's filters, of up to six bands."""

    def describe(image):
        values = np.atleast_3d(image).astype(np.float32)
        values = np.where(np.isfinite(values), values, np.nanmedian(values, (0, 1)))
        values = values[..., :: 1 + values.shape[2] // 6]
        return feature.multiscale_basic_features(values, channel_axis=-1)

    def predict(planes):
        return model.predict(planes.reshape(-1, planes.shape[2])).reshape(
            planes.shape[:2]
        )

    own = describe(X)
    model = RandomForestClassifier(50, random_state=0)
    model.fit(own[marks >= 0], marks[marks >= 0])
    return predict(own), lambda X: predict(describe(X))


def painting(method, images, number):
    """Yield the name and value of each score, with strokes on one of the images."""
    X, truth = images[number]
    marks = strokes(truth, number)
    start = time.perf_counter()
    labels, predict = method(X, marks)
    yield "Seconds", time.perf_counter() - start
    score = named(labels, truth * (marks < 0))
    yield "Marked image", score
    yield "Other images", np.mean([named(predict(X), y) for X, y in images[2:6]])
    for _ in range(N_CORRECTIONS):
        before = score
        marks = correction(labels, truth, marks)
        labels, _ = method(X, marks)
        score = named(labels, truth * (marks < 0))
        yield "A correction harms", score < before - 0.02
    yield "After four", score


def f1_score(found, truth):
    found, truth = (
        segmentation.relabel_sequential(a)[0].astype(int) for a in (found, truth)
    )
    table = overlaps(found, truth + 1)[0][1:, 1:]
    return 2 * np.sum(table > 0.5) / (found.max() + truth.max())


def main(data):
    kinds = [load(folder) for folder in sorted((data / "images").iterdir())]
    next(painting(ours, kinds[0], 0))
    for method in ours, forest:
        scores = defaultdict(list)
        for images in kinds:
            for name, value in [
                *painting(method, images, 0),
                *painting(method, images, 1),
            ]:
                scores[name].append(value)
        print(
            method.__name__, {name: f"{np.mean(v):.3f}" for name, v in scores.items()}
        )

    segmenter = MixtureSegmenter(StudentTSVGMM(2))
    counters = {
        "two classes": lambda X, y: split_objects(segmenter.predict([X])[0] == 1),
        "true masks": lambda X, y: split_objects(y > 0),
        "Otsu and a watershed": lambda X, y: watershed_objects(
            filters.threshold_otsu(X) < X
        ),
    }
    nuclei = load(data / "nuclei")
    for name, count in counters.items():
        print(
            f"F1, {name}: {np.mean([f1_score(count(X, y), y) for X, y in nuclei]):.3f}"
        )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main(Path(sys.argv[1]))
