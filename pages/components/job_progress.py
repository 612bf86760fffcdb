"""Wait for background jobs and render their progress. A rerun ends the wait, not the job."""

import time
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any

import streamlit as st

from knncore._utils.cache import CACHE, CachedTask
from knncore._utils.progress import ProgressCallback
from knncore.reports.markup import Content, build_tag, render_html
from pages.server import streamlit_adapter, upload_store
from pages.server.jobs import JOB_QUEUE
from pages.server.memory_estimates import estimate_task_bytes
from pages.server.streamlit_adapter import Container
from pages.server.upload_store import UploadStore

type PreviewBuilder = Callable[[Any], list[Content]]
"""Build the markup that shows a job's partial result."""

POLL_INTERVAL_SECONDS = 0.2  # Also the delay before a progress bar appears.
PROGRESS_STEP_COUNT = 50
MAX_PADDING_SECONDS = 10.0
MAX_RECORDED_DURATIONS = 2000
_recorded_durations: OrderedDict[Hashable, float] = OrderedDict()


def wait_for_job[T](
    placeholder: Container,
    task: CachedTask[T],
    compute_result: Callable[[ProgressCallback], T],
    progress_label: str,
    *,
    is_interactive: bool,
    estimated_bytes: int,
    build_preview: PreviewBuilder | None = None,
) -> T:
    """Queue `compute_result` under the cache key of `task`, wait for it, and return its result.

    The progress bar, and the output of `build_preview`, are rendered in `placeholder`. A job that
    was cancelled is submitted again, and the error of a failed job is raised.
    """
    start_time = time.monotonic()
    progress_bar = preview = None
    rendered_state: tuple[object, ...] = (None, None)
    while True:
        job = JOB_QUEUE.submit(
            task.cache_key, compute_result, estimated_bytes, is_interactive=is_interactive
        )
        while not job.wait_for_update(POLL_INTERVAL_SECONDS):
            streamlit_adapter.raise_if_interrupted()
            partial_result = job.partial_result if build_preview else None
            if partial_result is None and time.monotonic() - start_time < POLL_INTERVAL_SECONDS:
                continue
            if progress_bar is None or preview is None:
                with placeholder.container():
                    progress_bar, preview = st.empty(), st.empty()
            status_text = (
                f"{progress_label}…"
                if job.is_running
                else f"Waiting for a turn: {JOB_QUEUE.count_ahead(job) + 1} in line."
            )
            progress_state = (
                min(round(job.progress * PROGRESS_STEP_COUNT) / PROGRESS_STEP_COUNT, 1.0),
                status_text,
            )
            if (
                progress_state != rendered_state[0]
            ):  # Each message briefly delays the jobs of all sessions.
                progress_bar.progress(*progress_state)
            if (
                build_preview
                and partial_result is not None
                and partial_result is not rendered_state[1]
            ):
                preview.html(
                    render_html(build_tag("div.markup.partial", *build_preview(partial_result)))
                )
            rendered_state = progress_state, partial_result
        if progress_bar:
            placeholder.empty()
        if job.failure:
            raise type(job.failure)(job.failure.message, job.failure.remedy_code)
        if job.result is not None:
            return job.result


def wait_for_shared_result[T](
    task: CachedTask[T],
    progress_label: str,
    store: UploadStore | None = None,
    *,
    is_interactive: bool = False,
    build_preview: PreviewBuilder | None = None,
) -> T:
    """Return the result of `task` from the cache that all sessions share, or wait for its job.

    Pass `store` whenever `task.dataset` can be an upload: it records which response times have
    already been padded.
    """
    placeholder = st.empty()  # Always created, so that later elements keep their positions.
    start_time, result = time.monotonic(), CACHE.peek(task)
    if result is None:
        result = wait_for_job(
            placeholder,
            task,
            task.get_result,
            progress_label,
            is_interactive=is_interactive,
            estimated_bytes=estimate_task_bytes(task),
            build_preview=build_preview,
        )
    if task.dataset and upload_store.is_uploaded_dataset(task.dataset):
        pad_response_time(
            placeholder,
            task.cache_key,
            start_time,
            progress_label,
            store.padded_task_names if store else set(),
        )
    return result


def pad_response_time(
    placeholder: Container,
    task_key: Hashable,
    start_time: float,
    progress_label: str,
    padded_keys: set[Hashable],
) -> None:
    """Sleep until the time since `start_time` equals the first recorded duration of `task_key`.

    An immediate response would reveal that another user has uploaded the same files. A key in
    `padded_keys` is skipped, and `task_key` is added to it.
    """
    if task_key in padded_keys:
        return
    duration = _recorded_durations.setdefault(
        task_key, min(time.monotonic() - start_time, MAX_PADDING_SECONDS)
    )
    while len(_recorded_durations) > MAX_RECORDED_DURATIONS:
        _recorded_durations.popitem(last=False)
    while (remaining_seconds := start_time + duration - time.monotonic()) > 0:
        if duration > POLL_INTERVAL_SECONDS:
            placeholder.progress(1 - remaining_seconds / duration, f"{progress_label}…")
        time.sleep(min(remaining_seconds, POLL_INTERVAL_SECONDS))
    placeholder.empty()
    padded_keys.add(task_key)


def wait_for_private_result[T](
    store: UploadStore,
    result_name: str,
    input_key: Hashable,
    compute_result: Callable[[ProgressCallback], T],
    progress_label: str,
    *,
    estimated_bytes: int = 0,
    is_interactive: bool = True,
    build_preview: PreviewBuilder | None = None,
) -> T:
    """Return the result of `compute_result`, cached in `store` and not shared with other users.

    The store holds one result for each `result_name`, which is recomputed when `input_key` changes.
    """
    placeholder, entry = st.empty(), store.results.get(result_name)
    if entry is None or entry[0] != input_key:
        task = CachedTask((store.key, result_name, input_key), compute_result)
        new_result = wait_for_job(
            placeholder,
            task,
            compute_result,
            progress_label,
            is_interactive=is_interactive,
            estimated_bytes=estimated_bytes,
            build_preview=build_preview,
        )
        entry = store.results[result_name] = input_key, new_result
    result: T = entry[1]
    return result
