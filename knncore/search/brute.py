"""Brute-force search, and the types and primitives that all algorithms share.

In this package a *query* is a vector to look up, and a *row* is a training vector.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from knncore._utils.parallel import CPU_CACHE_VALUES, map_rows, split_range
from knncore._utils.progress import checkpoint
from knncore._utils.types import Array
from knncore.metrics.kernels import are_both_bytes
from knncore.metrics.registry import Metric

CPU_CACHE_BYTES = 4 * CPU_CACHE_VALUES  # The size of CPU_CACHE_VALUES floats.

type IndicesAndDistances = tuple[Array, Array]
"""The indices and reduced distances of each query's k nearest rows."""


class Neighbours(NamedTuple):
    """The nearest training samples of some queries, nearest first.

    Attributes
    ----------
    distances : ndarray of shape (n_queries, k)
    indices : ndarray of shape (n_queries, k)
        Of equally distant samples, the lower index comes first.
    """

    distances: Array  # First, as in scikit-learn.
    indices: Array


class SearchPlan(NamedTuple):
    """How one algorithm searches a set of queries."""

    query_order: Array
    """The order in which to process the queries."""
    block_size: int
    """The number of queries in one batch."""
    search_batch: Callable[[Array], IndicesAndDistances]
    """Searches for the queries with the given indices."""


@dataclass(frozen=True)
class VectorSet:
    """Vectors (n, d), with the norm (n,) that a metric's kernel needs of each."""

    values: Array
    norms: Array

    @classmethod
    def from_values(cls, values: Array, metric: Metric) -> VectorSet:
        """Create the set of `values` (n, d), computing norms only where `metric` reads them."""
        needs_norms = values.dtype == np.uint8 or metric.p is None
        return cls(
            values, map_rows(metric.compute_norms, values) if needs_norms else np.zeros(len(values))
        )

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, selection: slice | Array) -> VectorSet:
        return VectorSet(self.values[selection], self.norms[selection])


def uses_matrix_product(train: VectorSet, queries: VectorSet, metric: Metric) -> bool:
    """Return whether one matrix product gives all distances of `queries` and `train` exactly."""
    has_product_kernel = metric.kernel is not None and metric.kernel.is_matrix_product
    return has_product_kernel and are_both_bytes(queries.values, train.values)


def get_matrix_cost(train: VectorSet, queries: VectorSet, metric: Metric) -> float | None:
    """Return the kernel's `matrix_cost` if both sets are bytes, and otherwise None."""
    has_bytes = are_both_bytes(queries.values, train.values)
    return metric.kernel.matrix_cost if metric.kernel and has_bytes else None


def compute_all_pairs(rows: VectorSet, queries: VectorSet, metric: Metric) -> Array:
    """Return the reduced distances (queries, rows) in one kernel call."""
    return metric.compute_reduced_distances(
        queries.values, rows.values, queries.norms[:, None], rows.norms
    )


def _get_block_value_count(train: VectorSet, queries: VectorSet, metric: Metric) -> int:
    """Return how many terms one kernel call computes.

    Byte operations are so short that smaller blocks would leave the threads waiting for the GIL.
    """
    computes_in_bytes = get_matrix_cost(train, queries, metric) and not uses_matrix_product(
        train, queries, metric
    )
    return CPU_CACHE_BYTES if computes_in_bytes else CPU_CACHE_VALUES


def compute_distance_matrix(
    train: VectorSet, queries: VectorSet, metric: Metric, rows: Array | None = None
) -> Array:
    """Return the reduced distances from all `queries` to the `rows` of `train`, or to all rows."""
    pairs_per_row = 1 if uses_matrix_product(train, queries, metric) else len(queries)
    block_values = _get_block_value_count(train, queries, metric)
    matrix = np.empty((len(queries), len(train if rows is None else rows)))
    for block in split_range(
        matrix.shape[1], block_values // (pairs_per_row * train.values.shape[1])
    ):
        checkpoint()
        matrix[:, block] = compute_all_pairs(
            train[block if rows is None else rows[block]], queries, metric
        )
    return matrix


def search_brute_force(
    train: VectorSet, queries: VectorSet, k: int, metric: Metric
) -> IndicesAndDistances:
    """Return the `k` nearest rows of each query, by computing every distance."""
    return select_k_smallest(compute_distance_matrix(train, queries, metric), k)


def select_k_smallest(matrix: Array, k: int) -> IndicesAndDistances:
    """Return the columns and values of the `k` smallest values in each row of `matrix`."""
    kth_values = np.partition(matrix, k - 1, axis=1)[:, k - 1]
    columns = np.empty((len(matrix), k), np.intp)
    for query_index, (values, limit) in enumerate(zip(matrix, kth_values, strict=True)):
        candidate_columns = np.flatnonzero(values <= limit)
        columns[query_index] = candidate_columns[
            np.argsort(values[candidate_columns], kind="stable")[:k]
        ]
    return columns, np.take_along_axis(matrix, columns, 1)


def select_nearest_pairs(
    query_indices: Array, row_indices: Array, reduced_distances: Array, k: int
) -> IndicesAndDistances:
    """Return each query's `k` nearest rows from a list of at least `k` pairs per query."""
    counts = np.bincount(query_indices)
    query_dtype = np.min_scalar_type(len(counts))  # Narrow keys sort faster.
    order = np.lexsort((row_indices, reduced_distances, query_indices.astype(query_dtype)))
    selected = order[(counts.cumsum() - counts)[:, None] + np.arange(k)]
    return row_indices[selected], reduced_distances[selected]


def compute_pair_distances(
    train: VectorSet, queries: VectorSet, query_indices: Array, rows: Array, metric: Metric
) -> Array:
    """Return the exact reduced distances from query `query_indices[i]` to each of `rows[i]`."""
    reduced_distances = np.empty(rows.shape)
    row_norms, query_norms = train.norms[rows], queries.norms[query_indices]
    block_values = _get_block_value_count(train, queries, metric)
    block_values //= 1 if are_both_bytes(queries.values, train.values) else 8
    for block in split_range(len(rows), block_values // (rows.shape[1] * train.values.shape[1])):
        checkpoint()
        reduced_distances[block] = metric.compute_reduced_distances(
            queries.values[query_indices[block], None],
            train.values.take(rows[block], axis=0),
            query_norms[block, None, None],
            row_norms[block, None],
        )[:, 0]
    return reduced_distances
