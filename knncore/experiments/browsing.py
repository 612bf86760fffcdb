"""Browse a dataset: filter samples, average classes, and find doubtful labels."""

import numpy as np

from knncore._utils.cache import CachedTask
from knncore._utils.progress import ProgressCallback
from knncore._utils.types import Array, Images
from knncore.datasets.dataset import Dataset
from knncore.experiments import neighbour_tables, published
from knncore.preprocessing.images import scale_to_grey
from knncore.settings import Settings

DOUBTFUL_NEIGHBOUR_COUNT = 10  # This many neighbours must all disagree with a label.


def filter_rows(data: Dataset, split: str, label: str, query: str) -> Array:
    """Return the rows of `split` with `label`, whose index is `query` or whose name contains it.

    An empty `label` or `query` matches every row.
    """
    names = data.get_splits()[split].names
    rows = np.arange(len(names))
    if label and split in data.class_indices:
        rows = rows[data.class_indices[split] == data.class_names.index(label)]
    query = query.strip().casefold()
    if query.isdecimal() and len(query) < 10 and int(query) < len(names):
        return np.extract(rows == int(query), rows)
    if not query:
        return rows
    return np.array([row for row in rows.tolist() if query in names[row].casefold()], int)


def count_classes(data: Dataset, split: str) -> Array:
    """Return the number of samples of each class in `split`."""
    return np.bincount(data.class_indices[split], minlength=len(data.classes))


def create_mean_images_task(data: Dataset) -> CachedTask[dict[str, Images]]:
    """Return the task that computes each class's mean training image."""

    def compute(_: ProgressCallback) -> dict[str, Images]:
        class_indices = data.class_indices["train"]
        return {
            data.class_names[class_index]: scale_to_grey(
                data.train.images[class_indices == class_index].mean(axis=0), data.max_value
            )
            for class_index in np.unique(class_indices)
        }

    return CachedTask(("means",), compute, data)


def create_doubtful_labels_task(data: Dataset, settings: Settings) -> CachedTask[Array]:
    """Return the task that finds the training rows whose nearest others all have another label."""
    search_settings = settings.but(train_size=0) if settings.subset == "prototypes" else settings
    # Nothing is scored here, so a fitted step may see all rows. Leave-one-out would refit it.
    search_settings = search_settings.but(
        on="train" if search_settings.has_fitted_step else "loo"
    ).to_search_key()
    table_task = neighbour_tables.create_table_task(data, search_settings, DOUBTFUL_NEIGHBOUR_COUNT)

    def compute(progress: ProgressCallback) -> Array:
        table = table_task.get_result(progress)
        is_other = table.indices.astype(np.int32) % len(data.train) != table.rows[:, None]
        is_counted = is_other & (
            is_other.cumsum(axis=1, dtype=np.int16) <= DOUBTFUL_NEIGHBOUR_COUNT
        )
        has_same_label = table.get_neighbour_classes(data, slice(None)) == table.y_true[:, None]
        return np.asarray(table.rows[~(has_same_label & is_counted).any(axis=1)])

    return CachedTask(("doubtful labels", search_settings), compute, data)


def is_unconfirmed(settings: Settings, split: str, row: int) -> bool:
    """Return whether `row` of `split` is an MNIST test label that a crowd study did not confirm."""
    as_published = (settings.dataset, settings.split, settings.classes) == ("mnist", "given", "all")
    return as_published and split == "test" and row in published.UNCONFIRMED_TEST_ROWS
