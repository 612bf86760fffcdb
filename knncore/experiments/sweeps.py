"""Sweep k or another numeric setting, and recommend a value from validation data."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from knncore import voting
from knncore._utils.cache import CachedTask
from knncore._utils.options import Option
from knncore._utils.parallel import map_blocks
from knncore._utils.progress import SUPERVISOR, ProgressCallback, ignore_progress, scale_progress
from knncore._utils.types import Array
from knncore._utils.validation import check_k
from knncore.datasets.dataset import Dataset
from knncore.errors import InputError
from knncore.experiments import cross_validation, neighbour_tables, preparation
from knncore.experiments.evaluation import evaluate
from knncore.experiments.neighbour_tables import NeighbourTable
from knncore.experiments.statistics import compute_cross_entropy, compute_wilson_interval
from knncore.preprocessing.pipeline import Preprocessor
from knncore.settings import MAX_K, OPTIONS, SCORING_METHODS, Settings

OVER_OPTION = Option.from_labels(
    k="k", train_size="Training size", dimensions="Dimensions", p="Minkowski's p"
)
FIRST_SPLIT_ONLY_MESSAGE = (
    "The choice uses only the first repeat, because each one splits the data anew."
)
IDENTICAL_REPEATS_MESSAGE = (
    "Every repeat gave the same errors, so there is no spread over the repeats."
)
REPEATS_OPTION = Option("Repeats", "Run each value with this many seeds.", bounds=(1, 100))
VALIDATION_METHODS = ("validation", "loo", "folds")
MAX_DEFAULT_REFIT_OPERATIONS = 2**32  # Above it, folds replace leave-one-out by default.
MAX_VALUE_COUNT = 100
DEFAULT_DIMENSIONS = (2, 5, 10, 20, 50, 100, 200)
DEFAULT_POWERS = (1, 1.5, 2, 3)
VOTE_BLOCK_SIZE = 4096  # The number of samples that vote at a time.


@dataclass(frozen=True, repr=False)
class Curve:
    """The scores at each of some `values` of the setting `over`. With repeats, they are means.

    Attributes
    ----------
    values, errors, rate, cross_entropy : ndarray of shape (n_values,)
    total : int, or ndarray of shape (n_values,)
    spread : ndarray of shape (n_values,), or None
    best : int or float
    """

    over: str
    values: Array
    errors: Array
    totals: Array
    """The number of samples that were scored at each value."""
    cross_entropy: Array
    spread: Array | None = None
    """The standard deviation of the error rate: over repeats that differ, or else over folds."""
    seconds: Array | None = None
    """The time of each value's search. None for k, whose values share one search."""

    def __repr__(self) -> str:
        return (
            f"Curve({len(self.values)} values of {self.over}; lowest error rate at {self.best}: "
            f"{self.errors[self.best_index]:g} errors in {self.totals[self.best_index]:,})"
        )

    @property
    def total(self) -> int | Array:
        """The number of scored samples, or `totals` if it differs between the values."""
        return self.totals if np.ptp(self.totals) else int(self.totals[0])

    @property
    def k(self) -> Array:
        """`values`, for a sweep over k."""
        return self.values

    @property
    def rate(self) -> Array:
        return np.asarray(self.errors / self.totals)

    @property
    def best_index(self) -> int:
        return int(self.rate.argmin())

    @property
    def best(self) -> int | float:
        """The first value with the lowest error rate on the samples that this curve scores."""
        value = float(self.values[self.best_index])
        return int(value) if value.is_integer() else value

    @property
    def best_k(self) -> int:
        """`best` as an integer, for a sweep over k."""
        return int(self.best)

    def compute_confidence_interval(self) -> tuple[Array, Array]:
        """Return the lower and upper ends of the 95% Wilson interval of each error rate."""
        return compute_wilson_interval(self.errors, self.totals)

    def select_points(self, indices: Array) -> Curve:
        """Return the curve of the points at `indices`."""
        arrays = {
            name: array[indices]
            for name, array in vars(self).items()
            if isinstance(array, np.ndarray)
        }
        return replace(self, **arrays)  # type: ignore[arg-type]


def compute_k_curve(
    data: Dataset, settings: Settings, table: NeighbourTable, max_k: int = MAX_K
) -> Curve:
    """Return the scores for every k up to `max_k`, all derived from `table`."""
    depth, count = min(max_k, table.depth), len(table.rows)
    is_error = np.empty((count, depth), bool)

    def score_block(block: slice) -> Array:
        """Mark the errors of `block`, and return its summed cross-entropy for each k."""
        labels, distances = (
            table.get_neighbour_classes(data, block, depth),
            table.distances[block, :depth],
        )
        y_true = table.y_true[block]
        is_error[block] = (
            voting.predict_class_indices(labels, distances, settings) != y_true[:, None]
        )
        # The other samples add log(1) = 0.
        has_other_label = (labels != y_true[:, None]).any(axis=1)
        if not has_other_label.any():
            return np.zeros(depth)
        vote_arrays = y_true[has_other_label], labels[has_other_label], distances[has_other_label]
        return np.asarray(
            compute_cross_entropy(voting.compute_fractions_by_k(*vote_arrays, settings.vote))
            * has_other_label.sum()
        )

    entropy = sum(
        (block_entropy for _, block_entropy in map_blocks(score_block, count, VOTE_BLOCK_SIZE)),
        np.zeros(depth),
    )
    spread = None
    if table.folds is not None:
        by_fold = np.argsort(table.folds, kind="stable")
        sizes = np.bincount(table.folds)
        counts = np.add.reduceat(is_error[by_fold], sizes.cumsum() - sizes, dtype=np.int32)
        spread = np.std(counts / sizes[:, None], axis=0, ddof=1)
    values, totals = np.arange(1, depth + 1), np.full(depth, count)
    return Curve("k", values, is_error.sum(axis=0), totals, entropy / count, spread)


