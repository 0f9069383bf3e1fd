"""Score ``segment`` on photographs, scribbles, textures and a cube, and time it.

Usage: python benchmarks/regions.py DATA [--only PART ...] [--subset train]

DATA holds
- ``bsds``: the Berkeley images with their human maps (Martin et al. 2001);
- ``scribbles``: NAME.jpg and NAME.npz, whose ``sparse`` and ``dense`` are 1 on the
  object and 2 off it, and whose ``truth`` is 255 on it and 128 where unsure (Rother et
  al. 2004; Andrade and Carrera 2015);
- ``textures``: Outex mosaics of five textures, and ``truth.png`` (Ojala et al. 2002);
- ``cubes/salinas_a.npz``: the AVIRIS scene ``X``, and its crops ``y``, 0 if unknown.

The part ``features`` runs where torch and transformers are installed, and GrabCut where
OpenCV is.
"""

import argparse
import time
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from PIL import Image
from scipy.optimize import linear_sum_assignment
from skimage.color import rgb2gray
from skimage.segmentation import felzenszwalb
from sklearn.metrics import adjusted_rand_score
from sklearn.metrics.cluster import contingency_matrix

from sklearn_mgmm import RegionSegmenter, metrics, segment
from sklearn_mgmm.datasets import load_bsds

PEER = partial(felzenszwalb, scale=500, min_size=200)


def score_photographs(bsds, methods):
    print("| | Rand ↑ | VoI ↓ | Covering ↑ | Regions |\n|---|---|---|---|---|")
    for name, method in methods.items():
        labels = list(map(method, bsds.images))
        rand = np.mean(list(map(metrics.rand_index, bsds.maps, labels)))
        voi = np.mean(list(map(metrics.variation_of_information, bsds.maps, labels)))
        covering = metrics.pooled_covering(bsds.maps, labels)
        count = np.mean([each.max() + 1 for each in labels])
        print(f"| {name} | {rand:.4f} | {voi:.3f} | {covering:.4f} | {count:.1f} |")


def photographs(data, subset):
    methods = {"`felzenszwalb(scale=500, min_size=200)`": PEER, "`segment`": segment}
    score_photographs(load_bsds(data / "bsds", subset), methods)


def variants(data, subset):
    def enlarged(image):
        size = 3 * image.shape[1], 3 * image.shape[0]
        picture = Image.fromarray(image).resize(size, Image.Resampling.LANCZOS)
        return segment(picture)[1::3, 1::3]

    methods = {
        "`segment`, in grey": lambda image: segment(rgb2gray(image)),
        "`segment`, at 3× the resolution": enlarged,
    }
    score_photographs(load_bsds(data / "bsds", subset), methods)


def features(data, subset):
    if not (find_spec("torch") and find_spec("transformers")):
        print("Install torch and transformers to score DINOv2 features.")
        return
    import torch
    from transformers import AutoModel

    model = AutoModel.from_pretrained("facebook/dinov2-small")

    def with_tokens(image):
        rows, columns = (28, 42) if image.shape[0] < image.shape[1] else (42, 28)
        pixels = np.asarray(Image.fromarray(image).resize((14 * columns, 14 * rows)))
        pixels = (pixels / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
        with torch.no_grad():
            output = model(torch.tensor(pixels).float().permute(2, 0, 1)[None])
        tokens = output.last_hidden_state[0, 1:].reshape(rows, columns, -1)
        return segment(image, features=tokens.numpy())

    methods = {"`segment`, with DINOv2 features": with_tokens}
    score_photographs(load_bsds(data / "bsds", subset), methods)


def speed(data, subset):
    images = load_bsds(data / "bsds", subset).images[:40]
    seconds = {PEER: 0.0, segment: 0.0}
    segment(images[0])
    for image in images:  # Taking turns shares out any drift in the machine.
        for method in seconds:
            start = time.process_time()
            method(image)
            seconds[method] += (time.process_time() - start) / len(images)
    peer, ours = seconds.values()
    print(f"`segment` {ours:.3f} s, `felzenszwalb` {peer:.3f} s: {ours / peer:.2f}×")


def grabcut(image, seeds):
    import cv2

    mask = np.array([cv2.GC_PR_BGD, cv2.GC_FGD, cv2.GC_BGD], np.uint8)[seeds + 1]
    cv2.grabCut(image, mask, None, None, None, 5, cv2.GC_INIT_WITH_MASK)
    return 1 - mask % 2


def scribbles(data, subset):
    overlaps, seconds = {}, []
    for path in sorted((data / "scribbles").glob("*.jpg")):
        image, marks = np.array(Image.open(path)), np.load(path.with_suffix(".npz"))
        hierarchy, truth = RegionSegmenter().hierarchy(image), marks["truth"]
        for kind in ("sparse", "dense"):
            seeds = marks[kind].astype(int) - 1
            start = time.process_time()
            found = {"`segment`": hierarchy.cut(seeds=seeds)}
            seconds.append(time.process_time() - start)
            if find_spec("cv2"):
                found["GrabCut"] = grabcut(image, seeds)
            for name, labels in found.items():
                ours, theirs = (labels == 0)[truth != 128], truth[truth != 128] == 255
                overlap = (ours & theirs).sum() / (ours | theirs).sum()
                overlaps.setdefault(f"{name}, {kind}", []).append(overlap)
    for name, values in overlaps.items():
        print(f"{name}: intersection over union {np.mean(values):.3f}")
    first, later = 1000 * np.median(np.reshape(seconds, (-1, 2)), axis=0)
    print(
        f"A hierarchy's first scribbles take {first:.0f} ms, and the next {later:.0f}"
    )


def textures(data, subset):
    def matched(labels):
        table = contingency_matrix(truth.ravel(), labels.ravel())
        return table[linear_sum_assignment(table, maximize=True)].sum() / truth.size

    truth, shares = np.array(Image.open(data / "textures/truth.png")), []
    for path in sorted((data / "textures").glob("[0-9]*.png")):
        hierarchy = RegionSegmenter().hierarchy(Image.open(path))
        shares.append([matched(hierarchy.cut(5)), matched(hierarchy.cut())])
    given, default = np.mean(shares, axis=0)
    print(f"Mosaics: {given:.1%} right in five regions, {default:.1%} by default")


def bands(data, subset):
    cube = np.load(data / "cubes/salinas_a.npz")
    labels, known = segment(cube["X"], 20, channel_axis=-1), cube["y"] > 0
    score = adjusted_rand_score(cube["y"][known], labels[known])
    print(f"Salinas-A, 20 regions: ARI {score:.3f}")


def main():
    parts = photographs, variants, features, speed, scribbles, textures, bands
    parts = {part.__name__: part for part in parts}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--subset", default="val")
    arguments = parser.parse_args()
    for name in arguments.only:
        parts[name](arguments.data, arguments.subset)


if __name__ == "__main__":
    main()
