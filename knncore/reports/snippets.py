"""Generate the Python code that reproduces a result."""

from collections.abc import Sequence

from knncore.datasets.sources import BUILT_IN_DATASETS
from knncore.experiments.ablation import ABLATION_STEPS, get_baseline_settings
from knncore.experiments.sweeps import VALIDATION_METHODS
from knncore.settings import Settings


def _format_settings(settings: Settings) -> str:
    """Return the expression that constructs `settings`, without its dataset."""
    return f"knncore.{settings.but(dataset=Settings.dataset)!r}"


def _format_preamble(settings: Settings) -> str:
    """Return the code that imports knncore and defines `data` and `settings`."""
    source = (
        settings.dataset
        if settings.dataset in BUILT_IN_DATASETS
        or "." in settings.dataset
        or "/" in settings.dataset
        else "path/to/your/data"
    )
    return (
        f"import knncore\n\ndata = knncore.load({source!r})\n"
        f"settings = {_format_settings(settings)}\n"
    )


def format_evaluation_code(settings: Settings) -> str:
    """Return code that evaluates `settings` and prints the error count."""
    return _format_preamble(settings) + (
        'result = knncore.evaluate(data, settings)\nprint(result.errors, "errors in", result.total)'
    )


def format_difficulty_code(settings: Settings, label: str) -> str:
    """Return code that prints the easiest and hardest samples of the class `label`."""
    return _format_preamble(settings) + (
        "result = knncore.evaluate(data, settings)\n"
        f"print(result.easiest({label!r}), result.hardest({label!r}))"
    )


def format_sweep_code(
    settings: Settings,
    scoring_methods: Sequence[str],
    over: str = "k",
    values: Sequence[float] = (),
    repeats: int = 1,
) -> str:
    """Return code that sweeps the option `over` through `values` for each of `scoring_methods`."""
    options = {
        "over": over != "k" and over,
        "values": list(values),
        "repeats": repeats > 1 and repeats,
    }
    extra_arguments = "".join(f", {name}={value!r}" for name, value in options.items() if value)
    return _format_preamble(settings) + (
        f"for on in {list(scoring_methods)}:\n"
        f"    curve = knncore.sweep(data, settings, on=on{extra_arguments})\n"
        '    print(on, "errors:", curve.errors.tolist())\n'
        f"    if on in {VALIDATION_METHODS}:  # never choose on the test set\n"
        '        print("best:", curve.best)'
    )


def format_comparison_code(a: Settings, b: Settings) -> str:
    """Return code that prints the error counts of the settings `a` and `b`, and the p-value."""
    return _format_preamble(a) + (
        f"other = {_format_settings(b)}\n"
        "a, b = knncore.evaluate(data, settings), knncore.evaluate(data, other)\n"
        'print(a.errors, b.errors, "p =", knncore.Comparison(a, b).p_value)'
    )


def format_models_code(settings: Settings) -> str:
    """Return code that compares kNN under `settings` with the baseline models."""
    return _format_preamble(settings) + "print(knncore.compare_models(data, settings).scores)"


def format_ablation_code(settings: Settings) -> str:
    """Return code that evaluates each ablation step, starting from the baseline of `settings`."""
    return _format_preamble(get_baseline_settings(settings)) + (
        f"for changes in {list(ABLATION_STEPS.values())}:\n"
        "    print(knncore.evaluate(data, settings.but(**changes)))"
    )


def format_check_code(settings: Settings) -> str:
    """Return code that checks `my_predictions` against `settings`."""
    return (
        _format_preamble(settings)
        + "print(knncore.check(data, my_predictions, settings).verdict())"
    )
