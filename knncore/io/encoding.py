"""Detect the character encoding of text files and of zip member names."""

import codecs
from collections.abc import Iterable

from knncore._utils.imports import IMPORT_LOCK

BOM_ENCODINGS = {
    codecs.BOM_UTF8: "utf-8-sig",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
# With cp932, cp1252 or all code pages as candidates, short GBK labels are decoded incorrectly.
TEXT_CODE_PAGES = ("gb18030",)  # a superset of GBK
ZIP_CODE_PAGES = (*TEXT_CODE_PAGES, "cp850", "cp866")


def get_bom_encoding(content: bytes) -> str | None:
    """Return the encoding that a byte-order mark at the start of `content` declares."""
    return BOM_ENCODINGS.get(content[:3]) or BOM_ENCODINGS.get(content[:2])


def detect_encoding(blocks: Iterable[bytes], code_pages: tuple[str, ...] = TEXT_CODE_PAGES) -> str:
    """Return "utf-8" if all `blocks` are valid UTF-8, and otherwise the best of `code_pages`.

    Each block must end at a character boundary. Raise `UnicodeDecodeError` if no code page fits.
    """
    try:
        for block in blocks:
            block.decode()
    except UnicodeDecodeError as error:
        with IMPORT_LOCK:
            from charset_normalizer import from_bytes

        # The default threshold rejects a list of repeated Chinese labels as noise.
        if match := from_bytes(error.object, cp_isolation=list(code_pages), threshold=1).best():
            return match.encoding
        raise
    return "utf-8"
