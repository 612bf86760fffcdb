"""Initialise the server once, and again whenever Streamlit reloads changed modules."""

import gc
import logging
import threading
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache, wraps

import streamlit as st

from knncore._utils import parallel
from knncore._utils.cache import CACHE
from knncore.datasets import sources
from knncore.experiments import neighbour_tables
from knncore.handwriting.recognition import create_recogniser_task
from knncore.settings import Settings
from pages.server import heap, streamlit_adapter, upload_files, upload_store
from pages.server.jobs import JOB_QUEUE
from pages.server.memory_estimates import estimate_task_bytes

MAX_WORKERS = 2  # Each worker uses up to 50 MB.
WARM_UP_TIMEOUT_SECONDS = 20  # How long a warm-up job may run while no session waits for it.


def _run_once(function: Callable[[], None]) -> Callable[[], None]:
    """Run `function` on the first call only. Concurrent callers wait until it has returned.

    `functools.cache` alone would run it in every thread that calls before the first has returned.
    """
    lock, cached_function = threading.Lock(), cache(function)

    @wraps(function)
    def call_with_lock() -> None:
        with lock:
            cached_function()

    return call_with_lock


@st.cache_resource(show_spinner=False)
def _get_teardown_stack() -> ExitStack:
    """Return the teardown callbacks of the previous initialisation.

    They are in Streamlit's resource cache, the only state that survives a module reload.
    """
    return ExitStack()


@_run_once
def initialise_server() -> None:
    """Tear down the previous initialisation, and configure memory, logging, threads and uploads."""
    teardown_stack = _get_teardown_stack()
    teardown_stack.close()  # Otherwise the caches of the old modules would stay in memory.
    gc.collect()
    heap.configure_allocator()
    heap.trim_heap()
    teardown_stack.callback(CACHE.clear)
    teardown_stack.callback(upload_store.clear_all_stores)
    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("knncore").setLevel(logging.INFO)  # Log each search.
    logging.getLogger("pages").setLevel(logging.INFO)  # Log each cancelled job.
    parallel.WORKER_COUNT = min(parallel.WORKER_COUNT, MAX_WORKERS)
    if not streamlit_adapter.is_server_running():
        return  # A test is running without a server.
    # After any matrix product, BLAS threads busy-wait on a core that another session needs.
    teardown_stack.enter_context(parallel.limit_blas_threads())
    upload_files.enable_disk_spooling()
    stop_event = threading.Event()
    teardown_stack.callback(stop_event.set)
    threading.Thread(target=upload_store.run_cleanup_loop, args=(stop_event,), daemon=True).start()


@_run_once
def schedule_warm_up() -> None:
    """Precompute the recogniser and MNIST's default neighbour table in the background.

    The jobs start after 1 s, so that the browser can render the first page.
    """

    def warm_up_cache() -> None:
        recogniser_task, mnist = (
            create_recogniser_task(),
            CACHE.peek(sources.create_built_in_task("mnist")),
        )
        JOB_QUEUE.submit(
            recogniser_task.cache_key,
            recogniser_task.get_result,
            estimate_task_bytes(recogniser_task),
        ).wait(WARM_UP_TIMEOUT_SECONDS)
        if mnist and not JOB_QUEUE.jobs:
            table_task = neighbour_tables.create_table_task(mnist, Settings())
            JOB_QUEUE.submit(
                table_task.cache_key, table_task.get_result, estimate_task_bytes(table_task)
            ).wait(WARM_UP_TIMEOUT_SECONDS)

    timer = threading.Timer(1, warm_up_cache)
    timer.daemon = True
    timer.start()
