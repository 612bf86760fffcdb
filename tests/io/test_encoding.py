"""Every text format is decoded from UTF-8, UTF-16 and GBK."""

import numpy as np
import pytest

from knncore import InputError, check, evaluate
from knncore.diagnosis.checker import read_output_text
from knncore.handwriting.inputs import iterate_drawings
from knncore.io.files import create_disk_file, create_memory_file, iterate_text_lines
from knncore.io.readers import user_samples
from tests.io.writers import (
    TEST_SET,
    TRAIN_SET,
    build_dataset_files,
    encode_integer_csv,
    encode_table,
    encode_zip,
    flatten_images,
    load_from_memory,
)

ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "gbk"]


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
@pytest.mark.parametrize(
    "format_name", ["kaggle", "spaces", "label files", "book", "uci", "libsvm"]
)
def test_utf16_dataset_equals_utf8_dataset(format_name, encoding):
    files = build_dataset_files(format_name)
    actual = load_from_memory(
        {name: f"\ufeff{content.decode()}".encode(encoding) for name, content in files.items()}
    )
    for name, expected in load_from_memory(files).get_splits().items():
        np.testing.assert_array_equal(actual.get_splits()[name].images, expected.images)
        np.testing.assert_array_equal(actual.get_splits()[name].labels, expected.labels)


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("classes", ["猫 狗", "男 女", "是 否", "山鸢尾 变色鸢尾", "貓 蜻蜓"])
@pytest.mark.parametrize("has_label_file", [False, True])
def test_chinese_labels_are_decoded(classes, encoding, has_label_file):
    labels = classes.split() * 6
    files = {"train.csv": encode_table(TRAIN_SET[0], labels)}
    if has_label_file:
        files = {
            "train.csv": encode_integer_csv(flatten_images(TRAIN_SET[0])),
            "train_labels.txt": "\n".join(labels).encode(),
        }
    files["test.csv"] = encode_table(TEST_SET[0], labels[:8])
    dataset = load_from_memory(
        {name: content.decode().encode(encoding) for name, content in files.items()}
    )
    assert (dataset.train.labels.tolist(), dataset.test.labels.tolist()) == (labels, labels[:8])


@pytest.mark.parametrize("content", ["è", "猫,é", "Ã©±¤¦", "Ů\nŮ", "\U0001f600"])
def test_valid_utf8_is_never_decoded_as_gbk(content):
    assert read_output_text(create_memory_file("output.txt", content.encode())) == content


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("line_break", ["\n", "\r"])
@pytest.mark.parametrize("first_label", ["cat", "猫"])  # 猫 in GBK is also valid UTF-8
def test_encoding_is_detected_from_the_entire_file(first_label, line_break, encoding):
    expected = [first_label + ",0" * 500] * 4000 + ["狗"]
    file = create_memory_file("train.csv", line_break.join(expected).encode(encoding))
    assert [line for _, line in iterate_text_lines(file)] == expected


def test_late_non_ascii_label_is_decoded_inside_a_zip():
    labels = ["cat"] * 11_988 + ["猫", "狗"] * 6
    content = encode_table(np.tile(TRAIN_SET[0], (1000, 1, 1)), labels).decode().encode("gbk")
    assert load_from_memory({"set.zip": encode_zip({"all.csv": content})}).class_names == [
        "cat",
        "狗",
        "猫",
    ]


def test_invalid_bytes_after_a_utf8_bom_are_rejected():
    with pytest.raises(InputError, match=r"output\.txt is not valid UTF-8"):
        read_output_text(
            create_memory_file("output.txt", "1\n".encode("utf-8-sig") + "狗".encode("gbk"))
        )


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_jsonl_and_samples_are_decoded(encoding):
    content = '{"作者": "小明", "strokes": [[[1, 2], [3, 4]]]}\n'.encode(encoding)
    [(line_number, [stroke])] = iterate_drawings(create_memory_file("drawings.jsonl", content))
    assert (line_number, stroke.tolist()) == (1, [[1, 2], [3, 4]])
    expected = [
        user_samples.UserSample(index % 2, bytes([index + 100]) * 784) for index in range(6)
    ]
    content = user_samples.serialise_samples(expected).encode(encoding)
    assert user_samples.parse_samples(create_memory_file("samples.json", content)) == expected
    assert load_from_memory({"samples.json": content}).class_names == ["0", "1"]


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_check_decodes_a_predictions_file(small, tmp_path, encoding):
    path = tmp_path / "output.txt"
    path.write_text("\n".join(["预测", *map(str, evaluate(small).predicted)]), encoding)
    diagnosis = check(small, path)
    assert (diagnosis.total, diagnosis.differences) == (len(small.test), [])


@pytest.mark.parametrize(
    ("name", "first_line"),
    [("output_utf16.txt", "0"), ("output_chinese_gbk.txt", "预测类别: 0\t实际类别: 0")],
)
def test_real_program_output_is_decoded(shared, name, first_line):
    assert (
        read_output_text(create_disk_file(shared / "awkward" / name, name)).splitlines()[0]
        == first_line
    )
