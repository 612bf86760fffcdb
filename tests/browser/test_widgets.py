"""A widget that was not mounted when its setting changed must not overwrite that setting."""

import re
from urllib.parse import parse_qsl, urlsplit

import pytest
from playwright.sync_api import expect

from tests.harness import navigate_to, wait_for_script

SMALL_DATASET_QUERY = "train_size=300&test_size=200"
DELAY_MILLISECONDS = 300


def get_query(page):
    return dict(parse_qsl(urlsplit(page.url).query))


def toggle_sidebar(pointer, page, *, is_open):
    """Open or close the sidebar on a phone, where it starts collapsed and covers the page."""
    if pointer.touch:
        test_id = "stExpandSidebarButton" if is_open else "stSidebarCollapseButton"
        pointer.press(page.get_by_test_id(test_id))


def open_popover(pointer, page, group):
    pointer.press(page.locator(f".st-key-more-{group} button:visible"))
    expect(page.get_by_test_id("stPopoverBody").locator("input").first).to_be_visible()


def close_popover(page):
    page.keyboard.press("Escape")
    expect(page.get_by_test_id("stPopoverBody")).to_have_count(0)


@pytest.mark.parametrize(
    ("query", "group", "expected_errors"),
    [("dataset=digits&train_size=300", "Data", "53"), ("preset=textbook", "Vote", "11")],
)
def test_opening_a_popover_keeps_settings(server, pointer, shared, query, group, expected_errors):
    page = pointer.open_page(f"{server.url}/mistakes?{query}")
    pointer.press_button(page, "Listing", "radio")
    expected_query = get_query(page) | {"show": "scores"}
    toggle_sidebar(pointer, page, is_open=True)
    open_popover(pointer, page, group)
    close_popover(page)
    toggle_sidebar(pointer, page, is_open=False)
    pointer.press_button(page, "Scores", "radio")
    expect(page).to_have_url(re.compile("show=scores"))
    expect(page.get_by_test_id("stMetricValue").first).to_have_text(expected_errors)
    assert get_query(page) == expected_query


def test_closed_popover_follows_a_preset(server, pointer):
    page = pointer.open_page(f"{server.url}/explore?{SMALL_DATASET_QUERY}")
    toggle_sidebar(pointer, page, is_open=True)
    open_popover(pointer, page, "Data")
    train_size = page.get_by_test_id("stPopoverBody").get_by_label("Training samples", exact=True)
    expect(train_size).to_have_value("300")
    close_popover(page)
    pointer.press_button(page, "Best", "radio")
    expect(page).not_to_have_url(re.compile("train_size=300"))
    expected_query = get_query(page) | {"show": "classes"}
    toggle_sidebar(pointer, page, is_open=False)
    pointer.press_button(page, "Classes", "radio")
    expect(page).to_have_url(re.compile("show=classes"))
    assert get_query(page) == expected_query
    toggle_sidebar(pointer, page, is_open=True)
    open_popover(pointer, page, "Data")
    expect(train_size).to_have_value("0")


def test_closed_popover_follows_the_back_button(server, page_factory):
    page = page_factory(f"{server.url}/explore?{SMALL_DATASET_QUERY}")
    navigate_to(page, "Mistakes")
    page.locator(".st-key-more-Data button:visible").click()
    test_size = page.get_by_test_id("stPopoverBody").get_by_label("Test samples", exact=True)
    test_size.fill("150")
    test_size.press("Enter")
    expect(page.get_by_text("Errors in 150")).to_be_visible()
    close_popover(page)
    page.go_back()
    expect(page.locator("h1")).to_have_text("Explore")
    wait_for_script(page)
    navigate_to(page, "Mistakes")
    page.get_by_role("radio", name="Listing").click()
    expect(page).to_have_url(re.compile("show=listing"))
    expect(page.get_by_text("Errors in 200")).to_be_visible()
    page.locator(".st-key-more-Data button:visible").click()
    expect(test_size).to_have_value("200")


def test_change_b_popover_follows_a_button(server, pointer):
    page = pointer.open_page(f"{server.url}/compare?dataset=load_digits&k=5&b_k=9&b_metric=cosine")
    pointer.press(page.get_by_role("button", name="Change B"))
    metric = page.get_by_test_id("stPopoverBody").get_by_role("combobox", name="Distance")
    expect(metric).to_have_value("Cosine")
    close_popover(page)
    pointer.press(page.get_by_role("button", name="Pixels against the best"))
    expect(page).not_to_have_url(re.compile("b_metric=cosine"))
    expected_query = get_query(page) | {"k": "4"}
    pointer.press(page.get_by_label("Raise k"))
    expect(page).to_have_url(re.compile("[?&]k=4&"))
    assert get_query(page) == expected_query


def test_late_widget_scripts_keep_settings(server, pointer):
    page = pointer.open_page(f"{server.url}/learn")  # has no sidebar, and so no menu or slider
    pending_routes = []
    page.route(
        re.compile(r"/(Selectbox|Slider)\.[^/]*\.js"), lambda route: pending_routes.append(route)
    )
    page.goto(
        f"{server.url}/mistakes?{SMALL_DATASET_QUERY}&k=7&metric=cosine&label=4",
        wait_until="commit",
    )
    expect(page.get_by_text("Errors in 200")).to_be_visible()
    wait_for_script(page)
    pointer.press(page.get_by_label("Raise k"))  # a rerun before the widgets can mount
    expect(page).to_have_url(re.compile("[?&]k=8"))
    expected_query = get_query(page) | {"show": "listing"}
    page.wait_for_timeout(DELAY_MILLISECONDS)
    assert len(pending_routes) == 2
    for route in pending_routes:
        route.continue_()
    expect(page.get_by_role("combobox", name="Real answer")).to_have_value("4")
    pointer.press_button(page, "Listing", "radio")
    expect(page).to_have_url(re.compile("show=listing"))
    assert get_query(page) == expected_query


def test_widgets_keep_focus_after_user_input(server, page_factory):
    page = page_factory(f"{server.url}/sweep?show=votes&{SMALL_DATASET_QUERY}")
    page.get_by_role("slider").focus()
    for k in (4, 5):
        page.keyboard.press("ArrowRight")
        expect(page).to_have_url(re.compile(f"[?&]k={k}&"))
        wait_for_script(page)
    expect(page.get_by_role("slider")).to_be_focused()
    vote_pill = page.get_by_test_id("stMain").get_by_role("button", name="Majority", exact=True)
    vote_pill.focus()
    for _ in range(3):  # selecting it puts it last in the widget's list, and first in the view's
        previous_url = page.url
        page.keyboard.press("Space")
        expect(page).not_to_have_url(previous_url)
        wait_for_script(page)
        expect(vote_pill).to_be_focused()


def test_deselecting_a_preset_restores_the_defaults(server, pointer):
    page = pointer.open_page(f"{server.url}/explore?preset=best")
    toggle_sidebar(pointer, page, is_open=True)
    pointer.press_button(page, "Best", "radio")
    expect(page).to_have_url(re.compile("k=3&features=pixels&metric=euclidean"))
