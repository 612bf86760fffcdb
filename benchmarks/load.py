"""Load tests of one real server on loopback, with WebSocket clients in place of browsers."""

import itertools
import re
import shutil
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

import psutil

from benchmarks.report import MEASUREMENT_COLUMNS, format_duration, print_heading, print_measurement
from knncore.handwriting import stroke_codec, templates
from pages.state import url_codec
from tests.harness import ROOT, Server, run_server
from tests.websocket_client import TIMEOUT_SECONDS, PageResponse, WebSocketClient, request_page

MAX_MEMORY_MB = 1200
VISITOR_COUNT = 30
DRAWING_LINK = (
    f"draw?drawing={stroke_codec.encode_strokes(templates.get_example_strokes('crossed 7'))}"
)
SEARCH_QUERIES = [
    f"features={features}&metric={metric}&order={order}"
    for order, metric, features in itertools.product(
        ("given", "reversed", "shuffled"),
        ("euclidean", "cosine", "elastic", "manhattan"),
        ("pixels", "binary", "deskewed", "gradients"),
    )
    if metric != "elastic" or features == "gradients"
]


def read_peak_megabytes(server: Server) -> float:
    """Return the peak resident memory of `server`, in MB."""
    status = Path(f"/proc/{server.pid}/status").read_text()
    return int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) * 1024 / 1e6


def wait_until_idle(server: Server) -> float:
    """Wait until `server` uses at most 25% of one core, and return the seconds waited."""
    start, process = time.perf_counter(), psutil.Process(server.pid)
    while process.cpu_percent(0.2) > 25:
        pass
    return time.perf_counter() - start


def _print_peak_memory(description: str, server: Server, max_megabytes: int) -> None:
    peak = read_peak_megabytes(server)
    print_measurement(
        f"{description}: peak memory",
        f"{peak:,.0f} MB",
        f"{max_megabytes:,} MB",
        peak < max_megabytes,
    )


def _print_served_count(
    description: str, responses: list[PageResponse], expected_text: str = ""
) -> None:
    """Print how many `responses` contain `expected_text` and no error. The target is all."""
    served_count = sum(
        expected_text in response.text and not response.is_refused and not response.has_failed
        for response in responses
    )
    max_seconds = max(response.seconds for response in responses)
    text = f"{served_count} of {len(responses)}, the slowest in {format_duration(max_seconds)}"
    print_measurement(f"{description}: served", text, "all", served_count == len(responses))


def _benchmark_same_link(server: Server, pool: ThreadPoolExecutor) -> None:
    """Check that simultaneous requests for one uncached link share a single search."""
    responses = list(
        pool.map(request_page, [server] * VISITOR_COUNT, ["mistakes?k=3"] * VISITOR_COUNT)
    )
    _print_served_count("30 visitors, one cold link", responses, '"283"')
    search_count = server.log.read_text().count("Searching")
    print_measurement(
        "30 visitors, one cold link: searches", str(search_count), "1", search_count == 1
    )


def _benchmark_distinct_settings(server: Server, pool: ThreadPoolExecutor) -> None:
    """Request different settings per visitor. Every third visitor disconnects after 2 seconds."""
    description = "30 visitors, 30 settings"
    request_page(server, DRAWING_LINK)
    idle_seconds = median(request_page(server, DRAWING_LINK).seconds for _ in range(9))
    timeouts = [2 if index % 3 == 2 else TIMEOUT_SECONDS for index in range(VISITOR_COUNT)]
    links = [f"mistakes?{query}" for query in SEARCH_QUERIES[-VISITOR_COUNT:]]
    futures = [
        pool.submit(request_page, server, *arguments)
        for arguments in zip(links, timeouts, strict=True)
    ]
    busy_seconds = []
    while not all(future.done() for future in futures):
        busy_seconds.append(request_page(server, DRAWING_LINK).seconds)
        time.sleep(1)
    responses = [
        future.result()
        for future, timeout_seconds in zip(futures, timeouts, strict=True)
        if timeout_seconds == TIMEOUT_SECONDS
    ]
    _print_served_count(f"{description}, 10 leave", responses, "Errors in")
    print_measurement(
        f"{description}: the slowest",
        format_duration(max(response.seconds for response in responses)),
    )
    dropped_count = server.log.read_text().count("Dropped")
    print_measurement(f"{description}: jobs dropped", str(dropped_count), "some", dropped_count > 0)
    text = (
        f"{format_duration(median(busy_seconds))}, at worst {format_duration(max(busy_seconds))}; "
        f"idle {format_duration(idle_seconds)}"
    )
    print_measurement(
        f"{description}: a drawing meanwhile",
        text,
        "3× idle",
        median(busy_seconds) < 3 * idle_seconds,
    )


def _benchmark_all_sections(server: Server) -> None:
    """Open every page and section in turn, and measure the peak memory."""
    section_links = [
        f"{page}?show={section}"
        for page, view in url_codec.VIEW_PARAMETERS.items()
        for section, label in (view["show"].option.choices.items() if "show" in view else ())
        if label and section != "p"  # the Minkowski sweep takes minutes, and no extra memory
    ]
    links = [
        *url_codec.VIEW_PARAMETERS,
        DRAWING_LINK,
        *(f"learn?step={step}" for step in range(2, 6)),
        *section_links,
    ]
    _print_served_count("every section", [request_page(server, link) for link in links])
    _print_peak_memory("every section", server, 690)


