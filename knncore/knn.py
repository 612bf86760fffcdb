"""The whole k-nearest-neighbour algorithm: measure, sort, count.

The rest of knncore gives the same answers faster, and adds options.
"""

from collections import Counter
from typing import Any

import numpy as np

from knncore._utils.types import Array


def distance(a: Array, b: Array) -> float:
    """Return the Euclidean distance between two images."""
    a = a.astype(float)  # in bytes, 3 - 5 would wrap around to 254
    differences = a - b
    squares = differences**2
    return float(np.sqrt(squares.sum()))


def nearest(train_images: Array, query: Array, k: int) -> Array:
    """Return the indices of the k training images that are nearest to the query."""
    distances = [distance(query, image) for image in train_images]
    # Of equal distances, a stable sort keeps the earlier one first.
    order = np.argsort(distances, kind="stable")
    return order[:k]


def predict(train_images: Array, train_labels: Array, query: Array, k: int) -> Any:
    """Return the most common label among the k nearest training images."""
    neighbours = nearest(train_images, query, k)
    votes = Counter(train_labels[neighbours])
    # In a tied vote, this picks the label that was counted first: the nearest.
    label, _count = votes.most_common(1)[0]
    return label
