"""The supported dataset file formats. To add one, add an entry to `FILE_FORMATS`."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from knncore.io import image_decoding, table_parser
from knncore.io.context import DatasetShard, LoadContext
from knncore.io.files import InputFile
from knncore.io.readers import (
    array_files,
    bitmaps,
    idx,
    image_files,
    label_files,
    libsvm,
    parquet,
    tables,
    user_samples,
)


@dataclass(frozen=True)
class FileFormat:
    """How to detect and read one file format."""

    description: str
    example_filenames: str
    read_shards: Callable[[list[InputFile], LoadContext], Iterator[DatasetShard]]
    """Receives all files of this format in one call."""
    suffixes: tuple[str, ...] = ()
    accept: Callable[[InputFile], bool] = lambda _: False
    """Tests the content of a file whose suffix matches no format."""


def _is_bitmap_text(file: InputFile) -> bool:
    """Return whether most of the first lines of `file` consist of 0 and 1."""
    bitmap_row_count = sum(
        bool(bitmaps.BITMAP_ROW_PATTERN.fullmatch(line)) for line in file.first_lines
    )
    return 2 * bitmap_row_count > len(file.first_lines)


def _is_multi_bitmap_file(file: InputFile) -> bool:
    """Return whether `file` is a sequence of bitmaps, each followed by a label line."""
    line_pairs = zip(file.first_lines, file.first_lines[1:], strict=False)
    has_label_lines = any(
        bitmaps.BITMAP_ROW_PATTERN.fullmatch(row) and len(next_line) <= 3
        for row, next_line in line_pairs
    )
    return (
        _is_bitmap_text(file)
        and has_label_lines
        and not image_files.LABELLED_FILENAME_PATTERN.fullmatch(file.name)
    )


def _is_single_bitmap_file(file: InputFile) -> bool:
    """Return whether `file` is bitmap text, or is named like 9_14.txt and is not a table."""
    has_labelled_name = file.suffix == ".txt" and bool(
        image_files.LABELLED_FILENAME_PATTERN.fullmatch(file.name)
    )
    return _is_bitmap_text(file) or (has_labelled_name and not table_parser.accept(file))


FILE_FORMATS = {
    "labels": FileFormat(
        "Labels in a file of their own", "trainLabels.csv", label_files.read_label_files
    ),
    "idx": FileFormat(
        "MNIST's IDX files", "train-images-idx3-ubyte.gz", idx.read_idx_files, (), idx.accept
    ),
    "libsvm": FileFormat("libsvm", "usps, usps.t", libsvm.read_libsvm_files, (), libsvm.accept),
    "bitmaps": FileFormat(
        "Bitmaps of 0 and 1, all in one file",
        "optdigits-orig.tra",
        bitmaps.read_multi_bitmap_files,
        (),
        _is_multi_bitmap_file,
    ),
    "bitmap": FileFormat(
        "Bitmaps named by their label",
        "9_14.txt",
        image_files.read_bitmap_files,
        (),
        _is_single_bitmap_file,
    ),
    "table": FileFormat(
        "A table, one image a row",
        "train.csv, optdigits.tra",
        tables.read_table_files,
        (".csv", ".tsv"),
        table_parser.accept,
    ),
    "picture": FileFormat(
        "Pictures in class folders, named by label, or tiled on one sheet",
        "cat/1.png, 7_2.png, digits.png",
        image_files.read_image_files,
        image_decoding.IMAGE_SUFFIXES,
    ),
    "npz": FileFormat("NumPy arrays in one file", "mnist.npz", array_files.read_npz, (".npz",)),
    "npy": FileFormat(
        "NumPy arrays in pairs", "X_train.npy, y_train.npy", array_files.read_npy, (".npy",)
    ),
    "mat": FileFormat("MATLAB", "ocr.mat", array_files.read_matlab, (".mat",)),
    "hdf5": FileFormat("HDF5", "usps.h5", array_files.read_hdf5, (".h5", ".hdf5", ".hdf")),
    "parquet": FileFormat(
        "Parquet", "train-00000.parquet", parquet.read_parquet_files, (".parquet",)
    ),
    "samples": FileFormat(
        "Taught samples, from one or more people",
        "knn-samples.json",
        user_samples.read_sample_files,
        (),
        lambda file: f'"{user_samples.FORMAT_NAME}"' in "".join(file.first_lines)[:200],
    ),
}


def detect_format(file: InputFile) -> str | None:
    """Return the `FILE_FORMATS` key for `file`, by its name or else its content, or None."""
    if file.suffix == ".txt" and file.size < 20_000 and re.fullmatch(r"\d+_\d+....", file.name):
        return "bitmap"  # avoids opening thousands of files twice
    if file.suffix not in image_decoding.IMAGE_SUFFIXES and label_files.accept(file):
        return "labels"
    by_suffix = (
        name for name, file_format in FILE_FORMATS.items() if file.suffix in file_format.suffixes
    )
    by_content = (name for name, file_format in FILE_FORMATS.items() if file_format.accept(file))
    format_name = next(by_suffix, None) or next(by_content, None)
    file.clear_head_cache()
    return format_name
