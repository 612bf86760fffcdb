"""Lower bounds of distances, for pruning.

One matrix product gives a whole matrix of squared Euclidean distances. So each metric embeds its
vectors as *points*, and states how near two points must be if their vectors are within a given
reduced distance.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from knncore._utils.types import Array


@dataclass(frozen=True)
class ValueStatistics:
    """The range of the training values, and the number of values in a vector."""

    low: float
    span: float
    dimensions: int
    typical_span: float
    """The span without the highest few values."""


@dataclass(frozen=True)
class LowerBound:
    """A way to bound one metric by squared Euclidean distances between embedded points."""

    embed: Callable[[Array, ValueStatistics], Array]
    compute_radius: Callable[[Array, ValueStatistics], Array]
    """Maps a reduced distance to the largest squared distance that its two points can have."""
    is_tight: bool = False
    """Whether the points' distances attain `compute_radius`, and so give the exact order."""

    @property
    def scales_with_values(self) -> bool:
        """Whether the points grow without limit with the values."""
        return self.embed is _embed_scaled


ROUNDING_MARGIN = 1e-6  # Exceeds float32's error in a squared distance of points within 0 to 1.
SAFE_SPANS = (1e-6, 1e9)  # Values with a span in this range can be squared in float32 unscaled.


def normalise_rows(vectors: Array) -> Array:
    """Scale each of `vectors` to length 1. A zero vector stays zero."""
    lengths = np.sqrt(np.vecdot(vectors, vectors))[..., None]
    return np.asarray(vectors / np.where(lengths, lengths, 1))


def _convert_to_floats(vectors: Array) -> Array:
    """Return `vectors` as float32 if they are bytes, and otherwise as float64."""
    return vectors.astype(np.float32 if vectors.dtype == np.uint8 else np.float64)


def _compute_scale(statistics: ValueStatistics) -> float:
    """Return the divisor that brings the span into the safe range. As a power of 2, it is exact."""
    return (
        1.0
        if SAFE_SPANS[0] < statistics.span < SAFE_SPANS[1]
        else 2.0 ** round(np.log2(statistics.span))
    )


def _embed_scaled(vectors: Array, statistics: ValueStatistics) -> Array:
    """Return `vectors` divided by `_compute_scale`."""
    return (
        vectors
        if _compute_scale(statistics) == 1
        else vectors / np.float64(_compute_scale(statistics))
    )


def _embed_two_levels(vectors: Array, statistics: ValueStatistics) -> Array:
    """Split each value at mid-range into two coordinates that each vary by at most 1.

    In that range, a squared difference is at most the absolute difference.
    """
    is_byte_scale = (
        vectors.dtype == np.uint8 and statistics.low.is_integer() and statistics.typical_span >= 1
    )
    doubled: Array = vectors.astype(np.float32 if is_byte_scale else np.float64)
    doubled -= statistics.low
    doubled *= 2 / statistics.typical_span
    return np.hstack([doubled.clip(0, 1), doubled.clip(1, 2)])


EUCLIDEAN = LowerBound(
    _embed_scaled, lambda limit, statistics: limit / _compute_scale(statistics) ** 2, is_tight=True
)
MANHATTAN = LowerBound(
    _embed_two_levels,
    lambda limit, statistics: 2 * limit / statistics.typical_span + ROUNDING_MARGIN,
)
COSINE = LowerBound(
    lambda vectors, _: normalise_rows(_convert_to_floats(vectors)),
    lambda limit, _: 2 * limit + ROUNDING_MARGIN,
    is_tight=True,
)


def create_minkowski_bound(p: float) -> LowerBound:
    """Return the bound for the power `p`. Its limits are distances, and not sums of terms."""
    if p < 2:  # No difference exceeds the span, so each square is a bounded multiple of its term.
        return LowerBound(
            lambda vectors, statistics: (
                (vectors - np.float64(statistics.low)) / statistics.span
            ).clip(0, 1),
            lambda limit, statistics: (limit / statistics.span) ** p + ROUNDING_MARGIN,
        )
    # Hölder's inequality: the squares add up to most when all differences are equal.
    return LowerBound(
        _embed_scaled,
        lambda limit, statistics: (
            (limit / _compute_scale(statistics)) ** 2 * statistics.dimensions ** (1 - 2 / p)
        ),
    )
