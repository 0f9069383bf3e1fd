"""The EM loop and its stopping rule, for every model."""

from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from sklearn_mgmm._gaussian._density import whiten
from sklearn_mgmm._gaussian._moments import Gaussians
from sklearn_mgmm._runtime import Array

_Parameters = TypeVar("_Parameters")
_Expectation = TypeVar("_Expectation")


class EMResult(NamedTuple, Generic[_Parameters, _Expectation]):
    """Where EM stopped."""

    parameters: _Parameters
    expectation: _Expectation  # the E-step at those parameters
    history: Array  # (n_iter + 1,), the objective at the start and after each M-step
    converged: bool


def run_em(
    parameters: _Parameters,
    e_step: Callable[[_Parameters], tuple[float, _Expectation]],
    m_step: Callable[[_Parameters, _Expectation], _Parameters],
    *,
    tol: float,
    max_iter: int,
    verbose: bool = False,
) -> EMResult[_Parameters, _Expectation]:
    """Alternate the steps until one iteration moves the objective by under ``tol``.

    ``e_step`` returns the objective, and whatever ``m_step`` needs.
    """
    history: list[float] = []
    while True:
        objective, expectation = e_step(parameters)
        if verbose:
            print(f"Iteration {len(history)}: objective {objective:.6g}")
        converged = bool(history and abs(objective - history[-1]) < tol)
        history.append(objective)
        if converged or len(history) > max_iter:
            return EMResult(parameters, expectation, np.array(history), converged)
        parameters = m_step(parameters, expectation)


def extrapolate(old: Gaussians, new: Gaussians, step: float) -> Gaussians:
    """Go past an M-step by that share of it, as over-relaxed EM does."""
    weights = new.weights * (new.weights / old.weights) ** step
    inverse, unit = whiten(old.covariances)[0], np.eye(old.means.shape[1])
    ratio = new.covariances @ inverse.swapaxes(1, 2) @ inverse
    # A congruence keeps the covariances positive definite.
    stretch = unit + step / 2 * (ratio - unit)
    covariances = stretch @ new.covariances @ stretch.swapaxes(1, 2)
    means = new.means + step * (new.means - old.means)
    return Gaussians(weights / weights.sum(), means, covariances)
