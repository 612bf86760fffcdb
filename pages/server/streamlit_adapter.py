"""Every use of Streamlit's and Starlette's internals. Check this module when upgrading either."""

from collections.abc import Callable, Sequence
from typing import IO, Any

import streamlit as st
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import UploadFile
from streamlit import net_util, runtime
from streamlit.delta_generator import DeltaGenerator
from streamlit.runtime.scriptrunner import get_script_run_ctx
from streamlit.typing import UploadedFile

type Container = DeltaGenerator
"""The return type of `st.container` and `st.empty`, which has no public name."""


def is_server_running() -> bool:
    """Return False without a runtime, and under `AppTest`, whose runtime is a mock."""
    return runtime.exists() and type(runtime.get_instance()) is runtime.Runtime


def get_internal_ip() -> str | None:
    """Return this host's address on the local network."""
    return net_util.get_internal_ip()


def get_session_id() -> str:
    """Return the id of the session whose script this thread runs, or "" in any other thread."""
    context = get_script_run_ctx()
    return context.session_id if context else ""


def is_session_active(session_id: str) -> bool:
    """Return whether a browser is connected to the session."""
    return runtime.get_instance().is_active_session(session_id)


def close_session(session_id: str) -> None:
    """Schedule the session's shutdown on the server's event loop. Safe in any thread."""
    server: Any = runtime.get_instance()
    server.stopped.get_loop().call_soon_threadsafe(server.close_session, session_id)


def raise_if_interrupted() -> None:
    """Raise Streamlit's control exception if a rerun or a stop of this script is pending.

    Streamlit checks for one only when a script sends an element or accesses `st.session_state`.
    """
    st.session_state.get("interruption check")


def intercept_uploads(read_content: Callable[[IO[bytes]], bytes]) -> None:
    """Make Streamlit hold `read_content(file)` for each upload, in place of the file's bytes."""

    async def read_upload(upload: UploadFile, _size: int = -1) -> bytes:
        return await run_in_threadpool(read_content, upload.file)

    UploadFile.read = read_upload  # type: ignore[method-assign, assignment]


def get_upload_contents(files: Sequence[UploadedFile]) -> dict[str, bytes]:
    """Return the object that Streamlit holds for each of `files`, by file id, without a copy."""
    context: Any = get_script_run_ctx()
    file_ids = [file.file_id for file in files]
    records = context.uploaded_file_mgr.get_files(context.session_id, file_ids)
    return {record.file_id: record.data for record in records}


def remove_upload(file_id: str) -> None:
    """Remove a file of this session from Streamlit's uploaded-file manager."""
    context: Any = get_script_run_ctx()
    context.uploaded_file_mgr.remove_file(context.session_id, file_id)
