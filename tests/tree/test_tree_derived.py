import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from skimage import data

from sklearn_mgmm import MGMMTree

IMAGE = data.camera()[::8, ::8]
X = np.column_stack([*np.indices(IMAGE.shape).reshape(2, -1)[::-1], IMAGE.ravel()])
FRAME = pd.DataFrame(X, columns=["x", "y", "grey"])


@pytest.fixture(scope="module")
def model():
    return MGMMTree(backoff=0, random_state=0).fit(X)


def test_ancestors_are_the_moments_of_their_leaves(model):
    tree = model.tree_
    below = np.zeros((len(tree.parent), model.n_components_))
    for label, node in enumerate(tree.leaves):
        while node != -1:
            below[node, label], node = model.weights_[label], tree.parent[node]
    assert_allclose(below.sum(axis=1), tree.weight)
    shares = below / tree.weight[:, None]
    assert_allclose(shares @ model.means_, tree.mean)
    gaps = model.means_ - tree.mean[:, None]
    scatter = model.covariances_ + gaps[..., None] * gaps[..., None, :]
    assert_allclose(
        np.einsum("nk,nkij->nij", shares, scatter), tree.covariance, atol=1e-6
    )
    assert_allclose(tree.mean[0], X.mean(axis=0))
    assert_array_equal(tree.depth[1:], tree.depth[tree.parent[1:]] + 1)


@pytest.mark.parametrize(
    "limit",
    [{"max_depth": 0}, {"max_depth": 3}, {"max_leaf_nodes": 11}, {"split_penalty": 4}],
)
def test_a_cut_is_the_tree_that_the_limit_would_grow(limit):
    cut = MGMMTree(refine=False, random_state=0).fit(X).cut(**limit)
    grown = MGMMTree(refine=False, random_state=0, **limit).fit(X)
    assert cut.get_params() == grown.get_params()
    assert_allclose(np.sort(cut.weights_), np.sort(grown.weights_))
    assert_allclose(cut.score_samples(X), grown.score_samples(X))


def test_cuts_coarsen_without_touching_the_model(model):
    scores = [model.cut(max_leaf_nodes=k).score(X) for k in (1, 4, 16, 10_000)]
    assert (np.diff(scores) > 0).all()
    assert scores[-1] == model.score(X) == model.cut().score(X)
    with pytest.raises(ValueError, match="split_penalty"):
        model.cut(split_penalty=0.5)


def test_the_marginal_and_regression_match_integration(model):
    grey = np.arange(-300, 600, 0.1)
    joint = np.exp(model.score_samples(np.insert(grey[:, None], 0, [[20.5], [31]], 1)))
    marginal = np.exp(model.marginal([1, 0]).score([[31, 20.5]]))
    assert marginal == pytest.approx(0.1 * joint.sum())
    assert_allclose(
        model.regress([[20.5, 31]], [0, 1], [2]), grey @ joint / joint.sum()
    )


def test_regression_given_the_row_uses_its_leaf(model):
    k = model.labels_[777]
    mean, covariance = model.means_[k], model.covariances_[k]
    slope = np.linalg.solve(covariance[:2, :2], covariance[:2, 2])
    assert_allclose(model.regression([0, 1], [2])[0][k, 0], slope)
    prediction = model.regress(X, [0, 1], [2], given="row")
    assert_allclose(prediction[777], mean[2] + slope @ (X[777, :2] - mean[:2]))


def test_columns_can_be_named(model):
    named = MGMMTree(random_state=0).fit(FRAME)
    expected = model.regress(X, [0, 1], [2])
    assert_allclose(named.regress(FRAME, ["x", "y"], "grey"), expected)
    assert_allclose(named.regress(FRAME[["y", "x"]], ["y", "x"], "grey"), expected)
    assert list(named.marginal(["grey"]).feature_names_in_) == ["grey"]
    with pytest.raises(ValueError, match="'hue'"):
        named.marginal(["hue"])
    with pytest.raises(ValueError, match="overlap"):
        named.regression(["x"], [0])


