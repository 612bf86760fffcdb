"""Vote rules and tie rules. To add a rule, add an entry to `VOTES` or `TIE_RULES`.

`labels` holds class indices. It and `distances` are (queries, k), nearest first. A vote rule gives
each neighbour a weight that does not depend on farther neighbours, so one pass yields the
prediction for every k. After a weight of 0, all further weights must be 0.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from knncore._utils.parallel import split_range
from knncore._utils.types import Array

RANK_EPSILON = 1e-3  # Small enough that the rank terms never outweigh one vote.
STEEP_EXPONENT = 6  # Chosen by leave-one-out on MNIST's training set.
TIE_TOLERANCE = 1 - 1e-12  # Two sums of weights with a higher ratio count as equal.


class VoteSettings(Protocol):
    """The fields of `Settings` that decide a vote."""

    @property
    def vote(self) -> str: ...

    @property
    def ties(self) -> str: ...

    @property
    def seed(self) -> int: ...


def compute_majority_weights(labels: Array, _distances: Array) -> Array:
    """Return the weight 1 for every neighbour."""
    return np.ones(labels.shape)


def compute_rank_weights(labels: Array, _distances: Array) -> Array:
    """Return the weight 1 + `RANK_EPSILON` / (rank + 1) for each neighbour."""
    return np.asarray(np.ones(labels.shape) + RANK_EPSILON / np.arange(1, labels.shape[1] + 1))


def compute_adaptive_weights(labels: Array, distances: Array) -> Array:
    """Return the rank weights, and 0 after one label leads by two votes."""
    weights = compute_rank_weights(labels, distances)
    counts = np.zeros((len(labels), int(labels.max(initial=0)) + 2), np.int32)
    undecided_rows = np.arange(len(labels))
    for rank in range(labels.shape[1]):
        counts[undecided_rows, labels[undecided_rows, rank]] += 1
        second_count, top_count = np.sort(counts[undecided_rows], axis=1)[:, -2:].T
        is_decided = top_count - second_count >= 2
        weights[undecided_rows[is_decided], rank + 1 :] = 0
        undecided_rows = undecided_rows[~is_decided]
        if len(undecided_rows) == 0:
            break
    return weights


def compute_inverse_distance_weights(_labels: Array, distances: Array) -> Array:
    """Return 1 / distance. If any distance is 0, only those neighbours have a weight."""
    is_exact_match = distances == 0
    return np.where(
        is_exact_match[:, :1], is_exact_match, 1 / np.where(is_exact_match, 1, distances)
    )


def compute_steep_weights(labels: Array, distances: Array) -> Array:
    """Return the inverse distance, relative to the nearest, to the power `STEEP_EXPONENT`."""
    weights = compute_inverse_distance_weights(labels, distances)
    return np.asarray((weights / weights[:, :1]) ** STEEP_EXPONENT)


@dataclass(frozen=True)
class Vote:
    """A vote rule. `weights` maps `labels` and `distances` to weights of the same shape."""

    label: str
    help: str
    weights: Callable[[Array, Array], Array]
    depends_only_on_distance: bool = False
    """Whether equally distant neighbours always have equal weights. It speeds up tie analysis."""
    refines_majority: bool = False
    """Whether a label with more neighbours always wins. It speeds up tie analysis."""


VOTES = {
    "majority": Vote(
        "Majority",
        "each neighbour has one vote",
        compute_majority_weights,
        depends_only_on_distance=True,
    ),
    "rank": Vote(
        "Rank-weighted",
        "one vote each, and nearer neighbours settle a tied vote",
        compute_rank_weights,
        refines_majority=True,
    ),
    "adaptive": Vote(
        "Adaptive", "the vote stops as soon as one label leads by two", compute_adaptive_weights
    ),
    "distance": Vote(
        "Distance-weighted",
        "each neighbour counts 1 / distance, so nearer ones count more",
        compute_inverse_distance_weights,
        depends_only_on_distance=True,
    ),
    "steep": Vote(
        "Steeply weighted",
        f"each counts 1 / distance to the power {STEEP_EXPONENT}, so the nearest count far more",
        compute_steep_weights,
        depends_only_on_distance=True,
    ),
}


def _compute_random_key(label: Array, _first_rank: Array, query_seed: Array) -> Array:
    """Hash `label` and `query_seed` by SplitMix64 into a key that does not depend on the batch."""
    mixed: Array = query_seed + (label.astype(np.uint64) + np.uint64(1)) * np.uint64(
        0x9E3779B97F4A7C15
    )
    for factor in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
        mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(factor)
    return mixed


@dataclass(frozen=True)
class TieRule:
    """A rule that decides between labels with equal vote totals."""

    label: str
    help: str
    key: Callable[[Array, Array, Array], Array]
    """Maps a label, its first rank and the query's seed to a sort key. The lowest key wins."""


