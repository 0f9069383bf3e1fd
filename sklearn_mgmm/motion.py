"""Affine motions and planes of depth, from the leaves of a fitted tree.

Each function takes an :class:`~sklearn_mgmm.MGMMTree` fitted on the rows of
:class:`~sklearn_mgmm.MotionFeatures` or :class:`~sklearn_mgmm.StereoFeatures`, or a
``Pipeline`` that ends in one. Answers are in pixels, whatever scalers lie between.
"""

import copy
from typing import Any

import numpy as np
from scipy import ndimage
from sklearn.pipeline import Pipeline

from sklearn_mgmm._image._arrays import split_image
from sklearn_mgmm._image._filters import fill_invalid
from sklearn_mgmm._pipeline import Unwrapped, unwrap
from sklearn_mgmm._runtime import Array
from sklearn_mgmm.io import MAX_PIXELS
from sklearn_mgmm.tree import MGMMTree

__all__ = [
    "leaf_motion",
    "leaf_planes",
    "move_model",
    "predict_disparity",
    "predict_flow",
    "predict_next_frame",
    "warp_frame",
]

_POSITION = [0, 1]
_FLOW = ["u", "v"]
_DISPARITY = ["disparity"]


def leaf_motion(model: MGMMTree | Pipeline) -> Array:
    """Give the affine motion of each leaf: its regression of flow on position.

    Parameters
    ----------
    model : MGMMTree or Pipeline
        Fitted on columns that begin with ``x``, ``y`` and end with ``u``, ``v``.

    Returns
    -------
    motion : ndarray of shape (n_leaves, 2, 3)
        In leaf ``k``, the pixel at ``(x, y)`` moves by ``motion[k] @ [x, y, 1]``.

    Examples
    --------
    >>> from sklearn.pipeline import make_pipeline
    >>> from sklearn_mgmm import MGMMTree, MotionFeatures
    >>> from sklearn_mgmm.datasets import make_moving_layers
    >>> from sklearn_mgmm.motion import leaf_motion
    >>> pair, _, _ = make_moving_layers((64, 64), random_state=0)
    >>> model = make_pipeline(MotionFeatures(), MGMMTree(max_leaf_nodes=2)).fit([pair])
    >>> leaf_motion(model).shape
    (2, 2, 3)
    """
    return _leaf_maps(_unwrap(model, _FLOW).tree, _FLOW)


def leaf_planes(model: MGMMTree | Pipeline) -> Array:
    """Give the plane of each leaf: its regression of disparity on position.

    Parameters
    ----------
    model : MGMMTree or Pipeline
        Fitted on columns that begin with ``x``, ``y`` and end with ``disparity``.

    Returns
    -------
    planes : ndarray of shape (n_leaves, 3)
        In leaf ``k``, the disparity at ``(x, y)`` is ``planes[k] @ [x, y, 1]``.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_mgmm import MGMMTree
    >>> from sklearn_mgmm.motion import leaf_planes
    >>> x, y = np.indices((200, 200)).reshape(2, -1)
    >>> tree = MGMMTree(max_leaf_nodes=1).fit(np.c_[x, y, 0.1 * x + 0.2 * y + 5])
    >>> leaf_planes(tree).round(1).tolist()
    [[0.1, 0.2, 5.0]]
    """
    return _leaf_maps(_unwrap(model, _DISPARITY).tree, _DISPARITY)[:, 0]


def predict_flow(model: MGMMTree | Pipeline, X: Any, *, given: str = "row") -> Array:
    """Give the piecewise-affine flow of one pair of frames, as an image.

    Parameters
    ----------
    model : MGMMTree or Pipeline
        Fitted on columns that begin with ``x``, ``y`` and end with ``u``, ``v``.
    X : list of one pair, or array-like of shape (n_pixels, n_columns)
        What ``model.predict`` takes. Rows save measuring the flow a second time.
    given : {"row", "position"}, default="row"
        ``"row"`` gives each pixel the motion of its most probable leaf, so edges
        stay sharp. ``"position"`` blends the leaves by position alone.

    Returns
    -------
    flow : ndarray of shape (height, width, 2)
        ``(u, v)``, and NaN where a pixel has no row. From rows, the image ends at
        the greatest ``x`` and ``y``.

    Examples
    --------
    >>> from sklearn_mgmm import MGMMTree, MotionFeatures
    >>> from sklearn_mgmm.datasets import make_moving_layers
    >>> from sklearn_mgmm.motion import predict_flow
    >>> pair, _, _ = make_moving_layers((48, 64), random_state=0)
    >>> X = MotionFeatures().fit_transform([pair])
    >>> predict_flow(MGMMTree(max_leaf_nodes=8).fit(X), X).shape
    (48, 64, 2)
    """
    return _predict_field(model, X, _FLOW, given)


