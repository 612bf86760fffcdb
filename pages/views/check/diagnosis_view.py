"""The Check page: read a program's output, and render its diagnosis and differing images."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import partial
from xml.etree.ElementTree import Element

import streamlit as st

from knncore._utils.cache import CachedTask
from knncore._utils.progress import ProgressCallback
from knncore.datasets.dataset import Dataset
from knncore.diagnosis import checker
from knncore.diagnosis.checker import Diagnosis
from knncore.diagnosis.variants import PROGRAM_VARIANTS, ProgramVariant
from knncore.experiments import preparation
from knncore.experiments.evaluation import Evaluation
from knncore.io.files import InputFile, create_memory_file
from knncore.reports import listings, snippets
from knncore.reports.markup import Content, build_table, build_tag
from pages.components import browser, controls, digit_markup, job_progress, loading, sharing
from pages.components.markup import build_label_badge, escape_markdown
from pages.server.memory_estimates import estimate_diagnosis_bytes
from pages.server.upload_store import UploadStore
from pages.state import url_codec
from pages.state.session_state import SessionState

PAGE_SIZE = 5
MAX_LISTED_CAUSES = 8
MAX_EXPORTED_DIFFERENCES = 200  # The number of differing images in the download.
UPLOADER_NAME = "predictions"


@dataclass(frozen=True)
class ProgramOutput:
    """The output of a student's program, and a key that identifies its content."""

    file: InputFile
    key: Hashable


def _handle_pasted_output(session: SessionState, text: str) -> None:
    """Store `text` in the link if it is short, like a score, or else only in the session."""
    fits_in_link = len(text) <= url_codec.MAX_TEXT_LENGTH
    st.session_state["pasted_output"] = "" if fits_in_link else text
    controls.clear_uploader(session.upload_store, UPLOADER_NAME)
    session.update_view(score=text if fits_in_link else "", page=1)


def _handle_uploaded_output(session: SessionState) -> None:
    """Discard the pasted output, which an uploaded file replaces."""
    st.session_state["pasted_output"] = ""
    session.update_view(score="", page=1)


def render_output_form(session: SessionState) -> ProgramOutput | None:
    """Render the text area and the uploader, and return the submitted output, if any."""
    text = session.view["score"] or st.session_state.get("pasted_output", "")
    left, right = st.columns([3, 2])
    with left, st.form("check", border=False):
        binding = controls.bind_widget("check.text", text, partial(_handle_pasted_output, session))
        st.text_area(
            "Paste what your program printed",
            placeholder="312, or 96.88%, or [7, 2, 1, 0, …], or the book's lines",
            height=80,
            key=binding["key"],
            value=binding["value"],
        )
        st.form_submit_button("Check it", type="primary", on_click=binding["on_change"])
    with right:
        max_megabytes = checker.MAX_OUTPUT_BYTES // 10**6
        uploads = controls.render_uploader(
            session,
            UPLOADER_NAME,
            "Or upload it",
            max_megabytes,
            on_upload=partial(_handle_uploaded_output, session),
        )
    if uploads:
        return ProgramOutput(uploads[0].file, uploads[0].key)
    return (
        ProgramOutput(create_memory_file("The pasted text", text.encode()), text)
        if text.strip()
        else None
    )


def _build_variant_panel(variant: ProgramVariant) -> Element:
    """Return a panel that describes `variant`, with the student's code and the expected code."""
    return build_tag(
        "div.panel",
        build_tag(
            "p",
            build_tag("strong", variant.title),
            " ",
            digit_markup.build_flag("a bug" if variant.is_bug else "a valid choice"),
        ),
        build_tag("p", variant.description),
        digit_markup.build_titled_block(
            "Your line is something like", build_tag("pre.code.actual", variant.student_code)
        ),
        digit_markup.build_titled_block(
            "To get our result, write", build_tag("pre.code.expected", variant.expected_code)
        ),
    )


def render_expected_errors(evaluation: Evaluation, store: UploadStore) -> None:
    """Render the error count of `evaluation`, its range under ties, and the known variants."""

    def compute_tie_range(_: ProgressCallback) -> tuple[int, int]:
        return evaluation.tie_range()

    task = CachedTask(("tie_range", evaluation.settings), compute_tie_range, evaluation.data)
    min_errors, max_errors = job_progress.wait_for_shared_result(
        task, "Tracing the ties", store, is_interactive=True
    )
    st.markdown(
        f"A correct program makes **{evaluation.errors:,}** errors in {evaluation.total:,} "
        f"with these settings. Ties alone allow anything from **{min_errors:,}** to "
        f"**{max_errors:,}**, so classmates "
        "can differ and all be correct. Predictions tell much more than a score does."
    )
    with st.expander(
        f"The {len(PROGRAM_VARIANTS)} variants that it knows, besides every other setting"
    ):
        rows = [
            (variant.title, "bug" if variant.is_bug else "valid") for variant in PROGRAM_VARIANTS
        ]
        browser.render_markup("program-variants", build_table(["Variant", "Kind"], rows))


