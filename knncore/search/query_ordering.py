"""Order queries by similarity. Similar queries share candidates, so their block is faster."""

import numpy as np

from knncore._utils.parallel import map_rows
from knncore._utils.types import Array

SAMPLE_SIZE = 1000  # The number of points from which a direction is estimated.
COMPONENT_COUNT = 24
TWO_MEANS_ITERATIONS = 5
MIN_SPLIT_FRACTION = 0.25  # On each side of a split, which bounds the recursion depth.


def estimate_principal_axes(centred: Array, count: int, iterations: int = 2) -> Array:
    """Approximate `count` orthonormal principal axes of `centred` by power iteration."""
    axes = np.random.default_rng(0).standard_normal((centred.shape[1], count), np.float32)
    for _ in range(iterations):
        axes = np.linalg.qr(centred.T @ (centred @ axes))[0]
    return axes


def order_by_similarity(points: Array, block_size: int) -> Array:
    """Return an order of `points` with similar runs of `block_size`, by recursive 2-means."""
    return _order_members(points, np.arange(len(points)), block_size)


def _order_members(points: Array, members: Array, block_size: int) -> Array:
    """Return the row indices `members` of `points`, ordered by splitting them in two."""
    if len(members) <= block_size:
        return members
    cluster = points[members]
    projections = cluster @ _find_split_direction(cluster[:: len(cluster) // SAMPLE_SIZE + 1])
    fraction = np.clip(
        np.mean(projections < projections.mean()), MIN_SPLIT_FRACTION, 1 - MIN_SPLIT_FRACTION
    )
    split_index = max(round(fraction * len(members) / block_size), 1) * block_size
    split_index = min(split_index, (len(members) - 1) // block_size * block_size)
    sides = np.split(members[np.argsort(projections)], [split_index])
    return np.concatenate([_order_members(points, side, block_size) for side in sides])


def order_vectors_by_similarity(vectors: Array, block_size: int) -> Array:
    """Apply `order_by_similarity` to the first principal components of long `vectors`."""
    if len(vectors) <= block_size:
        return np.arange(len(vectors))
    sample = vectors[:: len(vectors) // SAMPLE_SIZE + 1].astype(np.float32)
    axes = estimate_principal_axes(
        sample - sample.mean(axis=0), min(COMPONENT_COUNT, vectors.shape[1])
    )
    return order_by_similarity(map_rows(lambda block: block @ axes, vectors), block_size)


def _find_split_direction(cluster: Array) -> Array:
    """Return the direction between the two centres that 2-means finds in `cluster`."""
    centred = cluster - cluster.mean(axis=0)
    direction = centred[np.vecdot(centred, centred).argmax()]
    for _ in range(TWO_MEANS_ITERATIONS):
        direction = np.sign(centred @ direction) @ centred / len(centred)
    return np.asarray(direction)
