"""Time the pages in Chromium, against minimal Streamlit apps."""

import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from urllib.parse import parse_qsl

from playwright.sync_api import Browser, Page

from benchmarks.load import DRAWING_LINK, wait_until_idle
from benchmarks.report import (
    DATASETS,
    TIMING_COLUMNS,
    compare_timings,
    measure_seconds,
    print_heading,
)
from knncore import Dataset, Settings, load
from knncore.experiments import preparation
from knncore.settings import OPTIONS
from pages.components import sidebar
from pages.state import url_codec
from tests.harness import ROOT, Server, launch_chromium, navigate_to, run_server, wait_for_script

PEER_DIRECTORY = Path(__file__).parent / "peers"
REPEATS = 9
# A link's query, and the name and value of the setting that is then selected in the sidebar.
FIRST_RESULT_CASES = (
    ("", "metric", "manhattan"),
    ("", "metric", "chebyshev"),
    ("", "metric", "minkowski"),
    ("features=gradients", "metric", "double_elastic"),
    ("", "on", "loo"),
    ("", "on", "folds"),
    ("", "reduce", "pca"),
    ("train_size=1000", "subset", "prototypes"),
    ("", "features", "standardised"),
    ("", "augment", "shift"),
)
# Measures from the rerun request, which excludes a widget's debounce delay, until the last
# message has been painted.
TIMER_SCRIPT = """
const send = WebSocket.prototype.send;
const stopTimer = () => (window.duration = performance.now() - window.requestTime);
const stopAfterPaint = () => setTimeout(() => requestAnimationFrame(() => setTimeout(stopTimer)));
WebSocket.prototype.send = function (message) {
  window.requestTime ??= performance.now();
  this.addEventListener("message", stopAfterPaint);
  send.call(this, message);
};
"""
RERUN_DURATION_SCRIPT = """performance.now() > window.requestTime + window.duration + 400
  && document.querySelector("[data-test-script-state=notRunning]") && window.duration"""
FIRST_RESULT_DURATION_SCRIPT = f"""document.querySelector(".knn-partial")
  ? performance.now() - window.requestTime : {RERUN_DURATION_SCRIPT}"""


def _open_timed_page(browser: Browser, url: str) -> Page:
    """Open `url` in a new page with `TIMER_SCRIPT` installed, and wait for its script."""
    page = browser.new_page(viewport={"width": 1366, "height": 900})
    page.add_init_script(TIMER_SCRIPT)
    page.goto(url)
    wait_for_script(page)
    return page


def _measure_rerun(
    page: Page, action: Callable[[Page, int], None], repeats: int = REPEATS
) -> float:
    """Return the median seconds of the rerun that `action` triggers, over `repeats` calls."""
    durations = []
    for repeat_index in range(repeats):
        page.evaluate("window.requestTime = window.duration = undefined")
        action(page, repeat_index)
        durations.append(
            page.wait_for_function(RERUN_DURATION_SCRIPT, timeout=60_000).json_value() / 1000
        )
    return float(median(durations))


def _step_k(page: Page, repeat_index: int) -> None:
    """Increase k on even repeats, and decrease it on odd ones."""
    page.get_by_role("slider").first.press("ArrowLeft" if repeat_index % 2 else "ArrowRight")


def _select_option(label: str, options: tuple[str, str], page: Page, repeat_index: int) -> None:
    """Select one of the two `options` in the combobox `label`, alternating between repeats."""
    page.get_by_role("combobox", name=label, exact=True).click()
    page.get_by_role("option", name=options[repeat_index % 2], exact=True).click()


def _change_page(page: Page, repeat_index: int) -> None:
    page.get_by_role("button", name="Previous page" if repeat_index % 2 else "Next page").click()


def _navigate_to_page(title: str, page: Page, _repeat_index: int) -> None:
    navigate_to(page, title)


def _move_query_point(page: Page, repeat_index: int) -> None:
    page.locator(".knn-surface").click(position={"x": 60 + 30 * repeat_index, "y": 200})


def _toggle_matrix_filter(page: Page, _repeat_index: int) -> None:
    page.locator(".knn-matrix button").last.click()


ACTIONS: dict[str, dict[str, Callable[[Page, int], None]]] = {
    "Mistakes": {
        "k": _step_k,
        "vote": partial(_select_option, "Vote", ("Distance-weighted", "Majority")),
        "gallery page": _change_page,
        "filter": _toggle_matrix_filter,
    },
    "Sweep": {"k": _step_k},
    "Explore": {"grid page": _change_page},
    "Compare": {"k": _step_k},
}


def _measure_stroke_latency(page: Page, canvas_selector: str, result_selector: str) -> float:
    """Return the median seconds from mouse-up until `result_selector` changes. Strokes differ."""
    box, durations = page.locator(canvas_selector).last.bounding_box(), []
    if box is None:
        raise RuntimeError(f"The canvas {canvas_selector!r} is not visible.")
    markup_expression = f"document.querySelector('{result_selector}')?.innerHTML"
    for repeat_index in range(REPEATS):
        previous_markup = page.evaluate(markup_expression)
        page.mouse.move(box["x"] + 100 + 3 * repeat_index, box["y"] + 40)
        page.mouse.down()
        page.mouse.move(
            box["x"] + 140 - 4 * repeat_index, box["y"] + 150 + 9 * repeat_index, steps=10
        )
        start = time.perf_counter()
        page.mouse.up()
        page.wait_for_function(f"before => {markup_expression} != before", arg=previous_markup)
        durations.append(time.perf_counter() - start)
        wait_for_script(page)
        if (
            result_selector == ".knn-prediction"
        ):  # otherwise the app would also segment the earlier strokes
            page.get_by_role("button", name="Clear").click()
            wait_for_script(page)
    return median(durations)


