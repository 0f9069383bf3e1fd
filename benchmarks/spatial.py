"""Accuracy and speed of StudentTSVGMM at its defaults.

Usage: python benchmarks/spatial.py DATA [--only TABLE ...]

DATA holds ``brain`` (Feng and Tierney 2011), ``nuclei`` (Caicedo et al. 2019),
``alloy`` (Stuckner et al. 2022), ``mri`` (IBSR), ``cubes`` (AVIRIS Salinas-A) and
``bsds`` (Martin et al. 2001). If antspyx is installed, ``atropos`` runs it as a peer.
"""

import argparse
import gzip
import time
from contextlib import ExitStack
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import nibabel
import numpy as np
from scipy import ndimage
from scipy.optimize import linear_sum_assignment
from skimage.data import page
from skimage.filters import threshold_multiotsu, threshold_otsu, threshold_sauvola
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score
from sklearn.metrics.cluster import contingency_matrix
from sklearn.mixture import GaussianMixture
from sklearn.preprocessing import scale

from sklearn_mgmm import ImageFeatures, StudentTSVGMM
from sklearn_mgmm.datasets import load_bsds, make_line_phantom, make_phantom
from sklearn_mgmm.metrics import boundary_displacement_error, rand_index

SEEDS = range(1000, 1006)


class Case(NamedTuple):
    """An image, with NaN outside its mask, and the truth."""

    image: Any
    truth: Any
    spacing: Any = None

    @property
    def rows(self):
        positions = np.argwhere(self.inside)[:, ::-1]
        return np.column_stack([positions, self.image[self.inside]]).astype(float)

    @property
    def inside(self):
        values = self.image.reshape(*self.truth.shape, -1)
        return ~np.isnan(values[..., 0])

    @property
    def features(self):
        return self.rows[:, self.truth.ndim :]


def right(labels, truth):
    """Mark the pixels that are right, once the classes are best matched."""
    found, labels = np.unique(labels, return_inverse=True)
    match = np.full(len(found), -1)
    chosen, partners = linear_sum_assignment(-contingency_matrix(labels, truth))
    match[chosen] = np.unique(truth)[partners]
    return match[labels] == truth


def accuracy(labels, truth):
    return right(labels, truth).mean()


def dice(a, b):
    return 2 * np.sum(a & b) / (a.sum() + b.sum())


def overlap(labels, truth):
    return np.sum((labels == 1) & (truth > 0)) / np.sum((labels == 1) | (truth > 0))


def tissues(labels, truth):
    return dice(labels == 1, truth == 2), dice(labels == 2, truth == 3)


def ink(labels, truth):
    return dice(labels == 0, truth)


def crops(labels, truth):
    return adjusted_rand_score(truth[truth > 0], labels[truth > 0])


def on_lines(labels, truth):
    good = right(labels, truth)
    return good.mean(), good[truth == 3].mean()


def arrays(data, folder):
    return [
        Case(f["X"], f["y"]) for f in map(np.load, sorted(data.glob(f"{folder}/*")))
    ]


@cache
def volumes(data):
    cases = []
    for path in sorted(data.glob("mri/*_seg.nii.gz")):
        scan = nibabel.load(str(path).replace("_seg", ""))
        truth = np.asarray(nibabel.load(path).dataobj).squeeze().astype(np.uint8)
        image = np.where(truth > 0, scan.get_fdata(dtype="f4").squeeze(), np.nan)
        cases.append(Case(image, truth, scan.header.get_zooms()[:3]))
    return cases


def brain(data, noise=0.0, gain=0.0):
    def read(name):
        raw = gzip.decompress((data / "brain" / f"{name}.rawb.gz").read_bytes())
        return np.frombuffer(raw, np.uint8).reshape(91, 109, 91)

    truth = np.argmax([read(tissue) for tissue in ("csf", "gm", "wm")], axis=0)
    image = np.where(read("mask"), read("t1"), np.nan)
    z, y, x = np.ogrid[-1:1:91j, -1:1:109j, -1:1:91j]
    field = np.where(np.isnan(image), np.nan, np.sin(x + 0.7 * y) + np.cos(1.5 * z))
    field = (field - np.nanmin(field)) / (np.nanmax(field) - np.nanmin(field))
    image *= 1 + gain * (field - 0.5)
    return [Case(np.random.default_rng(0).normal(image, noise), truth)]


def grainy(sigma, n_classes=4, seeds=SEEDS):
    for seed in seeds:
        truth = make_phantom(n_classes=n_classes, random_state=seed)[1]
        noise = np.random.default_rng(seed).normal(size=truth.shape)
        noise = ndimage.gaussian_filter(noise, sigma)
        yield Case(truth + 0.5 * noise / noise.std(), truth)


