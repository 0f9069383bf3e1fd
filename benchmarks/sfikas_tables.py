"""Regenerate Tables 1 and 2 of Sfikas, Nikou and Galatsanos (2008).

Usage: python benchmarks/sfikas_tables.py DATA RESULTS.csv [--images N] [--full-size]

DATA holds ``bsds``, the Berkeley images with their human maps (Martin et al. 2001).
Each score is appended to RESULTS.csv, so a run that was stopped resumes where it was.
"""

import argparse
import csv
from pathlib import Path

import numpy as np
from skimage.transform import downscale_local_mean
from sklearn.preprocessing import scale
from tqdm import tqdm

from sklearn_mgmm import ImageFeatures, StudentTSVGMM
from sklearn_mgmm.datasets import load_bsds
from sklearn_mgmm.metrics import boundary_displacement_error, rand_index

NUMBERS = (3, 5, 7, 10, 15, 20)
METHODS = ("GMM", "SVGMM", "Student-t")


def label(X, method, n_components):
    if method == "GMM":
        model = StudentTSVGMM(n_components, coords=None, random_state=0)
        return model.fit_predict(X[:, 2:])
    prior = "gaussian" if method == "SVGMM" else "student"
    return StudentTSVGMM(n_components, prior=prior, random_state=0).fit_predict(X)


def halve(image, maps):
    height, width = (length // 2 * 2 for length in image.shape[:2])
    image = downscale_local_mean(image[:height, :width] / 255, (2, 2, 1))
    return image, [human[:height:2, :width:2] for human in maps]


def read_results(path):
    """Map (image, method, K) to (Rand index, boundary error)."""
    # The piece after the last line break is empty, or a row that was cut short.
    lines = path.read_text().split("\n")[:-1] if path.exists() else []
    path.write_text("".join(f"{line}\n" for line in lines))
    return {
        (name, method, int(k)): (float(rand), float(error))
        for name, method, k, rand, error in csv.reader(lines)
    }


def run(images, path, full_size):
    """Return the scores, of shape (image, method, K, measure)."""
    results, scores = read_results(path), []
    for name, image, maps in tqdm(images, disable=None):
        if not full_size:
            name, (image, maps) = f"{name} halved", halve(image, maps)
        keys = [(name, method, k) for method in METHODS for k in NUMBERS]
        if missing := [key for key in keys if key not in results]:
            X = scale(ImageFeatures(texture=["contrast"]).transform([image]))
        for key in missing:
            labels = label(X, *key[1:]).reshape(image.shape[:2])
            row = rand_index(maps, labels), boundary_displacement_error(maps, labels)
            results[key] = row
            with path.open("a") as file:
                print(*key, *row, sep=",", file=file)
        scores.append([results[key] for key in keys])
    return np.reshape(scores, (len(images), len(METHODS), len(NUMBERS), 2))


def print_table(title, scores, digits):
    """Print means, medians, and paired differences with their standard errors."""
    columns = ["K", *METHODS, *(f"Student-t less {name}" for name in METHODS[:2])]
    print(f"\n{title}, mean (median) over {len(scores)} images\n")
    print(f"| {' | '.join(columns)} |\n{'|---' * len(columns)}|")
    for k, table in zip(NUMBERS, scores.T, strict=True):
        cells = [f"{s.mean():.{digits}f} ({np.median(s):.{digits}f})" for s in table]
        for gain in table[2] - table[:2]:
            error = gain.std(ddof=1) / np.sqrt(len(gain))
            cells.append(f"{gain.mean():+.{digits}f} ± {error:.{digits}f}")
        print(f"| {k} | {' | '.join(cells)} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("results", type=Path)
    parser.add_argument("--images", type=int, help="use this many, drawn at random")
    parser.add_argument("--full-size", action="store_true", help="do not halve them")
    arguments = parser.parse_args()
    images = []
    for subset in ("train", "val"):
        data = load_bsds(arguments.data / "bsds", subset)
        images += zip(data.names, data.images, data.maps, strict=True)
    order = np.random.default_rng(0).permutation(len(images))[: arguments.images]
    scores = run([images[i] for i in order], arguments.results, arguments.full_size)
    print_table("Rand index", scores[..., 0], 4)
    print_table("Boundary displacement error in pixels", scores[..., 1], 2)


if __name__ == "__main__":
    main()
