"""Detect a sheet of paper in a photo, and correct its perspective.

A sheet is bounded by up to four straight edges. An edge outside the frame is missing. Lines are (a,
b, c), with a·x + b·y + c > 0 on their brighter side.
"""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage

from knncore._utils.progress import checkpoint
from knncore._utils.types import Array, Images

DETECTION_SIDE = 500  # pixels; edges are detected at this size
CLOSING_WINDOW = 7  # pixels at that size; removes writing, ruled lines and cracks
MIN_EDGE_GRADIENT = 0.008  # relative change in brightness per pixel
MIN_ALIGNMENT_COSINE = np.cos(np.radians(20))  # between a gradient and a line's normal
MAX_LINE_COUNT = 10  # candidate lines, which are tried in every combination
MISSING_EDGE_PENALTY = 1.0  # per pixel of a side without an edge; an edge pixel scores 1
MIN_EDGE_SCORE = 0.6  # the total over all sides, in units of the image's longest side
MIN_AREA_FRACTION = 0.06  # of the image
FOCAL_LENGTH = 0.8  # in units of the image's longest side; typical of a phone camera
MAX_DEPTH_RATIO = 4  # of the farthest corner to the nearest
EDGE_INSET = 0.006  # of the longest side; paper edges are never exactly straight


@dataclass(frozen=True)
class Sheet:
    """A detected sheet: the region on the positive side of all `lines` (n, 3)."""

    lines: Array
    corners: Array
    """The polygon (n, 2), in x and y, of the part of the sheet that is inside the image."""


