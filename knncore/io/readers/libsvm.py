"""Read libsvm text files: each line has a label, then index:value for each non-zero value."""

import io
import math
import re
from collections.abc import Iterator

from knncore._utils.imports import IMPORT_LOCK
from knncore._utils.parallel import CPU_CACHE_VALUES, split_range
from knncore.io.context import MIN_IMAGE_PIXELS, DatasetShard, LoadContext
from knncore.io.files import InputFile
from knncore.io.readers.array_files import translate_library_errors

LINE_PATTERN = re.compile(r"[-+]?[\d.e+]+(\s+\d+:[-+\d.eE]+)+")


def accept(file: InputFile) -> bool:
    """Return whether one of the first 3 lines of `file` has libsvm syntax."""
    return any(LINE_PATTERN.match(line[:200]) for line in file.first_lines[:3])


def _infer_pixel_count(feature_count: int, context: LoadContext) -> int:
    """Return the pixels per image, given that the files use `feature_count` features.

    Trailing pixels that are 0 in every image are never written, so the count may be rounded up.
    """
    if context.shape:
        return max(math.prod(context.shape), feature_count)
    side = math.isqrt(max(feature_count - 1, 0)) + 1
    is_square_image = (
        feature_count > 2 * MIN_IMAGE_PIXELS and side * side - feature_count <= 3 * side // 2
    )
    return side * side if is_square_image else feature_count


def read_libsvm_files(files: list[InputFile], context: LoadContext) -> Iterator[DatasetShard]:
    """Yield one dense shard for each of the libsvm `files`, all with the same pixel count."""
    with IMPORT_LOCK:
        from sklearn.datasets import load_svmlight_file

    tables = []
    for file in files:
        content = file.read_into_buffer(context.resources).read()
        context.resources.reserve_memory(4 * len(content))
        stream = io.BytesIO(file.decode_text(content).encode().replace(b"\r", b"\n"))
        with translate_library_errors(file.path):
            tables.append(load_svmlight_file(stream, zero_based=True))
    index_base = int(all(rows.indices.min(initial=1) > 0 for rows, _ in tables))  # usually 1
    pixel_count = _infer_pixel_count(max(rows.shape[1] for rows, _ in tables) - index_base, context)
    for file, (rows, labels) in zip(files, tables, strict=True):
        context.resources.add_images(len(labels), pixel_count, file.path)
        context.resources.reserve_memory(8 * len(labels) * pixel_count)
        rows.resize((len(labels), pixel_count + index_base))
        row_slices = split_range(len(labels), CPU_CACHE_VALUES // pixel_count)
        chunks = [rows[row_slice].toarray()[:, index_base:] for row_slice in row_slices]
        yield context.build_shard(file.path, chunks, list(map(str, labels.tolist())))
