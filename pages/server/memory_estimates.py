"""The peak memory of each kind of task, by which the job queue admits it.

The figures are upper estimates from measurements with `python -m benchmarks load uploads`.
"""

from collections.abc import Hashable

from knncore._utils import parallel
from knncore._utils.cache import CachedTask
from knncore.datasets.dataset import Dataset
from knncore.experiments.lesson import failure_modes
from knncore.experiments.neighbour_tables import EXTRA_NEIGHBOUR_COUNT
from knncore.experiments.preparation import estimate_index_bytes
from knncore.metrics.registry import METRICS
from knncore.preprocessing.augmentation import AUGMENTATIONS
from knncore.preprocessing.features import FEATURES
from knncore.preprocessing.reduction import MAX_COVARIANCE_DIMENSIONS
from knncore.settings import MAX_K, PRESETS, Settings
from pages.server.budget import MB

WORKER_BYTES = 50 * MB  # the peak of one search thread
MIN_SEARCH_BYTES = 15 * MB
TABLE_CELL_BYTES = 26  # an index and a distance, in the table and in its partial copy
VARIANT_VALUE_BYTES = 6  # per training value, for a program variant's transformed copy
OUTPUT_EXPANSION = 14  # bytes of memory per byte of a program's output
RECOGNITION_BYTES = 220 * MB  # for a picture that is already decoded
MAX_INITIAL_UPLOAD_BYTES = 200 * MB
FIXED_TASK_BYTES = {"recogniser": 100 * MB, "map": 120 * MB, "model table": 170 * MB}


def estimate_model_bytes(data: Dataset, settings: Settings) -> int:
    """Return the peak memory of building a model of `data` and searching it."""
    feature, samples = FEATURES[settings.features], data.train.get_samples(settings)
    reranking, value_count = METRICS[settings.metric].reranking, samples[0].size
    row_count = min(settings.train_size or len(data.train), len(data.train))
    row_count *= 1 + len(AUGMENTATIONS[settings.augment].transforms)
    uses_folds, is_reduced = settings.on == "folds", settings.reduce != "none"
    is_copied = row_count != len(data.train) or settings.order != "given" or uses_folds
    value_bytes = samples.itemsize * (is_copied + uses_folds / 2)
    value_bytes += feature.uses_intensities + (reranking.bytes_per_pixel if reranking else 0)
    value_bytes += feature.standardise * (4 if samples.itemsize == 1 else 8)
    value_bytes += 4 * (samples.itemsize > 1)  # Floats may be sketched in all dimensions.
    value_bytes += 8 * (is_reduced and value_count > MAX_COVARIANCE_DIMENSIONS)
    row_bytes = value_count * value_bytes + 8 * settings.dimensions * is_reduced
    # `WORKER_COUNT` is read on each call, because the server lowers it after the import.
    search_bytes = min(
        parallel.WORKER_COUNT * WORKER_BYTES, MIN_SEARCH_BYTES + 3 * row_count * value_count
    )
    return int(row_count * row_bytes + estimate_index_bytes(data, settings) + search_bytes)


def estimate_table_bytes(data: Dataset, settings: Settings, depth: int) -> int:
    """Return the peak memory of finding `depth` neighbours of each scored sample."""
    scored_count = len(data.class_indices.get(settings.on, data.train))
    return estimate_model_bytes(data, settings) + scored_count * depth * TABLE_CELL_BYTES


def estimate_step_bytes(key: tuple[Hashable, ...], data: object) -> int:
    """Return the peak memory of the step `key` on `data`, or 0 for a step that needs little."""
    if isinstance(key[0], str) and key[0] in FIXED_TASK_BYTES:
        return FIXED_TASK_BYTES[key[0]]
    if not isinstance(data, Dataset):
        return 0
    match key:
        case (
            "model" | "reconstruction" | "prediction" | "terms" | "split vote",
            Settings() as settings,
            *_,
        ):
            return estimate_model_bytes(data, settings)
        case ("table", Settings() as settings, int(depth)):
            return estimate_table_bytes(data, settings, depth)
        case ("curve", Settings() as settings, over, *_):
            return estimate_table_bytes(
                data, settings, EXTRA_NEIGHBOUR_COUNT + (MAX_K if over == "k" else settings.k)
            )
        case ("doubtful labels", Settings() as settings):
            return estimate_table_bytes(data, settings, EXTRA_NEIGHBOUR_COUNT + settings.k)
        case ("ablation", Settings() as settings):
            return estimate_table_bytes(data, settings.but(**PRESETS["best"]), MAX_K)
        case ("cross-check", Settings() as settings):
            float_bytes = 4 * _count_training_values(data, settings)
            return (
                estimate_table_bytes(data, settings, EXTRA_NEIGHBOUR_COUNT + settings.k)
                + float_bytes
            )
        case ("variant search", Settings() as settings):
            copy_bytes = VARIANT_VALUE_BYTES * _count_training_values(data, settings)
            return estimate_model_bytes(data, settings) + copy_bytes
        case ("unlabelled", Settings() as settings):
            return 2 * estimate_model_bytes(data, settings) + data.nbytes
        case ("split", _):
            return 3 * data.nbytes
        case ("means",):
            return data.train.images.nbytes
        case ("noisy", int(level)):
            return 6 * failure_modes.TRAIN_SIZE * failure_modes.NOISE_PIXEL_COUNTS[level]
    return 0


def estimate_task_bytes[T](task: CachedTask[T]) -> int:
    """Return the peak memory of computing `task`."""
    return estimate_step_bytes(task.key, task.dataset)


def estimate_diagnosis_bytes(data: Dataset, settings: Settings, output_size: int) -> int:
    """Return the memory for evaluating `data` and parsing `output_size` bytes of output."""
    return (
        estimate_table_bytes(data, settings, EXTRA_NEIGHBOUR_COUNT + settings.k)
        + OUTPUT_EXPANSION * output_size
    )


def estimate_upload_bytes(upload_size: int) -> int:
    """Return the first reservation for reading an upload. The readers report any more."""
    return min(upload_size, MAX_INITIAL_UPLOAD_BYTES)


def _count_training_values(data: Dataset, settings: Settings) -> int:
    """Return the number of pixel values in the training samples that `settings` select."""
    row_count = min(settings.train_size or len(data.train), len(data.train))
    return row_count * data.shape[0] * data.shape[1]
