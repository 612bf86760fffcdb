"""Export a result as a link, as Python code, as a download or as a section of the report."""

from collections.abc import Callable, Mapping
from pathlib import PurePath
from urllib.parse import urlencode, urlsplit

import streamlit as st

from knncore._utils.imports import IMPORT_LOCK
from knncore.reports import document
from knncore.reports.markup import Content
from knncore.settings import Settings
from pages.components import browser
from pages.components.markup import escape_markdown
from pages.server import streamlit_adapter
from pages.state import browser_storage, url_codec
from pages.state.session_state import SessionState

# Without a MIME type, Safari appends .txt to the file name.
MIME_TYPES = {
    ".csv": "text/csv",
    ".html": "text/html",
    ".json": "application/json",
    ".png": "image/png",
    ".txt": "text/plain",
}
CLOUD_IFRAME_PATH = "/~/+"  # Community Cloud serves the app in an iframe under this path.
MAX_QR_LENGTH = 1200  # In characters. A denser code cannot be scanned from a screen.
MAX_REPORT_SECTIONS = 30


def _is_local_host(host: str) -> bool:
    """Return whether `host` is a loopback or unspecified address."""
    return host in ("localhost", "::1", "0.0.0.0") or host.startswith("127.")


def build_share_url(query: Mapping[str, str]) -> str:
    """Return this page's URL with `query`, using the LAN address if the server listens on it."""
    url_parts = urlsplit(
        (st.context.url or "http://localhost:8501").replace(CLOUD_IFRAME_PATH, "", 1)
    )
    bind_address = st.get_option("server.address")
    if (
        _is_local_host(url_parts.hostname or "")
        and bind_address
        and bind_address not in ("localhost", "127.0.0.1")
    ):
        host = streamlit_adapter.get_internal_ip() if bind_address == "0.0.0.0" else bind_address
        url_parts = url_parts._replace(netloc=f"{host}:{url_parts.port or 80}")
    return url_parts._replace(query=urlencode(query)).geturl()


def _encode_qr_code(link: str) -> str:
    """Return a QR code of `link` as a PNG data URL, or "" if it exceeds `MAX_QR_LENGTH`."""
    with IMPORT_LOCK:
        import segno

    if len(link) > MAX_QR_LENGTH:
        return ""
    return str(segno.make(link, error="l", micro=False).png_data_uri(scale=4, border=4))


def render_share_menu(session: SessionState, key: str) -> None:
    """Render the Share popover: the view's link, and warnings about state that it omits."""
    menu = st.popover("Share", icon=":material/link:", key=key, on_change="rerun")
    if not menu.open:
        return
    with menu:
        link = build_share_url(session.encode_query())
        st.markdown("This link opens exactly this view.")
        browser.mount_component(
            "share_link", f"{key}-link", {"link": link, "qrCodeUrl": _encode_qr_code(link)}
        )
        if _is_local_host(urlsplit(link).hostname or ""):
            st.info(
                "The address is localhost, so classmates cannot open it. For phones on your "
                "network, start the app with `knn-digits serve --host`. For everyone, deploy it "
                "to Streamlit Community Cloud."
            )
        uses_uploaded_image = session.page == "draw" and session.view["input"] != "canvas"
        uses_uploaded_predictions = (
            session.page == "check"
            and "diagnosis" in session.upload_store.results
            and not session.view["score"]
        )
        uses_uploaded_dataset = session.settings.dataset in (
            url_codec.USER_DATASET_NAME,
            *session.upload_store.datasets,
        )
        if uses_uploaded_dataset or uses_uploaded_image or uses_uploaded_predictions:
            st.warning("This view rests on your private upload, which the link does not carry.")
        if session.page == "draw" and session.user_samples:
            st.warning("The link does not carry your taught samples, so the answer may differ.")


def render_download_button(
    label: str, file_name: str, create_content: Callable[[], str | bytes]
) -> None:
    """Render a button that calls `create_content` on a click, and saves it as `file_name`."""
    mime_type, icon = MIME_TYPES[PurePath(file_name).suffix], ":material/download:"
    st.download_button(
        label, create_content, file_name, mime_type, on_click="ignore", icon=icon, key=file_name
    )


def render_export_controls(
    session: SessionState,
    title: str,
    settings: Settings,
    build_content: Callable[[], list[Content]],
    code: str,
    downloads: dict[str, tuple[str, Callable[[], str | bytes]]] | None = None,
) -> None:
    """Render "Add to report", the download buttons and "Show the code" below a result.

    `build_content` returns the body of the report section. `downloads` maps a button's label to a
    file name and a function that returns the file's content.
    """
    with st.container(horizontal=True, gap="xsmall"):
        is_add_clicked = st.button(
            "Add to report", icon=":material/note_add:", key=f"add_to_report.{title}"
        )
        for label, (file_name, create_content) in (downloads or {}).items():
            render_download_button(label, file_name, create_content)
    with st.expander("Show the code", icon=":material/code:"):
        st.code(code, "python", wrap_lines=True)
    if is_add_clicked and len(session.report_sections) >= MAX_REPORT_SECTIONS:
        st.toast(f"A report holds at most {MAX_REPORT_SECTIONS} results. Remove one first.")
    elif is_add_clicked:
        new_section = document.build_section(
            title,
            settings,
            *build_content(),
            code=code,
            link=build_share_url(session.encode_query()),
        )
        browser_storage.set_report_sections(
            session,
            [
                *(section for section in session.report_sections if section != new_section),
                new_section,
            ],
        )
        st.toast(
            "Added. Download it under Report, at the top of the page.", icon=":material/check:"
        )
        st.rerun()


def render_report_menu(session: SessionState) -> None:
    """Render the Report popover, to download the report or remove a section, if it has any."""
    sections, placeholder = session.report_sections, st.empty()
    if not sections:
        return
    with placeholder.popover(f"Report ({len(sections)})", key="report"):
        render_download_button(
            "Download the report", "knn-report.html", lambda: document.render_document(sections)
        )
        for index, section in enumerate(sections):
            remaining_sections = [other for other in sections if other is not section]
            label = f"Remove {index + 1}. {escape_markdown(section.title)}"
            st.button(
                label,
                type="tertiary",
                icon=":material/close:",
                on_click=browser_storage.set_report_sections,
                args=(session, remaining_sections),
            )
