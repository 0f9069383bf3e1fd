"""Set our scores beside those of the official Berkeley scorer.

Usage: python benchmarks/scorer_check.py DATA

DATA/bsds-scorer-check holds the ``segs`` and ``groundTruth`` folders that come with
the BSDS500 benchmark code (Arbeláez, Maire, Fowlkes and Malik, 2011).
"""

import sys
from pathlib import Path

import numpy as np
from scipy.io import loadmat

from sklearn_mgmm.metrics import pooled_covering, rand_index, variation_of_information

# Rand index, variation of information and covering, as the official scorer prints them.
OFFICIAL = [
    (0.826926, 1.54088, 0.620023),
    (0.773675, 1.36877, 0.654023),
    (0.692759, 1.53766, 0.603416),
    (0.701272, 1.49998, 0.610002),
    (0.611295, 1.76344, 0.531197),
]


def main(data):
    folder = Path(data) / "bsds-scorer-check"
    maps, segmentations = [], []
    for path in sorted((folder / "segs").glob("*.mat")):
        people = loadmat(folder / "groundTruth" / path.name)["groundTruth"][0]
        maps.append([person["Segmentation"][0, 0] for person in people])
        segmentations.append(loadmat(path)["segs"][0])

    print("| Segmentation | Rand | Official | VoI | Official | Covering | Official |")
    print("|---|---|---|---|---|---|---|")
    for level, official in enumerate(OFFICIAL):
        labels = [each[level] for each in segmentations]
        ours = (
            np.mean(list(map(rand_index, maps, labels))),
            np.mean(list(map(variation_of_information, maps, labels))),
            pooled_covering(maps, labels),
        )
        cells = [f"{a:.6g} | {b:.6g}" for a, b in zip(ours, official, strict=True)]
        print(f"| {level + 1} | {' | '.join(cells)} |")
        np.testing.assert_allclose(ours, official, atol=1e-5)


if __name__ == "__main__":
    main(sys.argv[1])
