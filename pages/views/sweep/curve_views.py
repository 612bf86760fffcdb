"""The sections of the Sweep page. `source_dataset` is `dataset` before it is split."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import streamlit as st

from knncore._utils.cache import CACHE, CachedTask
from knncore.datasets.dataset import Dataset
from knncore.errors import InputError
from knncore.experiments import explanations, sweeps
from knncore.experiments.neighbour_tables import NeighbourTable
from knncore.experiments.sweeps import Curve
from knncore.reports import section_content, snippets, spreadsheets
from knncore.reports.markup import Content, build_figure
from knncore.settings import OPTIONS, SCORING_METHODS, Settings
from pages.components import browser, controls, digit_markup, job_progress, loading, sharing
from pages.components.markup import build_class_image, escape_markdown
from pages.server.streamlit_adapter import Container
from pages.server.upload_store import UploadStore
from pages.state.session_state import SessionState
from pages.state.url_codec import View
from pages.views.sweep import curve_chart

VALIDATION_PROGRESS_LABEL = "Choosing a value on validation data"
VALUE_PLACEHOLDERS = {
    "k": "1, 3, 5, 9, 15",
    "train_size": "1000, 2000, 4000",
    "dimensions": "10, 20, 50",
    "p": "1, 2, 3",
}


def _parse_sweep_values(view: View, swept_option: str) -> tuple[float, ...]:
    """Parse the view's `values` as values of `swept_option`."""
    return sweeps.parse_values(view["values"], swept_option)


def _load_curve(
    session: SessionState,
    source_dataset: Dataset,
    dataset: Dataset,
    settings: Settings,
    swept_option: str = "k",
    values: Sequence[float] | None = None,
    repeats: int | None = None,
) -> Curve:
    """Wait for the sweep of `swept_option`, and return its curve.

    `values` and `repeats` default to the view's parameters.
    """

    def build_preview(partial_result: NeighbourTable | Curve) -> list[Content]:
        if isinstance(partial_result, Curve):
            return curve_chart.build_partial_preview(
                partial_result, settings.on, len(partial_result.values), "values"
            )
        if swept_option != "k":
            return []
        return curve_chart.build_partial_preview(
            sweeps.compute_k_curve(dataset, settings, partial_result),
            settings.on,
            len(partial_result.rows),
            "images",
        )

    sweep_values = _parse_sweep_values(session.view, swept_option) if values is None else values
    task = sweeps.create_curve_task(
        source_dataset, settings, swept_option, sweep_values, repeats or session.view["repeats"]
    )
    return job_progress.wait_for_shared_result(
        task,
        f"Scoring ({SCORING_METHODS[settings.on].label.lower()})",
        session.upload_store,
        build_preview=build_preview,
    )


def _describe_error_bars(curves: Collection[Curve], repeats: int) -> str:
    """Return a sentence on the error bars of `curves`, or on why `repeats` produced none."""
    if any(curve.spread is not None for curve in curves):
        return " Error bars are one standard deviation."
    return f" {sweeps.IDENTICAL_REPEATS_MESSAGE}" if repeats > 1 else ""


@dataclass(frozen=True)
class _Recommendation:
    """A section's summary of its curve. Only validation data can recommend a value."""

    text: str
    scored_sets: list[str]
    chosen_value: float | None = None
    pending_task: CachedTask[Curve] | None = None
    """The validation sweep, if it has not run yet."""


