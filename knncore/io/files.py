"""Flatten directories, archives and uploads into a list of files, without writing to disk."""

import gzip
import io
import lzma
import os
import re
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import IO, Any, cast

from knncore._utils.progress import checkpoint
from knncore.errors import InputError
from knncore.io.encoding import ZIP_CODE_PAGES, detect_encoding, get_bom_encoding
from knncore.io.limits import ResourceTracker

READ_ERRORS = (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, RuntimeError)
GZIP_MAGIC = b"\x1f\x8b"
UNCOMPRESSED_SUFFIXES = (".txt", ".png", ".jpg", ".jpeg")  # too numerous to test for gzip
MAX_BLANK_LINES = 10**6
MAX_LINE_LENGTH = 2**21  # characters
ZIP_UTF8_FLAG = 0x800
IGNORED_PATH_PATTERN = re.compile(
    r"(^|/)(\.[^/]*|__MACOSX|Thumbs\.db|desktop\.ini)(/|$)", re.IGNORECASE
)


@dataclass(frozen=True)
class InputFile:
    """A lazily opened file on disk, in memory or in an archive."""

    path: str
    """The path relative to the dataset, with forward slashes."""
    size: int
    opener: Callable[[], IO[bytes]]

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def suffix(self) -> str:
        """The lower-case extension, ignoring a final ".gz"."""
        return os.path.splitext(self.name.lower().removesuffix(".gz"))[1]  # noqa: PTH122

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """Open a binary stream whose read errors are raised as `InputError`."""
        with translate_read_errors(self.path), self.opener() as stream:
            yield stream

    def read(self, max_bytes: int = -1) -> bytes:
        """Return the first `max_bytes` bytes, or the entire content by default."""
        with self.open() as stream:
            return stream.read(max_bytes)

    @cached_property
    def head(self) -> bytes:
        """The first 64 KiB, for format detection."""
        return self.read(2**16)

    @cached_property
    def encoding(self) -> str:
        """The encoding, detected from the entire file: GBK's 猫 alone is also UTF-8's è."""
        return get_bom_encoding(self.read(3)) or detect_encoding(self._iterate_line_blocks())

    def _iterate_line_blocks(self) -> Iterator[bytes]:
        """Yield the content in blocks of about 1 MiB that end at a line break."""
        with self.open() as stream:
            text = io.TextIOWrapper(stream, "latin-1")  # detects line breaks, preserves other bytes
            while block := text.read(2**20) + text.readline(MAX_LINE_LENGTH):
                checkpoint()
                yield block.encode("latin-1")

    def decode_text(self, content: bytes) -> str:
        """Decode `content`, which was read from this file. ASCII needs no `encoding` scan."""
        if content.isascii():
            return content.decode()
        with translate_read_errors(self.path):
            return content.decode(self.encoding)

    @cached_property
    def first_lines(self) -> list[str]:
        """The stripped, non-blank lines among the first 300 of `head`. Only ASCII is reliable."""
        text = self.head.decode(get_bom_encoding(self.head) or "utf-8", "replace")
        lines = text.splitlines()[:300]
        return [line.strip() for line in lines if line.strip()]

    def clear_head_cache(self) -> None:
        """Release the cached `head` and `first_lines`."""
        for name in ("head", "first_lines"):
            vars(self).pop(name, None)

    def read_into_buffer(self, resources: ResourceTracker) -> IO[bytes]:
        """Copy the content into a seekable in-memory stream, and charge it to `resources`."""
        content = io.BytesIO()
        with self.open() as stream:
            while block := stream.read(2**22):
                resources.reserve_memory(len(block))
                content.write(block)
        content.seek(0)
        return content


@contextmanager
def translate_read_errors(name: str) -> Iterator[None]:
    """Convert I/O, decompression and decoding errors into an `InputError` about the file `name`."""
    try:
        yield
    except InputError:
        raise
    except UnicodeDecodeError:
        raise InputError(
            f"{name} is not valid UTF-8, UTF-16 or GBK text. Save it again as UTF-8."
        ) from None
    except (*READ_ERRORS, ValueError, OverflowError) as error:
        cause = getattr(error, "strerror", None) or str(error)[:100]
        raise InputError(
            f"{name} cannot be read ({cause}). If it is truncated, corrupt or locked, "
            "replace it with an intact copy."
        ) from None


def create_memory_file(name: str, content: bytes) -> InputFile:
    """Wrap `content` as an `InputFile` with the path `name`."""
    return InputFile(name.replace("\\", "/"), len(content), partial(io.BytesIO, content))


def create_disk_file(path: Path, name: str) -> InputFile:
    """Wrap the file at `path` as an `InputFile` that messages call `name`."""
    with translate_read_errors(name):
        return InputFile(name, path.stat().st_size, lambda: path.open("rb"))


def iterate_directory_files(directory: Path) -> Iterator[InputFile]:
    """Yield the files under `directory` recursively, following symbolic links but not cycles."""
    visited_paths = set()
    for parent, subdirectories, filenames in os.walk(directory, followlinks=True):
        visited_paths.add(os.path.realpath(parent))
        subdirectories[:] = [
            name
            for name in subdirectories
            if not IGNORED_PATH_PATTERN.search(name)
            and os.path.realpath(Path(parent, name)) not in visited_paths
        ]
        prefix = Path(directory.resolve().name, Path(parent).relative_to(directory)).as_posix()
        paths = (Path(parent, name) for name in filenames)
        yield from (
            create_disk_file(path, f"{prefix}/{path.name}") for path in paths if path.is_file()
        )


