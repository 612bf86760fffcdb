"""Progress reports, and the hooks by which a caller pauses or cancels long computations."""

import time
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from threading import Lock, Semaphore
from typing import Protocol

LOCK_POLL_SECONDS = 0.02

type ProgressCallback = Callable[[float], None]
"""Receives the completed fraction, from 0 to 1. It may raise to cancel the work."""


def ignore_progress(_fraction: float) -> None:
    """Do nothing. This is the default `ProgressCallback`."""


def scale_progress(progress: ProgressCallback, start: float, end: float) -> ProgressCallback:
    """Return a callback that maps a stage's progress to `start` to `end` of `progress`."""
    return lambda fraction: progress(start + fraction * (end - start))


class WorkInterrupted(BaseException):
    """Raised to cancel supervised work. It is no `Exception`, so that no library catches it."""


class Supervisor(Protocol):
    """A caller that controls all the work in its context, including the worker threads."""

    paused_seconds: float

    def checkpoint(self) -> None:
        """Block to pause the work, or raise `WorkInterrupted` to cancel it."""

    def reserve_memory(self, nbytes: int) -> None:
        """Note that the work is about to use `nbytes` in total. May raise to refuse or stop it."""

    def prepare_step(self, key: tuple[Hashable, ...], data: object) -> None:
        """Prepare for the step `key` on the dataset `data`. May raise to refuse or stop it."""

    def report_blocked(self) -> None:
        """Record that the work waits for a lock, so that the lock's holder is not paused."""

    def publish_partial_result(self, partial_result: object) -> None:
        """Receive the result so far."""


SUPERVISOR: ContextVar[Supervisor | None] = ContextVar("supervisor", default=None)


def checkpoint() -> None:
    """Let the supervisor, if any, pause or cancel the work. Every long loop calls this."""
    if supervisor := SUPERVISOR.get():
        supervisor.checkpoint()


@contextmanager
def hold_lock(lock: Lock | Semaphore) -> Iterator[None]:
    """Hold `lock`. The wait for it can be cancelled, and lets a paused holder continue."""
    while not lock.acquire(timeout=LOCK_POLL_SECONDS):
        if supervisor := SUPERVISOR.get():
            supervisor.report_blocked()
        checkpoint()
    try:
        yield
    finally:
        lock.release()


def announce_step(key: tuple[Hashable, ...], data: object) -> None:
    """Tell the supervisor, if any, that the step `key` on the dataset `data` begins."""
    if supervisor := SUPERVISOR.get():
        supervisor.prepare_step(key, data)


def reserve_memory(nbytes: int) -> None:
    """Tell the supervisor, if any, that the work is about to use `nbytes` in total."""
    if supervisor := SUPERVISOR.get():
        supervisor.reserve_memory(nbytes)


def read_active_clock() -> float:
    """Return `time.perf_counter()` less the time for which the work was paused."""
    supervisor = SUPERVISOR.get()
    return time.perf_counter() - (supervisor.paused_seconds if supervisor else 0)
