"""Time fit and predict of `KNNClassifier` and scikit-learn on floats, as notebooks pass them."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import StandardScaler

from benchmarks.report import TIMING_COLUMNS, compare_timings, measure_seconds, print_heading
from knncore import KNNClassifier, load
from knncore._utils.types import Array

K = 5
NOISE_SHAPES = [
    (2000, 40_000, 2),
    (60_000, 1000, 5),
    (5000, 2000, 20),
    (200, 5000, 30),
    (200, 200, 3072),
]
NOISE_SHAPES += [(1000, 1000, 200), (60_000, 20, 784), (30_000, 2000, 500)]


def _iterate_inputs() -> Iterator[tuple[str, Array, Array]]:
    """Yield the name, training samples and queries of each input."""
    mnist, rng = load("mnist"), np.random.default_rng(0)
    x_train, x_test = (split.images.reshape(-1, 784) / 255 for split in (mnist.train, mnist.test))
    x_test = x_test[:1000]
    yield "MNIST / 255", x_train, x_test
    yield "MNIST / 255", x_train.astype(np.float32), x_test.astype(np.float32)
    yield "MNIST / 255", x_train[:2000], x_test
    transformers = {
        "standardised": StandardScaler().fit(x_train),
        "standardised by a third": StandardScaler().fit(x_train[:20_000]),
        "50 components": PCA(50).fit(x_train[:5000]),
        "200 components": PCA(200).fit(x_train[:5000]),
    }
    for name, transformer in transformers.items():
        yield f"MNIST, {name}", transformer.transform(x_train), transformer.transform(x_test)
    projection = rng.normal(size=(784, 3072)).astype(np.float32)
    yield (
        "MNIST, projected up",
        x_train[:15_000].astype(np.float32) @ projection,
        x_test.astype(np.float32) @ projection,
    )
    digits = load_digits().data
    yield "load_digits", digits[:1347], digits[1347:]
    long_tailed = rng.lognormal(sigma=2, size=(33_000, 300))
    yield "long-tailed noise", long_tailed[3000:], long_tailed[:3000]
    for row_count, query_count, feature_count in NOISE_SHAPES:
        yield (
            "noise",
            rng.normal(size=(row_count, feature_count)),
            rng.normal(size=(query_count, feature_count)),
        )


def _measure_adaptively(function: Callable[[], object]) -> float:
    """Return the median duration of `function`, with more repeats if it is fast."""
    return measure_seconds(function, 3 if measure_seconds(function) > 0.05 else 21)


def _fit_and_predict(model: Any, train: Array, labels: Array, queries: Array) -> None:
    model.fit(train, labels).predict(queries)


def main() -> None:
    print_heading("Floats", TIMING_COLUMNS)
    mnist = load("mnist")
    for name, train, queries in _iterate_inputs():
        labels, models = (
            mnist.train.labels[: len(train)],
            (KNNClassifier(K), KNeighborsClassifier(K)),
        )
        knn_seconds, peer_seconds = (
            _measure_adaptively(partial(_fit_and_predict, model, train, labels, queries))
            for model in models
        )
        actual, expected = (model.kneighbors(queries[:200])[0] for model in models)
        np.testing.assert_allclose(actual, expected, rtol=1e-4)
        shape = f"{len(train):,} × {len(queries):,} × {train.shape[1]:,}, {train.dtype}"
        target = 2 if peer_seconds >= 0.5 and train.shape[1] > 100 else 0.9
        compare_timings(f"{name}: {shape}", knn_seconds, "scikit-learn", peer_seconds, target)

    x, y = mnist.train.images.reshape(-1, 784) / 255, mnist.train.labels
    grids = (
        GridSearchCV(
            KNNClassifier(ties="smallest"), {"k": [3, 4, 5], "vote": ["majority", "distance"]}, cv=3
        ),
        GridSearchCV(
            KNeighborsClassifier(),
            {"n_neighbors": [3, 4, 5], "weights": ["uniform", "distance"]},
            cv=3,
        ),
    )
    knn_seconds, peer_seconds = (measure_seconds(partial(grid.fit, x, y)) for grid in grids)
    actual, expected = (grid.cv_results_["mean_test_score"] for grid in grids)
    np.testing.assert_allclose(actual, expected, atol=1e-4)
    compare_timings("GridSearchCV on MNIST / 255", knn_seconds, "scikit-learn", peer_seconds, 4)
