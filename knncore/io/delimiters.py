"""Detect the delimiter of tables, label files and printed predictions, and split their lines."""

import csv
import re

DELIMITERS = ("\t", ";", ",")  # by priority: with a tab or semicolon, a comma may be decimal
NUMBER_PATTERN = re.compile(r"\s*[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?\s*")
SAMPLE_LENGTH = 500  # characters of each line in which numbers are counted


def detect_delimiter(
    lines: list[str], candidates: tuple[str, ...] = DELIMITERS, *, numeric: bool = False
) -> str | None:
    """Return the first of `candidates` that occurs in `lines`, or None for whitespace.

    With `numeric`, skip a candidate that yields at most half as many numbers as another, such as
    a decimal comma or a semicolon in a label. `csv.Sniffer` misreads decimal commas and titles.
    """
    delimiters = [
        *(candidate for candidate in candidates if any(candidate in line for line in lines)),
        None,
    ]
    if not numeric:
        return delimiters[0]
    counts = {delimiter: _count_numbers(lines, delimiter) for delimiter in delimiters}
    return next(
        (delimiter for delimiter in delimiters if 2 * counts[delimiter] > max(counts.values())),
        delimiters[0],
    )


def _count_numbers(lines: list[str], delimiter: str | None) -> int:
    """Count the numeric cells in the first `SAMPLE_LENGTH` characters of each of `lines`."""
    cells = (cell for line in lines for cell in split_cells(line[:SAMPLE_LENGTH], delimiter))
    return sum(bool(NUMBER_PATTERN.fullmatch(cell)) for cell in cells)


def split_cells(line: str, delimiter: str | None) -> list[str]:
    """Split `line` at `delimiter`, or at whitespace if it is None, and remove CSV quoting."""
    if '"' not in line:
        return line.split(delimiter)
    normalised_line = line if delimiter else line.replace("\t", " ").strip()
    try:
        return next(
            csv.reader([normalised_line], delimiter=delimiter or " ", skipinitialspace=True)
        )
    except csv.Error:
        return [line]


def is_mostly_numeric(cells: list[str]) -> bool:
    """Return whether more than half of `cells` are numbers."""
    return 2 * sum(bool(NUMBER_PATTERN.fullmatch(cell)) for cell in cells) > len(cells)
