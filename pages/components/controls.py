"""Widgets that are bound to a setting, a view parameter or an upload."""

import secrets
from collections.abc import Callable, Mapping
from typing import Any

import streamlit as st

from knncore._utils.options import Option
from knncore.datasets.dataset import Dataset
from knncore.errors import InputError
from pages.server import upload_files
from pages.server.upload_files import Upload
from pages.server.upload_store import UploadStore
from pages.state import url_codec
from pages.state.session_state import SessionState
from pages.state.url_codec import View

DEFAULT_PARAMETERS = dict.fromkeys(("pills", "segmented_control", "pager"), "default")
"""The keyword that takes a widget's default, by widget type, where it is not `value`."""


def _is_same_value(widget_value: Any, value: Any) -> bool:
    """Return whether the values are equal. Lists compare as sets: pills keep click order."""
    if isinstance(widget_value, list) and isinstance(value, list):
        return set(widget_value) == set(value)
    return bool(widget_value == value)


def bind_widget(
    name: str, value: Any, on_change: Callable[[Any], None], widget_type: str = ""
) -> dict[str, Any]:
    """Return the arguments that make a widget show `value` and pass a change to `on_change`.

    Never assign to a widget's key in `st.session_state`. An unmounted widget (in a closed popover,
    or with its script still loading) misses the assignment, and later reports its default or its
    previous value as a user's change. So `value` is passed as the default, and a widget whose
    state differs from `value` is replaced by one with a new key. A user's own change keeps the
    key, and so the focus. The suffix is random because the browser's state outlives a session.
    """
    state = st.session_state
    bindings: dict[str, tuple[str, Any]] = state.setdefault("widget_bindings", {})
    key, _ = bindings.get(name, ("", None))
    if not key or key not in state or not _is_same_value(state[key], value):
        key = f"{name}#{secrets.token_hex(4)}"
    bindings[name] = key, value

    def apply_change() -> None:
        # A quick second click still carries the states of widgets that the first one replaced or
        # removed. Streamlit has discarded their previous values, and reports them as changed.
        current_key, last_value = bindings[name]
        new_value = st.session_state.get(key, last_value)
        if key == current_key and not _is_same_value(new_value, last_value):
            bindings[name] = key, new_value
            on_change(new_value)

    return {
        "key": key,
        "on_change": apply_change,
        DEFAULT_PARAMETERS.get(widget_type, "value"): value,
    }


def bind_to_view(
    session: SessionState, name: str, widget_type: str, value: Any = None, **resets: Any
) -> dict[str, Any]:
    """Return the arguments that bind a widget to the view parameter `name`.

    `value`, unless None, is shown in place of the parameter's value. A change also sets the view
    parameters in `resets`.
    """
    current_value = session.view[name] if value is None else value
    key = f"{session.page}.{name}.{widget_type}"
    return bind_widget(
        key,
        current_value,
        lambda new_value: session.update_view(**{name: new_value}, **resets),
        widget_type,
    )


def bind_to_state(name: str, default: Any, widget_type: str = "") -> dict[str, Any]:
    """Bind a widget to `st.session_state[name]`. Deleting that entry resets it to `default`."""
    value = st.session_state.get(name, default)
    return bind_widget(
        name, value, lambda new_value: st.session_state.update({name: new_value}), widget_type
    )


def get_choice_labels(page: str, name: str) -> dict[str, str]:
    """Return the non-empty labels of the view parameter `name` of `page`, by value."""
    labels = url_codec.VIEW_PARAMETERS[page][name].option.choices
    return {value: label for value, label in labels.items() if label}


def render_single_select(
    session: SessionState,
    name: str,
    label: str,
    choice_labels: Mapping[str, str] | None = None,
    **resets: Any,
) -> str:
    """Render one button per choice of the view parameter `name`, and return the selected value.

    `choice_labels` replaces the parameter's own choices. A change also sets `resets`.
    """
    choices = choice_labels or get_choice_labels(session.page, name)
    requested_value = session.view[name]
    value: str = requested_value if requested_value in choices else next(iter(choices))
    # Unlike a segmented control, pills wrap.
    widget_type = "segmented_control" if len("".join(choices.values())) < 33 else "pills"
    getattr(st, widget_type)(
        label,
        list(choices),
        format_func=choices.__getitem__,
        required=True,
        label_visibility="collapsed",
        wrap=True,
        **bind_to_view(session, name, widget_type, value, **resets),
    )
    return value


def render_multi_select(
    session: SessionState, name: str, label: str, choice_labels: Mapping[str, str]
) -> list[str]:
    """Render pills for the multivalued view parameter `name`, and return the selected values."""
    requested_values = session.view[name]
    selected_values = [
        choice for choice in choice_labels if requested_values is None or choice in requested_values
    ]
    st.pills(
        label,
        list(choice_labels),
        selection_mode="multi",
        format_func=choice_labels.__getitem__,
        wrap=True,
        **bind_to_view(session, name, "pills", selected_values),
    )
    return selected_values


def render_class_filter(
    session: SessionState, name: str, label: str, dataset: Dataset, **resets: Any
) -> str:
    """Render a class menu for the view parameter `name`. Return the class name, or "" for all."""
    value: str = session.view[name]
    if value and value not in dataset.class_names:
        st.warning(f"The link parameter {name} is not a class of this dataset, so it is ignored.")
        value = ""
    choice_labels = {"": "All"} | {class_name: class_name for class_name in dataset.class_names}
    render_selectbox(
        label,
        choice_labels,
        width=95,
        **bind_to_view(session, name, "menu", value, page=1, **resets),
    )
    return value


