"""Compute the lesson's worked examples of one distance and one vote."""

import inspect
from dataclasses import dataclass

import numpy as np

from knncore import knn
from knncore._utils.types import Array
from knncore.datasets.dataset import Dataset
from knncore.experiments.explanations import compute_distance_terms
from knncore.model import Model, nearest
from knncore.settings import Settings

VOTE_EXAMPLE_SIZE = 12  # training images in the vote example
QUERY_CANDIDATE_COUNT = 300  # test images that are searched for instructive queries
# Pairs of training rows, alternately similar and dissimilar.
EXAMPLE_PAIRS = ((2, 26), (2, 9), (3, 6), (3, 1), (7, 10), (0, 7))


def get_knn_source_lines(*prefixes: str) -> str:
    """Return the first line of knn.py that starts with each of `prefixes`, joined by newlines."""
    lines = [line.strip() for line in inspect.getsource(knn).splitlines()]
    return "\n".join(next(line for line in lines if line.startswith(prefix)) for prefix in prefixes)


@dataclass(frozen=True)
class DistanceExample:
    """The distance between two training `rows`, with its per-pixel `terms` and their reduction."""

    rows: tuple[int, int]
    terms: Array
    combined: float
    distance: float


def compute_distance_example(mnist: Dataset, example_index: int, metric: str) -> DistanceExample:
    """Compute the `metric` distance of `EXAMPLE_PAIRS[example_index]`, with intermediate values."""
    rows = EXAMPLE_PAIRS[example_index % len(EXAMPLE_PAIRS)]
    a, b = mnist.train.images[list(rows)]
    model = Model(b[None], Settings(metric=metric), max_value=255)
    terms = compute_distance_terms(model, a, b[None])[0]
    distance = model.search(a[None], 1).distances[0, 0]
    return DistanceExample(
        rows, terms, float(model.metric.combine.reduce(terms.ravel())), float(distance)
    )


def select_vote_example_rows(mnist: Dataset) -> Array:
    """Return the training rows of a few 4s, 7s and 9s, which are easy to confuse."""
    rows_by_class = [
        np.flatnonzero(mnist.train.labels[:500] == label)[: VOTE_EXAMPLE_SIZE // 3]
        for label in (4, 7, 9)
    ]
    return np.sort(np.concatenate(rows_by_class))


def select_vote_example_queries(mnist: Dataset) -> Array:
    """Return the test rows whose nearest example has another label, but whose next two match."""
    rows, y_true = select_vote_example_rows(mnist), mnist.test.labels[:QUERY_CANDIDATE_COUNT]
    neighbours = nearest(mnist.train.images[rows], mnist.test.images[:QUERY_CANDIDATE_COUNT], 3)
    is_correct = mnist.train.labels[rows][neighbours.indices] == y_true[:, None]
    return np.flatnonzero(~is_correct[:, 0] & is_correct[:, 1] & is_correct[:, 2])
