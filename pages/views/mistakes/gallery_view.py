"""The Mistakes page: misclassified images with their neighbours, and the explanation dialog."""

from collections.abc import Sequence
from xml.etree.ElementTree import Element

import numpy as np
import streamlit as st

from knncore.experiments import explanations
from knncore.experiments.evaluation import Evaluation
from knncore.prediction import build_neighbour_samples
from knncore.reports.listings import describe_prediction
from knncore.reports.markup import build_tag
from knncore.settings import Settings
from pages.components import browser, controls, digit_markup, job_progress, sharing
from pages.components.markup import build_class_image
from pages.state.session_state import SessionState
from pages.views.mistakes import score_views

PAGE_SIZE = 12
MAX_CARD_NEIGHBOURS = 3


def build_mistake_card(
    evaluation: Evaluation,
    sample_index: int,
    settings: Settings,
    class_names: Sequence[str],
    *notes: Element | str | None,
) -> Element:
    """Return a button with the image at `sample_index`, its nearest neighbours and `notes`."""
    table, neighbour_count = evaluation.table, min(evaluation.settings.k, MAX_CARD_NEIGHBOURS)
    row = int(table.rows[sample_index])
    indices_and_distances = (
        table.indices[sample_index, :neighbour_count],
        table.distances[sample_index, :neighbour_count],
    )
    neighbour_figures = (
        digit_markup.build_neighbour_figure(neighbour, class_names, show_details=False)
        for neighbour in build_neighbour_samples(
            evaluation.data, evaluation.settings, *indices_and_distances
        )
    )
    thumbnails = build_tag(
        "div.thumbnails",
        build_class_image(evaluation.get_sample_image(sample_index), ""),
        *neighbour_figures,
    )
    footer = build_tag(
        "span.small-text",
        digit_markup.build_unconfirmed_label_flag(settings, table.split_name, row),
        *notes,
    )
    return build_tag(
        "button.card",
        build_tag("span", describe_prediction(evaluation, sample_index)),
        thumbnails,
        footer,
        data_action=row,
    )


def render_gallery(session: SessionState, evaluation: Evaluation) -> None:
    """Render one page of the filtered errors of `evaluation`, beside its confusion matrix."""
    view = session.view
    left, right = st.columns([8, 5], gap="medium")
    with left:
        with st.container(horizontal=True, gap="xsmall"):
            true_label = controls.render_class_filter(
                session, "label", "Real answer", evaluation.data
            )
            predicted_label = controls.render_class_filter(
                session, "answer", "Came back", evaluation.data
            )
            sort_binding = controls.bind_to_view(session, "sort", "menu", page=1)
            controls.render_selectbox(
                "Order", controls.get_choice_labels(session.page, "sort"), width=150, **sort_binding
            )
        error_indices = evaluation.filter_errors(true_label, predicted_label, view["sort"])
        page_slice = controls.get_page_slice(view, len(error_indices), PAGE_SIZE)
        page_indices = error_indices[page_slice]
        cards = (
            build_mistake_card(
                evaluation,
                sample_index,
                session.settings,
                session.class_names,
                digit_markup.build_flag("decided by a tie") if is_tied else None,
                f"{vote_fraction:.0%} of the vote",
            )
            for sample_index, vote_fraction, is_tied in zip(
                page_indices,
                evaluation.compute_predicted_fractions(page_indices),
                evaluation.is_decided_by_tie(page_indices),
                strict=True,
            )
        )
        range_text = controls.format_page_range(page_slice, len(error_indices), "mistakes")
        filter_text = f" with real answer {true_label}" * bool(
            true_label
        ) + f" that came back {predicted_label}" * bool(predicted_label)
        browser.render_markup(
            "gallery",
            build_tag("span.small-text", range_text + filter_text, role="status"),
            build_tag("div.cards", *cards),
            on_select=lambda row: session.update_view(open=int(row)),
            scroll_trigger=(page_slice.start, true_label, predicted_label),
        )
        controls.render_pagination(session, len(error_indices), PAGE_SIZE)
    with right:
        score_views.render_confusion_matrix(session, evaluation, true_label, predicted_label)


def render_explanation_dialog(session: SessionState, evaluation: Evaluation, row: int) -> None:
    """Open a dialog with the neighbours of `row`, and each pixel's term in their distances."""
    sample_indices = np.flatnonzero(evaluation.table.rows == row)
    if len(sample_indices) == 0:
        st.warning(f"The link parameter open is {row}, but that image is not in the scored set.")
        return
    sample_index, class_names = int(sample_indices[0]), evaluation.data.class_names
    prediction, true_label = (
        evaluation.get_prediction(sample_index),
        class_names[evaluation.table.y_true[sample_index]],
    )
    decompositions = job_progress.wait_for_shared_result(
        explanations.create_distance_decomposition_task(evaluation, sample_index),
        "Taking the distances apart",
        session.upload_store,
        is_interactive=True,
    )
    columns = [
        build_tag(
            "div.stack",
            digit_markup.build_neighbour_figure(neighbour, session.class_names),
            build_class_image(terms, f"Where it differs from {neighbour.name}"),
        )
        for neighbour, terms in decompositions
    ]
    if len(decompositions) > min(evaluation.settings.k, explanations.MAX_DECOMPOSED_NEIGHBOURS):
        columns[-1].append(digit_markup.build_small_text(f"The nearest real {true_label}"))
    possible_labels = [
        class_names[class_index]
        for class_index in np.flatnonzero(evaluation.find_possible_classes(sample_indices)[0])
    ]
    tie_note = f"Another tie rule or training order could give {' or '.join(possible_labels)}."
    unconfirmed_flag = digit_markup.build_unconfirmed_label_flag(
        session.settings, evaluation.table.split_name, row
    )
    content = (
        build_tag("strong", describe_prediction(evaluation, sample_index)),
        build_tag("p", digit_markup.build_flag("decided by a tie"), tie_note)
        if len(possible_labels) > 1
        else None,
        None
        if unconfirmed_flag is None
        else build_tag(
            "p",
            unconfirmed_flag,
            "A crowd study (Northcutt et al. 2021) did not confirm this label.",
        ),
        digit_markup.build_prediction_panel(
            prediction,
            ("The image", digit_markup.format_neighbours_title(prediction), "Their vote"),
            session.class_names,
        ),
        digit_markup.build_titled_block(
            "What makes up each distance: the brighter a pixel, the more it adds",
            digit_markup.build_grid(columns, 6),
        ),
    )

    @st.dialog(
        "Why this answer?", width="medium", on_dismiss=lambda: session.update_view(open=None)
    )
    def open_dialog() -> None:
        browser.render_markup("explanation-dialog", *content)
        sharing.render_share_menu(session, "share-mistake")

    open_dialog()
