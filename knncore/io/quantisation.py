"""Convert values on any scale to uint8, and detect whether the conversion is lossless."""

import numpy as np

from knncore._utils.types import Array, Images
from knncore.errors import InputError

type ValueRange = tuple[float, float]
"""The values that the uint8 levels 0 and 255 represent."""
UINT8_RANGE: ValueRange = (0, 255)
NORMALISED_RANGES: tuple[ValueRange, ...] = ((0, 1), (-1, 1))
ROUNDING_TOLERANCE = 0.03  # grey levels; the error of a fraction written to four decimals


def compute_value_range(chunks: list[Array], source: str) -> ValueRange:
    """Return the (minimum, maximum) of `chunks`. Raise `InputError` for NaN or huge values."""
    low, high = np.min([chunk.min() for chunk in chunks]), np.max([chunk.max() for chunk in chunks])
    if not -1e30 < float(low) <= float(high) < 1e30:
        raise InputError(
            f"{source} contains NaN, infinite values or magnitudes of 1e30 or more. Remove or "
            "replace them."
        )
    return float(low), float(high)


def _scale_to_levels(values: Array, value_range: ValueRange) -> Array:
    """Map `values` linearly from `value_range` to 0–255, without rounding."""
    return np.asarray(
        (values - np.float64(value_range[0])) * (255 / (value_range[1] - value_range[0] or 1))
    )


def quantise_to_uint8(values: Array, value_range: ValueRange) -> Images:
    """Map `values` from `value_range` to 0–255, and round them to uint8."""
    if value_range == UINT8_RANGE and values.dtype.kind in "biu":
        return values.astype(np.uint8, copy=False)
    return np.asarray(np.rint(_scale_to_levels(values, value_range)), np.uint8)


def find_lossless_range(
    chunks: list[Array], source: str, *, is_image_data: bool
) -> ValueRange | None:
    """Return a range in which `chunks` quantise to uint8 without loss, or None.

    `NORMALISED_RANGES` are tried only if `is_image_data`. `source` names the file in errors.
    """
    if all(chunk.dtype == np.uint8 for chunk in chunks):
        return UINT8_RANGE
    low, high = compute_value_range(chunks, source)
    for value_range in (UINT8_RANGE, *NORMALISED_RANGES * is_image_data):
        scaled_chunks = (_scale_to_levels(chunk, value_range) for chunk in chunks)
        tolerance = 0 if value_range == UINT8_RANGE else ROUNDING_TOLERANCE
        is_in_range = value_range[0] <= low and high <= value_range[1]
        # Values that are all within the tolerance of one level would collapse to that level.
        is_resolvable = (
            low == high or np.ptp(_scale_to_levels(np.array([low, high]), value_range)) > 0.5
        )
        if (
            is_in_range
            and is_resolvable
            and all(np.abs(levels - np.rint(levels)).max() <= tolerance for levels in scaled_chunks)
        ):
            return value_range
    return None


def select_display_range(low: float, high: float) -> ValueRange:
    """Return a standard range that `low` to `high` mostly fills, or else (`low`, `high`)."""
    for value_range in (*NORMALISED_RANGES, (0, 16), UINT8_RANGE):
        if value_range[0] <= low and value_range[1] / 2 < high <= value_range[1]:
            return value_range
    return low, high
