"""The fit of each algorithm, stage by stage. Pixels are in order of cell."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from sklearn.cluster import KMeans

from sklearn_mgmm._gaussian._density import weighted_statistics
from sklearn_mgmm._gaussian._moments import Gaussians
from sklearn_mgmm._runtime import Array
from sklearn_mgmm._sampling import scattered_sample
from sklearn_mgmm.spatial import _features, _seeds
from sklearn_mgmm.spatial._classes import (
    FLOOR,
    estimate_classes,
    log_density_maps,
)
from sklearn_mgmm.spatial._features import Projection
from sklearn_mgmm.spatial._graph import (
    EDGE_NU,
    Graph,
    denoise,
    difference_scale,
    squared_differences,
)
from sklearn_mgmm.spatial._hot_pixels import replace_hot_pixels, usual_range
from sklearn_mgmm.spatial._inference import Model, Posterior, fix_labels, infer
from sklearn_mgmm.spatial._input import Options, feature_columns
from sklearn_mgmm.spatial._learn import (
    class_order,
    learn,
    pad_classes,
    unsupervised_fields,
)
from sklearn_mgmm.spatial._lookup import fingerprint
from sklearn_mgmm.spatial._map_em import EdgePrior, map_em
from sklearn_mgmm.spatial._sample import draw_survey
from sklearn_mgmm.spatial._shading import Shading, no_shading
from sklearn_mgmm.spatial._supervised import N_NEIGHBOURS, Marks, mark_images
from sklearn_mgmm.tree import MGMMTree

# A table is standardised by this many of its rows.
_TABLE_SURVEY_SIZE = 4096
# With seeds, more features than this are reduced to as many principal components.
_SEEDED_DIMENSIONS = 40


class Fit(NamedTuple):
    """A model, and what it makes of the fitted pixels."""

    model: Model
    covariance_type: str
    fields: list[Shading]  # one for each image
    prior: EdgePrior
    u: Array | None  # (n_axes, n_pixels), the weights of a Potts prior's edges
    proportions: Array  # (n_components, n_pixels)
    labels: Array  # (n_pixels,)
    fingerprints: Array  # (n_pixels,)
    history: Array
    n_iter: int
    converged: bool
    marks: Sequence[Marks] = ()  # one for each image, if there were seeds


def fit_mean_field(X: Array, graph: Graph, options: Options) -> Fit:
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

    learnt = learn(values, graph, projection, bounds, options)
    model = learnt.model
    _remove_fields(values, learnt.fields, graph)
    proportions, u = infer(model, values, graph, options.n_jobs)
    fix_labels(proportions, hot)
    return Fit(
        model=model,
        covariance_type=options.covariance_type.replace("auto", "full"),
        fields=learnt.fields,
        prior=_edge_prior(model),
        u=np.asarray(u, np.float16),
        proportions=proportions,
        labels=Posterior(model, values, proportions, options.n_jobs).labels(),
        fingerprints=fingerprints,
        history=learnt.history,
        n_iter=len(learnt.history) - 1,
        converged=learnt.converged,
    )


def fit_seeds(X: Array, graph: Graph, seeds: Array, options: Options) -> Fit:
    """Learn the classes from the marked rows, then infer every pixel.

    Parameters
    ----------
    X, graph, options
        As for ``fit_mean_field``.
    seeds : ndarray of shape (n_pixels,)
        The index of each row's label, or -1, in the order of the rows of X.
    """
    lattice = graph.lattice
    seeds = seeds[lattice.rows]
    features = _features_by_cell(X, graph)
    survey = draw_survey(graph)
    projection = _seeded_projection(features, survey)
    values = projection.apply(features)
    fingerprints = fingerprint(values)
    del features

    # Uneven light is fitted only on request: filters and strokes follow it better.
    if options.optional_shading:
        options = options._replace(degree=0, optional_shading=False)
    fields = [no_shading(len(graph.spacing), len(values))] * lattice.n_images
    if options.degree or options.refit_exposure:
        fields = unsupervised_fields(values, graph, projection, options)
        _remove_fields(values, fields, graph)

    classes, owners = _seeds.learn_classes(
        values, seeds, graph, options.n_components, options.covariance_type
    )
    axes = _seeds.discriminants(classes, values[:, survey])
    guide = denoise(axes @ values, graph, options.n_jobs)
    radius = options.radius
    if radius is None:
        radius = graph.radius_for(N_NEIGHBOURS)
    model = _plain_model("mean_field", projection, classes, len(graph.spacing), options)
    model = model._replace(
        radius=radius, degree=options.degree, owners=owners, discriminants=axes
    )
    if options.student:
        squares = squared_differences(guide, graph)
        model = model._replace(edge_scale=difference_scale(squares))

    positions = X[:, lattice.columns][lattice.rows]
    marks, evidence = mark_images(positions, guide, seeds, graph, options.n_jobs)
    proportions, u = infer(model, values, graph, options.n_jobs, evidence=evidence)
    return Fit(
        model=model,
        covariance_type=options.covariance_type.replace("auto", "tied"),
        fields=fields,
        prior=_edge_prior(model),
        u=np.asarray(u, np.float16),
        proportions=proportions,
        labels=Posterior(model, values, proportions, options.n_jobs).labels(),
        fingerprints=fingerprints,
        history=np.full(1, np.nan),
        n_iter=0,
        converged=True,
        marks=marks,
    )


def _seeded_projection(features: Array, survey: Array) -> Projection:
    """Standardise features (n_pixels, n_features), and reduce them if they are many."""
    projection = _features.standardize(features, survey)
    if len(projection.noise) > _SEEDED_DIMENSIONS:
        sample = projection.apply(features[survey])
        projection = _features.reduce_bands(projection, sample, _SEEDED_DIMENSIONS)
    # The classes have a ridge, which does what the measurement variance would.
    return projection._replace(noise=np.minimum(projection.noise, FLOOR))


def _remove_fields(values: Array, fields: list[Shading], graph: Graph) -> None:
    """Remove each image's shading from values (n_dimensions, n_pixels), in place."""
    for number, field in enumerate(fields):
        if field.coefficients.any():
            pixels = graph.lattice.image(number)
            positions = graph.lattice.positions(graph.cells[pixels])
            field.remove(values[:, pixels], positions)


