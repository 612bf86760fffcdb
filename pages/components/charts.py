"""Build and render Plotly charts, each with a toolbar button that saves it as PNG."""

import html
from collections.abc import Callable, Sequence
from typing import Any

import streamlit as st

from knncore._utils.imports import IMPORT_LOCK
from knncore.reports.static_charts import LINE_COLOURS
from pages.components import browser

DASHES = ("solid", "dash", "dot", "dashdot", "longdash")
SYMBOLS = ("circle", "square", "diamond", "triangle-up", "cross", "x", "pentagon")
type Trace = dict[str, Any]


def escape_label(label: str) -> str:
    """Escape HTML in `label`, because Plotly interprets tags in labels."""
    return html.escape(label, quote=False)


def build_line_trace(
    style_index: int, name: str, x: Sequence[float], y: Sequence[float], **overrides: Any
) -> Trace:
    """Return a line through `x` and `y`. `style_index` selects its colour, dash and marker."""
    colour, dash, symbol = (
        styles[style_index % len(styles)] for styles in (LINE_COLOURS, DASHES, SYMBOLS)
    )
    return {
        "x": x,
        "y": y,
        "name": name,
        "mode": "lines+markers",
        "line": {"color": colour, "dash": dash, "width": 2},
        "marker": {"symbol": symbol, "size": 5 if len(x) > 30 else 8},
        **overrides,
    }


def build_band_trace(
    name: str, x: Sequence[float], lower_y: Sequence[float], upper_y: Sequence[float]
) -> Trace:
    """Return a shaded band between `lower_y` and `upper_y`."""
    return {
        "x": [*x, *x[::-1]],
        "y": [*upper_y, *lower_y[::-1]],
        "name": name,
        "mode": "none",
        "fill": "toself",
        "fillcolor": "rgba(128,136,170,0.18)",
        "hoverinfo": "skip",
    }


def build_axis(title: str, **overrides: Any) -> dict[str, Any]:
    """Return an axis with a fixed range, so that a touch drag on the chart scrolls the page."""
    return {"title": {"text": title}, "fixedrange": True, **overrides}


def render_chart(
    name: str,
    alt_text: str,
    traces: list[Trace],
    layout: dict[str, Any],
    on_select: Callable[[list[str]], None] | None = None,
) -> None:
    """Render `traces` as a chart. `name` is its key and the stem of its PNG file.

    `on_select` receives the `ids` of the points that were clicked, tapped or box-selected.
    """
    with IMPORT_LOCK:
        import plotly.graph_objects as go

    base_layout = {"margin": {"l": 0, "r": 8, "t": 32, "b": 0}, "dragmode": False}
    legend = {"orientation": "h", "yref": "container", "y": 0, "yanchor": "bottom"}
    has_box_selection = layout.get("dragmode") == "select"
    with st.container(key=f"chart-{name}", gap=None):
        st.plotly_chart(
            go.Figure(traces, {**base_layout, "legend": legend, **layout}),
            height=400,
            key=f"plot-{name}",
            alt=alt_text,
            config={
                "displayModeBar": True,
                "displaylogo": False,
                "modeBarButtons": [
                    ["toImage", *(["select2d", "lasso2d"] if has_box_selection else [])]
                ],
                "toImageButtonOptions": {"filename": name, "scale": 2},
            },
        )
        if on_select:
            browser.mount_component(
                "chart_selection", f"{name}-selection", f"st-key-chart-{name}", on_select
            )
