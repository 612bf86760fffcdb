"""Parse delimited text in blocks of lines, with line numbers in errors."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, islice
from operator import methodcaller

import numpy as np

from knncore._utils.types import Array
from knncore.errors import InputError, quote_value
from knncore.io.context import LoadContext
from knncore.io.delimiters import NUMBER_PATTERN, detect_delimiter, is_mostly_numeric, split_cells
from knncore.io.files import InputFile, iterate_text_lines

MIN_COLUMN_COUNT = 3  # a narrower table is not image data, but a submission, for example
LABEL_COLUMN_NAMES = {"label", "labels", "class", "target", "digit", "y", "category", "character"}
ID_COLUMN_PATTERN = re.compile(r"|index|unnamed: 0|(image|img|row|sample)?[_ ]?id|file([_ ]?name)?")
END_MARKER_PATTERN = re.compile(r"\s*(-1|end|eof|\.|\x1a)\s*", re.IGNORECASE)
SUMMARY_LABELS = {"total", "totals", "sum", "mean", "average", "合计", "总计", "平均值"}
SWAP_DECIMAL_MARKS = str.maketrans(",.", ".,")
type NumberedLine = tuple[int, str]


@dataclass
class ParsedTable:
    """A table whose first and last columns are kept as text, because either may be the label."""

    path: str
    header: list[str] | None = None
    line_numbers: list[int] = field(default_factory=list)
    first_column: list[str] = field(default_factory=list)
    inner_blocks: list[Array] = field(default_factory=list)
    last_column: list[str] = field(default_factory=list)
    delimiter: str | None = None
    ids: list[str] = field(default_factory=list)

    @property
    def column_count(self) -> int:
        return int(self.inner_blocks[0].shape[1]) + 2

    def parse_rows(
        self,
        lines: Sequence[NumberedLine],
        column_count: int,
        text_columns: Collection[int] = (),
        offset: int = 0,
    ) -> tuple[Array, dict[int, list[str]]]:
        """Return `lines` as a uint8 or float64 array, and the cells of each of `text_columns`.

        `text_columns` are 0 in the array. `offset` is added to the column number in errors.
        """
        texts = [line for _, line in lines]
        if self.delimiter:  # np.loadtxt does not recognise a quote after a space.
            spaced_quote, unspaced_quote = f'{self.delimiter} "', f'{self.delimiter}"'
            texts = [
                text.replace(spaced_quote, unspaced_quote) if '"' in text else text
                for text in texts
            ]
        attempts = [(np.uint8, False), (np.float64, False), (np.float64, True)]
        for dtype, decimal_comma in attempts[:2] if self.delimiter == "," else attempts:
            convert_text = methodcaller("translate", SWAP_DECIMAL_MARKS) if decimal_comma else str
            cells: dict[int, list[str]] = {column: [] for column in text_columns}
            with suppress(ValueError):
                block: Array = np.loadtxt(
                    map(convert_text, texts),
                    dtype,
                    comments=None,
                    delimiter=self.delimiter,
                    converters={column: partial(_collect_cell, cells[column]) for column in cells},
                    quotechar='"',
                    ndmin=2,
                )
                if block.shape == (len(lines), column_count) and np.isfinite(block).all():
                    return block, {
                        column: [convert_text(cell) for cell in cells[column]] for column in cells
                    }
        for line_number, line in lines:
            row = split_cells(line, self.delimiter)
            if len(row) != column_count:
                raise self.create_ragged_row_error(line_number, len(row), column_count)
            for column, cell in enumerate(row):
                is_number = (
                    NUMBER_PATTERN.fullmatch(cell) and abs(float(cell.replace(",", "."))) <= 1e30
                )
                if not is_number and column not in text_columns:
                    raise InputError(
                        f"{self.path}, line {line_number}, column {offset + column + 1}: "
                        f"{quote_value(cell)} is not a pixel value. Fix that cell, or check the "
                        "label column."
                    )
        raise InputError(
            f"{self.path}, from line {lines[0][0]}: write the numbers in plain digits, with one "
            "kind of decimal separator and balanced quotes."
        )

    def create_ragged_row_error(
        self, line_number: int, actual_count: int, expected_count: int
    ) -> InputError:
        """Return the error for a line with `actual_count` values instead of `expected_count`."""
        return InputError(
            f"{self.path}, line {line_number}: found {actual_count} values, but the other rows "
            f"have {expected_count}. Fix or remove that line. If it is the last line, the file "
            "may be truncated."
        )


def _collect_cell(cells: list[str], cell: str) -> int:
    """Append `cell` to `cells`, and return a placeholder for the numeric array."""
    cells.append(cell.strip())
    return 0


def _is_header(cells: list[str]) -> bool:
    """Return whether `cells` are column names, or pandas's default column numbers."""
    column_numbers = [str(index) for index in range(len(cells))]
    integer_cells = [cell.strip() for cell in cells if cell.strip().isdigit()]
    is_consecutive = len(integer_cells) > 8 and integer_cells in (
        column_numbers[: len(integer_cells)],
        column_numbers[1:],
    )
    return is_consecutive or not is_mostly_numeric(cells)


