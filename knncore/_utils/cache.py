"""One cache for the whole process, bounded in bytes. The arrays of a result are read-only."""

import threading
import weakref
from collections import OrderedDict, deque
from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

import numpy as np

from knncore._utils.immutable import freeze_array, iterate_arrays
from knncore._utils.progress import ProgressCallback, announce_step, hold_lock, ignore_progress
from knncore._utils.types import Array

CAPACITY_BYTES = 140 * 10**6
MIN_ENTRY_BYTES = 2**17  # Each entry counts at least this, which also bounds their number.


@runtime_checkable
class CacheOwner(Protocol):
    """The part of `Dataset` that the cache depends on."""

    @property
    def key(self) -> str:
        """A hash of the content."""

    @property
    def root_key(self) -> str:
        """The key of the dataset that this one is a view of, or else its own."""

    @property
    def nbytes(self) -> int: ...

    def list_sample_arrays(self) -> list[Array]:
        """Return the arrays that a result may refer to without being charged for them."""


@dataclass(frozen=True)
class CachedTask[T]:
    """A computation whose result is cached under `key` and the content of `dataset`."""

    key: tuple[Hashable, ...]
    compute_result: Callable[[ProgressCallback], T]
    dataset: CacheOwner | None = None
    """The result is removed when this dataset is collected, so it must not refer to it."""
    is_pinned: bool = False
    """Whether the result is never evicted, and does not count towards the capacity."""
    growth_bytes: int = 0
    """The size of what the result may allocate later, such as a search structure."""

    @property
    def cache_key(self) -> tuple[Hashable, ...]:
        return (
            (self.dataset.root_key, self.dataset.key, *self.key)
            if self.dataset
            else (None, *self.key)
        )

    def get_result(self, progress: ProgressCallback = ignore_progress) -> T:
        """Return the cached result, and compute it first if there is none."""
        return CACHE.get_or_compute(self, progress)


def count_bytes(value: object, shared: list[Array]) -> int:
    """Return the size of the arrays in `value`, other than views of the `shared` ones."""
    if isinstance(value, CacheOwner):
        return value.nbytes
    return sum(
        (array.base if isinstance(array.base, np.ndarray) else array).nbytes
        for array in iterate_arrays(value)
        if not any(np.may_share_memory(array, other) for other in shared)
    )


class Cache:
    """A thread-safe LRU cache that computes each result once, however many threads ask."""

    def __init__(self, capacity_bytes: int) -> None:
        self.capacity_bytes = capacity_bytes
        self._entries: OrderedDict[tuple[Hashable, ...], tuple[Any, int]] = OrderedDict()
        self._lock = threading.Lock()
        self._key_locks: weakref.WeakValueDictionary[Hashable, Any] = weakref.WeakValueDictionary()
        self._tracked_datasets: weakref.WeakSet[CacheOwner] = weakref.WeakSet()
        self._collected_keys: deque[str] = deque()

    @property
    def nbytes(self) -> int:
        with self._lock:
            self._remove_collected_entries()
            return sum(size for _, size in self._entries.values())

    def peek[T](self, task: CachedTask[T]) -> T | None:
        """Return the result of `task` without computing it, or None."""
        with self._lock:
            self._remove_collected_entries()
            if task.cache_key not in self._entries:
                return None
            self._entries.move_to_end(task.cache_key)
            result: T = self._entries[task.cache_key][0]
            return result

    def _lock_key(self, cache_key: Hashable) -> AbstractContextManager[None]:
        """Return a context in which only this thread computes the result for `cache_key`."""
        with self._lock:
            key_lock = self._key_locks.setdefault(cache_key, threading.Semaphore())
        return hold_lock(key_lock)

    def get_or_compute[T](
        self, task: CachedTask[T], progress: ProgressCallback = ignore_progress
    ) -> T:
        """Return the result of `task`, and compute and store it first if there is none."""
        with self._lock_key(task.cache_key):
            value = self.peek(task)
            if value is None:
                announce_step(task.key, task.dataset)
                value = task.compute_result(progress)  # A failure raises, so it is never stored.
                self.store(task, value)
            return value

    def clear(self) -> None:
        with self._lock:
            self._entries.clear()

    def pop[T](self, task: CachedTask[T]) -> T | None:
        """Remove and return the result of `task`, or return None if there is none."""
        with self._lock:
            value: T | None = self._entries.pop(task.cache_key, (None, 0))[0]
            return value

    def store[T](self, task: CachedTask[T], value: T) -> None:
        """Keep `value` as the result of `task`, and make its arrays read-only."""
        for array in iterate_arrays(value):
            freeze_array(array)
        shared = task.dataset.list_sample_arrays() if task.dataset else []
        size = (
            0
            if task.is_pinned
            else max(count_bytes(value, shared) + task.growth_bytes, MIN_ENTRY_BYTES)
        )
        with self._lock:
            if (
                task.dataset
                and task.dataset.key == task.dataset.root_key
                and task.dataset not in self._tracked_datasets
            ):
                self._tracked_datasets.add(task.dataset)
                weakref.finalize(task.dataset, self._on_dataset_collected, task.dataset.key)
            # One result may exceed the capacity. A quarter is then kept for small results.
            self._shrink_to(max(self.capacity_bytes - size, self.capacity_bytes // 4))
            self._entries[task.cache_key] = value, size

    def shrink_to(self, nbytes: int) -> None:
        """Evict results until the cache holds at most `nbytes`."""
        with self._lock:
            self._shrink_to(nbytes)

    def _shrink_to(self, nbytes: int) -> None:
        """Evict down to `nbytes`, large results first: small ones take as long to compute."""
        excess = sum(size for _, size in self._entries.values()) - nbytes
        sizes = {cache_key: size for cache_key, (_, size) in self._entries.items() if size}
        for cache_key in sorted(
            sizes, key=lambda key: [sizes[key] < self.capacity_bytes // n for n in (8, 128)]
        ):
            if excess > 0:
                del self._entries[cache_key]
                excess -= sizes[cache_key]

    def _on_dataset_collected(self, root_key: str) -> None:
        """Remove the results of the dataset `root_key`, now or on the next access."""
        # The garbage collector may call this while the lock is held. The next access then cleans
        # up.
        self._collected_keys.append(root_key)
        if self._lock.acquire(blocking=False):
            try:
                self._remove_collected_entries()
            finally:
                self._lock.release()

    def _remove_collected_entries(self) -> None:
        """Remove the results of all collected datasets. The caller holds the lock."""
        while self._collected_keys:
            root_key = self._collected_keys.popleft()
            for cache_key in [cache_key for cache_key in self._entries if cache_key[0] == root_key]:
                del self._entries[cache_key]


CACHE = Cache(CAPACITY_BYTES)
