"""Training samples made searchable under some settings. The model never sees a label."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from knncore._utils.parallel import CPU_CACHE_VALUES, compute_block_size, run_blocks
from knncore._utils.progress import (
    ProgressCallback,
    ignore_progress,
    read_active_clock,
    scale_progress,
)
from knncore._utils.types import Array
from knncore._utils.validation import check_k, check_magnitude, check_shape, validate_samples
from knncore.datasets.sampling import take_rows
from knncore.errors import InputError
from knncore.metrics.registry import get_metric
from knncore.preprocessing.augmentation import AUGMENTATIONS
from knncore.preprocessing.images import has_light_background
from knncore.preprocessing.pipeline import Preprocessor
from knncore.search.brute import Neighbours
from knncore.search.index import Index
from knncore.search.reranking import rerank_shortlists
from knncore.settings import MAX_K, Settings


class Model:
    """A fitted preprocessor and a search index.

    A neighbour is identified by its sample id: its row r in `samples`, or r + c * len(samples) for
    augmented copy c of that row.
    """

    def __init__(
        self,
        samples: Array,
        settings: Settings,
        rows: Array | None = None,
        max_value: int | None = None,
        vectors: Array | None = None,
    ) -> None:
        """Fit on the `rows` of `samples` (n, ...), in that order; the default is all rows.

        `max_value` is the value of full intensity, if known. If `settings` have no fitted step,
        `vectors` may give the rows' features from an earlier model.
        """
        start = read_active_clock()
        if len(samples) == 0:
            raise InputError(
                "There are no training samples: the array has 0 rows. Give at least one."
            )
        check_magnitude(samples)
        self.samples, self.settings = samples, settings
        self.rows = np.arange(len(samples)) if rows is None else rows
        self.metric = get_metric(settings.metric, settings.p)
        self.preprocessing = Preprocessor(samples, settings, max_value)
        self.augmentations = AUGMENTATIONS[settings.augment].transforms
        copy_indices = np.arange(1 + len(self.augmentations))[:, None]
        sample_ids = (self.rows + copy_indices * len(samples)).ravel()
        # The narrowest dtype saves memory in the neighbour tables.
        self.sample_ids = sample_ids.astype(np.min_scalar_type(sample_ids.max()))
        train = self._augment_samples(take_rows(samples, self.rows))
        self.index = Index(
            self.preprocessing.fit_transform(train) if vectors is None else vectors, self.metric
        )
        self._train = train if self.metric.reranking else None
        self.seconds = read_active_clock() - start

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle only the constructor arguments, because the index is quick to rebuild."""
        return Model, (self.samples, self.settings, self.rows, self.preprocessing.max_value)

    def _augment_samples(self, train: Array) -> Array:
        """Return `train` (n, ...) followed by each augmented copy of it."""
        if not self.augmentations:
            return train
        images = train.reshape(-1, *self.preprocessing.shape)
        augmented = np.empty((1 + len(self.augmentations), *images.shape), images.dtype)
        background = infer_background_value(self.samples.reshape(-1, *images.shape[1:]))

        def fill_block(block: slice) -> None:
            augmented[0, block] = images[block]
            for copy_index, transform in enumerate(self.augmentations.values(), 1):
                augmented[copy_index, block] = transform(images[block], background=background)

        run_blocks(fill_block, len(images), compute_block_size(images, CPU_CACHE_VALUES // 4))
        return augmented.reshape(-1, *images.shape[1:])

    def count_available_neighbours(self, *, excludes_own_row: bool = False) -> int:
        """Return how many neighbours a query can have, with or without its own row and copies."""
        return len(self.sample_ids) - excludes_own_row * (1 + len(self.augmentations))

    def search(
        self,
        queries: Array,
        k: int,
        *,
        excluded_rows: Array | None = None,
        progress: ProgressCallback = ignore_progress,
    ) -> Neighbours:
        """Return the distances and sample ids of the `k` nearest samples of each of `queries`.

        Query i does not find row `excluded_rows[i]`, nor its augmented copies.
        """
        check_shape(queries, self.samples.shape[1:])
        available = self.count_available_neighbours(excludes_own_row=excluded_rows is not None)
        check_k(k, available)
        if len(queries) == 0:
            return Neighbours(np.empty((0, k)), np.empty((0, k), np.int32))
        reranking, depth = self.metric.reranking, self._get_search_depth(k, available)
        vectors = self.preprocessing.transform(queries)
        search_progress = scale_progress(progress, 0, 0.3) if reranking else progress
        neighbours = self._search_index(vectors, depth, excluded_rows, search_progress)
        if reranking:
            train, transform_images = np.asarray(self._train), self.preprocessing.transform_images
            rerank_shortlists(
                train,
                queries,
                vectors,
                neighbours,
                reranking,
                transform_images,
                scale_progress(progress, 0.3, 1),
            )
        distances = neighbours.distances[:, :k].copy() if k < depth else neighbours.distances
        return Neighbours(distances, self.sample_ids[neighbours.indices[:, :k]])

    def _get_search_depth(self, k: int, available: int) -> int:
        """Return how many of the `available` neighbours the index must find to serve `k`."""
        reranking = self.metric.reranking
        if reranking is None:
            return k
        # The shortlist has one length for all k that it can serve, so that they share one search.
        return min(
            reranking.shortlist_size if k <= reranking.shortlist_size else max(k, MAX_K), available
        )

    def _search_index(
        self, vectors: Array, depth: int, excluded_rows: Array | None, progress: ProgressCallback
    ) -> Neighbours:
        """Return `depth` neighbours as index rows, without each query's excluded row."""
        if excluded_rows is None:
            return self.index.search(vectors, depth, progress)
        neighbours = self.index.search(vectors, depth + 1 + len(self.augmentations), progress)
        self._move_own_rows_last(neighbours, excluded_rows)
        return Neighbours(neighbours.distances[:, :depth], neighbours.indices[:, :depth])

    def _move_own_rows_last(self, neighbours: Neighbours, excluded_rows: Array) -> None:
        """Reorder `neighbours` in place: each query's excluded row and its copies go last."""

        def reorder_block(block: slice) -> None:
            rows = self.sample_ids[neighbours.indices[block]].astype(np.intp) % len(self.samples)
            order = np.argsort(rows == excluded_rows[block, None], axis=1, kind="stable")
            for array in neighbours:
                array[block] = np.take_along_axis(array[block], order, 1)

        run_blocks(
            reorder_block,
            len(excluded_rows),
            compute_block_size(neighbours.indices, CPU_CACHE_VALUES // 4),
        )


def infer_background_value(images: Array) -> float:
    """Return the background value of `images`, which fills the border of a moved image."""
    sample = images[:: len(images) // 500 + 1]
    low, high = float(sample.min()), float(sample.max())
    return high if has_light_background(sample, low + high) else low


def nearest(
    train: ArrayLike,
    queries: ArrayLike,
    k: int = 3,
    *,
    metric: str = Settings.metric,
    p: float = Settings.p,
    progress: ProgressCallback | None = None,
) -> Neighbours:
    """Find the exact k nearest training samples of each query.

    Parameters
    ----------
    train : array-like of shape (n_samples, ...)
    queries : array-like of shape (n_queries, ...)
    k : int, default=3
    metric : str, default="euclidean"
        A key of `METRICS`.
    p : float, default=3
        The power of the Minkowski metric.
    progress : callable, optional
        Called with the completed fraction, from 0 to 1.

    Returns
    -------
    Neighbours
        `distances` and `indices`, both (n_queries, k) and nearest first. Of equally distant
        samples, the lower index comes first.
    """
    model = Model(validate_samples(train, "training samples"), Settings(metric=metric, p=p))
    neighbours = model.search(
        validate_samples(queries, "queries"), k, progress=progress or ignore_progress
    )
    return Neighbours(neighbours.distances, neighbours.indices.astype(np.int32))
