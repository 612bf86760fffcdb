"""Load the dataset and the evaluation for the current settings, and render their progress."""

import numpy as np
import streamlit as st

from knncore._utils.validation import check_k
from knncore.datasets import sources
from knncore.datasets.dataset import Dataset
from knncore.datasets.splitting import get_view_key
from knncore.errors import InputError
from knncore.experiments import neighbour_tables, preparation, sweeps
from knncore.experiments.evaluation import Evaluation
from knncore.experiments.statistics import compute_wilson_interval
from knncore.reports import section_content
from knncore.reports.markup import Content, build_tag
from knncore.settings import SCORING_METHODS, Settings
from pages.components import controls, digit_markup, job_progress, page_shell
from pages.components.markup import escape_markdown
from pages.server.budget import MEMORY_BUDGET
from pages.server.upload_store import UploadStore
from pages.state import url_codec
from pages.state.session_state import SessionState

MAX_PREVIEW_MISTAKES = 8


def load_source_dataset(session: SessionState) -> Dataset:
    """Return the selected dataset before class filtering and splitting.

    If it is unavailable, render the remedy and stop the script.
    """
    name = session.settings.dataset
    dataset = session.upload_store.datasets.get(name) or _load_built_in_dataset(session, name)
    session.class_names = dataset.class_names
    return dataset


def load_split_dataset(session: SessionState) -> Dataset:
    """Return the selected dataset after class filtering and splitting.

    If `on` is "test" and there is no test set, select a validation method and rerun.
    """
    dataset = load_source_dataset(session)
    if get_view_key(session.settings):
        dataset = job_progress.wait_for_shared_result(
            preparation.create_split_task(dataset, session.settings),
            "Dividing the images",
            session.upload_store,
            is_interactive=True,
        )
    if session.settings.on == "test" and not dataset.test:
        session.settings = session.settings.but(
            on=sweeps.select_validation_method(dataset, session.settings)
        )
        session.is_dirty = True
        st.rerun()
    return dataset


def _load_built_in_dataset(session: SessionState, name: str) -> Dataset:  # noqa: RET503 (st.stop raises)
    """Return the built-in dataset `name`, or else render the alternatives and stop the script."""
    if name == url_codec.USER_DATASET_NAME:
        st.info(
            page_shell.UPLOAD_EXPIRED_MESSAGE
            if session.upload_expired
            else "There is no dataset of yours here yet. An upload stays with its visitor."
        )
        st.page_link(page_shell.create_page("your_data"), label="Upload a dataset")
    else:
        try:
            progress_label = f"Loading {sources.BUILT_IN_DATASETS[name].label}"
            return job_progress.wait_for_shared_result(
                sources.create_built_in_task(name), progress_label, is_interactive=True
            )
        except InputError as error:
            if name != "digits":
                raise
            st.error(escape_markdown(str(error)))
            st.markdown(f"Or [download digits.zip]({sources.DIGITS_URL}) and upload it here.")
            for upload in controls.render_uploader(
                session, "book_zip", "digits.zip", max_megabytes=20, type="zip"
            ):
                book_dataset = job_progress.wait_for_private_result(
                    session.upload_store,
                    "book_dataset",
                    upload.key,
                    lambda _, file=upload.file: MEMORY_BUDGET.register_dataset(
                        sources.read_uploaded_book_zip(file.read())
                    ),  # type: ignore[misc]
                    "Reading it",
                )
                session.upload_store.datasets[name] = book_dataset
                st.rerun()
    with st.container(horizontal=True):
        st.button(
            "Use MNIST",
            type="primary",
            on_click=session.update_settings,
            kwargs={"dataset": "mnist"},
        )
        if name != url_codec.USER_DATASET_NAME:
            st.button("Try again", icon=":material/refresh:")
    st.stop()


def build_partial_result_notice(completed_count: int, plural_noun: str = "images") -> Content:
    """Return a notice that a result covers only `completed_count` items so far."""
    return build_tag(
        "p",
        digit_markup.build_flag("partial"),
        f"From {completed_count:,} {plural_noun} so far. The figures will change.",
    )


def load_evaluation(dataset: Dataset, settings: Settings, store: UploadStore) -> Evaluation:
    """Wait for the neighbour table of `dataset` with `settings`, and return its evaluation."""

    def build_preview(table: neighbour_tables.NeighbourTable) -> list[Content]:
        if settings.k > table.depth:
            return []
        evaluation = Evaluation(dataset, settings, table)
        lower_bound, upper_bound = compute_wilson_interval(
            np.array(evaluation.errors), evaluation.total
        )
        rate_text = f"About {evaluation.errors / evaluation.total:.1%} errors"
        return [
            build_tag(
                "p",
                build_tag("strong", rate_text),
                f" (95% interval {lower_bound:.1%} to {upper_bound:.1%})",
            ),
            build_partial_result_notice(evaluation.total),
            section_content.build_sample_grid(
                evaluation, evaluation.error_indices[:MAX_PREVIEW_MISTAKES]
            ),
        ]

    progress_label = (
        f"Finding every image's neighbours ({SCORING_METHODS[settings.on].label.lower()})"
    )
    neighbour_table = job_progress.wait_for_shared_result(
        neighbour_tables.create_table_task(dataset, settings),
        progress_label,
        store,
        build_preview=build_preview,
    )
    check_k(settings.k, neighbour_table.depth)
    return Evaluation(dataset, settings, neighbour_table)
