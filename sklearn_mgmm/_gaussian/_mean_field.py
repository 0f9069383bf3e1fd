"""The mean-field approximation to a Potts prior, on pixels or on any other graph."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

import numpy as np

from sklearn_mgmm._gaussian._density import softmax
from sklearn_mgmm._runtime import Array, blocks, thread_map

_Result = TypeVar("_Result")


def mean_field(
    log_likelihood: Array | float,
    average: Callable[[Array], Array],
    coupling: float,
    log_prior: Array | float,
    n_steps: int,
    *,
    start: Array,
    damping: float = 0.0,
    energies: Array | None = None,
    n_jobs: int | None = None,
) -> Array:
    """Repeat ``z = softmax(log_likelihood + log_prior + coupling · average(z))``.

    A step with a log-likelihood of 0 gives each node's prior, given its neighbours.

    Parameters
    ----------
    log_likelihood : array that broadcasts to (n_classes, n_nodes)
        What each node's own values say.
    average : callable
        Gives a new array (n_classes, n_nodes) of each class's share of each node's
        neighbourhood, such as a blur or a sparse product.
    coupling : float
        The nats by which unanimous neighbours sway a node.
    log_prior : array that broadcasts to (n_classes, n_nodes)
        What is known from elsewhere, such as the classes' weights or the user's marks.
    n_steps : int
        The number of updates.
    start : ndarray of shape (n_classes, n_nodes)
        The first responsibilities. They are updated in place.
    damping : float, optional
        The share of the old responsibilities that an update keeps.
    energies : ndarray of shape (n_nodes,), optional
        It receives each node's negative free energy at the last step.
    n_jobs : int or None, optional
        The number of threads.

    Returns
    -------
    z : ndarray of shape (n_classes, n_nodes)
        The responsibilities.
    """
    z = start
    own = np.broadcast_to(np.asarray(log_likelihood, z.dtype), z.shape)
    known = np.broadcast_to(np.asarray(log_prior, z.dtype), z.shape)

    def update(shares: Array, nodes: slice) -> None:
        logits = coupling * shares[:, nodes]
        # Halved, as each pair of neighbours is seen from both sides.
        pairs = np.einsum("kn,kn->n", logits, z[:, nodes]) / 2
        logits += own[:, nodes]
        logits += known[:, nodes]
        log_totals = softmax(logits)
        if energies is not None:
            energies[nodes] = log_totals - pairs
        logits *= 1 - damping
        z[:, nodes] *= damping
        z[:, nodes] += logits

    for _ in range(n_steps):
        over_pixels(partial(update, average(z)), z.shape, n_jobs)
    return z


def over_pixels(
    function: Callable[[slice], _Result], shape: tuple[int, ...], n_jobs: int | None
) -> list[_Result]:
    """Call a function on blocks of the pixels of maps (n_components, n_pixels).

    The blocks do not depend on ``n_jobs``, so neither does a sum over them.
    """
    return thread_map(function, blocks(shape[1], max(2**17 // shape[0], 1024)), n_jobs)
