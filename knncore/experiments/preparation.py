"""Prepare a dataset and fit a model for some settings, as cached tasks."""

from knncore._utils.cache import CachedTask
from knncore._utils.progress import ProgressCallback
from knncore.datasets.dataset import Dataset
from knncore.datasets.sampling import select_training_rows
from knncore.datasets.sources import BUILT_IN_DATASETS
from knncore.datasets.splitting import get_view_key, split_dataset
from knncore.errors import InputError
from knncore.model import Model
from knncore.preprocessing.augmentation import AUGMENTATIONS
from knncore.preprocessing.features import FEATURES
from knncore.search.sketch import SKETCH_AXIS_COUNT
from knncore.settings import Settings


def create_split_task(data: Dataset, settings: Settings) -> CachedTask[Dataset]:
    """Return the task that applies the classes and the split of `settings` to `data`."""
    view = get_view_key(settings)
    return CachedTask(("split", view), lambda _: split_dataset(data, settings), data)


def prepare_dataset(data: Dataset, settings: Settings) -> Dataset:
    """Return `data` with the classes and the split of `settings`, from the cache if possible."""
    names_built_in = settings.dataset != Settings.dataset and settings.dataset in BUILT_IN_DATASETS
    source = data.provenance.source
    if names_built_in and source in BUILT_IN_DATASETS and source != settings.dataset:
        raise InputError(
            f"These settings are for the dataset {settings.dataset}, but {source} was given. "
            f'Use knncore.load("{settings.dataset}"), or settings.but(dataset="{source}").'
        )
    return (
        data
        if get_view_key(settings) in ((), data.provenance.view)
        else create_split_task(data, settings).get_result()
    )


def estimate_index_bytes(data: Dataset, settings: Settings) -> int:
    """Return the size of the structure that a model builds on its first large search."""
    row_count = min(settings.train_size or len(data.train), len(data.train))
    row_count *= 1 + len(AUGMENTATIONS[settings.augment].transforms)
    is_binary = data.max_value == 1 or FEATURES[settings.features].transformed_max == 1
    return row_count * max(is_binary * data.shape[0] * data.shape[1], 4 * SKETCH_AXIS_COUNT)


def create_model_task(data: Dataset, settings: Settings) -> CachedTask[Model]:
    """Return the task that fits a `Model` on the training samples that `settings` select."""
    model_settings = settings.but(on="train").to_search_key()

    def compute(_: ProgressCallback) -> Model:
        samples = data.train.get_samples(model_settings)
        rows = select_training_rows(samples, data.class_indices["train"], model_settings)
        return Model(samples, model_settings, rows, data.max_value)

    return CachedTask(
        ("model", model_settings),
        compute,
        data,
        growth_bytes=estimate_index_bytes(data, model_settings),
    )