def _edge_prior(model: Model) -> EdgePrior:
    """Describe the edges of a Potts prior, which all classes share."""
    shape = (len(model.classes.weights), len(model.edge_scale))
    return EdgePrior(
        beta=np.broadcast_to(model.edge_scale, shape).copy(),
        nu=np.full(shape, EDGE_NU if model.student else np.inf),
    )


def _features_by_cell(X: Array, graph: Graph) -> Array:
    """Copy the columns that are not positions, (n_pixels, n_features), by cell."""
    columns = feature_columns(X.shape[1], graph.lattice.columns)
    return X.T[columns].take(graph.lattice.rows, axis=1).T


def fit_map_em(X: Array, graph: Graph, options: Options) -> Fit:
    """Fit the model of Sfikas et al. as published: MAP-EM from k-means.

    The arguments are as for ``fit_mean_field``.
    """
    number = options.n_components
    if number is None:
        counted = fit_mean_field(X, graph, options)
        number = len(counted.proportions)
    features = _features_by_cell(X, graph)
    survey = draw_survey(graph)
    projection = _features.standardize(features, survey)
    values = projection.apply(features)
    covariance_type = options.covariance_type.replace("auto", "full")

    def estimate(z: Array) -> Gaussians:
        statistics = weighted_statistics(values.T, z, options.n_jobs)
        return estimate_classes(statistics, projection.noise, covariance_type)

    labels = np.zeros(len(features), np.intp)
    n_distinct = len(np.unique(fingerprint(values[:, survey])))
    if n_distinct > 1:
        kmeans = KMeans(min(number, n_distinct), random_state=options.seed)
        labels = kmeans.fit(values.T[survey]).predict(values.T)
    one_hot = np.eye(number, dtype=np.float32)[:, labels]
    start = estimate(one_hot)
    proportions, result = map_em(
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
    classes, prior = result.parameters
    order = class_order(projection, classes)
    classes = classes.take(order)
    proportions = proportions[order]
    n_axes = len(graph.spacing)
    flat = no_shading(n_axes, len(values))
    model = _plain_model("map_em", projection, classes, n_axes, options)
    model = model._replace(first_classes=start.take(order))
    return Fit(
        model=model,
        covariance_type=covariance_type,
        fields=[flat] * graph.lattice.n_images,
        prior=EdgePrior(prior.beta[order], prior.nu[order]),
        u=None,
        proportions=proportions,
        labels=Posterior(model, values, proportions, options.n_jobs).labels(),
        fingerprints=fingerprint(values),
        history=result.history,
        n_iter=len(result.history) - 1,
        converged=result.converged,
    )


def fit_table(X: Array, options: Options) -> Fit:
    """Fit an ordinary mixture, with the tree, to rows (n_rows, n_features)."""
    projection = _features.standardize(X, scattered_sample(len(X), _TABLE_SURVEY_SIZE))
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
        random_state=options.seed,
        verbose=options.verbose,
    ).fit(X)
    leaves = Gaussians(tree.weights_, tree.means_, tree.covariances_)
    center = projection.center[projection.columns]
    classes = leaves.standardize(projection.columns, center, projection.scale)
    classes = classes.take(class_order(projection, classes))
    classes = pad_classes(classes, options.n_components)
    model = _plain_model("mean_field", projection, classes, 0, options)
    n_classes = len(classes.weights)
    proportions = np.broadcast_to(classes.weights[:, None], (n_classes, len(X)))
    posterior = Posterior(model, values, proportions, options.n_jobs)
    no_edges = np.empty((n_classes, 0))
    return Fit(
        model=model,
        covariance_type=tree.covariance_type_,
        fields=[],
        prior=EdgePrior(no_edges, no_edges),
        u=None,
        proportions=proportions.astype(np.float32),
        labels=posterior.labels(),
        fingerprints=np.empty(0, np.float32),
        history=posterior.log_density().mean(keepdims=True),
        n_iter=tree.n_iter_,
        converged=tree.converged_,
    )


def _plain_model(
    algorithm: str,
    projection: Projection,
    classes: Gaussians,
    n_axes: int,
    options: Options,
) -> Model:
    """Describe classes that come with no hot pixels, shading or Potts prior."""
    return Model(
        algorithm=algorithm,
        projection=projection,
        bounds=np.outer([-np.inf, np.inf], np.ones(len(projection.center))),
        classes=classes,
        first_classes=classes,
        student=options.student,
        radius=0.0,
        edge_scale=np.full(n_axes, np.inf),
        degree=0,
        optional_shading=False,
        tol=options.tol,
        max_iter=options.max_iter,
    )
