"""Find the predictions that are possible under any tie rule and any order of tied neighbours.

No possible class is omitted. Where the table ends inside a tie, or there are too many orders to
enumerate, a class may be included that cannot win.
"""

import numpy as np

from knncore._utils.types import Array
from knncore.voting import TIE_TOLERANCE, VOTES, Vote, sum_votes

MAX_ORDERINGS = 2000  # The most orders that are enumerated for one query.


def find_possible_winners(
    labels: Array,
    distances: Array,
    k: int,
    class_count: int,
    vote: str,
    *,
    is_complete: bool = True,
) -> Array:
    """Return a mask (queries, `class_count`) of the classes that can win the vote of `k`.

    `labels` and `distances` should have more than `k` columns, to show what ties with the k-th
    neighbour. `is_complete` says that there are no training samples beyond the last column.
    """
    rule, labels = VOTES[vote], labels.astype(np.intp)
    is_truncated = (distances[:, -1] == distances[:, k - 1]) & (not is_complete)
    if rule.depends_only_on_distance:
        return _find_winners_by_totals(labels, distances, k, class_count, rule, is_truncated)
    weights = rule.weights(labels[:, :k], distances[:, :k])
    possible = _find_leaders(sum_votes(labels[:, :k], weights, class_count))
    last_vote_distances = np.take_along_axis(distances, (weights > 0).sum(axis=1)[:, None] - 1, 1)
    is_mixed_tie = (np.diff(distances) == 0) & (np.diff(labels) != 0)
    depends_on_order = (is_mixed_tie & (distances[:, 1:] <= last_vote_distances)).any(axis=1)
    is_truncated &= distances[:, -1] <= last_vote_distances[:, 0]
    if rule.refines_majority:
        upper_bound = _find_winners_by_totals(
            labels, distances, k, class_count, VOTES["majority"], is_truncated
        )
        depends_on_order &= upper_bound.sum(axis=1) > 1
    else:
        upper_bound = (
            sum_votes(labels, distances <= distances[:, k - 1, None], class_count) > 0
        ) | is_truncated[:, None]
    possible[is_truncated] = upper_bound[is_truncated]
    for query in np.flatnonzero(depends_on_order & ~is_truncated):
        exact_winners = _find_winners_by_enumeration(
            labels[query], distances[query], k, class_count, rule
        )
        possible[query] = upper_bound[query] if exact_winners is None else exact_winners
    return possible


def _find_leaders(totals: Array) -> Array:
    """Return a mask of the classes whose `totals` (queries, classes) equal the maximum."""
    return np.asarray(totals >= totals.max(axis=1, keepdims=True) * TIE_TOLERANCE)


def _find_winners_by_totals(
    labels: Array, distances: Array, k: int, class_count: int, rule: Vote, is_truncated: Array
) -> Array:
    """Return the possible winners under a `rule` whose weights depend only on the distance.

    Only the neighbours tied with the k-th can vary, and they compete for the last slots. A class
    does best by taking all the slots that it can. It then wins if its rivals can fill the others
    without exceeding its total.
    """
    weights = rule.weights(labels[:, :k], distances[:, :k])
    possible = _find_leaders(sum_votes(labels[:, :k], weights, class_count))
    is_tied = distances == distances[:, k - 1, None]
    rows = np.flatnonzero((is_tied[:, k:].any(axis=1) | is_truncated) & (weights[:, -1] > 0))
    labels, is_tied, weights = labels[rows], is_tied[rows], weights[rows]
    slot_counts = is_tied[:, :k].sum(axis=1)
    # In units of one slot's weight.
    fixed_totals = (
        sum_votes(labels[:, :k], weights * ~is_tied[:, :k], class_count) / weights[:, -1:]
    )
    tied_counts = sum_votes(labels, is_tied, class_count) + k * is_truncated[rows, None]
    for label in np.flatnonzero((fixed_totals + tied_counts).any(axis=0)):
        own_slots = np.minimum(tied_counts[:, label], slot_counts)
        margins = (fixed_totals[:, label] + own_slots)[:, None] / TIE_TOLERANCE - fixed_totals
        rival_slots = np.minimum(np.floor(margins), tied_counts)
        rival_slots[:, label] = 0
        can_win = (margins >= 0).all(axis=1) & (rival_slots.sum(axis=1) >= slot_counts - own_slots)
        possible[rows, label] = can_win
    return possible


def _find_winners_by_enumeration(
    labels: Array, distances: Array, k: int, class_count: int, rule: Vote
) -> Array | None:
    """Return one query's possible winners over all orders, or None above `MAX_ORDERINGS`."""
    possible = np.zeros(class_count, bool)
    orders = np.empty((1, 0), np.intp)
    for rank in range(k):
        is_equidistant = distances == distances[rank]
        candidates, counts = np.unique(labels[is_equidistant], return_counts=True)
        used_counts = (orders[:, is_equidistant.argmax() :, None] == candidates).sum(axis=1)
        order, candidate = np.nonzero(used_counts < counts)
        orders = np.column_stack([orders[order], candidates[candidate]])
        if len(orders) > MAX_ORDERINGS:
            return None
        weights = rule.weights(orders, np.broadcast_to(distances[: rank + 1], orders.shape))
        is_finished = (weights[:, -1] == 0) | (rank == k - 1)
        possible |= _find_leaders(
            sum_votes(orders[is_finished], weights[is_finished], class_count)
        ).any(axis=0)
        orders = orders[~is_finished]
        if len(orders) == 0:
            break
    return possible
