"""The published MNIST walk-through: binary pixels, a bug in the vote, and a cross-check."""

from dataclasses import dataclass

import numpy as np

from knncore._utils.cache import CachedTask
from knncore._utils.imports import IMPORT_LOCK
from knncore._utils.parallel import (
    compute_block_size,
    limit_sklearn_chunk_size,
    map_rows,
    split_range,
)
from knncore._utils.progress import (
    ProgressCallback,
    announce_step,
    checkpoint,
    read_active_clock,
    scale_progress,
)
from knncore._utils.types import Array
from knncore._utils.validation import flatten_samples
from knncore.datasets.dataset import Dataset
from knncore.experiments import cross_validation
from knncore.experiments.evaluation import Evaluation, evaluate
from knncore.experiments.neighbour_tables import NeighbourTable
from knncore.preprocessing.pipeline import Preprocessor
from knncore.settings import Settings
from knncore.voting import sum_votes

WALKTHROUGH_KS = (1, 5, 10)
# The size limit of the training set, which scikit-learn holds as floats.
MAX_TRAIN_VALUES = 50 * 10**6
SKLEARN_BLOCK_SIZE = 512  # The number of queries between two checkpoints.


def get_walkthrough_settings(settings: Settings) -> Settings:
    """Return the walk-through's options, on the samples that `settings` select."""
    overrides = {"features": "binary", "metric": "euclidean", "reduce": "none", "augment": "none"}
    return settings.but(k=5, vote="majority", ties="nearest", **overrides)


def count_walkthrough_errors(
    data: Dataset, settings: Settings, table: NeighbourTable
) -> dict[int, tuple[int, int]]:
    """Return, for each k, the errors if the largest label wins, and with a majority vote."""
    labels = table.get_neighbour_classes(data, slice(None), max(WALKTHROUGH_KS))
    return {
        k: (
            int((labels[:, :k].max(axis=1) != table.y_true).sum()),
            Evaluation(data, settings.but(k=k), table).errors,
        )
        for k in WALKTHROUGH_KS
        if k <= table.depth
    }


@dataclass(frozen=True)
class Disagreement:
    """A sample that the two libraries predict differently, with the `cause`."""

    name: str
    knn_label: str
    sklearn_label: str
    cause: str


@dataclass(frozen=True)
class CrossCheck:
    """The errors and times of this package and of scikit-learn on the same samples."""

    train_count: int
    total: int
    knn_errors: int
    sklearn_errors: int
    knn_seconds: float
    sklearn_seconds: float
    disagreements: list[Disagreement]


def create_cross_check_task(data: Dataset, settings: Settings) -> CachedTask[CrossCheck]:
    """Return the task that runs both libraries at k = 5 on binary pixels, on `settings.on`."""
    max_rows = MAX_TRAIN_VALUES // data.train.images[0].size // 100 * 100
    check_settings = get_walkthrough_settings(settings).but(ties="smallest")
    if (settings.train_size or len(data.train)) > max_rows:
        check_settings = check_settings.but(train_size=max_rows)

    def compute(progress: ProgressCallback) -> CrossCheck:
        table = evaluate(
            data, check_settings.but(k=1), progress=scale_progress(progress, 0, 0.15)
        ).table
        result = Evaluation(data, check_settings.but(k=min(check_settings.k, table.depth)), table)
        announce_step(key, data)  # scikit-learn's float copy of the training set comes next
        sklearn_indices, seconds = _predict_with_sklearn(result, scale_progress(progress, 0.15, 1))
        errors = result.errors, int((sklearn_indices != result.table.y_true).sum())
        return CrossCheck(
            train_count,
            result.total,
            *errors,
            result.seconds,
            seconds,
            _explain_disagreements(result, sklearn_indices),
        )

    train_count = min(check_settings.train_size or len(data.train), len(data.train))
    key = ("cross-check", check_settings)
    return CachedTask(key, compute, data)


def _predict_with_sklearn(result: Evaluation, progress: ProgressCallback) -> tuple[Array, float]:
    """Return scikit-learn's class indices for the samples that `result` scores, and its time."""
    with IMPORT_LOCK:
        from sklearn.neighbors import KNeighborsClassifier

    data, settings, table = result.data, result.settings, result.table
    preprocessing = Preprocessor(data.train.images, settings, data.max_value)
    predicted, seconds, done_count = np.empty(result.total, int), 0.0, 0

    def compute_vectors(images: Array, rows: Array) -> Array:
        def compute_block(block_rows: Array) -> Array:
            return flatten_samples(preprocessing.extract_features(images[block_rows])).astype(
                np.float32
            )

        return map_rows(compute_block, rows, compute_block_size(images))

    folds = np.zeros(result.total, int) if table.folds is None else table.folds
    for fold in range(folds.max() + 1):
        positions = np.flatnonzero(folds == fold)
        held_out_rows = table.rows[:0] if table.folds is None else table.rows[positions]
        train_rows = cross_validation.select_fold_rows(data, settings, held_out_rows)
        labels = data.class_indices["train"][train_rows]
        classifier = KNeighborsClassifier(settings.k, algorithm="brute")
        classifier.fit(compute_vectors(data.train.images, train_rows), labels)
        for block in split_range(len(positions), SKLEARN_BLOCK_SIZE):
            checkpoint()
            rows = table.rows[positions[block]]
            queries, start = compute_vectors(result.scored_split.images, rows), read_active_clock()
            with limit_sklearn_chunk_size(queries.shape[1]):
                if settings.on == "loo":
                    indices = classifier.kneighbors(queries, settings.k + 1, return_distance=False)
                    is_own = train_rows[indices] == rows[:, None]
                    predicted[positions[block]] = _vote_excluding_self(labels[indices], is_own)
                else:
                    predicted[positions[block]] = classifier.predict(queries)
            seconds += read_active_clock() - start
            done_count += len(rows)
            progress(done_count / result.total)
    return predicted, seconds


def _vote_excluding_self(labels: Array, is_own: Array) -> Array:
    """Return the commonest of k + 1 `labels` less the sample's own, as scikit-learn votes.

    Its `predict(None)` does the same in one call, which could neither stop nor show progress.
    """
    is_excluded = is_own.copy()
    is_excluded[~is_own.any(axis=1), -1] = True  # Duplicates displaced the sample itself.
    return np.asarray(sum_votes(labels, ~is_excluded, int(labels.max()) + 1).argmax(axis=1))


def _explain_disagreements(result: Evaluation, sklearn_indices: Array) -> list[Disagreement]:
    """Return each sample where `sklearn_indices` differ from `result`, with its cause."""
    positions, k, names = (
        np.flatnonzero(result.predicted_indices != sklearn_indices),
        result.settings.k,
        result.data.class_names,
    )
    disagreements = []
    for position, possible in zip(
        positions.tolist(), result.find_possible_classes(positions), strict=True
    ):
        distances = result.table.distances[position]
        tied_ranks = np.flatnonzero(distances == distances[k - 1]) + 1
        tie_description = (
            f"neighbours {tied_ranks[0]} to {tied_ranks[-1]} are all {distances[k - 1]:.2f} away"
        )
        cause = tie_description if possible[sklearn_indices[position]] else "no tie explains this"
        disagreements.append(
            Disagreement(
                result.get_sample_name(position),
                names[result.predicted_indices[position]],
                names[sklearn_indices[position]],
                cause,
            )
        )
    return disagreements
