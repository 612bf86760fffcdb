"""Predictions and scores, derived from a table of neighbours."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from knncore import voting
from knncore._utils.cache import CachedTask
from knncore._utils.immutable import freeze_array
from knncore._utils.parallel import split_range
from knncore._utils.progress import ProgressCallback, ignore_progress
from knncore._utils.types import Array, Images
from knncore._utils.validation import check_k
from knncore.datasets.dataset import Dataset, Split
from knncore.datasets.sampling import select_training_rows
from knncore.errors import InputError, quote_value
from knncore.experiments import neighbour_tables, preparation, tie_analysis
from knncore.experiments.neighbour_tables import NeighbourTable
from knncore.experiments.statistics import compute_cross_entropy
from knncore.model import Model
from knncore.prediction import Prediction, build_neighbour_samples, vote_on_neighbours
from knncore.settings import SCORING_METHODS, Settings

ALL_POSITIONS = slice(None)
BLOCK_CELLS = 2**18  # The size of one block of (samples, classes).


def predict_for_each_k(
    data: Dataset, table: NeighbourTable, settings: Settings, depth: int
) -> Array:
    """Return the predicted class index for each k up to `depth`, as (n, depth)."""
    check_k(depth, table.depth)
    return voting.predict_class_indices(
        table.get_neighbour_classes(data, ALL_POSITIONS, depth),
        table.distances[:, :depth],
        settings,
    )


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation:
    """The predictions under some settings. A *position* is an index among the scored samples.

    Attributes
    ----------
    errors, total : int
        The numbers of misclassified and of scored samples.
    predicted : ndarray of shape (total,)
        The predicted labels. `predicted_indices` has them as indices into `data.classes`.
    seconds : float
        The time for fitting and searching.
    """

    data: Dataset
    settings: Settings
    table: NeighbourTable

    def __repr__(self) -> str:
        return (
            f"Evaluation({self.errors:,} errors in {self.total:,}, {self.errors / self.total:.2%}; "
            f"{self.data.name}, {SCORING_METHODS[self.settings.on].label}; "
            f"{self.settings.describe()})"
        )

    @property
    def scored_split(self) -> Split:
        return self.data.get_splits()[self.table.split_name]

    @cached_property
    def predicted_indices(self) -> Array:
        class_indices = predict_for_each_k(self.data, self.table, self.settings, self.settings.k)[
            :, -1
        ]
        return freeze_array(class_indices.copy())

    @cached_property
    def predicted(self) -> Array:
        """The predicted label of each scored sample. No score depends on this copy."""
        return np.asarray(self.data.classes[self.predicted_indices])

    @cached_property
    def error_indices(self) -> Array:
        return freeze_array(np.flatnonzero(self.predicted_indices != self.table.y_true))

    @property
    def errors(self) -> int:
        """The number of misclassified samples."""
        return len(self.error_indices)

    @property
    def total(self) -> int:
        """The number of scored samples."""
        return len(self.table.rows)

    @property
    def seconds(self) -> float:
        """The duration of the neighbour search."""
        return self.table.seconds

    def get_sample_name(self, position: int) -> str:
        return self.scored_split.names[int(self.table.rows[position])]

    def get_sample_image(self, position: int) -> Images:
        """Return the sample at `position` as a grey image from 0 to 255."""
        return self.data.get_grey_image(self.table.split_name, int(self.table.rows[position]))

    def get_prediction(self, position: int) -> Prediction:
        """Return the sample at `position` with its neighbours and their vote."""
        k, data = self.settings.k, self.data
        neighbour_arrays = self.table.indices[position, :k], self.table.distances[position, :k]
        neighbours = build_neighbour_samples(data, self.settings, *neighbour_arrays)
        return vote_on_neighbours(
            self.get_sample_image(position), neighbours, self.settings, data.class_names
        )

    def _compute_fractions(
        self, class_indices: Array, positions: Array | slice = ALL_POSITIONS
    ) -> Array:
        """Return the vote fraction of each sample's class in `class_indices`, at `positions`."""
        k = self.settings.k
        neighbour_arrays = (
            self.table.get_neighbour_classes(self.data, positions, k),
            self.table.distances[positions, :k],
        )
        return voting.compute_fractions_by_k(
            class_indices[positions], *neighbour_arrays, self.settings.vote
        )[:, -1]

    def compute_predicted_fractions(self, positions: Array) -> Array:
        """Return the predicted class's fraction of the vote at `positions`."""
        return self._compute_fractions(self.predicted_indices, positions)

    @cached_property
    def true_class_fractions(self) -> Array:
        """The true class's fraction of each vote, which is the probability that kNN gives it."""
        return freeze_array(self._compute_fractions(self.table.y_true))

    def cross_entropy(self) -> float:
        """Return the mean of -ln(the true class's fraction of the vote)."""
        return float(compute_cross_entropy(self.true_class_fractions))

    def sort_by_difficulty(self, label: object = "") -> Array:
        """Return the positions of the class `label`, or of all, from the easiest to the hardest."""
        positions = self._filter_by_class(np.arange(self.total), label, self.table.y_true)
        # Among equal votes, a near neighbour makes a correct prediction easier and an error harder.
        signed_distances = self.table.distances[positions, 0] * np.where(
            self.true_class_fractions[positions] > 0.5, 1, -1
        )
        return np.asarray(
            positions[
                np.lexsort((signed_distances, -self.true_class_fractions[positions].round(9)))
            ]
        )

    def easiest(self, label: object = "", count: int = 5) -> list[dict[str, object]]:
        """Return the `count` samples of class `label` with the highest true-class probability."""
        return self._describe_with_probability(self.sort_by_difficulty(label)[:count])

    def hardest(self, label: object = "", count: int = 5) -> list[dict[str, object]]:
        """Return the `count` samples of class `label` with the lowest true-class probability."""
        return self._describe_with_probability(self.sort_by_difficulty(label)[::-1][:count])

    def _describe_with_probability(self, positions: Array) -> list[dict[str, object]]:
        """Return `_describe_sample` for each of `positions`, with the true class's probability."""
        return [
            self._describe_sample(position)
            | {"probability": float(self.true_class_fractions[position])}
            for position in positions
        ]

    def _filter_by_class(self, positions: Array, label: object, class_indices: Array) -> Array:
        """Return the `positions` at which `class_indices` is the class `label`; "" keeps all."""
        if label == "":
            return positions
        if str(label) not in self.data.class_names:
            raise InputError(
                f"{quote_value(label)} is not a class of this dataset. Choose another."
            )
        return np.asarray(
            positions[class_indices[positions] == self.data.class_names.index(str(label))]
        )

    def filter_errors(self, label: str, predicted_label: str, order: str) -> Array:
        """Return the positions of the errors with `label` and `predicted_label`; "" matches any.

        `order` is "order" for the dataset's, "sure" for the most confident first, or "unsure".
        """
        positions = self._filter_by_class(
            self._filter_by_class(self.error_indices, label, self.table.y_true),
            predicted_label,
            self.predicted_indices,
        )
        if order == "order":
            return positions
        # Among equal vote fractions, the one with the nearest neighbour is the more confident.
        ranks = np.lexsort(
            (
                self.table.distances[positions, 0],
                -self.compute_predicted_fractions(positions).round(9),
            )
        )
        return np.asarray(positions[ranks if order == "sure" else ranks[::-1]])

    def find_possible_classes(self, positions: Array) -> Array:
        """Return a mask (positions, classes) of the predictions that tie-breaking allows."""
        class_count, settings, table = len(self.data.classes), self.settings, self.table
        is_possible = np.empty((len(positions), class_count), bool)
        for block in split_range(len(positions), BLOCK_CELLS // max(class_count, table.depth)):
            neighbour_arrays = (
                table.get_neighbour_classes(self.data, positions[block]),
                table.distances[positions[block]],
            )
            is_possible[block] = tie_analysis.find_possible_winners(
                *neighbour_arrays,
                settings.k,
                class_count,
                settings.vote,
                is_complete=table.is_complete,
            )
        return is_possible

    def is_decided_by_tie(self, positions: Array) -> Array:
        """Return, for each of `positions`, whether tie-breaking decides the prediction."""
        return np.asarray(self.find_possible_classes(positions).sum(axis=1) > 1)

    def tie_range(self) -> tuple[int, int]:
        """Return the lowest and highest error counts that tie-breaking alone allows."""
        min_errors = max_errors = 0
        for block in split_range(self.total, BLOCK_CELLS // len(self.data.classes)):
            possible = self.find_possible_classes(np.arange(block.start, block.stop))
            can_be_correct = possible[np.arange(len(possible)), self.table.y_true[block]]
            is_always_correct = can_be_correct & (possible.sum(axis=1) == 1)
            min_errors += int((~can_be_correct).sum())
            max_errors += int((~is_always_correct).sum())
        return min_errors, max_errors

    def confusion(self) -> Array:
        """Return the confusion matrix (classes, classes), with the true classes as its rows."""
        class_count = len(self.data.classes)
        cells = self.table.y_true.astype(int) * class_count + self.predicted_indices
        return np.bincount(cells, minlength=class_count * class_count).reshape(
            class_count, class_count
        )

    def class_scores(self) -> dict[str, Array]:
        """Return each class's precision, recall, F1 and sample count. An undefined score is 0."""
        counts = self.confusion()
        correct_counts, predicted_counts, true_counts = (
            counts.diagonal(),
            counts.sum(axis=0),
            counts.sum(axis=1),
        )
        return {
            "precision": correct_counts / np.maximum(predicted_counts, 1),
            "recall": correct_counts / np.maximum(true_counts, 1),
            "f1": 2 * correct_counts / np.maximum(predicted_counts + true_counts, 1),
            "samples": true_counts,
        }

    def _describe_sample(self, position: int) -> dict[str, object]:
        """Return the name, true label and predicted label of the sample at `position`."""
        return {
            "name": self.get_sample_name(position),
            "label": self.data.classes[self.table.y_true[position]].item(),
            "predicted": self.data.classes[self.predicted_indices[position]].item(),
        }

    def mistakes(self) -> list[dict[str, object]]:
        """Return the `name`, `label` and `predicted` label of each misclassified sample."""
        return [self._describe_sample(position) for position in self.error_indices]


def evaluate(
    data: Dataset, settings: Settings | None = None, *, progress: ProgressCallback = ignore_progress
) -> Evaluation:
    """Predict the samples that `settings.on` names, and score the predictions.

    Parameters
    ----------
    data : Dataset
    settings : Settings, optional
        By default, k = 3 on the test set.
    progress : callable, optional
        Called with the completed fraction, from 0 to 1.

    Returns
    -------
    Evaluation
    """
    settings = settings or Settings()
    data = preparation.prepare_dataset(data, settings)
    table = neighbour_tables.create_table_task(data, settings).get_result(progress)
    check_k(settings.k, table.depth)
    return Evaluation(data, settings, table)


def create_unlabelled_prediction_task(data: Dataset, settings: Settings) -> CachedTask[Array]:
    """Return the task that predicts the unlabelled samples, training on all labelled splits."""
    if data.unlabelled is None:
        raise InputError(f"{data.name} has no unlabelled images. Add a test file without labels.")
    queries, settings = (
        data.unlabelled.get_samples(settings),
        settings.but(split="given", on="test"),
    )

    def compute(progress: ProgressCallback) -> Array:
        labelled = Split.concatenate(
            list(preparation.prepare_dataset(data, settings).get_labelled_splits().values())
        )
        classes, class_indices = np.unique(labelled.labels, return_inverse=True)
        samples = labelled.get_samples(settings)
        model = Model(
            samples,
            settings,
            select_training_rows(samples, class_indices, settings),
            data.max_value,
        )
        distances, indices = model.search(queries, settings.k, progress=progress)
        labels = class_indices.take(indices, mode="wrap")
        return np.asarray(classes[voting.predict_class_indices(labels, distances, settings)[:, -1]])

    return CachedTask(("unlabelled", settings), compute, data)
