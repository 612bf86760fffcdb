"""Links, browser history, charts, keyboard input and phone layouts."""

import csv
import re

import pytest
from playwright.sync_api import expect

from knncore import Settings, evaluate
from knncore.handwriting.templates import get_example_strokes
from pages.state import url_codec
from tests.browser.proxy import run_proxy
from tests.harness import draw_strokes, navigate_to, run_server, wait_for_script

SMALL_DATASET_QUERY = "train_size=2000&test_size=500"


def build_parameter_pattern(parameter):
    """Return a pattern that matches a URL whose query has `parameter` before another one."""
    return re.compile(f"[?&]{parameter}&")


@pytest.mark.parametrize(
    ("name", "prefix"), [("home", ""), ("learn", ""), ("draw", ""), ("mistakes", "/class/lab")]
)
def test_deep_link_works_as_the_first_request(page_factory, name, prefix):
    with run_server(f"--server.baseUrlPath={prefix}") as cold_server:
        page = page_factory(f"{cold_server.url}{prefix}/{name}?k=7&{SMALL_DATASET_QUERY}")
        title = "KNN Digits Lab" if name == "home" else name.capitalize()
        expect(page.locator("h1")).to_have_text(title)
        expect(page.get_by_test_id("stAlertContentError")).to_have_count(0)
        page.get_by_role("button", name="Share").click()
        expect(page.locator(".knn-share-link input")).to_have_value(page.url)
        assert page.url.startswith(f"{cold_server.url}{prefix}/{name}?v=1&dataset=mnist&k=7&")


def test_favicon_needs_no_third_party_request(server, page_factory):
    favicon = page_factory(server.url).locator("link[rel='shortcut icon']")
    expect(favicon).to_have_attribute("href", re.compile("^data:image/svg"))


def test_shared_link_reproduces_filters_and_the_open_dialog(server, page_factory):
    page = page_factory(f"{server.url}/mistakes?k=5&{SMALL_DATASET_QUERY}")
    page.get_by_label(re.compile("of real 4 came back 9")).click()
    expect(page).to_have_url(build_parameter_pattern("label=4&answer=9"))
    wait_for_script(page)
    page.locator(".knn-card").last.click()
    caption = page.get_by_role("dialog").locator("strong").inner_text()
    page.get_by_role("dialog").get_by_role("button", name="Share").click()
    expect(page.get_by_text("classmates cannot open it").last).to_be_visible()
    expect(page.get_by_alt_text("QR code")).to_be_visible()
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    expect(page.locator(".knn-share-link button")).to_be_focused()
    page.keyboard.press("Enter")
    second_page = page_factory(page.evaluate("navigator.clipboard.readText()"))
    expect(second_page.get_by_role("dialog")).to_contain_text(caption)
    expect(second_page.locator(".knn-card")).to_have_text(
        page.locator(".knn-card").all_text_contents()
    )
    assert caption.endswith("came back 9, real answer 4")


def test_each_page_adds_one_history_entry(server, pointer):
    page = pointer.open_page(f"{server.url}/mistakes?metric=cosine&{SMALL_DATASET_QUERY}")
    history_length = page.evaluate("history.length")
    pointer.press(page.get_by_label(re.compile("of real 4 came back 9")))
    count_status = page.get_by_role("status").filter(has_text="with real answer 4 that came back 9")
    expect(count_status).to_be_in_viewport()
    navigate_to(page, "Draw")
    draw_strokes(page, get_example_strokes("crossed 7"), touch=pointer.touch)
    expect(page.locator(".knn-recognised-text")).to_have_text("7")
    navigate_to(page, "Explore")
    page.reload()
    expect(page.locator(".knn-settings")).to_contain_text("Cosine")
    assert page.evaluate("history.length") == history_length + 2
    page.go_back()
    expect(page.locator(".knn-recognised-text")).to_have_text("7")
    wait_for_script(page)
    page.go_back()
    expect(count_status).to_be_visible()
    page.go_forward()
    expect(page.locator(".knn-recognised-text")).to_have_text("7")