def render_selectbox(
    label: str, choice_labels: Mapping[str, str], value: str | None = None, **kwargs: Any
) -> str:
    """Render a menu of `choice_labels` whose default is `value`, and return the selected value.

    Only a long menu can be filtered by typing, because that opens a phone's keyboard.
    """
    filter_mode: Any = "fuzzy" if len(choice_labels) > 20 else None
    index = 0 if value is None else list(choice_labels).index(value)
    selected_value: str = st.selectbox(
        label,
        list(choice_labels),
        index,
        format_func=choice_labels.__getitem__,
        filter_mode=filter_mode,
        **kwargs,
    )
    return selected_value


def format_option_help(option: Option) -> str:
    """Return Markdown with the help text of `option` and of each of its choices."""
    choice_lines = (f"- **{entry.label}**: {entry.help}" for entry in option.registry.values())
    return "\n".join([option.help, *choice_lines])


def render_option_widget(
    option: Option, key: str, value: Any, on_change: Callable[[Any], None], label: str = ""
) -> None:
    """Render the menu, slider or input field that suits `option`, bound to `value`."""
    label, help_text = label or option.label, format_option_help(option)
    if option.registry:
        render_selectbox(
            label,
            {value: value} | option.choices if value not in option.registry else option.choices,
            help=help_text,
            **bind_widget(key, value, on_change),
        )
    elif option.bounds:
        lower_bound, upper_bound = option.bounds
        step_arguments: Any = {} if isinstance(lower_bound, int) else {"step": 0.5, "format": "%g"}
        widget: Any = st.slider if upper_bound == 100 else st.number_input
        widget(
            label,
            lower_bound,
            upper_bound,
            help=help_text,
            **step_arguments,
            **bind_widget(key, type(lower_bound)(value), on_change),
        )
    else:
        st.text_input(
            label,
            help=help_text,
            max_chars=url_codec.MAX_TEXT_LENGTH,
            **bind_widget(key, value, on_change),
        )


def get_page_slice(view: View, item_count: int, page_size: int) -> slice:
    """Return the slice of items on the view's `page`, which is clamped to the last page."""
    page = min(view["page"], max(-(-item_count // page_size), 1))
    return slice((page - 1) * page_size, min(page * page_size, item_count))


def format_page_range(page_slice: slice, item_count: int, plural_noun: str) -> str:
    """Return text such as "1 to 12 of 283 mistakes", or only the total if it fits one page."""
    total_text = (
        f"{item_count:,} {plural_noun.removesuffix('s') if item_count == 1 else plural_noun}"
    )
    return (
        total_text
        if page_slice.stop - page_slice.start == item_count
        else f"{page_slice.start + 1:,} to {page_slice.stop:,} of {total_text}"
    )


def render_pagination(session: SessionState, item_count: int, page_size: int) -> None:
    """Render the page selector, if `item_count` exceeds `page_size`."""
    if item_count > page_size:
        page = get_page_slice(session.view, item_count, page_size).start // page_size + 1
        st.pagination(-(-item_count // page_size), **bind_to_view(session, "page", "pager", page))


def render_uploader(
    session: SessionState,
    name: str,
    label: str,
    max_megabytes: int,
    *,
    widget: Any = st.file_uploader,
    on_upload: Callable[[], None] | None = None,
    **kwargs: Any,
) -> list[Upload]:
    """Render an upload `widget`, and return the uploads that are stored under `name`.

    Files move to the session's `UploadStore`, so they persist after the widget is removed or the
    page is reloaded. Files above `max_megabytes` in total are rejected with an error message.
    """
    state = st.session_state
    reset_count = state.get(f"{name}.reset_count", 0)
    key = f"{name}.uploader.{reset_count}.{kwargs.get('accept_multiple_files')}"

    def store_uploads() -> None:
        widget_value = state[key]
        session.upload_store.uploads.pop(name, None)
        session.upload_expired = False
        try:
            files = (
                widget_value
                if isinstance(widget_value, list)
                else [widget_value]
                if widget_value
                else []
            )
            if uploads := upload_files.accept_uploads(files, max_megabytes * 10**6):
                session.upload_store.uploads[name] = uploads
        except InputError as error:
            state[f"{name}.error_message"] = error.message
            clear_uploader(session.upload_store, name)
        if on_upload:
            on_upload()

    size_arguments = (
        {"max_upload_size": min(max_megabytes, 200)} if widget is st.file_uploader else {}
    )
    state[f"{name}.widget_key"] = key
    widget(label, key=key, on_change=store_uploads, **size_arguments, **kwargs)
    if error_message := state.pop(f"{name}.error_message", None):
        st.error(error_message)
    return session.upload_store.uploads.get(name, [])


def clear_uploader(store: UploadStore, name: str) -> None:
    """Release the files of the uploader `name`, and reset its widget by changing its key."""
    widget_value = st.session_state.get(st.session_state.get(f"{name}.widget_key", ""))
    upload_files.release_uploads(
        widget_value if isinstance(widget_value, list) else [widget_value] if widget_value else []
    )
    store.uploads.pop(name, None)
    st.session_state[f"{name}.reset_count"] = st.session_state.get(f"{name}.reset_count", 0) + 1
