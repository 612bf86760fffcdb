"""The Draw page: the canvas, user samples and photo uploads."""

import json

import numpy as np
from playwright.sync_api import expect

from knncore.handwriting import stroke_codec
from knncore.handwriting.templates import get_example_strokes
from tests import synthetic_images
from tests.harness import draw_strokes, navigate_to, wait_for_script

SEVEN, NINE, FOUR, TWO = map(get_example_strokes, ("crossed 7", "curled 9", "open 4", "looped 2"))


def test_drawing_undo_and_clear_update_the_prediction(server, pointer):
    page = pointer.open_page(f"{server.url}/draw")
    recognised_text = page.locator(".knn-recognised-text")
    draw_strokes(page, synthetic_images.scale_strokes(SEVEN, 120, 30, 30), touch=pointer.touch)
    expect(recognised_text).to_have_text("7")
    expect(page.locator(".knn-neighbours img")).to_have_count(4)
    draw_strokes(page, synthetic_images.scale_strokes(NINE, 130, 200, 40), touch=pointer.touch)
    expect(recognised_text).to_have_text("79")
    wait_for_script(page)
    expect(pointer.open_page(page.url).locator(".knn-recognised-text")).to_have_text("79")
    pointer.press_button(page, "Raise k")
    expect(page.locator(".knn-neighbours img")).to_have_count(5)
    pointer.press_button(page, "Use the most accurate recogniser")
    pointer.press_button(page, "Undo")
    expect(recognised_text).to_have_text("7")
    pointer.press_button(page, "Clear")
    expect(recognised_text).to_have_count(0)
    draw_strokes(page, [np.array([[99, 99]])], touch=pointer.touch)
    expect(page.get_by_text("only a dot")).to_be_visible()


def test_canvas_position_is_stable_on_a_scrolled_phone(server, page_factory):
    page = page_factory(
        f"{server.url}/draw?drawing={stroke_codec.encode_strokes(SEVEN)}", phone=True
    )
    canvas = page.locator(".knn-canvas-container canvas")
    # The page is too short to scroll until the prediction is shown.
    expect(page.locator(".knn-recognised-text")).to_have_text("7")
    page.get_by_test_id("stMain").evaluate("main => main.scrollBy(0, 210)")
    top = canvas.bounding_box()["y"]
    page.get_by_role("button", name="Clear").tap()
    for stroke in synthetic_images.scale_strokes(
        FOUR, 200, 60, 70
    ) + synthetic_images.scale_strokes(TWO, 200, 300, 70):
        wait_for_script(page)
        assert canvas.bounding_box()["y"] == top < 150
        draw_strokes(page, [stroke], touch=True)
    expect(page.locator(".knn-recognised-text")).to_have_text("42")
    assert canvas.bounding_box()["y"] == top


def test_user_samples_persist_and_can_be_exported_removed_and_imported(server, pointer):
    page = pointer.open_page(f"{server.url}/draw?drawing={stroke_codec.encode_strokes(NINE)}")
    recognised_text = page.locator(".knn-recognised-text")
    for label in ("3", "5"):
        pointer.press_button(page, label, "radio")
        expect(recognised_text).to_have_text(label)
        page.goto(f"{server.url}/draw?drawing={stroke_codec.encode_strokes(SEVEN)}")
        expect(recognised_text).to_have_text("7" if label == "3" else "5")
        wait_for_script(page)
    expect(pointer.open_page(page.url).locator(".knn-recognised-text")).to_have_text("7")
    pointer.press(page.get_by_text("Your samples"))
    with page.expect_response(lambda response: "/media/" in response.url) as response:
        download = pointer.download_file(page, "Download")
    assert download.suggested_filename == "knn-samples.json"
    assert response.value.headers["content-type"] == "application/json"
    page.get_by_role("button", name="remove").first.dblclick(delay=150)
    wait_for_script(page)
    expect(page.get_by_text("You have taught it 1 of")).to_be_visible()
    pointer.press_button(page, "Remove all")
    expect(recognised_text).to_have_text("7")
    page.locator("input[type=file]").set_input_files(download.path())
    expect(recognised_text).to_have_text("5")


