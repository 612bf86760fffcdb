"""Compare a student's score or predictions with the reference, and explain the difference."""

import os
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from knncore._utils.progress import SUPERVISOR, ProgressCallback, ignore_progress, scale_progress
from knncore._utils.types import Array
from knncore.datasets.dataset import Dataset
from knncore.diagnosis import alignment, matching, output_parser
from knncore.diagnosis.matching import Cause
from knncore.diagnosis.program_stages import ReferenceRun
from knncore.diagnosis.score_parser import ReportedScore
from knncore.diagnosis.variants import ANY_TIE_RULE, TESTED_ON_TRAINING_SET
from knncore.errors import InputError
from knncore.experiments import neighbour_tables
from knncore.experiments.evaluation import Evaluation, evaluate
from knncore.io.files import InputFile, create_disk_file
from knncore.settings import Settings

MAX_OUTPUT_BYTES = 20 * 10**6
MAX_CHANCE_ACCURACY_RATIO = (
    1.5  # below this multiple of chance accuracy, predictions count as random
)


@dataclass(frozen=True, repr=False)
class Diagnosis:
    """The result of `check`.

    Attributes
    ----------
    settings : Settings
        The settings that were scored. They differ from the requested ones if the program was
        tested on the training set.
    understood : str
        A sentence that says how the input was interpreted.
    errors : int
        The program's error count.
    total : int
        The number of samples that the program scored.
    expected_errors : int
        The reference's error count on the same samples.
    evidence : {"predictions", "classes", "count"}
        What the input gave: each sample's prediction, only each prediction's true label, or
        only a score.
    causes : list of tuple of ProgramVariant
        The combinations of variants that reproduce the input, simplest first. An empty tuple
        means that the input equals the reference.
    differences : list of dict
        The "name", "yours" and "expected" of each sample whose prediction differs.
    positions : list of int
        The position of each of `differences` among the scored samples.
    hint : str
        Advice for when no cause is found.
    """

    settings: Settings
    understood: str
    errors: int
    total: int
    expected_errors: int
    evidence: str = "predictions"
    causes: list[Cause] = field(default_factory=list)
    differences: list[dict[str, Any]] = field(default_factory=list)
    positions: list[int] = field(default_factory=list)
    hint: str = ""

    def __repr__(self) -> str:
        return f"Diagnosis({self.errors:,} errors in {self.total:,}. {self.verdict()})"

    @property
    def explained(self) -> bool:
        """Whether a known variant reproduces every prediction. Always False for a score alone."""
        return bool(self.causes) and self.evidence != "count"

    @property
    def slips(self) -> Cause:
        """The program variants of the simplest cause. Empty if there is none."""
        return self.causes[0] if self.causes else ()

    @property
    def cause(self) -> str | None:
        """The titles of `slips` as one string, or None if `slips` is empty."""
        return format_cause(self.slips) or None

    @property
    def is_bug(self) -> bool:
        """Whether any of `slips` is a bug, as opposed to a valid alternative."""
        return any(variant.is_bug for variant in self.slips)

    def verdict(self) -> str:
        """Return the conclusion in one or two sentences."""
        input_kind = "number" if self.evidence == "count" else "predictions"
        if not self.causes:
            return f"No known variant gives your {input_kind}. {self.hint}".strip()
        kind = "a bug" if self.is_bug else "a different but valid choice"
        if self.evidence == "count":
            finding = (
                f"Your number fits {kind}: {self.cause}."
                if self.slips
                else "A correct program gets your number too."
            )
            return f"{finding} From a number alone, the match may be chance."
        if not self.slips:
            return "Your predictions are those of a correct program."
        if len(self.causes) > 1:
            return (
                f"Found {kind}: {self.cause}. Some other variants give the very same predictions."
            )
        return f"Found {kind}: {self.cause}."

    def to_summary(self) -> dict[str, object]:
        """Return the JSON-serialisable summary that `check --json` prints."""
        summary = {name: getattr(self, name) for name in ("errors", "total", "explained", "cause")}
        return summary | {
            "differences": self.differences,
            "understood": self.understood,
            "is_bug": self.is_bug,
        }


