"""The Mistakes page: the confusion matrix, each class's scores, and its hardest images."""

from collections.abc import Sequence
from xml.etree.ElementTree import Element

import numpy as np
import streamlit as st

from knncore.experiments.evaluation import Evaluation
from knncore.reports import section_content, snippets, spreadsheets, static_charts
from knncore.reports.markup import Content, build_figure, build_table, build_tag, encode_png
from pages.components import browser, controls, digit_markup, sharing
from pages.components.markup import build_class_image, build_label_badge
from pages.state.session_state import SessionState

MAX_MATRIX_CLASSES = 14  # With more classes, only the most frequent confusions are listed.
RANKED_IMAGE_COUNT = 6  # The number of images at each end of the ranking.


def _build_confusion_matrix(
    evaluation: Evaluation, true_label: str, predicted_label: str, class_names: Sequence[str]
) -> Element:
    """Return the confusion matrix, with the cell (`true_label`, `predicted_label`) selected.

    Above `MAX_MATRIX_CLASSES` classes, return a table of the 20 most frequent confusions.
    """
    counts, dataset_class_names = evaluation.confusion(), evaluation.data.class_names
    error_counts = counts - np.diag(counts.diagonal())

    def build_count_button(true_index: int, predicted_index: int) -> Element:
        return build_tag(
            "button",
            str(counts[true_index, predicted_index]),
            data_action=f"{true_index} {predicted_index}",
            aria_label=(
                f"{counts[true_index, predicted_index]} of real {dataset_class_names[true_index]} "
                f"came back {dataset_class_names[predicted_index]}"
            ),
            aria_pressed=str(
                (true_label, predicted_label)
                == (dataset_class_names[true_index], dataset_class_names[predicted_index])
            ).lower(),
        )

    def build_cell(true_index: int, predicted_index: int) -> Element:
        if true_index == predicted_index:
            return build_tag("td.diagonal", str(counts[true_index, predicted_index]))
        count = error_counts[true_index, predicted_index]
        cell_style = f"--intensity:{12 + 53 * count / error_counts.max():.0f}%" if count else ""
        return build_tag(
            "td",
            build_count_button(true_index, predicted_index) if count else None,
            style=cell_style,
        )

    if len(dataset_class_names) > MAX_MATRIX_CLASSES:
        top_confusions = zip(
            *np.divmod(
                np.argsort(-error_counts.ravel(), kind="stable")[:20], len(dataset_class_names)
            ),
            strict=True,
        )
        table_rows = [
            (
                build_label_badge(dataset_class_names[true_index], class_names),
                build_label_badge(dataset_class_names[predicted_index], class_names),
                build_count_button(true_index, predicted_index),
            )
            for true_index, predicted_index in top_confusions
            if error_counts[true_index, predicted_index]
        ]
        return build_table(["Real", "Came back", "Times"], table_rows)
    header_row = build_tag(
        "tr",
        build_tag("th"),
        *(
            build_tag("th", build_label_badge(name, class_names), scope="col")
            for name in dataset_class_names
        ),
    )
    body_rows = (
        build_tag(
            "tr",
            build_tag("th", build_label_badge(name, class_names), scope="row"),
            *(
                build_cell(true_index, predicted_index)
                for predicted_index in range(len(dataset_class_names))
            ),
        )
        for true_index, name in enumerate(dataset_class_names)
    )
    return build_tag("table.matrix", header_row, *body_rows)


