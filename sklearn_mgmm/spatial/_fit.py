"""A whole fit, stage by stage."""

from typing import NamedTuple

import numpy as np

from sklearn_mgmm._gaussian._density import weighted_statistics
from sklearn_mgmm._gaussian._em import EMResult
from sklearn_mgmm._gaussian._moments import Gaussians
from sklearn_mgmm._grid import Lattice, spread
from sklearn_mgmm._runtime import Array
from sklearn_mgmm.spatial import _features, _seeds
from sklearn_mgmm.spatial._classes import (
    EMPTY,
    FLOOR,
    classes_of_labels,
    estimate_classes,
    kmeans,
    one_hot,
)
from sklearn_mgmm.spatial._features import Projection
from sklearn_mgmm.spatial._graph import Graph, build_graph, checkerboard
from sklearn_mgmm.spatial._input import Settings, feature_columns
from sklearn_mgmm.spatial._lookup import fingerprint
from sklearn_mgmm.spatial._mean_field import (
    RULED_OUT,
    Inference,
    Parameters,
    Problem,
    at_mean_exposure,
    pixel_weights,
)
from sklearn_mgmm.spatial._predict import fix_labels, label_rows
from sklearn_mgmm.spatial._published import Prior, map_em, tightest_prior
from sklearn_mgmm.spatial._sample import Sample, draw_sample
from sklearn_mgmm.spatial._shading import Shading
from sklearn_mgmm.spatial._start import Start, find_start
from sklearn_mgmm.spatial._table import number_by_bic, plain_em

# The published model learns no radius, so other images get this one, in pixels.
_USUAL_RADIUS = 2.0
# No class's variance falls below this share of the classes' mean. It stands for the
# pixels that mix two classes, all of which the wider would otherwise take. Chosen on
# fluorescent nuclei, a printed page and T1 volumes.
_LEAST_VARIANCE = 0.5
# With more features than this, the classes share one covariance: each of their own
# would have over three times the parameters of a mean.
_FEW_FEATURES = 5
_SEEDED_PATCHES = 32  # for each class


class Model(NamedTuple):
    """The result of a fit. Pixels are in order of cell."""

    projection: Projection
    bounds: Array  # (2, n_features), outside which a pixel may be hot
    inference: Inference
    covariance_type: str
    owners: Array  # (n_components,), the index of each component's class
    fields: list[Shading]  # one for each image
    prior: Prior
    proportions: Array  # (n_components, n_pixels)
    labels: Array  # (n_pixels,), indices of classes
    fingerprints: Array  # (n_pixels,)
    history: Array
    converged: bool


def fit_model(
    X: Array,
    lattice: Lattice | None,
    spacing: Array,
    seeds: Array | None,
    settings: Settings,
) -> Model:
    """Fit the model that the settings ask for."""
    if lattice is None:
        return _fit_table(X, settings)
    # In order of cell, so that the order of the rows cannot matter.
    features = X[:, feature_columns(X.shape[1], lattice.columns)]
    features = features.take(lattice.rows, axis=0)
    graph = build_graph(lattice.cells, lattice, spacing)
    if settings.published:
        return _fit_published(features, lattice, graph, settings)
    seeds = None if seeds is None else seeds[lattice.rows]
    return _fit_potts(features, lattice, graph, seeds, settings)


class _Pixels(NamedTuple):
    """The features as the classes see them."""

    projection: Projection
    bounds: Array
    Z: Array  # (n_pixels, n_dimensions), with hot pixels replaced
    hot: Array  # their indices
    fingerprints: Array
    most: int  # classes that are worth trying


