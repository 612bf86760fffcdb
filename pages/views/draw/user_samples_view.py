"""The Draw page: correct labels, and save the recognised digits as samples or as a dataset."""

import hashlib
from functools import partial
from itertools import chain

import numpy as np
import streamlit as st

from knncore.datasets import sources
from knncore.datasets.splitting import replace_test_set
from knncore.errors import InputError
from knncore.handwriting.recognition import RecognisedDigit
from knncore.io.readers import user_samples
from knncore.reports import spreadsheets
from knncore.reports.markup import build_figure, build_tag
from pages.components import browser, controls, digit_markup, job_progress, sharing
from pages.components.markup import build_class_image, build_label_badge, escape_markdown
from pages.state import browser_storage, url_codec
from pages.state.session_state import SessionState
from pages.views.draw.input_view import RecognisedInput

UPLOADER_NAME = "samples"
EXCLUDED_LABEL = "?"
MIN_DATASET_SIZE = 3


def render_label_correction(session: SessionState, digit: RecognisedDigit) -> None:
    """Render pills that save `digit` as a user sample with the selected label."""
    pixels = digit.prediction.image.tobytes()

    def add_sample(label: int | None) -> None:
        try:
            if label is not None:
                browser_storage.set_user_samples(
                    session,
                    user_samples.merge_samples(
                        session.user_samples, [user_samples.UserSample(label, pixels)]
                    ),
                )
                st.session_state["correction_message"] = f"Learnt: that was a {label}."
        except InputError as error:
            st.session_state["correction_message"] = error.message

    binding = controls.bind_widget("corrected_label", None, add_sample, "pills")
    st.pills("Wrong? Teach it. That was a…", range(10), wrap=True, **binding)
    if message := st.session_state.pop("correction_message", None):
        st.toast(message, icon=":material/school:")


def _import_samples(session: SessionState) -> None:
    """Merge the uploaded sample files into the session's samples, and clear the uploader."""
    try:
        for upload in session.upload_store.uploads.get(UPLOADER_NAME, []):
            browser_storage.set_user_samples(
                session,
                user_samples.merge_samples(
                    session.user_samples, user_samples.parse_samples(upload.file)
                ),
            )
    except InputError as error:
        st.session_state["sample_import_error"] = error.message
    controls.clear_uploader(session.upload_store, UPLOADER_NAME)


def _compute_sample_id(sample: user_samples.UserSample) -> str:
    """Return a short hash of the pixels of `sample`."""
    return hashlib.sha256(sample.pixels).hexdigest()[:12]


def _remove_sample(session: SessionState, sample_id: str) -> None:
    """Remove the user sample whose hash is `sample_id`."""
    browser_storage.set_user_samples(
        session,
        [sample for sample in session.user_samples if _compute_sample_id(sample) != sample_id],
    )


def render_user_samples(session: SessionState) -> None:
    """Render the user samples, with controls to remove, download and import them."""
    samples = session.user_samples
    with st.expander("Your samples", icon=":material/school:"):
        st.caption(
            f"You have taught it {len(samples)} of at most {user_samples.MAX_SAMPLES}. "
            "They are kept in this browser, and nobody else sees them. "
            "Download them to use them elsewhere."
        )
        if samples:
            buttons = (
                build_tag(
                    "button",
                    build_figure(
                        build_class_image(
                            sample.image,
                            f"Your {sample.label}",
                            str(sample.label),
                            session.class_names,
                        ),
                        build_label_badge(str(sample.label), session.class_names),
                        " remove",
                    ),
                    data_action=_compute_sample_id(sample),
                    data_single_click="",
                )
                for sample in samples
            )
            browser.render_markup(
                "samples",
                digit_markup.build_grid(buttons),
                on_select=partial(_remove_sample, session),
            )
            with st.container(horizontal=True):
                sharing.render_download_button(
                    "Download", "knn-samples.json", lambda: user_samples.serialise_samples(samples)
                )
                st.button(
                    "Remove all", on_click=browser_storage.set_user_samples, args=(session, [])
                )
        controls.render_uploader(
            session, UPLOADER_NAME, "Load samples", 2, on_upload=partial(_import_samples, session)
        )
        if error_message := st.session_state.pop("sample_import_error", None):
            st.error(escape_markdown(error_message))


def render_dataset_builder(session: SessionState, recognised_input: RecognisedInput) -> None:
    """Render a label editor for the recognised digits, to download them or use them as test set."""
    digits, container = list(chain(*recognised_input.best_lines)), st.container()
    if len(digits) < MIN_DATASET_SIZE:
        return
    expander = container.expander(
        "Make a dataset of these digits",
        icon=":material/dataset:",
        key="dataset_expander",
        on_change="rerun",
    )
    if not expander.open:
        return
    if st.session_state.get("label_editor_state", [None])[0] != recognised_input.cache_key:
        st.session_state["label_editor_state"] = (
            recognised_input.cache_key,
            [digit.text for digit in digits],
            [0],
        )
    _, labels, selected_index = st.session_state["label_editor_state"]

    def handle_action(action: str) -> None:
        action_type, value = action.split()
        if action_type == "digit":
            selected_index[0] = int(value)
        else:
            labels[selected_index[0]] = value

    tiles = (
        build_tag(
            "button",
            build_figure(
                build_class_image(
                    digit.prediction.image, f"Digit {index + 1}", label, session.class_names
                ),
                build_label_badge(label, session.class_names),
            ),
            data_action=f"digit {index}",
            aria_pressed=str(index == selected_index[0]).lower(),
        )
        for index, (digit, label) in enumerate(zip(digits, labels, strict=True))
    )
    label_buttons = (
        digit_markup.build_pill_button(
            "Leave out" if label == EXCLUDED_LABEL else label,
            f"label {label}",
            is_selected=label == labels[selected_index[0]],
        )
        for label in (*"0123456789", EXCLUDED_LABEL)
    )
    included_indices = [index for index, label in enumerate(labels) if label != EXCLUDED_LABEL]
    images = np.array([digits[index].prediction.image for index in included_indices], np.uint8)
    included_labels = [int(labels[index]) for index in included_indices]
    with expander:
        st.markdown(
            "These labels are the model's own. Click each wrong one, and choose its correct label."
        )
        browser.render_markup(
            "label-editor",
            build_tag("div.pills.sticky", *label_buttons),
            build_tag("div.grid.selectable", *tiles),
            on_select=handle_action,
        )
        if not included_indices:
            return
        with st.container(horizontal=True):
            sharing.render_download_button(
                "Download as CSV",
                "my-digits.csv",
                lambda: spreadsheets.tabulate_images(included_labels, images).to_csv(),
            )
            is_test_clicked = st.button(
                "Test on them", help="Train on MNIST, and score these digits."
            )
    if is_test_clicked:
        mnist = job_progress.wait_for_shared_result(
            sources.create_built_in_task("mnist"), "Loading MNIST", is_interactive=True
        )
        session.upload_store.remove_dataset(url_codec.USER_DATASET_NAME)
        session.upload_store.datasets[url_codec.USER_DATASET_NAME] = replace_test_set(
            mnist, images, np.array(included_labels)
        )
        session.set_settings(
            session.settings.but(
                dataset=url_codec.USER_DATASET_NAME,
                classes="all",
                split="given",
                on="test",
                test_size=0,
            )
        )
        session.update_view(reader="best")
        session.request_navigation("mistakes")
        st.rerun()
