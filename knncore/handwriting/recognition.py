"""Recognise digits with the `best` preset on MNIST and the generated regional variants."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from weakref import WeakKeyDictionary

import numpy as np

from knncore._utils.cache import CachedTask
from knncore._utils.parallel import limit_blas_threads
from knncore._utils.progress import ProgressCallback, ignore_progress
from knncore._utils.types import Array, Images
from knncore.datasets.dataset import Dataset
from knncore.handwriting import segmentation
from knncore.handwriting.connected_components import (
    ConnectedComponent,
    create_stroke_components,
    merge_components,
)
from knncore.handwriting.reference_set import (
    BEST_SETTINGS,
    MNIST_STYLE,
    TYPICAL_NEIGHBOUR_DISTANCE,
    ReferenceSet,
)
from knncore.handwriting.rendering import RenderingStyle
from knncore.handwriting.work_budget import limit_work, spend_work
from knncore.io.readers.user_samples import UserSample
from knncore.model import Model
from knncore.prediction import NeighbourSample, Prediction, predict_sample, vote_on_neighbours
from knncore.preprocessing.images import scale_to_grey
from knncore.search.brute import Neighbours
from knncore.search.index import Index
from knncore.settings import Settings

DIGIT_LABELS = list("0123456789")
UNANIMOUS_OUTLIER_THRESHOLD = 1.25  # a higher outlier score is displayed as "?"
SPLIT_VOTE_OUTLIER_THRESHOLD = 1.05  # the same, if the neighbours have different labels
MAX_USER_JOIN_SCORE = 0.6  # two digits are merged if their union is this close to a user sample


@dataclass(frozen=True)
class RecognisedDigit:
    """A segmented digit with its prediction."""

    component: ConnectedComponent
    prediction: Prediction
    outlier_score: float
    """The normalised distance to the nearest reference. 99% of MNIST's digits score below 1."""

    @property
    def is_outlier(self) -> bool:
        """Whether `outlier_score` exceeds the threshold, which is lower for a split vote."""
        return self.outlier_score > (
            UNANIMOUS_OUTLIER_THRESHOLD
            if len(self.prediction.vote_fractions) == 1
            else SPLIT_VOTE_OUTLIER_THRESHOLD
        )

    @property
    def text(self) -> str:
        """The predicted label, or "?" for an outlier."""
        return "?" if self.is_outlier else self.prediction.label


type DigitLines = list[list[RecognisedDigit]]


def format_lines(
    lines: Iterable[Iterable[RecognisedDigit]], *, guess_outliers: bool = False
) -> str:
    """Return `lines` as text. An outlier is "?", or its predicted label with `guess_outliers`."""
    return "\n".join(
        "".join(digit.prediction.label if guess_outliers else digit.text for digit in line)
        for line in lines
    )


def _compute_nearest_scores(index: Index, vectors: Array) -> Array:
    """Return the outlier scores (n,) of `vectors` (n, d), by first-stage distance in `index`."""
    return np.asarray(index.search(vectors, 1).distances[:, 0] / TYPICAL_NEIGHBOUR_DISTANCE)


def _memoize_weakly[T](
    compute: Callable[[ConnectedComponent], T],
) -> Callable[[ConnectedComponent], T]:
    """Cache `compute` without keeping a discarded candidate component or its result alive."""
    results: WeakKeyDictionary[ConnectedComponent, T] = WeakKeyDictionary()

    def get_result(component: ConnectedComponent) -> T:
        if component not in results:
            results[component] = compute(component)
        return results[component]

    return get_result


