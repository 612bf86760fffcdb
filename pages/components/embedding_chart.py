"""Build the Plotly traces and layout of a dataset's two-dimensional embedding."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from knncore._utils.types import Array
from knncore.datasets.dataset import Dataset
from knncore.experiments.embedding import Embedding
from knncore.reports.markup import get_class_colour
from pages.components import charts

# Labels on all points would overlap, so each cell of a grid with this many columns gets one.
LABEL_GRID_SIZE = 16


def build_class_traces(
    dataset: Dataset,
    split: str,
    embedding: Embedding,
    class_names: Sequence[str],
    opacity: float = 1,
) -> list[charts.Trace]:
    """Return a scatter trace for each class in `embedding`. A point's id is its row in `split`."""
    class_indices, points = (
        dataset.class_indices[split][embedding.rows],
        embedding.points.astype(float).round(2),
    )
    cells = (points * LABEL_GRID_SIZE / (np.ptp(points) or 1)).round()
    has_label = np.isin(np.arange(len(points)), np.unique(cells, axis=0, return_index=True)[1])
    traces = []
    for class_index in np.unique(class_indices):
        class_mask, label = class_indices == class_index, dataset.class_names[class_index]
        traces.append({
            "name": charts.escape_label(label),
            "x": points[class_mask, 0].tolist(),
            "y": points[class_mask, 1].tolist(),
            "ids": list(map(str, embedding.rows[class_mask])),
            "mode": "markers+text",
            "text": np.where(has_label[class_mask], charts.escape_label(label[:1]), "").tolist(),
            "textfont": {"size": 9, "color": "#10131c"},
            "marker": {"color": get_class_colour(label, class_names), "size": 12},
            "opacity": opacity,
            "hoverinfo": "name",
        })  # fmt: skip
    return traces


def build_highlight_trace(name: str, points: Array, **marker: Any) -> charts.Trace:
    """Return a trace that circles `points`, of shape (n, 2). `marker` overrides its style."""
    x, y = points.astype(float).T.tolist()
    style = {"symbol": "circle-open", "size": 20, "color": "#e0308f", "line": {"width": 3}} | marker
    return {"name": name, "x": x, "y": y, "mode": "markers", "marker": style, "hoverinfo": "name"}


def build_layout(dataset: Dataset) -> dict[str, Any]:
    """Return a layout without axes. It has a legend unless `dataset` contains digits."""
    hidden_axis = {"visible": False}
    return {"xaxis": hidden_axis, "yaxis": hidden_axis, "showlegend": not dataset.has_digit_images}
