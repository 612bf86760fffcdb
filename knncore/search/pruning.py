"""Skip the rows that cannot be among the k nearest. The result equals brute force's.

1. Bound every distance from below, by one product of sketches.
2. Compute each query's exact distances to its initial candidates. The k-th of them is a limit that
   the true k-th distance cannot exceed.
3. Compute the distance to every other row whose bound is within that limit: a few hundred of
   60,000.
"""

import threading

import numpy as np

from knncore._utils.parallel import CPU_CACHE_VALUES, map_rows, split_range
from knncore._utils.types import Array
from knncore.metrics.lower_bounds import LowerBound
from knncore.metrics.registry import Metric
from knncore.search.brute import (
    IndicesAndDistances,
    SearchPlan,
    VectorSet,
    compute_distance_matrix,
    compute_pair_distances,
    get_matrix_cost,
    search_brute_force,
    select_nearest_pairs,
    uses_matrix_product,
)
from knncore.search.candidates import (
    concatenate_pairs,
    count_queries_per_row,
    find_nonzero,
    measure_candidates,
)
from knncore.search.query_ordering import order_by_similarity
from knncore.search.sketch import GROUP_SIZE, PADDING_BOUND, Sketcher, compute_lower_bounds

EXTRA_LOOSE_CANDIDATES = 60  # Added where the bounds are loose and exact distances are cheap.
MIN_QUERY_FRACTION = (
    1 / 24
)  # A row that this fraction of a block's queries needs is bounded in one product.
MAX_CANDIDATE_FRACTION = 1 / 3  # Above this fraction of candidate pairs, brute force is faster.
MAX_BOUND_MATRIX_VALUES = 2**23  # The size limit of one block's matrix of bounds.


def _compute_candidate_count(k: int) -> int:
    """Return the number of initial candidates for `k`. More than `k` give a tighter limit."""
    return k + k // 2 + 12


def is_applicable(row_count: int, k: int) -> bool:
    """Return whether `k` is small enough, relative to `row_count`, for pruning to save time."""
    return k <= row_count // 8


