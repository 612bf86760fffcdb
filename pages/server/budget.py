"""One memory budget for the whole server: running jobs, uploaded datasets and the cache.

Python, Streamlit, the libraries, MNIST and the recogniser take about 370 MB besides. Raw uploads
are stored on disk, and count here only while a job reads them.
"""

import threading
import time
import weakref

from knncore._utils.cache import CACHE
from knncore.datasets.dataset import Dataset
from knncore.errors import InputError
from knncore.io.limits import LoadLimits
from pages.server import heap

MB = 10**6
TOTAL_BYTES = 680 * MB
MAX_DATASET_BYTES = 260 * MB  # Of the total, for all uploaded datasets together.
UNCONTENDED_BYTES = 180 * MB  # For the jobs and the cache together, unless a job is waiting.
MIN_TRIM_BYTES = 100 * MB  # Above this reservation, freed memory is first returned to the system.
MIN_CACHE_BYTES = 30 * MB
CONTENTION_SECONDS = 5.0  # The server counts as contended for this long after a job had to wait.
UPLOAD_LIMITS = LoadLimits(
    files=100_000, unpacked_bytes=400 * MB, pixels=120 * 10**6, images=200_000
)


class MemoryBudget:
    """Tracks the uploaded datasets, and divides the remaining memory between jobs and the cache."""

    def __init__(self) -> None:
        self._datasets: weakref.WeakSet[Dataset] = weakref.WeakSet()
        self._contended_until = 0.0
        self._lock = threading.RLock()

    @property
    def dataset_bytes(self) -> int:
        with self._lock:
            return sum(data.nbytes for data in self._datasets)

    def get_capacity(self) -> int:
        """Return the bytes that all running jobs together may reserve."""
        return TOTAL_BYTES - MIN_CACHE_BYTES - self.dataset_bytes

    def check_fits(self, nbytes: int) -> None:
        """Raise `InputError` if a job of `nbytes` cannot run even alone."""
        if nbytes > (capacity := self.get_capacity()):
            raise InputError(
                f"That needs about {nbytes // MB:,} MB of memory, and this server has "
                f"{capacity // MB:,} MB to give. Use fewer or smaller images, or run it from the "
                "command line."
            )

    def report_contention(self) -> None:
        """Record that a job waits for memory."""
        self._contended_until = time.monotonic() + CONTENTION_SECONDS

    def shrink_cache(self, reserved_bytes: int) -> None:
        """Shrink the cache to what the `reserved_bytes` of the running jobs leave."""
        # Waiting jobs may need the results of the jobs before them.
        is_contended = time.monotonic() < self._contended_until
        total = TOTAL_BYTES - self.dataset_bytes if is_contended else UNCONTENDED_BYTES
        cache_limit = max(total - reserved_bytes, MIN_CACHE_BYTES)
        if CACHE.nbytes > cache_limit:
            CACHE.shrink_to(cache_limit)
        if reserved_bytes > MIN_TRIM_BYTES:
            # Freed memory would otherwise stay resident beside the new large arrays.
            heap.trim_heap()

    def register_dataset(self, data: Dataset) -> Dataset:
        """Count the uploaded `data` while it is referenced, or raise if it does not fit."""
        with self._lock:
            if self.dataset_bytes + data.nbytes > MAX_DATASET_BYTES:
                raise InputError(
                    f"This dataset takes {data.nbytes // MB:,} MB, and the server has no room for "
                    "that now. Use a part of it, try again in a quarter of an hour, or run the app "
                    "on your own computer."
                )
            self._datasets.add(data)
        return data


MEMORY_BUDGET = MemoryBudget()
