"""Each step against an oracle that is written straight from the formulas."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

from sklearn_mgmm import StudentTSVGMM
from sklearn_mgmm._gaussian._moments import Gaussians
from sklearn_mgmm._grid import read_lattice
from sklearn_mgmm.spatial import _em, _kernels, _votes
from sklearn_mgmm.spatial._graph import blur, build_graph

N_CLASSES = 3


def scene(shape, share=0.8):
    """Positions with holes, their graph, their edges by axis, and proportions."""
    rng = np.random.default_rng(0)
    positions = np.argwhere(rng.random(shape) < share)[:, ::-1]
    lattice = read_lattice(positions, np.arange(len(shape)))
    steps = positions[None] - positions[:, None]
    edges = [np.argwhere((steps == unit).all(axis=2)) for unit in np.eye(len(shape))]
    proportions = rng.dirichlet([3] * N_CLASSES, len(positions)).T.astype("f4", "C")
    return positions, build_graph(lattice.cells, lattice.strides), edges, proportions


def some_prior(n_axes, student=True):
    rng, shape = np.random.default_rng(1), (N_CLASSES, n_axes)
    nu = rng.uniform(2, 6, shape) if student else np.full(shape, np.inf)
    return _em.Prior(rng.uniform(0.002, 0.05, shape), nu)


def differences(proportions, edges):
    for d, pairs in enumerate(edges):
        for k, row in enumerate(proportions.astype(float)):
            yield (k, d), row[pairs[:, 0]] - row[pairs[:, 1]]


def log_prior(proportions, edges, prior):
    return sum(
        2 * stats.t.logpdf(delta, prior.nu[at], scale=np.sqrt(prior.beta[at])).sum()
        for at, delta in differences(proportions, edges)
    )


@pytest.mark.parametrize("shape", [(30,), (9, 11), (4, 5, 6)])
def test_blur_weighs_other_pixels_by_distance(shape):
    positions, graph, _, values = scene(shape, share=1)
    weights = np.exp(-np.abs(positions[None] - positions[:, None]).sum(axis=2) / 1.5)
    np.fill_diagonal(weights, 0)
    out = np.empty_like(values)
    blur(values, graph, 1.5, out, 1)
    assert_allclose(out, values @ weights, rtol=1e-5)


def test_blur_crosses_small_holes_but_not_images():
    positions = np.array([0, 1, 4, 5, 20, 0, 1, 2, 3, 4])[:, None]
    lattice = read_lattice(positions, np.array([0]))
    values = np.eye(1, 10, 1, dtype=np.float32)
    blur(values, build_graph(lattice.cells, lattice.strides), 1.0, values, 1)
    assert_allclose(values[0], [*np.exp([-1, -np.inf, -3, -4]), *[0] * 6], atol=1e-6)


@pytest.mark.parametrize("student", [True, False])
@pytest.mark.parametrize("shape", [(15, 17), (4, 5, 6)])
def test_objective_is_likelihood_plus_prior(shape, student):
    positions, graph, edges, proportions = scene(shape)
    Z, noise = np.random.default_rng(2).normal(size=(len(positions), 1)), 0.01
    means, variances = np.array([-1.0, 0.0, 2.0]), np.array([0.5, 1.0, 2.0])
    classes = Gaussians(np.ones(3) / 3, means[:, None], variances[:, None, None])
    prior = some_prior(len(shape), student)
    densities = stats.norm.pdf(Z, means, np.sqrt(variances))
    densities *= np.exp(-noise / variances / 2)
    expected = np.log((proportions.T * densities).sum(axis=1)).sum()
    expected += log_prior(proportions, edges, prior)
    arguments = classes, np.array([noise]), prior, _em.Stopping(0, 1), 1
    solution = _em.map_em(Z, graph, proportions, *arguments, learn=True)
    assert solution.history[0] == pytest.approx(expected / len(Z), abs=1e-5)


def test_prior_step_follows_the_formulas():
    _, graph, edges, proportions = scene((15, 17))
    prior, (neighbours, n_edges) = some_prior(2), _em._edges(graph)
    sums = _em.edge_sums(proportions, neighbours[1::2], prior, 1)
    new = _em.update_prior(sums, n_edges, prior)
    for at, delta in differences(proportions, edges):
        beta, nu = prior.beta[at], prior.nu[at]
        u = (nu + 1) / (nu + delta**2 / beta)
        log_u = special.digamma((nu + 1) / 2) - np.log((nu + delta**2 / beta) / 2)
        assert_allclose(_em.edge_weights(delta, beta, nu), u)
        assert new.beta[at] == pytest.approx(np.mean(u * delta**2), rel=1e-5)
        half = new.nu[at] / 2
        residual = np.log(half) - special.digamma(half) + 1 + np.mean(log_u - u)
        assert residual == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize("tightness", [1, 1e-3])
@pytest.mark.parametrize("student", [True, False])
def test_proportions_step_is_the_constrained_maximum(student, tightness):
    _, graph, edges, before = scene((6, 7))
    beta, nu = some_prior(2, student)
    beta *= tightness
    z = np.random.default_rng(3).dirichlet([0.3] * 3, before.shape[1]).T
    pixels = np.flatnonzero(graph.black & (graph.gaps == 1).any(axis=0))
    after, neighbours = before.copy(), _em._edges(graph)[0]
    _kernels.update_proportions(
        after, z.astype("f4", "C"), pixels.astype(np.uint32), neighbours, beta, 1 / nu
    )
    for i in pixels:
        P, Q = np.zeros(3), np.zeros(3)
        for d, pairs in enumerate(edges):
            for pair in pairs[(pairs == i).any(axis=1)]:
                other = before[:, pair.sum() - i].astype(float)
                u = _em.edge_weights(before[:, i] - other, beta[:, d], nu[:, d])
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


def test_gradient_of_the_hidden_loss():
    rng = np.random.default_rng(0)
    theta, data = rng.normal(size=3), (rng.random((3, 4, 50)), rng.random((4, 50)))
    numeric = optimize.approx_fprime(theta, lambda t: _votes.hidden_loss(t, *data)[0])
    assert_allclose(_votes.hidden_loss(theta, *data)[1], numeric, atol=1e-4)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("shape", [(24, 28), (8, 9, 10)])
@pytest.mark.parametrize("init_params", ["sharp", "kmeans"])
@pytest.mark.parametrize("prior", ["student", "gaussian"])
def test_objective_never_falls_and_is_bounded(phantom, prior, init_params, shape):
    X, _ = phantom(shape, blur=3)
    X = np.round(X[np.random.default_rng(0).random(len(X)) < 0.9], 1)
    model = StudentTSVGMM(
        4, prior=prior, init_params=init_params, tol=0, max_iter=80, random_state=0
    ).fit(X)
    assert len(model.objective_history_) == 81
    assert np.diff(model.objective_history_).min() > -1e-6
    assert model.objective_history_[-1] > model.objective_history_[0]
    assert model.beta_.min() >= _em.MIN_BETA
    assert model.nu_.min() >= _em.MIN_NU
    assert np.isinf(model.nu_).all() == (prior == "gaussian")
    assert_allclose(model.proportions_.sum(axis=1), 1, atol=1e-6)


def test_score_of_fitted_pixels_is_the_mixture_density(fitted):
    model, X, _ = fitted
    sd = np.sqrt(model.covariances_.ravel())
    joint = model.proportions_ * stats.norm.pdf(X[:, 2:], model.means_.ravel(), sd)
    assert_allclose(model.score_samples(X), np.log(joint.sum(axis=1)), atol=1e-9)
    assert_allclose(model.predict_proba(X), joint / joint.sum(axis=1)[:, None])
