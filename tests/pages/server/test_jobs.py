"""The job queue, the memory budget, and raw uploads."""

import gc
import io
import subprocess
import sys
import threading
import time

import numpy as np
import pytest

from knncore import Dataset, InputError, Settings, evaluate
from knncore._utils.cache import CachedTask
from knncore._utils.progress import SUPERVISOR, checkpoint, reserve_memory
from knncore.experiments import cross_validation
from knncore.model import Model
from pages.server import budget, jobs, upload_files, upload_store
from pages.server.budget import MB, MemoryBudget
from pages.server.jobs import JobQueue
from tests.harness import ROOT
from tests.io.writers import build_dataset_files


@pytest.fixture(autouse=True)
def memory_budget(monkeypatch):
    isolated_budget = MemoryBudget()
    monkeypatch.setattr(jobs, "MEMORY_BUDGET", isolated_budget)
    monkeypatch.setattr(upload_store, "MEMORY_BUDGET", isolated_budget)
    return isolated_budget


def wait_until(condition):
    assert any(condition() or time.sleep(0.01) for _ in range(3000))


def submit_looping_job(queue, name, estimated_bytes, stop, starts=None):
    """Submit a job that passes checkpoints until `stop` is set, and wait until it runs."""

    def work(_):
        (starts if starts is not None else []).append(name)
        while not stop.wait(0.001):
            checkpoint()
        return name

    job = queue.submit(name, work, estimated_bytes)
    wait_until(lambda: job.is_running)
    return job


@pytest.fixture
def stop(monkeypatch):
    """Ends the looping jobs. Until a test sets `run_seconds`, every job stays at level 0."""
    monkeypatch.setattr(jobs, "LEVEL_SECONDS", (1000, 2000, 4000))
    yield (event := threading.Event())
    event.set()


def test_jobs_are_shared_and_batch_jobs_leave_headroom_for_interactive_ones(stop):
    queue = JobQueue(idle_timeout=60)
    first, second = (submit_looping_job(queue, name, 220 * MB, stop) for name in "ab")
    third = queue.submit("c", lambda _: "c", 100 * MB)
    assert queue.submit("a", lambda _: "again") is first
    assert queue.submit("d", lambda _: "d", 200 * MB, is_interactive=True).wait(30)
    assert not third.is_running and not third.finished.is_set()
    stop.set()
    assert [job.wait(30) and job.result for job in (first, second, third)] == list("abc")


def test_job_that_outgrows_the_free_memory_is_requeued(stop):
    queue, starts = JobQueue(idle_timeout=60), []
    submit_looping_job(queue, "a", 400 * MB, stop)
    growing = queue.submit("b", lambda _: starts.append(1) or reserve_memory(300 * MB) or "B")
    wait_until(lambda: starts and not growing.is_running)
    stop.set()
    assert growing.wait(30) and (growing.result, len(starts)) == ("B", 2)


@pytest.mark.parametrize("long_megabytes", [(650,), (435,), (160, 160, 160)])
@pytest.mark.parametrize("short_megabytes", [20, 130, 650])
def test_long_jobs_never_hold_the_memory_that_a_short_job_needs(
    stop, long_megabytes, short_megabytes
):
    queue, starts = JobQueue(idle_timeout=60), []
    long_jobs = [
        submit_looping_job(queue, number, megabytes * MB, stop, starts)
        for number, megabytes in enumerate(long_megabytes, 1)
    ]
    for job in long_jobs:
        job.run_seconds = 3000

    def get_reserved_bytes(_):
        return sum(job.estimated_bytes for job in list(queue.jobs) if job.is_running)

    short = queue.submit("short", get_reserved_bytes, short_megabytes * MB)
    assert short.wait(30) and short.result <= 650 * MB
    stop.set()
    assert all(job.wait(30) and job.result == job.key for job in long_jobs)
    if (long_megabytes, short_megabytes) == ((435,), 130):  # both fit, so nothing is requeued
        assert starts == [1]


def test_a_long_job_preempts_only_one_of_a_higher_level(stop):
    queue, starts = JobQueue(idle_timeout=60), []
    first = submit_looping_job(queue, "a", 400 * MB, stop, starts)
    first.run_seconds = 3000
    second = submit_looping_job(queue, "b", 400 * MB, stop, starts)
    second.run_seconds = 3000
    assert queue.submit("tick", lambda _: 1).wait(30)
    assert second.interruption is None and not first.is_running
    second.run_seconds = 5000
    wait_until(lambda: len(starts) == 3)
    stop.set()
    assert second.wait(30) and starts == ["a", "b", "a", "b"]


