"""Project digits onto a plane, where kNN's decision regions can be drawn.

Both axes run from 0 to 100. x is the total intensity. y, which points down, is the fraction of that
intensity in the lower half of the digit's bounding box.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from knncore import voting
from knncore._utils.types import Array
from knncore.datasets.dataset import Dataset
from knncore.model import nearest
from knncore.settings import Settings

TRAINING_POINT_COUNT, TEST_POINT_COUNT = 60, 600
MAX_POINT_COUNT = 90
GRID_SIZE = 72  # cells per side of the grid on which the regions are computed
MARGIN = 6
_EDIT_SHAPE = (MAX_POINT_COUNT, 10, 101, 101)  # ranges of an edit's point index, label, x and y


def encode_edit(point_index: int, label: int, x: int, y: int) -> int:
    """Encode the new `label` and position of `point_index` as one integer, for use in links."""
    return int(np.ravel_multi_index((point_index, label, x, y), _EDIT_SHAPE))


def decode_point_index(edit_code: int) -> int:
    """Return the index of the point that `edit_code`, from `encode_edit`, changes."""
    return edit_code // int(np.prod(_EDIT_SHAPE[1:]))


def _compute_features(images: Array) -> Array:
    """Return the total intensity and lower-half fraction of `images`, of shape (n, 2)."""
    total_intensity = images.sum(axis=(1, 2), dtype=float)
    row_sums = images.sum(axis=2, dtype=float)
    top, bottom = (
        (row_sums > 0).argmax(axis=1),
        row_sums.shape[1] - (row_sums[:, ::-1] > 0).argmax(axis=1),
    )
    is_lower_half = np.arange(row_sums.shape[1]) + 0.5 > (top + bottom)[:, None] / 2
    return np.column_stack(
        [total_intensity, (row_sums * is_lower_half).sum(axis=1) / total_intensity]
    )


@dataclass(frozen=True, eq=False)
class PlanarDataset:
    """Labelled training and test points on the plane, each of shape (n, 2)."""

    points: Array
    labels: Array
    rows: Array
    """The row in MNIST's training set of each point's image."""
    test_points: Array
    test_labels: Array

    def find_neighbours(self, queries: Array, k: int) -> Array:
        """Return the indices (queries, k) of the `k` points nearest to each of `queries`."""
        return nearest(self.points, queries, k).indices

    def _predict_for_all_k(self, queries: Array) -> Array:
        """Return the predicted labels of `queries`, of shape (queries, points): a column per k."""
        distances = np.linalg.norm(queries[:, None] - self.points, axis=2)
        order = np.argsort(distances, axis=1, kind="stable")
        sorted_distances = np.take_along_axis(distances, order, 1)
        return voting.predict_class_indices(
            self.labels[order], sorted_distances, Settings()
        ).astype(np.uint8)

    @cached_property
    def regions(self) -> Array:
        """The predicted label of each cell for every k: (GRID_SIZE, GRID_SIZE, points)."""
        y, x = (np.indices((GRID_SIZE, GRID_SIZE)).reshape(2, -1) + 0.5) * 100 / GRID_SIZE
        return self._predict_for_all_k(np.column_stack([x, y])).reshape(GRID_SIZE, GRID_SIZE, -1)

    @cached_property
    def training_error(self) -> Array:
        """The error rate on the training points for every k, from 1."""
        return np.asarray(
            (self._predict_for_all_k(self.points) != self.labels[:, None]).mean(axis=0)
        )

    @cached_property
    def test_error(self) -> Array:
        """The error rate on the test points for every k, from 1."""
        return np.asarray(
            (self._predict_for_all_k(self.test_points) != self.test_labels[:, None]).mean(axis=0)
        )


def build_planar_dataset(
    mnist: Dataset, digits: Sequence[int], edits: Sequence[int] = ()
) -> PlanarDataset:
    """Project samples of `digits` onto the plane, and apply `edits`, skipping invalid ones."""
    class_count = len(digits)
    rows_by_class = [np.flatnonzero(mnist.train.labels == digit) for digit in digits]
    train_rows = np.concatenate(
        [class_rows[: TRAINING_POINT_COUNT // class_count] for class_rows in rows_by_class]
    )
    test_rows = np.concatenate(
        [class_rows[-TEST_POINT_COUNT // class_count :] for class_rows in rows_by_class]
    )
    features = _compute_features(mnist.train.images[np.append(train_rows, test_rows)])
    low, high = np.percentile(features, [1, 99], axis=0)
    coordinates = (MARGIN + (features - low) / (high - low) * (100 - 2 * MARGIN)).clip(2, 98)
    test_points, test_labels = coordinates[len(train_rows) :], mnist.train.labels[test_rows]
    points, labels, image_rows = (
        list(coordinates[: len(train_rows)]),
        list(mnist.train.labels[train_rows]),
        list(train_rows),
    )
    for edit_code in sorted(code for code in edits if code < np.prod(_EDIT_SHAPE)):
        point_index, label, x, y = map(int, np.unravel_index(edit_code, _EDIT_SHAPE))
        position = np.array([x, y], float)
        if label not in digits or point_index > len(points):
            continue
        if point_index == len(points):  # a new point takes the nearest test image of its class
            distances = np.linalg.norm(test_points - position, axis=1) + 1000 * (
                test_labels != label
            )
            points.append(position)
            labels.append(label)
            image_rows.append(test_rows[distances.argmin()])
        points[point_index], labels[point_index] = position, label
    return PlanarDataset(
        np.array(points), np.array(labels), np.array(image_rows), test_points, test_labels
    )
