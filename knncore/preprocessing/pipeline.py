"""From samples to the vectors that are searched: features, standardisation and projection.

Every parameter is fitted on the training samples alone.
"""

import math
from typing import Protocol

import numpy as np

from knncore._utils.parallel import CPU_CACHE_VALUES, compute_block_size, map_blocks, map_rows
from knncore._utils.types import Array, Images
from knncore._utils.validation import flatten_samples
from knncore.errors import InputError
from knncore.preprocessing.features import FEATURES
from knncore.preprocessing.images import has_light_background, infer_max_value, scale_to_grey
from knncore.preprocessing.reduction import REDUCTIONS, Projection

IMAGE_BLOCK_PIXELS = CPU_CACHE_VALUES // 4  # Image operations make several temporary copies.


class PreprocessingSettings(Protocol):
    """The fields of `Settings` that decide the vectors."""

    @property
    def features(self) -> str: ...

    @property
    def reduce(self) -> str: ...

    @property
    def dimensions(self) -> int: ...

    @property
    def seed(self) -> int: ...

    @property
    def needs_images(self) -> bool: ...

    @property
    def uses_intensities(self) -> bool: ...


def infer_image_shape(shape: tuple[int, ...]) -> tuple[int, int] | None:
    """Return the height and width of samples of `shape`, or None if they cannot be images."""
    if len(shape) == 2:
        return (shape[0], shape[1]) if shape[0] > 1 else None
    side = math.isqrt(math.prod(shape))
    return (side, side) if side > 1 and side * side == math.prod(shape) else None


class Preprocessor:
    """Converts samples to vectors under one choice of features and reduction."""

    def __init__(
        self, train: Array, settings: PreprocessingSettings, max_value: int | None = None
    ) -> None:
        """Infer the shape, scale and background of `train`. `fit_transform` fits the rest."""
        self.settings, self.feature = settings, FEATURES[settings.features]
        self.shape: tuple[int, ...] = train.shape[1:]
        self.max_value, self.has_light_background = 255, False
        self.mean_and_deviation: tuple[Array, Array] | None = None
        self.projection: Projection | None = None
        image_shape = infer_image_shape(self.shape)
        if settings.needs_images and not image_shape:
            raise InputError(
                f"These settings need images of shape (n, height, width), but the samples are "
                f"{train.shape}. Reshape them, or use plain features and distances."
            )
        if settings.uses_intensities:
            if train.dtype != np.uint8 and (train.min() < 0 or train.max() > 255):
                raise InputError(
                    "These settings need values from 0 to 1, 16 or 255, but the samples range from "
                    f"{train.min():g} to {train.max():g}. Rescale the images."
                )
            self.max_value = max_value or infer_max_value(train)
            if image_shape:
                self.shape = image_shape
                self.has_light_background = has_light_background(
                    self._reshape_samples(train), self.max_value
                )

    def _reshape_samples(self, samples: Array) -> Array:
        return samples.reshape(len(samples), *self.shape)

    def _invert_if_light(self, images: Array) -> Array:
        """Return `images` as light on dark."""
        if not self.has_light_background:
            return images
        return np.asarray(self.max_value - images.clip(0, self.max_value))

    def transform_images(self, samples: Array) -> Images:
        """Return `samples` after the feature's image transformation, light on dark, 0 to 255."""

        def transform_block(block: Array) -> Array:
            images = self._invert_if_light(block)
            if self.feature.transform is None:
                return scale_to_grey(images, self.max_value)
            return scale_to_grey(
                self.feature.transform(images, self.max_value), self.feature.transformed_max
            )

        return map_rows(
            transform_block,
            self._reshape_samples(samples),
            compute_block_size(samples, IMAGE_BLOCK_PIXELS),
        )

    def extract_features(self, samples: Array) -> Array:
        """Return the features (n, ...) of `samples`, before any fitted step."""
        transform, extract = self.feature.transform, self.feature.extract
        images, block_size = (
            self._reshape_samples(samples),
            compute_block_size(samples, IMAGE_BLOCK_PIXELS),
        )
        if extract:
            return map_rows(lambda x: extract(self.transform_images(x)), images, block_size)
        if transform:
            return map_rows(
                lambda x: transform(self._invert_if_light(x), self.max_value), images, block_size
            )
        return images

    def fit_transform(self, train: Array) -> Array:
        """Fit on the `train` samples, and return their vectors (n, d)."""
        vectors = flatten_samples(self.extract_features(train))
        if self.feature.standardise:
            self.fit_standardisation(vectors)
            vectors = map_rows(self.standardise_vectors, vectors)
        if fit := REDUCTIONS[self.settings.reduce].fit:
            dimensions = min(self.settings.dimensions, vectors.shape[1])
            self.projection = fit(vectors, dimensions, self.settings.seed)
            vectors = map_rows(self.projection, vectors)
        return vectors

    def fit_standardisation(self, vectors: Array) -> None:
        """Store the mean and standard deviation of each column of `vectors`."""
        self.mean_and_deviation = _compute_mean_and_deviation(vectors)

    def standardise_vectors(self, vectors: Array) -> Array:
        """Return the z-scores of `vectors`, or `vectors` themselves if nothing was fitted."""
        if self.mean_and_deviation is None:
            return vectors
        mean, deviation = self.mean_and_deviation
        dtype = np.float32 if vectors.dtype == np.uint8 else np.float64
        scores: Array = np.subtract(vectors, mean.astype(dtype), dtype=dtype)
        scores /= deviation.astype(dtype)
        return scores

    def transform(self, samples: Array) -> Array:
        """Return the vectors (n, d) of `samples`, using the fitted steps."""
        vectors = flatten_samples(self.extract_features(samples))
        if self.mean_and_deviation is not None:
            vectors = map_rows(self.standardise_vectors, vectors)
        return map_rows(self.projection, vectors) if self.projection else vectors


def _compute_mean_and_deviation(vectors: Array) -> tuple[Array, Array]:
    """Return each column's mean and standard deviation.

    As in scikit-learn, a constant one gets 1.
    """
    mean = vectors.mean(axis=0, dtype=float)

    def sum_block_squares(block: slice) -> Array:
        centred = vectors[block] - mean
        return np.asarray(np.einsum("nd,nd->d", centred, centred))

    block_results = map_blocks(sum_block_squares, len(vectors), compute_block_size(vectors))
    squares = sum((block_squares for _, block_squares in block_results), np.zeros_like(mean))
    deviation = np.sqrt(squares / len(vectors))
    return mean, np.where(deviation > 1e-12 * np.abs(mean), deviation, 1)
