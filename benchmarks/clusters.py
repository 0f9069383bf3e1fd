"""Accuracy and speed of MGMMClustering at its defaults.

Usage: python benchmarks/clusters.py DATA [--only accuracy|speed] [--verbose]

DATA holds ``tables``, with the folders ``shapes``, ``cytometry`` and ``small``.
"""

import argparse
import time
from pathlib import Path

import numpy as np
from sklearn.cluster import HDBSCAN
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score

from sklearn_mgmm import MGMMClustering

SEEDS = range(1000, 1003)


def scores(path, has_noise):
    """Return the mean ARI of the leaves, the clusters, K clusters and HDBSCAN."""
    X, y = (np.load(path)[name] for name in "Xy")
    labelled = y > 0 if has_noise else np.ones(len(y), bool)
    k = len(np.unique(y[labelled]))

    def ari(labels):
        return adjusted_rand_score(y[labelled], labels[labelled])

    results = []
    for seed in SEEDS:
        model = MGMMClustering(random_state=seed).fit(X)
        enough = k <= model.estimator_.n_components_
        given = model.cut(k) if enough else MGMMClustering(k, random_state=seed).fit(X)
        found = model.estimator_.labels_, model.labels_, given.predict(X)
        results.append([ari(labels) for labels in found])
    peers = [ari(HDBSCAN(size, copy=True).fit_predict(X)) for size in (5, 15)]
    return [*np.mean(results, axis=0), *peers]


def accuracy(folder, verbose):
    print("| Tables | The leaves | Clusters | K given | HDBSCAN, 5 | HDBSCAN, 15 |")
    print("|---|---|---|---|---|---|")
    for name in ("shapes", "cytometry", "small"):
        paths = sorted((folder / name).glob("*.npz"))
        table = [scores(path, has_noise=name == "shapes") for path in paths]
        rows = [(path.stem, row) for path, row in zip(paths, table, strict=True)]
        for title, row in [*rows * verbose, (f"`{name}`", np.mean(table, axis=0))]:
            print(f"| {title} | {' | '.join(f'{v:.3f}' for v in row)} |", flush=True)


def speed():
    X, y = make_blobs(1_000_000, 5, centers=10, random_state=0)
    X = np.sinh(X / 5)  # so that no cluster is Gaussian
    MGMMClustering().fit(X[:1000])
    print("\n| Model | Rows | Time | ARI |\n|---|---|---|---|")
    for model, n_rows in [
        (MGMMClustering(random_state=0), len(X)),
        (HDBSCAN(15, copy=True), len(X) // 10),
    ]:
        start = time.perf_counter()
        labels = model.fit_predict(X[:n_rows])
        seconds, ari = (
            time.perf_counter() - start,
            adjusted_rand_score(y[:n_rows], labels),
        )
        print(
            f"| `{type(model).__name__}` | {n_rows:,} | {seconds:.1f} s | {ari:.3f} |"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", choices=["accuracy", "speed"])
    parser.add_argument("--verbose", action="store_true", help="show each table")
    arguments = parser.parse_args()
    if arguments.only != "speed":
        accuracy(arguments.data / "tables", arguments.verbose)
    if arguments.only != "accuracy":
        speed()


if __name__ == "__main__":
    main()
