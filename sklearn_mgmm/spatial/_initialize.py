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
from sklearn_mgmm.spatial._sample import N_AVERAGED, Sample, lesser_differences
from sklearn_mgmm.spatial._shading import Shading

# k-means runs on at least this many boxes of similar pixels, and four for each class.
_N_BOXES = 96
# It starts with this many centres to spare, and tries as many of them for each removal.
_N_SPARE = 4
_KMEANS_PASSES = 100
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

    @property
    def labels(self) -> Array:
        """The class of each pixel."""
        return self.groups[self.boxes]


class Views(NamedTuple):
    """The pixels of all the samples, without their shading."""

    denoised: Array  # (n_dimensions + 1, n_pixels); the last is the local spread
    raw: Array  # (n_dimensions, n_pixels)
    denoised_slopes: Array  # (n_pixels,), the squared step at each pixel of a slope
    raw_slopes: Array  # (n_pixels,)


def make_views(samples: list[Sample], fields: list[Shading]) -> Views:
    """Remove each sample's field, and put the samples end to end."""
    parts = []
    for sample, field in zip(samples, fields, strict=True):
        denoised = np.vstack([sample.denoised, sample.spread])
        raw = sample.compressed.copy()
        if field.coefficients.any():
            gain, offset = np.array(field.evaluate(sample.positions), np.float32)
            denoised[:-1] = (denoised[:-1] - offset) / gain
            denoised[-1] /= gain.mean(axis=0)
            raw = (raw - offset) / gain
        _level_the_noise(denoised, sample)
        slopes = [
            lesser_differences(view, sample.graph).max(axis=0, initial=0)
            for view in (denoised, raw)
        ]
        parts.append((denoised, raw, *slopes))
    return Views(*(np.hstack(each) for each in zip(*parts, strict=True)))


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
        low = np.quantile(surveyed, 0.01)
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
    return b / a


def find_partitions(
    views: Views, noise: Array, least: int, most: int
) -> dict[int, Partition]:
    """Return the best partition for each number of classes from ``least`` to ``most``.

    The denoised view finds classes under noise. The raw one finds those that alternate
    from pixel to pixel, and its few levels count as distinct only beyond ``noise``.
    There are never more classes than raw values, even if that is under ``least``.

    Parameters
    ----------
    views : Views
        The pixels.
    noise : ndarray of shape (n_dimensions,)
        The measurement variance.
    least, most : int
        The range of the number of classes, which is the key of the result.
    """
    raw = _partition(
        views.raw, views.raw_slopes, noise=2 * noise, smallest=2, least=least, most=most
    )
    denoised = _partition(
        views.denoised,
        views.denoised_slopes,
        noise=0.0,
        smallest=N_AVERAGED,
        least=min(raw),
        most=most,
    )
    return {
        number: max(denoised.get(number, each), each, key=attrgetter("separation"))
        for number, each in raw.items()
    }


def choose_number(partitions: dict[int, Partition], views: Views) -> int:
    """Return the number of classes that are distinct, whereas any more would not be."""
    numbers = sorted(number for number in partitions if number > 1)
    if not numbers:
        return 1
    separations = np.clip(
        [partitions[k].separation for k in numbers], _ALIKE, _DISTINCT
    )
    kept_share = views.denoised[:-1].var(axis=1).sum() / views.raw.var(axis=1).sum()
    if separations.max() < _DISTINCT and 1 - kept_share > _NOISE_SHARE:
        return 1
    # A number scores its separation, plus its lead over every greater number.
    following = np.append(separations[1:], _ALIKE)
    best_of_more = np.maximum.accumulate(following[::-1])[::-1]
    drops = separations - best_of_more
    return numbers[np.argmax(separations + drops)]


def _partition(
    view: Array,
    slopes: Array,
    noise: Array | float,
    smallest: int,
    least: int,
    most: int,
) -> dict[int, Partition]:
    """Run k-means for each number of classes, from the largest down.

    A class of fewer than ``smallest`` pixels has no spread to judge it by.

    ``view`` is (n_dimensions, n_pixels), and ``slopes`` (n_pixels,).
    """
    boxes = split_into_boxes(view, max(_N_BOXES, 4 * most))
    statistics = statistics_by_label(view.T, boxes)
    counts = statistics[:, 0, 0]
    means = statistics[:, 0, 1:] / counts[:, None]
    # A pixel on a slope might as well have the value of its neighbour. So the halo of a
    # blurred border is never distinct.
    blur = np.bincount(boxes, slopes)[:, None, None] * np.eye(len(view))
    statistics[:, 1:, 1:] += blur

    partitions = {}
    centres = _far_apart(means, counts, most + _N_SPARE)
    groups = lloyd(means, counts, centres, _KMEANS_PASSES).labels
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
        lloyd(points, counts, np.delete(centres, k, axis=0), _KMEANS_PASSES)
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
