"""Search in few dimensions: a k-d tree finds candidates, whose distances are then recomputed."""

import numpy as np

from knncore._utils.imports import IMPORT_LOCK
from knncore._utils.types import Array
from knncore.metrics.registry import Metric
from knncore.search.brute import (
    IndicesAndDistances,
    SearchPlan,
    VectorSet,
    compute_pair_distances,
    search_brute_force,
)

# In more dimensions, a tree visits so many rows that a matrix product is faster.
MAX_DIMENSIONS = 7
BLOCK_SIZE = 2048
ROUNDING_MARGIN = 1 + 1e-12  # The tree rounds differently from the kernels.


def is_applicable(train: Array, metric: Metric) -> bool:
    """Return whether `train` has few dimensions, and `metric` is a Minkowski distance of p >= 1."""
    return train.shape[1] <= MAX_DIMENSIONS and metric.p is not None and metric.p >= 1


class KDTreeSearch:
    """SciPy's k-d tree over the training vectors."""

    def __init__(self, train: VectorSet, metric: Metric) -> None:
        with IMPORT_LOCK:
            from scipy.spatial import KDTree

        self.train, self.metric = train, metric
        self.tree = KDTree(train.values, balanced_tree=False, compact_nodes=False)
        # SciPy's sums overflow for a large p. The Chebyshev distance is a lower bound for any p.
        self.tree_p = metric.p if metric.p and metric.p <= 2 else np.inf

    def create_plan(self, queries: VectorSet, k: int) -> SearchPlan:
        """Plan the search of `queries` in consecutive blocks."""
        order = np.arange(len(queries))
        return SearchPlan(
            order,
            BLOCK_SIZE * 8 // (k + 8),
            lambda batch: self._search_batch(queries[batch], k, k + 1),
        )

    def _search_batch(self, queries: VectorSet, k: int, depth: int) -> IndicesAndDistances:
        """Return the `k` nearest of `depth` candidates. Search deeper where that is uncertain."""
        if depth > len(self.train) // 4:
            batches = np.array_split(np.arange(len(queries)), len(queries) // 32 + 1)
            results = [
                search_brute_force(self.train, queries[batch], k, self.metric) for batch in batches
            ]
            indices, reduced = map(np.concatenate, zip(*results, strict=True))
            return indices, reduced
        tree_distances, rows = map(
            np.asarray, self.tree.query(queries.values, depth, p=self.tree_p)
        )
        rows.sort(axis=1)
        reduced = compute_pair_distances(
            self.train, queries, np.arange(len(queries)), rows, self.metric
        )
        order = np.argsort(reduced, axis=1, kind="stable")[:, :k]
        indices, reduced = np.take_along_axis(rows, order, 1), np.take_along_axis(reduced, order, 1)
        kth_distances = self.metric.convert_to_distances(reduced[:, -1])
        uncertain_queries = np.flatnonzero(tree_distances[:, -1] <= kth_distances * ROUNDING_MARGIN)
        if len(uncertain_queries):
            indices[uncertain_queries], reduced[uncertain_queries] = self._search_batch(
                queries[uncertain_queries], k, 4 * depth
            )
        return indices, reduced
