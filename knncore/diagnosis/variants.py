"""The registry of known ways in which a student's program differs from the reference.

To add one, add an entry to `PROGRAM_VARIANTS`. Search variants are tried in list order, so the
common ones come first.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from knncore import voting
from knncore._utils.parallel import map_rows
from knncore._utils.types import Array
from knncore._utils.validation import flatten_samples
from knncore.diagnosis import overflow, program_stages
from knncore.diagnosis.program_stages import (
    ReferenceRun,
    SampleTransform,
    SearchFactory,
    VoteFunction,
    create_label_vote,
    create_relabelling_vote,
    create_search,
    create_vote,
    create_weighted_vote,
    create_wrapping_search,
)
from knncore.preprocessing.images import BINARISATION_THRESHOLD
from knncore.preprocessing.pipeline import Preprocessor
from knncore.settings import OPTIONS, Settings

COMMON_K_VALUES = (1, 2, 3, 4, 5, 6, 7, 9, 10, 11, 15)
ARGSORT_CODE = "order = np.argsort(distances)"
K_NEAREST_CODE = "nearest = order[:k]"
MAJORITY_VOTE_CODE = "Counter(labels[nearest]).most_common(1)[0][0]"
EUCLIDEAN_CODE = "np.sqrt(((train - x) ** 2).sum(axis=1))"
FLOAT_CONVERSION_CODE = "train, x = train.astype(float), x.astype(float)  # before subtracting"


@dataclass(frozen=True)
class ProgramVariant:
    """One deviation from the reference program, and the `search` or `vote` that reproduces it."""

    title: str
    description: str
    """The variant's effect, in one sentence."""
    student_code: str
    expected_code: str
    is_bug: bool = True
    """False if the variant is a valid alternative."""
    search: SearchFactory | None = field(default=None, repr=False)
    vote: VoteFunction | None = field(default=None, repr=False)
    is_applicable: Callable[[ReferenceRun], bool] = field(default=lambda _: True, repr=False)


ValidVariant = partial(ProgramVariant, is_bug=False)


def _is_plain(reference: ReferenceRun) -> bool:
    return reference.is_plain


def _uses_grey_pixels(reference: ReferenceRun) -> bool:
    return reference.is_grey and reference.settings.features == "pixels"


def _uses_uint8_pixels(reference: ReferenceRun) -> bool:
    """Return whether `reference` compares unprocessed uint8 pixels, without leave-one-out."""
    is_unprocessed = (
        reference.result.data.train.raw_values is None and reference.settings.features == "pixels"
    )
    return is_unprocessed and reference.settings.on != "loo"


def _uses_uint8_euclidean(reference: ReferenceRun) -> bool:
    return reference.is_plain and _uses_uint8_pixels(reference)


def _can_binarise(reference: ReferenceRun) -> bool:
    return reference.is_grey and reference.settings.features in ("pixels", "binary")


def _has_multiple_neighbours(reference: ReferenceRun) -> bool:
    return reference.settings.k > 1


def _scale_down(samples: Array, train: Array) -> Array:
    """Divide `samples` by the maximum of `train`."""
    return np.asarray(samples / np.float32(train.max()))


def _scale_up(samples: Array, train: Array) -> Array:
    """Multiply `samples` by the maximum of `train`.

    This gives the same neighbour order as dividing `train`, which can then stay in uint8.
    """
    return np.asarray(samples * np.float32(train.max()))


def _create_binariser(threshold: int) -> SampleTransform:
    """Create a transform that maps values of at least `threshold` to 1, and others to 0."""
    return lambda samples, _train: (samples >= threshold).view(np.uint8)


def _standardise(samples: Array, fit_samples: Array) -> Array:
    """Standardise `samples` with the per-pixel mean and standard deviation of `fit_samples`."""
    preprocessor = Preprocessor(fit_samples, Settings(features="standardised"))
    preprocessor.fit_standardisation(flatten_samples(fit_samples))
    return preprocessor.transform(samples).reshape(samples.shape)


def _standardise_separately(samples: Array, _train: Array) -> Array:
    """Standardise `samples` with their own statistics instead of the training set's."""
    return _standardise(samples, samples)


