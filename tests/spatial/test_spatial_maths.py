"""Each step against an oracle that is written straight from the formulas."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, special, stats
from sklearn.metrics import adjusted_rand_score

from sklearn_mgmm import StudentTSVGMM
from sklearn_mgmm._gaussian._density import statistics_by_label
from sklearn_mgmm._grid import read_lattice
from sklearn_mgmm.spatial import (
    _boxes,
    _graph,
    _initialize,
    _map_em,
    _map_em_kernels,
    _potts,
    _shading,
)
from sklearn_mgmm.spatial._graph import Blur, build_graph
from sklearn_mgmm.spatial._sample import draw_sample

N_CLASSES = 3


def scene(shape, share=0.8):
    """Positions with holes, their graph, their edges by axis, and proportions."""
    rng = np.random.default_rng(0)
    positions = np.argwhere(rng.random(shape) < share)[:, ::-1]
    lattice = read_lattice(positions, np.arange(len(shape)))
    rows = {tuple(position): row for row, position in enumerate(positions)}
    edges = []
    for unit in np.eye(len(shape), dtype=int):
        following = [rows.get(tuple(each), -1) for each in positions + unit]
        edges.append(np.array([pair for pair in enumerate(following) if pair[1] >= 0]))
    proportions = rng.dirichlet([3] * N_CLASSES, len(positions)).T.astype("f4", "C")
    return (
        positions,
        build_graph(lattice.cells, lattice, np.ones(len(shape))),
        edges,
        proportions,
    )


def some_prior(n_axes, student=True):
    rng, shape = np.random.default_rng(1), (N_CLASSES, n_axes)
    nu = rng.uniform(2, 6, shape) if student else np.full(shape, np.inf)
    return _map_em.EdgePrior(rng.uniform(0.002, 0.05, shape), nu)


def differences(proportions, edges):
    for d, pairs in enumerate(edges):
        for k, row in enumerate(proportions.astype(float)):
            yield (k, d), row[pairs[:, 0]] - row[pairs[:, 1]]


def log_prior(proportions, edges, prior):
    return sum(
        2 * stats.t.logpdf(delta, prior.nu[at], scale=np.sqrt(prior.beta[at])).sum()
        for at, delta in differences(proportions, edges)
    )


def path_weights(shape, lengths, radius):
    """Weigh all pairs of a full image by the path that runs along x, then y, then z."""
    positions = np.argwhere(np.ones(shape))
    lengths = lengths[::-1].reshape(len(shape), *shape)
    weights = np.zeros((len(positions),) * 2)
    for i, j in np.argwhere(~np.eye(len(positions), dtype=bool)):
        at, distance = list(positions[i]), 0
        for axis in reversed(range(len(shape))):
            low, high = sorted([at[axis], positions[j, axis]])
            at[axis] = slice(low + 1, high + 1)
            distance += lengths[axis][tuple(at)].sum()
            at[axis] = positions[j, axis]
        weights[i, j] = np.exp(-distance / radius)
    return weights


@pytest.mark.parametrize("shape", [(30,), (6, 7), (3, 4, 5)])
def test_blur_weighs_other_pixels_by_the_length_of_the_path(shape):
    _, graph, _, values = scene(shape, share=1)
    graph = graph._replace(spacing=np.array([1.0, 2.5, 1.5])[: len(shape)])
    u = np.random.default_rng(0).uniform(0.2, 1, graph.gaps[::2].shape).astype("f4")
    weights = path_weights(shape, graph.spacing[:, None] / u, 2.5)
    blur = Blur(graph, 2.5, u, 1)
    assert_allclose(blur.others(values), values @ weights, rtol=1e-4)
    weights += np.eye(len(weights))
    assert_allclose(blur.mean(values), values @ weights / weights.sum(0), rtol=1e-4)


def test_blur_crosses_small_holes_but_not_images():
    positions = np.array([0, 1, 4, 5, 20, 0, 1, 2, 3, 4])[:, None]
    lattice = read_lattice(positions, np.array([0]))
    blur = Blur(build_graph(lattice.cells, lattice, np.ones(1)), 1.0, 1.0, 1)
    found = blur.others(np.eye(1, 10, 1, dtype=np.float32))[0]
    assert_allclose(found, [*np.exp([-1, -np.inf, -3, -4]), *[0] * 6], atol=1e-6)


def test_edge_weights_are_the_expected_precisions_of_a_student_t():
    nu, beta, deltas = 4, 0.3, np.array([0, 0.2, 1, 3])

    def expected(delta):
        u = np.linspace(1e-6, 12, 20_000)
        joint = stats.gamma.pdf(u, nu / 2, scale=2 / nu)
        joint *= stats.norm.pdf(delta, scale=np.sqrt(beta / u))
        return np.average(u, weights=joint)

    found = _graph.edge_weights(deltas[None] ** 2, np.array([beta]))[0]
    assert_allclose(found * expected(0), [expected(d) for d in deltas], rtol=1e-3)


def test_the_scale_of_differences_is_the_variance_of_gaussian_ones():
    lattice = read_lattice(np.argwhere(np.ones((120, 130))), np.array([1, 0]))
    graph = build_graph(lattice.cells, lattice, np.ones(2))
    noise = np.random.default_rng(0).normal(0, 3, (1, graph.gaps.shape[1]))
    squares = _graph.squared_differences(noise.astype("f4"), graph)
    assert_allclose(_graph.difference_scale(squares), 2 * 3**2, rtol=0.06)


def test_a_mean_field_update_is_linear_in_the_neighbours_shares():
    _, graph, _, z = scene((6, 7), share=1)
    log_densities = np.random.default_rng(0).normal(size=z.shape).astype("f4")
    weights = path_weights((6, 7), np.ones((2, 42)), 1.2)
    sums, after = z @ weights, z.copy()
    potts = _potts.Potts(graph, np.ones((2, 42), "f4"), 1.2, 1)
    potts.update(after, log_densities, np.ones(3) / 3)
    after -= z / 4  # the share of the old responsibilities that is kept
    logits = np.diff(np.log(after) - log_densities, axis=0)
    couplings = logits[0] / np.diff(sums, axis=0)[0]
    assert_allclose(logits, couplings * np.diff(sums, axis=0), atol=1e-2)
    # Each pixel has about one total coupling, however few its neighbours.
    totals = couplings * weights.sum(axis=0)
    assert 0 < totals.max() < 1.05 * totals.min()


@pytest.mark.parametrize("shape", [(3000,), (60, 70), (15, 16, 17)])
def test_a_polynomial_gain_and_offset_are_recovered(shape):
    positions, graph, _, _ = scene(shape, share=1)
    labels = np.random.default_rng(0).integers(3, size=len(positions))
    means = np.array([[-1.0, 0, 1], [0, 1, -1]])[:, labels]
    unit = positions / positions.max(axis=0)
    light = unit[:, 0] * (unit[:, -1] - 0.4)
    light -= light.mean()
    observed = means * (1 + np.outer([0.2, -0.1], light)) + np.outer([0.5, 2], light)
    sample = draw_sample(observed, graph, 10**4, student=True, n_jobs=1)
    field = _shading.shading_from_classes(
        _shading.flat_shading(sample, 2),
        sample,
        labels[sample.survey],
        np.ones(len(sample.survey)),
        optional=True,
    )
    gain, _ = field.evaluate(sample.positions)
    log_jacobians = field.remove(observed, sample.positions)
    assert_allclose(observed, means, atol=0.06)
    assert_allclose(log_jacobians, -np.log(gain).sum(axis=0))


@pytest.mark.parametrize("n_dimensions", [1, 3])
def test_boxes_are_cut_at_the_mean_of_the_widest(n_dimensions):
    points = np.random.default_rng(0).gamma(2, size=(500, n_dimensions)).astype("f4")
    expected = np.zeros(len(points), int)
    for new in range(1, 20):
        members = [points[expected == box] for box in range(new)]
        squares = np.array([len(each) * each.var(axis=0) for each in members])
        box, axis = np.unravel_index(squares.argmax(), squares.shape)
        above = points[:, axis] >= members[box][:, axis].mean()
        expected[(expected == box) & above] = new
    assert_array_equal(_boxes.split_into_boxes(points.T, 20), expected)


def test_there_are_no_more_boxes_than_values():
    values = np.random.default_rng(0).choice([-1e3, 0.1, 0.3, 7], 50_000)
    boxes = _boxes.split_into_boxes(values[None], 96)
    assert boxes.max() == 3
    assert adjusted_rand_score(np.unique(values, return_inverse=True)[1], boxes) == 1


def test_the_halves_of_a_gaussian_have_their_known_separation():
    values = stats.norm.ppf(np.linspace(0, 1, 20_002)[1:-1])
    statistics = statistics_by_label(values[:, None], (values > 0).astype(int))
    expected = stats.halfnorm.mean() / stats.halfnorm.std()
    assert _initialize._separation(statistics, 0.0) == pytest.approx(expected, 1e-3)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("prior", ["student", "gaussian"])
@pytest.mark.parametrize("shape", [(15, 17), (4, 5, 6)])
def test_published_objective_is_likelihood_plus_prior(shape, prior):
    positions, _, edges, _ = scene(shape)
    values = np.random.default_rng(2).normal(size=len(positions))
    model = StudentTSVGMM(3, prior=prior, algorithm="map_em", max_iter=3)
    model.set_params(random_state=0).fit(np.column_stack([positions, values]))
    sd = np.sqrt(model.covariances_.ravel())
    densities = stats.norm.pdf(values[:, None], model.means_.ravel(), sd)
    expected = np.log((model.proportions_ * densities * values.std()).sum(axis=1)).sum()
    fitted = _map_em.EdgePrior(model.beta_, model.nu_)
    expected += log_prior(model.proportions_.T, edges, fitted)
    assert model.objective_history_[-1] == pytest.approx(
        expected / len(values), abs=1e-3
    )


def test_prior_step_follows_the_formulas():
    _, graph, edges, proportions = scene((15, 17))
    prior, (neighbours, n_edges) = some_prior(2), _map_em.adjacency(graph)
    sums = _map_em.edge_sums(proportions, neighbours[1::2], prior, 1)
    new = _map_em.update_prior(sums, n_edges, prior)
    for at, delta in differences(proportions, edges):
        beta, nu = prior.beta[at], prior.nu[at]
        u = (nu + 1) / (nu + delta**2 / beta)
        log_u = special.digamma((nu + 1) / 2) - np.log((nu + delta**2 / beta) / 2)
        assert_allclose(_map_em.u_values(delta, beta, nu), u)
        assert new.beta[at] == pytest.approx(np.mean(u * delta**2), rel=1e-5)
        half = new.nu[at] / 2
        residual = np.log(half) - special.digamma(half) + 1 + np.mean(log_u - u)
        assert residual == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize("tightness", [1, 1e-3])
@pytest.mark.parametrize("student", [True, False])
def test_proportions_step_is_the_constrained_maximum(student, tightness):
    positions, graph, edges, before = scene((6, 7))
    beta, nu = some_prior(2, student)
    beta *= tightness
    z = np.random.default_rng(3).dirichlet([0.3] * 3, before.shape[1]).T
    pixels = np.flatnonzero(
        (positions.sum(axis=1) % 2 == 1) & (graph.gaps == 1).any(axis=0)
    )
    after, neighbours = before.copy(), _map_em.adjacency(graph)[0]
    _map_em_kernels.update_proportions(
        after, z.astype("f4", "C"), pixels.astype(np.uint32), neighbours, beta, 1 / nu
    )
    for i in pixels:
        P, Q = np.zeros(3), np.zeros(3)
        for d, pairs in enumerate(edges):
            for pair in pairs[(pairs == i).any(axis=1)]:
                other = before[:, pair.sum() - i].astype(float)
                u = _map_em.u_values(before[:, i] - other, beta[:, d], nu[:, d])
                P, Q = P + 2 * u / beta[:, d], Q + 2 * u * other / beta[:, d]
        best = optimize.minimize(
            lambda p, P, Q, z: (P @ p**2 / 2 - Q @ p - z @ np.log(p)) / P.max(),
            np.ones(3) / 3,
            (P, Q, z[:, i]),
            bounds=[(1e-9, 1)] * 3,
            constraints={"type": "eq", "fun": lambda p: p.sum() - 1},
            tol=1e-14,
        )
        assert_allclose(after[:, i], best.x, atol=2e-5)
    assert_allclose(np.delete(after, pixels, 1), np.delete(before, pixels, 1))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("shape", [(24, 28), (8, 9, 10)])
@pytest.mark.parametrize("prior", ["student", "gaussian"])
def test_published_objective_never_falls_and_is_bounded(phantom, prior, shape):
    X, _ = phantom(shape, blur=3)
    X = np.round(X[np.random.default_rng(0).random(len(X)) < 0.9], 1)
    model = StudentTSVGMM(
        4, prior=prior, algorithm="map_em", tol=0, max_iter=80, random_state=0
    ).fit(X)
    assert len(model.objective_history_) > 30
    assert np.diff(model.objective_history_).min() > -1e-6
    assert model.objective_history_[-1] > model.objective_history_[0]
    assert model.beta_.min() >= 1e-5
    assert model.nu_.min() >= 1
    assert np.isinf(model.nu_).all() == (prior == "gaussian")
    assert_allclose(model.proportions_.sum(axis=1), 1, atol=1e-6)


def test_score_of_fitted_pixels_is_the_mixture_density(fitted):
    model, X, _ = fitted
    sd = np.sqrt(model.covariances_.ravel())
    joint = model.proportions_ * stats.norm.pdf(X[:, 2:], model.means_.ravel(), sd)
    assert_allclose(model.score_samples(X), np.log(joint.sum(axis=1)), atol=1e-9)
    assert_allclose(model.predict_proba(X), joint / joint.sum(axis=1)[:, None])
