"""Explain a prediction: its neighbours, and the pixels that contribute to each distance."""

import numpy as np

from knncore import voting
from knncore._utils.cache import CachedTask
from knncore._utils.progress import ProgressCallback, ignore_progress
from knncore._utils.types import Array, Images
from knncore._utils.validation import flatten_samples
from knncore.datasets.dataset import Dataset
from knncore.experiments import preparation
from knncore.experiments.evaluation import Evaluation
from knncore.model import Model
from knncore.prediction import (
    NeighbourSample,
    Prediction,
    build_neighbour_samples,
    get_training_sample,
    predict_sample,
)
from knncore.preprocessing.features import FEATURES
from knncore.preprocessing.images import scale_to_grey
from knncore.settings import Settings

MAX_DECOMPOSED_NEIGHBOURS = 5  # The number of neighbours whose distances are decomposed.
SPLIT_VOTE_SEARCH_SIZE = 32  # The number of samples among which a split vote is searched for.
# The number of training samples on which an illustrative reduction is fitted.
RECONSTRUCTION_TRAIN_SIZE = 3000
# The number of neighbours among which one of the true class is searched for.
MAX_TRUE_CLASS_DEPTH = 2000


def create_prediction_task(
    data: Dataset, settings: Settings, split: str, row: int
) -> CachedTask[Prediction]:
    """Return the task that predicts the sample at `row` of `split`."""
    model_task = preparation.create_model_task(data, settings)

    def compute(_: ProgressCallback) -> Prediction:
        sample, own_row = (
            data.get_splits()[split].get_samples(settings)[row],
            row if split == "train" else None,
        )
        return predict_sample(
            data,
            settings,
            model_task.get_result(),
            sample,
            data.get_grey_image(split, row),
            own_row,
        )

    return CachedTask(("prediction", settings, split, row), compute, data)


def compute_distance_terms(model: Model, query: Array, neighbour_samples: Array) -> Array:
    """Return each position's term (n, rows, columns) of the distances from `query` to n samples."""
    samples, preprocessor = np.concatenate([query[None], neighbour_samples]), model.preprocessing
    if reranking := model.metric.reranking:
        images = preprocessor.transform_images(samples)
        return reranking.compute_terms(images[0], images[1:])
    vectors = preprocessor.transform(samples).astype(float)
    if samples.dtype != np.uint8 and model.metric.create_with_p:
        # Only the terms' proportions are shown, and unscaled p-th powers can overflow.
        vectors /= np.abs(vectors - vectors[0]).max() or 1
    terms = model.metric.terms(vectors[:1], vectors[1:])
    shape = (
        (1, -1) if preprocessor.projection else preprocessor.extract_features(samples[:1]).shape[1:]
    )
    terms = terms.reshape(len(neighbour_samples), *shape)
    if terms.ndim == 2:
        return terms[:, None]
    return np.asarray(model.metric.combine.reduce(terms, axis=tuple(range(1, terms.ndim - 2))))


def scale_terms_to_grey(terms: Array) -> Images:
    """Scale `terms` to grey images, with the largest term as 255."""
    return np.asarray(np.rint(terms * 255 / (terms.max() or 1)), np.uint8)


def create_distance_decomposition_task(
    result: Evaluation, position: int
) -> CachedTask[list[tuple[NeighbourSample, Images]]]:
    """Return the task that pairs neighbours of the sample at `position` with their distance terms.

    It takes the nearest neighbours, and then the nearest of the true class.
    """
    data, settings, table = result.data, result.settings, result.table
    model_task, row = preparation.create_model_task(data, settings), int(table.rows[position])

    def compute(_: ProgressCallback) -> list[tuple[NeighbourSample, Images]]:
        model, query = model_task.get_result(), result.scored_split.get_samples(settings)[row]
        count = min(settings.k, MAX_DECOMPOSED_NEIGHBOURS)
        sample_ids, distances = table.indices[position], table.distances[position]

        def find_true_class_ranks() -> Array:
            return np.flatnonzero(
                data.class_indices["train"].take(sample_ids, mode="wrap") == table.y_true[position]
            )

        if len(find_true_class_ranks()) == 0 and settings.on != "folds":
            own_row = np.array([row]) if settings.on == "loo" else None
            depth = min(
                MAX_TRUE_CLASS_DEPTH,
                model.count_available_neighbours(excludes_own_row=own_row is not None),
            )
            deep_neighbours = model.search(query[None], depth, excluded_rows=own_row)
            sample_ids = np.append(sample_ids, deep_neighbours.indices[0])
            distances = np.append(distances, deep_neighbours.distances[0])
        ranks = [*range(count), *(rank for rank in find_true_class_ranks()[:1] if rank >= count)]
        samples = data.train.get_samples(settings)
        neighbour_samples = [
            get_training_sample(data, settings, samples, int(value)) for value in sample_ids[ranks]
        ]
        neighbours = build_neighbour_samples(data, settings, sample_ids[ranks], distances[ranks])
        return list(
            zip(
                neighbours,
                scale_terms_to_grey(
                    compute_distance_terms(model, query, np.stack(neighbour_samples))
                ),
                strict=True,
            )
        )

    return CachedTask(("terms", settings, row), compute, data)


