"""MGMMTree on real tables, missing values and streams, at its defaults.

Usage: python benchmarks/tables.py DATA [--only PART ...]

DATA holds ``tables`` and ``bsds``. mclust is run too if ``Rscript`` has it.
"""

import argparse
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from skimage.color import rgb2gray
from sklearn.datasets import load_breast_cancer, load_digits, make_blobs
from sklearn.decomposition import PCA
from sklearn.ensemble import IsolationForest
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer
from sklearn.metrics import adjusted_rand_score as ari
from sklearn.metrics import roc_auc_score
from sklearn.mixture import GaussianMixture
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import StandardScaler, scale

from sklearn_mgmm import MGMMOutlierDetector, MGMMTree
from sklearn_mgmm.datasets import load_bsds

SEEDS = range(1000, 1003)
MCLUST = """
suppressMessages(library(mclust))
for (path in commandArgs(TRUE)) {
  table <- read.csv(path, header = FALSE); y <- table[, 1]; X <- table[, -1]
  seconds <- system.time(found <- Mclust(X, verbose = FALSE))[3]
  given <- Mclust(X, G = length(unique(y)), verbose = FALSE)
  cat(adjustedRandIndex(found$cl, y), adjustedRandIndex(given$cl, y), seconds, "\\n")
}
"""


def load(path):
    return np.load(path)["X"], np.load(path)["y"]


def timed(model, X):
    start = time.perf_counter()
    return model.fit(X), time.perf_counter() - start


def mean_ari(make, X, y):
    return np.mean([ari(y, make(random_state=s).fit_predict(X)) for s in SEEDS])


def given(y):
    return lambda **options: MGMMTree(n_components=len(np.unique(y)), **options)


def mclust(tables):
    """Return its ARI with K found and given, and its time, for each table."""
    if not shutil.which("Rscript"):
        return np.full((len(tables), 3), np.nan)
    with tempfile.TemporaryDirectory() as folder:
        script, *paths = (Path(folder, str(i)) for i in range(len(tables) + 1))
        script.write_text(MCLUST)
        for path, (X, y) in zip(paths, tables, strict=True):
            np.savetxt(path, np.column_stack([y, X]), delimiter=",")
        printed = subprocess.check_output(["Rscript", script, *paths], text=True)
    return np.loadtxt(printed.splitlines())


def small(data):
    paths = sorted(data.glob("tables/small/*.npz"))
    tables, rows = [load(path) for path in paths], []
    print("| Table | K | Found | ARI | mclust | K given | mclust | Time | mclust |")
    print("|---" * 9 + "|")
    for path, (X, y), theirs in zip(paths, tables, mclust(tables), strict=True):
        models, seconds = zip(
            *(timed(MGMMTree(random_state=s), X) for s in SEEDS), strict=True
        )
        found = np.mean([ari(y, model.labels_) for model in models])
        ours = found, mean_ari(given(y), X, y), np.mean(seconds)
        rows.append(np.column_stack([ours, theirs]).ravel())
        sizes = " ".join(str(model.n_components_) for model in models)
        print(f"| {path.stem} | {len(np.unique(y))} | {sizes} | {cells(rows[-1])} |")
    print(f"| Mean | | | {cells(np.mean(rows, axis=0))} |")


def cells(row):
    return " | ".join(
        [*(f"{v:.3f}" for v in row[:4]), *(f"{v:.2f} s" for v in row[4:])]
    )


def bic_search(Z):
    """The usual search over K and covariance type. A type stops after two misses."""
    fits = []
    for kind in "tied", "full" if Z.shape[1] < 45 else "diag":
        bics = []
        for k in 1, 2, 3, 4, 6, 8, 11, 15, 20, 28:
            if 3 * k > len(Z) or (bics and np.argmin(bics) < len(bics) - 2):
                break
            model = GaussianMixture(k, covariance_type=kind, random_state=0).fit(Z)
            bics.append(model.bic(Z))
            fits.append((bics[-1], model))
    return min(fits, key=lambda fit: fit[0])[1]


def clocked(work, *arguments):
    start = time.process_time()
    return work(*arguments), time.process_time() - start


