"""Search for the training rows themselves, as in leave-one-out, computing each pair once.

1. Estimate each row's k-th distance from the sketches. That is its limit.
2. Compare each block of similar rows with all later rows, and record each pair that is within
   either row's limit.
3. A row with at least k records has its exact neighbours. The few others are searched again.
"""

from contextlib import closing, suppress

import numpy as np

from knncore._utils.parallel import map_blocks, run_blocks, split_range
from knncore._utils.progress import ProgressCallback, scale_progress
from knncore._utils.types import Array
from knncore.metrics.registry import EUCLIDEAN
from knncore.search.brute import Neighbours, VectorSet
from knncore.search.candidates import measure_candidates
from knncore.search.query_ordering import order_by_similarity
from knncore.search.sketch import SKETCH_AXIS_COUNT, compute_lower_bounds

BLOCK_SIZE = 96  # The number of rows that are compared with the later ones together.
# After this many blocks, the finished rows' records are sorted and freed.
BLOCKS_PER_PARTITION = 32
CACHE_COLUMNS = 1536  # This many columns of a block's bounds fit the CPU's cache.
NEARBY_ROW_COUNT = 4096  # The number of rows around a block from which its limits are estimated.
# Above this fraction of candidate pairs, the ordinary search is faster.
MAX_CANDIDATE_FRACTION = 1 / 8
# A row with more records is searched again, so that ties cannot fill the memory.
MAX_RECORDS_PER_K = 6


class _PruningIneffectiveError(Exception):
    """The sketches exclude too few pairs."""


def _count_field_bits(train: Array) -> tuple[int, int]:
    """Return the bits that a row index and a squared distance of `train` need."""
    return len(train).bit_length(), (train.shape[1] * 255**2).bit_length()


def is_applicable(train: Array, k: int) -> bool:
    """Return whether `train` is a large, wide set of bytes whose records fit 63 bits."""
    row_bits, distance_bits = _count_field_bits(train)
    is_large = len(train) >= 2 * NEARBY_ROW_COUNT and k <= NEARBY_ROW_COUNT // 16
    is_wide = train.shape[1] > 2 * SKETCH_AXIS_COUNT
    return train.dtype == np.uint8 and is_large and is_wide and 2 * row_bits + distance_bits < 64


