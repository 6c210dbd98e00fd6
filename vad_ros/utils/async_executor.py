"""Runs slow tasks on a background thread, and delivers their results at fixed stream times."""

import atexit
import queue
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, TypeVar

_CLOSE_TIMEOUT_S = 0.2  # How long `close` waits for a running task.
_EXIT_TIMEOUT_S = 2.0  # How long the interpreter waits at exit for each running task.

_ResultT = TypeVar('_ResultT')


@dataclass(eq=False)
class _Job:
    """A submitted task and its outcome. `task` is None after cancellation."""

    due_stamp: int
    task: Callable[[], Any] | None
    on_result: Callable[[Any, int], None]
    finished: threading.Event = field(default_factory=threading.Event)
    result: Any = None
    error: Exception | None = None


_JobQueue = queue.SimpleQueue[_Job | None]  # None tells the worker thread to stop.
_job_queues_by_thread: dict[threading.Thread, _JobQueue] = {}


class DeferredExecutor:
    """A single-threaded executor whose results take effect at a stream time chosen in advance.

    A result that is ready early is held until it is due, and one that is not ready is waited for.
    The output therefore does not depend on the speed of the machine.

    `is_late` is true from when a wait times out until that result is delivered. Callers should
    submit no more tasks meanwhile. The worker is a daemon thread, so it never keeps the process
    alive.
    """

    def __init__(self) -> None:
        """Start the worker thread."""
        self.is_late = False  # True while a due result has missed its timeout.
        self._pending_jobs: list[_Job] = []  # Submitted, and not yet delivered.
        self._job_queue: _JobQueue = queue.SimpleQueue()
        thread = threading.Thread(
            target=_run_worker, name='background', args=(self._job_queue,), daemon=True
        )
        _job_queues_by_thread[thread] = self._job_queue
        thread.start()
        # The worker also stops if the executor is garbage-collected without being closed.
        self._finalizer = weakref.finalize(self, _stop_worker, self._job_queue, thread)

    def submit(
        self,
        due_stamp: int,
        task: Callable[[], _ResultT],
        on_result: Callable[[_ResultT, int], None],
    ) -> None:
        """Queue `task` to run on the worker thread.

        Once `stamp >= due_stamp`, `deliver_results(stamp)` calls `on_result(result, stamp)`.
        """
        job = _Job(due_stamp, task, on_result)
        self._pending_jobs.append(job)
        self._job_queue.put(job)

    def deliver_results(self, stamp: int, timeout_s: float | None = None) -> None:
        """Run the callbacks of the tasks that are due at `stamp`, and re-raise their exceptions.

        Wait up to `timeout_s` for each task, or indefinitely if that is None. After a timeout,
        later calls only poll, so that one slow task delays only one frame.
        """
        due_jobs = [job for job in self._pending_jobs if job.due_stamp <= stamp]
        for job in due_jobs:
            wait_s = 0 if self.is_late else timeout_s
            self.is_late = not job.finished.wait(wait_s)
            if self.is_late:
                return
            self._pending_jobs.remove(job)
            if job.error is not None:
                raise job.error
            job.on_result(job.result, stamp)

    def cancel_all(self) -> None:
        """Discard all undelivered results, and skip the tasks that have not started."""
        for job in reversed(self._pending_jobs):
            job.task = None  # The worker skips a job without a task.
        self._pending_jobs.clear()
        self.is_late = False

    def close(self) -> None:
        """Cancel all tasks and stop the worker, waiting up to `_CLOSE_TIMEOUT_S` for it to exit."""
        self.cancel_all()
        self._finalizer()


def _run_worker(job_queue: _JobQueue) -> None:
    """Run the queued jobs in order, until the queue yields None."""
    while (job := job_queue.get()) is not None:
        _run_job(job)
        # The job's callbacks reference the executor's owner, which an idle thread must not retain.
        del job
    del _job_queues_by_thread[threading.current_thread()]


def _run_job(job: _Job) -> None:
    """Run the task unless it was cancelled, store its outcome in `job`, and mark it finished."""
    task = job.task  # Read once, since another thread may cancel the job.
    if task is not None:
        try:
            job.result = task()
        except Exception as error:
            job.error = error
    job.finished.set()


def _stop_worker(job_queue: _JobQueue, thread: threading.Thread) -> None:
    """Queue the stop sentinel (None), and wait up to `_CLOSE_TIMEOUT_S` for `thread` to exit."""
    job_queue.put(None)
    # Garbage collection can run this finalizer on the worker itself, which cannot join itself.
    if thread is not threading.current_thread():
        thread.join(_CLOSE_TIMEOUT_S)


@atexit.register
def _stop_all_workers() -> None:
    """At exit, discard the queued tasks and wait for the running ones.

    A thread that returns from ONNX Runtime during interpreter shutdown aborts the process.
    """
    for thread, job_queue in list(_job_queues_by_thread.items()):
        with suppress(queue.Empty):
            while True:
                job_queue.get_nowait()
        job_queue.put(None)
        thread.join(_EXIT_TIMEOUT_S)
