"""The definition of an experiment. Each option is declared once here, for every interface."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any

from knncore._utils.options import Choice, Option
from knncore.errors import InputError, quote_value
from knncore.metrics.registry import METRICS
from knncore.preprocessing.augmentation import AUGMENTATIONS
from knncore.preprocessing.features import FEATURES
from knncore.preprocessing.reduction import REDUCTIONS
from knncore.voting import TIE_RULES, VOTES

MAX_K = 100
MAX_SAMPLE_COUNT = 10**7

SPLITS = {
    "given": Choice("As given", "the dataset's own training and test sets"),
    "all": Choice("All for training", "no test set; score by leave-one-out or folds"),
    "75/25": Choice("75 / 25", "75% for training and 25% for testing, drawn with the seed"),
    "80/20": Choice("80 / 20", "80% for training and 20% for testing"),
    "50/25/25": Choice("50 / 25 / 25", "50% training, 25% validation and 25% test"),
    "60/20/20": Choice("60 / 20 / 20", "60% training, 20% validation and 20% test"),
}
SCORING_METHODS = {
    "test": Choice("Test set", "images that the model has never seen"),
    "validation": Choice("Validation set", "images kept apart for choosing settings"),
    "train": Choice("Training set", "the training images, each of which finds itself"),
    "loo": Choice("Leave-one-out", "each training image, with the help of all the others"),
    "folds": Choice("Cross-validation", "each fold of the training set, with the other folds"),
}
ORDERS = {
    "given": Choice("Given order", "as they were loaded"),
    "reversed": Choice("Reversed order", "from last to first"),
    "shuffled": Choice("Shuffled order", "shuffled with the seed"),
}
SUBSETS = {
    "random": Choice("Random subset", "drawn with the seed"),
    "first": Choice("The first ones", "the first images of each set"),
    "prototypes": Choice("Prototypes", "the most typical training images, found by k-means"),
}


def _normalise_split(value: object) -> str:
    """Return `value` as "given", "all" or percentages such as "75/25", or raise `InputError`."""
    text = str(value).replace(" ", "")
    is_percentages = re.fullmatch(r"[1-9][0-9]?(/[1-9][0-9]?){1,2}", text)
    if text not in ("given", "all") and not (
        is_percentages and sum(map(int, text.split("/"))) == 100
    ):
        raise InputError(
            "split must be given, all, or shares that add up to 100 such as 75/25 or 50/25/25, "
            f"not {quote_value(value)}."
        )
    return text


def _normalise_classes(value: Any) -> str:
    """Convert a `value` such as "3, 2" or [2, 3] to the canonical "2,3"."""
    items = value.split(",") if isinstance(value, str) else value
    if not hasattr(items, "__iter__"):
        raise InputError(f"classes must be all, or a list such as 2,3, not {quote_value(value)}.")
    names = dict.fromkeys(filter(None, (str(item).strip() for item in items)))
    return ",".join(sorted(names, key=lambda name: (len(name), name))) or "all"


def _declare_option(default: Any, label: str, help_text: str, group: str, **properties: Any) -> Any:
    """Return a dataclass field with `default`, whose metadata holds its `Option`."""
    return field(
        default=default, metadata={"option": Option(label, help_text, group=group, **properties)}
    )


@dataclass(frozen=True, kw_only=True, repr=False)
class Settings:
    """An immutable description of an experiment. Invalid values raise `InputError`.

    docs/command-line.md lists each field's values. Its options have `-` for `_`.

    Parameters
    ----------
    dataset, classes, split, train_size, test_size, subset
        The samples to train on and to score.
    on, folds
        The scoring method: a held-out set, the training set or cross-validation.
    features, reduce, dimensions, augment
        The preprocessing that turns each image into a vector.
    metric, p, order
        The distance, and the training order that breaks distance ties.
    k, vote, ties
        The neighbour count, their weights, and the rule for a tied vote.
    seed
        The seed of every random choice.
    """

    dataset: str = _declare_option(
        "mnist", "Dataset", "mnist, digits, load_digits, or a path to a file or folder.", "Data"
    )
    k: int = _declare_option(3, "k", "How many neighbours vote.", "Vote", bounds=(1, MAX_K))
    features: str = _declare_option(
        "pixels", "Features", "What is compared.", "Features", registry=FEATURES
    )
    metric: str = _declare_option(
        "euclidean", "Distance", "How the difference is measured.", "Distance", registry=METRICS
    )
    vote: str = _declare_option(
        "majority", "Vote", "How much each neighbour counts.", "Vote", registry=VOTES
    )
    ties: str = _declare_option(
        "nearest", "Ties", "Which label wins a tied vote.", "Vote", registry=TIE_RULES
    )
    order: str = _declare_option(
        "given",
        "Training order",
        "Of two equally far training images, the earlier one is the neighbour.",
        "Vote",
        registry=ORDERS,
    )
    train_size: int = _declare_option(
        0, "Training samples", "Use only this many; 0 is all.", "Data", bounds=(0, MAX_SAMPLE_COUNT)
    )
    test_size: int = _declare_option(
        0,
        "Test samples",
        "Score only this many test or validation images; 0 is all.",
        "Data",
        bounds=(0, MAX_SAMPLE_COUNT),
        is_applicable=lambda settings: settings.split != "all",
    )
    subset: str = _declare_option(
        "random",
        "Subset",
        "Which images a smaller set keeps.",
        "Data",
        registry=SUBSETS,
        is_applicable=lambda settings: bool(settings.train_size or settings.test_size),
    )
    seed: int = _declare_option(
        0,
        "Seed",
        "Fixes everything that is random, so that a result can be repeated.",
        "Data",
        bounds=(0, 2**32 - 1),
        is_applicable=lambda settings: (
            settings.search_uses_seed or "/" in settings.split or settings.ties == "random"
        ),
    )
    classes: str = _declare_option(
        "all",
        "Classes",
        "Keep only these classes, such as 2,3.",
        "Data",
        normalise=_normalise_classes,
    )
    split: str = _declare_option(
        "given",
        "Split",
        "How the images are divided.",
        "Data",
        registry=SPLITS,
        normalise=_normalise_split,
    )
    on: str = _declare_option(
        "test", "Score on", "Which images are scored.", "Data", registry=SCORING_METHODS
    )
    folds: int = _declare_option(
        5,
        "Folds",
        "How many parts cross-validation cuts the training set into.",
        "Data",
        bounds=(2, MAX_SAMPLE_COUNT),
        is_applicable=lambda settings: settings.on == "folds",
    )
    reduce: str = _declare_option(
        "none",
        "Reduction",
        "Compare fewer numbers for each image.",
        "Features",
        registry=REDUCTIONS,
    )
    dimensions: int = _declare_option(
        50,
        "Dimensions",
        "How many numbers are kept for each image.",
        "Features",
        bounds=(1, 2000),
        is_applicable=lambda settings: settings.reduce != "none",
    )
    augment: str = _declare_option(
        "none",
        "Augmentation",
        "Add moved copies to the training set.",
        "Features",
        registry=AUGMENTATIONS,
    )
    p: float = _declare_option(
        3,
        "p",
        "Minkowski's power: 1 is Manhattan, and 2 is Euclidean.",
        "Distance",
        bounds=(0.1, 20.0),
        is_applicable=lambda settings: METRICS[settings.metric].create_with_p is not None,
    )

    def __post_init__(self) -> None:
        for name, option in OPTIONS.items():
            object.__setattr__(self, name, option.validate(name, getattr(self, name)))

    def __repr__(self) -> str:
        values = {"k": self.k} | self.get_changes_from(DEFAULT_SETTINGS)
        return f"Settings({', '.join(f'{name}={value!r}' for name, value in values.items())})"

    def but(self, **changes: Any) -> Settings:
        """Return a copy with the fields in `changes` replaced.

        Parameters
        ----------
        **changes
            New values by field name, such as `k=5`.

        Returns
        -------
        Settings
            The validated copy.
        """
        return replace(self, **changes)

    @classmethod
    def preset(cls, name: str, **changes: Any) -> Settings:
        """Return a preset's settings.

        Parameters
        ----------
        name : str
            "textbook", "sklearn" or "best".
        **changes
            Values by field name, which override the preset's.

        Returns
        -------
        Settings
            The validated settings.
        """
        return cls(**{**PRESETS[PRESET_OPTION.validate("preset", name)], **changes})

    @property
    def needs_images(self) -> bool:
        """Whether any step depends on which pixels are adjacent."""
        feature = FEATURES[self.features]
        feature_needs_layout = feature.uses_intensities and feature.needs_spatial_layout
        return (
            feature_needs_layout or self.augment != "none" or bool(METRICS[self.metric].reranking)
        )

    @property
    def uses_intensities(self) -> bool:
        """Whether any step treats the values as foreground intensities, not as plain numbers."""
        return FEATURES[self.features].uses_intensities or bool(METRICS[self.metric].reranking)

    @property
    def has_fitted_step(self) -> bool:
        """Whether the vectors depend on parameters that are fitted to the training set."""
        return FEATURES[self.features].standardise or REDUCTIONS[self.reduce].depends_on_data

    @property
    def search_uses_seed(self) -> bool:
        """Whether the neighbours depend on `seed`."""
        has_random_subset = self.subset != "first" and bool(self.train_size or self.test_size)
        return (
            has_random_subset
            or self.order == "shuffled"
            or self.reduce == "random"
            or self.on == "folds"
        )

    def to_search_key(self) -> Settings:
        """Return these settings with defaults in all fields that cannot change the neighbours."""
        effective = self if self.on in ("test", "validation") else self.but(test_size=0)
        unused_names = ["dataset", "classes", "split", "k", "vote", "ties"]
        unused_names += [
            name for name, option in OPTIONS.items() if not option.is_applicable(effective)
        ]
        unused_names += [] if effective.search_uses_seed else ["seed"]
        return effective.but(**{name: getattr(DEFAULT_SETTINGS, name) for name in unused_names})

    def get_changes_from(self, other: Settings) -> dict[str, Any]:
        """Return the fields whose values differ from those of `other`."""
        return {name: value for name, value in vars(self).items() if value != getattr(other, name)}

    def describe(self) -> str:
        """Return the four main options, and any other that has an effect, as display text."""
        described_values = {
            "k": self.k,
            "features": self.features,
            "metric": self.metric,
            "vote": self.vote,
        }
        for name, value in vars(self).items():
            is_default = value == getattr(DEFAULT_SETTINGS, name) and name not in (
                "p",
                "dimensions",
                "folds",
            )
            if name != "dataset" and not is_default and OPTIONS[name].is_applicable(self):
                described_values[name] = value
        return describe_options(described_values)


def describe_options(values: Mapping[str, Any]) -> str:
    """Return the option `values` as display text, such as "k = 3 · Pixels"."""

    def describe_option(name: str, value: Any) -> str:
        label = None if name == "split" else OPTIONS[name].choices.get(value)
        return label or f"{OPTIONS[name].label} = {value}"

    return " · ".join(describe_option(name, value) for name, value in values.items())


OPTIONS: dict[str, Option] = {item.name: item.metadata["option"] for item in fields(Settings)}
DEFAULT_SETTINGS = Settings()

PRESETS: dict[str, dict[str, Any]] = {
    "textbook": {"dataset": "digits", "k": 3, "ties": "largest"},
    "sklearn": {"k": 5, "ties": "smallest"},
    # Chosen by leave-one-out on MNIST's training set: benchmarks/tuning.py.
    "best": {"k": 4, "features": "gradients", "metric": "double_elastic", "vote": "steep"},
}
PRESET_OPTION = Option(
    "Preset",
    "A named set of options; other options override it.",
    {
        "textbook": Choice("Textbook", "the book's digits and its program"),
        "sklearn": Choice("scikit-learn", "the defaults of KNeighborsClassifier"),
        "best": Choice("Best", "the fewest errors"),
    },
)
