"""Run every view of every page with `AppTest`, without a browser."""

import json
from urllib.parse import parse_qsl

import numpy as np
import pytest
from streamlit.testing.v1 import AppTest

from knncore import Settings, evaluate, sweep
from knncore._utils.cache import CACHE
from knncore.cli.main import main
from knncore.experiments import explanations, neighbour_tables
from knncore.experiments.sweeps import parse_values
from knncore.handwriting import stroke_codec, templates
from knncore.metrics.registry import METRICS, Metric
from knncore.settings import SCORING_METHODS
from knncore.voting import VOTES, Vote
from pages.server import upload_store
from pages.state import url_codec
from pages.state.session_state import SessionState
from tests.harness import ROOT
from tests.io.writers import encode_table, load_from_memory

SMALL_SAMPLE_QUERY = "train_size=400&test_size=150"
ENCODED_SEVEN = stroke_codec.encode_strokes(templates.get_example_strokes("crossed 7"))
VIEW_LINKS = [
    *(
        f"{page}?show={section}" if section else f"{page}?"
        for page, view in url_codec.VIEW_PARAMETERS.items()
        for section in (view["show"].option.choices if "show" in view else [""])
    ),
    *(f"learn?step={step}&guess=1&stage=3&noise=1" for step in range(2, 6)),
    "check?score=12",
    "explore?open=3&split=test",
    "mistakes?open=3&sort=sure&page=99",
    "sweep?show=validation&curves=train.folds&measure=accuracy",
    f"draw?drawing={ENCODED_SEVEN}&reader=sidebar",
    "draw?input=upload",
    "draw?input=camera",
]


def open_link(link, uploaded_dataset=None):
    """Run the app at `link`, "page?query", with an optional `uploaded_dataset`, and return it."""
    page, query = link.split("?")
    app = AppTest.from_file(ROOT / "app.py", default_timeout=120)
    if uploaded_dataset:
        store = upload_store.get_or_create_store(None, "")
        store.datasets[url_codec.USER_DATASET_NAME] = uploaded_dataset
        app.session_state["session"] = SessionState(upload_store_key=store.key)
    app.query_params.update(dict(parse_qsl(query)))
    if page != "home":
        app.switch_page(f"pages/{page}.py")
    return app.run()


def get_component_html(app):
    """Return the concatenated HTML of the markup components in `app`."""
    component_inputs = (json.loads(item.proto.json or "{}") for item in app.get("bidi_component"))
    payloads = (json.loads(component_input["json"]) for component_input in component_inputs)
    return " ".join(item.get("html", "") for item in payloads if isinstance(item, dict))


def find_widget(app, name):
    """Return the sidebar's widget for the setting `name`. Its key has a random suffix."""
    widgets = (*app.sidebar.slider, *app.sidebar.selectbox, *app.sidebar.number_input)
    return next(widget for widget in widgets if widget.key.partition("#")[0] == name)


def assert_page_rendered(app):
    """Assert that `app` has no error, and has a title and content besides the header."""
    assert [element.value for element in (*app.exception, *app.error)] == []
    assert app.title and (
        get_component_html(app).count("knn-markup") > 1 or app.get("plotly_chart") or app.code
    )


@pytest.fixture(autouse=True)
def _disabled_warm_up(monkeypatch):
    monkeypatch.setattr("pages.server.startup.schedule_warm_up", lambda: None)


@pytest.fixture(scope="module")
def pet_dataset(small):
    """A dataset of non-square images whose labels contain Markdown and HTML syntax."""
    labels = np.array(["<b>cat</b>", "![dog](x)", "=bird"])[small.train.labels[:150] % 3]
    return load_from_memory({"pets.csv": encode_table(small.train.images[:150, :, 4:24], labels)})


@pytest.mark.parametrize("link", VIEW_LINKS)
@pytest.mark.parametrize(
    "options",
    [
        "",
        "&preset=best&k=7&order=shuffled",
        "&split=50/25/25&on=validation&classes=2,3,8&reduce=pca&dimensions=9&features=standardised&ties=random",
        "&split=all&on=folds&folds=3&augment=rotate&metric=minkowski&p=1.5&subset=prototypes&train_size=30&dataset=load_digits",
    ],
)
def test_view_renders_on_built_in_dataset(link, options):
    assert_page_rendered(open_link(f"{link}&{SMALL_SAMPLE_QUERY}{options}"))