def _scale_min_max(samples: Array, train: Array) -> Array:
    """Scale each pixel of `samples` by its minimum and range in `train`."""
    minima = train.min(axis=0).astype(np.float32)
    ranges = train.max(axis=0) - minima
    return map_rows(lambda block: (block - minima) / np.where(ranges, ranges, 1), samples)


def _sum_pixels(samples: Array, _train: Array) -> Array:
    """Reduce each of `samples` to its pixel sum, giving shape (n, 1, 1)."""
    return np.asarray(flatten_samples(samples).sum(axis=1, dtype=float)[:, None, None])


def _select_rarest_label(labels: Array) -> Array:
    """Return the least frequent label in each row of `labels`. A tie goes to the first."""
    counts = voting.sum_votes(labels, np.ones(labels.shape), labels.max() + 1)
    label_counts = np.take_along_axis(counts, labels, 1)
    return np.asarray(labels[np.arange(len(labels)), label_counts.argmin(axis=1)])


def _sort_by_last_appearing(labels: Array) -> Array:
    """Sort each row of `labels` by the index of each label's first occurrence, descending."""
    first_indices = (labels[:, :, None] == labels[:, None, :]).argmax(axis=2)
    return np.take_along_axis(labels, np.argsort(-first_indices, axis=1, kind="stable"), 1)


TESTED_ON_TRAINING_SET = ProgramVariant(
    "Testing on the training set",
    "The program scores the training images, and each of them finds itself at distance 0.",
    "predictions = [predict(x) for x in train_images]",
    "predictions = [predict(x) for x in test_images]",
)
EQUAL_DISTANCES = ValidVariant(
    "Equally far neighbours in another order",
    "Some neighbours are exactly equally far, and the sort or the order of the files picks others.",
    ARGSORT_CODE,
    'order = np.argsort(distances, kind="stable")',
)
ANY_TIE_RULE = ValidVariant(
    "Ties broken in another way",
    "Every difference is on an image where the vote or the distances are tied.",
    "random.choice(tied_labels)",
    "a fixed rule, such as the nearest of the tied labels",
)

