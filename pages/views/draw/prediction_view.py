"""The Draw page: render the recognised digits, their neighbours and the preprocessing steps."""

from collections.abc import Sequence
from functools import partial
from itertools import chain

import numpy as np
import streamlit as st

from knncore.datasets import sources
from knncore.experiments import embedding, explanations, preparation
from knncore.handwriting import stroke_codec, templates
from knncore.handwriting.recognition import (
    RecognisedDigit,
    Recogniser,
    format_lines,
    render_as_sample,
)
from knncore.reports.markup import Content, build_figure, build_tag
from pages.components import browser, charts, digit_markup, embedding_chart, job_progress, loading
from pages.components.markup import build_class_image, build_label_badge, escape_markdown
from pages.state.session_state import SessionState
from pages.state.url_codec import View
from pages.views.draw.input_view import RecognisedInput, build_annotated_photo

MAX_LARGE_TEXT_LENGTH = 12


def _handle_action(session: SessionState, action: str) -> None:
    """Apply `action`: an example's name, "unjoin", "join INDEX", or a digit index to select."""
    if action in templates.EXAMPLE_NAMES:
        session.update_view(
            input="canvas",
            drawing=stroke_codec.encode_strokes(templates.get_example_strokes(action)),
            open=0,
            joined=(),
        )
        session.link_load_count += 1
    elif action == "unjoin":
        session.update_view(joined=(), open=0)
    elif action.startswith("join "):
        join_index = int(action.split()[1])
        # Join indices refer to the digits before any join.
        for previous_index in sorted(session.view["joined"]):
            join_index += previous_index <= join_index
        session.update_view(
            joined=(*session.view["joined"], join_index), open=int(action.split()[1])
        )
    elif action.isdecimal():
        session.update_view(open=int(action))


def _build_empty_state(recognised_input: RecognisedInput, recogniser: Recogniser) -> list[Content]:
    """Return the message and the example buttons that are shown while there is no digit."""
    example_buttons = (
        build_tag(
            "button",
            build_figure(
                build_class_image(
                    recogniser.style.draw_strokes(templates.get_example_strokes(name)), "", name[-1]
                ),
                name,
            ),
            data_action=name,
        )
        for name in templates.EXAMPLE_NAMES
    )
    message = (
        "That is only a dot. Draw a little more."
        if recognised_input.strokes
        else "The answer will appear here."
    )
    example_block = digit_markup.build_titled_block(
        "Or try one of the generated forms that it knows", build_tag("div.row", *example_buttons)
    )
    return [build_tag("p", message), example_block]


def _build_recognition_notes(
    view: View,
    recognised_input: RecognisedInput,
    digits: list[RecognisedDigit],
    selected_index: int,
) -> list[Content]:
    """Return notes on outliers and ignored strokes, and the buttons that join or unjoin digits."""
    notes: list[Content] = []
    if any(digit.is_outlier for digit in digits):
        guess_details = build_tag(
            "details",
            build_tag("summary", "Show the guess"),
            build_tag("p", format_lines(recognised_input.lines, guess_outliers=True)),
        )
        notes += [
            build_tag(
                "p",
                digit_markup.build_flag("unlike any digit"),
                "A ? is far from every known digit.",
            ),
            guess_details,
        ]
    if unused_stroke_count := len(recognised_input.strokes or ()) and len(
        recognised_input.strokes or ()
    ) - sum(len(digit.component.parts) for digit in digits):
        subject = (
            "One stroke is" if unused_stroke_count == 1 else f"{unused_stroke_count} strokes are"
        )
        notes.append(
            digit_markup.build_small_text(
                f"{subject} too small or too flat to be a digit, and left out."
            )
        )
    buttons = []
    if len(digits) > 1:
        join_label = (
            "This is one digit"
            if len(digits) == 2
            else "Join it to the next"
            if selected_index + 1 < len(digits)
            else "Join it to the one before"
        )
        buttons.append(
            digit_markup.build_pill_button(
                join_label, f"join {min(selected_index, len(digits) - 2)}"
            )
        )
    if view["joined"]:
        buttons.append(digit_markup.build_pill_button("Undo the join", "unjoin"))
    return [*notes, build_tag("div.pills", *buttons) if buttons else None]


def render_prediction(
    session: SessionState, recognised_input: RecognisedInput, recogniser: Recogniser
) -> RecognisedDigit | None:
    """Render the recognised text and the selected digit's neighbours. Return that digit or None."""
    if recognised_input.error_message:
        st.error(escape_markdown(recognised_input.error_message))
        return None
    if not recognised_input.lines:
        browser.render_markup(
            "prediction",
            *_build_empty_state(recognised_input, recogniser),
            on_select=partial(_handle_action, session),
        )
        return None
    digits, text = list(chain(*recognised_input.lines)), format_lines(recognised_input.lines)
    selected_index = min(session.view["open"], len(digits) - 1)
    digit: RecognisedDigit = digits[selected_index]
    digit_buttons = (
        build_tag(
            "button",
            build_figure(
                build_class_image(line_digit.prediction.image, f"Digit {index + 1}"),
                build_label_badge(line_digit.text, session.class_names),
            ),
            data_action=index,
            aria_pressed=str(index == selected_index).lower(),
        )
        for index, line_digit in enumerate(digits)
    )
    text_element = build_tag(
        "div.recognised-text.long-text"
        if len(text) > MAX_LARGE_TEXT_LENGTH
        else "div.recognised-text",
        text,
        role="status",
    )
    titles = (
        "What the model sees",
        digit_markup.format_neighbours_title(digit.prediction),
        "Their vote",
    )
    panel = digit_markup.build_prediction_panel(digit.prediction, titles, session.class_names)
    panel.insert(1, panel[-1])  # Put the vote beside the image, and the neighbours below.
    del panel[-1]
    browser.render_markup(
        "prediction",
        digit_markup.build_titled_block("It reads", text_element),
        build_tag("div.strip", *digit_buttons) if len(digits) > 1 else None,
        *_build_recognition_notes(session.view, recognised_input, digits, selected_index),
        panel,
        on_select=partial(_handle_action, session),
    )
    return digit


