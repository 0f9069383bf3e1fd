"""Stored trees."""

import numpy as np
from sklearn.utils import Bunch

from sklearn_mgmm._migrations import State

# The rows assumed for each leaf of a model that kept no labels to count them by.
_ROWS_PER_LEAF = 100


def from_format_1(state: State) -> State:
    """Format 1 had full covariances, and no prior, outliers or summary of its rows."""
    if "tree_" not in state:
        return state
    constant, variance = state["constant_columns_"], state["measurement_variance_"]
    n_rows = len(state.get("labels_", ())) or _ROWS_PER_LEAF * state["n_components_"]
    summary = Bunch(
        counts=n_rows * state["weights_"],
        means=state["means_"],
        covariances=state["covariances_"] * np.outer(~constant, ~constant),
        variance=np.where(constant, np.inf, variance),
        unit=1.0,
        outliers=0.0,
        recent_rows=np.empty((0, len(constant))),
        recent_weights=np.empty(0),
    )
    return {
        **state,
        "covariance_type_": "full",
        "degrees_of_freedom_prior_": 0.0,
        "outlier_weight_": 0.0,
        "_summary": summary,
    }
