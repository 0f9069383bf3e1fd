import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import betaln
from scipy.stats import invwishart, kstest, multivariate_normal, multivariate_t

from sklearn_mgmm._runtime import readonly
from sklearn_mgmm.tree import _variates
from sklearn_mgmm.tree._criteria import score_splits
from sklearn_mgmm.tree._gibbs import NodeModel, _class_form, find_split


def sums_of(X):
    rows = np.column_stack([np.ones(len(X)), X])
    return rows.T @ rows


def update(prior, X):
    """Wilson's eq. 34 and 35."""
    A, d, a, c = prior
    N, gap = len(X), X.mean(axis=0) - a
    A = A + N * np.cov(X.T, bias=True) + c * N / (c + N) * np.outer(gap, gap)
    return A, d + N, a + N * gap / (c + N), c + N


def log_niw(parameters, mean, covariance):
    A, d, a, c = parameters
    return invwishart(d, A).logpdf(covariance) + multivariate_normal(
        a, covariance / c
    ).logpdf(mean)


def log_evidence(prior, X):
    """The chain rule over Student-t predictive densities."""
    total = 0.0
    for x in X:
        A, d, a, c = prior
        dof = d - len(a) + 1
        total += multivariate_t(a, A * (c + 1) / (c * dof), dof).logpdf(x)
        prior = (
            A + c / (c + 1) * np.outer(x - a, x - a),
            d + 1,
            (c * a + x) / (c + 1),
            c + 1,
        )
    return total


@pytest.mark.parametrize("n", [2, 3, 5])
def test_criteria_match_scipy(n):
    rng = np.random.default_rng(n)
    parts = [rng.normal(size=(25, n)), 2 * rng.normal(size=(40, n)) + 3]
    X = np.vstack(parts)
    prior = np.cov(X.T, bias=True), n + 2, X.mean(axis=0), 1
    fits, costs = [], []
    for rows in [X, *parts]:
        A, d, a, _ = posterior = update(prior, rows)
        fits.append(multivariate_normal(a, A / d).logpdf(rows).sum())
        costs.append(log_niw(posterior, a, A / d) - log_niw(prior, a, A / d))
    gain = fits[1] + fits[2] - fits[0] + 25 * np.log(25 / 65) + 40 * np.log(40 / 65)
    factor = sum(log_evidence(prior, rows) for rows in parts) - log_evidence(prior, X)

    pairs = np.array([[sums_of(rows) for rows in parts]])

    def score(criterion):
        return np.ravel(
            score_splits(pairs, np.array([7.0]), np.zeros((1, n)), criterion)
        )

    assert_allclose(score("mic"), [gain + 7, costs[1] + costs[2]])
    assert_allclose(score("aic"), [gain + 7, 1 + n + n * (n + 1) / 2])
    assert_allclose(score("bayes_factor"), [gain, gain - factor - betaln(26, 41)])


@np.errstate(over="ignore")  # The generator wraps around.
def test_the_sampler_draws_from_the_posterior():
    rng = np.random.default_rng(0)
    X, node = (
        rng.normal(size=(6, 2)) @ [[1, 0.8], [0, 0.5]] + 2,
        rng.normal(size=(50, 2)),
    )
    A, d, a, c = update((np.cov(node.T, bias=True), 4, node.mean(axis=0), 1), X)
    state = np.ones(1, np.uint64)
    model = NodeModel(
        sums_of(node) / 50, np.zeros(3), np.zeros((3, 3)), np.zeros(3), state
    )
    precisions, means, form = [], [], np.zeros((3, 3))
    for _ in range(6000):
        _class_form(sums_of(X), model, True, form)
        precisions.append(-(form + form.T)[1:, 1:])
        means.append(np.linalg.solve(precisions[-1], form[1:, 0]))
    assert_allclose(np.mean(precisions, axis=0), d * np.linalg.inv(A), rtol=0.04)
    assert_allclose(np.mean(means, axis=0), a, atol=0.02)
    assert_allclose(np.cov(np.transpose(means)), A / (d - 3) / c, rtol=0.1)


@pytest.mark.parametrize(
    ("draw", "arguments", "name"),
    [
        (_variates.uniform, (), "uniform"),
        (_variates.normal, (), "norm"),
        (_variates.gamma, (1.0,), "gamma"),
        (_variates.gamma, (40.5,), "gamma"),
    ],
)
@np.errstate(over="ignore")
def test_the_variates_have_their_distributions(draw, arguments, name):
    state = np.ones(1, np.uint64)
    values = np.array([draw(state, *arguments) for _ in range(5000)])
    assert kstest(values, name, arguments).pvalue > 0.01
    assert abs(np.corrcoef(values[1:], values[:-1])[0, 1]) < 0.04


def test_a_split_shares_out_all_the_weight():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 2)) + np.repeat([[0, 0], [4, 0]], [1000, 2000], axis=0)
    weights = rng.integers(1, 4, len(X)).astype(float)
    pair, entropy, first = find_split(
        readonly(X),
        np.arange(3000),
        weights,
        np.zeros(3),
        4,
        16,
        True,
        2**62 + 12345,
    )
    assert_allclose(
        pair.sum(axis=0), np.tril(sums_of(X.repeat(weights.astype(int), 0)))
    )
    assert_allclose(np.sort(pair[:, 1, 0] / pair[:, 0, 0]), [0, 4], atol=0.1)
    assert_allclose(first.sum(), pair[0, 0, 0], rtol=0.01)
    assert ((first >= 0) & (first <= weights)).all()
    share = 1 / (1 + 0.5 * np.exp(8 - 4 * X[:, 0]))
    truth = -weights @ (share * np.log(share) + (1 - share) * np.log1p(-share))
    assert entropy == pytest.approx(truth, rel=0.4)
