"""Parse a program's output (sentences, printed lists or a table) into rows of cells."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import compress, islice

from knncore._utils.progress import checkpoint
from knncore.errors import InputError
from knncore.io.delimiters import NUMBER_PATTERN, detect_delimiter, split_cells

PREDICTION_KEYWORDS = (
    r"came back(?: with)?|pred[a-z_]*|y_?pred[a-z]*|guess[a-z]*|output|result|y_?hat|classified as"
)
TRUE_LABEL_KEYWORDS = (
    r"real(?: answer)?|true(?:[_ ]label)?|truth|actual|expected|correct(?: answer)?|"
    r"y_?(?:true|test)|target"
)
# Possessive quantifiers, atomic groups and lookbehinds keep these patterns linear in time, and
# keep the backtracking stack from growing with the input.
_VALUE_PATTERN = (
    r"(?: (?:label|class|digit|value|answer))?(?: is| was)?\s*+[:=]?\s*+[\[']*([^\s,;/|'\])]+)"
)
_KEYWORD_PATTERNS = [
    re.compile(rf"\b(?:{keywords})\b{_VALUE_PATTERN}", re.I)
    for keywords in (PREDICTION_KEYWORDS, f"{TRUE_LABEL_KEYWORDS}|label")
]
_NAME = re.compile(
    r"(?<![\w./\\-])(?:[\w./\\-]*\w_\d+(?:\.\w+)?|[\w./\\-]+\.[A-Za-z]{3,4}\b)|^\D{0,20}?(\d+)"
)
_NUMBER = re.compile(f"(?>{NUMBER_PATTERN.pattern})")
_ELLIPSIS = re.compile(r"(?<!\S)(?:\.\.\.?|…),?\s")
_LINE_BREAK = re.compile(r"[\n\r\v\f\x1c-\x1e\x85\u2028\u2029]\n?")  # as in str.splitlines
_WRAPPERS = re.compile(r"(?:np|numpy)\.\w++\(([^()\[\]]*+)\)")
_WRAPPER_END = re.compile(r"\)")
_LIST = re.compile(r"[\[{](?:[^\[\]{}]++|\[[^\[\]]*+\])*+[\]}]")
_INNER_LIST = re.compile(r"[\[(]([^\[\]()]*+)[\])]")
_DICT_ENTRY = re.compile(r"[{,]([^,]*+)")
_DELIMITERS = r"\s,:\[\]{}()"
_ITEM = re.compile(rf"'[^']*+'|\"[^\"]*+\"|[^{_DELIMITERS}]++")
_SUMMARY = re.compile(r"total|accuracy|error rate|^errors?\b|^(name|length|dtype):", re.IGNORECASE)
TABLE_DELIMITERS = ("\t", ";", "|", "->", ",", ":")
MAX_SENTENCE_LENGTH = 300  # longer lines are not searched for keywords
MAX_TABLE_COLUMNS = 8
MAX_COLUMNS = 100  # of printed lists
EXTRA_CELLS = 50_000  # allowed in addition to a full table, for the text above it
MAX_LABEL_LENGTH = 32  # on average, in a single line of labels; np.savetxt writes 25 characters
EXTRA_LINE_LENGTH = 2**19  # characters
MAX_LINES_BEFORE_SENTENCES = 50
MAX_LINES_BEFORE_TABLE = 20
BLOCK_LENGTH = 2**15  # characters


@dataclass(frozen=True)
class SizeLimits:
    """Upper bounds on the parsed output, which make its memory independent of the input size."""

    source: str
    """The input's name in error messages."""
    sample_count: int
    """The number of samples in the dataset's largest split."""

    @property
    def max_rows(self) -> int:
        return self.sample_count + 1  # pandas writes the header "0", which parses as a label.

    @property
    def max_cells(self) -> int:
        return MAX_TABLE_COLUMNS * self.max_rows + EXTRA_CELLS

    @property
    def max_line_length(self) -> int:
        return MAX_LABEL_LENGTH * self.max_rows + EXTRA_LINE_LENGTH

    def check_line_length(self, line_length: int) -> None:
        if line_length > self.max_line_length:
            raise InputError(
                f"{self.source} has more than {self.max_line_length:,} characters in one line, but "
                f"the dataset's largest set has {self.sample_count:,} samples. Check the dataset, "
                "and give one prediction on each line."
            )

    def check_row_count(self, row_count: int) -> None:
        if row_count > self.max_rows:
            raise InputError(
                f"{self.source} has more than {self.sample_count:,} predictions, but the dataset's "
                f"largest set has {self.sample_count:,} samples. Check the dataset, and give the "
                "predictions of one run only."
            )

    def check_cell_count(self, cell_count: int) -> None:
        if cell_count > self.max_cells:
            raise InputError(
                f"{self.source} has more than {self.max_cells:,} values, but the dataset's largest "
                f"set has {self.sample_count:,} samples. Check the dataset, and give the "
                "predictions of one run only."
            )

    def check_column_count(self, column_count: int) -> None:
        if column_count > MAX_COLUMNS:
            raise InputError(
                f"{self.source} has more than {MAX_COLUMNS} lists, or values in one row. "
                "Print one flat list of predictions."
            )


