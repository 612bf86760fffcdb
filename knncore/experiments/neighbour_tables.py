"""The expensive step of every experiment: the table of neighbours, and its cached search.

A table depends on neither k nor the vote, and every prediction, chart and gallery is derived from
it. The functions here take a dataset from `prepare_dataset`.
"""

import logging
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from knncore._utils.cache import CACHE, CachedTask
from knncore._utils.progress import (
    SUPERVISOR,
    ProgressCallback,
    WorkInterrupted,
    read_active_clock,
    scale_progress,
)
from knncore._utils.types import Array
from knncore.datasets.dataset import Dataset
from knncore.datasets.sampling import select_subset, take_rows, uses_prototypes
from knncore.errors import InputError
from knncore.experiments import cross_validation, preparation
from knncore.metrics.registry import METRICS
from knncore.preprocessing.augmentation import AUGMENTATIONS
from knncore.settings import MAX_K, SCORING_METHODS, Settings

EXTRA_NEIGHBOUR_COUNT = 12  # The neighbours beyond the k-th, which show what ties with it.
MAX_SHALLOW_K = 15  # One table serves every k up to this, and a deeper one the rest.
log = logging.getLogger(__name__)


@dataclass(frozen=True, repr=False)
class NeighbourTable:
    """For each scored sample, its neighbours in the training set, nearest first."""

    split_name: str
    """The split that the scored samples belong to."""
    rows: Array
    """(n,) The rows of the scored samples in that split."""
    y_true: Array
    """(n,) The true class indices."""
    indices: Array
    """(n, depth) The sample ids that `Model` defines."""
    distances: Array
    is_complete: bool = False
    """Whether there are no further neighbours."""
    folds: Array | None = None
    seconds: float = 0
    """The time for fitting and searching."""

    @property
    def depth(self) -> int:
        return int(self.indices.shape[1])

    def get_neighbour_classes(
        self, data: Dataset, positions: Array | slice, depth: int | None = None
    ) -> Array:
        """Return the class indices of the first `depth` neighbours of each of `positions`."""
        return data.class_indices["train"].take(self.indices[positions, :depth], mode="wrap")

    def select_samples(self, positions: Array) -> NeighbourTable:
        """Return the table of the samples at `positions`."""
        columns = (self.rows, self.y_true, self.indices, self.distances)
        rows, y_true, indices, distances = (column[positions] for column in columns)
        return NeighbourTable(self.split_name, rows, y_true, indices, distances, self.is_complete)


def get_scored_split_name(data: Dataset, settings: Settings) -> str:
    """Return the split of `data` that `settings.on` scores, or raise if it is missing."""
    name = settings.on if settings.on in ("test", "validation") else "train"
    if name not in data.get_labelled_splits():
        suggested_split = "50/25/25" if name == "validation" else "75/25"
        raise InputError(
            f"There is no {name} set. Make one with the split {suggested_split}, "
            "or score on loo or folds."
        )
    return name


def select_scored_rows(data: Dataset, settings: Settings) -> Array:
    """Return the rows of the scored split that `settings` select, ascending."""
    name = get_scored_split_name(data, settings)
    if name != "train":
        return select_subset(len(data.class_indices[name]), settings.test_size, settings)
    if not uses_prototypes(len(data.train), settings):
        return select_subset(len(data.train), settings.train_size, settings)
    if settings.on == "train":
        return np.sort(preparation.create_model_task(data, settings).get_result().rows)
    return np.arange(len(data.train))  # each fold then chooses its own prototypes


def get_max_k(settings: Settings) -> int:
    """Return the largest k that one search serves together with all smaller ones."""
    reranking = METRICS[settings.metric].reranking
    return min(reranking.shortlist_size, MAX_K) if reranking else MAX_K


def create_table_task(
    data: Dataset, settings: Settings, k: int | None = None
) -> CachedTask[NeighbourTable]:
    """Return the task for a table that is deep enough for `k`, or else for `settings.k`."""
    create_task = partial(_create_task, data, settings.to_search_key())
    requested_k, reranking = k or settings.k, METRICS[settings.metric].reranking
    if reranking:  # The whole shortlist is reranked for any k.
        return create_task(
            reranking.shortlist_size if requested_k <= reranking.shortlist_size else MAX_K
        )
    deep_task = create_task(MAX_K + EXTRA_NEIGHBOUR_COUNT)
    return (
        deep_task
        if requested_k > MAX_SHALLOW_K or CACHE.peek(deep_task) is not None
        else create_task(MAX_SHALLOW_K + EXTRA_NEIGHBOUR_COUNT)
    )


def _create_task(data: Dataset, settings: Settings, depth: int) -> CachedTask[NeighbourTable]:
    """Return the task for the table of exactly `depth` columns."""
    return CachedTask(
        ("table", settings, depth), partial(compute_table, data, settings, depth), data
    )


