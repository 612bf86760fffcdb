"""The commands' output, files and exit status."""

import json
import subprocess
import sys

import pytest
from PIL import Image

from knncore.cli.main import main
from knncore.handwriting import templates
from tests import synthetic_images
from tests.harness import ROOT
from tests.io.writers import build_dataset_files, encode_bitmap, encode_zip


@pytest.fixture
def cli(capsys):
    """A function that runs a command line, checks its exit status and returns its output."""

    def run_command(command_line, *paths, expected_status=0):
        assert main([*command_line.split(), *map(str, paths)]) == expected_status
        return capsys.readouterr()

    return run_command


@pytest.mark.parametrize(("options", "errors"), [("", 283), ("--preset sklearn", 312)])
def test_evaluate_prints_errors_as_json(cli, options, errors):
    summary = json.loads(cli(f"evaluate --json {options}").out)
    assert (summary["errors"], summary["total"], len(summary["mistakes"])) == (
        errors,
        10_000,
        errors,
    )
    assert summary["mistakes"][0].keys() == {"name", "label", "predicted"}


def test_textbook_preset_lists_the_expected_errors(cli, shared):
    assert cli("evaluate --preset textbook").out.count("came back with") == 11
    assert cli("evaluate --preset textbook --vote rank").out.count("came back with") == 10
    assert "11/10 of 946" in cli("compare --preset textbook").out


@pytest.mark.parametrize(("on", "total"), [("test", 70), ("loo", 200), ("folds", 200)])
def test_sweep_prints_errors_for_every_k(cli, on, total):
    summary = json.loads(cli(f"sweep --json --train-size 200 --test-size 70 --on {on}").out)
    assert (summary["k"], len(summary["errors"]), summary["total"]) == (
        [*range(1, 101)],
        100,
        total,
    )


def test_compare_prints_exclusive_errors_and_p_value(cli):
    out = cli("compare --json --train-size 500 --test-size 300 --b-preset best").out
    summary = json.loads(out)
    gain = summary["a"]["errors"] - summary["b"]["errors"]
    assert gain == len(summary["only_a"]) - len(summary["only_b"]) > 0 and summary["p"] < 0.01


def test_info_summarises_a_dataset_path(cli, tmp_path):
    (path := tmp_path / "set.zip").write_bytes(encode_zip(build_dataset_files("book")))
    summary = json.loads(cli("info --json --dataset", path).out)
    expected = {"train": 12, "test": 8, "shape": [8, 8], "classes": [0, 1, 2, 3]}
    assert summary.items() >= expected.items()


def test_submit_prints_kaggle_csv(cli, shared):
    lines = cli("submit --dataset", shared / "datasets/kaggle").out.splitlines()
    assert (lines[:2], len(lines)) == (["ImageId,Label", "1,2"], 206)