def _select_columns(names: list[str], path: str, context: LoadContext) -> list[int]:
    """Return the indices of the columns to read, given the header's `names`.

    The label is first or last, numbered pixel columns are sorted, and an id column is omitted.
    """
    columns = list(range(len(names)))
    if ID_COLUMN_PATTERN.fullmatch(names[0]):
        context.notes.append(f"{path}: column 1 holds the rows' ids, and is not compared.")
        del columns[0]
    label_column = next((column for column in columns if names[column] in LABEL_COLUMN_NAMES), None)
    patterns = [re.sub(r"\d+", "#", name) for name in names]
    pixel_pattern, pattern_count = Counter(patterns).most_common(1)[0]
    has_numbered_pixels = "#" in pixel_pattern and pattern_count > 0.8 * len(names)
    value_columns = [column for column in columns if column != label_column]
    if has_numbered_pixels and pixel_pattern.count("#") == 1:
        # Some tools sort columns as text, which puts pixel10 before pixel2.
        sort_keys = {
            column: names[column].rjust(99)
            for column in value_columns
            if patterns[column] == pixel_pattern
        }
        sorted_columns = iter(sorted(sort_keys, key=sort_keys.__getitem__))
        value_columns = [
            next(sorted_columns) if column in sort_keys else column for column in value_columns
        ]
    if label_column is None:
        return value_columns
    for column in [
        column
        for column in value_columns
        if has_numbered_pixels and patterns[column] != pixel_pattern
    ]:
        context.record_skipped(
            f"{path}, column {column + 1}", "named like neither pixels nor a label"
        )
        value_columns.remove(column)
    return (
        [*value_columns, label_column]
        if label_column == columns[-1]
        else [label_column, *value_columns]
    )


def _strip_rows(lines: Iterator[NumberedLine], delimiter: str | None) -> Iterator[NumberedLine]:
    """Yield `lines` without the empty rows and trailing `delimiter`s that spreadsheets write."""
    stripped_lines = (
        (line_number, line.rstrip(f"{delimiter or ''} ")) for line_number, line in lines
    )
    return ((line_number, line) for line_number, line in stripped_lines if line)


def _drop_end_marker(lines: Iterator[NumberedLine]) -> Iterator[NumberedLine]:
    """Yield `lines` without a final end-of-data marker, such as -1."""
    previous_line = next(lines, None)
    for line in lines:
        yield previous_line or line
        previous_line = line
    if previous_line and not END_MARKER_PATTERN.fullmatch(previous_line[1]):
        yield previous_line


def _reject_summary_row(table: ParsedTable) -> None:
    """Raise `InputError` if `table` ends in a spreadsheet's total, which would become a class."""
    for cells in (table.first_column, table.last_column):
        if cells[-1].lower() in SUMMARY_LABELS and cells.count(cells[-1]) == 1:
            raise InputError(
                f"{table.path}, line {table.line_numbers[-1]}: {quote_value(cells[-1])} looks "
                "like a summary row. Remove that line, or rename its label if it is a sample."
            )


