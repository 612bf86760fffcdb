"""The Learn page, step 5: a shifted or rotated digit, and the curse of dimensionality."""

from knncore.datasets.dataset import Dataset
from knncore.experiments.lesson import failure_modes
from knncore.preprocessing.features import FEATURES
from knncore.reports.markup import Content, build_figure, build_table, build_tag
from pages.components import digit_markup, job_progress
from pages.components.markup import build_class_image, build_label_badge
from pages.state.url_codec import View
from pages.views.learn.step_controls import build_next_example_button, build_slider


def build_failure_modes_step(view: View, mnist: Dataset) -> tuple[list[Content], list[Content]]:
    """Return step 5: predictions for a transformed digit, and distances with added noise pixels."""
    row = view["example"] % len(mnist.test)
    task = failure_modes.create_transformed_predictions_task(
        mnist, row, view["shift"], view["turn"]
    )
    predictions = job_progress.wait_for_shared_result(task, "Searching", is_interactive=True)
    noise_result = job_progress.wait_for_shared_result(
        failure_modes.create_noise_task(mnist, view["noise"]),
        "Adding the noise",
        is_interactive=True,
    )
    true_label = str(mnist.test.labels[row])
    table_rows = [
        (
            FEATURES[name].label,
            build_tag(
                "span",
                build_label_badge(prediction.label, mnist.class_names),
                " correct" if prediction.label == true_label else " wrong",
            ),
        )
        for name, prediction in predictions.items()
    ]
    transform_panel = build_tag(
        "div.prediction",
        build_tag(
            "div.query",
            build_figure(
                build_class_image(predictions["pixels"].image, "The moved digit"),
                "A real ",
                build_label_badge(true_label, mnist.class_names),
            ),
        ),
        build_tag("div.block", build_table(["Features", "Answer"], table_rows), role="status"),
    )
    interactive_content: list[Content] = [
        transform_panel,
        build_slider(view, "shift", f"Shift by {view['shift']} pixels", 0, 8),
        build_slider(view, "turn", f"Turn by {view['turn']}°", 0, 90),
        build_tag("div", build_next_example_button(view, "Another digit")),
        digit_markup.build_small_text(
            "Deskewing centres a digit and sets it upright. Gradients also forgive "
            "small moves. Neither fixes a large turn."
        ),
    ]
    bars = (
        build_tag("span", style=f"height:{count / noise_result.histogram.max():.0%}")
        for count in noise_result.histogram
    )
    example = build_class_image(noise_result.example, "A digit with noise beside it")
    example.set("style", "height:3.5rem;width:auto")
    return interactive_content, [
        build_slider(
            view,
            "noise",
            f"{failure_modes.NOISE_PIXEL_COUNTS[view['noise']]:,} noise pixels",
            0,
            len(failure_modes.NOISE_PIXEL_COUNTS) - 1,
        ),
        example,
        build_figure(
            build_tag("div.histogram", *bars),
            "All the distances, from 0 on the left to the farthest on the right",
        ),
        build_tag(
            "p",
            "The nearest image is ",
            build_tag("strong", f"{noise_result.distance_ratio:.0%}"),
            " as far as the farthest. The error rate is ",
            build_tag("strong", f"{noise_result.error_rate:.0%}"),
            (
                f". If PCA first keeps only the {failure_modes.PCA_DIMENSIONS} directions "
                "that vary most, it is "
            ),
            build_tag("strong", f"{noise_result.pca_error_rate:.0%}"),
            ".",
            role="status",
        ),
    ]
