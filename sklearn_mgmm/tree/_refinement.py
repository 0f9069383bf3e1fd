"""EM over the leaves, with removal of those that do not pay their cost."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree
from scipy.special import softmax
from sklearn.utils import Bunch

from sklearn_mgmm._gaussian._density import Expectation
from sklearn_mgmm._gaussian._moments import Gaussians, from_statistics, pool
from sklearn_mgmm._runtime import Array
from sklearn_mgmm.tree._criteria import score_leaves
from sklearn_mgmm.tree._growth import Settings
from sklearn_mgmm.tree._nodes import keep_leaves, node_gaussians

# A leaf is tested against this many others, chosen from this many nearest means.
_N_PARTNERS = 2
_N_NEIGHBORS = 10
# A leaf with less than this much of a row is dropped without a test.
_EMPTY = 0.1
_MAX_TRIALS = 12
_TRIAL_PASSES = 3
# Among this many leaves or more, one is not worth the passes of a trial.
_TRIAL_LEAVES = 99
# Leaves are first judged once a pass gains less than this many times ``tol``.
_SETTLED = 5
# With too few leaves for the data, EM tends to turn one into a catch-all for the rows
# that fit no other. A few passes with sharper labels keep them compact.
_SHARPNESS = 1.5
_SHARP_PASSES = 6

# Takes the leaves, the measurement variances and the partners of each leaf.
EStep = Callable[[Gaussians, Array, Array], Expectation]


class _State(NamedTuple):
    leaves: Gaussians
    kept: Array  # the label that each leaf had in the grown tree
    n_iter: int = 0
    converged: bool = False


def refine(
    tree: Bunch,
    on_sample: EStep | None,
    on_all: EStep,
    noise: Array,
    settings: Settings,
) -> tuple[Bunch, int, bool]:
    """Refine a grown tree. Return it, the number of passes, and if EM converged.

    Most passes see only a sample, weighted to stand for all the rows.
    """
    state = _State(node_gaussians(tree, tree.leaves), np.arange(len(tree.leaves)))
    if on_sample is not None:
        if len(state.kept) > (settings.max_leaf_nodes or np.inf):
            first: EStep = partial(_sharpened, on_sample)
            loose = settings._replace(max_iter=_SHARP_PASSES, tol=-np.inf)
        else:
            first, loose = on_sample, settings._replace(tol=_SETTLED * settings.tol)
        state, _ = _run_em(state, first, noise, loose, remove=False)
        state, _ = _run_em(state, on_sample, noise, settings, remove=True)
    state, step = _run_em(state, on_all, noise, settings, remove=True)
    n_leaves = len(state.kept)
    if (
        state.converged
        and n_leaves < _TRIAL_LEAVES
        and n_leaves != settings.max_leaf_nodes
    ):
        state = _try_deletions(state, step, on_all, noise, settings)
    return keep_leaves(tree, state.kept, state.leaves), state.n_iter, state.converged


def _sharpened(
    e_step: EStep, leaves: Gaussians, noise: Array, partners: Array
) -> Expectation:
    """Run an E-step with each weighted density raised to the power ``_SHARPNESS``."""
    volumes = np.linalg.slogdet(leaves.covariances)[1]
    heights = _SHARPNESS * np.log(leaves.weights) + (1 - _SHARPNESS) / 2 * volumes
    weights = np.maximum(softmax(heights), np.finfo(float).tiny)
    sharper = Gaussians(weights, leaves.means, leaves.covariances / _SHARPNESS)
    return e_step(sharper, noise, partners)


def _run_em(
    state: _State, e_step: EStep, noise: Array, settings: Settings, *, remove: bool
) -> tuple[_State, Expectation]:
    """Run EM until a pass gains less than ``tol`` and removes at most 1% of leaves."""
    leaves, kept, n_iter, _ = state
    previous, converged = -np.inf, False
    limit = settings.max_leaf_nodes or len(kept)
    # The leaf limit must be met even when the passes run out.
    while not converged and (
        n_iter - state.n_iter < settings.max_iter or (remove and len(kept) > limit)
    ):
        n_iter += 1
        partners = _partners(leaves) if remove else np.empty((len(kept), 0))
        step = e_step(leaves, noise, partners)
        sums, counts = step.statistics, step.statistics[:, 0, 0]
        score = step.log_likelihood / counts.sum()
        alive = counts >= min(_EMPTY, counts.max())
        if partners.size and alive.all():
            sums, alive = _remove(step, partners, noise, settings)
            # When the limit is what holds the leaves back, they all pay with ease.
            remove = not alive.all() or len(kept) != settings.max_leaf_nodes
        # Among hundreds of leaves, one or two are on the verge in every pass.
        settled = (~alive).sum() <= len(alive) // 100 and bool(alive.sum() <= limit)
        converged = bool(settled and score - previous < settings.tol)
        previous = score if settled else -np.inf
        leaves, kept = from_statistics(sums[alive], noise), kept[alive]
        if settings.verbose > 1:
            print(f"Pass {n_iter}: {len(kept)} leaves, log-likelihood {score:.4f}")
    return _State(leaves, kept, n_iter, converged), step


def _try_deletions(
    state: _State, step: Expectation, e_step: EStep, noise: Array, settings: Settings
) -> _State:
    """Delete the weakest leaf and refit the rest, for as long as that pays.

    A leaf that bridges clusters has bent its neighbours around it, so it looks useful
    until they have moved back, and EM alone takes hundreds of passes to starve it.
    """
    for _ in range(min(_MAX_TRIALS, len(state.kept) - 1)):
        weakest = int(np.argmin(step.losses / step.statistics[:, 0, 0]))
        pair = np.array([[weakest, _partners(state.leaves)[weakest, 0]]])
        _, cost = score_leaves(
            step.statistics[pair], np.zeros(1), noise, settings.criterion, settings.tol
        )
        rest = np.delete(np.arange(len(state.kept)), weakest)
        trial = _State(state.leaves.take(rest), state.kept[rest], state.n_iter)
        brief = settings._replace(max_iter=_TRIAL_PASSES, tol=-np.inf)
        trial, after = _run_em(trial, e_step, noise, brief, remove=False)
        loss = step.log_likelihood - after.log_likelihood
        if loss >= settings.split_penalty * cost[0]:
            return state._replace(n_iter=trial.n_iter)
        state, step = _run_em(trial, e_step, noise, settings, remove=True)
        if not state.converged or len(state.kept) == 1:
            break
    return state


def _partners(leaves: Gaussians) -> Array:
    """Name, for each leaf, the others that it would lose least by joining."""
    n_leaves = len(leaves.weights)
    if n_leaves == 1:
        return np.empty((1, 0))
    n_near = min(_N_NEIGHBORS + 1, n_leaves)
    near = KDTree(leaves.means).query(leaves.means, n_near)[1].ravel()
    own = np.repeat(np.arange(n_leaves), n_near)

    def volume(gaussians: Gaussians) -> Array:
        return gaussians.weights * np.linalg.slogdet(gaussians.covariances)[1]

    apart = volume(leaves)
    loss = volume(pool(leaves.take(own), leaves.take(near))) - apart[own] - apart[near]
    loss[own == near] = np.inf
    ranks = np.argsort(loss.reshape(n_leaves, n_near), axis=1, kind="stable")
    chosen = ranks[:, : min(_N_PARTNERS, n_near - 1)]
    return np.take_along_axis(near.reshape(n_leaves, n_near), chosen, axis=1)


def _remove(
    step: Expectation, partners: Array, noise: Array, settings: Settings
) -> tuple[Array, Array]:
    """Remove leaves that would not be split off again, or are over the leaf limit.

    A leaf joins its partner or, if that loses more, as for one that bridges two
    clusters, is deleted. Return the new sums, and which leaves remain.
    """
    sums = step.statistics.copy()
    pairs = np.column_stack(
        [np.repeat(np.arange(len(sums)), partners.shape[1]), partners.ravel()]
    )
    entropies, losses = step.entropies.ravel(), step.losses[pairs[:, 0]]
    gain, cost = score_leaves(
        sums[pairs], entropies, noise, settings.criterion, settings.tol
    )
    margins = np.minimum(gain, losses) - settings.split_penalty * cost
    excess = len(sums) - (settings.max_leaf_nodes or len(sums))
    alive, free = np.ones(len(sums), bool), np.ones(len(sums), bool)
    for rank, index in enumerate(np.argsort(margins, kind="stable")):
        # Far down the ranking, another removal in the next pass is the better one.
        if margins[index] > 0 and (excess <= 0 or rank > 2 * excess):
            break
        pair = pairs[index]
        deleted = losses[index] < gain[index]
        # Each removal was scored with the leaves around it in place.
        involved = [pair[0], *partners[pair[0]]] if deleted else pair
        if not free[involved].all():
            continue
        if not deleted:
            pair = pair[np.argsort(sums[pair, 0, 0], kind="stable")]
            sums[pair[1]] += sums[pair[0]]
        alive[pair[0]], free[involved] = False, False
        excess -= 1
    return sums, alive
