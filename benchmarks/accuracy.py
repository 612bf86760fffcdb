"""The accuracy of the best preset, and of the recogniser on third-party handwriting."""

import csv
import json
from itertools import compress
from pathlib import Path

import numpy as np

from benchmarks.report import (
    DATASETS,
    MEASUREMENT_COLUMNS,
    format_duration,
    measure_seconds,
    print_heading,
    print_measurement,
    run_command,
)
from knncore import InputError, Settings, evaluate, load
from knncore.handwriting import image_pipeline, inputs
from knncore.handwriting.recognition import Recogniser, create_recogniser_task, format_lines
from knncore.io.files import create_disk_file
from tests import synthetic_images
from tests.harness import SHARED_DATA_DIRECTORY

TOUCHING_PAIR_COUNT = 200


def compute_edit_distance(source: str, target: str) -> int:
    """Return the Levenshtein distance between `source` and `target`."""
    costs = list(range(len(target) + 1))
    for row, source_character in enumerate(source, 1):
        previous_costs, costs = costs, [row]
        for column, target_character in enumerate(target):
            costs.append(
                min(
                    previous_costs[column] + (source_character != target_character),
                    previous_costs[column + 1] + 1,
                    costs[column] + 1,
                )
            )
    return costs[-1]


def _print_accuracy(description: str, correct_count: int, total: int, min_accuracy: float) -> None:
    text = f"{correct_count:,} of {total:,} ({correct_count / total:.1%})"
    print_measurement(
        description, text, f"{100 * min_accuracy:g}%", correct_count / total >= min_accuracy
    )


def _benchmark_strokes(recogniser: Recogniser) -> None:
    """Measure accuracy on pen strokes with random scales and offsets."""
    rng, is_correct, is_outlier, is_held_out = np.random.default_rng(0), [], [], []
    for line in (SHARED_DATA_DIRECTORY / "strokes/pendigits.jsonl").read_text().splitlines():
        record, scale, shift = json.loads(line), rng.uniform(0.3, 3), rng.uniform(0, 500, 2)
        lines = recogniser.recognise_strokes(
            [np.array(stroke) * scale + shift for stroke in record["strokes"]]
        )
        is_correct.append(format_lines(lines) == str(record["label"]))
        is_outlier.append(any(digit.is_outlier for digits in lines for digit in digits))
        is_held_out.append(int(record["writer"].rpartition("-")[2]) % 16 == 14)
    _print_accuracy("pen strokes at any size and place", sum(is_correct), len(is_correct), 0.985)
    _print_accuracy(
        "of those, two writers whose mistakes were never looked at",
        sum(compress(is_correct, is_held_out)),
        sum(is_held_out),
        0.985,
    )
    print_measurement(
        "all strokes: called unlike any digit",
        f"{np.mean(is_outlier):.1%}",
        "2%",
        50 * sum(is_outlier) <= len(is_outlier),
    )


def _recognise_text(recogniser: Recogniser, image: inputs.InputImage) -> str:
    """Return the digits that `recogniser` finds in `image`, or "" if it is blank."""
    try:
        return format_lines(image_pipeline.recognise_image(recogniser, image).lines)
    except InputError:  # the image is blank
        return ""


def _benchmark_touching_digits(recogniser: Recogniser) -> None:
    """Measure accuracy on rendered pairs of digits that touch."""
    records = [
        json.loads(line)
        for line in (SHARED_DATA_DIRECTORY / "strokes/pendigits.jsonl").read_text().splitlines()
    ]
    rng, correct_count = np.random.default_rng(1), 0
    for pair in rng.choice(records, (TOUCHING_PAIR_COUNT, 2)):
        strokes = synthetic_images.arrange_touching(
            [[np.array(stroke, float) for stroke in record["strokes"]] for record in pair]
        )
        image = inputs.InputImage(
            "", np.asarray(synthetic_images.render_photo(strokes, rng, size=(400, 300), fill=0.6))
        )
        correct_count += _recognise_text(recogniser, image) == "".join(
            str(record["label"]) for record in pair
        )
    print_measurement(
        "pairs pushed together until they touch, both right",
        f"{correct_count} of {TOUCHING_PAIR_COUNT}",
    )


def _benchmark_images(recogniser: Recogniser) -> None:
    """Measure accuracy and speed on photos of single digits, rows and sheets."""

    def recognise_file(path: Path) -> str:
        return _recognise_text(
            recogniser, inputs.read_input_image(create_disk_file(path, path.name))
        )

    with (SHARED_DATA_DIRECTORY / "pictures/labels.csv").open() as csv_file:
        labels = {row["file"]: row["label"].replace("-", "") for row in csv.DictReader(csv_file)}
    for kind, min_accuracy in (("single", 1), ("rows", 1)):
        selected_labels = {name: label for name, label in labels.items() if name.startswith(kind)}
        texts = [
            recognise_file(SHARED_DATA_DIRECTORY / "pictures" / name).replace("\n", "")
            for name in selected_labels
        ]
        total = sum(map(len, selected_labels.values()))
        error_count = sum(map(compute_edit_distance, texts, selected_labels.values(), strict=False))
        _print_accuracy(
            f"pictures, {kind}: digits right by edit distance",
            total - error_count,
            total,
            min_accuracy,
        )
    is_blank = [
        recognise_file(path) == "" for path in (SHARED_DATA_DIRECTORY / "pictures/blank").iterdir()
    ]
    _print_accuracy("blank paper called blank", sum(is_blank), len(is_blank), 1)
    with (SHARED_DATA_DIRECTORY / "pictures/sheets.csv").open() as csv_file:
        scores = {
            row["file"]: synthetic_images.compute_digit_f1(
                recognise_file(SHARED_DATA_DIRECTORY / "pictures" / row["file"]), row["digits"]
            )
            for row in csv.DictReader(csv_file)
        }
    mean_f1 = float(np.mean(list(scores.values())))
    print_measurement("all 17 sheets: F1", f"{mean_f1:.3f}", "0.95", mean_f1 >= 0.95)
    sheet, mnist = SHARED_DATA_DIRECTORY / "pictures/sheets/sheet_12.jpg", load("mnist")
    duration, baseline_seconds = (
        measure_seconds(lambda: recognise_file(sheet), 3),
        measure_seconds(lambda: evaluate(mnist)),
    )
    print_measurement(
        "a 12-megapixel sheet, on its side",
        format_duration(duration),
        f"2× evaluate, {format_duration(baseline_seconds)}",
        duration < 2 * baseline_seconds,
    )
    image_path = str(SHARED_DATA_DIRECTORY / "pictures/rows/37.jpg")
    duration, baseline_seconds = (
        measure_seconds(lambda: run_command("predict", image_path), 3),
        measure_seconds(lambda: run_command("info"), 3),
    )
    print_measurement(
        "a second `predict`",
        format_duration(duration),
        f"2× info, {format_duration(baseline_seconds)}",
        duration < 2 * baseline_seconds,
    )


def main() -> None:
    print_heading("Accuracy", MEASUREMENT_COLUMNS)
    for name, max_errors in (("MNIST", 48), ("book", 3)):
        result = evaluate(load(DATASETS[name]), Settings.preset("best"))
        text = f"{result.errors} errors in {result.total:,}"
        print_measurement(
            f"{name}: best preset", text, str(max_errors), result.errors <= max_errors
        )
    if SHARED_DATA_DIRECTORY.is_dir():
        recogniser = create_recogniser_task().get_result()
        _benchmark_strokes(recogniser)
        _benchmark_images(recogniser)
        _benchmark_touching_digits(recogniser)
