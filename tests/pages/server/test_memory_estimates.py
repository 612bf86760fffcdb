"""The server's estimates match the core's tasks by their keys."""

import tracemalloc

import pytest

from knncore import Settings, evaluate
from knncore._utils.cache import CACHE
from knncore.experiments import (
    ablation,
    baselines,
    browsing,
    embedding,
    explanations,
    neighbour_tables,
    preparation,
    sweeps,
    walkthrough,
)
from knncore.experiments.lesson import failure_modes
from knncore.handwriting.recognition import create_recogniser_task
from pages.server.memory_estimates import estimate_task_bytes


def test_every_large_task_has_an_estimate(small):
    settings = Settings()
    tasks = [
        *(
            create_task(small, settings)
            for create_task in (
                preparation.create_model_task,
                preparation.create_split_task,
                neighbour_tables.create_table_task,
                sweeps.create_curve_task,
                browsing.create_doubtful_labels_task,
                ablation.create_ablation_task,
                baselines.create_model_comparison_task,
                walkthrough.create_cross_check_task,
            )
        ),
        explanations.create_prediction_task(small, settings, "test", 0),
        explanations.create_split_vote_search_task(small, settings, "test", 0),
        explanations.create_reconstruction_task(small, settings, [2]),
        explanations.create_distance_decomposition_task(evaluate(small), 0),
        embedding.create_embedding_task(small, "train", "pixels"),
        browsing.create_mean_images_task(small),
        failure_modes.create_noise_task(small, 1),
        create_recogniser_task(),
    ]
    assert [task.key[0] for task in tasks if estimate_task_bytes(task) < 400_000] == []


@pytest.mark.parametrize("changes", [{}, {"augment": "shift"}, {"features": "standardised"}])
def test_a_search_takes_about_its_estimate(mnist, monkeypatch, changes):
    monkeypatch.setattr("knncore._utils.parallel.WORKER_COUNT", 2)
    task = neighbour_tables.create_table_task(
        mnist, Settings(train_size=30_001, test_size=500, **changes)
    )
    CACHE.pop(task)
    tracemalloc.start()
    task.get_result()
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < estimate_task_bytes(task) < 3 * peak_bytes
