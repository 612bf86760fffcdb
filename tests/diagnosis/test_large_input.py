"""The parser's memory is proportional to the input size, whatever the input's format."""

import itertools
import tracemalloc

import numpy as np
import pytest

from knncore import Dataset, InputError, Split, check, evaluate
from knncore.diagnosis import output_parser

INPUT_LENGTH = 2 * 10**6
LABELS = set("0123456789")
TOO_MANY = r"has more than [\d,]+ (predictions|values|lists|characters)"
NO_LABELS = "neither a score nor"
MISMATCH = "1 predictions|true labels"
SENTENCE = "came back with: 1, the real answer is: 1\n"

# Name: (prefix, repeated unit, suffix, expected message). "#" is a different number in each unit.
INVALID_INPUTS = {
    "lines": ("", "1\n", "", TOO_MANY),
    "carriage returns": ("", "1\r", "", TOO_MANY),
    "lines with an emoji": ("\U0001f600\n", "np.int64(1)\n", "", TOO_MANY),
    "blank lines": ("", "\n", "", NO_LABELS),
    "horizontal rules": ("", "--\n", "", NO_LABELS),
    "summary lines": ("", "total#\n", "", NO_LABELS),
    "words": ("", "x#\n", "", NO_LABELS),
    "list": ("[", "1, ", "1]", TOO_MANY),
    "array": ("[", "10 1 1\n", "]", TOO_MANY),
    "nested list": ("[", "[1],", "]", TOO_MANY),
    "tuples": ("[", "(1,2),", "]", TOO_MANY),
    "empty rows": ("[1,2,3,", "()", "]", TOO_MANY),
    "dict": ("{", "'#':1,", "}", TOO_MANY),
    "dict of commas": ("{1,2,3", ",", "}", TOO_MANY),
    "list on each line": ("", "[1,2,3]\n", "", TOO_MANY),
    "lists between log lines": ("", "[1,2,3]\nx\nx\n", "", TOO_MANY),
    "short lists after a list": ("[1,2,3]\n", "[1,2]\nx\nx\n", "", "has 3 predictions"),
    "empty lists": ("", "[]", "", TOO_MANY),
    "wrappers": ("[", "np.int64(1), ", "]", TOO_MANY),
    "short wrappers": ("", "np.a(10), ", "", TOO_MANY),
    "unclosed wrappers": ("", "np.int64(", "", TOO_MANY),
    "unclosed list": ("][", "1, ", "", TOO_MANY),
    "unclosed nested list": ("[", "[1],", "", TOO_MANY),
    "opening brackets": ("]", "[", "", TOO_MANY),
    "opening braces": ("]", "{[", "", TOO_MANY),
    "quotes": ("[", "'1',\"", "]", TOO_MANY),
    "wide table": ("", "1,10," * 400 + "\n", "", TOO_MANY),
    "table": ("", "#,10,10,1\n", "", TOO_MANY),
    "one wide row": ("1,1\n" * 9, "10,", "", TOO_MANY),
    "quoted cells": ("", '"1",', "", TOO_MANY),
    "sentences": ("", SENTENCE, "", TOO_MANY),
    "short sentences": ("", "pred 1\n", "", TOO_MANY),
    "sentences with long names": ("", "a" * 270 + "# pred 1\n", "", TOO_MANY),
    "sentences without values": (SENTENCE, "# pred" + " " * 280 + ",\n", "", MISMATCH),
    "sentence before log lines": (SENTENCE, "#\n", "", MISMATCH),
    "long number": ("", "1", "x", TOO_MANY),
    "long path": ("", "ab/", ",1\nb,2\nc,3", TOO_MANY),
    "long numbers": ("", "1" * 400_000 + "x\n", "", NO_LABELS),
    "long paths": ("", "ab/" * 150_000 + ",1\n", "", "has 4 predictions"),
    "long cell with an emoji": (" |\U0001f600", "a", " ,1,| \n1,2\n1,2", TOO_MANY),
    "long header": ("", "a", "\n1\n2\n3", TOO_MANY),
} | {
    f"one line with {separator!r}": ("", f"1{separator}10{separator}", "", TOO_MANY)
    for separator in (" ", ",", ", ", ";", "\t", "|", "->", ":")
}


def build_text(prefix, unit, suffix, length=INPUT_LENGTH):
    """Return about `length` characters of repeated `unit` between `prefix` and `suffix`."""
    unit_count = length // len(unit.replace("#", "000000"))
    if "#" not in unit:
        return prefix + unit * unit_count + suffix
    return (
        prefix + "".join(unit.replace("#", f"{index:06x}") for index in range(unit_count)) + suffix
    )


@pytest.fixture(scope="module")
def data(mnist):
    splits = ((mnist.train, 250), (mnist.test, 600))
    dataset = Dataset(
        "subset",
        *(
            Split(split.images[:size], split.labels[:size], split.names[:size])
            for split, size in splits
        ),
    )
    evaluate(dataset)  # Fills the cache, so that the search is not part of a measured peak.
    return dataset


def measure_rejection_peak(data, predictions, expected_message):
    """Return the peak bytes allocated while `check` rejects `predictions`."""
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=expected_message):
            check(data, predictions)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("name", INVALID_INPUTS)
def test_large_input_is_rejected_within_ten_times_its_size(data, name):
    *text_template, expected_message = INVALID_INPUTS[name]
    text = build_text(*text_template)
    assert measure_rejection_peak(data, text, expected_message) < 10 * len(text)


def test_large_array_is_rejected_within_ten_times_its_printed_size(data):
    predictions = np.ones(INPUT_LENGTH // 4)
    assert measure_rejection_peak(data, predictions, TOO_MANY) < 10 * INPUT_LENGTH


@pytest.mark.parametrize("line_break", ["\n", "\r\n", "\r"])
def test_sentences_between_log_lines_keep_their_line_numbers(line_break):
    lines = itertools.chain.from_iterable(
        (f"test_{n} : came back with: {n % 10}, the real answer is: 3", "", f"step {n}", "ok")
        for n in range(60_000)
    )
    parsed = output_parser.parse_output(
        line_break.join(lines), LABELS, output_parser.SizeLimits("log", 60_000)
    )
    assert parsed.rows == [[f"test_{n}", str(n % 10), "3"] for n in range(60_000)]
    assert parsed.line_numbers == list(range(1, 240_000, 4))


def test_wrappers_are_removed_across_block_boundaries():
    text = str(list(np.arange(60_000) % 10))
    parsed = output_parser.parse_output(text, LABELS, output_parser.SizeLimits("list", 60_000))
    assert parsed.rows == [[str(n % 10)] for n in range(60_000)]


@pytest.mark.parametrize("title_count", [0, 19])
def test_table_at_the_row_limit_is_complete_and_a_longer_one_is_rejected(title_count):
    limits, header = output_parser.SizeLimits("table", 100), "title\n" * title_count + ",0\n"
    assert len(output_parser.parse_output(header + "a,1\n" * 101, LABELS, limits).rows) == 101
    for row_count in (102, 103, 500):
        with pytest.raises(InputError, match="table has more than 100 predictions"):
            output_parser.parse_output(header + "a,1\n" * row_count, LABELS, limits)
