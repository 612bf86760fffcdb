"""Time functions, list the datasets, and print the rows of the Markdown tables."""

import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

from knncore._utils.cache import CACHE

FASHION_DIRECTORY = Path("/usr/share/datasets/fashion-mnist")  # Debian's dataset-fashion-mnist
DATASETS = {"book": "digits", "MNIST": "mnist"} | (
    {"Fashion": str(FASHION_DIRECTORY)} if FASHION_DIRECTORY.is_dir() else {}
)
TIMING_COLUMNS = ("work", "ours", "peer", "its time", "speed-up", "target")
MEASUREMENT_COLUMNS = ("what", "measured", "target")
missed_targets: list[str] = []


def measure_seconds(function: Callable[[], object], repeats: int = 1) -> float:
    """Return the median duration of `repeats` calls of `function`, each with an empty cache."""
    durations = []
    for _ in range(repeats):
        CACHE.clear()
        start = time.perf_counter()
        function()
        durations.append(time.perf_counter() - start)
    return statistics.median(durations)


def run_command(*arguments: str) -> None:
    """Run the command line with `arguments` in a new process."""
    subprocess.run([sys.executable, "-m", "knncore", *arguments], check=True, capture_output=True)


def print_row(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def print_heading(title: str, columns: tuple[str, ...]) -> None:
    print(f"\n### {title}\n")
    print_row(*columns)
    print_row(*["---"] * len(columns))


def format_duration(duration: float) -> str:
    return f"{duration:.2f} s" if duration >= 0.9995 else f"{1000 * duration:.3g} ms"


def _format_target(description: str, target: str, is_met: bool) -> str:
    """Format the `target` cell. Unless `is_met`, add `description` to `missed_targets`."""
    if not is_met:
        missed_targets.append(description)
    return target if is_met else f"{target}, **missed**"


def compare_timings(
    description: str,
    knn_seconds: float,
    peer: str = "",
    peer_seconds: float = 0,
    min_speedup: float = 0,
) -> None:
    """Print a row that compares `knn_seconds` with `peer_seconds`.

    The target is a speed-up of at least `min_speedup`. With 0, the row has no target.
    """
    target_cell = (
        _format_target(
            description, f"{min_speedup:.2g}×", peer_seconds / knn_seconds >= min_speedup
        )
        if min_speedup
        else ""
    )
    peer_cells = (
        (
            format_duration(peer_seconds),
            f"{peer_seconds / knn_seconds:.{1 + (peer_seconds < knn_seconds)}f}×",
        )
        if peer
        else ("", "")
    )
    print_row(description, format_duration(knn_seconds), peer, *peer_cells, target_cell)


def print_measurement(
    description: str, measured: str, target: str = "", is_met: bool = True
) -> None:
    """Print a row with the `measured` value and its `target`, marked as missed unless `is_met`."""
    print_row(description, measured, _format_target(description, target, is_met))
