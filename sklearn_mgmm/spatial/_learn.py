"""Learn the Potts mixture on a sample of each image.

The samples lie end to end in every array here that has a value for each pixel.
"""

import numpy as np

from sklearn_mgmm._gaussian._density import statistics_by_label
from sklearn_mgmm._gaussian._em import EMResult
from sklearn_mgmm._gaussian._moments import Gaussians
from sklearn_mgmm._runtime import Array
from sklearn_mgmm._sampling import SAMPLE_SIZE
from sklearn_mgmm.spatial._classes import EMPTY, estimate_classes
from sklearn_mgmm.spatial._em import LitSample, mean_field_em
from sklearn_mgmm.spatial._features import Projection
from sklearn_mgmm.spatial._graph import Graph
from sklearn_mgmm.spatial._initialize import first_labels
from sklearn_mgmm.spatial._input import Options
from sklearn_mgmm.spatial._potts import estimate_radius

# The images share one sample, but each gets at least 1 / _MOST_SHARES of its size.
_MOST_SHARES = 8


def sample_images(
    values: Array, graph: Graph, projection: Projection, options: Options
) -> list[LitSample]:
    """Sample each image of ``values`` (n_dimensions, n_pixels), and guess its light."""
    n_images = graph.lattice.n_images
    size = SAMPLE_SIZE // min(n_images, _MOST_SHARES)
    images = []
    for pixels in map(graph.lattice.image, range(n_images)):
        own = graph if n_images == 1 else graph.take(pixels)
        images.append(LitSample(values[:, pixels], own, size, options))
    if options.refit_exposure and n_images > 1:
        # Each is brought to the classes of the one with most contrast for its noise.
        best = max(images, key=_contrast)
        labels = first_labels([best], projection.noise, options)
        statistics = statistics_by_label(best.values.T, labels)
        classes = estimate_classes(statistics, projection.noise, "full")
        for image in images:
            image.expose(classes, projection.black)
    return images


def learn(
    images: list[LitSample], noise: Array, options: Options
) -> tuple[EMResult[Gaussians, list[Array]], float]:
    """Find first labels, and improve on them by EM. Return the radius as well.

    ``noise`` (n_dimensions,) is the measurement variance. The images' light is updated
    in place.
    """
    classes, needed = _start(images, noise, options)
    radius = needed if options.radius is None else options.radius
    # Under less smoothing than the noise needs, EM would lose classes that overlap.
    result = mean_field_em(
        images, classes, noise, max(radius, needed), options, learn_classes=True
    )
    return result, radius


def _start(
    images: list[LitSample], noise: Array, options: Options
) -> tuple[Gaussians, float]:
    """Return first classes and their radius, and give gross outliers no weight."""
    labels = first_labels(images, noise, options)
    values = np.hstack([image.values for image in images])
    # A pixel in a far tail, such as a speck, counts only in a class of such pixels.
    far = np.hstack([image.sample.is_clipped for image in images])
    is_usual = 2 * np.bincount(labels, far) > np.bincount(labels)
    weights = np.hstack([image.weights for image in images]) * (~far | is_usual[labels])
    statistics = statistics_by_label(values.T, labels, weights)
    classes = estimate_classes(statistics, noise, options.covariance_type)
    residuals = (values - classes.means.T.take(labels, axis=1)).astype(np.float32)
    stops = np.cumsum([len(image.weights) for image in images])
    radii = []
    for image, part in zip(images, map(slice, [0, *stops], stops), strict=True):
        image.weights = weights[part]
        radii.append(
            estimate_radius(labels[part], residuals[:, part], image.sample.graph)
        )
    return classes, float(np.median(radii))


def _contrast(image: LitSample) -> float:
    variance = image.denoised_survey().var(axis=1).sum()
    return variance / (image.sample.noise_std**2 + EMPTY)