class Pruner:
    """The sketches of the training vectors, and the search that uses them."""

    def __init__(
        self, train: VectorSet, metric: Metric, bound: LowerBound, *, shorten: bool
    ) -> None:
        self.train, self.metric, self.bound = train, metric, bound
        self.sketcher = Sketcher(train.values, bound, shorten=shorten)
        self.sketches = self.sketcher.sketch_training_rows(train.values)

    def create_plan(self, queries: VectorSet, k: int, block_size: int) -> SearchPlan:
        """Plan the search of `queries` in blocks of about `block_size` similar queries."""
        sketcher, order = self.sketcher, np.arange(len(queries))
        if sketcher.axes is None and self.bound.is_tight:
            # Nearly all the time goes to one product, which is fastest on large blocks.
            max_block_size = min(
                max(2**20 // len(self.train), 256),
                MAX_BOUND_MATRIX_VALUES // len(self.train) + 1,
                2048,
            )
            block_size = -(-len(queries) // (2 * -(-len(queries) // (2 * max_block_size))))
            if len(queries) * self.train.values.size < 2**25:
                block_size = max_block_size  # The work is too small to pay for threads.
        elif len(queries) > block_size:
            points = map_rows(
                lambda x: sketcher.shorten_sketches(sketcher.sketch_queries(x)), queries.values
            )
            order = order_by_similarity(points[:, :-1], block_size)
        # Allocating each block's bounds anew would take a tenth longer.
        thread_buffer = threading.local()

        def search_batch(batch: Array) -> IndicesAndDistances:
            if not hasattr(thread_buffer, "bounds"):
                thread_buffer.bounds = np.empty(
                    (min(block_size, len(queries)), len(self.sketches)), np.float32
                )
            return self._search_batch(queries[batch], k, thread_buffer.bounds[: len(batch)])

        return SearchPlan(order, block_size, search_batch)

    def _search_batch(self, queries: VectorSet, k: int, bounds: Array) -> IndicesAndDistances:
        """Return the `k` nearest rows of one block of `queries`. `bounds` is scratch memory."""
        full_sketches = self.sketcher.sketch_queries(queries.values)
        count = self._count_initial_candidates(queries, k)
        candidates = self._select_initial_candidates(
            self.sketcher.shorten_sketches(full_sketches), count, bounds
        )
        candidates, distances, full_bounds = self._measure_initial_candidates(
            queries, full_sketches, candidates, k
        )
        limits = np.partition(distances, k - 1, axis=1)[:, k - 1]
        query_indices, columns = find_nonzero(distances <= limits[:, None])
        nearest = (
            query_indices,
            candidates[query_indices, columns],
            distances[query_indices, columns],
        )

        is_candidate = self._find_remaining_candidates(bounds, full_sketches, limits, full_bounds)
        np.put_along_axis(is_candidate, candidates, False, axis=1)
        if np.count_nonzero(is_candidate) > MAX_CANDIDATE_FRACTION * is_candidate.size:
            return search_brute_force(self.train, queries, k, self.metric)
        others = measure_candidates(self.train, queries, self.metric, is_candidate, limits)
        return select_nearest_pairs(*concatenate_pairs([nearest, others]), k)

    def _has_fast_kernel(self, queries: VectorSet) -> bool:
        """Return whether measuring a pair exactly is faster than bounding it by full sketches."""
        return get_matrix_cost(self.train, queries, self.metric) is not None

    def _count_initial_candidates(self, queries: VectorSet, k: int) -> int:
        """Return how many rows to measure first. Looser bounds need more for a tight limit."""
        is_shortened = self.sketcher.axes is not None
        count = k if self.bound.is_tight and not is_shortened else _compute_candidate_count(k)
        if is_shortened and self._has_fast_kernel(queries) and not self.bound.is_tight:
            count += EXTRA_LOOSE_CANDIDATES
        return min(count, len(self.train) // 4)

    def _measure_initial_candidates(
        self, queries: VectorSet, full_sketches: Array, candidates: Array, k: int
    ) -> tuple[Array, Array, tuple[Array, ...] | None]:
        """Return the rows measured for each query, their reduced distances, and any full bounds."""
        is_shortened, full_bounds = self.sketcher.axes is not None, None
        if is_shortened and uses_matrix_product(self.train, queries, self.metric):
            # Similar queries share most candidates, so each is measured against all of them.
            rows = np.unique(candidates)
            distances = compute_distance_matrix(self.train, queries, self.metric, rows)
            return np.broadcast_to(rows, distances.shape), distances, None
        if is_shortened and not self._has_fast_kernel(queries):
            candidates, full_bounds = self._refine_initial_candidates(
                np.unique(candidates), full_sketches, k
            )
        distances = compute_pair_distances(
            self.train, queries, np.arange(len(queries)), candidates, self.metric
        )
        return candidates, distances, full_bounds

    def _find_remaining_candidates(
        self,
        bounds: Array,
        full_sketches: Array,
        limits: Array,
        full_bounds: tuple[Array, ...] | None,
    ) -> Array:
        """Return a mask (queries, rows) of the pairs that no lower bound puts beyond `limits`."""
        max_bounds = self._compute_max_bounds(limits, full_sketches)
        is_candidate: Array = bounds <= max_bounds
        if full_bounds:
            self._exclude_by_full_bounds(is_candidate, full_sketches, max_bounds, *full_bounds)
        return is_candidate

    def _select_initial_candidates(self, sketches: Array, count: int, bounds: Array) -> Array:
        """Write all lower bounds to `bounds`, and return about each query's `count` lowest rows."""
        row_count, group_size = len(self.sketches), GROUP_SIZE
        while group_size > 1 and row_count < 8 * group_size * count:
            group_size //= 2
        if group_size < 8:  # Smaller groups save nothing.
            compute_lower_bounds(sketches, self.sketches, bounds)
            return np.argpartition(bounds, count - 1, axis=1)[:, :count]
        # Take the best row of each best group. Group g holds every row whose index modulo
        # `group_count` is g.
        group_count = row_count // group_size
        group_minima = np.full((len(sketches), group_count), np.inf, np.float32)
        for block in split_range(
            row_count, group_count * max(CPU_CACHE_VALUES // 2 // group_minima.size, 1)
        ):
            block_bounds = compute_lower_bounds(sketches, self.sketches[block], bounds[:, block])
            layers = block_bounds.reshape(len(block_bounds), -1, group_count)
            np.minimum(
                group_minima,
                layers.min(axis=1) if layers.shape[1] > 1 else block_bounds,
                out=group_minima,
            )
        best_groups = np.argpartition(group_minima, count - 1, axis=1)[:, :count]
        groups = bounds.reshape(len(bounds), group_size, group_count)
        member = groups[np.arange(len(bounds))[:, None], :, best_groups].argmin(axis=-1)
        return np.asarray(member * group_count + best_groups)

    def _refine_initial_candidates(
        self, rows: Array, full_sketches: Array, k: int
    ) -> tuple[Array, tuple[Array, ...]]:
        """Return each query's best of `rows` by full sketches, and `rows` with those bounds."""
        count = k if self.bound.is_tight else min(_compute_candidate_count(k), len(self.train) // 4)
        full_bounds = self._compute_full_bounds(full_sketches, rows)
        return rows[np.argpartition(full_bounds, count - 1, axis=1)[:, :count]], (rows, full_bounds)

    def _compute_full_bounds(self, full_sketches: Array, rows: Array) -> Array:
        """Return the bounds (queries, rows) of the training `rows` from their full sketches."""
        bounds = np.empty((len(full_sketches), len(rows)), np.float32)
        for block in split_range(len(rows), CPU_CACHE_VALUES // 2 // full_sketches.shape[1] + 32):
            sketches = self.sketcher.compute_full_sketches(
                self.train.values.take(rows[block], axis=0)
            )
            bounds[:, block] = compute_lower_bounds(full_sketches, sketches)
        return bounds

    def _compute_max_bounds(self, limit: Array, full_sketches: Array) -> Array:
        """Return the highest bound (queries, 1) that a row within each query's `limit` can have."""
        lengths = np.einsum(
            "qd,qd->q", full_sketches[:, :-2], full_sketches[:, :-2], dtype=np.float64
        )
        max_bounds = self.bound.compute_radius(limit, self.sketcher.statistics) * (
            1 + 1e-6
        ) - lengths * (1 - 1e-6)
        rounded = np.minimum(max_bounds + 1e-30, PADDING_BOUND / 10).astype(np.float32)
        return np.asarray(np.nextafter(rounded, np.inf))[:, None]

    def _exclude_by_full_bounds(
        self, is_candidate: Array, full_sketches: Array, max_bounds: Array, *initial_bounds: Array
    ) -> None:
        """Clear pairs in `is_candidate` by full sketches, for the rows that many queries share."""
        rows, bounds = initial_bounds
        query_counts = count_queries_per_row(is_candidate)
        query_counts[rows] = 0
        shared_rows = np.flatnonzero(query_counts > 1 + MIN_QUERY_FRACTION * len(full_sketches))
        is_unrefined = np.ones(is_candidate.shape[1], bool)
        is_unrefined[rows] = is_unrefined[shared_rows] = False
        is_candidate &= is_unrefined
        for refined_rows, refined_bounds in (
            (rows, bounds),
            (shared_rows, self._compute_full_bounds(full_sketches, shared_rows)),
        ):
            query, column = find_nonzero(refined_bounds <= max_bounds)
            is_candidate[query, refined_rows[column]] = True
