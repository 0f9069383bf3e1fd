"""Accuracy and speed of MGMMTree at its defaults.

Usage: python benchmarks/tree.py DATA [--images N] [--k K ...] [--only accuracy|speed]

DATA holds ``bsds``, the Berkeley images (Martin et al. 2001). gmmx is timed too if it
is installed.
"""

import argparse
import time
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from scipy.spatial.distance import pdist
from skimage.data import camera
from skimage.transform import downscale_local_mean
from sklearn.mixture import GaussianMixture

from sklearn_mgmm import ImageFeatures, MGMMTree
from sklearn_mgmm.datasets import load_bsds

SEEDS = range(1000, 1100)


def one_gaussian(rng):
    n_rows, n_columns = int(10 ** rng.uniform(2.3, 4.3)), rng.integers(2, 9)
    return rng.normal(size=(n_rows, n_columns)) @ rng.normal(size=(n_columns,) * 2), 1


def around(centers, n_rows, rng):
    means = centers.repeat(n_rows, axis=0)
    return means + rng.normal(size=means.shape), len(centers)


def blobs(n_rows, rng):
    shape = rng.integers(8, 33), rng.integers(5, 9)
    while pdist(centers := rng.uniform(-10, 10, shape)).min() < 6:
        pass
    return around(centers, n_rows, rng)


TABLES = {
    "One Gaussian, 2 to 8 columns, 200 to 20,000 rows": one_gaussian,
    "A 5×5 grid of unit blobs 6 apart, 400 rows each": lambda rng: around(
        6 * np.indices((5, 5)).reshape(2, -1).T, 400, rng
    ),
    "8 to 32 blobs in 5 to 8 columns, 300 rows each": lambda rng: blobs(300, rng),
    "The same, 100 rows each": lambda rng: blobs(100, rng),
    "A concentric pair, sd 1 and 2, 2,000 rows": lambda rng: (
        rng.normal(size=(2000, 2)) * np.tile([[1], [2]], (1000, 1)),
        2,
    ),
}


def count_clusters():
    print(f"| Table | Exact K, of {len(SEEDS)} seeds |\n|---|---|")
    for name, make in TABLES.items():
        hits = 0
        for seed in SEEDS:
            X, truth = make(np.random.default_rng(seed))
            hits += MGMMTree(random_state=seed).fit(X).n_components_ == truth
        print(f"| {name} | {hits} |", flush=True)


def reconstruct():
    print(
        "\n| Image | Leaves | dB from position | dB from the whole row |"
        "\n|---|---|---|---|"
    )
    images = {
        "averaged": downscale_local_mean(camera(), 2),
        "every second pixel": camera()[::2, ::2],
    }
    for name, image in images.items():
        X = ImageFeatures().fit_transform([image])
        for n_leaves in (8, 64):
            models = [
                MGMMTree(max_leaf_nodes=n_leaves, random_state=s).fit(X)
                for s in SEEDS[:10]
            ]
            cells = []
            for given in ("inputs", "row"):
                errors = [
                    m.regress(X, [0, 1], [2], given=given) - X[:, 2:] for m in models
                ]
                decibels = 10 * np.log10(
                    255**2 / np.mean(np.square(errors), axis=(1, 2))
                )
                cells.append(f"{decibels.mean():.1f} ({decibels.min():.1f})")
            print(f"| {name} | {n_leaves} | {' | '.join(cells)} |", flush=True)


def timed(model, train, test):
    start = time.perf_counter()
    model.fit(train)
    return time.perf_counter() - start, float(model.score(test))


def race(images, numbers):
    peers = {"`GaussianMixture`": lambda k: GaussianMixture(k, random_state=0)}
    if find_spec("gmmx"):
        from gmmx import GaussianMixtureSKLearn

        peers["gmmx"] = lambda k: GaussianMixtureSKLearn(k, random_state=0)
    print("\n| K | Peer | Its fit | Ours | Times faster | Our lead in held-out nats |")
    print("|---|---|---|---|---|---|")
    for k in numbers:
        results = []
        for image in images:
            rng = np.random.default_rng(0)
            X = ImageFeatures(color="raw").fit_transform([image])
            X = rng.permutation(X + rng.uniform(-0.5, 0.5, X.shape))
            test, train = np.split((X - X.mean(axis=0)) / X.std(axis=0), [len(X) // 10])
            models = [MGMMTree(max_leaf_nodes=k, n_jobs=2, random_state=0)]
            models += [make(k) for make in peers.values()]
            if not results:  # Compile, where that is needed.
                for model in [models[0], *models[2:]]:
                    model.fit(train)
            results.append([timed(model, train, test) for model in models])
        (seconds, score), *others = np.transpose(results, (1, 2, 0))
        for name, (their_seconds, their_score) in zip(peers, others, strict=True):
            ratios, leads = their_seconds / seconds, score - their_score
            print(
                f"| {k} | {name} | {their_seconds.mean():.1f} s "
                f"| {seconds.mean():.2f} s "
                f"| {their_seconds.sum() / seconds.sum():.0f} ({ratios.min():.0f}) "
                f"| {leads.mean():+.3f} ({leads.min():+.3f}) |",
                flush=True,
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--images", type=int, default=3)
    parser.add_argument("--k", type=int, nargs="+", default=[16, 64])
    parser.add_argument("--only", choices=["accuracy", "speed"])
    arguments = parser.parse_args()
    print("Brackets hold the worst seed or image.\n")
    if arguments.only != "speed":
        count_clusters()
        reconstruct()
    if arguments.only != "accuracy":
        images = load_bsds(arguments.data / "bsds").images[: arguments.images]
        race(images, arguments.k)


if __name__ == "__main__":
    main()
