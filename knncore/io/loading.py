"""Load a dataset from a path, from files in any registered format, or from arrays."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from knncore._utils.options import Option
from knncore.datasets.dataset import Dataset
from knncore.errors import InputError
from knncore.io import named_arrays
from knncore.io.assembly import assemble_dataset
from knncore.io.context import LABEL_SOURCES, ROLES, LoadContext
from knncore.io.files import InputFile, create_disk_file, expand_archives, iterate_directory_files
from knncore.io.limits import LOCAL_LIMITS, LoadLimits, ResourceTracker
from knncore.io.naming import extract_dataset_stem, infer_role, is_label_name
from knncore.io.registry import FILE_FORMATS, detect_format

PICKLE_FILENAME_PATTERN = re.compile(r"\.(pkl|pickle|p|joblib)(\.gz)?$", re.IGNORECASE)
PICKLE_MAGIC = re.compile(b"\x80[\x02-\x05]")
ARRAY_NAMES = {2: ("x", "y"), 4: ("x_train", "y_train", "x_test", "y_test")}


def _create_context(
    name: str,
    limits: LoadLimits = LOCAL_LIMITS,
    label: str = "auto",
    shape: tuple[int, int] | None = None,
    transpose: bool | None = None,
    roles: Mapping[str, str] | None = None,
) -> LoadContext:
    """Validate the load options, and return a `LoadContext` for the dataset `name`."""
    Option.from_labels(**LABEL_SOURCES).validate("label", label)
    for role in (roles or {}).values():
        Option.from_labels(**ROLES).validate("A file's role", role)
    context = LoadContext(ResourceTracker(limits), label, shape, transpose, roles or {})
    if shape:
        context.resources.add_images(0, shape[0] * shape[1], name)
    return context


def read_files(name: str, files: Iterable[InputFile], **options: Any) -> Dataset:
    """Load the dataset `name` from `files`. `options` are the keywords of `_create_context`."""
    context = _create_context(name, **options)
    with ExitStack() as stack:
        files_by_format, unknown_files = defaultdict(list), []
        for file in sorted(
            expand_archives(files, context.resources, stack), key=lambda file: file.path
        ):
            if not PICKLE_FILENAME_PATTERN.search(file.name) and (
                format_name := detect_format(file)
            ):
                files_by_format[format_name].append(file)
            else:
                unknown_files.append(file)
                context.record_skipped(file.path, "unsupported file format")
        if not files_by_format:
            _reject_pickles(unknown_files)
        context.has_single_format = len(files_by_format.keys() - {"labels"}) == 1
        # Label files come first in `FILE_FORMATS`, so that the other readers can use them.
        format_names = [
            format_name for format_name in FILE_FORMATS if format_name in files_by_format
        ]
        shards = [
            shard
            for format_name in format_names
            for shard in FILE_FORMATS[format_name].read_shards(
                files_by_format[format_name], context
            )
        ]
    for label_file in context.label_files:
        if label_file.source not in context.used_label_files:
            context.record_skipped(label_file.source, "labels that fit none of the images")
    return assemble_dataset(name, shards, context)


def _reject_pickles(files: list[InputFile]) -> None:
    """Raise `InputError`, with code that converts it, if any of `files` is a pickle."""
    for file in files:
        if PICKLE_FILENAME_PATTERN.search(file.name) or PICKLE_MAGIC.match(file.read(2)):
            module = "gzip" if file.name.lower().endswith(".gz") else "io"
            raise InputError(
                f"{file.path} is a pickle, which is never loaded because it can execute code. If "
                "you trust it, convert it with these two lines, and load data.npz. Change x, y "
                "to match its contents.",
                f"import {module}, pickle, numpy; x, y = "
                f'pickle.load({module}.open({file.name!r}, "rb"), encoding="latin1")\n'
                'numpy.savez("data.npz", x=x, y=y)',
            )


def read_arrays(arrays: Sequence[Any], **options: Any) -> Dataset:
    """Load a dataset from `arrays`: (X, y), (X_train, y_train, X_test, y_test) or Keras's pairs.

    `options` are the keywords of `_create_context`.
    """
    is_keras = len(arrays) == 2 and all(
        isinstance(pair, tuple) and len(pair) == 2 for pair in arrays
    )
    array_likes = [*arrays[0], *arrays[1]] if is_keras else arrays
    if len(array_likes) not in ARRAY_NAMES:
        raise InputError(
            "Expected the arrays (X, y) or (X_train, y_train, X_test, y_test), but got "
            f"{len(array_likes)} items."
        )
    context, lazy_arrays = _create_context("arrays", **options), []
    for name, array_like in zip(ARRAY_NAMES[len(array_likes)], array_likes, strict=True):
        try:
            array = np.array(array_like)  # a copy, since a dataset's images become read-only
            if array.dtype == object:
                array = array.astype(float if name.startswith("x") else str)
        except ValueError, TypeError:
            raise InputError(f"{name} must contain numbers, in rows of equal length.") from None
        lazy_arrays.append(
            named_arrays.LazyArray("", name, array.shape, array.dtype, partial(np.asarray, array))
        )
    return assemble_dataset(
        "arrays", list(named_arrays.build_shards(lazy_arrays, context)), context
    )


def _find_related_files(path: Path) -> list[Path]:
    """Return the files in `path`'s directory that belong to the same dataset.

    These are its label or image file and, for a training file, the validation and test files.
    """
    role, siblings = infer_role(path.name), sorted(set(path.parent.iterdir()) - {path})
    same_stem_files = [
        sibling
        for sibling in siblings
        if extract_dataset_stem(sibling.name) == extract_dataset_stem(path.name)
        and sibling.is_file()
    ]
    if role is None and any(
        sibling.name.startswith(f"{path.name}.t") for sibling in same_stem_files
    ):
        role = "train"  # for example usps, with the test file usps.t
    files_by_key = defaultdict(list)
    for sibling in same_stem_files:
        files_by_key[infer_role(sibling.name), is_label_name(sibling.name)].append(sibling)
    expected_keys = [(infer_role(path.name), not is_label_name(path.name))]
    if role == "train":
        expected_keys += [
            (other_role, is_label_file)
            for other_role in ("validation", "test")
            for is_label_file in (False, True)
        ]
    related_files = []
    for key in expected_keys:
        same_suffix_files = [
            sibling for sibling in files_by_key[key] if sibling.suffix == path.suffix
        ]
        candidates = same_suffix_files or files_by_key[key]
        related_files += candidates if len(candidates) == 1 else []
    return related_files


def read_path(path: Path, **options: Any) -> Dataset:
    """Load a dataset from the directory `path`, or from the file `path` and its related files.

    `options` are the keywords of `_create_context`.
    """
    if path.is_dir():
        return read_files(path.resolve().name, iterate_directory_files(path), **options)
    if not path.is_file():
        raise InputError(
            f"{path} does not exist. Specify mnist, digits, load_digits, or a file, folder or zip."
        )
    files = [
        create_disk_file(file_path, file_path.name)
        for file_path in (path, *_find_related_files(path))
    ]
    return read_files(path.name, files, **options)
