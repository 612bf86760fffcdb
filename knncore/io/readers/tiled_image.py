"""Read one image that is a grid of equally sized cells, such as OpenCV's digits.png."""

from collections.abc import Iterator

import numpy as np

from knncore._utils.imports import IMPORT_LOCK
from knncore._utils.types import Images
from knncore.errors import InputError
from knncore.io.context import DatasetShard, LoadContext
from knncore.io.files import InputFile

DIGIT_COUNT = 10
CELL_SIDES = range(8, 129)
MAX_SHEET_SIDE = 10_000
MAX_BORDER_INTENSITY_RATIO = 0.25  # of the mean on the cell borders to the overall mean


def _detect_cell_side(foreground: Images) -> int | None:
    """Return the smallest cell side whose borders in `foreground` (h, w) are nearly empty."""
    profiles = [foreground.mean(axis=axis, dtype=np.float32) for axis in (0, 1)]
    for side in CELL_SIDES:
        is_divisor = all(len(profile) % side == 0 and len(profile) > side for profile in profiles)
        if is_divisor and all(
            profile[::side].mean() < MAX_BORDER_INTENSITY_RATIO * profile.mean()
            for profile in profiles
        ):
            return side
    return None


def read_tiled_sheet(file: InputFile, context: LoadContext) -> Iterator[DatasetShard]:
    """Split the image `file` into cells, and yield them as shards.

    Without a label file, the rows are the digits 0 to 9 in equal groups, the left half is the
    training set, and the right half is the test set.
    """
    with IMPORT_LOCK:
        from knncore.io.image_decoding import decode_image

    sheet = decode_image(file, MAX_SHEET_SIDE)
    side = _detect_cell_side(255 - sheet if np.median(sheet[::7, ::7]) > 127 else sheet)
    height, width = context.shape or (side or 0, side or 0)
    if not height or len(sheet) % height or sheet.shape[1] % width:
        raise InputError(
            f"{file.path} is a single image, and no grid of equal cells was found in it. Set "
            "shape to the size of a cell, or provide several images in class folders."
        )
    cells = sheet.reshape(len(sheet) // height, height, -1, width).swapaxes(1, 2)
    row_count, column_count = cells.shape[:2]
    context.resources.add_images(row_count * column_count, height * width, file.path)
    if external_labels := context.find_external_labels(file.path, row_count * column_count):
        yield context.build_shard(file.path, [cells.reshape(-1, height, width)], external_labels)
        return
    if row_count % DIGIT_COUNT or column_count < 2:
        raise InputError(
            f"{file.path} has {row_count} rows of {column_count} cells, but the digits 0 to 9 "
            f"need a multiple of {DIGIT_COUNT} rows and at least 2 columns. Add a file labels.txt "
            "with a label for each cell."
        )
    context.notes.append(
        f"{file.path} is read as {row_count} rows of {column_count} cells, with "
        f"{row_count // DIGIT_COUNT} rows for each digit from 0. The left half trains, and the "
        "right half tests."
    )
    halves = {
        "train": ("left", cells[:, : column_count // 2]),
        "test": ("right", cells[:, column_count // 2 :]),
    }
    for role, (half_name, half) in halves.items():
        labels = (
            np.repeat(np.arange(DIGIT_COUNT), half.shape[1] * row_count // DIGIT_COUNT)
            .astype(str)
            .tolist()
        )
        yield DatasetShard(
            f"{file.path}, {half_name} half", role, half.reshape(-1, height, width), labels
        )