def phantoms(maker=make_phantom, **options):
    return [Case(*maker(random_state=seed, **options)) for seed in SEEDS]


def hot_phantoms():
    for case in phantoms():
        case.image[::40, ::40] = 65535
        yield case


def speckled():
    for seed, (_, truth, _) in zip(SEEDS, phantoms(n_classes=2), strict=True):
        flips = np.random.default_rng(seed).random(truth.shape) < 0.1
        yield Case(truth ^ flips, truth)


def of_two_spreads():
    for seed, (_, truth, _) in zip(SEEDS, phantoms(n_classes=2), strict=True):
        yield Case(np.random.default_rng(seed).normal(0, 1 + 2 * truth), truth)


def tasks(data):
    """Map a name to its cases, its number of classes and its score."""
    sheet = [Case(page(), page() < threshold_sauvola(page(), 25))]
    return {
        "Nuclei, overlap": (arrays(data, "nuclei"), 2, overlap),
        "MRI, Dice of grey and white": (volumes(data), 3, tissues),
        "Alloy": (arrays(data, "alloy"), 2, accuracy),
        "Salinas-A, ARI": (arrays(data, "cubes"), 6, crops),
        "Page, Dice with Sauvola": (sheet, 2, ink),
        "Brain": (brain(data), 3, accuracy),
        "Brain, added noise 15": (brain(data, noise=15), 3, accuracy),
        "Brain, 40% gain": (brain(data, gain=0.4), 3, accuracy),
        "Phantom, noise 0.5": (phantoms(), 4, accuracy),
        "Phantom, noise 1": (phantoms(noise=1), 4, accuracy),
        "Phantom, grain 0.7": (list(grainy(0.7)), 4, accuracy),
        "Phantom, grain 1.5": (list(grainy(1.5)), 4, accuracy),
        "Phantom, hot pixels": (list(hot_phantoms()), 4, accuracy),
        "Two tones, 10% flipped": (list(speckled()), 2, accuracy),
        "Two spreads, one mean": (list(of_two_spreads()), 2, accuracy),
        "Line phantom, and its lines": (phantoms(make_line_phantom), 4, on_lines),
    }


def ours(case, k, **parameters):
    model = StudentTSVGMM(k, spacing=case.spacing, random_state=0, **parameters)
    return model.fit_predict(case.rows)


def otsu(case, k):
    """Otsu's thresholds, or k-means where there are several bands."""
    values = case.features
    if values.shape[1] > 1:
        return KMeans(k, n_init=10, random_state=0).fit_predict(values)
    try:
        cuts = [threshold_otsu(values)] if k == 2 else threshold_multiotsu(values, k)
    except ValueError:  # Hot pixels leave too few bins of the histogram in use.
        cuts = []
    return np.searchsorted(cuts, values[:, 0])


