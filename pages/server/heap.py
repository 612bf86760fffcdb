"""Return freed memory to the operating system.

glibc gives each thread its own arena and retains freed memory there: arrays of up to 32 MB, and 64
MB at the top of each arena. A server would otherwise hold several times what it uses.
"""

import ctypes
import platform
import threading
import time

_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8  # From malloc.h.
# Larger allocations are returned to the system when they are freed.
MMAP_THRESHOLD_BYTES = 4 * 2**20
MAX_ARENAS = 16  # The default is eight for each core of the host.
TRIM_THRESHOLD_BYTES = 24 * 2**20  # The free memory that each arena may retain at its top.
TRIM_INTERVAL_SECONDS = 0.5
_last_trim = 0.0
_lock = threading.Lock()


def configure_allocator() -> None:
    """Set glibc's limits. They apply to the whole process, so only the server sets them."""
    if _GLIBC:
        _GLIBC.mallopt(_M_ARENA_MAX, MAX_ARENAS)
        _GLIBC.mallopt(_M_MMAP_THRESHOLD, MMAP_THRESHOLD_BYTES)
        _GLIBC.mallopt(_M_TRIM_THRESHOLD, TRIM_THRESHOLD_BYTES)


def trim_heap() -> None:
    """Return the free pages inside all arenas to the system."""
    global _last_trim
    _last_trim = time.monotonic()
    if _GLIBC:
        _GLIBC.malloc_trim(0)


def trim_all_arenas() -> None:
    """Also trim the tops of idle arenas, which `trim_heap` cannot reach.

    An arena's top is trimmed only when something is freed in it. Concurrent threads get different
    arenas, so each thread here frees a block in one.
    """
    if _GLIBC is None:
        return
    barrier = threading.Barrier(MAX_ARENAS)

    def allocate_and_free() -> None:
        bytearray(2**17)
        barrier.wait()

    threads = [threading.Thread(target=allocate_and_free, daemon=True) for _ in range(MAX_ARENAS)]
    with _lock:
        _GLIBC.mallopt(_M_TRIM_THRESHOLD, 0)
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        _GLIBC.mallopt(_M_TRIM_THRESHOLD, TRIM_THRESHOLD_BYTES)
    trim_heap()


def trim_heap_periodically() -> None:
    """Call `trim_heap` at most every `TRIM_INTERVAL_SECONDS`. Long jobs fragment the heap."""
    if time.monotonic() - _last_trim > TRIM_INTERVAL_SECONDS:
        trim_heap()
