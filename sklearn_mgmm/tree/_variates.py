"""Random variates for the compiled sampler.

NumPy's generators take Numba a second to compile, and longer to pass to a kernel than
a small node takes to split. Here a state is one integer, in an array of shape (1,).
"""

import numpy as np
from scipy.special import logit, ndtri

from sklearn_mgmm._runtime import Array, routine

# The linear congruential generator of Knuth's MMIX.
_MULTIPLIER = np.uint64(6364136223846793005)
_INCREMENT = np.uint64(1442695040888963407)
# Even quantiles, in random order. Variates are looked up in these tables.
_UNIFORMS = (np.random.default_rng(0).permutation(2**12) + 0.5) / 2**12
_NORMALS = ndtri(_UNIFORMS)
LOGISTICS = logit(_UNIFORMS)


@routine
def uniform(state: Array) -> float:
    """Draw a number in [0, 1)."""
    state[0] = state[0] * _MULTIPLIER + _INCREMENT
    return (state[0] >> np.uint64(11)) / 2.0**53


@routine
def normal(state: Array) -> float:
    """Draw a standard normal variate."""
    return _NORMALS[int(uniform(state) * len(_NORMALS))]


@routine
def gamma(state: Array, shape: float) -> float:
    """Draw a standard gamma variate of a shape from 1 (Marsaglia and Tsang 2000)."""
    d = shape - 1 / 3
    while True:
        x = normal(state)
        v = (1 + x / np.sqrt(9 * d)) ** 3
        if not (v <= 0 or np.log(uniform(state)) > x * x / 2 + d * (1 - v + np.log(v))):
            return d * v
