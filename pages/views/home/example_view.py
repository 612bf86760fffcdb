"""The Home page: one example image, with its neighbours and their vote."""

from functools import partial

import streamlit as st

from knncore.datasets.dataset import Dataset
from knncore.experiments import explanations
from knncore.reports.markup import build_tag
from pages.components import browser, digit_markup, job_progress
from pages.components.markup import build_label_badge
from pages.state.session_state import SessionState

PROGRESS_LABEL = "Preparing the training images"


def _request_next_example(session: SessionState, row: int, _action: str) -> None:
    """Make the next run search for an example after `row`."""
    st.session_state["next example"] = row + 1
    session.update_view(example=None)


def _select_example_row(session: SessionState, dataset: Dataset, split: str) -> int:
    """Return the view's `example`, or else search `split` for a row whose vote is split."""
    row: int | None = session.view["example"]
    if row is None:
        start_row = st.session_state.get("next example", 0)
        task = explanations.create_split_vote_search_task(
            dataset, session.settings, split, start_row
        )
        row = job_progress.wait_for_shared_result(
            task, PROGRESS_LABEL, session.upload_store, is_interactive=True
        )
        if start_row:  # Store the row in the view, so that the link opens the same image.
            session.update_view(example=row)
            st.session_state["next example"] = 0
            st.rerun()
    return row


def render_example(session: SessionState, dataset: Dataset) -> None:
    """Render the prediction for one image of `dataset`, and a button that selects another."""
    split = "test" if dataset.test else "train"
    samples = dataset.get_splits()[split]
    row = _select_example_row(session, dataset, split) % len(samples)
    task = explanations.create_prediction_task(dataset, session.settings, split, row)
    prediction = job_progress.wait_for_shared_result(
        task, PROGRESS_LABEL, session.upload_store, is_interactive=True
    )
    true_label = str(samples.labels[row])
    neighbours_title = digit_markup.format_neighbours_title(prediction)
    titles = ("1. A new image", f"2. {neighbours_title}", "3. Their vote")
    panel = digit_markup.build_prediction_panel(
        prediction, titles, session.class_names, query_caption=samples.names[row]
    )
    is_correct = prediction.label == true_label
    outcome = "which is correct." if is_correct else f"but the real answer is {true_label}."
    badge = build_label_badge(prediction.label, session.class_names)
    panel[-1].append(build_tag("p.outcome", "It comes back ", badge, f", {outcome}"))
    button = build_tag("div", digit_markup.build_pill_button("Another image", "next_example"))
    browser.render_markup(
        "example",
        build_tag("div.panel", panel, button),
        on_select=partial(_request_next_example, session, row),
    )
