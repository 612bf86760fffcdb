"""Parse the arguments, run a command, and turn bad input into a message and exit status 2."""

import argparse
import io
import os
import sys
from collections.abc import Callable, Sequence

from knncore.cli import commands
from knncore.cli.arguments import add_option, add_settings, print_error
from knncore.errors import InputError
from knncore.experiments.comparison import COMPARABLE_OPTIONS
from knncore.experiments.sweeps import OVER_OPTION, REPEATS_OPTION
from knncore.settings import OPTIONS, PRESET_OPTION


def build_parser() -> argparse.ArgumentParser:
    """Build the argument parser, with one subparser per command."""
    parser = argparse.ArgumentParser(
        prog="knn-digits", description="Exact k-nearest-neighbour digit recognition."
    )
    subparsers = parser.add_subparsers(title="commands", required=True, metavar="COMMAND")

    def add_command(
        name: str,
        handler: Callable[[argparse.Namespace], int | None],
        option_names: Sequence[str] = tuple(OPTIONS),
    ) -> argparse.ArgumentParser:
        """Add the command `name`, which calls `handler` and accepts the settings `option_names`."""
        subparser = subparsers.add_parser(name, help=handler.__doc__, description=handler.__doc__)
        subparser.set_defaults(run=handler)
        if option_names:
            add_settings(subparser, option_names)
        return subparser

    evaluate_parser = add_command("evaluate", commands.run_evaluate)
    output_group = evaluate_parser.add_mutually_exclusive_group()
    output_group.add_argument("--csv", action="store_true", help="print every prediction as CSV")
    output_group.add_argument("--confusion", action="store_true", help="print the confusion matrix")
    output_group.add_argument(
        "--scores", action="store_true", help="print precision, recall and F1"
    )
    output_group.add_argument(
        "--hardest", metavar="CLASS", help="list its easiest and hardest images"
    )
    evaluate_parser.add_argument(
        "--confusion-png", metavar="FILE", help="save the confusion matrix"
    )

    sweep_parser = add_command("sweep", commands.run_sweep)
    sweep_parser.add_argument(
        "--over", default="k", help=f"{', '.join(OVER_OPTION.registry)} (default: k)"
    )
    sweep_parser.add_argument("--values", default="", help="such as 1,3,5 or 1-30")
    sweep_parser.add_argument("--repeats", default="1", metavar="N", help=REPEATS_OPTION.help)

    compare_parser = add_command("compare", commands.run_compare)
    for name, option in {
        **{key: OPTIONS[key] for key in COMPARABLE_OPTIONS},
        "preset": PRESET_OPTION,
    }.items():
        add_option(compare_parser, f"b_{name}", option, f"side B's {name.replace('_', ' ')}")
    add_command("models", commands.run_models)
    add_command("check", commands.run_check).add_argument(
        "file", metavar="FILE", help="its output, or - to pipe it"
    )
    add_command("report", commands.run_report).add_argument(
        "-o",
        "--output",
        metavar="FILE",
        help=f"write or replace it (default: a new {commands.DEFAULT_REPORT_PATH})",
    )

    predict_parser = add_command("predict", commands.run_predict)
    predict_parser.add_argument(
        "files", nargs="+", metavar="FILE", help="a picture, .txt or .jsonl"
    )
    predict_parser.add_argument(
        "--samples", metavar="FILE", help="taught samples, as the app saves them"
    )
    add_command("submit", commands.run_submit)
    add_command("info", commands.run_info, ["dataset", "classes", "split", "seed"])

    serve_parser = add_command("serve", commands.run_serve, [])
    serve_parser.add_argument("--port", help="(default: the first free port from 8501)")
    serve_parser.add_argument(
        "--host",
        default="127.0.0.1",
        nargs="?",
        const="0.0.0.0",
        metavar="ADDRESS",
        help=(
            "listen on this address; alone, on all of them, so that phones on the network can join"
        ),
    )
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command in `arguments` (default: `sys.argv`), and return its exit status."""
    args = build_parser().parse_args(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for characters that it cannot encode
    try:
        exit_status = args.run(args)
        sys.stdout.flush()
        return int(exit_status or 0)
    except InputError as error:
        print_error(error)
        return 2
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # as with `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