def _detect_edge_lines(gradient: Array, is_edge: Array) -> Array:
    """Return up to `MAX_LINE_COUNT` lines (n, 3) through `is_edge` (h, w), by Hough transform.

    Each edge pixel votes for the lines through it whose normal matches its `gradient` (2, h, w).
    """
    strength = np.hypot(*gradient) * is_edge
    y, x = np.nonzero(is_edge & (strength >= 0.8 * ndimage.maximum_filter(strength, 3)))
    orientations = np.rint(np.degrees(np.arctan2(gradient[1, y, x], gradient[0, y, x]))).astype(int)
    points, diagonal = np.column_stack([x, y]), int(np.hypot(*is_edge.shape)) + 2
    lines: list[Array] = []
    is_unassigned = np.ones(len(points), bool)
    degrees = (orientations[:, None] + np.arange(-4, 5)) % 360
    offsets = x[:, None] * np.cos(np.radians(degrees)) + y[:, None] * np.sin(np.radians(degrees))
    cells = degrees * diagonal + ((offsets + diagonal) / 2).astype(int)
    while len(lines) < MAX_LINE_COUNT and is_unassigned.any():
        checkpoint()
        peak_cell = np.bincount(cells[is_unassigned].ravel()).argmax()
        is_inlier = is_unassigned & (cells == peak_cell).any(axis=1)
        angle = np.radians(peak_cell // diagonal)
        normal = np.array([np.cos(angle), np.sin(angle)])
        if is_inlier.sum() < DETECTION_SIDE / 20:
            break
        for _ in range(3):  # alternately fit the line and collect its inliers
            centre = points[is_inlier].mean(axis=0)
            minor_axis = np.linalg.eigh(np.cov(points[is_inlier].T))[1][:, 0]
            normal = minor_axis * np.sign(minor_axis @ normal)
            is_aligned = (
                np.cos(np.radians(orientations) - np.arctan2(normal[1], normal[0]))
                > MIN_ALIGNMENT_COSINE
            )
            is_inlier |= is_unassigned & is_aligned & (np.abs((points - centre) @ normal) < 2)
        is_unassigned &= ~(is_inlier | is_aligned & (np.abs((points - centre) @ normal) < 5))
        lines.append(np.append(normal, -normal @ centre))
    return np.array(lines).reshape(-1, 3)


def _sample_line(line: Array, gradient: Array, is_edge: Array) -> tuple[Array, Array]:
    """Return the points (n, 3) of `line` in the image, as (x, y, 1), and a mask of edge points."""
    height, width = is_edge.shape
    steps = np.arange(-height - width, height + width)[:, None]
    points = -line[2] * line[:2] + steps * np.array([-line[1], line[0]])
    points = points[((points > 2) & (points < (width - 3, height - 3))).all(axis=1)]
    is_on_edge = np.zeros(len(points), bool)
    for offset in range(-2, 3):
        x, y = np.rint(points + offset * line[:2]).astype(int).T
        is_on_edge |= is_edge[y, x] & (
            line[:2] @ gradient[:, y, x] > MIN_ALIGNMENT_COSINE * np.hypot(*gradient[:, y, x])
        )
    return np.column_stack([points, np.ones(len(points))]), is_on_edge


def _clip_frame(lines: Array, width: float, height: float) -> Array:
    """Clip the `width` × `height` frame to the positive side of `lines`. Return corners (n, 2)."""
    corners = np.array([[0, 0, 1], [width, 0, 1], [width, height, 1], [0, height, 1]], float)
    for line in lines:
        clipped = []
        for corner, next_corner in zip(corners, np.roll(corners, -1, axis=0), strict=True):
            distance, next_distance = corner @ line, next_corner @ line
            clipped += [corner] * bool(distance >= 0)
            if distance * next_distance < 0:
                clipped.append(
                    corner + (next_corner - corner) * distance / (distance - next_distance)
                )
        corners = np.array(clipped).reshape(-1, 3)
    return corners[:, :2]


def _compute_polygon_area(corners: Array) -> float:
    """Return the area of the polygon `corners` (n, 2), by the shoelace formula."""
    x, y = corners.T
    return float(abs(x @ np.roll(y, 1) - y @ np.roll(x, 1)) / 2)


def find_sheet(image: Images) -> Sheet | None:
    """Return the region of `image` (h, w) whose sides have the most edge support, or None."""
    scale = max(image.shape) / DETECTION_SIDE
    if scale < 1 or min(image.shape) < 4 * CLOSING_WINDOW * scale:
        return None
    size = round(image.shape[1] / scale), round(image.shape[0] / scale)
    downscaled = np.asarray(Image.fromarray(image).resize(size, Image.Resampling.BOX))
    # The logarithm makes the edge strength independent of the illumination.
    brightness = np.log(
        ndimage.grey_closing(downscaled, (CLOSING_WINDOW, CLOSING_WINDOW)) + np.float32(20)
    )
    gradient = np.stack(
        [ndimage.gaussian_filter(brightness, 1, order) for order in ((0, 1), (1, 0))]
    )
    strength = np.hypot(*gradient)
    # A shadow's edge is blurred: its gradient is similar to the local mean.
    is_edge = (strength > MIN_EDGE_GRADIENT) & (
        strength > 1.5 * ndimage.uniform_filter(strength, 11)
    )
    lines = _detect_edge_lines(gradient, is_edge)
    line_samples = [_sample_line(line, gradient, is_edge) for line in lines]
    signed_distances = [points @ lines.T for points, _ in line_samples]
    best_lines, best_score = None, MIN_EDGE_SCORE * DETECTION_SIDE
    # A sheet that is darker than its background must have all four edges visible.
    for line_count, sign in ((4, 1), (3, 1), (2, 1), (4, -1)):
        for line_indices in map(list, combinations(range(len(lines)), line_count)):
            checkpoint()
            if (
                np.triu(lines[line_indices, :2] @ lines[line_indices, :2].T, 1)
                > MIN_ALIGNMENT_COSINE
            ).any():
                continue  # two segments of one curved edge
            side_masks = [
                line_samples[index][1][
                    (sign * signed_distances[index][:, line_indices] > -0.01).all(axis=1)
                ]
                for index in line_indices
            ]
            side_scores = [
                is_on_edge.sum() - MISSING_EDGE_PENALTY * (~is_on_edge).sum()
                for is_on_edge in side_masks
            ]
            if sum(side_scores) > best_score and min(side_scores) > DETECTION_SIDE / 20:
                area = _compute_polygon_area(_clip_frame(sign * lines[line_indices], *size))
                if area > MIN_AREA_FRACTION * downscaled.size:
                    best_lines, best_score = sign * lines[line_indices], sum(side_scores)
    if best_lines is None:
        return None
    best_lines[:, 2] = (
        best_lines[:, 2] - EDGE_INSET * DETECTION_SIDE - best_lines[:, :2].sum(axis=1) / 2
    ) * scale
    sheet = Sheet(best_lines, _clip_frame(best_lines, image.shape[1], image.shape[0]))
    if len(sheet.corners) < 3:
        return None
    inverse_depths = _compute_homography(image, sheet)[1][2]
    return sheet if inverse_depths.max() < MAX_DEPTH_RATIO * inverse_depths.min() else None


def _estimate_sheet_axes(normals: Array) -> Array:
    """Return the sheet's x and y axes in camera space, as the columns of an array (3, 2).

    `normals` (n, 3) belong to the planes through the camera and each edge of the sheet.
    """
    pairs = list(combinations(range(len(normals)), 2))
    image_normals = normals[:, :2] / np.linalg.norm(normals[:, :2], axis=1, keepdims=True)
    # Opposite edges.
    a, b = min(pairs, key=lambda pair: image_normals[pair[0]] @ image_normals[pair[1]])
    other_normals = [normal for index, normal in enumerate(normals) if index not in (a, b)]
    if not other_normals:  # two edges underdetermine the pose, so assume a top-down view
        first_axis = np.cross(normals[0], (0, 0, 1))
        second_axis = np.cross(first_axis, (0, 0, 1))
    else:
        first_axis = np.cross(normals[a], normals[b])
        second_axis = np.cross(
            other_normals[0], other_normals[1] if len(other_normals) == 2 else first_axis
        )
    axes = [axis / np.linalg.norm(axis) for axis in (first_axis, second_axis)]
    x_axis, y_axis = sorted(axes, key=lambda axis: -abs(axis[0]) / (abs(axis[1]) + 1e-9))
    return np.column_stack([x_axis, y_axis])


def _compute_homography(image: Images, sheet: Sheet) -> tuple[Array, Array]:
    """Return the homography from `sheet` to `image`, and the corners (3, n) in sheet space."""
    height, width = image.shape
    focal_length = FOCAL_LENGTH * max(height, width)
    camera = np.array([[focal_length, 0, width / 2], [0, focal_length, height / 2], [0, 0, 1]])
    centre = np.append(sheet.corners.mean(axis=0), 1)
    homography = np.column_stack([camera @ _estimate_sheet_axes(sheet.lines @ camera), centre])
    jacobian = homography[:2, :2] - np.outer(centre[:2], homography[2, :2])  # at the sheet's centre
    # Preserves the directions of x and y.
    homography[:, :2] *= np.where(jacobian.diagonal() < 0, -1, 1)
    if np.linalg.det(homography) < 0:  # prevents a reflection
        homography[:, 1] *= -1
    sheet_corners = (
        np.linalg.pinv(homography) @ np.column_stack([sheet.corners, np.ones(len(sheet.corners))]).T
    )
    return homography, sheet_corners


def rectify_sheet(image: Images, sheet: Sheet, max_side: int) -> Images:
    """Warp `sheet` in `image` to a top-down view of at most `max_side` pixels, black outside it."""
    checkpoint()
    homography, sheet_corners = _compute_homography(image, sheet)
    corners = (sheet_corners[:2] / sheet_corners[2]).T
    origin, extent = corners.min(axis=0), np.ptp(corners, axis=0)
    pixel_size = extent.max() / min(max_side, 1.5 * max(image.shape))
    output_to_image = homography @ np.array(
        [[pixel_size, 0, origin[0]], [0, pixel_size, origin[1]], [0, 0, 1]]
    )
    size = max(int(extent[0] / pixel_size), 1), max(int(extent[1] / pixel_size), 1)
    warped = Image.fromarray(image).transform(
        size,
        Image.Transform.PERSPECTIVE,
        (output_to_image / output_to_image[2, 2]).ravel()[:8].tolist(),
        Image.Resampling.BILINEAR,
    )
    sheet_mask = Image.new("L", size)
    ImageDraw.Draw(sheet_mask).polygon(((corners - origin) / pixel_size).ravel().tolist(), 255)
    return np.asarray(np.minimum(np.asarray(warped), np.asarray(sheet_mask)))


def highlight_sheet(image: Images, sheet: Sheet) -> Images:
    """Return `image` with the region outside `sheet` darkened."""
    sheet_mask = Image.new("1", (image.shape[1], image.shape[0]))
    ImageDraw.Draw(sheet_mask).polygon(sheet.corners.ravel().tolist(), 1)
    return np.asarray(np.where(np.asarray(sheet_mask), image, image // 3))
