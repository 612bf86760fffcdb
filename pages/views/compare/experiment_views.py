"""The Compare page: reproductions of published experiments."""

import streamlit as st

from knncore.datasets.dataset import Dataset
from knncore.experiments import ablation, baselines, published, walkthrough
from knncore.reports import snippets, spreadsheets
from knncore.reports.markup import build_table, build_tag
from knncore.settings import SCORING_METHODS, Settings
from pages.components import browser, charts, job_progress, loading, sharing
from pages.components.markup import build_label_badge
from pages.state.session_state import SessionState


def render_model_comparison(session: SessionState, dataset: Dataset) -> None:
    """Render the error rates of kNN and five other models, beside the published rates."""
    settings = session.settings
    comparison = job_progress.wait_for_shared_result(
        baselines.create_model_comparison_task(dataset, settings),
        "Training six models",
        session.upload_store,
    )
    best_model_name = min(comparison.scores, key=lambda name: comparison.scores[name].test_error)
    summary = f"{best_model_name} makes the fewest errors. {comparison.describe_scoring()}"
    if comparison.train < len(dataset.train):
        summary += f" The whole training set has {len(dataset.train):,}."
    st.markdown(summary)
    table = spreadsheets.tabulate_models(comparison)
    published_rates = {
        name: "{:g}% / {:g}%".format(*percents)
        for name, percents in published.TEXTBOOK_ERROR_PERCENTS.items()
    }
    rows = [(*row, published_rates.get(str(row[0]), "")) for row in table.rows]
    browser.render_markup(
        "models", build_table([*table.header, "Published, training / test"], rows)
    )
    st.caption(
        "The published figures are a reader's, on the book's digits, with parameters mostly "
        "unstated. Here the RBF SVM has C = 100 and the network 100 hidden units; time covers "
        "training and testing. kNN's training error is low because each image is its own "
        "nearest neighbour."
    )
    if settings.dataset != "digits":
        textbook_arguments = (Settings.preset("textbook"),)
        st.button(
            "Run it on the book's digits", on_click=session.set_settings, args=textbook_arguments
        )
    code = snippets.format_models_code(settings)
    sharing.render_export_controls(
        session,
        "Other models",
        comparison.settings,
        lambda: [build_tag("p", summary), build_table(*table)],
        code,
    )


def render_published_bug(session: SessionState, dataset: Dataset) -> None:
    """Render the errors with and without a walk-through's bug, and a scikit-learn cross-check."""
    settings = walkthrough.get_walkthrough_settings(session.settings)
    st.markdown(
        "A published MNIST walk-through binarises the pixels, and finds that a larger k does much "
        "worse. Its code has a bug: it returns the neighbours' **largest label**, not their most "
        "frequent one."
    )
    neighbour_table = loading.load_evaluation(
        dataset, settings.but(k=1), session.upload_store
    ).table
    error_counts = walkthrough.count_walkthrough_errors(dataset, settings, neighbour_table)
    rows = [
        (name, *(f"{counts[rule_index]:,}" for counts in error_counts.values()))
        for rule_index, name in enumerate(
            ("Largest label (the bug)", "True majority, ties to the nearest")
        )
    ]
    header = [f"Errors in {len(neighbour_table.rows):,}", *(f"k = {k}" for k in error_counts)]
    browser.render_markup("published-bug", build_table(header, rows))
    code = snippets.format_evaluation_code(settings)
    sharing.render_export_controls(
        session, "A published bug", settings, lambda: [build_table(header, rows)], code
    )

    st.subheader("Cross-check with scikit-learn", anchor=False)
    cross_check = job_progress.wait_for_shared_result(
        walkthrough.create_cross_check_task(dataset, settings),
        "Running both libraries at k = 5",
        session.upload_store,
    )
    st.markdown(
        f"{SCORING_METHODS[settings.on].label}, with {cross_check.train_count:,} training images: "
        "on binary pixels at k = 5, with ties to the smallest label, the two agree on "
        f"**{cross_check.total - len(cross_check.disagreements):,} of {cross_check.total:,}** "
        "images. Where several neighbours are equally far, each library may keep different ones."
    )
    library_rows = [
        ("This lab", f"{cross_check.knn_errors:,}", f"{cross_check.knn_seconds:.2f} s"),
        ("scikit-learn", f"{cross_check.sklearn_errors:,}", f"{cross_check.sklearn_seconds:.2f} s"),
    ]
    disagreement_rows = [
        (
            disagreement.name,
            build_label_badge(disagreement.knn_label, session.class_names),
            build_label_badge(disagreement.sklearn_label, session.class_names),
            disagreement.cause,
        )
        for disagreement in cross_check.disagreements[:500]
    ]
    browser.render_markup(
        "cross-check",
        build_table(["Library", "Errors", "Time"], library_rows),
        build_table(["Image", "Ours", "Theirs", "Why"], disagreement_rows)
        if disagreement_rows
        else None,
    )


def render_feature_ablation(session: SessionState, dataset: Dataset) -> None:
    """Render the error rate of each ablation step, beside the published MNIST rates."""
    settings = session.settings
    steps = job_progress.wait_for_shared_result(
        ablation.create_ablation_task(dataset, settings),
        "Trying four ways to compare images",
        session.upload_store,
    )
    (baseline_errors, total), *_, (best_errors, _) = steps.values()
    st.markdown(
        f"{SCORING_METHODS[settings.on].label}: better features and a better distance "
        f"take the same kNN from **{baseline_errors:,}** errors to "
        f"**{best_errors:,}**, of {total:,}."
    )
    groups = {
        f"Computed here: {SCORING_METHODS[settings.on].label.lower()}": {
            name: 100 * errors / total for name, (errors, _) in steps.items()
        },
        "Published: MNIST's test set": published.MNIST_KNN_ERROR_PERCENTS,
    }
    bars = [
        {
            "type": "bar",
            "orientation": "h",
            "name": group,
            "y": [name + " " * index for name in rates],  # Plotly would put equal names in one row.
            "x": list(rates.values()),
            "texttemplate": "%{x:.2f}%",
            "hoverinfo": "skip",
            "marker": {"color": ("#5566e0", "#8088aa")[index]},
        }
        for index, (group, rates) in enumerate(groups.items())
    ]
    layout = {
        "xaxis": charts.build_axis("Error, %"),
        "yaxis": charts.build_axis("", autorange="reversed"),
    }
    rows = [(name, group, rate) for group, rates in groups.items() for name, rate in rates.items()]
    table = spreadsheets.Table(
        ["method", "source", "error %"], [(*row[:2], round(row[2], 2)) for row in rows]
    )
    charts.render_chart("ablation", "Error rates from raw pixels to the best preset", bars, layout)
    st.caption(
        "Published figures are from the table of LeCun, Cortes and Burges. Open any image on the "
        "Explore page to see what the sidebar's features make of it."
    )
    code, downloads = (
        snippets.format_ablation_code(settings),
        {"Numbers as CSV": ("features.csv", table.to_csv)},
    )
    sharing.render_export_controls(
        session, "Better features", settings, lambda: [build_table(*table)], code, {**downloads}
    )