def predict_disparity(
    model: MGMMTree | Pipeline, X: Any, *, given: str = "row"
) -> Array:
    """Give the piecewise-planar disparity of one stereo pair, as an image.

    Parameters
    ----------
    model : MGMMTree or Pipeline
        Fitted on columns that begin with ``x``, ``y`` and end with ``disparity``.
    X : list of one pair, or array-like of shape (n_pixels, n_columns)
        What ``model.predict`` takes. Rows save matching the pair a second time.
    given : {"row", "position"}, default="row"
        ``"row"`` gives each pixel the plane of its most probable leaf, so edges
        stay sharp. ``"position"`` blends the leaves by position alone.

    Returns
    -------
    disparity : ndarray of shape (height, width)
        NaN where a pixel has no row. From rows, the image ends at the greatest ``x``
        and ``y``.

    Examples
    --------
    >>> from skimage.data import gravel
    >>> from sklearn_mgmm import MGMMTree, StereoFeatures
    >>> from sklearn_mgmm.motion import predict_disparity
    >>> X = StereoFeatures().fit_transform([(gravel()[:48, :64], gravel()[:48, 5:69])])
    >>> round(float(predict_disparity(MGMMTree(max_leaf_nodes=4).fit(X), X).mean()))
    5
    """
    return _predict_field(model, X, _DISPARITY, given)[..., 0]


def move_model(model: MGMMTree | Pipeline) -> MGMMTree | Pipeline:
    """Move each leaf by its own affine motion, to model the next frame.

    An affine map of a Gaussian is a Gaussian (Wilson's Theorem 2), so nothing is
    fitted again. Only the position columns change.

    Parameters
    ----------
    model : MGMMTree or Pipeline
        Fitted on columns that begin with ``x``, ``y`` and end with ``u``, ``v``.

    Returns
    -------
    moved : MGMMTree or Pipeline
        A fitted copy, of the same kind and with the same numbering of its leaves.

    Examples
    --------
    >>> from sklearn_mgmm import MGMMTree, MotionFeatures
    >>> from sklearn_mgmm.datasets import make_moving_layers
    >>> from sklearn_mgmm.motion import move_model
    >>> pair, _, flow = make_moving_layers((64, 64), random_state=0)
    >>> X = MotionFeatures(flow="precomputed").fit_transform([(pair[0], flow)])
    >>> tree = MGMMTree(max_leaf_nodes=2).fit(X)
    >>> step = move_model(tree).means_[:, :2] - tree.means_[:, :2]
    >>> bool(abs(step - tree.means_[:, -2:]).max() < 1e-6)
    True
    """
    unwrapped = _unwrap(model, _FLOW)
    moved = _moved(unwrapped.tree).affine(unwrapped.matrix, unwrapped.offset)
    return _with_tree(model, moved)


def predict_next_frame(model: MGMMTree | Pipeline, shape: tuple[int, ...]) -> Array:
    """Draw the next frame from the model alone, once moved by :func:`move_model`.

    Parameters
    ----------
    model : MGMMTree or Pipeline
        Fitted on columns that begin with ``x``, ``y`` and end with ``u``, ``v``.
    shape : tuple of int
        The frame's shape. Only its height and width are read.

    Returns
    -------
    frame : ndarray of shape (height, width[, n_channels])
        The mean, given position, of each column between ``y`` and ``u``. These are in
        the features' units: grey levels as stored, or by default Lab for RGB.

    Examples
    --------
    >>> from sklearn_mgmm import MGMMTree, MotionFeatures
    >>> from sklearn_mgmm.datasets import make_moving_layers
    >>> from sklearn_mgmm.motion import predict_next_frame
    >>> pair, _, _ = make_moving_layers((48, 64), random_state=0)
    >>> tree = MGMMTree(max_leaf_nodes=8).fit(MotionFeatures().fit_transform([pair]))
    >>> predict_next_frame(tree, pair[0].shape).shape
    (48, 64)
    """
    tree = _unwrap(model, _FLOW).tree
    colors = list(range(2, tree.n_features_in_ - 2))
    if not colors:
        raise ValueError("The model has no columns of colour between y and u.")
    if np.ndim(shape) != 1 or len(shape) < 2 or min(shape) < 1:
        raise ValueError(f"shape must begin with a height and a width; got {shape!r}.")
    frame = _blank_image(shape[0], shape[1], len(colors))
    y, x = np.indices(shape[:2]).reshape(2, -1)
    frame[y, x] = _moved(tree).regress(np.column_stack([x, y]), _POSITION, colors)
    return frame[..., 0] if len(colors) == 1 else frame


