"""Dataset layouts that courses distribute."""

import gzip
import pickle
import struct

import h5py
import numpy as np
import pytest
from scipy.io import savemat
from sklearn.datasets import load_wine
from sklearn.model_selection import train_test_split
from sklearn.neighbors import KNeighborsClassifier

from knncore import InputError, Settings, evaluate, load
from knncore.io.readers import user_samples
from tests.io.writers import (
    TEST_SET,
    TRAIN_SET,
    build_dataset_files,
    encode_idx,
    encode_integer_csv,
    encode_png,
    encode_table,
    encode_zip,
    flatten_images,
    load_from_memory,
    write_to_bytes,
)


@pytest.mark.parametrize(
    ("name", "expected_counts"),
    [
        ("class_named_test_tube.zip", {"beaker": 30, "flask": 30, "test tube": 30}),
        ("class_with_subfolder.zip", {"circle": 33, "hook": 30, "stick": 30}),
    ],
)
def test_every_class_directory_keeps_its_label(shared, name, expected_counts):
    dataset = load(shared / "awkward" / name)
    labels = [*dataset.train.labels, *dataset.test.labels]
    assert {
        label: labels.count(label) for label in expected_counts
    } == expected_counts and not dataset.unlabelled


def build_directory_files(directories):
    """Return 3 PNG files in each of `directories`, as a mapping of path to bytes."""
    return {
        f"{directory}/{index}.png": encode_png(TRAIN_SET[0][index])
        for directory in directories
        for index in range(3)
    }


@pytest.mark.parametrize(
    ("directories", "expected_classes"),
    [
        (["a", "b/monday", "b/friday", "c"], "a b c"),
        (["ann/0", "ann/1", "bo/0", "bo/1"], "0 1"),
        (["train/car", "train/train", "test/car", "test/train"], "car train"),
        (["train/cup", "train/test-tube", "test/cup", "test/test-tube"], "cup test-tube"),
    ],
)
def test_class_directories_are_detected(directories, expected_classes):
    dataset = load_from_memory(build_directory_files(directories))
    assert dataset.class_names == expected_classes.split()
    assert len(dataset.train) + len(dataset.test) == 3 * len(directories)


@pytest.mark.parametrize(
    ("names", "encoding"),
    [
        (["猫", "é"], "utf-8"),
        (["Bär", "niño"], "cp850"),
        (["кошка", "собака"], "cp866"),
        (["小猫", "狗"], "gbk"),
        (["猫", "狗"], "gbk"),
        (["男", "女"], "gbk"),
    ],
)
def test_zip_names_from_macos_and_windows_are_decoded(names, encoding):
    # Zipfile flags non-ASCII names as UTF-8, so placeholders are replaced in the archive bytes.
    name_by_placeholder = {
        letter * len(name.encode(encoding)): name for letter, name in zip("QZ", names, strict=True)
    }
    content = encode_zip(build_directory_files(name_by_placeholder))
    for placeholder, name in name_by_placeholder.items():
        content = content.replace(f"{placeholder}/".encode(), f"{name}/".encode(encoding))
    assert load_from_memory({"set.zip": content}).class_names == sorted(names)


def test_idx_with_undeclared_gzip_and_int32_labels_is_loaded():
    labels = struct.pack(">3sBI", b"\0\0\x0c", 1, 12) + TRAIN_SET[1].astype(">i4").tobytes()
    files = {
        "train-images-idx3-ubyte": gzip.compress(encode_idx(TRAIN_SET[0])),
        "train-labels-idx1-ubyte": labels,
    }
    dataset = load_from_memory(
        {name: content for name, content in build_dataset_files("idx").items() if "test" in name}
        | files
    )
    np.testing.assert_array_equal(dataset.train.labels, TRAIN_SET[1])
    np.testing.assert_array_equal(dataset.train.images, TRAIN_SET[0])


def test_validation_file_is_separate_and_roles_can_be_overridden(tmp_path):
    samples_by_role = {
        "train": TRAIN_SET,
        "validate": (TEST_SET[0][:5], TEST_SET[1][:5]),
        "test": TEST_SET,
    }
    for role, (x, y) in samples_by_role.items():
        (tmp_path / f"pa1{role}.txt").write_bytes(encode_table(x, y, " ", label_last=True))

    def load_split_sizes(**options):
        summary = load(tmp_path / "pa1train.txt", **options).to_summary()
        return summary["train"], summary["validation"], summary["test"]

    assert load_split_sizes() == (12, 5, 8)
    assert load_split_sizes(roles={"pa1validate.txt": "train"}) == (17, 0, 8)
    assert load_split_sizes(roles={"pa1validate.txt": "test", "pa1test.txt": "ignore"}) == (
        12,
        0,
        5,
    )


def test_file_path_also_loads_related_label_and_test_files(tmp_path):
    for name, content in build_dataset_files("label files").items():
        (tmp_path / name).write_bytes(content)
    dataset = load(tmp_path / "trainFeatures.csv")
    assert (dataset.train.labels.tolist(), dataset.test.labels.tolist()) == (
        TRAIN_SET[1].tolist(),
        TEST_SET[1].tolist(),
    )


