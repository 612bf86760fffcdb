"""The Compare page: two settings side by side."""

from collections.abc import Sequence
from xml.etree.ElementTree import Element

import streamlit as st

from knncore.datasets.dataset import Dataset
from knncore.experiments.comparison import COMPARABLE_OPTIONS, Comparison
from knncore.reports import listings, section_content, snippets
from knncore.reports.markup import build_figure
from knncore.settings import OPTIONS, Settings
from pages.components import browser, controls, digit_markup, loading, sharing
from pages.components.markup import build_class_image, escape_markdown
from pages.state.session_state import SessionState

PAGE_SIZE = 36
TEXTBOOK_SETTINGS = Settings.preset("textbook")


def _set_compared_settings(
    session: SessionState, settings_a: Settings, settings_b: Settings
) -> None:
    """Store `settings_a` as the session's settings, and `settings_b` in the `b_` parameters."""
    session.set_settings(settings_a)
    session.update_view(
        page=1, **{f"b_{name}": getattr(settings_b, name) for name in COMPARABLE_OPTIONS}
    )


def _build_error_figure(
    comparison: Comparison, sample_index: int, class_names: Sequence[str]
) -> Element:
    """Return the image at `sample_index`, captioned with both predictions and its true label."""
    dataset_class_names = comparison.a.data.class_names
    true_label = dataset_class_names[comparison.a.table.y_true[sample_index]]
    label_a = dataset_class_names[comparison.a.predicted_indices[sample_index]]
    label_b = dataset_class_names[comparison.b.predicted_indices[sample_index]]
    predictions_text = f"A: {label_a} · B: {label_b}"
    image = build_class_image(
        comparison.a.get_sample_image(sample_index),
        f"{comparison.a.get_sample_name(sample_index)}, real {true_label}",
        true_label,
        class_names,
    )
    return build_figure(
        image,
        predictions_text,
        digit_markup.build_small_text(f"real {true_label}"),
        digit_markup.build_small_text(comparison.a.get_sample_name(sample_index)),
    )


def _render_b_option(session: SessionState, name: str, settings_b: Settings) -> None:
    """Render the widget of the option `name` of `settings_b`, if it is applicable."""

    def update_option(value: object) -> None:
        session.update_view(page=1, **{f"b_{name}": value})

    if OPTIONS[name].is_applicable(settings_b):
        controls.render_option_widget(
            OPTIONS[name], f"compare.b_{name}", getattr(settings_b, name), update_option
        )


def render_pair_comparison(session: SessionState, dataset: Dataset) -> None:
    """Render the scores of settings A and B, and the images that only one of them misclassifies."""
    settings_a, view = session.settings, session.view
    settings_b = settings_a.but(**{name: view[f"b_{name}"] for name in COMPARABLE_OPTIONS})
    # A and B must score the same images, and `train_size` and `subset` also select them.
    if settings_a.on not in ("test", "validation"):
        settings_b = settings_b.but(train_size=settings_a.train_size, subset=settings_a.subset)
    elif settings_a.test_size and "first" in (settings_a.subset, settings_b.subset):
        settings_b = settings_b.but(subset=settings_a.subset)
    verdict_container = st.container()
    left, right = st.columns(2, border=True)
    left.markdown(f"**A** · {escape_markdown(settings_a.describe())}")
    right.markdown(f"**B** · {escape_markdown(settings_b.describe())}")
    with left:
        a_row = st.container(horizontal=True, vertical_alignment="bottom")
        evaluation_a = loading.load_evaluation(dataset, settings_a, session.upload_store)
    with right:
        b_row = st.container(horizontal=True, vertical_alignment="bottom")
        b_score_container = b_row.container()
        with b_row.popover("Change B", icon=":material/tune:"):
            for name in COMPARABLE_OPTIONS:
                _render_b_option(session, name, settings_b)
        comparison = Comparison(
            evaluation_a, loading.load_evaluation(dataset, settings_b, session.upload_store)
        )
    for container, side in ((a_row, comparison.a), (b_score_container, comparison.b)):
        label = f"Errors in {side.total:,}, in {side.seconds:.2f} s"
        container.metric(label, f"{side.errors:,} ({side.errors / side.total:.2%})")
    a_row.caption("Set in the sidebar", width="content")
    verdict_container.info(comparison.verdict(), icon=":material/balance:")

    default_settings = Settings(dataset=settings_a.dataset)
    with st.container(horizontal=True, gap="xsmall"):
        for label, settings_pair in {
            "The book against rank-weighted votes": (
                TEXTBOOK_SETTINGS,
                TEXTBOOK_SETTINGS.but(vote="rank"),
            ),
            "The book against adaptive votes": (
                TEXTBOOK_SETTINGS,
                TEXTBOOK_SETTINGS.but(vote="adaptive"),
            ),
            "Pixels against the best": (
                default_settings,
                Settings.preset("best", dataset=settings_a.dataset),
            ),
        }.items():
            st.button(
                label,
                on_click=_set_compared_settings,
                args=(session, *settings_pair),
                icon=":material/bolt:",
            )
    listing = listings.format_comparison_listing(comparison)
    if len(comparison.either_error_indices) <= 30:
        st.code(listing, None, wrap_lines=True)
    exclusive_errors = {"a": comparison.only_a, "b": comparison.only_b}
    choice_labels = {
        side: f"Only {side.upper()} is wrong ({len(error_indices):,})"
        for side, error_indices in exclusive_errors.items()
    }
    error_indices = exclusive_errors[
        controls.render_single_select(session, "only", "Whose mistakes", choice_labels, page=1)
    ]
    page_slice = controls.get_page_slice(view, len(error_indices), PAGE_SIZE)
    browser.render_markup(
        "exclusive-errors",
        digit_markup.build_grid(
            _build_error_figure(comparison, sample_index, session.class_names)
            for sample_index in error_indices[page_slice]
        ),
        scroll_trigger=page_slice.start,
    )
    controls.render_pagination(session, len(error_indices), PAGE_SIZE)
    download = "comparison.txt", lambda: listing + "\n"
    code = snippets.format_comparison_code(settings_a, settings_b)
    sharing.render_export_controls(
        session,
        "Two settings",
        settings_a,
        lambda: section_content.build_comparison_content(comparison),
        code,
        {"Two-column listing": download},
    )
