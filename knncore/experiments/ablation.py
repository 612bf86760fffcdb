"""An ablation from raw pixels to the best preset, which adds one technique at a time."""

from knncore._utils.cache import CachedTask
from knncore._utils.progress import ProgressCallback, scale_progress
from knncore.datasets.dataset import Dataset
from knncore.experiments import neighbour_tables
from knncore.experiments.evaluation import evaluate
from knncore.settings import PRESETS, Settings

_BASELINE = {"k": 3, "features": "pixels", "metric": "euclidean", "vote": "majority"}
ABLATION_STEPS = {
    "Raw pixels": _BASELINE,
    "Deskewed": _BASELINE | {"features": "deskewed"},
    "Gradients": _BASELINE | {"features": "gradients"},
    "Best preset": PRESETS["best"],
}


def get_baseline_settings(settings: Settings) -> Settings:
    """Return `settings` with plain kNN on raw pixels, and the same samples."""
    return settings.but(**_BASELINE, ties="nearest", reduce="none", augment="none")


def create_ablation_task(
    data: Dataset, settings: Settings
) -> CachedTask[dict[str, tuple[int, int]]]:
    """Return the task that computes each step's errors and total on the samples of `settings`."""
    baseline = get_baseline_settings(settings)

    def compute(progress: ProgressCallback) -> dict[str, tuple[int, int]]:
        scores = {}
        for step_index, (name, changes) in enumerate(ABLATION_STEPS.items()):
            step_progress = scale_progress(
                progress, step_index / len(ABLATION_STEPS), (step_index + 1) / len(ABLATION_STEPS)
            )
            step = baseline.but(**changes)
            available = len(neighbour_tables.select_scored_rows(data, step.but(on="train"))) - (
                step.on == "loo"
            )
            result = evaluate(
                data, step.but(k=max(min(step.k, available), 1)), progress=step_progress
            )
            scores[name] = result.errors, result.total
        return scores

    return CachedTask(("ablation", baseline), compute, data)
