"""Read text bitmaps of 0 and 1: one per file (the book's format), or many per file (UCI's)."""

import re
from collections.abc import Iterator

import numpy as np

from knncore._utils.types import Images
from knncore.errors import InputError, quote_value
from knncore.io.context import DatasetShard, LoadContext
from knncore.io.files import InputFile, iterate_text_lines
from knncore.io.limits import MAX_IMAGE_PIXELS
from knncore.io.naming import infer_role

MAX_BITMAP_FILE_BYTES = 4 * MAX_IMAGE_PIXELS
BITMAP_ROW_PATTERN = re.compile(r"[01]{4,}")


def _parse_bitmap_rows(rows: list[str], width: int) -> Images | None:
    """Return `rows` as an array (h, `width`) of 0 and 1, or None if any row is invalid."""
    if set(map(len, rows)) != {width}:
        return None
    bits = np.frombuffer("".join(rows).encode("ascii", "replace"), np.uint8) - np.uint8(ord("0"))
    return bits.reshape(-1, width) if bits.max() <= 1 else None


def _create_row_error(path: str, lines: list[tuple[int, str]], width: int) -> InputError:
    """Return an error for the first of `lines` that is not `width` characters of 0 and 1."""
    line_number, line = next(
        (line_number, row) for line_number, row in lines if len(row) != width or row.strip("01")
    )
    if invalid_character := line.lstrip("01")[:1]:
        problem = (
            f"{quote_value(line)} holds {quote_value(invalid_character)}, but a bitmap is written "
            "in 0 and 1 only"
        )
    else:
        problem = f"found {len(line)} characters, but the other lines have {width}"
    return InputError(f"{path}, line {line_number}: {problem}. Fix that line.")


def read_bitmap(file: InputFile) -> Images:
    """Read the single bitmap in `file` as an array (h, w) of 0 and 1."""
    content = file.read(MAX_BITMAP_FILE_BYTES + 1)
    if not 0 < len(content) <= MAX_BITMAP_FILE_BYTES:
        raise InputError(
            f"{file.path} is empty or larger than {MAX_BITMAP_FILE_BYTES:,} bytes. Replace it "
            "with a bitmap of 0 and 1."
        )
    lines = [line.strip() for line in file.decode_text(content).splitlines()]
    rows = list(filter(None, lines))
    if not rows:
        raise InputError(f"{file.path} is blank. Replace it with lines of 0 and 1.")
    width = sorted(map(len, rows))[len(rows) // 2]
    bitmap = _parse_bitmap_rows(rows, width)
    if bitmap is None:
        raise _create_row_error(
            file.path,
            [(line_number, line) for line_number, line in enumerate(lines, 1) if line],
            width,
        )
    return bitmap


def _iterate_bitmap_records(file: InputFile) -> Iterator[tuple[list[tuple[int, str]], str]]:
    """Yield the numbered rows and the label of each bitmap in `file`, skipping a text header."""
    rows: list[tuple[int, str]] = []
    is_past_header = False
    for line_number, text in iterate_text_lines(file):
        line = text.strip()
        is_past_header = is_past_header or bool(re.fullmatch(r"[01]{4}\S*|\S*[01]{8}", line))
        if is_past_header and rows and len(line) <= 3:
            yield rows, line
            rows = []
        elif is_past_header:
            rows.append((line_number, line))
            if len(rows) > 256:
                break
    if rows:
        raise InputError(
            f"{file.path}, line {rows[-1][0]}: a bitmap has no label after it. "
            "The file is truncated. Replace it with an intact copy."
        )


def read_multi_bitmap_files(files: list[InputFile], context: LoadContext) -> Iterator[DatasetShard]:
    """Yield one shard for each of `files`, in which each bitmap is followed by its label."""
    for file in files:
        images: list[Images] = []
        labels = []
        for rows, label in _iterate_bitmap_records(file):
            height, width = images[0].shape if images else (len(rows), len(rows[-1][1]))
            context.resources.add_images(1, height * width, file.path)
            bitmap = _parse_bitmap_rows([row for _, row in rows], width)
            if bitmap is None:
                raise _create_row_error(file.path, rows, width)
            if len(rows) != height:
                raise InputError(
                    f"{file.path}, line {rows[0][0]}: this bitmap has {len(rows)} lines, "
                    f"but the first has {height}. Fix or remove it."
                )
            images.append(bitmap)
            labels.append(label)
        count_match = re.search(r"ntot = (\d{1,9})", "\n".join(file.first_lines))
        file.clear_head_cache()
        if not images or (count_match and int(count_match[1]) != len(images)):
            raise InputError(
                f"{file.path} contains {len(images):,} bitmaps, which does not match ntot in its "
                "header. Replace it with an intact copy, or correct ntot."
            )
        yield DatasetShard(file.path, infer_role(file.path), np.stack(images), labels)
