"""Load tests with simultaneous uploads. Each row uses a separate, warmed-up server."""

import gzip
import tempfile
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.load import (
    DRAWING_LINK,
    MAX_MEMORY_MB,
    VISITOR_COUNT,
    read_peak_megabytes,
    wait_until_idle,
)
from benchmarks.report import MEASUREMENT_COLUMNS, format_duration, print_heading, print_measurement
from knncore import load
from knncore._utils.validation import flatten_samples
from tests.harness import Server, run_server
from tests.websocket_client import DISABLE_XSRF_OPTION, PageResponse, WebSocketClient, request_page

Files = Mapping[str, Path]
CONFIRM_LABEL = "Use this dataset"


@contextmanager
def _run_warm_server() -> Iterator[Server]:
    with run_server(DISABLE_XSRF_OPTION) as server:
        for link in (DRAWING_LINK, "mistakes"):
            request_page(server, link)
        yield server


def _upload_and_browse(
    server: Server, link: str, next_links: tuple[str, ...], files: Files
) -> PageResponse:
    """Upload `files` at `link`. If that gives a dataset, confirm it and open `next_links`."""
    with WebSocketClient(server) as client:
        response = client.upload_files(link, files)
        if CONFIRM_LABEL in response.widgets:
            client.click_button(link, response, CONFIRM_LABEL)
            for next_link in next_links:
                response = client.open_page(next_link)
        return response


def _benchmark_uploads(
    description: str,
    files_per_visitor: list[Files],
    link: str,
    *next_links: str,
    must_serve_all: bool = False,
) -> None:
    """Run one upload per entry of `files_per_visitor` at once, and print the peak memory."""
    with _run_warm_server() as server, ThreadPoolExecutor(len(files_per_visitor)) as pool:
        responses = list(
            pool.map(partial(_upload_and_browse, server, link, next_links), files_per_visitor)
        )
        peak, refused_count = (
            read_peak_megabytes(server),
            sum(response.is_refused for response in responses),
        )
        text = f"{peak:,.0f} MB; {len(responses) - refused_count} answered, {refused_count} refused"
        is_met = (
            peak < MAX_MEMORY_MB
            and not any(response.has_failed for response in responses)
            and not (must_serve_all and refused_count)
        )
        print_measurement(
            description, text, f"{MAX_MEMORY_MB:,} MB" + ", all served" * must_serve_all, is_met
        )


def _write_distinct_copies(path: Path, count: int, padding: bytes) -> list[Path]:
    """Write `count` copies of `path` with different amounts of `padding`, to defeat sharing."""
    paths = [path.with_stem(f"{path.stem}{index}") for index in range(count)]
    for index, copy_path in enumerate(paths):
        copy_path.write_bytes(path.read_bytes() + padding * (index + 1))
    return paths


def _benchmark_dataset_uploads(directory: Path) -> None:
    mnist, rng = load("mnist"), np.random.default_rng(0)
    rows = np.column_stack([mnist.train.labels, flatten_samples(mnist.train.images)])
    train, test = directory / "train.csv", directory / "test.csv"
    np.savetxt(train, rows[:42_000], "%d", ",")
    np.savetxt(test, rows[32_000:, 1:], "%d", ",")
    train_copies = _write_distinct_copies(train, VISITOR_COUNT, b"\n")
    pairs = [{"train.csv": copy, "test.csv": test} for copy in train_copies[:9]]
    _benchmark_uploads(
        "nine upload Kaggle-size pairs, all different", [*pairs], "your_data", "mistakes"
    )
    _benchmark_uploads(
        "thirty upload the same pair",
        [pairs[0]] * VISITOR_COUNT,
        "your_data",
        "mistakes",
        must_serve_all=True,
    )
    _benchmark_uploads(
        "one chooses 30 CSVs of 77 MB", [{copy.name: copy for copy in train_copies}], "your_data"
    )
    for copy in train_copies:
        copy.unlink()

    one_hot = np.zeros((200_000, 1000), np.uint8)
    one_hot[np.arange(len(one_hot)), np.arange(len(one_hot)) % 1000] = 1
    np.savez_compressed(
        path := directory / "hot.npz",
        x=rng.integers(0, 4, (len(one_hot), 2, 2), np.uint8),
        y=one_hot,
    )
    _benchmark_uploads(
        "200,000 images of 2×2, one-hot over 1,000 classes",
        [{path.name: path}],
        "your_data",
        "mistakes",
    )
    large_images = mnist.train.images[:1800].repeat(9, axis=1).repeat(9, axis=2)
    np.savez_compressed(
        path := directory / "large.npz", x=large_images, y=mnist.train.labels[:1800]
    )
    next_links = ("explore?dataset=yours&show=map", "compare?dataset=yours&show=walkthrough")
    _benchmark_uploads(
        "1,800 images of 252×252, then the map and the cross-check",
        [{path.name: path}],
        "your_data",
        *next_links,
    )

    np.savetxt(small_path := directory / "small.csv", rows[:100], "%d", ",")
    with gzip.open(blank_path := directory / "blank.csv.gz", "wb", 1) as file:
        file.writelines([b"\n" * 10**7] * 39)
    with (
        _run_warm_server() as server,
        ThreadPoolExecutor(1) as pool,
        WebSocketClient(server) as idle_client,
        WebSocketClient(server) as busy_client,
    ):
        idle_seconds = idle_client.upload_files("your_data", {"a.csv": small_path}).seconds
        pool.submit(request_page, server, "mistakes?on=loo&metric=manhattan", 6)
        request_page(server, "mistakes?on=loo&metric=manhattan", 3)
        busy_seconds = busy_client.upload_files("your_data", {"b.csv": small_path}).seconds
        print_measurement(
            "100 rows behind leave-one-out with Manhattan",
            f"{format_duration(busy_seconds)}; idle {format_duration(idle_seconds)}",
            "3× idle",
            busy_seconds < 3 * idle_seconds,
        )
    with _run_warm_server() as server:
        with WebSocketClient(server) as client:
            client.upload_files("your_data", {blank_path.name: blank_path}, timeout_seconds=0.3)
        stop_seconds = wait_until_idle(server)
        print_measurement(
            "work stops after leaving a gzip of blank lines",
            format_duration(stop_seconds),
            "3 s",
            stop_seconds < 3,
        )


def _benchmark_image_uploads(directory: Path) -> None:
    digit = Image.fromarray(255 - load("mnist").train.images[1]).convert("RGBA")
    digit.resize((8000, 6000), Image.Resampling.NEAREST).save(
        png := directory / "a.png", compress_level=1
    )
    digit.convert("RGB").resize((4000, 3000)).save(jpeg := directory / "a.jpg")
    for description, path, count in (
        ("five upload a 48 MP RGBA PNG", png, 5),
        ("thirty upload a 12 MP JPEG", jpeg, VISITOR_COUNT),
    ):
        _benchmark_uploads(
            description,
            [{path.name: copy} for copy in _write_distinct_copies(path, count, b"\0")],
            "draw?input=upload",
        )


def main() -> None:
    print_heading("Uploads", MEASUREMENT_COLUMNS)
    with tempfile.TemporaryDirectory() as directory:
        _benchmark_dataset_uploads(Path(directory))
        _benchmark_image_uploads(Path(directory))
