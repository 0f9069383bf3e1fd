"""What the tree, the clustering, the regions and the matchers lose without each part.

Usage: python benchmarks/ablations.py DATA [--only MODEL ...]

Nothing else is tuned again. ``benchmarks/spatial.py`` does this for the spatial model.
"""

import argparse
import warnings
from contextlib import ExitStack
from pathlib import Path
from unittest.mock import patch

import numpy as np
from motion_stereo import flow_pairs, stereo_pairs, table
from sklearn.metrics import adjusted_rand_score as ari
from sklearn.preprocessing import scale

import sklearn_mgmm as mgmm
from sklearn_mgmm import metrics
from sklearn_mgmm.datasets import load_bsds
from sklearn_mgmm.segmentation import _consensus

SEEDS = range(1000, 1003)


def first(argument, *_):
    return argument


def second(_, argument, *__):
    return argument


def compare(columns, score, parts):
    """Print the scores, and their changes when some names are patched."""
    whole = np.array(score())

    def rows():
        yield "Nothing", *(f"{value:.3f}" for value in whole)
        for part, replacements in parts.items():
            with ExitStack() as stack:
                for name, value in replacements.items():
                    stack.enter_context(patch(f"sklearn_mgmm.{name}", value))
                yield part, *(f"{change:+z.3f}" for change in score() - whole)

    table(["Without", *columns], rows())


def labelled_tables(data):
    for path in sorted(data.glob("tables/classes/*.npz")):
        yield np.load(path)["X"].astype(float), np.load(path)["y"]


def tree(data):
    def scores(X, y, seed):
        found = mgmm.MGMMTree(random_state=seed).fit(X)
        given = mgmm.MGMMTree(n_components=len(np.unique(y)), random_state=seed).fit(X)
        # Jitter spreads rounded values over their step, so that a density exists.
        rng = np.random.default_rng(seed)
        X = rng.permutation(X[:, np.ptp(X, axis=0) > 0])
        steps = [np.diff(np.unique(column)).min() for column in X.T]
        Z = scale(X + steps * rng.uniform(-0.5, 0.5, X.shape))
        density = mgmm.MGMMTree(random_state=seed).fit(Z[::2]).score_samples(Z[1::2])
        return ari(y, found.labels_), ari(y, given.labels_), np.median(density)

    tables = [(X, y) for X, y in labelled_tables(data) if X.shape[1] <= 256]
    compare(
        ["ARI, K found", "ARI, K given", "Held-out nats"],
        lambda: np.mean([scores(X, y, s) for X, y in tables for s in SEEDS], axis=0),
        {
            "The fine start": {"tree._search._FINE_LEAVES": 0},
            "Further rounds": {"tree._search._LEAST_GAIN": np.inf},
            "Trial removals": {"tree._search.Search._trim": second},
            "Student-t leaves": {"tree._search._DOF": np.inf},
            "Blurred flags": {"tree._fitting.blur_flags": first},
            "Blurred point masses": {"tree._fitting.blur_point_masses": first},
            "Projection for splits": {"tree._splitter._FEW_COLUMNS": 256},
            "Backoff": {"tree._multiresolution._ROWS_PER_LEAF": 0},
        },
    )


def clustering(data):
    def scores(X, y, seed):
        found = mgmm.MGMMClustering(random_state=seed).fit(X)
        given = found.cut(min(len(np.unique(y)), len(found.leaf_clusters_)))
        return ari(y, found.labels_), ari(y, given.predict(X))

    tables = list(labelled_tables(data))
    compare(
        ["ARI, K found", "ARI, cut at K"],
        lambda: np.mean([scores(X, y, s) for X, y in tables for s in SEEDS], axis=0),
        {
            "Smoothing": {"cluster._smoothing._N_STEPS": 0},
            "Tempering in many columns": {"cluster._smoothing._TRUSTED_COLUMNS": 256},
            "The cut's term for links": {"cluster._linkage._PER_DISTANCE": 0},
            "Spare leaves": {"cluster._estimator._LEAVES_PER_ROOT": 0},
        },
    )


def regions(data):
    bsds = load_bsds(data / "bsds", "train")

    def scores():
        labels = [mgmm.segment(image) for image in bsds.images]
        return (
            np.mean(list(map(metrics.rand_index, bsds.maps, labels))),
            np.mean(list(map(metrics.variation_of_information, bsds.maps, labels))),
            metrics.pooled_covering(bsds.maps, labels),
        )

    one_tree = {"segmentation._consensus._N_LEAVES": _consensus._N_LEAVES[:1]}
    compare(
        ["Rand", "VoI", "Covering"],
        scores,
        {
            "The three further trees": one_tree,
            "Suppression amid edges": {"segmentation._appearance._SUPPRESSION": 0},
        },
    )


def matchers(data):
    def flow_errors(gain):
        for _, (frame, following), truth, known in flow_pairs(data):
            pair = frame, np.uint8(gain * following)
            flow = mgmm.MotionFeatures().transform([pair])[:, -2:]
            yield np.linalg.norm(flow - truth, axis=1)[known].mean()

    def stereo_errors():
        for _, pair, truth, known in stereo_pairs(data):
            found = mgmm.StereoFeatures().transform([pair])[:, -1]
            yield 100 * np.mean(abs(found - truth.ravel())[known.ravel()] > 1)

    compare(
        ["Flow: endpoint error, px", "With a second frame 10% darker"],
        lambda: [np.mean(list(flow_errors(gain))) for gain in (1, 0.9)],
        {
            "Matching the detail": {"features._tvl1._detail": first},
            "Sharpened layers": {"features._flow._sharpen": lambda *a: a[-1]},
        },
    )
    compare(
        ["Stereo: % off by over 1"],
        lambda: [np.mean(list(stereo_errors()))],
        {
            "The guide of the filter": {"features._cost_volume._EDGE_VARIANCE": 1e3},
            "Speckle removal": {"features._disparity._remove_speckles": second},
            "Filled occlusions": {"features._disparity._fill_occlusions": first},
            "Medians": {"features._disparity._N_MEDIANS": 0},
        },
    )


def main():
    models = {model.__name__: model for model in (tree, clustering, regions, matchers)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=models, default=list(models))
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    for name in arguments.only:
        models[name](arguments.data)


if __name__ == "__main__":
    main()
