"""Accuracy and speed of StudentTSVGMM at its defaults.

Usage: python benchmarks/spatial.py DATA [--only TABLE ...]

DATA holds ``brain`` (Feng and Tierney 2011), ``nuclei`` (Caicedo et al. 2019),
``alloy`` (Stuckner et al. 2022), ``mri`` (IBSR), ``cubes`` (AVIRIS Salinas-A) and
``bsds`` (Martin et al. 2001), and eight kinds of image in ``images``.
"""

import argparse
import gzip
import time
from contextlib import ExitStack
from functools import cache
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import nibabel
import numpy as np
from scipy import ndimage
from scipy.optimize import linear_sum_assignment
from skimage.color import rgb2lab
from skimage.data import page
from skimage.filters import threshold_multiotsu, threshold_otsu, threshold_sauvola
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score
from sklearn.metrics.cluster import contingency_matrix
from sklearn.mixture import GaussianMixture

from sklearn_mgmm import ImageFeatures, StudentTSVGMM
from sklearn_mgmm.datasets import load_bsds, make_line_phantom, make_phantom
from sklearn_mgmm.spatial import _shading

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


def matched_overlap(labels, truth):
    """Mean intersection over union of the known classes, once they are best matched."""
    counts = contingency_matrix(labels[truth > 0], truth[truth > 0])
    overlaps = counts / (counts.sum(0) + counts.sum(1, keepdims=True) - counts)
    return overlaps[linear_sum_assignment(-overlaps)].sum() / counts.shape[1]


def kinds(data):
    """Map each kind of image to its cases, in Lab if they are in colour."""

    def read(case):
        is_colour = case.image.shape[2:] == (3,)
        return Case(rgb2lab(case.image) if is_colour else case.image, case.truth)

    return {
        folder.name: [read(case) for case in arrays(data, f"images/{folder.name}")]
        for folder in sorted((data / "images").iterdir())
    }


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


def photon_counts():
    for seed, (_, truth, _) in zip(SEEDS, phantoms(n_classes=3), strict=True):
        means = np.array([5, 30, 3000])[truth]
        yield Case(np.random.default_rng(seed).poisson(means), truth)


def specked():
    for case in phantoms():
        case.image[5:8, 5:8] = 65535
        yield case


def unordered():
    for rng in map(np.random.default_rng, SEEDS):
        truth = rng.choice(3, (96, 96), p=[0.7, 0.2, 0.1])
        yield Case(rng.normal(truth, 0.2), truth)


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
        "Phantom, a saturated speck": (list(specked()), 4, accuracy),
        "Photon counts of 5, 30 and 3,000": (list(photon_counts()), 3, accuracy),
        "Classes in no spatial order": (list(unordered()), 3, accuracy),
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


