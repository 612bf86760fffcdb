"""One sample's predicted label, with the neighbours and votes that explain it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from knncore import voting
from knncore._utils.types import Array, Images
from knncore.datasets.dataset import Dataset
from knncore.model import Model, infer_background_value
from knncore.preprocessing.augmentation import AUGMENTATIONS
from knncore.preprocessing.images import scale_to_grey
from knncore.settings import Settings


@dataclass(frozen=True, eq=False)
class NeighbourSample:
    """A training sample that is a neighbour of some query."""

    image: Images
    """Grey values from 0 to 255."""
    label: str
    name: str
    distance: float
    origin: str = "dataset"
    """"dataset", "generated" from a template, "taught" by the user, or an augmentation's name."""


@dataclass(frozen=True, eq=False)
class Prediction:
    """The label that `neighbours` give the query `image`."""

    image: Images
    label: str
    neighbours: list[NeighbourSample]
    vote_fractions: dict[str, float]
    """Each label's fraction of the vote, the predicted label first."""


def get_training_sample(data: Dataset, settings: Settings, samples: Array, sample_id: int) -> Array:
    """Return the row of `samples`, or its augmented copy, that a `Model` calls `sample_id`."""
    copy_index, row = divmod(sample_id, len(data.train))
    if copy_index == 0:
        return np.asarray(samples[row])
    transform = list(AUGMENTATIONS[settings.augment].transforms.values())[copy_index - 1]
    return np.asarray(transform(samples[row][None], background=infer_background_value(samples))[0])


def build_neighbour_samples(
    data: Dataset, settings: Settings, sample_ids: Array, distances: Array
) -> list[NeighbourSample]:
    """Return the training samples `sample_ids` (k,) of `data`, with their `distances` (k,)."""
    train, origins = data.train, ["dataset", *AUGMENTATIONS[settings.augment].transforms]
    neighbours = []
    for sample_id, distance in zip(sample_ids.tolist(), distances.tolist(), strict=True):
        copy_index, row = divmod(sample_id, len(train))
        image = scale_to_grey(
            get_training_sample(data, settings, train.images, sample_id), data.max_value
        )
        label = str(train.labels[row])
        neighbours.append(
            NeighbourSample(image, label, train.names[row], distance, origins[copy_index])
        )
    return neighbours


def vote_on_neighbours(
    image: Images, neighbours: list[NeighbourSample], settings: Settings, classes: Sequence[str]
) -> Prediction:
    """Return the prediction for `image` from its `neighbours`, which are sorted nearest first.

    `classes` lists the labels in the order that the tie rules use.
    """
    class_indices = np.array([[classes.index(neighbour.label) for neighbour in neighbours]])
    distances = np.array([[neighbour.distance for neighbour in neighbours]])
    predicted_index = voting.predict_class_indices(class_indices, distances, settings)[0, -1]
    fractions = voting.compute_vote_fractions(
        class_indices, distances, len(classes), settings.vote
    )[0]
    order = sorted(
        np.flatnonzero(fractions).tolist(),
        key=lambda class_index: (class_index != predicted_index, -fractions[class_index]),
    )
    return Prediction(
        image,
        classes[predicted_index],
        neighbours,
        {classes[class_index]: float(fractions[class_index]) for class_index in order},
    )


def predict_sample(
    data: Dataset,
    settings: Settings,
    model: Model,
    sample: Array,
    grey_image: Images,
    excluded_row: int | None = None,
) -> Prediction:
    """Search `model` for `sample`, and return its prediction, shown as `grey_image`.

    For a training sample, `excluded_row` is its own row, so that it is not its own neighbour.
    """
    excluded_rows = None if excluded_row is None else np.array([excluded_row])
    distances, sample_ids = model.search(sample[None], settings.k, excluded_rows=excluded_rows)
    neighbours = build_neighbour_samples(data, settings, sample_ids[0], distances[0])
    return vote_on_neighbours(grey_image, neighbours, settings, data.class_names)
