"""The Your data page: upload files, preview and correct the dataset, and activate it."""

import time
from functools import partial

import numpy as np
import streamlit as st

from knncore.datasets.dataset import SPLIT_LABELS, Dataset
from knncore.experiments.evaluation import create_unlabelled_prediction_task
from knncore.io.context import LABEL_SOURCES, ROLES, parse_shape
from knncore.io.registry import FILE_FORMATS
from knncore.reports import spreadsheets
from knncore.reports.markup import build_table, build_tag
from knncore.settings import Settings
from pages.components import browser, controls, digit_markup, job_progress, page_shell, sharing
from pages.components.markup import escape_markdown
from pages.server import upload_store
from pages.server.budget import UPLOAD_LIMITS
from pages.server.memory_estimates import estimate_upload_bytes
from pages.server.upload_files import Upload
from pages.server.upload_store import UploadStore
from pages.state import url_codec
from pages.state.session_state import SessionState

PREVIEW_DATASET_NAME, UPLOADER_NAME = "preview", "dataset"
TRANSPOSE_LABELS = {"auto": "Automatic", "no": "As stored", "yes": "Transposed"}
MAX_ROLE_MENUS = 40


def _render_dataset_summary(session: SessionState, dataset: Dataset, key: str) -> None:
    """Render the sizes and shape of `dataset`, one image for each class, and the loader's notes."""
    session.class_names = dataset.class_names
    with st.container(horizontal=True, gap="medium"):
        for name, split in dataset.get_splits().items():
            st.metric(SPLIT_LABELS[name], f"{len(split):,}", width="content")
        st.metric("Classes", f"{len(dataset.classes):,}", width="content")
        st.metric("Shape", "{}×{}".format(*dataset.shape), width="content")
    first_rows = np.unique(dataset.class_indices["train"], return_index=True)[1][:24]
    browser.render_markup(
        key,
        digit_markup.build_grid(
            digit_markup.build_sample_figure(
                dataset, "train", row, session.settings, session.class_names
            )
            for row in first_rows.tolist()
        ),
        build_tag("ul.notes", *(build_tag("li", note) for note in dataset.notes[:50])),
    )


def _remove_active_dataset(session: SessionState) -> None:
    """Remove the uploaded dataset, and select the default one if it was selected."""
    if session.settings.dataset == url_codec.USER_DATASET_NAME:
        session.update_settings(dataset=Settings.dataset)
    session.upload_store.remove_dataset(url_codec.USER_DATASET_NAME)


def render_active_dataset(session: SessionState, dataset: Dataset) -> None:
    """Render the summary of the uploaded `dataset`, and predictions for its unlabelled images."""
    with st.container(border=True):
        st.success("Your dataset is ready. In the sidebar it is called Your data.")
        _render_dataset_summary(session, dataset, "active-dataset")
        with st.container(horizontal=True, vertical_alignment="center"):
            st.page_link(page_shell.create_page("explore"), label="Explore it")
            st.page_link(page_shell.create_page("mistakes"), label="See its mistakes")
            st.button(
                "Remove it",
                icon=":material/delete:",
                on_click=_remove_active_dataset,
                args=(session,),
            )
        if dataset.unlabelled and st.toggle("Predict the unlabelled images"):
            settings = session.settings
            labels = job_progress.wait_for_shared_result(
                create_unlabelled_prediction_task(dataset, settings),
                "Labelling them",
                session.upload_store,
            )
            settings_text = escape_markdown(settings.describe())
            st.caption(f"Labelled by kNN ({settings_text}), trained on every labelled image.")
            table = spreadsheets.tabulate_submission(dataset.unlabelled, labels)
            sharing.render_download_button("ImageId,Label as CSV", "submission.csv", table.to_csv)


def _discard_uploads(session: SessionState) -> None:
    """Clear the uploader and the preview."""
    controls.clear_uploader(session.upload_store, UPLOADER_NAME)
    _reset_preview(session)


def _reset_preview(session: SessionState) -> None:
    """Clear the role overrides, and remove the preview dataset."""
    st.session_state["role_overrides"] = {}
    session.upload_store.remove_dataset(PREVIEW_DATASET_NAME)


def _activate_preview(session: SessionState) -> None:
    """Make the preview dataset the user's dataset, select it, and discard the uploaded files."""
    datasets = session.upload_store.datasets
    if PREVIEW_DATASET_NAME in datasets:
        session.upload_store.remove_dataset(url_codec.USER_DATASET_NAME)
        datasets[url_codec.USER_DATASET_NAME] = datasets.pop(PREVIEW_DATASET_NAME)
        session.reset_dataset_dependent_parameters()
        session.update_settings(
            dataset=url_codec.USER_DATASET_NAME, classes="all", split="given", on="test"
        )
    _discard_uploads(session)


