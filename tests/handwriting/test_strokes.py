import json
from dataclasses import replace

import numpy as np
import pytest

from knncore import InputError, Settings
from knncore._utils.progress import ignore_progress
from knncore.experiments.preparation import create_model_task
from knncore.handwriting import inputs, reference_set, templates
from knncore.handwriting.recognition import format_lines, reclassify_lines
from knncore.handwriting.rendering import RenderingStyle
from knncore.handwriting.templates import get_example_strokes
from knncore.io.files import create_disk_file, create_memory_file
from knncore.io.readers import user_samples
from knncore.io.readers.user_samples import UserSample
from knncore.model import Model
from tests import synthetic_images

ZIGZAG = [np.array([(0, 0), (90, 15), (0, 30), (90, 45), (0, 60), (90, 75), (5, 0), (45, 99)])]


@pytest.mark.parametrize(("height", "shift"), [(30, -500), (30, 500), (3000, -500), (3000, 500)])
def test_recognition_is_invariant_to_scale_and_translation(
    recogniser, drawings_by_writer, height, shift
):
    samples = [sample for drawings in drawings_by_writer[:6] for sample in drawings.items()]
    expected = [format_lines(recogniser.recognise_strokes(strokes)) for _, strokes in samples]
    actual = [
        format_lines(
            recogniser.recognise_strokes(
                synthetic_images.scale_strokes(strokes, height, shift, -shift)
            )
        )
        for _, strokes in samples
    ]
    assert actual == expected
    assert np.mean(np.array(actual) == [str(digit) for digit, _ in samples]) >= 0.95


def test_accuracy_on_pendigits(recogniser, shared):
    lines = (shared / "strokes/pendigits.jsonl").read_text().splitlines()[::10]
    file = create_memory_file("drawings.jsonl", "\n".join(lines).encode())
    results = [
        recogniser.recognise_strokes(strokes) for _, strokes in inputs.iterate_drawings(file)
    ]
    labels = [str(json.loads(line)["label"]) for line in lines]
    assert (
        np.mean(
            [format_lines(result) == label for result, label in zip(results, labels, strict=True)]
        )
        >= 0.97
    )
    assert np.mean([result[0][0].is_outlier for result in results]) <= 0.02


@pytest.mark.parametrize("strokes", [[], [[(5, 5)]], [[(5, 5), (6, 6)], [(80, 80)]]])
def test_blank_or_dot_yields_no_digits(recogniser, strokes):
    assert recogniser.recognise_strokes([np.array(stroke, float) for stroke in strokes]) == []


def test_strokes_are_segmented_into_lines_of_digits(recogniser, drawings_by_writer, rng):
    line_lengths, is_correct = [], []
    for drawings in drawings_by_writer:
        lines = [[drawings[digit] for digit in line] for line in (range(5), range(5, 10))]
        text = format_lines(
            recogniser.recognise_strokes(synthetic_images.arrange_in_lines(lines, rng))
        )
        line_lengths.append([len(line) for line in text.splitlines()])
        is_correct += [
            actual == expected
            for actual, expected in zip(text.replace("\n", ""), "0123456789", strict=False)
        ]
    assert np.mean([lengths == [5, 5] for lengths in line_lengths]) >= 0.9
    assert np.mean(is_correct) >= 0.95


def test_scribble_is_an_outlier_with_a_prediction(recogniser):
    [[digit]] = recogniser.recognise_strokes(ZIGZAG)
    assert digit.is_outlier and digit.prediction.label.isdigit()


def test_template_neighbour_has_generated_origin(recogniser):
    [[digit]] = recogniser.recognise_strokes(get_example_strokes("crossed 7"))
    assert digit.prediction.neighbours[0].origin == "generated"


def test_drawing_is_rendered_in_the_dataset_style(recogniser, mnist, book):
    strokes = get_example_strokes("looped 2")
    grey = RenderingStyle.from_images(mnist.train.images).draw_strokes(strokes)
    assert np.ptp(np.nonzero(grey), axis=1).max() + 1 in (20, 21)
    [[digit]] = reclassify_lines(
        recogniser.recognise_strokes(strokes),
        book,
        Settings(),
        create_model_task(book, Settings()).get_result(),
    )
    assert set(digit.prediction.image.ravel()) == {0, 255} and digit.prediction.label == "2"
    assert np.ptp(np.nonzero(digit.prediction.image)[0]) >= 30


def test_user_sample_applies_only_to_calls_that_pass_it(recogniser, rng):
    [[digit]] = recogniser.recognise_strokes(ZIGZAG)
    label = (int(digit.prediction.label) + 1) % 10
    samples = [UserSample(label, digit.prediction.image.tobytes())]
    perturbed_strokes = [ZIGZAG[0] * 2 + rng.normal(0, 3, ZIGZAG[0].shape)]
    assert format_lines(recogniser.recognise_strokes(perturbed_strokes, samples)) == str(label)
    assert format_lines(recogniser.recognise_strokes(get_example_strokes("open 4"), samples)) == "4"
    assert (
        format_lines(recogniser.recognise_strokes(ZIGZAG), guess_outliers=True)
        == digit.prediction.label
    )


