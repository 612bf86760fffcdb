"""Experiments on two failure modes of plain kNN: transformed digits and noise features."""

from dataclasses import dataclass

import numpy as np

from knncore import voting
from knncore._utils.cache import CachedTask
from knncore._utils.progress import ProgressCallback
from knncore._utils.types import Array, Images
from knncore._utils.validation import flatten_samples
from knncore.datasets.dataset import Dataset
from knncore.experiments import preparation
from knncore.model import Model
from knncore.prediction import Prediction, predict_sample
from knncore.preprocessing.images import rotate_images, shift_images
from knncore.settings import Settings

TRAIN_SIZE, TEST_SIZE = 3000, 300  # the noise experiment uses a third of TRAIN_SIZE
COMPARED_FEATURES = ("pixels", "deskewed", "gradients")
NOISE_PIXEL_COUNTS = (0, 280, 1120, 4480, 11200)  # multiples of the image width, 28
PCA_DIMENSIONS = 20
HISTOGRAM_BIN_COUNT = 40


def create_transformed_predictions_task(
    mnist: Dataset, row: int, shift_x: int, degrees: int
) -> CachedTask[dict[str, Prediction]]:
    """Create a task that classifies the test image `row` with each of `COMPARED_FEATURES`.

    The image is first rotated by `degrees`, and shifted right by `shift_x` pixels.
    """

    def compute_result(_: ProgressCallback) -> dict[str, Prediction]:
        image = shift_images(rotate_images(mnist.test.images[row][None], -degrees), 0, shift_x)[0]
        predictions = {}
        for features in COMPARED_FEATURES:
            settings = Settings(features=features, train_size=TRAIN_SIZE, subset="first")
            model = preparation.create_model_task(mnist, settings).get_result()
            predictions[features] = predict_sample(mnist, settings, model, image, image)
        return predictions

    return CachedTask(("moved", row, shift_x, degrees), compute_result, mnist)


@dataclass(frozen=True)
class NoiseExperiment:
    """The effect of appended noise pixels on distances and error rates."""

    example: Images
    """One test image, with up to 112 columns of its noise appended."""
    distance_ratio: float
    """The mean ratio of a query's nearest distance to its farthest."""
    histogram: Array
    """The histogram of all distances, as fractions of each query's farthest."""
    error_rate: float
    pca_error_rate: float


def create_noise_task(mnist: Dataset, level: int) -> CachedTask[NoiseExperiment]:
    """Create a task that measures kNN with `NOISE_PIXEL_COUNTS[level]` random pixels appended."""

    def compute_result(_: ProgressCallback) -> NoiseExperiment:
        rng, train_count = np.random.default_rng(0), TRAIN_SIZE // 3
        train, test = (
            np.hstack(
                [
                    flatten_samples(images),
                    rng.integers(0, 256, (len(images), NOISE_PIXEL_COUNTS[level]), np.uint8),
                ]
            )
            for images in (mnist.train.images[:train_count], mnist.test.images[:TEST_SIZE])
        )

        def compute_error_rate(settings: Settings) -> float:
            distances, rows = Model(train, settings).search(test, settings.k)
            predicted = voting.predict_class_indices(mnist.train.labels[rows], distances, settings)[
                :, -1
            ]
            return float((predicted != mnist.test.labels[:TEST_SIZE]).mean())

        distances = Model(train, Settings()).search(test[:30], train_count).distances
        relative_distances = distances / distances[:, -1:]
        noise = test[0, 784:].reshape(-1, 28).T[:, :112]
        return NoiseExperiment(
            np.hstack([mnist.test.images[0], noise]),
            float(relative_distances[:, 0].mean()),
            np.histogram(relative_distances, HISTOGRAM_BIN_COUNT, (0, 1))[0],
            compute_error_rate(Settings()),
            compute_error_rate(Settings(reduce="pca", dimensions=PCA_DIMENSIONS)),
        )

    return CachedTask(("noisy", level), compute_result, mnist)
