"""Read Parquet tables with a column of encoded images, a list column, or one column per pixel."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from knncore._utils.imports import IMPORT_LOCK
from knncore._utils.types import Array
from knncore.errors import InputError
from knncore.io.context import DatasetShard, LoadContext
from knncore.io.files import InputFile, create_memory_file
from knncore.io.readers import image_files
from knncore.io.readers.array_files import translate_library_errors
from knncore.io.table_parser import ID_COLUMN_PATTERN, LABEL_COLUMN_NAMES

BATCH_SIZE = 256


def _decode_image_cells(
    cells: list[Any], path: str, row_offset: int, context: LoadContext
) -> list[Array]:
    """Decode the encoded images in `cells`. `path` and `row_offset` locate them in errors."""
    with IMPORT_LOCK:
        from knncore.io.image_decoding import decode_image

    images = []
    for row_number, cell in enumerate(cells, row_offset + 1):
        content = cell.get("bytes") if isinstance(cell, dict) else cell
        file = create_memory_file(f"{path}, row {row_number},", content or b"")
        images.append(
            decode_image(
                file, image_files.MAX_IMAGE_SIDE, reserved_bytes=context.resources.reserved_bytes
            )
        )
        context.resources.add_images(1, images[-1].size, path)
    return images


def _read_shard(file: InputFile, context: LoadContext) -> DatasetShard:
    """Read the Parquet `file` in batches of `BATCH_SIZE` rows."""
    with IMPORT_LOCK:
        import pyarrow as pa
        from pyarrow.parquet import ParquetFile

    table = ParquetFile(file.read_into_buffer(context.resources))
    row_count, fields = table.metadata.num_rows, list(table.schema_arrow)
    context.resources.check_limit("images", row_count, file.path)
    groups = [table.metadata.row_group(index) for index in range(table.num_row_groups)]
    context.resources.add_usage(
        "unpacked_bytes", sum(group.total_byte_size for group in groups), file.path
    )
    value_count = sum(
        group.column(index).num_values for group in groups for index in range(group.num_columns)
    )
    context.resources.check_limit("pixels", value_count, file.path)
    context.resources.reserve_memory(
        2 * max((group.total_byte_size for group in groups), default=0)
    )
    label_column = next(
        (field.name for field in fields if field.name.lower() in LABEL_COLUMN_NAMES), None
    )
    id_column = next(
        (field.name for field in fields if ID_COLUMN_PATTERN.fullmatch(field.name.lower())), None
    )
    data_fields = [
        field
        for field in fields
        if field.name not in (label_column, id_column) and not field.name.startswith("__")
    ]
    encoded_type_predicates = (pa.types.is_struct, pa.types.is_binary, pa.types.is_large_binary)
    image_column = next(
        (
            field.name
            for field in data_fields
            if any(predicate(field.type) for predicate in encoded_type_predicates)
        ),
        None,
    )
    list_column = next(
        (field.name for field in data_fields if pa.types.is_nested(field.type)), None
    )
    numeric_columns = [field.name for field in data_fields if pa.types.is_primitive(field.type)]
    if not row_count or not (image_column or list_column or numeric_columns):
        raise InputError(
            f"{file.path} contains no images or numeric columns. Replace or remove the file."
        )
    images: list[Array] = []
    chunks: list[Array] = []
    text_columns: dict[str | None, list[str]] = {
        name: [] for name in (label_column, id_column) if name
    }
    for batch in table.iter_batches(BATCH_SIZE, use_threads=False):
        for name, column in text_columns.items():
            if batch[name].null_count:
                raise InputError(
                    f"{file.path}: the column {name} has missing values. Fill them in."
                )
            column += map(str, batch[name].to_pylist())
        if image_column:
            images += _decode_image_cells(
                batch[image_column].to_pylist(), file.path, len(images), context
            )
            continue
        if list_column:
            chunk = np.array(batch[list_column].to_pylist(), np.float64)
        else:
            chunk = np.column_stack(
                [batch[name].to_numpy(zero_copy_only=False) for name in numeric_columns]
            )
        context.resources.add_images(len(chunk), chunk[0].size, file.path)
        is_uint8 = np.array_equal(chunk, chunk.astype(np.uint8))
        chunks.append(chunk.astype(np.uint8) if is_uint8 else chunk)
        context.resources.reserve_memory(chunks[-1].nbytes - chunk.size)
    if images:
        chunks = [
            np.stack(image_files.resize_to_common_shape(images, [file.path] * row_count, context))
        ]
    labels = text_columns.get(label_column) or context.find_external_labels(file.path, row_count)
    # Hugging Face labels an unlabelled test set with -1.
    has_placeholder_labels = set(labels or ()) == {"-1"}
    return replace(
        context.build_shard(file.path, chunks, None if has_placeholder_labels else labels),
        ids=text_columns.get(id_column),
    )


def read_parquet_files(files: list[InputFile], context: LoadContext) -> Iterator[DatasetShard]:
    """Yield one shard for each of the Parquet `files`."""
    for file in files:
        with translate_library_errors(file.path):
            shard = _read_shard(file, context)
        yield shard
