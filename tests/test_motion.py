import numpy as np
import pandas as pd
import pytest
from skimage.data import gravel
from sklearn.decomposition import PCA
from sklearn.exceptions import NotFittedError
from sklearn.mixture import GaussianMixture
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, QuantileTransformer, StandardScaler

from sklearn_mgmm import (
    MGMMTree,
    MixtureSegmenter,
    MotionFeatures,
    StereoFeatures,
    StudentTSVGMM,
    motion,
)
from sklearn_mgmm.datasets import make_moving_layers
from sklearn_mgmm.metrics import rand_index

PAIR, LAYERS, FLOW = make_moving_layers((60, 80), random_state=0)
NOISY = FLOW + np.random.default_rng(0).normal(0, 0.02, FLOW.shape)
SAMPLE = [(PAIR[0], NOISY)]
ROWS = MotionFeatures(flow="precomputed").transform(SAMPLE)


def tree(n_leaves=2):
    return MGMMTree(max_leaf_nodes=n_leaves, random_state=0)


def pipeline(*scalers):
    return make_pipeline(MotionFeatures(flow="precomputed"), *scalers, tree())


def apply_maps(maps, labels):
    y, x = np.indices(labels.shape)
    return np.einsum("yxij,jyx->yxi", maps[labels], [x, y, np.ones_like(x)])


def test_motion_alone_tells_two_layers_apart():
    pair, layers, flow = make_moving_layers(random_state=1)
    X = MotionFeatures().transform([pair])
    model = tree().fit(X)
    leaf_of_layer = np.array([model.labels_[0], 1 - model.labels_[0]])
    assert (model.labels_ == leaf_of_layer[layers].ravel()).mean() > 0.95
    fitted = apply_maps(motion.leaf_motion(model), leaf_of_layer[layers])
    error = np.linalg.norm(fitted - flow, axis=-1)
    assert max(error[layers == k].mean() for k in (0, 1)) < 0.1
    assert rand_index(layers.ravel(), tree().fit_predict(X[:, :-2])) < 0.6


@pytest.mark.parametrize(
    "scalers",
    [[], ["passthrough"], [StandardScaler()], [MinMaxScaler(), StandardScaler()]],
)
@pytest.mark.parametrize("output", ["default", "pandas"])
@pytest.mark.filterwarnings("error")
def test_answers_are_in_pixels_whatever_the_scaler(scalers, output):
    model = pipeline(*scalers).set_output(transform=output).fit(SAMPLE)
    flow = motion.predict_flow(model, SAMPLE)
    np.testing.assert_allclose(flow, FLOW, atol=0.02)
    labels = model.predict(SAMPLE).reshape(LAYERS.shape)
    np.testing.assert_allclose(
        apply_maps(motion.leaf_motion(model), labels), flow, atol=1e-9
    )
    np.testing.assert_array_equal(motion.predict_flow(model, ROWS[::-1]), flow)
    np.testing.assert_allclose(
        motion.predict_next_frame(model, LAYERS.shape),
        motion.predict_next_frame(tree().fit(ROWS), LAYERS.shape),
        atol=1e-3,
    )
    assert (motion.move_model(model).predict(SAMPLE) == labels.ravel()).mean() > 0.95


def test_moved_model_is_the_fit_of_the_moved_rows():
    rows = ROWS[LAYERS.ravel() == 1].copy()
    rows[:, 3:] = rows[:, :2] @ [[0.1, -0.2], [0.3, 0.05]] + [4, -6]
    model = make_pipeline(StandardScaler(), tree(1)).fit(rows)
    before = model[-1].means_.copy()
    moved = motion.move_model(model)
    rows[:, :2] += rows[:, 3:]
    scaled = moved[0].transform(rows)
    np.testing.assert_allclose(moved[-1].means_[0], scaled.mean(axis=0), atol=1e-6)
    np.testing.assert_allclose(moved[-1].covariances_[0], np.cov(scaled.T), atol=0.01)
    np.testing.assert_array_equal(model[-1].means_, before)


def test_next_frame_of_a_moving_ramp():
    y, x = np.indices((100, 120))
    flow = np.broadcast_to([3.0, -2.0], (100, 120, 2))
    rows = MotionFeatures(flow="precomputed").transform([(2.0 * x + y, flow)])
    frame = motion.predict_next_frame(tree(1).fit(rows), x.shape)
    np.testing.assert_allclose(frame, 2 * (x - 3) + (y + 2), atol=0.1)


def test_planes_and_masked_pixels():
    y, x = np.indices((50, 60))
    truth = np.where(x < 30, 0.1 * x + 4, 20 - 0.05 * y)
    truth[-3:] = np.nan
    noise = np.random.default_rng(0).normal(0, 0.02, truth.shape)
    sample = [(gravel()[:50, :60], truth + noise)]
    features = StereoFeatures(disparity="precomputed")
    model = make_pipeline(features, StandardScaler(), tree()).fit(sample)
    planes = sorted(motion.leaf_planes(model).tolist())
    np.testing.assert_allclose(planes, [[0, -0.05, 20], [0.1, 0, 4]], atol=0.02)
    np.testing.assert_allclose(
        motion.predict_disparity(model, sample), truth, atol=0.02
    )
    blended = motion.predict_disparity(model, sample, given="position")
    assert abs(blended - truth)[20, 29] > 1 > abs(blended - truth)[20, 5]
    with pytest.raises(ValueError, match="end with u, v"):
        motion.leaf_motion(model)


