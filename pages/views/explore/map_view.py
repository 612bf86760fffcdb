"""The Explore page: a two-dimensional embedding in which similar images are close together."""

from functools import partial

import numpy as np
import streamlit as st

from knncore.datasets.dataset import Dataset
from knncore.experiments import embedding
from knncore.reports import spreadsheets
from pages.components import charts, embedding_chart, job_progress, sharing
from pages.state.session_state import SessionState
from pages.views.explore import image_views

EXAMPLE_COUNT = 12  # The number of images shown while no point is selected.


def _select_rows(session: SessionState, point_ids: list[str]) -> None:
    """Store the chart's `point_ids`, which are row numbers, in the view's `picked`."""
    session.update_view(picked=tuple(map(int, point_ids)), page=1)


def render_embedding_map(session: SessionState, dataset: Dataset, split: str) -> None:
    """Render the embedding of `split`, beside the images of the selected points."""
    split_embedding = job_progress.wait_for_shared_result(
        embedding.create_embedding_task(dataset, split, session.settings.features),
        "Laying out the map",
        session.upload_store,
    )
    selected_rows = [
        row for row in session.view["picked"] if row < len(dataset.get_splits()[split])
    ]
    st.markdown(
        f"On this map of {len(split_embedding.rows):,} images, similar ones lie together. "
        "Click a point, or drag a box, to see them."
    )
    left, right = st.columns([3, 2])
    with left:
        traces = embedding_chart.build_class_traces(
            dataset, split, split_embedding, session.class_names
        )
        selected_points = split_embedding.points[np.isin(split_embedding.rows, selected_rows)]
        traces += (
            [embedding_chart.build_highlight_trace("picked", selected_points)]
            if len(selected_points) == 1
            else []
        )
        layout = embedding_chart.build_layout(dataset) | {"dragmode": "select", "uirevision": split}
        charts.render_chart(
            "map",
            "A map on which similar images lie together",
            traces,
            layout,
            partial(_select_rows, session),
        )
        x, y = split_embedding.points.astype(float).round(2).T.tolist()
        labels = dataset.get_splits()[split].labels[split_embedding.rows].tolist()
        table = spreadsheets.tabulate_columns(
            {"index": split_embedding.rows.tolist(), "label": labels, "x": x, "y": y}
        )
        sharing.render_download_button("Numbers as CSV", "map.csv", table.to_csv)
    with right:
        rows = (
            np.array(selected_rows)
            if selected_rows
            else split_embedding.rows[:: len(split_embedding.rows) // EXAMPLE_COUNT + 1]
        )
        image_views.render_paginated_grid(
            session,
            dataset,
            split,
            rows,
            "picked images" if selected_rows else "examples",
            selected_rows,
        )