def kinds_table(data):
    """Score each kind of image, and whether 95% of its labels hold in a mirror."""

    def kmeans(case, k):
        known = case.features[case.truth[case.inside] > 0]
        model = KMeans(k, n_init=5, random_state=0).fit(known[::10])
        return model.predict(case.features)

    def painted(labels, case):
        picture = np.full(case.truth.shape, -1)
        picture[case.inside] = labels
        return picture

    def measure(method, case):
        start = time.process_time()
        labels = method(case, int(case.truth.max()))
        elapsed = time.process_time() - start
        mirror = Case(case.image[:, ::-1], case.truth[:, ::-1])
        other = painted(method(mirror, int(case.truth.max())), mirror)[:, ::-1]
        holds = accuracy(other[case.inside], labels) >= 0.95
        return matched_overlap(labels, case.truth[case.inside]), holds, elapsed

    methods = {
        "k-means": kmeans,
        "Ours": ours,
        "Ours, K found": lambda case, _: ours(case, "auto"),
    }
    ours(phantoms()[0], 4)  # to load the compiled code
    yield "Kind", *methods
    rows = []
    for kind, cases in kinds(data).items():
        found = np.array([[measure(m, c) for m in methods.values()] for c in cases])
        rows.append(found.mean(axis=0) * [1, 1, len(cases)])
        yield f"{kind}, {len(cases)}", *(f"{s:.2f}" for s in rows[-1][:, 0])
    scores, holds, times = np.mean(rows, axis=0).T
    yield "Mean", *(f"{s:.3f}" for s in scores)
    yield "Holds in a mirror", *(f"{s:.0%}" for s in holds)
    yield "Time", *(f"{s / times[0]:.1f}×" for s in times)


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

    def ones(own, *_):
        return np.ones(len(own))

    def without_separation(name):
        """Let the views tie, so that the denoised one is always taken."""
        return (lambda _: 0) if name == "separation" else attrgetter(name)

    def no_differences(_, graph):
        return np.zeros(graph.gaps[::2].shape, np.float32)

    def unclipped(sample):
        return np.zeros(len(sample.positions), bool)

    stages = {
        "Hot pixels": without(("_hot_pixels._BULK", 1.0)),
        "Speckle": without(("_features._SPECKLE_FACTOR", 0)),
        "One scale": without(("_features._LEAST_SPREAD", 1.0)),
        "Fisher weights": without(("_features._fisher_ratios", ones)),
        "Band reduction": without(("_features.MAX_BANDS", 256)),
        "Clipped tails": without(("_sample._LONGEST_TAIL", 1e30)),
        "Denoising": without(("_sample._denoise", lambda maps, *_: maps)),
        "Local spread": without(("_sample.lesser_differences", no_differences)),
        "Raw view": without(("_initialize.attrgetter", without_separation)),
        "Shading": without(shading=False),
        "Shading from pairs": without(
            ("_em.shading_from_pairs", _shading.flat_shading)
        ),
        "Shading from classes": without(("_em.LitSample.refit", lambda *_, **__: None)),
        "Smoothing": without(smoothing=0),
        "Edge weights": without(prior="gaussian"),
        "Pixel weights": without(("_sample.interior", lambda u, _: np.ones_like(u[0]))),
        "Gross outliers": without(("_sample.Sample.is_clipped", property(unclipped))),
        "Shrunk covariances": without(covariance_type="full"),
    }
    broad = [(c, int(c[0].truth.max()), matched_overlap) for c in kinds(data).values()]
    some = {
        name: (cases[:: (len(cases) + 3) // 4], k, score)
        for name, (cases, k, score) in tasks(data).items()
    }

    def scores(method):
        return {name: mean_score(method, *task).mean() for name, task in some.items()}

    def broad_score(method):
        return np.mean([mean_score(method, *task) for task in broad])

    def describe(name):
        return f"{name.split(', Dice')[0]}: {full[name]:.3f} → {cut[name]:.3f}"

    yield "Without", "Eight kinds", "Falls most", "Rises most"
    full, full_broad = scores(ours), broad_score(ours)
    for stage, method in stages.items():
        cut = scores(method)
        change = {name: cut[name] - full[name] for name in some}
        first, *_, last = sorted(some, key=change.get)
        yield (
            stage,
            f"{broad_score(method) - full_broad:+z.3f}",
            describe(first) if change[first] < -0.002 else "",
            describe(last) if change[last] > 0.002 else "",
        )


def edges_table(data):
    yield "Noise 0.5", "Phantom", "Within 2 px of an edge", "Line phantom", "Its lines"
    methods = {
        "GaussianMixture": plain,
        "As published": without(algorithm="map_em"),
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
        StudentTSVGMM(4, exposure="each").fit(Case(case.image + 5, case.truth).rows)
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
        model = StudentTSVGMM(2, exposure="each").fit(cases[number].rows)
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
    "kinds": kinds_table,
    "accuracy": accuracy_table,
    "ablation": ablation_table,
    "edges": edges_table,
    "other": other_image_table,
    "shared": shared_table,
    "seeds": seeds_table,
    "number": number_table,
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
