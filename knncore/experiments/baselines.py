"""Compare kNN with scikit-learn's other classifiers."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from knncore._utils.cache import CachedTask
from knncore._utils.imports import IMPORT_LOCK
from knncore._utils.parallel import split_range
from knncore._utils.progress import ProgressCallback, checkpoint, ignore_progress, read_active_clock
from knncore._utils.types import Array
from knncore._utils.validation import flatten_samples
from knncore.datasets.dataset import Dataset
from knncore.datasets.sampling import assign_stratified_folds, select_subset, uses_prototypes
from knncore.errors import InputError
from knncore.experiments import neighbour_tables, preparation
from knncore.experiments.evaluation import evaluate
from knncore.settings import SCORING_METHODS, Settings

# For 32×32 images. An SVM's time grows faster than its data.
MAX_TRAIN_SIZE, MAX_TEST_SIZE = 5000, 2000
MAX_FOLDS = 10
PREDICTION_BLOCK_SIZE = 500


@dataclass(frozen=True)
class ModelScore:
    """One model's error rates, and its time for fitting and predicting."""

    train_error: float
    test_error: float
    seconds: float


@dataclass(frozen=True)
class ModelComparison:
    """Each model's `scores` by name, with the `train` and `test` sample counts."""

    scores: dict[str, ModelScore]
    train: int
    test: int
    settings: Settings
    """What was run, which may differ from what was requested."""
    notes: tuple[str, ...] = ()
    """Each requested method that was replaced by a quicker one."""

    def describe_scoring(self) -> str:
        """Return the samples and the method that the scores come from, as sentences."""
        method = SCORING_METHODS[self.settings.on].label
        sizes = f"{method}: {self.train:,} training and {self.test:,} scored images."
        if self.settings.on == "folds":
            sizes = f"{method}: {self.settings.folds} folds of {self.train:,} images in all."
        return " ".join([sizes, *self.notes])


class _LeastSquaresClassifier:
    """Linear regression on one-hot targets, which predicts the class with the highest output."""

    def fit(self, pixels: Array, class_indices: Array) -> None:
        with IMPORT_LOCK:
            from sklearn.linear_model import LinearRegression

        self.classes = np.unique(class_indices)
        targets = (class_indices[:, None] == self.classes).astype(float)
        self.regression = LinearRegression().fit(pixels.astype(float), targets)

    def predict(self, pixels: Array) -> Array:
        return np.asarray(self.classes[self.regression.predict(pixels).argmax(axis=1)])


def _get_baseline_factories() -> dict[str, Callable[[], Any]]:
    """Return a constructor for each baseline model, by its display name."""
    with IMPORT_LOCK:
        from sklearn.linear_model import LogisticRegression
        from sklearn.neural_network import MLPClassifier
        from sklearn.svm import SVC

    class CancellableMLP(MLPClassifier):  # type: ignore[misc]
        def _update_no_improvement_count(self, *args: Any) -> None:
            checkpoint()  # scikit-learn calls this after each epoch, and offers no other hook.
            super()._update_no_improvement_count(*args)

    return {
        "Linear regression": _LeastSquaresClassifier,
        "Logistic regression": lambda: LogisticRegression(max_iter=200),
        "Linear SVM": lambda: SVC(kernel="linear", cache_size=50),
        "RBF SVM": lambda: SVC(C=100, cache_size=50),
        "Neural network": lambda: CancellableMLP((100,), random_state=0),
    }


def _count_errors(model: Any, pixels: Array, y_true: Array) -> int:
    """Return how many predictions of `model` for `pixels` differ from `y_true`."""
    errors = 0
    for block in split_range(len(y_true), PREDICTION_BLOCK_SIZE):
        checkpoint()
        errors += int((model.predict(pixels[block]) != y_true[block]).sum())
    return errors