def warp_frame(model: MGMMTree | Pipeline, X: Any) -> Array:
    """Predict the next frame: move the first one's own pixels by the leaves' motions.

    Parameters
    ----------
    model : MGMMTree or Pipeline
        Fitted on columns that begin with ``x``, ``y`` and end with ``u``, ``v``.
    X : list of one pair, or array-like of shape (n_pixels, n_columns)
        As for :func:`predict_flow`.

    Returns
    -------
    frame : ndarray of float, of shape (height, width[, n_channels])
        From a pair, in the first frame's channels and units. From rows, in those of
        the columns between ``y`` and ``u``. It is NaN where a masked pixel arrives.

    Examples
    --------
    >>> from sklearn.pipeline import make_pipeline
    >>> from sklearn_mgmm import MGMMTree, MotionFeatures
    >>> from sklearn_mgmm.datasets import make_moving_layers
    >>> from sklearn_mgmm.motion import warp_frame
    >>> pair, _, _ = make_moving_layers((64, 64), random_state=0)
    >>> model = make_pipeline(MotionFeatures(), MGMMTree(max_leaf_nodes=2)).fit([pair])
    >>> error = abs(warp_frame(model, [pair]) - pair[1]).mean()
    >>> bool(error < abs(pair[0] - pair[1]).mean() / 3)
    True
    """
    flow = predict_flow(model, X)
    valid = ~np.isnan(flow[..., 0])
    frame = _first_frame(_unwrap(model, _FLOW), X, valid.shape)

    origins = _origins(np.moveaxis(fill_invalid(flow, valid)[..., ::-1], -1, 0))
    planes = np.moveaxis(fill_invalid(frame, valid), -1, 0)
    moved = [_read_at(plane, origins, order=3) for plane in planes]
    # Cubic splines overshoot at edges.
    warped = np.dstack(moved).clip(planes.min(axis=(1, 2)), planes.max(axis=(1, 2)))
    warped[~_read_at(valid, origins, order=0)] = np.nan
    return warped[..., 0] if len(planes) == 1 else warped


def _origins(steps: Array) -> Array:
    """Invert a flow (2, H, W): give the place that each next pixel comes from.

    Where layers collide, the one whose motion is less usual is taken to be in front.
    A pixel that a layer uncovers keeps that layer's step, and so shows what was behind.
    """
    grid = np.indices(steps.shape[1:])
    flat = steps.reshape(2, -1)
    back_to_front = np.argsort(np.hypot(*(flat - np.median(flat, axis=1)[:, None])))
    targets = np.rint(grid + steps).astype(np.intp).reshape(2, -1)[:, back_to_front]
    inside = ((targets >= 0) & (targets <= grid[:, -1, -1:])).all(axis=0)
    arriving = steps.copy()
    rows, columns = targets[:, inside]
    arriving[:, rows, columns] = flat[:, back_to_front[inside]]  # The last one stays.
    # The targets were rounded. Within a layer, the step at the origin is more exact.
    exact = np.array([_read_at(plane, grid - arriving, order=1) for plane in steps])
    in_layer = (abs(exact - arriving) < 0.5).all(axis=0)
    return grid - np.where(in_layer, exact, arriving)


def _read_at(plane: Array, places: Array, order: int) -> Array:
    return ndimage.map_coordinates(plane, places, order=order, mode="nearest")