def format_cause(cause: Cause) -> str:
    """Join the titles of the variants in `cause` with semicolons."""
    return "; ".join(variant.title for variant in cause)


def read_output_text(file: InputFile) -> str:
    """Return the decoded text of `file`. Raise `InputError` above `MAX_OUTPUT_BYTES`."""
    if file.size > MAX_OUTPUT_BYTES:
        raise InputError(f"{file.path} is larger than 20 MB. Give only the predictions.")
    return file.decode_text(file.read())


def _format_lines(values: Array) -> str:
    """Format one value per line, in batches so that no list holds a string for every value."""
    batches = np.array_split(values, len(values) // output_parser.BLOCK_LENGTH + 1)
    return "\n".join("\n".join(map(str, batch.tolist())) for batch in batches)


def check(
    data: Dataset,
    yours: Any,
    settings: Settings | None = None,
    *,
    source: str = "The input",
    progress: ProgressCallback = ignore_progress,
) -> Diagnosis:
    """Find out why a program's predictions or score differ from the result of `settings`.

    Parameters
    ----------
    data : Dataset
        The dataset that the program was run on.
    yours : array-like of shape (n_samples,), number, str or Path
        The predicted labels, a score, the program's output as text, or the path of that output.
    settings : Settings, optional
        What the program is meant to compute. The default is `Settings()`.
    source : str, default="The input"
        The input's name in error messages. A path is named by itself.
    progress : callable, optional
        Called with the completed fraction, from 0 to 1.

    Returns
    -------
    Diagnosis
        The differences from the reference, and the known program variants that explain them.

    Raises
    ------
    InputError
        If `yours` cannot be parsed, or does not fit the scored samples.
    """
    if isinstance(yours, os.PathLike):
        source, yours = str(yours), read_output_text(create_disk_file(Path(yours), str(yours)))
    elif not isinstance(yours, str):
        yours = _format_lines(np.ravel(yours))
    result = evaluate(data, settings, progress=scale_progress(progress, 0, 0.2))
    progress = scale_progress(progress, 0.2, 1)

    def select_reference(sample_count: int | None) -> tuple[Evaluation, Cause]:
        """Return the reference evaluation for `sample_count`, and the cause that it implies.

        A count that fits only the training set shows that the program scored that set.
        """
        training_settings = result.settings.but(on="train")
        if sample_count != result.total and sample_count == len(
            neighbour_tables.select_scored_rows(result.data, training_settings)
        ):
            return evaluate(data, training_settings), (TESTED_ON_TRAINING_SET,)
        return result, ()

    if score := ReportedScore.parse(yours):
        reference_result, known_cause = select_reference(score.total)
        diagnosis = _diagnose_score(reference_result, score, progress)
    else:
        limits = output_parser.SizeLimits(source, max(map(len, result.data.get_splits().values())))
        output = output_parser.parse_output(yours, set(result.data.class_names), limits)
        columns = alignment.identify_columns(output, result, source)
        reference_result, known_cause = select_reference(len(columns.predicted))
        diagnosis = _diagnose_predictions(
            reference_result,
            alignment.align_predictions(columns, reference_result, source),
            progress,
        )
    return replace(diagnosis, causes=[(*known_cause, *cause) for cause in diagnosis.causes])


def _diagnose_score(
    result: Evaluation, score: ReportedScore, progress: ProgressCallback
) -> Diagnosis:
    """Find the variants of `result` whose error count is consistent with `score`."""
    total = score.total or result.total
    interpretations = score.list_interpretations(total) if total <= result.total else []
    if not interpretations:
        raise InputError(
            f"The score {score.value}{'%' * score.is_percent} of {total:,} is not possible with "
            f"the {result.total:,} scored images. "
            "Check the dataset and the split, or give the number of errors."
        )
    subset_result = Evaluation(
        result.data, result.settings, result.table.select_samples(np.arange(total))
    )
    error_counts = {
        errors for interpretation in interpretations for errors in interpretation.errors
    }
    closest_count = min(error_counts, key=lambda errors: abs(errors - subset_result.errors))
    interpretations = [
        interpretation
        for interpretation in interpretations
        if subset_result.errors in interpretation.errors
    ] or interpretations
    understood = (
        f"Read as {' or '.join(interpretation.description for interpretation in interpretations)}."
    )
    if total < result.total:
        understood += f" They are taken to be the first {total:,}."
    diagnosis = Diagnosis(
        result.settings, understood, closest_count, total, subset_result.errors, "count"
    )
    if subset_result.errors in error_counts:
        return replace(diagnosis, causes=[()])
    min_errors, max_errors = subset_result.tie_range()
    if min_errors <= closest_count <= max_errors:
        diagnosis.causes.append((ANY_TIE_RULE,))
    if 0 in error_counts:
        diagnosis.causes.append((TESTED_ON_TRAINING_SET,))

    def is_match(predicted: Array) -> bool:
        return int((predicted != subset_result.table.y_true).sum()) in error_counts

    matches: list[tuple[Cause, int]] = []
    for match in matching.match_error_count(
        ReferenceRun(result), np.arange(total), error_counts, is_match, progress
    ):
        matches = sorted([*matches, match], key=lambda match: len(match[0]))
        if supervisor := SUPERVISOR.get():
            supervisor.publish_partial_result(
                replace(diagnosis, causes=[cause for cause, _ in matches])
            )
    # A single variant that gives the exact count is more informative than an unspecified tie rule.
    causes = (
        [cause for cause, _ in matches if len(cause) == 1]
        + diagnosis.causes
        + [cause for cause, _ in matches if len(cause) > 1]
    )
    errors = dict(matches).get(causes[0], closest_count) if causes else closest_count
    return replace(
        diagnosis,
        errors=errors,
        causes=causes,
        hint="Give your predictions to see the images that differ.",
    )


def _diagnose_predictions(
    result: Evaluation, aligned: alignment.AlignedPredictions, progress: ProgressCallback
) -> Diagnosis:
    """Find the variants of `result` that reproduce the predictions in `aligned`."""
    positions, predicted, classes = (
        aligned.positions,
        aligned.predicted,
        result.data.classes.tolist(),
    )
    y_true, expected = result.table.y_true[positions], result.predicted_indices[positions]
    differing_indices = np.flatnonzero(predicted != expected)
    diagnosis = Diagnosis(
        result.settings,
        aligned.understood,
        int((predicted != y_true).sum()),
        len(positions),
        int((expected != y_true).sum()),
        "predictions" if aligned.is_aligned else "classes",
        differences=[
            {
                "name": result.get_sample_name(positions[index]),
                "yours": classes[predicted[index]],
                "expected": classes[expected[index]],
            }
            for index in differing_indices
        ],
        positions=positions[differing_indices].tolist(),
    )
    if len(differing_indices) == 0:
        return replace(diagnosis, causes=[()])
    if supervisor := SUPERVISOR.get():
        supervisor.publish_partial_result(diagnosis)
    possible_classes = result.find_possible_classes(positions[differing_indices])
    all_tied = bool(
        possible_classes[np.arange(len(differing_indices)), predicted[differing_indices]].all()
    )
    if aligned.is_aligned:
        causes = matching.match_predictions(
            ReferenceRun(result), positions, predicted, progress, only_votes=all_tied
        )
    else:
        pair_codes = np.sort(y_true.astype(int) * len(classes) + predicted)

        def is_match(candidate: Array) -> bool:
            """Return whether `candidate` has the same confusion matrix as `predicted`."""
            return np.array_equal(
                np.sort(y_true.astype(int) * len(classes) + candidate), pair_codes
            )

        matches = matching.match_error_count(
            ReferenceRun(result),
            positions,
            {diagnosis.errors},
            is_match,
            progress,
            only_votes=all_tied,
        )
        causes = [cause for cause, _ in islice(matches, 1)]
    if causes or all_tied:
        return replace(diagnosis, causes=causes or [(ANY_TIE_RULE,)])
    hint = "Compare your neighbours with ours on the images that differ."
    if aligned.is_aligned and (predicted == y_true).mean() < MAX_CHANCE_ACCURACY_RATIO / len(
        classes
    ):
        hint = (
            "They are no better than guessing. Either they are in another order than ours, or the "
            "training labels were shuffled apart from their images. Print each real answer beside "
            "its prediction to tell which."
        )
    return replace(diagnosis, hint=hint)
