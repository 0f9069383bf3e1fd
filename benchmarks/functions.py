"""The time of each public function and option, over that of its nearest peer.

Usage: python benchmarks/functions.py [--only WORD ...]

Set OMP_NUM_THREADS=1 and OPENBLAS_NUM_THREADS=1, so that both use one thread.
"""

import argparse
import contextlib
import io as text_io
import os
import tempfile
import time
import warnings
from functools import partial

import matplotlib.pyplot as plt
import numpy as np
import tifffile
from PIL import Image
from scipy import ndimage
from scipy.cluster import hierarchy
from skimage import color, data, feature, measure, segmentation, transform
from skimage import metrics as image_metrics
from sklearn.cluster import KMeans
from sklearn.datasets import make_blobs
from sklearn.ensemble import IsolationForest
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer
from sklearn.metrics import rand_score
from sklearn.mixture import GaussianMixture

import sklearn_mgmm as mgmm
from sklearn_mgmm import cli, datasets, io, metrics, motion, plot


def seconds(work):
    """Return the least of up to five timings, which leaves out any compiling."""
    times = []
    while len(times) < 2 or (len(times) < 5 and sum(times) < 0.2):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def tables(n_rows):
    X = np.sinh(make_blobs(n_rows, 8, centers=6, random_state=5)[0] / 6)
    gappy = np.where(np.random.default_rng(0).random(X.shape) < 0.1, np.nan, X)
    tree = mgmm.MGMMTree(n_components=6, random_state=0).fit(X)
    mixture = GaussianMixture(6, random_state=0).fit(X)
    clusters = mgmm.MGMMClustering(random_state=0).fit(X)
    detector = mgmm.MGMMOutlierDetector(random_state=0).fit(X)
    forest = IsolationForest(random_state=0).fit(X)
    imputer = IterativeImputer().fit(gappy)

    def stream():
        model = mgmm.MGMMTree(random_state=0)
        for batch in np.array_split(X, 10):
            model.partial_fit(batch)

    yield (
        "tree `fit`, K given",
        lambda: tree.fit(X),
        "GaussianMixture",
        lambda: mixture.fit(X),
    )
    yield (
        "tree `partial_fit`, ten batches",
        stream,
        "our `fit`",
        lambda: mgmm.MGMMTree().fit(X),
    )
    for name in "predict", "predict_proba", "score_samples":
        ours, theirs = getattr(tree, name), getattr(mixture, name)
        yield (
            f"tree `{name}`",
            lambda f=ours: f(X),
            "GaussianMixture",
            lambda f=theirs: f(X),
        )
    yield (
        "tree `sample`",
        lambda: tree.sample(n_rows),
        "GaussianMixture",
        lambda: mixture.sample(n_rows),
    )
    yield (
        "tree `regress`",
        lambda: tree.regress(X, [0, 1], [2]),
        "its `predict_proba`",
        lambda: mixture.predict_proba(X),
    )
    yield (
        "tree `impute`",
        lambda: tree.impute(gappy),
        "IterativeImputer",
        lambda: imputer.transform(gappy),
    )
    yield (
        "clustering `predict`",
        lambda: clusters.predict(X),
        "GaussianMixture",
        lambda: mixture.predict(X),
    )
    yield (
        "detector `predict`",
        lambda: detector.predict(X),
        "IsolationForest",
        lambda: forest.predict(X),
    )


def derived(n_rows):
    X = make_blobs(n_rows, 4, centers=6, random_state=6)[0]
    gappy = np.where(np.random.default_rng(0).random(X.shape) < 0.1, np.nan, X)
    tree = mgmm.MGMMTree(random_state=0).fit(X)
    clusters = mgmm.MGMMClustering(random_state=0).fit(X)
    mixture = GaussianMixture(6, random_state=0)
    merges = hierarchy.linkage(X[: len(clusters.leaf_clusters_)])

    def scatter():
        plt.scatter(*X.T[:2], 4, tree.labels_)

    def dendrogram():
        hierarchy.dendrogram(merges)

    for name, model, peer, rows in [
        ("clustering", mgmm.MGMMClustering(), KMeans(6, n_init=10), X),
        ("detector", mgmm.MGMMOutlierDetector(), IsolationForest(), X),
        ("imputer", mgmm.MGMMImputer(), IterativeImputer(), gappy),
    ]:
        ours, theirs = partial(model.fit, rows), partial(peer.fit, rows)
        yield f"{name} `fit`", ours, type(peer).__name__, theirs
    for name, work in {
        "tree `cut`": partial(tree.cut, max_leaf_nodes=3),
        "tree `marginal`": partial(tree.marginal, [0, 1]),
        "tree `affine`": partial(tree.affine, 2 * np.eye(4)),
        "tree `export_text`": tree.export_text,
        "clustering `cut`": partial(clusters.cut, 2),
        "clustering `export_text`": clusters.export_text,
    }.items():
        yield name, work, "a GaussianMixture's `fit`", partial(mixture.fit, X)
    yield "`plot_mixture`", drawn(plot.plot_mixture, tree, X), "scatter", drawn(scatter)
    for function, model in (plot.plot_tree, tree), (plot.plot_dendrogram, clusters):
        name = f"`{function.__name__}`"
        yield name, drawn(function, model), "SciPy's dendrogram", drawn(dendrogram)


