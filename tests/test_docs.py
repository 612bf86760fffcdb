"""The documentation's examples run, its links resolve, and it covers every option."""

import re

import pytest

from knncore.cli.main import main
from knncore.settings import OPTIONS
from pages.state import url_codec
from tests.harness import ROOT

DOC_PATHS = [ROOT / "README.md", ROOT / "CHANGELOG.md", ROOT / "data/README.md"]
DOC_PATHS += sorted((ROOT / "docs").glob("*.md"))


def read_code_blocks(path, language):
    """Return the concatenated `language` code blocks of the Markdown file at `path`."""
    return "".join(re.findall(rf"```{language}\n(.*?)```", (ROOT / path).read_text("utf-8"), re.S))


@pytest.mark.parametrize("name", ["README.md", "docs/python.md", "docs/architecture.md"])
def test_python_examples_print_the_output_in_their_comments(name, capsys):
    code = read_code_blocks(name, "python")
    exec(code, {})
    assert capsys.readouterr().out.splitlines() == re.findall(r"  # (.*)", code) != []


@pytest.mark.parametrize(
    ("commands", "expected"),
    [
        pytest.param(commands.splitlines(), expected, id=commands.splitlines()[-1])
        for name in ("docs/command-line.md", "docs/homework.md")
        for commands, expected in re.findall(
            r"((?:knn-digits .*\n)+)(?:# (.*))?", read_code_blocks(name, "sh")
        )
    ],
)
def test_command_examples_print_the_output_in_their_comments(
    commands, expected, shared, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    for line in commands:
        command, _, output_file = line.partition(" > ")
        assert main(command.split()[1:]) == 0
        output = capsys.readouterr().out
        if output_file:
            (tmp_path / output_file).write_text(output)
        else:
            assert expected and expected in output
    file_names = re.findall(r"\w+\.(?:png|html|csv)", " ".join(commands))
    assert {path.name for path in tmp_path.iterdir() if path.stat().st_size} == set(file_names)


def test_example_drawing_and_links_are_valid(tmp_path, capsys):
    (path := tmp_path / "seven.jsonl").write_text(
        read_code_blocks("docs/data.md", "json").split("\n")[0]
    )
    assert main(["predict", str(path)]) == 0 and capsys.readouterr().out.endswith(": 7\n")
    for page, query in re.findall(r"/(\w+)\?(.*)", read_code_blocks("docs/links.md", "text")):
        assert (
            url_codec.decode_query(
                page, dict(parameter.split("=") for parameter in query.split("&"))
            )[2]
            == []
        )


def test_every_parameter_and_choice_is_documented():
    text = " ".join(page.read_text("utf-8") for page in DOC_PATHS)
    options = [
        (name, parameter.option)
        for view in url_codec.VIEW_PARAMETERS.values()
        for name, parameter in view.items()
    ]
    terms = {term for name, option in options for term in (name, *option.choices)}
    terms |= {choice for option in OPTIONS.values() for choice in option.choices}
    assert {term for term in terms if f"`{term}`" not in text} == set()


@pytest.mark.parametrize("page", DOC_PATHS, ids=lambda page: page.name)
def test_relative_links_and_anchors_resolve(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]+)#?([^)]*)\)", page.read_text("utf-8")):
        assert (page.parent / target).exists()
        if anchor:
            titles = re.findall(r"^#+ (.*)", (page.parent / target).read_text("utf-8"), re.M)
            assert anchor in [
                re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles
            ]