def test_back_share_and_download_work_in_an_iframe_under_a_prefix(server, page_factory):
    with run_proxy(server, framed=True) as proxy:
        page = page_factory(server.url)
        page.goto(f"{proxy.url}/mistakes?k=5&label=4&{SMALL_DATASET_QUERY}")
        app_frame = page.frames[1]
        expect(app_frame.get_by_text("with real answer 4")).to_be_visible()
        app_frame.get_by_test_id("stTopNavLink").filter(has_text="Explore").click()
        expect(app_frame.locator("h1")).to_have_text("Explore")
        wait_for_script(app_frame)
        page.evaluate("history.back()")
        expect(app_frame.get_by_text("with real answer 4")).to_be_visible()
        wait_for_script(app_frame)
        with page.expect_download() as download:
            app_frame.get_by_role("button", name="Matrix as PNG").click()
        assert download.value.path().read_bytes().startswith(b"\x89PNG")
        app_frame.get_by_role("button", name="Share").click()
        link = app_frame.locator(".knn-share-link input").input_value()
        assert link.startswith(f"{proxy.url}/mistakes?v=1&dataset=mnist&k=5&")
        page.goto(link)
        expect(page.frames[-1].get_by_text("with real answer 4")).to_be_visible()


def press_point(pointer, page, trace_name, point_index):
    """Press the point `point_index` of the Plotly trace called `trace_name`."""
    plot = page.locator(".js-plotly-plot")
    expect(plot.locator(".point").first).to_be_attached()
    relative_point = plot.evaluate(
        """(plot, [name, n]) => {
          const { xaxis, yaxis } = plot._fullLayout;
          const line = plot._fullData.find((trace) => trace.name === name);
          return [xaxis.d2p(line.x[n]) / xaxis._length, yaxis.d2p(line.y[n]) / yaxis._length];
        }""",
        [trace_name, point_index],
    )
    pointer.drag(plot.locator(".nsewdrag"), relative_point)


def test_pressing_a_sweep_point_applies_its_settings(server, pointer, mnist):
    page = pointer.open_page(
        f"{server.url}/sweep?show=votes&measure=accuracy&{SMALL_DATASET_QUERY}"
    )
    for k in (20, 50):
        press_point(pointer, page, "Adaptive", k - 1)
        expect(page).to_have_url(
            build_parameter_pattern(f"k={k}&features=pixels&metric=euclidean&vote=adaptive")
        )
    errors = evaluate(mnist, Settings(k=50, vote="adaptive", train_size=2000, test_size=500)).errors
    if not pointer.touch:
        page.locator(".nsewdrag").hover(position={"x": 300, "y": 100}, force=True)
        expect(page.locator(".hoverlayer .legendtext", has_text="errors in 500")).to_have_count(5)
    *_, last_row = csv.reader(
        pointer.download_file(page, "Numbers as CSV").path().read_text().splitlines()
    )
    assert last_row[0] == "100" and 0.5 < float(last_row[-2]) < float(last_row[-1])
    with page.expect_download() as download:
        pointer.press(page.locator(".modebar-btn"))
    assert download.value.path().read_bytes().startswith(b"\x89PNG")
    navigate_to(page, "Mistakes")
    expect(page.get_by_test_id("stMetricValue").first).to_have_text(str(errors))
    navigate_to(page, "Sweep")
    pointer.press_button(page, "Training size", "radio")
    press_point(pointer, page, "Test set", 1)
    expect(page).to_have_url(build_parameter_pattern("train_size=300"))


def test_map_selects_by_press_and_by_box(server, pointer):
    page = pointer.open_page(f"{server.url}/explore?show=map")
    press_point(pointer, page, "0", 3)
    expect(page.get_by_text("1 picked image")).to_be_in_viewport()
    expect(page.locator(".knn-grid .knn-badge")).to_have_text("0")
    pointer.drag(page.locator(".nsewdrag"), (0.1, 0.1), (0.3, 0.3), (0.5, 0.5), (0.7, 0.7))
    expect(page).to_have_url(re.compile(r"picked=(\d+\.){200}"))
    selected_count = re.search(r"picked=([\d.]+)", page.url)[1].count(".") + 1
    expect(page.get_by_text(f"of {selected_count} picked images")).to_be_visible()
    pointer.press_button(page, "Test", "radio")
    pointer.press_button(page, "Images", "radio")
    expect(page.locator(".knn-grid button").first).to_contain_text("test_0")
    expect(page.get_by_role("combobox", name="Set")).to_have_value("Test")
    pointer.press_button(page, "Next page")
    expect(page.get_by_text("61 to 120 of 10,000 images")).to_be_in_viewport()


