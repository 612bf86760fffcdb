"""Read separate label files, such as trainLabels.csv for trainFeatures.csv."""

import re
from collections import Counter
from collections.abc import Iterator

import numpy as np

from knncore.errors import InputError
from knncore.io.context import DatasetShard, LabelFile, LoadContext, is_one_hot
from knncore.io.delimiters import NUMBER_PATTERN, detect_delimiter, split_cells
from knncore.io.files import InputFile, iterate_text_lines
from knncore.io.naming import is_label_name
from knncore.io.table_parser import LABEL_COLUMN_NAMES

TEXT_SUFFIXES = (".csv", ".tsv", ".txt", ".dat", ".data", ".labels", "")


def _split_label_line(line: str, file_delimiter: str | None = None) -> list[str]:
    """Split `line` at `file_delimiter`, or else at the delimiter detected in that line."""
    delimiter = file_delimiter or detect_delimiter([line])
    if delimiter is None and not all(map(NUMBER_PATTERN.fullmatch, line.split()[1:])):
        return [line.strip()]  # one label of several words
    return [cell.strip() for cell in split_cells(line.rstrip(delimiter or " "), delimiter)]


def _detect_file_delimiter(file: InputFile) -> str | None:
    """Return the delimiter of most lines of `file`, so that a label may contain another one."""
    counts = Counter(detect_delimiter([line]) for line in file.first_lines)
    return max(counts, key=counts.__getitem__, default=None)


def _decode_one_hot(rows: list[list[str]]) -> list[str] | None:
    """Return the class index of each of `rows` as text, or None if they are not one-hot."""
    if len(rows[0]) < 3 or not all(re.fullmatch(r"[01](\.0*(e\+00)?)?", cell) for cell in rows[0]):
        return None
    try:
        block = np.array(rows, np.float32)
    except ValueError:
        return None
    return list(map(str, block.argmax(axis=1))) if is_one_hot(block) else None


def accept(file: InputFile) -> bool:
    """Return whether `file` is text with a label file's name and layout."""
    if file.suffix not in TEXT_SUFFIXES or not is_label_name(file.name):
        return False
    if "\0" in "".join(file.first_lines)[:8]:  # binary, such as IDX labels
        return False
    rows = [_split_label_line(line) for line in file.first_lines[:9]]
    return len(rows) == 1 or (
        len(rows) > 1 and (len(rows[-1]) <= 2 or bool(_decode_one_hot(rows[1:])))
    )


def read_label_files(files: list[InputFile], context: LoadContext) -> Iterator[DatasetShard]:
    """Append the labels in `files` to `context.label_files` for other readers. Yield no shards."""
    for file in files:
        lines = []
        delimiter = _detect_file_delimiter(file)
        for line_number, line in iterate_text_lines(file):
            if cells := [*filter(None, _split_label_line(line, delimiter))]:
                lines.append((line_number, cells))
                context.resources.check_limit("images", len(lines), file.path)
                context.resources.reserve_memory(70 * len(cells))
        if len(lines) == 1:  # all on one line
            lines = [(lines[0][0], [cell]) for cell in lines[0][1]]
        rows = [cells for _, cells in lines]
        if not rows:
            raise InputError(f"{file.path} is empty. Replace or remove it.")
        column_names = [cell.lower().strip("# ") for cell in rows[0]]
        is_text_above_numbers = not NUMBER_PATTERN.fullmatch(
            rows[0][-1]
        ) and NUMBER_PATTERN.fullmatch(rows[-1][-1])
        has_header = len(rows) > 1 and bool(
            is_text_above_numbers or LABEL_COLUMN_NAMES & set(column_names)
        )
        has_header |= len(rows[0]) < len(rows[-1])  # pandas leaves the index column unnamed
        rows = rows[has_header:]
        for line_number, cells in lines[has_header:]:
            if len(cells) != len(rows[0]):
                raise InputError(
                    f"{file.path}, line {line_number}: expected {len(rows[0])} values, but found "
                    f"{len(cells)}. Fix that line."
                )
        label_column = (
            0
            if has_header and column_names[0] in LABEL_COLUMN_NAMES and len(column_names) > 1
            else -1
        )
        labels = _decode_one_hot(rows) or [cells[label_column] for cells in rows]
        image_names = [cells[-1 - label_column] for cells in rows] if len(rows[0]) == 2 else None
        context.label_files.append(LabelFile(file.path, labels, image_names))
    return iter(())
