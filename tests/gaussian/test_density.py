import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import entr, logsumexp, softmax
from scipy.stats import multivariate_normal

from sklearn_mgmm._gaussian import _density
from sklearn_mgmm._gaussian._expectation import e_step, unmarked
from sklearn_mgmm._gaussian._moments import Gaussians, from_statistics, pool
from sklearn_mgmm._simd import exp_negative, log1p_unit


def make_case(n_features, spread, n_components=9, n_rows=2500):
    """Rows come grouped by component, so that far components are skipped."""
    rng = np.random.default_rng(n_features)
    roots = rng.normal(size=(n_components, n_features, n_features))
    mixture = Gaussians(
        rng.dirichlet(np.full(n_components, 5.0)),
        spread * rng.normal(size=(n_components, n_features)),
        roots @ roots.transpose(0, 2, 1) + 0.3 * np.eye(n_features),
    )
    X = mixture.draw(np.sort(rng.integers(n_components, size=n_rows)), rng)
    joint = [
        np.log(w) + multivariate_normal(m, c).logpdf(X)
        for w, m, c in zip(*mixture, strict=True)
    ]
    return X, mixture, np.transpose(joint)


def factors(mixture):
    return _density.factorize(_density.Whitened.of(mixture))


def outer_sums(X, weights):
    rows = np.column_stack([np.ones(len(X)), X])
    return np.einsum("nk,ni,nj->kij", weights, rows, rows)


cases = pytest.mark.parametrize(
    ("n_features", "spread"), [(1, 30), (2, 1), (2, 30), (3, 8), (4, 1), (5, 8), (9, 3)]
)


@cases
def test_labels_and_densities_match_scipy(n_features, spread):
    X, mixture, joint = make_case(n_features, spread)
    density, proba = _density.posterior(X, factors(mixture), 2, proba=True)
    assert_allclose(density, logsumexp(joint, axis=1), atol=1e-10)
    assert_allclose(proba, softmax(joint, axis=1), atol=1e-11)
    assert_array_equal(_density.classify(X, factors(mixture), 2), joint.argmax(axis=1))
    order = np.random.default_rng(0).permutation(len(X))
    assert_array_equal(
        _density.classify(X, factors(mixture), 2, None, order), joint.argmax(1)
    )


@cases
def test_dense_passes_match_numpy(n_features, spread):
    X, mixture, joint = make_case(n_features, spread)
    table = np.empty(joint.T.shape, np.float32)
    _density.log_densities(X, mixture, table, 2)
    assert_allclose(table.T, joint - np.log(mixture.weights), rtol=1e-6, atol=1e-6)
    proba = softmax(joint, axis=1).astype(np.float32)
    sums = _density.weighted_statistics(X, proba.T, 2)
    assert_allclose(sums, outer_sums(X, proba), rtol=1e-9, atol=1e-9)


def test_e_step_matches_numpy():
    X, mixture, joint = make_case(3, 1)
    weights, noise = np.random.default_rng(0).random(len(X)), np.array([0.1, 0.0, 0.3])
    joint -= 0.5 * np.einsum("kii,i->k", np.linalg.inv(mixture.covariances), noise)
    joint[joint < joint.max(axis=1, keepdims=True) - 9] = -np.inf
    proba = softmax(joint, axis=1)
    partner = np.roll(np.arange(9), 1)
    prepared = _density.factorize(_density.Whitened.of(mixture), np.zeros(3), noise)
    floors = np.full(len(X), -1e9)
    step = e_step(X, weights, floors, prepared, partners=partner[:, None], n_jobs=2)

    assert_allclose(step.log_likelihood, weights @ logsumexp(joint, axis=1), rtol=1e-6)
    sums = outer_sums(X, proba * weights[:, None])
    assert_allclose(step.statistics.moments, sums, atol=0.02)
    assert_allclose(step.statistics.squares, weights**2 @ proba, rtol=1e-3)
    other = proba[:, partner]
    entropy = weights @ (entr(proba) + entr(other) - entr(proba + other))
    assert_allclose(step.entropies[:, 0], entropy, atol=0.05)
    falls = -np.log(np.maximum(1 - proba, 1e-200))
    assert_allclose(step.losses, weights @ (falls - proba), rtol=1e-3)


def test_a_pass_over_near_components_agrees_with_a_full_one():
    X, mixture, _ = make_case(3, 8)
    prepared = _density.factorize(_density.Whitened.of(mixture), np.zeros(3))
    near = unmarked(len(X), 9)
    arguments = X, np.ones(len(X)), np.full(len(X), -1e9), prepared
    full, truncated = (
        e_step(*arguments, partners=np.empty((9, 0), int), near=near) for _ in range(2)
    )
    assert near.mean() < 0.5
    assert_allclose(truncated.log_likelihood, full.log_likelihood, atol=0.2)
    assert_allclose(truncated.statistics.weights, full.statistics.weights, atol=0.1)


def test_a_tie_goes_to_the_first_component():
    twins = Gaussians(np.full(2, 0.5), np.array([[-1.0], [1.0]]), np.ones((2, 1, 1)))
    X = np.repeat([[50.0], [0.0]], 128, axis=0)
    assert_array_equal(_density.classify(X, factors(twins), 1), np.repeat([1, 0], 128))


def test_absurd_rows_get_finite_answers():
    _, mixture, _ = make_case(2, 1)
    X = np.array([[1e308, -1e308], [0.0, 0.0]])
    density, proba = _density.posterior(X, factors(mixture), 1, proba=True)
    assert np.isfinite(density).all()
    assert_allclose(proba.sum(axis=1), 1)


def test_pooling_gives_the_moments_of_the_union():
    rng = np.random.default_rng(0)
    X = np.vstack([rng.normal(size=(30, 3)), 3 * rng.normal(size=(70, 3)) + 5])
    parts = from_statistics(outer_sums(X, np.eye(2)[np.repeat([0, 1], [30, 70])]), 0.25)
    whole = pool(parts.take([0]), parts.take([1]))
    assert_allclose(parts.weights, [0.3, 0.7])
    assert_allclose(whole.means[0], X.mean(axis=0))
    assert_allclose(whole.covariances[0], np.cov(X.T, bias=True) + 0.25 * np.eye(3))


def test_polynomials_match_the_c_library():
    x = np.linspace(0, 1, 101)
    assert_allclose([exp_negative(-35 * v) for v in x], np.exp(-35 * x), rtol=1e-12)
    assert_allclose([log1p_unit(v) for v in x], np.log1p(x), rtol=1e-10)
    assert exp_negative(-1e300) == 0


def test_statistics_by_label_match_numpy():
    rng = np.random.default_rng(0)
    X, labels, weights = (
        rng.normal(size=(20_000, 3)),
        rng.integers(4, size=20_000),
        rng.random(20_000),
    )
    padded = np.column_stack([np.ones(len(X)), X])
    expected = [(padded.T * weights * (labels == k)) @ padded for k in range(4)]
    assert_allclose(_density.statistics_by_label(X, labels, weights), expected)
