"""Compiled factors of small matrices, on which LAPACK's overhead would dominate."""

import numpy as np

from sklearn_mgmm._runtime import Array, kernel, routine


@routine
def cholesky(matrix: Array) -> None:
    """Overwrite the lower triangle of a positive-definite matrix with its factor."""
    for a in range(len(matrix)):
        for b in range(a + 1):
            value = matrix[a, b]
            for c in range(b):
                value -= matrix[a, c] * matrix[b, c]
            if a == b:  # Rounding must not make a pivot negative.
                matrix[a, a] = np.sqrt(max(value, 1e-15 * matrix[a, a]))
            else:
                matrix[a, b] = value / matrix[b, b]


@routine
def invert_lower(matrix: Array) -> None:
    """Overwrite a lower-triangular matrix with its inverse."""
    for a in range(len(matrix)):
        # Row a is a combination of the finished rows above it, so the loops vectorise.
        pivot = 1 / matrix[a, a]
        for c in range(a):
            factor = -pivot * matrix[a, c]
            matrix[a, c] = 0.0
            for b in range(c + 1):
                matrix[a, b] += factor * matrix[c, b]
        matrix[a, a] = pivot


@kernel
def whiten_in_place(matrices: Array) -> Array:
    """Overwrite covariances (n, d, d) with their inverse Cholesky factors.

    Return the log-determinants (n,) of the covariances.
    """
    log_dets = np.zeros(len(matrices))
    for k in range(len(matrices)):
        cholesky(matrices[k])
        invert_lower(matrices[k])
        for a in range(matrices.shape[1]):
            log_dets[k] -= 2 * np.log(matrices[k, a, a])
            for b in range(a):
                matrices[k, b, a] = 0.0
    return log_dets