def expand_archives(
    files: Iterable[InputFile], resources: ResourceTracker, stack: ExitStack, depth: int = 0
) -> list[InputFile]:
    """Return `files` with zips replaced by their members, and gzip files decompressed on read.

    Omit paths that match `IGNORED_PATH_PATTERN`, and charge the rest to `resources`.
    Zips are expanded to a `depth` of 2, and stay open until `stack` is closed.
    """
    expanded_files = []
    for file in files:
        if IGNORED_PATH_PATTERN.search(file.path):
            continue
        resources.add_usage("files", 1, file.path)
        if depth or file.suffix != ".zip":
            resources.add_usage("unpacked_bytes", file.size, file.path)
        if file.suffix == ".zip" and depth < 2:
            # Seeking in a compressed stream restarts decompression, so a nested zip is buffered.
            resources.reserve_memory(depth * file.size)
            archive = create_memory_file(file.path, file.read()) if depth else file
            expanded_files += expand_archives(
                list_zip_members(archive, resources, stack), resources, stack, depth + 1
            )
        elif _is_gzipped(file):
            expanded_files.append(
                InputFile(file.path, file.size, _GzipOpener(file, resources, stack).open)
            )
        else:
            expanded_files.append(file)
    return expanded_files


def _is_gzipped(file: InputFile) -> bool:
    """Return whether `file` starts with the gzip magic number.

    The suffix is unreliable: browsers decompress a .gz without renaming it, and users remove it.
    Files with `UNCOMPRESSED_SUFFIXES` are not read, and give False.
    """
    if file.name.lower().endswith(UNCOMPRESSED_SUFFIXES):
        return False
    return file.read(2) == GZIP_MAGIC


def list_zip_members(
    file: InputFile, resources: ResourceTracker, stack: ExitStack
) -> list[InputFile]:
    """Return the files in the zip archive `file`, which stays open until `stack` is closed."""
    with translate_read_errors(file.path):
        stream = stack.enter_context(file.opener())
        # Parsing the central directory takes memory too. The end record gives its size.
        stream.seek(max(file.size - 2**16 - 22, 0))
        directory_bytes = int.from_bytes(stream.read().rpartition(b"PK\x05\x06")[2][8:12], "little")
        if directory_bytes < file.size:
            resources.check_limit("files", directory_bytes // 300, file.path)
        archive = stack.enter_context(zipfile.ZipFile(stream))
        if encoding := _detect_name_encoding(archive):
            archive = stack.enter_context(zipfile.ZipFile(stream, metadata_encoding=encoding))
    names = archive.namelist()
    normalised_paths = (re.sub(r"(^|/)\.\.?(?=/)", "", name.replace("\\", "/")) for name in names)
    members = zip(archive.infolist(), normalised_paths, strict=True)
    return [
        InputFile(
            f"{file.path}/{path.lstrip('/')}", member.file_size, partial(archive.open, member)
        )
        for member, path in members
        if not path.endswith("/")
    ]


def _detect_name_encoding(archive: zipfile.ZipFile) -> str | None:
    """Return the encoding of `archive`'s names without the UTF-8 flag, or None for cp437."""
    raw_names = [
        member.orig_filename.encode("cp437")
        for member in archive.infolist()
        if not (member.flag_bits & ZIP_UTF8_FLAG or member.orig_filename.isascii())
    ]
    with suppress(UnicodeDecodeError):
        return detect_encoding([b"\n".join(raw_names)], ZIP_CODE_PAGES) if raw_names else None
    return None


@dataclass
class _GzipOpener:
    """Opens a gzip file. It declares no size, so each byte is counted when it is first read."""

    file: InputFile
    resources: ResourceTracker
    stack: ExitStack
    counted_bytes: int = 0

    def open(self) -> IO[bytes]:
        """Open a decompressing stream that counts the bytes that it reads."""
        stream = gzip.GzipFile(fileobj=self.stack.enter_context(self.file.opener()))
        return cast(IO[bytes], io.BufferedReader(_CountingStream(stream, self.count_bytes)))

    def count_bytes(self, offset: int) -> None:
        """Charge the decompressed bytes up to `offset` that have not been counted yet."""
        new_bytes = max(offset - self.counted_bytes, 0)
        self.counted_bytes += new_bytes
        self.resources.add_usage("unpacked_bytes", new_bytes, self.file.path)


class _CountingStream(io.RawIOBase):
    """A stream wrapper that calls `on_read` with the offset after each read."""

    def __init__(self, stream: gzip.GzipFile, on_read: Callable[[int], None]) -> None:
        self.stream, self.on_read = stream, on_read

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        byte_count = self.stream.readinto(memoryview(buffer)[: 2**20])
        self.on_read(self.stream.tell())
        return byte_count


def iterate_text_lines(file: InputFile) -> Iterator[tuple[int, str]]:
    """Yield the line number and right-stripped text of each non-blank line of `file`."""
    bom_encoding = get_bom_encoding(file.read(3))
    with file.open() as stream:
        text = io.TextIOWrapper(stream, bom_encoding or "latin-1")
        blank_count = 0
        for line_number, line in enumerate(iter(partial(text.readline, MAX_LINE_LENGTH), ""), 1):
            if line_number % 1024 == 0:
                checkpoint()
            if len(line) == MAX_LINE_LENGTH:
                raise InputError(
                    f"{file.path}, line {line_number}: the line is longer than "
                    f"{MAX_LINE_LENGTH:,} characters. Put each image on a separate line."
                )
            if not (bom_encoding or line.isascii()):
                line = file.decode_text(line.encode("latin-1"))
            if not line.isspace():
                yield line_number, line.rstrip()
            elif (blank_count := blank_count + 1) > MAX_BLANK_LINES:
                raise InputError(
                    f"{file.path} has over {MAX_BLANK_LINES:,} blank lines. Remove them."
                )