def visualise_preprocessing(model: Model, sample: Array, max_value: int) -> dict[str, Images]:
    """Return an image of `sample` after each preprocessing step of `model`, by the step's title."""
    settings, preprocessor = model.settings, model.preprocessing
    feature, images = FEATURES[settings.features], {}
    if feature.transform and feature.extract:
        images["Redrawn"] = preprocessor.transform_images(sample[None])[0]
    values = preprocessor.extract_features(sample[None])
    if feature.uses_intensities or feature.standardise:
        standardised = preprocessor.standardise_vectors(flatten_samples(values)).reshape(
            values.shape
        )
        images[feature.label] = feature.visualise(standardised[0].astype(float))
    if preprocessor.projection:
        reconstruction = preprocessor.projection.reconstruct_vectors(
            preprocessor.transform(sample[None])
        ).reshape(values.shape[1:])
        if settings.reduce != "random" and not feature.standardise:
            reconstruction = reconstruction.clip(values.min(), values.max())
        images[f"What {preprocessor.projection.axes.shape[1]} dimensions keep"] = feature.visualise(
            reconstruction
        )
    return images or {
        feature.label: scale_to_grey(sample, max_value)
        if sample.dtype == np.uint8
        else feature.visualise(sample)
    }


def create_split_vote_search_task(
    data: Dataset, settings: Settings, split: str, start: int
) -> CachedTask[int]:
    """Return the task that finds a correctly predicted row whose neighbours disagree.

    It searches `split` from the row `start`, and falls back on `start` itself.
    """
    model_task = preparation.create_model_task(data, settings)

    def compute(_: ProgressCallback) -> int:
        samples = data.get_splits()[split].get_samples(settings)
        rows = np.arange(start, start + min(SPLIT_VOTE_SEARCH_SIZE, len(samples))) % len(samples)
        own_row = rows if split == "train" else None
        distances, sample_ids = model_task.get_result().search(
            samples[rows], settings.k, excluded_rows=own_row
        )
        labels = data.class_indices["train"].take(sample_ids, mode="wrap")
        is_correct = (
            voting.predict_class_indices(labels, distances, settings)[:, -1]
            == data.class_indices[split][rows]
        )
        return int(rows[np.argmax((np.ptp(labels, axis=1) > 0) * (1 + is_correct))])

    return CachedTask(("split vote", settings, split, start), compute, data)


def create_reconstruction_task(
    data: Dataset, settings: Settings, dimension_counts: list[int]
) -> CachedTask[list[Images]]:
    """Return the task that reconstructs the first training image at each of `dimension_counts`."""
    subset_settings = settings.but(
        train_size=min(settings.train_size or RECONSTRUCTION_TRAIN_SIZE, RECONSTRUCTION_TRAIN_SIZE),
        augment="none",
    )

    def compute(_: ProgressCallback) -> list[Images]:
        sample, model_tasks = (
            data.train.get_samples(subset_settings)[0],
            (
                preparation.create_model_task(data, subset_settings.but(dimensions=value))
                for value in dimension_counts
            ),
        )
        return [
            list(
                visualise_preprocessing(
                    task.compute_result(ignore_progress), sample, data.max_value
                ).values()
            )[-1]
            for task in model_tasks
        ]

    return CachedTask(
        ("reconstruction", subset_settings.to_search_key(), *dimension_counts), compute, data
    )
