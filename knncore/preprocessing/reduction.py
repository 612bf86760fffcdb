"""The registry of dimensionality reductions. To add one, add an entry to `REDUCTIONS`."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from knncore._utils.imports import IMPORT_LOCK
from knncore._utils.parallel import (
    CPU_CACHE_VALUES,
    compute_block_size,
    limit_blas_threads,
    map_blocks,
)
from knncore._utils.types import Array

MAX_COVARIANCE_DIMENSIONS = 1536  # A larger covariance matrix takes too long to decompose.


@dataclass(frozen=True)
class Projection:
    """A linear map that subtracts `mean` and multiplies by `axes`."""

    axes: Array
    """(d, dimensions)"""
    mean: Array | float = 0.0

    def __call__(self, vectors: Array) -> Array:
        """Project `vectors` (n, d). Equal vectors give equal results in any batch."""
        centred = np.subtract(vectors, self.mean, dtype=float)
        if vectors.dtype == np.uint8:  # float32 drops only the digits that depend on the batch.
            return np.asarray(centred @ self.axes, np.float32)
        return np.asarray(np.vecmat(centred, self.axes))

    def reconstruct_vectors(self, points: Array) -> Array:
        """Return the vectors nearest to the mean whose projections are `points`."""
        return np.asarray(points @ np.linalg.pinv(self.axes) + self.mean)


def fit_pca(vectors: Array, dimensions: int, _seed: int = 0) -> Projection:
    """Return the projection on the first `dimensions` principal components of `vectors` (n, d)."""
    mean = vectors.mean(axis=0, dtype=float)
    if vectors.shape[1] > MAX_COVARIANCE_DIMENSIONS:
        with IMPORT_LOCK:
            from sklearn.decomposition import PCA

        estimator = PCA(min(dimensions, len(vectors)), random_state=0, copy=False)
        estimator.fit(vectors.astype(np.result_type(vectors, np.float32)))
        return Projection(estimator.components_.T, mean)
    # Accumulate in blocks, because scikit-learn would hold all of MNIST as floats.
    dtype = np.float32 if vectors.dtype == np.uint8 else np.float64
    scatter = np.zeros((len(mean), len(mean)))

    def compute_block_scatter(block: slice) -> Array:
        centred = np.subtract(vectors[block], mean.astype(dtype), dtype=dtype)
        return np.asarray(centred.T @ centred)

    for _, block_scatter in map_blocks(
        compute_block_scatter, len(vectors), compute_block_size(vectors, 8 * CPU_CACHE_VALUES)
    ):
        scatter += block_scatter
    with limit_blas_threads():  # On busy cores, its threads make this many times slower.
        _, axes = np.linalg.eigh(scatter)  # In ascending order of variance.
    return Projection(axes[:, ::-1][:, :dimensions].copy(), mean)


def fit_random_projection(vectors: Array, dimensions: int, seed: int) -> Projection:
    """Return the projection of scikit-learn's `GaussianRandomProjection(random_state=seed)`."""
    shape = (dimensions, vectors.shape[1])
    return Projection(np.random.RandomState(seed).normal(0, dimensions**-0.5, shape).T)


@dataclass(frozen=True)
class Reduction:
    """One way to reduce the number of dimensions."""

    label: str
    help: str
    fit: Callable[[Array, int, int], Projection] | None = None
    """Maps the training vectors, the number of dimensions and the seed to a projection."""
    depends_on_data: bool = False
    """Whether the projection depends on the values of the training vectors."""


REDUCTIONS = {
    "none": Reduction("All dimensions", "keep every feature"),
    "pca": Reduction(
        "PCA", "keep the directions in which the training set varies most", fit_pca, True
    ),
    "random": Reduction("Random projection", "keep some random directions", fit_random_projection),
}
