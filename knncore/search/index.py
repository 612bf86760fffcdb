"""An index over training vectors, which builds and keeps each algorithm's structure."""

import threading
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from knncore._utils.parallel import compute_block_size, run_blocks, split_range
from knncore._utils.progress import ProgressCallback, hold_lock, ignore_progress, scale_progress
from knncore._utils.types import Array
from knncore.metrics import lower_bounds
from knncore.metrics.registry import EUCLIDEAN, Metric
from knncore.search import gemm, kd_tree, symmetric
from knncore.search.binary import BitPlanes, is_binary
from knncore.search.brute import Neighbours, SearchPlan, VectorSet, search_brute_force
from knncore.search.pruning import Pruner
from knncore.search.selection import (
    MAX_SMALL_SET_VALUES,
    Algorithm,
    SearchProblem,
    select_algorithm,
)

MAX_BLOCK_QUERIES = 96
MAX_BLOCK_PAIRS = 2**23  # bounds the size of one block's distance matrix
MAX_BRUTE_FORCE_BLOCK_TERMS = 2**29  # keeps the progress reports frequent
MIN_TERMS_FOR_AXES = 2**33  # A search of this size pays for finding principal axes.


class Index:
    """Training vectors (n, d), prepared for repeated searches. It does not copy them."""

    def __init__(self, train: Array, metric: Metric = EUCLIDEAN) -> None:
        self.metric = metric
        self.train = VectorSet.from_values(np.ascontiguousarray(train), metric)
        # On 0 and 1, every term of a Minkowski sum is 0 or 1, whatever the power.
        self._is_binary = metric.p not in (None, np.inf) and is_binary(self.train.values)
        self._structures: dict[str, Any] = {}
        self._search_count = 0
        self._lock = threading.Lock()

    def search(
        self,
        queries: Array,
        k: int,
        progress: ProgressCallback = ignore_progress,
        algorithm: Algorithm | None = None,
    ) -> Neighbours:
        """Return the `k` nearest training rows of each of `queries` (m, d).

        `algorithm` overrides `select_algorithm`, and must be applicable to the data and metric.
        """
        shape = len(queries), k
        neighbours = Neighbours(np.empty(shape), np.empty(shape, np.int32))
        query_indices, problem = np.arange(len(queries)), self.describe_problem(queries, k)
        algorithm = algorithm or select_algorithm(problem)
        if algorithm == "symmetric":
            sketches = self._get_pruner(lower_bounds.EUCLIDEAN, shorten=True).sketches
            symmetric_search = symmetric.SymmetricSearch(self.train, sketches, k)
            query_indices = symmetric_search.search(neighbours, scale_progress(progress, 0, 0.95))
            queries, progress = queries[query_indices], scale_progress(progress, 0.95, 1)
            problem = replace(problem, query_count=len(queries), queries_are_train=False)
            algorithm = select_algorithm(problem)
        if len(queries) == 0:
            return neighbours
        plan = self._build_plan(algorithm, np.ascontiguousarray(queries), problem)
        # The binary algorithms count the differing positions, which is the sum of the terms.
        returns_sums = algorithm in ("binary", "binary_gemm")
        convert = self.metric.finish if returns_sums else self.metric.convert_to_distances
        self._search_count += 1

        def search_block(block: slice) -> None:
            batch = plan.query_order[block]
            neighbours.indices[query_indices[batch]], reduced_distances = plan.search_batch(batch)
            neighbours.distances[query_indices[batch]] = convert(reduced_distances)

        run_blocks(search_block, len(queries), plan.block_size, progress)
        return neighbours

    def describe_problem(self, queries: Array, k: int) -> SearchProblem:
        """Return the properties of this search that `select_algorithm` needs."""
        return SearchProblem(
            self.train.values,
            self.metric,
            len(queries),
            k,
            queries_are_bytes=queries.dtype == np.uint8,
            is_binary=self._is_binary and is_binary(queries),
            queries_are_train=self._equals_train(queries),
            previous_search_count=self._search_count,
        )

    def uses_symmetric_search(self, k: int) -> bool:
        """Return whether a search for all training rows at once takes the symmetric algorithm."""
        return select_algorithm(self.describe_problem(self.train.values, k)) == "symmetric"

    def _equals_train(self, queries: Array) -> bool:
        """Return whether `queries` equal the training vectors, row by row."""
        train = self.train.values
        if queries.shape != train.shape or queries.dtype != train.dtype:
            return False
        slices = split_range(len(train), compute_block_size(train))
        return queries is train or all(np.array_equal(queries[s], train[s]) for s in slices)

    def _get_pruner(self, bound: lower_bounds.LowerBound, *, shorten: bool) -> Pruner:
        """Return the pruner. The arguments apply only to the call that builds it."""
        build = partial(Pruner, self.train, self.metric, bound, shorten=shorten)
        return self._get_structure("pruner", build)

    def _get_structure[T](self, name: str, build: Callable[[], T]) -> T:
        """Return the structure called `name`, and `build` it on the first call."""
        with hold_lock(self._lock):
            if name not in self._structures:
                self._structures[name] = build()
            structure: T = self._structures[name]
            return structure

    def _build_plan(
        self, algorithm: Algorithm, values: Array, problem: SearchProblem
    ) -> SearchPlan:
        """Build the structure that `algorithm` needs, and plan the search for queries `values`."""
        train, metric, k = self.train, self.metric, problem.k
        if algorithm == "binary_gemm":
            euclidean = self._get_structure("euclidean index", lambda: Index(train.values))
            problem = euclidean.describe_problem(values, k)
            return euclidean._build_plan(select_algorithm(problem), values, problem)
        queries = VectorSet.from_values(values, metric)
        block_size = min(MAX_BLOCK_QUERIES, MAX_BLOCK_PAIRS // len(train) + 1)
        match algorithm:
            case "binary":
                planes = self._get_structure("bit planes", lambda: BitPlanes(train.values))
                return planes.create_plan(queries, k, block_size)
            case "kd_tree":
                tree = self._get_structure("k-d tree", lambda: kd_tree.KDTreeSearch(train, metric))
                return tree.create_plan(queries, k)
            case "gemm":
                return self._get_structure("gemm", lambda: gemm.GemmSearch(train)).create_plan(
                    queries, k
                )
            case "pruning" if bound := metric.bound:
                term_count = len(queries) * train.values.size
                pays_for_axes = problem.is_repeated or term_count > MIN_TERMS_FOR_AXES
                is_large = train.values.size > MAX_SMALL_SET_VALUES
                shorten = is_large and (pays_for_axes or train.values.dtype == np.uint8)
                if not bound.is_tight:
                    # Many rows are measured, so even a few queries are worth two cores.
                    block_size = -(-min(block_size, len(queries)) // 2)
                return self._get_pruner(bound, shorten=shorten).create_plan(queries, k, block_size)
        if not problem.uses_matrix_product:
            block_size = min(block_size, MAX_BRUTE_FORCE_BLOCK_TERMS // train.values.size + 1)
        order = np.arange(len(queries))
        return SearchPlan(
            order, block_size, lambda batch: search_brute_force(train, queries[batch], k, metric)
        )
