"""First labels, and the number of classes, by k-means on two views of the pixels.

Likelihood would gain from a class for each blurred border and each grain of noise. So
partitions are judged by how far apart their two closest classes lie instead.
"""

from operator import attrgetter
from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls
from scipy.spatial.distance import cdist

from sklearn_mgmm._gaussian._density import statistics_by_label
from sklearn_mgmm._gaussian._kmeans import lloyd
from sklearn_mgmm._gaussian._moments import from_statistics
from sklearn_mgmm._runtime import Array
from sklearn_mgmm.spatial._boxes import RESOLUTION, split_into_boxes
from sklearn_mgmm.spatial._em import LitSample
from sklearn_mgmm.spatial._features import TAIL
from sklearn_mgmm.spatial._graph import N_NEIGHBOURS
from sklearn_mgmm.spatial._input import Options
from sklearn_mgmm.spatial._sample import Sample, lesser_differences

# k-means runs on at least this many boxes of similar pixels, and four for each class.
_N_BOXES = 96
# It starts with this many centres to spare, and tries as many of them for each removal.
_N_SPARE = 4
KMEANS_PASSES = 100
# The separation of two classes is the gap between their means, over the sum of their
# standard deviations. It is about _ALIKE for the two halves of a Gaussian, and just
# under _DISTINCT for those of a uniform distribution. It is clipped to that range.
_ALIKE = 1.3
_DISTINCT = 1.75
# An image with no distinct classes is one class if denoising removes this share of its
# variance.
_NOISE_SHARE = 0.75
# The darkest pixels count as having at least this share of the mean noise variance.
_LEAST_NOISE_SHARE = 0.1


class Partition(NamedTuple):
    """Labels for some number of classes."""

    boxes: Array  # (n_pixels,), the box of each pixel
    groups: Array  # (n_boxes,), the class of each box
    separation: float  # of the two closest classes


class View(NamedTuple):
    """The pixels of all the samples, without their shading."""

    values: Array  # (n_maps, n_pixels)
    slopes: Array  # (n_pixels,), the squared step at each pixel of a slope


def first_labels(images: list[LitSample], noise: Array, options: Options) -> Array:
    """Return the class (n_pixels,) of each sampled pixel, with the samples end to end.

    The denoised view finds classes under noise. The raw one finds those that alternate
    from pixel to pixel, and its few levels count as distinct only beyond ``noise``
    (n_dimensions,), the measurement variance. There are never more classes than raw
    values, even if more are asked for.
    """
    raw, denoised = _make_views(images)
    most = options.n_components or options.max_components
    least = options.n_components or 1
    of_raw = _partition(raw, 2 * noise, smallest=2, least=least, most=most)
    of_denoised = _partition(
        denoised, 0.0, smallest=N_NEIGHBOURS, least=min(of_raw), most=most
    )
    best = {
        number: max(of_denoised.get(number, each), each, key=attrgetter("separation"))
        for number, each in of_raw.items()
    }
    number = max(best) if options.n_components else _choose_number(best, raw, denoised)
    return best[number].groups[best[number].boxes]


def _make_views(images: list[LitSample]) -> list[View]:
    """Return the raw view, and the denoised one, whose last map is the local spread."""
    raw = []
    denoised = []
    for image in images:
        sample = image.sample
        gain, offset = np.array(image.field.evaluate(sample.positions), np.float32)
        raw.append((sample.clipped - offset) / gain)
        spread = sample.spread / (gain.mean(axis=0) if len(gain) else 1)
        denoised.append(np.vstack([(sample.denoised - offset) / gain, spread]))
        _level_the_noise(denoised[-1], sample)
    views = []
    for parts in raw, denoised:
        slopes = [
            lesser_differences(part, image.sample.graph).max(axis=0, initial=0)
            for part, image in zip(parts, images, strict=True)
        ]
        views.append(View(np.hstack(parts), np.hstack(slopes)))
    return views


def _level_the_noise(view: Array, sample: Sample) -> None:
    """Compress bright values, in place, as far as they are noisier than dark ones.

    If the noise has the variance a + b x, as photon counts do, √(a + b x) has the same
    noise at every x. This is the generalised Anscombe transform.

    ``view`` is (n_dimensions + 1, n_pixels). Its last row, the local spread, is scaled
    by the slope of the transform.
    """
    weights = sample.interior[sample.survey]
    variances = view[-1, sample.survey].astype(float) ** 2 + RESOLUTION
    slopes = []
    for row in view[:-1]:
        surveyed = row[sample.survey]
        low = np.quantile(surveyed, TAIL)
        heights = np.maximum(surveyed - low, 0)
        rate = np.float32(_noise_growth(heights, variances, weights))
        row -= low
        roots = np.sqrt(1 + rate * np.maximum(row, 0))
        row *= 2 / (1 + roots)  # 2 (√(1 + r x) - 1) / r, in a form that allows r = 0
        scale = (surveyed.std() + RESOLUTION) / (row[sample.survey].std() + RESOLUTION)
        row *= scale
        slopes.append(scale / roots)
    if slopes:
        view[-1] *= np.mean(slopes, axis=0)


