"""The Draw page: read handwriting from the canvas or from an image, and recognise it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, Any
from xml.etree.ElementTree import Element

import numpy as np
import streamlit as st
from PIL import Image, ImageDraw

from knncore._utils.imports import IMPORT_LOCK
from knncore._utils.types import Array
from knncore.errors import InputError
from knncore.experiments import preparation
from knncore.handwriting import inputs, stroke_codec
from knncore.handwriting.recognition import DigitLines, Recogniser, reclassify_lines
from knncore.reports.markup import build_tag, encode_data_url, get_class_colour
from pages.components import browser, controls, job_progress, loading
from pages.server.memory_estimates import RECOGNITION_BYTES, estimate_task_bytes
from pages.server.streamlit_adapter import Container
from pages.state.session_state import SessionState

if TYPE_CHECKING:
    from knncore.handwriting.image_pipeline import RecognisedImage

MAX_IMAGE_MEGABYTES = 60
ROTATION_LABELS = {"auto": "Automatic", "0": "0°", "90": "90°", "180": "180°", "270": "270°"}


@dataclass
class RecognisedInput:
    """The Draw page's input, and the digits that were recognised in it."""

    best_lines: DigitLines = field(default_factory=list)
    """The digits as the most accurate recogniser classifies them."""
    lines: DigitLines = field(default_factory=list)
    """The digits as the effective settings classify them."""
    strokes: list[Array] | None = None
    recognised_image: RecognisedImage | None = None
    cache_key: object = None
    error_message: str = ""


def recognise_input(
    session: SessionState, input_source: str, recogniser: Recogniser, container: Container
) -> RecognisedInput:
    """Recognise the input from `input_source`, and render it in `container` with digit boxes."""
    recognised_input = RecognisedInput()
    try:
        if input_source == "canvas":
            _recognise_canvas(session, recognised_input, recogniser)
        else:
            _recognise_uploaded_image(
                session, recognised_input, input_source, recogniser, container
            )
        recognised_input.lines = _reclassify_with_settings(session, recognised_input)
    except InputError as error:
        recognised_input.error_message = error.message
    finally:  # Also runs when the script stops to ask for a dataset.
        with container:
            _render_input(session, recognised_input)
    return recognised_input


def _recognise_canvas(
    session: SessionState, recognised_input: RecognisedInput, recogniser: Recogniser
) -> None:
    """Decode the view's drawing, and store its strokes and digits in `recognised_input`."""
    recognised_input.strokes = strokes = stroke_codec.decode_strokes(session.view["drawing"])
    if error_message := st.session_state.get("stroke_error"):
        raise InputError(error_message)
    user_samples, join_indices = tuple(session.user_samples), tuple(session.view["joined"])
    recognised_input.cache_key = session.view["drawing"], user_samples, join_indices
    recognised_input.best_lines = job_progress.wait_for_private_result(
        session.upload_store,
        "recognised_strokes",
        recognised_input.cache_key,
        lambda _: recogniser.recognise_strokes(strokes, user_samples, join_indices),
        "Reading",
    )


def _reset_image_corrections(session: SessionState) -> None:
    """Reset the selected digit, joins, rotation and crop, after a new image is uploaded."""
    session.update_view(open=0, joined=())
    for state_key in ("rotation", "crop_horizontal", "crop_vertical"):
        st.session_state.pop(state_key, None)


def _recognise_uploaded_image(
    session: SessionState,
    recognised_input: RecognisedInput,
    input_source: str,
    recogniser: Recogniser,
    container: Container,
) -> None:
    """Render the uploader or the camera, and store the image's digits in `recognised_input`."""
    with container:
        camera_arguments: dict[str, Any] = (
            {"widget": st.camera_input, "resolution": "1080p"} if input_source == "camera" else {}
        )
        label = (
            "Photograph some digits"
            if camera_arguments
            else "A photo of a page, a scan, or a text file of 0 and 1"
        )
        uploads = controls.render_uploader(
            session,
            input_source,
            label,
            MAX_IMAGE_MEGABYTES,
            on_upload=partial(_reset_image_corrections, session),
            **camera_arguments,
        )
    if not uploads:
        return
    recognised_input.cache_key = uploads[0].key
    rotation = st.session_state.get("rotation", "auto")
    horizontal_range, vertical_range = (
        st.session_state.get(f"crop_{axis}", (0, 100)) for axis in ("horizontal", "vertical")
    )
    with IMPORT_LOCK:
        from knncore.handwriting import image_pipeline

    corrections = image_pipeline.ImageCorrections(
        None if rotation == "auto" else int(rotation),
        (horizontal_range[0], vertical_range[0], horizontal_range[1], vertical_range[1]),
    )
    user_samples, join_indices, file = (
        tuple(session.user_samples),
        tuple(session.view["joined"]),
        uploads[0].file,
    )
    image = job_progress.wait_for_private_result(
        session.upload_store,
        "decoded_image",
        uploads[0].key,
        lambda _: inputs.read_input_image(file),
        "Opening the picture",
    )
    recognised_input.cache_key = uploads[0].key, corrections, user_samples, join_indices
    recognised_input.recognised_image = job_progress.wait_for_private_result(
        session.upload_store,
        "recognised_image",
        recognised_input.cache_key,
        lambda _: image_pipeline.recognise_image(
            recogniser, image, user_samples, corrections, join_indices
        ),
        "Reading the picture",
        estimated_bytes=RECOGNITION_BYTES,
    )
    recognised_input.best_lines = recognised_input.recognised_image.lines


