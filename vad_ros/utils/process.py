"""Process-wide configuration, signal handling and prefetching. Importing this changes nothing."""

import ctypes
import os
import platform
import signal
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar

import cv2
from threadpoolctl import threadpool_limits

# Parameter numbers of glibc's mallopt.
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3

_MMAP_THRESHOLD_BYTES = 32 << 20  # Smaller allocations come from the heap.
_TRIM_THRESHOLD_BYTES = 64 << 20  # The heap keeps up to this much free memory for reuse.

# Recent ONNX Runtime builds send telemetry on Linux too, starting at import.
_NO_TELEMETRY_ENVIRONMENT = {'ORT_DISABLE_TELEMETRY': '1', 'HF_HUB_DISABLE_TELEMETRY': '1'}

_ItemT = TypeVar('_ItemT')


def tune_process() -> None:
    """Configure the process for small per-frame workloads, and disable library telemetry.

    OpenCV and BLAS get one thread each, since their pools would spin on such small tasks.
    """
    os.environ.update(_NO_TELEMETRY_ENVIRONMENT)
    cv2.setNumThreads(1)
    threadpool_limits(1, user_api='blas')
    libc_name, _ = platform.libc_ver()
    if libc_name == 'glibc':
        # By default, each image buffer would be mapped, zeroed page by page and unmapped again.
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, _MMAP_THRESHOLD_BYTES)
        libc.mallopt(_M_TRIM_THRESHOLD, _TRIM_THRESHOLD_BYTES)


def install_signal_handlers(on_signal: Callable[[], None]) -> dict[signal.Signals, Any]:
    """Call `on_signal` on the first SIGINT, SIGTERM or SIGHUP, and return the previous handlers.

    Later signals are ignored, so that they cannot interrupt the cleanup. SIGHUP is left alone if
    it is already ignored, as under nohup.
    """
    signal_numbers = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:
        signal_numbers.append(signal.SIGHUP)
    previous_handlers = {number: signal.getsignal(number) for number in signal_numbers}

    def handle_first_signal(*_: object) -> None:
        for number in signal_numbers:
            signal.signal(number, signal.SIG_IGN)
        on_signal()

    for number in signal_numbers:
        signal.signal(number, handle_first_signal)
    return previous_handlers


@contextmanager
def disable_telemetry(**extra_variables: str) -> Iterator[None]:
    """Set the telemetry opt-out environment variables, and `extra_variables`, within the block.

    Libraries read them on import or first use. The environment is restored afterwards.
    """
    variables = _NO_TELEMETRY_ENVIRONMENT | extra_variables
    previous_values = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            os.environ.pop(name, None)
        os.environ.update(previous_values)


def prefetch_items(items: Iterable[_ItemT], buffer_size: int = 6) -> Iterator[_ItemT]:
    """Yield `items`, while another thread produces up to `buffer_size` of them in advance.

    This lets video decoding run on a separate core. No item may be None, which marks the end.
    """
    iterator = iter(items)
    with ThreadPoolExecutor(max_workers=1, thread_name_prefix='reader') as executor:
        futures = deque(executor.submit(next, iterator, None) for _ in range(buffer_size))
        while (item := futures.popleft().result()) is not None:
            futures.append(executor.submit(next, iterator, None))
            yield item
