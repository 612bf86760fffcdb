"""Store uploaded files on disk, deduplicated by digest. Streamlit would keep them in memory."""

import hashlib
import os
import shutil
import tempfile
import threading
import uuid
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import IO

from streamlit.typing import UploadedFile

from knncore.errors import InputError
from knncore.io.files import InputFile, create_disk_file
from pages.server import streamlit_adapter

MAX_DISK_BYTES = 1500 * 10**6  # The total for all sessions.


class StoredContent:
    """A temporary file, which is deleted when this object is garbage-collected."""

    def __init__(self, digest: str, size: int) -> None:
        self.digest, self.size = digest, size
        self.path = Path(_get_temporary_directory().name, uuid.uuid4().hex)
        weakref.finalize(self, self.path.unlink, missing_ok=True)


class _ContentHandle(bytes):
    """Empty bytes that Streamlit holds in place of an upload's content."""

    stored_content: StoredContent | None = None
    """None if the storage was full, or the upload has been released."""


@dataclass(frozen=True)
class Upload:
    """An uploaded file: its name in the browser, and its content on disk."""

    name: str
    content: StoredContent

    @property
    def key(self) -> tuple[str, str]:
        return self.name, self.content.digest

    @property
    def file(self) -> InputFile:
        return create_disk_file(self.content.path, self.name.replace("\\", "/"))


_contents_by_digest: weakref.WeakValueDictionary[str, StoredContent] = weakref.WeakValueDictionary()
_lock = threading.Lock()


@cache
def _get_temporary_directory() -> tempfile.TemporaryDirectory[str]:
    """Return the directory for this process's uploads, which the first call creates."""
    return tempfile.TemporaryDirectory(prefix="knn-digits-")


def store_content(content: IO[bytes]) -> StoredContent | None:
    """Copy `content` to disk, or reuse an identical copy. Return None if storage is full."""
    content.seek(0)
    digest = hashlib.file_digest(content, "sha256").hexdigest()  # type: ignore[call-overload]
    size = content.seek(0, os.SEEK_END)
    with _lock:
        if existing_content := _contents_by_digest.get(digest):
            return existing_content
        if (
            size > 2**20
            and size + sum(entry.size for entry in _contents_by_digest.values()) > MAX_DISK_BYTES
        ):
            return None
        content.seek(0)
        try:
            stored_content = StoredContent(digest, size)
            with stored_content.path.open("wb") as file:
                shutil.copyfileobj(content, file)
        except OSError:  # The disk is full.
            return None
        _contents_by_digest[digest] = stored_content
        return stored_content


def enable_disk_spooling() -> None:
    """Make Streamlit hold a `_ContentHandle` for each upload, in place of its bytes.

    Otherwise it reads the entire file into memory before a page can reject it.
    """

    def create_handle(content: IO[bytes]) -> _ContentHandle:
        handle = _ContentHandle()
        handle.stored_content = store_content(content)
        return handle

    streamlit_adapter.intercept_uploads(create_handle)


def accept_uploads(files: Sequence[UploadedFile], max_bytes: int) -> list[Upload]:
    """Return an upload widget's `files` as `Upload`s.

    Release them and raise `InputError` if they exceed `max_bytes` in total, or storage is full.
    """
    contents = streamlit_adapter.get_upload_contents(files)
    stored_contents = []
    for file in files:
        content = contents.get(file.file_id)
        stored_contents.append(
            content.stored_content if isinstance(content, _ContentHandle) else store_content(file)
        )
    total_bytes = sum(stored_content.size for stored_content in stored_contents if stored_content)
    if total_bytes > max_bytes or None in stored_contents:
        release_uploads(files)
        if total_bytes > max_bytes:
            raise InputError(
                f"The uploaded files exceed the limit of {max_bytes // 10**6} MB in total. "
                "Upload fewer or smaller files."
            )
        raise InputError(
            "The server's storage for uploads is full. Try again in a few minutes, or run the "
            "app on your own computer."
        )
    return [
        Upload(file.name, stored_content)
        for file, stored_content in zip(files, stored_contents, strict=True)
        if stored_content
    ]


def release_uploads(files: Sequence[UploadedFile]) -> None:
    """Free `files`, which Streamlit would retain even after their widget is removed."""
    for file_id, content in streamlit_adapter.get_upload_contents(files).items():
        streamlit_adapter.remove_upload(file_id)
        if isinstance(content, _ContentHandle):
            content.stored_content = None