def test_split_digit_can_be_joined_and_labelled(server, pointer, shared):
    lines = (shared / "strokes/pendigits.jsonl").read_text().splitlines()
    left, right = synthetic_images.scale_strokes(
        [np.array(stroke) for stroke in json.loads(lines[1257])["strokes"]], 200, 100, 60
    )
    drawing = stroke_codec.encode_strokes([left, right + np.array([70, 0])])
    page = pointer.open_page(f"{server.url}/draw?drawing={drawing}")
    pointer.press_button(page, "This is one digit")
    pointer.press_button(page, "4", "radio")
    page.goto(page.url.replace("joined=0&", ""))
    expect(page.locator(".knn-recognised-text")).to_have_text("4")


def test_preprocessing_steps_and_map_are_shown(server, pointer):
    page = pointer.open_page(f"{server.url}/draw?drawing={stroke_codec.encode_strokes(SEVEN)}")
    pointer.press(page.get_by_text("Step by step"))
    expect(page.get_by_text("3. Gradients")).to_be_visible()
    pointer.press(page.get_by_text("See it on the map"))
    expect(page.locator(".scatterlayer .trace").nth(10).locator(".point")).to_have_count(4)


def test_photo_persists_and_can_be_rotated_and_converted_to_a_dataset(server, pointer, rng):
    def upload_photo(name, content):
        file = {"name": name, "mimeType": "image/jpeg", "buffer": content}
        page.locator("input[type=file]").first.set_input_files(file)

    def render_photo(*drawings):
        return synthetic_images.render_photo(
            synthetic_images.arrange_in_lines([drawings], rng), rng
        )

    page = pointer.open_page(f"{server.url}/draw?input=upload")
    recognised_text = page.locator(".knn-recognised-text")
    upload_photo("**b**.jpg", b"no")
    expect(page.get_by_text("**b**.jpg is not a picture")).to_be_visible()
    upload_photo("a.jpg", synthetic_images.encode_image(render_photo(NINE, SEVEN), "JPEG"))
    expect(recognised_text).to_have_text("97")
    expect(page.get_by_text("The ink that is kept").first).to_be_visible()
    pointer.press(page.locator(".knn-strip button").last)
    for source in ("Draw", "Upload"):
        pointer.press_button(page, source, "radio")
    expect(recognised_text).to_have_text("97")
    pointer.press(page.locator(".knn-strip button").last)
    upload_photo(
        "b.jpg", synthetic_images.encode_image(render_photo(FOUR, TWO, SEVEN, NINE), "JPEG")
    )
    expect(recognised_text).to_have_text("4279")
    expect(page.locator(".knn-strip button").first).to_have_attribute("aria-pressed", "true")
    pointer.press(page.get_by_text("Turn or crop it"))
    pointer.press_button(page, "180°", "radio")
    expect(recognised_text).not_to_have_text("4279")
    pointer.press_button(page, "Automatic", "radio")
    expect(recognised_text).to_have_text("4279")
    pointer.press_button(page, "180°", "radio")
    expect(recognised_text).not_to_have_text("4279")
    # A new photo resets the rotation.
    upload_photo(
        "c.jpg", synthetic_images.encode_image(render_photo(FOUR, TWO, SEVEN, NINE), "JPEG")
    )
    expect(recognised_text).to_have_text("4279")
    expect(page.get_by_role("radio", name="Automatic", include_hidden=True)).to_be_checked()

    page.reload()
    expect(recognised_text).to_have_text("4279")
    pointer.press(page.get_by_text("Make a dataset of these digits"))
    pointer.press(page.locator(".knn-selectable button").nth(1))
    pointer.press(page.locator("[data-action='label 8']"))
    rows = pointer.download_file(page, "Download as CSV").path().read_text().splitlines()
    assert [row.split(",")[0] for row in rows] == ["label", *"4879"]
    pointer.press_button(page, "Test on them")
    expect(page.get_by_text("Errors in 4")).to_be_visible()
    expect(page.get_by_text("mine_2 came back")).to_contain_text("real answer 8")
    navigate_to(page, "Draw")
