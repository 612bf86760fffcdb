"""The lesson and the Check page, by mouse, touch and keyboard."""

import re

from playwright.sync_api import expect

from knncore import Settings, evaluate
from tests.harness import wait_for_script


def locate_status(page):
    return page.locator(".knn-interactive [role=status]").first


def test_lesson_can_be_completed_from_the_home_page(server, pointer, mnist):
    page = pointer.open_page(server.url)
    expect(page.get_by_text("It comes back")).to_be_visible()
    assert len(set(page.locator(".knn-neighbours .knn-badge").all_text_contents())) > 1
    for text in ("Learn kNN", "Draw a digit", "It comes back"):
        expect(page.get_by_text(text)).to_be_in_viewport()
    pointer.drag(page.locator("a.knn-card").first, (0.9, 0.8))  # the whole card is the link
    surface = page.locator(".knn-surface")
    surface.wait_for()
    wait_for_script(page)  # The layout may move until Home's stale elements are removed.
    pointer.drag(surface, (0.5, 0.5), (0.3, 0.23))
    expect(locate_status(page)).to_have_text(
        f"Row 6, column 8 has the value {mnist.train.images[0, 6, 8]}."
    )
    pointer.press_button(page, "255")
    expect(page.get_by_text("No, the answer is: 0.")).to_be_visible()

    pointer.press(page.get_by_role("button", name="Next:"))
    expect(page.locator(".knn-lesson h2")).to_be_in_viewport()
    pointer.press_button(page, "Manhattan")
    expected_distance = abs(mnist.train.images[2].astype(int) - mnist.train.images[26]).sum()
    expect(locate_status(page)).to_have_text(f"The Manhattan distance is {expected_distance:,}.")

    pointer.press_button(page, "3. Vote")
    for stage in ("Sort", "Keep k", "Vote"):
        pointer.press_button(page, stage)
    expect(locate_status(page)).to_have_text(re.compile(r"vote: (\d)\. The real answer: \1"))
    pointer.drag(page.locator(".knn-slider input"), (0.2, 0.5), (0.1, 0.5), (0.01, 0.5))
    expect(locate_status(page)).to_have_text(re.compile(r"vote: (\d)\. The real answer: (?!\1)"))

    pointer.press_button(page, "4. Regions")
    pointer.drag(surface, (0.5, 0.5), (0.3, 0.3), (0.45, 0.1))
    expect(page.get_by_text("neighbours vote for")).to_contain_text("7")
    pointer.drag(page.locator(".knn-slider input"), (0.2, 0.5), (0.1, 0.5), (0.001, 0.5))
    expect(locate_status(page)).to_contain_text(re.compile("Training error 0%.*overfitting"))
    pointer.press_button(page, "Add a point")
    pointer.drag(surface, (0.9, 0.1))
    added_point = page.locator(".knn-surface circle").nth(60)
    colour = added_point.get_attribute("fill")
    pointer.press_button(page, "Change a label")
    pointer.drag(surface, (0.9, 0.1))
    expect(added_point).not_to_have_attribute("fill", colour)
    pointer.press_button(page, "Move a point")
    pointer.drag(surface, (0.9, 0.1), (0.85, 0.5), (0.8, 0.9))
    expect(added_point).to_have_attribute("cy", "90.0")
    pointer.drag(page.locator(".knn-slider input"), (0.2, 0.5), (0.6, 0.5), (0.999, 0.5))
    expect(locate_status(page)).to_contain_text("underfitting")
    expect(locate_status(pointer.open_page(page.url))).to_have_text(
        locate_status(page).inner_text()
    )

    pointer.press_button(page, "5. Limits")
    pointer.drag(page.locator("input[data-action=shift]"), (0.05, 0.5), (0.4, 0.5), (0.62, 0.5))
    expect(locate_status(page)).to_contain_text(re.compile(r"Pixels\d wrong.*Gradients7 correct"))
    pointer.drag(page.locator("input[data-action=noise]"), (0.05, 0.5), (0.4, 0.5), (0.75, 0.5))
    expect(page.get_by_text("as far as the farthest")).to_contain_text(re.compile(r"is 9\d%"))


def test_lesson_accepts_keyboard_input(server, page_factory):
    page = page_factory(f"{server.url}/learn?step=4&tool=add")
    page.locator(".knn-surface").focus()
    for key in ("ArrowRight", "ArrowUp", "Enter", "Tab", "ArrowRight"):
        page.keyboard.press(key)
        wait_for_script(page)
    expect(page.locator(".knn-surface circle").nth(60)).to_have_attribute("cx", "52.0")
    assert "x=52&y=48" in page.url and "neighbours=4" in page.url


def test_check_page_diagnoses_pasted_and_uploaded_predictions(server, pointer, book, shared):
    page = pointer.open_page(f"{server.url}/compare?preset=textbook&show=why&score=11&slow=no")
    expect(page.locator("h1")).to_have_text("Check my code")
    expect(page.get_by_text("A correct program gets your number too")).to_be_visible()
    table = evaluate(book, Settings(k=3)).table
    page.get_by_role("textbox").fill(str(book.train.labels[table.indices[:, :3]].max(axis=1)))
    pointer.press_button(page, "Check it")
    expect(page.get_by_text("Found a bug: The largest label wins")).to_be_visible()
    pointer.press(page.get_by_text("As text, to compare").first)
    expect(page.locator("details pre").first).to_contain_text("distance")
    page.locator("input[type=file]").set_input_files(shared / "awkward/book_output_unsorted.txt")
    expect(page.get_by_text("You make 10 errors in 946")).to_be_visible()
    assert "3_55.txt" in pointer.download_file(page, "Their neighbours as text").path().read_text()
