"""Encode and decode a view as a URL query. Users store the format, which docs/links.md gives."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from knncore._utils.options import Choice, Option
from knncore.datasets.dataset import SPLIT_LABELS
from knncore.datasets.sources import BUILT_IN_DATASETS
from knncore.errors import InputError, quote_value
from knncore.experiments.comparison import COMPARABLE_OPTIONS
from knncore.experiments.sweeps import REPEATS_OPTION
from knncore.handwriting import stroke_codec
from knncore.settings import OPTIONS, PRESET_OPTION, PRESETS, Settings

LINK_VERSION = "1"
USER_DATASET_NAME = "yours"
DATASET_OPTION = Option(
    "Dataset",
    "The images to learn from and to test on.",
    {
        **BUILT_IN_DATASETS,
        USER_DATASET_NAME: Choice("Your data", "what you upload on the Your data page"),
    },
    group="Data",
)
# Only listed datasets are valid, so a link cannot name a path.
SETTING_OPTIONS = OPTIONS | {"dataset": DATASET_OPTION}
MAX_TEXT_LENGTH = 200
IGNORED_PARAMETERS = ("v", "end", "preset", "embed", "embed_options", "fbclid", "gclid")
type View = Mapping[str, Any]
"""The values of one page's parameters, by name."""


@dataclass(frozen=True)
class ViewParameter:
    """A page's link parameter: its default value, and the option that validates it."""

    default: Any
    option: Option = field(default_factory=Option)
    is_multivalued: bool = False
    """Whether the value is a tuple, whose items are separated by dots in the URL."""

    def parse_value(self, name: str, text: str) -> Any:
        """Parse `text` as the value of the parameter `name`, or raise `InputError`."""
        if name == "drawing":
            stroke_codec.decode_strokes(text)
        elif self.is_multivalued:
            return tuple(
                dict.fromkeys(self.option.parse(name, item) for item in text.split(".") if item)
            )
        elif len(text) > MAX_TEXT_LENGTH:
            raise InputError(
                f"{name} has {len(text):,} characters, but the limit is {MAX_TEXT_LENGTH}. "
                "Shorten it."
            )
        return self.option.parse(name, text)

    def format_value(self, value: Any) -> str:
        """Return `value` as the text that `parse_value` accepts."""
        return ".".join(map(str, value)) if self.is_multivalued else str(value)


def _create_choice_parameter(**choices: str) -> ViewParameter:
    """Return a parameter with `choices` as its labels by value. The first is the default."""
    return ViewParameter(next(iter(choices)), Option.from_labels(**choices))


def _create_integer_parameter(
    default: int | None, lower_bound: int = 0, upper_bound: int = 10**7
) -> ViewParameter:
    """Return an integer parameter with inclusive bounds."""
    return ViewParameter(default, Option(bounds=(lower_bound, upper_bound)))


_TEXT_PARAMETER, _PAGE_PARAMETER, _INDEX_PARAMETER = (
    ViewParameter(""),
    _create_integer_parameter(1, 1),
    _create_integer_parameter(None),
)
_DEFAULT_B_SETTINGS = Settings(features="deskewed")

_INDICES_PARAMETER = ViewParameter((), _INDEX_PARAMETER.option, is_multivalued=True)

VIEW_PARAMETERS: dict[str, dict[str, ViewParameter]] = {
    "home": {"example": _INDEX_PARAMETER},
    "learn": {
        "step": _create_integer_parameter(1, 1, 5),
        "example": _create_integer_parameter(0),
        "x": _create_integer_parameter(50, 0, 100),
        "y": _create_integer_parameter(50, 0, 100),
        "distance": ViewParameter("euclidean", OPTIONS["metric"]),
        "stage": _create_integer_parameter(0, 0, 3),
        "neighbours": _create_integer_parameter(3, 1, 100),
        "digits": ViewParameter(
            "1-4-7", Option.from_labels(**{"1-4-7": "1, 4, 7", "2-7": "2, 7", "4-9": "4, 9"})
        ),
        "tool": _create_choice_parameter(
            query="Move the query", move="Move a point", add="Add a point", label="Change a label"
        ),
        "edits": _INDICES_PARAMETER,
        "shift": _create_integer_parameter(0, 0, 8),
        "turn": _create_integer_parameter(0, 0, 90),
        "noise": _create_integer_parameter(0, 0, 4),
        "guess": _create_integer_parameter(None, 0, 9),
    },
    "explore": {
        "show": _create_choice_parameter(
            grid="Images", classes="Classes", map="Map", doubtful="Doubtful labels"
        ),
        "set": _create_choice_parameter(**SPLIT_LABELS),
        "label": _TEXT_PARAMETER,
        "find": _TEXT_PARAMETER,
        "page": _PAGE_PARAMETER,
        "open": _INDEX_PARAMETER,
        "picked": _INDICES_PARAMETER,
    },
    "draw": {
        "input": _create_choice_parameter(canvas="Draw", upload="Upload", camera="Camera"),
        "reader": _create_choice_parameter(auto="", best="", sidebar=""),
        "open": _create_integer_parameter(0),
        "joined": _INDICES_PARAMETER,
        "drawing": _TEXT_PARAMETER,
    },
    "sweep": {
        "show": _create_choice_parameter(
            validation="Which k?",
            votes="Vote rules",
            learning="Training size",
            dimensions="Dimensions",
            p="Minkowski's p",
        ),
        "measure": _create_choice_parameter(
            error="Error", accuracy="Accuracy", cross_entropy="Cross-entropy", seconds="Time"
        ),
        "votes": ViewParameter(None, OPTIONS["vote"], is_multivalued=True),  # None selects all.
        "curves": ViewParameter((), OPTIONS["on"], is_multivalued=True),
        "values": _TEXT_PARAMETER,
        "repeats": ViewParameter(1, REPEATS_OPTION),
    },
    "mistakes": {
        "show": _create_choice_parameter(
            gallery="Gallery", scores="Scores", hardest="Hardest", listing="Listing"
        ),
        "label": _TEXT_PARAMETER,
        "answer": _TEXT_PARAMETER,
        "sort": _create_choice_parameter(
            order="In order", sure="Most confident first", unsure="Least confident first"
        ),
        "page": _PAGE_PARAMETER,
        "open": _INDEX_PARAMETER,
    },
    "compare": {
        "show": _create_choice_parameter(
            pair="Two settings",
            models="Other models",
            walkthrough="A published bug",
            ladder="Better features",
            why="",  # Redirects to the Check page.
        ),
        **{
            f"b_{name}": ViewParameter(getattr(_DEFAULT_B_SETTINGS, name), OPTIONS[name])
            for name in COMPARABLE_OPTIONS
        },
        "only": _create_choice_parameter(a="Only A is wrong", b="Only B is wrong"),
        "page": _PAGE_PARAMETER,
    },
    "check": {"score": _TEXT_PARAMETER, "page": _PAGE_PARAMETER},
    "your_data": {},
}