def _measure_indexing(data: Dataset, settings: Settings) -> float:
    """Return how many seconds longer the first search of a model takes than the second."""
    model_task, queries = preparation.create_model_task(data, settings), data.test.images[:40]
    first_seconds = measure_seconds(lambda: model_task.get_result().search(queries, 1))
    model = model_task.get_result()
    return first_seconds - measure_seconds(lambda: model.search(queries, 1))


def _measure_first_result(page: Page, name: str, value: str) -> float:
    """Set the option `name` to `value`, and return the seconds until the first partial result."""
    option = OPTIONS[name]
    label = group = option.group
    if name not in sidebar.SETTING_GROUPS[group]:
        page.get_by_role("button", name="More").nth(
            list(sidebar.SETTING_GROUPS).index(group)
        ).click()
        label = option.label
    page.evaluate("window.requestTime = window.duration = undefined")
    _select_option(label, (option.choices[value],) * 2, page, 0)
    return float(
        page.wait_for_function(FIRST_RESULT_DURATION_SCRIPT, timeout=60_000).json_value() / 1000
    )


def _benchmark_first_results(browser: Browser, server: Server) -> None:
    mnist = load("mnist")
    with _open_timed_page(browser, f"{server.url}/mistakes") as page:
        rerun_seconds = _measure_rerun(page, _step_k)
    for link, name, value in FIRST_RESULT_CASES:
        settings = url_codec.decode_query("mistakes", dict(parse_qsl(link)))[0].but(**{name: value})
        max_seconds = 3 * rerun_seconds + _measure_indexing(mnist, settings)
        with _open_timed_page(browser, f"{server.url}/mistakes?{link}") as page:
            first_result_seconds = _measure_first_result(page, name, value)
        compare_timings(
            f"first figure, {name} {value}",
            first_result_seconds,
            "3 changes and indexing",
            max_seconds,
            1,
        )
        wait_until_idle(server)


def _measure_cold_start(
    browser: Browser, script: Path, ready_selector: str, link: str = ""
) -> float:
    """Return the median seconds from starting `script` until `link` shows `ready_selector`."""
    durations = []
    for _ in range(3):
        page, start = browser.new_page(), time.perf_counter()
        with (
            tempfile.TemporaryDirectory() as cache_directory,
            run_server(script=script, env={"XDG_CACHE_HOME": cache_directory}) as server,
        ):
            page.goto(f"{server.url}/{link}")
            page.wait_for_function(f"document.querySelector('{ready_selector}')")
            durations.append(time.perf_counter() - start)
        page.close()
    return median(durations)


def main() -> None:
    print_heading("Pages", TIMING_COLUMNS)
    with launch_chromium() as browser:
        knn_seconds = _measure_cold_start(browser, ROOT / "app.py", ".knn-outcome")
        compare_timings(
            "cold server to Home",
            knn_seconds,
            "an empty app",
            _measure_cold_start(browser, PEER_DIRECTORY / "empty.py", "h1"),
            0.5,
        )
        drawing_seconds = _measure_cold_start(
            browser, ROOT / "app.py", ".knn-recognised-text", DRAWING_LINK
        )
        compare_timings(
            "cold server and empty cache to a drawing",
            drawing_seconds,
            "cold Home",
            knn_seconds,
            1 / 1.5,
        )
        with (
            run_server(script=PEER_DIRECTORY / "chart.py") as server,
            _open_timed_page(browser, server.url) as page,
        ):
            chart_seconds = _measure_rerun(page, _step_k)
        with (
            run_server(script=PEER_DIRECTORY / "canvas.py") as server,
            _open_timed_page(browser, server.url) as page,
        ):
            canvas_seconds = _measure_stroke_latency(page, "canvas", "h2")
        with run_server() as server:
            for link in ("draw", "mistakes"):  # otherwise the warm-up would overlap the timings
                _open_timed_page(browser, f"{server.url}/{link}").close()
            for name in list(DATASETS)[:2]:
                with _open_timed_page(browser, f"{server.url}/?dataset={DATASETS[name]}") as page:
                    for title, actions in ACTIONS.items():
                        compare_timings(
                            f"{name}: open {title}",
                            _measure_rerun(page, partial(_navigate_to_page, title), 1),
                        )
                        wait_for_script(page)
                        for control, action in actions.items():
                            if (name, control) == ("book", "gallery page"):
                                continue  # its errors fit on one page
                            knn_seconds = _measure_rerun(page, action)
                            compare_timings(
                                f"{name}: {title}, change {control}",
                                knn_seconds,
                                "one chart",
                                chart_seconds,
                                0.5,
                            )
            with _open_timed_page(browser, f"{server.url}/learn?step=4") as page:
                compare_timings(
                    "Learn: change k", _measure_rerun(page, _step_k), "one chart", chart_seconds, 1
                )
                compare_timings(
                    "Learn: drag the query",
                    _measure_rerun(page, _move_query_point),
                    "one chart",
                    chart_seconds,
                    1,
                )
            with _open_timed_page(browser, f"{server.url}/draw") as page:
                knn_seconds = _measure_stroke_latency(
                    page, ".knn-canvas-container canvas", ".knn-prediction"
                )
            compare_timings(
                "pen lifted to answer",
                knn_seconds,
                "drawable canvas, scikit-learn",
                canvas_seconds,
                2,
            )
            _benchmark_first_results(browser, server)
