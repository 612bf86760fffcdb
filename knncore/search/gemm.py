"""Small Euclidean searches, where building sketches would cost more than it saves.

One float64 matrix product gives every squared distance as |q|² + |x|² - 2 q·x. That formula loses
digits for close vectors, so pairs are recomputed exactly wherever its rounding could matter.
"""

import numpy as np

from knncore._utils.parallel import CPU_CACHE_VALUES, map_rows, split_range
from knncore._utils.types import Array
from knncore.metrics.kernels import are_both_bytes
from knncore.metrics.registry import EUCLIDEAN
from knncore.search.brute import (
    IndicesAndDistances,
    SearchPlan,
    VectorSet,
    compute_pair_distances,
    select_nearest_pairs,
)

MAX_SMALL_ROW_COUNT = 800  # For fewer rows, k exact distances take as long as the product.
# For fewer queries, converting the rows to float32 takes as long as the product.
MAX_SMALL_QUERY_COUNT = 160
MAX_SMALL_TERM_COUNT = 2**28
MATRIX_BLOCK_VALUES = 2**16  # This many stay in the CPU's cache while the nearest are selected.
MIN_THREADED_TERMS = 2**26  # Fewer terms do not pay for starting threads.
MAX_GEMM_K = 12  # The nearest rows are selected one at a time.
MAX_RELATIVE_ERROR = 1e-10  # The largest relative error of a squared distance.


def is_applicable(train: Array, query_count: int, k: int) -> bool:
    """Return whether `train` and `query_count` are small enough for this method."""
    if k > MAX_GEMM_K or k >= len(train):
        return False
    if len(train) <= MAX_SMALL_ROW_COUNT or train.size * query_count <= MAX_SMALL_TERM_COUNT:
        return train.dtype != np.uint8 or train.size < CPU_CACHE_VALUES
    return query_count <= MAX_SMALL_QUERY_COUNT and train.dtype != np.uint8


def _compute_squared_norms(vectors: Array) -> Array:
    """Return the squared length of each of `vectors`, in float64."""
    floats = vectors.astype(np.float64, copy=False)
    return np.asarray(np.vecdot(floats, floats))


class GemmSearch:
    """Euclidean search by a general matrix product (GEMM)."""

    def __init__(self, train: VectorSet) -> None:
        self.train = train
        self.squared_norms = map_rows(
            _compute_squared_norms, train.values, 8 * CPU_CACHE_VALUES // train.values.shape[1] + 1
        )

    def create_plan(self, queries: VectorSet, k: int) -> SearchPlan:
        """Plan the search of `queries` in consecutive blocks, on one thread if it is small."""
        block_size = (
            MAX_SMALL_QUERY_COUNT
            if len(self.train) > 2**14
            else -(-len(queries) // (2 * -(-len(queries) // 8192)))
        )
        if (
            self.train.values.size * len(queries) < MIN_THREADED_TERMS
            or len(queries) <= MAX_SMALL_QUERY_COUNT
        ):
            block_size = len(queries)
        block_size = min(block_size, 2**24 // len(self.train) + 1)
        return SearchPlan(
            np.arange(len(queries)),
            block_size,
            lambda batch: self._search_batch(queries[batch[0] : batch[-1] + 1], k),
        )

    def _compute_half_distances(self, queries: Array) -> Array:
        """Return (|x|² - 2 q·x) / 2 for the float64 `queries` q and every row x."""
        train = self.train.values
        matrix = np.empty((len(queries), len(train)))
        step = len(train) if train.dtype == np.float64 else CPU_CACHE_VALUES // train.shape[1]
        for block in split_range(len(train), step):
            np.matmul(queries, train[block].astype(np.float64, copy=False).T, out=matrix[:, block])
        return np.asarray(np.subtract(self.squared_norms / 2, matrix, out=matrix))

    def _search_batch(self, queries: VectorSet, k: int) -> IndicesAndDistances:
        """Return the `k` nearest rows of each of `queries`, recomputing uncertain ones exactly."""
        train, floats = self.train.values, queries.values.astype(np.float64, copy=False)
        rows, half_distances = (
            np.empty((k + 1, len(queries)), np.intp),
            np.empty((k + 1, len(queries))),
        )
        block_rows = max(MATRIX_BLOCK_VALUES // len(train), train.shape[1])
        for block in split_range(len(queries), block_rows):
            matrix = self._compute_half_distances(floats[block])
            cells, starts = matrix.ravel(), np.arange(len(matrix)) * len(train)
            for rank in range(k + 1):
                # `argmin` takes the first of equal values.
                cell = starts + matrix.argmin(axis=1, out=rows[rank, block])
                half_distances[rank, block], cells[cell] = cells[cell], np.inf
        query_norms = _compute_squared_norms(floats)
        indices, reduced = rows[:k].T, (2 * half_distances[:k] + query_norms).T
        if are_both_bytes(queries.values, train):  # All sums are integers, so nothing was rounded.
            return indices, reduced

        error_bounds = (train.shape[1] + 4) * 2.0**-51 * (query_norms + self.squared_norms.max())
        has_near_tie = np.diff(half_distances, axis=0).min(axis=0) <= error_bounds
        uncertain_queries = np.flatnonzero(
            has_near_tie | (reduced[:, 0] * MAX_RELATIVE_ERROR < error_bounds)
        )
        if len(uncertain_queries):
            limit = half_distances[k - 1, uncertain_queries] + error_bounds[uncertain_queries]
            query, row = np.nonzero(
                self._compute_half_distances(floats[uncertain_queries]) <= limit[:, None]
            )
            exact_distances = compute_pair_distances(
                self.train, queries, uncertain_queries[query], row[:, None], EUCLIDEAN
            )
            indices[uncertain_queries], reduced[uncertain_queries] = select_nearest_pairs(
                query, row, exact_distances[:, 0], k
            )
        return indices, reduced
