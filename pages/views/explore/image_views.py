"""The Explore page: the image grid, the class summary and the dialog for one image."""

from collections.abc import Sequence

import streamlit as st

from knncore._utils.types import Array
from knncore.datasets.dataset import SPLIT_LABELS, Dataset
from knncore.experiments import browsing, explanations, preparation
from knncore.reports import spreadsheets
from knncore.reports.markup import build_figure, build_tag, get_class_colour
from pages.components import browser, charts, controls, digit_markup, job_progress, sharing
from pages.components.markup import build_class_image, build_label_badge
from pages.server.upload_store import UploadStore
from pages.state.session_state import SessionState

PAGE_SIZE = 60
MAX_MEAN_IMAGES = 100  # The number of classes whose mean image is shown.
SPLIT_BAR_PATTERNS = {"train": "", "validation": ".", "test": "/"}


def render_paginated_grid(
    session: SessionState,
    dataset: Dataset,
    split: str,
    rows: Array,
    plural_noun: str = "images",
    scroll_trigger: object = None,
) -> None:
    """Render one page of the images at `rows` of `split`. A click opens an image's dialog.

    The grid scrolls into view when the page or `scroll_trigger` changes.
    """
    page_slice = controls.get_page_slice(session.view, len(rows), PAGE_SIZE)
    browser.render_markup(
        "grid",
        digit_markup.build_small_text(
            controls.format_page_range(page_slice, len(rows), plural_noun)
            if len(rows)
            else "No image matches."
        ),
        digit_markup.build_sample_grid(
            dataset, split, rows[page_slice], session.settings, session.class_names
        ),
        on_select=lambda row: session.update_view(open=int(row)),
        scroll_trigger=(page_slice.start, scroll_trigger),
    )
    controls.render_pagination(session, len(rows), PAGE_SIZE)


def render_filtered_grid(session: SessionState, dataset: Dataset) -> str:
    """Render the set, class and name filters and the matching images. Return the split's name."""
    with st.container(horizontal=True, gap="xsmall"):
        split_labels = {name: SPLIT_LABELS[name] for name in dataset.get_splits()}
        split = session.view["set"] if session.view["set"] in split_labels else "train"
        controls.render_selectbox(
            "Set",
            split_labels,
            width=125,
            **controls.bind_to_view(session, "set", "menu", split, page=1, picked=()),
        )
        label = (
            controls.render_class_filter(session, "label", "Class", dataset)
            if split in dataset.class_indices
            else ""
        )
        search_binding = controls.bind_to_view(session, "find", "text", page=1)
        st.text_input("Name or index", max_chars=100, width=115, **search_binding)
    render_paginated_grid(
        session, dataset, split, browsing.filter_rows(dataset, split, label, session.view["find"])
    )
    return split


def render_doubtful_labels(session: SessionState, dataset: Dataset) -> None:
    """Render the training images whose nearest neighbours all disagree with their label."""
    st.markdown(
        f"The {browsing.DOUBTFUL_NEIGHBOUR_COUNT} nearest neighbours of each of these "
        "training images all disagree with its label. Some are mislabelled, and others are "
        "just oddly written."
    )
    doubtful_rows = job_progress.wait_for_shared_result(
        browsing.create_doubtful_labels_task(dataset, session.settings),
        "Checking every training label",
        session.upload_store,
    )
    render_paginated_grid(session, dataset, "train", doubtful_rows)


def render_class_summary(dataset: Dataset, class_names: Sequence[str], store: UploadStore) -> None:
    """Render each class's mean training image, and a chart of the class counts in each split."""
    mean_images = job_progress.wait_for_shared_result(
        browsing.create_mean_images_task(dataset), "Averaging", store, is_interactive=True
    )
    figures = (
        build_figure(
            build_class_image(mean_image, f"The mean {name}", name, class_names),
            build_label_badge(name, class_names),
        )
        for name, mean_image in list(mean_images.items())[:MAX_MEAN_IMAGES]
    )
    browser.render_markup(
        "means",
        digit_markup.build_titled_block(
            "Each class's mean training image", digit_markup.build_grid(figures)
        ),
    )
    counts = {
        split: browsing.count_classes(dataset, split).tolist() for split in dataset.class_indices
    }
    bars = [
        {
            "type": "bar",
            "name": SPLIT_LABELS[split],
            "x": [charts.escape_label(label) for label in dataset.class_names],
            "y": class_counts,
            "marker": {
                "color": [get_class_colour(label, class_names) for label in dataset.class_names],
                "pattern": {"shape": SPLIT_BAR_PATTERNS[split]},
            },
        }
        for split, class_counts in counts.items()
    ]
    layout = {
        "xaxis": charts.build_axis("Class", type="category"),
        "yaxis": charts.build_axis("Images"),
    }
    charts.render_chart("class-counts", "Images in each class", bars, layout)
    table = spreadsheets.tabulate_columns({"class": dataset.classes.tolist(), **counts})
    sharing.render_download_button("Numbers as CSV", "class-counts.csv", table.to_csv)


def render_image_dialog(session: SessionState, dataset: Dataset, split: str, row: int) -> None:
    """Open a dialog with the neighbours, features and pixel values of `row` of `split`."""
    samples, settings = dataset.get_splits()[split], session.settings
    if row >= len(samples):
        st.warning(
            f"The link parameter open is {row}, but this set has only {len(samples):,} images."
        )
        return
    progress_label = "Preparing the training images"
    prediction = job_progress.wait_for_shared_result(
        explanations.create_prediction_task(dataset, settings, split, row),
        progress_label,
        session.upload_store,
        is_interactive=True,
    )
    model = job_progress.wait_for_shared_result(
        preparation.create_model_task(dataset, settings),
        progress_label,
        session.upload_store,
        is_interactive=True,
    )
    label_suffix = f", label {samples.labels[row]}" if len(samples.labels) else ""
    cells = [[f"{value:.4g}" for value in pixel_row] for pixel_row in samples.values[row].tolist()]
    cell_width = max(len(cell) for pixel_row in cells for cell in pixel_row) + (
        dataset.max_value > 1
    )
    values_text = "\n".join(
        "".join(cell.rjust(cell_width) for cell in pixel_row) for pixel_row in cells
    )
    step_images = explanations.visualise_preprocessing(
        model, samples.get_samples(settings)[row], dataset.max_value
    )
    content = (
        digit_markup.build_unconfirmed_label_flag(settings, split, row),
        digit_markup.build_prediction_panel(
            prediction,
            ("The image", digit_markup.format_neighbours_title(prediction), "Their vote"),
            session.class_names,
            query_caption=samples.names[row] + label_suffix,
        ),
        digit_markup.build_titled_block(
            "What is compared",
            digit_markup.build_grid(digit_markup.build_step_figures(step_images), 7),
        ),
        digit_markup.build_titled_block(
            "Its values",
            build_tag("div.scroll", build_tag("pre.pixel-values", values_text), tabindex=0),
        ),
    )

    @st.dialog("One image", width="medium", on_dismiss=lambda: session.update_view(open=None))
    def open_dialog() -> None:
        browser.render_markup("image-dialog", *content)
        sharing.render_share_menu(session, "share-image")

    open_dialog()
