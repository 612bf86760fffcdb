"""Read tables with one image per row: find the label column, and reshape the other columns."""

import math
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from knncore._utils.types import Array
from knncore.errors import InputError
from knncore.io.context import DatasetShard, LoadContext, is_one_hot, is_square_image_size
from knncore.io.delimiters import NUMBER_PATTERN, is_mostly_numeric
from knncore.io.files import InputFile
from knncore.io.limits import MAX_CLASSES
from knncore.io.table_parser import LABEL_COLUMN_NAMES, ParsedTable, parse_table

MISSING_VALUE_PATTERN = re.compile(r"nan|-?inf(inity)?|n/?a|null|none|#.+", re.IGNORECASE)
MAX_OUT_OF_RANGE_VALUES = 2  # up to this many outside 0–255 are typos; more imply another scale


def _score_label_column(cells: list[str]) -> tuple[bool, bool, bool, float]:
    """Return a sort key that is higher the more `cells` resemble a label column.

    The key is (is_text, is_integer, is_varied, tie_break). The competing column is a corner pixel,
    which is mostly constant.
    """
    counts = Counter(cells)
    mode_fraction = max(counts.values()) / len(cells)
    numbers = [float(cell.replace(",", ".")) for cell in counts if NUMBER_PATTERN.fullmatch(cell)]
    is_text = 2 * sum(
        count for cell, count in counts.items() if not NUMBER_PATTERN.fullmatch(cell)
    ) > len(cells)
    is_integer = all(number.is_integer() for number in numbers)
    is_varied = mode_fraction < 0.7
    return is_text, is_integer, is_varied, -len(counts) if is_varied else -mode_fraction


def _find_header_label_position(table: ParsedTable) -> str | None:
    """Return "first" or "last" if the header of `table` names that column as the label."""
    first, *_, last = table.header or ["", ""]
    return (
        "first" if first in LABEL_COLUMN_NAMES else "last" if last in LABEL_COLUMN_NAMES else None
    )


def _is_image_size(pixel_count: int, context: LoadContext) -> bool:
    """Return whether `pixel_count` matches `context.shape`, or a square image if that is None."""
    return (
        pixel_count == math.prod(context.shape)
        if context.shape
        else is_square_image_size(pixel_count)
    )


def _has_label_column(table: ParsedTable, column_counts: set[int], context: LoadContext) -> bool:
    """Return whether `table` has a label column, given the `column_counts` of all tables."""
    if context.shape or is_square_image_size(table.column_count - 1):
        return not _is_image_size(table.column_count, context)
    if table.column_count + 1 in column_counts:
        return False
    if not is_square_image_size(table.column_count):
        return True
    # A square column count may still be features plus a label.
    is_text, is_integer, is_varied, negated_distinct_count = max(
        map(_score_label_column, (table.first_column, table.last_column))
    )
    return is_text or (
        is_integer and is_varied and -negated_distinct_count <= math.sqrt(len(table.first_column))
    )


def _check_labels(labels: list[str], table: ParsedTable) -> None:
    """Raise `InputError` if any of `labels` is missing. "NA" counts only among numeric labels."""
    is_numeric = is_mostly_numeric(labels[:1000])
    missing_markers = {
        label
        for label in set(labels)
        if not label or (is_numeric and MISSING_VALUE_PATTERN.fullmatch(label))
    }
    if missing_markers:
        row = min(map(labels.index, missing_markers))
        raise InputError(
            f"{table.path}, line {table.line_numbers[row]}: the label is missing. "
            "Fill it in, or remove that line."
        )


def _extract_pixel_chunks(table: ParsedTable, label_position: str | None) -> list[Array]:
    """Return the row blocks of `table` without the label column at `label_position`."""

    def parse_column(cells: list[str], offset: int) -> Array:
        lines = list(zip(table.line_numbers, (cell or "?" for cell in cells), strict=True))
        return table.parse_rows(lines, 1, offset=offset)[0]

    left_columns = [] if label_position == "first" else [parse_column(table.first_column, 0)]
    right_columns = (
        []
        if label_position == "last"
        else [parse_column(table.last_column, table.column_count - 1)]
    )
    chunks, start = table.inner_blocks, 0
    for index, chunk in enumerate(chunks):
        rows = slice(start, start + len(chunk))
        chunks[index] = np.hstack(
            [
                *(column[rows] for column in left_columns),
                chunk,
                *(column[rows] for column in right_columns),
            ]
        )
        start = rows.stop
    return chunks


def _reject_out_of_range_values(chunks: list[Array], table: ParsedTable) -> None:
    """Raise `InputError` if only a few pixels in `chunks` are outside 0–255: probably typos."""
    chunk_counts = [
        np.zeros(len(chunk), int)
        if chunk.dtype == np.uint8
        else ((chunk < -1) | (chunk > 255)).sum(axis=1)
        for chunk in chunks
    ]
    row_counts = np.concatenate(chunk_counts)
    is_image = is_square_image_size(chunks[0].shape[1])
    if is_image and 0 < row_counts.sum() <= MAX_OUT_OF_RANGE_VALUES and not (chunks[0] % 1).any():
        raise InputError(
            f"{table.path}, line {table.line_numbers[row_counts.argmax()]}: a value is outside "
            "0–255, the range of the other values. Fix that line, or check the label column."
        )


