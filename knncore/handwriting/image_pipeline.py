"""Recognise the digits in an image: rectify the sheet, binarise, correct the rotation, classify."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
from PIL import Image

from knncore._utils.progress import checkpoint
from knncore._utils.types import Images
from knncore.errors import InputError
from knncore.handwriting import binarisation, page_binarisation, rectification, segmentation
from knncore.handwriting.binarisation import Foreground
from knncore.handwriting.connected_components import ConnectedComponent, merge_components
from knncore.handwriting.inputs import MIN_IMAGE_SIDE, InputImage
from knncore.handwriting.recognition import DigitLines, RecognisedDigit, Recogniser
from knncore.handwriting.work_budget import limit_work
from knncore.io.readers.user_samples import UserSample
from knncore.preprocessing.images import rotate_images

MIN_CLOSE_UP_HEIGHT_FRACTION = 1 / 14  # digit height, as a fraction of the longest side
MAX_PROBE_COMPONENTS = 40  # components that are scored to select a rotation or to reject a sheet
MIN_COMPONENTS_TO_ROTATE = 3  # applies to an image without a sheet
ROTATION_PENALTY = 0.12  # score gain that a rotation needs, for a single component
MIN_READABLE_DIGITS = 3  # readable digits that confirm a sheet, whatever else is on it
MAX_INVERTED_COMPONENTS = 60
MAX_DIGIT_FRAGMENTS = 5  # for a digit that is not clearly readable
MIN_DIGIT_SIZE = 12  # pixels
BORDER_MARGIN_FRACTION = 1 / 40  # of the longest side
MIN_STRAIGHT_HEIGHT_FRACTION = 1 / 60  # of the longest side; a shorter line is not writing
STEP_IMAGE_SIDE = 640  # pixels; the maximum side of `RecognisedImage.step_images`

type RecogniseComponents = Callable[[list[ConnectedComponent]], DigitLines]


@dataclass(frozen=True)
class ImageCorrections:
    """The user's overrides for when sheet detection or rotation detection fails."""

    rotation_degrees: int | None = None
    """The clockwise rotation, or None to detect it."""
    crop: tuple[int, int, int, int] = (0, 0, 100, 100)
    """The left, top, right and bottom of the region to keep, in percent."""


@dataclass(frozen=True)
class RecognisedImage:
    """The digits in an image, and an illustration of each processing step."""

    lines: DigitLines
    image: Images
    """The processed image to which the digits' bounding boxes refer."""
    step_images: dict[str, Images]


NO_CORRECTIONS = ImageCorrections()


def _downscale_image(image: Images, max_side: int) -> Images:
    """Return `image` (h, w), downscaled if a side exceeds `max_side`."""
    pil_image = Image.fromarray(image)
    pil_image.thumbnail((max_side, max_side), Image.Resampling.BOX, reducing_gap=None)
    return np.asarray(pil_image)


def _rotate_image(image: Images, degrees: int, fill: int = 0) -> Images:
    """Rotate `image` clockwise by `degrees`, padding the expanded canvas with `fill`."""
    pil_image = Image.fromarray(image)
    return np.asarray(pil_image.rotate(-degrees, Image.Resampling.BILINEAR, True, fillcolor=fill))


def _crop_image(image: InputImage, corrections: ImageCorrections) -> Images:
    """Return the region `corrections.crop` of `image`. Raise `InputError` if it is too small."""
    height, width = image.grey.shape
    sides = (width, height, width, height)
    left, top, right, bottom = (
        percent * side // 100 for percent, side in zip(corrections.crop, sides, strict=True)
    )
    if min(right - left, bottom - top) < MIN_IMAGE_SIDE:
        raise InputError(
            f"crop={corrections.crop} leaves a side shorter than {MIN_IMAGE_SIDE} pixels. Select "
            "a larger region."
        )
    return image.grey[top:bottom, left:right]


def _estimate_rotation(
    recogniser: Recogniser, components: list[ConnectedComponent], step_degrees: int
) -> int:
    """Return the clockwise rotation that minimises the outlier scores of `components`.

    The candidates are the multiples of `step_degrees`.
    """
    curved_components = sorted(
        (component for component in components if component.is_curved),
        key=lambda component: -component.size,
    )
    if not curved_components:
        return 0
    images = np.stack(
        [
            component.render_image(recogniser.style)
            for component in curved_components[:MAX_PROBE_COMPONENTS]
        ]
    )
    rotations = np.arange(0, 360, step_degrees)
    scores = recogniser.compute_outlier_scores(
        np.concatenate([rotate_images(images, -float(rotation)) for rotation in rotations])
    )
    mean_scores = (
        np.minimum(scores, segmentation.MAX_OUTLIER_SCORE).reshape(len(rotations), -1).mean(axis=1)
    )
    return int(
        rotations[
            np.argmin(mean_scores + (rotations > 0) * ROTATION_PENALTY / np.sqrt(len(images)))
        ]
    )


