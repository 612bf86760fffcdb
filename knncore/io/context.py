"""The types that all format readers share: `LoadContext` in, `DatasetShard` out."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from knncore._utils.parallel import compute_block_size, split_range
from knncore._utils.types import Array
from knncore.errors import InputError, quote_value
from knncore.io import quantisation
from knncore.io.limits import ResourceTracker
from knncore.io.naming import extract_dataset_stem, infer_role
from knncore.io.quantisation import UINT8_RANGE, ValueRange

LABEL_SOURCES = {
    "auto": "Automatic",
    "first": "First column",
    "last": "Last column",
    "folder": "Folder names",
    "name": "File names",
}
ROLES = {"train": "Training", "validation": "Validation", "test": "Test", "ignore": "Leave out"}
MIN_IMAGE_PIXELS = 25  # a shorter row is a feature vector, even if its length is a perfect square
MAX_ROUGHNESS_RATIO = 0.8  # of the mean pixel difference at the true width to that at 1.5 times it


@dataclass(frozen=True)
class DatasetShard:
    """The images (n, h, w) from one source, with their labels if it has any."""

    source: str
    role: str | None
    """"train", "validation" or "test" if the source's name specifies it, otherwise None."""
    images: Array
    labels: Sequence[str] | None
    names: Sequence[str] | None = None
    ids: Sequence[str] | None = None
    scale: ValueRange | None = UINT8_RANGE
    """The value range that uint8 `images` represent. None if `images` holds the raw values."""
    maybe_transposed: bool = False


@dataclass(frozen=True)
class LabelFile:
    """The labels from a file that contains no images."""

    source: str
    labels: list[str]
    image_names: list[str] | None = None
    """The image name for each label, if the file has such a column."""


@dataclass
class LoadContext:
    """The state of one load: the user's overrides, the resource limits and the output notes."""

    resources: ResourceTracker
    label: str = "auto"
    shape: tuple[int, int] | None = None
    transpose: bool | None = None
    roles: Mapping[str, str] = field(default_factory=dict)
    has_single_format: bool = False
    """Whether all files that contain images have the same format."""
    label_files: list[LabelFile] = field(default_factory=list)
    used_label_files: set[str] = field(default_factory=set)
    notes: list[str] = field(default_factory=list)
    skipped_by_reason: dict[str, list[str]] = field(default_factory=dict)

    def record_skipped(self, path: str, reason: str) -> None:
        """Record that `path` was skipped for `reason`, to be listed in the dataset's notes."""
        self.skipped_by_reason.setdefault(reason, []).append(path)

    def find_external_labels(
        self, source: str, image_count: int, *, has_numbered_header: bool = False
    ) -> list[str] | None:
        """Return the `image_count` labels for `source` from a label file, or None if none matches.

        Raise `InputError` if the label file with the same stem has a different length.
        """
        name = source.rpartition("/")[2]
        same_role_files = [
            file for file in self.label_files if infer_role(file.source) == infer_role(source)
        ]
        same_stem_files = [
            file
            for file in same_role_files
            if extract_dataset_stem(file.source.rpartition("/")[2]) == extract_dataset_stem(name)
        ]
        # A label file saved by pandas starts with the column name, 0.
        matching_files = [
            file
            for file in same_stem_files or same_role_files
            if len(file.labels) == image_count
            or (
                len(file.labels) == image_count + 1
                and file.labels[0] == "0"
                and has_numbered_header
            )
        ]
        if same_stem_files and not matching_files:
            raise InputError(
                f"{source} has {image_count:,} images, but {same_stem_files[0].source} has "
                f"{len(same_stem_files[0].labels):,} labels. Use the label file that matches "
                "these images."
            )
        if not matching_files:
            return None
        self.used_label_files.add(matching_files[0].source)
        self.notes.append(f"{source}: the labels come from {matching_files[0].source}.")
        return matching_files[0].labels[-image_count:]

    @cached_property
    def _labels_by_image_stem(self) -> dict[str, tuple[str, str]]:
        """The (label, label file path) for each image stem that a label file lists."""
        return {
            extract_file_stem(image_name): (label, file.source)
            for file in self.label_files
            for image_name, label in zip(file.image_names or (), file.labels, strict=False)
        }

    def find_image_label(self, name: str) -> str | None:
        """Return the label that a label file lists for the image `name`, or None."""
        if not self.label_files or extract_file_stem(name) not in self._labels_by_image_stem:
            return None
        label, source = self._labels_by_image_stem[extract_file_stem(name)]
        self.used_label_files.add(source)
        return label

    def build_shard(
        self, source: str, chunks: list[Array], labels: Sequence[str] | None
    ) -> DatasetShard:
        """Concatenate `chunks` of rows (n, d) or images (n, h, w) into a shard.

        Convert the values to uint8 if that is lossless. Empty `chunks` to release their memory.
        """
        image_count = sum(map(len, chunks))
        if image_count == 0:
            raise InputError(f"{source} contains no images. Replace or remove the file.")
        shape = (
            chunks[0].shape[1:]
            if chunks[0].ndim == 3
            else self._resolve_image_shape(chunks[0], source)
        )
        if len(chunks) == 1 and chunks[0].dtype == np.uint8:
            images = np.ascontiguousarray(chunks.pop()).reshape(image_count, *shape)
            return DatasetShard(source, infer_role(source), images, labels)
        chunks[:] = [
            chunk[row_slice]
            for chunk in chunks
            for row_slice in split_range(len(chunk), compute_block_size(chunk))
        ]
        scale = quantisation.find_lossless_range(chunks, source, is_image_data=shape[0] > 1)
        dtype = (
            np.uint8 if scale else np.result_type(np.float32, *{chunk.dtype for chunk in chunks})
        )
        self.resources.reserve_memory(
            0 if scale else image_count * math.prod(shape) * np.dtype(dtype).itemsize
        )
        images, end = np.empty((image_count, *shape), dtype), image_count
        while chunks:
            chunk = chunks.pop().reshape(-1, *shape)
            images[end - len(chunk) : end] = (
                quantisation.quantise_to_uint8(chunk, scale) if scale else chunk
            )
            end -= len(chunk)
        if scale and scale != UINT8_RANGE:
            self.notes.append(f"{source}: values from {scale[0]} to 1 were scaled to 0–255.")
        return DatasetShard(source, infer_role(source), images, labels, scale=scale)

    def _resolve_image_shape(self, rows: Array, source: str) -> tuple[int, int]:
        """Return the (height, width) of `rows` (n, d): `self.shape` if set, otherwise inferred."""
        pixel_count = rows.shape[1]
        if self.shape and math.prod(self.shape) != pixel_count:
            raise InputError(
                f"{source}: a row has {pixel_count} pixels, which does not match "
                f"shape={self.shape[0]}×{self.shape[1]}. Correct the image shape or the label "
                "column."
            )
        if self.shape is None and is_square_image_size(pixel_count):
            return math.isqrt(pixel_count), math.isqrt(pixel_count)
        if self.shape is None:
            self.shape = _infer_image_shape(rows) or (1, pixel_count)
            self.notes.append(
                f"{source}: the image shape is taken to be {self.shape[0]} high and "
                f"{self.shape[1]} wide. If the samples look scrambled, set the shape."
                if self.shape[0] > 1
                else f"{source}: {pixel_count} values a row make no clear picture, so each row "
                "is shown as a strip. If they are images, set the shape."
            )
        return self.shape


