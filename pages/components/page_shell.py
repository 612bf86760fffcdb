"""The frame of every page: navigation, routing, the header and error display."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from xml.etree.ElementTree import Element

import streamlit as st

from knncore.errors import InputError
from knncore.reports.markup import Content, build_tag
from knncore.settings import MAX_K
from pages.components import browser, digit_markup, sharing
from pages.components.markup import escape_markdown
from pages.server.jobs import JobFailedError
from pages.state import browser_storage, session_state, url_codec
from pages.state.session_state import SessionState

PAGE_TITLES = {
    "home": "Home",
    "learn": "Learn",
    "draw": "Draw",
    "explore": "Explore",
    "sweep": "Sweep",
    "mistakes": "Mistakes",
    "compare": "Compare",
    "check": "Check",
    "your_data": "Your data",
}
UPLOAD_EXPIRED_MESSAGE = (
    "Your upload has expired: it is kept for 12 minutes after you leave. Upload it again."
)
logger = logging.getLogger(__name__)


def _get_script_path(page_name: str) -> Path:
    """Return the path of the script of `page_name`."""
    return Path(__file__).parents[1] / f"{page_name}.py"


def create_page(page_name: str) -> st.Page:
    """Return the `st.Page` for `page_name`, a key of `PAGE_TITLES`."""
    is_default = page_name == "home"
    # The default page is served at "/", regardless of `url_path`.
    url_path = "start" if is_default else page_name
    return st.Page(
        _get_script_path(page_name),
        title=PAGE_TITLES[page_name],
        url_path=url_path,
        default=is_default,
    )


def render_navigation() -> st.Page:
    """Render the navigation bar, and return the page that the URL selects."""
    st.session_state["has_navigation"] = True
    hidden_home_page = st.Page(_get_script_path("home"), visibility="hidden")
    return st.navigation([*map(create_page, PAGE_TITLES), hidden_home_page], position="top")


def route_request(session: SessionState, page_name: str) -> None:
    """Synchronise `session` with the URL of `page_name`, and switch to any pending page."""
    if not session.pending_page:
        session.sync_with_url(page_name)
    if target_page := session.pending_page:
        session.pending_page, session.page, session.is_dirty = (
            None,
            session.page or target_page,
            True,
        )
        st.switch_page(create_page(target_page))


def ensure_navigation() -> None:
    """Register the pages and rerun, if this run has skipped app.py.

    A deep link to a cold server skips app.py until something has called `st.navigation`.
    """
    if not st.session_state.pop("has_navigation", False):
        render_navigation()
        st.rerun()


def build_page_link(
    page_name: str, css_class: str, *content: Content, action: str = "", **attributes: object
) -> Element:
    """Return an anchor to `page_name`. An unmodified click sends `action` and does not reload."""
    return build_tag(
        f"a.{css_class}",
        *content,
        href="./" if page_name == "home" else page_name,
        data_action=action or page_name,
        **attributes,
    )


def _handle_header_action(session: SessionState, action: str) -> None:
    """Open the page that `action` names, or set k to `action` if it is a valid number."""
    if action in PAGE_TITLES:
        session.request_navigation(action)
    elif action.isdecimal() and 1 <= int(action) <= MAX_K:
        session.update_settings(k=int(action))


def _build_settings_summary(session: SessionState) -> Element:
    """Return the k stepper and a one-line description of the effective settings."""
    settings, k = session.effective_settings, session.effective_settings.k
    dataset_label = (
        "MNIST and regional forms"
        if session.uses_best_recogniser
        else url_codec.DATASET_OPTION.choices[settings.dataset]
    )
    stepper = build_tag(
        "span.stepper",
        digit_markup.build_pill_button("−", str(k - 1), aria_label="Lower k"),
        build_tag("strong", f"k = {k}"),
        digit_markup.build_pill_button("+", str(k + 1), aria_label="Raise k"),
    )
    other_settings = settings.describe().partition(" · ")[2]
    return build_tag(
        "div.settings", stepper, " ", build_tag("span", f"{dataset_label} · {other_settings}")
    )


def _mount_browser_storage(session: SessionState) -> None:
    """Synchronise the browser's storage and URL with `session`, and load the style sheet."""
    component_data = browser_storage.build_component_data(session)
    with st.container(key="browser-sync"):
        # Use the return value: a new session has no callbacks until its first run has ended.
        stored_values = browser.mount_component(
            "browser_sync",
            "browser-sync-component",
            component_data,
            css=browser.read_asset("style.css"),
        )
        if isinstance(stored_values, dict):
            browser_storage.restore_session(session, stored_values)
        if session.pending_writes:
            browser.mount_component("storage_writer", "storage-writer", session.pending_writes)


def start_page(title: str, description: str, *, show_settings: bool = True) -> SessionState:
    """Register the navigation, render the header, and return the session's state."""
    ensure_navigation()
    session = session_state.get_session_state()
    render_header(session, title, description, show_settings=show_settings)
    return session


def render_header(
    session: SessionState, title: str, description: str, *, show_settings: bool = True
) -> None:
    """Render the title, menus, page tabs, `description`, settings summary and link errors."""
    st.set_page_config(page_title=f"{PAGE_TITLES[session.page]} · KNN Digits Lab")
    _mount_browser_storage(session)
    with st.container(horizontal=True, vertical_alignment="center", wrap=False, gap="xsmall"):
        st.title(title, anchor=False)
        sharing.render_report_menu(session)
        sharing.render_share_menu(session, "share")
    page_links = (
        build_page_link(
            page_name,
            "tab",
            page_title,
            aria_current="page" if page_name == session.page else "false",
        )
        for page_name, page_title in PAGE_TITLES.items()
    )
    browser.render_markup(
        "heading",
        build_tag("nav.page-nav", *page_links, aria_label="Pages"),
        build_tag("p", description) if description else None,
        _build_settings_summary(session) if show_settings else None,
        on_select=partial(_handle_header_action, session),
    )
    notice = st.empty()
    if session.link_errors:
        error_list = "\n".join(
            f"- {escape_markdown(message)}" for message in session.link_errors[:12]
        )
        notice.warning(f"Part of this link could not be used. The rest is shown.\n{error_list}")


@contextmanager
def display_errors() -> Iterator[None]:
    """Catch an exception in the `with` block, and render a message in place of its traceback."""
    try:
        yield
    except Exception as error:
        if isinstance(error, InputError):
            st.error(escape_markdown(error.message))
            if error.remedy_code:
                st.code(error.remedy_code, "python", wrap_lines=True)
        else:
            logger.exception("A page failed")
            st.error("An unexpected error occurred. The server's log has the details.")
        if isinstance(error, JobFailedError) or not isinstance(error, InputError):
            st.button("Try again", icon=":material/refresh:", key="retry")


def run_as_fragment(render_page: Callable[[SessionState], None]) -> None:
    """Run `render_page` as a fragment, because the browser is slow to render the sidebar again.

    The app reruns in full only if the effective settings or the page change.
    """
    ensure_navigation()
    sidebar_settings = session_state.get_session_state().effective_settings

    @st.fragment
    def run_fragment() -> None:
        session = session_state.get_session_state()
        if (
            session.effective_settings != sidebar_settings
            or session.pending_page
            or not session.page
        ):
            st.rerun()
        session.sync_with_url(session.page)
        with display_errors():
            render_page(session)

    run_fragment()
