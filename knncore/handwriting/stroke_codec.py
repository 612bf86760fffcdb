"""Encode a drawing as URL-safe text. Users store this format; docs/links.md specifies it."""

import base64
import binascii
from collections.abc import Iterator, Sequence

import numpy as np

from knncore._utils.types import Array
from knncore.errors import InputError

CANVAS_SIZE = (560, 360)  # width and height, in the units of a stored drawing
MAX_POINTS = 2000
SIMPLIFICATION_TOLERANCE = 0.8


def simplify_path(path: Array) -> Array:
    """Simplify `path` (n, 2) by the Ramer–Douglas–Peucker algorithm."""
    points, is_kept = path @ np.array([1, 1j]), np.zeros(len(path), bool)
    is_kept[[0, -1]] = True
    spans = [(0, len(points) - 1)]
    while spans:
        start, end = spans.pop()
        offset, chord = points[start:end] - points[start], points[end] - points[start]
        projection = (offset * chord.conjugate()).real / (abs(chord) ** 2 or 1)
        distances = np.abs(offset - projection.clip(0, 1) * chord)
        if distances.max(initial=0) > SIMPLIFICATION_TOLERANCE:
            is_kept[farthest := start + int(distances.argmax())] = True
            spans += [(start, farthest), (farthest, end)]
    return np.asarray(path[is_kept])


def _encode_varint(number: int) -> Iterator[int]:
    """Yield the bytes of `number` as a zigzag-encoded varint."""
    zigzag = 2 * number if number >= 0 else -2 * number - 1
    while zigzag > 127:
        yield zigzag & 127 | 128
        zigzag >>= 7
    yield zigzag


def _decode_varints(content: bytes) -> Iterator[int]:
    """Yield the integers in `content`, a sequence of zigzag-encoded varints."""
    zigzag = shift = 0
    for byte in content:
        zigzag |= (byte & 127) << shift
        shift = min(shift + 7, 21)
        if byte < 128:
            yield -(zigzag + 1) // 2 if zigzag & 1 else zigzag // 2
            zigzag = shift = 0


def _compute_checksum(content: bytes) -> bytes:
    """Return the CRC-16 of `content` as two big-endian bytes."""
    return binascii.crc_hqx(content, 0xFFFF).to_bytes(2, "big")


def encode_strokes(strokes: Sequence[Array]) -> str:
    """Simplify `strokes`, each (n, 2), and encode them as base64 deltas with a checksum."""
    paths = [simplify_path(np.rint(stroke).clip(0, CANVAS_SIZE).astype(int)) for stroke in strokes]
    if sum(map(len, paths)) > MAX_POINTS:
        raise InputError(
            f"The drawing has {sum(map(len, paths)):,} points, but the limit is {MAX_POINTS:,}. "
            "Undo a stroke, or clear the drawing."
        )
    records = ([len(path), *np.diff(path, axis=0, prepend=0).ravel().tolist()] for path in paths)
    content = bytes(
        byte for numbers in records for number in numbers for byte in _encode_varint(number)
    )
    return (
        base64.urlsafe_b64encode(content + _compute_checksum(content)).decode().rstrip("=")
        if paths
        else ""
    )


def decode_strokes(text: str) -> list[Array]:
    """Decode `text` from `encode_strokes` into arrays (n, 2).

    Raise `InputError` if it is invalid.
    """
    if not text:
        return []
    decode_error = InputError("drawing is cut off or corrupt.")
    try:
        content = base64.urlsafe_b64decode(text[: 10 * MAX_POINTS] + "==")
    except ValueError:
        raise decode_error from None
    if len(content) < 3 or _compute_checksum(content[:-2]) != content[-2:]:
        raise decode_error
    numbers, strokes = np.array(list(_decode_varints(content[:-2]))), []
    while len(numbers):
        end = 1 + 2 * numbers[0]
        if not 1 < end <= len(numbers):
            raise decode_error
        strokes.append(numbers[1:end].reshape(-1, 2).cumsum(axis=0).clip(0, CANVAS_SIZE))
        numbers = numbers[end:]
    return strokes