def broad_scores(name, X, y):
    """Yield a task, and the score and time of the tree and then of its peer."""
    X, k = X.astype(float), len(np.unique(y))
    Z = X if "mfeat_kar" in name or "minilm" in name else scale(X)  # They share a unit.
    if X.shape[1] > 256:
        X = Z = PCA(50, random_state=0).fit_transform(X)
    tied = GaussianMixture(k, covariance_type="tied", n_init=3, random_state=0)
    for task, ours, theirs in [
        ("ARI, K found; a BIC search", None, lambda Z: bic_search(Z).predict(Z)),
        ("ARI, K given; tied, three starts", k, tied.fit_predict),
    ]:
        tree = MGMMTree(n_components=ours, random_state=0)
        (a, own), (b, peer) = clocked(tree.fit_predict, X), clocked(theirs, Z)
        yield task, ari(y, a), ari(y, b), own, peer
    if X.shape[1] > 40:
        return

    rng, X = np.random.default_rng(0), X[:1200, np.ptp(X[:1200], axis=0) > 0]
    steps = [np.diff(np.unique(column)).min() for column in X.T]
    Z = scale(X + steps * rng.uniform(-0.5, 0.5, X.shape))
    a, own = clocked(MGMMTree(random_state=0).fit, Z[::2])
    b, peer = clocked(bic_search, Z[::2])
    lead = np.clip(a.score(Z[1::2]) - b.score(Z[1::2]), -3, 3)
    yield "Held-out nats; a BIC search", lead, 0, own, peer

    Z = scale(X[:600])
    gaps = rng.random(Z.shape) < 0.1
    gappy = np.where(gaps, np.nan, Z)
    a, own = clocked(lambda H: MGMMTree(random_state=0).fit(H).impute(H), gappy)
    b, peer = clocked(IterativeImputer(random_state=0).fit_transform, gappy)
    errors = [np.sqrt(np.mean((each - Z)[gaps] ** 2)) for each in (a, b)]
    yield "Rms error of imputation; `IterativeImputer`", *errors, own, peer


def broad(data):
    results = {}
    for path in sorted(data.glob("tables/classes/*.npz")):
        for task, *figures in broad_scores(path.stem, *load(path)):
            results.setdefault(task, []).append(figures)
    print("| Task; peer | Tables | Ours | Peer | Our time over the peer's |")
    print("|---" * 5 + "|")
    for task, rows in results.items():
        ours, theirs, own, peer = np.mean(rows, axis=0)
        print(
            f"| {task} | {len(rows)} | {ours:.3f} | {theirs:.3f} | {own / peer:.2f} |"
        )