def apply_sweep_value(settings: Settings, over: str, value: float) -> Settings:
    """Return `settings` with `over` set to `value`, and with the option that activates it."""
    changed = settings.but(**{over: value})
    if over == "dimensions" and settings.reduce == "none":
        return changed.but(reduce="pca")
    return changed.but(metric="minkowski") if over == "p" else changed


def get_default_values(data: Dataset, settings: Settings, over: str) -> tuple[float, ...]:
    """Return the values to sweep for `over` if none are given. For k, it is () for all."""
    if over == "train_size":
        train_count = min(settings.train_size or len(data.train), len(data.train))
        sizes = (step * 10**power for power in range(1, 7) for step in (1, 3))
        return (*(size for size in sizes if settings.k <= size < train_count), train_count)
    if over == "dimensions":
        size = data.train.images[0].size
        return (
            *(dimensions for dimensions in DEFAULT_DIMENSIONS if dimensions < size),
            *[size] * (size <= 200),
        )
    return DEFAULT_POWERS if over == "p" else ()


def parse_values(text: str, over: str) -> tuple[float, ...]:
    """Parse `text` such as "1, 3, 5" or, for integers, "1-30" as values of the setting `over`."""
    values: list[float] = []
    for token in text.replace(",", " ").replace(";", " ").split():
        ends = [OPTIONS[over].parse(over, bound) for bound in token.split("-", 1)]
        values += (
            ends if len(ends) == 1 else range(int(ends[0]), int(ends[1]) + 1)[: MAX_VALUE_COUNT + 1]
        )
    return tuple(values)


def _clip_value(data: Dataset, settings: Settings, over: str, value: float) -> float:
    """Return the value that takes effect: `data` has only so many samples and features."""
    if over == "train_size":
        return min(value or len(data.train), len(data.train))
    if over == "dimensions":
        samples = data.train.get_samples(settings)
        features = Preprocessor(samples, settings, data.max_value).extract_features(samples[:1])
        return min(value, features.size)
    return value


def _run_sweep(
    data: Dataset,
    settings: Settings,
    over: str,
    values: Sequence[float],
    progress: ProgressCallback,
) -> Curve:
    """Return the curve of one seed over `values`, and publish it as it grows."""
    data = preparation.prepare_dataset(data, settings)
    if over == "k":
        max_k = int(max(values, default=neighbour_tables.get_max_k(settings)))
        full_curve = compute_k_curve(
            data,
            settings,
            neighbour_tables.create_table_task(data, settings, max_k).get_result(progress),
            max_k,
        )
        check_k(int(max(values, default=1)), len(full_curve.values))
        return full_curve.select_points(np.array(values, int) - 1) if values else full_curve
    points: list[Curve] = []
    values = list(dict.fromkeys(_clip_value(data, settings, over, value) for value in values))
    for value_index, value in enumerate(values):
        stage_progress = scale_progress(
            progress, value_index / len(values), (value_index + 1) / len(values)
        )
        result = evaluate(data, apply_sweep_value(settings, over, value), progress=stage_progress)
        point = compute_k_curve(data, result.settings, result.table, settings.k).select_points(
            np.array([-1])
        )
        points.append(replace(point, values=np.array([value]), seconds=np.array([result.seconds])))
        if supervisor := SUPERVISOR.get():
            supervisor.publish_partial_result(_concatenate_curves(over, points))
    return _concatenate_curves(over, points)


def _concatenate_curves(over: str, points: list[Curve]) -> Curve:
    """Join the single-point curves `points` into one curve of the setting `over`."""
    names = [name for name, value in vars(points[0]).items() if isinstance(value, np.ndarray)]
    arrays = {name: np.concatenate([getattr(point, name) for point in points]) for name in names}
    return replace(points[0], over=over, **arrays)