def _noise_growth(values: Array, variances: Array, weights: Array) -> float:
    """Fit ``variances ≈ a + b · values`` with relative errors, and return b / a.

    All three arrays have the shape (n_surveyed,).
    """
    design = np.column_stack([np.ones(len(values)), values])
    expected = np.full(len(values), variances.mean())
    for _ in range(3):
        factors = weights / expected
        a, b = nnls(design * factors[:, None], variances * factors)[0]
        a += _LEAST_NOISE_SHARE * variances.mean()
        expected = a + b * values
    # A slight growth is harmless, and may be due to classes of unlike spread.
    return b / a if b * values.max() * _LEAST_NOISE_SHARE > a else 0.0


def _choose_number(partitions: dict[int, Partition], raw: View, denoised: View) -> int:
    """Return the number of classes that are distinct, whereas any more would not be."""
    numbers = sorted(number for number in partitions if number > 1)
    if not numbers:
        return 1
    separations = np.clip(
        [partitions[k].separation for k in numbers], _ALIKE, _DISTINCT
    )
    kept_share = denoised.values[:-1].var(axis=1).sum() / raw.values.var(axis=1).sum()
    if separations.max() < _DISTINCT and 1 - kept_share > _NOISE_SHARE:
        return 1
    # A number scores its separation, plus its lead over every greater number.
    following = np.append(separations[1:], _ALIKE)
    best_of_more = np.maximum.accumulate(following[::-1])[::-1]
    drops = separations - best_of_more
    return numbers[np.argmax(separations + drops)]


def _partition(
    view: View,
    noise: Array | float,
    smallest: int,
    least: int,
    most: int,
) -> dict[int, Partition]:
    """Run k-means for each number of classes, from the largest down.

    A class of fewer than ``smallest`` pixels has no spread to judge it by.
    """
    boxes = split_into_boxes(view.values, max(_N_BOXES, 4 * most))
    statistics = statistics_by_label(view.values.T, boxes)
    counts = statistics[:, 0, 0]
    means = statistics[:, 0, 1:] / counts[:, None]
    # A pixel on a slope might as well have the value of its neighbour. So the halo of a
    # blurred border is never distinct.
    blur = np.bincount(boxes, view.slopes)[:, None, None] * np.eye(len(view.values))
    statistics[:, 1:, 1:] += blur

    partitions = {}
    centres = _far_apart(means, counts, most + _N_SPARE)
    groups = lloyd(means, counts, centres, KMEANS_PASSES).labels
    while True:
        members = groups == np.arange(groups.max() + 1)[:, None]
        sums = np.tensordot(members, statistics, 1)
        if len(sums) <= most:
            judged = sums[:, 0, 0].min() >= smallest or len(sums) == 1
            separation = _separation(sums, noise) if judged else 0.0
            partitions[len(sums)] = Partition(
                boxes=boxes, groups=groups, separation=separation
            )
        if len(sums) <= least:
            return partitions
        groups = _remove_one(means, counts, sums[:, 0, 1:] / sums[:, 0, :1])


def _far_apart(points: Array, counts: Array, number: int) -> Array:
    """Choose centres as k-means++ would, but always the likeliest.

    ``points`` (n_points, d) have the weights ``counts`` (n_points,). The result holds
    ``number`` of them, or all if they are fewer.
    """
    chosen = [counts.argmax()]
    squares = np.full(len(points), np.inf)
    for _ in range(min(number, len(points)) - 1):
        squares = np.minimum(squares, ((points - points[chosen[-1]]) ** 2).sum(axis=1))
        chosen.append((counts * squares).argmax())
    return points[chosen]


def _remove_one(points: Array, counts: Array, centres: Array) -> Array:
    """Try k-means without each of the least needed centres; return the best labels.

    ``points`` is (n_points, d) and ``centres`` (n_centres, d). The weights ``counts``
    and the result are (n_points,).
    """
    squares = cdist(points, centres, "sqeuclidean")
    nearest, second = np.partition(squares, 1, axis=1).T[:2]
    losses = np.bincount(
        squares.argmin(axis=1), counts * (second - nearest), len(centres)
    )
    trials = [
        lloyd(points, counts, np.delete(centres, k, axis=0), KMEANS_PASSES)
        for k in np.argsort(losses)[:_N_SPARE]
    ]
    return min(trials, key=attrgetter("inertia")).labels


def _separation(statistics: Array, noise: Array | float) -> float:
    """Return the least gap between two means, over the sum of their spreads.

    ``statistics`` is (n_classes, d + 1, d + 1). The spreads are along the gap.
    """
    if len(statistics) == 1:
        return np.inf
    _, means, covariances = from_statistics(statistics, noise + RESOLUTION)
    gaps = means[:, None] - means
    spreads = np.sqrt(np.einsum("abi,abi->ab", gaps @ covariances, gaps))
    pairs = np.triu_indices(len(means), 1)
    return ((gaps**2).sum(axis=2)[pairs] / (spreads + spreads.T)[pairs]).min()
