import numpy as np
import pytest

from sklearn_mgmm import StudentTSVGMM
from sklearn_mgmm.datasets import make_phantom


@pytest.fixture(scope="session")
def phantom():
    """Make the rows and true labels of a small phantom."""

    def make(shape=(48, 56), n_classes=3, *, seed=0, maker=make_phantom, **options):
        options = {"blur": 5, "noise": 0.4, **options}
        image, truth = maker(shape, n_classes, random_state=seed, **options)
        positions = [along.ravel() for along in np.indices(shape)[::-1]]
        return np.column_stack([*positions, image.ravel()]), truth.ravel()

    return make


@pytest.fixture(scope="session")
def fitted(phantom):
    """A model of the default phantom, with its rows and true labels."""
    X, truth = phantom()
    return StudentTSVGMM(3, random_state=0).fit(X), X, truth
