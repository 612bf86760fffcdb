"""Sketches: short float32 vectors whose products are lower bounds of squared distances.

A sketch holds a point's first principal components, the length of its residual, and its squared
length. Each value is rounded to the safe side, so that a bound is never too high.
"""

import numpy as np

from knncore._utils.parallel import CPU_CACHE_VALUES, limit_blas_threads, run_blocks
from knncore._utils.types import Array
from knncore._utils.validation import compute_min_max
from knncore.metrics.lower_bounds import LowerBound, ValueStatistics
from knncore.search.query_ordering import estimate_principal_axes

SKETCH_AXIS_COUNT = 78  # With the two lengths, this is a multiple of 16.
SAMPLE_BYTES = 2**22  # The size of the sample from which the axes are estimated.
MIN_EXPLAINED_VARIANCE = 0.45  # Axes that explain less variance exclude too few rows.
TYPICAL_QUANTILE = 0.9  # Of the non-background values; it defines the typical span.
GROUP_SIZE = 32  # Rows are screened in groups, by each group's minimum.
MAX_QUERY_SPANS = 1e6  # A query is clipped to this many spans around the training values.
PADDING_BOUND = 1e37  # A bound that exceeds every limit.


def _compute_value_statistics(train: Array) -> ValueStatistics:
    """Return the range and the typical span of the values in `train`."""
    low, high = compute_min_max(train)
    span = high - low or 1.0
    offsets = train[:: len(train) // 32 + 1].astype(np.float64) - low
    foreground = offsets[offsets > span / 100]
    typical_span = float(np.quantile(foreground, TYPICAL_QUANTILE)) if foreground.size else span
    return ValueStatistics(low, span, train.shape[1], typical_span)


class Sketcher:
    """Maps vectors to sketches for one lower bound, with principal axes if `shorten` is set."""

    def __init__(self, train: Array, bound: LowerBound, *, shorten: bool) -> None:
        self.bound, self.statistics = bound, _compute_value_statistics(train)
        point_bytes = bound.embed(train[:1], self.statistics).shape[1] * min(train.itemsize, 4)
        count = max(2 * SKETCH_AXIS_COUNT, SAMPLE_BYTES // point_bytes) if shorten else 64
        sample = bound.embed(train[:: max(len(train) // count, 1)], self.statistics)
        self.centre = sample.mean(axis=0, dtype=np.result_type(sample, np.float32))
        # Exceeds float32's relative error in a sum.
        self.rounding_error = (len(self.centre) + 256) * 2.0**-22
        self.axes: Array | None = None
        if shorten and len(self.centre) > 2 * SKETCH_AXIS_COUNT:
            self._find_axes((sample - self.centre).astype(np.float32), train.dtype == np.uint8)

    def _find_axes(self, sample: Array, is_required: bool) -> None:
        """Set `axes` from the centred `sample`, if they explain enough variance or `is_required`.

        Bytes require axes, because their full sketches would take four times their memory.
        """
        # Normalised, so that a few huge values cannot determine all the axes.
        sample /= np.sqrt(np.vecdot(sample, sample))[:, None] + np.float32(1e-30)
        with limit_blas_threads():
            axes = estimate_principal_axes(sample[len(sample) // 8 :], SKETCH_AXIS_COUNT)
            held_out = sample[: len(sample) // 8]
            if is_required or np.square(held_out @ axes).sum() > MIN_EXPLAINED_VARIANCE * len(
                held_out
            ):
                self.axes = axes

    def _centre_points(self, vectors: Array) -> Array:
        """Return the centred points of `vectors` as float32 (n, d + 2).

        The last two columns are unset.
        """
        points = self.bound.embed(vectors, self.statistics)
        result = np.empty((len(points), len(self.centre) + 2), np.float32)
        np.subtract(points, self.centre, out=result[:, :-2], casting="same_kind")
        return result

    def compute_full_sketches(self, vectors: Array) -> Array:
        """Return sketches of `vectors` that keep every dimension, whose bounds are nearly exact."""
        sketches = self._centre_points(vectors)
        squared = np.vecdot(sketches[:, :-2], sketches[:, :-2])
        sketches[:, -2] = np.sqrt(squared * self.rounding_error)
        sketches[:, -1] = squared * (1 - self.rounding_error)
        return sketches

    def shorten_sketches(self, full_sketches: Array) -> Array:
        """Project `full_sketches` on the principal axes, if there are any."""
        if self.axes is None:
            return full_sketches
        components = full_sketches[:, :-2] @ self.axes
        max_squared_norms = full_sketches[:, -1] * (1 + 3 * self.rounding_error)
        residual_norms = np.sqrt(
            np.maximum(max_squared_norms - np.vecdot(components, components), 0)
        )
        return np.column_stack([components, residual_norms, full_sketches[:, -1]])

    def sketch_training_rows(self, train: Array) -> Array:
        """Return the short sketches of `train`, padded to a multiple of `GROUP_SIZE` rows."""
        width = (len(self.centre) if self.axes is None else SKETCH_AXIS_COUNT) + 2
        sketches = np.empty((-(-len(train) // GROUP_SIZE) * GROUP_SIZE, width), np.float32)
        sketches[len(train) :] = 0
        sketches[len(train) :, -1] = PADDING_BOUND

        def fill_block(block: slice) -> None:
            sketches[block] = self.shorten_sketches(self.compute_full_sketches(train[block]))

        run_blocks(fill_block, len(train), CPU_CACHE_VALUES // 2 // len(self.centre) + 16)
        return sketches

    def sketch_queries(self, queries: Array) -> Array:
        """Return the full sketches of `queries`. Clipping an outlier can only lower its bounds."""
        statistics = self.statistics
        clip_range = (
            statistics.low - MAX_QUERY_SPANS * statistics.span,
            statistics.low + MAX_QUERY_SPANS * statistics.span,
        )
        if (
            self.bound.scales_with_values
            and not clip_range[0] < queries.min() <= queries.max() < clip_range[1]
        ):
            queries = queries.astype(np.float64).clip(*clip_range)
        return self.compute_full_sketches(queries)


def compute_lower_bounds(queries: Array, rows: Array, out: Array | None = None) -> Array:
    """Return lower bounds of |x|² - 2 q·x, from the sketches of `queries` q and `rows` x."""
    weights = -2 * queries
    weights[:, -1] = 1
    return np.asarray(np.matmul(weights, rows.T, out=out))
