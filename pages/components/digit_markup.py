"""Build markup for digits: grids, a prediction's neighbours and vote, and preprocessing steps."""

from collections.abc import Iterable, Mapping, Sequence
from xml.etree.ElementTree import Element

from knncore._utils.types import Images
from knncore.datasets.dataset import Dataset
from knncore.experiments.browsing import is_unconfirmed
from knncore.prediction import NeighbourSample, Prediction
from knncore.reports.markup import Content, build_figure, build_tag, get_class_colour
from knncore.settings import Settings
from pages.components.markup import build_class_image, build_label_badge


def build_titled_block(title: str, *content: Content, css_class: str = "block") -> Element:
    """Return `content` below the heading `title`."""
    return build_tag(f"div.{css_class}", build_tag("span.heading", title), *content)


def build_small_text(text: str) -> Element:
    """Return `text` as a line in a small, muted font."""
    return build_tag("span.small-text", text)


def build_flag(text: str) -> Element:
    """Return `text` as a highlighted inline tag."""
    return build_tag("span.flag", text)


def build_unconfirmed_label_flag(settings: Settings, split: str, row: int) -> Element | None:
    """Return a flag if the label of `row` in `split` is unconfirmed, or else None."""
    needs_flag = is_unconfirmed(settings, split, row)
    return build_flag("label unconfirmed") if needs_flag else None


def build_grid(items: Iterable[Element], tile_width_rem: float = 4.6) -> Element:
    """Return `items` in a responsive grid whose columns are at least `tile_width_rem` wide."""
    return build_tag("div.grid", *items, style=f"--tile-width:{tile_width_rem}rem")


def build_sample_figure(
    dataset: Dataset, split: str, row: int, settings: Settings, class_names: Sequence[str]
) -> Element:
    """Return the image at `row` of `split`, captioned with its label and name."""
    samples = dataset.get_splits()[split]
    name, label = samples.names[row], str(samples.labels[row]) if len(samples.labels) else None
    image = build_class_image(
        dataset.get_grey_image(split, row),
        f"{name}, label {label or 'unknown'}",
        label,
        class_names,
    )
    return build_figure(
        image,
        build_label_badge(label, class_names) if label else None,
        build_small_text(name),
        build_unconfirmed_label_flag(settings, split, row),
    )


def build_sample_grid(
    dataset: Dataset,
    split: str,
    rows: Iterable[int],
    settings: Settings,
    class_names: Sequence[str],
) -> Element:
    """Return a grid of buttons for `rows` of `split`. Each button's action is its row."""
    return build_grid(
        build_tag(
            "button",
            build_sample_figure(dataset, split, row, settings, class_names),
            data_action=row,
        )
        for row in map(int, rows)
    )


def format_distance(distance: float) -> str:
    """Format `distance` as an integer from 1,000, and with 4 significant digits below that."""
    return f"{distance:,.0f}" if distance >= 1000 else f"{distance:.4g}"


def build_neighbour_figure(
    neighbour: NeighbourSample, class_names: Sequence[str], *, show_details: bool = True
) -> Element:
    """Return the image and label of `neighbour`, and its distance and name if `show_details`."""
    distance_text = format_distance(neighbour.distance)
    return build_figure(
        build_class_image(
            neighbour.image,
            f"{neighbour.name}, label {neighbour.label}, at distance {distance_text}",
            neighbour.label,
            class_names,
        ),
        build_label_badge(neighbour.label, class_names),
        f" {distance_text}" if show_details else None,
        build_small_text(neighbour.name) if show_details else None,
        build_flag(neighbour.origin) if neighbour.origin != "dataset" else None,
    )


def build_vote_bars(prediction: Prediction, class_names: Sequence[str]) -> Element:
    """Return one bar for each label's fraction of the vote in `prediction`."""
    cells = []
    for label, fraction in prediction.vote_fractions.items():
        bar = build_tag(
            "div.bar",
            style=f"width:{fraction:.1%};background:{get_class_colour(label, class_names)}",
        )
        cells += [build_label_badge(label, class_names), bar, build_tag("span", f"{fraction:.0%}")]
    return build_tag("div.vote-bars", *cells)


def build_prediction_panel(
    prediction: Prediction,
    titles: Sequence[str],
    class_names: Sequence[str],
    *,
    query_caption: Content = None,
) -> Element:
    """Return the query image, neighbours and vote of `prediction`, under the three `titles`."""
    query_figure = build_figure(
        build_class_image(prediction.image, "The image that was looked up"), query_caption
    )
    neighbour_grid = build_tag(
        "div.grid",
        *(build_neighbour_figure(neighbour, class_names) for neighbour in prediction.neighbours),
        tabindex=0,
    )
    return build_tag(
        "div.prediction",
        build_titled_block(titles[0], query_figure, css_class="query"),
        build_titled_block(titles[1], neighbour_grid, css_class="neighbours"),
        build_titled_block(titles[2], build_vote_bars(prediction, class_names)),
        style=f"--neighbour-count:{len(prediction.neighbours)}",
    )


def format_neighbours_title(prediction: Prediction) -> str:
    """Return the heading for the neighbours of `prediction`, in the singular or the plural."""
    neighbour_count = len(prediction.neighbours)
    return (
        f"The {neighbour_count} nearest, with distances"
        if neighbour_count > 1
        else "The nearest, with its distance"
    )


def build_step_figures(step_images: Mapping[str, Images], first_number: int = 1) -> list[Element]:
    """Return a captioned figure for each of `step_images`, numbered from `first_number`."""
    numbered_steps = enumerate(step_images.items(), first_number)
    return [
        build_figure(build_class_image(image, name), f"{step_number}. {name}")
        for step_number, (name, image) in numbered_steps
    ]


def build_pill_button(
    label: Content, action: str, *, is_selected: bool = False, **attributes: object
) -> Element:
    """Return a rounded button that sends `action` to the `on_select` of `render_markup`."""
    return build_tag(
        "button.pill",
        label,
        data_action=action,
        aria_pressed=str(is_selected).lower(),
        **attributes,
    )
