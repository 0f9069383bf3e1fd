"""The four fits, stage by stage. Pixels are in order of cell."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from sklearn.cluster import KMeans

from sklearn_mgmm._gaussian._density import weighted_statistics
from sklearn_mgmm._gaussian._moments import Gaussians
from sklearn_mgmm._runtime import Array, draw_seed
from sklearn_mgmm._sampling import SURVEY_SIZE, scattered_sample
from sklearn_mgmm.spatial import _features, _seeds
from sklearn_mgmm.spatial._classes import (
    EMPTY,
    FLOOR,
    estimate_classes,
    log_density_maps,
)
from sklearn_mgmm.spatial._features import Projection
from sklearn_mgmm.spatial._graph import (
    EDGE_NU,
    N_NEIGHBOURS,
    Graph,
    denoise,
    difference_scale,
    squared_differences,
)
from sklearn_mgmm.spatial._hot_pixels import fix_labels, replace_hot_pixels, usual_range
from sklearn_mgmm.spatial._input import Options, feature_columns
from sklearn_mgmm.spatial._learn import learn, sample_images
from sklearn_mgmm.spatial._lookup import fingerprint
from sklearn_mgmm.spatial._map_em import EdgePrior, map_em
from sklearn_mgmm.spatial._mixture import Mixture, Posterior
from sklearn_mgmm.spatial._priors import PottsPrior, Prior, PublishedPrior, SeededPrior
from sklearn_mgmm.spatial._sample import draw_survey
from sklearn_mgmm.spatial._shading import Shading, no_shading
from sklearn_mgmm.spatial._supervised import Marks
from sklearn_mgmm.tree import MGMMTree


class Fit(NamedTuple):
    """A model, and what it makes of the fitted rows."""

    posterior: Posterior
    covariance_type: str
    history: Array
    n_iter: int
    converged: bool


class Pixels(NamedTuple):
    """What a fit to images has besides."""

    prior: Prior
    edges: EdgePrior
    fields: list[Shading]  # one for each image
    fingerprints: Array  # (n_pixels,)
    u: Array | None = None  # (n_axes, n_pixels), the weights of a Potts prior's edges
    marks: Sequence[Marks] = ()  # one for each image, if there were seeds


def fit_mean_field(X: Array, graph: Graph, options: Options) -> tuple[Fit, Pixels]:
    """Fit the Potts mixture: learn on a sample, then infer every pixel.

    Parameters
    ----------
    X : ndarray of shape (n_pixels, n_columns)
        The user's rows.
    graph : Graph
        Their pixels.
    options : Options
        The parameters.
    """
    features = _features_by_cell(X, graph)
    survey = draw_survey(graph)
    bounds = usual_range(features[survey])
    hot, hot_features = replace_hot_pixels(features, bounds, graph)
    projection = _features.fit_projection(features, survey, graph)
    values = projection.apply(features)
    fingerprints = fingerprint(values)
    # A later ``predict`` gets the hot pixels as they were, and must recognise them.
    fingerprints[hot] = fingerprint(projection.apply(hot_features))
    del features

    images = sample_images(values, graph, projection, options)
    (classes, _, history, converged), radius = learn(images, projection.noise, options)
    fields = [image.field for image in images]
    scales = [image.sample.edge_scale / image.exposure.gain**2 for image in images]
    del images, _

    mixture = _numbered(projection, classes, options.n_components)
    prior = PottsPrior(radius, np.mean(scales, axis=0), bounds)
    _remove_fields(values, fields, graph)
    proportions, u = prior.infer(mixture, values, graph, options.n_jobs)
    fix_labels(proportions, hot)
    posterior = Posterior(mixture, values, proportions, options.n_jobs)
    covariance_type = options.covariance_type.replace("auto", "full")
    return (
        Fit(posterior, covariance_type, history, len(history) - 1, converged),
        Pixels(prior, _shared_edges(prior, mixture), fields, fingerprints, u),
    )


def fit_seeds(
    X: Array, graph: Graph, seeds: Array, options: Options
) -> tuple[Fit, Pixels]:
    """Learn a classifier from the marked rows, then smooth it over every pixel.

    Parameters
    ----------
    X, graph, options
        As for ``fit_mean_field``.
    seeds : ndarray of shape (n_pixels,)
        The index of each row's label, or -1, in the order of the rows of X.
    """
    lattice = graph.lattice
    n_jobs = options.n_jobs
    seeds = seeds[lattice.rows]
    features = _features_by_cell(X, graph)
    survey = draw_survey(graph)
    projection = _features.standardize(features, survey)
    projection = _features.reduce_bands(projection, features[survey])
    # The classes have a ridge, which does what the measurement variance would.
    projection = projection._replace(noise=np.minimum(projection.noise, FLOOR))
    values = projection.apply(features)
    fingerprints = fingerprint(values)
    del features

    fields = [no_shading(len(graph.spacing), len(values))] * lattice.n_images
    if options.degree or options.refit_exposure:
        fields = [i.field for i in sample_images(values, graph, projection, options)]
        _remove_fields(values, fields, graph)

    covariance_type = options.covariance_type.replace("auto", "tied")
    classes, owners = _seeds.learn_classes(
        values, seeds, graph, options.n_components, covariance_type
    )
    mixture = Mixture(projection, classes, owners)
    axes = _seeds.discriminants(classes, values[:, survey])
    guide = denoise(axes @ values, graph, n_jobs)
    edge_scale = difference_scale(squared_differences(guide, graph))
    if not options.student:
        edge_scale[:] = np.inf
    radius = options.radius
    if radius is None:
        radius = graph.radius_for(N_NEIGHBOURS)
    prior = SeededPrior(radius, edge_scale, axes)

    marks = []
    nats = np.empty((seeds.max() + 1, len(seeds)), np.float32)
    positions = X[:, lattice.columns][lattice.rows]
    for pixels in map(lattice.image, range(lattice.n_images)):
        image = positions[pixels], guide[:, pixels]
        marks.append(Marks.of(*image, seeds[pixels], graph))
        nats[:, pixels] = marks[-1].log_prior(*image, len(nats), n_jobs)
    proportions, u = prior.infer(mixture, values, graph, n_jobs, log_prior=nats)
    posterior = Posterior(mixture, values, proportions, n_jobs, is_seeded=True)
    return (
        Fit(posterior, covariance_type, np.full(1, np.nan), n_iter=0, converged=True),
        Pixels(prior, _shared_edges(prior, mixture), fields, fingerprints, u, marks),
    )


def fit_map_em(X: Array, graph: Graph, options: Options) -> tuple[Fit, Pixels]:
    """Fit the model of Sfikas et al. as published: MAP-EM from k-means.

    The arguments are as for ``fit_mean_field``.
    """
    number = options.n_components
    if number is None:
        number = len(fit_mean_field(X, graph, options)[0].posterior.proportions)
    features = _features_by_cell(X, graph)
    survey = draw_survey(graph)
    projection = _features.standardize(features, survey)
    values = projection.apply(features)
    fingerprints = fingerprint(values)
    covariance_type = options.covariance_type.replace("auto", "full")

    def estimate(z: Array) -> Gaussians:
        statistics = weighted_statistics(values.T, z, options.n_jobs)
        return estimate_classes(statistics, projection.noise, covariance_type)

    labels = np.zeros(len(features), np.intp)
    n_distinct = len(np.unique(fingerprints[survey]))
    if n_distinct > 1:
        seed = draw_seed(options.random_state)
        kmeans = KMeans(min(number, n_distinct), random_state=seed)
        labels = kmeans.fit(values.T[survey]).predict(values.T)
    start = estimate(np.eye(number, dtype=np.float32)[:, labels])
    proportions, ((classes, edges), _, history, converged) = map_em(
        graph,
        start,
        partial(
            log_density_maps, values, noise=projection.noise, n_jobs=options.n_jobs
        ),
        estimate,
        student=options.student,
        tol=options.tol,
        max_iter=options.max_iter,
        verbose=options.verbose,
        n_jobs=options.n_jobs,
    )
    order = _class_order(projection, classes)
    mixture = _numbered(projection, classes, number)
    posterior = Posterior(mixture, values, proportions[order], options.n_jobs)
    prior = PublishedPrior(
        start.take(order)._asdict(), options.student, options.tol, options.max_iter
    )
    edges = EdgePrior(edges.beta[order], edges.nu[order])
    fields = [no_shading(len(graph.spacing), len(values))] * graph.lattice.n_images
    return (
        Fit(posterior, covariance_type, history, len(history) - 1, converged),
        Pixels(prior, edges, fields, fingerprints),
    )


def fit_table(X: Array, options: Options) -> Fit:
    """Fit an ordinary mixture, with the tree, to rows (n_rows, n_features)."""
    projection = _features.standardize(X, scattered_sample(len(X), SURVEY_SIZE))
    values = projection.apply(X)
    number = options.n_components
    if number is not None:
        number = min(number, len(np.unique(fingerprint(values))))
    tree = MGMMTree(
        n_components=number,
        max_leaf_nodes=None if number else options.max_components,
        covariance_type=options.covariance_type,
        max_iter=options.max_iter,
        tol=options.tol,
        n_jobs=options.n_jobs,
        random_state=draw_seed(options.random_state),
        verbose=options.verbose,
    ).fit(X)
    leaves = Gaussians(tree.weights_, tree.means_, tree.covariances_)
    center = projection.center[projection.columns]
    classes = leaves.standardize(projection.columns, center, projection.scale)
    mixture = _numbered(projection, classes, options.n_components)
    proportions = mixture.global_weights(len(X))
    posterior = Posterior(mixture, values, proportions, options.n_jobs)
    history = posterior.log_density().mean(keepdims=True)
    return Fit(posterior, tree.covariance_type_, history, tree.n_iter_, tree.converged_)


def _numbered(
    projection: Projection, classes: Gaussians, n_components: int | None
) -> Mixture:
    """Put the classes in order. If there are too few, add empty copies of the last."""
    order = _class_order(projection, classes)
    numbers = np.arange(n_components or len(order))
    classes = classes.take(order.take(numbers, mode="clip"))
    classes.weights[len(order) :] = EMPTY**2
    return Mixture(projection, classes, owners=numbers)


def _class_order(projection: Projection, classes: Gaussians) -> Array:
    """Return the order (n_components,) of the classes by their first varying feature.

    Numbered so, labels mean the same from fit to fit.
    """
    # The slice is empty, and the sum 0, if every feature is constant.
    first = projection.inverse[: len(projection.noise), projection.columns[:1]]
    return np.argsort((classes.means @ first).sum(axis=1), kind="stable")


def _shared_edges(prior: PottsPrior | SeededPrior, mixture: Mixture) -> EdgePrior:
    """Describe the edges of a Potts prior, which all classes share."""
    beta = np.tile(prior.edge_scale, (len(mixture.owners), 1))
    return EdgePrior(beta, np.where(np.isfinite(beta), EDGE_NU, np.inf))


def _remove_fields(values: Array, fields: list[Shading], graph: Graph) -> None:
    """Remove each image's shading from values (n_dimensions, n_pixels), in place."""
    for number, field in enumerate(fields):
        if field.coefficients.any():
            pixels = graph.lattice.image(number)
            positions = graph.lattice.positions(graph.cells[pixels])
            field.remove(values[:, pixels], positions)


def _features_by_cell(X: Array, graph: Graph) -> Array:
    """Copy the columns that are not positions, (n_pixels, n_features), by cell."""
    columns = feature_columns(X.shape[1], graph.lattice.columns)
    return X.T[columns].take(graph.lattice.rows, axis=1).T
