"""Any number of bands or features, in any units, as a few principal components."""

from math import sqrt

import numpy as np
from numpy.typing import ArrayLike

from sklearn_mgmm._gaussian._subspace import MAX_BANDS, principal_axes
from sklearn_mgmm._image._arrays import row_blocks
from sklearn_mgmm._image._color import PICTURE_OVERSHOOT
from sklearn_mgmm._image._filters import fill_invalid
from sklearn_mgmm._image._range import Range, stretched_range
from sklearn_mgmm._runtime import Array
from sklearn_mgmm.segmentation._working import WORKING_AREA, resize_labels

# The most components of features that are kept. They bound the time of a merge.
_N_FEATURES = 32
# A band's autocorrelation counts past this many standard errors of white noise's.
_SIGNIFICANCE = 4.0
# The weight of a band of white noise, which is not 0 because all the bands may be such.
_LEAST_WEIGHT = 0.01


def bands_to_colors(values: Array, valid: Array, data_range: Range | None) -> Array:
    """Turn bands (H, W, n_bands) into the likes of Lab, which is 0 where invalid.

    The first principal component stands for lightness, from 0 to 100.

    ``valid`` is (H, W). The result is (H, W, c), with c at most ``MAX_BANDS``.
    """
    if not valid.any():
        return np.zeros((*valid.shape, 1), np.float32)
    sample = _subsample(values)
    known = _subsample(valid)
    if not known.any():
        sample = values
        known = valid
    ranges = np.array([data_range]).T if data_range else _ranges(sample, known)
    unit = _to_unit(sample, known, ranges)
    # Stretching a band of mere noise must not give it the weight of the others.
    weights = np.maximum(_coherence(unit, known), _LEAST_WEIGHT)
    axes = _projection(unit[known], weights, MAX_BANDS)

    colors = np.empty((*valid.shape, axes.shape[1]), np.float32)
    for rows in row_blocks(valid):
        colors[rows] = _to_unit(values[rows], valid[rows], ranges) @ axes
    low, high = stretched_range(colors[..., :1], valid)
    colors[..., 0] -= low
    colors *= (100 / (high - low) * valid)[..., None]
    return colors


def reduce_features(features: ArrayLike | None, valid: Array) -> Array:
    """Validate features (h, w, c), and return planes of total variance at most 1.

    A feature counts as far as neighbouring cells agree on it, so that constant and
    random ones leave no plane at all. ``valid`` is the mask of the image.

    The result is (n_planes, h', w'), on a grid that may be coarser than the features'.
    """
    nothing = np.empty((0, 1, 1))
    if features is None:
        return nothing
    array = _subsample(_check_features(features, valid.shape))
    values = np.ma.filled(array.astype(np.float64), np.nan)
    values = values[..., np.isfinite(values).any(axis=(0, 1))]
    known = np.isfinite(values).all(axis=-1) & resize_labels(valid, values.shape[:2])
    if not (values.size and known.any()):
        return nothing
    unit = _to_unit(values, known, _ranges(values, known))
    weights = _coherence(unit, known)
    if not (weights > 0).any():
        return nothing
    unit = unit[..., weights > 0]
    weights = weights[weights > 0]
    components = unit @ _projection(unit[known], weights, _N_FEATURES)
    components -= components[known].mean(axis=0)
    # The leading components tell objects apart, and the later ones their parts.
    components *= np.sqrt(components[known].std(axis=0))
    components *= weights.max() / sqrt(components[known].var(axis=0).sum())
    return np.moveaxis(fill_invalid(components, known), -1, 0)


def _check_features(features: ArrayLike, image_shape: tuple[int, ...]) -> Array:
    """Return the user's features with the shape (h, w, n_features), or refuse them."""
    array = np.asanyarray(features)
    if array.dtype.kind not in "biuf" or array.ndim not in (2, 3) or not array.size:
        raise ValueError(
            "features must be real numbers of shape (h, w) or (h, w, n_features); got "
            f"dtype {array.dtype} and shape {array.shape}."
        )
    return np.atleast_3d(array)


def _subsample(array: Array) -> Array:
    """Thin out an array (H, W, ...) to about the size of the appearance features."""
    step = max(round(2 * sqrt(array.shape[0] * array.shape[1] / WORKING_AREA)), 1)
    return array[::step, ::step]


def _ranges(values: Array, valid: Array) -> Array:
    """Return the black and the white (2, n_bands) of bands (H, W, n_bands)."""
    bands = np.moveaxis(values[..., None], 2, 0)
    return np.array([stretched_range(band, valid) for band in bands]).T


def _to_unit(values: Array, valid: Array, ranges: Array) -> Array:
    """Map each band's range to 0 to 1, and bring outliers close to that.

    ``values`` and the result are (H, W, n_bands), and ``ranges`` is (2, n_bands).
    """
    low, high = ranges
    unit = (np.where(valid[..., None], values, low) - low) / (high - low)
    return unit.clip(-PICTURE_OVERSHOOT, 1 + PICTURE_OVERSHOOT)


def _coherence(values: Array, valid: Array) -> Array:
    """Return each band's correlation between neighbours, less what chance could give.

    ``values`` has the shape (H, W, n_bands), and the result (n_bands,).
    """
    down = valid[1:] & valid[:-1]
    across = valid[:, 1:] & valid[:, :-1]
    steps = np.vstack([np.diff(values, axis=0)[down], np.diff(values, axis=1)[across]])
    variances = values[valid].var(axis=0)
    n_pairs = max(len(steps), 1)
    unshared = np.square(steps).sum(axis=0) / (2 * n_pairs)
    tiny = np.finfo(np.float32).eps ** 2
    return (variances - unshared) / (variances + tiny) - _SIGNIFICANCE / sqrt(n_pairs)


def _projection(rows: Array, weights: Array, n_components: int) -> Array:
    """Return the map (n_bands, n_kept) onto the leading axes of the weighted bands.

    ``rows`` has the shape (n_rows, n_bands), and ``weights`` (n_bands,).
    """
    _, axes = principal_axes(rows * weights)
    return weights[:, None] * axes[:, :n_components]
