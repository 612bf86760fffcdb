"""Read named arrays from NumPy (.npz, .npy), MATLAB and HDF5 files, without unpickling."""

import math
import platform
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from knncore._utils.imports import IMPORT_LOCK
from knncore._utils.types import Array
from knncore.errors import InputError
from knncore.io import named_arrays
from knncore.io.context import DatasetShard, LoadContext
from knncore.io.files import InputFile, list_zip_members, translate_read_errors
from knncore.io.named_arrays import LazyArray

MATLAB_NUMERIC_CLASSES = ("double", "single", "logical", "int", "uint")


@contextmanager
def translate_library_errors(path: str) -> Iterator[None]:
    """Convert any exception into an `InputError` about `path`, and suppress warnings.

    Third-party parsers raise arbitrary exception types for a corrupt file.
    """
    with translate_read_errors(path), warnings.catch_warnings(action="ignore"):
        try:
            yield
        except InputError:
            raise
        except Exception as error:
            raise ValueError(str(error)) from None


def _open_npy(file: InputFile, container_path: str) -> LazyArray:
    """Read the header of the .npy `file`, and return a `LazyArray` for its values."""
    with file.open() as stream, translate_library_errors(file.path):
        is_version_1 = npy.read_magic(stream) == (1, 0)
        shape, _, estimate_dtype = (
            npy.read_array_header_1_0 if is_version_1 else npy.read_array_header_2_0
        )(stream)
    is_gzipped = file.name.lower().endswith(".gz")
    if (
        math.prod(shape) * estimate_dtype.itemsize > file.size
        and not is_gzipped
        and not estimate_dtype.hasobject
    ):
        raise InputError(f"{file.path} is truncated. Save it again.")

    def load_values() -> Array:
        with file.open() as stream:
            return npy.read_array(stream, allow_pickle=False)

    return LazyArray(container_path, file.name, shape, estimate_dtype, load_values)


def read_npy(files: list[InputFile], context: LoadContext) -> Iterator[DatasetShard]:
    """Yield shards from .npy `files`, pairing images and labels by file name."""
    return named_arrays.build_shards(
        [_open_npy(file, file.path.rpartition("/")[0]) for file in files], context
    )


def read_npz(files: list[InputFile], context: LoadContext) -> Iterator[DatasetShard]:
    """Yield shards from the arrays in each of the .npz `files`."""
    for file in files:
        with ExitStack() as stack:
            members = list_zip_members(file, context.resources, stack)
            context.resources.add_usage(
                "unpacked_bytes", sum(member.size for member in members), file.path
            )
            arrays = [_open_npy(member, file.path) for member in members if member.suffix == ".npy"]
            yield from named_arrays.build_shards(arrays, context)


def _list_hdf5_arrays(
    path: str, stream: IO[bytes], stack: ExitStack, *, is_matlab: bool
) -> list[LazyArray]:
    """Return the arrays in the HDF5 `stream`, which stays open until `stack` is closed.

    With `is_matlab`, reverse their axes, because MATLAB stores arrays in column-major order.
    """
    try:
        with IMPORT_LOCK:
            import h5py
    except ModuleNotFoundError:  # requirements.txt omits it where it has no build
        raise InputError(
            f"{path} is an HDF5 file, which needs Python 3.14 and its h5py package; this is Python "
            f"{platform.python_version()} without h5py. Run the app on Python 3.14, or save the "
            "arrays as .npz."
        ) from None

    arrays = []

    def load_values(array: Any) -> Array:
        with translate_library_errors(path):
            return np.asarray(array[()].T if is_matlab else array[()])

    def collect_array(name: str, item: Any) -> None:
        # External and virtual datasets refer to other local files, and are never read.
        if isinstance(item, h5py.Dataset) and item.shape and not (item.external or item.is_virtual):
            shape = item.shape[::-1] if is_matlab else item.shape
            arrays.append(LazyArray(path, name, shape, item.dtype, partial(load_values, item)))

    with translate_library_errors(path):
        stack.enter_context(h5py.File(stream)).visititems(collect_array)
    return arrays


def read_hdf5(files: list[InputFile], context: LoadContext) -> Iterator[DatasetShard]:
    """Yield shards from the arrays in each of the HDF5 `files`."""
    for file in files:
        with ExitStack() as stack:
            arrays = _list_hdf5_arrays(
                file.path, file.read_into_buffer(context.resources), stack, is_matlab=False
            )
            yield from named_arrays.build_shards(arrays, context)


def _list_matlab_arrays(path: str, stream: Any) -> list[LazyArray]:
    """Return the numeric arrays in `stream`, a MATLAB file older than version 7.3."""
    with IMPORT_LOCK:
        from scipy.io import loadmat, whosmat

    def load_values(name: str) -> Array:
        with translate_library_errors(path):
            return np.asarray(loadmat(stream, variable_names=[name])[name])

    def estimate_dtype(matlab_class: str) -> np.dtype:
        # MATLAB stores integer-valued doubles in the smallest type, so this may overestimate.
        return np.dtype({"logical": "uint8", "double": "float32"}.get(matlab_class, matlab_class))

    with translate_library_errors(path):
        return [
            LazyArray(
                path, name, tuple(shape), estimate_dtype(matlab_class), partial(load_values, name)
            )
            for name, shape, matlab_class in whosmat(stream)
            if matlab_class.startswith(MATLAB_NUMERIC_CLASSES)
        ]


def read_matlab(files: list[InputFile], context: LoadContext) -> Iterator[DatasetShard]:
    """Yield shards from the MATLAB `files`. If the labels are 1 to 10, map 10 to 0."""
    arrays: list[LazyArray] = []
    with ExitStack() as stack:
        for file in files:
            stream = file.read_into_buffer(context.resources)
            if file.head.startswith(b"MATLAB 7.3"):
                arrays += _list_hdf5_arrays(file.path, stream, stack, is_matlab=True)
            else:
                arrays += _list_matlab_arrays(file.path, stream)
        shards = list(named_arrays.build_shards(arrays, context))
    distinct_labels = {
        label.removesuffix(".0") for shard in shards for label in set(shard.labels or ())
    }
    is_one_based = distinct_labels == {str(digit) for digit in range(1, 11)}
    if is_one_based:
        context.notes.append("MATLAB counts from 1, so the label 10 is taken to mean the digit 0.")
    for shard in shards:
        labels = shard.labels
        if labels and is_one_based:
            labels = ["0" if float(label) == 10 else label for label in labels]
        yield replace(shard, labels=labels, maybe_transposed=True)
