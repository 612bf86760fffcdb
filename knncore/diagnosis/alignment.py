"""Align the rows of a program's output with the scored samples that they refer to."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from knncore._utils.imports import IMPORT_LOCK
from knncore._utils.types import Array
from knncore.diagnosis.output_parser import (
    PREDICTION_KEYWORDS,
    TRUE_LABEL_KEYWORDS,
    ParsedOutput,
    normalise_label,
)
from knncore.errors import InputError, quote_value
from knncore.experiments.evaluation import Evaluation
from knncore.io.context import extract_file_stem

# An order is accepted if this fraction of the predictions equals the reference's in that order.
MIN_ORDER_AGREEMENT = 0.6


@dataclass(frozen=True)
class PredictionColumns:
    """The output's labels as class indices, and the `keys` columns that may identify samples."""

    format_description: str
    predicted: Array
    y_true: Array | None
    keys: list[list[str]]
    counts_from_one: bool


@dataclass(frozen=True)
class AlignedPredictions:
    """Predicted class indices, matched to the scored samples."""

    positions: Array
    """The position of each prediction's sample among the scored samples."""
    predicted: Array
    understood: str
    """A sentence that tells the user how the input was interpreted."""
    is_aligned: bool = True
    """If False, each prediction's true label is known, but its sample is only estimated."""