def create_default_view(page: str) -> dict[str, Any]:
    """Return the default value of each view parameter of `page`."""
    return {name: parameter.default for name, parameter in VIEW_PARAMETERS[page].items()}


def encode_query(page: str, settings: Settings, view: View) -> dict[str, str]:
    """Return the query parameters for `settings` and the `view` of `page`.

    Every setting is explicit, so that a change of defaults cannot alter a stored link.
    """
    view_parameters = {
        name: parameter.format_value(view[name])
        for name, parameter in VIEW_PARAMETERS[page].items()
        if view[name] not in (None, "") and (view[name] or parameter.default != ())
    }
    setting_parameters = {name: str(value) for name, value in vars(settings).items()}
    return {"v": LINK_VERSION, **setting_parameters, **view_parameters, "end": "1"}


def resolve_target_page(page: str, query: Mapping[str, str]) -> str:
    """Return the page that handles `query`: `page`, unless that section has moved."""
    return "check" if (page, query.get("show")) == ("compare", "why") else page


def _upgrade_legacy_query(page: str, query: Mapping[str, str]) -> dict[str, str]:
    """Return `query` with the first release's parameters converted to the current ones."""
    parameters = dict(query)
    if page == "explore" and parameters.get("split") in SPLIT_LABELS:
        parameters["set"] = parameters.pop("split")
    if page == "check" and parameters.get("show") == "why":
        parameters = {
            name: text
            for name, text in parameters.items()
            if name not in VIEW_PARAMETERS["compare"] and name != "slow"
        }
    if page == "compare":
        parameters = {
            name: text for name, text in parameters.items() if name not in ("score", "slow")
        }
        if "b_k" in parameters:  # In links of the first release, B used A's subset.
            parameters.setdefault("b_subset", parameters.get("subset", Settings.subset))
    if page == "sweep" and "votes" in parameters:
        parameters.setdefault("show", "votes")
    return parameters


def decode_query(page: str, query: Mapping[str, str]) -> tuple[Settings, dict[str, Any], list[str]]:
    """Return the settings and view in `query`, and an error message for each invalid parameter."""
    setting_values: dict[str, Any] = {}
    view, error_messages = create_default_view(page), []
    if query.get("v", LINK_VERSION) != LINK_VERSION:
        error_messages.append(
            f"v is {quote_value(query['v'])}, but this app supports only link version 1."
        )
    for name, text in _upgrade_legacy_query(page, query).items():
        try:
            if name == "preset":
                setting_values = PRESETS[PRESET_OPTION.parse(name, text)] | setting_values
            elif name in SETTING_OPTIONS and len(text) <= 10 * MAX_TEXT_LENGTH:
                setting_values[name] = SETTING_OPTIONS[name].parse(name, text)
            elif name in view:
                view[name] = VIEW_PARAMETERS[page][name].parse_value(name, text)
            elif name not in IGNORED_PARAMETERS and not name.startswith("utm_"):
                error_messages.append(f"{quote_value(name)} is not a parameter of this page.")
        except InputError as error:
            error_messages.append(str(error))
    if "v" in query and "end" not in query:
        error_messages.append(
            f"The link is cut off at the parameter {quote_value(list(query)[-1])}. "
            "Copy the complete link, which ends with end=1."
        )
    return Settings(**setting_values), view, error_messages