@dataclass(frozen=True)
class ParsedOutput:
    """A program's output as rows of text cells."""

    format_description: str
    """The detected format, as shown to the user."""
    header: list[str]
    rows: list[list[str]]
    line_numbers: list[int]
    """The 1-based input line of each row."""


def normalise_label(cell: str) -> str:
    """Strip brackets, quotes and float formatting from `cell`: 7.0, [7] and 7.000e+00 give 7."""
    cell = cell.strip(" []()'\"")
    if _NUMBER.fullmatch(cell) and (value := float(cell.replace(",", "."))).is_integer():
        return str(int(value))
    return cell


def parse_output(text: str, labels: set[str], limits: SizeLimits) -> ParsedOutput:
    """Parse `text` in blocks. Raise `InputError` as soon as the rows exceed `limits`."""
    if text.count("\n") < 70 and "came" not in text and _is_shortened(text):
        raise InputError(
            f"{limits.source} is shortened with '...', as NumPy and pandas print long arrays. "
            "Print list(predictions) instead."
        )
    if "np." in text or "numpy." in text:
        spans = _iterate_block_spans(text, _WRAPPER_END)
        text = "".join(_WRAPPERS.sub(r"\1", text[start:end]) for start, end in spans)
    return (
        _parse_sentences(text, labels, limits)
        or _parse_lists(text, limits)
        or _parse_table(text, labels, limits)
    )


def _is_shortened(text: str) -> bool:
    """Return whether `text` contains the ellipsis of a truncated NumPy or pandas printout."""
    return (".." in text or "…" in text) and bool(_ELLIPSIS.search(text))


def _iterate_block_spans(text: str, boundary: re.Pattern[str]) -> Iterator[tuple[int, int]]:
    """Yield spans of `text` that end at the first `boundary` after `BLOCK_LENGTH` characters."""
    start = 0
    while start < len(text):
        checkpoint()
        match = boundary.search(text, start + BLOCK_LENGTH)
        end = match.end() if match else len(text)
        yield start, end
        start = end


def _iterate_line_blocks(text: str, limits: SizeLimits) -> Iterator[list[str]]:
    """Yield the lines of each block. A line above `limits.max_line_length` may be truncated."""
    max_block_length = BLOCK_LENGTH + limits.max_line_length
    for start, end in _iterate_block_spans(text, _LINE_BREAK):
        yield text[start : min(end, start + max_block_length)].splitlines()


def _iterate_lines[T](
    text: str, parse_line: Callable[[str], T | None], limits: SizeLimits
) -> Iterator[tuple[int, T]]:
    """Yield the line number and `parse_line(line)` of each stripped line with a truthy result.

    Blank lines are skipped, and equal lines in a block are parsed once.
    """
    first_number = 1
    for lines in _iterate_line_blocks(text, limits):
        parsed = {
            line: value
            for line in set(lines)
            if (stripped := line.strip()) and (value := parse_line(stripped))
        }
        if parsed:
            numbered = enumerate(lines, first_number)
            for number, line in compress(numbered, map(parsed.__contains__, lines)):
                yield number, parsed[line]
        first_number += len(lines)


