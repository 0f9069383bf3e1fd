"""Blobworld texture (Carson, Belongie, Greenspan and Malik, 2002)."""

from collections.abc import Callable
from itertools import combinations_with_replacement
from math import ceil

import numpy as np

from sklearn_mgmm._image._arrays import row_blocks
from sklearn_mgmm._image._filters import TRUNCATE, masked_blur, masked_derivative
from sklearn_mgmm._runtime import Array, kernel, readonly

TEXTURES = ("contrast", "anisotropy", "polarity")
SCALES = np.arange(8) / 2
# In pixels: a derivative, a window, and the smoothing of polarity at twice its scale.
REACH = 1 + ceil(TRUNCATE * SCALES[-1]) + ceil(TRUNCATE * 2 * SCALES[-1])

_POLARITY_TOLERANCE = 0.02


def blobworld(lightness: Array, valid: Array) -> tuple[dict[str, Array], Array]:
    """Measure texture at each pixel's own scale.

    Returns the planes named in ``TEXTURES``, and the scale as an index into ``SCALES``:
    the first at which the smoothed polarity has settled. All have the shape of
    ``lightness``, which is 2-D or 3-D.
    """
    gradient = np.stack(
        [masked_derivative(lightness, valid, axis) for axis in range(valid.ndim)]
    )
    texture = {name: np.zeros(valid.shape, dtype=np.float32) for name in TEXTURES}
    scale = np.zeros(valid.shape, dtype=np.uint8)
    unsettled = valid.copy()
    previous: Array | float = 1.0  # At scale 0 a window is one pixel.
    for index in range(1, len(SCALES)):
        planes = texture_at_scale(gradient, valid, SCALES[index])
        for name in TEXTURES:
            np.copyto(texture[name], planes[name], where=unsettled)
        scale[unsettled] = index
        if index < len(SCALES) - 1:
            smoothed = masked_blur(valid, 2 * SCALES[index])(planes["polarity"])
            unsettled &= np.abs(smoothed - previous) > _POLARITY_TOLERANCE
            previous = smoothed
        if not unsettled.any():
            break
    # A flat window counts as agreeing above, so that a clean edge settles at once.
    texture["polarity"][texture["contrast"] == 0] = 0
    return texture, scale


def smooth_at_scale(color: Array, valid: Array, scale: Array) -> Array:
    """Blur the colour of each pixel at the scale that :func:`blobworld` chose.

    ``color`` and the result have the shape (*valid.shape, n_channels).
    """
    result = color.copy()
    for index in map(int, np.unique(scale[valid])):
        blur = masked_blur(valid, SCALES[index])
        chosen = scale == index
        for channel in range(color.shape[-1]):
            # Without its offset, a constant channel stays exactly constant.
            offset = np.median(color[..., channel][valid])
            blurred = blur(color[..., channel] - offset) + offset
            np.copyto(result[..., channel], blurred, where=chosen)
    return result


def texture_at_scale(gradient: Array, valid: Array, sigma: float) -> dict[str, Array]:
    """Measure texture in a Gaussian window, from a gradient (n_axes, *valid.shape)."""
    trace, anisotropy, direction = _structure(gradient, masked_blur(valid, sigma))
    return {
        "contrast": 2 * np.sqrt(trace),
        "anisotropy": anisotropy,
        "polarity": _polarity(gradient, direction, sigma),
    }


def _structure(
    gradient: Array, blur: Callable[[Array], Array]
) -> tuple[Array, Array, Array]:
    """Give the structure tensor's trace, anisotropy and leading eigenvector.

    ``gradient`` and the eigenvector are (n_axes, *shape), and the other two ``shape``.
    """
    n_axes, *shape = gradient.shape
    pairs = combinations_with_replacement(range(n_axes), 2)
    tensor = [blur(gradient[i] * gradient[j]).ravel() for i, j in pairs]
    solve = _eigen_2d if n_axes == 2 else _eigen_3d
    result = np.empty((2 + n_axes, tensor[0].size), dtype=np.float32)
    for block in row_blocks(tensor[0]):
        trace, first, second, vector = solve(*(entry[block] for entry in tensor))
        ratio = np.divide(second, first, out=np.ones_like(first), where=first > 0)
        result[0, block] = trace
        result[1, block] = 1 - np.clip(ratio, 0, 1)
        result[2:, block] = vector
    result = result.reshape(-1, *shape)
    return result[0], result[1], result[2:]