PROGRAM_VARIANTS = [
    ProgramVariant(
        "One neighbour too many",
        "The program lets k + 1 neighbours vote.",
        "nearest = order[: k + 1]",
        K_NEAREST_CODE,
        vote=create_vote(extra_count=1),
    ),
    ProgramVariant(
        "One neighbour too few",
        "The program lets k - 1 neighbours vote.",
        "nearest = order[: k - 1]",
        K_NEAREST_CODE,
        vote=create_vote(extra_count=-1),
        is_applicable=_has_multiple_neighbours,
    ),
    ProgramVariant(
        "The nearest neighbour is skipped",
        "That is correct for leave-one-out, but a test image is not in the training set.",
        "nearest = order[1 : k + 1]",
        K_NEAREST_CODE,
        vote=create_vote(start=1),
    ),
    ProgramVariant(
        "The nearest neighbour is skipped, and not replaced",
        "Python counts from 0, so starting at 1 loses the nearest and leaves k - 1 voters.",
        "nearest = order[1:k]",
        K_NEAREST_CODE,
        vote=create_vote(start=1, extra_count=-1),
        is_applicable=_has_multiple_neighbours,
    ),
    ProgramVariant(
        "The largest label wins",
        "max() compares the labels themselves, and not how often each occurs.",
        "max(votes)",
        "max(votes, key=votes.get)",
        vote=create_label_vote(lambda labels: labels.max(axis=1)),
    ),
    ProgramVariant(
        "The smallest label wins",
        "The labels are sorted by their value, and not by how often each occurs.",
        "sorted(votes)[0]",
        "sorted(votes, key=votes.get, reverse=True)[0]",
        vote=create_label_vote(lambda labels: labels.min(axis=1)),
    ),
    ProgramVariant(
        "Only the k-th neighbour votes",
        "The loop keeps only its last label, or an index stands where a slice should.",
        "labels[order[k - 1]]",
        MAJORITY_VOTE_CODE,
        vote=create_label_vote(lambda labels: labels[:, -1]),
    ),
    ProgramVariant(
        "The rarest label wins",
        "The votes are sorted from fewest to most, and the first is taken.",
        "sorted(votes, key=votes.get)[0]",
        "sorted(votes, key=votes.get, reverse=True)[0]",
        vote=create_label_vote(_select_rarest_label),
    ),
    ProgramVariant(
        "The rarest label wins, from the end of the list",
        "most_common() puts the winner first, but the program takes the last.",
        "Counter(labels[nearest]).most_common()[-1][0]",
        MAJORITY_VOTE_CODE,
        vote=create_label_vote(
            lambda labels: _select_rarest_label(_sort_by_last_appearing(labels))
        ),
    ),
    ProgramVariant(
        "The labels are averaged",
        "Labels are names and not amounts: the mean of 1, 7 and 7 is 5.",
        "round(labels[nearest].mean())",
        MAJORITY_VOTE_CODE,
        vote=create_label_vote(lambda labels: np.rint(labels.mean(axis=1)).astype(int)),
    ),
    ProgramVariant(
        "The labels are averaged and cut to a whole number",
        "Labels are names and not amounts: the mean of 1, 7 and 7 is 5.",
        "int(labels[nearest].mean())",
        MAJORITY_VOTE_CODE,
        vote=create_label_vote(lambda labels: labels.sum(axis=1) // labels.shape[1]),
    ),
    ProgramVariant(
        "The median label is taken",
        "The middle label is not always the most common one.",
        "int(np.median(labels[nearest]))",
        MAJORITY_VOTE_CODE,
        vote=create_label_vote(lambda labels: np.median(labels, axis=1).astype(int)),
    ),
    ProgramVariant(
        "Farther neighbours count more",
        "Each vote is weighted by its distance, and not by 1 / distance.",
        "votes[label] += distance",
        "votes[label] += 1 / distance",
        vote=create_weighted_vote(lambda distances: distances + 1e-12),
    ),
    ValidVariant(
        "Votes weighted by 1 / distance²",
        "Nearer neighbours count much more than farther ones.",
        "votes[label] += 1 / distance**2",
        "votes[label] += 1",
        vote=create_weighted_vote(lambda distances: 1 / (distances**2 + 1e-12)),
    ),
    ProgramVariant(
        "Labels are one row behind their images",
        "Each training image gets the label of the image before it.",
        "labels[nearest - 1]",
        "labels[nearest]",
        vote=create_relabelling_vote(lambda train_classes: np.roll(train_classes, 1)),
    ),
    ProgramVariant(
        "Labels are one row ahead of their images",
        (
            "Each training image gets the label of the next one, as when one file's "
            "header is skipped twice."
        ),
        "labels = labels[1:]",
        "images, labels = images[1:], labels[1:]",
        vote=create_relabelling_vote(lambda train_classes: np.roll(train_classes, -1)),
    ),
    ProgramVariant(
        "Labels are out of step with their images: sorted alone",
        "The labels were sorted, but the images were not.",
        "labels.sort()",
        "order = labels.argsort(); images, labels = images[order], labels[order]",
        vote=create_relabelling_vote(np.sort),
    ),
    ProgramVariant(
        "The distances are sorted, but not the labels",
        "After sorting, the first k labels are still those of the first k training images.",
        "distances.sort(); nearest = range(k)",
        "nearest = np.argsort(distances)[:k]",
        vote=lambda neighbours, settings: create_vote()(
            program_stages.NeighbourBatch(
                np.broadcast_to(np.arange(neighbours.rows.shape[1]), neighbours.rows.shape),
                neighbours.distances,
                neighbours.train_classes,
            ),
            settings,
        ),
    ),
    ProgramVariant(
        "uint8 overflow in the squares",
        "Bytes hold only 0 to 255, so the differences and their squares wrap around.",
        "((train - x) ** 2).sum(axis=1)  # both are uint8",
        FLOAT_CONVERSION_CODE,
        search=create_wrapping_search(overflow.compute_wrapped_squares),
        is_applicable=lambda reference: (
            _uses_uint8_euclidean(reference) and reference.result.data.max_value > 15
        ),
    ),
    *(
        ProgramVariant(
            f"uint8 overflow in {name}({operands})",
            "Bytes cannot be negative, so 3 - 5 wraps around to 254.",
            f"{code_template.format(operands)}  # both are uint8",
            FLOAT_CONVERSION_CODE,
            search=create_wrapping_search(term, squared=name == "norm"),
            is_applicable=_uses_uint8_euclidean if name == "norm" else _uses_uint8_pixels,
        )
        for name, code_template in (
            ("norm", "np.linalg.norm({}, axis=1)"),
            ("abs", "np.abs({}).sum(axis=1)"),
        )
        for operands, term in (
            ("test - train", overflow.compute_wrapped_differences),
            ("train - test", overflow.swap_operands(overflow.compute_wrapped_differences)),
        )
    ),
    ProgramVariant(
        "The farthest neighbours vote",
        "The distances are sorted the wrong way, so the least similar images are chosen.",
        "nearest = np.argsort(distances)[::-1][:k]",
        "nearest = np.argsort(distances)[:k]",
        search=program_stages.build_farthest_searcher,
        is_applicable=lambda reference: reference.is_plain and reference.settings.on != "loo",
    ),
    ProgramVariant(
        "The sum is squared, instead of the squares summed",
        "Differences cancel each other, so only the total amount of ink is compared.",
        "np.sqrt((train - x).sum(axis=1) ** 2)",
        EUCLIDEAN_CODE,
        search=create_search(_sum_pixels, _sum_pixels),
        is_applicable=_is_plain,
    ),
    ProgramVariant(
        "Only the test images are scaled",
        "Test pixels run from 0 to 1, but training pixels from 0 to 255.",
        "test = test / 255",
        "train, test = train / 255, test / 255",
        search=create_search(test=_scale_down),
        is_applicable=_uses_grey_pixels,
    ),
    ProgramVariant(
        "Only the training images are scaled",
        "Training pixels run from 0 to 1, but test pixels from 0 to 255.",
        "train = train / 255",
        "train, test = train / 255, test / 255",
        search=create_search(test=_scale_up),
        is_applicable=_uses_grey_pixels,
    ),
    *(
        ValidVariant(
            f"Pixels are binarised, with ink from {threshold} up",
            "Each pixel becomes 0 or 1 before the distances are measured.",
            f"train, test = train > {threshold - 1}, test > {threshold - 1}",
            "train, test = train.astype(float), test.astype(float)",
            search=create_search(
                _create_binariser(threshold), _create_binariser(threshold), features="pixels"
            ),
            is_applicable=_can_binarise,
        )
        for threshold in (BINARISATION_THRESHOLD + 1, 1, BINARISATION_THRESHOLD + 2)
    ),
    *(
        ProgramVariant(
            f"Only the {split_label} images are binarised, from {threshold} up",
            "One side holds 0 and 1, and the other 0 to 255.",
            f"{split_name} = {split_name} > {threshold - 1}",
            f"train, test = train > {threshold - 1}, test > {threshold - 1}",
            search=create_search(**{split_name: _create_binariser(threshold)}, features="pixels"),
            is_applicable=_can_binarise,
        )
        for threshold in (BINARISATION_THRESHOLD + 1, BINARISATION_THRESHOLD, 1)
        for split_name, split_label in (("test", "test"), ("train", "training"))
    ),
    ProgramVariant(
        "The test images are transposed",
        "One side is flattened row by row, and the other column by column.",
        'x = image.flatten(order="F")',
        "x = image.flatten()",
        search=create_search(test=lambda samples, _train: samples.swapaxes(1, 2)),
        is_applicable=lambda reference: len(set(reference.result.data.shape)) == 1,
    ),
    ProgramVariant(
        "The dot product is used as the similarity",
        "Without dividing by the lengths, the images with the most ink look nearest to everything.",
        "nearest = np.argsort(-(train @ x))[:k]",
        "nearest = np.argsort(-(train @ x) / np.linalg.norm(train, axis=1))[:k]",
        search=program_stages.build_dot_product_searcher,
        is_applicable=lambda reference: (
            reference.settings.features == "pixels" and reference.settings.on != "loo"
        ),
    ),
    ProgramVariant(
        "Each set is standardised by its own mean",
        "The test set must be scaled with the training set's mean and deviation.",
        "test = scaler.fit_transform(test)",
        "test = scaler.transform(test)",
        search=create_search(_standardise_separately, _standardise_separately, features="pixels"),
        is_applicable=lambda reference: not reference.settings.uses_intensities,
    ),
    ValidVariant(
        "Each pixel is scaled to 0...1 by its own range",
        "Min-max scaling, as the book's autoNorm does, gives faint pixels more weight.",
        "train, test = (train - low) / (high - low), (test - low) / (high - low)",
        "train, test = train / 255, test / 255",
        search=create_search(_scale_min_max, _scale_min_max),
        is_applicable=_uses_grey_pixels,
    ),
]

# The typical student code for each option value.
CODE_BY_OPTION_VALUE = {
    "euclidean": EUCLIDEAN_CODE,
    "manhattan": "np.abs(train - x).sum(axis=1)",
    "cosine": "1 - train @ x / (np.linalg.norm(train, axis=1) * np.linalg.norm(x))",
    "chebyshev": "np.abs(train - x).max(axis=1)",
    "minkowski": "(np.abs(train - x) ** p).sum(axis=1) ** (1 / p)",
    "pixels": "x = image.flatten()",
    "binary": f"x = image.flatten() >= {BINARISATION_THRESHOLD}",
    "standardised": "x = (image.flatten() - train_mean) / train_std",
    "majority": "votes[label] += 1",
    "distance": "votes[label] += 1 / distance",
    "nearest": MAJORITY_VOTE_CODE,
    "smallest": "np.bincount(labels[nearest]).argmax()",
    "largest": "max(votes, key=lambda label: (votes[label], label))",
}


def _iterate_option_variants(settings: Settings, name: str) -> Iterator[ProgramVariant]:
    """Yield a valid variant for each value of the option `name` other than that in `settings`."""
    option, current_value = OPTIONS[name], getattr(settings, name)
    for value, entry in option.registry.items():
        if value == current_value:
            continue
        code_lines = (
            CODE_BY_OPTION_VALUE.get(option_value, f'{name} = "{option_value}"')
            for option_value in (value, current_value)
        )
        title = entry.label if name in ("ties", "augment") else f"{option.label}: {entry.label}"
        description = f"The program uses {entry.label.lower()}: {entry.help}."
        change: dict[str, Any] = {name: value}
        if name in ("vote", "ties"):
            yield ValidVariant(title, description, *code_lines, vote=create_vote(**change))
        else:
            yield ValidVariant(title, description, *code_lines, search=create_search(**change))


def list_tie_variants(settings: Settings) -> list[ProgramVariant]:
    """List a variant for each tie rule other than `settings.ties`."""
    return list(_iterate_option_variants(settings, "ties"))


def list_applicable_variants(
    reference: ReferenceRun, *, include_slow: bool = True
) -> list[ProgramVariant]:
    """List the registered variants and other option values that apply to `reference`.

    They are in the order in which to try them. Without `include_slow`, omit uncommon search
    options.
    """
    settings = reference.settings
    k_variants = [
        ValidVariant(
            f"k = {k}",
            f"The program lets {k} neighbours vote.",
            f"k = {k}",
            f"k = {settings.k}",
            vote=create_vote(k=k),
        )
        for k in COMMON_K_VALUES
        if k != settings.k and k <= reference.result.table.depth
    ]
    search_variants = [
        variant
        for name in ("metric", "features", "reduce", "augment")
        for variant in _iterate_option_variants(settings, name)
    ]
    # Options that students commonly implement are tried early, and slow ones last.
    common_variants = [
        variant
        for variant in search_variants
        if variant.student_code in CODE_BY_OPTION_VALUE.values()
        and variant.student_code != CODE_BY_OPTION_VALUE["minkowski"]
    ]
    slow_variants = [
        variant for variant in search_variants if include_slow and variant not in common_variants
    ]
    variants = [
        *k_variants[:1],
        *(variant for variant in PROGRAM_VARIANTS if variant.vote),
        *k_variants[1:],
        *_iterate_option_variants(settings, "vote"),
    ]
    variants += [
        *common_variants,
        *(variant for variant in PROGRAM_VARIANTS if variant.search),
        *slow_variants,
    ]
    return [variant for variant in variants if variant.is_applicable(reference)]
