"""Validation of the arrays and values that a caller passes in."""

import math
from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike

from knncore._utils.parallel import CPU_CACHE_VALUES, compute_block_size, map_rows, split_range
from knncore._utils.types import Array
from knncore.errors import InputError, quote_value

MAX_MAGNITUDE = 1e50  # Products of larger values overflow.
MIN_MAGNITUDE = 1 / MAX_MAGNITUDE  # Products of smaller values underflow.


def compute_min_max(values: Array) -> tuple[float, float]:
    """Return the minimum and maximum of `values` in one pass, or NaN if it holds a NaN."""
    if values.size > 16 * CPU_CACHE_VALUES:

        def compute_block_range(block: Array) -> Array:
            return np.broadcast_to([block.min(), block.max()], (len(block), 2))

        values = map_rows(compute_block_range, values)
    return float(values.min()), float(values.max())


def validate_samples(data: ArrayLike, description: str) -> Array:
    """Return `data` as an array (n, ...) of finite numbers, or raise `InputError`.

    The result is uint8 if every value fits, because bytes are searched fastest. `description` names
    the samples in error messages.
    """
    try:
        values = np.asarray(data)
    except ValueError:
        raise InputError(
            f"The {description} differ in shape. Give them all the same size."
        ) from None
    if values.dtype.kind not in "biuf":
        raise InputError(f"The {description} must be numbers, not {values.dtype}.")
    if values.ndim < 2 or 0 in values.shape[1:]:
        raise InputError(
            f"The {description} must have the shape (n, ...), not {values.shape}. "
            "For a single one, write x[None]."
        )
    if values.dtype == np.uint8 or values.size == 0 or values.dtype == bool:
        return values.astype(np.uint8, copy=False)
    low, high = compute_min_max(values)
    if not -MAX_MAGNITUDE < low <= high < MAX_MAGNITUDE:
        raise InputError(
            f"The {description} hold NaN or infinite values, or a magnitude above "
            f"{MAX_MAGNITUDE:g}. Remove or replace those values."
        )
    if low >= 0 and high <= 255:
        blocks = (
            values[block] for block in split_range(len(values), compute_block_size(values, 2**15))
        )
        if all(np.array_equal(block, block.astype(np.uint8)) for block in blocks):
            return values.astype(np.uint8)
    return values if values.dtype == np.float32 else values.astype(np.float64, copy=False)


def check_magnitude(train: Array) -> None:
    """Raise `InputError` if all of `train` is so near 0 that its squared distances underflow."""
    if train.dtype == np.float64 and np.abs(train[0]).max() < MIN_MAGNITUDE:
        magnitude = max(map(abs, compute_min_max(train)))
        if 0 < magnitude < MIN_MAGNITUDE:
            raise InputError(
                f"The largest training value has the magnitude {magnitude:.3g}, below the limit "
                f"of {MIN_MAGNITUDE:g}. Multiply all samples by one large factor."
            )


def check_k(k: int, available: float = math.inf) -> None:
    """Raise `InputError` unless `k` is an integer from 1 to `available`."""
    if isinstance(k, bool) or not isinstance(k, Integral) or k < 1:
        raise InputError(f"k must be a whole number of at least 1, not {quote_value(k)}.")
    if k > available:
        raise InputError(f"k is {k}, but there are only {available} training samples. Lower k.")


def check_shape(queries: Array, shape: tuple[int, ...]) -> None:
    """Raise `InputError` unless each of `queries` has `shape`, or one is the other flattened."""
    query_shape = queries.shape[1:]
    is_either_flat = 1 in (len(query_shape), len(shape))
    if query_shape != shape and not (is_either_flat and math.prod(query_shape) == math.prod(shape)):
        raise InputError(
            f"Each query has the shape {query_shape}, but each training sample {shape}. "
            "Give both the same shape; for a single query, write x[None]."
        )


def flatten_samples(samples: Array) -> Array:
    """Reshape `samples` from (n, ...) to (n, d), also if n is 0."""
    return samples.reshape(len(samples), math.prod(samples.shape[1:]))
