"""Accuracy and speed of MGMMClustering at its defaults.

Usage: python benchmarks/clusters.py DATA [--only real|accuracy|speed] [--verbose]

DATA holds ``tables``, with the folders ``classes``, ``shapes``, ``cytometry`` and
``small``. The peer on ``classes`` needs ``igraph``.
"""

import argparse
import random
import time
from itertools import pairwise
from pathlib import Path

import numpy as np
from sklearn.cluster import HDBSCAN, SpectralClustering
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score
from sklearn.neighbors import kneighbors_graph
from sklearn.preprocessing import scale

from sklearn_mgmm import MGMMClustering

SEEDS = range(1000, 1005)
# The peers take these embeddings as they are, and other tables standardised.
ONE_UNIT = ("minilm", "mfeat_kar")


def leiden(Z, seed):
    import igraph

    links = kneighbors_graph(Z, 15)
    pairs = np.column_stack((links + links.T).nonzero())
    graph = igraph.Graph(len(Z), pairs[pairs[:, 0] < pairs[:, 1]].tolist())
    random.seed(seed)
    return graph.community_leiden("modularity", resolution=0.3).membership


def spectral(Z, k, seed):
    options = {"affinity": "nearest_neighbors", "assign_labels": "cluster_qr"}
    return SpectralClustering(k, random_state=seed, **options).fit_predict(Z)


def real_tables(folder):
    methods = {
        "`MGMMClustering`, K found": lambda X, Z, k, seed: MGMMClustering(
            random_state=seed
        ).fit_predict(X),
        "Leiden": lambda X, Z, k, seed: leiden(Z, seed),
        "`MGMMClustering`, K given": lambda X, Z, k, seed: MGMMClustering(
            k, random_state=seed
        ).fit_predict(X),
        "`SpectralClustering`, K given": lambda X, Z, k, seed: spectral(Z, k, seed),
    }
    MGMMClustering().fit(make_blobs(500, 60, random_state=0)[0])
    print("| Method | ARI | Of the embeddings | Between seeds | Time |")
    print("|---|---|---|---|---|")
    for name, method in methods.items():
        found = {}
        for path in sorted((folder / "classes").glob("*.npz")):
            X, y = (np.load(path)[key] for key in "Xy")
            Z = X if any(word in path.stem for word in ONE_UNIT) else scale(X * 1.0)
            start = time.perf_counter()
            fits = [method(X, Z, len(np.unique(y)), seed) for seed in SEEDS]
            seconds = (time.perf_counter() - start) / len(SEEDS)
            ari = np.mean([adjusted_rand_score(y, labels) for labels in fits])
            agreement = np.mean([adjusted_rand_score(*pair) for pair in pairwise(fits)])
            found[path.stem] = ari, agreement, seconds
        ari, agreement, seconds = np.mean(list(found.values()), axis=0)
        print(
            f"| {name} | {ari:.3f} | {found['banking_minilm384'][0]:.2f} "
            f"| {agreement:.2f} | {seconds * len(found):.1f} s |"
        )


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
    parser.add_argument("--only", choices=["real", "accuracy", "speed"])
    parser.add_argument("--verbose", action="store_true", help="show each table")
    arguments = parser.parse_args()
    if arguments.only in (None, "real"):
        real_tables(arguments.data / "tables")
    if arguments.only in (None, "accuracy"):
        accuracy(arguments.data / "tables", arguments.verbose)
    if arguments.only in (None, "speed"):
        speed()


if __name__ == "__main__":
    main()
