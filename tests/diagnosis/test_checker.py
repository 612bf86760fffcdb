"""`check` parses a student's output and names the program variant that produced it."""

import numpy as np
import pandas as pd
import pytest

from knncore import Dataset, InputError, Settings, Split, check, evaluate
from knncore.diagnosis.score_parser import ReportedScore
from knncore.diagnosis.variants import PROGRAM_VARIANTS
from knncore.reports import listings, spreadsheets
from tests.diagnosis import student_programs


@pytest.fixture(scope="module")
def data(mnist):
    """A small training set and a large test set, so that every variant changes some predictions."""
    splits = ((mnist.train, 250), (mnist.test, 600))
    return Dataset(
        "subset",
        *(
            Split(split.images[:size], split.labels[:size], split.names[:size])
            for split, size in splits
        ),
    )


@pytest.mark.parametrize("expected_title", student_programs.PROGRAM_CHANGES)
def test_each_variant_is_identified(data, expected_title):
    predictions = student_programs.run_program(
        data, **student_programs.PROGRAM_CHANGES[expected_title]
    )
    diagnosis = check(data, predictions)
    # If nearly all predictions are equal, several variants reproduce them, and all are listed.
    causes = diagnosis.causes if max(map(predictions.count, range(10))) > 570 else [diagnosis.slips]
    assert diagnosis.explained and any(
        expected_title in variant.title for cause in causes for variant in cause
    )
    assert diagnosis.errors == (predictions != data.test.labels).sum()
    assert len(diagnosis.differences) == (predictions != evaluate(data).predicted).sum()


@pytest.mark.parametrize(
    ("expected_title", "power"), [("Distance-weighted", 1), ("1 / distance²", 2)]
)
def test_weighted_vote_is_identified_as_valid(data, expected_title, power):
    vote = student_programs.create_weighted_vote(lambda distance: distance**-power)
    diagnosis = check(
        data,
        student_programs.run_program(data, select_neighbours=lambda order: order[:9], vote=vote),
        Settings(k=9),
    )
    assert expected_title in diagnosis.cause and not diagnosis.is_bug


def test_registry_has_25_unique_variants_including_bugs_and_valid_ones():
    assert len({variant.title for variant in PROGRAM_VARIANTS}) == len(PROGRAM_VARIANTS) >= 25
    assert {variant.is_bug for variant in PROGRAM_VARIANTS} == {True, False}


def test_correct_program_has_no_cause(data):
    diagnosis = check(
        data, student_programs.run_program(data, prepare=lambda a, b: (a / 255, b / 255))
    )
    assert (diagnosis.explained, diagnosis.cause, diagnosis.differences) == (True, None, [])


def test_scoring_the_training_set_is_identified(data):
    diagnosis = check(data, student_programs.run_program(Dataset("own", data.train, data.train)))
    assert (diagnosis.cause, diagnosis.total, diagnosis.is_bug) == (
        "Testing on the training set",
        250,
        True,
    )
    assert check(data, "100%").cause == "Testing on the training set"


def test_search_variant_and_vote_variant_are_both_identified(data):
    diagnosis = check(
        data,
        student_programs.run_program(
            data,
            distance=student_programs.compute_manhattan,
            select_neighbours=lambda order: order[1:4],
        ),
    )
    assert diagnosis.cause == "Distance: Manhattan; The nearest neighbour is skipped"


@pytest.mark.parametrize(
    "program",
    [
        {"distance": student_programs.compute_manhattan, "prepare": student_programs.scale_min_max},
        {"select_neighbours": lambda order: order[1:4], "vote": lambda labels, _: max(labels)},
        {"prepare": lambda train, test: (train[:, :500], test[:, :500])},
        {"select_neighbours": lambda order: order[:6:2]},
        {"relabel": np.random.default_rng(0).permutation},
    ],
)
def test_unsupported_combination_or_unknown_variant_has_no_cause(data, program):
    diagnosis = check(data, student_programs.run_program(data, **program))
    assert not diagnosis.explained and diagnosis.cause is None and diagnosis.differences


def format_lines(result, order, template):
    """Fill `template` with {n}, {name}, {p} (predicted) and {t} (true) per position in `order`."""
    return "\n".join(
        template.format(
            n=position,
            name=result.get_sample_name(position),
            p=result.predicted[position],
            t=result.table.y_true[position],
        )
        for position in order
    )


