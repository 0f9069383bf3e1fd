"""Accuracy and speed of StudentTSVGMM at its defaults.

Usage: python benchmarks/spatial.py DATA

DATA holds ``brain`` (Feng and Tierney 2011) and ``bsds`` (Martin et al. 2001).
"""

import gzip
import sys
import time
from pathlib import Path

import numpy as np
from scipy import ndimage
from scipy.optimize import linear_sum_assignment
from sklearn.metrics.cluster import contingency_matrix
from sklearn.mixture import GaussianMixture

from sklearn_mgmm import ImageFeatures, StudentTSVGMM
from sklearn_mgmm.datasets import load_bsds, make_line_phantom, make_phantom

SEEDS = range(1000, 1006)


def table(columns, rows):
    print(f"\n| {' | '.join(columns)} |\n{'|---' * len(columns)}|")
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)


def rows_of(image):
    channel_axis = None if image.ndim == 3 and image.shape[2] > 4 else -1
    return ImageFeatures(channel_axis=channel_axis).transform([image])


def ours(n_components, seed, **parameters):
    return StudentTSVGMM(n_components, n_jobs=2, random_state=seed, **parameters)


def plain(X, n_components, seed):
    return GaussianMixture(n_components, random_state=seed).fit_predict(X[:, -1:])


def right(labels, truth):
    """Mark the pixels that are right, once the classes are best matched."""
    found, labels = np.unique(labels, return_inverse=True)
    match = np.full(len(found), -1)
    chosen, partners = linear_sum_assignment(-contingency_matrix(labels, truth))
    match[chosen] = partners
    return match[labels] == truth


def percent(shares):
    return f"{np.mean(shares):.2%} ({np.min(shares):.2%})"


def compare(cases, n_components):
    """Score both models on (seed, image, truth)."""
    scores = []
    for seed, image, truth in cases:
        X, truth = rows_of(image), truth[~np.isnan(image)]
        both = plain(X, n_components, seed), ours(n_components, seed).fit_predict(X)
        scores.append([right(labels, truth).mean() for labels in both])
    return map(percent, np.transpose(scores))


def read_brain(folder):
    def read(name):
        data = gzip.decompress((folder / f"{name}.rawb.gz").read_bytes())
        return np.frombuffer(data, np.uint8).reshape(91, 109, 91)

    truth = np.argmax([read(tissue) for tissue in ("csf", "gm", "wm")], axis=0)
    return np.where(read("mask"), read("t1"), np.nan), truth


def accuracy(data):
    for noise, target in (0.5, "98.5%"), (1.0, "96%"):
        cases = [(s, *make_phantom(noise=noise, random_state=s)) for s in SEEDS]
        yield f"Phantom, noise {noise}", *compare(cases, 4), target

    shares = []
    for seed in SEEDS:
        model = ours(4, seed).fit(rows_of(make_phantom(random_state=seed)[0]))
        image, truth = make_phantom((150, 260), random_state=seed + 100)
        shares.append(np.mean(model.predict(rows_of(image)) == truth.ravel()))
    yield "Another phantom, of another size", "", percent(shares), "98%"

    t1, truth = read_brain(data / "brain")
    for noise, target in (0, "91.5%"), (15, "83.5%"):
        cases = [(s, np.random.default_rng(s).normal(t1, noise), truth) for s in SEEDS]
        yield f"Brain, added noise {noise}", *compare(cases[:3], 3), target


def number_of_classes():
    for k in range(2, 7):
        images = [make_phantom(n_classes=k, noise=0.4, random_state=s) for s in SEEDS]
        found = [ours("auto", 0).fit(rows_of(im)).n_components_ for im, _ in images[:4]]
        yield str(k), " ".join(map(str, found))


def edges_and_lines():
    methods = {
        "GaussianMixture": None,
        "k-means start, as published": {"init_params": "kmeans"},
        "Gaussian prior": {"prior": "gaussian"},
        "Default": {},
    }
    for name, parameters in methods.items():
        scores = []
        for seed in SEEDS:
            for maker in make_phantom, make_line_phantom:
                image, truth = maker(random_state=seed)
                X = rows_of(image)
                if parameters is None:
                    labels = plain(X, 4, seed)
                else:
                    labels = ours(4, seed, **parameters).fit_predict(X)
                good = right(labels, truth.ravel()).reshape(truth.shape)
                near = ndimage.morphological_gradient(truth, 5) > 0
                part = near if maker is make_phantom else truth == 3
                scores += [good.mean(), good[part].mean()]
        yield name, *(f"{s:.1%}" for s in np.reshape(scores, (-1, 4)).mean(axis=0))


def seconds(model, X):
    start = time.perf_counter()
    model.fit(X)
    return time.perf_counter() - start


def speed(photos):
    for name, photo in photos:
        X = rows_of(photo)
        peer = seconds(GaussianMixture(10, random_state=0), X[:, 2:])
        own = seconds(ours(10, 0), X)
        yield name, f"{peer:.2f} s", f"{own:.2f} s", f"{peer / own:.1f}×"


def main(data):
    table(
        ["Pixels right, mean (worst seed)", "GaussianMixture", "Ours", "Target"],
        accuracy(data),
    )
    table(["Classes, noise 0.4", 'Found by "auto"'], number_of_classes())
    table(
        ["Noise 0.5", "Phantom", "Within 2 px of an edge", "Line phantom", "Its lines"],
        edges_and_lines(),
    )
    bsds = load_bsds(data / "bsds", "val")
    photos = list(zip(bsds.names, bsds.images, strict=True))[::25]
    table(["Fit, K = 10", "GaussianMixture", "Ours", "Faster (3×)"], speed(photos))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
