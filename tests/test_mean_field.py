"""The one mean field, against its formula."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import logsumexp, softmax

from sklearn_mgmm._gaussian._mean_field import mean_field


@pytest.mark.parametrize("damping", [0, 0.25])
@pytest.mark.parametrize("prior_shape", [(), (3, 1), (3, 50_000)])
def test_the_steps_follow_the_formula(prior_shape, damping):
    rng = np.random.default_rng(0)
    own = rng.normal(size=(3, 50_000))  # more than one block
    log_prior = rng.normal(size=prior_shape)
    expected = softmax(own, axis=0)

    def average(z):
        return (np.roll(z, 1, axis=1) + np.roll(z, -1, axis=1)) / 2

    energies = np.empty(own.shape[1])
    options = {"damping": damping, "energies": energies, "n_jobs": 2}
    z = mean_field(own, average, 2.0, log_prior, 3, start=expected.copy(), **options)
    for _ in range(3):
        pull = 2 * average(expected)
        logits = own + log_prior + pull
        energy = logsumexp(logits, axis=0) - (pull * expected).sum(axis=0) / 2
        expected = damping * expected + (1 - damping) * softmax(logits, axis=0)
    assert_allclose(z, expected)
    assert_allclose(energies, energy, atol=1e-12)
