"""The lifetime of uploads and user samples, and the upload preview."""

from pathlib import Path

import pytest
from playwright.sync_api import expect

from knncore.handwriting.templates import get_example_strokes
from tests.browser.proxy import run_proxy
from tests.harness import ROOT, draw_strokes, navigate_to, run_server, wait_for_script
from tests.io.writers import TEST_SET, build_dataset_files, encode_table, encode_zip

CONNECTED_SELECTOR = "[data-test-connection-state=CONNECTED]"


@pytest.fixture(scope="module")
def short_ttl_server(browser):
    script, env = Path(__file__).with_name("counting_app.py"), {"PYTHONPATH": str(ROOT)}
    with run_server("--server.disconnectedSessionTTL=1", script=script, env=env) as app_server:
        yield app_server


def select_files(page, files):
    """Put `files`, which maps names to bytes, into the first file input of `page`."""
    payloads = [
        {"name": name, "mimeType": "text/plain", "buffer": content}
        for name, content in files.items()
    ]
    page.locator("input[type=file]").first.set_input_files(payloads)


def upload_dataset(page):
    """Upload a small zipped dataset, and make it the current one."""
    select_files(
        page, {"set.zip": encode_zip(build_dataset_files("kaggle") | {"![x](y).md": b"Hello"})}
    )
    expect(page.get_by_text("set.zip/![x](y).md")).to_be_visible()
    wait_for_script(page)
    page.get_by_role("button", name="Use this dataset").click()
    expect(page.get_by_text("Your dataset is ready")).to_be_visible()
    wait_for_script(page)


def test_upload_is_private_and_freed_on_removal_and_disconnect(short_ttl_server, page_factory):
    def assert_dataset_count(expected_count):
        count_page = page_factory(f"{short_ttl_server.url}/?count")
        for _ in range(40):
            if count_page.locator("h1").inner_text() == str(expected_count):
                return
            count_page.reload()
            wait_for_script(count_page)
        pytest.fail(f"The server never held {expected_count} datasets.")

    page = page_factory(f"{short_ttl_server.url}/your_data")
    upload_dataset(page)
    for title in ("Explore", "Draw", "Sweep", "Compare", "Check", "Mistakes"):
        navigate_to(page, title)
    expect(page.get_by_text("Errors in 8")).to_be_visible()
    page.get_by_role("button", name="Share").click()
    expect(page.get_by_text("rests on your private upload")).to_be_visible()
    expect(page_factory(page.url).get_by_text("no dataset of yours")).to_be_visible()
    assert_dataset_count(1)

    page.keyboard.press("Escape")
    navigate_to(page, "Your data")
    page.get_by_role("button", name="Remove it").click()
    wait_for_script(page)
    assert "dataset=mnist" in page.url
    assert_dataset_count(0)

    upload_dataset(page)
    navigate_to(page, "Mistakes")
    page.locator(".knn-card").first.click()
    expect(page.get_by_role("dialog")).to_be_visible()
    page.close()
    assert_dataset_count(0)


def test_upload_and_settings_survive_reload_and_reconnect_until_ttl(short_ttl_server, page_factory):
    with run_proxy(short_ttl_server) as proxy:

        def disconnect_for(seconds):
            proxy.suspend()
            expect(page.locator(CONNECTED_SELECTOR)).to_have_count(0)
            page.wait_for_timeout(1000 * seconds)
            proxy.is_suspended = False
            page.wait_for_selector(CONNECTED_SELECTOR, timeout=60_000)
            wait_for_script(page)

        page = page_factory(f"{proxy.url}/your_data?k=5")
        upload_dataset(page)
        navigate_to(page, "Mistakes")
        page.reload()
        expect(page.get_by_text("Errors in 8")).to_be_visible()
        disconnect_for(1.5)
        with page.expect_download():  # the first click after reconnecting
            page.get_by_role("button", name="Matrix as CSV").click()
        navigate_to(page, "Explore")
        expect(page.locator(".knn-settings")).to_contain_text("k = 5+ Your data")
        disconnect_for(9)
        expect(page.get_by_text("Your upload has expired")).to_be_visible()


def test_samples_and_settings_survive_a_server_restart(page_factory):
    with run_server() as first_server:
        page = page_factory(f"{first_server.url}/draw?seed=7")
        draw_strokes(page, get_example_strokes("curled 9"))
        expect(page.locator(".knn-recognised-text")).to_have_text("9")
        page.get_by_role("radio", name="3", exact=True).click()
        expect(page.locator(".knn-recognised-text")).to_have_text("3")
        wait_for_script(page)
    expect(page.locator(CONNECTED_SELECTOR)).to_have_count(0)
    with run_server(port=int(first_server.url.rpartition(":")[2])):
        page.wait_for_selector(CONNECTED_SELECTOR, timeout=60_000)
        page.wait_for_timeout(1500)
        wait_for_script(page)
        page.get_by_role("button", name="Clear").click()
        expect(page.locator(".knn-recognised-text")).to_have_count(0)
        draw_strokes(page, get_example_strokes("curled 9"))
        expect(page.locator(".knn-recognised-text")).to_have_text("3")
        navigate_to(page, "Explore")
        assert "seed=7" in page.url


def test_preview_overrides_roles_and_orientation(server, pointer):
    page = pointer.open_page(f"{server.url}/your_data")
    select_files(
        page,
        build_dataset_files("kaggle")
        | {"extra.csv": encode_table(TEST_SET[0][:5], TEST_SET[1][:5], has_header=True)},
    )
    expect(page.get_by_test_id("stMetric").first).to_have_text("Training17")
    for menu, option in (("extra.csv", "Validation"), ("Rows and columns", "Transposed")):
        wait_for_script(page)
        pointer.press(page.get_by_role("combobox", name=menu))
        pointer.press_button(page, option, "option")
    expect(page.get_by_test_id("stMetric").nth(1)).to_have_text("Validation5")
    expect(page.get_by_text("have been transposed")).to_be_visible()
    pointer.press_button(page, "Use this dataset")
    navigate_to(page, "Sweep")
    expect(page.get_by_text("Validation set: the error is lowest")).to_contain_text(
        "Its test error"
    )
