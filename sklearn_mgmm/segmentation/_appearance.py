"""What is measured at each pixel: appearance features, and the strength of edges.

Widths are in working pixels, and the other constants in Lab units. They were chosen on
the Berkeley training images and on the Outex mosaics of textures.
"""

from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy.ndimage import correlate1d, gaussian_filter, grey_opening

from sklearn_mgmm._runtime import Array
from sklearn_mgmm.segmentation._working import halved, resize

# The Gaussian widths that remove noise, that pool texture, and of an edge's surround.
_NOISE_WIDTH = 0.9
_TEXTURE_WIDTH = 2.5
_SURROUND_WIDTH = 5.0
# A band of detail narrower than this is an edge, not a texture.
_NARROWEST_TEXTURE = 18
# Added before a logarithm or a division: the lightness of black, and a gradient.
_BLACK = 8.0
_LEAST_GRADIENT = 0.5
# An e-fold change of lightness or of texture energy is worth this many Lab units.
_LIGHTNESS_UNIT = 25.0
_TEXTURE_UNIT = 10.0
# Added to the variances of the appearance features: smaller differences do not count.
# Shading and focus change lightness and energy within an object, but not its fineness.
_VARIANCES = {
    "lightness": 16.0,
    "chroma": 1.8,
    "energy": 3.2,
    "fineness": 0.55,
    "skew": 0.3,
    "angle": 1.3,
}
# An edge's gradient is divided by this power of the gradient around it.
_SUPPRESSION = 0.6


class Measures(NamedTuple):
    """Planes that cover the working copy, at its resolution or at half of it."""

    colors: Array  # (c, H, W), with the noise smoothed away
    edges: Array  # (1, H, W), the salience of an edge
    appearance: Array  # (c + 6, H / 2, W / 2), the colours first
    variances: Array  # (c + 6,), the measurement variance of each appearance feature
    texture: Array  # (3, H / 2, W / 2): roughness, and two planes of orientation
    texture_edges: Array  # (1, H / 2, W / 2)


def measure(planes: Array) -> Measures:
    """Measure planes of shape (c, H, W): lightness, and then any chroma."""
    colors = _blur(planes, _NOISE_WIDTH)
    down, across = _gradients(colors)
    squares = down**2 + across**2
    lightness_gradient = np.sqrt(squares[0])
    chroma_gradient = np.sqrt(squares[1:].sum(axis=0))
    detail = abs(planes[0] - colors[0])

    pooled = _pool([detail, lightness_gradient, chroma_gradient], _TEXTURE_WIDTH)
    fine, *energies = _TEXTURE_UNIT * np.log(_LEAST_GRADIENT + pooled)
    roughness = _roughness(detail)
    angle = _TEXTURE_UNIT * _orientation(down[0], across[0])
    lightness, *chroma = resize(colors, fine.shape, Image.Resampling.NEAREST)
    features = {
        "lightness": [_log_lightness(lightness)],
        "chroma": chroma,
        "energy": energies,
        "fineness": [fine - energies[0]],
        "skew": list(_TEXTURE_UNIT * _skew(colors[0])),
        "angle": list(angle),
    }

    variances = [_VARIANCES[key] for key in features for _ in features[key]]
    texture = np.array([_TEXTURE_UNIT * roughness, *angle])
    changes = _gradients(_blur(texture, _SURROUND_WIDTH / 2))
    return Measures(
        colors=colors,
        edges=_salience(colors[0], lightness_gradient, chroma_gradient),
        appearance=np.array([plane for group in features.values() for plane in group]),
        variances=np.array(variances),
        texture=texture,
        texture_edges=np.sqrt(np.square(changes).sum(axis=(0, 1)))[None],
    )


def _roughness(detail: Array) -> Array:
    """Return the log-amplitude (H / 2, W / 2) of fine detail (H, W)."""
    # Opening removes the band of detail along an edge, which would make slivers.
    opened = grey_opening(_pool([detail], _NOISE_WIDTH)[0], _NARROWEST_TEXTURE // 2)
    return _blur(np.log1p(opened / _LEAST_GRADIENT), _TEXTURE_WIDTH / 2)


def _orientation(down: Array, across: Array) -> Array:
    """Return the structure tensor's doubled angle, times its coherence.

    The gradients have the shape (H, W), and the result (2, H / 2, W / 2).
    """
    tensor = [down**2 + across**2, across**2 - down**2, 2 * across * down]
    trace, *anisotropy = _pool(tensor, _TEXTURE_WIDTH)
    return np.array(anisotropy) / (trace + 2 * _LEAST_GRADIENT)


def _skew(lightness: Array) -> Array:
    """Return (1, H / 2, W / 2), which is negative for light specks on a dark ground."""
    excess = lightness - _blur(lightness, _TEXTURE_WIDTH)
    return _pool([excess / (abs(excess) + _LEAST_GRADIENT)], _SURROUND_WIDTH)


def _salience(lightness: Array, gradient: Array, chroma_gradient: Array) -> Array:
    """Return the strength (1, H, W) of edges, from planes of shape (H, W)."""
    # The gradient of the logarithm, added in, keeps the edges that lie in shadow.
    slope = _LIGHTNESS_UNIT / (np.maximum(lightness, 0) + _BLACK)
    strength = np.sqrt(gradient**2 + chroma_gradient**2) + slope * gradient
    # An edge amid others, as in foliage, is seldom an object's.
    surround = _pool([strength], _SURROUND_WIDTH) + 2 * _LEAST_GRADIENT
    return strength * resize(surround**-_SUPPRESSION, strength.shape)


def _log_lightness(lightness: Array) -> Array:
    """Return the logarithm, in which a surface varies as much in shadow as in light."""
    return _LIGHTNESS_UNIT * np.log(np.maximum(lightness, 0) + _BLACK)


def _pool(planes: list[Array], width: float) -> Array:
    """Blur n planes (H, W), and return them at half resolution: (n, H / 2, W / 2)."""
    return _blur(halved(planes), width / 2)


def _blur(planes: Array, width: float) -> Array:
    """Blur planes (..., H, W) by a Gaussian whose standard deviation is ``width``."""
    return gaussian_filter(planes, width, mode="nearest", truncate=3, axes=(-2, -1))


def _gradients(planes: Array) -> list[Array]:
    """Take central differences (c, H, W) down and across, even of a single row."""
    return [correlate1d(planes, [-0.5, 0, 0.5], i, mode="nearest") for i in (1, 2)]
