"""Synthetic handwriting: stroke layouts, and simulated photos of them in poor conditions."""

import io
import itertools
from collections import Counter

import numpy as np
from PIL import Image, ImageDraw, ImageFilter


def scale_strokes(strokes, height, left=0.0, top=0.0):
    """Scale `strokes` to `height`, and move their bounding box to (`left`, `top`)."""
    points = np.concatenate(strokes)
    scale = height / np.ptp(points[:, 1])
    return [(np.asarray(stroke) - points.min(axis=0)) * scale + (left, top) for stroke in strokes]


def arrange_in_lines(lines, rng, *, gaps=(0.12, 0.5), height=100):
    """Lay out `lines` of drawings with random sizes and gaps, and return all their strokes."""
    strokes, top = [], 0.0
    for line in lines:
        left = rng.uniform(0, 0.4) * height
        for drawing in line:
            size = height * rng.uniform(0.85, 1.15)
            strokes += (
                placed_strokes := scale_strokes(
                    drawing, size, left, top + rng.normal(0, 0.05) * height
                )
            )
            left = np.concatenate(placed_strokes)[:, 0].max() + rng.uniform(*gaps) * height
        top += height * rng.uniform(1.4, 1.8)
    return strokes


def encode_image(image, image_format="PNG", **options):
    """Return the Pillow `image` as the bytes of a file in `image_format`."""
    content = io.BytesIO()
    image.save(content, image_format, **options)
    return content.getvalue()


def render_photo(
    strokes,
    rng,
    *,
    size=(900, 700),
    fill=0.5,
    stroke_width=0.05,
    contrast=0.7,
    conditions=(),
    noise_std=4,
):
    """Return a simulated greyscale photo in which `strokes` span the fraction `fill` of `size`.

    `stroke_width` is a fraction of the tallest stroke. `conditions` may contain "ruled", "squared",
    "shadow", "desk" and "board" (light foreground on a dark background).
    """
    width, height = size
    points = np.concatenate(strokes)
    scale = (np.array(size) * fill / np.maximum(np.ptp(points, axis=0), 1)).min()
    extent = np.ptp(points, axis=0) * scale
    corner = (size - extent) * rng.uniform(0.35, 0.65, 2)
    width_pixels = max(
        round(stroke_width * scale * max(np.ptp(np.asarray(stroke)[:, 1]) for stroke in strokes)), 1
    )
    stroke_layer, line_layer, shadow_layer = (Image.new("L", size) for _ in range(3))
    for stroke in strokes:
        path = [
            tuple(point) for point in (np.asarray(stroke) - points.min(axis=0)) * scale + corner
        ]
        ImageDraw.Draw(stroke_layer).line(
            path * (1 + (len(path) == 1)), 255, width_pixels, joint="curve"
        )
    step, tilt = int(height / rng.uniform(6, 16)), rng.uniform(-0.07, 0.07) * width
    for offset in range(-step, max(size) + step, step):
        if "ruled" in conditions or "squared" in conditions:
            ImageDraw.Draw(line_layer).line(
                [(0, offset), (width, offset + tilt)], 255, height // 300 + 1
            )
        if "squared" in conditions:
            ImageDraw.Draw(line_layer).line(
                [(offset, 0), (offset - tilt, height)], 255, height // 300 + 1
            )
    if "shadow" in conditions:
        centre = rng.uniform(0, 1, 2) * size
        ImageDraw.Draw(shadow_layer).line(
            [tuple(centre), (width * rng.random(), height)], 255, width // 5
        )

    def blur_layer(layer, radius):
        return np.asarray(layer.filter(ImageFilter.GaussianBlur(radius))) / 255

    brightness = 1 - np.maximum(
        contrast * blur_layer(stroke_layer, 0.8), 0.4 * contrast * blur_layer(line_layer, 0.8)
    )
    brightness = 1.15 - brightness if "board" in conditions else brightness
    brightness *= (1 - 0.5 * blur_layer(shadow_layer, width / 60)) * np.linspace(215, 170, width)
    if "desk" in conditions:
        sheet = np.zeros(brightness.shape, bool)
        sheet[height // 9 : -height // 12, width // 8 : -width // 10] = True
        brightness = np.where(sheet, brightness, 50)
    brightness += rng.normal(0, noise_std, brightness.shape)
    return Image.fromarray(brightness.clip(0, 255).astype(np.uint8))


def arrange_touching(drawings, height=100):
    """Lay out `drawings` in a row, moving each one left until it touches the previous one."""

    def sample_points(strokes):
        pairs = (pair for stroke in strokes for pair in itertools.pairwise(stroke))
        return np.concatenate([np.linspace(a, b, 8) for a, b in pairs]) @ [1, 1j]

    strokes = scale_strokes(drawings[0], height)
    for drawing in drawings[1:]:
        placed_points, new_points = (
            sample_points(strokes),
            sample_points(scale_strokes(drawing, height)),
        )
        offsets = np.arange(placed_points.real.max() + 3, -height, -1.5)
        left = next(x for x in offsets if np.abs(placed_points[:, None] - new_points - x).min() < 3)
        strokes += scale_strokes(drawing, height, left)
    return strokes


def place_on_desk(sheet, corners, desk_brightness, rng, size=(1600, 1200)):
    """Warp `sheet` onto a desk, with its corners, clockwise from the top left, at `corners`."""
    sheet_corners = [(0, 0), (sheet.width, 0), sheet.size, (0, sheet.height)]
    equations = [
        row
        for (x, y), (u, v) in zip(corners, sheet_corners, strict=True)
        for row in ([x, y, 1, 0, 0, 0, -u * x, -u * y], [0, 0, 0, x, y, 1, -v * x, -v * y])
    ]
    homography = np.linalg.solve(equations, np.ravel(sheet_corners)).tolist()
    desk = Image.fromarray(
        rng.normal(desk_brightness * 0.85, 5, size[::-1]).clip(0, 255).astype(np.uint8)
    )
    # A distractor: a 7 outside the sheet.
    ImageDraw.Draw(desk).line([(60, 60), (160, 70), (90, 230)], 10, 7)
    warped = sheet.convert("LA").transform(
        size, Image.Transform.PERSPECTIVE, homography, Image.Resampling.BILINEAR
    )
    desk.paste(warped.convert("L"), mask=warped.getchannel("A"))
    return desk


def compute_digit_f1(text, expected_digits):
    """Return the F1 score of the digits in `text` against `expected_digits`, as multisets."""
    actual, expected = Counter(filter(str.isdigit, text)), Counter(expected_digits)
    return 2 * (actual & expected).total() / (actual.total() + expected.total())
