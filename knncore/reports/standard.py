"""Build the standard report, which covers what most kNN homework asks for."""

from knncore._utils.imports import IMPORT_LOCK
from knncore._utils.progress import ProgressCallback, ignore_progress, scale_progress
from knncore.datasets.dataset import SPLIT_LABELS, Dataset
from knncore.experiments import preparation, sweeps
from knncore.experiments.evaluation import evaluate
from knncore.settings import SCORING_METHODS, Settings


def report(
    data: Dataset,
    settings: Settings | None = None,
    *,
    link: str = "",
    progress: ProgressCallback = ignore_progress,
) -> str:
    """Build the standard report: the split sizes, the scores, the errors and the choice of k.

    Parameters
    ----------
    data : Dataset
        The dataset to evaluate.
    settings : Settings, optional
        The experiment to report. The default is `Settings()`.
    link : str, optional
        An http or https URL that reproduces the experiment, shown in each section.
    progress : callable, optional
        Called with the completed fraction, from 0 to 1.

    Returns
    -------
    str
        A self-contained HTML document.
    """
    with IMPORT_LOCK:
        from knncore.reports import section_content, snippets
        from knncore.reports.document import build_section, render_document
        from knncore.reports.markup import build_table

    settings = settings or Settings()
    prepared_data = preparation.prepare_dataset(data, settings)
    # Report the actual source of `data`, which `settings.dataset` need not name.
    settings = settings.but(dataset=data.provenance.source or "")
    validation_method = sweeps.select_validation_method(prepared_data, settings)
    scoring_methods = [validation_method, *["test"] * bool(prepared_data.test)]
    curves = {
        SCORING_METHODS[on].label: sweeps.sweep(
            data, settings, on=on, progress=scale_progress(progress, *progress_range)
        )
        for on, progress_range in zip(scoring_methods, ((0, 0.8), (0.8, 1)), strict=False)
    }
    result = evaluate(data, settings)
    split_sizes = [
        (SPLIT_LABELS[name], f"{len(split):,}")
        for name, split in prepared_data.get_splits().items()
    ]
    recommendation = sweeps.describe_recommendation(
        curves[SCORING_METHODS[validation_method].label],
        validation_method,
        curves.get(SCORING_METHODS["test"].label),
    )
    score_content = (
        build_table(["Set", "Images of {}×{}".format(*data.shape)], split_sizes),
        *section_content.build_evaluation_content(result),
    )
    return render_document(
        [
            build_section(
                "Scores and mistakes",
                settings,
                *score_content,
                code=snippets.format_evaluation_code(settings),
                link=link,
            ),
            build_section(
                "Choosing k",
                settings,
                *section_content.build_curve_content(curves, recommendation),
                code=snippets.format_sweep_code(settings, scoring_methods),
                link=link,
            ),
        ]
    )