def test_version_1_samples_round_trip(tmp_path):
    record = {"label": 9, "pixels": "AP8A" * 261 + "AA=="}
    document = {"format": "knn-digits-samples", "version": 1, "samples": [record]}
    (path := tmp_path / "samples.json").write_text(json.dumps(document), "utf-8-sig")
    samples = user_samples.parse_samples(create_disk_file(path, path.name))
    assert samples == [UserSample(9, b"\0\xff\0" * 261 + b"\0")]
    assert json.loads(user_samples.serialise_samples(samples)) == document


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("[1", "cannot be read"),
        ("[]", "not a file of samples"),
        ('{"format": "knn-digits-samples", "version": 2}', "Update the app"),
        ('{"format": "knn-digits-samples", "version": 1, "samples": [{}]}', "sample 1"),
    ],
)
def test_invalid_sample_file_raises_input_error(text, expected_message):
    with pytest.raises(InputError, match=expected_message):
        user_samples.parse_samples(create_memory_file("samples.json", text.encode()))


@pytest.mark.parametrize("line", ["{", "{}", "[[1, 2]]", "[[[1, NaN]]]", '[[["a", 1]]]'])
def test_invalid_strokes_error_names_the_line(line):
    with pytest.raises(InputError, match=r"d\.jsonl, line 3"):
        list(
            inputs.iterate_drawings(create_memory_file("d.jsonl", f"[[[1, 2]]]\n\n{line}".encode()))
        )


def test_stored_templates_match_generated_templates(recogniser):
    generated, stored = (
        templates.generate_samples(recogniser.style),
        templates.load_generated_samples(),
    )
    assert list(generated.names) == list(stored.names)
    # Pillow's rasterisation may vary.
    assert np.abs(generated.images.astype(int) - stored.images).mean() < 0.1


def test_vector_cache_is_reused_and_rebuilt_if_corrupt(recogniser, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr("platformdirs.user_cache_path", lambda _: tmp_path)
    calls = []
    vectors = recogniser.reference_set.index.train.values
    compute_vectors = reference_set.ReferenceSet._compute_and_cache_vectors
    monkeypatch.setattr(
        reference_set.ReferenceSet,
        "_compute_and_cache_vectors",
        lambda *args: calls.append(1) or compute_vectors(*args),
    )
    (tmp_path / "reader-stale.npz").write_text("old")
    for _ in range(2):
        reference_set.ReferenceSet(ignore_progress)
    [path] = tmp_path.iterdir()
    assert len(calls) == 1 and "stale" not in path.name
    with path.open("r+b") as file:
        file.seek(10**6)
        file.write(b"damage")
    np.testing.assert_array_equal(
        reference_set.ReferenceSet(ignore_progress).index.train.values, vectors
    )
    assert len(calls) == 2


def test_style_and_typical_distance_constants_match_mnist(recogniser, mnist):
    measured = RenderingStyle.from_images(mnist.train.images)
    assert replace(measured, stroke_width=round(measured.stroke_width, 5)) == recogniser.style
    index = recogniser.reference_set.index
    queries = index.train.values[:60_000:40]
    distances = index.search(queries, 2).distances[:, 1]  # rank 0 is the query itself
    assert np.percentile(distances, 99) == pytest.approx(
        reference_set.TYPICAL_NEIGHBOUR_DISTANCE, abs=0.01
    )


def test_reference_set_search_matches_a_full_model(recogniser, mnist):
    reference_images = np.concatenate(
        [mnist.train.images, templates.load_generated_samples().images]
    )
    rendered_images = [
        recogniser.style.draw_strokes(templates.get_example_strokes(name))
        for name in templates.EXAMPLE_NAMES
    ]
    queries = np.concatenate([mnist.test.images[:20], rendered_images])
    expected = Model(reference_images, reference_set.BEST_SETTINGS).search(
        queries, reference_set.BEST_SETTINGS.k
    )
    results = [
        recogniser.reference_set.rerank_shortlist(
            query, recogniser.reference_set.search_shortlist(query)
        )
        for query in queries
    ]
    distances, rows = zip(*results, strict=True)
    np.testing.assert_array_equal(rows, expected.indices)
    np.testing.assert_allclose(distances, expected.distances)


def test_manual_join_is_learnt_from_a_user_sample(recogniser):
    strokes = [np.array([(0.0, 0), (2, 100)]), np.array([(75.0, 0), (70, 100)])]
    assert format_lines(recogniser.recognise_strokes(strokes)) == "11"
    [[joined_digit]] = recogniser.recognise_strokes(strokes, joins=[0])
    samples = [UserSample(4, joined_digit.prediction.image.tobytes())]
    assert (
        format_lines(
            recogniser.recognise_strokes([stroke * 1.5 + 9 for stroke in strokes], samples)
        )
        == "4"
    )


@pytest.mark.parametrize("height", [30, 60])
def test_small_digit_next_to_a_large_digit_is_kept(recogniser, drawings_by_writer, height):
    texts = []
    for drawings in drawings_by_writer:
        large = synthetic_images.scale_strokes(drawings[8], 300)
        left = np.concatenate(large)[:, 0].max() + 80
        small = synthetic_images.scale_strokes(drawings[3], height, left, 200)
        texts.append(format_lines(recogniser.recognise_strokes(large + small)))
    assert texts.count("83") >= 0.8 * len(drawings_by_writer)