def render_disagreement_notice(
    recognised_input: RecognisedInput, class_names: Sequence[str]
) -> None:
    """Render a notice if the most accurate recogniser disagrees with the effective settings."""
    best_text, current_text = (
        format_lines(lines, guess_outliers=True).replace("\n", " / ")
        for lines in (recognised_input.best_lines, recognised_input.lines)
    )
    if (
        recognised_input.lines
        and best_text != current_text
        and set(class_names) <= set("0123456789")
    ):
        st.info(f"The most accurate recogniser disagrees: it says **{best_text}**.")


def render_prediction_details(
    session: SessionState,
    recognised_input: RecognisedInput,
    digit: RecognisedDigit | None,
    recogniser: Recogniser,
) -> None:
    """Render the expanders with the preprocessing steps and the embedding of `digit`."""
    container = st.container()
    if digit is None:
        return
    with container:
        steps_expander = st.expander(
            "Step by step",
            bool(recognised_input.recognised_image),
            icon=":material/footprint:",
            key=f"steps_expander.{bool(recognised_input.recognised_image)}",
            on_change="rerun",
        )
        if steps_expander.open:
            with steps_expander:
                _render_preprocessing_steps(session, recognised_input, digit, recogniser)
        map_expander = st.expander(
            "See it on the map",
            icon=":material/scatter_plot:",
            key="map_expander",
            on_change="rerun",
        )
        if map_expander.open:
            with map_expander:
                _render_embedding_map(session, digit)


def _render_preprocessing_steps(
    session: SessionState,
    recognised_input: RecognisedInput,
    digit: RecognisedDigit,
    recogniser: Recogniser,
) -> None:
    """Render each image from the raw input to the features of `digit`."""
    sample, max_value = digit.prediction.image, 255
    model = recogniser.reference_set.build_model(
        np.arange(1)
    )  # One row suffices to show the steps.
    if not session.uses_best_recogniser:
        dataset = loading.load_split_dataset(session)
        model = job_progress.wait_for_shared_result(
            preparation.create_model_task(dataset, session.settings),
            "Preparing the training images",
            session.upload_store,
            is_interactive=True,
        )
        sample, max_value = (
            render_as_sample(digit.component, dataset, session.settings)[0],
            dataset.max_value,
        )
    cleanup_images = (
        recognised_input.recognised_image.step_images if recognised_input.recognised_image else {}
    )
    cleanup_figures = [
        build_figure(build_annotated_photo(image, name), f"{step_number}. {name}")
        for step_number, (name, image) in enumerate(cleanup_images.items(), 1)
    ]
    feature_images = {
        "Drawn like the training images": digit.prediction.image
    } | explanations.visualise_preprocessing(model, sample, max_value)
    search_description = (
        f"Then the {len(digit.prediction.neighbours)} nearest are found, by the "
        f"{model.metric.label} distance: {model.metric.help}."
    )
    browser.render_markup(
        "steps",
        digit_markup.build_grid(
            [
                *cleanup_figures,
                *digit_markup.build_step_figures(feature_images, len(cleanup_images) + 1),
            ],
            9,
        ),
        build_tag("p", search_description),
    )


def _render_embedding_map(session: SessionState, digit: RecognisedDigit) -> None:
    """Render `digit` and its neighbours on the embedding of the training set."""
    dataset = (
        job_progress.wait_for_shared_result(
            sources.create_built_in_task("mnist"), "Loading MNIST", is_interactive=True
        )
        if session.uses_best_recogniser
        else loading.load_split_dataset(session)
    )
    features = session.effective_settings.features if dataset.train.raw_values is None else "binary"
    train_embedding = job_progress.wait_for_shared_result(
        embedding.create_embedding_task(dataset, "train", features),
        "Laying out the map",
        session.upload_store,
    )
    grey_images = np.stack(
        [digit.prediction.image, *(neighbour.image for neighbour in digit.prediction.neighbours)]
    )
    points = train_embedding.embed_samples(
        np.rint(grey_images * (dataset.max_value / 255)).astype(np.uint8)
    )
    traces = embedding_chart.build_class_traces(
        dataset, "train", train_embedding, session.class_names, opacity=0.55
    )
    traces += [
        embedding_chart.build_highlight_trace("Its neighbours", points[1:]),
        embedding_chart.build_highlight_trace(
            "Your drawing", points[:1], symbol="star", size=18, line={"width": 1}
        ),
    ]
    charts.render_chart(
        "drawing-map",
        "Your drawing on the map of the training images",
        traces,
        embedding_chart.build_layout(dataset),
    )
    st.caption(
        "The star is your drawing, and the rings are its neighbours. Each is put "
        "beside the most similar image on the map."
    )
