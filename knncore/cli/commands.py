"""The commands. Results go to standard output, and everything else to standard error.

The docstring of each `run_*` function is the command's help text.
"""

import glob
import json
import sys
from argparse import Namespace
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from knncore._utils.options import Option
from knncore.cli.arguments import load_experiment, parse_settings, print_error, print_progress
from knncore.datasets.dataset import Dataset
from knncore.datasets.sources import APP_ROOT
from knncore.diagnosis import checker
from knncore.errors import InputError, escape_unprintable
from knncore.experiments import baselines, evaluation, sweeps
from knncore.experiments.comparison import COMPARABLE_OPTIONS, Comparison
from knncore.experiments.preparation import create_model_task, prepare_dataset
from knncore.io.files import create_disk_file, create_memory_file
from knncore.reports import listings, spreadsheets, standard
from knncore.settings import Settings

MAX_PRINTED_DIFFERENCES = 10
DEFAULT_REPORT_PATH = "report.html"


def _summarise_evaluation(result: evaluation.Evaluation) -> dict[str, object]:
    """Return the JSON keys of `result`."""
    scores = {"errors": result.errors, "total": result.total, "mistakes": result.mistakes()}
    measurements = {"cross_entropy": result.cross_entropy(), "seconds": result.seconds}
    return (
        scores
        | measurements
        | {"confusion": result.confusion().tolist(), "settings": vars(result.settings)}
    )


def _write_file(path: str, content: bytes, *, overwrite: bool = True) -> None:
    """Write `content` to `path`. Raise `InputError` if that fails."""
    try:
        with Path(path).open("wb" if overwrite else "xb") as file:
            file.write(content)
    except OSError as error:
        raise InputError(
            f"{path} cannot be written ({error.strerror}). Choose another output path."
        ) from None


def run_evaluate(args: Namespace) -> None:
    """List the mistakes and the error rate, on the test set or on what --on names."""
    result = evaluation.evaluate(*load_experiment(args), progress=print_progress)
    if args.confusion_png:
        from knncore.reports.markup import encode_png
        from knncore.reports.static_charts import draw_confusion_matrix

        _write_file(
            args.confusion_png,
            encode_png(draw_confusion_matrix(result.confusion(), result.data.class_names)),
        )
    if args.hardest is not None:
        extremes = {
            "easiest": result.easiest(args.hardest),
            "hardest": result.hardest(args.hardest),
        }
        lines = [
            f"{extreme}: {escape_unprintable(str(sample['name']))}, "
            f"probability {sample['probability']:.3f}"
            for extreme, samples in extremes.items()
            for sample in samples
        ]
        print(json.dumps(extremes) if args.json else "\n".join(lines))
    elif args.json:
        print(json.dumps(_summarise_evaluation(result)))
    elif args.csv or args.confusion or args.scores:
        tabulate = (
            spreadsheets.tabulate_confusion
            if args.confusion
            else spreadsheets.tabulate_class_scores
        )
        print(
            (spreadsheets.tabulate_predictions if args.csv else tabulate)(result).to_csv(), end=""
        )
    else:
        print(listings.format_listing(result))


def _recommend_value(
    data: Dataset, settings: Settings, curve: sweeps.Curve, options: dict[str, Any]
) -> tuple[str, dict[str, object]]:
    """Choose a value of `curve` on validation data. Return the advice, and its JSON keys."""
    prepared_data = prepare_dataset(data, settings)
    method = sweeps.select_recommendation_method(prepared_data, settings, curve.over)
    if method is None:
        return sweeps.describe_trend(curve, settings.on), {}
    repeats = sweeps.select_choice_repeats(settings, options["repeats"])
    remark = f" {sweeps.FIRST_SPLIT_ONLY_MESSAGE}" if repeats != options["repeats"] else ""
    options = options | {"repeats": repeats}
    try:
        validation_curve = sweeps.sweep(data, settings, on=method, **options)
    except InputError as error:  # too few samples to hold any out
        return f"No value is recommended. {error}", {f"best_{curve.over}": None}
    summary: dict[str, object] = {f"best_{curve.over}": validation_curve.best, "chosen_on": method}
    test_curve = None
    if prepared_data.test:
        options = options | {"values": [validation_curve.best]}
        test_curve = sweeps.sweep(data, settings, on="test", **options)
        summary |= {"test_errors": test_curve.errors[0].item(), "test_total": test_curve.total}
    return sweeps.describe_recommendation(validation_curve, method, test_curve) + remark, summary


