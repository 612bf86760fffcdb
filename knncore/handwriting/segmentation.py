"""Group components into digits, and digits into lines.

Bounding boxes propose the groups, and the outlier score decides between them. That score is the
normalised distance to the reference set: about 0.6 for a typical digit, and above 1 for a scribble.
The constants were tuned by inspecting errors on pen strokes and on photos.
"""

from collections.abc import Callable
from itertools import compress

import numpy as np

from knncore.errors import InputError
from knncore.handwriting import seams
from knncore.handwriting.connected_components import ConnectedComponent, merge_components
from knncore.handwriting.work_budget import spend_work

type OutlierScore = Callable[[ConnectedComponent], float]
MAX_COMPONENTS = 900
EPSILON = 1e-300  # prevents division by a zero height

# Outlier scores
MIN_OUTLIER_SCORE = 0.35  # lower scores are clamped to this
TYPICAL_SCORE = 0.6
MAX_CONFIDENT_SCORE = 0.8
MAX_READABLE_SCORE = 0.9
MAX_OUTLIER_SCORE = 1.2  # higher scores are clamped to this

# Sizes, as fractions of the text height.
NOISE_SIZE_FRACTION = 0.05  # a smaller component is noise
SMALL_DIGIT_FRACTION = 0.3  # a shorter component is kept only if it is readable

# Affinity of two components. Gaps are fractions of their size.
MAX_GAP = 0.45  # the widest gap within a digit
MAX_TOUCHING_GAP = 0.12
SHORTNESS_CURVE = ([0.3, 0.62, 0.85], [1, 0.3, 0])  # maps relative height to shortness
SHORTNESS_WEIGHT, TOUCHING_WEIGHT, OVERLAP_WEIGHT = 0.75, 0.38, 0.22
GAP_PENALTY, WIDTH_PENALTY, MERGE_PENALTY = 1.3, 0.5, 0.14
MAX_DIGIT_ASPECT_RATIO = 1.15  # width over height; the excess is penalised
DECISIVE_AFFINITY = 0.55  # above this magnitude, the outlier score is not computed

# Splitting of touching digits.
MIN_SPLIT_ASPECT_RATIO = 0.7  # width over height
MIN_SPLIT_HEIGHT_FRACTION = 0.7  # of the unsplit component's height
MIN_SPLIT_GAIN = 0.1  # the improvement in outlier score that a split needs
MIN_LINE_OVERLAP = 0.25  # vertical overlap with the previous digit, as a fraction of height


def estimate_text_height(components: list[ConnectedComponent]) -> float:
    """Return the median height of `components`, weighted by squared height.

    The weights suppress noise, horizontal bars and underlines.
    """
    heights = np.sort(
        [
            max(component.height, min(component.width, 4 * component.height) / 3)
            for component in components
        ]
    )
    cumulative_weights = np.cumsum(heights**2)
    return float(heights[np.searchsorted(cumulative_weights, cumulative_weights[-1] / 2)]) or max(
        component.size for component in components
    )


