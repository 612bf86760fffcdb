"""Read handwriting input: image files, text bitmaps and pen strokes."""

import json
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from knncore._utils.types import Array, Images
from knncore.errors import InputError
from knncore.io import image_decoding
from knncore.io.files import InputFile, iterate_text_lines
from knncore.io.readers import bitmaps

MAX_IMAGE_SIDE = 2016  # half the side of a 12-megapixel photo, at which JPEG decodes quickly
MIN_IMAGE_SIDE = 8  # pixels; a narrower image cannot contain a digit
MAX_IMAGE_FILE_BYTES = 200 * 10**6
MAX_POINTS = 50_000  # per drawing


@dataclass(frozen=True)
class InputImage:
    """A greyscale image (h, w) to recognise. `is_one_digit` merges all its components."""

    name: str
    grey: Images
    is_one_digit: bool = False


def read_input_image(file: InputFile) -> InputImage:
    """Decode `file`, an image or a .txt bitmap. A bitmap of up to 32×32 is one digit."""
    if file.suffix == ".txt":
        bits = bitmaps.read_bitmap(file)
        height, width = bits.shape
        grey = np.pad(255 * (1 - bits), 4, constant_values=255)
        return InputImage(file.path, grey, is_one_digit=max(height, width) <= 32)
    if file.size > MAX_IMAGE_FILE_BYTES:
        raise InputError(
            f"{file.path} is larger than {MAX_IMAGE_FILE_BYTES // 10**6} MB. Resize it."
        )
    grey = image_decoding.decode_image(file, MAX_IMAGE_SIDE)
    if min(grey.shape) < MIN_IMAGE_SIDE:
        raise InputError(
            f"{file.path} looks blank: a side is shorter than {MIN_IMAGE_SIDE} pixels. Use a "
            "larger image."
        )
    return InputImage(file.path, grey)


def validate_strokes(value: object) -> list[Array]:
    """Convert `value`, a list of strokes of [x, y] points, to arrays (n, 2).

    Empty strokes and values after x and y are ignored. Raise `InputError` if `value` is invalid.
    """
    format_error = InputError('"strokes" must be a list of strokes, each a list of [x, y] numbers.')
    if not isinstance(value, list) or not all(isinstance(stroke, list) for stroke in value):
        raise format_error
    if sum(map(len, value)) > MAX_POINTS:
        raise InputError(
            f"The drawing has {sum(map(len, value)):,} points, but the limit is {MAX_POINTS:,}. "
            "Downsample the strokes."
        )
    try:
        strokes = [np.array(stroke, float) for stroke in value if stroke]
    except TypeError, ValueError, OverflowError:
        raise format_error from None
    if not all(
        stroke.ndim == 2 and stroke.shape[1] >= 2 and (np.abs(stroke) < 1e15).all()
        for stroke in strokes
    ):
        raise format_error
    return [stroke[:, :2] for stroke in strokes]


def iterate_drawings(file: InputFile) -> Iterator[tuple[int, list[Array]]]:
    """Yield the line number and the strokes of each drawing in the .jsonl `file`."""
    line_number = 0
    for line_number, line in iterate_text_lines(file):
        try:
            record = json.loads(line)
            strokes = validate_strokes(
                record.get("strokes") if isinstance(record, dict) else record
            )
        except InputError as error:
            raise InputError(f"{file.path}, line {line_number}: {error}") from None
        except ValueError, RecursionError:
            raise InputError(
                f"{file.path}, line {line_number}: invalid JSON. Write each drawing on one line, "
                'as {"strokes": [[[x, y], ...], ...]}.'
            ) from None
        yield line_number, strokes
    if not line_number:
        raise InputError(f"{file.path} is empty. Write each drawing on a separate line.")
