"""Stroke templates for regional digit variants that MNIST's American writers rarely use.

A template lists "x,y" control points on a grid about 60 wide and 100 high, with y pointing down.
";" separates strokes. A spline passes through the points, with a corner at each one marked "!".
"""

from functools import cache
from itertools import pairwise

import numpy as np

from knncore._utils.types import Array
from knncore.datasets.dataset import Split
from knncore.datasets.sources import APP_ROOT
from knncore.handwriting.rendering import RenderingStyle

STROKE_TEMPLATES: dict[int, dict[str, str]] = {
    0: {
        "oval": "32,0 8,18 0,55 14,92 34,100 56,78 60,38 48,6 28,2",
        "overshot": "40,4 12,16 0,58 16,96 44,94 62,56 54,16 30,0 8,14",
        "tucked": "30,8 6,30 2,70 26,100 56,82 62,36 42,2 22,8 24,30",
        "open": "20,4 2,40 6,84 30,100 58,76 60,30 40,4",
    },
    1: {
        "flagged": "0,32 28,0! 28,100",
        "long-flagged": "0,62 24,32 42,0! 42,50 44,100",
        "serifed": "6,26 30,0! 30,100; 2,100 58,100",
        "long-serifed": "0,44 20,24 34,0! 32,100; 6,100 60,98",
        "serifed in one stroke": "4,30 32,0! 30,96! 2,100! 62,96",
        "swept": "0,58 22,44 38,20 44,0! 40,50 42,100",
        "leaning": "0,56 34,24 68,0! 48,50 28,100",
        "round-peaked": "0,52 24,20 44,0 52,12 42,54 28,100",
        "hook-flagged": "0,28 8,36 30,24 52,0! 44,50 36,100",
        "tent": "0,78 20,40 34,0! 42,50 52,100",
        "shallow-flagged": "0,48 34,26 66,0! 58,50 50,100",
        "full-flagged": "0,88 26,50 52,0! 54,50 56,100",
        "sagging-flagged": "0,50 22,48 46,28 60,0! 52,52 46,100",
        "tailed": "4,38 22,20 34,0! 34,50 28,86 8,100",
        "footed": "30,0 30,100; 6,100 56,100",
        "small-serifed": "16,16 30,0! 30,100; 14,100 46,100",
        "wide-serifed": "12,34 42,0! 40,98; 0,100 40,97 84,98",
    },
    2: {
        "flat-footed": "4,24 16,4 38,2 52,22 38,56 0,100! 64,98",
        "looped": "6,20 26,0 48,12 46,50 24,92 6,98 2,82 20,76 42,90 66,96",
        "swan": "14,30 6,16 24,0 44,14 32,54 2,98! 30,90 70,100",
        "angular": "2,8 28,0 52,6! 2,98! 62,96",
    },
    3: {
        "round": "4,12 28,0 50,16 42,38 20,48! 48,54 58,78 34,100 0,90",
        "flat-topped": "4,2 54,0! 20,42! 48,48 58,74 36,98 0,92",
        "shallow": "8,8 30,0 42,14 30,44! 34,62 26,86 0,100",
        "curled": "8,10 32,0 46,16 18,42! 50,50 56,80 28,100 4,92 6,78",
    },
    4: {
        "open": "10,0 2,58! 64,56; 48,14 46,100",
        "slanted open": "34,0 0,64! 66,62; 44,36 42,100",
        "short-stemmed": "26,0 10,36 0,68! 30,70 66,64; 42,50 38,100",
        "low": "26,0 10,46 2,78 14,86 34,82; 34,60 28,100",
        "detached": "18,0 6,36 2,62 30,64; 56,40 52,100",
        "wide open": "24,0 0,56! 44,56; 62,8 58,100",
        "hook-stemmed": "6,0 4,36 14,52 46,52; 42,34 50,30! 50,100",
        "round open": "14,0 2,40 8,68 30,70; 54,22 46,60 42,100",
        "closed": "46,100 46,0! 0,66! 66,66",
        "chair": "6,0 2,40 14,54 36,50 52,34! 54,6! 50,100",
        "lightning": "30,0 0,60! 26,62 50,54! 52,34! 44,100",
        "looped": "30,0 8,40 2,66 30,70 56,56 52,40 42,56 38,100",
    },
    5: {
        "round": "56,0 10,2! 6,44! 32,36 56,54 52,86 26,100 0,88",
        "long-capped": "14,4 8,42! 34,40 50,64 34,96 0,92; 14,6 44,2 80,0",
        "loose-capped": "10,8 8,46! 36,44 52,70 30,100 2,90; 24,6 66,0",
        "low-capped": "14,0 8,48! 36,46 52,72 30,100 0,92; 10,16 64,8",
        "deep-hooked": "74,2 12,0! 2,46! 40,40 70,62 60,96 24,98 6,70",
        "s-shaped": "58,4 28,2 10,20 24,42 48,60 46,88 22,100 0,90",
        "small-bellied": "66,0 18,6! 14,58! 38,60 44,82 24,100 0,94",
    },
    6: {
        "round": "48,0 18,22 2,62 14,96 42,96 56,72 38,52 14,60 4,74",
        "hooded": "54,12 36,0 12,18 2,60 16,96 44,96 56,70 36,50 4,62",
        "crossed": "38,0 12,34 4,76 24,100 50,86 52,62 30,62 16,82 18,100",
    },
    7: {
        "crossed": "0,2 56,0! 22,100; 12,52 66,50",
        "upright crossed": "0,4 26,4 48,0! 44,50 40,100; 16,54 72,50",
        "hooked crossed": "2,22 4,2! 54,2! 28,100; 16,56 62,54",
        "wavy crossed": "0,10 12,0 32,8 52,0! 38,48 26,100; 2,58 36,52 74,48",
        "crossed in one stroke": "0,4 50,0! 32,100! 28,72 10,56! 68,50",
        "low-crossed": "2,8 30,0 48,8 42,48 26,100; 6,68 68,62",
        "round-topped": "0,22 12,4 36,2 46,22 38,60 28,100; 8,66 40,62 70,58",
        "bowed": "0,12 18,0 40,12 42,50 30,84 12,100; 2,68 8,58 62,52",
        "slanted": "8,12 54,0! 24,50 0,100",
        "plain": "0,4 58,0! 22,100",
    },
    8: {
        "figure": "50,12 30,0 8,16 24,44 52,68 46,94 20,100 4,80 24,52 48,28 50,12",
        "open": "38,0 12,8 10,30 36,56 46,84 24,100 4,84 22,56 62,14",
        "snowman": "30,0 10,14 14,36 30,44 48,32 48,10 30,0; "
        "30,44 4,62 6,90 30,100 56,86 54,58 30,44",
        "top-heavy": "58,14 32,0 2,14 14,42 40,68 40,94 22,98 16,76 36,48 58,22 40,8",
    },
    9: {
        "curled": "52,12 30,0 6,14 6,38 28,46 52,28! 54,10! 56,56 46,90 24,100 2,86",
        "round curled": "54,32 30,48 6,38 6,12 30,0 54,16 58,56 44,92 20,100 0,90",
        "g-shaped": "48,4 22,2 6,22 18,40 40,32 50,10! 54,60 44,94 16,100 0,80",
        "long-tailed": "62,8 42,0 22,16 26,36 48,32 62,12! 62,58 46,92 22,100 0,94",
        "open curled": "40,0 14,6 4,28 22,42 50,26! 56,62 42,94 16,100 2,88",
        "hooked": "50,10 28,0 4,16 10,40 34,40 52,14! 50,66 40,96 20,98",
        "small-headed": "56,2 32,2 20,14 36,20 58,10! 52,40 30,74 0,100",
        "j-shaped": "62,14 46,0 30,10 42,22 54,10! 52,60 44,94 20,100 0,94",
        "flat-headed": "58,14 26,26 4,22 28,4 62,0! 44,52 12,100",
        "wide curled": "56,10 30,0 4,20 14,44 44,40 58,16! 62,62 48,94 18,100 2,78",
        "s-curled": "46,8 26,0 6,16 14,36 40,40 52,24! 56,64 40,94 10,100",
        "swinging": "30,30 44,16 30,0 8,14 22,34 54,60 46,88 18,100",
        "long-swinging": "52,6 30,2 20,20 38,24 42,10! 42,36 60,70 46,96 0,96",
        "long-stemmed": "34,4 16,0 2,18 12,28 32,12! 22,56 12,100",
        "straight": "52,10 28,0 4,18 10,42 34,40 52,12! 46,100",
    },
}
COPIES_PER_TEMPLATE = 100
SEED = 0
GENERATED_DIGITS_PATH = APP_ROOT / "data" / "generated-digits.npz"
"""The output of `generate_samples`, which takes seconds. Run this module to regenerate it."""
EXAMPLE_NAMES = ("serifed 1", "looped 2", "open 4", "crossed 7", "snowman 8", "curled 9")


