"""Remove the lines of ruled and squared paper, and preserve the strokes that cross them."""

import numpy as np
from scipy import ndimage

from knncore._utils.progress import checkpoint
from knncore._utils.types import Array

COLUMN_STRIDE = 4  # a line may rise by one pixel in this many columns
MIN_LINE_SPAN = 0.62  # as a fraction of the image width
MIN_RULED_LINE_COUNT = 4  # no digit has this many long horizontal strokes


def _compute_path_lengths(mask: Array) -> Array:
    """Return the length of the longest path from the left to each cell of `mask` (columns, rows).

    A path moves by at most one row per column.
    """
    gain = np.where(mask, 1, -2).astype(np.int16)  # penalises a gap, but tolerates a short one
    lengths = np.zeros((len(mask) + 1, mask.shape[1] + 2), np.int16)
    for column, previous in enumerate(lengths[:-1]):
        best_previous = np.maximum(np.maximum(previous[:-2], previous[2:]), previous[1:-1])
        lengths[column + 1, 1:-1] = np.maximum(best_previous + gain[column], 0)
    return lengths[1:, 1:-1]


def remove_ruled_lines(contrast: Array, min_contrast: float) -> Array:
    """Return `contrast` (h, w) without long, thin, near-horizontal lines above `min_contrast`."""
    checkpoint()
    height, width = contrast.shape
    column_count = width // COLUMN_STRIDE
    coarse = contrast[:, : column_count * COLUMN_STRIDE].reshape(
        height, column_count, COLUMN_STRIDE
    ) @ np.full(COLUMN_STRIDE, 1 / COLUMN_STRIDE)
    top_hat = coarse - ndimage.grey_opening(coarse, size=(max(height, width) // 45 + 3, 1))
    mask = min_contrast < top_hat.T
    line_mask = (
        mask
        & (
            _compute_path_lengths(mask) + _compute_path_lengths(mask[::-1])[::-1]
            > MIN_LINE_SPAN * column_count
        )
    ).T
    if not line_mask.any():
        return contrast
    checkpoint()
    crossings = (line_mask[1:] & ~line_mask[:-1]).sum(axis=0)
    thickness = int(line_mask.sum() / max(crossings.sum(), 1)) + 1
    line_region = ndimage.maximum_filter(line_mask, size=(5, 3)).repeat(COLUMN_STRIDE, axis=1)
    line_region = np.pad(line_region, ((0, 0), (0, width - line_region.shape[1])), "edge")
    ridges = line_mask & (coarse == ndimage.maximum_filter1d(coarse, 5, axis=0))
    line_contrast = np.percentile(coarse[ridges if ridges.any() else line_mask], 60)
    remainder = np.where(line_region, 0, contrast)
    if np.median(crossings) < MIN_RULED_LINE_COUNT and line_contrast > 0.7 * remainder.max():
        return contrast  # few lines at stroke contrast: a digit that fills the image
    checkpoint()
    # Keep pixels that are darker than the line, or have foreground both above and below.
    bridged = ndimage.grey_closing(ndimage.maximum_filter1d(remainder, 5), size=(thickness + 9, 1))
    return np.where(
        ~line_region | (contrast > 1.15 * line_contrast + min_contrast),
        contrast,
        np.minimum(contrast, bridged),
    )
