"""Pairs of images: reading them, and measuring their flow or disparity."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from sklearn_mgmm._image._arrays import as_array
from sklearn_mgmm._image._bulk import Pixels
from sklearn_mgmm._image._color import convert_color, lightness
from sklearn_mgmm._image._filters import fill_invalid
from sklearn_mgmm._runtime import Array
from sklearn_mgmm.features._base import Source
from sklearn_mgmm.features._disparity import estimate_disparity
from sklearn_mgmm.features._flow import estimate_flow

# Matching is no more accurate than this step, in pixels. Rounding to it tells the
# models so; otherwise one leaf takes the flawless pixels and another all the rest.
_RESOLUTION = 1 / 16


def read_pairs(
    X: Any,
    source: Any,
    estimate: Callable[[Pixels, Pixels], Array],
    *,
    n_planes: int,
    split: Callable[[Any], Pixels],
) -> list[Source]:
    """Validate a list of pairs, and leave their matching to ``Source.measure``.

    Parameters
    ----------
    X : list of pairs
        Two images, or an image and its precomputed flow or disparity.
    source : {"auto", "precomputed"} or callable
        Where the last columns come from.
    estimate : callable
        For ``"auto"``. It gives planes (n_planes, H, W) from two images' pixels.
    n_planes : int
        2 for flow, and 1 for disparity.
    split : callable
        It gives an image's values and its valid pixels.
    """
    samples = []
    for first, second in check_pairs(X):
        view = split(first)
        values, valid = view
        if valid.ndim != 2:
            raise ValueError(f"A pair holds 2-D images, not volumes of {valid.shape}.")
        if source == "precomputed":
            planes = _check_field(second, valid.shape, n_planes)
            known = np.isfinite(planes).all(axis=0)
            samples.append(Source(values, valid & known, partial(tuple, planes)))
            continue
        other = split(second)
        if other[0].shape != values.shape:
            raise ValueError(
                "The two images of a pair must have one shape; got "
                f"{first.shape} and {second.shape}."
            )
        if callable(source):
            measure = partial(_call, source, first, second, valid, n_planes)
        else:
            measure = partial(estimate, view, other)
        samples.append(Source(values, valid, measure))
    return samples


def measure_flow(first: Pixels, second: Pixels) -> Array:
    """Give the planes u and v, of shape (2, H, W)."""
    frames, valid = _prepare(first, second, lightness)
    return _rounded(estimate_flow(*_standardise(frames, valid)))


def measure_disparity(
    left: Pixels, right: Pixels, search: tuple[int, int] | None
) -> Array:
    """Give the one plane of disparity, of shape (1, H, W)."""
    views, valid = _prepare(left, right, _matching_colors)
    # Two cameras seldom have one exposure, so each view is scaled by itself.
    ours, theirs = map(_standardise, views, valid)
    return _rounded(estimate_disparity(ours, theirs, valid, search))[np.newaxis]


def _rounded(field: Array) -> Array:
    return np.rint(field / _RESOLUTION) * _RESOLUTION


def check_pairs(X: Any) -> list[tuple[Array, Array]]:
    """Return X as a list of pairs of arrays."""
    advice = "Pass a single pair as [(first, second)]."
    if not _is_sequence(X, 4) or len(X) == 0:
        raise ValueError(f"X must be a list of pairs of images. {advice}")
    for index, pair in enumerate(X):
        if not _is_sequence(pair, 3) or len(pair) != 2:
            raise ValueError(f"Sample {index} is not a pair of images. {advice}")
    return [(as_array(first), as_array(second)) for first, second in X]


def _is_sequence(X: Any, least_axes: int) -> bool:
    if isinstance(X, np.ndarray):
        return X.ndim >= (1 if X.dtype == object else least_axes)
    return isinstance(X, list | tuple)


def _check_field(field: Any, shape: tuple[int, ...], n_planes: int) -> Array:
    """Return a user's flow or disparity as (n_planes, H, W), with NaN where masked."""
    name, expected = ("flow", (*shape, 2)) if n_planes == 2 else ("disparity", shape)
    field = as_array(field)
    if field.shape != expected:
        raise ValueError(f"The {name} must have shape {expected}; got {field.shape}.")
    field = np.ma.filled(field.astype(np.float64), np.nan)
    # Middlebury's files mark unknown flow with 1e9 or more.
    field[np.abs(field) >= 1e9] = np.nan
    return np.moveaxis(field.reshape(*shape, n_planes), -1, 0)


def _call(
    function: Callable[[Array, Array], Any],
    first: Array,
    second: Array,
    valid: Array,
    n_planes: int,
) -> Array:
    """Return the planes (n_planes, H, W) that the user's function gives for a pair."""
    planes = _check_field(function(first, second), valid.shape, n_planes)
    if not np.isfinite(planes[:, valid]).all():
        raise ValueError(
            "The function gave unknown values at valid pixels. To leave those pixels "
            "out, pass its result with the option 'precomputed'."
        )
    return planes


def _prepare(
    first: Pixels, second: Pixels, convert: Callable[[Array, Array], Array]
) -> tuple[Array, Array]:
    """Stack the converted images, with their holes filled, and their valid pixels.

    The images have the shape (2, H, W[, c]), and the masks (2, H, W).
    """
    valid = np.stack([first[1], second[1]])
    if min(valid.shape) < 2:
        raise ValueError(f"Matching needs 2×2 pixels or more; got {valid.shape[1:]}.")
    if not valid[1].any():
        raise ValueError("Every pixel of a pair's second image is masked.")
    if first[0].dtype == second[0].dtype:  # Then they share one black and one white.
        images = convert(np.stack([first[0], second[0]]), valid)
    else:
        images = np.stack([convert(*first), convert(*second)])
    return np.stack(list(map(fill_invalid, images, valid))), valid


def _matching_colors(values: Array, valid: Array) -> Array:
    """Turn values (..., n_channels) into RGB (..., 3), or else lightness (..., 1)."""
    if values.shape[-1] == 3:
        return convert_color(values, valid, "rgb")
    return lightness(values, valid)[..., np.newaxis]


def _standardise(image: Array, valid: Array) -> Array:
    """Give the valid pixels mean 0 and variance 1, over all channels together."""
    known = image[valid].astype(np.float64)
    return ((image - known.mean()) / (known.std() or 1)).astype(np.float32)