@pytest.mark.parametrize("link", VIEW_LINKS)
def test_view_renders_uploaded_dataset_with_escaped_labels(link, pet_dataset):
    app = open_link(f"{link}&dataset=yours", pet_dataset)
    assert_page_rendered(app)
    assert "<b>cat" not in get_component_html(app)
    assert not any("![dog" in element.value for element in (*app.markdown, *app.caption, *app.info))


@pytest.mark.parametrize("link", VIEW_LINKS)
def test_too_few_samples_error_names_the_remedy(link):
    app = open_link(f"{link}&train_size=2&test_size=5&k=3")
    assert not app.exception
    views_without_vote = (
        "learn?",
        "your_data",
        "show=grid",
        "show=classes",
        "show=map",
        "draw?input",
    )
    views_with_own_k = ("walkthrough", "ladder", "doubtful", "show=votes", "show=validation")
    if "folds" in link:
        assert "5 folds need at least 5 training samples" in app.error[0].value
    elif link == "draw?" or any(
        fragment in link for fragment in (*views_without_vote, *views_with_own_k)
    ):
        assert_page_rendered(app)
    else:
        assert "only 2 training samples. Lower k." in app.error[0].value


def test_textbook_preset_shows_expected_errors(shared):
    app = open_link("mistakes?preset=textbook")
    assert app.metric[0].value == "11"
    assert "9_14.txt came back 1, real answer 9" in get_component_html(app)
    assert "decided by a tie" in get_component_html(app)


def test_comparison_button_shows_two_column_listing(shared):
    app = open_link(f"compare?{SMALL_SAMPLE_QUERY}")
    next(button for button in app.button if "rank-weighted" in button.label).click().run()
    assert "came back with: 1/1, the real answer is: 9" in app.code[0].value
    assert "11/10 of 946" in app.code[0].value


def test_changing_k_or_vote_reuses_neighbour_table(caplog):
    caplog.set_level("INFO")
    app = open_link("mistakes?train_size=777&test_size=500")
    initial_errors = app.metric[0].value
    find_widget(app, "k").set_value(15).run()
    find_widget(app, "vote").select("distance").run()
    assert app.metric[0].value != initial_errors and caplog.text.count("Searching") == 1


def test_invalid_parameter_is_reported_and_valid_ones_apply():
    app = open_link(f"mistakes?k=999&metric=cosine&{SMALL_SAMPLE_QUERY}")
    assert "k must be" in app.warning[0].value
    assert find_widget(app, "metric").value == "cosine" and app.metric


def test_failed_download_offers_upload_and_mnist(monkeypatch, tmp_path):
    monkeypatch.setattr("knncore.datasets.sources.list_digits_paths", list)
    monkeypatch.setenv("KNN_DATA_DIR", str(tmp_path))
    monkeypatch.setattr(CACHE, "_entries", type(CACHE._entries)())
    app = open_link("home?dataset=digits")
    assert "could not be downloaded" in app.error[0].value and app.get("file_uploader")
    assert_page_rendered(
        next(button for button in app.button if "MNIST" in button.label).click().run()
    )