def _fit_potts(
    features: Array,
    lattice: Lattice,
    graph: Graph,
    seeds: Array | None,
    settings: Settings,
) -> Model:
    projection, bounds, Z, hot, fingerprints, most = _prepare(features, graph, settings)

    # All is learnt on a sample: first the start, then the radius, then EM.
    sample = draw_sample(Z, lattice.cells, lattice, graph.spacing, _wanted(Z, seeds))
    marks = None if seeds is None else seeds[sample.pixels]
    start = find_start(sample, projection.noise, most, marks, settings)
    problem, parameters, owners = _set_up_em(
        sample, start, projection.noise, marks, settings
    )
    parameters, needed = problem.learn_radius(parameters)
    radius = needed if settings.radius is None else settings.radius
    # Under less smoothing than the noise needs, EM would lose classes that overlap.
    result = problem.solve(
        parameters,
        max(radius, needed),
        settings.tol_per_row,
        settings.max_iter,
        settings.verbose,
    )

    classes, fields = at_mean_exposure(result.parameters, sample)
    order = _class_order(projection, classes)
    classes, owners = classes.take(order), owners[order]
    if seeds is None:
        classes = _pad(classes, settings.n_components or len(order))
        owners = np.arange(len(classes.weights))
    inference = Inference(
        classes=classes,
        noise=projection.noise,
        radius=radius,
        edge_scale=start.edge_scale,
        spacing=graph.spacing,
        degree=settings.degree,
        test_shading=settings.test_shading,
        n_jobs=settings.n_jobs,
    )

    fields = _remove_shading(Z, lattice, sample, fields, inference)
    proportions = _infer(Z, graph, inference, hot, seeds, owners)
    labels = label_rows(Z, classes, proportions, owners, settings.n_jobs)
    used = np.flatnonzero(np.bincount(labels))
    if settings.n_components is None and seeds is None and len(used) < len(owners):
        # A class that is the most probable nowhere does not count.
        classes, owners = classes.take(used), np.arange(len(used))
        classes = classes._replace(weights=classes.weights / classes.weights.sum())
        inference = inference._replace(classes=classes)
        proportions = _infer(Z, graph, inference, hot, seeds, owners)
        labels = label_rows(Z, classes, proportions, owners, settings.n_jobs)
    shape = (len(owners), len(graph.spacing))
    return Model(
        projection=projection,
        bounds=bounds,
        inference=inference,
        covariance_type=str(problem.covariance_type),
        owners=owners,
        fields=fields,
        prior=tightest_prior(shape, student=settings.student),
        proportions=proportions,
        labels=labels,
        fingerprints=fingerprints,
        history=result.history,
        converged=result.converged,
    )


def _prepare(features: Array, graph: Graph, settings: Settings) -> _Pixels:
    """Replace hot pixels, divide out the units and reduce the bands."""
    clean, bounds = features.copy(), _features.usual_range(features)
    hot = _features.replace_hot_pixels(clean, bounds, graph)
    projection = _features.standardize(clean, robust=True)
    projection = _features.allow_for_speckle(projection, clean, graph)
    projection = _features.reduce_bands(projection, clean, graph)
    Z = projection.apply(clean)
    fingerprints = fingerprint(Z)
    most = _count_values(fingerprints, settings)
    fingerprints[hot] = fingerprint(projection.apply(features[hot]))
    return _Pixels(projection, bounds, Z, hot, fingerprints, most)


def _set_up_em(
    sample: Sample, start: Start, noise: Array, seeds: Array | None, settings: Settings
) -> tuple[Problem, Parameters, Array]:
    """Return what EM holds fixed, where it starts, and the class of each Gaussian."""
    labels, owners = start.labels, np.arange(start.labels.max() + 1)
    weights, forbidden = pixel_weights(start.u, sample.graph), None
    if seeds is not None:
        labels, owners = _seeds.split_by_seeds(start.denoised.T, labels, seeds)
        weights = weights * _seeds.seed_weights(seeds)
        forbidden = _seeds.forbidden(seeds, owners)
    kind = settings.covariance_type or (
        "full" if start.by_spread or len(noise) <= _FEW_FEATURES else "tied"
    )
    floor = 0.0 if start.by_spread else _LEAST_VARIANCE
    statistics = weighted_statistics(start.Z, one_hot(labels, len(owners)) * weights, 1)
    classes = estimate_classes(statistics, noise, kind, None, floor)
    problem = Problem(
        sample=sample,
        u=start.u,
        weights=weights,
        noise=noise,
        test_shading=settings.test_shading,
        n_jobs=settings.n_jobs,
        covariance_type=kind,
        floor=floor,
        forbidden=forbidden,
    )
    return problem, Parameters(classes, start.fields), owners


def _infer(
    Z: Array,
    graph: Graph,
    inference: Inference,
    hot: Array,
    seeds: Array | None,
    owners: Array,
) -> Array:
    """Return the proportions of every pixel. A seed keeps its class."""
    log_densities = inference.log_densities(Z)
    if seeds is not None:
        log_densities[_seeds.forbidden(seeds, owners)] = RULED_OUT
    u = inference.edge_weights(Z, graph)
    proportions = inference.proportions(log_densities, graph, u)
    fix_labels(proportions, hot)
    if seeds is not None:
        marked = np.flatnonzero(seeds >= 0)
        allowed = (proportions[:, marked] + FLOOR) * (owners[:, None] == seeds[marked])
        proportions[:, marked] = allowed / allowed.sum(axis=0)
    return proportions


def _count_values(fingerprints: Array, settings: Settings) -> int:
    """Return the most classes to try, which is no more than the distinct pixels."""
    most = settings.n_components or settings.max_components
    if len(np.unique(fingerprints[spread(len(fingerprints), 16 * most)])) >= most:
        return most
    return min(len(np.unique(fingerprints)), most)


