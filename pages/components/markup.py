"""Build Markdown and HTML for the pages, with user-supplied text escaped."""

import re
from collections.abc import Sequence
from xml.etree.ElementTree import Element

from knncore._utils.types import Images
from knncore.reports.markup import build_digit_image, build_tag, get_class_colour

_MARKDOWN_SYNTAX = re.compile(r"[][*_`<>$~:@\\&|#]|www\.|--|^[-+]+$", re.IGNORECASE)


def escape_markdown(text: str) -> str:
    """Wrap each word of `text` that contains Markdown syntax in a code span, which disables it."""

    def escape_word(word: str) -> str:
        stripped_word = word.rstrip(".,:;")
        if not _MARKDOWN_SYNTAX.search(stripped_word):
            return word
        fence = "`" * (1 + max(map(len, re.findall("`+", stripped_word)), default=0))
        return f"{fence} {stripped_word} {fence}{word[len(stripped_word) :]}"

    return " ".join(map(escape_word, text.split()))


def build_class_image(
    grey_image: Images, alt_text: str, label: str | None = None, class_names: Sequence[str] = ()
) -> Element:
    """Return `grey_image`, of shape (height, width), in the colour of the class `label`.

    `class_names` is as for `build_label_badge`.
    """
    return build_digit_image(grey_image, alt_text, get_class_colour(label, class_names))


def build_label_badge(label: str, class_names: Sequence[str]) -> Element:
    """Return `label` on its class's colour, which its index in `class_names` selects.

    Pass `SessionState.class_names`, which is unfiltered, so that `classes` changes no colour.
    """
    return build_tag(
        "span.badge", label, style=f"background:{get_class_colour(label, class_names)}"
    )