def create_curve_task(
    data: Dataset,
    settings: Settings,
    over: str = "k",
    values: Sequence[float] = (),
    repeats: int = 1,
) -> CachedTask[Curve]:
    """Return the task that sweeps `over` through `values` with `repeats` seeds.

    `data` is the dataset as it was loaded, so that each repeat can split it anew.
    """
    OVER_OPTION.validate("over", over)
    REPEATS_OPTION.validate("repeats", repeats)
    if len(values) > MAX_VALUE_COUNT:
        raise InputError(
            f"A sweep takes at most {MAX_VALUE_COUNT} values, not {len(values)}. Give fewer."
        )
    requested_values = tuple(dict.fromkeys(OPTIONS[over].validate(over, value) for value in values))

    def compute(progress: ProgressCallback) -> Curve:
        swept_values = requested_values or get_default_values(
            preparation.prepare_dataset(data, settings), settings, over
        )
        runs = []
        for repeat in range(repeats):
            seeded = settings.but(seed=(settings.seed + repeat) % 2**32)
            stage_progress = scale_progress(progress, repeat / repeats, (repeat + 1) / repeats)
            runs.append(_run_sweep(data, seeded, over, swept_values, stage_progress))
        if repeats == 1:
            return runs[0]
        names = ["errors", "cross_entropy", *["seconds"] * (over != "k")]
        means = {name: np.mean([getattr(run, name) for run in runs], axis=0) for name in names}
        if all(np.array_equal(run.errors, runs[0].errors) for run in runs):
            return replace(runs[0], **means)  # There is no spread over the repeats.
        return replace(runs[0], spread=np.std([run.rate for run in runs], axis=0, ddof=1), **means)

    # The curve does not depend on the swept setting, except that train_size ends the usual sizes.
    key_settings = settings if over == "train_size" else apply_sweep_value(settings, over, 1)
    return CachedTask(("curve", key_settings, over, requested_values, repeats), compute, data)


def sweep(
    data: Dataset,
    settings: Settings | None = None,
    *,
    on: str | None = None,
    over: str = "k",
    values: Sequence[float] = (),
    repeats: int = 1,
    progress: ProgressCallback = ignore_progress,
) -> Curve:
    """Score each of some values of one setting.

    Parameters
    ----------
    data : Dataset
    settings : Settings, optional
    on : {"test", "validation", "train", "loo", "folds"}, optional
        The samples to score. The default is `settings.on`.
    over : {"k", "train_size", "dimensions", "p"}, default="k"
    values : sequence of numbers, optional
        At most 100. The default for k is 1 to 100, which takes one search.
    repeats : int, default=1
        The number of seeds to average.
    progress : callable, optional
        Called with the completed fraction, from 0 to 1.

    Returns
    -------
    Curve
    """
    settings = settings or Settings()
    return create_curve_task(
        data, settings.but(on=on or settings.on), over, list(values), repeats
    ).get_result(progress)


def select_validation_method(data: Dataset, settings: Settings, over: str = "k") -> str:
    """Return the value of `on` by which to choose the setting `over` without the test set."""
    if settings.on in VALIDATION_METHODS:
        return settings.on
    if data.validation:
        return "validation"
    swept = apply_sweep_value(settings, over, getattr(settings, over))
    # One search serves every k. Any other sweep would repeat the refitting for each value.
    limit = MAX_DEFAULT_REFIT_OPERATIONS if over == "k" else 0
    return "loo" if cross_validation.estimate_refit_operations(data, swept) <= limit else "folds"


def select_recommendation_method(data: Dataset, settings: Settings, over: str) -> str | None:
    """Return the value of `on` from which a sweep recommends a value, or None for no advice.

    A learning curve on the test or training set describes, and chooses nothing.
    """
    if over == "train_size" and settings.on not in VALIDATION_METHODS:
        return None
    return select_validation_method(data, settings, over)


def select_choice_repeats(settings: Settings, repeats: int) -> int:
    """Return how many of the `repeats` take part in choosing a value and in testing it.

    Where each seed splits the data anew, one seed's test samples are another's validation samples.
    """
    return 1 if "/" in settings.split else repeats


def describe_trend(curve: Curve, on: str) -> str:
    """Return the error rates at both ends of `curve` as a sentence that recommends no value."""
    name = OVER_OPTION.choices[curve.over].lower()
    ends = dict.fromkeys([curve.values.argmin(), curve.values.argmax()])
    rates = (f"{curve.rate[end]:.2%} at {name} = {curve.values[end]:,.10g}" for end in ends)
    return f"{SCORING_METHODS[on].label}: the error is {', and '.join(rates)}."


def describe_recommendation(validation_curve: Curve, method: str, test_curve: Curve | None) -> str:
    """Return sentences with the best value of `validation_curve`, and its error on `test_curve`."""
    name = OVER_OPTION.choices[validation_curve.over].lower()
    sentence = (
        f"{SCORING_METHODS[method].label}: the error is lowest at "
        f"{name} = {validation_curve.best:,}, "
        f"with {validation_curve.rate.min():.2%}."
    )
    if test_curve is None or validation_curve.best not in test_curve.values:
        return sentence
    index = np.argmax(test_curve.values == validation_curve.best)
    prefix = "a mean of " if test_curve.errors.dtype.kind == "f" else ""
    counts = f"{prefix}{test_curve.errors[index]:,.6g} of {test_curve.totals[index]:,}"
    return f"{sentence} Its test error is {test_curve.rate[index]:.2%} ({counts})."
