"""Factories for modified versions of the two stages of a kNN program: search and vote."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from knncore import voting
from knncore._utils.parallel import compute_block_size, map_rows, run_blocks, split_range
from knncore._utils.types import Array
from knncore._utils.validation import flatten_samples, validate_samples
from knncore.datasets.sampling import take_rows
from knncore.diagnosis.overflow import DistanceTerm, WrappingSearch
from knncore.experiments import preparation
from knncore.experiments.evaluation import Evaluation
from knncore.metrics.kernels import compute_dot_products, compute_squared_norms
from knncore.model import Model
from knncore.search.brute import Neighbours, select_k_smallest
from knncore.settings import Settings

MAX_BLOCK_VALUES = 2**23  # in the (queries, training rows) matrix of one block


@dataclass(frozen=True, eq=False)
class ReferenceRun:
    """The evaluation that a correct program would produce, with properties of its settings."""

    result: Evaluation

    @property
    def settings(self) -> Settings:
        return self.result.settings

    @cached_property
    def rows(self) -> Array:
        """The indices of the training rows in use, in training order."""
        return preparation.create_model_task(self.result.data, self.settings).get_result().rows

    @property
    def is_plain(self) -> bool:
        """Whether raw pixels are compared by Euclidean distance, unreduced and unaugmented."""
        option_names = ("features", "metric", "reduce", "augment")
        return all(getattr(self.settings, name) == getattr(Settings, name) for name in option_names)

    @property
    def is_grey(self) -> bool:
        """Whether the samples are 8-bit greyscale images, and neither binary nor raw features."""
        return self.result.data.train.raw_values is None and self.result.data.max_value > 1


@dataclass(frozen=True)
class NeighbourBatch:
    """The neighbours of a batch of samples, nearest first, to a depth greater than k."""

    rows: Array
    """The neighbours' row indices in the training set, of shape (samples, depth)."""
    distances: Array
    train_classes: Array
    """The class index of every training row."""

    @cached_property
    def labels(self) -> Array:
        """The neighbours' class indices, of shape (samples, depth)."""
        return np.asarray(self.train_classes[self.rows], np.intp)

    def select_samples(self, sample_indices: Array) -> NeighbourBatch:
        """Return the batch that holds only the samples at `sample_indices`."""
        return NeighbourBatch(
            self.rows[sample_indices], self.distances[sample_indices], self.train_classes
        )

    def sort_ties(self, keys: Array) -> NeighbourBatch:
        """Return the batch with equidistant neighbours ordered by `keys` (samples, depth)."""
        order = np.lexsort((keys, self.distances))
        return NeighbourBatch(
            np.take_along_axis(self.rows, order, 1), self.distances, self.train_classes
        )


type Searcher = Callable[[Array, int], Neighbours]
"""Maps scored samples' positions and a depth to their neighbours, indexed by training row."""
type SearchFactory = Callable[[ReferenceRun], Searcher]
type VoteFunction = Callable[[NeighbourBatch, Settings], Array]
type SampleTransform = Callable[[Array, Array], Array]
"""Maps one split's samples (n, h, w) and the training samples to the transformed split."""


def keep_samples(samples: Array, _train: Array) -> Array:
    """Return `samples` unchanged: the identity `SampleTransform`."""
    return samples


def create_search(
    train: SampleTransform = keep_samples, test: SampleTransform = keep_samples, **changes: Any
) -> SearchFactory:
    """Create a factory for the reference search with `changes` applied to its settings.

    `train` transforms the training samples, and `test` the scored samples.
    """

    def build_searcher(reference: ReferenceRun) -> Searcher:
        result, settings = reference.result, reference.settings.but(**changes)
        train_samples, scored_samples = (
            result.data.train.get_samples(settings),
            result.scored_split.get_samples(settings),
        )
        is_untransformed = train is keep_samples and test is keep_samples
        max_value = result.data.max_value if is_untransformed else None
        model = Model(
            validate_samples(train(train_samples, train_samples), "samples"),
            settings,
            reference.rows,
            max_value,
        )
        queries = validate_samples(test(scored_samples, train_samples), "samples")

        def search(positions: Array, depth: int) -> Neighbours:
            rows, is_leave_one_out = result.table.rows[positions], settings.on == "loo"
            depth = min(depth, model.count_available_neighbours(excludes_own_row=is_leave_one_out))
            return model.search(
                take_rows(queries, rows), depth, excluded_rows=rows if is_leave_one_out else None
            )

        return search

    return build_searcher


