"""Mount the JavaScript components in assets/, and receive their messages."""

import json
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import streamlit as st

from knncore.reports.markup import Content, build_tag, render_html

type MessageHandler = Callable[[Any], None]


@cache
def read_asset(file_name: str) -> str:
    """Return the text of assets/`file_name`."""
    return (Path(__file__).parent / "assets" / file_name).read_text(encoding="utf-8")


def mount_component(
    name: str, key: str, data: object, on_message: MessageHandler | None = None, css: str = ""
) -> Any:
    """Run assets/`name`.js with the JSON-serialisable `data`, and load the style sheet `css`.

    Return the message that the component sent for this run, or None. A message is also passed to
    `on_message`, before the run.
    """

    def forward_message() -> None:
        if on_message and (message := st.session_state[key].get("message")) is not None:
            on_message(message)

    component = st.components.v2.component(
        f"knn_{name}", js=read_asset(f"{name}.js"), css=css or None, isolate_styles=False
    )
    # Send a JSON string, because Streamlit imports pandas to try each list as a table.
    return component(
        key=key, data={"json": json.dumps(data)}, on_message_change=forward_message
    ).get("message")


def render_markup(
    key: str,
    *content: Content,
    on_select: Callable[[str], None] | None = None,
    on_pointer: MessageHandler | None = None,
    scroll_trigger: object = None,
) -> None:
    """Render `content`, and scroll it into view whenever `scroll_trigger` changes.

    A click on an element with `data-action` calls `on_select` with that attribute; a slider appends
    a space and its value. Pointer input on an element with `data-surface` calls `on_pointer` with a
    dict of `x`, `y` and `press`.
    """

    def dispatch_message(message: dict[str, Any]) -> None:
        st.session_state[f"{key}.acknowledged_id"] = message.get("id")
        if on_select and "action" in message:
            on_select(str(message["action"]))
        elif on_pointer and "x" in message:
            on_pointer(message)

    acknowledged_id = st.session_state.get(f"{key}.acknowledged_id")
    data = {
        "html": render_html(build_tag("div.markup", *content)),
        "scrollTrigger": repr(scroll_trigger),
        "acknowledgedId": acknowledged_id,
    }
    mount_component("markup_view", key, data, dispatch_message)
