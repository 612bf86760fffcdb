"""An unmounted widget reports its default, so each default must be the value that is shown."""

import pytest
from streamlit.proto.WidgetStates_pb2 import WidgetStates

from tests.pages.test_views import SMALL_SAMPLE_QUERY, VIEW_LINKS, find_widget, open_link

NON_DEFAULT_SETTINGS_QUERY = (
    "k=7&metric=minkowski&p=1.5&vote=distance&ties=random&seed=5&classes=2,3,8&reduce=pca"
    "&dimensions=9&features=standardised&subset=first&dataset=load_digits"
)
NON_DEFAULT_VIEW_LINKS = [
    "explore?set=test&label=3&find=1",
    "explore?page=2",
    "mistakes?label=3&answer=8&sort=unsure",
    "sweep?show=votes&votes=rank.steep",
    "sweep?show=learning&values=20,40&repeats=2",
    "compare?b_k=9&b_metric=cosine&only=b",
]
WIDGET_TYPES = {
    "button_group",
    "checkbox",
    "multiselect",
    "number_input",
    "pagination",
    "radio",
    "selectbox",
    "slider",
    "text_area",
    "text_input",
}


@pytest.fixture(autouse=True)
def _disabled_warm_up(monkeypatch):
    monkeypatch.setattr("pages.server.startup.schedule_warm_up", lambda: None)


def assert_defaults_are_shown(app):
    """Assert that each widget's default is its value, and that the server has overridden none.

    Streamlit sets `set_value` on each widget whose value the server has overridden.
    """
    assert not app.exception and not app.error
    widgets = [node for node in app._tree if node.type in WIDGET_TYPES | {"toggle"}]
    assert [widget.proto.id for widget in widgets if widget.proto.set_value] == []
    for menu in app.selectbox:
        assert menu.index == menu.proto.default, menu.label
    for slider in app.slider:
        assert [slider.value] == list(slider.proto.default), slider.label
    for field in (*app.number_input, *app.text_input, *app.text_area, *app.toggle):
        assert field.value == field.proto.default, field.label


@pytest.mark.parametrize("link", [*VIEW_LINKS, *NON_DEFAULT_VIEW_LINKS])
def test_widget_defaults_match_link(link):
    assert_defaults_are_shown(
        open_link(f"{link}&{SMALL_SAMPLE_QUERY}&{NON_DEFAULT_SETTINGS_QUERY}")
    )


def test_only_external_change_replaces_widget():
    app = open_link(f"explore?{SMALL_SAMPLE_QUERY}")
    slider_key, menu_key = find_widget(app, "k").key, find_widget(app, "dataset").key
    find_widget(app, "k").set_value(9).run()
    assert_defaults_are_shown(app)
    assert find_widget(app, "k").key == slider_key
    app.sidebar.pills[0].set_value("best").run()
    assert_defaults_are_shown(app)
    assert find_widget(app, "k").key != slider_key
    assert find_widget(app, "dataset").key == menu_key


def test_stale_widget_states_do_not_change_settings():
    """A quick second click still carries the states of widgets that the first one removed."""
    app = open_link(f"explore?{SMALL_SAMPLE_QUERY}&k=9&metric=minkowski&p=1.5")
    stale_states = WidgetStates()
    stale_states.widgets.add(id=find_widget(app, "k").id).double_array_value.data.append(9)
    stale_states.widgets.add(id=find_widget(app, "p").id, double_value=1.5)
    app.sidebar.pills[0].set_value("best").run()  # Replaces k's widget, and hides p's.
    expected_settings = app.session_state["session"].settings
    app._run(stale_states)
    assert not app.exception
    assert app.session_state["session"].settings == expected_settings
