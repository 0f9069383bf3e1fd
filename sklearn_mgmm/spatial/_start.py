"""Where EM starts: the first shading, the weights of the edges, and first labels."""

from typing import NamedTuple

import numpy as np

from sklearn_mgmm._runtime import Array
from sklearn_mgmm.spatial import _graph, _partition
from sklearn_mgmm.spatial._classes import classes_of_labels
from sklearn_mgmm.spatial._input import Settings
from sklearn_mgmm.spatial._mean_field import shading_from_pairs
from sklearn_mgmm.spatial._partition import Partitions
from sklearn_mgmm.spatial._sample import Sample
from sklearn_mgmm.spatial._seeds import agreement
from sklearn_mgmm.spatial._shading import Shading, flat_shading

# The shading that is fitted with no classes must lower ln(residual × borders) by this
# much. On scans that it misreads it gains up to 0.2; on shaded images, over 0.5.
_SHADING_GAIN = 0.35
# That gain is the median over 2 to at least this many classes.
_NUMBERS_TRIED = 10
# An image may be one class only if denoising leaves less than this share of its
# variance for each axis. Noise with a grain of 1.5 pixels keeps up to 0.45.
# It is then one class unless more have this merit, which noise reaches by chance.
_NOISE_SHARE, _CHANCE_MERIT = 0.53, 0.2
# Without a tail of this share at each end, the values have some width. A gross outlier
# lies this many widths away. Chosen on phantoms and nuclei with a saturated speck.
_TAIL, _GROSS = 0.01, 25
# Two classes differ only in spread if their squared Mahalanobis distance is below the
# first, and their covariances add the second to their Bhattacharyya distance.
_SAME_MEAN, _OTHER_SPREAD = 0.5, 0.03


class Start(NamedTuple):
    """The sample under some shading."""

    fields: list[Shading]
    Z: Array  # corrected by them
    edge_scale: Array  # (n_axes,), β
    u: Array  # (n_axes, n_pixels)
    interior: Array  # (n_pixels,), the least u at each pixel
    denoised: Array  # (n_dimensions, n_pixels)
    labels: Array  # (n_pixels,)
    by_spread: bool = False  # whether some classes differ in nothing else


def find_start(
    sample: Sample, noise: Array, most: int, seeds: Array | None, settings: Settings
) -> Start:
    """Find up to ``most`` classes: as many as possible if their number was given.

    Beside a saturated speck all else looks alike, so it gets a class beforehand.
    """
    low, middle, high = np.quantile(sample.Z, [_TAIL, 0.5, 1 - _TAIL], axis=0)
    reach = np.where(high > low, _GROSS * (high - low), np.inf)
    gross = (abs(sample.Z - middle) > reach).any(axis=1)
    if most == 1 or not gross.any():
        return _search(sample, noise, most, seeds, settings)
    rest = sample._replace(Z=np.where(gross[:, None], middle, sample.Z))
    start = _search(rest, noise, most - 1, seeds, settings)
    labels = np.where(gross, start.labels.max() + 1, start.labels)
    return start._replace(
        Z=sample.corrected(start.fields)[0],
        labels=np.unique(labels, return_inverse=True)[1],
    )


def _search(
    sample: Sample, noise: Array, most: int, seeds: Array | None, settings: Settings
) -> Start:
    """Partition each view of the sample, and return the best partition."""
    graph, n_jobs = sample.graph, settings.n_jobs

    def partition(view: Array, raw: Array, weights: Array) -> Partitions:
        largest = max(most, _NUMBERS_TRIED)
        return _partition.partition(
            view, raw, graph, weights, faint, largest, settings.seed
        )

    def choose(*views: Partitions) -> _partition.Partition | None:
        numbers = sorted(k for k in set().union(*views) if k <= most)
        if settings.n_components:
            return _partition.best_of(views, numbers[-1]) if numbers else None
        of_noise = _NOISE_SHARE ** len(graph.spacing) * start.Z.var(0).sum()
        is_noise = start.denoised.var(1).sum() < of_noise
        best = _partition.most_likely(
            views, most, _CHANCE_MERIT if is_noise else -np.inf
        )
        if seeds is None:
            return best
        least = best.groups.max() + 1 if best else 2
        finer = [_partition.best_of(views, k) for k in numbers if k >= least]
        return max(finer, key=lambda each: agreement(each.labels, seeds), default=None)

    flat = [
        flat_shading(sample.positions[rows], len(noise), settings.degree)
        for rows in sample.images
    ]
    start = _correct(sample, flat, settings)
    faint = _partition.faint_residual(start.denoised, graph)
    if most == 1 or not (
        coarse := partition(start.denoised, start.Z.T, start.interior)
    ):
        return start
    if settings.degree:
        fields = shading_from_pairs(sample, flat, start.u, n_jobs)
        shaded = _correct(sample, fields, settings)
        other = partition(shaded.denoised, shaded.Z.T, shaded.interior)
        gains = [coarse[k].cost - other[k].cost for k in coarse if k in other]
        if gains and np.median(gains) > _SHADING_GAIN:
            start, coarse = shaded, other

    maps, ones = _graph.as_maps(start.Z), np.ones_like(start.interior)
    spread = _partition.spread_view(maps, graph, n_jobs)
    best = choose(partition(spread, spread, ones))
    if best and best.merit > 0 and _differ_in_spread(start.Z, best.labels, noise):
        # A large difference may then be the noise of the wider class, and no border.
        return start._replace(
            edge_scale=np.full_like(start.edge_scale, np.inf),
            u=np.ones_like(start.u),
            interior=ones,
            labels=best.labels,
            by_spread=True,
        )
    fine = _partition.fine_view(maps, graph, start.u, n_jobs)
    best = choose(coarse, partition(fine, maps, start.interior))
    return start._replace(labels=best.labels) if best else start


def _correct(sample: Sample, fields: list[Shading], settings: Settings) -> Start:
    """Remove some shading, weigh the edges and denoise. All pixels get label 0."""
    Z, graph = sample.corrected(fields)[0], sample.graph
    maps = _graph.as_maps(Z)
    squares = _graph.guide_differences(maps, graph, settings.n_jobs)
    scale = _graph.difference_scale(squares)
    if not settings.student:
        scale[:] = np.inf
    u = _graph.edge_weights(squares, scale)
    denoised = _partition.coarse_view(maps, graph, u, settings.n_jobs)
    labels = np.zeros(len(Z), np.intp)
    return Start(fields, Z, scale, u, _graph.interior(u, graph), denoised, labels)


def _differ_in_spread(Z: Array, labels: Array, noise: Array) -> bool:
    """Say whether a tied covariance would leave two classes indistinguishable."""
    _, means, covariances = classes_of_labels(
        Z, labels, labels.max() + 1, noise, "full"
    )
    a, b = np.triu_indices(len(means), 1)
    gaps, both = (means[a] - means[b])[..., None], (covariances[a] + covariances[b]) / 2
    distances = (gaps * np.linalg.solve(both, gaps)).sum(axis=(1, 2))
    own = np.linalg.slogdet(covariances)[1]
    spreads = (np.linalg.slogdet(both)[1] - (own[a] + own[b]) / 2) / 2
    return bool(((distances < _SAME_MEAN) & (spreads > _OTHER_SPREAD)).any())
