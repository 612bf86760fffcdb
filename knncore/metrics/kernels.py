"""Reduced distances for many pairs at once. On bytes, sums of terms are exact integers.

A kernel maps queries (..., q, d), rows (..., m, d) and the norms of both to (..., q, m).
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from knncore._utils.imports import IMPORT_LOCK
from knncore._utils.types import Array

MAX_EXACT_FLOAT32 = 2**24  # float32 holds every integer up to this value.
# 256 * 255 * 255 < MAX_EXACT_FLOAT32, so this many products add up exactly.
MAX_EXACT_COLUMNS = 256
MIN_ACCURATE_SUM = 1e-290  # A smaller float64 sum may have lost terms to underflow.
MAX_WORD_SUM_COLUMNS = 1024  # A quarter of this many bytes add up within 16 bits.


@dataclass(frozen=True)
class Kernel:
    """A fast implementation of one metric's reduced distances."""

    compute_reduced_distances: Callable[..., Array]
    compute_norms: Callable[[Array], Array] = lambda vectors: np.zeros(len(vectors))
    is_matrix_product: bool = False
    """Whether on bytes it is a matrix product, which needs no memory for each pair's terms."""
    matrix_cost: float | None = None
    """On bytes, a pair's time within a matrix, relative to its time alone.

    None if the kernel is slower than a full sketch.
    """
    returns_distances: bool = False
    """Whether it applies the metric's `finish` itself, because the sum alone can overflow."""


def are_both_bytes(queries: Array, rows: Array) -> bool:
    return bool(queries.dtype == rows.dtype == np.uint8)


def compute_dot_products(queries: Array, rows: Array) -> Array:
    """Return the dot products (..., q, m) of `queries` and `rows`, exactly on bytes."""
    if not are_both_bytes(queries, rows):
        # Unlike a matrix product, this rounds equal rows equally at any position.
        return np.asarray(np.einsum("...qd,...md->...qm", queries, rows, dtype=np.float64))
    if queries.ndim == 2 and len(nonzero_columns := np.flatnonzero(queries.any(axis=0))):
        # Leading and trailing columns that are 0 in all queries add nothing.
        queries, rows = (
            array[..., nonzero_columns[0] : nonzero_columns[-1] + 1] for array in (queries, rows)
        )
    floats = queries.astype(np.float32), rows.astype(np.float32).swapaxes(-1, -2)
    return _multiply_exactly(*floats)


def _multiply_exactly(left: Array, right: Array) -> Array:
    """Return `left @ right` for bytes held as float32, split until every sum is exact.

    Most digits have so few foreground pixels that one product suffices.
    """
    if (
        left.shape[-1] <= MAX_EXACT_COLUMNS
        or left.sum(axis=-1).max(initial=0) * 255 < MAX_EXACT_FLOAT32
    ):
        return np.asarray(left @ right, np.float64)
    half = left.shape[-1] // 2
    total = _multiply_exactly(left[..., :half], right[..., :half, :])
    total += _multiply_exactly(left[..., half:], right[..., half:, :])
    return total


def compute_squared_norms(rows: Array) -> Array:
    """Return the squared Euclidean length of each of `rows` (..., d)."""
    return compute_dot_products(rows[..., None, :], rows[..., None, :])[..., 0, 0]


def _sum_bytes(rows: Array) -> Array:
    """Return the exact sum of the bytes in each of `rows` (..., d)."""
    if (
        rows.shape[-1] % 8 == 0
        and rows.shape[-1] <= MAX_WORD_SUM_COLUMNS
        and rows.flags.c_contiguous
    ):
        rows = _sum_into_four_lanes(rows)
    exact_dtype = np.float32 if rows.shape[-1] < 2**16 else np.float64
    return np.asarray(rows.astype(exact_dtype) @ np.ones(rows.shape[-1], exact_dtype), np.float64)


def _sum_into_four_lanes(rows: Array) -> Array:
    """Add the bytes of `rows` eight at a time, and return four 16-bit subtotals per row."""
    high_bytes = rows.view(np.uint16) >> 8
    high = np.einsum("...w->...", high_bytes.view(np.uint64))
    combined = np.einsum("...w->...", rows.view(np.uint64))  # low + 256 * high
    return np.asarray(combined - 255 * high)[..., None].view(np.uint16)


def _restrict_to_bytes(compute_norms: Callable[[Array], Array]) -> Callable[[Array], Array]:
    """Wrap `compute_norms` to return zeros for floats, whose kernels do not read the norms."""
    return lambda rows: compute_norms(rows) if rows.dtype == np.uint8 else np.zeros(len(rows))