def test_predict_reports_invalid_files_and_continues(cli, tmp_path, mnist, rng):
    seven, nine = (
        templates.get_example_strokes("crossed 7"),
        templates.get_example_strokes("curled 9"),
    )
    synthetic_images.render_photo(
        synthetic_images.arrange_in_lines([[seven, nine], [nine]], rng), rng
    ).save(tmp_path / "a.jpg")
    (tmp_path / "b.png").write_text("not a picture")
    (tmp_path / "c.txt").write_bytes(encode_bitmap(mnist.test.images[1] // 128))
    (tmp_path / "d.jsonl").write_text(
        json.dumps({"strokes": [stroke.tolist() for stroke in seven]})
    )
    out, err = cli("predict --json", *sorted(tmp_path.iterdir()), expected_status=2)
    assert [json.loads(line)["text"] for line in out.splitlines()] == ["79\n9", "2", "7"]
    assert "b.png is not a picture" in err


@pytest.mark.parametrize(
    ("command_line", "expected_message"),
    [
        ("evaluate -k 101", "from 1 to 100"),
        ("evaluate --vote loudest", "majority, rank"),
        ("evaluate -k 9 --train-size 5", "only 5 training"),
        ("info --dataset nowhere", "nowhere does not exist"),
        ("predict nowhere.png", "nowhere.png"),
        ("submit", "no unlabelled"),
        ("serve --port 0", "port must be"),
    ],
)
def test_invalid_input_exits_with_status_2(cli, command_line, expected_message):
    out, err = cli(command_line, expected_status=2)
    assert out == "" and expected_message in err


def test_cli_imports_no_heavy_library():
    code = "import sys, knncore.cli.main; print(*sys.modules)"
    loaded_modules = subprocess.check_output(
        [sys.executable, "-c", code], cwd=ROOT, text=True
    ).split()
    assert not {"streamlit", "plotly", "sklearn", "pandas", "scipy"} & set(loaded_modules)


def test_app_starts_without_scikit_learn():
    code = "import sys; from streamlit.testing.v1 import AppTest as A; "
    code += "assert A.from_file('app.py', default_timeout=60).run().title; print(*sys.modules)"
    assert (
        "sklearn"
        not in subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).split()
    )


def test_submit_preserves_sample_ids(cli, shared, tmp_path):
    lines = cli("submit --dataset", shared / "datasets/trainingSample.zip").out.splitlines()
    assert lines[1].startswith("img_0.jpg,") and len(lines) == 601
    (tmp_path / "train.csv").write_bytes(build_dataset_files("kaggle")["train.csv"])
    header = "id," + ",".join(f"pixel{n}" for n in range(64))
    (tmp_path / "test.csv").write_text(
        "\n".join([header, *(f"{n}" + ",0" * 64 for n in (0, 1, 7))])
    )
    out = cli("submit --dataset", tmp_path).out
    assert [line.split(",")[0] for line in out.splitlines()] == ["ImageId", "0", "1", "7"]
    assert "\r" not in out  # Windows adds its own


def test_predict_expands_wildcards_and_continues_after_one_pixel_wide_images(cli, tmp_path, rng):
    Image.new("L", (2000, 1), 255).save(tmp_path / "a.png")
    Image.fromarray(rng.integers(0, 256, (2000, 1), "u1")).save(tmp_path / "b.png")
    synthetic_images.render_photo(templates.get_example_strokes("crossed 7"), rng).save(
        tmp_path / "c.png"
    )
    (tmp_path / "d.txt").write_text("hello world")
    out, err = cli("predict", tmp_path / "*.*", expected_status=2)
    assert out.endswith("c.png: 7\n") and "a.png looks blank" in err
    assert "'hello world' holds 'h', but a bitmap is written in 0 and 1" in err


def test_check_prints_cause_and_differences(cli, shared):
    summary = json.loads(
        cli("check --json --preset textbook", shared / "awkward/printed_array.txt").out
    )
    assert summary["explained"] and "k = 5" in summary["cause"] and summary["total"] == 946
    assert summary["differences"][0].keys() == {"name", "yours", "expected"}
    out = cli("check --preset textbook", shared / "awkward/book_names_with_folder.csv").out
    assert "3_55.txt: yours 3, expected 9" in out and "distance" in out


def test_serve_listens_on_localhost_by_default(cli, monkeypatch):
    monkeypatch.setattr("runpy.run_module", lambda *_, **__: None)
    monkeypatch.setattr(sys, "argv", [])
    for command_line, address in {"serve": "127.0.0.1", "serve --host": "0.0.0.0"}.items():
        cli(command_line)
        assert f"--server.address={address}" in sys.argv


def test_serve_passes_a_port_only_if_one_is_given(cli, monkeypatch):
    monkeypatch.setattr("runpy.run_module", lambda *_, **__: None)
    monkeypatch.setattr(sys, "argv", [])
    for command_line, expected in {
        "serve": [],
        "serve --port 9000": ["--server.port=9000"],
    }.items():
        cli(command_line)
        assert [argument for argument in sys.argv if "server.port" in argument] == expected


def test_report_overwrites_only_an_explicit_output_path(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    command, path = "report --train-size 60 --test-size 20", tmp_path / "report.html"
    cli(command)
    assert "errors in 20" in path.read_text("utf-8")
    path.write_text("edited")
    assert (
        "report.html exists" in cli(command, expected_status=2).err and path.read_text() == "edited"
    )
    cli(f"{command} -o report.html")
    assert "errors in 20" in path.read_text("utf-8")