def _count_nonblank_lines(text: str, limits: SizeLimits) -> int:
    return sum(len(list(filter(str.strip, lines))) for lines in _iterate_line_blocks(text, limits))


def _parse_sentences(text: str, labels: set[str], limits: SizeLimits) -> ParsedOutput | None:
    """Parse lines such as "9_14.txt : classifier came back with: 1, the real answer is: 9".

    Return None if `text` has another format.
    """

    def match_prediction(line: str) -> re.Match[str] | None:
        """Match a prediction keyword in `line` that is followed by one of `labels`."""
        match = _KEYWORD_PATTERNS[0].search(line) if len(line) < MAX_SENTENCE_LENGTH else None
        return match if match and normalise_label(match[1].rstrip(".")) in labels else None

    first_lines = [
        line for _, line in islice(_iterate_lines(text, str, limits), MAX_LINES_BEFORE_SENTENCES)
    ]
    if not any(map(match_prediction, first_lines)):
        return None
    rows: list[list[str]] = []
    line_numbers = []
    for line_number, prediction_match in _iterate_lines(text, match_prediction, limits):
        line = prediction_match.string
        true_label_match = _KEYWORD_PATTERNS[1].search(line)
        name_match = _NAME.search(
            line[
                : min(
                    prediction_match.start(),
                    true_label_match.start() if true_label_match else len(line),
                )
            ]
        )
        cells = [
            (name_match[1] or name_match[0]) if name_match else "",
            prediction_match[1],
            true_label_match[1] if true_label_match else "",
        ]
        rows.append([cell.rstrip(".") for cell in cells])
        line_numbers.append(line_number)
        limits.check_row_count(len(rows))
    if len(rows) == 1 and "[" in first_lines[0]:
        return None
    return ParsedOutput(
        "sentences, one for each image", ["name", "predicted", "real"], rows, line_numbers
    )


def _split_items(text: str, max_count: int) -> list[str]:
    """Return the first `max_count` items of the printed list `text`, without quotes."""
    return [item[0].strip("'\"") for item in islice(_ITEM.finditer(text), max_count)]


def _count_items(printed_list: re.Match[str], max_count: int) -> int:
    """Count the items of `printed_list`, up to `max_count`."""
    items = _ITEM.finditer(printed_list.string, *printed_list.span())
    return sum(1 for _ in islice(items, max_count))


def _parse_lists(text: str, limits: SizeLimits) -> ParsedOutput | None:
    """Parse the printed lists, arrays or dict in `text`. Return None for another format."""
    if "]" not in text and "}" not in text:
        return None
    first_lists = list(islice(_LIST.finditer(text), 9))
    max_item_count = max(
        (_count_items(match, limits.max_cells + 1) for match in first_lists), default=0
    )
    if max_item_count < 3:
        return None
    if len(first_lists) > 2:
        max_list_count = _count_nonblank_lines(text, limits) // 2
        if next(islice(_LIST.finditer(text), max_list_count, None), None):
            return None  # Most lines contain a list, so the lists are the cells of a table.
    limits.check_cell_count(max_item_count)
    # Matches exactly `longest` items, without allocating them.
    column_pattern = re.compile(
        rf"(?:[{_DELIMITERS}]*+(?>{_ITEM.pattern})){{{max_item_count}}}+[{_DELIMITERS}]*+"
    )
    matches = (
        match for match in _LIST.finditer(text) if column_pattern.fullmatch(text, *match.span())
    )
    first_list = next(matches)
    start, end = first_list.span()
    row_matches = (
        _DICT_ENTRY.finditer(text, start, end - 1)
        if text[start] == "{"
        else _INNER_LIST.finditer(text, start + 1, end - 1)
    )
    rows: list[list[str]] = []
    cell_count = 0
    for row_match in row_matches:
        rows.append(_split_items(row_match[1], MAX_COLUMNS + 1))
        cell_count += len(rows[-1])
        limits.check_row_count(len(rows))
        limits.check_column_count(len(rows[-1]))
        limits.check_cell_count(cell_count)
    if rows:
        return ParsedOutput("a printed list of rows", [], rows, [1] * len(rows))
    limits.check_row_count(max_item_count)
    columns = [first_list, *islice(matches, MAX_COLUMNS)]
    limits.check_column_count(len(columns))
    limits.check_cell_count(len(columns) * max_item_count)
    header = [
        text[max(match.start() - 30, 0) : match.start()].rpartition("\n")[2] for match in columns
    ]
    rows = [
        list(row)
        for row in zip(*(_split_items(match[0], max_item_count) for match in columns), strict=True)
    ]
    return ParsedOutput("a printed list", header, rows, [1] * len(rows))