def test_a_paused_job_continues_for_one_that_waits_for_its_result(stop):
    queue, is_computing = JobQueue(idle_timeout=60), threading.Event()

    def compute(_):
        is_computing.set()
        while not stop.wait(0.001):
            checkpoint()
        checkpoint()
        return "result"

    task = CachedTask(("shared", stop), compute)
    producer = queue.submit("producer", task.get_result)
    assert is_computing.wait(30)
    producer.run_seconds = 3000
    consumer = queue.submit("consumer", task.get_result)
    stop.set()
    assert consumer.wait(30) and consumer.result == "result"


@pytest.mark.parametrize("on", ["test", "loo", "folds"])
def test_an_interrupted_search_resumes_with_the_same_result(small, monkeypatch, on):
    query_counts, search = [], Model.search

    def count_queries(model, queries, *arguments, **options):
        neighbours = search(model, queries, *arguments, **options)
        query_counts.append(len(queries))
        return neighbours

    def requeue(job, _table):
        job.interrupt(jobs._JobRequeued)

    settings = Settings(on=on, metric="manhattan")
    expected = evaluate(small, settings).table
    monkeypatch.setattr(Model, "search", count_queries)
    monkeypatch.setattr(jobs.Job, "publish_partial_result", requeue)
    data = Dataset("interrupted", small.train, small.test)
    job = JobQueue(idle_timeout=60).submit("a", lambda _: evaluate(data, settings))
    assert job.wait(60) and len(query_counts) > 5 and sum(query_counts) == len(expected.rows)
    np.testing.assert_array_equal(job.result.table.indices, expected.indices)
    np.testing.assert_array_equal(job.result.table.distances, expected.distances)


def test_shifted_mnist_fits_the_budget_on_a_host_with_many_cores():
    code = (
        "import os; os.process_cpu_count = lambda: 64; import knncore\n"
        "from knncore.experiments import neighbour_tables\n"
        "from pages.server import budget, memory_estimates, startup\n"
        "startup.initialise_server(); settings = knncore.Settings(augment='shift')\n"
        "task = neighbour_tables.create_table_task(knncore.load(), settings)\n"
        "budget.MEMORY_BUDGET.check_fits(memory_estimates.estimate_task_bytes(task))"
    )
    process = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr


def test_job_larger_than_the_capacity_is_refused():
    job = JobQueue().submit("a", lambda _: 7, 5000 * MB)
    assert job.wait(30) and "5,000 MB of memory" in job.failure.message


def test_an_old_job_pauses_for_a_new_one(stop):
    queue = JobQueue(idle_timeout=60)
    old = submit_looping_job(queue, "old", 0, stop)
    old.run_seconds = 1500

    def wait_for_pause(_):
        wait_until(old._pause_lock.locked)
        return old.paused_seconds + 1

    new = queue.submit("new", wait_for_pause)
    assert new.wait(30) and new.result == 1
    stop.set()
    assert old.wait(30) and old.result == "old" and old.paused_seconds > 0


def test_job_is_cancelled_after_idle_timeout(mnist):
    queue = JobQueue(idle_timeout=0.03)
    job = queue.submit("a", lambda _: evaluate(mnist, Settings(metric="chebyshev", on="loo")))
    assert job.finished.wait(60) and job.result is job.failure is None and not queue.jobs


def test_supervised_search_publishes_exact_partial_results(small, monkeypatch):
    partial_tables = []
    monkeypatch.setattr(
        jobs.Job, "publish_partial_result", lambda _, table: partial_tables.append(table)
    )
    uncached, settings = Dataset("twin", small.train, small.test), Settings(on="loo")
    job = JobQueue(idle_timeout=60).submit("a", lambda _: evaluate(uncached, settings))
    expected = evaluate(small, settings).table
    assert job.wait(60) and (job.result.table.indices == expected.indices).all()
    assert (
        0 < len(partial_tables[0].rows) < 600
        and (partial_tables[0].indices == expected.indices[partial_tables[0].rows]).all()
    )


