"""Operations on grey images of shape (n, height, width).

Each operation treats the images independently and rounds alike in any batch, so an image has the
same result alone as among 60,000. `max_value` is the value of full intensity, such as 1, 16 or 255.
"""

import math
from collections.abc import Iterator
from functools import cache

import numpy as np

from knncore._utils.types import Array, Images

BINARISATION_THRESHOLD = 127  # On the scale of 255, the lowest foreground value.
POOLING_GRID_SIZE = 7  # Gradients are pooled in this many cells a side.
POOLING_SIGMA = 0.5  # The pooling Gaussian's standard deviation, in cells.
GRADIENT_SCALE = 800  # Scales a unit-length descriptor to the range of a byte.


def infer_max_value(images: Array) -> int:
    """Return the value of full intensity on the scale that `images` use."""
    maximum = max(math.ceil(images.max(initial=0)), 1)
    # On a standard scale, a small set's maximum may be below full intensity.
    return next(
        (
            standard_maximum
            for standard_maximum in (16, 255)
            if standard_maximum / 2 <= maximum <= standard_maximum
        ),
        maximum,
    )


def scale_to_grey(images: Array, max_value: int) -> Images:
    """Scale `images` from 0 to `max_value` to bytes from 0 to 255."""
    if max_value == 255 and images.dtype == np.uint8:
        return images
    return np.asarray(np.rint(images * np.float32(255 / max_value)).clip(0, 255), np.uint8)


