"""Separate foreground from background in a close-up, for any paper, lighting and pen.

The constants were tuned by visual inspection of photos, scans and drawings of single digits and
rows of digits.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from PIL import Image
from scipy import ndimage

from knncore._utils.progress import checkpoint
from knncore._utils.types import Array, Images
from knncore.handwriting.connected_components import ConnectedComponent
from knncore.handwriting.line_removal import remove_ruled_lines
from knncore.handwriting.rendering import estimate_stroke_width
from knncore.handwriting.work_budget import spend_work

MAX_IMAGE_SIDE = 1000
MIN_WORKING_SIDE = 140  # smaller images are upscaled, which smooths their contours
WINDOW_FRACTIONS = (1 / 60, 1 / 36, 1 / 22, 1 / 13, 1 / 8, 1 / 5, 1 / 3)  # of the longest side
MIN_CONTRAST = 0.07  # the foreground is darker than the background by at least this fraction
BACKGROUND_TOLERANCE = 2  # grey levels by which a uniform background may vary
EXTREME_TOLERANCE = 25  # grey levels from the minimum or maximum
MAX_DARK_BACKGROUND = 110  # an image with a lower median may have a light foreground
MIN_EDGE_RESPONSE_FRACTION = 0.7  # of the strongest response, for a window to be adequate
MIN_ILLUMINATION_FRACTION = 0.45  # of the brightest background; limits noise gain in shadows
LOCAL_THRESHOLD_FRACTION = 0.42  # of the local peak contrast
GLOBAL_THRESHOLD_FRACTION = 0.22  # of the global peak contrast
MIN_COMPONENT_AREA = 6  # pixels
MIN_STROKE_ELONGATION = 2.8  # length in stroke widths; a shorter component is a blob
MIN_SHARPNESS_FRACTION = 0.35  # of the sharpest stroke; below it is a shadow or a crease
MAX_BORDER_FRACTION = 0.45  # of a component's length; above it is the sheet's edge
MAX_BLOB_SIZE_FRACTION = 0.4  # of the largest stroke


@dataclass(frozen=True)
class Foreground:
    """The result of binarising `image` (h, w): its contrast map and its components."""

    image: Images
    contrast: Images
    """Each pixel's difference from the local background, scaled to 0–255."""
    components: list[ConnectedComponent]

    @property
    def mask(self) -> Images:
        """An image (h, w) that is 255 on the pixels of `components`, and 0 elsewhere."""
        mask = np.zeros_like(self.image)
        for component in self.components:
            x, y = component.points.T
            mask[y, x] = 255
        return mask


