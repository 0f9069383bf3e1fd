"""A whole fit, with a lattice or without."""

from typing import NamedTuple

import numpy as np

from sklearn_mgmm._gaussian._columns import (
    SURVEY_SIZE,
    Columns,
    column_extent,
    describe_columns,
)
from sklearn_mgmm._gaussian._density import expectation
from sklearn_mgmm._gaussian._moments import Gaussians
from sklearn_mgmm._grid import Lattice, spread
from sklearn_mgmm._runtime import Array
from sklearn_mgmm.spatial._classes import (
    from_class_sums,
    kmeans,
    one_hot,
    plain_start,
    refit,
)
from sklearn_mgmm.spatial._em import (
    Prior,
    Solution,
    Stopping,
    map_em,
    mean_squares,
    tightest_prior,
)
from sklearn_mgmm.spatial._graph import build_graph
from sklearn_mgmm.spatial._input import feature_columns
from sklearn_mgmm.spatial._lookup import fingerprint
from sklearn_mgmm.spatial._predict import label_rows
from sklearn_mgmm.spatial._search import search
from sklearn_mgmm.spatial._votes import USUAL_STRENGTHS, sharp_start

# The default tol then stops an ordinary mixture where GaussianMixture stops.
_TABLE_TERMS = 0.1
_BIC_SAMPLE_SIZE = 2**15
_BIC_STOPPING = Stopping(tol=1e-2, max_iter=100)
# The error of a value that is taken as exact, in standard deviations of its column.
_EXACT = 0.01


class Settings(NamedTuple):
    """What the user chose."""

    n_components: int | None  # None to find it
    max_components: int
    student: bool
    sharp: bool
    stopping: Stopping
    seed: int
    n_jobs: int | None


class Model(NamedTuple):
    """The result of a fit. The classes are over standardised features."""

    columns: Columns
    solution: Solution
    strengths: Array  # of the polls
    proportions: Array  # (n_components, n_rows)
    labels: Array  # (n_rows,)
    prints: Array  # fingerprints of the pixels, in order of cell


def fit_model(X: Array, lattice: Lattice | None, settings: Settings) -> Model:
    """Fit the spatial model, or without a lattice an ordinary mixture."""
    if lattice is None:
        columns, Z = _standardize(X)
        solution = _fit_table(Z, columns.noise, settings)
        weights = solution.classes.weights
        proportions = np.broadcast_to(weights[:, None], (len(weights), len(Z)))
        labels = label_rows(Z, solution.classes, proportions, settings.n_jobs)
        unused = np.empty(0)
        return Model(
            columns, solution, unused, proportions.astype("f4"), labels, unused
        )

    # In order of cell, so that the order of the rows cannot matter.
    features = feature_columns(X.shape[1], lattice.columns)
    columns, Z = _standardize(X[:, features].take(lattice.rows, axis=0))
    prints = fingerprint(Z)
    n_tones = _count_tones(prints, max(settings.max_components, 3))
    most = min(settings.max_components, n_tones)
    settings = settings._replace(max_components=most)
    if n_tones == 2:
        # The step of two levels is the whole gap. Taken for a measurement error, it
        # would make the tones of a fine drawing look like the noise of one class.
        columns = columns._replace(variance=(_EXACT * columns.scale) ** 2)
        settings = settings._replace(n_components=settings.n_components or most)
    solution, strengths, proportions = _fit_lattice(Z, columns.noise, lattice, settings)
    labels = label_rows(Z, solution.classes, proportions, settings.n_jobs)
    for row in (labels, *proportions):
        row[lattice.rows] = row.copy()
    return Model(columns, solution, strengths, proportions, labels, prints)


def _count_tones(prints: Array, enough: int) -> int:
    """Count the distinct pixels, up to ``enough``. A sample nearly always has those."""
    if len(np.unique(prints[spread(len(prints), SURVEY_SIZE)])) >= enough:
        return enough
    return min(len(np.unique(prints)), enough)


def _standardize(features: Array) -> tuple[Columns, Array]:
    extent = column_extent(features.min(axis=0), features.max(axis=0))
    columns = describe_columns(features[spread(len(features), SURVEY_SIZE)], extent)
    return columns, columns.standardize(features)


