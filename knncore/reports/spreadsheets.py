"""Convert results to tables, and tables to CSV."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from knncore._utils.types import Array
from knncore._utils.validation import flatten_samples
from knncore.datasets.dataset import Split
from knncore.experiments.baselines import ModelComparison
from knncore.experiments.evaluation import Evaluation
from knncore.experiments.sweeps import Curve

_FORMULA = re.compile(r"(?:^|(?<=[;\t\r\n]))(?=\s*[=+\-@＝＋－＠])")  # noqa: RUF001


class Table(NamedTuple):
    header: Sequence[str]
    rows: Sequence[Sequence[object]]

    def to_csv(self) -> str:
        """Return the table as CSV, with an apostrophe before text that would run as a formula.

        Numeric cells are unchanged.
        """
        return "".join(map(_format_csv_line, (self.header, *self.rows)))


def _format_csv_line(row: Iterable[object]) -> str:
    """Format `row` as one CSV line, with formulas escaped."""
    buffer = io.StringIO()
    csv.writer(buffer).writerow(
        _FORMULA.sub("'", cell) if isinstance(cell, str) else cell for cell in row
    )
    # Windows writes \n as \r\n by itself, so the csv module's \r\n would leave blank rows.
    return buffer.getvalue().removesuffix("\r\n") + "\n"


def tabulate_columns(columns: dict[str, Sequence[object]]) -> Table:
    """Build a table from `columns`, which maps each header to its values."""
    return Table(list(columns), list(zip(*columns.values(), strict=True)))


def tabulate_predictions(result: Evaluation) -> Table:
    """Tabulate each sample of `result`: name, label, prediction, vote fraction and tie flag."""
    positions, classes = np.arange(result.total), result.data.classes
    return tabulate_columns({
        "name": [result.get_sample_name(position) for position in range(result.total)],
        "label": classes[result.table.y_true].tolist(),
        "predicted": classes[result.predicted_indices].tolist(),
        "vote_share": result.compute_predicted_fractions(positions).round(4).tolist(),
        "hangs_on_tie": result.is_decided_by_tie(positions).astype(int).tolist(),
    })  # fmt: skip


def tabulate_submission(split: Split, labels: Array) -> Table:
    """Tabulate `labels` in Kaggle's format, with the ids of `split` or else numbers from 1."""
    ids = [
        int(sample_id) if re.fullmatch(r"-[1-9]\d{0,17}", sample_id) else sample_id
        for sample_id in split.ids or ()
    ]
    return tabulate_columns({"ImageId": ids or range(1, len(labels) + 1), "Label": labels.tolist()})


def tabulate_confusion(result: Evaluation) -> Table:
    """Tabulate the confusion matrix of `result`, with one row per true class."""
    counts, classes = result.confusion().tolist(), result.data.classes.tolist()
    rows = [[label, *row] for label, row in zip(classes, counts, strict=True)]
    return Table(["real \\ predicted", *classes], rows)


def tabulate_class_scores(result: Evaluation) -> Table:
    """Tabulate the per-class scores of `result`, rounded to four decimals."""
    scores = {name: values.round(4).tolist() for name, values in result.class_scores().items()}
    return tabulate_columns({"class": result.data.classes.tolist(), **scores})


def tabulate_curves(curves: dict[str, Curve]) -> Table:
    """Tabulate `curves` side by side, truncated to the shortest."""
    first_curve, row_count = (
        next(iter(curves.values())),
        min(len(curve.values) for curve in curves.values()),
    )
    columns: dict[str, Array] = {first_curve.over: first_curve.values}
    for name, curve in curves.items():
        if isinstance(curve.total, int):
            columns[f"{name}: errors of {curve.total}"] = curve.errors
        else:
            columns[f"{name}: errors"] = curve.errors
            columns[f"{name}: samples scored"] = curve.totals
        columns[f"{name}: error rate"] = curve.rate
        columns[f"{name}: cross-entropy"] = curve.cross_entropy
        if curve.spread is not None:
            columns[f"{name}: standard deviation of the rate"] = curve.spread
        if curve.seconds is not None:
            columns[f"{name}: seconds"] = curve.seconds
    return tabulate_columns(
        {name: column[:row_count].round(6).tolist() for name, column in columns.items()}
    )


def tabulate_models(comparison: ModelComparison) -> Table:
    """Tabulate the training error, scored error and time of each model in `comparison`."""
    rows = [
        (name, f"{score.train_error:.2%}", f"{score.test_error:.2%}", f"{score.seconds:.2f}\u00a0s")
        for name, score in comparison.scores.items()
    ]
    method_labels = {"test": "Test", "validation": "Validation", "folds": "Cross-validation"}
    error_header = f"{method_labels.get(comparison.settings.on, 'Scored')} error"
    return Table(["Model", "Training error", error_header, "Time"], rows)


def tabulate_images(labels: Sequence[object], pixels: Array) -> Table:
    """Tabulate `labels` and `pixels` in Kaggle's format: the label, then a column per pixel."""
    rows = flatten_samples(pixels).tolist()
    header = ["label", *(f"pixel{index}" for index in range(len(rows[0])))]
    return Table(header, [[label, *row] for label, row in zip(labels, rows, strict=True)])