def _reclassify_with_settings(
    session: SessionState, recognised_input: RecognisedInput
) -> DigitLines:
    """Return the digits of `recognised_input`, classified with the effective settings."""
    best_lines = recognised_input.best_lines
    if session.uses_best_recogniser or not best_lines:
        return best_lines
    dataset, settings = loading.load_split_dataset(session), session.settings
    model_task = preparation.create_model_task(dataset, settings)
    return job_progress.wait_for_private_result(
        session.upload_store,
        "reclassified_lines",
        (recognised_input.cache_key, dataset.key, settings),
        lambda _: reclassify_lines(best_lines, dataset, settings, model_task.get_result()),
        "Preparing the training images",
        estimated_bytes=estimate_task_bytes(model_task),
    )


def _handle_canvas_message(session: SessionState, message: dict[str, Any]) -> None:
    """Validate the strokes in the canvas's `message`, and store them in the view."""
    st.session_state["stroke_error"], st.session_state["stroke_message_id"] = "", message.get("id")
    try:
        drawing = stroke_codec.encode_strokes(inputs.validate_strokes(message.get("strokes")))
        session.update_view(drawing=drawing, open=0, joined=())
    except InputError as error:
        st.session_state["stroke_error"] = error.message


def _build_digit_boxes(lines: DigitLines, class_names: Sequence[str]) -> list[dict[str, Any]]:
    """Return the bounding box, label and class colour of each digit in `lines`."""
    return [
        {
            "box": digit.component.bounding_box.tolist(),
            "label": digit.text,
            "colour": get_class_colour(digit.text, class_names),
        }
        for digit in chain(*lines)
    ]


def build_annotated_photo(
    grey_image: Array,
    alt_text: str,
    lines: DigitLines | None = None,
    class_names: Sequence[str] = (),
) -> Element:
    """Return `grey_image`, of shape (height, width), resized, with each digit of `lines` boxed."""
    image = Image.fromarray(grey_image)
    scale = min((320 if lines is None else 640) / max(image.size), 4)
    size = (max(round(image.width * scale), 1), max(round(image.height * scale), 1))
    image = image.resize(size).convert("RGB" if lines else "L")
    image_draw = ImageDraw.Draw(image)
    for digit_box in _build_digit_boxes(lines or [], class_names):
        left, top, right, bottom = np.array(digit_box["box"]) * scale + (-3, -3, 3, 3)
        image_draw.rectangle((left, top, right, bottom), outline=digit_box["colour"], width=2)
        label_position = (max(left, 2), max(top - 22, 0))
        image_draw.text(
            label_position,
            digit_box["label"],
            digit_box["colour"],
            font_size=18,
            stroke_width=2,
            stroke_fill="black",
        )
    return build_tag("img.photo", src=encode_data_url(image), alt=alt_text)


def _render_input(session: SessionState, recognised_input: RecognisedInput) -> None:
    """Render the canvas, or else the annotated photo with its rotation and crop controls."""
    if recognised_input.strokes is not None:
        # The browser owns the strokes. It loads these only on mount, or when a link provides them.
        component_data = {
            "size": stroke_codec.CANVAS_SIZE,
            "strokes": [stroke.tolist() for stroke in recognised_input.strokes],
            "sessionId": session.instance_id,
            "linkLoadCount": session.link_load_count,
            "boxes": _build_digit_boxes(recognised_input.lines, session.class_names),
            "acknowledgedId": st.session_state.get("stroke_message_id"),
        }
        browser.mount_component(
            "canvas", "canvas", component_data, partial(_handle_canvas_message, session)
        )
    elif recognised_input.cache_key:
        photo = (
            None
            if recognised_input.recognised_image is None
            else build_annotated_photo(
                recognised_input.recognised_image.image,
                "Your picture, with each digit boxed",
                recognised_input.lines,
                session.class_names,
            )
        )
        browser.render_markup("photo", photo)
        with st.expander("Turn or crop it", icon=":material/crop_rotate:"):
            st.pills(
                "Turn the photo clockwise by",
                list(ROTATION_LABELS),
                format_func=ROTATION_LABELS.__getitem__,
                required=True,
                **controls.bind_to_state("rotation", "auto", "pills"),
            )
            for state_key, extent in (
                ("crop_horizontal", "left to right"),
                ("crop_vertical", "top to bottom"),
            ):
                binding = controls.bind_to_state(state_key, (0, 100))
                st.slider(f"Keep from {extent}, %", 0, 100, **binding)
