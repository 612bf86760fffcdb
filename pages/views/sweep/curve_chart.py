"""The Sweep page: a chart of curves, on which a click applies a point's settings."""

import base64
from typing import Any

import numpy as np

from knncore.experiments.sweeps import (
    OVER_OPTION,
    VALIDATION_METHODS,
    Curve,
    apply_sweep_value,
    describe_trend,
)
from knncore.reports import section_content, static_charts
from knncore.reports.markup import Content, build_tag, render_html
from pages.components import charts, loading
from pages.state.session_state import SessionState

K_TICKS = [1, 2, 3, 5, 10, 20, 50, 100]
STAR_MARKER = {
    "symbol": "star",
    "size": 16,
    "color": "#f2b632",
    "line": {"color": "#1b2033", "width": 1},
}
type CurveSeries = dict[str, tuple[Curve, dict[str, str]]]
"""By line name: its curve, and the settings that a click applies besides the swept value."""


def compute_confidence_interval(curve: Curve, measure: str) -> tuple[list[float], list[float]]:
    """Return the lower and upper 95% bounds of the error rate, or accuracy if `measure` says so."""
    lower_bounds, upper_bounds = curve.compute_confidence_interval()
    return (
        ((1 - upper_bounds).tolist(), (1 - lower_bounds).tolist())
        if measure == "accuracy"
        else (lower_bounds.tolist(), upper_bounds.tolist())
    )


def build_partial_preview(
    curve: Curve, scoring_method: str, completed_count: int, plural_noun: str
) -> list[Content]:
    """Return the incomplete `curve` as an SVG image, because a run can render a chart only once."""
    line = section_content.build_chart_line("So far", curve, "error")
    chart = static_charts.build_line_chart(
        [line], OVER_OPTION.choices[curve.over], "Error rate", "{:.1%}".format
    )[0]
    chart.attrib |= {"xmlns": "http://www.w3.org/2000/svg", "font-family": "sans-serif"}
    chart.set("fill", "#7b8198")  # An image cannot follow the theme; this grey suits both themes.
    data_url = "data:image/svg+xml;base64," + base64.b64encode(render_html(chart).encode()).decode()
    option_label = OVER_OPTION.choices[curve.over].lower()
    summary = (
        f"So far, the error is lowest at {option_label} = {curve.best:,}, "
        f"with {curve.rate.min():.1%}."
    )
    if scoring_method not in VALIDATION_METHODS:
        summary = describe_trend(curve, scoring_method)
    return [
        build_tag("p", build_tag("strong", summary)),
        loading.build_partial_result_notice(completed_count, plural_noun),
        build_tag("img", src=data_url, alt=summary),
    ]


def _build_curve_trace(style_index: int, name: str, curve: Curve, measure: str) -> charts.Trace:
    """Return the trace of `measure` in `curve`. Each point's id is "`name`|value"."""
    line = section_content.build_chart_line(name, curve, measure)
    value_template = {"cross_entropy": "%{y:.4f}", "seconds": "%{y:.2f} s"}.get(measure, "%{y:.2%}")
    trace = charts.build_line_trace(
        style_index,
        name,
        line.x.tolist(),
        line.y.tolist(),
        ids=[f"{name}|{value}" for value in line.x.tolist()],
        customdata=np.column_stack([curve.errors.round(1), curve.totals]).tolist(),
        hovertemplate=f"%{{customdata[0]:,}} errors in %{{customdata[1]:,}}; {value_template}",
    )
    if line.spread is not None:
        # None omits an error bar of zero length.
        spreads = [spread or None for spread in line.spread.tolist()]
        trace["error_y"] = {"array": spreads, "thickness": 1}
    elif style_index and len(line.x) > 30:  # Draw fewer markers. Every point remains clickable.
        trace["marker"]["maxdisplayed"] = 8
    return trace


def render_curve_chart(
    session: SessionState,
    key: str,
    series: CurveSeries,
    style_order: list[str],
    main_curve: Curve,
    measure: str,
    recommended_value: float | None,
) -> None:
    """Render `measure` for each curve in `series`. A click applies that point's settings.

    `main_curve` gets the confidence band, and a star at `recommended_value`. The index of a line's
    name in `style_order` selects its style.
    """
    swept_option, settings = main_curve.over, session.settings
    is_rate = measure in ("error", "accuracy")
    traces = [
        _build_curve_trace(style_order.index(name), name, curve, measure)
        for name, (curve, _) in series.items()
    ]
    if is_rate and main_curve.spread is None:
        traces.insert(
            0,
            charts.build_band_trace(
                "95% interval",
                main_curve.values.tolist(),
                *compute_confidence_interval(main_curve, measure),
            ),
        )
    if is_rate and recommended_value is not None and recommended_value in main_curve.values:
        recommended_y = section_content.build_chart_line("", main_curve, measure).y[
            np.argmax(main_curve.values == recommended_value)
        ]
        option_label = OVER_OPTION.choices[swept_option].lower()
        name = f"Chosen by validation: {option_label} = {recommended_value:,}"
        traces.append(
            charts.build_line_trace(
                0,
                name,
                [recommended_value],
                [recommended_y],
                mode="markers",
                marker=STAR_MARKER,
                hoverinfo="skip",
                legendrank=1,
            )
        )
    is_wide = static_charts.is_wide_range(main_curve.values)
    ticks = (
        K_TICKS
        if swept_option == "k" and is_wide
        else main_curve.values.tolist()
        if len(main_curve.values) <= 12
        else None
    )
    # Automatic margins cost Plotly several redraws, and this chart is redrawn for every k.
    layout: dict[str, Any] = {
        "xaxis": charts.build_axis(
            OVER_OPTION.choices[swept_option],
            type="log" if is_wide else "linear",
            tickvals=ticks,
            automargin=False,
        ),
        "yaxis": charts.build_axis(
            section_content.MEASURES[measure][0],
            tickformat=".2~%" if is_rate else "",
            automargin=False,
        ),
        "hovermode": "x unified",
        "hoverlabel": {"namelength": -1},
        "margin": {"l": 62, "r": 8, "t": 32, "b": 110, "autoexpand": False},
        "legend": {"orientation": "h", "x": 0, "y": -0.2, "yanchor": "top", "maxheight": 70},
    }
    current_value = getattr(settings, swept_option)
    if (
        apply_sweep_value(settings, swept_option, current_value) == settings
        and main_curve.values.min() <= current_value <= main_curve.values.max()
    ):
        label = {
            "text": f" now {current_value:,}",
            "textposition": "end",
            "textangle": 0,
            "xanchor": "left",
        }
        vertical_line = {
            "type": "line",
            "x0": current_value,
            "x1": current_value,
            "yref": "paper",
            "y0": 0,
            "y1": 1,
        }
        layout["shapes"] = [
            vertical_line | {"line": {"color": "#8088aa", "width": 1}, "label": label}
        ]
    settings_by_line = {name: changes for name, (_, changes) in series.items()}

    def apply_point_settings(point_ids: list[str]) -> None:
        name, _, value_text = point_ids[0].rpartition("|")
        swept_value = float(value_text) if swept_option == "p" else int(np.rint(float(value_text)))
        new_settings = apply_sweep_value(session.settings, swept_option, swept_value)
        session.set_settings(new_settings.but(**settings_by_line.get(name, {})))

    charts.render_chart(
        key,
        f"{section_content.MEASURES[measure][0]} against {OVER_OPTION.choices[swept_option]}",
        traces,
        layout,
        apply_point_settings,
    )
