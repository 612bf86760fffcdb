"""Test the known program variants against a student's result, on small batches first."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from knncore._utils.progress import ProgressCallback, announce_step, checkpoint
from knncore._utils.types import Array
from knncore.diagnosis.program_stages import (
    NeighbourBatch,
    ReferenceRun,
    Searcher,
    VoteFunction,
    create_vote,
)
from knncore.diagnosis.variants import (
    EQUAL_DISTANCES,
    ProgramVariant,
    list_applicable_variants,
    list_tie_variants,
)
from knncore.errors import InputError
from knncore.experiments.neighbour_tables import EXTRA_NEIGHBOUR_COUNT, MAX_SHALLOW_K
from knncore.experiments.statistics import Z95
from knncore.search.brute import Neighbours
from knncore.voting import TIE_RULES

PREDICTION_BATCH_ENDS = (8, 150)  # batch boundaries, with the most informative samples first
COUNT_BATCH_ENDS = (60, 400, 2000)  # batch boundaries, with the samples in random order
UNIFORM_FRACTION = 0.95  # above this fraction of equal predictions, they barely identify a variant
SHUFFLE_COUNT = 24  # orders of equidistant neighbours that are tried per sample
MAX_TIED_FRACTION = 0.03  # of the samples; with more, reordering ties could explain any predictions
MAX_Z_SCORE = 2 * Z95  # a variant is rejected if its partial error count deviates by more

type Cause = tuple[ProgramVariant, ...]


@dataclass(frozen=True)
class CandidateProgram:
    """A search, a vote function and a tie rule that may reproduce the student's result."""

    cause: Cause
    vote: VoteFunction
    ties: str
    variant_count: int
    """The number of variants in `cause`, excluding the tie rule, which is the most benign."""
    tied_sample_count: int = 0
    """The number of predictions that need equidistant neighbours in a different order."""

    def predict(self, reference: ReferenceRun, neighbours: NeighbourBatch) -> Array:
        """Return the class index that this program predicts for each sample of `neighbours`."""
        return self.vote(neighbours, reference.settings.but(ties=self.ties))

    @property
    def full_cause(self) -> Cause:
        """`cause`, plus `EQUAL_DISTANCES` if any prediction needs reordered ties."""
        return (*self.cause, *[EQUAL_DISTANCES] * bool(self.tied_sample_count))


def _iterate_searchers(
    reference: ReferenceRun, variants: list[ProgramVariant]
) -> Iterator[tuple[Cause, Searcher]]:
    """Yield the cause and searcher of the reference, then of each search variant in `variants`."""
    table = reference.result.table
    yield (), lambda positions, _: Neighbours(table.distances[positions], table.indices[positions])
    for variant in variants if reference.settings.on != "folds" else ():
        if variant.search:
            try:
                announce_step(("variant search", reference.settings), reference.result.data)
                searcher = variant.search(reference)
            except InputError:  # the variant cannot run on this dataset
                continue
            yield (variant,), searcher
            del searcher


def _list_candidates(
    reference: ReferenceRun, search_cause: Cause, vote_variants: list[ProgramVariant]
) -> list[CandidateProgram]:
    """Combine `search_cause` with the reference vote and each of `vote_variants`, per tie rule."""
    other_tie_rules = [value for value in TIE_RULES if value != reference.settings.ties]
    tie_rules = [
        ((), reference.settings.ties),
        *(
            ((variant,), ties)
            for variant, ties in zip(
                list_tie_variants(reference.settings), other_tie_rules, strict=True
            )
        ),
    ]
    vote_functions = [
        ((), create_vote()),
        *(((variant,), variant.vote) for variant in vote_variants if variant.vote),
    ]
    return [
        CandidateProgram(
            (*search_cause, *vote_cause, *tie_cause),
            vote,
            ties,
            len(search_cause) + len(vote_cause),
        )
        for vote_cause, vote in vote_functions
        for tie_cause, ties in tie_rules
    ]


def _search_batch(reference: ReferenceRun, searcher: Searcher, positions: Array) -> NeighbourBatch:
    """Return the neighbours that `searcher` finds for the samples at `positions`."""
    distances, indices = searcher(
        positions, max(reference.settings.k + EXTRA_NEIGHBOUR_COUNT, MAX_SHALLOW_K)
    )
    train_classes = reference.result.data.class_indices["train"]
    return NeighbourBatch(indices.astype(np.intp) % len(train_classes), distances, train_classes)


def _split_batches(order: Array, batch_ends: tuple[int, ...]) -> list[Array]:
    """Split `order` at `batch_ends` into sorted, non-empty batches."""
    return [np.sort(batch) for batch in np.split(order, batch_ends) if len(batch)]


def _verify_candidate(
    reference: ReferenceRun,
    program: CandidateProgram,
    neighbours: NeighbourBatch,
    student_predicted: Array,
    max_tied_count: int,
) -> CandidateProgram | None:
    """Return `program` if it reproduces `student_predicted` from `neighbours`, otherwise None.

    Up to `max_tied_count` predictions in total may need equidistant neighbours in a different
    order. The returned program counts them.
    """
    differing_indices = np.flatnonzero(program.predict(reference, neighbours) != student_predicted)
    if len(differing_indices) == 0:
        return program
    differing_neighbours = neighbours.select_samples(differing_indices)
    has_tie = (np.diff(differing_neighbours.distances[:, : reference.settings.k + 3]) == 0).any(
        axis=1
    )
    if program.tied_sample_count + len(differing_indices) > max_tied_count or not has_tie.all():
        return None
    copies = neighbours.select_samples(np.repeat(differing_indices, SHUFFLE_COUNT))
    rng = np.random.default_rng(0)
    # Each shuffle is biased towards random labels, so that improbable orders are sampled too.
    label_bias = rng.random((len(copies.rows), neighbours.train_classes.max() + 1))
    sort_keys = (
        np.take_along_axis(label_bias, copies.labels, 1)
        + rng.random(copies.rows.shape) * rng.random((len(label_bias), 1)) * 2
    )
    shuffled_predicted = program.predict(reference, copies.sort_ties(sort_keys)).reshape(
        -1, SHUFFLE_COUNT
    )
    if not (shuffled_predicted == student_predicted[differing_indices, None]).any(axis=1).all():
        return None
    return replace(program, tied_sample_count=program.tied_sample_count + len(differing_indices))