def _first_frame(unwrapped: Unwrapped, X: Any, shape: tuple[int, ...]) -> Array:
    """Return the first frame (height, width, n_channels) of a pair, or of its rows."""
    if _is_pair(unwrapped, X):
        features = unwrapped.features
        assert features is not None
        alpha = "auto" if features.alpha_ is None else features.alpha_
        return split_image(X[0][0], features.channel_axis, alpha=alpha)[0].astype(float)
    rows = unwrapped.check_rows(X)
    if rows.shape[1] <= 4:
        raise ValueError("The model has no columns of colour between y and u.")
    x, y = _pixels(rows)
    frame = _blank_image(shape[0], shape[1], rows.shape[1] - 4)
    frame[y, x] = rows[:, 2:-2]
    return frame


def _is_pair(unwrapped: Unwrapped, X: Any) -> bool:
    return unwrapped.features is not None and len(getattr(X, "shape", ())) != 2


def _unwrap(model: Any, last: list[str]) -> Unwrapped:
    """Unwrap a model, and check its columns by their names where it has them."""
    unwrapped = unwrap(model)
    wanted = f"columns that begin with x, y and end with {', '.join(last)}"
    names = unwrapped.names
    if names is not None and [*names[:2], *names[-len(last) :]] != ["x", "y", *last]:
        raise ValueError(f"The model must be fitted on {wanted}; got {names}.")
    if unwrapped.tree.n_features_in_ < 2 + len(last):
        raise ValueError(f"The model must be fitted on {wanted}; it has too few.")
    return unwrapped


def _last_columns(tree: MGMMTree, last: list[str]) -> list[int]:
    return list(range(tree.n_features_in_ - len(last), tree.n_features_in_))


def _leaf_maps(tree: MGMMTree, last: list[str]) -> Array:
    slopes, intercepts = tree.regression(_POSITION, _last_columns(tree, last))
    return np.concatenate([slopes, intercepts[..., np.newaxis]], axis=-1)


def _moved(tree: MGMMTree) -> MGMMTree:
    motion = _leaf_maps(tree, _FLOW)
    matrices = np.tile(np.eye(tree.n_features_in_), (len(motion), 1, 1))
    offsets = np.zeros(matrices.shape[:2])
    matrices[:, :2, :2] += motion[..., :2]
    offsets[:, :2] = motion[..., 2]
    return tree.affine(matrices, offsets)


def _with_tree(model: Any, tree: MGMMTree) -> Any:
    """Copy a model, with another tree in place of its own."""
    if not isinstance(model, Pipeline):
        if hasattr(model, "feature_names_in_"):
            tree.feature_names_in_ = model.feature_names_in_.copy()
        return tree
    result = copy.copy(model)
    name, last = model.steps[-1]
    result.steps = [*copy.deepcopy(model.steps[:-1]), (name, _with_tree(last, tree))]
    return result


def _predict_field(model: Any, X: Any, last: list[str], given: str) -> Array:
    if given not in ("row", "position"):
        raise ValueError(f"given must be 'row' or 'position'; got {given!r}.")
    unwrapped = _unwrap(model, last)
    features = unwrapped.features
    tree = unwrapped.tree
    if features is not None and _is_pair(unwrapped, X):
        mask, *others = features.pixel_masks(X)
        if others:
            raise ValueError(f"X must hold one pair; got {1 + len(others)}.")
        rows = np.asarray(features.transform(X))
        height, width = mask.shape
        x, y = _pixels(rows)
    else:
        rows = unwrapped.check_rows(X)
        x, y = _pixels(rows)
        height = y.max() + 1
        width = x.max() + 1
    field = _blank_image(height, width, len(last))
    field[y, x] = tree.regress(
        rows,
        _POSITION,
        _last_columns(tree, last),
        given="row" if given == "row" else "inputs",
    )
    if np.count_nonzero(~np.isnan(field[..., 0])) < len(rows):
        raise ValueError("Positions repeat. X must hold the rows of one pair.")
    return field


def _pixels(rows: Array) -> Array:
    position = rows[:, :2].T
    if len(position) < 2 or (position % 1).any() or (position < 0).any():
        raise ValueError(
            "The first two columns must be x and y in whole pixels. If they were "
            "scaled, put the scaler and the tree in a Pipeline, and pass unscaled rows."
        )
    return position.clip(max=MAX_PIXELS).astype(np.intp)


def _blank_image(height: int, width: int, n_channels: int) -> Array:
    if int(height) * int(width) > MAX_PIXELS:
        raise ValueError(f"An image may have at most {MAX_PIXELS:,} pixels.")
    return np.full((height, width, n_channels), np.nan)