def test_failed_search_is_reported_and_can_be_retried(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(neighbour_tables, "compute_table", lambda *_: 1 / 0)
        app = open_link("mistakes?train_size=123&test_size=50")
    assert "failed" in app.error[0].value and not app.exception
    assert_page_rendered(app.button(key="retry").click().run())


def test_upload_is_private_to_its_session(pet_dataset):
    assert_page_rendered(open_link("explore?dataset=yours", pet_dataset))
    other_app = open_link("explore?dataset=yours")
    assert (
        "cat" not in get_component_html(other_app)
        and "no dataset of yours" in other_app.info[-1].value
    )


def test_recogniser_disagreement_is_reported():
    app = open_link(f"draw?drawing={ENCODED_SEVEN}&train_size=3&k=1&subset=first&reader=sidebar")
    assert any("it says **7**" in element.value for element in app.info)


def test_unconfirmed_label_is_flagged():
    assert "label unconfirmed" in get_component_html(open_link("explore?split=test&find=947"))
    assert "label unconfirmed" not in get_component_html(open_link("explore?split=train&find=947"))


def test_pages_render_tabular_dataset(rng):
    dataset = load_from_memory(
        {"all.csv": encode_table(rng.normal(size=(90, 7)) * 1000, np.arange(90) % 3)}
    )
    for link in (
        "home?",
        "explore?open=1",
        "explore?show=map",
        "mistakes?open=1",
        "sweep?",
        "compare?b_features=standardised",
    ):
        assert_page_rendered(open_link(f"{link}&dataset=yours", dataset))


def test_draw_page_shows_and_updates_effective_settings():
    app = open_link(f"draw?drawing={ENCODED_SEVEN}")
    assert (
        find_widget(app, "k").value == 4
        and "k = 4" in get_component_html(app)
        and "The 4 nearest" in get_component_html(app)
    )
    find_widget(app, "k").set_value(6).run()
    assert "k = 6" in get_component_html(app) and "The 6 nearest" in get_component_html(app)


def test_sidebar_shows_only_applicable_options():
    def get_option_names(query):
        sidebar = open_link(f"home?{query}").sidebar
        return {
            widget.key.partition("#")[0] for widget in (*sidebar.number_input, *sidebar.selectbox)
        }

    conditional_options = {"p", "dimensions", "folds", "seed", "subset"}
    assert not conditional_options & get_option_names("k=3")
    assert conditional_options <= get_option_names(
        "metric=minkowski&reduce=pca&on=folds&train_size=200"
    )


def test_registered_metric_and_vote_reach_cli_and_pages(monkeypatch, mnist, capsys):
    def compute_root_terms(a, b):
        return np.sqrt(np.abs(a - b))

    def compute_halving_weights(labels, _distances):
        return np.ones(labels.shape) / 2.0 ** np.arange(labels.shape[1])

    monkeypatch.setitem(
        METRICS, "roots", Metric("Roots", "add up square roots", compute_root_terms)
    )
    monkeypatch.setitem(
        VOTES, "halving", Vote("Halving", "half of the one before", compute_halving_weights)
    )
    train_images, test_images = mnist.train.images[:100] * 1.0, mnist.test.images[:40] * 1.0
    nearest_rows = [
        compute_root_terms(train_images, image).sum(axis=(1, 2)).argmin() for image in test_images
    ]
    expected_errors = (
        mnist.train.labels[nearest_rows] != mnist.test.labels[:40]
    ).sum()  # The nearest neighbour outweighs all the others.

    options = {
        "metric": "roots",
        "vote": "halving",
        "train_size": 100,
        "test_size": 40,
        "subset": "first",
    }
    assert (
        main(
            [
                "evaluate",
                "--json",
                *(f"--{name.replace('_', '-')}={value}" for name, value in options.items()),
            ]
        )
        == 0
    )
    assert json.loads(capsys.readouterr().out)["errors"] == expected_errors
    query = "&".join(f"{name}={value}" for name, value in options.items())
    app = open_link(f"mistakes?{query}&open=0")
    assert (
        app.metric[0].value == str(expected_errors)
        and "add up square roots" in find_widget(app, "metric").help
    )
    assert "Halving" in open_link(f"sweep?show=votes&{query}").get("plotly_chart")[0].proto.spec
    evaluation = evaluate(mnist, Settings(**options))
    term_image = explanations.create_distance_decomposition_task(evaluation, 0).get_result()[0][1]
    expected = compute_root_terms(test_images[0], train_images[nearest_rows[0]])
    assert np.corrcoef(term_image.ravel(), expected.ravel())[0, 1] > 0.9999


@pytest.mark.parametrize(
    ("section", "swept_option", "values", "method"),
    [
        ("votes", "k", "1-9", "loo"),
        ("p", "p", "1,2,4", "loo"),
        ("dimensions", "dimensions", "2,9,30", "folds"),
    ],
)
def test_sweep_recommends_from_validation_data(mnist, section, swept_option, values, method):
    settings = Settings(train_size=400, test_size=150)
    expected = sweep(
        mnist, settings, on=method, over=swept_option, values=parse_values(values, swept_option)
    ).best
    app = open_link(f"sweep?show={section}&values={values}&{SMALL_SAMPLE_QUERY}")
    [recommendation] = [element.value for element in app.markdown if "lowest" in element.value]
    assert f"{SCORING_METHODS[method].label}: the error is lowest" in recommendation
    assert f"= {expected}, with" in recommendation and "Its test error" in recommendation
    star_trace = json.loads(app.get("plotly_chart")[0].proto.spec)["data"][-1]
    assert star_trace["x"] == [expected] and "validation" in star_trace["name"]


def test_learning_curve_has_no_recommendation_or_zero_error_bar():
    app = open_link("sweep?show=learning&dataset=load_digits&values=50,9000&repeats=3")
    assert not any("lowest" in element.value for element in app.markdown)
    [line] = json.loads(app.get("plotly_chart")[0].proto.spec)["data"]
    spreads = line["error_y"]["array"]
    assert spreads[0] > 0 and spreads[1] is None