def test_report_collects_results_and_survives_a_reload(server, pointer):
    page = pointer.open_page(f"{server.url}/sweep?{SMALL_DATASET_QUERY}")
    pointer.press(page.get_by_role("button", name="Use k ="))
    for title in ("Mistakes", "Explore"):
        pointer.press(page.get_by_role("button", name="Add to report"))
        navigate_to(page, title)
    page.reload()
    pointer.press(page.get_by_role("button", name="Report (2)"))
    report = pointer.download_file(page, "Download the report").path().read_text("utf-8")
    assert all(
        text in report for text in ("Choosing k", "Confusion matrix", "/sweep?v=1", "knncore.sweep")
    )


def test_arrow_down_stays_in_the_matrix_column(server, page_factory):
    page = page_factory(f"{server.url}/mistakes?{SMALL_DATASET_QUERY}")
    page.get_by_label(re.compile("of real 4 came back 9")).focus()
    page.keyboard.press("ArrowDown")
    assert re.search(r"real [5-8] came back 9", page.evaluate("document.activeElement.ariaLabel"))


def test_grid_accepts_keyboard_input(server, page_factory):
    page = page_factory(f"{server.url}/explore")
    page.get_by_role("button", name="5 train_0").focus()
    for key in ("ArrowRight", "ArrowRight", "Enter"):
        page.keyboard.press(key)
    expect(page.get_by_role("dialog")).to_contain_text("train_2, label 4")
    page.keyboard.press("Escape")
    expect(page).not_to_have_url(build_parameter_pattern("open=2"))


@pytest.mark.parametrize("name", url_codec.VIEW_PARAMETERS)
def test_phone_layout_has_no_horizontal_overflow(server, page_factory, name):
    page = page_factory(f"{server.url}/{name}?train_size=500&test_size=200", phone=True)
    for link in page.locator(".knn-tab").all():
        expect(link).to_be_in_viewport(ratio=1)
    show_parameter = url_codec.VIEW_PARAMETERS[name].get("show")
    for section, label in show_parameter.option.choices.items() if show_parameter else [("", "")]:
        if label:
            page.get_by_role("radio", name=label, exact=True).tap()
            expect(page).to_have_url(build_parameter_pattern(f"show={section}"))
            wait_for_script(page)
        assert page.get_by_test_id("stMain").evaluate("e => e.scrollWidth <= e.clientWidth")
        assert page.locator(".knn-markup img:not([alt])").count() == 0


def test_changing_k_during_a_search_neither_restarts_nor_blocks_it(server, page_factory):
    page = page_factory(f"{server.url}/?metric=manhattan&train_size=59999&test_size=9000")
    page.get_by_test_id("stTopNavLink").filter(has_text="Mistakes").click()
    progress = page.get_by_text("Finding every image's neighbours")
    expect(progress).to_be_visible()
    page.get_by_role("slider").press("ArrowRight")
    expect(page.locator(".knn-stepper")).to_contain_text("k = 4")
    expect(page.locator(".knn-partial")).to_contain_text("95% interval")
    expect(page.get_by_text("Errors in 9,000")).to_be_visible()
    assert server.log.read_text().count("Training samples = 59999") == 1


def test_textbook_experiment_follows_the_documented_steps(server, page_factory, shared):
    page = page_factory(server.url)
    page.get_by_role("link", name="The book's error listing").click()
    expect(page.get_by_text("9_14.txt : classifier came back with: 1")).to_be_visible()
    navigate_to(page, "Compare")
    for rule in ("Rank-weighted", "Adaptive"):
        page.get_by_role("button", name=f"The book against {rule.lower()}").click()
        expect(page.get_by_text(f"{rule} · Ties to the largest")).to_be_visible()
        expect(page.get_by_text("errors is: 11/10 of 946")).to_be_visible()
    page.get_by_role("radio", name="Other models").click()
    expect(page.get_by_role("row", name="Linear SVM")).to_contain_text("1.48%")
