"""Brute-force search with uint8 overflow. Pruning bounds do not hold, since 3 - 5 is 254."""

from collections.abc import Callable

import numpy as np

from knncore._utils.parallel import run_blocks, split_range
from knncore._utils.types import Array
from knncore.search.brute import Neighbours, select_k_smallest
from knncore.search.query_ordering import order_by_similarity

type DistanceTerm = Callable[[Array, Array], Array]
"""Maps uint8 query values (pixels, 1) and training values (pixels, rows) to per-pixel terms."""
TILE_ROW_COUNT = 8192  # training rows per tile, sized for the CPU cache
QUERY_BLOCK_SIZE = 24
MAX_UINT16_ADDENDS = 257  # uint8 values whose sum always fits in uint16


def compute_wrapped_squares(query: Array, rows: Array) -> Array:
    """Return `(query - rows) ** 2` modulo 256. Overwrites `rows`."""
    differences: Array = np.subtract(query, rows, out=rows)
    return np.asarray(np.multiply(differences, differences, out=differences))


def compute_wrapped_differences(query: Array, rows: Array) -> Array:
    """Return `query - rows` modulo 256. Overwrites `rows`."""
    return np.asarray(np.subtract(query, rows, out=rows))


def swap_operands(term: DistanceTerm) -> DistanceTerm:
    """Return `term` for train - test instead of test - train, using ~a - ~b == b - a."""
    return lambda query, rows: term(~query, np.invert(rows, out=rows))


def _sum_columns(values: Array, squared: bool) -> Array:
    """Sum uint8 `values` (pixels, TILE_ROW_COUNT), or their squares if `squared`, over pixels.

    May overwrite `values`.
    """
    if squared:
        float_values = values.astype(np.float32)
        # Each block's sum of squares is exact in float32.
        blocks = [
            float_values[block_slice]
            for block_slice in split_range(len(float_values), MAX_UINT16_ADDENDS - 1)
        ]
        return sum(
            (np.einsum("pr,pr->r", block, block).astype(np.int64) for block in blocks),
            np.zeros(TILE_ROW_COUNT, np.int64),
        )
    # Viewing two adjacent training rows as one uint16 avoids widening every byte.
    totals = np.zeros((TILE_ROW_COUNT // 2, 2), np.int64)
    for block_slice in split_range(len(values), MAX_UINT16_ADDENDS):
        pairs = values[block_slice].view("<u2")
        pair_sums = np.add.reduce(pairs, dtype=np.uint16)
        high_byte_sums = np.add.reduce(np.right_shift(pairs, 8, out=pairs), dtype=np.uint16)
        totals[:, 0] += pair_sums - (high_byte_sums << 8)
        totals[:, 1] += high_byte_sums
    return totals.ravel()


class WrappingSearch:
    """A nearest-neighbour search whose per-pixel terms wrap around in uint8."""

    def __init__(self, train: Array, term: DistanceTerm, *, squared: bool) -> None:
        """Store `train` (rows, pixels) as transposed tiles.

        With `squared`, the output of `term` is squared in floating point, as `np.linalg.norm` does.
        """
        self.row_count, self.term, self.squared = len(train), term, squared
        self.tiles = np.zeros(
            (-(-len(train) // TILE_ROW_COUNT), train.shape[1], TILE_ROW_COUNT), np.uint8
        )
        for tile, row_slice in zip(
            self.tiles, split_range(len(train), TILE_ROW_COUNT), strict=True
        ):
            tile[:, : row_slice.stop - row_slice.start] = train[row_slice].T

    def _sum_terms(self, query: Array, pixel_indices: Array) -> Array:
        """Return the contribution of `pixel_indices` to the distance from `query` to each row."""
        terms = (
            self.term(query[pixel_indices, None], tile.take(pixel_indices, axis=0))
            for tile in self.tiles
        )
        return np.concatenate([_sum_columns(tile_terms, self.squared) for tile_terms in terms])[
            : self.row_count
        ]

    def search(self, queries: Array, k: int) -> Neighbours:
        """Return the `k` nearest training rows for each of `queries` (queries, pixels).

        Only a query's non-zero pixels are computed in full. The sums over its zero pixels are
        updated incrementally from the previous, similar query.
        """
        neighbours = Neighbours(np.empty((len(queries), k)), np.empty((len(queries), k), np.int32))
        zero_query = np.zeros(queries.shape[1], np.uint8)
        order = order_by_similarity((queries > 0).astype(np.float32), QUERY_BLOCK_SIZE // 4)
        zero_query_sums = self._sum_terms(zero_query, np.arange(len(zero_query)))

        def search_block(block_slice: slice) -> None:
            background_sums, is_foreground = zero_query_sums.copy(), np.zeros(len(zero_query), bool)
            for query_index in order[block_slice]:
                query = queries[query_index]
                background_sums += self._sum_terms(
                    zero_query, np.flatnonzero(is_foreground & (query == 0))
                )
                background_sums -= self._sum_terms(
                    zero_query, np.flatnonzero(~is_foreground & (query > 0))
                )
                is_foreground = query > 0
                rows, totals = select_k_smallest(
                    (background_sums + self._sum_terms(query, np.flatnonzero(is_foreground)))[None],
                    k,
                )
                neighbours.indices[query_index], neighbours.distances[query_index] = (
                    rows[0],
                    np.sqrt(totals[0]),
                )

        run_blocks(search_block, len(queries), min(QUERY_BLOCK_SIZE, len(queries) // 2 + 1))
        return neighbours
