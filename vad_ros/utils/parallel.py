"""Runs independent tasks in worker processes, locally or on a Dask cluster."""

import tempfile
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

import joblib
from tqdm import tqdm

from vad_ros.utils.process import tune_process

_ResultT = TypeVar('_ResultT')

_active_dask_clients: list[object] = []  # One for each open `use_dask_cluster` block.


def run_in_parallel(
    description: str, job_count: int, tasks: Sequence[Callable[[], _ResultT]]
) -> list[_ResultT]:
    """Run `tasks` in `job_count` single-threaded workers, and return the results in task order.

    `description` labels the progress bar. Without a cluster, a single task runs in this process.
    """
    if len(tasks) == 1 and not _active_dask_clients:
        return [tasks[0]()]
    parallel = joblib.Parallel(job_count, return_as='generator')
    # An interrupt kills the workers, so this process owns and removes their temporary files.
    with tempfile.TemporaryDirectory() as local_directory, warnings.catch_warnings():
        # Between tasks, joblib replaces a worker that has grown by 300 MB, with a harmless
        # warning. A crashed worker still raises an exception.
        warnings.filterwarnings('ignore', 'A worker stopped while some jobs')
        temporary_directory = None if _active_dask_clients else local_directory
        delayed_tasks = (joblib.delayed(_run_task)(task, temporary_directory) for task in tasks)
        return list(tqdm(parallel(delayed_tasks), desc=description, total=len(tasks)))


@contextmanager
def use_dask_cluster(scheduler_address: str | None) -> Iterator[None]:
    """Send `run_in_parallel` calls in the `with` block to Dask, if `scheduler_address` is set."""
    if not scheduler_address:
        yield
        return

    from distributed import Client

    with Client(scheduler_address) as client, joblib.parallel_config(backend='dask'):
        _active_dask_clients.append(client)
        try:
            yield
        finally:
            _active_dask_clients.pop()


def _run_task(task: Callable[[], _ResultT], temporary_directory: str | None) -> _ResultT:
    """Run `task` in a worker, with its temporary files in `temporary_directory` if that is set."""
    tune_process()
    previous_directory = tempfile.tempdir
    if temporary_directory:
        tempfile.tempdir = temporary_directory
    try:
        return task()
    finally:
        tempfile.tempdir = previous_directory
