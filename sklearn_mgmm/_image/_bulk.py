"""The bulk of an image's values: what is left without its few most extreme pixels."""

from collections.abc import Sequence
from functools import reduce
from math import ceil, gcd

import numpy as np

from sklearn_mgmm._runtime import Array

# Values of shape (*grid, n_channels), and which pixels of the grid are valid.
Pixels = tuple[Array, Array]

# The share of pixels at each end that may be outliers. It is well above a sensor's
# hot pixels, and below the area of the objects in a sparse micrograph.
_OUTLIER_SHARE = 0.001
_SAMPLE_PIXELS = 1 << 16


def sample_pixels(images: Sequence[Pixels]) -> Array:
    """Pick valid pixels evenly from some images, as rows of float64.

    Among colour images, a grey pixel is repeated in each channel.
    """
    n_valid = sum(np.count_nonzero(valid) for _, valid in images)
    n_channels = max(values.shape[-1] for values, _ in images)
    samples = []
    for values, valid in images:
        step = max(n_valid // _SAMPLE_PIXELS, 1)
        while gcd(step, valid.size) > 1:  # Otherwise some columns would never be seen.
            step += 1
        places = step * np.flatnonzero(valid.ravel()[::step])
        rows = values[np.unravel_index(places, valid.shape)]
        samples.append(np.broadcast_to(rows, (len(rows), n_channels)))
    return np.concatenate(samples, dtype=np.float64)


def bulk_range(rows: Array) -> tuple[float, float]:
    """Give the least and greatest value of some pixels, apart from the outliers."""
    if len(rows) == 0:
        return 0.0, 0.0
    n_out = min(ceil(_OUTLIER_SHARE * len(rows)), (len(rows) - 1) // 2)
    # Along a short last axis, NumPy's min and max are several times slower.
    low = np.partition(reduce(np.minimum, rows.T), n_out)[n_out]
    high = np.partition(reduce(np.maximum, rows.T), -1 - n_out)[-1 - n_out]
    return float(low), float(high)
