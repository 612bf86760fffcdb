"""Assign samples to folds, fit each fold's model, and plan the batches of a search."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice

import numpy as np

from knncore._utils.progress import read_active_clock
from knncore._utils.types import Array
from knncore.datasets.dataset import Dataset
from knncore.datasets.sampling import assign_stratified_folds, select_training_rows, uses_prototypes
from knncore.errors import InputError
from knncore.experiments import preparation
from knncore.model import Model
from knncore.settings import Settings

FIRST_BATCH_SIZE = 16
MAX_BATCH_GROWTH = 5
# The time between partial results, and about the most that an interruption loses.
BATCH_SECONDS = 3.0
PREVIEW_BATCH_COUNT = 4  # The number of batches before a search that takes all rows at once.
MAX_REFIT_OPERATIONS = 2**35  # The limit for a leave-one-out that refits for each sample.


def estimate_refit_operations(data: Dataset, settings: Settings) -> float:
    """Return the cost of fitting anew for each left-out sample, or 0 if nothing is fitted."""
    if uses_prototypes(len(data.train), settings):
        return np.inf
    if not settings.has_fitted_step:
        return 0
    row_count = min(settings.train_size or len(data.train), len(data.train))
    pixel_count: int = data.train.images[0].size
    decomposition = pixel_count**3 if settings.reduce != "none" else 0
    return row_count * (20 * row_count * pixel_count + decomposition)


def assign_folds(data: Dataset, settings: Settings, y_true: Array) -> Array | None:
    """Return each scored sample's fold, or None if one model can score them all."""
    if settings.on == "folds":
        return assign_stratified_folds(y_true, settings.folds, settings.seed)
    operations = estimate_refit_operations(data, settings)
    if settings.on != "loo" or len(y_true) < 2 or operations == 0:
        return None
    if operations > MAX_REFIT_OPERATIONS:
        fitted_steps = {
            "subset=prototypes": uses_prototypes(len(data.train), settings),
            f"features={settings.features}": settings.but(reduce="none").has_fitted_step,
            f"reduce={settings.reduce}": settings.but(features="pixels").has_fitted_step,
        }
        names = " and ".join(name for name, is_used in fitted_steps.items() if is_used)
        raise InputError(
            f"Leave-one-out would have to fit {names} again for each of {len(y_true):,} samples, "
            "which takes too long. Set Score on to Cross-validation (on=folds) instead."
        )
    return np.arange(len(y_true))


def iterate_models(
    data: Dataset, settings: Settings, rows: Array, folds: Array | None, is_done: Array
) -> Iterator[tuple[Model, Array]]:
    """Yield each model, with the positions in `rows` that it scores, other than `is_done`."""
    if folds is None:
        yield preparation.create_model_task(data, settings).get_result(), np.flatnonzero(~is_done)
        return
    samples = data.train.get_samples(settings)
    for fold in np.unique(folds[~is_done]):
        is_held_out = folds == fold
        train_rows = select_fold_rows(data, settings, rows[is_held_out])
        yield (
            Model(samples, settings, train_rows, data.max_value),
            np.flatnonzero(is_held_out & ~is_done),
        )


def select_fold_rows(data: Dataset, settings: Settings, held_out_rows: Array) -> Array:
    """Return the training rows, in order, of the model that scores `held_out_rows`."""
    samples, codes = data.train.get_samples(settings), data.class_indices["train"]
    if uses_prototypes(len(data.train), settings):
        train_rows = np.setdiff1d(np.arange(len(samples)), held_out_rows)
        return np.asarray(
            train_rows[select_training_rows(samples[train_rows], codes[train_rows], settings)]
        )
    rows = select_training_rows(samples, codes, settings)
    return np.asarray(rows[~np.isin(rows, held_out_rows)])


class BatchPlanner:
    """Splits one search into batches. A supervised search starts small, for an early result."""

    def __init__(self, rows: Array, *, is_supervised: bool, queries_are_rows: bool) -> None:
        """`queries_are_rows` says that the scored `rows` are the model's own training rows."""
        self.rows, self.is_supervised, self.queries_are_rows = rows, is_supervised, queries_are_rows
        self.batch_size = FIRST_BATCH_SIZE

    def plan_batches(self, model: Model, positions: Array, depth: int) -> Iterable[Array]:
        """Return batches that together cover `positions`."""
        growing_batches = self._generate_batches(positions) if self.is_supervised else iter(())
        has_all_rows = self.queries_are_rows and len(model.sample_ids) == len(self.rows)
        if has_all_rows and model.index.uses_symmetric_search(depth):
            # The symmetric algorithm needs all rows at once, in the model's order.
            return chain(
                islice(growing_batches, PREVIEW_BATCH_COUNT), [self.rows.searchsorted(model.rows)]
            )
        return growing_batches if self.is_supervised else [positions]

    def _generate_batches(self, positions: Array) -> Iterator[Array]:
        """Yield `positions` in random batches, so that an early error rate is unbiased."""
        remaining = np.random.default_rng(0).permutation(positions)
        while len(remaining):
            count = len(remaining) if len(remaining) < 2 * self.batch_size else self.batch_size
            start = read_active_clock()
            yield np.sort(remaining[:count])
            growth = min(BATCH_SECONDS / max(read_active_clock() - start, 1e-9), MAX_BATCH_GROWTH)
            self.batch_size = max(self.batch_size, int(count * growth))
            remaining = remaining[count:]