class SymmetricSearch:
    """One symmetric search. A row's *position* is its index in the order of similarity.

    A *record* is one integer that packs a position, a squared distance and the neighbour's row.
    Sorting records therefore groups each row's neighbours, by distance and then by index.
    """

    def __init__(self, train: VectorSet, sketches: Array, k: int) -> None:
        self.train, self.k = train, k
        self.order = order_by_similarity(sketches[: len(train), :-1], BLOCK_SIZE)
        self.padded_sketches = np.ones((len(train), sketches.shape[1] + 1), np.float32)
        self.sketches = self.padded_sketches[:, :-1]
        self.sketches[:] = sketches[self.order]
        self.limits = np.empty(len(train), np.float32)
        self.record_counts = np.zeros(len(train), np.int32)
        self.row_bits, distance_bits = _count_field_bits(train.values)
        self.position_shift = self.row_bits + distance_bits
        self.partitions = split_range(len(train), BLOCKS_PER_PARTITION * BLOCK_SIZE)
        self.records: list[list[Array]] = [[] for _ in self.partitions]

    def search(self, neighbours: Neighbours, progress: ProgressCallback) -> Array:
        """Fill in `neighbours`, and return the rows that must be searched again."""
        count = len(self.train)
        is_done = np.zeros(count, bool)
        run_blocks(self._estimate_limits, count, 8 * BLOCK_SIZE, scale_progress(progress, 0, 0.1))
        with (
            suppress(_PruningIneffectiveError),
            closing(map_blocks(self._compare_block, count, BLOCK_SIZE)) as results,
        ):
            for block, records in results:
                self._distribute_records(records)
                partition_index = block.start // (BLOCKS_PER_PARTITION * BLOCK_SIZE)
                if block.stop == self.partitions[partition_index].stop:
                    is_done[
                        self._finish_partition(
                            self.partitions[partition_index],
                            self.records[partition_index],
                            neighbours,
                        )
                    ] = True
                progress(1 - 0.9 * (1 - block.stop / count) ** 2)
        return np.flatnonzero(~is_done)

    def _estimate_limits(self, block: slice) -> None:
        """Set `limits` for the positions in `block` to an estimate of the k-th squared distance."""
        groups = [
            self.sketches[block][group_slice]
            for group_slice in split_range(block.stop - block.start, BLOCK_SIZE)
        ]
        centres = np.array([group.mean(axis=0) for group in groups])
        limits = []
        for group, centre_bounds in zip(
            groups, compute_lower_bounds(centres, self.sketches), strict=True
        ):
            nearby = self.sketches[
                np.argpartition(centre_bounds, NEARBY_ROW_COUNT)[:NEARBY_ROW_COUNT]
            ]
            # Treat the residuals as orthogonal, which slightly overestimates a near row's distance.
            nearby[:, -2] = 0
            estimates = compute_lower_bounds(group, nearby)
            estimates.partition(self.k, axis=1)
            limits.append(estimates[:, self.k] + group[:, -1])
        self.limits[block] = np.ceil(np.concatenate(limits)).clip(min=0)

    def _compare_block(self, block: slice) -> Array:
        """Return the sorted records of the pairs between `block` and all rows from its start."""
        later = slice(block.start, None)
        block_sketches, later_sketches = self.sketches[block], self.padded_sketches[later]
        # |q|² + |x|² - 2 q·x, all in one product.
        weights = np.column_stack(
            [-2 * block_sketches[:, :-1], np.ones_like(block_sketches[:, 0]), block_sketches[:, -1]]
        )
        has_too_many_records = self.record_counts[later] > MAX_RECORDS_PER_K * self.k
        limits = np.where(has_too_many_records, np.float32(-1), self.limits[later])
        block_limits = limits[: len(block_sketches)]
        is_candidate = np.empty((len(block_sketches), len(later_sketches)), bool)
        for columns in split_range(len(later_sketches), CACHE_COLUMNS):
            bounds = weights @ later_sketches[columns].T
            np.logical_or(
                bounds <= block_limits[:, None], bounds <= limits[columns], is_candidate[:, columns]
            )
        if np.count_nonzero(is_candidate) > MAX_CANDIDATE_FRACTION * len(block_sketches) * len(
            self.train
        ):
            raise _PruningIneffectiveError
        rows = self.order[later]
        queries = self.train[rows[: len(block_sketches)]]
        a, b, squared = measure_candidates(
            self.train, queries, EUCLIDEAN, is_candidate, block_limits, rows, limits
        )
        records = []
        # Within the block, the matrix already holds each pair in both orders.
        for owner, other, is_new in ((a, b, True), (b, a, b >= len(block_sketches))):
            is_within_limit = is_new & (squared <= limits[owner])
            position = (owner[is_within_limit] + block.start) << self.position_shift
            distance = squared[is_within_limit].astype(np.int64) << self.row_bits
            records.append(position | distance | rows[other[is_within_limit]])
        return np.sort(np.concatenate(records))

    def _distribute_records(self, records: Array) -> None:
        """Append the sorted `records` to the partitions of their rows."""
        positions = records >> self.position_shift
        np.add.at(self.record_counts, positions, np.int32(1))
        ends = positions.searchsorted([partition.stop for partition in self.partitions[:-1]])
        for record_arrays, partition_records in zip(
            self.records, np.split(records, ends), strict=True
        ):
            if len(partition_records):
                # A view would keep the other partitions' records alive.
                record_arrays.append(partition_records.copy())

    def _finish_partition(
        self, partition: slice, record_arrays: list[Array], neighbours: Neighbours
    ) -> Array:
        """Write the `neighbours` of the rows in `partition`, and return the complete rows."""
        records = np.concatenate([np.empty(0, np.int64), *record_arrays])
        record_arrays.clear()
        records.sort()
        starts = records.searchsorted(
            np.arange(partition.start, partition.stop + 1) << self.position_shift
        )
        counts, rows = np.diff(starts), self.order[partition]
        is_complete = (counts >= self.k) & (counts <= MAX_RECORDS_PER_K * self.k)
        nearest = (
            records[starts[:-1][is_complete, None] + np.arange(self.k)] % 2**self.position_shift
        )
        neighbours.indices[rows[is_complete]] = nearest & (2**self.row_bits - 1)
        neighbours.distances[rows[is_complete]] = np.sqrt(nearest >> self.row_bits)
        return rows[is_complete]