def _compute_mean_score(lines: DigitLines) -> float:
    """Return the mean outlier score of `lines`, weighted by squared size, or inf if empty."""
    digits = list(chain(*lines))
    weights = [digit.component.size**2 + 1 for digit in digits]
    return (
        float(np.average([digit.outlier_score for digit in digits], weights=weights))
        if digits
        else np.inf
    )


def _binarise_close_up(recognise_components: RecogniseComponents, grey: Images) -> Foreground:
    """Return the foreground of `grey` in the likelier polarity, unless only the other is readable.

    The other polarity covers cases such as chalk on a blackboard.
    """
    candidates = binarisation.iterate_foreground_candidates(
        _downscale_image(grey, binarisation.MAX_IMAGE_SIDE)
    )
    foreground = next(candidates)
    if len(foreground.components) > MAX_INVERTED_COMPONENTS or np.ptp(foreground.image) <= 100:
        return foreground
    if _compute_mean_score(recognise_components(foreground.components)) > 1:
        inverted = next(candidates)
        if (
            len(inverted.components) <= MAX_INVERTED_COMPONENTS
            and _compute_mean_score(recognise_components(inverted.components)) < 0.8
        ):
            return inverted
    return foreground


def _find_foreground(
    recognise_components: RecogniseComponents, grey: Images, *, is_sheet: bool
) -> Foreground:
    """Binarise `grey` as a page if `is_sheet` or its digits are small, and else as a close-up."""
    checkpoint()
    if is_sheet:
        return page_binarisation.find_page_foreground(grey)
    foreground = _binarise_close_up(recognise_components, grey)
    is_page = foreground.components and segmentation.estimate_text_height(
        foreground.components
    ) < MIN_CLOSE_UP_HEIGHT_FRACTION * max(foreground.image.shape)
    has_more_detail = (
        max(grey.shape) > 1.5 * binarisation.MAX_IMAGE_SIDE
        and np.median(grey) > binarisation.MAX_DARK_BACKGROUND
    )
    return (
        page_binarisation.find_page_foreground(grey) if is_page and has_more_detail else foreground
    )


def _is_plausible_digit(digit: RecognisedDigit, image: Images) -> bool:
    """Return whether `digit` may be handwriting, given its size and position in `image`.

    A ruled line is straight and spans the image, a crease has many fragments, and clutter is small
    and touches the border.
    """
    component, (height, width) = digit.component, image.shape
    long_side = max(height, width)
    border_count = int(
        (
            np.abs(component.bounding_box - (0, 0, width, height))
            < BORDER_MARGIN_FRACTION * long_side + 2
        ).sum()
    )
    is_fragmented = (
        len(component.parts) > MAX_DIGIT_FRAGMENTS
        and digit.outlier_score > segmentation.MAX_READABLE_SCORE
    )
    if (
        is_fragmented
        or component.size < MIN_DIGIT_SIZE
        or (border_count and component.size < MIN_CLOSE_UP_HEIGHT_FRACTION * long_side)
    ):
        return False
    return component.is_curved or (
        border_count < 2
        and component.height > max(component.width, MIN_STRAIGHT_HEIGHT_FRACTION * long_side)
    )


def _has_handwriting(lines: DigitLines, image: Images) -> bool:
    """Return whether `lines` has a plausible digit that is large in `image` or is no outlier."""
    digits = [digit for digit in chain(*lines) if _is_plausible_digit(digit, image)]
    has_large_digit = any(
        digit.component.is_curved and digit.component.size > max(image.shape) / 4
        for digit in digits
    )
    return has_large_digit or any(not digit.is_outlier for digit in digits)


def _is_readable(lines: DigitLines) -> bool:
    """Return whether `lines` has a low mean outlier score and at least one curved digit."""
    return _compute_mean_score(lines) < segmentation.MAX_READABLE_SCORE and any(
        digit.component.is_curved for digit in chain(*lines)
    )


