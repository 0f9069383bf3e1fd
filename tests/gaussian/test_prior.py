import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.stats import multivariate_normal, multivariate_t

from sklearn_mgmm._gaussian import _prior
from sklearn_mgmm._gaussian._statistics import Statistics

DIAGONAL, SHRUNK, CORRELATED = _prior.FAMILIES["auto"]


def as_groups(parts):
    rows = [np.insert(X, 0, 1, axis=1) for X in parts]
    statistics = np.array([X.T @ X for X in rows])
    counts = statistics[:, 0, 0]
    sums = Statistics(statistics, counts, np.empty((len(parts), 0)))
    return sums.centered(np.zeros(parts[0].shape[1]), np.empty(0, int))


def chain_rule(X, scale, dof):
    """The first row has the flat prior's density, and each other a Student-t one."""
    d, spread = X.shape[1], dof * scale
    total, mean = -multivariate_normal(np.zeros(d)).entropy(), X[0]
    for n, x in enumerate(X[1:], start=1):
        df = dof + n - d
        total += multivariate_t(mean, spread * (n + 1) / (n * df), df).logpdf(x)
        spread = spread + n / (n + 1) * np.outer(x - mean, x - mean)
        mean = mean + (x - mean) / (n + 1)
    return total


@pytest.mark.parametrize("dof", [3.0, 40.0, _prior.TIED])
def test_the_evidence_and_fit_match_scipy(dof):
    rng = np.random.default_rng(0)
    parts = [rng.normal(k, 1 + k, (9 + k, 3)) for k in range(2)]
    scale, groups = np.eye(3) + 0.4, as_groups(parts)
    prior = _prior.Prior(scale, dof, CORRELATED)
    scores, (_, means, covariances, *_) = (
        f(groups, prior) for f in (_prior.score, _prior.estimate)
    )
    evidence = [chain_rule(X, scale, min(dof, 1e7)) for X in parts]
    assert_allclose(scores.evidence, evidence, atol=1e-3)
    for X, fit, *moments in zip(parts, scores.fit, means, covariances, strict=True):
        assert_allclose(fit, multivariate_normal(*moments).logpdf(X).sum(), atol=1e-4)

    by_column = [
        sum(chain_rule(X[:, [j]], np.eye(1), min(dof, 1e7)) for j in range(3))
        for X in parts
    ]
    diagonal = _prior.score(groups, _prior.Prior(np.eye(3), dof, DIAGONAL))
    assert_allclose(diagonal.evidence, by_column, atol=1e-3)


@pytest.mark.parametrize("family", [DIAGONAL, SHRUNK, CORRELATED])
def test_the_scale_converges_to_the_most_evidence(family):
    rng = np.random.default_rng(1)
    groups = as_groups(
        [rng.normal(size=(20, 2)) @ rng.normal(size=(2, 2)) for _ in range(5)]
    )
    prior = _prior.Prior(np.eye(2), 0, family)
    for _ in range(40):
        prior, _ = _prior.choose_dof(groups, prior)
        estimates = _prior.estimate(groups, prior)
        prior = _prior.rescale(groups, prior, estimates)

    def loss(p):
        root = np.array(
            [[np.exp(p[0]), 0], [p[2] * (family is CORRELATED), np.exp(p[1])]]
        )
        return -_prior.score(groups, prior._replace(scale=root @ root.T)).evidence.sum()

    assert _prior.score(groups, prior).evidence.sum() == pytest.approx(
        -minimize(loss, np.zeros(3)).fun, abs=1e-4
    )


def test_the_prior_follows_how_alike_the_groups_are():
    rng = np.random.default_rng(0)

    def learn(maps):
        return _prior.learn(
            as_groups([rng.normal(size=(200, 4)) @ m for m in maps]), "auto"
        )

    same = learn([rng.normal(size=(4, 4))] * 6)
    assert same.family is CORRELATED
    assert same.dof > 1000
    assert learn(rng.normal(size=(6, 4, 4))).dof < 8
    assert learn(rng.lognormal(size=(6, 4, 1)) * np.eye(4)).family is DIAGONAL