@cache
def _compute_spline_weights(point_count: int) -> Array:
    """Return the matrix that maps `point_count` control points to a Catmull-Rom spline."""
    t = np.linspace(0, 1, 4, endpoint=False)[:, None] ** np.arange(4)
    basis = t @ np.array([[0, 2, 0, 0], [-1, 0, 1, 0], [2, -5, 4, -1], [-1, 3, -3, 1]]) / 2
    points = np.eye(point_count)[np.clip(np.arange(-1, point_count + 1), 0, point_count - 1)]
    return np.vstack([*(basis @ points[i : i + 4] for i in range(point_count - 1)), points[-1:]])


@cache
def _parse_template(template: str) -> list[tuple[Array, Array]]:
    """Return each stroke of `template` as (control points, matrix that maps them to its path)."""
    strokes = []
    for stroke in template.split(";"):
        tokens = stroke.split()
        points = np.array([token.rstrip("!").split(",") for token in tokens], float)
        corners = [0, *(i for i, token in enumerate(tokens) if "!" in token), len(tokens) - 1]
        identity = np.eye(len(tokens))
        spans = pairwise(corners)
        strokes.append(
            (
                points,
                np.vstack(
                    [
                        _compute_spline_weights(end - start + 1) @ identity[start : end + 1]
                        for start, end in spans
                    ]
                ),
            )
        )
    return strokes