def render_confusion_matrix(
    session: SessionState, evaluation: Evaluation, true_label: str, predicted_label: str
) -> None:
    """Render the confusion matrix and its downloads. A click on a cell filters the gallery."""
    # The callback must not refer to `evaluation`, which holds the dataset.
    dataset_class_names = evaluation.data.class_names

    def toggle_filter(action: str) -> None:
        label_pair = tuple(dataset_class_names[int(class_index)] for class_index in action.split())
        new_true_label, new_predicted_label = (
            ("", "") if label_pair == (true_label, predicted_label) else label_pair
        )
        session.update_view(
            label=new_true_label, answer=new_predicted_label, page=1, show="gallery"
        )

    hint = "Rows are real answers, and columns predictions. Click a count to see those mistakes."
    matrix = digit_markup.build_titled_block(
        "Confusion matrix",
        _build_confusion_matrix(evaluation, true_label, predicted_label, session.class_names),
        digit_markup.build_small_text(hint),
    )
    browser.render_markup("confusion", matrix, on_select=toggle_filter)
    with st.container(horizontal=True, gap="xsmall"):
        sharing.render_download_button(
            "Matrix as PNG",
            "confusion.png",
            lambda: encode_png(
                static_charts.draw_confusion_matrix(evaluation.confusion(), dataset_class_names)
            ),
        )
        sharing.render_download_button(
            "Matrix as CSV",
            "confusion.csv",
            lambda: spreadsheets.tabulate_confusion(evaluation).to_csv(),
        )


def render_class_scores(session: SessionState, evaluation: Evaluation) -> None:
    """Render the cross-entropy, each class's precision, recall and F1, and the confusion matrix."""
    scores = evaluation.class_scores()
    rows: list[tuple[Content, ...]] = [
        (
            build_label_badge(name, session.class_names),
            *(f"{score:.2%}" for score in class_metrics),
            f"{sample_count:,}",
        )
        for name, *class_metrics, sample_count in zip(
            evaluation.data.class_names, *scores.values(), strict=True
        )
    ]
    left, right = st.columns([8, 5], gap="medium")
    with left:
        st.markdown(
            f"The **cross-entropy** is {evaluation.cross_entropy():.4f}: lower means that the "
            "votes go more surely to the true class. "
            "**Precision** is how often a prediction of a class is "
            "correct, **recall** is how many of its images are found, and **F1** balances the two."
        )
        browser.render_markup(
            "scores", build_table(["Class", "Precision", "Recall", "F1", "Images"], rows)
        )
        sharing.render_download_button(
            "Scores as CSV",
            "scores.csv",
            lambda: spreadsheets.tabulate_class_scores(evaluation).to_csv(),
        )
    with right:
        render_confusion_matrix(session, evaluation, "", "")


def render_difficulty_ranking(session: SessionState, evaluation: Evaluation) -> None:
    """Render the images whose true class has the lowest and the highest fraction of the vote."""
    st.markdown(
        "An image is easy if the true class gets most of its vote, and hard if it gets little."
    )
    label = controls.render_class_filter(session, "label", "Class", evaluation.data)
    dataset_class_names = evaluation.data.class_names
    ranked_indices = evaluation.sort_by_difficulty(label)

    def build_tile(sample_index: int) -> Element:
        true_label, fraction_text = (
            dataset_class_names[evaluation.table.y_true[sample_index]],
            f" {evaluation.true_class_fractions[sample_index]:.0%}",
        )
        figure = build_figure(
            build_class_image(
                evaluation.get_sample_image(sample_index), "", true_label, session.class_names
            ),
            build_label_badge(true_label, session.class_names),
            fraction_text,
            digit_markup.build_small_text(evaluation.get_sample_name(sample_index)),
        )
        return build_tag("button", figure, data_action=evaluation.table.rows[sample_index])

    browser.render_markup(
        "difficulty-ranking",
        digit_markup.build_titled_block(
            "Hardest",
            digit_markup.build_grid(map(build_tile, ranked_indices[::-1][:RANKED_IMAGE_COUNT]), 6),
        ),
        digit_markup.build_titled_block(
            "Easiest",
            digit_markup.build_grid(map(build_tile, ranked_indices[:RANKED_IMAGE_COUNT]), 6),
        ),
        on_select=lambda row: session.update_view(open=int(row)),
    )
    sharing.render_export_controls(
        session,
        f"The easiest and hardest images{f' of class {label}' * bool(label)}",
        evaluation.settings,
        lambda: section_content.build_difficulty_content(evaluation, label, RANKED_IMAGE_COUNT),
        snippets.format_difficulty_code(evaluation.settings, label),
    )
