"""Every figure comes from the samples that it names, and no choice from the test set."""

import json
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from sklearn.model_selection import LeaveOneOut, PredefinedSplit, cross_val_predict
from sklearn.neighbors import KNeighborsClassifier

from knncore import InputError, Settings, check, compare_models, evaluate, load, report, sweep
from knncore.cli.main import main
from knncore.experiments import browsing, sweeps, walkthrough
from knncore.reports import spreadsheets


@pytest.mark.parametrize("classes", ["2,3", "5,8,9"])
def test_predicted_holds_labels(small, classes):
    settings = Settings(classes=classes, ties="smallest")
    result = evaluate(small, settings)
    train, test = result.data.train, result.data.test
    peer = KNeighborsClassifier(3).fit(train.images.reshape(len(train), -1), train.labels)
    np.testing.assert_array_equal(result.predicted, peer.predict(test.images.reshape(-1, 784)))
    assert check(small, result.predicted, settings).differences == []


def test_predicted_holds_text_labels():
    x, y = [[0.5, 1, 1], [9, 1, 1]] * 3, ["cat", "dog"] * 3
    assert evaluate(load((x, y, x[:2], y[:2]))).predicted.tolist() == ["cat", "dog"]


@pytest.mark.parametrize("on", ["loo", "folds", "train"])
def test_each_point_of_a_learning_curve_has_its_own_total(mnist, on):
    curve = sweep(mnist, on=on, over="train_size", values=[30, 1000])
    errors = [evaluate(mnist, Settings(on=on, train_size=size)).errors for size in (30, 1000)]
    assert (curve.errors.tolist(), curve.total.tolist()) == (errors, [30, 1000])
    interval = stats.binomtest(errors[0], 30).proportion_ci(method="wilson")
    assert [end[0] for end in curve.compute_confidence_interval()] == pytest.approx(interval)
    assert curve.best == 1000
    header, rows = spreadsheets.tabulate_curves({"A": curve})
    assert (header[1:3], rows[0][1:3]) == (["A: errors", "A: samples scored"], (errors[0], 30))


def test_a_sweep_reports_the_values_that_took_effect(small):
    assert sweep(small, over="train_size", values=[50, 5000, 9000]).values.tolist() == [50, 600]
    assert sweep(small, over="dimensions", values=[2, 2000]).values.tolist() == [2, 784]


def test_identical_repeats_have_no_spread(small):
    curve = sweep(small, repeats=3)
    assert curve.spread is None and curve.errors.tolist() == sweep(small).errors.tolist()
    assert sweep(small, Settings(train_size=100), repeats=3).spread.max() > 0


@pytest.mark.parametrize(
    ("options", "method"),
    [
        ("--values 1-9", "loo"),
        ("--values 1-9 --on train", "loo"),
        ("--over p --values 1,2,4", "loo"),
        ("--over dimensions --values 2,9,30", "folds"),
    ],
)
def test_the_commands_choice_ignores_the_test_labels(small, tmp_path, capsys, options, method):
    def run_sweep(test_labels, *arguments):
        x_train, x_test = (split.images[:, ::2, ::2] for split in (small.train, small.test))
        train = {"x_train": x_train, "y_train": small.train.labels}
        np.savez(tmp_path / "set.npz", **train, x_test=x_test, y_test=test_labels)
        command = ["sweep", "--json", "--dataset", str(tmp_path / "set.npz"), *options.split()]
        assert main([*command, *arguments]) == 0
        return json.loads(capsys.readouterr().out)

    validated = run_sweep(small.test.labels, "--on", method)
    over = next(iter(validated))
    expected = validated[over][np.argmin(validated["errors"])]
    for labels in (small.test.labels, np.roll(small.test.labels, 1)):
        summary = run_sweep(labels)
        assert (summary[f"best_{over}"], summary["chosen_on"]) == (expected, method)


def test_a_learning_curve_on_the_test_set_recommends_nothing(capsys):
    assert main(["sweep", "--over", "train_size", "--values", "30,90", "--test-size", "50"]) == 0
    last_line = capsys.readouterr().out.splitlines()[-1]
    assert "at training size = 30, and" in last_line and "lowest" not in last_line


