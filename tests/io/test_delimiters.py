"""Delimiter detection, quoting and decimal commas."""

import numpy as np
import pytest

from knncore import InputError
from knncore.io.delimiters import detect_delimiter
from tests.io.writers import (
    TEST_SET,
    TRAIN_SET,
    encode_integer_csv,
    encode_table,
    flatten_images,
    load_from_memory,
)


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (["1,2,3"], ","),
        (["1, 2, 3"], ","),
        (["0,5;0,2;1,0"], ";"),
        (["0,5\t0,2\t1,0"], "\t"),
        (["0,5 0,2 1,0 7"], None),
        (["cat\t1 2 3"], None),
        (["class 1\t1\t2\t3"], "\t"),
        (["a;b,1,2,3"], ","),
        (['"1","2","3"'], ","),
        (["Digits; 2024\tdraft", "1,2,3", "4,5,6"], ","),
    ],
)
def test_delimiter_of_a_numeric_table_is_detected(lines, expected):
    assert detect_delimiter(lines, numeric=True) == expected


@pytest.mark.parametrize("delimiter", [";", "\t", " "])
def test_decimal_commas_keep_float64_values_and_label_punctuation(rng, delimiter):
    values, labels = rng.normal(size=(12, 5)), ['"a, b"', "c.d"] * 6
    cells = np.char.replace(values.astype(str), ".", ",")
    content = encode_table(cells, labels, delimiter)
    dataset = load_from_memory({"train.csv": content, "test.csv": content})
    np.testing.assert_array_equal(dataset.train.raw_values[:, 0], values)
    assert dataset.train.labels.tolist() == ["a, b", "c.d"] * 6


def test_quoted_cells_may_follow_a_space():
    content = encode_table(
        np.char.mod('"%d"', TRAIN_SET[0]), ['"a, b"', '"c"'] * 6, ", ", label_last=True
    )
    dataset = load_from_memory({"train.csv": content, "test.csv": content})
    np.testing.assert_array_equal(dataset.train.images, TRAIN_SET[0])
    assert dataset.class_names == ["a, b", "c"]


def test_mixed_decimal_separators_are_rejected():
    with pytest.raises(InputError, match=r"from line 1: .* one kind of decimal separator"):
        load_from_memory({"all.csv": b"a;1.234;0,5;7\nb;2,5;0,5;7\n" * 6})


def test_error_column_counts_the_id_column():
    with pytest.raises(InputError, match="line 3, column 4: 'x'"):
        load_from_memory({"all.csv": b"id,label,a,b,c\n1,cat,1,2,3\n2,dog,4,x,6\n"})


def test_label_file_uses_one_delimiter_for_all_lines():
    labels = ["cat", "dog; small", "cat", *["dog", "cat", "cat"] * 3]
    label_file = "id,label\n" + "".join(f"{index},{label}\n" for index, label in enumerate(labels))
    files = {
        "train.csv": encode_integer_csv(flatten_images(TRAIN_SET[0])),
        "train_labels.csv": label_file.encode(),
    }
    assert (
        load_from_memory(files | {"test.csv": encode_table(*TEST_SET)}).train.labels.tolist()
        == labels
    )


@pytest.mark.parametrize("label", ["Total", "合计"])
def test_total_row_is_rejected(label):
    total_row = encode_table(TRAIN_SET[0].sum(axis=0, keepdims=True), [label])
    with pytest.raises(InputError, match=f"line 13: '{label}' looks like a summary row"):
        load_from_memory({"all.csv": encode_table(*TRAIN_SET) + total_row})
