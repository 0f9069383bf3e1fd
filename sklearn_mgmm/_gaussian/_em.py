"""The EM loop and its stopping rule, for every model."""

from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

import numpy as np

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
            return EMResult(
                parameters=parameters,
                expectation=expectation,
                history=np.array(history),
                converged=converged,
            )
        parameters = m_step(parameters, expectation)
