"""CSV escaping, code snippets and the standard report."""

import csv
import io
import re

import numpy as np
import pytest

from knncore import Comparison, Settings, evaluate, load, report, sweep
from knncore.reports import snippets
from knncore.reports.spreadsheets import Table


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1", "@A1", " =1", "\t=1", "a;=1", "a\r=1"])
def test_csv_escapes_formulas_in_text_cells(text):
    _, (cell, number) = csv.reader(io.StringIO(Table(["a", "b"], [[text, -1]]).to_csv(), ""))
    assert "'" in cell and cell.replace("'", "") == text and number == "-1"


def test_snippets_reproduce_their_results(mnist, capsys):
    a = Settings(k=5, vote="rank", order="shuffled", seed=2, train_size=400, test_size=100)
    b = a.but(features="deskewed")
    comparison, curve = (
        Comparison(evaluate(mnist, a), evaluate(mnist, b)),
        sweep(mnist, a, on="loo"),
    )
    small_train_result = evaluate(mnist, a.but(train_size=30))
    for code, expected in {
        snippets.format_evaluation_code(a): f"{comparison.a.errors} errors in 100",
        snippets.format_sweep_code(
            a, ["loo"]
        ): f"loo errors: {curve.errors.tolist()}\nbest: {curve.best_k}",
        snippets.format_sweep_code(
            a, ["test"], "train_size", [30, 400]
        ): f"test errors: {[small_train_result.errors, comparison.a.errors]}",
        snippets.format_comparison_code(
            a, b
        ): f"{comparison.a.errors} {comparison.b.errors} p = {comparison.p_value}",
    }.items():
        exec(code, {})
        assert capsys.readouterr().out.strip() == expected


def test_report_is_self_contained_and_escapes_labels(small):
    labels = np.array(["<script>x</script>", "b&w"])[small.train.labels % 2]
    data = load((small.train.images, labels))
    html = report(data, Settings(split="50/25/25"))
    errors = evaluate(data, Settings(split="50/25/25")).errors
    assert f"{errors} errors in 150" in html and "Validation set: the error is lowest" in html
    assert "<svg" in html and "Confusion matrix" in html and "knncore.evaluate" in html
    assert (
        "<td>&lt;script&gt;" in html
        and "<td><script" not in html
        and "figcaption><script" not in html
    )
    assert all(url.startswith("data:") for url in re.findall(r'(?:src|href)="([^"]*)', html))
