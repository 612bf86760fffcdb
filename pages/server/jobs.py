"""All computing is done in shared jobs, which pages watch and reruns cannot interrupt.

No job's duration is known in advance, so the scheduler ranks jobs by the run time that they have
had (a multilevel feedback queue). A job pauses while one of a lower level runs. A long job also
gives up its memory to one of a lower level that does not fit, and is queued again.
"""

import logging
import threading
import time
from bisect import bisect
from collections.abc import Callable, Hashable, Iterable
from typing import Any

from knncore._utils.progress import LOCK_POLL_SECONDS, SUPERVISOR, ProgressCallback, WorkInterrupted
from knncore.errors import InputError
from pages.server import heap
from pages.server.budget import MB, MEMORY_BUDGET
from pages.server.memory_estimates import estimate_step_bytes

log = logging.getLogger(__name__)

LEVEL_SECONDS = (1, 5, 20, 80, 320, 1280, 5120)
"""The run times at which a job moves up a level. They grow geometrically, so that a job that
cannot resume loses only a bounded fraction of its time to preemption."""
MIN_LONG_LEVEL = 2
# How long a job continues with nobody waiting: enough to change the page.
IDLE_TIMEOUT_SECONDS = 1.5
TICK_SECONDS = 0.05
MAX_SMALL_JOB_BYTES = 60 * MB  # A job that needs no more than this counts as interactive.
# A third batch job, and each further one, must leave this free.
INTERACTIVE_HEADROOM_BYTES = 160 * MB


class _JobCancelled(WorkInterrupted):
    """Nobody has waited for the job for the queue's idle timeout."""


class _JobRequeued(WorkInterrupted):
    """The job gives up its memory, and runs again when it fits."""


class JobFailedError(InputError):
    """A job failed through no fault of its input. Nothing was kept, so another run tries again."""


class Job[T]:
    """One computation, and the `Supervisor` of its threads."""

    def __init__(
        self,
        queue: JobQueue,
        key: Hashable,
        work: Callable[[ProgressCallback], T],
        estimated_bytes: int,
    ) -> None:
        self.queue, self.key, self.work, self.estimated_bytes = queue, key, work, estimated_bytes
        self.is_marked_interactive = False
        self.progress = 0.0
        self.partial_result: object = None
        """The result so far, if the work shows one."""
        self.result: T | None = None
        self.failure: InputError | None = None
        """If the job is over with neither a result nor a failure, it was cancelled."""
        self.finished = threading.Event()
        self.is_running = False
        self.run_seconds = 0.0
        """Its share of the time, divided equally among the jobs that ran together."""
        self.paused_seconds = 0.0
        self.idle_deadline = self.blocked_until = 0.0
        self.interruption: type[WorkInterrupted] | None = None
        """What the next checkpoint raises."""
        self.unpaused = threading.Event()
        self._update_event = threading.Event()
        self._pause_lock = threading.Lock()

    @property
    def level(self) -> int:
        return bisect(LEVEL_SECONDS, self.run_seconds)

    @property
    def is_long(self) -> bool:
        return self.level >= MIN_LONG_LEVEL

    @property
    def is_interactive(self) -> bool:
        return not self.is_long and (
            self.is_marked_interactive or self.estimated_bytes <= MAX_SMALL_JOB_BYTES
        )

    def wait(self, seconds: float) -> bool:
        """Wait up to `seconds`, and return whether the job has finished. Waiting keeps it alive."""
        self.extend_deadline(seconds)
        return self.finished.wait(seconds)

    def wait_for_update(self, seconds: float) -> bool:
        """Like `wait`, but also return when a new partial result is published."""
        update_event = self._update_event
        self.extend_deadline(seconds)
        if not self.finished.is_set():
            update_event.wait(seconds)
        return self.finished.is_set()

    def extend_deadline(self, seconds: float) -> None:
        """Keep the job alive for `seconds` plus the idle timeout."""
        deadline = time.monotonic() + seconds + self.queue.idle_timeout
        self.idle_deadline = max(self.idle_deadline, deadline)

    def interrupt(self, interruption: type[WorkInterrupted]) -> None:
        """Make the next checkpoint of each of the job's threads raise `interruption`."""
        self.interruption = interruption
        self.unpaused.set()

    def checkpoint(self) -> None:
        """Block while the job is paused, and raise if it was interrupted."""
        if not self.unpaused.is_set():
            with self._pause_lock:  # so that a pause of several threads is counted once
                start = time.monotonic()
                self.unpaused.wait()
                self.paused_seconds += time.monotonic() - start
        if self.interruption:
            raise self.interruption
        if self.level:
            heap.trim_heap_periodically()

    def report_blocked(self) -> None:
        """Record that a thread of the job waits for a lock that another job holds."""
        self.blocked_until = time.monotonic() + TICK_SECONDS + LOCK_POLL_SECONDS

    def prepare_step(self, key: tuple[Hashable, ...], data: object) -> None:
        """Reserve the memory that computing the cache entry `key` of `data` needs."""
        self.reserve_memory(estimate_step_bytes(key, data))

    def reserve_memory(self, nbytes: int) -> None:
        """Grow the reservation to at least `nbytes`, and shrink the cache for a large one."""
        if nbytes > self.estimated_bytes:
            # Twice as much, so that a job that keeps growing asks only a few times.
            self.queue.resize(
                self, max(nbytes, min(2 * self.estimated_bytes, MEMORY_BUDGET.get_capacity()))
            )
        if nbytes > MAX_SMALL_JOB_BYTES:
            self.queue.shrink_cache()  # the job's earlier steps have filled it again

    def publish_partial_result(self, partial_result: object) -> None:
        """Store `partial_result`, and wake the pages that wait for an update."""
        self.partial_result = partial_result
        self._notify_waiters()

    def finish(self) -> None:
        """Mark the job as finished, and wake all waiters."""
        self.partial_result = None
        self.finished.set()
        self._notify_waiters()

    def _notify_waiters(self) -> None:
        update_event, self._update_event = self._update_event, threading.Event()
        update_event.set()

    def _report_progress(self, fraction: float) -> None:
        """Store the completed `fraction`, and pass a checkpoint."""
        self.progress = fraction
        self.checkpoint()

    def run(self) -> None:
        """Run `work` on this thread until it ends or is interrupted."""
        SUPERVISOR.set(self)
        is_requeued = False
        try:
            self.queue.shrink_cache()
            self.result = self.work(self._report_progress)
        except _JobRequeued:
            is_requeued = True
        except _JobCancelled:
            log.info("Dropped a job after the idle timeout")
        except InputError as error:
            # A copy, without the frames, which hold data.
            self.failure = InputError(error.message, error.remedy_code)
        except Exception:
            if threading.main_thread().is_alive():  # or else Python is just shutting down
                log.exception("A job failed")
            self.failure = JobFailedError(
                "The computation failed. The server's log has the details."
            )
        finally:
            if not is_requeued:
                self.queue.remove(self)
            try:
                if (
                    self.estimated_bytes > MAX_SMALL_JOB_BYTES
                    and threading.main_thread().is_alive()
                ):
                    heap.trim_all_arenas()
            finally:
                self.queue.release_memory(self)