@pytest.mark.parametrize("order", ["given", "shuffled"])
def test_supervised_large_leave_one_out_is_exact(mnist, monkeypatch, order):
    partial_tables = []
    monkeypatch.setattr(
        jobs.Job, "publish_partial_result", lambda _, table: partial_tables.append(table)
    )
    train = mnist.train.select_rows(np.arange(9000) % 6000)  # copies make ties
    data, settings = Dataset(f"many, {order}", train, train), Settings(on="loo", order=order)
    job = JobQueue(idle_timeout=60).submit("a", lambda _: evaluate(data, settings))
    assert job.wait(60)
    # The partial tables come from the batched search, the final one from the symmetric search.
    assert [len(table.rows) for table in partial_tables] == sorted(
        {len(table.rows) for table in partial_tables}
    )
    assert (job.result.table.indices[partial_tables[-1].rows] == partial_tables[-1].indices).all()
    assert (job.result.table.indices != np.arange(9000)[:, None]).all()


def test_slow_batches_stop_growing_so_that_the_result_keeps_changing(small, monkeypatch):
    sizes = []
    monkeypatch.setattr(
        jobs.Job, "publish_partial_result", lambda _, table: sizes.append(len(table.rows))
    )
    monkeypatch.setattr(cross_validation, "BATCH_SECONDS", 0)
    uncached = Dataset("slow batches", small.train, small.test)
    assert (
        JobQueue(idle_timeout=60)
        .submit("a", lambda _: evaluate(uncached, Settings(on="loo")))
        .wait(60)
    )
    assert set(np.diff(sizes)) == {cross_validation.FIRST_BATCH_SIZE} and sizes[-1] > 550


def test_partial_result_wakes_wait_for_update():
    stop_event = threading.Event()

    def work(_):
        while not stop_event.wait(0.01):
            SUPERVISOR.get().publish_partial_result("so far")
        return 1

    job = JobQueue(idle_timeout=60).submit("a", work)
    assert not job.wait_for_update(3600) and job.partial_result == "so far"
    stop_event.set()
    assert job.wait(30) and job.wait_for_update(3600)


def test_blocked_job_is_cancelled_after_idle_timeout():
    started_event, stop_event = threading.Event(), threading.Event()
    shared = CachedTask(("slow", stop_event), lambda _: started_event.set() or stop_event.wait(60))
    producer = JobQueue(idle_timeout=60).submit("maker", shared.get_result)
    assert started_event.wait(30)
    consumer = JobQueue(idle_timeout=0.03).submit("waiter", shared.get_result)
    assert consumer.finished.wait(30) and consumer.result is None and not producer.finished.is_set()
    stop_event.set()
    assert producer.wait(30)


@pytest.mark.parametrize(
    ("error", "expected_message"),
    [(InputError("Lower k."), "Lower k."), (KeyError("x"), "computation failed")],
)
def test_failed_job_reports_its_error_and_can_be_retried(error, expected_message):
    def raise_error(_):
        raise error

    queue = JobQueue()
    failed = queue.submit("a", raise_error)
    assert failed.wait(30) and expected_message in failed.failure.message
    retried = queue.submit("a", lambda _: 7)
    assert retried.wait(30) and retried.result == 7


def test_all_datasets_together_are_bounded(small, memory_budget, monkeypatch):
    monkeypatch.setattr(budget, "MAX_DATASET_BYTES", small.nbytes)
    first = memory_budget.register_dataset(Dataset("a", small.train, small.test))
    with pytest.raises(InputError, match="no room"):
        memory_budget.register_dataset(Dataset("b", small.train, small.test))
    del first
    gc.collect()
    assert memory_budget.register_dataset(Dataset("b", small.train, small.test)).name == "b"


def test_identical_uploads_share_one_file_until_the_last_reference_ends():
    def store_uploads():
        return [
            upload_files.Upload(name, upload_files.store_content(io.BytesIO(content)))
            for name, content in build_dataset_files("kaggle").items()
        ]

    first_uploads, second_uploads = store_uploads(), store_uploads()
    data = upload_store.create_load_task(first_uploads).compute_result(None)
    assert (
        first_uploads[0].content is second_uploads[0].content
        and upload_store.create_load_task(second_uploads).compute_result(None) is data
    )
    assert (
        upload_store.create_load_task(second_uploads, label="last").key
        != upload_store.create_load_task(second_uploads).key
    )
    path = first_uploads[0].content.path
    del first_uploads, second_uploads
    gc.collect()
    assert not path.exists()