def _parse_table(text: str, labels: set[str], limits: SizeLimits) -> ParsedOutput:
    """Parse `text` as a delimited table, one label per line, or a flat sequence of labels."""

    def strip_table_line(line: str) -> str | None:
        """Return `line` without its borders, or None for a summary or a horizontal rule."""
        if not line.strip("-|=+:,; ") or line.startswith("sep="):
            return None
        return line.strip("|") if line in labels or not _SUMMARY.search(line, 0, 99) else None

    for start, end in _iterate_block_spans(text, _LINE_BREAK):
        limits.check_line_length(end - start - BLOCK_LENGTH)  # No cell is ever truncated.
    max_line_count = MAX_LINES_BEFORE_TABLE + limits.max_rows + 1
    lines = list(islice(_iterate_lines(text, strip_table_line, limits), max_line_count + 1))
    middle_line = lines[len(lines) // 2][1] if lines else ""
    separator = detect_delimiter([middle_line], TABLE_DELIMITERS)
    cell_count = 0

    def split_line(line: str) -> list[str]:
        """Split `line` into cells, and count them towards `limits.max_cells`."""
        nonlocal cell_count
        if middle_line in labels:
            return [line]
        if separator != "->":
            line = line.rstrip(separator or " ")
        cell_count += len(line.split(separator, limits.max_cells))
        limits.check_cell_count(cell_count)
        if separator == "->":
            return line.split(separator)
        return [cell.strip() for cell in split_cells(line, separator)]

    def has_label(row: list[str]) -> bool:
        return any(cell in labels or normalise_label(cell) in labels for cell in row)

    rows = [(line_number, split_line(line)) for line_number, line in lines]
    first_rows = rows[:MAX_LINES_BEFORE_TABLE]
    start = next((index for index, (_, row) in enumerate(first_rows) if has_label(row)), len(rows))
    header, rows = rows[start - 1][1] if start else [], rows[start:]
    if len(rows) > 1 and rows[0][1] == ["", "0"]:  # the CSV header of a pandas Series
        rows, is_flat = rows[1:], False
    else:
        is_flat = bool(rows) and (len(rows) == 1 or len(rows[0][1]) > MAX_TABLE_COLUMNS)
    limits.check_row_count(len(rows))  # Always raises if `lines` was truncated and has a label.
    if is_flat:
        limits.check_row_count(sum(len(row) for _, row in rows))
        rows = [(line_number, [cell]) for line_number, row in rows for cell in row]
        return ParsedOutput(
            "labels in a row",
            [],
            [row for _, row in rows],
            [line_number for line_number, _ in rows],
        )
    if rows:  # a printed DataFrame has no header for its index column
        header = [""] * (len(rows[0][1]) - len(header)) + [
            cell[:MAX_SENTENCE_LENGTH] for cell in header
        ]
    format_description = "a table" if rows and len(rows[0][1]) > 1 else "one label on each line"
    return ParsedOutput(
        format_description,
        header,
        [row for _, row in rows],
        [line_number for line_number, _ in rows],
    )