def extract_file_stem(name: str) -> str:
    """Return the file name `name` without its directory and suffix."""
    return re.sub(r"^.*[/\\]|\.[A-Za-z]\w{1,3}$", "", name.strip(" '\""))


def is_square_image_size(pixel_count: int) -> bool:
    """Return whether `pixel_count` is a perfect square of at least `MIN_IMAGE_PIXELS`."""
    return pixel_count >= MIN_IMAGE_PIXELS and math.isqrt(pixel_count) ** 2 == pixel_count


def _infer_image_shape(rows: Array) -> tuple[int, int] | None:
    """Infer the (height, width) of the flattened images `rows` (n, d), or return None.

    At the correct width, the difference between vertically adjacent pixels has a clear minimum.
    """
    pixel_count, sample = rows.shape[1], rows[: compute_block_size(rows)].astype(np.float64)

    def compute_roughness(width: int) -> float:
        return float(np.abs(sample[:, width:] - sample[:, :-width]).mean())

    widths = [
        w
        for w in range(4, pixel_count // 3)
        if pixel_count % w == 0 and pixel_count / 5 <= w * w <= 5 * pixel_count
    ]
    if pixel_count < MIN_IMAGE_PIXELS or not widths:
        return None
    width = min(widths, key=compute_roughness)
    is_local_minimum = compute_roughness(width) < min(
        compute_roughness(width - 1), compute_roughness(width + 1)
    )
    is_significant = compute_roughness(width) < MAX_ROUGHNESS_RATIO * compute_roughness(
        width + width // 2
    )
    return (pixel_count // width, width) if is_local_minimum and is_significant else None


def parse_shape(text: str) -> tuple[int, int]:
    """Parse `text` such as "28x20" into (height, width)."""
    match = re.fullmatch(r"\s*([1-9]\d{0,4})\s*[x×,*]\s*([1-9]\d{0,4})\s*", text.lower())
    if not match:
        raise InputError(
            f"shape must be height x width, such as 28x20, but is {quote_value(text)}."
        )
    return int(match[1]), int(match[2])


def is_one_hot(block: Array) -> bool:
    """Return whether each row of `block` (n, d) has exactly one 1, and otherwise zeros."""
    batches = (block[row_slice] for row_slice in split_range(len(block), compute_block_size(block)))
    return block.shape[1] > 1 and all(
        (np.count_nonzero(batch, axis=1) == 1).all() and (batch.max(axis=1) == 1).all()
        for batch in batches
    )
