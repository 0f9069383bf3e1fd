"""Scores of a label map against one or several reference maps.

The definitions are those of the Berkeley segmentation benchmark. A pixel that is -1
or masked in either map is left out.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage
from scipy.spatial import KDTree
from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline

from sklearn_mgmm._runtime import Array
from sklearn_mgmm._validation import check_weights

__all__ = [
    "boundary_displacement_error",
    "covering",
    "get_scorer",
    "pooled_covering",
    "rand_index",
    "variation_of_information",
]

Maps = ArrayLike | Sequence[ArrayLike]


def rand_index(maps: Maps, labels: ArrayLike) -> float:
    """Share of the pairs of pixels on which the labels and the maps agree.

    Parameters
    ----------
    maps : array-like of shape (height, width), or a sequence of them
        The reference, such as the maps that several people drew. Volumes also work.
    labels : array-like of shape (height, width)
        The segmentation to score.

    Returns
    -------
    score : float
        The mean over the maps, from 0 to 1. Higher is better.

    Examples
    --------
    >>> from sklearn_mgmm.metrics import rand_index
    >>> rand_index([[0, 0], [1, 1]], [[0, 0], [0, 1]])
    0.5
    """
    scores = []
    for rows, columns, counts in _overlaps(maps, labels):
        sizes = np.concatenate(
            [np.bincount(rows, counts), np.bincount(columns, counts)]
        )
        disagreements = sizes @ sizes - 2 * counts @ counts
        total = counts.sum()
        scores.append(1 - disagreements / max(total * (total - 1), 1))
    return float(np.mean(scores))


def variation_of_information(maps: Maps, labels: ArrayLike) -> float:
    """Information lost and gained in going from the maps to the labels, in bits.

    Parameters
    ----------
    maps : array-like of shape (height, width), or a sequence of them
        The reference, such as the maps that several people drew. Volumes also work.
    labels : array-like of shape (height, width)
        The segmentation to score.

    Returns
    -------
    score : float
        The mean over the maps, from 0 up. Lower is better.

    Examples
    --------
    >>> from sklearn_mgmm.metrics import variation_of_information
    >>> variation_of_information([[0, 0], [1, 1]], [[0, 0], [0, 0]])
    1.0
    """
    scores = []
    for rows, columns, counts in _overlaps(maps, labels):
        sizes = np.bincount(rows, counts)[rows] * np.bincount(columns, counts)[columns]
        scores.append(counts @ np.log2(sizes / counts**2) / counts.sum())
    return float(np.mean(scores))


def covering(maps: Maps, labels: ArrayLike) -> float:
    """Best intersection over union of each reference region, averaged by area.

    Parameters
    ----------
    maps : array-like of shape (height, width), or a sequence of them
        The reference, such as the maps that several people drew. Volumes also work.
    labels : array-like of shape (height, width)
        The segmentation to score.

    Returns
    -------
    score : float
        From 0 to 1. Higher is better.

    See Also
    --------
    pooled_covering : The same over a data set.

    Examples
    --------
    >>> from sklearn_mgmm.metrics import covering
    >>> covering([[0, 0], [1, 1]], [[0, 0], [0, 0]])
    0.5
    """
    return pooled_covering([maps], [labels])


def pooled_covering(
    all_maps: Sequence[Maps],
    all_labels: Sequence[ArrayLike],
    sample_weight: ArrayLike | None = None,
) -> float:
    """Covering of a data set, pooled as the Berkeley benchmark pools it.

    Every reference region of every image counts by its area, so an image with more
    maps weighs more.

    Parameters
    ----------
    all_maps : sequence of length n_images
        The reference map or maps of each image.
    all_labels : sequence of length n_images
        The segmentation of each image.
    sample_weight : array-like of shape (n_images,), optional
        A factor on the areas of each image.

    Returns
    -------
    score : float
        From 0 to 1. Higher is better.

    Examples
    --------
    >>> from sklearn_mgmm.metrics import pooled_covering
    >>> halves, whole = [[0, 0], [1, 1]], [[0, 0], [0, 0]]
    >>> pooled_covering([halves, [whole, whole, whole]], [whole, whole])
    0.875
    """
    covered = 0.0
    area = 0.0
    images = _each_image(all_maps, all_labels)
    weights = check_weights(sample_weight, len(all_maps))
    for (maps, labels), weight in zip(images, weights, strict=True):
        for rows, columns, counts in _overlaps(maps, labels):
            sizes = np.bincount(rows, counts)
            unions = sizes[rows] + np.bincount(columns, counts)[columns] - counts
            best = np.zeros_like(sizes)
            np.maximum.at(best, rows, counts / unions)
            covered += weight * float(sizes @ best)
            area += weight * sizes.sum()
    return float(covered / area)


def boundary_displacement_error(maps: Maps, labels: ArrayLike) -> float:
    """Mean distance from a boundary pixel to the other map's nearest, in pixels.

    A pixel is on a boundary where the map's central difference is not zero. A map
    without one has the image's frame instead. The two directions are averaged.

    Parameters
    ----------
    maps : array-like of shape (height, width), or a sequence of them
        The reference, such as the maps that several people drew. Volumes also work.
    labels : array-like of shape (height, width)
        The segmentation to score.

    Returns
    -------
    score : float
        The mean over the maps, from 0 up. Lower is better.

    Examples
    --------
    >>> from sklearn_mgmm.metrics import boundary_displacement_error
    >>> boundary_displacement_error([[0, 0, 1, 1, 1, 1]], [[0, 0, 0, 0, 1, 1]])
    1.5
    """
    scores = []
    for truth, found, valid in _each_map(maps, labels):
        true_points = np.argwhere(_boundary(truth, valid))
        found_points = np.argwhere(_boundary(found, valid))
        there, _ = KDTree(found_points).query(true_points)
        back, _ = KDTree(true_points).query(found_points)
        scores.append((there.mean() + back.mean()) / 2)
    return float(np.mean(scores))


def get_scorer(name: str) -> Callable[..., float]:
    """Get a ``scoring`` argument for a search over a segmenter.

    Parameters
    ----------
    name : str
        ``"rand_index"``, ``"covering"``, ``"neg_variation_of_information"`` or
        ``"neg_boundary_displacement_error"``. Errors are negated so that higher is
        better. Covering is pooled, and the others are means over the images.

    Returns
    -------
    scorer : callable
        ``scorer(segmenter, images, maps)`` scores ``segmenter.predict(images)``. It
        takes a ``sample_weight`` by image, which ``set_score_request`` can route to it.

    Examples
    --------
    >>> from sklearn.model_selection import GridSearchCV
    >>> from sklearn_mgmm import RegionSegmenter
    >>> from sklearn_mgmm.metrics import get_scorer
    >>> search = GridSearchCV(
    ...     RegionSegmenter(), {"scale": [0.5, 1, 2]}, scoring=get_scorer("covering")
    ... )
    """
    scores: dict[str, Callable[..., float]] = {
        "rand_index": partial(_mean, rand_index, 1),
        "covering": pooled_covering,
        "neg_variation_of_information": partial(_mean, variation_of_information, -1),
        "neg_boundary_displacement_error": partial(
            _mean, boundary_displacement_error, -1
        ),
    }
    if name not in scores:
        raise ValueError(f"name must be one of {list(scores)}; got {name!r}.")
    return _Scorer(scores[name])


class _Scorer(BaseEstimator):
    """A score of a segmenter. As an estimator, it gets ``set_score_request``."""

    def __init__(self, metric: Callable[..., float]) -> None:
        self.metric = metric

    def __call__(
        self,
        segmenter: Any,
        images: Any,
        maps: Sequence[Maps],
        sample_weight: ArrayLike | None = None,
    ) -> float:
        score = partial(self.score, sample_weight=sample_weight)
        return _score_segmenter(score, segmenter, images, maps)

    def score(
        self, y: Sequence[Maps], X: Any, sample_weight: ArrayLike | None = None
    ) -> float:
        """Score the label maps X against the reference maps y."""
        return self.metric(y, X, sample_weight)


def _score_segmenter(
    score: Callable[..., float], segmenter: Any, images: Any, maps: Sequence[Maps]
) -> float:
    # With start_label=1 a masked pixel is 0, and must not count as a region.
    last = segmenter[-1] if isinstance(segmenter, Pipeline) else segmenter
    start = getattr(last, "start_label", 0)
    return score(maps, [labels - start for labels in segmenter.predict(images)])


def _mean(
    metric: Callable[[Maps, ArrayLike], float],
    sign: int,
    all_maps: Sequence[Maps],
    all_labels: Sequence[ArrayLike],
    sample_weight: ArrayLike | None = None,
) -> float:
    scores = [metric(*image) for image in _each_image(all_maps, all_labels)]
    return sign * float(
        np.average(scores, weights=check_weights(sample_weight, len(scores)))
    )


def _each_image(
    all_maps: Sequence[Maps], all_labels: Sequence[ArrayLike]
) -> Iterator[tuple[Maps, ArrayLike]]:
    if len(all_maps) != len(all_labels) or len(all_maps) == 0:
        raise ValueError(
            "Each image needs one entry of reference maps; got "
            f"{len(all_maps)} for {len(all_labels)} images."
        )
    return zip(all_maps, all_labels, strict=True)


def _each_map(maps: Any, labels: ArrayLike) -> Iterator[tuple[Array, Array, Array]]:
    """Yield each reference map, the labels, and where both are valid."""
    found = _check_map(labels)
    if np.isscalar(maps) or maps is None or len(maps) == 0:
        raise ValueError("maps must be a label map, or a sequence of one or more.")
    for each in maps if np.ndim(maps[0]) >= found.ndim else [maps]:
        truth = _check_map(each)
        if truth.shape != found.shape:
            raise ValueError(
                f"A reference map has shape {truth.shape}, but the labels have shape "
                f"{found.shape}."
            )
        valid = (truth >= 0) & (found >= 0)
        if not valid.any():
            raise ValueError("Every pixel is masked in the labels or in the map.")
        yield truth, found, valid


def _check_map(labels: ArrayLike) -> Array:
    """Return integer labels below the number of pixels, with -1 where masked."""
    array = np.asarray(labels)
    if array.dtype.kind not in "biuf" or array.ndim == 0 or array.size == 0:
        raise ValueError(
            "A label map must be a non-empty array of whole numbers; got dtype "
            f"{array.dtype} and shape {array.shape}."
        )
    hidden = np.ma.getmask(labels)
    if array.dtype.kind == "f":
        hidden = hidden | ~np.isfinite(array)
    if hidden.any():
        array = np.where(hidden, np.int64(-1), array)
    if array.min() < -1 or (array.dtype.kind == "f" and (array % 1).any()):
        raise ValueError("Labels must be whole numbers from 0 up, or -1 where masked.")
    if array.max() >= array.size:
        names, index = np.unique(array, return_inverse=True)
        array = index.reshape(array.shape) - int(names[0] < 0)
    return array.astype(np.intp, copy=False)


def _overlaps(maps: Maps, labels: ArrayLike) -> Iterator[tuple[Array, Array, Array]]:
    """Yield the non-empty cells of each contingency table: rows, columns, counts."""
    for truth, found, valid in _each_map(maps, labels):
        width = found.max() + 1
        cells = (truth * width + found)[valid]
        if cells.max() < 4 * cells.size:  # A dense table is small, and needs no sort.
            counts = np.bincount(cells)
            cells = np.flatnonzero(counts)
            counts = counts[cells]
        else:
            cells, counts = np.unique(cells, return_counts=True)
        yield cells // width, cells % width, counts.astype(np.float64)


def _boundary(labels: Array, valid: Array) -> Array:
    """Mark the boundaries. Differences are one-sided at the frame and the mask."""
    marks = np.zeros(labels.shape, dtype=bool)
    for axis in range(labels.ndim):
        line = np.moveaxis(labels, axis, 0)
        known = np.moveaxis(valid, axis, 0)
        before = line.copy(order="K")
        after = line.copy(order="K")
        np.copyto(before[1:], line[:-1], where=known[:-1])
        np.copyto(after[:-1], line[1:], where=known[1:])
        marks |= np.moveaxis(before != after, 0, axis)
    marks &= valid
    return marks if marks.any() else valid & ~ndimage.binary_erosion(valid)
