"""The Learn page: controls that are embedded in a step's markup, beside their image."""

from collections.abc import Mapping
from xml.etree.ElementTree import Element

from knncore.reports.markup import Content, build_tag
from pages.components import digit_markup
from pages.state.url_codec import View


def build_slider(view: View, name: str, label: str, lower_bound: int, upper_bound: int) -> Element:
    """Return a slider for the view parameter `name`."""
    value = min(view[name], upper_bound)
    range_input = build_tag(
        "input", type="range", min=lower_bound, max=upper_bound, value=value, data_action=name
    )
    return build_tag("label.slider", build_tag("span", label), range_input)


def build_pill_group(
    view: View, name: str, choices: Mapping[str, str], *extra_content: Content
) -> Element:
    """Return a button for each of `choices` of the view parameter `name`, then `extra_content`."""
    selected_value = str(view[name])
    buttons = (
        digit_markup.build_pill_button(
            label, f"{name} {value}", is_selected=value == selected_value
        )
        for value, label in choices.items()
    )
    return build_tag("div.pills", *buttons, *extra_content)


def build_next_example_button(view: View, label: str) -> Element:
    """Return a button that increments the view's `example`."""
    return digit_markup.build_pill_button(label, f"example {view['example'] + 1}")


def build_pointer_surface(
    view: View, pointer_mode: str, label: str, key_step: float, *layers: Element
) -> Element:
    """Return stacked `layers` with a cursor that follows the pointer and the arrow keys.

    `pointer_mode` is "hover" or "drag". Coordinates run from 0 to 100, and an arrow key moves the
    cursor by `key_step`.
    """
    x, y = (view[axis] for axis in "xy")
    cursor = build_tag("span.cursor", style=f"left:{x}%;top:{y}%")
    data_attributes = {
        "data_surface": pointer_mode,
        "data_x": x,
        "data_y": y,
        "data_step": key_step,
    }
    return build_tag(
        "div.surface",
        *layers,
        cursor,
        tabindex=0,
        role="application",
        aria_label=label,
        **data_attributes,
    )