def test_an_affine_map_moves_the_density(model):
    matrix, offset = np.array([[1, 2, 0], [0, 3, 0], [0.5, 0, -1]]), [5, -2, 1]
    moved = model.affine(matrix, offset)
    assert_allclose(
        moved.score_samples(X @ matrix.T + offset), model.score_samples(X) - np.log(3)
    )
    assert_allclose(
        model.affine([[0, 0, 1]]).covariances_, model.marginal([2]).covariances_
    )


def test_each_leaf_can_have_its_own_map(model):
    scales = np.arange(1.0, model.n_components_ + 1)[:, None, None]
    moved = model.affine(scales * np.eye(3), -scales[:, 0] * model.means_ + 1)
    assert_allclose(moved.means_, 1)
    assert_allclose(moved.covariances_, scales**2 * model.covariances_)


@pytest.mark.parametrize(
    ("matrix", "message"), [(np.eye(2), "shape"), (np.ones((2, 3)), "dependent")]
)
def test_bad_maps_are_refused(model, matrix, message):
    with pytest.raises(ValueError, match=message):
        model.affine(matrix)


def test_the_text_has_a_line_for_each_node(model):
    lines = model.export_text(feature_names=["x", "y", "grey"]).splitlines()
    assert len(lines) == 2 * model.n_components_ - 1
    assert lines[0].startswith("100.0% at x=31.5, y=31.5, grey=")
    assert len(model.export_text(max_depth=1).splitlines()) == 3


@pytest.mark.parametrize("name", ["max_depth", "digits"])
def test_the_text_refuses_negative_options(model, name):
    with pytest.raises(ValueError, match=name):
        model.export_text(**{name: -1})


def test_a_cut_keeps_the_tighter_limits_as_its_parameters(model):
    cut = model.cut(max_depth=2, max_leaf_nodes=3).cut(max_depth=9, max_leaf_nodes=2)
    assert (cut.max_depth, cut.max_leaf_nodes) == (2, 2)


def test_an_affine_map_carries_the_measurement_variance(model):
    x, y, grey = model.measurement_variance_
    moved = model.affine([[1, -2, 0], [0, 0, -3]])
    assert_allclose(moved.measurement_variance_, [x + 4 * y, 9 * grey])


def test_a_split_gains_what_its_two_children_add_to_the_likelihood():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(4000, 2)) * np.tile([[1], [3]], (2000, 1))
    two = MGMMTree(random_state=0).fit(rows)
    gain = len(rows) * (two.score(rows) - two.cut(max_depth=0).score(rows))
    assert two.tree_.gain[0] == pytest.approx(gain, rel=0.2)
    ratio = two.tree_.gain[0] / two.tree_.cost[0]
    sizes = [two.cut(split_penalty=ratio * f).n_components_ for f in (0.9, 1.1)]
    assert sizes == [2, 1]


@pytest.mark.parametrize("depth", [2, 3, 5])
def test_a_refined_tree_keeps_to_its_depth(depth):
    # Each cluster is further out than the last, so the natural tree is a chain.
    rows = np.random.default_rng(0).normal(3.0 ** np.arange(2, 10).repeat(50))[:, None]
    model = MGMMTree(max_depth=depth, random_state=0).fit(rows)
    assert model.tree_.depth.max() == depth
    assert model.n_components_ == min(2**depth, 8)


def test_the_standard_deviation_of_a_regression_matches_integration(model):
    grey = np.arange(-300, 600, 0.1)
    joint = np.exp(model.score_samples(np.insert(grey[:, None], 0, [[20.5], [31]], 1)))
    mean, std = model.regress([[20.5, 31]], [0, 1], [2], return_std=True)
    assert_allclose(std**2, (grey - mean[0]) ** 2 @ joint / joint.sum())
    k = model.labels_[777]
    _, own = model.regress(X[777:778], [0, 1], [2], given="row", return_std=True)
    assert_allclose(own**2, 1 / model.precisions_[k, 2, 2])
