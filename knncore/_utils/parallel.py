"""Process blocks of rows on all cores. NumPy releases the GIL, so threads are enough."""

import math
import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from contextvars import copy_context
from functools import cache, partial

import numpy as np
from threadpoolctl import ThreadpoolController

from knncore._utils.imports import IMPORT_LOCK
from knncore._utils.progress import ProgressCallback, checkpoint, ignore_progress
from knncore._utils.types import Array

WORKER_COUNT = min(os.process_cpu_count() or 1, 8)  # Each worker holds one block in memory.

CPU_CACHE_VALUES = 2**19  # This many floats fit the CPU's cache.

_get_controller = cache(ThreadpoolController)
_lock = threading.Lock()
_limit_stack = ExitStack()
_holder_count = 0


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to one thread. The limit is process-wide, and the last holder restores it."""
    global _holder_count
    with _lock:
        if _holder_count == 0:
            # Only the thread that set a limit may restore it, and the first caller may have exited.
            owner_thread, held_limit = (
                _limit_stack.enter_context(ThreadPoolExecutor(1)),
                ExitStack(),
            )
            _limit_stack.callback(owner_thread.submit, held_limit.close)
            limit = partial(_get_controller().limit, limits=1, user_api="blas")
            owner_thread.submit(lambda: held_limit.enter_context(limit())).result()
        _holder_count += 1
    try:
        yield
    finally:
        with _lock:
            _holder_count -= 1
            if _holder_count == 0:
                _limit_stack.close()


def limit_sklearn_chunk_size(width: int) -> AbstractContextManager[None]:
    """Return a context that bounds scikit-learn's buffers for vectors of `width` values.

    By default it copies 256 rows at a time as float64, which takes 500 MB for very wide rows.
    """
    with IMPORT_LOCK:
        from sklearn import config_context

    rows = min(max(4 * CPU_CACHE_VALUES // width, 32), 256)
    context: AbstractContextManager[None] = config_context(pairwise_dist_chunk_size=rows)
    return context


def split_range(count: int, size: int) -> list[slice]:
    """Split `range(count)` into slices of at most `size`."""
    size = max(size, 1)
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


def compute_block_size(rows: Array, values: int = CPU_CACHE_VALUES) -> int:
    """Return how many of `rows` make a block of about `values` numbers."""
    return values // max(math.prod(rows.shape[1:]), 1) + 1


def map_blocks[T](
    function: Callable[[slice], T], count: int, size: int
) -> Generator[tuple[slice, T]]:
    """Yield each slice of `size` in `range(count)` with `function(slice)`, using all cores."""
    blocks = split_range(count, size)
    if len(blocks) == 1:
        checkpoint()
        yield blocks[0], function(blocks[0])
        return
    pending: deque[tuple[slice, Future[T]]] = deque()
    with limit_blas_threads():
        pool = ThreadPoolExecutor(WORKER_COUNT)
        try:
            for block_count, block in enumerate(blocks, 1):
                pending.append((block, pool.submit(copy_context().run, function, block)))
                # Submit only a few blocks ahead, so that a pause takes effect soon.
                while len(pending) > (2 * WORKER_COUNT if block_count < len(blocks) else 0):
                    # No local may name the future: its exception refers to this frame, and that
                    # cycle would hold the caller's arrays until the next garbage collection.
                    yield pending[0][0], pending.popleft()[1].result()
                    checkpoint()
        finally:
            pool.shutdown(cancel_futures=True)


def run_blocks(
    function: Callable[[slice], None],
    count: int,
    size: int,
    progress: ProgressCallback = ignore_progress,
) -> None:
    """Call `function` on each slice of `size` in `range(count)`, using all cores.

    `progress` is called on the caller's thread.
    """
    # Closing cancels the pending blocks if `progress` raises.
    with closing(map_blocks(function, count, size)) as results:
        for block, _ in results:
            progress(block.stop / count)


def map_rows(function: Callable[[Array], Array], rows: Array, size: int = 0) -> Array:
    """Return `function(rows)`, computed in blocks of `size` rows that fit the CPU's cache."""
    size = size or compute_block_size(rows)
    if len(rows) <= size:
        return function(rows)
    first_result = function(rows[:1])
    result = np.empty((len(rows), *first_result.shape[1:]), first_result.dtype)

    def fill_block(block: slice) -> None:
        result[block] = function(rows[block])

    run_blocks(fill_block, len(rows), size)
    return result