def _wanted(Z: Array, seeds: Array | None) -> Array:
    """Return pixels that a sample must hold: the extremes, and seeds of each class."""
    wanted = [np.array([column.argmin(), column.argmax()]) for column in Z.T]
    for label in [] if seeds is None else range(seeds.max() + 1):
        marked = np.flatnonzero(seeds == label)
        wanted.append(marked[spread(len(marked), _SEEDED_PATCHES)])
    return np.concatenate([np.empty(0, np.intp), *wanted])


def _remove_shading(
    Z: Array,
    lattice: Lattice,
    sample: Sample,
    learnt: list[Shading],
    inference: Inference,
) -> list[Shading]:
    """Correct Z in place, and return the field of each image."""
    fields = []
    for number in range(lattice.n_images):
        rows = lattice.image(number)
        cells = lattice.cells[rows]
        if len(learnt) == lattice.n_images and (
            len(learnt) == 1 or len(sample.Z) == len(Z)
        ):
            fields.append(learnt[number])
        else:  # The sample held too little of each image.
            nothing = np.empty(0, np.intp)
            own = draw_sample(Z[rows], cells, lattice, inference.spacing, nothing)
            fields.append(inference.shading(own))
        if fields[-1].coefficients.any():
            fields[-1].remove(Z[rows], lattice.positions(cells))
    return fields


def _class_order(projection: Projection, classes: Gaussians) -> Array:
    """Number classes by their first feature, so that labels mean the same each time."""
    first = projection.inverse[: len(projection.noise), projection.columns[:1]]
    return np.argsort((classes.means @ first).sum(axis=1), kind="stable")


def _pad(classes: Gaussians, n_components: int) -> Gaussians:
    """Add empty copies of the last class, for an image with too few values."""
    n_found = len(classes.weights)
    classes = classes.take(np.arange(n_components).clip(0, n_found - 1))
    classes.weights[n_found:] = EMPTY**2
    return classes


def _fit_published(
    features: Array, lattice: Lattice, graph: Graph, settings: Settings
) -> Model:
    projection = _features.standardize(features)
    Z, noise = projection.apply(features), projection.noise
    fingerprints, number = fingerprint(Z), settings.n_components
    if number is None:
        sample = draw_sample(Z, lattice.cells, lattice, graph.spacing, _wanted(Z, None))
        most = _count_values(fingerprints, settings)
        start = find_start(sample, noise, most, None, settings._replace(degree=0))
        number = start.labels.max() + 1
    labels = kmeans(Z, number, settings.seed)
    classes = classes_of_labels(Z, labels, number, noise, settings.plain_type)
    black = checkerboard(lattice.cells, lattice)
    proportions, result = map_em(Z, graph, black, classes, noise, settings)
    classes, prior = result.parameters
    order = _class_order(projection, classes)
    classes, prior = classes.take(order), Prior(prior.beta[order], prior.nu[order])
    model = _plain_model(
        Z, projection, classes, proportions[order], prior, result, settings
    )
    flat = Shading(np.zeros((2, len(graph.spacing))), np.zeros((2, Z.shape[1], 0)))
    return model._replace(fingerprints=fingerprints, fields=[flat] * lattice.n_images)


def _fit_table(X: Array, settings: Settings) -> Model:
    projection = _features.standardize(X)
    Z, noise = projection.apply(X), projection.noise
    number = settings.n_components or number_by_bic(Z, noise, settings)
    result = plain_em(Z, noise, number, settings)
    classes = result.parameters.take(_class_order(projection, result.parameters))
    proportions = np.broadcast_to(classes.weights[:, None], (number, len(Z)))
    prior = tightest_prior((number, 0), student=settings.student)
    return _plain_model(Z, projection, classes, proportions, prior, result, settings)


def _plain_model(
    Z: Array,
    projection: Projection,
    classes: Gaussians,
    proportions: Array,
    prior: Prior,
    result: EMResult,
    settings: Settings,
) -> Model:
    """Describe a fit that has no hot pixels, shading or seeds."""
    n_components, n_axes = prior.beta.shape
    owners = np.arange(n_components)
    inference = Inference(
        classes,
        projection.noise,
        radius=_USUAL_RADIUS if n_axes else 0.0,
        edge_scale=np.full(n_axes, np.inf),
        spacing=np.ones(n_axes),
        degree=0,
        test_shading=False,
        n_jobs=settings.n_jobs,
    )
    return Model(
        projection=projection,
        bounds=np.outer([-np.inf, np.inf], np.ones(len(projection.center))),
        inference=inference,
        covariance_type=settings.plain_type,
        owners=owners,
        fields=[],
        prior=prior,
        proportions=proportions.astype(np.float32, copy=False),
        labels=label_rows(Z, classes, proportions, owners, settings.n_jobs),
        fingerprints=np.empty(0, np.float32),
        history=result.history,
        converged=result.converged,
    )
