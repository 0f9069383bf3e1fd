"""Regenerate Tables 1 and 2 of Sfikas, Nikou and Galatsanos (2008).

Usage: python benchmarks/sfikas_tables.py DATA RESULTS.csv [--images N] [--only MODEL]

DATA holds ``bsds``, the Berkeley images with their human maps (Martin et al. 2001).
The images come in a fixed shuffled order. Each score is appended to RESULTS.csv, so a
run that was stopped resumes where it was.
"""

import argparse
import csv
from pathlib import Path

import numpy as np
from sklearn.mixture import GaussianMixture
from sklearn.preprocessing import scale
from tqdm import tqdm

from sklearn_mgmm import ImageFeatures, StudentTSVGMM
from sklearn_mgmm.datasets import load_bsds
from sklearn_mgmm.metrics import boundary_displacement_error, rand_index

NUMBERS = (3, 5, 7, 10, 15, 20)
# After a gain of 0.1 nats a pixel, next to no label changes.
PUBLISHED = {"algorithm": "map_em", "tol": 0.1, "random_state": 0}
MODELS = {
    "GMM": None,
    "SVGMM": {"prior": "gaussian", **PUBLISHED},
    "Student-t": PUBLISHED,
    "Default": {},
}
CONTRASTS = [("Student-t", "GMM"), ("Student-t", "SVGMM"), ("Default", "Student-t")]


def label(X, model, n_components):
    if model == "GMM":
        mixture = GaussianMixture(n_components, random_state=0)
        return mixture.fit(X[::13, 2:]).predict(X[:, 2:])
    return StudentTSVGMM(n_components, **MODELS[model]).fit_predict(X)


def read_results(path):
    """Map (image, model, K) to (Rand index, boundary error)."""
    # The piece after the last line break is empty, or a row that was cut short.
    lines = path.read_text().split("\n")[:-1] if path.exists() else []
    path.write_text("".join(f"{line}\n" for line in lines))
    return {
        (name, model, int(k)): (float(rand), float(error))
        for name, model, k, rand, error in csv.reader(lines)
    }


def run(images, models, path):
    """Return each model's scores, of shape (measure, K, image)."""
    results = read_results(path)
    for name, image, maps in tqdm(images, disable=None):
        keys = [(name, model, k) for model in models for k in NUMBERS]
        if missing := [key for key in keys if key not in results]:
            X = scale(ImageFeatures(texture=["contrast"]).fit_transform([image]))
        for key in missing:
            labels = label(X, *key[1:]).reshape(image.shape[:2])
            row = rand_index(maps, labels), boundary_displacement_error(maps, labels)
            results[key] = row
            with path.open("a") as file:
                print(*key, *row, sep=",", file=file)
    return {
        model: np.transpose(
            [[results[name, model, k] for k in NUMBERS] for name, _, _ in images]
        )
        for model in models
    }


def print_table(title, scores, measure, digits):
    """Print means, medians, and paired differences with their standard errors."""
    contrasts = [pair for pair in CONTRASTS if set(pair) <= set(scores)]
    columns = ["K", *scores, *(f"{a} less {b}" for a, b in contrasts)]
    print(f"\n{title}\n\n| {' | '.join(columns)} |\n{'|---' * len(columns)}|")
    for row, k in enumerate(NUMBERS):
        found = {model: table[measure, row] for model, table in scores.items()}
        cells = [
            f"{s.mean():.{digits}f} ({np.median(s):.{digits}f})" for s in found.values()
        ]
        for a, b in contrasts:
            gain = found[a] - found[b]
            error = gain.std(ddof=1) / np.sqrt(len(gain))
            cells.append(f"{gain.mean():+.{digits}f} ± {error:.{digits}f}")
        print(f"| {k} | {' | '.join(cells)} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("results", type=Path)
    parser.add_argument("--images", type=int, help="stop after this many")
    parser.add_argument("--only", nargs="+", choices=MODELS, default=list(MODELS))
    arguments = parser.parse_args()
    images = []
    for subset in ("train", "val"):
        data = load_bsds(arguments.data / "bsds", subset)
        images += zip(data.names, data.images, data.maps, strict=True)
    order = np.random.default_rng(0).permutation(len(images))[: arguments.images]
    scores = run([images[i] for i in order], arguments.only, arguments.results)
    print(f"Mean (median) over {len(order)} images")
    print_table("Rand index", scores, 0, 3)
    print_table("Boundary displacement error in pixels", scores, 1, 2)


if __name__ == "__main__":
    main()