def _get_recommendation(
    session: SessionState,
    source_dataset: Dataset,
    dataset: Dataset,
    settings: Settings,
    curve: Curve,
) -> _Recommendation:
    """Return the recommendation for `curve` without starting a validation sweep.

    An uncached sweep is returned as `pending_task`, so that the chart is rendered first.
    """
    method = sweeps.select_recommendation_method(dataset, settings, curve.over)
    trend = sweeps.describe_trend(curve, settings.on)
    if method is None:
        return _Recommendation(trend, [settings.on])
    requested_repeats = session.view["repeats"]
    repeats = sweeps.select_choice_repeats(settings, requested_repeats)
    task = sweeps.create_curve_task(
        source_dataset,
        settings.but(on=method),
        curve.over,
        _parse_sweep_values(session.view, curve.over),
        repeats,
    )
    if CACHE.peek(task) is None:
        return _Recommendation(trend, [settings.on], pending_task=task)
    validation_curve = job_progress.wait_for_shared_result(
        task, VALIDATION_PROGRESS_LABEL, session.upload_store
    )
    test_curve = None
    if settings.on == "test":
        test_curve = _load_curve(
            session, source_dataset, dataset, settings, curve.over, repeats=repeats
        )
    sentences = [sweeps.describe_recommendation(validation_curve, method, test_curve)]
    if repeats != requested_repeats:
        sentences.append(sweeps.FIRST_SPLIT_ONLY_MESSAGE)
    if method != settings.on:
        sentences.append(f"The chart shows the {SCORING_METHODS[settings.on].label.lower()}.")
    return _Recommendation(
        " ".join(sentences), list(dict.fromkeys([settings.on, method])), validation_curve.best
    )


def _wait_for_recommendation(
    recommendation: _Recommendation, container: Container, store: UploadStore
) -> None:
    """Wait in `container` for a pending validation sweep, and then rerun the page to show it."""
    if recommendation.pending_task is None:
        return
    with container:
        try:
            job_progress.wait_for_shared_result(
                recommendation.pending_task, VALIDATION_PROGRESS_LABEL, store
            )
        except InputError as error:
            st.caption(f"No value is recommended. {escape_markdown(error.message)}")
            return
    st.rerun()


def _render_sweep_options(session: SessionState, swept_option: str) -> None:
    """Render the inputs for the values of `swept_option` and for the repeat count."""
    left, right = st.columns([2, 1])
    left.text_input(
        "Values",
        placeholder=VALUE_PLACEHOLDERS[swept_option],
        max_chars=200,
        help="The values to try. 1-30 means all of those. Leave it empty for the usual ones.",
        **controls.bind_to_view(session, "values", "text"),
    )
    right.number_input(
        "Repeats",
        1,
        100,
        help=sweeps.REPEATS_OPTION.help,
        **controls.bind_to_view(session, "repeats", "number"),
    )


def _render_measure_select(session: SessionState, swept_option: str) -> str:
    """Render the measure selector, and return its value. A sweep of k has no time measure."""
    measure_labels = {
        measure: label
        for measure, label in controls.get_choice_labels(session.page, "measure").items()
        if measure != "seconds" or swept_option != "k"
    }
    return controls.render_single_select(session, "measure", "Measure", measure_labels)


def _render_curve_exports(
    session: SessionState,
    title: str,
    settings: Settings,
    curves: dict[str, Curve],
    main_curve: Curve,
    summary: str,
    scoring_methods: list[str],
    measure: str,
) -> None:
    """Render the export controls for `curves`. The CSV includes the interval of `main_curve`."""

    def format_csv() -> str:
        table = spreadsheets.tabulate_curves(curves or {"Errors": main_curve})
        measure_label = "accuracy" if measure == "accuracy" else "error rate"
        intervals = zip(*curve_chart.compute_confidence_interval(main_curve, measure), strict=True)
        rows = [(*row, *interval) for row, interval in zip(table.rows, intervals, strict=False)]
        return spreadsheets.Table(
            [*table.header, f"{measure_label}: 95% from", f"{measure_label}: 95% to"], rows
        ).to_csv()

    sharing.render_export_controls(
        session,
        title,
        settings,
        lambda: section_content.build_curve_content(
            curves or {"Errors": main_curve}, summary, measure
        ),
        snippets.format_sweep_code(
            settings,
            scoring_methods,
            main_curve.over,
            _parse_sweep_values(session.view, main_curve.over),
            session.view["repeats"],
        ),
        {"Numbers as CSV": ("sweep.csv", format_csv)},
    )


