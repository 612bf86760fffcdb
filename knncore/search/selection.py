"""Choose the fastest search algorithm from the sizes and types of a problem. All are exact."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from knncore._utils.types import Array
from knncore.metrics.registry import Metric
from knncore.search import binary, gemm, kd_tree, pruning, symmetric

type Algorithm = Literal[
    "brute", "binary", "binary_gemm", "gemm", "kd_tree", "pruning", "symmetric"
]

MAX_SMALL_SET_VALUES = 2**22  # Up to this size, full sketches are about as fast as short ones.
MIN_KD_TREE_PAIRS = 2**17  # For fewer pairs, building the tree costs more than it saves.
MAX_UNINDEXED_SEARCHES = 12  # This many small matrix products take as long as sketching does.


@dataclass(frozen=True)
class SearchProblem:
    """Everything that the choice of an algorithm depends on."""

    train: Array
    """The training vectors (n, d). Only their shape and dtype are read."""
    metric: Metric
    query_count: int
    k: int
    queries_are_bytes: bool = False
    is_binary: bool = False
    """Whether all values are 0 or 1, and the metric counts the differing positions."""
    queries_are_train: bool = False
    previous_search_count: int = 0

    @property
    def uses_matrix_product(self) -> bool:
        """Whether brute force is one exact matrix product."""
        has_product_kernel = self.metric.kernel is not None and self.metric.kernel.is_matrix_product
        return has_product_kernel and self.queries_are_bytes and self.train.dtype == np.uint8

    @property
    def is_repeated(self) -> bool:
        """Whether the earlier searches show that an acceleration structure will pay off."""
        limit = MAX_UNINDEXED_SEARCHES if self.uses_matrix_product else 0
        return self.previous_search_count > limit

    @property
    def max_brute_force_queries(self) -> int:
        """The query count up to which brute force ends before a structure could be built."""
        if self.uses_matrix_product:
            return 32
        return 12 if self.train.dtype == np.uint8 and self.metric.p == 1 else 2


def select_algorithm(problem: SearchProblem) -> Algorithm:
    """Return the fastest algorithm for `problem`, counting the time to build its structure."""
    train, metric, k = problem.train, problem.metric, problem.k
    is_euclidean = metric.p == 2
    if (
        problem.queries_are_train
        and is_euclidean
        and not problem.is_binary
        and symmetric.is_applicable(train, k)
    ):
        return "symmetric"
    can_use_bit_planes = problem.is_binary and binary.is_applicable(len(train), k)
    if problem.is_binary and not is_euclidean and not can_use_bit_planes:
        return "binary_gemm"
    is_small = is_euclidean and gemm.is_applicable(train, problem.query_count, k)
    has_few_queries = problem.query_count <= problem.max_brute_force_queries
    if has_few_queries and not (problem.is_repeated or is_small):
        return "brute"
    if can_use_bit_planes:
        return "binary"
    if (
        kd_tree.is_applicable(train, metric)
        and len(train) * problem.query_count > MIN_KD_TREE_PAIRS
    ):
        return "kd_tree"
    if is_small and not (problem.is_repeated and train.size > MAX_SMALL_SET_VALUES):
        return "gemm"
    return "pruning" if metric.bound and pruning.is_applicable(len(train), k) else "brute"