TIE_RULES = {
    "nearest": TieRule(
        "Ties to the nearest", "the label of the nearer neighbour wins", lambda _, first, __: first
    ),
    "smallest": TieRule(
        "Ties to the smallest",
        "the smaller label wins, as in scikit-learn",
        lambda label, _, __: label,
    ),
    "largest": TieRule(
        "Ties to the largest", "the larger label wins, as in the book", lambda label, _, __: -label
    ),
    "random": TieRule("Random ties", "a lot is drawn, from the seed", _compute_random_key),
}


def sum_votes(labels: Array, weights: Array, class_count: int) -> Array:
    """Return each class's total of `weights`, as (queries, `class_count`)."""
    cells = labels + class_count * np.arange(len(labels))[:, None]
    return np.bincount(cells.ravel(), weights.ravel(), len(labels) * class_count).reshape(
        -1, class_count
    )


def compute_vote_fractions(labels: Array, distances: Array, class_count: int, vote: str) -> Array:
    """Return each class's fraction of the vote, as (queries, `class_count`)."""
    totals = sum_votes(labels, VOTES[vote].weights(labels, distances), class_count)
    return np.asarray(totals / totals.sum(axis=1, keepdims=True))


def compute_fractions_by_k(chosen: Array, labels: Array, distances: Array, vote: str) -> Array:
    """Return the vote fraction of each query's `chosen` class for every k, as (queries, k)."""
    result = np.empty(labels.shape)
    for block in split_range(len(labels), _compute_vote_block_size(labels)):
        weights = VOTES[vote].weights(labels[block], distances[block])
        chosen_weights = weights * (labels[block] == chosen[block, None])
        result[block] = chosen_weights.cumsum(axis=1) / weights.cumsum(axis=1)
    return result


def _compute_vote_block_size(labels: Array) -> int:
    """Return how many queries' class totals fit a small buffer."""
    return min(4096, 2**21 // (int(labels.max(initial=0)) + 1))


def predict_class_indices(labels: Array, distances: Array, settings: VoteSettings) -> Array:
    """Return the winning class for every k, as (queries, k). Column 0 is k = 1."""
    result = np.repeat(labels[:, :1], labels.shape[1], axis=1)
    contested_rows = np.flatnonzero((labels != result).any(axis=1))
    for block in split_range(len(contested_rows), _compute_vote_block_size(labels)):
        rows = contested_rows[block]
        neighbour_classes = labels[rows].astype(np.intp)
        weights = VOTES[settings.vote].weights(neighbour_classes, distances[rows])
        query_seed = distances[rows, 0].astype(np.float32).view(np.uint32) + np.uint64(
            settings.seed << 32
        )
        result[rows] = _count_votes(
            neighbour_classes, weights, TIE_RULES[settings.ties], query_seed
        )
    return result


def _count_votes(labels: Array, weights: Array, rule: TieRule, query_seed: Array) -> Array:
    """Return the leading label after each neighbour's vote, as (queries, k).

    Only the label that was just voted for can take the lead, so each step is one comparison.
    """
    query_count, depth = labels.shape
    class_count = labels.max() + 1
    row_start = class_count * np.arange(query_count)
    totals, first_ranks = (
        np.zeros(query_count * class_count),
        np.full(query_count * class_count, depth),
    )
    leader = labels[:, 0]
    result = np.empty((depth, query_count), labels.dtype)
    for rank, (label, weight) in enumerate(zip(labels.T, weights.T, strict=True)):
        label_cells, leader_cells = row_start + label, row_start + leader
        totals[label_cells] += weight
        first_ranks[label_cells] = np.minimum(first_ranks[label_cells], rank)
        is_ahead = totals[label_cells] * TIE_TOLERANCE > totals[leader_cells]
        is_tied = totals[label_cells] >= totals[leader_cells] * TIE_TOLERANCE
        wins_tie = rule.key(label, first_ranks[label_cells], query_seed) < rule.key(
            leader, first_ranks[leader_cells], query_seed
        )
        result[rank] = leader = np.where(is_ahead | (is_tied & wins_tie), label, leader)
    return result.T