class JobQueue:
    """The scheduler. Submissions with equal keys share one job."""

    def __init__(self, idle_timeout: float = IDLE_TIMEOUT_SECONDS) -> None:
        self.idle_timeout = idle_timeout
        self.jobs: list[Job[Any]] = []
        self._reserved_bytes: dict[Job[Any], int] = {}
        self._last_tick = time.monotonic()
        self._has_timer = False
        self._lock = threading.RLock()

    def submit[T](
        self,
        key: Hashable,
        work: Callable[[ProgressCallback], T],
        estimated_bytes: int = 0,
        *,
        is_interactive: bool = False,
    ) -> Job[T]:
        """Return the job for `key`, new or not. An interactive one may use the headroom."""
        with self._lock:
            job: Job[T] | None = next((job for job in self.jobs if job.key == key), None)
            if job is None:
                self.jobs.append(job := Job(self, key, work, estimated_bytes))
            job.is_marked_interactive |= is_interactive
            job.extend_deadline(0)
            self._schedule()
            if not self._has_timer:
                self._has_timer = True
                threading.Thread(target=self._run_timer, daemon=True).start()
            return job

    def count_ahead(self, job: Job[Any]) -> int:
        """Return how many waiting jobs start before `job`."""
        with self._lock:
            waiting = self._list_waiting()
            return waiting.index(job) if job in waiting else 0

    def resize(self, job: Job[Any], nbytes: int) -> None:
        """Raise the reservation of the running `job` to `nbytes`, or else requeue the job."""
        MEMORY_BUDGET.check_fits(nbytes)
        with self._lock:
            job.estimated_bytes = nbytes
            if not self._fits_budget(job, self._reserved_bytes):
                raise _JobRequeued
            self._reserved_bytes[job] = nbytes

    def shrink_cache(self) -> None:
        """Shrink the cache to fit beside all current reservations."""
        with self._lock:
            reserved_bytes = sum(self._reserved_bytes.values())
        MEMORY_BUDGET.shrink_cache(reserved_bytes)

    def remove(self, job: Job[Any]) -> None:
        """End `job`. It keeps its reservation until `release_memory`."""
        with self._lock:
            self.jobs.remove(job)
            job.finish()
            self._schedule()

    def release_memory(self, job: Job[Any]) -> None:
        """Free the reservation of `job`, whose thread is ending."""
        with self._lock:
            del self._reserved_bytes[job]
            job.is_running = False
            self._schedule()

    def _run_timer(self) -> None:
        """Run the scheduler every `TICK_SECONDS` while there are jobs."""
        while True:
            time.sleep(TICK_SECONDS)
            with self._lock:
                self._schedule()
                if not self.jobs:
                    self._has_timer = False
                    return

    def _schedule(self) -> None:
        """Apply the whole policy. The caller holds the lock."""
        timestamp = time.monotonic()
        self._charge_run_time(timestamp)
        for job in list(self.jobs):
            self._end_if_unservable(job, timestamp)
        self._start_waiting_jobs()
        running = [job for job in self.jobs if job.is_running]
        top_level = min((job.level for job in running if job.blocked_until < timestamp), default=0)
        for job in running:
            if job.level <= top_level or job.interruption or job.blocked_until >= timestamp:
                job.unpaused.set()
            else:
                job.unpaused.clear()

    def _charge_run_time(self, timestamp: float) -> None:
        """Charge the time since the last tick. Waiting for another job's result costs it all."""
        elapsed, self._last_tick = timestamp - self._last_tick, timestamp
        active = [job for job in self.jobs if job.is_running and job.unpaused.is_set()]
        computing_count = sum(job.blocked_until < timestamp for job in active)
        for job in active:
            job.run_seconds += elapsed / (computing_count if job.blocked_until < timestamp else 1)

    def _end_if_unservable(self, job: Job[Any], timestamp: float) -> None:
        """Cancel `job` if nobody waits for it, and refuse it if it can never fit."""
        is_idle = timestamp > job.idle_deadline
        if job.is_running:
            if is_idle:
                job.interrupt(_JobCancelled)
            return
        try:
            MEMORY_BUDGET.check_fits(job.estimated_bytes)
        except InputError as error:
            job.failure = InputError(error.message)
        if is_idle:
            log.info("Dropped a job after the idle timeout")
        if is_idle or job.failure:
            self.jobs.remove(job)
            job.finish()

    def _list_waiting(self) -> list[Job[Any]]:
        """Return the jobs that wait for memory: interactive, short, then long by level."""
        waiting = (job for job in self.jobs if not job.is_running)
        return sorted(waiting, key=lambda job: (not job.is_interactive, job.is_long * job.level))

    def _fits_budget(self, job: Job[Any], running: Iterable[Job[Any]]) -> bool:
        """Return whether `job` fits the budget beside the reservations of the `running` jobs."""
        others = [other for other in running if other is not job]
        batch_count = sum(not other.is_interactive for other in others)
        headroom = 0 if job.is_interactive or batch_count < 2 else INTERACTIVE_HEADROOM_BYTES
        reserved_bytes = sum(self._reserved_bytes[other] for other in others)
        return (
            not job.estimated_bytes
            or reserved_bytes + job.estimated_bytes + headroom <= MEMORY_BUDGET.get_capacity()
        )

    def _start_waiting_jobs(self) -> None:
        """Start the waiting jobs that fit the budget, and preempt for those that do not."""
        is_blocked = False  # once a job does not fit, only interactive ones may overtake it
        for job in self._list_waiting():
            if is_blocked and not job.is_interactive:
                break
            if self._fits_budget(job, self._reserved_bytes):
                self._reserved_bytes[job] = job.estimated_bytes
                job.is_running, job.interruption = True, None
                threading.Thread(target=job.run, daemon=True).start()
                continue
            is_blocked = True
            MEMORY_BUDGET.report_contention()
            self._preempt_for(job)

    def _preempt_for(self, job: Job[Any]) -> None:
        """Requeue long jobs of a higher level, the largest first, if that lets `job` fit."""
        running = {other for other in self.jobs if other.is_running and not other.interruption}
        preemptible = {other for other in running if other.is_long and other.level > job.level}
        if not self._fits_budget(job, running - preemptible):
            return
        while not self._fits_budget(job, running):
            largest = max(running & preemptible, key=lambda other: other.estimated_bytes)
            log.info("Requeued a long job, whose memory a shorter one needs")
            largest.interrupt(_JobRequeued)
            running.remove(largest)


JOB_QUEUE = JobQueue()