def has_light_background(images: Array, max_value: float) -> bool:
    """Return whether `images` are dark on light, judged by their borders."""
    sample = images[:: len(images) // 500 + 1]
    border = np.hstack([sample[:, 0], sample[:, -1], sample[:, :, 0], sample[:, :, -1]])
    return bool(border.mean() > max_value / 2)


def binarise_images(images: Array, max_value: int) -> Images:
    """Return 1 where `images` reach `BINARISATION_THRESHOLD`, and 0 elsewhere."""
    threshold = BINARISATION_THRESHOLD * max_value / 255
    is_foreground = images >= (int(np.ceil(threshold)) if images.dtype == np.uint8 else threshold)
    return is_foreground.view(np.uint8)


def deskew_images(images: Array, max_value: int) -> Images:
    """Shear each of `images` upright by its second moments, and centre its mass."""
    grey = scale_to_grey(images, max_value)
    count, height, width = grey.shape
    y, x = np.arange(height, dtype=np.float64), np.arange(width, dtype=np.float64)
    # These sums are integers, so they do not depend on the order of addition.
    row_mass, row_x = (grey.astype(np.float64) @ np.column_stack([x**0, x])).transpose(2, 0, 1)
    mass = np.maximum(row_mass.sum(axis=1), 1)
    mean_y, mean_x = row_mass @ y / mass, row_x.sum(axis=1) / mass
    variance = row_mass @ y**2 / mass - mean_y**2
    slant = ((row_x @ y / mass - mean_x * mean_y) / np.maximum(variance, 1)).clip(-1, 1)

    # Rows shift vertically by whole pixels, and horizontally by sixteenths of a pixel.
    source_y = np.arange(height) + np.rint(mean_y - height // 2).astype(int)[:, None]
    row_shifts = (mean_x - width // 2)[:, None] + slant[:, None] * (source_y - mean_y[:, None])
    integer_shifts, fractional_shifts = np.divmod(
        np.rint(16 * row_shifts.clip(-width, width - 1)).astype(int), 16
    )
    padded = np.zeros((count, height + 2, 3 * width), np.uint8)
    padded[:, 1:-1, width:-width] = grey
    windows = np.lib.stride_tricks.sliding_window_view(padded, width + 1, axis=2)
    rows = windows[np.arange(count)[:, None], source_y.clip(-1, height) + 1, integer_shifts + width]
    right_weights = fractional_shifts.astype(np.uint16)[..., None]
    return np.asarray(
        (rows[..., :-1] * (16 - right_weights) + rows[..., 1:] * right_weights + 8) >> 4, np.uint8
    )


def apply_sobel(flat_images: Array, stride: int) -> tuple[Array, Array]:
    """Return the horizontal and vertical gradients of the int16 `flat_images`.

    The images are concatenated, with `stride` values in a row and a margin of zeros between them.
    One long array keeps NumPy's inner loops long.
    """
    gradient_x, gradient_y = np.zeros_like(flat_images), np.zeros_like(flat_images)
    inner = slice(stride + 1, -stride - 1)
    column = (
        flat_images[: -2 * stride] + flat_images[2 * stride :] + 2 * flat_images[stride:-stride]
    )
    row = flat_images[:-2] + flat_images[2:] + 2 * flat_images[1:-1]
    gradient_x[inner] = column[2:] - column[:-2]
    gradient_y[inner] = row[2 * stride :] - row[: -2 * stride]
    return gradient_x, gradient_y


def pad_images(images: Array, margin: int) -> Array:
    """Return `images` as int16, with `margin` zeros on every side."""
    count, height, width = images.shape
    padded = np.zeros((count, height + 2 * margin, width + 2 * margin), np.int16)
    padded[:, margin:-margin, margin:-margin] = images
    return padded


@cache
def _compute_pooling_weights(length: int, cells: int, sigma: float) -> Array:
    """Return Gaussian weights (`cells`, `length` + 2), as integers so that their sums are exact."""
    centres = (np.arange(cells) + 0.5) * length / cells - 0.5
    weights = np.exp(-0.5 * ((np.arange(length) - centres[:, None]) * cells / length / sigma) ** 2)
    integer_weights = np.floor(weights * 127 / weights.sum(axis=1).max())
    return np.pad(integer_weights.astype(np.float32), ((0, 0), (1, 1)))


def compute_gradient_features(grey: Images) -> Images:
    """Return the gradient strength of `grey` in 8 directions and 7×7 cells, at unit length."""
    cells = min(POOLING_GRID_SIZE, grey.shape[1]), min(POOLING_GRID_SIZE, grey.shape[2])
    return compute_direction_planes(grey, cells, POOLING_SIGMA, GRADIENT_SCALE)


def _iterate_direction_planes(gx: Array, gy: Array) -> Iterator[Array]:
    """Yield 8 planes, splitting each gradient (`gx`, `gy`) between its two adjacent directions."""
    size_x, size_y, left, up = np.abs(gx), np.abs(gy), -gx, -gy
    zero = np.zeros_like(gx)
    for along, sideways in ((gx, size_y), (gy, size_x), (left, size_y), (up, size_x)):
        yield np.maximum(along - sideways, zero)
    for a, b in ((gx, gy), (left, gy), (left, up), (gx, up)):  # The diagonals.
        yield np.maximum(np.minimum(a, b), zero)


def compute_direction_planes(
    grey: Images, cells: tuple[int, int], sigma: float, scale: float
) -> Images:
    """Return the direction planes (n, 8, *cells) of `grey`, pooled by `sigma`, of norm `scale`."""
    padded = pad_images(grey, 1)
    count, height, width = padded.shape
    gx, gy = apply_sobel(padded.ravel(), width)
    weights_y, weights_x = (
        _compute_pooling_weights(height - 2, cells[0], sigma),
        _compute_pooling_weights(width - 2, cells[1], sigma),
    )
    pooled_x = np.empty((8, cells[1], count * height), np.float32)
    for pooled, plane in zip(pooled_x, _iterate_direction_planes(gx, gy), strict=True):
        np.matmul(weights_x, plane.astype(np.float32).reshape(-1, width).T, out=pooled)
    pooled = (weights_y @ pooled_x.reshape(-1, height).T).reshape(cells[0], 8, cells[1], count)
    pooled = np.ascontiguousarray(pooled.transpose(3, 1, 0, 2), np.float64)
    pooled[:, 4:] *= 2**0.5
    total = pooled.reshape(count, -1).sum(axis=1).clip(min=1)[:, None, None, None]
    # The square root keeps one strong edge from drowning the faint ones.
    pooled /= total
    np.sqrt(pooled, out=pooled)
    pooled *= scale
    pooled += 0.5
    return np.asarray(np.minimum(pooled, 255, out=pooled), np.uint8)


def shift_images(images: Array, down: int, right: int, background: float = 0) -> Array:
    """Shift `images` by whole pixels, and fill the exposed border with `background`."""
    _, height, width = images.shape
    margin = max(abs(down), abs(right))
    padded = np.pad(
        images, ((0, 0), (margin, margin), (margin, margin)), constant_values=background
    )
    top, left = margin - down, margin - right
    return padded[:, top : top + height, left : left + width]


def rotate_images(images: Array, degrees: float, background: float = 0) -> Array:
    """Rotate `images` anticlockwise by `degrees` about their centre, interpolating bilinearly."""
    count, height, width = images.shape
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    centre = np.array([height - 1, width - 1])[:, None] / 2
    coordinates = np.indices((height, width)).reshape(2, -1) - centre
    source = np.array([[cos, sin], [-sin, cos]]) @ coordinates + centre
    padded = np.pad(images, ((0, 0), (1, 1), (1, 1)), constant_values=background).reshape(count, -1)
    rotated = np.zeros((count, height * width), np.float32)
    for corner in ([[0], [0]], [[0], [1]], [[1], [0]], [[1], [1]]):
        y, x = pixel = np.floor(source).astype(int) + corner
        weight = (1 - np.abs(source - pixel)).prod(axis=0).astype(np.float32)
        flat_indices = (y.clip(-1, height) + 1) * (width + 2) + x.clip(-1, width) + 1
        rotated += padded.take(flat_indices, axis=1) * weight
    if images.dtype == np.uint8:
        np.rint(rotated, out=rotated)
    return rotated.astype(images.dtype).reshape(images.shape)