class Recogniser:
    """Segments components into digits, and classifies them against the reference set."""

    def __init__(self, progress: ProgressCallback = ignore_progress) -> None:
        self.reference_set = ReferenceSet(progress)
        self.style = MNIST_STYLE

    def compute_outlier_scores(self, images: Images) -> Array:
        """Return the outlier scores (n,) of `images` (n, 28, 28) against the reference set."""
        spend_work(1000 * len(images))
        return _compute_nearest_scores(
            self.reference_set.index, self.reference_set.preprocessing.transform(images)
        )

    @limit_work()
    @limit_blas_threads()  # On products this small, BLAS threads only contend for busy cores.
    def recognise_components(
        self,
        components: list[ConnectedComponent],
        user_samples: Sequence[UserSample] = (),
        joins: Collection[int] = (),
    ) -> DigitLines:
        """Segment `components` into lines of digits, and classify each digit.

        `user_samples` extend the reference set. `joins` holds the zero-based indices of the digits
        to merge with the next digit.
        """
        user_model = _UserSampleModel(user_samples) if user_samples else None

        @_memoize_weakly
        def render_image(component: ConnectedComponent) -> Images:
            return component.render_image(self.style)

        def compute_user_score(component: ConnectedComponent) -> float:
            if user_model is None:
                return np.inf
            spend_work(1000)
            vectors = user_model.model.preprocessing.transform(render_image(component)[None])
            return float(_compute_nearest_scores(user_model.model.index, vectors)[0])

        @_memoize_weakly
        def search_shortlist(component: ConnectedComponent) -> Neighbours:
            spend_work(3500)
            return self.reference_set.search_shortlist(render_image(component))

        @_memoize_weakly
        def compute_outlier_score(component: ConnectedComponent) -> float:
            return min(
                float(search_shortlist(component).distances[0, 0] / TYPICAL_NEIGHBOUR_DISTANCE),
                compute_user_score(component),
            )

        lines = segmentation.segment_digits(components, compute_outlier_score)
        if user_model:
            lines = segmentation.join_adjacent_digits(
                lines, lambda _, merged: compute_user_score(merged) < MAX_USER_JOIN_SCORE
            )
        if joins:
            lines = segmentation.join_adjacent_digits(
                lines, lambda digit_index, _: digit_index in joins
            )
        return [
            [
                RecognisedDigit(
                    component,
                    self._predict_digit(
                        render_image(component), search_shortlist(component), user_model
                    ),
                    compute_outlier_score(component),
                )
                for component in line
            ]
            for line in lines
        ]

    @limit_work()
    def recognise_strokes(
        self,
        strokes: Sequence[Array],
        user_samples: Sequence[UserSample] = (),
        joins: Collection[int] = (),
    ) -> DigitLines:
        """Recognise `strokes`, each (n, 2) of x and y, as `recognise_components` does."""
        return self.recognise_components(create_stroke_components(strokes), user_samples, joins)

    def _predict_digit(
        self, image: Images, shortlist: Neighbours, user_model: _UserSampleModel | None
    ) -> Prediction:
        """Classify `image` by its neighbours in `shortlist` and in `user_model`."""
        spend_work(8000 if user_model else 4000)
        distances, rows = self.reference_set.rerank_shortlist(image, shortlist)
        neighbours = list(
            map(self._build_neighbour, rows.tolist(), distances.tolist(), strict=False)
        )
        if user_model:
            neighbours = sorted(
                user_model.find_neighbours(image) + neighbours,
                key=lambda neighbour: neighbour.distance,
            )[: BEST_SETTINGS.k]
        prediction = vote_on_neighbours(image, neighbours, BEST_SETTINGS, DIGIT_LABELS)
        # A user sample at rank 0 overrides the vote.
        if neighbours[0].origin == "taught" and neighbours[0].label != prediction.label:
            return vote_on_neighbours(image, neighbours[:1], BEST_SETTINGS, DIGIT_LABELS)
        return prediction

    def _build_neighbour(self, row: int, distance: float) -> NeighbourSample:
        """Return the reference set's sample at `row` as a neighbour at `distance`."""
        split, row = self.reference_set.locate_row(row)
        image, label = split.images[row], str(split.labels[row])
        if split is self.reference_set.mnist_samples:
            return NeighbourSample(image, label, f"train_{row}", distance)
        return NeighbourSample(image, label, split.names[row], distance, "generated")


class _UserSampleModel:
    """A search model over the user's samples and their augmented copies."""

    def __init__(self, samples: Sequence[UserSample]) -> None:
        self.samples = samples[::-1]  # in a tie, the later sample ranks first
        images = np.concatenate([sample.augmented_images for sample in self.samples])
        self.model = Model(images, BEST_SETTINGS, max_value=255)

    def find_neighbours(self, image: Images) -> list[NeighbourSample]:
        """Return the k nearest augmented user samples to `image` (28, 28)."""
        distances, rows = self.model.search(image[None], BEST_SETTINGS.k)
        sample_indices, copy_indices = np.divmod(
            rows[0].astype(int), len(self.samples[0].augmented_images)
        )
        samples = [self.samples[index] for index in sample_indices]
        return [
            NeighbourSample(
                sample.augmented_images[copy_index],
                str(sample.label),
                "your sample",
                distance,
                "taught",
            )
            for sample, copy_index, distance in zip(
                samples, copy_indices, distances[0].tolist(), strict=True
            )
        ]


def create_recogniser_task() -> CachedTask[Recogniser]:
    """Return the task that builds the shared `Recogniser`, and pins it in the cache."""
    return CachedTask(("recogniser",), Recogniser, is_pinned=True)


def render_as_sample(
    component: ConnectedComponent, dataset: Dataset, settings: Settings
) -> tuple[Array, Images]:
    """Render `component` in the style of `dataset`.

    Return it twice: on the value scale of the samples under `settings`, and as a 0–255 image.
    """
    style = CachedTask(
        ("style",), lambda _: RenderingStyle.from_images(dataset.train.images), dataset
    ).get_result()
    image, samples = component.render_image(style), dataset.train.get_samples(settings)
    if samples.dtype == np.uint8:
        return image, scale_to_grey(image, dataset.max_value)
    sample_batch = samples[:1000]
    return sample_batch.min() + image * (np.ptp(sample_batch) / dataset.max_value), scale_to_grey(
        image, dataset.max_value
    )


def reclassify_lines(
    lines: DigitLines, dataset: Dataset, settings: Settings, model: Model
) -> DigitLines:
    """Classify the digits of `lines` again with `model`, built from `dataset` and `settings`."""
    if lines and not dataset.has_digit_images:  # in other datasets, all strokes form one sample
        merged = merge_components([digit.component for digit in chain(*lines)])
        lines = [[replace(lines[0][0], component=merged, outlier_score=0)]]

    def predict_digit(digit: RecognisedDigit) -> Prediction:
        return predict_sample(
            dataset, settings, model, *render_as_sample(digit.component, dataset, settings)
        )

    return [[replace(digit, prediction=predict_digit(digit)) for digit in line] for line in lines]