def _fit_lattice(
    Z: Array, noise: Array, lattice: Lattice, settings: Settings
) -> tuple[Solution, Array, Array]:
    n_jobs = settings.n_jobs
    classes, strengths = _find_classes(Z, noise, lattice, settings)
    graph = build_graph(lattice.cells, lattice.strides)
    shape = (len(classes.weights), len(lattice.axes))
    prior = tightest_prior(shape, student=settings.student)
    if settings.sharp:
        proportions, classes = sharp_start(
            Z, graph, classes, noise, strengths, n_jobs, learn=True
        )
    else:
        proportions = plain_start(Z, classes, noise, n_jobs)
        prior = prior._replace(beta=mean_squares(proportions, graph))
    stopping = settings.stopping
    solution = map_em(
        Z, graph, proportions, classes, noise, prior, stopping, n_jobs, learn=True
    )
    order = _class_order(solution.classes)
    solution = solution._replace(
        classes=solution.classes.take(order),
        prior=Prior(*(part[order] for part in solution.prior)),
    )
    return solution, strengths, proportions[order]


def _find_classes(
    Z: Array, noise: Array, lattice: Lattice, settings: Settings
) -> tuple[Gaussians, Array]:
    n_components, seed, n_jobs = settings.n_components, settings.seed, settings.n_jobs
    if n_components is None or settings.sharp:
        most = n_components or settings.max_components
        numbers = range(n_components or 1, most + 1)
        classes, strengths = search(Z, lattice, noise, numbers, seed, n_jobs)
        if settings.sharp:
            return classes, strengths
        n_components = len(classes.weights)
    classes = _kmeans_classes(Z, noise, n_components, settings)
    return classes, np.array(USUAL_STRENGTHS)


def _fit_table(Z: Array, noise: Array, settings: Settings) -> Solution:
    n_components = settings.n_components or _number_by_bic(Z, noise, settings)
    solution = _plain_em(Z, noise, n_components, settings)
    classes = solution.classes
    return solution._replace(classes=classes.take(_class_order(classes)))


def _class_order(classes: Gaussians) -> Array:
    """Number classes by their first feature, so that labels mean the same each time."""
    return np.argsort(classes.means[:, :1].sum(axis=1), kind="stable")


def _kmeans_classes(
    Z: Array, noise: Array, n_components: int, settings: Settings
) -> Gaussians:
    z = one_hot(kmeans(Z, n_components, settings.seed), n_components)
    return refit(Z, z, noise, None, settings.n_jobs)


def _plain_em(
    Z: Array, noise: Array, n_components: int, settings: Settings
) -> Solution:
    classes = _kmeans_classes(Z, noise, n_components, settings)
    ones, nothing = np.ones(len(Z)), np.empty((n_components, 0))
    history: list[float] = []
    while True:
        step = expectation(Z, ones, classes, noise, nothing, settings.n_jobs)
        history.append(step.log_likelihood / len(Z))
        converged = settings.stopping.reached(history, _TABLE_TERMS)
        if converged or len(history) > settings.stopping.max_iter:
            prior = Prior(nothing, nothing)
            return Solution(classes, prior, np.array(history), converged)
        classes = from_class_sums(step.statistics, noise, classes)


def _number_by_bic(Z: Array, noise: Array, settings: Settings) -> int:
    """Add classes to an ordinary mixture until two more in a row fail to pay."""
    Z = Z[spread(len(Z), _BIC_SAMPLE_SIZE)]
    n_rows, n_features = Z.shape
    price = (n_features + 1) * (n_features + 2) / 4 * np.log(n_rows) / n_rows
    quiet = settings._replace(stopping=_BIC_STOPPING)
    best, best_value = 1, -np.inf
    for n_components in range(1, settings.max_components + 1):
        if n_components > best + 2:
            break
        value = _plain_em(Z, noise, n_components, quiet).history[-1]
        if value - price * n_components > best_value + 1e-9:
            best, best_value = n_components, value - price * n_components
    return best