def create_model_comparison_task(data: Dataset, settings: Settings) -> CachedTask[ModelComparison]:
    """Return the task that scores kNN under `settings`, and the baselines on the same samples.

    The baselines see pixels scaled to 0 to 1.
    """
    size_factor = max(data.train.images[0].size / 1024, 1)
    effective = settings.but(
        train_size=min(settings.train_size or MAX_TRAIN_SIZE, int(MAX_TRAIN_SIZE / size_factor)),
        test_size=min(settings.test_size or MAX_TEST_SIZE, int(MAX_TEST_SIZE / size_factor)),
        subset="random" if settings.subset == "prototypes" else settings.subset,
    )
    if effective.on in ("loo", "folds"):  # The other models are too slow to fit once per sample.
        folds = MAX_FOLDS if effective.on == "loo" else min(effective.folds, MAX_FOLDS)
        effective = effective.but(on="folds", folds=folds)
    notes = []
    if settings.on == "loo" or (settings.on == "folds" and settings.folds != effective.folds):
        requested = "leave-one-out" if settings.on == "loo" else f"{settings.folds} folds"
        notes.append(
            f"All six models use {effective.folds} folds in place of {requested}, because an SVM "
            "or a network takes too long to fit that often."
        )
    if uses_prototypes(len(data.train), settings):
        notes.append("All six models use a random subset in place of prototypes.")

    def compute(progress: ProgressCallback) -> ModelComparison:
        with IMPORT_LOCK:
            from sklearn.exceptions import ConvergenceWarning

        scale = (
            float(np.abs(data.train.raw_values).max())
            if data.train.raw_values is not None
            else data.max_value
        )

        def get_scaled_samples(name: str, rows: Array) -> tuple[Array, Array]:
            values = flatten_samples(data.get_splits()[name].values[rows])
            pixels = np.divide(values, scale or 1, dtype=np.result_type(values, np.float32))
            return pixels, data.class_indices[name][rows]

        x, y = get_scaled_samples(
            "train", select_subset(len(data.train), effective.train_size, effective)
        )
        x_test, y_test = get_scaled_samples(
            neighbour_tables.get_scored_split_name(data, effective),
            neighbour_tables.select_scored_rows(data, effective),
        )
        all_rows = np.arange(len(y))
        train_test_rows = [(all_rows, np.arange(len(y_test)))]
        if effective.on == "folds":
            fold = assign_stratified_folds(y, effective.folds, effective.seed)
            train_test_rows = [
                (all_rows[fold != fold_index], all_rows[fold == fold_index])
                for fold_index in range(effective.folds)
            ]
        if any(len(np.unique(y[train])) < 2 for train, _ in train_test_rows):
            raise InputError(
                f"An SVM needs training samples of two classes, but the {len(y)} selected have "
                "fewer. Increase train_size."
            )
        train_result, test_result = (
            evaluate(data, effective.but(on="train")),
            evaluate(data, effective),
        )
        scores = {
            "kNN": ModelScore(
                train_result.errors / train_result.total,
                test_result.errors / test_result.total,
                test_result.seconds,
            )
        }
        factories = _get_baseline_factories()
        for name, create_model in factories.items():
            train_errors, test_errors, seconds = [], 0, 0.0
            for train, test in train_test_rows:
                model, start = create_model(), read_active_clock()
                with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                    model.fit(x[train], y[train])
                test_errors += _count_errors(model, x_test[test], y_test[test])
                seconds += read_active_clock() - start
                train_errors.append(_count_errors(model, x[train], y[train]) / len(train))
            scores[name] = ModelScore(
                float(np.mean(train_errors)), test_errors / len(y_test), seconds
            )
            progress((len(scores) - 1) / len(factories))
        return ModelComparison(scores, len(y), len(y_test), effective, tuple(notes))

    return CachedTask(("model table", effective, *notes), compute, data)


def compare_models(
    data: Dataset, settings: Settings | None = None, *, progress: ProgressCallback = ignore_progress
) -> ModelComparison:
    """Score kNN beside linear and logistic regression, two SVMs and a neural network.

    Parameters
    ----------
    data : Dataset
    settings : Settings, optional
        The samples of all models, and kNN's options. At most 5,000 training samples, 2,000 test
        samples and 10 folds are used.
    progress : callable, optional
        Called with the completed fraction, from 0 to 1.

    Returns
    -------
    ModelComparison
        `scores` has each model's `train_error`, `test_error` and `seconds`.
    """
    settings = settings or Settings()
    table = create_model_comparison_task(
        preparation.prepare_dataset(data, settings), settings
    ).get_result(progress)
    return replace(table, scores=dict(table.scores))  # The cached dict is never exposed.
