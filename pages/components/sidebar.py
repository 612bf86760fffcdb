"""The sidebar: the settings that all pages share, in four groups with popovers for rare ones."""

import streamlit as st

from knncore.errors import InputError
from knncore.settings import PRESET_OPTION, PRESETS, Settings
from pages.components import controls
from pages.components.markup import escape_markdown
from pages.state import url_codec
from pages.state.session_state import SessionState

# For each group, its primary setting and then those shown below it when applicable.
SETTING_GROUPS = {
    "Data": ("dataset",),
    "Features": ("features",),
    "Distance": ("metric", "p"),
    "Vote": ("vote", "k"),
}
POPOVER_SETTING_ORDER = ("split", "on", "folds", "classes", "reduce", "dimensions")


def _render_setting_widget(session: SessionState, name: str, label: str = "") -> None:
    """Render the widget of the setting `name`, if it applies to the effective settings."""

    def update_setting(value: object) -> None:
        try:
            session.update_settings(**{name: value})
        except InputError as error:
            st.toast(escape_markdown(error.message))

    settings, option = session.effective_settings, url_codec.SETTING_OPTIONS[name]
    if option.is_applicable(settings):
        controls.render_option_widget(option, name, getattr(settings, name), update_setting, label)


def _create_preset_settings(name: str | None, dataset_name: str) -> Settings:
    """Return the preset `name`, or the defaults for None, with `dataset_name`.

    Only the textbook preset overrides the dataset.
    """
    return Settings(**{"dataset": dataset_name, **PRESETS.get(name or "", {})})


def render_sidebar(session: SessionState) -> None:
    """Render the preset selector and the widgets of each group in `SETTING_GROUPS`."""
    settings = session.effective_settings
    with st.sidebar:
        st.pills(
            PRESET_OPTION.label,
            list(PRESETS),
            format_func=lambda name: PRESET_OPTION.registry[name].label,
            help=controls.format_option_help(PRESET_OPTION)
            + "\n\nClick the chosen one again for the defaults.",
            **controls.bind_widget(
                "preset",
                next(
                    (
                        name
                        for name in PRESETS
                        if _create_preset_settings(name, settings.dataset) == settings
                    ),
                    None,
                ),
                lambda name: session.set_settings(
                    _create_preset_settings(name, session.effective_settings.dataset)
                ),
                "pills",
            ),
        )
        for group, (primary_name, *secondary_names) in SETTING_GROUPS.items():
            group_names = [
                name for name, option in url_codec.SETTING_OPTIONS.items() if option.group == group
            ]
            popover_names = [
                name
                for name in dict.fromkeys([*POPOVER_SETTING_ORDER, *group_names])
                if name in group_names and name not in (primary_name, *secondary_names)
            ]
            with st.container(
                horizontal=True, vertical_alignment="bottom", wrap=False, gap="xsmall"
            ):
                _render_setting_widget(session, primary_name, group)
                if popover_names:
                    with st.popover("More", key=f"more {group}"):
                        for name in popover_names:
                            _render_setting_widget(session, name)
            for name in secondary_names:
                _render_setting_widget(session, name)