def run_sweep(args: Namespace) -> None:
    """Count the errors for k from 1 to 100, or for another setting; choose on validation data."""
    data, settings = load_experiment(args)
    over = sweeps.OVER_OPTION.validate("over", args.over.replace("-", "_"))
    options = {
        "over": over,
        "values": sweeps.parse_values(args.values, over),
        "repeats": sweeps.REPEATS_OPTION.parse("repeats", args.repeats),
        "progress": print_progress,
    }
    curve = sweeps.sweep(data, settings, **options)
    if options["repeats"] > 1 and curve.spread is None:
        print(sweeps.IDENTICAL_REPEATS_MESSAGE, file=sys.stderr)
    columns = {
        "errors": curve.errors,
        "cross_entropy": curve.cross_entropy,
        "spread": curve.spread,
        "seconds": curve.seconds,
    }
    column_lists = {name: column.tolist() for name, column in columns.items() if column is not None}
    if args.json:
        scores = {
            over: curve.values.tolist(),
            **column_lists,
            "total": np.asarray(curve.total).tolist(),
        }
        _, choice = _recommend_value(data, settings, curve, options)
        print(json.dumps(scores | {"on": settings.on} | choice))
        return
    extra_names = list(column_lists)[1:]
    print(f"{over:>3}  errors     rate", *(f"{name:>13}" for name in extra_names), f"{'scored':>8}")
    for row, value in enumerate(curve.values):
        cells = (f"{column_lists[name][row]:13.4f}" for name in extra_names)
        leading_cells = (
            f"{value:{max(len(over), 3)}g} {curve.errors[row]:7g} {curve.rate[row]:8.3%}"
        )
        print(leading_cells, *cells, f"{curve.totals[row]:8}", flush=True)
    print(_recommend_value(data, settings, curve, options)[0])


def run_compare(args: Namespace) -> None:
    """Set two settings side by side. B is A with the --b- options, or else with --b-vote rank."""
    changes = {
        name: value
        for name, value in parse_settings(args, "b_").items()
        if name in COMPARABLE_OPTIONS
    }
    if args.b_preset:
        changes = {name: getattr(Settings, name) for name in COMPARABLE_OPTIONS[:5]} | changes
    data, settings_a = load_experiment(args)
    both_settings = (settings_a, settings_a.but(**(changes or {"vote": "rank"})))
    comparison = Comparison(
        *(
            evaluation.evaluate(data, settings, progress=print_progress)
            for settings in both_settings
        )
    )
    if args.json:
        exclusive_errors = {
            "only_a": [comparison.a.get_sample_name(position) for position in comparison.only_a],
            "only_b": [comparison.a.get_sample_name(position) for position in comparison.only_b],
        }
        print(
            json.dumps(
                {
                    "a": _summarise_evaluation(comparison.a),
                    "b": _summarise_evaluation(comparison.b),
                    **exclusive_errors,
                    "p": comparison.p_value,
                }
            )
        )
    else:
        timing_text = f"A took {comparison.a.seconds:.2f} s, and B {comparison.b.seconds:.2f} s."
        print(
            listings.format_comparison_listing(comparison),
            comparison.verdict(),
            timing_text,
            sep="\n",
        )


def run_models(args: Namespace) -> None:
    """Set kNN beside linear and logistic regression, two SVMs and a neural network."""
    comparison = baselines.compare_models(*load_experiment(args), progress=print_progress)
    if args.json:
        scores = {name: vars(score) for name, score in comparison.scores.items()}
        scoring = {"train": comparison.train, "test": comparison.test, "on": comparison.settings.on}
        scoring |= {"folds": comparison.settings.folds} if comparison.settings.on == "folds" else {}
        print(json.dumps(scoring | {"models": scores, "notes": comparison.notes}))
        return
    header, rows = spreadsheets.tabulate_models(comparison)
    for name, *cells in (header, *rows):
        print(f"{name!s:20}", *(f"{cell!s:>22}".replace("\u00a0", " ") for cell in cells))
    print(comparison.describe_scoring())


def run_check(args: Namespace) -> None:
    """Find out why your own program's predictions, or its score, differ from a right one's."""
    is_piped = args.file == "-"
    file = (
        create_memory_file("The input", sys.stdin.buffer.read())
        if is_piped
        else create_disk_file(Path(args.file), args.file)
    )
    text, (data, settings) = checker.read_output_text(file), load_experiment(args)
    diagnosis = checker.check(data, text, settings, source=file.path, progress=print_progress)
    if args.json:
        print(json.dumps(diagnosis.to_summary()))
        return
    print(diagnosis.verdict(), diagnosis.understood, sep="\n")
    print(
        f"You make {diagnosis.errors:,} errors in {diagnosis.total:,}, and a correct program "
        f"{diagnosis.expected_errors:,}."
    )
    for variant in diagnosis.slips:
        print(
            f"\n{variant.title}. {variant.description}\n"
            f"  yours:    {variant.student_code}\n  expected: {variant.expected_code}"
        )
    for cause in diagnosis.causes[1:]:
        print(f"This gives the same: {checker.format_cause(cause)}.")
    if diagnosis.differences:
        print(f"\n{len(diagnosis.differences):,} images differ. A correct program finds:")
        print(
            listings.format_differences(
                diagnosis, evaluation.evaluate(data, diagnosis.settings), MAX_PRINTED_DIFFERENCES
            ),
            end="",
        )


