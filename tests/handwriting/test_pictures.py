import csv

import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageOps

from knncore import InputError
from knncore.handwriting import image_pipeline, inputs
from knncore.handwriting.recognition import format_lines
from knncore.handwriting.templates import get_example_strokes
from knncore.io.files import create_memory_file
from tests import synthetic_images
from tests.synthetic_images import encode_image, render_photo


@pytest.fixture
def recognise_text(recogniser):
    """A function that recognises the bytes of an image file, and returns the text."""

    def recognise_text(content, name="p.png"):
        return format_lines(
            image_pipeline.recognise_image(
                recogniser, inputs.read_input_image(create_memory_file(name, content))
            ).lines
        )

    return recognise_text


@pytest.fixture
def strokes(drawings_by_writer, rng):
    return synthetic_images.arrange_in_lines(
        [[drawings_by_writer[0][digit] for digit in (4, 2, 7)]], rng
    )


@pytest.mark.parametrize("condition", ["plain", "ruled", "squared", "shadow", "desk", "board"])
@pytest.mark.parametrize("stroke_width", [0.03, 0.1])
def test_digits_are_recognised_in_poor_conditions(
    recognise_text, strokes, rng, condition, stroke_width
):
    assert (
        recognise_text(
            encode_image(
                render_photo(strokes, rng, conditions=[condition], stroke_width=stroke_width),
                "JPEG",
            )
        )
        == "427"
    )


@pytest.mark.parametrize("colour", ["black", "white", "red"])
def test_transparent_image_is_recognised_in_any_colour(recognise_text, strokes, rng, colour):
    image = Image.new("RGBA", (900, 700), colour)
    image.putalpha(render_photo(strokes, rng, noise_std=0).point(lambda value: 255 * (value < 120)))
    assert recognise_text(encode_image(image)) == "427"


def test_exif_rotation_inversion_and_16_bit_depth_are_handled(recognise_text, strokes, rng):
    image, exif = render_photo(strokes, rng), Image.Exif()
    exif[0x0112] = 6
    assert recognise_text(encode_image(image.rotate(90, expand=True), "JPEG", exif=exif)) == "427"
    assert recognise_text(encode_image(ImageOps.invert(image))) == "427"
    assert (
        recognise_text(encode_image(Image.fromarray(np.asarray(image).astype(np.uint16) * 257)))
        == "427"
    )


def test_unreadable_images_raise_input_error(recognise_text, rng):
    strokes = get_example_strokes("open 4")
    oversized_header = encode_image(Image.new("1", (9000, 9000)))[:200]  # only the header is read
    for content, expected_message in {
        encode_image(Image.new("L", (300, 300), 255)): "looks blank",
        encode_image(
            render_photo(strokes, np.random.default_rng(0), contrast=0, conditions=["shadow"])
        ): "looks blank",
        encode_image(render_photo(strokes, rng), "JPEG")[:9000]: "truncated",
        b"": "not a picture",
        b"%PDF-1.4": "not a picture",
        oversized_header: "60 megapixels",
    }.items():
        with pytest.raises(InputError, match=rf"p\.png.*{expected_message}"):
            recognise_text(content)


def test_accuracy_on_real_single_digit_images(recognise_text, shared):
    with (shared / "pictures/labels.csv").open() as table:
        labels = {name: label for name, label, *_ in csv.reader(table) if "single/" in name}
    is_correct = [
        recognise_text((shared / "pictures" / name).read_bytes()) == label
        for name, label in labels.items()
    ]
    assert np.mean(is_correct) >= 0.97


@pytest.mark.parametrize("desk_brightness", [40, 165, 295])
@pytest.mark.parametrize(
    "corners",
    [
        [(420, 200), (1150, 230), (1300, 1050), (300, 1000)],  # upright, from the front
        [(1500, 150), (1450, 1100), (200, 1000), (300, 250)],  # rotated by 90 degrees
        [(1150, 1300), (150, 800), (700, -60), (1500, 400)],  # upside down, skewed and cropped
    ],
)
def test_sheet_is_detected_rectified_and_rotated(
    recognise_text, drawings_by_writer, rng, desk_brightness, corners
):
    lines = [[drawings_by_writer[0][digit] for digit in line] for line in ((4, 2, 7), (9, 9))]
    sheet = render_photo(
        synthetic_images.arrange_in_lines(lines, rng),
        rng,
        size=(840, 1190),
        fill=0.45,
        conditions=["ruled"] * (desk_brightness == 40),
    )
    assert (
        recognise_text(
            encode_image(
                synthetic_images.place_on_desk(sheet, corners, desk_brightness, rng), "JPEG"
            )
        )
        == "427\n99"
    )


def test_manual_rotation_and_crop_are_applied(recogniser, strokes, rng):
    image = inputs.InputImage("p", np.asarray(render_photo(strokes, rng).rotate(90, expand=True)))
    assert (
        format_lines(
            image_pipeline.recognise_image(
                recogniser, image, corrections=image_pipeline.ImageCorrections(90)
            ).lines
        )
        == "427"
    )
    crop_x = (
        image_pipeline.recognise_image(
            recogniser, image, corrections=image_pipeline.ImageCorrections(90)
        )
        .lines[0][0]
        .component.bounding_box[2]
        + 8
    )
    corrections = image_pipeline.ImageCorrections(90, (0, 0, 100, 100 - int(crop_x / 9)))
    assert (
        format_lines(
            image_pipeline.recognise_image(recogniser, image, corrections=corrections).lines
        )
        == "27"
    )


def test_touching_digits_are_split(recognise_text, drawings_by_writer, rng):
    pairs = [
        synthetic_images.arrange_touching([drawings[8], drawings[9]])
        for drawings in drawings_by_writer[:10]
    ]
    texts = [recognise_text(encode_image(render_photo(pair, rng))) for pair in pairs]
    assert [len(text) for text in texts] == [2] * 10
    assert texts.count("89") >= 5  # A cut often damages the second digit.


def test_scribble_is_formatted_as_question_mark(recognise_text, drawings_by_writer, rng):
    star = [np.array([(50, 0), (80, 100), (0, 36), (100, 36), (20, 100), (50, 0)])]
    for drawings in drawings_by_writer[:10]:
        text = recognise_text(
            encode_image(
                render_photo(
                    synthetic_images.arrange_in_lines([[drawings[4], star]], rng),
                    rng,
                    stroke_width=0.03,
                )
            )
        )
        assert text[0] == "4" and "?" in text  # The star may be cut into "?" and a false digit.


@pytest.mark.parametrize("image_format", ["HEIF", "AVIF"])
def test_phone_image_formats_are_decoded(recognise_text, strokes, rng, image_format):
    pillow_heif.register_heif_opener()
    assert (
        recognise_text(
            encode_image(render_photo(strokes, rng).convert("RGB"), image_format),
            f"p.{image_format}",
        )
        == "427"
    )


def test_real_blank_images_are_rejected(recognise_text, shared):
    paths = list((shared / "pictures/blank").iterdir())
    for path in paths:
        with pytest.raises(InputError, match="looks blank"):
            recognise_text(path.read_bytes())
    assert len(paths) == 9


def test_f1_on_real_sheets(recognise_text, shared):
    with (shared / "pictures/sheets.csv").open() as table:
        rows = list(csv.DictReader(table))
    scores = [
        synthetic_images.compute_digit_f1(
            recognise_text((shared / "pictures" / row["file"]).read_bytes()), row["digits"]
        )
        for row in rows
    ]
    assert np.mean(scores) >= 0.95
