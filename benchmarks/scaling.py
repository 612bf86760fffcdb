"""Measure time and memory at 60,000 and 600,000 training images, one process per run."""

import sys
import tempfile
import time
from pathlib import Path
from subprocess import DEVNULL

import numpy as np
import psutil

from benchmarks.report import MEASUREMENT_COLUMNS, print_heading, print_measurement
from knncore import load

SCRIPT = "import knncore, sys; knncore.evaluate(knncore.load(sys.argv[1])).errors"
INTERFACES = {"Python": ["-c", SCRIPT], "command line": ["-m", "knncore", "evaluate", "--dataset"]}
SHIFTS = [(0, 0), (0, 1), (1, 0), (0, -1), (-1, 0), (1, 1), (-1, 1), (1, -1), (-1, -1), (0, 2)]


def _measure_process(*arguments: str) -> tuple[float, float]:
    """Run Python with `arguments`, and return its seconds and peak memory in MB."""
    start, peak = time.perf_counter(), 0
    process = psutil.Popen([sys.executable, *arguments], stdout=DEVNULL, stderr=DEVNULL)
    while process.poll() is None:
        peak = max(peak, process.memory_info().rss)
        time.sleep(0.01)
    if process.returncode:
        raise RuntimeError(f"Python exited with status {process.returncode} for {arguments}.")
    return time.perf_counter() - start, peak / 1e6


def main() -> None:
    print_heading("From 60,000 to 600,000 training images", MEASUREMENT_COLUMNS)
    data = load("mnist")
    with tempfile.TemporaryDirectory() as directory:
        paths = [Path(directory, f"{copy_count}.npz") for copy_count in (1, 10)]
        for path in paths:
            shifts = SHIFTS[: int(path.stem)]
            np.savez(
                path,
                x_train=np.concatenate(
                    [np.roll(data.train.images, shift, (1, 2)) for shift in shifts]
                ),
                y_train=np.tile(data.train.labels, len(shifts)),
                x_test=data.test.images,
                y_test=data.test.labels,
            )
        for name, arguments in INTERFACES.items():
            small_costs, large_costs = (_measure_process(*arguments, str(path)) for path in paths)
            for description, small_cost, large_cost in zip(
                ("seconds", "peak MB"), small_costs, large_costs, strict=True
            ):
                text = f"{small_cost:,.1f} to {large_cost:,.1f} ({large_cost / small_cost:.1f}×)"
                print_measurement(
                    f"evaluate, {name}: {description}", text, "10×", large_cost <= 10 * small_cost
                )
