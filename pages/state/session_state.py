"""One session's settings and view parameters, synchronised with the URL.

`SessionState` is the source of truth. Widgets display it and change it through callbacks, so a run
has the complete view, and its link, before it renders anything. A callback may hold a
`SessionState`, so that holds only the key of its uploads, never a `Dataset`.
"""

import uuid
from dataclasses import dataclass, field
from typing import Any

import streamlit as st

from knncore.io.readers.user_samples import UserSample
from knncore.reports.document import ReportSection
from knncore.settings import Settings
from pages.server import streamlit_adapter, upload_store
from pages.state import url_codec

DATASET_DEPENDENT_PARAMETERS = ("label", "answer", "page", "open", "picked", "example", "values")


@dataclass
class SessionState:
    """The state of one Streamlit session: settings, each page's view, and the user's data."""

    settings: Settings = field(default_factory=Settings)
    page: str = ""
    views: dict[str, dict[str, Any]] = field(default_factory=dict)
    user_samples: list[UserSample] = field(default_factory=list)
    report_sections: list[ReportSection] = field(default_factory=list)
    pending_writes: dict[str, tuple[str, str]] = field(default_factory=dict)
    """The version and the text of each value to write to the browser's storage, by name."""
    upload_store_key: str | None = None
    upload_expired: bool = False
    class_names: list[str] = field(default_factory=list)
    """The class names of the current dataset, whose order determines the class colours."""
    link_errors: list[str] = field(default_factory=list)
    """The errors from decoding the link, until the view or the page changes."""
    browser_query: dict[str, str] = field(default_factory=dict)
    """The query parameters that Streamlit's frontend holds."""
    instance_id: str = field(default_factory=lambda: uuid.uuid4().hex[:8])
    link_load_count: int = 0
    is_dirty: bool = False
    pending_page: str | None = None

    @property
    def view(self) -> dict[str, Any]:
        return self.get_view(self.page)

    def get_view(self, page: str) -> dict[str, Any]:
        """Return the mutable view parameters of `page`, which start at their defaults."""
        return self.views.setdefault(page, url_codec.create_default_view(page))

    def encode_query(self) -> dict[str, str]:
        """Return the query parameters of the link to the current page and view."""
        return url_codec.encode_query(self.page, self.settings, self.view)

    @property
    def uses_best_recogniser(self) -> bool:
        """Whether the Draw page uses the "best" preset in place of the sidebar's settings.

        The "auto" mode does not for an uploaded dataset, whose images need not be digits.
        """
        if self.page != "draw":
            return False
        recogniser_mode = self.view["reader"]
        return recogniser_mode == "best" or (
            recogniser_mode == "auto" and self.settings.dataset != url_codec.USER_DATASET_NAME
        )

    @property
    def effective_settings(self) -> Settings:
        """The settings that the current page's predictions use."""
        return Settings.preset("best") if self.uses_best_recogniser else self.settings

    @property
    def upload_store(self) -> upload_store.UploadStore:
        """This session's upload store. An expired one is replaced by an empty one."""
        store = upload_store.get_or_create_store(
            self.upload_store_key, streamlit_adapter.get_session_id()
        )
        self.upload_store_key = store.key
        return store

    def update_view(self, **values: Any) -> None:
        """Set the current page's view parameters to `values`, and mark the URL as outdated."""
        self.view.update(values)
        self.is_dirty = True

    def set_settings(self, settings: Settings) -> None:
        """Store `settings`, and reset the state that depends on the previous settings."""
        previous_settings = self.settings
        if (
            settings.dataset != previous_settings.dataset
            and settings.classes == previous_settings.classes
        ):
            settings = settings.but(classes="all")
        if any(
            getattr(settings, name) != getattr(previous_settings, name)
            for name in ("dataset", "classes", "split", "on")
        ):
            self.reset_dataset_dependent_parameters()
        if self.page == "draw":
            self.view["reader"] = "sidebar"
        self.settings, self.is_dirty = settings, True

    def update_settings(self, **options: Any) -> None:
        """Replace the settings with the effective settings, overridden by `options`."""
        self.set_settings(self.effective_settings.but(**options))

    def request_navigation(self, page: str, **view: Any) -> None:
        """Make the next run switch to `page`, with the view parameters in `view`."""
        self.get_view(page).update(view)
        self.pending_page = page

    def reset_dataset_dependent_parameters(self) -> None:
        """Reset the filters and selected rows of each view, which are invalid for other samples."""
        for page, view in self.views.items():
            defaults = url_codec.create_default_view(page)
            view.update(
                {
                    name: defaults[name]
                    for name in DATASET_DEPENDENT_PARAMETERS
                    if name in view and page != "learn"
                }
            )

    def sync_with_url(self, page: str) -> None:
        """Load the URL's query if a link or Back has changed it, and write the view to the URL."""
        query = st.query_params.to_dict()
        is_first_run, is_new_page = not self.page, page != self.page
        if self.is_dirty or is_new_page:
            self.link_errors = []
        self.page = page
        # A quick second click still carries the query from before the first click.
        is_known_query = query == self.encode_query() or (
            query == self.browser_query and not is_new_page
        )
        if query and not is_known_query and not self.is_dirty:
            target_page = url_codec.resolve_target_page(page, query)
            self.settings, self.views[target_page], self.link_errors = url_codec.decode_query(
                target_page, query
            )
            self.link_load_count += 1
            self.pending_page = target_page if target_page != page else None
        # Until browser_sync.js runs, each write would add an entry to the browser's history.
        if is_first_run or not (self.is_dirty or is_new_page):
            self.browser_query = query
        elif not self.pending_page and query != (new_query := self.encode_query()):
            self.browser_query = new_query
            st.query_params.from_dict(new_query)
        self.is_dirty = False


def get_session_state() -> SessionState:
    """Return this session's state. Only the shell calls this, and it passes the result on."""
    # After a module reload, the stored object is an instance of the old class. The new one is then
    # restored from the URL.
    if not isinstance(st.session_state.get("session"), SessionState):
        st.session_state["session"] = SessionState()
    session: SessionState = st.session_state["session"]
    return session
