"""The Learn page, step 4: decision regions."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np
import streamlit as st
from PIL import Image, ImageColor

from knncore._utils.types import Array
from knncore.datasets import sources
from knncore.datasets.dataset import Dataset
from knncore.experiments.lesson import decision_regions
from knncore.experiments.lesson.decision_regions import PlanarDataset
from knncore.prediction import build_neighbour_samples, vote_on_neighbours
from knncore.reports import static_charts
from knncore.reports.markup import (
    CLASS_COLOURS,
    TILE_BACKGROUND_COLOUR,
    Content,
    build_tag,
    encode_data_url,
    get_class_colour,
)
from knncore.settings import Settings
from pages.components import controls, digit_markup
from pages.components.markup import build_label_badge
from pages.state.session_state import SessionState
from pages.state.url_codec import View
from pages.views.learn.step_controls import build_pill_group, build_pointer_surface, build_slider

HIT_RADIUS = 7  # The maximum distance from a press to the point that it selects.
REGION_OPACITY = 0.4  # The opacity of a class's colour in its region.
MAX_NEIGHBOUR_IMAGES = 7
TOOL_HINTS = {
    "query": "The ring is the query. Drag it, or move it with the arrow keys.",
    "move": "Drag a point. By keyboard, Enter picks it up and puts it down.",
    "add": "Click or press Enter to add a point. Its label differs from its nearest point's.",
    "label": "Click a point, or press Enter on it, to give it another label.",
}


@lru_cache(maxsize=32)
def _build_planar_dataset(classes: str, edits: tuple[int, ...]) -> PlanarDataset:
    """Return two-dimensional MNIST points of `classes`, such as "1-4-7", with `edits` applied."""
    return decision_regions.build_planar_dataset(
        sources.create_built_in_task("mnist").get_result(),
        list(map(int, classes.split("-"))),
        edits,
    )


def _get_planar_dataset(view: View) -> PlanarDataset:
    """Return the planar dataset for the `digits` and `edits` of `view`."""
    return _build_planar_dataset(view["digits"], tuple(view["edits"]))


def _record_point_edit(
    session: SessionState, point_index: int, label: int, x: float, y: float
) -> None:
    """Add an edit that gives `point_index` a `label` and position, and drop its earlier edit."""
    other_edits = [
        edit
        for edit in session.view["edits"]
        if decision_regions.decode_point_index(edit) != point_index
    ]
    session.update_view(
        edits=(*other_edits, decision_regions.encode_edit(point_index, label, round(x), round(y)))
    )


def apply_tool(session: SessionState, x: int, y: int, press: dict[str, Any] | None) -> None:
    """Move, add or relabel a point at (`x`, `y`) by the view's `tool`, and record it in `edits`.

    `press` is the latest pointer or key press, which may already have been handled.
    """
    view, planar_dataset, state = session.view, _get_planar_dataset(session.view), st.session_state
    classes = list(map(int, view["digits"].split("-")))
    if press and press["id"] != state.get("last_press_id"):
        press_position = np.array([[press["x"], press["y"]]], float)
        point_index = int(planar_dataset.find_neighbours(press_position, 1)[0, 0])
        is_near = np.linalg.norm(planar_dataset.points[point_index] - press_position) <= HIT_RADIUS
        is_drop = press["source"] == "keyboard" and state.get("dragged_point_index") is not None
        state["last_press_id"] = press["id"]
        state["dragged_point_index"] = (
            point_index if view["tool"] == "move" and is_near and not is_drop else None
        )
        next_label = classes[(classes.index(planar_dataset.labels[point_index]) + 1) % len(classes)]
        if view["tool"] == "label" and is_near:
            _record_point_edit(
                session, point_index, next_label, *planar_dataset.points[point_index]
            )
        elif (
            view["tool"] == "add" and len(planar_dataset.points) < decision_regions.MAX_POINT_COUNT
        ):
            _record_point_edit(
                session, len(planar_dataset.points), next_label, *press_position[0].clip(0, 100)
            )
    dragged_index = state.get("dragged_point_index")
    if (
        view["tool"] == "move"
        and dragged_index is not None
        and dragged_index < len(planar_dataset.points)
    ):
        _record_point_edit(session, dragged_index, int(planar_dataset.labels[dragged_index]), x, y)


def _build_regions_image(planar_dataset: PlanarDataset, k: int) -> Element:
    """Return the decision regions for `k` as an image in the class colours."""
    class_colours = np.array([ImageColor.getrgb(colour) for colour in CLASS_COLOURS])
    image = Image.fromarray(np.ascontiguousarray(planar_dataset.regions[:, :, k - 1]))
    image.putpalette(
        (
            REGION_OPACITY * class_colours
            + (1 - REGION_OPACITY) * np.array(ImageColor.getrgb(TILE_BACKGROUND_COLOUR))
        )
        .astype(np.uint8)
        .tobytes()
    )
    return build_tag("img.digit", src=encode_data_url(image), alt="")


def _build_points_overlay(
    planar_dataset: PlanarDataset,
    query: Array,
    neighbour_indices: Array,
    class_names: Sequence[str],
) -> Element:
    """Return an SVG of the points, with lines from `query`, of shape (2,), to its neighbours."""
    path_data = "".join(
        f"M{query[0]} {query[1]}L{x:.1f} {y:.1f}"
        for x, y in planar_dataset.points[neighbour_indices]
    )
    elements = [build_tag("path", d=path_data, stroke="#fff", stroke_width=0.35, opacity=0.8)]
    for (x, y), label in zip(
        planar_dataset.points.round(1), map(str, planar_dataset.labels), strict=True
    ):
        elements.append(
            build_tag(
                "circle",
                cx=x,
                cy=y,
                r=2.3,
                fill=get_class_colour(label, class_names),
                stroke=TILE_BACKGROUND_COLOUR,
                stroke_width=0.3,
            )
        )
        elements.append(
            build_tag(
                "text",
                label,
                x=x,
                y=round(y + 1.2, 1),
                font_size=3.4,
                font_weight=700,
                text_anchor="middle",
                fill=TILE_BACKGROUND_COLOUR,
            )
        )
    axis_style = {"fill": "#fff", "font_size": 3.5, "text_anchor": "middle"}
    elements.append(build_tag("text", "less ink  ←  →  more ink", x=50, y=98.5, **axis_style))
    elements.append(
        build_tag(
            "text",
            "ink lies low  ←  →  ink lies high",
            x=-50,
            y=4,
            transform="rotate(-90)",
            **axis_style,
        )
    )
    return build_tag("svg", *elements, viewBox="0 0 100 100")


def _describe_fit(planar_dataset: PlanarDataset, k: int) -> str:
    """Return a sentence that says whether `k` overfits, underfits or is near the best value."""
    best_k = int(planar_dataset.test_error.argmin()) + 1
    if planar_dataset.test_error[k - 1] <= planar_dataset.test_error[best_k - 1] + 0.02:
        return "This k is a good choice."
    if k < best_k:
        return "This is overfitting: the regions follow single points, even outliers."
    return "This is underfitting: so many points vote that the regions lose their shape."


def build_regions_step(view: View, mnist: Dataset) -> tuple[list[Content], list[Content]]:
    """Return the two columns of step 4, the decision regions.

    The first has the regions, the k slider and the errors. The second has the vote, the editing
    tools and the chart of the training and test error for each k.
    """
    planar_dataset = _get_planar_dataset(view)
    point_count, query = len(planar_dataset.points), np.array([view["x"], view["y"]])
    k = min(view["neighbours"], point_count)
    neighbour_indices = planar_dataset.find_neighbours(query[None], k)[0]
    distances = np.linalg.norm(planar_dataset.points[neighbour_indices] - query, axis=1)
    neighbours = [
        replace(neighbour, label=str(label))
        for neighbour, label in zip(
            build_neighbour_samples(
                mnist, Settings(), planar_dataset.rows[neighbour_indices], distances
            ),
            planar_dataset.labels[neighbour_indices],
            strict=True,
        )
    ]
    prediction = vote_on_neighbours(neighbours[0].image, neighbours, Settings(), mnist.class_names)
    label = f"Decision regions. {TOOL_HINTS[view['tool']]}"
    error_text = (
        f"Training error {planar_dataset.training_error[k - 1]:.0%}, test error "
        f"{planar_dataset.test_error[k - 1]:.0%}. "
    )
    k_values = np.arange(1, point_count + 1)
    lines = [
        static_charts.ChartLine("Training error", k_values, planar_dataset.training_error),
        static_charts.ChartLine("Test error", k_values, planar_dataset.test_error),
    ]
    reset_button = (
        digit_markup.build_pill_button("Undo my changes", "edits ") if view["edits"] else None
    )
    interactive_content: list[Content] = [
        build_pointer_surface(
            view,
            "drag",
            label,
            2,
            _build_regions_image(planar_dataset, k),
            _build_points_overlay(planar_dataset, query, neighbour_indices, mnist.class_names),
        ),
        build_slider(
            view, "neighbours", f"k = {k}" + " (all)" * (k == point_count), 1, point_count
        ),
        build_tag(
            "p", error_text, build_tag("strong", _describe_fit(planar_dataset, k)), role="status"
        ),
    ]
    neighbour_grid = digit_markup.build_grid(
        (
            digit_markup.build_neighbour_figure(neighbour, mnist.class_names, show_details=False)
            for neighbour in neighbours[:MAX_NEIGHBOUR_IMAGES]
        ),
        2.7,
    )
    return interactive_content, [
        build_tag(
            "div",
            build_tag(
                "span.heading",
                "The query's neighbours vote for ",
                build_label_badge(prediction.label, mnist.class_names),
            ),
            neighbour_grid,
        ),
        build_pill_group(view, "tool", controls.get_choice_labels("learn", "tool"), reset_button),
        digit_markup.build_small_text(TOOL_HINTS[view["tool"]]),
        build_pill_group(
            view,
            "digits",
            {
                value: f"Digits {digit_names}"
                for value, digit_names in controls.get_choice_labels("learn", "digits").items()
            },
        ),
        build_tag(
            "details",
            build_tag("summary", "Both errors for every k"),
            static_charts.build_line_chart(lines, "k", "Error rate", "{:.0%}".format),
        ),
    ]
