"""Build the content of a report section for each kind of result."""

from collections.abc import Callable, Iterable
from xml.etree.ElementTree import Element

import numpy as np

from knncore.experiments.comparison import Comparison
from knncore.experiments.evaluation import Evaluation
from knncore.experiments.statistics import compute_wilson_interval
from knncore.experiments.sweeps import OVER_OPTION, Curve
from knncore.reports import listings, spreadsheets, static_charts
from knncore.reports.markup import (
    Content,
    build_digit_image,
    build_figure,
    build_table,
    build_tag,
    encode_data_url,
    get_class_colour,
)
from knncore.settings import SCORING_METHODS

MAX_LISTED_ERRORS = 60
MAX_MATRIX_CLASSES = 30  # a larger confusion matrix is unreadable in print
DEFAULT_TABLE_VALUES = (*range(1, 31), 40, 50, 75, 100)
MEASURES: dict[str, tuple[str, Callable[[Curve], object]]] = {
    "error": ("Error rate", lambda curve: curve.rate),
    "accuracy": ("Accuracy", lambda curve: 1 - curve.rate),
    "cross_entropy": ("Cross-entropy", lambda curve: curve.cross_entropy),
    "seconds": ("Seconds", lambda curve: curve.seconds),
}


def build_chart_line(name: str, curve: Curve, measure: str) -> static_charts.ChartLine:
    """Convert `curve` to a chart line called `name` that plots `measure`, a key of `MEASURES`."""
    is_rate = measure in ("error", "accuracy")
    y_values = np.asarray(MEASURES[measure][1](curve))
    return static_charts.ChartLine(name, curve.values, y_values, curve.spread if is_rate else None)


def describe_evaluation(result: Evaluation) -> str:
    """Summarise the errors, 95% interval, accuracy and cross-entropy of `result` as text."""
    low, high = compute_wilson_interval(np.array(result.errors), result.total)
    return (
        f"{SCORING_METHODS[result.settings.on].label}: {result.errors:,} errors in "
        f"{result.total:,}. The error rate is {result.errors / result.total:.2%} "
        f"(95% interval {low:.2%} to {high:.2%}), "
        f"the accuracy {1 - result.errors / result.total:.2%}, and the cross-entropy "
        f"{result.cross_entropy():.3f}."
    )


def build_sample_grid(
    result: Evaluation, positions: Iterable[int], *, show_probability: bool = False
) -> Element:
    """Build a grid of captioned images for the samples of `result` at `positions`.

    With `show_probability`, each caption includes the true class's vote fraction.
    """
    class_names = result.data.class_names

    def build_sample_figure(position: int) -> Element:
        colour = get_class_colour(class_names[result.table.y_true[position]], class_names)
        probability_text = (
            f"; probability {result.true_class_fractions[position]:.0%}" if show_probability else ""
        )
        return build_figure(
            build_digit_image(
                result.get_sample_image(position), result.get_sample_name(position), colour
            ),
            listings.describe_prediction(result, position) + probability_text,
        )

    return build_tag("div.grid", *map(build_sample_figure, positions))


def build_evaluation_content(result: Evaluation) -> list[Content]:
    """Build the summary, confusion matrix, class scores and error gallery of `result`."""
    content: list[Content] = [build_tag("p", describe_evaluation(result))]
    if len(result.data.classes) <= MAX_MATRIX_CLASSES:
        matrix_image = static_charts.draw_confusion_matrix(
            result.confusion(), result.data.class_names
        )
        content += [
            build_tag("h3", "Confusion matrix"),
            build_tag(
                "img.matrix",
                src=encode_data_url(matrix_image),
                alt=spreadsheets.tabulate_confusion(result).to_csv(),
            ),
        ]
    content += [
        build_tag("h3", "Scores of each class"),
        build_table(*spreadsheets.tabulate_class_scores(result)),
    ]
    error_positions = result.error_indices[:MAX_LISTED_ERRORS]
    if len(error_positions):
        title = (
            "Mistakes"
            if len(error_positions) == result.errors
            else f"The first {len(error_positions)} mistakes"
        )
        content += [build_tag("h3", title), build_sample_grid(result, error_positions)]
    return content


def build_difficulty_content(result: Evaluation, label: str, count: int) -> list[Content]:
    """Build grids of the `count` easiest and `count` hardest samples of the class `label`."""
    order = result.sort_by_difficulty(label)
    return [
        build_tag("h3", "Easiest"),
        build_sample_grid(result, order[:count], show_probability=True),
        build_tag("h3", "Hardest"),
        build_sample_grid(result, order[::-1][:count], show_probability=True),
    ]


def build_curve_content(
    curves: dict[str, Curve], description: str, measure: str = "error"
) -> list[Content]:
    """Build the paragraph `description`, and a chart and a table of `measure` for `curves`."""
    first_curve = next(iter(curves.values()))
    lines = [build_chart_line(name, curve, measure) for name, curve in curves.items()]
    is_rate = measure in ("error", "accuracy")

    def format_value(value: float) -> str:
        return f"{100 * value:.4g}%" if is_rate else f"{value:.4g}"

    def format_cell(line: static_charts.ChartLine, row: int) -> str:
        if row >= len(line.y):
            return ""
        return format_value(line.y[row]) + (
            ""
            if line.spread is None or not line.spread[row]
            else f" ± {format_value(line.spread[row])}"
        )

    rows = [
        (f"{value:,g}", *(format_cell(line, row) for line in lines))
        for row, value in enumerate(first_curve.values)
        if len(first_curve.values) <= len(DEFAULT_TABLE_VALUES)
        or value in DEFAULT_TABLE_VALUES
        or value == first_curve.best
    ]
    x_title = OVER_OPTION.choices[first_curve.over]
    chart = static_charts.build_line_chart(lines, x_title, MEASURES[measure][0], format_value)
    return [build_tag("p", description), chart, build_table([x_title, *curves], rows)]


def build_comparison_content(comparison: Comparison) -> list[Content]:
    """Build the verdict and score table of `comparison`, and its error listing if short."""
    rows = [
        (
            f"{name}: {result.settings.describe()}",
            f"{result.errors:,}",
            f"{result.errors / result.total:.2%}",
            f"{result.seconds:.2f} s",
        )
        for name, result in (("A", comparison.a), ("B", comparison.b))
    ]
    is_listing_short = len(comparison.either_error_indices) <= MAX_LISTED_ERRORS
    return [
        build_tag("p", comparison.verdict()),
        build_table(["Settings", f"Errors in {comparison.a.total:,}", "Error rate", "Time"], rows),
        build_tag("pre", listings.format_comparison_listing(comparison))
        if is_listing_short
        else None,
    ]