SHUFFLED_POSITIONS = np.random.default_rng(0).permutation(600)
OUTPUT_FORMATTERS = {
    "lines": lambda result: "\n".join(map(str, result.predicted)),
    "windows": lambda result: "\ufeff" + "\r\n".join(map(str, result.predicted)) + "\r\n\r\n",
    "savetxt": lambda result: "\n".join(f"{label:.18e}" for label in result.predicted),
    "series": lambda result: pd.Series(result.predicted).to_csv(),
    "series without index": lambda result: pd.Series(result.predicted).to_csv(index=False),
    "printed frame": lambda result: pd.DataFrame(
        {"true": result.table.y_true, "pred": result.predicted}
    ).to_string(),
    "list": lambda result: str(result.predicted.tolist()),
    "list of NumPy scalars": lambda result: f"Predictions: {list(result.predicted)}\nAccuracy: 0.8",
    "array": lambda result: str(result.predicted * 1.0),
    "repr": lambda result: repr(result.predicted[:, None]),
    "two lists": lambda result: f"y_test: {result.table.y_true}\ny_pred: {result.predicted}",
    "pairs": lambda result: str(
        list(zip(result.predicted.tolist(), result.table.y_true.tolist(), strict=True))
    ),
    "dictionary": lambda result: str(
        {result.get_sample_name(n): int(result.predicted[n]) for n in SHUFFLED_POSITIONS}
    ),
    "one line": lambda result: " ".join(map(str, result.predicted)),
    "kaggle": lambda result: spreadsheets.tabulate_submission(
        result.scored_split, result.predicted
    ).to_csv(),
    "exported CSV": lambda result: spreadsheets.tabulate_predictions(result).to_csv(),
    "with true labels": lambda result: format_lines(result, range(600), "{t} {p}"),
    "textbook sentences": lambda result: format_lines(
        result, range(600), "the classifier came back with: {p}, the real answer is: {t}"
    ),
    "numbered": lambda result: format_lines(
        result, SHUFFLED_POSITIONS, "Image {n}: predicted = {p}, actual = {t}"
    ),
    "paths": lambda result: format_lines(result, SHUFFLED_POSITIONS, "C:\\digits\\{name}.png;{p}"),
    "backwards": lambda result: "\n".join(map(str, result.predicted[::-1])),
    "error listing": listings.format_listing,
    "numbered errors": lambda result: format_lines(result, result.error_indices, "{n},{t},{p}"),
}


@pytest.mark.parametrize("output_format", OUTPUT_FORMATTERS)
def test_each_output_format_is_parsed(data, output_format, tmp_path):
    student_result = evaluate(data, Settings(k=7))
    (path := tmp_path / "out.txt").write_bytes(
        OUTPUT_FORMATTERS[output_format](student_result).encode()
    )
    diagnosis = check(data, path, Settings(k=7))
    assert (diagnosis.errors, diagnosis.total, diagnosis.differences) == (
        student_result.errors,
        600,
        [],
    )
    assert check(data, path).cause == "k = 7" and diagnosis.understood.startswith("Read as")


@pytest.mark.parametrize("only_errors", [False, True])
def test_unordered_rows_are_compared_by_true_label(data, only_errors):
    student_result = evaluate(data, Settings(metric="manhattan"))
    order = student_result.error_indices[::-1] if only_errors else SHUFFLED_POSITIONS
    diagnosis = check(
        data, format_lines(student_result, order, "came back with: {p}, the real answer is: {t}")
    )
    assert (diagnosis.errors, diagnosis.cause) == (student_result.errors, "Distance: Manhattan")


@pytest.mark.parametrize(
    "name", ["output_unsorted.txt", "names_with_folder.csv", "names_without_suffix.csv"]
)
def test_textbook_output_is_matched_by_file_name(book, shared, name):
    diagnosis = check(book, shared / f"awkward/book_{name}", Settings.preset("textbook"))
    assert (diagnosis.errors, diagnosis.cause, diagnosis.is_bug) == (
        10,
        "Ties to the nearest",
        False,
    )
    assert diagnosis.differences == [{"name": "3_55.txt", "yours": 3, "expected": 9}]


def is_consistent(text, errors, total):
    """Return whether the score `text` can mean `errors` errors in `total` samples."""
    return any(
        errors in interpretation.errors
        for interpretation in ReportedScore.parse(text).list_interpretations(total)
    )


@pytest.mark.parametrize(
    "text",
    [
        "312",
        "9688",
        "96.88%",
        "96,88 %",
        "0.9688",
        ".0312",
        "3.12",
        "312/10000",
        "9,688",
        "Accuracy: 0.9688",
    ],
)
def test_each_score_format_gives_the_exact_error_count(text):
    assert is_consistent(text, 312, 10_000) and not is_consistent(text, 313, 10_000)


def test_ambiguous_rounded_and_partial_scores_are_interpreted(data):
    assert (
        is_consistent("97", 283, 10_000)
        and is_consistent("97", 97, 10_000)
        and not is_consistent("97 errors", 283, 10_000)
    )
    assert (
        is_consistent("98.83%", 11, 946)
        and is_consistent("98.84%", 11, 946)
        and not is_consistent("98.83%", 12, 946)
    )
    subset_result = evaluate(data, Settings(test_size=300, subset="first"))
    diagnosis = check(data, f"{subset_result.errors} of 300")
    assert (diagnosis.total, diagnosis.cause, diagnosis.explained) == (300, None, False)
    assert "first 300" in diagnosis.understood and "may be chance" in diagnosis.verdict()
    assert "Distance: Cosine" in repr(
        [
            [variant.title for variant in cause]
            for cause in check(data, evaluate(data, Settings(metric="cosine")).errors).causes
        ]
    )


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("", "neither a score nor"),
        ("1\n2\n3\n", "3 predictions"),
        ("1\n2\n" * 99 + "x\n3", "line 199"),
        ("[7 2 1 ... 4 5 6]", "shortened"),
        ("5 of 9000", "not possible"),
    ],
)
def test_invalid_input_raises_input_error(data, text, expected_message):
    with pytest.raises(InputError, match=expected_message):
        check(data, text)


@pytest.mark.parametrize("header", ["name,actual", "name,actual,predicted", "name,label,predicted"])
def test_true_labels_are_never_read_as_predictions(data, header):
    rows = (
        f"{name},{label}," for name, label in zip(data.test.names, data.test.labels, strict=True)
    )
    with pytest.raises(InputError, match="contains true labels"):
        check(data, "\n".join([header, *rows]))
