"""The parameters of a fit, checked against each other and against the table."""

import sys
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_array

from sklearn_mgmm._runtime import Array, draw_seed

# A large photograph would get thousands of leaves, whose EM takes many minutes.
DEFAULT_LEAF_LIMIT = 1000


class Settings(NamedTuple):
    """The parameters as ``MGMMTree`` documents them, with its size as a range."""

    least_leaves: int
    most_leaves: int
    limit_is_default: bool
    seed: int
    names: Array | None  # of the columns, for messages
    n_components: int | None
    covariance_type: str
    split_penalty: float
    criterion: str
    max_depth: int | None
    refine: bool
    measurement_variance: Array | None
    n_init: int
    n_sweeps: int
    max_iter: int
    tol: float
    n_jobs: int | None
    verbose: int

    @property
    def counts_entropy(self) -> bool:
        """Whether the criterion is on the mixture's likelihood, or on labelled rows."""
        return self.criterion != "bayes_factor"

    def for_rows(self, n_distinct: int) -> "Settings":
        """Ask for no more leaves than there are distinct rows."""
        if (self.n_components or 0) > n_distinct:
            raise ValueError(
                f"n_components={self.n_components} needs as many distinct rows, but X "
                f"has n_samples={n_distinct} of them."
            )
        return self._replace(
            least_leaves=min(self.least_leaves, n_distinct),
            most_leaves=min(self.most_leaves, n_distinct),
        )


def read_settings(
    parameters: dict[str, Any], n_features: int, names: Array | None
) -> Settings:
    """Turn the estimator's validated parameters into settings."""
    given = {  # Narrow NumPy integers would overflow in the arithmetic.
        name: value.item() if isinstance(value, np.generic) else value
        for name, value in parameters.items()
    }
    exact = given["n_components"]
    limit = given.pop("max_leaf_nodes")
    del given["backoff"]
    if exact and given["refine"] and given["split_penalty"] != 1:
        raise ValueError(
            "split_penalty decides the number of leaves, so it cannot be set together "
            "with n_components. Use max_leaf_nodes for a limit."
        )
    depth = given["max_depth"]
    room = min(
        limit or sys.maxsize, sys.maxsize if depth is None else 2 ** min(depth, 62)
    )
    if exact and exact > room:
        raise ValueError(
            f"n_components={exact} is more than the {room} leaves that max_leaf_nodes "
            "and max_depth allow."
        )
    if limit and not given["split_penalty"]:  # When splits are free, all are made.
        exact = exact or room
    if exact and given["refine"]:  # The penalty then only has to rank equal sizes.
        given["split_penalty"] = 1.0
    is_default = given["refine"] and not (exact or limit) and room > DEFAULT_LEAF_LIMIT
    most = DEFAULT_LEAF_LIMIT if is_default else exact or room
    variance = given["measurement_variance"]
    if variance is not None:
        given["measurement_variance"] = _check_variance(variance, n_features)
    seed = draw_seed(given.pop("random_state"))
    return Settings(exact or 1, most, is_default, seed, names, **given)


def _check_variance(variance: ArrayLike, n_features: int) -> Array:
    values = check_array(
        np.atleast_1d(variance),
        ensure_2d=False,
        dtype=np.float64,
        ensure_non_negative=True,
        input_name="measurement_variance",
    )
    if np.ndim(np.asarray(variance)) and values.shape != (n_features,):
        raise ValueError(
            f"measurement_variance has shape {values.shape}, "
            f"but X has {n_features} columns."
        )
    return np.broadcast_to(values, n_features)
