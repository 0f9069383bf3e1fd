import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, RobustScaler, StandardScaler

from sklearn_mgmm import MGMMTree
from sklearn_mgmm._pipeline import unwrap

ROWS = np.random.default_rng(0).normal(size=(200, 2)) * [3, 0.7]


@pytest.mark.parametrize("scaler", [StandardScaler(), MinMaxScaler(), RobustScaler()])
@pytest.mark.parametrize("offset", [0, 1e8, -1e12])
def test_a_far_offset_is_kept(scaler, offset):
    rows = ROWS + offset
    tree = unwrap(make_pipeline(scaler, MGMMTree(max_leaf_nodes=1)).fit(rows)).tree
    assert_allclose(tree.means_[0] - offset, ROWS.mean(axis=0), atol=0.01)
    assert_allclose(np.diag(tree.covariances_[0]), ROWS.var(axis=0), rtol=0.05)


@pytest.mark.parametrize("offset", [0, 1e4])
def test_a_scaler_that_clips_is_not_affine(offset):
    model = make_pipeline(MinMaxScaler(clip=True), MGMMTree()).fit(ROWS + offset)
    with pytest.raises(ValueError, match="affine"):
        unwrap(model)
