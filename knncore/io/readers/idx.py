"""Read IDX, MNIST's file format: a header with the dtype and shape, then the values."""

import math
import re
from collections.abc import Iterator

import numpy as np

from knncore._utils.types import Array
from knncore.errors import InputError
from knncore.io.context import DatasetShard, LoadContext
from knncore.io.files import InputFile

IDX_FILENAME_PATTERN = re.compile(r"idx\d|ubyte|\.idx", re.IGNORECASE)
DTYPE_BY_CODE = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
MAGIC_PATTERN = re.compile(b"\0\0[\x08\x09\x0b-\x0e][\1-\3]")  # the dtype code and the axis count


def accept(file: InputFile) -> bool:
    """Return whether `file` has the IDX magic number or an IDX file name."""
    return bool(MAGIC_PATTERN.match(file.head) or IDX_FILENAME_PATTERN.search(file.name))


def _read_array(file: InputFile, context: LoadContext) -> Array:
    """Read the array in the IDX `file`, checking its declared size against the limits first."""
    with file.open() as stream:
        magic = stream.read(4)
        if not MAGIC_PATTERN.match(magic):
            raise InputError(
                f"{file.path} does not start with a valid IDX header. Replace it with an intact "
                "copy."
            )
        shape_bytes = stream.read(4 * magic[3])
        if len(shape_bytes) < 4 * magic[3]:
            raise InputError(f"{file.path} has a truncated header. Replace it with an intact copy.")
        shape = np.frombuffer(shape_bytes, ">u4").tolist()
        dtype = np.dtype(DTYPE_BY_CODE[magic[2]])
        byte_count = math.prod(shape) * dtype.itemsize
        if len(shape) > 1:
            context.resources.add_images(shape[0], math.prod(shape[1:]), file.path)
            context.resources.reserve_memory(byte_count - math.prod(shape))
        else:
            context.resources.check_limit("images", shape[0], file.path)
        content = stream.read(byte_count)
        if len(content) < byte_count or stream.read(1):
            problem = "is truncated" if len(content) < byte_count else "has extra data"
            raise InputError(
                f"{file.path} {problem} at byte {len(content) + 4 + len(shape_bytes):,}: its "
                f"header declares {shape[0]:,} items. Replace it with an intact copy."
            )
    return np.frombuffer(content, dtype).reshape(shape)


def _extract_pair_key(name: str) -> str:
    """Return the part of `name` that an image file and its label file have in common."""
    return re.sub(r"images?|labels?|idx\d?|ubyte|gz$|[^a-z0-9]", "", name.lower())


def _count_common_segments(file: InputFile, other_file: InputFile) -> int:
    """Count the path segments that are equal in `file` and `other_file`."""
    return sum(
        a == b for a, b in zip(file.path.split("/"), other_file.path.split("/"), strict=False)
    )


def read_idx_files(files: list[InputFile], context: LoadContext) -> Iterator[DatasetShard]:
    """Yield one shard for each image file in `files`, paired with its label file by name."""
    arrays = {file: _read_array(file, context) for file in files}
    label_files = [file for file in files if arrays[file].ndim == 1]
    unused_label_files = set(label_files)
    for file in files:
        images = arrays[file]
        if images.ndim == 1:
            continue
        candidates = [
            candidate
            for candidate in label_files
            if _extract_pair_key(candidate.name) == _extract_pair_key(file.name)
        ]
        unused_label_files -= set(candidates)
        if not candidates:
            yield context.build_shard(
                file.path, [images], context.find_external_labels(file.path, len(images))
            )
            continue
        label_file = max(candidates, key=lambda candidate: _count_common_segments(candidate, file))
        labels = arrays[label_file]
        if len(labels) != len(images):
            raise InputError(
                f"{file.path} has {len(images):,} images, but {label_file.path} has "
                f"{len(labels):,} labels. Use the label file that matches these images."
            )
        yield context.build_shard(file.path, [images], list(map(str, labels.tolist())))
    for file in sorted(unused_label_files, key=lambda candidate: candidate.path):
        context.record_skipped(file.path, "labels without an image file of the same name")