def iterate_foreground_candidates(image: Images) -> Iterator[Foreground]:
    """Yield the foreground of `image` (h, w) for both polarities, the more likely one first."""
    zoom = -(-MIN_WORKING_SIDE // max(image.shape))
    if zoom > 1:
        size = (image.shape[1] * zoom, image.shape[0] * zoom)
        image = np.asarray(Image.fromarray(image).resize(size, Image.Resampling.BICUBIC))
    is_light = _is_foreground_light(image)
    for invert in (is_light, not is_light):
        yield _extract_foreground(image, 255 - image if invert else image)


def _find_uniform_background(image: Images) -> int | None:
    """Return the background level of `image` if it is uniform, as in a drawing, or else None."""
    border = np.concatenate([image[0], image[-1], image[:, 0], image[:, -1]])
    background_level, levels = int(np.median(border)), image[::2, ::2].astype(int)
    is_extreme = (levels <= levels.min() + EXTREME_TOLERANCE) | (
        levels >= levels.max() - EXTREME_TOLERANCE
    )
    is_uniform = np.mean(abs(levels - background_level) <= BACKGROUND_TOLERANCE) > 0.5 or (
        is_extreme.mean() > 0.7 and np.ptp(levels) > 240
    )
    return (
        background_level
        if is_uniform
        and np.mean(abs(border.astype(int) - background_level) <= BACKGROUND_TOLERANCE) > 0.5
        else None
    )


def _is_foreground_light(image: Images) -> bool:
    """Return whether the foreground of `image` is lighter than its background.

    The foreground is on the side where the grey levels extend farther from the background.
    """
    if (background_level := _find_uniform_background(image)) is not None:
        return int(image.max()) - background_level > background_level - int(image.min())
    if np.median(image) > MAX_DARK_BACKGROUND:
        return False
    pil_image = Image.fromarray(image)
    local_background = ndimage.median_filter(np.asarray(pil_image.resize((32, 32))), 11)
    offset = image - np.asarray(
        Image.fromarray(local_background).resize(pil_image.size), np.float32
    )
    return bool((offset * offset * offset).sum() > 0)


def _compute_squared_gradient(values: Array) -> Array:
    """Return the squared gradient magnitude of `values` (h, w), by central differences."""
    padded = np.pad(values.astype(np.float32), 1, "edge")
    dx, dy = padded[1:-1, 2:] - padded[1:-1, :-2], padded[2:, 1:-1] - padded[:-2, 1:-1]
    return np.asarray(dx * dx + dy * dy)


def apply_closing(grey: Images, window: int) -> Images:
    """Return the morphological closing of `grey`, which removes dark features below `window` px.

    The border is replicated, so a dark region that touches it, such as a desk, is preserved.
    """
    checkpoint()
    padding = window // 2 + 1
    closed = ndimage.grey_closing(np.pad(grey, padding, "edge"), (window, window))
    return np.asarray(closed[padding:-padding, padding:-padding])


def _estimate_background(grey: Images) -> Images:
    """Return the background of `grey` (h, w): its closing by the smallest adequate window.

    The window must cover the stroke width. Wider features, such as shadows, count as background.
    """
    if (background_level := _find_uniform_background(grey)) is not None:
        differences = background_level - grey[grey < background_level - 15].astype(int)
        if differences.size == 0 or np.median(differences) > 0.4 * differences.max():  # no shadows
            return np.maximum(grey, np.uint8(background_level))
    reduction = max(grey.shape) // 400 + 1
    downscaled = np.asarray(Image.fromarray(grey).reduce(reduction))
    windows = [int(fraction * max(downscaled.shape)) | 1 for fraction in WINDOW_FRACTIONS]
    backgrounds = [apply_closing(downscaled, window) for window in windows]
    # A stroke's edge has a high second derivative, and a shadow's edge does not.
    laplacians = (
        ndimage.gaussian_laplace((background - downscaled).astype(np.float32), 1.3)
        for background in backgrounds
    )
    edge_responses = [float(np.square(laplacian * laplacian).sum()) for laplacian in laplacians]
    window_index = (
        next(
            index
            for index, response in enumerate(edge_responses)
            if response >= MIN_EDGE_RESPONSE_FRACTION * max(edge_responses)
        )
        + 1
    )
    return apply_closing(grey, windows[min(window_index, len(windows) - 1)] * reduction | 1)


def _estimate_peak_contrast(contrast: Array) -> float:
    """Return the stroke intensity in `contrast` (h, w).

    The margin often shows a desk or fingers, so it is used only if the interior is nearly empty.
    """
    margin_y, margin_x = (side // 12 for side in contrast.shape)
    interior = contrast[
        margin_y : len(contrast) - margin_y, margin_x : contrast.shape[1] - margin_x
    ]
    interior_peak, overall_peak = (
        float(np.percentile(region, 99.99)) for region in (interior, contrast)
    )
    return (
        interior_peak if interior_peak > max(0.3 * overall_peak, 2 * MIN_CONTRAST) else overall_peak
    )


def _extract_foreground(image: Images, grey: Images) -> Foreground:
    """Binarise `grey`, which is `image` (h, w) with the polarity set to dark on light."""
    spend_work(0.2 * grey.size)
    if max(grey.shape) > 400:
        grey = ndimage.uniform_filter(grey, 2)  # suppresses paper texture
    background = _estimate_background(grey).astype(np.float32)
    difference, illumination = (
        background - grey,
        np.maximum(background, MIN_ILLUMINATION_FRACTION * background.max() + 1),
    )
    low, baseline = np.percentile(difference[::3, ::3], [5, 35]).astype(np.float32)
    # A ratio, because a shadow attenuates foreground and background equally.
    contrast = np.maximum(difference - baseline, 0) / illumination
    noise_threshold = 3 * (baseline - low) / illumination
    if min(grey.shape) > MIN_WORKING_SIDE * 1.5:
        line_threshold = max(
            0.5 * float(noise_threshold.min()), 0.1 * _estimate_peak_contrast(contrast), 0.02
        )
        contrast = remove_ruled_lines(
            remove_ruled_lines(contrast, line_threshold).T, line_threshold
        ).T
    peak_contrast = _estimate_peak_contrast(contrast)
    display_contrast = (np.minimum(contrast / max(peak_contrast, MIN_CONTRAST), 1) * 255).astype(
        np.uint8
    )
    if peak_contrast < max(MIN_CONTRAST, 1.6 * float(noise_threshold.min())):
        return Foreground(image, display_contrast, [])
    # The local threshold keeps faint stroke segments, but not the halo of a dark stroke.
    local_peak = ndimage.maximum_filter(contrast, max(grey.shape) // 70 + 5)
    mask = contrast > np.maximum(
        LOCAL_THRESHOLD_FRACTION * local_peak,
        np.maximum(GLOBAL_THRESHOLD_FRACTION * peak_contrast, noise_threshold),
    )
    return Foreground(
        image, display_contrast, _select_stroke_components(mask, contrast, peak_contrast)
    )


def iterate_components(
    mask: Array,
) -> Iterator[tuple[ConnectedComponent, Array, tuple[slice, ...]]]:
    """Yield (component, cropped mask, slices of the crop) for each 8-connected region of `mask`.

    Regions of fewer than `MIN_COMPONENT_AREA` pixels are skipped.
    """
    labels, _ = ndimage.label(mask, np.ones((3, 3)))
    foreground_labels = labels[mask]
    is_kept = np.bincount(foreground_labels, minlength=1) >= MIN_COMPONENT_AREA
    # Charged in advance, and small components are removed first: `find_objects` allocates two
    # slices for each label. The costs include the callers' measurements of each component.
    spend_work(150 * int(is_kept.sum()))
    labels[mask] = (is_kept.cumsum(dtype=labels.dtype) * is_kept)[foreground_labels]
    for label, box in enumerate(filter(None, ndimage.find_objects(labels)), 1):
        rows, columns = box
        spend_work(0.012 * labels[box].size)
        component_mask = labels[box] == label
        # Int16 holds any coordinate of a decoded image, in a quarter of the memory of int64.
        points = np.stack(np.nonzero(component_mask)[::-1], axis=1, dtype=np.int16)
        points += np.array([columns.start, rows.start], np.int16)
        yield ConnectedComponent((points,), False), component_mask, box


@dataclass(frozen=True)
class _ComponentFeatures:
    """The measurements that distinguish a stroke from a blob, a shadow or the sheet's edge."""

    component: ConnectedComponent
    sharpness: float
    is_blob: bool
    is_along_border: bool


def _select_stroke_components(
    mask: Array, contrast: Array, peak_contrast: float
) -> list[ConnectedComponent]:
    """Return the components of `mask` that resemble pen strokes in `contrast` (h, w)."""
    squared_gradient, border = _compute_squared_gradient(contrast), np.ones(mask.shape, bool)
    border[1:-1, 1:-1] = False
    candidates = []
    for component, component_mask, box in iterate_components(mask):
        sharpness, border_pixel_count = (
            np.sqrt(squared_gradient[box][component_mask].max()),
            border[box][component_mask].sum(),
        )
        # A shadow has a long contact with the border and no sharp edge.
        is_shadow = border_pixel_count >= max(mask.shape) / 10 and sharpness <= peak_contrast / 4
        if contrast[box][component_mask].max() > peak_contrast / 2 and not is_shadow:
            is_blob = max(component_mask.shape) < MIN_STROKE_ELONGATION * estimate_stroke_width(
                component_mask
            )
            candidates.append(
                _ComponentFeatures(
                    component,
                    sharpness,
                    is_blob,
                    border_pixel_count > MAX_BORDER_FRACTION * max(component_mask.shape),
                )
            )
    strokes = [candidate for candidate in candidates if not candidate.is_blob]
    interior_strokes = [candidate for candidate in strokes if not candidate.is_along_border]
    if not strokes:
        return []
    # Components along the border are the desk or the sheet's edge, except in a tight crop.
    is_tightly_cropped = (
        not interior_strokes
        or max(candidate.component.size for candidate in interior_strokes) < max(mask.shape) / 40
    )
    max_sharpness = max(
        candidate.sharpness for candidate in (strokes if is_tightly_cropped else interior_strokes)
    )
    max_size = max(
        candidate.component.size
        for candidate in (strokes if is_tightly_cropped else interior_strokes)
    )
    return [
        candidate.component
        for candidate in candidates
        if candidate.sharpness > MIN_SHARPNESS_FRACTION * max_sharpness
        and (is_tightly_cropped or not candidate.is_along_border)
        and not (candidate.is_blob and candidate.component.size > MAX_BLOB_SIZE_FRACTION * max_size)
    ]
