"""Reorder each query's shortlist by a distance that is too slow for all pairs."""

from collections.abc import Callable

import numpy as np

from knncore._utils.parallel import CPU_CACHE_VALUES, compute_block_size, run_blocks, split_range
from knncore._utils.progress import ProgressCallback, scale_progress
from knncore._utils.types import Array, Images
from knncore.metrics.registry import Reranking
from knncore.search.brute import Neighbours
from knncore.search.query_ordering import order_vectors_by_similarity

type Descriptors = tuple[Images, ...]
BLOCK_PIXELS = 2 * 10**5  # The number of candidate pixels that are compared at a time.
MAX_DESCRIPTOR_BYTES = 40 * 10**6  # About the most memory that the training descriptors take.


def rerank_shortlists(
    train: Array,
    queries: Array,
    vectors: Array,
    neighbours: Neighbours,
    reranking: Reranking,
    transform_images: Callable[[Array], Images],
    progress: ProgressCallback,
) -> None:
    """Sort `neighbours` in place by the `reranking` distance.

    `transform_images` maps samples to the images that are compared. The queries are processed in
    groups with similar `vectors`, which share the descriptors of their candidates.
    """

    def compute_descriptors(images: Array) -> Descriptors:
        return reranking.compute_descriptors(transform_images(images))

    neighbours.indices.sort(axis=1)  # Of equally distant samples, the lower index then comes first.
    candidate_count = min(neighbours.indices.size, len(train))
    group_count = (
        candidate_count * train[0].size * reranking.bytes_per_pixel // MAX_DESCRIPTOR_BYTES + 1
    )
    block_size = -(-len(queries) // group_count)
    order = order_vectors_by_similarity(vectors, block_size)
    for block in split_range(len(order), block_size):
        group = order[block]
        rows = np.unique(neighbours.indices[group])
        group_progress = scale_progress(progress, block.start / len(order), block.stop / len(order))
        distances = _compute_shortlist_distances(
            _compute_row_descriptors(queries, group, compute_descriptors),
            _compute_row_descriptors(train, rows, compute_descriptors),
            rows.searchsorted(neighbours.indices[group]),
            reranking,
            group_progress,
        )
        shortlist_order = np.argsort(distances, axis=1, kind="stable")
        neighbours.indices[group] = np.take_along_axis(
            neighbours.indices[group], shortlist_order, 1
        )
        neighbours.distances[group] = np.take_along_axis(distances, shortlist_order, 1)


def _compute_row_descriptors(
    images: Array, rows: Array, compute_descriptors: Callable[[Array], Descriptors]
) -> Descriptors:
    """Return the descriptors of the `rows` of `images`, computed in blocks."""
    block_size = compute_block_size(images, CPU_CACHE_VALUES // 5)
    if len(rows) <= block_size:
        return compute_descriptors(images[rows])
    descriptors = tuple(
        np.empty((len(rows), *array.shape[1:]), array.dtype)
        for array in compute_descriptors(images[:1])
    )

    def fill_block(block: slice) -> None:
        for array, block_values in zip(
            descriptors, compute_descriptors(images[rows[block]]), strict=True
        ):
            array[block] = block_values

    run_blocks(fill_block, len(rows), block_size)
    return descriptors


def _compute_shortlist_distances(
    query_descriptors: Descriptors,
    row_descriptors: Descriptors,
    shortlists: Array,
    reranking: Reranking,
    progress: ProgressCallback,
) -> Array:
    """Return the distances (q, m) from each query to its candidates in `shortlists` (q, m)."""
    distances = np.empty(shortlists.shape)
    max_pairs = BLOCK_PIXELS // query_descriptors[0][0].size + 1

    def fill_block(block: slice) -> None:
        for batch in split_range(block.stop - block.start, max_pairs // shortlists.shape[1]):
            queries = tuple(array[block][batch] for array in query_descriptors)
            for columns in split_range(shortlists.shape[1], max_pairs):
                candidates = tuple(
                    array[shortlists[block][batch, columns]] for array in row_descriptors
                )
                distances[block][batch, columns] = reranking.compute_distances(queries, candidates)

    run_blocks(fill_block, len(shortlists), 16 * max_pairs // shortlists.shape[1] + 1, progress)
    return distances
