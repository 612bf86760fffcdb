"""Encode views as links and decode them, including invalid links and those of old releases."""

from urllib.parse import parse_qsl, urlencode

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from knncore import InputError, Settings
from knncore.handwriting import stroke_codec, templates
from pages.state import url_codec


def build_value_strategy(option):
    """Return a Hypothesis strategy for the valid values of `option`."""
    if option.bounds:
        return st.integers(max(int(option.bounds[0]), option.bounds[0] > 0), int(option.bounds[1]))
    return st.sampled_from(list(option.choices)) if option.choices else st.text(max_size=9)


def decode_query_string(page, query):
    """Return the settings, view and error messages for the URL-encoded `query`."""
    return url_codec.decode_query(page, dict(parse_qsl(query, keep_blank_values=True)))


@pytest.mark.parametrize("page", url_codec.VIEW_PARAMETERS)
@given(st.data())
def test_view_round_trips_through_link(page, data):
    settings = Settings(
        **{
            name: data.draw(build_value_strategy(option))
            for name, option in url_codec.SETTING_OPTIONS.items()
        }
    )
    view = url_codec.create_default_view(page)
    for name in sorted(view.keys() - {"drawing"}):
        parameter = url_codec.VIEW_PARAMETERS[page][name]
        value_strategy = build_value_strategy(parameter.option)
        view[name] = data.draw(
            st.lists(value_strategy, unique=True).map(tuple)
            if parameter.is_multivalued
            else value_strategy
        )
    query = url_codec.encode_query(page, settings, view)
    assert query.keys() >= vars(settings).keys()
    assert decode_query_string(page, urlencode(query)) == (settings, view, [])


def test_stored_version_1_link_is_decoded():
    settings, view, error_messages = decode_query_string(
        "draw",
        "v=1&dataset=digits&k=7&features=binary&metric=cosine&vote=rank&ties=largest"
        "&order=shuffled&train_size=500&test_size=90&subset=first&seed=3"
        "&input=canvas&reader=sidebar&open=0&drawing=BpADoAGYAgCzAaQDBOAD_ALIAQAJFg&end=1",
    )
    expected = ["digits", 7, "binary", "cosine", "rank", "largest", "shuffled", 500, 90, "first", 3]
    assert (list(vars(settings).values())[:11], view["reader"], error_messages) == (
        expected,
        "sidebar",
        [],
    )
    strokes = [stroke.tolist() for stroke in stroke_codec.decode_strokes(view["drawing"])]
    assert strokes == [[[200, 80], [340, 80], [250, 290]], [[240, 190], [340, 190]]]


@pytest.mark.parametrize(
    "invalid_parameter",
    ["k=0", "k=abc", "k=²", "metric=eucl", "dataset=/etc", "sort=up", "page=-1", "colour=1"],
)
def test_invalid_parameter_is_reported_and_valid_ones_apply(invalid_parameter):
    settings, view, error_messages = decode_query_string(
        "mistakes", f"{invalid_parameter}&ties=largest&open=4"
    )
    assert (settings, view["open"]) == (Settings(ties="largest"), 4)
    assert len(error_messages) == 1 and invalid_parameter.split("=")[0] in error_messages[0]


def test_truncated_link_is_detected():
    full_query = urlencode(
        url_codec.encode_query("sweep", Settings(k=25), url_codec.create_default_view("sweep"))
    )
    assert all(
        decode_query_string("sweep", full_query[:length])[2]
        for length in range(1, full_query.index("&end") + 3)
    )


def test_option_overrides_later_preset():
    assert decode_query_string("home", "k=9&preset=textbook")[0] == Settings.preset("textbook", k=9)


@pytest.mark.parametrize("name", templates.EXAMPLE_NAMES)
def test_noisy_drawing_encodes_compactly_and_truncation_is_rejected(name, rng):
    strokes = [np.repeat(stroke, 5, axis=0) for stroke in templates.get_example_strokes(name)]
    text = stroke_codec.encode_strokes(
        [stroke + rng.normal(0, 0.6, stroke.shape) for stroke in strokes]
    )
    assert len(text) < 700 and len(stroke_codec.decode_strokes(text)) == len(strokes)
    for length in range(1, len(text)):
        with pytest.raises(InputError, match="cut off"):
            stroke_codec.decode_strokes(text[:length])


LEGACY_SETTINGS_QUERY = (
    "v=1&dataset=mnist&k=3&features=pixels&metric=euclidean&vote=majority&ties=nearest"
    "&order=given&train_size=0&test_size=0&subset=first&seed=0"
)
LEGACY_B_QUERY = (
    "b_k=3&b_features=deskewed&b_metric=elastic&b_vote=rank&b_ties=nearest&b_order=given"
)


@pytest.mark.parametrize(
    ("page", "query", "expected"),
    [
        ("home", "example=0", {"example": 0}),
        ("explore", "show=map&split=test&page=1&picked=4.9", {"set": "test", "picked": (4, 9)}),
        ("sweep", "show=votes&measure=error&votes=rank&curves=test.loo", {"votes": ("rank",)}),
        ("mistakes", "show=scores&label=4&sort=sure&page=2&open=65", {"open": 65, "label": "4"}),
        (
            "compare",
            f"show=pair&{LEGACY_B_QUERY}&b_train_size=9&only=a&page=1&slow=no",
            {"b_subset": "first"},
        ),
        (
            "compare",
            f"show=why&{LEGACY_B_QUERY}&only=a&page=1&score=312&slow=yes",
            {"score": "312"},
        ),
    ],
)
def test_first_release_link_is_decoded(page, query, expected):
    full_query = f"{LEGACY_SETTINGS_QUERY}&{query}&end=1"
    settings, view, error_messages = decode_query_string(
        url_codec.resolve_target_page(page, dict(parse_qsl(full_query))), full_query
    )
    assert (settings, error_messages) == (
        Settings(subset="first"),
        [],
    ) and view.items() >= expected.items()
