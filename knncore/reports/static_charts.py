"""Draw charts that need no JavaScript: SVG line charts and a confusion matrix image."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import cycle
from xml.etree.ElementTree import Element

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from knncore._utils.types import Array
from knncore.reports.markup import build_tag

# Lines do not represent classes, so they have a separate palette. They also differ in dashes.
LINE_COLOURS = ("#5566e0", "#d9730d", "#12977f", "#c2459b", "#7d8497")
DASH_PATTERNS = ("none", "7 4", "2 3", "9 3 2 3", "12 5")
WIDTH, HEIGHT = 640, 300
LEFT_MARGIN, RIGHT_MARGIN, TOP_MARGIN, BOTTOM_MARGIN = 64, 16, 14, 46
MAX_CELL_SIZE = 56  # side length of a confusion matrix cell, in pixels


@dataclass(frozen=True)
class ChartLine:
    """A named series of points. `spread` is the half-height of each point's error bar."""

    name: str
    x: Array
    y: Array
    spread: Array | None = None


def _compute_ticks(low: float, high: float) -> Array:
    """Return ticks that cover `low` to `high`, spaced by 1, 2 or 5 times a power of ten."""
    approximate_step = (high - low or abs(high) or 1) / 4
    power = 10 ** np.floor(np.log10(approximate_step))
    step = next(factor * power for factor in (1, 2, 5, 10) if factor * power >= approximate_step)
    return np.asarray(np.arange(np.floor(low / step), np.floor(high / step) + 2) * step)


def is_wide_range(values: Array) -> bool:
    """Return whether `values` are positive and span enough to need a logarithmic axis."""
    return bool(values.max() >= 40 * values.min() > 0)


def build_line_chart(
    lines: Sequence[ChartLine], x_title: str, y_title: str, format_y: Callable[[float], str]
) -> Element:
    """Build an SVG chart of `lines` with a legend. `format_y` formats the y-axis ticks."""
    x_values = np.unique(np.concatenate([line.x for line in lines]))
    bar_ends = [
        line.y + sign * (0 if line.spread is None else line.spread)
        for line in lines
        for sign in (-1, 1)
    ]
    y_ticks = _compute_ticks(
        max(min(ends.min() for ends in bar_ends), 0), max(ends.max() for ends in bar_ends)
    )
    scale_x = np.log if is_wide_range(x_values) else np.asarray

    def to_svg_point(x: float, y: float) -> tuple[float, float]:
        svg_x = np.interp(
            scale_x(x), scale_x(x_values[[0, -1]]), [LEFT_MARGIN + 12, WIDTH - RIGHT_MARGIN - 12]
        )
        return round(float(svg_x), 1), round(
            float(np.interp(y, y_ticks[[0, -1]], [HEIGHT - BOTTOM_MARGIN, TOP_MARGIN])), 1
        )

    def build_text(
        label: str, x: float, y: float, anchor: str = "middle", **attributes: object
    ) -> Element:
        return build_tag("text", label, x=x, y=y, text_anchor=anchor, font_size=12, **attributes)

    elements = [
        build_text(x_title, WIDTH / 2, HEIGHT - 6),
        build_text(y_title, -HEIGHT / 2 + 14, 12, transform="rotate(-90)"),
    ]
    for tick in y_ticks:
        y = to_svg_point(x_values[0], tick)[1]
        elements += [
            build_tag(
                "path",
                d=f"M{LEFT_MARGIN} {y}H{WIDTH - RIGHT_MARGIN}",
                stroke="#80869c",
                opacity=0.3,
            ),
            build_text(format_y(tick), LEFT_MARGIN - 6, y + 4, "end"),
        ]
    last_tick_x = -np.inf
    for x in (
        x_values
        if len(x_values) <= 30
        else [x for x in x_values if x in (1, 2, 3, 5) or x % 10 == 0]
    ):
        if (svg_x := to_svg_point(x, 0)[0]) > last_tick_x + 40:
            elements.append(
                build_text(f"{x:,g}", last_tick_x := svg_x, HEIGHT - BOTTOM_MARGIN + 18)
            )
    legend = []
    for line, colour, dash in zip(lines, cycle(LINE_COLOURS), cycle(DASH_PATTERNS)):
        points = [to_svg_point(x, y) for x, y in zip(line.x, line.y, strict=True)]
        style = {"stroke": colour, "fill": "none", "stroke_width": 2, "stroke_dasharray": dash}
        elements.append(
            build_tag("polyline", points=" ".join(f"{x},{y}" for x, y in points), **style)
        )
        elements += [
            build_tag("circle", cx=x, cy=y, r=3, fill=colour)
            for x, y in points
            if len(points) <= 30
        ]
        if line.spread is not None:
            for x, y, spread in zip(line.x, line.y, line.spread, strict=True):
                if not spread:  # all repeats are equal at this point
                    continue
                (svg_x, top), (_, bottom) = to_svg_point(x, y + spread), to_svg_point(x, y - spread)
                bar_path = f"M{svg_x - 3} {top}h6m-3 0V{bottom}m-3 0h6"
                elements.append(build_tag("path", d=bar_path, stroke=colour, fill="none"))
        swatch = build_tag("svg", build_tag("path", d="M0 5H30", **style), width=30, height=10)
        legend.append(build_tag("span", swatch, f" {line.name}"))
    chart = build_tag(
        "svg.chart",
        *elements,
        viewBox=f"0 0 {WIDTH} {HEIGHT}",
        role="img",
        aria_label=f"{y_title} against {x_title}",
    )
    return build_tag("figure", chart, build_tag("figcaption.legend", *legend))


def draw_confusion_matrix(counts: Array, class_names: Sequence[str]) -> Image.Image:
    """Draw `counts` (true class, predicted class), with errors shaded by their frequency.

    Names and numbers are omitted when there are too many classes for them to fit.
    """
    cell_size = max(min(MAX_CELL_SIZE, 2000 // len(class_names)), 2)
    margin, font = 2 * MAX_CELL_SIZE, ImageFont.load_default(max(cell_size * 0.3, 8))
    error_counts = counts - np.diag(counts.diagonal())
    intensity = np.where(error_counts, 0.12 + 0.53 * error_counts / max(error_counts.max(), 1), 0)[
        ..., None
    ]
    colours = (1 - intensity) * (243, 244, 249) + intensity * (66, 85, 212)
    colours[np.diag_indices(len(class_names))] = (223, 243, 230)
    matrix_size = len(class_names) * cell_size
    image = Image.new("RGB", (margin + matrix_size + MAX_CELL_SIZE // 2,) * 2, "white")
    cell_image = Image.fromarray(colours.astype(np.uint8)).resize(
        (matrix_size, matrix_size), Image.Resampling.NEAREST
    )
    image.paste(cell_image, (margin, margin))
    draw, title_font = ImageDraw.Draw(image), ImageFont.load_default(20)
    draw.text(
        (margin + matrix_size / 2, MAX_CELL_SIZE * 0.7), "Predicted", "black", title_font, "mm"
    )
    draw.text((MAX_CELL_SIZE * 0.6, margin + matrix_size / 2), "Real", "black", title_font, "mm")
    centres = margin + cell_size * (np.arange(len(class_names)) + 0.5)
    for row, (name, y) in enumerate(
        zip(class_names, centres, strict=True) if cell_size >= 24 else ()
    ):
        draw.text((margin - 8, y), name[:7], "black", font, "rm")
        draw.text((y, margin - 8), name[:6], "black", font, "mb")
        for count, x in zip(counts[row], centres, strict=True):
            draw.text((x, y), str(count), "black" if count else "#9aa1b8", font, "mm")
    return image
