"""Only the adapter depends on Streamlit's and Starlette's internals."""

import ast

import pytest

from tests.harness import ROOT

ADAPTER_PATH = ROOT / "pages" / "server" / "streamlit_adapter.py"


def is_internal(module_name):
    """Return whether `module_name` is Starlette or a non-public part of Streamlit."""
    package, _, submodule = module_name.partition(".")
    is_public = submodule.partition(".")[0] in ("", "typing")
    return package == "starlette" or (package == "streamlit" and not is_public)


def find_internal_imports(source):
    """Return the names of the internal modules that the Python `source` imports."""
    names = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            names += [f"{node.module}.{alias.name}" for alias in node.names]
    return list(filter(is_internal, names))


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("import streamlit as st", []),
        ("from streamlit.typing import UploadedFile", []),
        ("from streamlit import runtime", ["streamlit.runtime"]),
        ("def load():\n    import streamlit.net_util", ["streamlit.net_util"]),
        ("import starlette", ["starlette"]),
    ],
)
def test_internal_imports_are_detected(source, expected):
    assert find_internal_imports(source) == expected


def test_only_the_adapter_imports_internals():
    patterns = ("app.py", "pages/**/*.py", "knncore/**/*.py", "benchmarks/**/*.py")
    paths = [path for pattern in patterns for path in ROOT.glob(pattern)]
    importers = [path for path in paths if find_internal_imports(path.read_text("utf-8"))]
    assert importers == [ADAPTER_PATH]
