"""The Mistakes page: the headline scores, the text listing and the exports."""

import streamlit as st

from knncore.experiments.evaluation import Evaluation
from knncore.reports import listings, section_content, snippets, spreadsheets
from knncore.settings import SCORING_METHODS
from pages.components import sharing
from pages.state.session_state import SessionState


def render_headline_scores(evaluation: Evaluation) -> None:
    """Render the error count, the error rate and the accuracy of `evaluation`."""
    with st.container(horizontal=True, gap="medium"):
        st.metric(f"Errors in {evaluation.total:,}", f"{evaluation.errors:,}", width="content")
        st.metric("Error rate", f"{evaluation.errors / evaluation.total:.2%}", width="content")
        st.metric("Accuracy", f"{1 - evaluation.errors / evaluation.total:.2%}", width="content")


def render_listing(session: SessionState, evaluation: Evaluation) -> None:
    """Render the errors of `evaluation` as the book prints them, and the exports."""
    listing = listings.format_listing(evaluation)
    st.code(listing, None, wrap_lines=True, height=480 if evaluation.errors > 18 else "content")
    render_exports(session, evaluation, listing)


def render_exports(session: SessionState, evaluation: Evaluation, listing: str = "") -> None:
    """Render the report, code and download controls. A non-empty `listing` is a download too."""
    downloads = {
        "All predictions as CSV": (
            "predictions.csv",
            lambda: spreadsheets.tabulate_predictions(evaluation).to_csv(),
        )
    }
    if listing:
        downloads["Listing"] = "mistakes.txt", lambda: listing + "\n"
    sharing.render_export_controls(
        session,
        f"Scores and mistakes: {SCORING_METHODS[session.settings.on].label.lower()}",
        session.settings,
        lambda: section_content.build_evaluation_content(evaluation),
        snippets.format_evaluation_code(session.settings),
        {**downloads},
    )