def _eigen_2d(*entries: Array) -> tuple[Array, Array, Array, Array]:
    """Solve n symmetric 2 × 2 matrices, given as their entries yy, yx and xx (n,).

    Return the trace, the two eigenvalues in falling order, and the leading eigenvector
    (2, n).
    """
    yy, yx, xx = entries
    trace = yy + xx
    gap = np.hypot(yy - xx, 2 * yx)
    angle = np.arctan2(2 * yx, yy - xx) / 2
    vector = np.stack([np.cos(angle), np.sin(angle)])
    return trace, (trace + gap) / 2, (trace - gap) / 2, vector


def _eigen_3d(*entries: Array) -> tuple[Array, Array, Array, Array]:
    """Do as ``_eigen_2d`` for the six entries of the upper triangle of 3 × 3."""
    tensors = np.stack(entries, axis=-1)[:, [[0, 1, 2], [1, 3, 4], [2, 4, 5]]]
    values, vectors = np.linalg.eigh(tensors)
    trace = entries[0] + entries[3] + entries[5]
    return trace, values[:, 2], values[:, 1], vectors[:, :, 2].T


def _polarity(gradient: Array, direction: Array, sigma: float) -> Array:
    """Measure how far the gradients in a window agree in sign along a direction.

    ``gradient`` and ``direction`` are (n_axes, *shape), and the result is ``shape``.
    """
    n_axes, *shape = gradient.shape
    radius = int(TRUNCATE * sigma + 0.5)
    # Along a short axis the window would reach only padding.
    reach = np.minimum(radius, np.array(shape) - 1)
    padded = np.pad(gradient, [(0, 0), *zip(reach, reach, strict=True)])
    strides = np.cumprod([1, *padded.shape[:1:-1]])[::-1]

    steps = np.indices(2 * reach + 1).reshape(n_axes, -1).T
    distance2 = ((steps - reach) ** 2).sum(axis=1)
    inside = distance2 <= radius**2
    offsets = readonly(steps[inside] @ strides, np.intp)
    weights = readonly(np.exp(-distance2[inside] / (2 * sigma**2)), np.float32)
    corners = np.indices(shape[:-1]).reshape(n_axes - 1, -1).T @ strides[:-1]

    flat = readonly(padded.reshape(n_axes, -1), np.float32)
    lines = direction.reshape(n_axes, len(corners), shape[-1])
    result = np.empty(lines.shape[1:], dtype=np.float32)
    for block in row_blocks(result):
        _polarity_of_lines(
            flat,
            readonly(lines[:, block], np.float32),
            readonly(corners[block], np.intp),
            offsets,
            weights,
            result[block],
        )
    return result.reshape(shape)


@kernel
def _polarity_of_lines(
    gradient: Array,
    direction: Array,
    corners: Array,
    offsets: Array,
    weights: Array,
    result: Array,
) -> None:
    """Write the polarity of some lines of pixels to ``result`` (n_lines, width).

    ``gradient`` (n_axes, n_padded) is flat. In it, ``corners`` (n_lines,) locates each
    line's first window, and ``offsets`` the pixels of a window, which have ``weights``.
    A window is projected on its centre's direction, so this is no convolution.
    """
    n_axes, n_lines, width = direction.shape
    signed = np.empty(width, dtype=np.float32)
    total = np.empty(width, dtype=np.float32)
    # In 2-D this zeroes the third term, which keeps a branch out of the inner loop.
    third = np.float32(n_axes == 3)
    for line in range(n_lines):
        n0 = direction[0, line]
        n1 = direction[1, line]
        n2 = direction[-1, line]
        signed[:] = 0
        total[:] = 0
        for k in range(len(offsets)):
            at = corners[line] + offsets[k]
            weight = weights[k]
            g0 = gradient[0, at:]
            g1 = gradient[1, at:]
            g2 = gradient[-1, at:]
            for i in range(width):
                along = g0[i] * n0[i] + g1[i] * n1[i] + third * g2[i] * n2[i]
                signed[i] += weight * along
                total[i] += weight * abs(along)
        for i in range(width):
            ratio = abs(signed[i]) / total[i] if total[i] > 0 else 1.0
            result[line, i] = min(ratio, 1.0)
