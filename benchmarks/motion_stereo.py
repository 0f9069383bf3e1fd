"""Accuracy and speed of the motion and stereo features, and of trees fitted on them.

Usage: python benchmarks/motion_stereo.py DATA

DATA holds ``flow`` and ``stereo`` (Middlebury; Baker et al. 2011, Scharstein and
Szeliski 2002) and ``miss-america`` (frames of the video test sequence). The peers need
``opencv-python-headless``, and run on one thread, as our matchers do.
"""

import sys
import time
from pathlib import Path

import cv2
import numpy as np
from skimage.data import stereo_motorcycle

from sklearn_mgmm import MGMMTree, MotionFeatures, StereoFeatures, motion
from sklearn_mgmm.datasets import make_moving_layers
from sklearn_mgmm.io import read_image, read_stack


def table(columns, rows):
    print(f"\n| {' | '.join(columns)} |\n{'|---' * len(columns)}|")
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)


def fit(X, n_leaves, seed=0):
    return MGMMTree(max_leaf_nodes=n_leaves, n_jobs=2, random_state=seed).fit(X)


def timed(function, *arguments):
    """Return the result, and the least of three timings."""
    seconds = []
    for _ in range(3):
        start = time.perf_counter()
        result = function(*arguments)
        seconds.append(time.perf_counter() - start)
    return result, min(seconds)


def grey(image):
    return cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)


def dis(frame, following):
    solver = cv2.DISOpticalFlow_create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    solver.setFinestScale(0)
    return solver.calc(grey(frame), grey(following), None)


def sgbm(left, right, greatest):
    size = 16 * (int(greatest) // 16 + 1)
    matcher = cv2.StereoSGBM_create(0, size, 3, P1=8 * 27, P2=32 * 27)
    # SGBM leaves out as many columns as it searches.
    padded = [
        np.pad(view, [(0, 0), (size, 0), (0, 0)], "edge") for view in (left, right)
    ]
    return matcher.compute(*padded)[:, size:] / 16


def layers():
    for seed in range(5):
        pair, truth, flow = make_moving_layers(random_state=seed)
        X = MotionFeatures().transform([pair])
        tree, still = fit(X, 2, seed), fit(X[:, :-2], 2, seed)
        truth, flow = truth.ravel(), flow.reshape(-1, 2)
        agree, agree_still = ((t.labels_ == truth).mean() for t in (tree, still))
        maps = motion.leaf_motion(tree)[:: 1 if agree > 0.5 else -1]
        points = np.column_stack([X[:, :2], np.ones(len(X))])
        errors = [
            np.linalg.norm(points @ maps[k].T - flow, axis=1)[truth == k].mean()
            for k in (0, 1)
        ]
        shares = [f"{max(share, 1 - share):.1%}" for share in (agree, agree_still)]
        yield str(seed), *shares, *(f"{error:.3f}" for error in errors)


def flow_pairs(data):
    for folder in sorted((data / "flow").iterdir()):
        pair = [read_image(folder / f"frame{i}.png") for i in (10, 11)]
        truth = np.fromfile(folder / "flow10.flo", "<f4")[3:].reshape(-1, 2)
        yield folder.name, pair, truth, (np.abs(truth) < 1e9).all(axis=1)


def flows(data):
    for name, pair, truth, known in flow_pairs(data):
        peer, theirs = timed(dis, *pair)
        X, ours = timed(MotionFeatures().transform, [pair])
        fields = peer, X[:, -2:], motion.predict_flow(fit(X, 66), X)
        errors = [
            np.linalg.norm(field.reshape(-1, 2) - truth, axis=1)[known].mean()
            for field in fields
        ]
        yield name, *(f"{e:.3f}" for e in errors), f"{ours / theirs:.1f}×"


def stereo_pairs(data):
    for folder in sorted((data / "stereo").iterdir()):
        pair = [read_image(folder / f"im{side}.png") for side in "LR"]
        truth, shown = (
            read_stack(folder / f"{name}.png")[0, ..., 0]
            for name in ("groundtruth", "nonocc")
        )
        step = float((folder / "info.txt").read_text().split()[0])
        yield folder.name, pair, truth / step, shown == 255
    *pair, truth = stereo_motorcycle()
    # A pixel is seen on the right if no later pixel of its row lands before it.
    lands = np.where(np.isfinite(truth), np.arange(truth.shape[1]) - truth, np.inf)
    earliest = np.minimum.accumulate(lands[:, ::-1], axis=1)[:, ::-1]
    shown = np.isfinite(truth) & (lands >= 0) & (lands <= earliest + 0.5)
    yield "motorcycle", pair, truth, shown


def disparities(data):
    for name, pair, truth, scored in stereo_pairs(data):
        X, seconds = timed(StereoFeatures().transform, [pair])
        peer, theirs = timed(sgbm, *pair, truth[scored].max())
        matched = X[:, -1].reshape(truth.shape)
        features = StereoFeatures(disparity="precomputed", color="gray")
        tables = X, features.transform([(pair[0], matched)])
        planes = [motion.predict_disparity(fit(rows, 150), rows) for rows in tables]
        wrong = [
            (abs(field - truth)[scored] > 1).mean()
            for field in (peer, matched, *planes)
        ]
        yield name, *(f"{share:.1%}" for share in wrong), f"{seconds / theirs:.1f}×"


def next_frame(data):
    frame, following = (
        read_image(data / f"miss-america/missa0{i}.png") for i in (15, 16)
    )
    X = MotionFeatures().transform([(frame, following)])
    tree = fit(X, 66)
    predictions = {
        "`warp_frame`": motion.warp_frame(tree, X),
        "The moved model": motion.predict_next_frame(tree, frame.shape),
        "The unmoved model": tree.regress(X, [0, 1], [2]).reshape(frame.shape),
        "A copy of frame 15": frame,
    }
    for name, prediction in predictions.items():
        rms = np.sqrt(np.mean((prediction - following.astype(float)) ** 2))
        yield name, f"{20 * np.log10(255 / rms):.1f} dB"


def main(data):
    cv2.setNumThreads(1)
    table(
        ["Two layers, seed", "Right", "Without motion", "Background, px", "Disc, px"],
        layers(),
    )
    table(
        ["Endpoint error, px", "DIS", "Features", "66 leaves", "Time/DIS"],
        flows(data),
    )
    table(
        [
            "Unoccluded pixels off by over 1",
            "SGBM",
            "Features",
            "150 leaves",
            "On grey",
            "Time/SGBM",
        ],
        disparities(data),
    )
    table(["Miss America, frame 16", "255 to rms error"], next_frame(data))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