def _render_format_help() -> None:
    """Render the supported file formats, the most common first, and the upload limits."""
    format_names = dict.fromkeys(["table", "picture", "bitmap", *FILE_FORMATS])
    rows = [
        (FILE_FORMATS[name].description, FILE_FORMATS[name].example_filenames)
        for name in format_names
    ]
    table = build_table(["Format (loose, in a folder or zipped)", "For example"], rows)
    browser.render_markup("file-formats", build_tag("div.full-height", table))
    st.caption(
        f"Limits: {st.get_option('server.maxUploadSize')} MB a file, "
        f"{UPLOAD_LIMITS.unpacked_bytes // 10**6} MB in all when unpacked, "
        f"{UPLOAD_LIMITS.files:,} files, "
        f"{UPLOAD_LIMITS.images:,} images and {UPLOAD_LIMITS.pixels // 10**6} million pixels."
    )


def _load_preview_dataset(
    store: UploadStore, uploads: list[Upload], **corrections: object
) -> Dataset:
    """Return the dataset in `uploads`. Read it again only if they or `corrections` have changed."""
    task, placeholder = upload_store.create_load_task(uploads, **corrections), st.empty()
    if (
        st.session_state.get("preview_task_key") != task.key
        or PREVIEW_DATASET_NAME not in store.datasets
    ):
        store.remove_dataset(PREVIEW_DATASET_NAME)
        start_time, progress_label = time.monotonic(), "Reading your files"
        estimated_bytes = estimate_upload_bytes(sum(upload.content.size for upload in uploads))
        dataset = job_progress.wait_for_job(
            placeholder,
            task,
            task.compute_result,
            progress_label,
            is_interactive=False,
            estimated_bytes=estimated_bytes,
        )
        job_progress.pad_response_time(
            placeholder, task.cache_key, start_time, progress_label, store.padded_task_names
        )
        store.datasets[PREVIEW_DATASET_NAME], st.session_state["preview_task_key"] = (
            dataset,
            task.key,
        )
    return store.datasets[PREVIEW_DATASET_NAME]


def _render_role_menus(sources: tuple[tuple[str, str], ...]) -> None:
    """Render a menu for each (source, role) pair in `sources`, if there are several."""

    def override_role(source: str, role: str) -> None:
        st.session_state["role_overrides"] = st.session_state.get("role_overrides", {}) | {
            source: role
        }

    with st.container(horizontal=True):
        for source, role in dict(sources[:MAX_ROLE_MENUS] if len(sources) > 1 else ()).items():
            current_role = st.session_state.get("role_overrides", {}).get(source, role)
            binding = controls.bind_widget(
                f"role.{source}", current_role, partial(override_role, source)
            )
            controls.render_selectbox(escape_markdown(source), ROLES, width=200, **binding)


def render_upload_form(session: SessionState) -> None:
    """Render the uploader, and then a preview of the dataset with controls that correct it."""
    is_directory_upload = st.toggle("Choose a whole folder")
    uploads = controls.render_uploader(
        session,
        UPLOADER_NAME,
        "A folder" if is_directory_upload else "Files, or a zip",
        UPLOAD_LIMITS.unpacked_bytes // 10**6,
        accept_multiple_files="directory" if is_directory_upload else True,
        on_upload=partial(_reset_preview, session),
    )
    if not uploads:
        _render_format_help()
        return
    preview_container = st.container()
    with st.container(horizontal=True):
        label_source = controls.render_selectbox("Where the labels are", LABEL_SOURCES, width=200)
        shape_text = st.text_input("Image shape", placeholder="height x width", width=200).strip()
        transpose_choice = controls.render_selectbox(
            "Rows and columns",
            TRANSPOSE_LABELS,
            width=200,
            help="If the images lie on their side, transpose them.",
        )
    roles_container, buttons_container = st.container(), st.container(horizontal=True)
    with preview_container, page_shell.display_errors():
        dataset = _load_preview_dataset(
            session.upload_store,
            uploads,
            label=label_source,
            shape=parse_shape(shape_text) if shape_text else None,
            transpose={"yes": True, "no": False}.get(transpose_choice),
            roles=dict(sorted(st.session_state.get("role_overrides", {}).items())),
        )
        st.subheader("What was understood", anchor=False)
        _render_dataset_summary(session, dataset, "preview")
        with roles_container:
            _render_role_menus(dataset.sources)
        buttons_container.button(
            "Use this dataset", type="primary", on_click=_activate_preview, args=(session,)
        )
    buttons_container.button("Discard these files", on_click=_discard_uploads, args=(session,))
