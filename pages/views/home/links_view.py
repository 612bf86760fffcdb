"""The Home page: cards that link to the other pages."""

from functools import partial

from knncore.reports.markup import build_tag
from knncore.settings import Settings
from pages.components import browser, digit_markup, page_shell
from pages.state.session_state import SessionState

PRIMARY_LINKS = {
    "learn": ("Learn kNN", "Five short steps."),
    "draw": ("Draw a digit", "Or photograph a page."),
}
SECONDARY_LINKS = {
    "mistakes": ("See the mistakes", "Which digits come back wrong, and why."),
    "sweep": ("Find the best k", "The error for every k from 1 to 100."),
    "check": ("Check my code", "Find the bug in your own kNN."),
    "book": ("The book's error listing", "Machine Learning in Action, chapter 2."),
    "your_data": ("Use your course's data", "Upload it, and write the report."),
    "explore": ("Explore the data", "Browse the images, or see them on a map."),
}


def _open_link(session: SessionState, target: str) -> None:
    """Navigate to the page `target`. "book" opens the textbook preset's error listing."""
    if target == "book":
        session.set_settings(Settings.preset("textbook"))
        session.request_navigation("mistakes", show="listing")
    elif target in page_shell.PAGE_TITLES:
        session.request_navigation(target)


def _render_link_cards(
    session: SessionState,
    key: str,
    cards: dict[str, tuple[str, str]],
    css_class: str,
    min_width: str,
) -> None:
    """Render a grid of links. `cards` maps each target to its title and description."""
    links = (
        page_shell.build_page_link(
            "mistakes?preset=textbook&show=listing" if target == "book" else target,
            css_class,
            build_tag("strong", title),
            digit_markup.build_small_text(description),
            action=target,
        )
        for target, (title, description) in cards.items()
    )
    browser.render_markup(
        key,
        build_tag("div.link-cards", *links, style=f"--min-card-width:{min_width}"),
        on_select=partial(_open_link, session),
    )


def render_primary_links(session: SessionState) -> None:
    """Render the highlighted cards of `PRIMARY_LINKS`."""
    _render_link_cards(session, "primary-links", PRIMARY_LINKS, "card.primary", "9rem")


def render_secondary_links(session: SessionState) -> None:
    """Render the cards of `SECONDARY_LINKS`."""
    _render_link_cards(session, "secondary-links", SECONDARY_LINKS, "card", "17rem")
