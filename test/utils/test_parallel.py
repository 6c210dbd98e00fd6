"""Tasks that run in worker processes."""

import os
import time
import warnings

import pytest

from vad_ros.utils.parallel import run_in_parallel


def test_worker_that_leaks_memory_is_replaced_without_a_warning():
    pytest.importorskip('psutil', reason="joblib needs it to measure its workers' memory")

    def leak_memory():
        # An attribute of an imported module persists between the tasks of one worker.
        os.leaked_blocks = [*getattr(os, 'leaked_blocks', []), b'x' * 320_000_000]
        # joblib measures a worker after its first task, and then at most once per second.
        time.sleep(1.1)
        return os.getpid()

    with warnings.catch_warnings(record=True) as recorded_warnings:
        warnings.simplefilter('always')
        worker_pids = run_in_parallel('Leaking memory', job_count=2, tasks=[leak_memory] * 6)

    assert len(set(worker_pids)) > 2
    assert [str(warning.message) for warning in recorded_warnings] == []
