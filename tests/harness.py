"""Start a real server on loopback and a real Chromium, for browser tests and benchmarks."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from playwright.sync_api import Browser, Frame, Page, sync_playwright

from knncore._utils.types import Array
from knncore.handwriting.stroke_codec import CANVAS_SIZE

ROOT = Path(__file__).parents[1]
SHARED_DATA_DIRECTORY = ROOT.parent / "shared" / "data"
"""Third-party data, which is not part of the repository."""
CHROMIUM_PATH = next(filter(None, map(shutil.which, ("chromium", "chromium-browser"))), None)


@dataclass(frozen=True)
class Server:
    """A running server: its base URL, process id and log file."""

    url: str
    pid: int
    log: Path


def find_free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


@contextmanager
def run_server(
    *options: str,
    script: Path = ROOT / "app.py",
    env: Mapping[str, str] | None = None,
    port: int = 0,
) -> Iterator[Server]:
    """Run `script` with `streamlit run` and `options`, and yield it before any request.

    `env` extends the environment. A `port` of 0 selects a free one. The process is killed on exit.
    """
    port = port or find_free_port()
    command = [sys.executable, "-m", "streamlit", "run", str(script), f"--server.port={port}"]
    command += ["--server.address=127.0.0.1", "--server.headless=true"]
    command += ["--server.fileWatcherType=none", "--browser.gatherUsageStats=false", *options]
    with (
        tempfile.TemporaryDirectory() as log_directory,
        Path(log_directory, "log").open("w") as log,
    ):
        environment = {**os.environ, **(env or {})}
        process = subprocess.Popen(
            command, cwd=script.parent, env=environment, stdout=log, stderr=log
        )
        try:
            while not _is_listening(port):
                if process.poll() is not None:
                    raise RuntimeError(Path(log.name).read_text())
                time.sleep(0.02)
            yield Server(f"http://127.0.0.1:{port}", process.pid, Path(log.name))
        finally:
            process.kill()
            process.wait()


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def launch_chromium() -> Iterator[Browser]:
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=CHROMIUM_PATH)
        yield browser
        browser.close()


def wait_for_script(page: Page | Frame) -> None:
    """Wait until the Streamlit script of `page` has finished."""
    page.wait_for_selector("h1")
    for _ in range(2):  # a rerun that was just requested may not have started
        page.wait_for_timeout(150)
        page.wait_for_selector("[data-test-script-state=notRunning]", timeout=180_000)


def navigate_to(page: Page, title: str) -> None:
    """Open the page called `title` through the navigation bar, and wait for its script."""
    is_phone = page.locator(".knn-page-nav").is_visible()
    link = page.locator(".knn-tab" if is_phone else "[data-testid=stTopNavLink]").filter(
        has_text=title
    )
    link.tap() if is_phone else link.click()
    page.locator("h1").filter(has_text="KNN Digits Lab" if title == "Home" else title).wait_for()
    wait_for_script(page)


def convert_to_screen_points(page: Page, stroke: Array) -> list[list[float]]:
    """Convert `stroke` (points, 2) from canvas units to viewport coordinates."""
    box = page.locator(".knn-canvas-container canvas").bounding_box()
    if box is None:
        raise RuntimeError("The drawing canvas is not visible.")
    scale = np.array([box["width"], box["height"]]) / CANVAS_SIZE
    points: list[list[float]] = (stroke * scale + (box["x"], box["y"])).tolist()
    return points


def drag_pointer(page: Page, points: Sequence[Sequence[float]], *, touch: bool = False) -> None:
    """Drag the mouse through `points`, or send touch events if `touch`. One point is a click."""
    if not touch:
        page.mouse.move(points[0][0], points[0][1])
        page.mouse.down()
        for x, y in points[1:]:
            page.mouse.move(x, y)
        page.mouse.up()
        return
    cdp_session = page.context.new_cdp_session(page)
    for index, (x, y) in enumerate(points):
        event_type = "touchMove" if index else "touchStart"
        cdp_session.send(
            "Input.dispatchTouchEvent", {"type": event_type, "touchPoints": [{"x": x, "y": y}]}
        )
    if len(points) > 1:
        # Without a pause, touchEnd starts a fling gesture, which consumes the next tap.
        page.wait_for_timeout(120)
    cdp_session.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
    cdp_session.detach()


def draw_strokes(page: Page, strokes: Sequence[Array], *, touch: bool = False) -> None:
    """Draw `strokes`, given in canvas units, on the drawing canvas of `page`."""
    for stroke in strokes:
        drag_pointer(page, convert_to_screen_points(page, stroke), touch=touch)
