"""Build HTML as element trees, so that user-supplied text is always escaped."""

import base64
import io
from collections.abc import Iterable, Sequence
from functools import cache
from xml.etree.ElementTree import Element, tostring

import numpy as np
from PIL import Image, ImageColor

from knncore._utils.types import Images

# Light enough as a foreground on a dark tile and as a background for dark text. The digits that
# kNN confuses most (4/9, 7/1, 3/5/8, 2/7) stay distinct for colour-blind readers too.
CLASS_COLOURS = (
    *("#c98f5f", "#e070e0", "#7fe3e0", "#a893ff", "#f5e663"),
    *("#2fb58a", "#d8c8ff", "#f2665c", "#ffb52e", "#4aa8ff"),
)
DEFAULT_FOREGROUND_COLOUR, TILE_BACKGROUND_COLOUR = "#f4f5fa", "#0b0d14"

type Content = Element | str | None


def get_class_colour(label: str | None, classes: Sequence[str]) -> str:
    """Return the colour of `label` among `classes`. A digit's is the same in every dataset."""
    if label is not None and label in tuple("0123456789"):
        return CLASS_COLOURS[int(label)]
    return (
        CLASS_COLOURS[classes.index(label) % 10] if label in classes else DEFAULT_FOREGROUND_COLOUR
    )


def build_tag(selector: str, *children: Content, **attributes: object) -> Element:
    """Build an element, as in `build_tag("div.row", child, aria_label="…")`.

    Each class in `selector` gets the prefix "knn-", and underscores in the names of `attributes`
    become hyphens. Strings in `children` are escaped on rendering, and None is skipped.
    """
    name, *classes = selector.split(".")
    html_attributes = {key.replace("_", "-"): str(value) for key, value in attributes.items()}
    element = Element(
        name,
        html_attributes
        | ({"class": " ".join(f"knn-{css_class}" for css_class in classes)} if classes else {}),
    )
    for child in children:
        if isinstance(child, Element):
            element.append(child)
        elif child and len(element):
            element[-1].tail = (element[-1].tail or "") + child
        elif child:
            element.text = (element.text or "") + child
    return element


def render_html(element: Element) -> str:
    return tostring(element, "unicode", method="html")


@cache
def _build_palette(foreground_colour: str) -> bytes:
    """Return a 256-entry RGB palette from the tile background to `foreground_colour`."""
    ramp = np.linspace(
        ImageColor.getrgb(TILE_BACKGROUND_COLOUR), ImageColor.getrgb(foreground_colour), 256
    )
    return ramp.round().astype(np.uint8).tobytes()


def encode_png(image: Image.Image) -> bytes:
    content = io.BytesIO()
    image.save(content, "PNG", compress_level=1)
    return content.getvalue()


def encode_data_url(image: Image.Image) -> str:
    """Encode `image` as a PNG data URL."""
    return "data:image/png;base64," + base64.b64encode(encode_png(image)).decode()


def build_digit_image(
    pixels: Images, alt: str, foreground_colour: str = DEFAULT_FOREGROUND_COLOUR
) -> Element:
    """Build an unsmoothed <img> of `pixels` (height, width). One row is styled as a strip."""
    height, width = pixels.shape
    image = Image.fromarray(np.ascontiguousarray(pixels))
    image.putpalette(_build_palette(foreground_colour))
    selector = "img.digit.features" if height == 1 else "img.digit"
    return build_tag(selector, src=encode_data_url(image), alt=alt, width=width, height=height)


def build_figure(image: Element, *caption: Content) -> Element:
    return build_tag("figure.figure", image, build_tag("figcaption", *caption))


def build_table(header: Sequence[object], rows: Iterable[Sequence[object]]) -> Element:
    """Build a scrollable, focusable table from `header` and `rows`."""

    def format_cell(cell: object) -> Content:
        return cell if cell is None or isinstance(cell, Element) else str(cell)

    header_row = build_tag(
        "tr", *(build_tag("th", format_cell(name), scope="col") for name in header)
    )
    body_rows = (
        build_tag("tr", *(build_tag("td", format_cell(cell)) for cell in row)) for row in rows
    )
    return build_tag(
        "div.scroll",
        build_tag("table.table", build_tag("thead", header_row), build_tag("tbody", *body_rows)),
        tabindex=0,
    )