def render_k_selection(session: SessionState, source_dataset: Dataset, dataset: Dataset) -> None:
    """Render the k that validation recommends, and a curve for each selected scoring method."""
    settings, summary_container, chart_container = session.settings, st.container(), st.container()
    method_labels = {
        method: entry.label
        for method, entry in SCORING_METHODS.items()
        if method in dataset.class_indices or method in ("loo", "folds")
    }
    with st.expander(
        "More curves, and chosen values",
        expanded=bool(session.view["curves"] or session.view["values"]),
    ):
        selected_methods = controls.render_multi_select(
            session, "curves", "Also show", method_labels
        )
        measure = _render_measure_select(session, "k")
        _render_sweep_options(session, "k")
    selected_validation_methods = [
        method for method in ("validation", "loo", "folds") if method in selected_methods
    ]
    validation_method = sweeps.select_validation_method(dataset, settings)
    validation_method = (
        validation_method
        if validation_method in selected_validation_methods
        or validation_method == settings.on
        or not selected_validation_methods
        else selected_validation_methods[0]
    )
    with summary_container:
        main_curve = _load_curve(
            session, source_dataset, dataset, settings.but(on=validation_method)
        )
        repeats = sweeps.select_choice_repeats(settings, session.view["repeats"])
        validation_curve = _load_curve(
            session, source_dataset, dataset, settings.but(on=validation_method), repeats=repeats
        )
        best_k, test_curve = validation_curve.best_k, None
        if dataset.test:
            test_curve = _load_curve(
                session, source_dataset, dataset, settings.but(on="test"), "k", [best_k], repeats
            )
        summary = sweeps.describe_recommendation(validation_curve, validation_method, test_curve)
        if repeats != session.view["repeats"]:
            summary += f" {sweeps.FIRST_SPLIT_ONLY_MESSAGE}"
        with st.container(horizontal=True, vertical_alignment="center"):
            st.subheader(f"Choose k = {best_k}", anchor=False, width="content")
            st.button(f"Use k = {best_k}", on_click=session.update_settings, kwargs={"k": best_k})
        st.markdown(summary)
    scoring_methods = list(dict.fromkeys([validation_method, *selected_methods]))
    with chart_container:
        curves = {
            SCORING_METHODS[method].label: _load_curve(
                session, source_dataset, dataset, settings.but(on=method)
            )
            for method in scoring_methods
        }
        style_order = list(
            dict.fromkeys([SCORING_METHODS[validation_method].label, *method_labels.values()])
        )
        curve_chart.render_curve_chart(
            session,
            "which-k",
            {name: (curve, {}) for name, curve in curves.items()},
            style_order,
            main_curve,
            measure,
            best_k,
        )
        st.caption(
            "A small k follows noise (overfitting), and a large k blurs the classes "
            "(underfitting). "
            "The test set takes no part in the choice: choosing k on it would make its score too "
            "good. Click a point to use its k."
            + _describe_error_bars(curves.values(), session.view["repeats"])
        )
    _render_curve_exports(
        session, "Choosing k", settings, curves, main_curve, summary, scoring_methods, measure
    )


def render_vote_rule_sweep(
    session: SessionState, source_dataset: Dataset, dataset: Dataset
) -> None:
    """Render the error against k for each selected vote rule."""
    settings, vote_labels = session.settings, OPTIONS["vote"].choices
    plotted_votes = session.view["votes"]
    # The recommendation must refer to a plotted curve.
    if plotted_votes and settings.vote not in plotted_votes:
        settings = settings.but(vote=plotted_votes[0])
    main_curve = _load_curve(session, source_dataset, dataset, settings)
    summary_container, chart_container = st.container(), st.container()
    with summary_container:
        recommendation = _get_recommendation(session, source_dataset, dataset, settings, main_curve)
        summary = f"{vote_labels[settings.vote]} vote. {recommendation.text}"
        st.markdown(summary)
    selected_votes = controls.render_multi_select(session, "votes", "Vote rules", vote_labels)
    measure = _render_measure_select(session, "k")
    with chart_container:
        # The current rule is first, so that it receives a click where lines overlap.
        ordered_votes = sorted(selected_votes, key=lambda vote: vote != settings.vote)
        series = {
            vote_labels[vote]: (
                _load_curve(session, source_dataset, dataset, settings.but(vote=vote)),
                {"vote": vote},
            )
            for vote in ordered_votes
        }
        curve_chart.render_curve_chart(
            session,
            "vote-rules",
            series,
            list(vote_labels.values()),
            main_curve,
            measure,
            recommendation.chosen_value,
        )
        st.caption("Click a point to use its k and its vote rule.")
    curves = {name: curve for name, (curve, _) in series.items()}
    _render_curve_exports(
        session,
        "Vote rules",
        settings,
        curves,
        main_curve,
        summary,
        recommendation.scored_sets,
        measure,
    )
    _wait_for_recommendation(recommendation, summary_container, session.upload_store)


