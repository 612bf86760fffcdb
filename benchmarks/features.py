"""Time each feature through Python and the command line, including dataset loading."""

import tempfile
import zipfile
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.report import (
    DATASETS,
    TIMING_COLUMNS,
    compare_timings,
    measure_seconds,
    print_heading,
    run_command,
)
from benchmarks.scikit import measure_scikit_learn
from knncore import Comparison, Dataset, Settings, evaluate, load, sweep
from knncore._utils.types import Array
from knncore.datasets.sources import list_digits_paths

FEATURES: dict[str, Callable[[Dataset], object]] = {
    "evaluate": lambda data: evaluate(data).errors,
    "evaluate --preset best": lambda data: evaluate(data, Settings.preset("best")).errors,
    "sweep": sweep,
    "sweep --on loo": lambda data: sweep(data, on="loo"),
    "compare": lambda data: (
        Comparison(evaluate(data), evaluate(data, Settings(vote="rank"))).p_value
    ),
    "info": Dataset.to_summary,
}
TARGETS = {
    ("MNIST", "sweep"): 2,
    ("MNIST", "evaluate --preset best"): 1,
    ("MNIST", "sweep --on loo"): 1.8,  # twice the speed of version 0.1
}


def _load_and_run(feature: Callable[[Dataset], object], source: str) -> None:
    feature(load(source))


def _run_textbook_program(directory: Path) -> None:
    """Classify the files in `directory` as the textbook does, with one NumPy pass per query."""

    def read_vector(path: Path) -> Array:
        return np.array([int(bit) for line in path.read_text().split() for bit in line], float)

    paths = list(directory.glob("trainingDigits/*.txt"))
    train = np.array([read_vector(path) for path in paths])
    for path in directory.glob("testDigits/*.txt"):
        order = np.sqrt(((train - read_vector(path)) ** 2).sum(axis=1)).argsort()
        Counter(paths[row].name[0] for row in order[:3]).most_common(1)


def _benchmark_file_loading(directory: Path) -> None:
    """Time the textbook's text files and a large CSV, with `directory` as temporary storage."""
    with zipfile.ZipFile(list_digits_paths()[0]) as archive:
        archive.extractall(directory / "book")
    knn_seconds = measure_seconds(lambda: evaluate(load(directory / "book")).errors, 3)
    peer_seconds = measure_seconds(lambda: _run_textbook_program(directory / "book"))
    compare_timings(
        "book: evaluate loose files, Python", knn_seconds, "a NumPy loop", peer_seconds, 10
    )
    train, path = load("mnist").train, directory / "mnist.csv"
    np.savetxt(path, np.column_stack([train.labels, train.images.reshape(-1, 784)]), "%d", ",")
    knn_seconds, peer_seconds = (
        measure_seconds(lambda: load(path), 3),
        measure_seconds(lambda: pd.read_csv(path), 3),
    )
    compare_timings(
        "MNIST: load 110 MB of CSV, Python", knn_seconds, "pandas.read_csv", peer_seconds, 1 / 1.5
    )


def main() -> None:
    print_heading("Python and the command line", TIMING_COLUMNS)
    for name, source in list(DATASETS.items())[:2]:
        baseline_seconds = measure_scikit_learn(source, 3, include_loading=True)
        for command_line, feature in FEATURES.items():
            peer = "" if command_line == "info" else "one scikit-learn prediction"
            knn_seconds = measure_seconds(partial(_load_and_run, feature, source))
            compare_timings(
                f"{name}: {command_line}, Python",
                knn_seconds,
                peer,
                baseline_seconds,
                TARGETS.get((name, command_line), 0),
            )
            if name == "book" or command_line in ("evaluate", "info"):
                cli_seconds = measure_seconds(
                    partial(run_command, *command_line.split(), "--dataset", source)
                )
                compare_timings(f"{name}: {command_line}, command line", cli_seconds)
    with tempfile.TemporaryDirectory() as directory:
        _benchmark_file_loading(Path(directory))