@pytest.mark.parametrize("changes", [{"reduce": "pca"}, {"features": "standardised"}])
def test_large_leave_one_out_never_fits_on_the_scored_sample(mnist, changes):
    settings = Settings(train_size=3000, test_size=100, **changes)
    [(name, value)] = changes.items()
    with pytest.raises(InputError, match=f"fit {name}={value} again .* 3,000 samples.*on=folds"):
        evaluate(mnist, settings.but(on="loo"))
    assert sweeps.select_validation_method(mnist, settings) == "folds"
    assert "Cross-validation: the error is lowest" in report(mnist, settings)


def test_doubtful_labels_exclude_the_sample_itself_under_pca(small):
    labels = small.train.labels.copy()
    labels[row := np.flatnonzero(labels == 1)[0]] = 0
    data = replace(small, train=replace(small.train, labels=labels))
    assert (
        row
        in browsing.create_doubtful_labels_task(
            data, Settings(reduce="pca", augment="shift")
        ).get_result()
    )


def test_the_model_table_says_when_it_replaces_leave_one_out():
    data = load("load_digits")
    table = compare_models(data, Settings(on="loo", train_size=60))
    expected = evaluate(data, Settings(on="folds", folds=10, train_size=60))
    assert table.scores["kNN"].test_error == expected.errors / 60
    assert "10 folds in place of leave-one-out" in table.describe_scoring()
    assert spreadsheets.tabulate_models(table).header[2] == "Cross-validation error"


@pytest.mark.parametrize("on", ["loo", "folds", "train", "validation"])
def test_the_cross_check_scores_what_the_settings_name(small, on):
    settings = Settings(on=on, split="50/25/25", seed=3)
    evaluation = evaluate(small, settings.but(k=5, features="binary", ties="smallest"))
    x, scored_x = (
        (s.images >= 127).reshape(-1, 784) * 1.0
        for s in (evaluation.data.train, evaluation.scored_split)
    )
    peer, y = KNeighborsClassifier(5, algorithm="brute"), evaluation.data.train.labels
    if on in ("loo", "folds"):
        folds = LeaveOneOut() if on == "loo" else PredefinedSplit(evaluation.table.folds)
        predicted = cross_val_predict(peer, x, y, cv=folds)
    else:
        predicted = peer.fit(x, y).predict(scored_x)
    result = walkthrough.create_cross_check_task(evaluation.data, settings).get_result()
    assert (result.knn_errors, result.total) == (evaluation.errors, evaluation.total)
    assert all("are all" in disagreement.cause for disagreement in result.disagreements)
    # scikit-learn's own calls differ from each other only on samples that a tie decides.
    tied_count = evaluation.is_decided_by_tie(np.arange(evaluation.total)).sum()
    assert (
        abs(result.sklearn_errors - (predicted != evaluation.scored_split.labels).sum())
        <= tied_count
    )


def test_the_cross_check_of_leave_one_out_on_semeion(shared):
    settings = Settings(split="all", on="loo")
    data = evaluate(load(shared / "datasets/semeion.data"), settings).data
    result = walkthrough.create_cross_check_task(data, settings).get_result()
    assert (result.knn_errors, result.total) == (153, 1593)
    assert all("are all" in disagreement.cause for disagreement in result.disagreements)


def test_repeated_random_splits_select_on_the_first_split_only(capsys):
    command = "sweep --json --dataset load_digits --split 50/25/25 --values 1-9 --seed 2 --repeats"
    summaries = []
    for repeats in "14":
        assert main([*command.split(), repeats]) == 0
        summaries.append(json.loads(capsys.readouterr().out))
    single, repeated = summaries
    assert single["errors"] != repeated["errors"]
    assert all(single[key] == repeated[key] for key in ("best_k", "test_errors", "test_total"))


def test_repeats_with_equal_errors_still_average_the_cross_entropy():
    data, settings = load("load_digits"), Settings(classes="0,1", k=9, train_size=60)
    results = [evaluate(data, settings.but(seed=seed)) for seed in range(3)]
    curve = sweep(data, settings, values=[9], repeats=3)
    expected = np.mean([result.cross_entropy() for result in results])
    assert curve.spread is None and curve.cross_entropy[0] == pytest.approx(expected) != 0
