"""The registry of distance metrics. To add a metric, add an entry to `METRICS`.

A distance has three steps: a *term* for each feature, the terms *combined*, and a *finish*. The
value before the finish is the *reduced distance*. It orders samples as the distance does, so the
search ranks by it. An entry needs only a label, a help text and its terms; the rest adds speed.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from knncore._utils.types import Array, Images
from knncore.metrics import double_elastic, elastic, kernels, lower_bounds
from knncore.metrics.kernels import Kernel
from knncore.metrics.lower_bounds import LowerBound


@dataclass(frozen=True)
class Reranking:
    """A distance between images that is too slow for all pairs, and reorders a shortlist."""

    shortlist_size: int
    """The number of candidates that the metric's own terms select."""
    compute_distances: Callable[[tuple[Images, ...], tuple[Images, ...]], Array]
    """Maps descriptors of queries (q, ...) and their candidates (q, m, ...) to (q, m)."""
    compute_terms: Callable[[Images, Images], Array]
    """Maps one query and its candidates to each position's contribution, as images."""
    compute_descriptors: Callable[[Images], tuple[Images, ...]] = lambda images: (images,)
    bytes_per_pixel: int = 1
    """The size of a descriptor, per pixel of its image."""


@dataclass(frozen=True)
class Metric:
    """A distance between vectors, with optional faster ways to compute and bound it."""

    label: str
    help: str
    terms: Callable[[Array, Array], Array]
    """Maps two float arrays, with features on the last axis, to each feature's term."""
    combine: np.ufunc = np.add
    finish: Callable[[Array], Array] = np.asarray
    step_descriptions: tuple[str, str, str] = ("compare each pair of pixels", "add them up", "")
    """The three steps as display text."""
    kernel: Kernel | None = None
    """A faster way to compute the same reduced distances."""
    bound: LowerBound | None = None
    """A lower bound, by which the search skips distant samples."""
    p: float | None = None
    """If this is a Minkowski distance, its power."""
    create_with_p: Callable[[float], Metric] | None = None
    """If the setting `p` applies, returns the metric for a given power."""
    reranking: Reranking | None = None

    def compute_norms(self, vectors: Array) -> Array:
        """Return the per-vector value (n,) that the kernel needs of `vectors` (n, d)."""
        return self.kernel.compute_norms(vectors) if self.kernel else np.zeros(len(vectors))

    def compute_reduced_distances(self, queries: Array, rows: Array, *norms: Array) -> Array:
        """Return reduced distances (..., q, m) of `queries` (..., q, d), `rows` (..., m, d)."""
        if self.kernel:
            return self.kernel.compute_reduced_distances(queries, rows, *norms)
        pairs = queries[..., :, None, :].astype(float), rows[..., None, :, :].astype(float)
        return np.asarray(self.combine.reduce(self.terms(*pairs), axis=-1))

    def convert_to_distances(self, reduced: Array) -> Array:
        """Convert the output of `reduced_distances` to distances."""
        return reduced if self.kernel and self.kernel.returns_distances else self.finish(reduced)


def compute_squared_differences(a: Array, b: Array) -> Array:
    return np.asarray((a - b) ** 2)


def compute_absolute_differences(a: Array, b: Array) -> Array:
    return np.asarray(np.abs(a - b))


def compute_cosine_terms(a: Array, b: Array) -> Array:
    """Return terms that add up to 1 minus the cosine of the angle between `a` and `b`."""
    return (
        compute_squared_differences(lower_bounds.normalise_rows(a), lower_bounds.normalise_rows(b))
        / 2
    )


EUCLIDEAN = Metric(
    "Euclidean",
    "the straight line: square the differences, add them up, take the root",
    compute_squared_differences,
    finish=np.sqrt,
    step_descriptions=("subtract and square", "add them up", "take the square root"),
    kernel=kernels.EUCLIDEAN,
    bound=lower_bounds.EUCLIDEAN,
    p=2,
)
MANHATTAN = Metric(
    "Manhattan",
    "add up the sizes of the differences",
    compute_absolute_differences,
    step_descriptions=("subtract and drop the sign", "add them up", ""),
    kernel=kernels.MANHATTAN,
    bound=lower_bounds.MANHATTAN,
    p=1,
)
DOUBLE_ELASTIC = Reranking(
    60,
    double_elastic.compute_distances,
    double_elastic.compute_terms,
    double_elastic.compute_descriptors,
    bytes_per_pixel=3,
)


def create_minkowski_metric(p: float) -> Metric:
    """Return the Minkowski metric of power `p`, with the fast kernels of p = 1 and 2."""
    help_text = "raise the differences to the power p, add them up, take the p-th root"
    general_metric = Metric(
        "Minkowski",
        help_text,
        lambda a, b: compute_absolute_differences(a, b) ** p,
        finish=lambda total: total ** (1 / p),
        step_descriptions=(
            f"subtract, drop the sign and raise to {p:g}",
            "add them up",
            f"raise to 1/{p:g}",
        ),
        kernel=Kernel(partial(kernels.compute_minkowski, p=p), returns_distances=True),
        bound=lower_bounds.create_minkowski_bound(p),
        p=p,
    )
    special_cases = {1.0: MANHATTAN, 2.0: EUCLIDEAN}
    return replace(
        special_cases.get(p, general_metric),
        label=general_metric.label,
        help=help_text,
        create_with_p=create_minkowski_metric,
    )


METRICS = {
    "euclidean": EUCLIDEAN,
    "manhattan": MANHATTAN,
    "cosine": Metric(
        "Cosine",
        "1 minus the cosine of the angle, so a darker copy of a digit is the same digit",
        compute_cosine_terms,
        step_descriptions=("scale both to length 1, subtract, square and halve", "add them up", ""),
        kernel=kernels.COSINE,
        bound=lower_bounds.COSINE,
    ),
    "elastic": replace(
        EUCLIDEAN,
        label="Elastic",
        help="small patches may slide a little to their best match before they are compared",
        step_descriptions=(
            "slide each patch to its best match",
            "add them up",
            "take the square root",
        ),
        reranking=Reranking(100, elastic.compute_distances, elastic.compute_terms),
    ),
    "double_elastic": replace(
        EUCLIDEAN,
        label="Double elastic",
        help="elastic on the digit's edges and on their directions; the most accurate",
        step_descriptions=(
            "slide each patch and square its mismatch",
            "add them up",
            "do the same for the directions, and take the mean",
        ),
        reranking=DOUBLE_ELASTIC,
    ),
    "chebyshev": Metric(
        "Chebyshev",
        "only the largest difference counts",
        compute_absolute_differences,
        np.maximum,
        step_descriptions=("subtract and drop the sign", "keep the largest", ""),
        kernel=Kernel(kernels.compute_chebyshev),
        p=np.inf,
    ),
    "minkowski": create_minkowski_metric(3),
}


def get_metric(name: str, p: float) -> Metric:
    """Return the metric `name`, with the power `p` if it has one."""
    metric = METRICS[name]
    return metric.create_with_p(p) if metric.create_with_p else metric