def _benchmark_long_job(server: Server, pool: ThreadPoolExecutor) -> None:
    """Time a short request during a long job, and the job's cancellation after a disconnect."""
    long_link, textbook_link = (
        "mistakes?on=loo&metric=manhattan",
        "mistakes?preset=textbook&show=listing&order=shuffled&seed={}",
    )
    for link in (DRAWING_LINK, "mistakes", textbook_link.format(0)):
        request_page(server, link)
    idle_seconds = median(
        request_page(server, textbook_link.format(seed)).seconds for seed in range(1, 6)
    )
    long_request = pool.submit(request_page, server, long_link, 7)
    time.sleep(3)
    busy_seconds = median(
        request_page(server, textbook_link.format(seed)).seconds for seed in range(6, 11)
    )
    print_measurement(
        "the book's listing behind leave-one-out with Manhattan",
        f"{format_duration(busy_seconds)}; idle {format_duration(idle_seconds)}",
        "3× idle",
        busy_seconds < 3 * idle_seconds,
    )
    long_request.result()
    stop_seconds = wait_until_idle(server)
    print_measurement(
        "work stops after leaving that", format_duration(stop_seconds), "3 s", stop_seconds < 3
    )
    request_page(server, "compare?show=walkthrough", 7)
    stop_seconds = wait_until_idle(server)
    print_measurement(
        "work stops after leaving the cross-check",
        format_duration(stop_seconds),
        "3 s",
        stop_seconds < 3,
    )


def _benchmark_largest_model(server: Server) -> None:
    """Measure the peak memory of the largest model, after other large jobs were abandoned."""
    for query in ("metric=minkowski", "on=loo", "features=standardised", "augment=shift"):
        request_page(server, f"mistakes?{query}", until_first_result=True)
        wait_until_idle(server)
    _print_served_count(
        "shifted MNIST", [request_page(server, "mistakes?augment=shift")], "Errors in"
    )
    _print_peak_memory("shifted MNIST, after all of these", server, MAX_MEMORY_MB)


def _benchmark_search_behind_largest_model(pool: ThreadPoolExecutor) -> None:
    """Time a new search while another visitor's long search holds the largest model.

    The idle time comes from a separate server, because a second request would hit the cache.
    """
    description = "cosine behind shifted MNIST with Minkowski"
    link, long_link = "mistakes?metric=cosine", "mistakes?augment=shift&metric=minkowski"

    def warm_up(server: Server) -> None:
        request_page(server, "mistakes")
        wait_until_idle(server)

    with run_server() as server:
        warm_up(server)
        idle_seconds = request_page(server, link).seconds
    with run_server() as server, WebSocketClient(server) as client:
        warm_up(server)
        long_request = pool.submit(client.open_page, long_link)  # ends when `client` disconnects
        time.sleep(6)
        was_busy = not long_request.done()
        response = request_page(server, link)
        is_served = "Errors in" in response.text and not (
            response.is_refused or response.has_failed
        )
        print_measurement(
            description,
            f"{format_duration(response.seconds)}; idle {format_duration(idle_seconds)}",
            "3× idle",
            was_busy and is_served and response.seconds < 3 * idle_seconds,
        )
        _print_peak_memory(description, server, MAX_MEMORY_MB)


def _benchmark_code_reloads() -> None:
    """Check that memory does not grow when Streamlit reloads edited code."""
    with tempfile.TemporaryDirectory() as directory:
        for name in ("knncore", "pages", "data", ".streamlit"):
            shutil.copytree(ROOT / name, Path(directory, name))
        script, rss_megabytes = Path(shutil.copy(ROOT / "app.py", directory)), []
        with (
            run_server("--server.fileWatcherType=auto", script=script) as server,
            WebSocketClient(server) as client,
        ):
            for edit_index in range(4):
                client.open_page("explore")
                for link in ("mistakes", DRAWING_LINK):
                    request_page(server, link)
                time.sleep(3)
                rss_megabytes.append(psutil.Process(server.pid).memory_info().rss / 1e6)
                with Path(directory, "knncore/settings.py").open("a") as file:
                    print(f"# {edit_index}", file=file)
                time.sleep(1.5)
            was_reloaded = server.log.read_text().count("Searching") >= len(rss_megabytes)
    text = ", ".join(f"{megabytes:.0f}" for megabytes in rss_megabytes) + " MB"
    print_measurement(
        "memory before and after three code edits",
        text,
        "under 15% more",
        was_reloaded and rss_megabytes[-1] < 1.15 * rss_megabytes[0],
    )


def main() -> None:
    print_heading("Load", MEASUREMENT_COLUMNS)
    with ThreadPoolExecutor(VISITOR_COUNT) as pool:
        with run_server() as server:
            _benchmark_same_link(server, pool)
            _benchmark_long_job(server, pool)
            _benchmark_largest_model(server)
        with run_server() as server:
            _benchmark_all_sections(server)
            _benchmark_distinct_settings(server, pool)
            _print_peak_memory("after all of these", server, MAX_MEMORY_MB)
        _benchmark_search_behind_largest_model(pool)
    _benchmark_code_reloads()