def _subtract_pairs(queries: Array, rows: Array) -> Array:
    """Return the float64 differences (..., q, m, d) of all `queries` and `rows`."""
    return np.asarray(np.subtract(queries[..., None, :], rows[..., None, :, :], dtype=np.float64))


def _compute_byte_differences(queries: Array, rows: Array) -> Array:
    """Return the absolute differences (..., q, m, d) of bytes, without wrapping around."""
    pair = queries[..., None, :], rows[..., None, :, :]
    larger: Array = np.maximum(*pair)
    larger -= np.minimum(*pair)
    return larger


def _compute_with_scipy(queries: Array, rows: Array, name: Any) -> Array:
    """Return SciPy's distances of the metric `name` between `queries` and `rows`."""
    with IMPORT_LOCK:
        from scipy.spatial.distance import cdist

    if queries.ndim == 2:
        return np.asarray(cdist(queries, rows, name))
    return np.stack([cdist(*pair, name) for pair in zip(queries, rows, strict=True)])


def compute_squared_euclidean(
    queries: Array, rows: Array, query_norms: Array, row_norms: Array
) -> Array:
    """Return the sums of the squared differences."""
    if are_both_bytes(queries, rows):  # (a - b)² = a² + b² - 2ab
        return np.asarray(query_norms + row_norms - 2 * compute_dot_products(queries, rows))
    return compute_squared_norms(_subtract_pairs(queries, rows))


def compute_manhattan(queries: Array, rows: Array, query_norms: Array, row_norms: Array) -> Array:
    """Return the sums of the absolute differences."""
    if are_both_bytes(queries, rows):  # |a - b| = a + b - 2 min(a, b)
        minimum_sums = _sum_bytes(np.minimum(queries[..., None, :], rows[..., None, :, :]))
        return np.asarray(query_norms + row_norms - 2 * minimum_sums)
    return _compute_with_scipy(queries, rows, "cityblock")


def compute_cosine(queries: Array, rows: Array, query_norms: Array, row_norms: Array) -> Array:
    """Return 1 minus the cosine of each pair's angle."""
    # Dividing before the square root gives a vector and its multiples exactly equal distances.
    # A zero vector has no direction, and is at distance 1 from everything.
    dot = compute_dot_products(queries, rows)
    may_be_negative = not are_both_bytes(queries, rows)
    squared = dot * dot if may_be_negative else np.square(dot, out=dot)
    squared /= np.where(row_norms, row_norms, 1)
    squared /= np.where(query_norms, query_norms, 1)
    cosines = np.sqrt(squared.clip(0, 1, out=squared), out=squared)
    if may_be_negative:
        np.copysign(cosines, dot, out=cosines)
    return np.asarray(np.subtract(1, cosines, out=cosines))


def compute_chebyshev(queries: Array, rows: Array, *_norms: Array) -> Array:
    """Return the largest absolute difference of each pair."""
    if are_both_bytes(queries, rows):
        return np.asarray(_compute_byte_differences(queries, rows).max(axis=-1), np.float64)
    return _compute_with_scipy(queries, rows, "chebyshev")


def compute_minkowski(queries: Array, rows: Array, *_norms: Array, p: float) -> Array:
    """Return the distances themselves, which fit float64 even where their p-th powers do not."""
    if are_both_bytes(queries, rows):
        powers = np.arange(256.0) ** p
        terms = powers.take(_compute_byte_differences(queries, rows), mode="wrap")
        return np.asarray(terms.sum(axis=-1) ** (1 / p))
    differences = np.abs(_subtract_pairs(queries, rows))
    with np.errstate(over="ignore"):
        sums = (differences**p).sum(axis=-1)
    distances: Array = sums ** (1 / p)
    # Rescaling rounds, which would break exact ties, so only pairs that need it are rescaled.
    out_of_range = np.isinf(sums) | (sums < MIN_ACCURATE_SUM)
    largest = differences[out_of_range].max(axis=-1)
    ratios = differences[out_of_range] / np.where(largest, largest, 1)[:, None]
    distances[out_of_range] = largest * (ratios**p).sum(axis=-1) ** (1 / p)
    return distances


EUCLIDEAN = Kernel(
    compute_squared_euclidean,
    _restrict_to_bytes(compute_squared_norms),
    is_matrix_product=True,
    matrix_cost=1 / 14,
)
MANHATTAN = Kernel(compute_manhattan, _restrict_to_bytes(_sum_bytes), matrix_cost=0.4)
COSINE = Kernel(compute_cosine, compute_squared_norms, is_matrix_product=True, matrix_cost=1 / 14)