def _find_upright_foreground(
    recogniser: Recogniser,
    recognise_components: RecogniseComponents,
    grey: Images,
    *,
    is_sheet: bool,
    allow_rotation: bool,
) -> tuple[Foreground, int]:
    """Return the foreground of `grey`, and the clockwise rotation in degrees applied to it.

    The rotation is 0 unless `allow_rotation`. It is a multiple of 90 if `is_sheet`, else of 30.
    """
    foreground = _find_foreground(recognise_components, grey, is_sheet=is_sheet)
    if not allow_rotation or not (
        is_sheet or len(foreground.components) >= MIN_COMPONENTS_TO_ROTATE
    ):
        return foreground, 0
    rotation = _estimate_rotation(recogniser, foreground.components, 90 if is_sheet else 30)
    if rotation == 0:
        return foreground, 0
    rotated_image = _rotate_image(grey, rotation, 0 if is_sheet else int(np.median(grey)))
    rotated_foreground = _find_foreground(recognise_components, rotated_image, is_sheet=is_sheet)
    if is_sheet:
        return rotated_foreground, rotation
    # Fragments of one digit can suggest a false rotation, so the full result must improve too.
    score_gain = _compute_mean_score(
        recognise_components(foreground.components)
    ) - _compute_mean_score(recognise_components(rotated_foreground.components))
    return (rotated_foreground, rotation) if score_gain > ROTATION_PENALTY else (foreground, 0)


def _run_pipeline(
    recogniser: Recogniser,
    image: InputImage,
    user_samples: Sequence[UserSample],
    corrections: ImageCorrections,
    joins: Sequence[int],
) -> RecognisedImage:
    """Recognise `image` within its rectified sheet, or entirely if that is more readable."""
    grey = _rotate_image(_crop_image(image, corrections), corrections.rotation_degrees or 0)
    cached_lines: dict[tuple[ConnectedComponent, ...], DigitLines] = {}

    def recognise_components(components: list[ConnectedComponent]) -> DigitLines:
        """Recognise `components`, cached: polarity, rotation and the result all need them."""
        if (key := tuple(components)) not in cached_lines:
            cached_lines[key] = recogniser.recognise_components(components)
        return cached_lines[key]

    def recognise_region(region: Images, steps: dict[str, Images]) -> RecognisedImage:
        """Recognise `region`.

        `steps` holds the rectification images, and is empty without a sheet.
        """
        allow_rotation = corrections.rotation_degrees is None and not image.is_one_digit
        foreground, rotation = _find_upright_foreground(
            recogniser,
            recognise_components,
            region,
            is_sheet=bool(steps),
            allow_rotation=allow_rotation,
        )
        steps = {
            "In grey": grey,
            **steps,
            **({"Turned upright": foreground.image} if rotation else {}),
        }
        steps |= {
            "Paper, shadows and lines taken away": foreground.contrast,
            "The ink that is kept": foreground.mask,
        }
        components = (
            [merge_components(foreground.components)]
            if image.is_one_digit and foreground.components
            else foreground.components
        )
        step_images = {
            name: _downscale_image(step_image, STEP_IMAGE_SIDE)
            for name, step_image in steps.items()
        }
        lines = (
            recogniser.recognise_components(components, user_samples, joins)
            if user_samples or joins
            else recognise_components(components)
        )
        return RecognisedImage(lines, foreground.image, step_images)

    sheet = rectification.find_sheet(grey)
    if sheet is None:
        return recognise_region(grey, {})
    rectified = rectification.rectify_sheet(grey, sheet, page_binarisation.MAX_PAGE_SIDE)
    sheet_result = recognise_region(
        rectified,
        {"The sheet": rectification.highlight_sheet(grey, sheet), "Straightened": rectified},
    )
    digits = list(chain(*sheet_result.lines))
    readable_count = sum(_is_readable([[digit]]) for digit in digits)
    if (
        _is_readable(sheet_result.lines)
        or readable_count >= MIN_READABLE_DIGITS
        or len(digits) > MAX_PROBE_COMPONENTS
    ):
        return sheet_result
    # A digit that fills the image can be mistaken for a sheet's edges or for ruled lines.
    components = _binarise_close_up(recognise_components, grey).components
    if (
        len(components) <= MAX_PROBE_COMPONENTS
        and _is_readable(lines := recognise_components(components))
        and _compute_mean_score(lines) < _compute_mean_score(sheet_result.lines)
    ):
        return recognise_region(grey, {})
    return sheet_result


@limit_work()
def recognise_image(
    recogniser: Recogniser,
    image: InputImage,
    user_samples: Sequence[UserSample] = (),
    corrections: ImageCorrections = NO_CORRECTIONS,
    joins: Sequence[int] = (),
) -> RecognisedImage:
    """Recognise the lines of digits in `image`, after applying `corrections`.

    `user_samples` and `joins` are passed to `Recogniser.recognise_components`. Raise `InputError`
    if the image is blank or exceeds the work limit.
    """
    try:
        result = _run_pipeline(recogniser, image, user_samples, corrections, joins)
    except InputError as error:
        raise InputError(f"{image.name}: {error}") from None
    if not _has_handwriting(result.lines, result.image):
        raise InputError(
            f"{image.name} looks blank: no writing was found. Use a darker pen, or move closer."
        )
    return result
