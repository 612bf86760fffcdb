"""Format results as plain text, in the textbook's output format."""

from collections.abc import Sequence

from knncore._utils.types import Array
from knncore.diagnosis.checker import Diagnosis
from knncore.errors import escape_unprintable
from knncore.experiments.comparison import Comparison
from knncore.experiments.evaluation import Evaluation
from knncore.prediction import Prediction


def _format_error_listing(
    results: Sequence[Evaluation], positions: Array, classifier_name: str
) -> str:
    """Format a line per sample in `positions`, then the totals. Slashes separate `results`."""
    first_result, class_names = results[0], results[0].data.class_names
    lines = [
        f"{escape_unprintable(first_result.get_sample_name(position))} : "
        f"{classifier_name} came back with: "
        f"{'/'.join(class_names[result.predicted_indices[position]] for result in results)}, "
        f"the real answer is: {class_names[first_result.table.y_true[position]]}"
        for position in positions
    ]
    errors = "/".join(str(result.errors) for result in results)
    rates = "/".join(f"{result.errors / result.total:.3%}" for result in results)
    lines += [
        f"the total number of errors is: {errors} of {first_result.total}",
        f"the total error rate is: {rates}",
    ]
    return "\n".join(lines)


def format_listing(result: Evaluation) -> str:
    """List the misclassified samples of `result`, its error count and its error rate."""
    return _format_error_listing([result], result.error_indices, "classifier")


def format_comparison_listing(comparison: Comparison) -> str:
    """List the samples that either side of `comparison` misclassifies, and both totals."""
    return _format_error_listing(
        [comparison.a, comparison.b], comparison.either_error_indices, "classifier/myClassifier"
    )


def describe_prediction(result: Evaluation, position: int) -> str:
    """Return the name, predicted label and true label of the sample at `position`."""
    class_names = result.data.class_names
    predicted_label, true_label = (
        class_names[result.predicted_indices[position]],
        class_names[result.table.y_true[position]],
    )
    return (
        f"{result.get_sample_name(position)} came back {predicted_label}, real answer {true_label}"
    )


def format_neighbours(prediction: Prediction) -> str:
    """List the neighbours and votes of `prediction`, to compare with a program's output."""
    lines = [
        f"  {escape_unprintable(neighbour.name)}: label {neighbour.label}, "
        f"distance {neighbour.distance:.6g}"
        for neighbour in prediction.neighbours
    ]
    votes = ", ".join(
        f"{label}: {fraction:.0%}" for label, fraction in prediction.vote_fractions.items()
    )
    return "\n".join([*lines, f"  votes: {votes}"])


def format_differences(diagnosis: Diagnosis, reference: Evaluation, max_count: int) -> str:
    """List the first `max_count` differences of `diagnosis`, with the `reference` neighbours."""
    return "".join(
        f"{escape_unprintable(difference['name'])}: yours {difference['yours']}, "
        f"expected {difference['expected']}\n"
        f"{format_neighbours(reference.get_prediction(position))}\n"
        for difference, position in zip(
            diagnosis.differences[:max_count], diagnosis.positions, strict=False
        )
    )