class _TableBuilder:
    """A table of neighbours that is filled batch by batch."""

    def __init__(self, data: Dataset, settings: Settings) -> None:
        self.split, self.rows = (
            get_scored_split_name(data, settings),
            select_scored_rows(data, settings),
        )
        self.y_true = data.class_indices[self.split][self.rows]
        self.is_done = np.zeros(len(self.rows), bool)
        self.indices, self.distances = np.empty((0, 0), np.intp), np.empty((0, 0))
        self.is_complete = False
        self.seconds = 0.0
        copy_count = 1 + len(AUGMENTATIONS[settings.augment].transforms)
        self.index_dtype = np.min_scalar_type(len(data.train) * copy_count)

    @property
    def depth(self) -> int:
        """The number of columns, which is 0 before `allocate`."""
        return int(self.indices.shape[1])

    def allocate(self, depth: int, *, is_complete: bool) -> None:
        """Create the empty arrays, with `depth` columns."""
        self.indices = np.empty((len(self.rows), depth), self.index_dtype)
        self.distances = np.empty((len(self.rows), depth))
        self.is_complete = is_complete

    def add_batch(self, positions: Array, distances: Array, indices: Array) -> None:
        """Store the `distances` and `indices` of the samples at `positions`."""
        if np.array_equal(positions, np.arange(len(self.rows))):  # A copy would double the memory.
            self.distances, self.indices = distances, indices
        else:
            self.distances[positions], self.indices[positions] = distances, indices
        self.is_done[positions] = True

    def restore(self, partial_table: NeighbourTable) -> None:
        """Start from the result of an earlier `build_table`."""
        self.allocate(partial_table.depth, is_complete=partial_table.is_complete)
        positions = self.rows.searchsorted(partial_table.rows)
        self.add_batch(positions, partial_table.distances, partial_table.indices)
        self.seconds = partial_table.seconds

    def build_table(self) -> NeighbourTable:
        """Return the table of the samples that are done."""
        arrays = self.rows, self.y_true, self.indices, self.distances
        table = NeighbourTable(self.split, *arrays, self.is_complete)
        table = table if self.is_done.all() else table.select_samples(np.flatnonzero(self.is_done))
        return replace(table, seconds=self.seconds)


def compute_table(
    data: Dataset, settings: Settings, depth: int, progress: ProgressCallback
) -> NeighbourTable:
    """Find `depth` neighbours of each scored sample. An interrupted search resumes when rerun."""
    log.info("Searching: %s, %s", SCORING_METHODS[settings.on].label, settings.describe())
    builder = _TableBuilder(data, settings)
    folds = cross_validation.assign_folds(data, settings, builder.y_true)
    partial_task = replace(
        _create_task(data, settings, depth), key=("partial table", settings, depth)
    )
    if partial_table := CACHE.pop(partial_task):
        builder.restore(partial_table)
    try:
        _fill_table(builder, data, settings, folds, depth, progress)
    except WorkInterrupted:
        if builder.is_done.any() and not builder.is_done.all():
            CACHE.store(partial_task, builder.build_table())
        raise
    return replace(builder.build_table(), folds=folds if settings.on == "folds" else None)


def _fill_table(
    builder: _TableBuilder,
    data: Dataset,
    settings: Settings,
    folds: Array | None,
    depth: int,
    progress: ProgressCallback,
) -> None:
    """Search for the samples that `builder` lacks, and show the table as it grows."""
    rows, samples = builder.rows, data.get_splits()[builder.split].get_samples(settings)
    excludes_own_row, supervisor = settings.on == "loo" and folds is None, SUPERVISOR.get()
    planner = cross_validation.BatchPlanner(
        rows,
        is_supervised=supervisor is not None,
        queries_are_rows=builder.split == "train" and folds is None,
    )
    for model, positions in cross_validation.iterate_models(
        data, settings, rows, folds, builder.is_done
    ):
        # The first fold is the largest, and so leaves the fewest training samples.
        if not builder.depth:
            available = model.count_available_neighbours(excludes_own_row=excludes_own_row)
            if available < 1:
                raise InputError(
                    "Leave-one-out needs at least two training samples, but there is one. "
                    "Increase train_size."
                )
            builder.allocate(min(depth, available), is_complete=depth >= available)
        builder.seconds += model.seconds
        for batch in planner.plan_batches(model, positions, builder.depth):
            start, fraction = read_active_clock(), builder.is_done.mean()
            neighbours = model.search(
                take_rows(samples, rows[batch]),
                builder.depth,
                excluded_rows=rows[batch] if excludes_own_row else None,
                progress=scale_progress(
                    progress, fraction, min(fraction + len(batch) / len(rows), 1)
                ),
            )
            builder.add_batch(batch, *neighbours)
            builder.seconds += read_active_clock() - start
            if supervisor and not builder.is_done.all() and (folds is None or folds.max() < 20):
                supervisor.publish_partial_result(builder.build_table())
