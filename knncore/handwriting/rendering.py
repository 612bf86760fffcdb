"""Render strokes or pixels with the size, position and stroke width of a dataset's images."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageDraw

from knncore._utils.imports import IMPORT_LOCK
from knncore._utils.types import Array, Images
from knncore.handwriting.work_budget import spend_work
from knncore.preprocessing.images import infer_max_value

WORKING_SIZE = 112  # approximate supersampled size in pixels, for antialiasing
PATH_BLOCK_LENGTH = 2000  # points of a stroke that are drawn between two checkpoints


def estimate_stroke_width(mask: Array) -> float:
    """Return the mean stroke width in `mask` (h, w): twice its area divided by its perimeter."""
    padded = np.pad(mask, 1)
    edge_count = (padded[1:] != padded[:-1]).sum() + (padded[:, 1:] != padded[:, :-1]).sum()
    perimeter = edge_count * math.pi / 4  # pixel edges overestimate a diagonal contour
    return float(2 * mask.sum() / max(perimeter, 1))


@dataclass(frozen=True)
class RenderingStyle:
    """The geometry, value range and polarity of a dataset's images."""

    shape: tuple[int, int]
    box: tuple[float, float]
    """The maximum height and width of a digit."""
    stroke_width: float
    is_centred_by_mass: bool
    """Whether digits are centred by centre of mass, as in MNIST, or by bounding box."""
    max_value: int
    has_dark_foreground: bool = False

    @classmethod
    def from_images(cls, images: Images) -> RenderingStyle:
        """Estimate the style of `images` (n, h, w) from a subsample."""
        max_value = infer_max_value(images)
        sample = images[:: max(len(images) // 400, 1)]
        has_dark_foreground = bool(sample[:, [0, -1]][:, :, [0, -1]].mean() > max_value / 2)
        masks = [mask for mask in (sample > max_value / 2) != has_dark_foreground if mask.any()]
        masks = masks or [np.ones(images.shape[1:], bool)]
        points = [np.argwhere(mask) for mask in masks]
        sizes = np.array([np.ptp(pixels, axis=0) + 1 for pixels in points])
        centroid_spread = np.std([pixels.mean(axis=0) for pixels in points], axis=0).sum()
        box_centre_spread = np.std(
            [(pixels.min(0) + pixels.max(0)) / 2 for pixels in points], axis=0
        ).sum()
        return cls(
            shape=(images.shape[1], images.shape[2]),
            box=(float(np.percentile(sizes[:, 0], 75)), float(np.percentile(sizes[:, 1], 97))),
            stroke_width=min(
                float(np.median([estimate_stroke_width(mask) for mask in masks])), sizes.max() / 5
            ),
            is_centred_by_mass=bool(centroid_spread < box_centre_spread),
            max_value=max_value,
            has_dark_foreground=has_dark_foreground,
        )

    @property
    def zoom(self) -> int:
        """The supersampling factor."""
        return max(WORKING_SIZE // max(self.shape), 1)

    def _compute_scales(self, height: float, width: float, margin: float) -> tuple[float, float]:
        """Return the y and x scales that fit `height` × `width` into `box`, less `margin`."""
        max_height, max_width = (max(side * self.zoom - margin, 1) for side in self.box)
        scale_y = max(max_height, max_width) / max(height, width, 1e-300)
        scale_y = min(scale_y, max_height / max(height, 1e-300))
        return scale_y, min(scale_y, max_width / max(width, 1e-300))

    def draw_strokes(self, strokes: Sequence[Array]) -> Images:
        """Render `strokes`, each (n, 2) of x and y at any scale and offset, as an image (h, w)."""
        spend_work(500)
        points = np.concatenate(strokes)
        origin, (width, height) = points.min(axis=0), np.ptp(points, axis=0)
        stroke_width = max(round(self.stroke_width * self.zoom), 1)
        scale_y, scale_x = self._compute_scales(height, width, stroke_width)
        size = (int(width * scale_x) + stroke_width + 3, int(height * scale_y) + stroke_width + 3)
        canvas = Image.new("L", size)
        draw = ImageDraw.Draw(canvas)
        for stroke in strokes:
            path = (
                np.rint((stroke - origin) * (scale_x, scale_y) + stroke_width / 2 + 1.001)
                .astype(int)
                .tolist()
            )
            for start in range(0, max(len(path) - 1, 1), PATH_BLOCK_LENGTH):
                block = [(x, y) for x, y in path[start : start + PATH_BLOCK_LENGTH + 1]]
                spend_work(20 + 7 * len(block))
                draw.line(block, fill=255, width=stroke_width)
                for point in block:  # round the joints and ends
                    draw.circle(point, (stroke_width - 1) / 2, fill=255)
        return self._centre_and_downsample(np.asarray(canvas) > 0)

    def draw_pixels(self, points: Array) -> Images:
        """Render the foreground `points` (n, 2), in x and y, as an image (h, w).

        Strokes are dilated or eroded to `self.stroke_width`.
        """
        with IMPORT_LOCK:
            from scipy import ndimage

        x, y = (axis - axis.min() for axis in points.T)
        height, width = int(y.max()) + 1, int(x.max()) + 1
        spend_work(1500 + 0.02 * len(points) + 0.01 * height * width)
        mask = np.zeros((height, width), bool)
        mask[y, x] = True
        source_stroke_width, stroke_width = (
            estimate_stroke_width(mask),
            self.stroke_width * self.zoom,
        )
        scale_y, scale_x = self._compute_scales(
            max(len(mask) - source_stroke_width, 1),
            max(mask.shape[1] - source_stroke_width, 1),
            stroke_width,
        )
        scale_y, scale_x = (
            min(scale, 2 * WORKING_SIZE / max(mask.shape)) for scale in (scale_y, scale_x)
        )
        size = (max(round(mask.shape[1] * scale_x), 1), max(round(len(mask) * scale_y), 1))
        scaled = Image.fromarray(mask.astype(np.float32)).resize(size, Image.Resampling.BILINEAR)
        # After downscaling, a thin stroke covers only a fraction of a pixel.
        threshold = 0.5 * min(source_stroke_width * scale_y / 2, 1)
        foreground = np.pad(
            np.asarray(scaled) >= min(threshold, np.asarray(scaled).max()), int(stroke_width) + 2
        )
        dilation_radius = (stroke_width - estimate_stroke_width(foreground)) / 2
        if dilation_radius > 0:
            foreground = ndimage.distance_transform_edt(~foreground) <= dilation_radius + 0.4
        elif dilation_radius < -1:
            depth = np.asarray(ndimage.distance_transform_edt(foreground))
            # Erode thick strokes, but preserve the skeleton of thin ones.
            local_depth = ndimage.maximum_filter(
                depth, size=int(max(stroke_width, 2 * depth.max()))
            )
            foreground = depth > np.clip(local_depth - stroke_width / 2, 0, -dilation_radius)
        return self._centre_and_downsample(foreground)

    def _centre_and_downsample(self, foreground: Array) -> Images:
        """Centre the mask `foreground`, supersampled by `zoom`, and reduce it to `shape`."""
        points = np.argwhere(foreground)
        low, high = points.min(axis=0), points.max(axis=0)
        frame = np.array(self.shape) * self.zoom
        centre = points.mean(axis=0) if self.is_centred_by_mass else (low + high) / 2
        # MNIST's centre of mass is at (14, 14).
        target = frame / 2 + (self.zoom / 2 if self.is_centred_by_mass else 0) - 0.5
        shift = np.rint(target - centre).astype(int)
        is_within_frame = high - low < frame
        shift = np.where(
            is_within_frame, np.minimum(np.maximum(shift, -low), frame - 1 - high), shift
        )
        points += shift
        y, x = points[((points >= 0) & (points < frame)).all(axis=1)].T // self.zoom
        coverage = np.bincount(y * self.shape[1] + x, minlength=math.prod(self.shape))
        image = (
            np.rint(coverage * (self.max_value / self.zoom**2)).astype(np.uint8).reshape(self.shape)
        )
        return np.asarray(self.max_value - image if self.has_dark_foreground else image, np.uint8)
