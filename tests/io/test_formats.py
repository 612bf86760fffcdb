import io

import numpy as np
import pandas as pd
import pytest

from knncore import Settings, evaluate, load
from knncore.experiments.evaluation import create_unlabelled_prediction_task
from tests.io import writers
from tests.io.writers import (
    FORMAT_WRITERS,
    TEST_SET,
    TRAIN_SET,
    build_dataset_files,
    encode_table,
    encode_zip,
    load_from_memory,
)


def sort_samples(images, labels):
    """Return the (label, image) pairs in sorted order, for an order-independent comparison."""
    return sorted(zip(labels.tolist(), images.tolist(), strict=True))


def assert_dataset_complete(dataset):
    """Assert that `dataset` contains exactly `TRAIN_SET` and `TEST_SET`, in any order."""
    assert sort_samples(dataset.train.images, dataset.train.labels) == sort_samples(*TRAIN_SET)
    assert sort_samples(dataset.test.images, dataset.test.labels) == sort_samples(*TEST_SET)


def convert_to_windows_style(name, content):
    """Return `name` with an upper-case suffix, and text `content` with a BOM and doubled CRLFs."""
    if name.endswith((".csv", ".tsv", ".txt")):
        stem, suffix = name.rsplit(".", 1)
        return f"{stem}.{suffix.upper()}", b"\xef\xbb\xbf" + content.replace(b"\n", b"\r\n\r\n")
    return name.replace(".png", ".PNG").replace(".npz", ".NPZ").replace(".gz", ".GZ"), content


@pytest.mark.parametrize("format_name", FORMAT_WRITERS)
def test_format_loads_from_memory_directory_and_zip(format_name, tmp_path):
    files = build_dataset_files(format_name)
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content)
    for dataset in (
        load_from_memory(files),
        load(tmp_path),
        load_from_memory({"set.zip": encode_zip(files)}),
    ):
        assert_dataset_complete(dataset)


def test_libsvm_with_cr_line_endings_is_loaded():
    files = build_dataset_files("libsvm")
    assert_dataset_complete(
        load_from_memory({name: content.replace(b"\n", b"\r") for name, content in files.items()})
    )


@pytest.mark.parametrize("format_name", FORMAT_WRITERS)
def test_windows_and_macos_artefacts_are_ignored(format_name):
    files = dict(
        convert_to_windows_style(f"My data/{name}", content)
        for name, content in build_dataset_files(format_name).items()
    )
    files |= {f"__MACOSX/{name}": b"\0\5\26\7" for name in files} | {"My data/.DS_Store": b"\0"}
    dataset = load_from_memory({"Archive.ZIP": encode_zip(files)})
    assert_dataset_complete(dataset)
    skipped_notes = [note.partition(":")[0] for note in dataset.notes if "Left out" in note]
    assert skipped_notes == (
        ["Left out, a line of counts"] if format_name == "size line and end marker" else []
    )


@pytest.mark.parametrize("scale", [lambda x: x / 255, lambda x: x / 127.5 - 1, lambda x: x * 1.0])
def test_scaled_values_are_restored_to_uint8(small, scale):
    files = {
        name: encode_table(scale(split.images[:30]), split.labels[:30])
        for name, split in small.get_splits().items()
    }
    dataset = load_from_memory({f"{name}.csv": content for name, content in files.items()})
    np.testing.assert_array_equal(dataset.train.images, small.train.images[:30])


@pytest.mark.parametrize(
    "options", [{}, {"index": False}, {"sep": ";", "decimal": ","}, {"quoting": 1}]
)
def test_pandas_csv_variants_are_loaded(options):
    frames = {
        name: pd.DataFrame(x.reshape(len(x), -1) * 1.0).assign(target=y)
        for name, (x, y) in (("train.csv", TRAIN_SET), ("test.csv", TEST_SET))
    }
    assert_dataset_complete(
        load_from_memory({name: frame.to_csv(**options).encode() for name, frame in frames.items()})
    )


@pytest.mark.parametrize(
    "rewrite",
    [
        lambda frame: frame.sort_index(axis=1).to_csv(index=False),
        lambda frame: frame.assign(note="checked").to_csv(index=False),
        lambda frame: (frame * 1.0).to_csv(index=False, float_format="%.0E"),
        lambda frame: frame.rename(columns=" {} ".format).to_csv(index=False),
    ],
)
def test_column_order_extra_columns_and_formatting_are_ignored(rewrite):
    frames = {
        name: pd.read_csv(io.BytesIO(content))
        for name, content in build_dataset_files("kaggle").items()
    }
    assert_dataset_complete(
        load_from_memory({name: rewrite(frame).encode() for name, frame in frames.items()})
    )