def run_report(args: Namespace) -> None:
    """Write the standard report: one HTML file with scores, mistakes and the choice of k."""
    path = args.output or DEFAULT_REPORT_PATH
    if not args.output and Path(path).exists():
        raise InputError(f"{path} exists. Give -o {path} to replace it, or -o and another name.")
    content = standard.report(*load_experiment(args), progress=print_progress).encode()
    _write_file(path, content, overwrite=bool(args.output))
    print(json.dumps({"file": path}) if args.json else f"Wrote {path}")


def _expand_patterns(patterns: list[str]) -> Iterator[str]:
    """Yield the paths that match `patterns`, since Windows shells do not expand wildcards.

    An existing path, or a pattern without a match, is yielded unchanged.
    """
    for pattern in patterns:
        yield from [pattern] if Path(pattern).exists() else sorted(glob.glob(pattern)) or [pattern]  # noqa: PTH207


def run_predict(args: Namespace) -> int:
    """Read handwriting with the most accurate recogniser, or with the given settings."""
    from knncore.handwriting import image_pipeline, inputs, recognition
    from knncore.io.readers import user_samples

    samples = (
        user_samples.parse_samples(create_disk_file(Path(args.samples), args.samples))
        if args.samples
        else []
    )
    experiment = load_experiment(args) if parse_settings(args) else None

    def recognise_file(name: str) -> Iterator[tuple[str, recognition.DigitLines]]:
        """Yield the name and the recognised digits of each drawing or image in the file `name`."""
        file = create_disk_file(Path(name), name)
        if file.suffix in (".jsonl", ".ndjson"):
            for line_number, strokes in inputs.iterate_drawings(file):
                yield (
                    f"{name}:{line_number}",
                    recognition.create_recogniser_task()
                    .get_result()
                    .recognise_strokes(strokes, samples),
                )
        else:
            image = inputs.read_input_image(file)  # fails before the recogniser is built
            yield (
                name,
                image_pipeline.recognise_image(
                    recognition.create_recogniser_task().get_result(), image, samples
                ).lines,
            )

    exit_status = 0
    for path in _expand_patterns(args.files):
        try:
            for name, lines in recognise_file(path):
                if experiment:
                    data = prepare_dataset(*experiment)
                    lines = recognition.reclassify_lines(
                        lines,
                        data,
                        experiment[1],
                        create_model_task(data, experiment[1]).get_result(),
                    )
                text, outlier_flags = (
                    recognition.format_lines(lines),
                    [digit.is_outlier for digit in chain(*lines)],
                )
                guesses = recognition.format_lines(lines, guess_outliers=True)
                if args.json:
                    print(
                        json.dumps(
                            {
                                "name": name,
                                "text": text,
                                "guesses": guesses,
                                "unlike_a_digit": outlier_flags,
                            }
                        )
                    )
                else:
                    remark = (
                        f" (? is unlike any digit; the guess is {guesses})"
                        if any(outlier_flags)
                        else ""
                    )
                    display_text = (text + remark).replace("\n", " / ") or "(blank)"
                    print(f"{escape_unprintable(name)}: {display_text}")
        except InputError as error:  # continue with the remaining files
            print_error(error)
            exit_status = 2
    return exit_status


def run_submit(args: Namespace) -> None:
    """Label a dataset's unlabelled images, in Kaggle's ImageId,Label form."""
    data, settings = load_experiment(args)
    labels = evaluation.create_unlabelled_prediction_task(data, settings).get_result(print_progress)
    table = spreadsheets.tabulate_submission(data.get_splits()["unlabelled"], labels)
    if args.json:
        print(json.dumps({"labels": labels.tolist(), "ids": [str(row[0]) for row in table.rows]}))
    else:
        print(table.to_csv(), end="")


def run_info(args: Namespace) -> None:
    """Say what a dataset holds."""
    data = prepare_dataset(*load_experiment(args, print_notes=False))
    if args.json:
        print(json.dumps(data.to_summary()))
        return
    for name, split in data.get_splits().items():
        print(f"{name}: {len(split)} images")
    print(f"shape: {data.shape[0]}x{data.shape[1]}, values 0 to {data.max_value}")
    print(f"classes: {', '.join(data.class_names)}", *map(escape_unprintable, data.notes), sep="\n")


def run_serve(args: Namespace) -> None:
    """Run the app, for this computer only unless --host says otherwise."""
    import runpy

    # Run Streamlit by module name, because knncore must not import it.
    sys.argv = ["streamlit", "run", str(APP_ROOT / "app.py"), f"--server.address={args.host}"]
    sys.argv += ["--server.fileWatcherType=none"]
    if args.port is not None:  # without it, Streamlit takes the first free port from 8501
        sys.argv += [f"--server.port={Option(bounds=(1, 65535)).parse('port', args.port)}"]
    runpy.run_module("streamlit", run_name="__main__")
