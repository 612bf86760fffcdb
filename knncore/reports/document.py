"""Assemble report sections into one self-contained, printable HTML document."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from xml.etree.ElementTree import Element

from knncore.datasets.sources import BUILT_IN_DATASETS
from knncore.reports.markup import Content, build_tag, render_html
from knncore.settings import Settings

STYLESHEET_PATH = Path(__file__).with_name("report.css")


@dataclass(frozen=True)
class ReportSection:
    title: str
    html: str
    """Rendered markup, so that a section holds no reference to a dataset."""


def build_section(
    title: str, settings: Settings, *content: Content, code: str, link: str = ""
) -> ReportSection:
    """Build a section from `title`, `settings` and `content`.

    It ends with the `link` and the Python `code` that reproduce the result.
    """
    dataset_label = (
        BUILT_IN_DATASETS[settings.dataset].label
        if settings.dataset in BUILT_IN_DATASETS
        else "Own data"
    )
    body = build_tag(
        "section",
        build_tag("h2", title),
        build_tag("p.settings", f"{dataset_label} · {settings.describe()}"),
        *content,
        build_tag("h3", "To repeat it"),
        build_tag("p.link", build_tag("a", link, href=link))
        if link.startswith(("http://", "https://"))
        else None,
        build_tag("pre", code),
    )
    return ReportSection(title, render_html(body))


def render_document(sections: Sequence[ReportSection], title: str = "kNN report") -> str:
    """Return the HTML document that contains `sections` under the heading `title`."""
    head: Element = build_tag(
        "head",
        build_tag("meta", charset="utf-8"),
        build_tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        build_tag("title", title),
        build_tag("style", STYLESHEET_PATH.read_text(encoding="utf-8")),
    )
    header_html = render_html(build_tag("h1", title)) + render_html(
        build_tag("p", "Every figure was computed by KNN Digits Lab.")
    )
    body = header_html + "\n".join(section.html for section in sections)
    return f'<!doctype html>\n<html lang="en">{render_html(head)}<body>{body}</body></html>\n'
