"""Components: groups of strokes or foreground pixels that may form a digit or part of one."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from knncore._utils.types import Array, Images
from knncore.handwriting.rendering import RenderingStyle
from knncore.handwriting.work_budget import spend_work

SAMPLE_POINT_COUNT = 120  # points that represent a component in gap and curvature measurements
MIN_STROKE_SIZE = 6  # pixels; a shorter stroke is a dot
MIN_CURVED_AXIS_RATIO = 0.28  # of the minor to the major principal axis
GAP_BLOCK_SIZE = 2**18  # pairwise distances that are held in memory at once


@dataclass(frozen=True, eq=False)
class ConnectedComponent:
    """One or more pen strokes if `is_strokes`, and otherwise one or more pixel regions."""

    parts: tuple[Array, ...]
    """Arrays (n, 2) of x and y, each a stroke's path or a region's pixels."""
    is_strokes: bool
    precomputed_box: Array | None = None

    @property
    def points(self) -> Array:
        """All points (n, 2). Not cached: merge candidates share `parts`, and must not copy them."""
        return self.parts[0] if len(self.parts) == 1 else np.concatenate(self.parts)

    @cached_property
    def bounding_box(self) -> Array:
        """The array (left, top, right, bottom)."""
        if self.precomputed_box is not None:
            return self.precomputed_box
        x, y = self.points.T
        spend_work(15 + 0.005 * len(x))
        return np.array([x.min(), y.min(), x.max(), y.max()], float)

    @property
    def width(self) -> float:
        return float(self.bounding_box[2] - self.bounding_box[0])

    @property
    def height(self) -> float:
        return float(self.bounding_box[3] - self.bounding_box[1])

    @property
    def size(self) -> float:
        """The longer side of the bounding box."""
        return max(self.width, self.height)

    @cached_property
    def _sample_points(self) -> Array:
        """A subsample of the points, as complex numbers x + iy."""
        point_count = max(SAMPLE_POINT_COUNT // len(self.parts), 24)
        points = self.points
        if self.is_strokes:
            spend_work(50 * len(self.parts) + 0.06 * len(points))
            points = np.concatenate([_resample_path(path, point_count) for path in self.parts])
        else:
            spend_work(20 + 0.002 * len(points))
            points = points[:: len(points) // (3 * SAMPLE_POINT_COUNT) + 1]
        return np.asarray(points @ [1, 1j])

    @cached_property
    def is_curved(self) -> bool:
        """Whether the points deviate from a straight line, by the ratio of their principal axes."""
        spend_work(100)
        points = np.stack([self._sample_points.real, self._sample_points.imag])
        minor_variance, major_variance = np.linalg.eigvalsh(np.cov(points, bias=True))
        return bool(minor_variance > MIN_CURVED_AXIS_RATIO**2 * major_variance)

    def compute_gap(self, other: ConnectedComponent) -> float:
        """Return the minimum distance between the sample points of this component and `other`."""
        gap, block_length = np.inf, GAP_BLOCK_SIZE // len(other._sample_points) + 1
        for start in range(0, len(self._sample_points), block_length):
            block = self._sample_points[start : start + block_length]
            spend_work(0.005 * len(block) * len(other._sample_points))
            gap = min(gap, float(np.abs(block[:, None] - other._sample_points).min()))
        return gap

    def render_image(self, style: RenderingStyle) -> Images:
        """Render this component as one dataset image (h, w) in `style`."""
        return style.draw_strokes(self.parts) if self.is_strokes else style.draw_pixels(self.points)


def merge_components(components: Sequence[ConnectedComponent]) -> ConnectedComponent:
    """Return one component that shares the parts of all `components`."""
    parts = tuple(part for component in components for part in component.parts)
    spend_work(20 + 0.1 * len(parts))
    boxes = np.array([component.bounding_box for component in components])
    box = np.concatenate([boxes[:, :2].min(axis=0), boxes[:, 2:].max(axis=0)])
    return ConnectedComponent(parts, components[0].is_strokes, box)


def _resample_path(path: Array, point_count: int) -> Array:
    """Return `point_count` points at equal arc-length intervals along `path` (n, 2)."""
    arc_lengths = np.concatenate([[0], np.hypot(*np.diff(path, axis=0).T).cumsum()])
    positions = np.linspace(0, arc_lengths[-1], point_count)
    return np.column_stack([np.interp(positions, arc_lengths, axis) for axis in path.T])


def create_stroke_components(strokes: Sequence[Array]) -> list[ConnectedComponent]:
    """Return one component for each of `strokes` (n, 2), or no components if all are dots."""
    components = [
        ConnectedComponent((np.asarray(stroke, float),), True) for stroke in strokes if len(stroke)
    ]
    if not components:
        return []
    # Coordinates may have any unit, so `MIN_STROKE_SIZE` applies only if they look like pixels.
    points, size = (
        merge_components(components).points,
        max(component.size for component in components),
    )
    is_pixel_unit = (points == np.rint(points)).all() or size < 0.01 * np.abs(points).max()
    return [] if size == 0 or (size < MIN_STROKE_SIZE and is_pixel_unit) else components
