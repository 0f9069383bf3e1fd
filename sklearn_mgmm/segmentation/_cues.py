"""What is measured at each pixel: the look of regions, and the contrast of borders."""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter

from sklearn_mgmm._runtime import Array

# A step in a or b counts double a step in L, which shading changes as well.
_CHANNEL_WEIGHTS = np.array([1, 2, 2], np.float32)[:, None, None]
# Added to the variances of ``Cues.look``: differences within these do not count.
LOOK_VARIANCE = np.array([20.0, 2, 2, 4, 1, 4, 4, 4])


class Cues(NamedTuple):
    """Planes of the working copy."""

    colors: Array  # (3, H, W), Lab with the noise smoothed away
    look: Array  # (8, H, W): three of colour, three of texture, two of orientation
    contrast: Array  # (H, W)


def _blur(planes: Array, sigma: float) -> Array:
    return gaussian_filter(planes, sigma, mode="nearest", truncate=3, axes=(-2, -1))


def _slopes(planes: Array) -> tuple[Array, Array]:
    padded = np.pad(planes, [(0, 0), (1, 1), (1, 1)], mode="edge") / 2
    return (
        padded[:, 1:-1, 2:] - padded[:, 1:-1, :-2],
        padded[:, 2:, 1:-1] - padded[:, :-2, 1:-1],
    )


def _energy(planes: Array) -> Array:
    across, down = _slopes(planes)
    return across * across + down * down


def _salience(gradient: Array) -> Array:
    """Discount an edge amid others, as in foliage, which is seldom an object's."""
    return gradient / (np.sqrt(_blur(gradient, 8)) + 0.5)


def measure(lab: Array) -> Cues:
    """Measure colour, texture and contrast on Lab planes of shape (3, H, W)."""
    fine = _blur(lab, 0.9)
    fine_energy, coarse_energy = _energy(fine), _energy(_blur(lab, 2.5))

    detail = abs(lab[0] - fine[0]), np.sqrt(fine_energy.sum(axis=0))
    speckle = np.log(0.2 + np.sqrt(fine_energy[1] + fine_energy[2]))
    texture = (
        10 * np.log(0.4 + _blur(np.stack(detail), 2)),
        10 * _blur(speckle[None], 2),
    )
    # Stripes point one way: the structure tensor's doubled angle, times its coherence.
    (x,), (y,) = _slopes(fine[:1])
    tensor = _blur(np.stack([fine_energy[0], x * x - y * y, 2 * x * y]), 3)
    orientation = 10 * tensor[1:] / (tensor[0] + 1)

    weights = _CHANNEL_WEIGHTS**2
    sharp = np.sqrt((weights * fine_energy).sum(axis=0))
    step = sharp + 2 * np.sqrt((weights * coarse_energy).sum(axis=0))
    # A crisp edge stands out from the gradients right beside it.
    crispness = (2 * sharp + 0.4 * step) / (_blur(sharp, 4) + 1)
    turn = np.sqrt(_energy(_blur(orientation, 3)).sum(axis=0))
    # In the logarithm, a surface and its edges look the same in shadow as in light.
    lightness = 25 * np.log(np.maximum(fine[:1], 0) + 8)
    relative = _salience(np.sqrt(_energy(lightness)[0]))
    contrast = 0.4 + _salience(step) + relative + crispness + 8 * turn
    look = np.concatenate([lightness, lab[1:], *texture, orientation])
    return Cues(fine, look, contrast)