def distort_template(template: str, rng: np.random.Generator) -> list[Array]:
    """Return the strokes of `template` with jitter, warp, slant and stretch drawn from `rng`."""
    frequencies, phases = rng.normal(0, 0.035, (2, 2)), rng.uniform(0, 2 * np.pi, 2)
    amplitudes = rng.normal(0, 6, 2)
    stretch, slant, tilt = np.exp(rng.normal(0, 0.22)), rng.normal(-0.08, 0.16), rng.normal(0, 0.12)
    strokes = []
    for points, weights in _parse_template(template):
        path = weights @ (points + rng.normal(0, 2.2, points.shape) + rng.normal(0, 2, 2))
        path += amplitudes * np.sin(path @ frequencies + phases)
        strokes.append(path @ np.array([[stretch, tilt], [slant, 1]]))
    return strokes


def get_example_strokes(name: str) -> list[Array]:
    """Return the undistorted strokes of `name`, one of `EXAMPLE_NAMES`, centred on the canvas."""
    template, label = name.rsplit(" ", 1)
    return [
        weights @ points * 2.4 + (205, 60)
        for points, weights in _parse_template(STROKE_TEMPLATES[int(label)][template])
    ]


def generate_samples(style: RenderingStyle) -> Split:
    """Render `COPIES_PER_TEMPLATE` seeded distortions of every template in `style`."""
    rng = np.random.default_rng(SEED)
    samples = [
        (style.draw_strokes(distort_template(template, rng)), label, f"{name} {label}")
        for label, templates in STROKE_TEMPLATES.items()
        for name, template in templates.items()
        for _ in range(COPIES_PER_TEMPLATE)
    ]
    images, labels, names = zip(*samples, strict=True)
    return Split(np.stack(images), np.array(labels), names)


def load_generated_samples() -> Split:
    """Load the stored output of `generate_samples`."""
    with np.load(GENERATED_DIGITS_PATH) as arrays:
        return Split(arrays["images"], arrays["labels"], arrays["names"].tolist())


if __name__ == "__main__":
    from knncore.datasets.sources import load

    generated_samples = generate_samples(RenderingStyle.from_images(load("mnist").train.images))
    names = np.array(generated_samples.names)
    np.savez_compressed(
        GENERATED_DIGITS_PATH,
        images=generated_samples.images,
        labels=generated_samples.labels,
        names=names,
    )
