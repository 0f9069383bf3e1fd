"""See through a fitted pipeline, to its tree in the units of the unscaled rows."""

import warnings
from typing import Any, NamedTuple, TypeVar

import numpy as np
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils import check_array
from sklearn.utils.validation import check_is_fitted

from sklearn_mgmm._runtime import Array
from sklearn_mgmm._validation import plain_array
from sklearn_mgmm.features._base import PixelTransformer
from sklearn_mgmm.tree import MGMMTree

_Model = TypeVar("_Model")

# A step so long that no offset rounds away its effect.
_LONG_STEP = 2.0**64


class Step(NamedTuple):
    """An estimator of a pipeline."""

    estimator: Any
    is_frozen: bool


class Unwrapped(NamedTuple):
    """A tree over unscaled, unnamed rows. The scalers are ``matrix @ row + offset``."""

    features: PixelTransformer | None
    names: list[str] | None
    tree: MGMMTree
    matrix: Array
    offset: Array

    def check_rows(self, X: Any) -> Array:
        """Validate unscaled rows, with the names that ``tree`` no longer checks."""
        given = list(getattr(X, "columns", []))
        is_named = any(isinstance(name, str) for name in given)
        if is_named and self.names is not None and given != self.names:
            raise ValueError(
                f"X has the columns {given}, but the model was fitted on {self.names}."
            )
        return check_array(plain_array(X))


def unwrap(model: Any) -> Unwrapped:
    """Take a fitted tree, or a pipeline of any features, any scalers and a tree."""
    steps = _steps(model)[:-1]
    tree = last_step(model, MGMMTree)
    has_features = steps and isinstance(steps[0], PixelTransformer)
    features = steps.pop(0) if has_features else None
    names = getattr([*steps, tree][0], "feature_names_in_", None)
    if features is not None:
        names = features.get_feature_names_out()
    matrix, offset = _affine_map(steps, tree.n_features_in_)
    inverse = np.linalg.inv(matrix)
    tree = tree.affine(inverse, -inverse @ offset)
    names = None if names is None else list(names)
    return Unwrapped(features, names, tree, matrix, offset)


def last_step(model: Any, kind: type[_Model]) -> _Model:
    """Return the fitted model of some kind that is given, or that ends a pipeline."""
    last = _steps(model)[-1]
    if not isinstance(last, kind):
        raise ValueError(
            f"The model must be a fitted {kind.__name__} or a Pipeline that ends in "
            f"one; got {type(last).__name__}."
        )
    check_is_fitted(last)
    return last


def flat_steps(model: Any, is_frozen: bool = False) -> list[Step]:
    """List the estimators inside any pipelines, and whether each is frozen."""
    if isinstance(model, FrozenEstimator):
        return flat_steps(model.estimator, True)
    if not isinstance(model, Pipeline):
        return [Step(model, is_frozen)]
    kept = [step for _, step in model.steps if step not in (None, "passthrough")]
    return [step for each in kept for step in flat_steps(each, is_frozen)]


def _steps(model: Any) -> list[Any]:
    return [step for step, _ in flat_steps(model)]


def _affine_map(steps: list[Any], n_columns: int) -> tuple[Array, Array]:
    """Find the map of some steps by trying them on a few rows, and check it on more."""
    names = ", ".join(type(step).__name__ for step in steps)
    problem = ValueError(
        "To answer in the original units, the steps before the tree must be an "
        f"invertible affine map, such as StandardScaler; got {names}."
    )
    if any(getattr(step, "n_features_in_", n_columns) != n_columns for step in steps):
        raise problem
    trials = np.random.default_rng(0).uniform(-100, 100, (4, n_columns))
    trials[2:] *= _LONG_STEP
    rows = np.vstack([np.zeros(n_columns), _LONG_STEP * np.eye(n_columns), trials])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # These rows have no column names.
        for step in steps:
            rows = np.asarray(step.transform(rows), dtype=np.float64)
    if rows.shape[1] != n_columns or not np.isfinite(rows).all():
        raise problem
    offset = rows[0]
    matrix = (rows[1 : n_columns + 1] - offset).T / _LONG_STEP
    error = np.abs(trials @ matrix.T + offset - rows[n_columns + 1 :])
    size = np.abs(trials) @ np.abs(matrix.T) + np.abs(offset)
    is_affine = (error <= 1e-5 * size).all()
    if not is_affine or np.linalg.slogdet(matrix)[0] == 0:
        raise problem
    return matrix, offset