def _find_one_hot_columns(
    table: ParsedTable, context: LoadContext
) -> tuple[str | None, slice] | None:
    """Return (label position, one-hot columns) for `table`, or None without one-hot columns.

    The position is that of an additional plain label column: "first", "last" or None.
    """
    head = table.inner_blocks[0][:200]
    if len(head) < 4:
        return None
    for label_position in ("last", "first", None):
        outer_columns = [cells[: len(head)] for cells in (table.first_column, table.last_column)]
        outer_values = [
            [
                [float(cell.replace(",", ".")) if NUMBER_PATTERN.fullmatch(cell) else 2]
                for cell in cells
            ]
            for cells in outer_columns
        ]
        block = np.hstack(
            [
                *outer_values[:1] * (label_position != "first"),
                head,
                *outer_values[1:] * (label_position != "last"),
            ]
        )
        column_count = block.shape[1]
        for class_count in range(2, min(column_count, MAX_CLASSES + 1)):
            if not _is_image_size(column_count - class_count, context):
                continue
            for columns in (slice(column_count - class_count, column_count), slice(0, class_count)):
                if is_one_hot(block[:, columns]):
                    class_indices = block[:, columns].argmax(axis=1).tolist()
                    labels = (
                        outer_columns[label_position == "last"] if label_position else class_indices
                    )
                    is_consistent = (
                        len(set(zip(class_indices, labels, strict=True)))
                        == len(set(class_indices))
                        == len(set(labels))
                    )
                    # Rows sorted by class may show one class only, which a constant corner pixel
                    # matches.
                    if is_consistent and (
                        len(set(class_indices)) > 1 or not _is_image_size(column_count, context)
                    ):
                        return label_position, columns
    return None


def _build_table_shard(
    table: ParsedTable,
    label_position: str | None,
    one_hot_columns: slice | None,
    context: LoadContext,
) -> DatasetShard:
    """Build a shard from `table`, with labels from `label_position` or `one_hot_columns`."""
    labels = {"first": table.first_column, "last": table.last_column}.get(label_position or "")
    if labels is not None:
        _check_labels(labels, table)
    chunks = _extract_pixel_chunks(table, label_position)
    if one_hot_columns:
        block = np.concatenate([chunk[:, one_hot_columns] for chunk in chunks])
        if not is_one_hot(block):
            row = int(np.argmax(block.sum(axis=1) != 1))
            raise InputError(
                f"{table.path}, line {table.line_numbers[row]}: the one-hot label must contain "
                "exactly one 1. Fix that line."
            )
        labels = labels or list(map(str, block.argmax(axis=1).tolist()))
        chunks[:] = [np.delete(chunk, one_hot_columns, axis=1) for chunk in chunks]
        context.notes.append(
            f"{table.path}: {block.shape[1]} columns are a one-hot label, not pixels."
        )
    _reject_out_of_range_values(chunks, table)
    shape_match = (
        re.fullmatch(r"(\d+)x(\d+)", table.header[-1 - (label_position == "last")])
        if table.header
        else None
    )
    if (
        shape_match
        and not context.shape
        and int(shape_match[1]) * int(shape_match[2]) == chunks[0].shape[1]
    ):
        context.shape = int(shape_match[1]), int(shape_match[2])  # columns named 1x1 ... 28x28
    return replace(context.build_shard(table.path, chunks, labels), ids=table.ids or None)


def _find_external_labels(table: ParsedTable, context: LoadContext) -> list[str] | None:
    """Return the labels of `table` from a label file, unless its header names a label column."""
    if _find_header_label_position(table):
        return None
    has_numbered_header = bool(table.header and table.header[0] == "0")
    return context.find_external_labels(
        table.path, len(table.line_numbers), has_numbered_header=has_numbered_header
    )


def read_table_files(files: list[InputFile], context: LoadContext) -> Iterator[DatasetShard]:
    """Yield one shard for each of the delimited `files`, inferring where its labels are."""
    tables: list[ParsedTable] = []
    for file in files:
        if table := parse_table(file, context):
            tables.append(table)
        else:
            context.record_skipped(file.path, "too few columns to hold images")
    column_counts = {table.column_count for table in tables}
    # For each column count, the table with the most rows determines the label position.
    inferred_positions = {
        table.column_count: "first"
        if _score_label_column(table.first_column) >= _score_label_column(table.last_column)
        else "last"
        for table in sorted(tables, key=lambda table: len(table.line_numbers))
    }
    has_label = {table.path: _has_label_column(table, column_counts, context) for table in tables}
    external_labels = {table.path: _find_external_labels(table, context) for table in tables}
    pixel_only_column_counts = {
        table.column_count for table in tables if external_labels[table.path]
    }
    for table in tables:
        label_position = _find_header_label_position(table)
        if table.column_count in pixel_only_column_counts:
            yield replace(
                _build_table_shard(table, None, None, context), labels=external_labels[table.path]
            )
        elif one_hot := _find_one_hot_columns(table, context):
            yield _build_table_shard(table, *one_hot, context)
        elif label_position or has_label[table.path]:
            explicit_position = (
                context.label if context.label in ("first", "last") else label_position
            )
            label_position = explicit_position or inferred_positions[table.column_count]
            context.notes.append(
                f"{table.path}: the label is {'' if explicit_position else 'taken to be '}the "
                f"{label_position} column."
            )
            yield _build_table_shard(table, label_position, None, context)
        else:
            yield _build_table_shard(table, None, None, context)