def plain(case, k):
    values = case.features
    model = GaussianMixture(k, random_state=0).fit(values[:: len(values) // 40_000 + 1])
    return model.means_[:, 0].argsort().argsort()[model.predict(values)]


def mean_score(method, cases, k, score):
    scores = [score(method(case, k), case.truth[case.inside]) for case in cases]
    return np.atleast_1d(np.mean(scores, axis=0))


def cell(*arguments):
    return ", ".join(f"{s:.3f}" for s in mean_score(*arguments))


def accuracy_table(data):
    yield "Work", "Otsu or k-means", "GaussianMixture", "Ours"
    for name, task in tasks(data).items():
        yield name, *(cell(method, *task) for method in (otsu, plain, ours))


def without(*replacements, **parameters):
    """Return the method with parameters set, and constants of the package replaced."""

    def method(case, k):
        with ExitStack() as stack:
            for name, value in replacements:
                stack.enter_context(patch(f"sklearn_mgmm.spatial.{name}", value))
            return ours(case, k, **parameters)

    return method


def ablation_table(data):
    """Turn each stage off in turn, on up to four images of each kind of work."""
    stages = {
        "Hot pixels": without(("_features._BULK", 1.0)),
        "Speckle": without(("_features._SPECKLE_FACTOR", 0)),
        "Band reduction": without(("_features.MAX_DIMENSIONS", 256)),
        "Shading": without(shading=False),
        "Shading from pairs": without(("_start._SHADING_GAIN", np.inf)),
        "Coarse view": without(("_partition._COARSE_PASSES", 0)),
        "Spread view": without(("_start._OTHER_SPREAD", np.inf)),
        "Smoothing": without(smoothing=0),
        "Grain": without(("_potts._GRAIN_FACTOR", 0)),
        "Edge weights": without(prior="gaussian"),
        "Pixel weights": without(
            ("_mean_field._POWER", 0), ("_mean_field._POWER_IN_VOLUME", 0)
        ),
        "Variance floor": without(("_fit._LEAST_VARIANCE", 0)),
    }
    some = {
        name: (cases[:: (len(cases) + 3) // 4], k, score)
        for name, (cases, k, score) in tasks(data).items()
    }

    def scores(method):
        return {name: mean_score(method, *task).mean() for name, task in some.items()}

    def describe(name):
        return f"{name.split(', Dice')[0]}: {full[name]:.3f} → {cut[name]:.3f}"

    yield "Without", "Falls most", "Falls next", "Rises most"
    full = scores(ours)
    for stage, method in stages.items():
        cut = scores(method)
        change = {name: cut[name] - full[name] for name in some}
        first, second, *_, last = sorted(some, key=change.get)
        yield (
            stage,
            *(describe(n) if change[n] < -0.002 else "" for n in (first, second)),
            describe(last) if change[last] > 0.002 else "",
        )


def edges_table(data):
    yield "Noise 0.5", "Phantom", "Within 2 px of an edge", "Line phantom", "Its lines"
    methods = {
        "GaussianMixture": plain,
        "As published": without(init_params="kmeans"),
        "Gaussian prior": without(prior="gaussian"),
        "Default": ours,
    }
    for name, method in methods.items():
        scores = []
        for smooth, lined in zip(phantoms(), phantoms(make_line_phantom), strict=True):
            good = right(method(smooth, 4), smooth.truth.ravel())
            near = ndimage.morphological_gradient(smooth.truth, 5).ravel() > 0
            lines = on_lines(method(lined, 4), lined.truth.ravel())
            scores.append([good.mean(), good[near].mean(), *lines])
        yield name, *(f"{s:.2%}" for s in np.mean(scores, axis=0))


def other_image_table(data):
    yield "Another phantom, of another size", "Pixels right"
    changes = {
        "As it is": lambda image, truth: image,
        "Exposure 10% up": lambda image, truth: image * 1.1,
        "Under a 40% gain": lambda image, truth: image * np.linspace(0.8, 1.2, 260),
        "Without its darkest class": lambda image, truth: image + (truth == 0),
    }
    models = [
        StudentTSVGMM(4, random_state=0).fit(Case(case.image + 5, case.truth).rows)
        for case in phantoms()
    ]
    for name, change in changes.items():
        shares = []
        for seed, model in zip(SEEDS, models, strict=True):
            image, truth = make_phantom((150, 260), random_state=seed + 100)
            labels = model.predict(Case(change(image + 5, truth), truth).rows)
            expected = truth.clip(1) if "darkest" in name else truth
            shares.append(np.mean(labels == expected.ravel()))
        yield name, f"{np.mean(shares):.2%}"


def shared_table(data):
    """Apply the model of one image of nuclei to the others."""
    cases = [case for case in arrays(data, "nuclei") if case.truth.size < 2e5]
    own = np.array([overlap(ours(c, 2), c.truth.ravel()) for c in cases])
    yield f"Overlap on {len(cases)} images of nuclei", "Mean", "Worst loss"
    yield "Each fitted by itself", f"{own.mean():.3f}", ""
    for number in range(0, len(cases), 6):
        model = StudentTSVGMM(2, random_state=0).fit(cases[number].rows)
        found = np.array(
            [overlap(model.predict(c.rows), c.truth.ravel()) for c in cases]
        )
        yield (
            f"Fitted on image {number}",
            f"{found.mean():.3f}",
            f"{max(own - found):.2f}",
        )


def seeds_table(data):
    def scattered(truth, rng):
        return np.where(rng.random(truth.shape) < 0.005, truth, -1)

    def dots(truth, rng):
        seeds = np.full(truth.shape, -1)
        for k in np.unique(truth):
            y, x = rng.choice(np.argwhere(ndimage.minimum_filter(truth == k, 5)))
            seeds[max(y - 1, 0) : y + 2, max(x - 1, 0) : x + 2] = k
        return seeds

    yield "Seeds on a four-tone phantom", "Pixels right", "Worst image"
    markings = {
        "0.5% of the pixels; two tones are one class": (scattered, [0, 1, 2, 0]),
        "One dot of 3 × 3 pixels in each tone": (dots, [0, 1, 2, 3]),
    }
    for name, (mark, classes) in markings.items():
        shares, rng = [], np.random.default_rng(0)
        for case in phantoms():
            truth, model = np.array(classes)[case.truth], StudentTSVGMM(random_state=0)
            labels = model.fit_predict(case.rows, seeds=mark(truth, rng))
            shares.append(np.mean(labels == truth.ravel()))
        yield name, f"{np.mean(shares):.2%}", f"{min(shares):.2%}"


def photograph_table(data):
    bsds, scores = load_bsds(data / "bsds", "val"), []
    for photo, maps in zip(bsds.images, bsds.maps, strict=True):
        X = scale(ImageFeatures(texture=["contrast"]).fit_transform([photo]))
        for start in "kmeans", "sharp":
            model = StudentTSVGMM(5, init_params=start, random_state=0)
            labels = model.fit_predict(X).reshape(photo.shape[:2])
            scores += (
                rand_index(maps, labels),
                boundary_displacement_error(maps, labels),
            )
    published, default = np.reshape(scores, (-1, 2, 2)).swapaxes(0, 1)
    gain = default - published
    error = gain.std(axis=0, ddof=1) / np.sqrt(len(gain))
    yield f"{len(gain)} Berkeley images, K = 5", "Rand index", "Boundary error, px"
    for name, table in ("As published", published), ("Default", default):
        yield name, f"{table[:, 0].mean():.3f}", f"{table[:, 1].mean():.2f}"
    (rand, border), (rand_error, border_error) = gain.mean(axis=0), error
    yield (
        "Difference",
        f"{rand:+.3f} ± {rand_error:.3f}",
        f"{border:+.2f} ± {border_error:.2f}",
    )


def number_table(data):
    def found(cases):
        return [StudentTSVGMM(random_state=0).fit(c.rows).n_components_ for c in cases]

    yield "Images", '"auto" is right'
    groups = {"Brain, 3": (found(brain(data)), [3])}
    groups["Nuclei, 2 or 3"] = found(arrays(data, "nuclei")), [2, 3]
    for name, (numbers, wanted) in groups.items():
        yield name, f"{np.isin(numbers, wanted).sum()} of {len(numbers)}"
    for sigma in 0, 0.7, 1.5:
        hits = [n == k for k in range(2, 7) for n in found(grainy(sigma, k, SEEDS[:4]))]
        yield f"Phantoms of 2 to 6, grain {sigma}", f"{sum(hits)} of {len(hits)}"


def seconds(work, *arguments):
    start = time.process_time()
    work(*arguments)
    return time.process_time() - start


def atropos(case, k):
    import ants

    spacing = tuple(map(float, case.spacing))
    image = ants.from_numpy(np.nan_to_num(case.image), spacing=spacing)
    mask = ants.from_numpy(case.inside.astype("f4"), spacing=spacing)
    found = ants.atropos(a=image, x=mask, i=f"Kmeans[{k}]", m="[0.2,1x1x1]", c="[5,0]")
    return found["segmentation"].numpy()[case.inside] - 1


def atropos_table(data):
    cases = volumes(data)
    yield "MRI, K = 3", "Dice of grey and white", "CPU time for a volume"
    peers = {"Atropos": atropos} if find_spec("ants") else {}
    for name, method in {**peers, "Ours": ours}.items():
        start = time.process_time()
        scores = cell(method, cases, 3, tissues)
        yield name, scores, f"{(time.process_time() - start) / len(cases):.1f} s"


def speed_table(data):
    def row(name, peer, own):
        return name, f"{peer:.2f} s", f"{own:.2f} s", f"{peer / own:.1f}×"

    yield "Fit, on one core", "GaussianMixture", "Ours", "Faster"
    ours(phantoms()[0], 4)  # to load the compiled code
    bsds = load_bsds(data / "bsds", "val")
    for name, photo in list(zip(bsds.names, bsds.images, strict=True))[::13]:
        X = ImageFeatures().fit_transform([photo])
        peer = seconds(GaussianMixture(10, random_state=0).fit, X[:, 2:])
        own = seconds(StudentTSVGMM(10, random_state=0).fit, X)
        yield row(f"Berkeley {name}, K = 10", peer, own)
    (cube,) = arrays(data, "cubes")
    peer = seconds(GaussianMixture(6, random_state=0).fit, cube.features)
    yield row("Salinas-A, K = 6", peer, seconds(ours, cube, 6))


TABLES = {
    "accuracy": accuracy_table,
    "ablation": ablation_table,
    "edges": edges_table,
    "other": other_image_table,
    "shared": shared_table,
    "seeds": seeds_table,
    "number": number_table,
    "photographs": photograph_table,
    "atropos": atropos_table,
    "speed": speed_table,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=TABLES, default=list(TABLES))
    arguments = parser.parse_args()
    for name in arguments.only:
        start, rows = time.process_time(), TABLES[name](arguments.data)
        columns = next(rows)
        print(f"\n| {' | '.join(columns)} |\n{'|---' * len(columns)}|")
        for row in rows:
            print(f"| {' | '.join(row)} |", flush=True)
        print(f"\n({name}: {time.process_time() - start:.0f} CPU-seconds)")


if __name__ == "__main__":
    main()
