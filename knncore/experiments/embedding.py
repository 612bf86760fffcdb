"""A 2-D map on which similar images lie close together: t-SNE of a seeded sample."""

from dataclasses import dataclass

import numpy as np

from knncore._utils.cache import CachedTask
from knncore._utils.imports import IMPORT_LOCK
from knncore._utils.parallel import limit_sklearn_chunk_size
from knncore._utils.progress import ProgressCallback
from knncore._utils.types import Array
from knncore.datasets.dataset import Dataset
from knncore.datasets.sampling import select_subset
from knncore.model import Model
from knncore.settings import Settings

MAX_POINTS = 1000
MAX_SAMPLE_VALUES = 2**23  # Large images get fewer points.
PERPLEXITY = 15  # About how many neighbours attract each point.
ITERATIONS = 300


@dataclass(frozen=True)
class Embedding:
    """The 2-D `points` of some `rows` of a split, and a `model` of those rows."""

    rows: Array
    points: Array
    """(n, 2)"""
    model: Model

    def embed_samples(self, samples: Array) -> Array:
        """Return points (n, 2) for other `samples`, each beside its nearest embedded sample."""
        distances, rows = self.model.search(samples, min(3, len(self.rows)))
        weights = (distances[:, :1] / np.maximum(distances, 1e-9)) ** 16
        weights[:, 0] += 1  # This keeps a weight when the nearest is an exact match.
        neighbour_points = self.points[np.searchsorted(self.rows, rows)]
        return np.asarray(
            (neighbour_points * weights[..., None]).sum(axis=1) / weights.sum(axis=1)[:, None]
        )


def create_embedding_task(data: Dataset, split: str, features: str) -> CachedTask[Embedding]:
    """Return the task that embeds a sample of `split` by its `features`."""

    def compute(progress: ProgressCallback) -> Embedding:
        with IMPORT_LOCK:
            from sklearn.manifold import TSNE

        settings = Settings(features=features)
        samples = data.get_splits()[split].get_samples(settings)
        rows = select_subset(
            len(samples), min(MAX_POINTS, MAX_SAMPLE_VALUES // samples[0].size), settings
        )
        model = Model(samples, settings, rows, data.max_value)
        vectors = model.index.train.values
        # Without its offset, a feature such as a timestamp keeps its differences in float32.
        vectors = (vectors - vectors.min(axis=0)).astype(np.float32)
        progress(0.2)
        if len(rows) < 3 or vectors.shape[1] < 2 or not np.ptp(vectors, axis=0).any():
            return Embedding(rows, np.column_stack([np.arange(len(rows)), vectors[:, 0]]), model)
        perplexity = min(PERPLEXITY, (len(rows) - 1) / 3)
        tsne = TSNE(perplexity=perplexity, max_iter=ITERATIONS + 150, angle=0.8, random_state=0)
        with limit_sklearn_chunk_size(vectors.shape[1]):
            return Embedding(rows, tsne.fit_transform(vectors), model)

    return CachedTask(("map", split, features), compute, data)
