"""The parameters of a fit, checked against each other and against the table."""

import sys
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import Bunch, check_array

from sklearn_mgmm._runtime import Array, draw_seed
from sklearn_mgmm._table._schema import Schema
from sklearn_mgmm.tree._criteria import Criterion
from sklearn_mgmm.tree._refinement import Refiner
from sklearn_mgmm.tree._search import Search
from sklearn_mgmm.tree._splitter import Sampler

# A large photograph would get thousands of leaves, whose EM takes many minutes.
DEFAULT_LEAF_LIMIT = 1000


class Settings(NamedTuple):
    """The parameters as ``MGMMTree`` documents them, with its size as a range."""

    least_leaves: int
    most_leaves: int
    seed: int
    names: list[Any]  # of the columns, for messages
    sizes: (
        Array  # (n_categorical,), the levels of the columns of codes, which come last
    )
    n_components: int | None
    max_depth: int | None
    covariance_type: str
    criterion: Criterion
    sampler: Sampler
    refine: bool
    measurement_variance: Array | None
    max_iter: int
    n_jobs: int | None
    verbose: int

    def search(self, n_distinct: int) -> Search:
        """Set up a search for no more leaves than there are distinct rows."""
        refiner = Refiner(
            criterion=self.criterion,
            covariance_type=self.covariance_type,
            least_leaves=min(self.least_leaves, n_distinct),
            most_leaves=min(self.most_leaves, n_distinct),
            max_iter=self.max_iter,
            verbose=self.verbose,
        )
        return Search(refiner, self.sampler, np.random.default_rng(self.seed))


def read_settings(parameters: dict[str, Any], schema: Schema) -> Settings:
    """Turn the estimator's validated parameters into settings."""
    given = Bunch()
    for name, value in parameters.items():  # Narrow NumPy integers would overflow.
        given[name] = value.item() if isinstance(value, np.generic) else value
    exact, most = _size(given)
    if given.refine and exact is None and given.max_leaf_nodes is None:
        most = min(most, DEFAULT_LEAF_LIMIT)
    # With the number fixed, the penalty only has to rank mixtures of one size.
    penalty = 1.0 if exact and given.refine else given.split_penalty
    variance = given.measurement_variance
    if variance is not None:
        variance = _check_variance(variance, len(schema.names) - len(schema.categories))
    return Settings(
        least_leaves=exact or 1,
        most_leaves=most,
        seed=draw_seed(given.random_state),
        names=[schema.names[j] for j in schema.order],
        sizes=schema.sizes,
        n_components=given.n_components,
        max_depth=given.max_depth,
        covariance_type=given.covariance_type,
        criterion=Criterion(name=given.criterion, penalty=penalty, tol=given.tol),
        sampler=Sampler(n_init=given.n_init, n_sweeps=given.n_sweeps),
        refine=given.refine,
        measurement_variance=variance,
        max_iter=given.max_iter,
        n_jobs=given.n_jobs,
        verbose=given.verbose,
    )


def _size(given: Bunch) -> tuple[int | None, int]:
    """Return the exact number of leaves, if it is set, and the most there may be."""
    room = given.max_leaf_nodes or sys.maxsize
    if given.max_depth is not None:
        room = min(room, 2 ** min(given.max_depth, 62))
    if given.n_components is None:
        all_splits_are_made = given.max_leaf_nodes and given.split_penalty == 0
        return (room if all_splits_are_made else None), room
    if given.refine and given.split_penalty != 1:
        raise ValueError(
            "split_penalty decides the number of leaves, so it cannot be set together "
            "with n_components. Use max_leaf_nodes for a limit."
        )
    if given.n_components > room:
        raise ValueError(
            f"n_components={given.n_components} is more than the {room} leaves that "
            "max_leaf_nodes and max_depth allow."
        )
    return given.n_components, given.n_components


def _check_variance(variance: ArrayLike, n_features: int) -> Array:
    """Return one measurement variance, or one for each column, as (n_features,)."""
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
            f"but X has {n_features} numeric columns."
        )
    return np.broadcast_to(values, n_features)
