"""Every kNN figure of the textbook experiment, the MNIST walk-through, and the courses."""

import pytest

from knncore import Comparison, Settings, compare_models, evaluate, load, sweep
from knncore.experiments import walkthrough
from knncore.experiments.ablation import create_ablation_task
from knncore.experiments.baselines import create_model_comparison_task
from knncore.reports import listings

TEXTBOOK = Settings.preset("textbook")
BOOK_ANSWERS = {
    "1_86.txt": 7, "3_11.txt": 9, "3_55.txt": 9, "5_42.txt": 3, "5_43.txt": 6, "8_11.txt": 6,
    "8_23.txt": 3, "8_36.txt": 1, "8_45.txt": 1, "9_14.txt": 1, "9_60.txt": 7,
}  # fmt: skip


def get_mistakes(data, settings):
    return {
        mistake["name"]: mistake["predicted"] for mistake in evaluate(data, settings).mistakes()
    }


def test_book_has_11_errors_and_10_with_rank_weights(book):
    assert get_mistakes(book, TEXTBOOK) == BOOK_ANSWERS
    assert get_mistakes(book, TEXTBOOK.but(vote="rank")) | {"3_55.txt": 9} == BOOK_ANSWERS
    pair = Comparison(evaluate(book, TEXTBOOK), evaluate(book, TEXTBOOK.but(vote="rank")))
    text = listings.format_comparison_listing(pair)
    assert "9_14.txt : classifier/myClassifier came back with: 1/1, the real answer is: 9" in text
    assert "11/10 of 946" in text and "1.163%/1.057%" in text


def test_file_order(book):
    ascending = get_mistakes(book, TEXTBOOK.but(order="reversed"))
    assert ascending.keys() - BOOK_ANSWERS.keys() == {"8_68.txt", "9_68.txt"}
    shuffles = (Settings(order="shuffled", seed=seed) for seed in range(16))
    assert {evaluate(book, settings).errors for settings in shuffles} == {10, 11, 12}
    assert evaluate(book, TEXTBOOK).tie_range() == (10, 13)


@pytest.mark.parametrize(
    ("vote", "errors"),
    [
        ("majority", [11, 14, 11, 14, 18, 20, 23, 24, 20, 19]),
        ("rank", [11, 11, 10, 11, 17, 16, 22, 18, 20, 18]),
    ],
)
def test_the_books_sweep(book, vote, errors):
    assert sweep(book, TEXTBOOK.but(vote=vote)).errors[:10].tolist() == errors


def test_the_adaptive_vote(book):
    adaptive = TEXTBOOK.but(vote="adaptive")
    assert sweep(book, adaptive).errors[2:5].tolist() == [10, 11, 16]
    k4_mistakes = get_mistakes(book, adaptive.but(k=4))
    assert "5_33.txt" in k4_mistakes and "9_14.txt" not in k4_mistakes


def test_training_error_is_zero_only_at_k_1(book):
    errors = sweep(book, TEXTBOOK, on="train").errors
    assert errors[0] == 0 < errors[1:].min()


def test_the_model_table(book):
    scores = create_model_comparison_task(book, TEXTBOOK).get_result().scores
    error_counts = {name: round(score.test_error * 946) for name, score in scores.items()}
    assert (error_counts["kNN"], error_counts["Linear SVM"], error_counts["RBF SVM"]) == (11, 14, 9)
    assert error_counts["Neural network"] < 35


def test_ablation_on_the_books_digits(book):
    error_counts = [
        errors for errors, _ in create_ablation_task(book, TEXTBOOK).get_result().values()
    ]
    assert error_counts[0] == 10 and error_counts[-1] <= 5


def test_walkthrough_error_counts_with_the_largest_label_bug(mnist):
    settings = walkthrough.get_walkthrough_settings(Settings())
    table = evaluate(mnist, settings).table
    expected = {1: (446, 446), 5: (641, 408), 10: (1043, 423)}
    assert walkthrough.count_walkthrough_errors(mnist, settings, table) == expected


def test_grey_mnist(mnist):
    assert sweep(mnist).errors[[0, 2, 4, 9, 24]].tolist() == [309, 283, 307, 317, 390]
    assert sweep(mnist, Settings(ties="smallest")).errors[[2, 4]].tolist() == [295, 312]
    assert sweep(mnist, Settings(vote="distance")).errors[3] == 286


def test_the_best_preset(mnist):
    assert evaluate(mnist, Settings.preset("best")).errors <= 48


def test_the_first_releases_best_preset_keeps_its_figure(mnist):
    settings = Settings(k=4, features="gradients", metric="elastic", vote="distance")
    assert evaluate(mnist, settings).errors == 55


@pytest.mark.parametrize(
    ("changes", "errors", "total"),
    [
        ({"augment": "shift", "k": 4, "vote": "distance"}, 237, 10_000),
        ({"reduce": "pca", "k": 5, "ties": "smallest"}, 252, 10_000),
        ({"classes": "2,3", "k": 1}, 7, 2042),
    ],
)
def test_course_exercises_on_mnist(mnist, changes, errors, total):
    result = evaluate(mnist, Settings(**changes))
    assert (result.errors, result.total) == (errors, total)


def test_load_digits():
    settings = Settings(split="75/25", seed=42, ties="smallest")
    curve = sweep(load("load_digits"), settings, values=[1, 3, 5])
    assert (curve.errors.tolist(), curve.total) == ([8, 6, 3], 450)


def test_opencvs_sheet_and_semeion(shared):
    result = evaluate(load(shared / "datasets/digits.png"), Settings.preset("sklearn"))
    assert 1 - result.errors / result.total == pytest.approx(0.9176)
    result = evaluate(load(shared / "datasets/semeion.data"), Settings(k=1, split="all", on="loo"))
    assert (result.errors, result.total) == (132, 1593)


def test_knn_beside_linear_regression_on_usps(shared):
    data = load(shared / "datasets/USPS_test.txt")
    scores = compare_models(data, Settings(classes="2,3", k=1)).scores
    assert scores["kNN"].test_error < 0.1 < scores["Linear regression"].test_error
    assert scores["Logistic regression"].test_error < 0.1
