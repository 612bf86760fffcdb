"""Time each method against scikit-learn's equivalent on MNIST, and time `check`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import ndimage
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.metrics import pairwise_distances_argmin
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.random_projection import GaussianRandomProjection

from benchmarks.report import TIMING_COLUMNS, compare_timings, measure_seconds, print_heading
from knncore import Dataset, Settings, check, evaluate, load
from knncore._utils.types import Array
from knncore._utils.validation import flatten_samples
from knncore.diagnosis import program_stages
from knncore.diagnosis.variants import PROGRAM_VARIANTS

type TrainingSet = tuple[Array, Array]
PROTOTYPE_COUNT = 1000


def _keep_training_set(images: Array, labels: Array) -> TrainingSet:
    return images, labels


def _add_shifted_copies(images: Array, labels: Array) -> TrainingSet:
    shifts = [(0, 0), (0, 1), (0, -1), (1, 0), (-1, 0)]
    return np.concatenate([np.roll(images, shift, (1, 2)) for shift in shifts]), np.tile(labels, 5)


def _add_rotated_copies(images: Array, labels: Array) -> TrainingSet:
    rotated = [ndimage.rotate(images, angle, (1, 2), reshape=False, order=1) for angle in (10, -10)]
    return np.concatenate([images, *rotated]), np.tile(labels, 3)


def _select_prototypes(images: Array, labels: Array) -> TrainingSet:
    """Select the sample nearest to each k-means centre of each class."""
    rows = []
    for class_rows in (np.flatnonzero(labels == label) for label in range(10)):
        points = flatten_samples(images[class_rows])
        centres = KMeans(PROTOTYPE_COUNT // 10, random_state=0).fit(points).cluster_centers_
        rows += class_rows[pairwise_distances_argmin(centres, points)].tolist()
    return images[rows], labels[rows]


def _run_scikit_learn(
    data: Dataset,
    query_count: int,
    prepare: Callable[[Array, Array], TrainingSet],
    *steps: Any,
    **knn_options: Any,
) -> None:
    """Fit `steps` and a kNN on the output of `prepare`, and predict `query_count` test images."""
    images, labels = prepare(data.train.images.astype(np.float32), data.train.labels)
    model = make_pipeline(*steps, KNeighborsClassifier(3, n_jobs=-1, **knn_options)).fit(
        flatten_samples(images), labels
    )
    model.predict(flatten_samples(data.test.images[:query_count]).astype(np.float32))


def _benchmark_methods(data: Dataset) -> None:
    run_peer = partial(_run_scikit_learn, data)
    prototype_settings = {"subset": "prototypes", "train_size": PROTOTYPE_COUNT}
    cases: list[tuple[str, dict[str, Any], int, Callable[[int], None], float]] = [
        (
            "standardised",
            {"features": "standardised"},
            5000,
            lambda count: run_peer(count, _keep_training_set, StandardScaler()),
            2,
        ),
        (
            "PCA to 50",
            {"reduce": "pca"},
            10_000,
            lambda count: run_peer(count, _keep_training_set, PCA(50)),
            1,
        ),
        (
            "PCA to 150",
            {"reduce": "pca", "dimensions": 150},
            10_000,
            lambda count: run_peer(count, _keep_training_set, PCA(150)),
            2,
        ),
        (
            "random projection to 50",
            {"reduce": "random"},
            10_000,
            lambda count: run_peer(count, _keep_training_set, GaussianRandomProjection(50)),
            1,
        ),
        (
            "shifted copies",
            {"augment": "shift"},
            2000,
            lambda count: run_peer(count, _add_shifted_copies),
            2,
        ),
        (
            "rotated copies",
            {"augment": "rotate"},
            2000,
            lambda count: run_peer(count, _add_rotated_copies),
            2,
        ),
        (
            "1,000 prototypes",
            prototype_settings,
            10_000,
            lambda count: run_peer(count, _select_prototypes),
            2,
        ),
        (
            "Chebyshev",
            {"metric": "chebyshev"},
            200,
            lambda count: run_peer(count, _keep_training_set, metric="chebyshev"),
            2,
        ),
        (
            "Minkowski, p = 3",
            {"metric": "minkowski"},
            20,
            lambda count: run_peer(count, _keep_training_set, p=3),
            2,
        ),
        (
            "random ties",
            {"ties": "random"},
            5000,
            lambda count: run_peer(count, _keep_training_set),
            2,
        ),
    ]
    for name, changes, query_count, peer_function, target in cases:
        knn_seconds = measure_seconds(
            partial(_count_errors, data, Settings(test_size=query_count, **changes))
        )
        compare_timings(
            f"{name}, {query_count:,} queries",
            knn_seconds,
            "scikit-learn",
            measure_seconds(partial(peer_function, query_count)),
            target,
        )


def _count_errors(data: Dataset, settings: Settings) -> int:
    return evaluate(data, settings).errors


def _benchmark_check(data: Dataset) -> None:
    """Time `check` on the predictions of several variants, relative to one evaluation."""
    evaluate_seconds, result = (
        measure_seconds(partial(_count_errors, data, Settings()), 3),
        evaluate(data),
    )
    reference, positions = program_stages.ReferenceRun(result), np.arange(result.total)
    student_predictions = {
        "one neighbour too many": evaluate(data, Settings(k=4)).predicted,
        "Manhattan": evaluate(data, Settings(metric="manhattan")).predicted,
        "z-scores": evaluate(data, Settings(features="standardised")).predicted,
        "an unknown bug": data.train.labels[result.table.indices[:, 4]],
    }
    for variant in PROGRAM_VARIANTS:
        if variant.search and variant.title in (
            "Only the test images are scaled",
            "uint8 overflow in the squares",
        ):
            distances, rows = variant.search(reference)(positions, 3)
            student_predictions[variant.title] = program_stages.create_vote()(
                program_stages.NeighbourBatch(rows, distances, data.class_indices["train"]),
                Settings(),
            )
    for name, predictions in student_predictions.items():
        compare_timings(
            f"check: {name}",
            measure_seconds(partial(check, data, predictions)),
            "one evaluate",
            evaluate_seconds,
            0.2,
        )


def main() -> None:
    print_heading("Methods", TIMING_COLUMNS)
    data = load("mnist")
    _benchmark_methods(data)
    _benchmark_check(data)
