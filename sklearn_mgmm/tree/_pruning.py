"""Which leaves to merge or delete."""

import numpy as np
from scipy.sparse import csr_array

from sklearn_mgmm._gaussian import _prior
from sklearn_mgmm._gaussian._expectation import Expectation
from sklearn_mgmm._runtime import Array
from sklearn_mgmm.tree._criteria import Criterion
from sklearn_mgmm.tree._leaves import Mixture


def choose_removals(
    mixture: Mixture,
    step: Expectation,
    partners: Array,
    criterion: Criterion,
    least: int,
    most: int,
) -> csr_array:
    """Choose the leaves that do not pay their cost, or are over a limit.

    A leaf joins a partner or, if that loses more, as for one that bridges two clusters,
    is deleted.

    Parameters
    ----------
    mixture : Mixture
        The leaves, with the statistics of ``step``.
    step : Expectation
        An E-step that has measured them against their partners.
    partners : ndarray of shape (n_leaves, n_partners)
        The leaves that each may join.
    criterion : Criterion
        What a leaf costs.
    least, most : int
        The range of the number of leaves. One call may not get down to ``most``.

    Returns
    -------
    members : sparse array of shape (n_left, n_leaves)
        It marks the old leaves that make each new one.
    """
    has_earlier = mixture.earlier.weights > 0
    by_merging, by_deleting = _gains(mixture, step, partners, criterion)
    by_deleting[has_earlier] = -np.inf
    # Rounding errors must not choose which leaf of a pair joins the other.
    gains = np.maximum(by_merging, by_deleting[:, None]).round(4)

    n_left = mixture.n_leaves
    numbers = np.arange(n_left)
    targets = numbers.copy()
    touched: set[int] = set()
    n_ranked = 2 * (n_left - most)
    for rank, index in enumerate(np.argsort(-gains, axis=None, kind="stable").tolist()):
        leaf, column = divmod(index, partners.shape[1])
        partner = partners[leaf, column]
        # To meet the limit, only high-ranking removals are made. The rest of the
        # excess waits for the next pass, which scores the leaves anew.
        excess = n_left - most
        for_limit = excess > 0 and (rank <= n_ranked or not touched)
        if not (gains[leaf, column] > 0 or for_limit) or n_left == least:
            break
        if has_earlier[leaf] and has_earlier[partner] and excess <= 0:
            continue  # Only their rows could show how the two overlap.
        merged = by_merging[leaf, column] >= by_deleting[leaf]
        # Each removal was scored with the leaves around it in place.
        involved = [leaf, partner] if merged else [leaf, *partners[leaf]]
        if touched.isdisjoint(involved):
            targets[leaf] = partner if merged else -1
            touched.update(involved)
            n_left -= 1

    new_numbers = np.cumsum(targets == numbers) - 1
    kept = numbers[targets >= 0]
    places = new_numbers[targets[kept]], kept
    return csr_array((np.ones(len(kept), bool), places), (n_left, len(numbers)))


def _gains(
    mixture: Mixture, step: Expectation, partners: Array, criterion: Criterion
) -> tuple[Array, Array]:
    """Return the gains of merging each leaf with each partner, or deleting it.

    The first has the shape of ``partners``, and the second (n_leaves,).
    """
    n_leaves, n_partners = partners.shape
    own = mixture.statistics
    pairs = own.take(np.arange(n_leaves).repeat(n_partners)) + own.take(
        partners.ravel()
    )
    groups = mixture.table.groups(own.append(pairs))
    scores = _prior.score(groups, mixture.prior)
    n_rows = groups.counts[:n_leaves].sum()
    charges = criterion.leaf_charges(groups, scores, mixture.prior, n_rows)
    charges *= groups.units
    log_shares = np.log(groups.weights / own.weights.sum())
    values = groups.units * scores.fit + groups.weights * log_shares - charges

    by_merging = values[n_leaves:].reshape(partners.shape)
    by_merging -= values[:n_leaves, None] + values[partners]
    if criterion.counts_entropy:
        by_merging -= step.entropies
    by_deleting = charges[:n_leaves] - step.losses
    change = criterion.size_value(n_leaves - 1) - criterion.size_value(n_leaves)
    shrinking = change * groups.units[:n_leaves]
    return by_merging + shrinking[:, None], by_deleting + shrinking
