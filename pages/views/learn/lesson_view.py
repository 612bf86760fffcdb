"""The Learn page: the definitions of the five steps, and their common layout."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import streamlit as st

from knncore.datasets.dataset import Dataset
from knncore.experiments.lesson.worked_examples import get_knn_source_lines
from knncore.reports.markup import Content, build_tag
from pages.components import browser, digit_markup, page_shell
from pages.state import url_codec
from pages.state.session_state import SessionState
from pages.state.url_codec import View
from pages.views.learn import basic_steps, failure_modes_step, regions_step


@dataclass(frozen=True)
class LessonStep:
    """The text, quiz question and content builder of one step of the lesson."""

    name: str
    title: str
    description: str
    source_line_prefixes: tuple[str, ...]
    """The prefixes of the lines of knn.py that the step explains."""
    question: str
    answers: tuple[str, ...]
    correct_index: int
    explanation: str
    build_content: Callable[[View, Dataset], tuple[list[Content], list[Content]]]
    """Return the step's interactive column, and its column of numbers."""


STEPS = (
    LessonStep(
        "Pixels",
        "An image is numbers",
        "Each pixel is a number, from 0 for paper to 255 for full ink. Point at a pixel to see its "
        "value. To kNN, this image is only a list of 28 × 28 = 784 numbers.",
        ("a = a.astype",),
        "What is the value in the corner of the image?",
        ("0", "128", "255"),
        0,
        "There is no ink there. Point at it to check: most of the 784 numbers are 0.",
        basic_steps.build_pixels_step,
    ),
    LessonStep(
        "Distance",
        "A distance says how different two images are",
        "Compare the two images pixel by pixel, and make one number of all the differences. "
        "A small distance means that they look alike.",
        ("differences =", "squares =", "return float"),
        "Two images are exactly the same. What is their distance?",
        ("0", "1", "784"),
        0,
        "Every difference is 0, so the sum is 0. Press Another pair: the same digit by two "
        "writers is far from 0, but usually nearer than two different digits.",
        basic_steps.build_distance_step,
    ),
    LessonStep(
        "Vote",
        "Sort, keep k, and vote",
        "Measure the distance from the new image, the query, to every training image. Sort them. "
        "The k nearest each give one vote for their label.",
        ("distances =", "order =", "return order", "votes ="),
        "The nearest image has the wrong label. Which k classifies this query correctly?",
        ("k = 1", "k = 3", "No k"),
        1,
        "With k = 3, the next two neighbours outvote the nearest one. Try both.",
        basic_steps.build_vote_step,
    ),
    LessonStep(
        "Regions",
        "k shapes the decision regions",
        "Here each digit is only two numbers, so it is a point. The colour at each position is "
        "kNN's answer there. Drag the ring, and change k.",
        ("label, _count",),
        "With k = 1, what is the training error?",
        ("0%", "The same as the test error", "Higher than the test error"),
        0,
        "Each training point is its own nearest neighbour. So a training error of 0% says nothing "
        "about new images. That is overfitting.",
        regions_step.build_regions_step,
    ),
    LessonStep(
        "Limits",
        "Where kNN breaks",
        "Pixels are compared by position. Shift or turn the digit until the answer flips, and "
        "see which features fix it. Then add pixels of pure noise.",
        ("differences =",),
        "You add thousands of random pixels to every image. What happens to the distances?",
        ("They spread out", "They all look alike", "Nothing"),
        1,
        "The noise adds about the same to every distance, so the nearest is hardly nearer than the "
        "farthest. This is the curse of dimensionality.",
        failure_modes_step.build_failure_modes_step,
    ),
)


def _handle_action(session: SessionState, action: str) -> None:
    """Apply `action`: a page name, or a view parameter's name and value separated by a space.

    `step` resets the view, `digits` clears `edits`, and `neighbours` advances to the vote stage.
    """
    if action in page_shell.PAGE_TITLES:
        session.request_navigation(action)
        return
    name, _, text = action.partition(" ")
    changes: dict[str, Any] = {
        name: url_codec.VIEW_PARAMETERS["learn"][name].parse_value(name, text)
    }
    if name == "step":
        changes = url_codec.create_default_view("learn") | changes
    elif name == "digits":
        changes["edits"] = ()
    elif name == "neighbours":
        changes["stage"] = 3
    session.update_view(**changes)


def _handle_pointer(session: SessionState, message: dict[str, Any]) -> None:
    """Move the cursor to the position in `message`, and apply the regions step's tool there."""
    x, y = (min(max(int(message[axis]), 0), 100) for axis in "xy")
    session.update_view(x=x, y=y)
    if STEPS[session.view["step"] - 1].build_content is regions_step.build_regions_step:
        regions_step.apply_tool(session, x, y, message.get("press"))


def _build_quiz(step: LessonStep, selected_index: int | None) -> Content:
    """Return the question of `step`, with feedback if `selected_index` is not None."""
    answer_buttons = (
        digit_markup.build_pill_button(
            answer, f"guess {index}", is_selected=index == selected_index
        )
        for index, answer in enumerate(step.answers)
    )
    feedback = (
        "Correct."
        if selected_index == step.correct_index
        else f"No, the answer is: {step.answers[step.correct_index]}."
    )
    return build_tag(
        "div.panel",
        build_tag("p", build_tag("strong", "Predict first. "), step.question),
        build_tag("div.pills", *answer_buttons),
        None
        if selected_index is None
        else build_tag("p", build_tag("strong", feedback), f" {step.explanation}", role="status"),
    )


def render_lesson(session: SessionState, mnist: Dataset) -> None:
    """Render the view's step, with the step tabs, its source lines and its quiz."""
    step_number = session.view["step"]
    step = STEPS[step_number - 1]
    # Progress bars go below it, so that the layout does not shift during a drag.
    container = st.container()
    interactive_content, numeric_content = step.build_content(session.view, mnist)
    tabs = (
        digit_markup.build_pill_button(
            f"{tab_number}. {tab_step.name}",
            f"step {tab_number}",
            is_selected=tab_number == step_number,
        )
        for tab_number, tab_step in enumerate(STEPS, 1)
    )
    next_button = (
        digit_markup.build_pill_button(
            f"Next: {STEPS[step_number].title}", f"step {step_number + 1}"
        )
        if step_number < len(STEPS)
        else digit_markup.build_pill_button("Now draw a digit of your own", "draw")
    )
    source_block = digit_markup.build_titled_block(
        "In knncore/knn.py", build_tag("pre.code", get_knn_source_lines(*step.source_line_prefixes))
    )
    with container:
        browser.render_markup(
            "lesson",
            build_tag("nav.pills.steps", *tabs, aria_label="Steps"),
            build_tag(
                "div.lesson",
                build_tag("div", build_tag("h2", step.title), build_tag("p", step.description)),
                build_tag("div.interactive", *interactive_content),
                build_tag(
                    "div",
                    *numeric_content,
                    source_block,
                    _build_quiz(step, session.view["guess"]),
                    build_tag("div", next_button),
                ),
            ),
            on_select=partial(_handle_action, session),
            on_pointer=partial(_handle_pointer, session),
            scroll_trigger=step_number,
        )
