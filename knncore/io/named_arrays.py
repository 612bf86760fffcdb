"""Pair named image arrays with their label arrays, and detect the sample axis."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from knncore._utils.types import Array
from knncore.errors import InputError
from knncore.io.context import DatasetShard, LoadContext, is_one_hot, is_square_image_size
from knncore.io.files import translate_read_errors
from knncore.io.limits import MAX_CLASSES
from knncore.io.naming import extract_dataset_stem, infer_role, is_image_name, is_label_name

CLASS_ARRAY_PATTERN = re.compile(r"(?:train|test|val)[a-z]*_?(\d{1,3})")  # train0 contains class 0


@dataclass(frozen=True, eq=False)
class LazyArray:
    """An array's metadata and loader, so that its size can be checked before it is read."""

    container_path: str
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype
    load_values: Callable[[], Array]

    @property
    def path(self) -> str:
        return f"{self.container_path}/{self.name}" if self.container_path else self.name

    @property
    def is_vector(self) -> bool:
        return sum(length > 1 for length in self.shape) <= 1

    def read_values(self, context: LoadContext, dtype_kinds: str) -> Array:
        """Load the array, which must be non-empty and have one of NumPy's `dtype_kinds`."""
        if self.dtype.kind not in dtype_kinds or not self.shape:
            raise InputError(
                f"{self.path} has dtype {self.dtype} and shape {self.shape}, which is unsupported "
                "(pickled objects are never loaded). Save it as an array of numbers or text."
            )
        byte_count = math.prod(self.shape) * self.dtype.itemsize
        if byte_count == 0:
            raise InputError(f"{self.path} is empty. Save it again.")
        context.resources.check_limit("unpacked_bytes", byte_count, self.path)
        context.resources.reserve_memory(byte_count)
        with translate_read_errors(self.path):
            return np.asarray(self.load_values())


def _read_labels(array: LazyArray, images: LazyArray, context: LoadContext) -> list[str]:
    """Return one label for each of `images` from `array`, a vector or a one-hot matrix."""
    label_count = math.prod(array.shape) if array.is_vector else max(array.shape)
    context.resources.check_limit("images", label_count, array.path)
    labels = array.read_values(context, "biufUS")
    if not array.is_vector and labels.ndim == 2 and labels.dtype.kind in "biuf":
        for rows in (labels, labels.T):
            if len(rows) in images.shape and rows.shape[1] <= MAX_CLASSES and is_one_hot(rows):
                return list(map(str, rows.argmax(axis=1).tolist()))
    if not array.is_vector or label_count not in images.shape:
        raise InputError(
            f"{array.path} has the shape {labels.shape}, but {images.path} has {images.shape}. "
            "Save one label for each image."
        )
    with translate_read_errors(array.path):
        return [str(label) for label in labels.ravel().astype(str)]


def _find_sample_axis(shape: tuple[int, ...], sample_count: int | None) -> int:
    """Return the first or last axis of `shape`, whichever indexes the `sample_count` samples."""
    if sample_count is not None:
        return 0 if shape[0] == sample_count or shape[-1] != sample_count else len(shape) - 1
    by_columns = (
        len(shape) == 2 and is_square_image_size(shape[0]) and not is_square_image_size(shape[1])
    )
    by_last_axis = len(shape) > 2 and shape[0] == shape[1] != shape[2]
    return len(shape) - 1 if by_columns or by_last_axis else 0