def identify_columns(output: ParsedOutput, result: Evaluation, source: str) -> PredictionColumns:
    """Determine which columns of `output` hold predictions, true labels and sample keys.

    `result` is the reference evaluation, and `source` names the input in error messages.
    """
    rows, class_indices = output.rows, {name: i for i, name in enumerate(result.data.class_names)}
    if not rows:
        raise InputError(
            f"{source} contains neither a score nor any of this dataset's labels. "
            "Give a score such as 312 or 96.88%, or one prediction on each line."
        )
    column_count = len(rows[len(rows) // 2])
    for row, line_number in zip(rows, output.line_numbers, strict=True):
        if len(row) != column_count:
            raise InputError(
                f"{source}, line {line_number}: expected {column_count} values, but "
                f"found {len(row)}. Fix that line."
            )
    text_columns = [list(column) for column in zip(*rows, strict=True)]

    @lru_cache(maxsize=4096)
    def get_class_index(cell: str) -> int:
        """Return the index of the class that `cell` names, or -1 if it names none."""
        return class_indices.get(cell, class_indices.get(normalise_label(cell), -1))

    index_columns = [np.array(list(map(get_class_index, column))) for column in text_columns]
    header = [*output.header, *[""] * column_count]

    def filter_by_header(pattern: str, candidates: list[int]) -> list[int]:
        """Return the column indices in `candidates` whose header matches `pattern`."""
        return [
            i for i in candidates if re.search(rf"(?<![a-z])({pattern})", header[i], re.IGNORECASE)
        ]

    label_columns = [i for i in range(column_count) if (index_columns[i] >= 0).mean() > 0.9] or [
        column_count - 1
    ]
    id_columns = filter_by_header(r"(image)?id\b|index|idx|name|file", label_columns)
    label_columns = [i for i in label_columns if i not in id_columns] or label_columns
    named_prediction_columns = filter_by_header(PREDICTION_KEYWORDS, label_columns)
    varied_columns = [
        i
        for i in label_columns
        if len(np.unique(index_columns[i])) > min(2, len(class_indices) - 1)
    ] or label_columns
    true_columns = [
        i
        for i in filter_by_header(f"{TRUE_LABEL_KEYWORDS}|label", label_columns)
        if i not in named_prediction_columns
    ]
    prediction_columns = (
        named_prediction_columns
        or [i for i in varied_columns if i not in true_columns]
        or true_columns
    )
    if len(prediction_columns) == 2 or (not true_columns and len(varied_columns) == 2):
        true_columns = (
            _find_true_label_column(
                varied_columns if len(prediction_columns) == 1 else prediction_columns,
                index_columns,
                named_prediction_columns,
                result,
            )
            or true_columns
        )
        prediction_columns = named_prediction_columns[:1] or [
            i for i in prediction_columns if i not in true_columns
        ]
    if len(prediction_columns) != 1:
        raise InputError(
            f"{source}: cannot determine which column contains the predictions. "
            'Give that column the header "predicted".'
        )
    # A submission's prediction column is named "label" or "target". Any other true-label header
    # never denotes predictions.
    has_other_predictions = not named_prediction_columns and any(
        re.search(rf"(?<![a-z])({PREDICTION_KEYWORDS})", name, re.IGNORECASE)
        for name in output.header
    )
    is_submission = re.fullmatch(
        "label|target", header[prediction_columns[0]].strip(), re.IGNORECASE
    )
    if (
        prediction_columns == true_columns
        and (has_other_predictions or not is_submission)
        and filter_by_header(f"{TRUE_LABEL_KEYWORDS}|^label$", prediction_columns)
    ):
        raise InputError(
            f"{source}: the column {quote_value(header[prediction_columns[0]])} contains true "
            "labels, and no other column contains labels. Add the predictions in a column named "
            '"predicted".'
        )
    true_columns = [i for i in true_columns if i != prediction_columns[0]][:1]
    for column in (prediction_columns[0], *true_columns):
        if (index_columns[column] < 0).any():
            invalid_row = int(index_columns[column].argmin())
            raise InputError(
                f"{source}, line {output.line_numbers[invalid_row]}: "
                f"{quote_value(text_columns[column][invalid_row])} is not a label of this "
                "dataset. Fix that line."
            )
    keys = [
        text_columns[i]
        for i in range(column_count)
        if i not in (*prediction_columns, *true_columns) and all(text_columns[i])
    ]
    counts_from_one = bool(filter_by_header("imageid", list(range(column_count))))
    return PredictionColumns(
        output.format_description,
        index_columns[prediction_columns[0]],
        index_columns[true_columns[0]] if true_columns else None,
        keys,
        counts_from_one,
    )


def _find_true_label_column(
    column_pair: list[int],
    index_columns: list[Array],
    named_prediction_columns: list[int],
    result: Evaluation,
) -> list[int]:
    """Return the column of `column_pair` with the true labels as a list, empty if ambiguous."""
    if named_prediction_columns:
        return [i for i in column_pair if i not in named_prediction_columns]
    y_true = result.table.y_true
    predicates: tuple[Callable[[Array], bool], ...] = (
        lambda column: np.array_equal(column, y_true[: len(column)]),
        lambda column: np.array_equal(np.sort(column), np.sort(y_true)),
    )
    for predicate in predicates:
        matches = [i for i in column_pair if predicate(index_columns[i])]
        if len(matches) == 1 or (
            matches and np.array_equal(index_columns[column_pair[0]], index_columns[column_pair[1]])
        ):
            return matches[:1]
    # An error listing: choose the column order that overlaps most with the reference's errors.
    confusion = result.confusion()
    forward_overlap, backward_overlap = (
        confusion[index_columns[a], index_columns[b]].sum()
        for a, b in (column_pair, column_pair[::-1])
    )
    return (
        []
        if forward_overlap == backward_overlap
        else [column_pair[int(backward_overlap > forward_overlap)]]
    )


def _match_by_name(keys: Sequence[str], result: Evaluation) -> Array | None:
    """Return the position of the sample that each of `keys` names, or None if any is unknown.

    Extensions are ignored. The parent directory is compared only if the stems do not suffice.
    """
    names = [result.get_sample_name(position) for position in range(result.total)]

    def format_with_parent(name: str) -> str:
        return "/".join(
            [*name.replace("\\", "/").rsplit("/", 2)[-2:-1], extract_file_stem(name)]
        ).lower()

    for shorten_name in (lambda name: extract_file_stem(name).lower(), format_with_parent):
        position_by_name = {shorten_name(name): position for position, name in enumerate(names)}
        if len(position_by_name) == len(names) and all(
            shorten_name(key) in position_by_name for key in keys
        ):
            return np.array([position_by_name[shorten_name(key)] for key in keys])
    return None


def _match_by_number(
    keys: Sequence[str], columns: PredictionColumns, result: Evaluation
) -> Array | None:
    """Interpret `keys` as 0-based or 1-based sample positions. Return None if neither fits."""
    if not all(re.fullmatch(r"\d{1,9}", normalise_label(key)) for key in keys):
        return None
    numbers = np.array([int(normalise_label(key)) for key in keys])
    candidates = [
        positions
        for positions in (numbers, numbers - 1)
        if 0 <= positions.min() <= positions.max() < result.total
    ]
    if columns.y_true is not None:
        candidates = [
            positions
            for positions in candidates
            if np.array_equal(result.table.y_true[positions], columns.y_true)
        ]
    if np.array_equal(numbers - numbers.min(), np.arange(len(numbers))) and numbers.min() <= 1:
        return None  # the keys are only line numbers

    def count_agreements(positions: Array) -> int:
        return int((result.predicted_indices[positions] == columns.predicted).sum())

    return max(
        candidates[:: -1 if columns.counts_from_one else 1], key=count_agreements, default=None
    )


def _list_common_orders(result: Evaluation) -> dict[str, Array]:
    """Return the sample orders that programs commonly use, keyed by their description."""
    names = [result.get_sample_name(position) for position in range(result.total)]
    padded_names = [re.sub(r"\d+", lambda digits: digits[0].zfill(12), name) for name in names]
    orders = {
        "in the dataset's order": np.arange(result.total),
        "sorted by name": np.argsort(names, kind="stable"),
        "sorted by the numbers in their names": np.argsort(padded_names, kind="stable"),
        "sorted by class": np.argsort(result.table.y_true, kind="stable"),
    }
    return orders | {
        f"{description}, backwards": order[::-1] for description, order in orders.items()
    }


def align_predictions(
    columns: PredictionColumns, result: Evaluation, source: str
) -> AlignedPredictions:
    """Match the predictions in `columns` to the samples of `result`.

    Try sample names, sample numbers, common orders and then true labels. If none fits, raise
    `InputError`, which names the input as `source`.
    """
    y_true, predicted, reported_labels = result.table.y_true, columns.predicted, columns.y_true
    prediction_count, all_positions = len(predicted), np.arange(result.total)
    prefix = f"Read as {columns.format_description}: {prediction_count:,}"
    for keys in columns.keys:
        positions = _match_by_name(keys, result)
        key_kind = "numbers" if positions is None else "names"
        positions = _match_by_number(keys, columns, result) if positions is None else positions
        if positions is None or len(np.unique(positions)) < prediction_count:
            continue
        all_predicted = y_true.astype(np.intp)
        all_predicted[positions] = predicted
        if prediction_count < result.total and (predicted != y_true[positions]).all():
            description = (
                f"{prefix} mistakes, matched by their {key_kind}. "
                "All other images count as correct."
            )
            return AlignedPredictions(all_positions, all_predicted, description)
        positions = np.sort(positions)
        return AlignedPredictions(
            positions,
            all_predicted[positions],
            f"{prefix} predictions, matched by their {key_kind}.",
        )
    if (
        prediction_count == result.total + 1
        and reported_labels is None
        and result.data.class_names[predicted[0]] == "0"
    ):
        # pandas writes the header "0" above an unnamed column.
        predicted, prediction_count = predicted[1:], prediction_count - 1
    has_only_errors = reported_labels is not None and (reported_labels != predicted).all()
    may_be_in_order = prediction_count <= result.total and not has_only_errors
    if may_be_in_order and (order_match := _find_common_order(predicted, reported_labels, result)):
        scope = (
            "all images"
            if prediction_count == result.total
            else f"the first {prediction_count:,} images"
        )
        order = np.argsort(order_match[1])
        description = (
            f"Read as {columns.format_description}: predictions for {scope}, {order_match[0]}."
        )
        return AlignedPredictions(order_match[1][order], predicted[order], description)
    class_count = len(result.data.classes)
    if reported_labels is not None:
        missing_counts = np.bincount(y_true, minlength=class_count) - np.bincount(
            reported_labels, minlength=class_count
        )
        if (missing_counts >= 0).all() and (has_only_errors or not missing_counts.any()):
            row_kind = "mistakes" if has_only_errors else "predictions, in another order than ours"
            description = (
                f"{prefix} {row_kind}. They name no images, so they are compared class by class."
            )
            return AlignedPredictions(
                all_positions,
                _assign_errors_to_samples(predicted, reported_labels, result),
                description,
                is_aligned=False,
            )
        raise InputError(
            f"{source}: the true labels do not match those of the {result.total:,} scored "
            "images. Check the dataset, the split and the classes, or print each image's name."
        )
    raise InputError(
        f"{source} has {prediction_count:,} predictions, but {result.total:,} images are scored. "
        "Check the dataset and the split, or print each image's name beside its prediction."
    )


def _find_common_order(
    predicted: Array, reported_labels: Array | None, result: Evaluation
) -> tuple[str, Array] | None:
    """Return the description and positions of the common order that fits `predicted`, or None."""
    y_true, prediction_count = result.table.y_true, len(predicted)
    orders = {
        description: order[:prediction_count]
        for description, order in _list_common_orders(result).items()
    }
    if reported_labels is not None:
        orders = {
            description: order
            for description, order in orders.items()
            if np.array_equal(y_true[order], reported_labels)
        }
    agreement = {
        description: (result.predicted_indices[order] == predicted).mean()
        for description, order in orders.items()
    }
    if not agreement:
        return None
    best_description, first_description = (
        max(agreement, key=agreement.__getitem__),
        next(iter(orders)),
    )
    if agreement[best_description] >= MIN_ORDER_AGREEMENT:
        return best_description, orders[best_description]
    # Predictions that mostly differ from the reference's give no evidence of their order.
    return (
        (first_description, orders[first_description])
        if reported_labels is not None or prediction_count == result.total
        else None
    )


def _assign_errors_to_samples(
    predicted: Array, reported_labels: Array, result: Evaluation
) -> Array:
    """Assign each error in `predicted` to the sample of its true class that most likely made it.

    Return one class index per scored sample.
    """
    with IMPORT_LOCK:
        from scipy.optimize import linear_sum_assignment

    assigned = result.table.y_true.astype(np.intp)
    for label in np.unique(reported_labels[reported_labels != predicted]):
        error_classes = predicted[(reported_labels == label) & (predicted != label)]
        positions = np.flatnonzero(result.table.y_true == label)
        neighbour_classes = result.table.get_neighbour_classes(result.data, positions)
        possible_classes, expected = (
            result.find_possible_classes(positions),
            result.predicted_indices[positions],
        )

        def compute_costs(
            class_index: int,
            neighbour_classes: Array = neighbour_classes,
            possible_classes: Array = possible_classes,
            expected: Array = expected,
        ) -> Array:
            """Return how implausible the prediction `class_index` is for each sample."""
            support = (neighbour_classes == class_index) @ (
                0.5 / np.arange(1, neighbour_classes.shape[1] + 1) ** 2
            )
            return np.asarray(
                (expected != class_index) + 100 * ~possible_classes[:, class_index] - support
            )

        extra_costs = {
            class_index: (compute_costs(class_index) - compute_costs(label)).astype(np.float32)
            for class_index in np.unique(error_classes)
        }
        error_rows, sample_columns = linear_sum_assignment(
            np.array([extra_costs[class_index] for class_index in error_classes])
        )
        assigned[positions[sample_columns]] = error_classes[error_rows]
    return assigned