MATLAB_LAYOUTS = {
    "column by column, 10 for 0": lambda x, y: {
        "X": flatten_images(x.swapaxes(1, 2)) / 255,
        "y": np.where(y, y, 10),
    },
    "images as columns": lambda x, y: {"data": flatten_images(x).T, "label": y * 1.0},
    "images on the last axis": lambda x, y: {
        "images": x.transpose(1, 2, 0),
        "labels": np.eye(10)[y].T,
    },
    "an array for each class": lambda x, y: {
        f"train{index}": flatten_images(x[y == index]) for index in range(10)
    },
}


@pytest.mark.parametrize("layout", MATLAB_LAYOUTS)
def test_matlab_layouts_are_loaded(small, layout):
    dataset = load_from_memory(
        {
            "ocr.mat": write_to_bytes(
                savemat, MATLAB_LAYOUTS[layout](small.train.images, small.train.labels)
            )
        }
    )
    pairs = (
        zip(split.labels.tolist(), map(bytes, split.images), strict=True)
        for split in (dataset.train, dataset.test, small.train)
    )
    train, test, expected = map(set, pairs)
    assert train | test == expected


def test_transpose_option_transposes_images():
    np.testing.assert_array_equal(
        load_from_memory(build_dataset_files("idx"), transpose=True).train.images,
        TRAIN_SET[0].swapaxes(1, 2),
    )


def test_feature_rows_keep_raw_values_and_have_height_1():
    x, y = load_wine(return_X_y=True)
    dataset = load_from_memory({"wine.csv": encode_table(x, y, label_last=True)})
    train, test, y_train, _ = train_test_split(x, y, test_size=0.25, random_state=1)
    expected = KNeighborsClassifier(5).fit(train, y_train).predict(test)
    result = evaluate(dataset, Settings.preset("sklearn", split="75/25", seed=1))
    assert dataset.shape == (1, 13) and result.predicted.tolist() == expected.tolist()
    with pytest.raises(InputError, match="need images"):
        evaluate(dataset, Settings(features="deskewed"))


def test_shape_is_not_inferred_from_noise(rng):
    files = {"all.csv": encode_table(rng.integers(0, 256, (40, 266)), np.arange(40) % 4)}
    assert load_from_memory(files).shape == (1, 266) and "set the shape" in " ".join(
        load_from_memory(files).notes
    )
    assert load_from_memory(files, shape=(19, 14)).shape == (19, 14)


@pytest.mark.parametrize(
    "scale", [lambda x: x * 257, lambda x: (x - 33.3) / 78.6, lambda x: x / 127.3]
)
def test_predictions_are_invariant_to_value_range(small, scale):
    arrays = [(scale(split.images * 1.0), split.labels) for split in (small.train, small.test)]
    for settings in (Settings(), Settings(features="deskewed")):
        assert evaluate(load(arrays), settings).mistakes() == evaluate(small, settings).mistakes()


def test_several_sample_files_form_one_dataset(small):
    def encode_samples(indices):
        return user_samples.serialise_samples(
            [
                user_samples.UserSample(
                    int(small.train.labels[index]), small.train.images[index].tobytes()
                )
                for index in indices
            ]
        ).encode()

    files = {"ann.json": encode_samples(range(30)), "bo.json": encode_samples(range(30, 50))}
    dataset = load_from_memory(files, roles={"bo.json": "test"})
    assert (len(dataset.train), dataset.test.names[0]) == (30, "bo/1")


def test_images_are_labelled_by_a_label_file():
    label_csv = "file,label\n" + "".join(
        f"p{index}.png,{label}\n" for index, label in enumerate(TRAIN_SET[1])
    )
    dataset = load_from_memory(
        {f"p{index}.png": encode_png(image) for index, image in enumerate(TRAIN_SET[0])}
        | {"labels.csv": label_csv.encode()}
    )
    assert (
        dict(zip(dataset.train.names, dataset.train.labels, strict=True))["p7.png"]
        == TRAIN_SET[1][7]
    )


def test_pickle_is_rejected_with_conversion_code(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "set.pkl.gz").write_bytes(gzip.compress(pickle.dumps(TRAIN_SET)))
    with pytest.raises(InputError, match="is a pickle") as exception_info:
        load("set.pkl.gz")
    assert len(exception_info.value.remedy_code.splitlines()) == 2
    exec(exception_info.value.remedy_code, {})
    assert load("data.npz").shape == (8, 8)


def test_hdf5_external_dataset_is_not_read(tmp_path):
    (tmp_path / "other").write_bytes(TRAIN_SET[0].tobytes())
    with h5py.File(tmp_path / "set.h5", "w") as file:
        file.create_dataset("x", (12, 64), "u1", external=[(str(tmp_path / "other"), 0, 768)])
        file["y"] = TRAIN_SET[1]
    with pytest.raises(InputError, match="no labelled images"):
        load(tmp_path / "set.h5")


def test_too_many_blank_lines_are_rejected():
    with pytest.raises(InputError, match="blank lines"):
        load_from_memory(
            {
                "train.csv.gz": gzip.compress(
                    encode_integer_csv(flatten_images(TRAIN_SET[0])) + b"\n" * 2 * 10**6
                )
            }
        )