def test_labels_are_unicode_normalised_and_singletons_are_reported():
    dataset = load_from_memory(
        {"all.csv": encode_table(TRAIN_SET[0], ["\xe9", "e\u0301", "x"] * 3 + ["x", "x", "X"])}
    )
    assert dataset.class_names == ["X", "x", "\xe9"] and "typos: 'X'." in " ".join(dataset.notes)


def test_non_square_images_with_text_labels_are_loaded(small):
    images = small.train.images[:, :, 4:24]
    dataset = load_from_memory(
        {"pets.csv": encode_table(images, np.where(small.train.labels == 1, "cat", "dog"))}
    )
    assert (dataset.shape, dataset.class_names) == ((28, 20), ["cat", "dog"])
    assert evaluate(dataset, Settings.preset("best")).errors < 5


def test_single_file_gets_a_reported_stratified_split():
    files = {"all.csv": encode_table(*writers.generate_samples(100, 0))}
    dataset = load_from_memory(files)
    assert np.bincount(dataset.test.labels).tolist() == [5] * 4 and len(dataset.train) == 80
    assert "seed 0" in " ".join(dataset.notes)
    assert dataset.test.names == load_from_memory(files).test.names


def test_inferred_label_column_can_be_overridden():
    images, labels = writers.generate_samples(20, 0)
    images[:, -1, -1] = np.arange(20) % 2
    files = {"all.csv": encode_table(images, labels)}
    assert load_from_memory(files, label="first").classes.tolist() == [0, 1, 2, 3]
    assert load_from_memory(files, label="last").classes.tolist() == [0, 1]


def test_unlabelled_file_is_predicted_in_file_order():
    unlabelled_csv = io.BytesIO()
    np.savetxt(unlabelled_csv, TRAIN_SET[0][::-1].reshape(12, -1), "%d", ",")
    dataset = load_from_memory(
        {"train.csv": encode_table(*TRAIN_SET), "test.csv": unlabelled_csv.getvalue()}
    )
    assert (
        create_unlabelled_prediction_task(dataset, Settings(k=1)).get_result().tolist()
        == TRAIN_SET[1][::-1].tolist()
    )


def test_skipped_files_are_listed_in_notes():
    dataset = load_from_memory(
        build_dataset_files("kaggle")
        | {"notes.md": b"Hello", "submit.csv": b"ImageId,Label\n1,0\n"}
    )
    assert_dataset_complete(dataset)
    assert "notes.md" in " ".join(dataset.notes) and "submit.csv" in " ".join(dataset.notes)


@pytest.mark.parametrize(
    ("path", "labelled_count", "unlabelled_count", "side"),
    [
        ("digits.zip", 1934 + 946, 0, 32),
        ("datasets/optdigits-orig.tra", 1934, 0, 32),
        ("datasets/optdigits.tra", 3823 + 1797, 0, 8),
        ("datasets/kaggle", 201, 205, 28),
        ("datasets/mnist_train_100.csv", 100 + 10, 0, 28),
        ("datasets/trainingSample.zip", 600, 600, 28),
        ("datasets/semeion.data", 1593, 0, 16),
        ("datasets/USPS_test.txt", 2007, 0, 16),
        ("datasets/digits.png", 5000, 0, 20),
    ],
)
def test_real_datasets_have_expected_sizes(shared, path, labelled_count, unlabelled_count, side):
    summary = load(shared / path).to_summary()
    assert (summary["train"] + summary["test"], summary["unlabelled"]) == (
        labelled_count,
        unlabelled_count,
    )
    assert (summary["shape"], summary["classes"]) == ([side, side], list(range(10)))


def test_optdigits_error_count(shared):
    result = evaluate(load(shared / "datasets/optdigits.tra"), Settings(k=1))
    assert (result.errors, result.total) == (36, 1797)


def test_mnist_csv_error_count(mnist, tmp_path):
    for name, split in mnist.get_splits().items():
        (tmp_path / f"mnist_{name}.csv").write_bytes(encode_table(split.images, split.labels))
    assert evaluate(load(tmp_path)).errors == 283