def create_wrapping_search(term: DistanceTerm, *, squared: bool = False) -> SearchFactory:
    """Create a factory for a `WrappingSearch` with `term` and `squared`."""

    def build_searcher(reference: ReferenceRun) -> Searcher:
        result = reference.result
        train = flatten_samples(take_rows(result.data.train.images, reference.rows))
        wrapping_search = WrappingSearch(train, term, squared=squared)

        def search(positions: Array, depth: int) -> Neighbours:
            queries = flatten_samples(result.scored_split.images[result.table.rows[positions]])
            distances, rows = wrapping_search.search(queries, min(depth, len(train)))
            return Neighbours(distances, reference.rows[rows])

        return search

    return build_searcher


def build_farthest_searcher(reference: ReferenceRun) -> Searcher:
    """Build a searcher that returns the farthest training rows by Euclidean distance."""
    return _build_product_searcher(
        reference, lambda products, query_norms, row_norms: 2 * products - query_norms - row_norms
    )


def build_dot_product_searcher(reference: ReferenceRun) -> Searcher:
    """Build a searcher that returns the training rows with the largest dot product."""
    return _build_product_searcher(reference, lambda products, _query_norms, _row_norms: -products)


def _build_product_searcher(
    reference: ReferenceRun, compute_key: Callable[[Array, Array, Array], Array]
) -> Searcher:
    """Build a searcher that sorts by `compute_key(dot products, query norms, row norms)`.

    Both norms are squared.
    """
    result = reference.result
    train = flatten_samples(take_rows(result.data.train.values, reference.rows))
    row_norms = map_rows(compute_squared_norms, train)

    def search(positions: Array, depth: int) -> Neighbours:
        queries = flatten_samples(result.scored_split.values[result.table.rows[positions]])
        shape = len(queries), min(depth, len(train))
        neighbours = Neighbours(np.empty(shape), np.empty(shape, np.intp))

        def search_block(block_slice: slice) -> None:
            query_block, query_norms = (
                queries[block_slice],
                compute_squared_norms(queries[block_slice])[:, None],
            )
            keys = np.empty((len(query_block), len(train)))
            for row_slice in split_range(len(train), compute_block_size(train)):
                keys[:, row_slice] = compute_key(
                    compute_dot_products(query_block, train[row_slice]),
                    query_norms,
                    row_norms[row_slice],
                )
            neighbours.indices[block_slice], neighbours.distances[block_slice] = select_k_smallest(
                keys, shape[1]
            )

        run_blocks(search_block, len(queries), MAX_BLOCK_VALUES // len(train) + 1)
        return Neighbours(neighbours.distances, reference.rows[neighbours.indices])

    return search


def create_vote(start: int = 0, extra_count: int = 0, **changes: Any) -> VoteFunction:
    """Create the reference vote over k + `extra_count` neighbours, beginning at rank `start`.

    `changes` are applied to its settings.
    """

    def vote(neighbours: NeighbourBatch, settings: Settings) -> Array:
        vote_settings = settings.but(**changes) if changes else settings
        voter_slice = slice(start, start + vote_settings.k + extra_count)
        return voting.predict_class_indices(
            neighbours.labels[:, voter_slice], neighbours.distances[:, voter_slice], vote_settings
        )[:, -1]

    return vote


def create_weighted_vote(compute_weights: Callable[[Array], Array]) -> VoteFunction:
    """Create a vote that weights the k neighbours by `compute_weights(distances)`."""

    def vote(neighbours: NeighbourBatch, settings: Settings) -> Array:
        labels, distances = (
            neighbours.labels[:, : settings.k],
            neighbours.distances[:, : settings.k],
        )
        return np.asarray(
            voting.sum_votes(labels, compute_weights(distances), labels.max() + 1).argmax(axis=1)
        )

    return vote


def create_label_vote(select_label: Callable[[Array], Array]) -> VoteFunction:
    """Create a vote that applies `select_label` to the labels (samples, k), nearest first."""
    return lambda neighbours, settings: select_label(neighbours.labels[:, : settings.k])


def create_relabelling_vote(relabel: Callable[[Array], Array]) -> VoteFunction:
    """Create the reference vote, with the training labels permuted by `relabel`."""
    return lambda neighbours, settings: create_vote()(
        NeighbourBatch(neighbours.rows, neighbours.distances, relabel(neighbours.train_classes)),
        settings,
    )
