"""Fixtures for the browser tests: Chromium, a server, pages and a pointer."""

import pytest
from playwright.sync_api import expect

from tests import harness


@pytest.fixture(scope="session")
def browser():
    if harness.CHROMIUM_PATH is None:
        pytest.skip("needs Chromium on the PATH")
    with harness.launch_chromium() as chromium:
        yield chromium


@pytest.fixture(scope="session")
def server(browser):
    with harness.run_server() as app_server:
        yield app_server


@pytest.fixture
def page_factory(browser):
    """A function that opens a URL in a new browser context. Page errors fail the test."""
    contexts, page_errors = [], []

    def open_page(url, *, phone=False):
        viewport = {"width": 390, "height": 844} if phone else {"width": 1366, "height": 900}
        contexts.append(browser.new_context(viewport=viewport, has_touch=phone, is_mobile=phone))
        page = contexts[-1].new_page()
        page.set_default_timeout(20_000)
        page.on("pageerror", page_errors.append)
        page.goto(url)
        harness.wait_for_script(page)
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert page_errors == []


class Pointer:
    """An input device: a mouse on a desktop, or touch on a phone."""

    def __init__(self, touch, page_factory):
        self.touch, self.page_factory = touch, page_factory

    def open_page(self, url):
        return self.page_factory(url, phone=self.touch)

    def press(self, target):
        """Click or tap the locator `target`, and wait for the rerun."""
        target.scroll_into_view_if_needed()
        target.page.wait_for_timeout(50)  # a menu closes if the page is still scrolling
        # A combobox treats a tap on its exact centre as a screen reader's, and toggles twice.
        position = {"x": 9, "y": 9} if target.get_attribute("role") == "combobox" else None
        target.tap(position=position) if self.touch else target.click()
        harness.wait_for_script(target.page)

    def press_button(self, page, name, role="button"):
        """Press the first element of `page` that has exactly this `name` and `role`."""
        self.press(page.get_by_role(role, name=name, exact=True).first)

    def drag(self, target, *relative_points):
        """Drag through `relative_points`, as fractions of the width and height of `target`."""
        target.scroll_into_view_if_needed()
        if target.bounding_box()["y"] < 70:  # covered by the navigation bar
            target.evaluate("(target) => target.scrollIntoView({ block: 'center' })")
        box = target.bounding_box()
        points = [
            (box["x"] + x * box["width"], box["y"] + y * box["height"]) for x, y in relative_points
        ]
        harness.drag_pointer(target.page, points, touch=self.touch)
        harness.wait_for_script(target.page)

    def download_file(self, page, name):
        """Press the button called `name`, and return its download."""
        with page.expect_download() as download:
            self.press(page.get_by_role("button", name=name))
        return download.value


@pytest.fixture(params=["mouse", "touch"])
def pointer(request, page_factory):
    return Pointer(request.param == "touch", page_factory)


@pytest.fixture(scope="session", autouse=True)
def _assertion_timeout():
    expect.set_options(timeout=20_000)
