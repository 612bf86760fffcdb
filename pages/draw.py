"""The Draw page: recognise digits on a canvas or in a photo."""

import streamlit as st

import pages.server.preload  # noqa: F401 (must precede the other project imports)
from knncore.handwriting.recognition import create_recogniser_task
from pages.components import controls, job_progress, page_shell
from pages.state.session_state import SessionState
from pages.views.draw import input_view, prediction_view, user_samples_view


def render_draw_page(session: SessionState) -> None:
    """Render the input and its prediction side by side, with details and samples below."""
    page_shell.render_header(
        session, "Draw", "Write anywhere, at any size. The nearest known digits vote on it."
    )
    left, right = st.columns(2, gap="medium")
    with left:
        input_source = controls.render_single_select(session, "input", "Input", open=0, joined=())
        input_container = st.container()
    with right:
        recogniser = job_progress.wait_for_shared_result(
            create_recogniser_task(), "Getting the recogniser ready", is_interactive=True
        )
        recognised_input = input_view.recognise_input(
            session, input_source, recogniser, input_container
        )
        digit = prediction_view.render_prediction(session, recognised_input, recogniser)
        if digit and session.uses_best_recogniser:
            user_samples_view.render_label_correction(session, digit)
        if not session.uses_best_recogniser:
            prediction_view.render_disagreement_notice(recognised_input, session.class_names)
            st.button(
                "Use the most accurate recogniser",
                on_click=session.update_view,
                kwargs={"reader": "best"},
            )
    prediction_view.render_prediction_details(session, recognised_input, digit, recogniser)
    user_samples_view.render_dataset_builder(session, recognised_input)
    user_samples_view.render_user_samples(session)


page_shell.run_as_fragment(render_draw_page)
