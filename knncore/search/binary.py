"""Search on vectors of 0 and 1, where a reduced distance is the Hamming distance.

A *plane* holds one pixel of every training row. Flipping one pixel of a query changes every
distance by 1, up or down as that pixel's plane says. Similar queries are a few flips from their
common centre, so the sum of a few planes gives all of their distances.
"""

import numpy as np

from knncore._utils.imports import IMPORT_LOCK
from knncore._utils.parallel import run_blocks, split_range
from knncore._utils.types import Array
from knncore.search.brute import IndicesAndDistances, SearchPlan, VectorSet, select_nearest_pairs
from knncore.search.query_ordering import order_vectors_by_similarity

TILE_ROWS = 4096  # The planes of this many rows fit the CPU's cache.
GROUP_SIZE = 64  # Rows are screened in groups, by each group's minimum.
MAX_FLIPS = 255  # Per pass, so that a sum fits a byte.
MAX_DIMENSIONS = 2**13  # So that distances fit 16 bits.
PADDING_DISTANCE = 2**14


def is_binary(vectors: Array) -> bool:
    """Return whether `vectors` are bytes of 0 and 1, with fewer than `MAX_DIMENSIONS` columns."""
    is_narrow_bytes = vectors.dtype == np.uint8 and vectors.shape[1] < MAX_DIMENSIONS
    return bool(is_narrow_bytes and vectors[:9].max(initial=0) <= 1 and vectors.max(initial=0) <= 1)


def is_applicable(row_count: int, k: int) -> bool:
    """Return whether `row_count` rows fill a tile and at least `k` groups."""
    return row_count >= max(TILE_ROWS, GROUP_SIZE * k)


class BitPlanes:
    """Binary training vectors, transposed into tiles of planes."""

    def __init__(self, train: Array) -> None:
        self.tiles = np.zeros((-(-len(train) // TILE_ROWS), train.shape[1], TILE_ROWS), np.uint8)
        # Padding rows are never neighbours.
        self.zero_query_distances = np.full(
            (1, len(self.tiles) * TILE_ROWS), PADDING_DISTANCE, np.int16
        )

        def fill_block(block_slice: slice) -> None:
            tile, start = divmod(block_slice.start, TILE_ROWS)
            self.tiles[tile, :, start : start + block_slice.stop - block_slice.start] = train[
                block_slice
            ].T
            self.zero_query_distances[0, block_slice] = train[block_slice].sum(
                axis=1, dtype=np.int16
            )

        run_blocks(fill_block, len(train), TILE_ROWS // 4)

    def _apply_flips(self, distances: Array, flips: Array) -> Array:
        """Return the distances (q, n) of q vectors that differ by `flips` (q, d) from one vector.

        `distances` (1, n) are that vector's. A flip is 1 where a bit is set, and -1 where it is
        cleared.
        """
        with IMPORT_LOCK:
            from scipy.sparse import csr_array

        updated = np.empty((len(flips), distances.shape[1]), np.int16)
        pass_indices = (np.abs(flips).cumsum(axis=1, dtype=np.int16) - 1) // MAX_FLIPS
        for pass_index in range(int(pass_indices.max(initial=0)) + 1):
            pass_flips = flips * (pass_indices == pass_index)
            # Two rows share each 16-bit number, which doubles the speed. Overflows cancel out.
            selector = csr_array(pass_flips.astype(np.uint16))
            cleared_counts = ((pass_flips < 0).sum(axis=1, keepdims=True) * 0x0101).astype(
                np.uint16
            )
            flip_counts = np.abs(pass_flips).sum(axis=1, keepdims=True, dtype=np.int16)
            for tile, block_slice in zip(
                self.tiles, split_range(distances.shape[1], TILE_ROWS), strict=True
            ):
                closer_counts = selector @ tile.view(np.uint16)
                # This now counts the flips that move towards each row.
                closer_counts += cleared_counts
                change = closer_counts.view(np.uint8).astype(np.int16)
                change *= -2
                change += flip_counts
                np.add(distances[:, block_slice], change, out=updated[:, block_slice])
            distances = updated
        return updated

    def create_plan(self, queries: VectorSet, k: int, block_size: int) -> SearchPlan:
        """Plan the search of `queries` in blocks of `block_size` similar queries."""
        bits = queries.values
        return SearchPlan(
            order_vectors_by_similarity(bits, block_size),
            block_size,
            lambda batch: self._search_batch(bits[batch], k),
        )

    def _search_batch(self, queries: Array, k: int) -> IndicesAndDistances:
        """Return the `k` nearest rows of each of the binary `queries` (q, d)."""
        centre = (queries.mean(axis=0, keepdims=True) > 0.5).astype(np.int8)
        distances = self._apply_flips(
            self._apply_flips(self.zero_query_distances, centre), queries.view(np.int8) - centre
        )
        groups = distances.reshape(len(queries), GROUP_SIZE, -1)
        group_minima = groups.min(axis=1)
        # At least k rows are within this limit.
        limits = np.partition(group_minima, k - 1, axis=1)[:, k - 1, None]
        query, group = np.nonzero(group_minima <= limits)
        members = groups[query, :, group]
        pair, member = np.nonzero(members <= limits[query])
        row = member * groups.shape[2] + group[pair]
        return select_nearest_pairs(query[pair], row, members[pair, member], k)
