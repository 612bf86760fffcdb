"""Recognition is bounded in work and memory, and can be cancelled, for any input."""

import tracemalloc
from contextlib import contextmanager

import numpy as np
import pytest
from PIL import Image

from knncore import InputError
from knncore._utils.progress import SUPERVISOR
from knncore.handwriting import (
    binarisation,
    image_pipeline,
    inputs,
    seams,
    segmentation,
    work_budget,
)
from knncore.handwriting.connected_components import ConnectedComponent
from knncore.handwriting.recognition import format_lines
from knncore.io.files import create_disk_file
from tests import synthetic_images

IMAGE_SIDE = inputs.MAX_IMAGE_SIDE
LIMIT_MESSAGE = "exceeds the work limit.*Crop"
REDUCED_WORK_UNITS = 2_000_000  # reaches segmentation, and keeps the tests short
MAX_PEAK_BYTES = 200 * 10**6

PATTERNS = {
    "tilted grid": lambda x, y: ((x + y // 8) % 50 < 3) | ((y - x // 8) % 50 < 3),
    "rings": lambda x, y: np.hypot(x - IMAGE_SIDE / 2, y - IMAGE_SIDE / 2) % 24 < 5,
    "diagonal stripes": lambda x, y: (x + y) % 30 < 6,
    "dashes": lambda x, y: (x % 9 < 3) & (y % 24 < 16),
}


class CancelledError(Exception):
    pass


class CountingSupervisor:
    """Raises `CancelledError` at checkpoint number `cancel_at`."""

    paused_seconds = 0

    def __init__(self, cancel_at):
        self.cancel_at, self.checkpoint_count = cancel_at, 0

    def checkpoint(self):
        self.checkpoint_count += 1
        if self.checkpoint_count == self.cancel_at:
            raise CancelledError


@contextmanager
def cancel_at_checkpoint(checkpoint_number):
    """Cancel the enclosed code at `checkpoint_number`, and assert that it is reached."""
    token = SUPERVISOR.set(CountingSupervisor(checkpoint_number))
    try:
        with pytest.raises(CancelledError):
            yield
    finally:
        SUPERVISOR.reset(token)


@contextmanager
def assert_peak_below(max_bytes):
    """Assert that the enclosed code's peak traced memory is below `max_bytes`."""
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < max_bytes
    finally:
        tracemalloc.stop()


def draw_pattern(name):
    """Return an image of `PATTERNS[name]`, dark on light."""
    y, x = np.ogrid[:IMAGE_SIDE, :IMAGE_SIDE]
    return inputs.InputImage(name, np.where(PATTERNS[name](x, y), 30, 220).astype(np.uint8))


@pytest.fixture
def reduced_limit(monkeypatch):
    monkeypatch.setattr(work_budget, "MAX_WORK_UNITS", REDUCED_WORK_UNITS)


def test_tilted_squared_paper_is_rejected_after_a_bounded_number_of_searches(
    recogniser, shared, monkeypatch
):
    path = shared / "pictures/blank_tilted/generated_squared_tilted_7.jpg"
    search_shortlist, search_count = recogniser.reference_set.search_shortlist, 0

    def count_search(image):
        nonlocal search_count
        search_count += 1
        assert search_count < 2500
        return search_shortlist(image)

    monkeypatch.setattr(recogniser.reference_set, "search_shortlist", count_search)
    with pytest.raises(InputError, match=f"tilted_7.jpg.*{LIMIT_MESSAGE}"):
        image_pipeline.recognise_image(
            recogniser, inputs.read_input_image(create_disk_file(path, path.name))
        )


@pytest.mark.usefixtures("reduced_limit")
@pytest.mark.parametrize("name", PATTERNS)
def test_patterns_are_rejected_in_bounded_memory(recogniser, name):
    image = draw_pattern(name)
    with assert_peak_below(MAX_PEAK_BYTES), pytest.raises(InputError, match=LIMIT_MESSAGE):
        image_pipeline.recognise_image(recogniser, image)


@pytest.mark.usefixtures("reduced_limit")
@pytest.mark.parametrize("stroke_count", [10, 900])
def test_scribbles_are_rejected_after_the_same_work_each_time(recogniser, rng, stroke_count):
    strokes = list(rng.uniform(0, 500, (stroke_count, inputs.MAX_POINTS // stroke_count, 2)))
    spent_units = []
    for _ in range(2):
        with work_budget.limit_work() as budget, pytest.raises(InputError, match=LIMIT_MESSAGE):
            recogniser.recognise_strokes(strokes)
        spent_units.append(budget.spent)
    assert spent_units[0] == spent_units[1] < 1.05 * REDUCED_WORK_UNITS


@pytest.mark.usefixtures("reduced_limit")
def test_each_drawing_has_its_own_budget(recogniser, rng):
    with pytest.raises(InputError, match=LIMIT_MESSAGE):
        recogniser.recognise_strokes(list(rng.uniform(0, 500, (10, 5000, 2))))
    assert format_lines(recogniser.recognise_strokes([np.array([(0.0, 0), (2, 100)])])) == "1"


def test_a_dense_page_is_within_the_limit(recogniser, mnist):
    cells = np.pad(mnist.test.images[:400].reshape(20, 20, 28, 28), [(0, 0)] * 2 + [(4, 4)] * 2)
    page = Image.fromarray(255 - np.pad(np.block([list(row) for row in cells]), 20))
    image = inputs.InputImage("page", np.asarray(page.resize((1900, 1900))))
    text = format_lines(image_pipeline.recognise_image(recogniser, image).lines)
    assert (
        synthetic_images.compute_digit_f1(text, "".join(map(str, mnist.test.labels[:400]))) >= 0.95
    )


def test_close_up_components_are_segmented_once(recogniser, rng, monkeypatch):
    segment_digits, calls = segmentation.segment_digits, []
    monkeypatch.setattr(
        segmentation, "segment_digits", lambda *args: calls.append(args) or segment_digits(*args)
    )
    image = synthetic_images.render_photo([np.array([(0.0, 0), (2, 100)])], rng)
    result = image_pipeline.recognise_image(recogniser, inputs.InputImage("p", np.asarray(image)))
    assert (format_lines(result.lines), len(calls)) == ("1", 1)


def test_gap_between_many_stroke_components_has_bounded_memory(rng):
    first, second = (
        ConnectedComponent(tuple(rng.uniform(0, 9, (200, 2, 2)) + shift), True) for shift in (0, 99)
    )
    with assert_peak_below(20 * 10**6):
        assert 90 * 2**0.5 <= first.compute_gap(second) < 95 * 2**0.5


def test_cuts_of_a_large_component_are_generated_lazily():
    [(component, _, _)] = binarisation.iterate_components(np.ones((700, 1400), bool))
    with assert_peak_below(60 * 10**6):
        assert sum(1 for _ in seams.iterate_cuts(component)) > 10


def test_labelling_can_be_cancelled_between_components():
    with cancel_at_checkpoint(20):
        list(binarisation.iterate_components(draw_pattern("rings").grey < 128))


def test_one_long_stroke_can_be_cancelled_while_it_is_drawn(recogniser, rng):
    with cancel_at_checkpoint(20):
        recogniser.style.draw_strokes([rng.uniform(0, 500, (inputs.MAX_POINTS, 2))])


def test_merging_can_be_cancelled_without_any_search():
    components = [
        ConnectedComponent((np.array([(300.0 * n, 0), (300 * n, 100)]),), True) for n in range(100)
    ]
    assert all(
        component.size == 100 for component in components
    )  # Caches each box, which is a checkpoint too.
    with cancel_at_checkpoint(50):
        segmentation._merge_greedily(components, 100, lambda _: 0.5)
