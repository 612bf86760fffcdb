"""A cold server's first sessions import modules and set the server up in parallel threads."""

import ast
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import expect

from pages.components.page_shell import PAGE_TITLES
from tests.harness import ROOT, run_server, wait_for_script
from tests.websocket_client import WebSocketClient, request_page

SMALL_DATASET_QUERY = "train_size=300&test_size=100"
SCRIPTS = [ROOT / "app.py", *sorted((ROOT / "pages").glob("*.py"))]
HEADINGS = PAGE_TITLES | {"home": "KNN Digits Lab", "check": "Check my code"}


def open_simultaneously(server, page_names):
    """Connect one client per entry of `page_names`, then send all requests at once."""
    barrier = threading.Barrier(len(page_names), timeout=60)

    def open_page(page_name):
        with WebSocketClient(server) as client:
            barrier.wait()
            return client.open_page(f"{page_name}?{SMALL_DATASET_QUERY}")

    with ThreadPoolExecutor(len(page_names)) as pool:
        return list(pool.map(open_page, page_names))


def find_failed_pages(page_names, responses):
    """Return the `page_names` whose response has an error or lacks the page's heading."""
    return [
        name
        for name, response in zip(page_names, responses, strict=True)
        if response.has_failed
        or response.is_refused
        or f'body: "{HEADINGS[name]}"' not in response.text
    ]


def run_python(source):
    """Run `source` in a new interpreter, and return its standard output."""
    command = [sys.executable, "-c", source]
    return subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, text=True, check=True).stdout


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda script: script.name)
def test_preload_is_the_first_import(script):
    statements = [
        ast.unparse(node)
        for node in ast.parse(script.read_text("utf-8")).body
        if isinstance(node, ast.Import | ast.ImportFrom)
    ]
    loaded_packages = {"streamlit", *sys.stdlib_module_names}
    first_import = next(
        line for line in statements if line.split()[1].partition(".")[0] not in loaded_packages
    )
    assert first_import == "import pages.server.preload"


def test_preload_covers_every_package_with_imports_and_omits_slow_libraries():
    output = run_python("""
import ast, importlib, inspect, pkgutil, sys
import pages.server.preload
preloaded = set(sys.modules)
for module in pkgutil.walk_packages(["pages/views"], "pages.views."):
    importlib.import_module(module.name)
for name in set(sys.modules) - preloaded:
    module = sys.modules[name]
    if hasattr(module, "__path__") and name.partition(".")[0] not in sys.stdlib_module_names:
        nodes = ast.walk(ast.parse(inspect.getsource(module)))
        if any(isinstance(node, ast.Import | ast.ImportFrom) for node in nodes):
            print(name)
print(*{"sklearn", "scipy", "pandas"} & set(sys.modules))
""")
    assert output.split() == []


def test_concurrent_callers_initialise_the_server_once():
    output = run_python("""
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pages.server import heap, startup

barrier = threading.Barrier(2, timeout=1)  # holds the first caller until a second one enters

def record_call():
    print("called")
    with suppress(threading.BrokenBarrierError):
        barrier.wait()

heap.configure_allocator = record_call
with ThreadPoolExecutor(2) as pool:
    list(pool.map(lambda _: startup.initialise_server(), range(2)))
""")
    assert output.count("called") == 1


@pytest.mark.parametrize("visitors_per_page", [1, 3])
def test_simultaneous_first_visitors_get_every_page(visitors_per_page):
    page_names = list(PAGE_TITLES) * visitors_per_page
    with run_server() as server:
        responses = open_simultaneously(server, page_names)
        assert find_failed_pages(page_names, responses) == [], server.log.read_text()
        responses = [request_page(server, f"{name}?{SMALL_DATASET_QUERY}") for name in PAGE_TITLES]
        assert find_failed_pages(PAGE_TITLES, responses) == [], server.log.read_text()
        assert "Traceback" not in server.log.read_text()


def test_every_page_renders_in_chromium(server, page_factory):
    page = page_factory(f"{server.url}/?{SMALL_DATASET_QUERY}")
    for name, heading in HEADINGS.items():
        page.goto(f"{server.url}/{name}?{SMALL_DATASET_QUERY}")
        expect(page.locator("h1")).to_have_text(heading)
        wait_for_script(page)
        expect(page.get_by_test_id("stAlertContentError")).to_have_count(0)
        expect(page.get_by_test_id("stException")).to_have_count(0)