def render_setting_sweep(
    session: SessionState, source_dataset: Dataset, dataset: Dataset, swept_option: str
) -> None:
    """Render the curve of `swept_option`: "train_size", "dimensions" or "p"."""
    settings, result_container = session.settings, st.container()
    measure = _render_measure_select(session, swept_option)
    _render_sweep_options(session, swept_option)
    curve_name = SCORING_METHODS[settings.on].label
    with result_container:
        main_curve = _load_curve(session, source_dataset, dataset, settings, swept_option)
        summary_container = st.container()
        with summary_container:
            recommendation = _get_recommendation(
                session, source_dataset, dataset, settings, main_curve
            )
            error_bar_note = _describe_error_bars([main_curve], session.view["repeats"])
            st.markdown(f"{recommendation.text} Click a point to use it.{error_bar_note}")
        curve_chart.render_curve_chart(
            session,
            swept_option,
            {curve_name: (main_curve, {})},
            [curve_name],
            main_curve,
            measure,
            recommendation.chosen_value,
        )
    if swept_option == "dimensions":
        _render_reconstructions(dataset, settings, main_curve, session.upload_store)
    _render_curve_exports(
        session,
        f"Error against {sweeps.OVER_OPTION.choices[swept_option].lower()}",
        settings,
        {curve_name: main_curve},
        main_curve,
        recommendation.text,
        recommendation.scored_sets,
        measure,
    )
    _wait_for_recommendation(recommendation, summary_container, session.upload_store)


def _render_reconstructions(
    dataset: Dataset, settings: Settings, curve: Curve, store: UploadStore
) -> None:
    """Render one image reconstructed from each dimension count in `curve`, with error and time."""
    unreduced_evaluation = loading.load_evaluation(dataset, settings.but(reduce="none"), store)
    task = explanations.create_reconstruction_task(
        dataset, sweeps.apply_sweep_value(settings, "dimensions", 1), curve.values.tolist()[:12]
    )
    reconstructions = job_progress.wait_for_shared_result(task, "Projecting an image", store)
    durations = [] if curve.seconds is None else curve.seconds.tolist()
    tiles = [
        build_figure(
            build_class_image(image, ""),
            f"{dimension_count:,} dimensions",
            digit_markup.build_small_text(f"{error_rate:.2%} errors"),
            digit_markup.build_small_text(f"{duration:.2f} s"),
        )
        for image, dimension_count, error_rate, duration in zip(
            reconstructions, curve.values, curve.rate, durations, strict=False
        )
    ]
    original_image = build_class_image(dataset.get_grey_image("train", 0), "")
    scores = (
        digit_markup.build_small_text(
            f"{unreduced_evaluation.errors / unreduced_evaluation.total:.2%} errors"
        ),
        digit_markup.build_small_text(f"{unreduced_evaluation.seconds:.2f} s"),
    )
    tiles.append(
        build_figure(original_image, f"All {dataset.train.images[0].size:,} pixels", *scores)
    )
    browser.render_markup(
        "reconstructions",
        digit_markup.build_titled_block(
            "What is kept of one image, and the time that fitting and searching take",
            digit_markup.build_grid(tiles, 6),
        ),
    )
