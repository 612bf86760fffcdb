"""Each algorithm, forced, against the oracle; and the choice among them."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from knncore.metrics.registry import METRICS
from knncore.search.index import Index
from knncore.search.selection import SearchProblem, select_algorithm
from tests import oracle

LP_METRICS = ["euclidean", "manhattan", "minkowski"]
APPLICABLE_METRICS = {
    "brute": list(oracle.DISTANCE_FUNCTIONS),
    "pruning": [*LP_METRICS, "cosine"],
    "kd_tree": [*LP_METRICS, "chebyshev"],
    "gemm": ["euclidean"],
    "binary": LP_METRICS,
    "binary_gemm": LP_METRICS,
}


@pytest.mark.parametrize(
    ("algorithm", "metric"),
    [(algorithm, metric) for algorithm, names in APPLICABLE_METRICS.items() for metric in names],
)
@pytest.mark.parametrize(("width", "max_value"), [(3, 9), (40, 2), (200, 255)])
def test_forced_algorithm_equals_the_oracle(rng, algorithm, metric, width, max_value):
    high = 2 if algorithm.startswith("binary") else max_value + 1
    row_count = 4100 if algorithm == "binary" else 400
    train, queries = (rng.integers(0, high, (n, width), np.uint8) for n in (row_count, 12))
    train[::7] = train[0]  # duplicates, which tie
    neighbours = Index(train, METRICS[metric]).search(queries, 5, algorithm=algorithm)
    indices, distances = oracle.find_nearest(train, queries, 5, metric)
    np.testing.assert_array_equal(neighbours.indices, indices)
    np.testing.assert_allclose(neighbours.distances, distances, atol=1e-9)


@pytest.mark.parametrize("algorithm", ["brute", "pruning", "kd_tree", "gemm"])
def test_forced_algorithm_equals_scipy_on_floats(rng, algorithm):
    train, queries = (100 + 1e-5 * rng.normal(size=(n, 6)) for n in (900, 30))
    neighbours = Index(train).search(queries, 5, algorithm=algorithm)
    np.testing.assert_array_equal(neighbours.indices, cdist(queries, train).argsort()[:, :5])


def test_forced_symmetric_search_equals_the_oracle(mnist):
    train = mnist.train.images[:8200].reshape(8200, -1)
    neighbours = Index(train).search(train, 5, algorithm="symmetric")
    indices, _ = oracle.find_nearest(train, train[::400], 5)
    np.testing.assert_array_equal(neighbours.indices[::400], indices)


@pytest.mark.parametrize(
    ("expected", "shape", "metric", "query_count", "properties"),
    [
        ("pruning", (60_000, 784), "euclidean", 10_000, {}),
        ("brute", (60_000, 784), "euclidean", 1, {}),
        ("pruning", (60_000, 784), "euclidean", 1, {"previous_search_count": 20}),
        ("brute", (60_000, 784), "chebyshev", 10_000, {}),
        ("symmetric", (60_000, 784), "euclidean", 60_000, {"queries_are_train": True}),
        ("pruning", (60_000, 784), "cosine", 60_000, {"queries_are_train": True}),
        ("binary", (60_000, 784), "manhattan", 10_000, {"is_binary": True}),
        ("binary_gemm", (1934, 1024), "manhattan", 946, {"is_binary": True}),
        ("gemm", (1437, 64), "euclidean", 360, {}),
        ("kd_tree", (5000, 3), "manhattan", 1000, {}),
    ],
)
def test_select_algorithm(expected, shape, metric, query_count, properties):
    train = np.broadcast_to(np.uint8(0), shape)
    problem = SearchProblem(train, METRICS[metric], query_count, 5, True, **properties)
    assert select_algorithm(problem) == expected
