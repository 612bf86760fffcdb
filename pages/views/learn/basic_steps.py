"""The Learn page, steps 1 to 3: pixels, a distance, and a vote."""

from xml.etree.ElementTree import Element

import numpy as np

from knncore import knn
from knncore.datasets.dataset import Dataset
from knncore.experiments.explanations import scale_terms_to_grey
from knncore.experiments.lesson import worked_examples
from knncore.metrics.registry import METRICS
from knncore.prediction import build_neighbour_samples, vote_on_neighbours
from knncore.reports.markup import Content, build_figure, build_tag
from knncore.settings import OPTIONS, Settings
from pages.components import digit_markup
from pages.components.markup import build_class_image, build_label_badge
from pages.state.url_codec import View
from pages.views.learn.step_controls import (
    build_next_example_button,
    build_pill_group,
    build_pointer_surface,
    build_slider,
)

ZOOM_RADIUS = 2  # The number of pixels shown on each side of the cursor's pixel.
STAGES = {"0": "Measure", "1": "Sort", "2": "Keep k", "3": "Vote"}
type StepContent = tuple[list[Content], list[Content]]
"""A step's interactive column, and its column of numbers."""


def _get_cursor_pixel(view: View, side_length: int) -> tuple[int, int]:
    """Return the row and column under the cursor, in a square image of `side_length` pixels."""
    return min(view["y"] * side_length // 100, side_length - 1), min(
        view["x"] * side_length // 100, side_length - 1
    )


def build_pixels_step(view: View, mnist: Dataset) -> StepContent:
    """Return step 1: a digit, and the pixel values around the cursor."""
    grey_image = mnist.train.images[view["example"] % len(mnist.train)]
    row, column = _get_cursor_pixel(view, len(grey_image))
    top, left = (
        min(max(coordinate - ZOOM_RADIUS, 0), len(grey_image) - 2 * ZOOM_RADIUS - 1)
        for coordinate in (row, column)
    )

    def build_cell(y: int, x: int) -> Element:
        value = int(grey_image[y, x])
        style = f"background:rgb({value} {value} {value});color:{'#000' if value > 120 else '#fff'}"
        return build_tag("td.current" if (y, x) == (row, column) else "td", str(value), style=style)

    offsets = range(2 * ZOOM_RADIUS + 1)
    zoom_table = build_tag(
        "table.pixels",
        build_tag(
            "tbody",
            *(build_tag("tr", *(build_cell(top + y, left + x) for x in offsets)) for y in offsets),
        ),
    )
    surface = build_pointer_surface(
        view,
        "hover",
        "A digit. The arrow keys move the ring.",
        100 / len(grey_image),
        build_class_image(grey_image, ""),
    )
    value = build_tag(
        "p",
        f"Row {row}, column {column} has the value ",
        build_tag("strong", str(grey_image[row, column])),
        ".",
        role="status",
    )
    return [surface, value], [
        digit_markup.build_titled_block("The numbers around the ring", zoom_table),
        build_tag("div", build_next_example_button(view, "Another digit")),
    ]


def build_distance_step(view: View, mnist: Dataset) -> StepContent:
    """Return step 2: two digits, and the calculation of their distance from each pixel's term."""
    example, metric = (
        worked_examples.compute_distance_example(mnist, view["example"], view["distance"]),
        METRICS[view["distance"]],
    )
    image_a, image_b = (mnist.train.images[row] for row in example.rows)
    labels = [str(mnist.train.labels[row]) for row in example.rows]
    row, column = _get_cursor_pixel(view, len(example.terms))
    terms_surface = build_pointer_surface(
        view,
        "hover",
        "What each pixel adds. The arrow keys move the ring.",
        100 / len(image_a),
        build_class_image(scale_terms_to_grey(example.terms), ""),
    )
    figures = (
        build_figure(
            build_class_image(image_a, "Image a", labels[0], mnist.class_names),
            "Image a ",
            build_label_badge(labels[0], mnist.class_names),
        ),
        build_figure(
            build_class_image(image_b, "Image b", labels[1], mnist.class_names),
            "Image b ",
            build_label_badge(labels[1], mnist.class_names),
        ),
        build_figure(terms_surface, "What each pixel adds. Point at one."),
    )
    term_step, combine_step, final_step = metric.step_descriptions
    pixel_text = (
        ""
        if metric.reranking
        else f"a is {image_a[row, column]} and b is {image_b[row, column]}, which gives "
    )

    def build_number(value: float) -> Element:
        return build_tag("strong", f"{value:,.0f}" if value >= 1000 else f"{value:.4g}")

    calculation_steps = build_tag(
        "ol",
        build_tag(
            "li",
            f"For each pixel, {term_step}. At the ring, {pixel_text or 'that gives '}",
            build_number(example.terms[row, column]),
            ".",
        ),
        build_tag("li", f"Then {combine_step}: ", build_number(example.combined), "."),
        build_tag("li", f"Then {final_step}: ", build_number(example.distance), ".")
        if final_step
        else None,
    )
    result = build_tag(
        "p", f"The {metric.label} distance is ", build_number(example.distance), ".", role="status"
    )
    return [
        build_tag("div.row", *figures),
        result,
        build_pill_group(
            view,
            "distance",
            OPTIONS["metric"].choices,
            build_next_example_button(view, "Another pair"),
        ),
    ], [calculation_steps]


def build_vote_step(view: View, mnist: Dataset) -> StepContent:
    """Return step 3: a query's neighbours at the view's `stage`, from measuring to voting."""
    rows, query_rows = (
        worked_examples.select_vote_example_rows(mnist),
        worked_examples.select_vote_example_queries(mnist),
    )
    query_row, stage, k = (
        query_rows[view["example"] % len(query_rows)],
        view["stage"],
        min(view["neighbours"], len(rows)),
    )
    query, images = mnist.test.images[query_row], mnist.train.images[rows]
    distances = np.array([knn.distance(query, sample) for sample in images])
    order = knn.nearest(images, query, len(rows)) if stage else np.arange(len(rows))
    neighbours = build_neighbour_samples(mnist, Settings(), rows[order], distances[order])
    tiles = [
        build_tag(
            "div.dimmed" if stage >= 2 and rank >= k else "div",
            build_figure(
                build_class_image(sample.image, sample.name, sample.label, mnist.class_names),
                build_label_badge(sample.label, mnist.class_names),
                f" {digit_markup.format_distance(sample.distance)}",
            ),
        )
        for rank, sample in enumerate(neighbours)
    ]
    prediction, true_label = (
        vote_on_neighbours(query, neighbours[:k], Settings(), mnist.class_names),
        str(mnist.test.labels[query_row]),
    )
    stage_description = (
        "Each training image has its distance from the query.",
        "Now the nearest comes first.",
        f"Only the {k} nearest stay.",
        f"The vote: {prediction.label}. The real answer: {true_label}.",
    )[stage]
    query_panel = build_tag(
        "div.prediction",
        build_tag("div.query", build_figure(build_class_image(query, "The query"), "The query")),
        build_tag(
            "div.block",
            build_tag("p", stage_description, role="status"),
            digit_markup.build_vote_bars(prediction, mnist.class_names) if stage == 3 else None,
        ),
    )
    interactive_content = [
        build_pill_group(view, "stage", STAGES),
        query_panel,
        build_slider(view, "neighbours", f"k = {k}", 1, len(rows)),
        digit_markup.build_grid(tiles, 3.3),
    ]
    return [
        *interactive_content,
        build_tag("div", build_next_example_button(view, "Another query")),
    ], []
