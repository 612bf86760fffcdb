"""Define the shared command-line options, and convert them to settings and a dataset."""

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from knncore._utils.options import Option
from knncore.datasets.dataset import Dataset
from knncore.datasets.sources import BUILT_IN_DATASETS, load
from knncore.errors import InputError, escape_unprintable
from knncore.io.context import LABEL_SOURCES, ROLES, parse_shape
from knncore.settings import OPTIONS, PRESET_OPTION, PRESETS, Settings


def add_option(parser: ArgumentParser, name: str, option: Option, help_text: str) -> None:
    """Add `option` to `parser` as `--name`, and also as `-name` if `name` is one letter."""
    flags = [f"-{name}"] * (len(name) == 1) + [f"--{name.replace('_', '-')}"]
    choices = "{" + ",".join(option.registry) + "}" if option.registry else None
    metavar = choices or ("N" if option.bounds else None)
    parser.add_argument(*flags, dest=name, metavar=metavar, help=help_text.replace("%", "%%"))


def add_settings(parser: ArgumentParser, names: Iterable[str]) -> None:
    """Add the settings in `names`, `--preset`, the loading options and `--json` to `parser`."""
    for name in names:
        option = OPTIONS[name]
        choices_help = "; ".join(
            f"{value}: {entry.help}" for value, entry in option.registry.items()
        )
        add_option(
            parser,
            name,
            option,
            f"{option.help} {choices_help} (default: {getattr(Settings, name)})",
        )
    add_option(parser, "preset", PRESET_OPTION, PRESET_OPTION.help)
    parser.add_argument("--label", choices=LABEL_SOURCES, default="auto", help="where labels are")
    parser.add_argument(
        "--shape", metavar="HxW", help="the shape of a row's image, or a sheet's cell"
    )
    parser.add_argument(
        "--transpose",
        choices=("auto", "yes", "no"),
        default="auto",
        nargs="?",
        const="yes",
        help="swap each image's rows and columns",
    )
    roles = ", ".join(ROLES)
    parser.add_argument("--role", action="append", default=[], metavar="FILE=ROLE", help=roles)
    parser.add_argument("--json", action="store_true", help="print JSON")


def parse_settings(args: Namespace, prefix: str = "") -> dict[str, Any]:
    """Return the preset's values, overridden by the settings given in `args` under `prefix`."""
    texts = {name: getattr(args, prefix + name, None) for name in OPTIONS}
    explicit_values = {
        name: OPTIONS[name].parse(name, text) for name, text in texts.items() if text is not None
    }
    preset = getattr(args, f"{prefix}preset")
    return (
        PRESETS[PRESET_OPTION.parse("preset", preset)] if preset is not None else {}
    ) | explicit_values


def load_experiment(args: Namespace, *, print_notes: bool = True) -> tuple[Dataset, Settings]:
    """Return the dataset and settings that `args` specify.

    With `print_notes`, print the loader's notes on a user's dataset to standard error.
    """
    settings = Settings(**parse_settings(args))
    data = load(
        settings.dataset,
        label=args.label,
        shape=args.shape and parse_shape(args.shape),
        transpose={"yes": True, "no": False}.get(args.transpose),
        roles=dict(assignment.rpartition("=")[::2] for assignment in args.role),
    )
    if settings.dataset in BUILT_IN_DATASETS and Path(settings.dataset).exists():
        print(
            f"Using the built-in dataset {settings.dataset}. For the path of that name, give "
            f"--dataset ./{settings.dataset}",
            file=sys.stderr,
        )
    if print_notes and settings.dataset not in BUILT_IN_DATASETS:
        for note in data.notes:
            print(escape_unprintable(note), file=sys.stderr)
    return data, settings


def print_error(error: InputError) -> None:
    """Print the message and the remedy code of `error` to standard error."""
    print(
        f"knn-digits: {escape_unprintable(error.message)}",
        *error.remedy_code.splitlines(),
        sep="\n",
        file=sys.stderr,
    )


def print_progress(fraction: float) -> None:
    """Show `fraction` on standard error if that is a terminal. A value of 1 clears the line."""
    if sys.stderr.isatty():
        line = f"Searching… {fraction:4.0%}" if fraction < 1 else " " * 15
        print(line, end="\r", file=sys.stderr, flush=True)
