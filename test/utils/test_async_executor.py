"""Background tasks whose results are delivered at fixed stream times."""

import subprocess
import sys
import threading
from contextlib import closing

import pytest

from vad_ros.utils.async_executor import DeferredExecutor

# The first task is still running when the interpreter exits, and the second is still queued.
EXIT_SCRIPT = """
import functools, threading, time
from vad_ros.utils.async_executor import DeferredExecutor

started = threading.Event()

def run_task(name):
    started.set()
    time.sleep(0.7)
    print(name)

executor = DeferredExecutor()
for name in ('running', 'queued'):
    executor.submit(0, functools.partial(run_task, name), print)
started.wait()
"""


@pytest.fixture
def executor():
    with closing(DeferredExecutor()) as deferred_executor:
        yield deferred_executor


def test_interpreter_exit_waits_for_the_running_task_and_skips_queued_tasks():
    process = subprocess.run([sys.executable, '-c', EXIT_SCRIPT], capture_output=True, text=True)
    assert process.returncode == 0
    assert process.stdout == 'running\n'


def test_result_is_delivered_once_and_not_before_it_is_due(executor):
    deliveries = []
    executor.submit(10, lambda: 'result', lambda *arguments: deliveries.append(arguments))
    for stamp in (9, 12, 13):
        executor.deliver_results(stamp)
    assert deliveries == [('result', 12)]


def test_executor_is_late_from_a_timeout_until_cancellation(executor):
    release = threading.Event()
    deliveries = []
    executor.submit(0, release.wait, lambda *arguments: deliveries.append(arguments))

    executor.deliver_results(0, timeout_s=0)
    assert executor.is_late

    executor.cancel_all()
    release.set()
    assert not executor.is_late
    executor.deliver_results(1)
    assert deliveries == []


def test_task_exception_is_raised_on_delivery(executor):
    executor.submit(0, lambda: 1 / 0, print)
    with pytest.raises(ZeroDivisionError):
        executor.deliver_results(0)
