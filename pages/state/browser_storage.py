"""Persist user samples, the report and the upload store's key in the browser's storage.

They therefore survive a reload, a suspended phone and a server restart.
"""

import json
import uuid
from contextlib import suppress
from dataclasses import astuple
from typing import Any
from urllib.parse import urlencode

from knncore.errors import InputError
from knncore.io.files import create_memory_file
from knncore.io.readers import user_samples
from knncore.reports.document import ReportSection
from pages.state import url_codec
from pages.state.session_state import SessionState


def set_user_samples(session: SessionState, samples: list[user_samples.UserSample]) -> None:
    """Set the session's user samples to `samples`, and queue a write to the browser's storage."""
    session.user_samples, session.pending_writes["samples"] = (
        samples,
        (uuid.uuid4().hex, user_samples.serialise_samples(samples)),
    )


def set_report_sections(session: SessionState, sections: list[ReportSection]) -> None:
    """Set the session's report to `sections`, and queue a write to the browser's storage."""
    session.report_sections = sections
    session.pending_writes["report"] = uuid.uuid4().hex, json.dumps(list(map(astuple, sections)))


def restore_session(session: SessionState, stored_values: dict[str, Any]) -> None:
    """Load the samples, report and upload key that browser_sync.js sent in `stored_values`."""
    session.pending_writes.clear()
    with suppress(InputError):
        session.user_samples = user_samples.parse_samples(
            create_memory_file("samples", str(stored_values.get("samples")).encode())
        )
    with suppress(ValueError, TypeError):
        session.report_sections = [
            ReportSection(str(title), str(html))
            for title, html in json.loads(stored_values.get("report") or "[]")
        ]
    if isinstance(key := stored_values.get("uploadKey"), str):
        session.upload_store_key = key
        session.upload_expired = session.upload_store.key != key


def build_component_data(session: SessionState) -> dict[str, Any]:
    """Return the input of browser_sync.js: the query to write, and the upload key to store."""
    store = session.upload_store
    return {
        "sessionId": session.instance_id,
        "page": session.page,
        "pages": [page for page in url_codec.VIEW_PARAMETERS if page != "home"],
        "query": urlencode(session.encode_query()),
        "uploadKey": store.key if store.datasets or store.uploads else None,
    }
