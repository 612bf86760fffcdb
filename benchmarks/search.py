"""Time the 25-nearest search of all test images, with indexing, against FAISS and scikit-learn."""

from functools import partial
from typing import Any

import faiss
import numpy as np

from benchmarks.report import (
    DATASETS,
    TIMING_COLUMNS,
    compare_timings,
    measure_seconds,
    print_heading,
)
from benchmarks.scikit import measure_scikit_learn
from knncore import load, nearest
from knncore._utils.types import Array
from knncore.preprocessing.images import binarise_images
from knncore.search.index import Index

K = 25
MANHATTAN_QUERY_COUNT = 1000  # FAISS's Manhattan time is extrapolated from this many queries


def _build_flat_index(train: Array, metric: str) -> Any:
    faiss_metrics = {"cosine": faiss.METRIC_INNER_PRODUCT, "manhattan": faiss.METRIC_L1}
    index = faiss.IndexFlat(train.shape[1], faiss_metrics.get(metric, faiss.METRIC_L2))
    index.add(train)
    return index


def _search_with_faiss(train: Array, queries: Array, metric: str) -> Array:
    """Return FAISS's `K` smallest distances for `queries`, in knncore's units for `metric`."""
    if metric == "binary":
        index = faiss.IndexBinaryFlat(train.shape[1])
        index.add(np.packbits(train, axis=1))
        return np.asarray(np.sqrt(index.search(np.packbits(queries, axis=1), K)[0]))
    train, queries = train.astype(np.float32), queries.astype(np.float32)
    if metric == "cosine":
        faiss.normalize_L2(train)
        faiss.normalize_L2(queries)
    costs: Array = _build_flat_index(train, metric).search(queries, K)[0]
    return {"cosine": 1 - costs, "manhattan": costs}.get(metric, np.sqrt(np.abs(costs)))


def _compare_with_faiss(name: str, train: Array, test: Array, metric: str, target: float) -> float:
    """Check that knncore and FAISS agree, print both timings, and return knncore's seconds."""
    knn_metric = "euclidean" if metric == "binary" else metric
    peer_queries = test[:MANHATTAN_QUERY_COUNT] if metric == "manhattan" else test
    knn_results, peer_results = [], []
    knn_seconds = measure_seconds(
        lambda: knn_results.append(nearest(train, test, K, metric=knn_metric)), 3
    )
    peer_seconds = measure_seconds(
        lambda: peer_results.append(_search_with_faiss(train, peer_queries, metric))
    )
    np.testing.assert_allclose(
        knn_results[0].distances[: len(peer_queries)], peer_results[0], rtol=1e-3, atol=1e-5
    )
    peer = "FAISS binary flat" if metric == "binary" else "FAISS flat"
    compare_timings(
        f"{name}: {metric}", knn_seconds, peer, peer_seconds * len(test) / len(peer_queries), target
    )
    return knn_seconds


def _benchmark_dataset(name: str) -> None:
    data = load(DATASETS[name])
    train, test = (split.images.reshape(len(split), -1) for split in (data.train, data.test))
    is_full_size = len(test) == 10_000  # the targets are for that size
    knn_seconds = _compare_with_faiss(name, train, test, "euclidean", 4 * is_full_size)
    peer_seconds = measure_scikit_learn(DATASETS[name], K, include_loading=False)
    compare_timings(
        f"{name}: euclidean", knn_seconds, "scikit-learn", peer_seconds, 4 * is_full_size
    )
    _compare_with_faiss(name, train, test, "cosine", 4 * is_full_size)
    _compare_with_faiss(name, train, test, "manhattan", 2 * is_full_size)
    _compare_with_faiss(
        name,
        binarise_images(train, data.max_value),
        binarise_images(test, data.max_value),
        "binary",
        1 * is_full_size,
    )

    index, flat_index = Index(train), _build_flat_index(train.astype(np.float32), "euclidean")
    knn_seconds, peer_seconds = (
        float(
            np.median(
                [
                    measure_seconds(partial(search, query[None], K))
                    for query in test[:100].astype(dtype)
                ]
            )
        )
        for search, dtype in ((index.search, np.uint8), (flat_index.search, np.float32))
    )
    compare_timings(
        f"{name}: one query, warm", knn_seconds, "FAISS flat", peer_seconds, 5 * is_full_size
    )


def main() -> None:
    print_heading("Search", TIMING_COLUMNS)
    for name in DATASETS:
        _benchmark_dataset(name)