def _compute_affinity(
    first: ConnectedComponent,
    second: ConnectedComponent,
    text_height: float,
    compute_score: OutlierScore,
) -> tuple[float, ConnectedComponent]:
    """Return the affinity of `first` and `second`, and their union. Above 0, they are one digit."""
    spend_work(60)
    merged = merge_components([first, second])
    shorter, taller = sorted((first, second), key=lambda component: component.height)
    scale = max(merged.height, 0.6 * merged.width, EPSILON)
    # The overlap of the two boxes in x and y, negative if they are disjoint.
    box_overlap = np.minimum(first.bounding_box[2:], second.bounding_box[2:]) - np.maximum(
        first.bounding_box[:2], second.bounding_box[:2]
    )
    is_stacked = box_overlap[1] < 0.3 * shorter.height
    gap = first.compute_gap(second) / max(scale, min(text_height, 2 * scale))
    if gap > MAX_GAP:
        return -1, merged
    is_side_by_side = (
        box_overlap[0] <= 0 and not is_stacked and (gap > MAX_TOUCHING_GAP or taller.is_curved)
    )
    if (
        is_side_by_side
        and _is_standalone_digit(shorter, compute_score)
        and max(compute_score(shorter), compute_score(taller)) < MAX_CONFIDENT_SCORE
    ):
        return -1, merged  # both are digits, regardless of their relative size
    x_overlap = box_overlap[0] / max(min(first.width, second.width), scale / 4)
    # Two stacked digits each have half the merged height, but neither is a fragment.
    reference_height = (
        max(taller.height, min(text_height, scale))
        if is_stacked
        else max(scale, min(text_height, 2 * scale))
    )
    shortness = float(np.interp(shorter.height / max(reference_height, EPSILON), *SHORTNESS_CURVE))
    excess_width = max(
        merged.width / max(merged.height, 0.8 * text_height, EPSILON) - MAX_DIGIT_ASPECT_RATIO, 0
    )

    geometric_affinity = SHORTNESS_WEIGHT * shortness
    geometric_affinity += TOUCHING_WEIGHT * max(1 - gap / MAX_TOUCHING_GAP, 0)
    geometric_affinity += 0 if is_stacked else OVERLAP_WEIGHT * float(np.clip(x_overlap, -0.5, 1))
    geometric_affinity -= GAP_PENALTY * gap + WIDTH_PENALTY * excess_width + MERGE_PENALTY
    if abs(geometric_affinity) > DECISIVE_AFFINITY:
        return geometric_affinity, merged
    separate_score = max(
        compute_score(taller), compute_score(shorter) if shortness < 0.5 else 0, TYPICAL_SCORE
    )
    return geometric_affinity + min(separate_score, MAX_OUTLIER_SCORE) - max(
        compute_score(merged), MIN_OUTLIER_SCORE
    ), merged


def _is_standalone_digit(component: ConnectedComponent, compute_score: OutlierScore) -> bool:
    """Return whether `component` is a complete, readable digit.

    It must be curved: a straight line matches a 1, but may be a scratch or part of another digit.
    """
    return (
        component.is_curved
        and component.width < 1.5 * component.height
        and compute_score(component) < MAX_READABLE_SCORE
    )


def _merge_greedily(
    components: list[ConnectedComponent], text_height: float, compute_score: OutlierScore
) -> list[ConnectedComponent]:
    """Merge the pair of `components` with the highest affinity until none is positive."""
    pairs: dict[
        tuple[ConnectedComponent, ConnectedComponent], tuple[float, ConnectedComponent]
    ] = {}
    active: list[ConnectedComponent] = []

    def add_component(component: ConnectedComponent) -> None:
        """Add `component` to `active`, and record its positive affinities in `pairs`."""
        spend_work(40 + 0.5 * len(active))
        boxes = np.array([other.bounding_box for other in active]).reshape(-1, 4)
        distances = np.maximum(
            component.bounding_box[:2] - boxes[:, 2:], boxes[:, :2] - component.bounding_box[2:]
        ).max(axis=1)
        sizes = np.maximum((boxes[:, 2:] - boxes[:, :2]).max(axis=1), component.size)
        for other in compress(active, (distances <= MAX_GAP * sizes).tolist()):
            affinity, merged = _compute_affinity(component, other, text_height, compute_score)
            if affinity > 0:
                pairs[component, other] = affinity, merged
        active.append(component)

    for component in components:
        add_component(component)
    while pairs:
        spend_work(len(pairs))
        pair = max(pairs, key=lambda candidate: pairs[candidate][0])
        merged = pairs[pair][1]
        pairs = {
            candidate: value for candidate, value in pairs.items() if not set(candidate) & set(pair)
        }
        active = [component for component in active if component not in pair]
        add_component(merged)
    return active


