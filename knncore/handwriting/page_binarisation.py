"""Binarise a full page, on which small, faint digits may be next to large, dark ones."""

import numpy as np
from PIL import Image
from scipy import ndimage

from knncore._utils.progress import checkpoint
from knncore._utils.types import Images
from knncore.handwriting.binarisation import Foreground, apply_closing, iterate_components
from knncore.handwriting.line_removal import remove_ruled_lines
from knncore.handwriting.rendering import estimate_stroke_width
from knncore.handwriting.work_budget import spend_work

MAX_PAGE_SIDE = 2200
MAX_PEN_WIDTH = 1 / 36  # of the longest side
MIN_MARKER_WIDTH = MAX_PEN_WIDTH / 3  # a larger mean stroke width indicates a marker
MAX_MARKER_WIDTH = 3 * MAX_PEN_WIDTH
BACKGROUND_REDUCTION = 4  # the background is smooth, so it is estimated at reduced size
LOCAL_WINDOW_FRACTION = 1 / 130  # of the longest side; covers the halo of a stroke
LOCAL_THRESHOLD_FRACTION = 0.36  # of the local peak contrast
NOISE_THRESHOLD_SIGMAS = 4.5  # standard deviations of the background noise
MIN_CONTRAST = 0.1  # a stroke's peak contrast, as a fraction of the background level
MIN_COMPONENT_SIZE = 5  # pixels
MIN_STROKE_ELONGATION = 2.2  # length in stroke widths; a shorter component is a dot or a hole


def find_page_foreground(image: Images) -> Foreground:
    """Return the foreground of the page `image` (h, w). Black regions are outside the sheet."""
    foreground = _extract_foreground(image, MAX_PEN_WIDTH)
    # Marker strokes can be so wide that their intersections were classified as background.
    is_marker = foreground.components and estimate_stroke_width(
        foreground.mask > 0
    ) > MIN_MARKER_WIDTH * max(image.shape)
    return _extract_foreground(image, MAX_MARKER_WIDTH) if is_marker else foreground


def _extract_foreground(image: Images, max_stroke_width: float) -> Foreground:
    """Binarise `image` (h, w), given `max_stroke_width` as a fraction of its longest side."""
    spend_work(0.1 * image.size)
    long_side, size = max(image.shape), (image.shape[1], image.shape[0])
    grey = ndimage.gaussian_filter(image, 0.8, output=np.float32)
    coarse = np.asarray(Image.fromarray(image).reduce(BACKGROUND_REDUCTION))
    coarse_background = apply_closing(
        coarse, int(max_stroke_width * long_side / BACKGROUND_REDUCTION) | 1
    )
    coarse_sheet_mask = ndimage.minimum_filter(coarse_background, 5) > 0.4 * np.median(
        coarse_background[coarse_background >= coarse_background.mean()]
    )
    background = np.asarray(
        Image.fromarray(coarse_background).resize(size, Image.Resampling.BILINEAR)
    )
    sheet_mask = np.asarray(Image.fromarray(coarse_sheet_mask).resize(size))
    # A ratio, because a shadow attenuates foreground and background equally.
    contrast = (background - grey) / np.maximum(background, np.float32(1))
    low, baseline = (
        np.percentile(contrast[::5, ::5][sheet_mask[::5, ::5]], [16, 50])
        if coarse_sheet_mask.any()
        else (0, 0)
    )
    contrast = np.maximum(contrast - np.float32(baseline), 0) * sheet_mask
    noise_threshold = max(NOISE_THRESHOLD_SIGMAS * float(baseline - low), MIN_CONTRAST / 3)
    contrast = remove_ruled_lines(
        remove_ruled_lines(contrast, noise_threshold).T, noise_threshold
    ).T
    checkpoint()
    local_peak = ndimage.maximum_filter(contrast, int(LOCAL_WINDOW_FRACTION * long_side) | 1)
    mask = contrast > np.maximum(LOCAL_THRESHOLD_FRACTION * local_peak, noise_threshold)
    del grey, local_peak  # 4 bytes per pixel each
    checkpoint()
    sheet_border = np.asarray(
        Image.fromarray(~ndimage.binary_erosion(coarse_sheet_mask)).resize(size)
    )
    components = []
    for component, component_mask, box in iterate_components(mask):
        is_dark = contrast[box][component_mask].max() > max(MIN_CONTRAST, 1.5 * noise_threshold)
        is_stroke = component.size >= max(
            MIN_COMPONENT_SIZE, MIN_STROKE_ELONGATION * estimate_stroke_width(component_mask)
        )
        # The sheet's edge follows the border. A digit near the edge only touches it.
        if is_dark and is_stroke and sheet_border[box][component_mask].mean() < 0.25:
            components.append(component)
    display_contrast = np.minimum(contrast * (255 / (3 * MIN_CONTRAST)), 255).astype(np.uint8)
    return Foreground(image, display_contrast, components)
