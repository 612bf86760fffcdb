import gzip
import struct
import sys
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from knncore import InputError, load
from pages.server.budget import UPLOAD_LIMITS
from tests.io.writers import (
    FORMAT_WRITERS,
    TRAIN_SET,
    build_dataset_files,
    encode_idx,
    encode_npz,
    encode_table,
    encode_zip,
    load_from_memory,
)


def edit_line(content, line_number, edit):
    """Return `content` with `edit` applied to the line at the one-based `line_number`."""
    lines = content.split(b"\n")
    lines[line_number - 1] = edit(lines[line_number - 1])
    return b"\n".join(lines)


@pytest.mark.parametrize(
    ("format_name", "name", "corrupt", "expected_message"),
    [
        (
            "kaggle",
            "train.csv",
            lambda content: edit_line(content, 5, lambda line: line[:-2]),
            "line 5",
        ),
        (
            "kaggle",
            "train.csv",
            lambda content: edit_line(content, 5, lambda line: line + b",0"),
            "line 5",
        ),
        (
            "kaggle",
            "train.csv",
            lambda content: edit_line(content, 6, lambda line: line[1:]),
            "line 6",
        ),
        (
            "kaggle",
            "train.csv",
            lambda content: content.replace(b"\n1,", b"\nNaN,", 1),
            "line 3: the label",
        ),
        ("kaggle", "train.csv", lambda content: content[:-20], "line 13"),
        (
            "kaggle",
            "train.csv",
            lambda content: content.replace(b",1,", b",nan,", 1),
            "line 2, column",
        ),
        ("kaggle", "train.csv", lambda content: content.replace(b",1,", b",300,", 1), "line 2"),
        ("kaggle", "train.csv", lambda content: content.decode().encode("utf-16")[:-1], "UTF-8"),
        ("kaggle", "train.csv", lambda content: content + b"\xff\n", "UTF-8"),
        ("kaggle", "train.csv", lambda content: b"", "empty"),
        (
            "book",
            "testDigits/1_1.txt",
            lambda content: edit_line(content, 3, lambda line: line[1:]),
            "line 3",
        ),
        ("book", "testDigits/1_1.txt", lambda content: content[:-9], "line 7"),
        ("uci", "test.txt", lambda content: content[:-12], "truncated"),
        ("idx", "test-images-idx3-ubyte", lambda content: content[:-1], "truncated"),
        ("idx", "test-labels-idx1-ubyte", lambda content: encode_idx(np.arange(7)), "7 labels"),
        ("idx gzipped", "test-images.idx3-ubyte.gz", lambda content: content[:-12], "truncated"),
        ("npz", "test.npz", lambda content: encode_npz(x=np.array([[{}]]), y=[1]), "never loaded"),
        ("mat", "test.mat", lambda content: content[:200], "cannot be read"),
        ("hdf5", "test.h5", lambda content: content[:900], "cannot be read"),
        ("parquet", "test-00000.parquet", lambda content: content[:-9], "cannot be read"),
        ("libsvm", "test.svm", lambda content: content + b"1 x:y", "cannot be read"),
        ("label files", "testLabels.csv", lambda content: content[:-2], "7 labels"),
        ("npy", "X_test.npy", lambda content: content[:-1], "truncated"),
        ("labelled file names", "test/1_1.png", lambda content: content[:50], "corrupt"),
    ],
)
def test_error_names_the_file_and_location(format_name, name, corrupt, expected_message):
    files = build_dataset_files(format_name)
    with pytest.raises(InputError, match=expected_message) as exception_info:
        load_from_memory(files | {name: corrupt(files[name])})
    assert name in str(exception_info.value)


@pytest.mark.parametrize("format_name", FORMAT_WRITERS)
@pytest.mark.parametrize("resource", ["files", "unpacked_bytes", "pixels", "images"])
def test_every_format_enforces_every_limit(format_name, resource):
    with pytest.raises(InputError, match=f"limit of 2 {resource.replace('_', ' ')}"):
        load_from_memory(
            {"set.zip": encode_zip(build_dataset_files(format_name))},
            limits=replace(UPLOAD_LIMITS, **{resource: 2}),
        )


def test_oversized_header_is_rejected_before_reading_values():
    header = struct.pack(">4I", 0x803, 2**31, 28, 28)
    with pytest.raises(InputError, match="exceeds the limit"):
        load_from_memory({"train-images-idx3-ubyte": header})


def test_gzip_bytes_are_counted_during_decompression():
    files = {"train.csv.gz": gzip.compress(encode_table(*TRAIN_SET) * 1000)}
    with pytest.raises(InputError, match="unpacked bytes"):
        load_from_memory(files, limits=replace(UPLOAD_LIMITS, unpacked_bytes=10**5))


def test_gzip_bytes_are_counted_once_despite_encoding_scan():
    content = encode_table(TRAIN_SET[0], ["猫", "狗"] * 6) * 100
    limits = replace(UPLOAD_LIMITS, unpacked_bytes=len(content) * 11 // 10)
    assert load_from_memory({"all.csv.gz": gzip.compress(content)}, limits=limits).class_names == [
        "狗",
        "猫",
    ]


def test_upload_limits_allow_mnist_as_csv():
    assert (
        UPLOAD_LIMITS.unpacked_bytes > 130e6
        and UPLOAD_LIMITS.pixels > 70_000 * 784
        and UPLOAD_LIMITS.files > 70_000
    )


def test_missing_path_raises_input_error(tmp_path):
    with pytest.raises(InputError, match="does not exist"):
        load(tmp_path / "nothing")


EDIT_STRATEGY = st.tuples(
    st.floats(0, 1) | st.floats(0, 0.05),
    st.sampled_from([0, 1, 1, 4, 10**6]),
    st.binary(max_size=4) | st.sampled_from([b",", b"\n", b'"', b"-", b"1e99", b"\xff" * 4, b" "]),
)


# Formats that compiled libraries parse are not fuzzed. They have fixed corruption cases above.
@pytest.mark.parametrize(
    "format_name", [*sorted(FORMAT_WRITERS.keys() - {"mat", "hdf5", "parquet"}), "zip"]
)
@settings(max_examples=100)
@given(file_index=st.integers(0, 99), edits=st.lists(EDIT_STRATEGY, min_size=1, max_size=3))
def test_mutated_file_loads_or_raises_input_error(format_name, file_index, edits):
    files = (
        {"set.zip": encode_zip(build_dataset_files("kaggle"))}
        if format_name == "zip"
        else build_dataset_files(format_name)
    )
    name = sorted(files)[file_index % len(files)]
    for position, deleted_count, inserted_bytes in edits:
        offset = int(position * len(files[name]))
        files[name] = files[name][:offset] + inserted_bytes + files[name][offset + deleted_count :]
    try:
        dataset = load_from_memory(files, limits=UPLOAD_LIMITS)
    except InputError as error:
        assert str(error).endswith(".")
    else:
        for split in (dataset.train, dataset.test):
            assert len(split.images) == len(split.labels) == len(split.names) > 0
            assert split.images.dtype == np.uint8 and split.images.shape[1:] == dataset.shape


@pytest.mark.parametrize("name", ["set.h5", "set.mat"])
def test_missing_h5py_error_names_the_python_version(monkeypatch, name):
    monkeypatch.setitem(sys.modules, "h5py", None)
    with pytest.raises(InputError, match=rf"{name} is an HDF5 file, which needs Python 3\.14"):
        load_from_memory({name: b"MATLAB 7.3 MAT-file" + bytes(600)})