def anomalies(data):
    def neighbours(train, test):
        standard = StandardScaler().fit(train).transform
        index = NearestNeighbors(n_neighbors=5).fit(standard(train))
        return -index.kneighbors(None if test is train else standard(test))[0][:, -1]

    def scorer(make):
        return lambda train, test: make(random_state=0).fit(train).score_samples(test)

    methods = {
        "`IsolationForest`": scorer(IsolationForest),
        "Fifth nearest neighbour": neighbours,
        "`MGMMOutlierDetector`": scorer(MGMMOutlierDetector),
    }
    print("| ROC AUC | Fitted to all rows | Fitted to normal rows | Time |")
    print("|---" * 4 + "|")
    for name, method in methods.items():
        results = []
        for X, y in map(load, sorted(data.glob("tables/anomalies/*.npz"))):
            X = X.astype(float)
            normal = (y == 0) & (np.cumsum(y == 0) <= np.sum(y == 0) // 2)
            for *tables, truth in (X, X, y), (X[normal], X[~normal], y[~normal]):
                scores, seconds = clocked(method, *tables)
                results.append((roc_auc_score(truth, -scores), seconds))
        (both, own), (clean, other) = np.reshape(results, (-1, 2, 2)).mean(axis=0)
        print(f"| {name} | {both:.3f} | {clean:.3f} | {(own + other) * 500:.0f} ms |")


def speed(_):
    print("| Ten skewed blobs, K given | ARI | `GaussianMixture` | Times faster |")
    print("|---" * 4 + "|")
    for shape in (50_000, 30), (300_000, 10):
        X, y = make_blobs(*shape, centers=10, cluster_std=2, random_state=0)
        X = np.sinh(X / 4)
        a, own = clocked(MGMMTree(n_components=10, random_state=0).fit_predict, X)
        b, peer = clocked(GaussianMixture(10, random_state=0).fit_predict, X)
        size = f"{shape[0]:,} × {shape[1]}"
        print(f"| {size} | {ari(y, a):.3f} | {ari(y, b):.3f} | {peer / own:.1f} |")


def labelled(data):
    def peer(k, **fixed):
        return lambda **options: GaussianMixture(k, **fixed, **options)

    print("| Table | Ours | `GaussianMixture`, K given |\n|---|---|---|")
    sipu = [
        load(data / f"tables/shapes/sipu-{n}.npz")
        for n in ("s1", "s3", "a1", "a3", "r15")
    ]
    ours = np.mean([mean_ari(given(y), X, y) for X, y in sipu])
    theirs = np.mean([mean_ari(peer(y.max(), n_init=10), X, y) for X, y in sipu])
    print(f"| Five of `sipu`, K given | {ours:.3f} | {theirs:.3f}, 10 starts |")
    X, y = load_breast_cancer(return_X_y=True)
    ours, theirs = mean_ari(given(y), X, y), mean_ari(peer(2), scale(X), y)
    print(f"| Breast cancer, K given | {ours:.3f} | {theirs:.3f} |")
    X, y = load_digits(return_X_y=True)
    X = PCA(40, random_state=0).fit_transform(X)
    ours, theirs = (
        mean_ari(MGMMTree, X, y),
        mean_ari(peer(10, covariance_type="tied"), X, y),
    )
    print(f"| Digits in 40 components, K found | {ours:.3f} | {theirs:.3f}, tied |")


def density(data):
    rng, patches = np.random.default_rng(0), []
    for image in load_bsds(data / "bsds").images[:50]:
        windows = sliding_window_view(rgb2gray(image), (8, 8))
        corners = rng.integers(windows.shape[:2], size=(500, 2))
        patches.append(windows[*corners.T].reshape(-1, 64))
    protein = np.load(data / "tables/protein.npz")["X"]
    print("| Table | Leaves | Held-out nats | Time | `GaussianMixture(16)` | Time |")
    print("|---" * 6 + "|")
    for name, X, limit in [
        ("Patches", np.vstack(patches), 16),
        ("`protein`", protein, None),
    ]:
        test, train = np.split(rng.permutation(X), [5000])
        ours, seconds = timed(MGMMTree(max_leaf_nodes=limit, random_state=0), train)
        theirs, their_seconds = timed(GaussianMixture(16, random_state=0), train)
        print(
            f"| {name} | {ours.n_components_} | {ours.score(test):.2f} "
            f"| {seconds:.1f} s "
            f"| {theirs.score(test):.2f} | {their_seconds:.1f} s |"
        )


def missing(_):
    def punch(X, share, seed):
        return np.where(np.random.default_rng(seed).random(X.shape) < share, np.nan, X)

    scores, errors = [], []
    cancer = scale(load_breast_cancer().data)
    for seed in SEEDS:
        X, y = make_blobs(3000, 8, centers=6, random_state=seed)
        scores.append(
            ari(y, MGMMTree(random_state=seed).fit_predict(punch(X, 0.2, seed)))
        )
        gappy = punch(cancer, 0.1, seed)
        ours = MGMMTree(random_state=seed).fit(gappy).impute(gappy)
        theirs = IterativeImputer(random_state=seed).fit_transform(gappy)
        errors.append(
            [(each - cancer)[np.isnan(gappy)].std() for each in (ours, theirs)]
        )
    print(f"Six blobs, a fifth missing: ARI {np.mean(scores):.3f}")
    print(
        "Breast cancer, a tenth missing: rms {:.3f}, IterativeImputer {:.3f}".format(
            *np.mean(errors, axis=0)
        )
    )
    X = make_blobs(20_000, 30, centers=6, random_state=0)[0]
    whole, gappy = (
        timed(MGMMTree(random_state=0), punch(X, s, 0))[1] for s in (0, 0.2)
    )
    print(f"20,000 × 30: {whole:.1f} s whole, {gappy:.1f} s with a fifth missing")


def streams(_):
    X, y = make_blobs(222_000, 5, centers=10, random_state=0)
    train, more, test = np.split(X, [200_000, 202_000])
    whole, seconds = timed(MGMMTree(random_state=0), train)
    model, start = MGMMTree(random_state=0), time.perf_counter()
    for batch in np.split(train[np.argsort(y[:200_000], kind="stable")], 50):
        model.partial_fit(batch)
    print(
        f"50 sorted batches: {model.n_components_} leaves, "
        f"{model.score(test) - whole.score(test):+.4f} nats from one fit, "
        f"in {time.perf_counter() - start:.1f} s against {seconds:.1f} s"
    )
    for name, bend in [
        ("blobs", np.asarray),
        ("skewed blobs", lambda X: np.sinh(X / 3)),
    ]:
        model = MGMMTree(random_state=0).fit(bend(train))
        before = model.labels_
        kept = np.mean(model.partial_fit(bend(more)).predict(bend(train)) == before)
        print(f"After 1% more {name}, {kept:.1%} of labels keep their number")


def main():
    parts = {
        part.__name__: part
        for part in (
            broad,
            anomalies,
            speed,
            small,
            labelled,
            density,
            missing,
            streams,
        )
    }
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", choices=parts, nargs="+", default=parts)
    arguments = parser.parse_args()
    for k in (None, 2):  # Compile.
        MGMMTree(n_components=k).fit([[0, 1], [1, np.nan], [2, 2], [4, 1], [3, 3]])
    MGMMOutlierDetector().fit(np.eye(40))
    for name in arguments.only:
        parts[name](arguments.data)
        print(flush=True)


if __name__ == "__main__":
    main()
