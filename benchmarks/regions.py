"""Score ``segment`` on the Berkeley images, beside scikit-image's ``felzenszwalb``.

Usage: python benchmarks/regions.py DATA [--subset train] [--variants]

DATA holds ``bsds``, the Berkeley images with their human maps (Martin et al. 2001).
``--variants`` adds the same images in grey, and at three times the resolution.
"""

import argparse
import time
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image
from skimage.color import rgb2gray
from skimage.segmentation import felzenszwalb

from sklearn_mgmm import metrics, segment
from sklearn_mgmm.datasets import load_bsds


def segment_enlarged(image):
    size = 3 * image.shape[1], 3 * image.shape[0]
    return segment(Image.fromarray(image).resize(size, Image.Resampling.LANCZOS))[
        1::3, 1::3
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--subset", default="val")
    parser.add_argument("--variants", action="store_true")
    arguments = parser.parse_args()
    data = load_bsds(arguments.data / "bsds", arguments.subset)
    methods = {
        "`felzenszwalb(scale=500, min_size=200)`": partial(
            felzenszwalb, scale=500, min_size=200
        ),
        "`segment`": segment,
    }
    if arguments.variants:
        methods["`segment`, in grey"] = lambda image: segment(rgb2gray(image))
        methods["`segment`, at 3× the resolution"] = segment_enlarged

    found, seconds = {name: [] for name in methods}, dict.fromkeys(methods, 0.0)
    segment(data.images[0])
    for image in data.images:  # Taking turns shares out any drift in the machine.
        for name, method in methods.items():
            start = time.perf_counter()
            found[name].append(method(image))
            seconds[name] += time.perf_counter() - start

    print("| | Rand ↑ | VoI ↓ | Covering ↑ | Regions | Time, to `felzenszwalb` |")
    print("|---|---|---|---|---|---|")
    peer = next(iter(seconds.values()))
    for name, labels in found.items():
        rand = np.mean(list(map(metrics.rand_index, data.maps, labels)))
        voi = np.mean(list(map(metrics.variation_of_information, data.maps, labels)))
        covering = metrics.pooled_covering(data.maps, labels)
        count = np.mean([each.max() + 1 for each in labels])
        print(
            f"| {name} | {rand:.4f} | {voi:.3f} | {covering:.4f} | {count:.1f} "
            f"| {seconds[name] / peer:.2f}× ({seconds[name] / len(labels):.2f} s) |"
        )
    if arguments.variants:
        _, usual, _, enlarged = found.values()
        agreement = np.mean(list(map(metrics.rand_index, usual, enlarged)))
        print(f"\nRand index between the two resolutions: {agreement:.3f}")


if __name__ == "__main__":
    main()