def _split_touching_digits(
    component: ConnectedComponent, compute_score: OutlierScore, max_digits: int = 5
) -> list[ConnectedComponent]:
    """Split `component` into up to `max_digits` digits if they score better than it does."""

    def compute_cost(segment: ConnectedComponent) -> float:
        """Return the outlier score of `segment`, penalised if it is wide or straight.

        A wide component is rarely one digit, and any straight fragment matches a 1.
        """
        width_penalty = WIDTH_PENALTY * max(segment.width / max(segment.height, EPSILON) - 0.9, 0)
        return (
            max(compute_score(segment), TYPICAL_SCORE - MIN_SPLIT_GAIN * segment.is_curved)
            + width_penalty
        )

    is_wide = (
        MIN_SPLIT_ASPECT_RATIO * component.height < component.width < max_digits * component.height
    )
    if (
        component.is_strokes
        or max_digits < 2
        or not is_wide
        or compute_cost(component) < MAX_CONFIDENT_SCORE
    ):
        return [component]
    cuts = (
        pair
        for pair in seams.iterate_cuts(component)
        if min(half.height for half in pair) > MIN_SPLIT_HEIGHT_FRACTION * component.height
    )
    best_cut = min(
        cuts,
        key=lambda pair: compute_cost(pair[0]) + min(compute_cost(pair[1]), MAX_OUTLIER_SCORE),
        default=None,
    )
    if best_cut is None:
        return [component]
    first, remainder = best_cut
    segments = [first, *_split_touching_digits(remainder, compute_score, max_digits - 1)]
    costs = [compute_cost(segment) for segment in segments]
    is_better = (np.mean(costs) + max(costs)) / 2 < compute_cost(component) - MIN_SPLIT_GAIN
    are_digits = min(costs) < 1 and max(costs) < MAX_OUTLIER_SCORE
    return segments if is_better and are_digits else [component]


def _group_into_lines(digits: list[ConnectedComponent]) -> list[list[ConnectedComponent]]:
    """Group `digits` into lines, ordered from the top.

    From left to right, each digit joins the line whose last digit overlaps it most vertically.
    """
    lines: list[list[ConnectedComponent]] = []
    for digit in sorted(
        digits, key=lambda component: component.bounding_box[0] + component.bounding_box[2]
    ):
        spend_work(3 * len(lines))
        overlaps = [
            (
                min(digit.bounding_box[3], line[-1].bounding_box[3])
                - max(digit.bounding_box[1], line[-1].bounding_box[1])
            )
            / max(min(digit.height, line[-1].height), EPSILON)
            for line in lines
        ]
        if overlaps and max(overlaps) > MIN_LINE_OVERLAP:
            lines[int(np.argmax(overlaps))].append(digit)
        else:
            lines.append([digit])
    return sorted(
        lines, key=lambda line: np.mean([component.bounding_box[1::2] for component in line])
    )


def segment_digits(
    components: list[ConnectedComponent], compute_score: OutlierScore
) -> list[list[ConnectedComponent]]:
    """Group `components` into lines from the top, each with its digits from the left.

    `compute_score` returns a component's outlier score. Noise and underlines are discarded.
    """
    if not components:
        return []
    text_height = estimate_text_height(components)
    components = [
        component
        for component in components
        if component.size >= NOISE_SIZE_FRACTION * text_height * (1 + component.is_strokes)
    ]
    if len(components) > MAX_COMPONENTS:
        raise InputError(
            f"Found {len(components):,} connected components, but the limit is {MAX_COMPONENTS}. "
            "Crop the image to the digits."
        )
    # Two or three stacked components are more often an 8 or a 5 than a column of digits.
    digits = _merge_greedily(
        components,
        merge_components(components).height if len(components) <= 3 else text_height,
        compute_score,
    )
    text_height = estimate_text_height(digits)
    digits = [
        component
        for component in digits
        if component.height >= SMALL_DIGIT_FRACTION * text_height
        or _is_standalone_digit(component, compute_score)
    ] or digits
    return _group_into_lines(
        [
            digit
            for component in digits
            for digit in _split_touching_digits(component, compute_score)
        ]
    )


def join_adjacent_digits(
    lines: list[list[ConnectedComponent]], should_join: Callable[[int, ConnectedComponent], bool]
) -> list[list[ConnectedComponent]]:
    """Merge a digit of `lines` with the next if `should_join(digit_index, merged)` is true."""
    joined_lines: list[list[ConnectedComponent]] = []
    digit_index = -1
    for line in lines:
        joined_lines.append([])
        for component in line:
            previous_line = next(
                (joined_line for joined_line in joined_lines[::-1] if joined_line), None
            )
            if previous_line and should_join(
                digit_index, merged := merge_components([previous_line[-1], component])
            ):
                previous_line[-1] = merged
            else:
                joined_lines[-1].append(component)
            digit_index += 1
    return [line for line in joined_lines if line]