def match_predictions(
    reference: ReferenceRun,
    positions: Array,
    student_predicted: Array,
    progress: ProgressCallback,
    *,
    only_votes: bool,
) -> list[Cause]:
    """Return the simplest known causes that reproduce `student_predicted` at `positions`.

    With `only_votes`, skip the variants that change the search.
    """
    result, variants = reference.result, list_applicable_variants(reference)
    variants = [variant for variant in variants if variant.vote or not only_votes]
    differs = student_predicted != result.predicted_indices[positions]
    # Most informative first: samples that differ from the reference, then non-unanimous votes.
    rng = np.random.default_rng(0)
    sample_order = np.lexsort(
        (
            rng.random(len(student_predicted)),
            result.compute_predicted_fractions(positions) == 1,
            ~differs,
        )
    )
    # Many variants predict one class almost always, and such predictions cannot separate them.
    is_uniform = np.bincount(student_predicted).max() > UNIFORM_FRACTION * len(student_predicted)
    may_combine = not is_uniform
    matches: list[CandidateProgram] = []
    max_tied_count = max(int(MAX_TIED_FRACTION * len(student_predicted)), 2)
    search_count = 1 + sum(bool(variant.search) for variant in variants)
    search_index = -1
    for search_cause, searcher in _iterate_searchers(reference, variants):
        search_index += 1
        candidates = _list_candidates(
            reference, search_cause, variants if may_combine or not search_cause else []
        )
        for batch in _split_batches(sample_order, PREDICTION_BATCH_ENDS):
            neighbours = _search_batch(reference, searcher, positions[batch])
            verified = (
                _verify_candidate(
                    reference,
                    program,
                    neighbours,
                    student_predicted[batch],
                    max_tied_count * (program.variant_count <= 1),
                )
                for program in candidates
            )
            candidates = [program for program in verified if program]
            progress((search_index + 0.5) / search_count)
            if not candidates:
                break
        del searcher  # frees its memory before the next searcher is built
        if candidates:
            matches.append(
                min(
                    candidates, key=lambda program: (program.variant_count, len(program.full_cause))
                )
            )
            if matches[-1].variant_count <= 1 and not is_uniform:
                return [matches[-1].full_cause]
            may_combine = False  # a single variant may still give the same predictions
    return [program.full_cause for program in matches]


def match_error_count(
    reference: ReferenceRun,
    positions: Array,
    error_counts: set[int],
    is_match: Callable[[Array], bool],
    progress: ProgressCallback,
    *,
    only_votes: bool = False,
) -> Iterator[tuple[Cause, int]]:
    """Yield the cause and error count of each single variant whose predictions pass `is_match`.

    Random batches of `positions` reject early the variants that are unlikely to reach one of
    `error_counts`. With `only_votes`, skip the variants that change the search. Uncommon options
    are always skipped: they are slow, and their match would most likely be chance.
    """
    variants, y_true = (
        list_applicable_variants(reference, include_slow=False),
        reference.result.table.y_true[positions],
    )
    variants = [variant for variant in variants if variant.vote or not only_votes]
    order = np.random.default_rng(0).permutation(len(positions))
    search_count = 1 + sum(bool(variant.search) for variant in variants)
    search_index = -1
    for search_cause, searcher in _iterate_searchers(reference, variants):
        search_index += 1
        programs = _list_candidates(reference, search_cause, [] if search_cause else variants)
        candidates = {program: np.full(len(positions), -1) for program in programs}
        for batch in _split_batches(order, COUNT_BATCH_ENDS):
            neighbours = _search_batch(reference, searcher, positions[batch])
            for program, predicted in list(candidates.items()):
                checkpoint()
                predicted[batch] = program.predict(reference, neighbours)
                if not _is_count_plausible(predicted, y_true, error_counts):
                    del candidates[program]
            progress((search_index + 0.5) / search_count)
            if not candidates:
                break
        del searcher
        causes: list[Cause] = []
        for program, predicted in candidates.items():
            is_new = not any(set(program.cause) >= set(cause) for cause in causes)
            if is_new and is_match(predicted):
                causes.append(program.cause)
                yield program.cause, int((predicted != y_true).sum())


def _is_count_plausible(predicted: Array, y_true: Array, error_counts: set[int]) -> bool:
    """Return whether the errors so far are statistically consistent with one of `error_counts`.

    `predicted` is -1 for the samples that are not scored yet.
    """
    is_scored = predicted >= 0
    scored_count, error_count = int(is_scored.sum()), int((predicted != y_true)[is_scored].sum())
    rates = np.array(sorted(error_counts)) / len(y_true)
    deviations = np.sqrt(scored_count * rates * (1 - rates) * (1 - scored_count / len(y_true)))
    return bool((np.abs(error_count - scored_count * rates) <= MAX_Z_SCORE * deviations + 2).any())