def accept(file: InputFile) -> bool:
    """Return whether at least half of the first 10 lines of `file` are rows of numbers."""
    rows = [
        split_cells(line, detect_delimiter([line], numeric=True)) for line in file.first_lines[:10]
    ]
    is_numeric_row = [len(cells) >= MIN_COLUMN_COUNT and is_mostly_numeric(cells) for cells in rows]
    return bool(is_numeric_row) and 2 * sum(is_numeric_row) >= len(is_numeric_row)


def parse_table(file: InputFile, context: LoadContext) -> ParsedTable | None:
    """Parse `file`, or return None if it has too few columns to contain images."""
    lines = iterate_text_lines(file)
    head = list(islice(lines, 20))
    if not head:
        raise InputError(f"{file.path} is empty. Replace or remove it.")
    delimiter = detect_delimiter([line for _, line in head], numeric=True)
    head = list(_strip_rows(iter(head), delimiter))
    head_rows = [split_cells(line, delimiter) for _, line in head]
    length_counts = Counter(len(cells) for cells in head_rows if len(cells) >= MIN_COLUMN_COUNT)
    if not length_counts:
        return None
    column_count = max(length_counts, key=lambda length: (length_counts[length] * length, length))
    table, start = ParsedTable(file.path, delimiter=delimiter), 0
    while len(head_rows[start]) < column_count / 2 and not is_mostly_numeric(head_rows[start]):
        context.record_skipped(f"{file.path}, line {head[start][0]}", "a title above the table")
        start += 1
    size_match = re.fullmatch(r"\s*(\d{1,9})(?:\W+(\d{1,9}))?(?:\W+(\d{1,9}))?", head[start][1])
    if len(head_rows[start]) == column_count or start + 1 == len(head):
        size_match = None
    size_line = head[start][0], len(head_rows[start])
    start += bool(size_match)
    columns, has_ids = list(range(column_count)), False
    if _is_header(head_rows[start]):
        if len(head_rows[start]) != column_count:
            raise table.create_ragged_row_error(head[start][0], len(head_rows[start]), column_count)
        names = [cell.strip("# ").lower() for cell in head_rows[start]]
        columns = _select_columns(names, file.path, context)
        has_ids = 0 not in columns and bool(ID_COLUMN_PATTERN.fullmatch(names[0]))
        if len(columns) < MIN_COLUMN_COUNT:
            return None
        table.header = [names[column] for column in columns]
        start += 1

    rows = _drop_end_marker(chain(head[start:], _strip_rows(lines, delimiter)))
    first_index, *inner_indices, last_index = columns
    is_in_file_order = columns == list(range(column_count))
    text_columns = set(range(column_count)).difference(inner_indices)
    while block := list(islice(rows, 2**19 // column_count + 1)):
        context.resources.add_images(len(block), column_count - 1, file.path)
        values, cells = table.parse_rows(block, column_count, text_columns)
        table.line_numbers += [line_number for line_number, _ in block]
        table.first_column += cells[first_index]
        table.inner_blocks.append(
            values[:, 1:-1] if is_in_file_order else values.take(inner_indices, axis=1)
        )
        table.last_column += cells[last_index]
        table.ids += cells[0] if has_ids else []
        context.resources.reserve_memory(
            table.inner_blocks[-1].nbytes - table.inner_blocks[-1].size
        )
    if not table.line_numbers:
        raise InputError(f"{file.path} has a header but no rows. Add the images, or remove it.")
    _reject_summary_row(table)
    if size_match:
        declared_sizes = [int(size) for size in size_match.groups("0")]
        if not {
            *declared_sizes,
            declared_sizes[0] * declared_sizes[1],
            declared_sizes[1] * declared_sizes[2],
        } & {
            column_count - 1,
            column_count,
            len(table.line_numbers),
        }:
            raise table.create_ragged_row_error(*size_line, column_count)
        context.record_skipped(f"{file.path}, line {size_line[0]}", "a line of counts")
    return table