@pytest.mark.parametrize("step", [QuantileTransformer(), PCA(4)])
def test_other_steps_are_refused(step):
    with pytest.raises(ValueError, match="invertible affine"):
        motion.leaf_motion(pipeline(step).fit(SAMPLE))


def test_wrong_models_and_rows_are_refused():
    with pytest.raises(NotFittedError):
        motion.leaf_motion(tree())
    with pytest.raises(ValueError, match="GaussianMixture"):
        motion.leaf_motion(GaussianMixture().fit(ROWS))
    with pytest.raises(ValueError, match="begin with x, y"):
        motion.leaf_motion(tree().fit(pd.DataFrame(ROWS, columns=list("yxguv"))))
    model = pipeline().fit(SAMPLE)
    for X, message in [
        (SAMPLE * 2, "one pair"),
        (np.vstack([ROWS, ROWS]), "one pair"),
        (StandardScaler().fit_transform(ROWS), "whole pixels"),
    ]:
        with pytest.raises(ValueError, match=message):
            motion.predict_flow(model, X)


def two_depths(seed):
    texture = gravel()[60 * seed :]
    left, right = (
        texture[:40, :64],
        np.vstack([texture[:20, 2:66], texture[20:40, 8:72]]),
    )
    return (left, right), np.indices(left.shape)[0] // 20


@pytest.mark.parametrize("model", [tree(), StudentTSVGMM(2, random_state=0)])
@pytest.mark.parametrize(
    ("features", "make"),
    [
        (
            MotionFeatures(),
            lambda seed: make_moving_layers((48, 48), random_state=seed),
        ),
        (StereoFeatures(), two_depths),
    ],
)
def test_pairs_work_in_searches_and_segmenters(model, features, make):
    pairs, maps = zip(*(make(seed)[:2] for seed in range(2)), strict=True)
    assert MixtureSegmenter(model, features).fit(pairs).score(pairs, maps) > 0.7
    pipe = make_pipeline(features, StandardScaler(), model)
    name = "max_leaf_nodes" if isinstance(model, MGMMTree) else "n_components"
    grid = {f"{pipe.steps[-1][0]}__{name}": [1, 2]}
    search = GridSearchCV(pipe, grid, cv=2, refit=False, error_score="raise").fit(pairs)
    assert search.best_index_ == 1


def test_reordered_or_masked_rows_are_refused():
    frame = pd.DataFrame(ROWS, columns=["x", "y", "gray", "u", "v"])
    model = tree().fit(frame)
    assert motion.predict_flow(model, frame).shape == FLOW.shape
    with pytest.raises(ValueError, match="fitted on"):
        motion.predict_flow(model, frame[["y", "x", "gray", "v", "u"]])
    with pytest.raises(ValueError, match="masked"):
        motion.predict_flow(model, np.ma.masked_greater(ROWS, 70))


def test_warp_frame_undoes_a_known_affine_motion():
    y, x = np.indices((60, 80))

    def picture(x, y):
        return np.sin(x / 5) + np.cos(y / 4 + x / 9)

    flow = np.dstack([0.05 * x - 3, np.full(x.shape, 1.5) + 0.01 * y])
    frame = np.ma.masked_array(picture(x, y), (abs(x - 40) < 3) & (abs(y - 30) < 3))
    features = MotionFeatures(flow="precomputed")
    model = make_pipeline(features, MGMMTree(n_components=1)).fit([(frame, flow)])
    warped = motion.warp_frame(model, [(frame, flow)])
    errors = abs(warped - picture((x + 3) / 1.05, (y - 1.5) / 1.01))[5:-5, 5:-5]
    assert np.nanquantile(errors, 0.98) < 0.01
    assert np.isnan(warped[32, 39])
    rows = features.transform([(frame, flow)])
    np.testing.assert_allclose(motion.warp_frame(model, rows), warped, atol=1e-5)


@pytest.mark.parametrize("step", [10, -7])
def test_warp_frame_moves_an_object_over_a_still_background(step):
    flow = np.zeros((100, 120, 2))
    flow[30:60, 30:60, 0] = step
    is_object = flow[..., 0] != 0
    pair = 0.3 * gravel()[:100, :120] + 150 * is_object, flow
    tree = MGMMTree(max_leaf_nodes=2, random_state=0)
    model = make_pipeline(MotionFeatures(flow="precomputed"), tree).fit([pair])
    moved = motion.warp_frame(model, [pair]) > 110
    assert (moved == np.roll(is_object, step, axis=1)).all()