def drawn(function, *arguments):
    def work():
        function(*arguments)
        plt.gcf().canvas.draw()
        plt.close("all")

    return work


def frames(side):
    shape = side, side
    pair, _, flow = datasets.make_moving_layers(shape, random_state=0)
    X = mgmm.MotionFeatures(flow="precomputed").transform([(pair[0], flow)])
    tree = mgmm.MGMMTree(max_leaf_nodes=16, random_state=0).fit(X)
    spatial = mgmm.StudentTSVGMM(2).fit(X[:, :3])
    nested = mgmm.RegionSegmenter().hierarchy(pair[0])
    labels = nested.cut(10)
    seeds = np.full(shape, -1)
    seeds[side // 2, side // 3 : side // 2] = 0
    seeds[5] = 1

    def warp():
        return ndimage.map_coordinates(pair[0], np.indices(shape) + flow.T)

    for name, work in {
        "predict_flow": partial(motion.predict_flow, tree, X),
        "warp_frame": partial(motion.warp_frame, tree, X),
        "predict_next_frame": partial(motion.predict_next_frame, tree, shape),
        "leaf_motion": partial(motion.leaf_motion, tree),
        "move_model": partial(motion.move_model, tree),
    }.items():
        yield f"`{name}`", work, "one cubic warp", warp
    for name, work in {
        "hierarchy `cut`": nested.cut,
        "hierarchy `cut`, seeds": partial(nested.cut, seeds=seeds),
        "`boundary_strength`": nested.boundary_strength,
        "`proportion_maps`": spatial.proportion_maps,
        "`edge_maps`": spatial.edge_maps,
        "`shading_map`": spatial.shading_map,
    }.items():
        yield (
            name,
            work,
            "find_boundaries",
            partial(segmentation.find_boundaries, labels),
        )
    for make in (
        datasets.make_phantom,
        datasets.make_line_phantom,
        datasets.make_moving_layers,
    ):
        blobs = partial(data.binary_blobs, side, 0.05)
        yield f"`{make.__name__}`", partial(make, shape), "binary_blobs", blobs
    for function, *arguments in (
        (plot.plot_regions, pair[0], labels),
        (plot.plot_ellipses, tree, pair[0]),
        (plot.plot_edge_maps, spatial),
    ):
        name = f"`{function.__name__}`"
        yield name, drawn(function, *arguments), "imshow", drawn(plt.imshow, pair[0])


def watershed_objects(mask):
    depth = ndimage.gaussian_filter(ndimage.distance_transform_edt(mask), 1)
    peaks = feature.peak_local_max(
        depth, min_distance=5, labels=mask, exclude_border=False
    )
    markers = np.zeros(mask.shape, int)
    markers[tuple(peaks.T)] = 1 + np.arange(len(peaks))
    return segmentation.watershed(-depth, markers, mask=mask)


def images(side):
    photo = np.uint8(255 * transform.resize(data.chelsea(), (side, side)))
    grains = (
        ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(side, side)), 3)
        > 0.06
    )
    regions = mgmm.segment(photo)
    others = segmentation.slic(photo[::4, ::4], 20).repeat(4, 0).repeat(4, 1)
    X = mgmm.ImageFeatures().transform([photo])
    model = mgmm.StudentTSVGMM(4).fit(X)
    mirrored = mgmm.ImageFeatures().transform([photo[::-1]])
    mixture = GaussianMixture(4, random_state=0).fit(X[::50, 2:])

    def features(texture):
        return lambda: mgmm.ImageFeatures(texture=texture).transform([photo])

    def basic():
        return feature.multiscale_basic_features(photo, channel_axis=-1)

    yield "`ImageFeatures`", features(None), "rgb2lab", lambda: color.rgb2lab(photo)
    yield (
        "with Blobworld texture",
        features("contrast"),
        "multiscale_basic_features",
        basic,
    )
    yield "with filters", features("filters"), "multiscale_basic_features", basic
    yield (
        "spatial `fit`",
        lambda: model.fit(X),
        "KMeans",
        lambda: KMeans(4, random_state=0).fit(X[:, 2:]),
    )
    yield (
        "spatial `predict`",
        lambda: model.predict(mirrored),
        "GaussianMixture",
        lambda: mixture.predict(X[:, 2:]),
    )
    yield (
        "spatial `score`",
        lambda: model.score(mirrored),
        "GaussianMixture",
        lambda: mixture.score(X[:, 2:]),
    )
    yield (
        "`split_objects`",
        lambda: mgmm.split_objects(grains),
        "a watershed",
        lambda: watershed_objects(grains),
    )
    yield (
        "`rand_index`",
        lambda: metrics.rand_index(others, regions),
        "rand_score",
        lambda: rand_score(others.ravel(), regions.ravel()),
    )
    for score in (
        metrics.variation_of_information,
        metrics.covering,
        metrics.boundary_displacement_error,
    ):
        yield (
            f"`{score.__name__}`",
            lambda f=score: f(others, regions),
            "skimage's VoI",
            lambda: image_metrics.variation_of_information(others, regions),
        )
    yield (
        "`overlay`",
        lambda: plot.overlay(photo, regions),
        "label2rgb",
        lambda: color.label2rgb(regions, photo),
    )

    Image.fromarray(photo).save("a.png")
    tifffile.imwrite("a.tif", photo)
    Image.fromarray(np.uint8(255 * ~grains)).save("mask.png")
    io.write_labels("seeds.png", np.where(grains, regions % 2, -1))
    yield (
        "`read_image`, PNG",
        lambda: io.read_image("a.png"),
        "Pillow",
        lambda: np.array(Image.open("a.png")),
    )
    yield (
        "`read_image`, TIFF",
        lambda: io.read_image("a.tif"),
        "tifffile",
        lambda: tifffile.imread("a.tif"),
    )
    yield (
        "`write_labels`",
        lambda: io.write_labels("b.png", regions),
        "Pillow",
        lambda: Image.fromarray(np.uint16(regions)).save("b.png"),
    )

    for name, channel in zip("rgb", np.moveaxis(photo, -1, 0), strict=True):
        Image.fromarray(channel).save(f"{name}.png")

    def command(options, inputs=("a.png",)):
        words = ["segment", *inputs, "--out", "out", "--overwrite", "--jobs", "1"]
        return lambda: cli.main([*words, *options.split()])

    def by_hand():
        image = np.array(Image.open("a.png"))
        labels = segmentation.felzenszwalb(image, 500, min_size=200)
        Image.fromarray(np.uint16(labels)).save("b.png")
        Image.fromarray(
            np.uint8(255 * segmentation.mark_boundaries(image, labels))
        ).save("c.png")
        return measure.regionprops_table(labels + 1, image, ["area"])

    yield "the command", command(""), "a felzenszwalb script", by_hand
    yield "`--classes 4`", command("--classes 4"), "the command", command("")
    channels = command("--classes 4 --channels", ["r.png", "g.png", "b.png"])
    yield "`--channels`", channels, "`--classes 4`", command("--classes 4")
    for option in (
        "--table",
        "--probabilities",
        "--objects 1",
        "--mask mask.png",
        "--seeds seeds.png",
        "--fit-on a.png",
        "--no-shading",
        "--fit-on a.png --exposure each",
    ):
        yield (
            f"`{option}`",
            command(f"--classes 4 {option}"),
            "`--classes 4`",
            command("--classes 4"),
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", nargs="+", default=[""], help="words of the rows")
    words = parser.parse_args().only
    warnings.simplefilter("ignore")
    print("| Function | Peer | Small | Large |\n|---|---|---|---|")
    plt.switch_backend("agg")
    n_rows = 500, 100_000
    sides = 128, 1024
    for jobs, sizes in (
        (tables, n_rows),
        (derived, n_rows),
        (images, sides),
        (frames, sides),
    ):
        rows = {}
        for size in sizes:
            quiet = text_io.StringIO()
            with contextlib.redirect_stdout(quiet), contextlib.redirect_stderr(quiet):
                for name, ours, peer, theirs in jobs(size):
                    if any(word in name for word in words):
                        ratio = seconds(ours) / seconds(theirs)
                        rows.setdefault(f"{name} | {peer}", []).append(f"{ratio:.2f}")
        for names, ratios in rows.items():
            print(f"| {names} | {' | '.join(ratios)} |", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        main()