def _read_samples(array: LazyArray, sample_count: int | None, context: LoadContext) -> Array:
    """Load `array` as rows (n, d) or greyscale images (n, h, w).

    `sample_count` is the expected n, or None if it is unknown.
    """
    if len(array.shape) < 2:
        raise InputError(f"{array.path} has the shape {array.shape}. Save one image per row.")
    axis = _find_sample_axis(array.shape, sample_count)
    pixels_per_image = math.prod(array.shape) // max(array.shape[axis], 1)
    context.resources.add_images(array.shape[axis], pixels_per_image, array.path)
    values = np.moveaxis(array.read_values(context, "biuf"), axis, 0)
    if values.ndim == 4 and min(values.shape[1], values.shape[3]) in (1, 3):
        channels = np.moveaxis(values, 3 if values.shape[3] in (1, 3) else 1, 0)
        values = channels[0]
        if len(channels) > 1:
            context.notes.append(f"{array.path}: colours were turned to grey.")
            grey_dtype = np.result_type(channels, np.float32)
            context.resources.reserve_memory(grey_dtype.itemsize * values.size)
            grey = channels.mean(axis=0, dtype=grey_dtype)
            values = np.rint(grey, out=grey) if channels.dtype.kind in "iu" else grey
    if values.ndim > 3 or sample_count not in (None, len(values)):
        raise InputError(
            f"{array.path} has the shape {array.shape}. Save greyscale images (n, h, w)."
        )
    return values


def build_shards(arrays: list[LazyArray], context: LoadContext) -> Iterator[DatasetShard]:
    """Yield a shard for each image array in `arrays`, with its matching labels."""
    class_arrays = [array for array in arrays if CLASS_ARRAY_PATTERN.fullmatch(array.name.lower())]
    if len(class_arrays) > 2 and not any(is_label_name(array.name) for array in arrays):
        yield from _concatenate_class_arrays(class_arrays, context)
        return
    label_arrays = [array for array in arrays if is_label_name(array.name)]
    image_arrays = [array for array in arrays if is_image_name(array.name)]
    image_arrays = image_arrays or [
        array for array in arrays if array not in label_arrays and not array.is_vector
    ]
    label_arrays = label_arrays or [
        array
        for array in arrays
        if array.is_vector and array not in image_arrays and math.prod(array.shape) > 1
    ]
    used_arrays = set(image_arrays)
    for array in image_arrays:
        label_array = _find_label_array(array, label_arrays)
        used_arrays |= {label_array} if label_array else set()
        labels = _read_labels(label_array, array, context) if label_array else None
        samples = _read_samples(array, len(labels) if labels else None, context)
        yield context.build_shard(
            array.path, [samples], labels or context.find_external_labels(array.path, len(samples))
        )
    for array in arrays:
        if array not in used_arrays:
            context.record_skipped(array.path, "not named like x_train, y_train, x_test, y_test")


def _find_label_array(images: LazyArray, label_arrays: list[LazyArray]) -> LazyArray | None:
    """Return the one of `label_arrays` that matches `images` in role, stem and length, or None."""
    same_role_arrays = [
        array for array in label_arrays if infer_role(array.path) == infer_role(images.path)
    ]
    same_stem_arrays = [
        array
        for array in same_role_arrays
        if extract_dataset_stem(array.name) == extract_dataset_stem(images.name)
    ]
    matching_arrays = [
        array
        for array in same_stem_arrays or same_role_arrays
        if max(array.shape, default=0) in images.shape
    ]
    return next(iter(matching_arrays or same_stem_arrays), None)


def _concatenate_class_arrays(
    class_arrays: list[LazyArray], context: LoadContext
) -> Iterator[DatasetShard]:
    """Yield one shard for each role from `class_arrays`, which are named like train0 and test7."""
    arrays_by_role: dict[str | None, list[LazyArray]] = defaultdict(list)
    for array in class_arrays:
        arrays_by_role[infer_role(array.name)].append(array)
    for role, arrays in arrays_by_role.items():
        chunks = [_read_samples(array, None, context) for array in arrays]
        if len({chunk.shape[1:] for chunk in chunks}) > 1:
            raise InputError(
                f"{arrays[0].container_path}: the class arrays have different image shapes. "
                "Resize the images to one shape."
            )
        class_names = [re.sub(r"\D", "", array.name) for array in arrays]
        labels = [
            class_name
            for class_name, chunk in zip(class_names, chunks, strict=True)
            for _ in range(len(chunk))
        ]
        yield replace(
            context.build_shard(f"{arrays[0].container_path}/{role}", chunks, labels), role=role
        )