def _build_diagnosis_preview(diagnosis: object) -> list[Content]:
    """Return the causes in a partial `diagnosis`, or nothing for any other partial result."""
    if not isinstance(diagnosis, Diagnosis):
        return []
    causes = (
        build_tag("p", f"This fits: {checker.format_cause(cause)}.")
        for cause in diagnosis.causes[:MAX_LISTED_CAUSES]
    )
    return [build_tag("p", digit_markup.build_flag("partial"), diagnosis.understood), *causes]


def _format_error_counts(diagnosis: Diagnosis) -> str:
    """Return a sentence with the error count of a correct program, and the student's if known."""
    if diagnosis.evidence == "count":
        return (
            f"A correct program makes {diagnosis.expected_errors:,} errors in {diagnosis.total:,}."
        )
    return (
        f"You make {diagnosis.errors:,} errors in {diagnosis.total:,}, and a correct program makes "
        f"{diagnosis.expected_errors:,}."
    )


def render_diagnosis(
    session: SessionState, source_dataset: Dataset, program_output: ProgramOutput
) -> None:
    """Diagnose `program_output`, and render the verdict, its causes and the differing images."""
    settings = session.settings

    def compute_diagnosis(progress: ProgressCallback) -> Diagnosis:
        text = checker.read_output_text(program_output.file)
        return checker.check(
            source_dataset, text, settings, source=program_output.file.path, progress=progress
        )

    diagnosis = job_progress.wait_for_private_result(
        session.upload_store,
        "diagnosis",
        (source_dataset.key, settings, program_output.key),
        compute_diagnosis,
        "Trying the known variants",
        estimated_bytes=estimate_diagnosis_bytes(
            source_dataset, settings, program_output.file.size
        ),
        is_interactive=False,
        build_preview=_build_diagnosis_preview,
    )
    render_alert = st.warning if not diagnosis.causes or diagnosis.is_bug else st.success
    render_alert(escape_markdown(diagnosis.verdict()))
    other_causes = "; or ".join(
        checker.format_cause(cause) for cause in diagnosis.causes[1:MAX_LISTED_CAUSES]
    )

    def build_summary() -> list[Content]:
        return [
            build_tag("p", f"{diagnosis.understood} {_format_error_counts(diagnosis)}"),
            *map(_build_variant_panel, diagnosis.slips),
            build_tag("p", f"These give the same: {other_causes}.") if other_causes else None,
        ]

    browser.render_markup("cause", *build_summary())
    downloads = {}
    if diagnosis.differences:
        expected_evaluation = loading.load_evaluation(
            preparation.prepare_dataset(source_dataset, settings),
            diagnosis.settings,
            session.upload_store,
        )
        _render_differences(session, diagnosis, expected_evaluation)
        downloads["Their neighbours as text"] = (
            "differences.txt",
            lambda: listings.format_differences(
                diagnosis, expected_evaluation, MAX_EXPORTED_DIFFERENCES
            ),
        )
    sharing.render_export_controls(
        session,
        "Checking my code",
        settings,
        lambda: [build_tag("p", diagnosis.verdict()), *build_summary()],
        snippets.format_check_code(settings),
        {**downloads},
    )


def _render_differences(
    session: SessionState, diagnosis: Diagnosis, expected_evaluation: Evaluation
) -> None:
    """Render one page of the images whose predictions differ from `expected_evaluation`."""
    page_slice = controls.get_page_slice(session.view, len(diagnosis.differences), PAGE_SIZE)
    panels = []
    for difference, position in zip(
        diagnosis.differences[page_slice], diagnosis.positions[page_slice], strict=True
    ):
        prediction = expected_evaluation.get_prediction(position)
        heading_content = (
            f"{difference['name']}: yours is ",
            build_label_badge(str(difference["yours"]), session.class_names),
            ", and ours is ",
            build_label_badge(str(difference["expected"]), session.class_names),
        )
        panels.append(
            build_tag(
                "div.panel",
                build_tag("p", *heading_content),
                digit_markup.build_prediction_panel(
                    prediction,
                    ("The image", digit_markup.format_neighbours_title(prediction), "Their vote"),
                    session.class_names,
                ),
                build_tag(
                    "details",
                    build_tag("summary", "As text, to compare with your own print"),
                    build_tag("pre.code", listings.format_neighbours(prediction)),
                ),
            )
        )
    title = (
        controls.format_page_range(page_slice, len(diagnosis.differences), "images")
        + " on which we differ"
    )
    uncertainty_note = " Your file names no images, so these are the likeliest." * (
        diagnosis.evidence == "classes"
    )
    browser.render_markup(
        "differences",
        build_tag("span.heading", f"{title}.{uncertainty_note}"),
        *panels,
        scroll_trigger=page_slice.start,
    )
    controls.render_pagination(session, len(diagnosis.differences), PAGE_SIZE)
