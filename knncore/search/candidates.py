"""Compute the exact distances of the pairs that no lower bound has excluded."""

import numpy as np

from knncore._utils.parallel import split_range
from knncore._utils.types import Array
from knncore.metrics.registry import Metric
from knncore.search.brute import (
    VectorSet,
    compute_distance_matrix,
    compute_pair_distances,
    get_matrix_cost,
)

type Pairs = tuple[Array, Array, Array]
"""The query index, the row index and the reduced distance of each pair."""

TILE_ROWS = 16  # The number of rows that are compared with one query at a time.
MAX_BLOCK_PAIRS = 2**18  # The number of pairs that are listed at a time.


def concatenate_pairs(pair_lists: list[Pairs]) -> Pairs:
    """Join `pair_lists` into one."""
    query, row, reduced = map(np.concatenate, zip(*pair_lists, strict=True))
    return query, row, reduced


def find_nonzero(mask: Array) -> tuple[Array, Array]:
    """Return the same as `np.nonzero` for the 2-D `mask`, several times as fast."""
    return np.divmod(np.flatnonzero(mask), max(mask.shape[1], 1))


def count_queries_per_row(is_candidate: Array) -> Array:
    """Return how many queries have each row as a candidate in `is_candidate` (queries, rows)."""
    count_dtype = np.min_scalar_type(len(is_candidate))
    return np.asarray(is_candidate.view(np.uint8).sum(axis=0, dtype=count_dtype))


def measure_candidates(
    train: VectorSet,
    queries: VectorSet,
    metric: Metric,
    is_candidate: Array,
    limit: Array,
    rows: Array | None = None,
    row_limit: Array | None = None,
) -> Pairs:
    """Return the pairs of `is_candidate` (q, m) that are within `limit` (q,) or `row_limit` (m,).

    If `rows` is given, column j stands for training row `rows[j]`. The result holds column indices.
    `is_candidate` is overwritten.
    """
    pair_lists = []

    def get_row_indices(columns: Array) -> Array:
        return columns if rows is None else rows[columns]

    def is_within_limits(reduced: Array, limits: Array, columns: Array) -> Array:
        within_limits: Array = reduced <= limits[:, None]
        return (
            within_limits if row_limit is None else within_limits | (reduced <= row_limit[columns])
        )

    if (cost := get_matrix_cost(train, queries, metric)) and len(queries) < 256:
        # A row that many of the queries need is cheaper to compare with all of them.
        is_rare = count_queries_per_row(is_candidate) <= cost * len(queries) + 1
        shared_columns = np.flatnonzero(~is_rare)
        matrix = compute_distance_matrix(train, queries, metric, get_row_indices(shared_columns))
        query, column_indices = find_nonzero(is_within_limits(matrix, limit, shared_columns))
        is_requested = is_candidate[query, shared_columns[column_indices]]
        query, column_indices = query[is_requested], column_indices[is_requested]
        pair_lists.append((query, shared_columns[column_indices], matrix[query, column_indices]))
        is_candidate &= is_rare

    pair_count = int(np.count_nonzero(is_candidate))
    tile_size = TILE_ROWS if pair_count > TILE_ROWS * len(queries) else 1
    for block in split_range(len(queries), len(queries) * MAX_BLOCK_PAIRS // (pair_count + 1)):
        query_indices, columns = _arrange_in_tiles(*find_nonzero(is_candidate[block]), tile_size)
        query_indices += block.start
        reduced = compute_pair_distances(
            train, queries, query_indices, get_row_indices(columns), metric
        )
        within_limits = find_nonzero(
            (columns >= 0) & is_within_limits(reduced, limit[query_indices], columns)
        )
        pair_lists.append(
            (query_indices[within_limits[0]], columns[within_limits], reduced[within_limits])
        )
    return concatenate_pairs(pair_lists)


def _arrange_in_tiles(query: Array, row: Array, tile_size: int) -> tuple[Array, Array]:
    """Pack pairs, sorted by `query`, into tiles of `tile_size` rows of one query each.

    Return each tile's query, and its rows, padded with -1.
    """
    counts = np.bincount(query)
    tiles_per_query = -(-counts // tile_size)
    shift = (tiles_per_query.cumsum() - tiles_per_query) * tile_size - (counts.cumsum() - counts)
    tiles = np.full(tiles_per_query.sum() * tile_size, -1)
    tiles[np.arange(len(row)) + shift[query]] = row
    return np.repeat(np.arange(len(counts)), tiles_per_query), tiles.reshape(-1, tile_size)
