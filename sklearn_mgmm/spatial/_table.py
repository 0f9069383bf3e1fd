"""The ordinary mixture that a table with no lattice gets."""

import numpy as np

from sklearn_mgmm._gaussian._density import weighted_statistics
from sklearn_mgmm._gaussian._em import EMResult, run_em
from sklearn_mgmm._gaussian._moments import Gaussians
from sklearn_mgmm._grid import spread
from sklearn_mgmm._runtime import Array
from sklearn_mgmm.spatial._classes import (
    classes_of_labels,
    estimate_classes,
    kmeans,
    log_density_maps,
    over_pixels,
    softmax,
)
from sklearn_mgmm.spatial._input import Settings

_BIC_SAMPLE_SIZE = 2**15


def plain_em(
    Z: Array, noise: Array, n_components: int, settings: Settings
) -> EMResult[Gaussians, Array]:
    """Run EM from k-means."""

    def e_step(classes: Gaussians) -> tuple[float, Array]:
        z = log_density_maps(Z, classes, noise, settings.n_jobs)
        z += np.log(classes.weights).astype(np.float32)[:, None]
        parts = over_pixels(
            lambda task: softmax(z[:, task]).sum(dtype=float), z.shape, settings.n_jobs
        )
        return sum(parts) / len(Z), z

    def m_step(classes: Gaussians, z: Array) -> Gaussians:
        statistics = weighted_statistics(Z, z, settings.n_jobs)
        return estimate_classes(statistics, noise, settings.plain_type, classes)

    labels = kmeans(Z, n_components, settings.seed)
    return run_em(
        classes_of_labels(Z, labels, n_components, noise, settings.plain_type),
        e_step,
        m_step,
        tol=settings.tol_per_row,
        max_iter=settings.max_iter,
        verbose=settings.verbose,
    )


def number_by_bic(Z: Array, noise: Array, settings: Settings) -> int:
    """Add classes until two more in a row fail to pay."""
    Z = Z[spread(len(Z), _BIC_SAMPLE_SIZE)]
    n_rows, d = Z.shape
    own = {"full": d * (d + 1) / 2, "diag": d, "tied": 0}[settings.plain_type]
    price = (1 + d + own) / 2 * np.log(n_rows) / n_rows
    best, best_value = 1, -np.inf
    for k in range(1, settings.max_components + 1):
        if k > best + 2:
            break
        result = plain_em(Z, noise, k, settings._replace(verbose=False))
        if (value := result.history[-1] - price * k) > best_value + 1e-6:
            best, best_value = k, value
    return best
