"""Polynomial forms of exp and log, which vectorise where the C library's do not."""

import numpy as np

from sklearn_mgmm._runtime import routine

# exp(-36) is below the rounding error of a sum whose largest term is 1.
NEGLIGIBLE = 36.0
_LN_2 = float(np.log(2))


@routine
def exp_negative(x: float) -> float:
    """Return exp(x) for x <= 0, to 12 digits, and 0 below ``-NEGLIGIBLE``."""
    t = max(x, -NEGLIGIBLE) * (1 / 1024)
    p = 1 / 24 + t * (1 / 120 + t * (1 / 720 + t * (1 / 5040)))
    p = 1 + t * (1 + t * (1 / 2 + t * (1 / 6 + t * p)))
    for _ in range(10):
        p *= p
    return p if x > -NEGLIGIBLE else 0.0


@routine
def log1p_unit(x: float) -> float:
    """Return ln(1 + x) for x in [0, 1], to 10 digits, by the series of artanh."""
    s = x / (2 + x)
    t = s * s
    p = 1 / 11 + t * (1 / 13 + t * (1 / 15 + t * (1 / 17 + t * (1 / 19))))
    return 2 * s * (1 + t * (1 / 3 + t * (1 / 5 + t * (1 / 7 + t * (1 / 9 + t * p)))))


@routine
def log_positive(x: float) -> float:
    """Return ln(x) for a normal float x > 0, from its exponent and its mantissa."""
    bits = np.float64(x).view(np.int64)
    exponent = (bits >> 52) - 1023
    mantissa = np.int64(bits - (exponent << 52)).view(np.float64)
    return exponent * _LN_2 + log1p_unit(mantissa - 1)
